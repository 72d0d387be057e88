# yaml-language-server: $schema=../../probes.schema.json
# Each probe describes health. `invert` makes its condition False while all is well.
probes:
  - condition: example.com/RootReadOnly
    mount: {path: /, writable: true}
    invert: true
  - condition: example.com/LogDiskFull
    disk: {path: /var/log, minFree: 5%, minFreeInodes: 5%}
    invert: true
    interval: 1m
    retryInterval: 10s
