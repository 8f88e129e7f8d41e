version: "2"
linters:
  default: standard
  enable: [copyloopvar, depguard, errorlint, misspell, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        all:
          deny:
            - {pkg: io/ioutil, desc: use io and os}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
