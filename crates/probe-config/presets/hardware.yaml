# Each passes on a machine that has none of its hardware.
probes:
  - condition: readiness.k8s.io/PCIHealthy
    interval: 20s
    retryInterval: 20s
    failureThreshold: 2
    timeout: 20s
    pci:
      errors: {by: 1, within: 1h}

  - condition: readiness.k8s.io/RDMAHealthy
    interval: 10s
    retryInterval: 10s
    failureThreshold: 2
    timeout: 20s
    rdma:
      flaps: {by: 3, within: 10m}

  - condition: readiness.k8s.io/EthernetStable
    interval: 20s
    retryInterval: 20s
    timeout: 20s
    ethernet:
      flaps: {by: 3, within: 10m}

  # A corrected error now and then is what ECC is for. Only a storm of them fails.
  - condition: readiness.k8s.io/MemoryHealthy
    interval: 20s
    retryInterval: 20s
    timeout: 20s
    all:
      - failReason: UncorrectedMemoryErrors
        file:
          path: /sys/devices/system/edac/mc/mc*/ue_count
          optional: true
          all: true
          content: {rises: {by: 1, within: 24h}}
      - failReason: CorrectedMemoryErrors
        file:
          path: /sys/devices/system/edac/mc/mc*/ce_count
          optional: true
          all: true
          content: {rises: {by: 1000, within: 1h}}

  - condition: readiness.k8s.io/StorageHealthy
    interval: 20s
    retryInterval: 20s
    failureThreshold: 2
    timeout: 20s
    storage: {}
