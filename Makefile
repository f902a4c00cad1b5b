# Without these tags, urfave/cli links a Markdown renderer that slows every start.
GO_BUILD = CGO_ENABLED=0 go build -trimpath -tags urfave_cli_no_docs -ldflags '-s -w'

.PHONY: build
build:
	$(GO_BUILD) -o bin/gompiexec .
