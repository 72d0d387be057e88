probes:
  # The Xids after which a GPU needs a reset or a repair. The component is its PCI address, without the function.
  - condition: readiness.k8s.io/GPUHealthy
    log:
      from: kernel
      patterns:
        - reason: GPULost
          matches: '^NVRM: Xid \((?:PCI:)?(?P<component>[^.) ]+)[^)]*\): 79,'
          examples: ['NVRM: Xid (PCI:0000:3b:00): 79, pid=0, GPU has fallen off the bus.']
        # The last form is the end of a message whose lines a log has taken apart.
        - reason: GPULost
          matches: '^NVRM: (?:(?:The NVIDIA )?GPU (?:at )?(?:PCI:)?(?P<component>[^.\s]+).* |system has )?fallen off the bus'
          examples:
            - 'NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.'
            - 'NVRM: fallen off the bus and is not responding to commands.'
        - reason: GPUMemoryError
          matches: '^NVRM: Xid \((?:PCI:)?(?P<component>[^.) ]+)[^)]*\): (?:48|64|95|140),'
          examples: ['NVRM: Xid (PCI:0000:00:1e): 48, pid=2201, An uncorrectable double bit error (DBE) has been detected']
        - reason: GPUFatalError
          matches: '^NVRM: Xid \((?:PCI:)?(?P<component>[^.) ]+)[^)]*\): (?:46|54|62|74|109|110|119|120|136|142|143|151|155|156|158),'
          examples: ['NVRM: Xid (PCI:0000:10:1c): 119, pid=4077, name=python, Timeout waiting for RPC from GSP0']
        # What follows the number is longer than any name that a pod can give a process.
        - reason: NVLinkError
          matches: '^NVRM: Xid \((?:PCI:)?(?P<component>[^.) ]+)[^)]*\): (?:14[4-9]|150),.* Fatal +XC ?\d+ +i\d+ +Link '
          examples: ['NVRM: Xid (PCI:0008:01:00): 145, RLW_RXPIPE Fatal   XC0 i0 Link 04 (0x00000082 0x00000008)']
        - reason: NVSwitchError
          matches: '^(?:nvidia-nvswitch\d+: )?SXid \((?:PCI:)?(?P<component>[^.) ]+)[^)]*\): \d+, Fatal'
          examples: ['nvidia-nvswitch2: SXid (PCI:0000:c4:00.0): 24007, Fatal, Link 12 sourcetrack timeout error (First)']
        # The driver's own verdict. Draining peer-to-peer traffic (0x3) needs no more than the end of a job.
        - reason: GPUResetRequired
          matches: '^NVRM: Xid \((?:PCI:)?(?P<component>[^.) ]+)[^)]*\): 154,.* GPU recovery action changed from .* to 0x(?:[124]\b|\w+ \([^)]*(?:Reset|Reboot))'
          examples: ['NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)']
      clearedBy: '^NVRM: Xid \((?:PCI:)?(?P<component>[^.) ]+)[^)]*\): 154,.* GPU recovery action changed from .* to 0x0\b'

  # Any Xid. Most others are an application's fault, such as 13 and 31, or tell of a repair, such as 63.
  - event: GPUXid
    log:
      from: kernel
      patterns:
        - matches: '^NVRM: Xid \([^)]+\): \d+,'
          examples: ['NVRM: Xid (PCI:0000:3b:00): 31, pid=9120, name=trainer, Ch 00000008']

  # Another attempt may succeed, and nothing in the log would say so.
  - event: GPUDriverError
    log:
      from: kernel
      patterns:
        - matches: '^(?:NVRM: (?:GPU \S+ )?RmInitAdapter failed|NVRM: The NVIDIA probe routine failed|NVRM: API mismatch|nvidia(?:-nvswitch)?(?: \S+)?: probe (?:of|with driver) \S+ failed)'
          examples:
            - 'NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x62:0x40:1860)'
            - 'nvidia 0000:3b:00.0: probe with driver nvidia failed with error -1'
