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
        # Without the number in front, it is the firmware's record of the last boot.
        - reason: FatalHardwareError
          matches: '^\{\d+\}\[Hardware Error\]: event severity: fatal'
          examples: ['{1}[Hardware Error]: event severity: fatal']
        - reason: UncorrectableMemoryError
          matches: '^EDAC MC\d+: \d+ UE '
          examples: ['EDAC MC1: 1 UE memory read error on CPU_SrcID#0_MC#1_Chan#2_DIMM#0']
        # A machine with no EDAC driver has only these.
        - reason: UncorrectableMemoryError
          matches: '^(?:mce: (?:Uncorrected hardware memory error|Memory error not recovered)|(?:Memory failure:|MCE) 0x\w+: (?:Sending SIGBUS to|Killing) .* due to hardware memory corruption$)'
          examples:
            - 'mce: Uncorrected hardware memory error in user-access at 5f3a21c0'
            - 'Memory failure: 0x5f3a2: Sending SIGBUS to trainer:4410 due to hardware memory corruption'
        - reason: DiskError
          matches: '^(?:\w+: )?critical medium error, dev (?P<device>[^,]+), sector'
          examples:
            - 'critical medium error, dev nvme0n1, sector 7340032 op 0x0:(READ) flags 0x0'
            - 'blk_update_request: critical medium error, dev sda, sector 2048'
        - reason: DiskOffline
          matches: '^(?:\w+: )?device offline error, dev (?P<device>[^,]+), sector'
          examples: ['device offline error, dev sda, sector 4096 op 0x1:(WRITE) flags 0x800']
        # For a SATA disk, and for any on an older kernel, the block layer says only "I/O error". SCSI says why.
        - reason: DiskError
          matches: '^sd [\d:]+ \[(?P<device>\w+)\] +(?:tag#\d+ )?Sense Key : (?:Medium Error|0x3) '
          examples: ['sd 0:0:0:0: [sda] tag#7 Sense Key : Medium Error [current]']
        - reason: DiskOffline
          matches: '^sd [\d:]+ \[(?P<device>\w+)\] +(?:tag#\d+ )?(?:FAILED|UNKNOWN\(0x2003\)) Result: hostbyte=(?:DID_BAD_TARGET|0x04) '
          examples: ['sd 0:0:0:0: [sda] tag#7 FAILED Result: hostbyte=DID_BAD_TARGET driverbyte=DRIVER_OK cmd_age=0s']
        - reason: DiskOffline
          matches: '^sd (?P<device>[\d:]+): (?:rejecting I/O to (?:offline|dead) device|Device offlined)'
          examples: ['sd 2:0:0:1: rejecting I/O to offline device']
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
        - matches: >-
            (?x)^(?: EXT4-fs\ error\ \(
            | (?:EXT4-fs\ |BTRFS\ info\ )\([^)]+\):\ (?:Remounting\ filesystem\ read-only|forced\ readonly|shut\ down\ requested)
            | BTRFS\ error\ \([^)]+\):\ unable\ to\ fixup
            | XFS\ \([^)]+\):\ .*(?:Shutting\ down\ filesystem|has\ been\ shut\ down|[Cc]orruption|CRC\ error|Internal\ error|metadata\ I/O\ error) )
          examples:
            - 'EXT4-fs error (device nvme2n1): ext4_lookup:1855: inode #2: comm ls: deleted inode referenced: 14'
            - 'EXT4-fs (rbd0): Remounting filesystem read-only'
            - 'XFS (sdc): Metadata CRC error detected at xfs_agf_read_verify+0x8c/0x110 [xfs], xfs_agf block 0x1'
        - matches: >-
            (?x)^(?: (?:\w+:\ )?(?:I/O|critical\ medium|device\ offline)\ error,\ dev\ (?:nvme|sd|vd|xvd|dm-|md|rbd)
            | sd\ [\d:]+\ (?:rejecting\ I/O\ to|Device\ offlined)
            | ata[\d.]+:\ (?:disabled$|disable\ device|reset\ failed,\ giving\ up)
            | nvme\ nvme\d+:\ (?:Disabling\ device\ after|Removing\ after\ probe\ failure|controller\ is\ down|Device\ not\ ready;\ aborting)
            | block\ nvme\w+:\ no\ available\ path
            | md/\S+\ (?:Disk\ failure\ on|Cannot\ continue\ operation|not\ enough\ operational|\S+\ unrecoverable\ I/O|read\ error\ not\ correctable) )
          examples:
            - 'I/O error, dev sdc, sector 8192 op 0x1:(WRITE) flags 0x800'
            - 'nvme nvme3: Disabling device after reset failure: -19'
            - 'md/raid:md2: Cannot continue operation (2/4 failed).'

  # What the machine has survived, and the firmware's record of what ended the last boot.
  - event: HardwareError
    log:
      from: kernel
      patterns:
        - matches: >-
            (?x)^(?: (?:\{\d+\})?\[Hardware\ Error\]:\ event\ severity:\ (?:fatal|recoverable)
            | mce:\ \[Hardware\ Error\]:\ CPU\ \d+:\ Machine\ Check
            | Memory\ failure:\ 0x\w+:\ recovery\ action\ for\ .*:\ (?:Recovered|Delayed|Failed)
            | \S+\ [[:xdigit:]:.]+\ (?:AER:\ |DPC:\ |EDR:\ )?(?:[Dd]evice\ recovery\ failed|subordinate\ device\ reset\ failed|containment\ event|PCIe\ Bus\ Error:\ severity=Uncorrect) )
          examples:
            - '[Hardware Error]: event severity: fatal'
            - '{2}[Hardware Error]: event severity: recoverable'
            - 'pcieport 0000:40:01.1: AER: device recovery failed'

  - event: KernelOops
    log:
      from: kernel
      patterns:
        - matches: '^(?:BUG: (?:unable to handle|kernel NULL pointer)|Unable to handle kernel |kernel BUG at |[-\w ,:]+: [[:xdigit:]]{4,16} \[#\d+\])'
          examples:
            - 'BUG: kernel NULL pointer dereference, address: 0000000000000010'
            - 'divide error: 0000 [#1] SMP NOPTI'

  - event: CPULockup
    log:
      from: kernel
      patterns:
        - matches: '^(?:(?:NMI )?watchdog: |rcu: )?(?:BUG: soft lockup|(?:CPU\d+: )?Watchdog detected hard LOCKUP|INFO: rcu_\w+ (?:self-)?detected stall)'
          examples:
            - 'watchdog: BUG: soft lockup - CPU#12 stuck for 26s! [kworker/12:1:310]'
            - 'rcu: INFO: rcu_sched self-detected stall on CPU'

  - event: UnregisterNetDevice
    log:
      from: kernel
      patterns:
        - matches: '^unregister_netdevice: waiting for \S+ to become free'
          examples: ['unregister_netdevice: waiting for veth3c1f to become free. Usage count = 2']

  # Of a network card, or of a GPU that is not NVIDIA's.
  - event: DriverError
    log:
      from: kernel
      patterns:
        - matches: >-
            (?x)^(?: (?:\S+\ \S+\ \S+\ )?NETDEV\ WATCHDOG:
            | (?:mlx[45]_core|ena|efa|gve|gvnic|i40e|iavf|ice|ig[bc]|e1000e|ixgbe|bnxt_en|amdgpu|i915|xe)(?:\ \S+)?:\ probe\ (?:of|with\ driver)\ \S+\ failed
            | e1000e\ .*Detected\ Hardware\ Unit\ Hang
            | mlx5_core\ .*(?:health\ compromised|Fatal\ error\ \d+\ detected|health\ recovery\ (?:failed|flow\ aborted)|firmware\ internal\ error)
            | (?:ena|gve|gvnic)\ .*(?:Keep\ alive\ watchdog\ timeout|Trigger\ reset\ is\ on|Reset\ (?:attempt\ )?failed)
            | amdgpu\ .*(?:Fatal\ error\ during\ GPU\ init|GPU\ reset\(\d+\)\ failed|GPU\ Recovery\ Failed|device\ lost\ from\ bus) )
          examples:
            - 'ice 0000:31:00.0 ens1f0: NETDEV WATCHDOG: CPU: 3: transmit queue 9 timed out 5120 ms'
            - 'igc: probe of 0000:03:00.0 failed with error -13'
            - 'e1000e 0000:00:1f.6 eno1: Detected Hardware Unit Hang:'
            - 'mlx5_core 0000:5e:00.0: probe with driver mlx5_core failed with error -110'
