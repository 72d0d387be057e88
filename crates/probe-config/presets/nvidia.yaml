probes:
  # The Xids after which a GPU needs a reset or a repair.
  - condition: readiness.k8s.io/GPUHealthy
    log:
      from: kernel
      patterns:
        - reason: GPULost
          matches: '^NVRM: (?:Xid \([^)]+\): 79,|GPU (?:at )?\S+ (?:GPU )?has fallen off the bus|The NVIDIA GPU .*fallen off the bus)'
          examples:
            - 'NVRM: Xid (PCI:0000:3b:00): 79, pid=0, GPU has fallen off the bus.'
            - 'NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.'
        - reason: GPUMemoryError
          matches: '^NVRM: Xid \([^)]+\): (?:48|63|64|95|140),'
          examples: ['NVRM: Xid (PCI:0000:00:1e): 48, pid=2201, An uncorrectable double bit error (DBE) has been detected']
        - reason: GPUFatalError
          matches: '^NVRM: Xid \([^)]+\): (?:46|54|62|74|109|110|119|120|136|142|143|151|155|156|158),'
          examples: ['NVRM: Xid (PCI:0000:10:1c): 119, pid=4077, name=python, Timeout waiting for RPC from GSP0']

  # Any Xid. Most others, such as 13 and 31, are an application's fault.
  - event: GPUXid
    log:
      from: kernel
      patterns:
        - matches: '^NVRM: Xid \([^)]+\): \d+,'
          examples: ['NVRM: Xid (PCI:0000:3b:00): 31, pid=9120, name=trainer, Ch 00000008']
