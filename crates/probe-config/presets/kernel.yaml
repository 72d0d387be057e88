# Patterns begin with ^, because the kernel also quotes names that a pod has chosen.
probes:
  # Only the node's own daemons and file systems count. A stall that has passed stops counting.
  - condition: readiness.k8s.io/KernelHealthy
    interval: 30s
    retryInterval: 10s
    all:
      - log:
          from: kernel
          within: 30m
          exceptPods: true
          patterns:
            - reason: TaskHung
              matches: '^INFO: task (?:systemd|kubelet|containerd|dockerd?|crio|k3s[-a-z]*):(?P<pid>\d+) blocked (?:in I/O wait )?for more than \d+ seconds'
              examples: ['INFO: task containerd:911 blocked for more than 122 seconds.']
            - reason: FilesystemHung
              matches: '^INFO: task (?:jbd2|xfsaild)/(?P<device>dm-\d+|[^-:\s]+)(?:-\d*)?:\d+ blocked (?:in I/O wait )?for more than \d+ seconds'
              examples:
                - 'INFO: task jbd2/nvme0n1p1-8:204 blocked for more than 120 seconds.'
                - 'INFO: task xfsaild/dm-0:655 blocked for more than 245 seconds.'
      # The kernel logs only ten hung tasks in a boot, whoever they belong to.
      - hung:
          tasks: '^(?:systemd|kubelet|containerd|dockerd?|crio|k3s[-a-z]*|(?:jbd2|xfsaild)/(?P<device>dm-\d+|[^-]+)(?:-\d*)?)$'
          for: 90s
          onlyUnreported: true

  - condition: readiness.k8s.io/FilesystemsHealthy
    interval: 30s
    retryInterval: 10s
    failureThreshold: 1
    all:
      - log:
          from: kernel
          exceptPods: true
          patterns:
            - reason: FilesystemReadOnly
              matches: '^(?:EXT4-fs \(|BTRFS info \(device )(?P<device>[^):\s]+)[^)]*\): (?:Remounting filesystem read-only|forced readonly)'
              examples:
                - 'EXT4-fs (sda1): Remounting filesystem read-only'
                - 'BTRFS info (device vda3 state EA): forced readonly'
            - reason: FilesystemShutDown
              matches: '^(?:XFS|EXT4-fs) \((?P<device>[^)]+)\): .*(?:Shutting down filesystem|has been shut down|shut down requested)'
              examples:
                - 'XFS (nvme0n1p1): Log I/O Error Detected. Shutting down filesystem'
                - 'XFS (dm-2): Filesystem has been shut down due to log error (0x2).'
                - 'EXT4-fs (vdb): shut down requested (2)'
      # When the journal's own file system stops, the line that says so is never stored.
      - mount: {path: /var/log, orParent: true, writable: true}
        failReason: FilesystemReadOnly

  - condition: readiness.k8s.io/HardwareHealthy
    log:
      from: kernel
      exceptPods: true
      patterns:
        - reason: FatalHardwareError
          matches: '^(?:\{\d+\})?\[Hardware Error\]: event severity: fatal'
          examples: ['{1}[Hardware Error]: event severity: fatal']
        - reason: UncorrectableMemoryError
          matches: '^EDAC MC\d+: \d+ UE '
          examples: ['EDAC MC1: 1 UE memory read error on CPU_SrcID#0_MC#1_Chan#2_DIMM#0']
        - reason: DiskError
          matches: '^(?:\w+: )?critical medium error, dev (?P<device>[^,]+), sector'
          examples:
            - 'critical medium error, dev nvme0n1, sector 7340032 op 0x0:(READ) flags 0x0'
            - 'blk_update_request: critical medium error, dev sda, sector 2048'
        - reason: DiskOffline
          matches: '^(?:\w+: )?device offline error, dev (?P<device>[^,]+), sector'
          examples: ['device offline error, dev sda, sector 4096 op 0x1:(WRITE) flags 0x800']
        # An error of one mirror or one path does not count. These say that none was left.
        - reason: DiskError
          matches: '^md/raid\d*:(?P<device>[^:\s]+): (?:\S+ unrecoverable I/O read error|read error not correctable)'
          examples:
            - 'md/raid1:md0: sda2: unrecoverable I/O read error for block 2048'
            - 'md/raid:md127: read error not correctable (sector 4096 on sdc1).'
        - reason: DiskError
          matches: '^BTRFS error \(device (?P<device>[^):\s]+)[^)]*\): unable to fixup \(regular\) error'
          examples: ['BTRFS error (device sda): unable to fixup (regular) error at logical 30408704 on dev /dev/sdb physical 9437184']
        - reason: DiskOffline
          matches: '^block (?P<device>nvme\d+n\d+): no available path - failing I/O'
          examples: ['block nvme0n1: no available path - failing I/O']

  - event: OOMKilling
    log:
      from: kernel
      patterns:
        - matches: '^(?:(?:Memory cgroup out|Out) of memory[^:]*: )?Killed process \d+ '
          examples:
            - 'Memory cgroup out of memory: Killed process 5120 (java) total-vm:4194304kB, anon-rss:524288kB'
            - 'Out of memory: Killed process 731 (node) total-vm:2097152kB, anon-rss:1048576kB'

  # Any task, a pod's included.
  - event: TaskHung
    log:
      from: kernel
      patterns:
        - matches: '^INFO: task .+:\d+ blocked (?:in I/O wait )?for more than \d+ seconds'
          examples: ['INFO: task postgres:4410 blocked for more than 120 seconds.']

  # Any device, a pod's included.
  - event: StorageError
    log:
      from: kernel
      patterns:
        - matches: '^(?:EXT4-fs error \(|XFS \([^)]+\): .*(?:Shutting down filesystem|has been shut down))'
          examples:
            - 'EXT4-fs error (device nvme2n1): ext4_lookup:1855: inode #2: comm ls: deleted inode referenced: 14'
            - 'XFS (sdc): Corruption of in-memory data detected.  Shutting down filesystem'
        - matches: '^(?:\w+: )?(?:I/O|critical medium) error, dev (?:nvme|sd|vd|xvd|dm-|md|rbd)'
          examples: ['I/O error, dev sdc, sector 8192 op 0x1:(WRITE) flags 0x800']
