# yaml-language-server: $schema=../../probes.schema.json
probes:
  - condition: example.com/StorageReady
    csi: {driver: ebs.csi.aws.com}
