PREFIX ?= /usr/local
BIN ?= bin
VERSION = $(shell sed -n 's/^const Version = "\(.*\)"/\1/p' launcher/wire/messages.go)
# Without the tag, urfave/cli links a Markdown renderer that slows every start.
GO_BUILD ?= CGO_ENABLED=0 go build -trimpath -tags urfave_cli_no_docs -ldflags '-s -w'
ARCHES = amd64 arm64
OTHER = $(filter-out $(shell go env GOARCH),$(ARCHES))
NFPM = go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.49.1

.PHONY: build demo test races soak fuzz bench lint docs install dist clean $(BIN)/gompiexec $(BIN)/rank always

build: $(BIN)/gompiexec

$(BIN)/gompiexec:
	$(GO_BUILD) -o $@ .

# What hosts of the other architecture are sent.
$(BIN)/gompiexec-linux-%: always
	GOOS=linux GOARCH=$* $(GO_BUILD) -o $@ .

$(BIN)/rank:
	CGO_ENABLED=0 go build -o $@ ./testdata/rank

demo: $(BIN)/gompiexec $(BIN)/rank
	$(BIN)/gompiexec -n 4 $(BIN)/rank ring

SEED ?= 1
# One package at a time, as several tests measure.
test:
	RAPID_SEED=$(SEED) go test -count=1 -p 1 -timeout 20m ./...

# The tests again with the race detector, also in the binary that the scripts drive, and the
# coverage of them all. The scripts that are left out measure or limit memory, threads or time, or add only time.
MEASURING = TestScripts/^(leftovers|many|neighbours|safety|stat|streams|streams-remote|bypass|silence|suspend|slurm|mpi-intel|mpi-older|stacks|torch|survivors|first-run|network|peers|.*-warm)$$
SCRIPTS ?= .
races:
	set -e; cover=$$(mktemp -d); trap 'rm -rf "$$cover"' EXIT; \
	RAPID_SEED=$(SEED) go test -short -count=1 -race -cover -coverpkg=./... $$(go list ./... | grep -v -e /testcluster -e /bench) \
		-args -test.gocoverdir="$$cover" >"$$cover/log" || { cat "$$cover/log"; exit 1; }; \
	GOMPIEXEC_TEST_COVER="$$cover" GO_BUILD='go build -race -cover -tags urfave_cli_no_docs' \
		go test -count=1 -timeout 20m -run '/$(SCRIPTS)' -skip '$(MEASURING)' ./testcluster -launches 30; \
	go tool covdata percent -i "$$cover"

LAUNCHES ?= 1000
soak:
	go test -count=1 -timeout 2h -v -run '^TestSoak$$' ./testcluster -launches $(LAUNCHES) -seed $(SEED)

FUZZTIME ?= 10s
fuzz:
	grep -r --include='*_test.go' -o '^func Fuzz\w*' . | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) "$$(dirname "$$file")" || exit; done

bench:
	go run ./bench '$(ONLY)'

lint:
	golangci-lint run
	go vet ./...

docs: build
	{ sed '/^<!-- generated/q' docs/options.md; $(BIN)/gompiexec --generate markdown; } >docs/options.new
	mv docs/options.new docs/options.md

# The manual page and completions come from the table of options. $(1) is a prefix.
define install-shared
	install -d "$(1)"/share/man/man1 "$(1)"/share/bash-completion/completions "$(1)"/share/zsh/site-functions \
		"$(1)"/share/fish/vendor_completions.d "$(1)"/share/doc/gompiexec
	umask 022; $(BIN)/gompiexec --generate man >"$(1)"/share/man/man1/gompiexec.1
	umask 022; $(BIN)/gompiexec --generate bash >"$(1)"/share/bash-completion/completions/gompiexec
	umask 022; $(BIN)/gompiexec --generate zsh >"$(1)"/share/zsh/site-functions/_gompiexec
	umask 022; $(BIN)/gompiexec --generate fish >"$(1)"/share/fish/vendor_completions.d/gompiexec.fish
	install -m 644 docs/* "$(1)"/share/doc/gompiexec
endef

install: build $(OTHER:%=$(BIN)/gompiexec-linux-%)
	install -D -m 755 -t "$(DESTDIR)$(PREFIX)"/bin $(BIN)/gompiexec $(OTHER:%=$(BIN)/gompiexec-linux-%)
	$(call install-shared,$(DESTDIR)$(PREFIX))

dist: $(ARCHES:%=dist-%)

dist-%: TREE = dist/gompiexec-$(VERSION)-linux-$*
dist-%: build $(ARCHES:%=$(BIN)/gompiexec-linux-%)
	install -D -m 755 -t $(TREE)/bin $(ARCHES:%=$(BIN)/gompiexec-linux-%)
	mv $(TREE)/bin/gompiexec-linux-$* $(TREE)/bin/gompiexec
	$(call install-shared,$(TREE))
	tar --owner 0 --group 0 -C dist -czf $(TREE).tar.gz $(notdir $(TREE))
	cd $(TREE) && for kind in deb rpm; do \
		ARCH=$* VERSION=$(VERSION) $(NFPM) package --config ../../.nfpm.yaml --packager $$kind --target .. || exit; done
	rm -r $(TREE)

clean:
	rm -rf bin dist
