version: "2"
linters:
  default: standard
  enable: [errorlint, gocritic, misspell, revive, unconvert, unparam, wastedassign]
  settings:
    errcheck:
      # A bufio.Writer reports at Flush. The rest lose nothing that was written.
      exclude-functions:
        - (*bufio.Writer).WriteString
        - (*bufio.Writer).WriteByte
        - golang.org/x/sys/unix.Close
    misspell:
      ignore-rules: [thrid] # a field of PMI-2
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
