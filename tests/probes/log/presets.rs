//! What the presets make of the kernel's and the drivers' messages. The lines are built from their format strings.

use probe_config::presets::Preset;

use super::*;

const PRESETS: &str = "presets: [kernel, runtime, nvidia]";
/// After `=>`, the conditions' reasons and the Events. A `|` parts the lines of one case.
const CASES: &str = "
mce: Uncorrected hardware memory error in user-access at 1c2f3a4c0 => UncorrectableMemoryError
mce: Memory error not recovered => UncorrectableMemoryError
Memory failure: 0x1c2f3a: Killing java:77 due to hardware memory corruption => UncorrectableMemoryError
MCE: Killing java:77 due to hardware memory corruption fault at 7f0000001000 =>
Memory failure: 0x1c2f3a: recovery action for dirty LRU page: Recovered => HardwareError
EDAC MC0: 1 CE memory scrubbing error on DIMM_A1 (channel:0 slot:0 page:0x1 offset:0x0 grain:32) =>
{4}[Hardware Error]: event severity: fatal => FatalHardwareError HardwareError
{4}[Hardware Error]: event severity: recoverable => HardwareError
{4}[Hardware Error]: event severity: corrected =>
BERT: Error records from previous boot:|[Hardware Error]: event severity: fatal => HardwareError
mce: [Hardware Error]: CPU 3: Machine Check: 0 Bank 5: be00000000800400 => HardwareError
pcieport 0000:16:02.0: AER: Device recovery failed => HardwareError
pcieport 0000:16:02.0: DPC: containment event, status:0x1f01: unmasked uncorrectable error detected => HardwareError
nvme 0000:17:00.0: PCIe Bus Error: severity=Uncorrectable (Fatal), type=Transaction Layer, (Receiver ID) => HardwareError
nvme 0000:17:00.0: PCIe Bus Error: severity=Correctable, type=Physical Layer, (Receiver ID) =>
pcieport 0000:16:02.0: AER: device recovery successful =>

sd 1:0:0:0: [sdb] tag#3 Sense Key : Medium Error [current] |I/O error, dev sdb, sector 88 op 0x0:(READ) => DiskError StorageError
sd 1:0:0:0: [sdb] tag#3 Sense Key : 0x3 [current] [descriptor] => DiskError
sd 1:0:0:0: [sdb] tag#3 Sense Key : Recovered Error [current] =>
sd 1:0:0:0: [sdb] tag#3 Sense Key : Illegal Request [current] =>
sr 2:0:0:0: [sr0] tag#3 Sense Key : Medium Error [current] =>
ata2.00: disable device|sd 1:0:0:0: [sdb] tag#3 FAILED Result: hostbyte=DID_BAD_TARGET driverbyte=DRIVER_OK => DiskOffline StorageError
sd 1:0:0:0: [sdb] tag#3 UNKNOWN(0x2003) Result: hostbyte=0x04 driverbyte=DRIVER_OK cmd_age=0s => DiskOffline
sd 1:0:0:0: [sdb] tag#3 FAILED Result: hostbyte=DID_OK driverbyte=DRIVER_OK cmd_age=0s =>
sd 1:0:0:0: Device offlined - not ready after error recovery => DiskOffline StorageError
sd 1:0:0:0: rejecting I/O to dead device => DiskOffline StorageError
ata2: SATA link down (SStatus 0 SControl 300) =>
nvme nvme1: Removing after probe failure status: -19 => StorageError
nvme nvme1: controller is down; will reset: CSTS=0xffffffff, PCI_STATUS=0xffff => StorageError
nvme nvme1: I/O tag 12 (100c) QID 2 timeout, completion polled =>
md/linearmd3: Disk failure on sdc1 detected, failing array. => StorageError
md/raid1:md3: Disk failure on sdc1, disabling device. => StorageError
md/raid10:md3: not enough operational mirrors. => StorageError
md/raid1:md3: active with 2 out of 2 mirrors =>
XFS (dm-3): Metadata corruption detected at xfs_dinode_verify+0x1a0/0x6a0 [xfs], inode 0x84 dinode => StorageError
XFS (dm-3): Corruption detected. Unmount and run xfs_repair => StorageError
XFS (dm-3): Ending clean mount =>
EXT4-fs (nbd2): Remounting filesystem read-only => StorageError
BTRFS info (device rbd1 state E): forced readonly => StorageError
EXT4-fs (sda1): re-mounted. Opts: errors=remount-ro =>

NMI watchdog: BUG: soft lockup - CPU#2 stuck for 23s! [runc:811] => CPULockup
watchdog: Watchdog detected hard LOCKUP on cpu 9 => CPULockup
rcu: INFO: rcu_preempt detected stalls on CPUs/tasks: => CPULockup
NMI watchdog: Enabled. Permanently consumes one hw-PMU counter. =>
BUG: unable to handle page fault for address: ffff9c0000001000 => KernelOops
Oops: general protection fault, probably for non-canonical address 0xdead000000000108: 0000 [#1] SMP => KernelOops
Internal error: Oops - BUG: 00000000f2000800 [#1] SMP => KernelOops
kernel BUG at mm/slub.c:553! => KernelOops
traps: java[77] general protection fault ip:7f01 sp:7ffd error:0 in libc.so.6[7f00+155000] =>
unregister_netdevice: waiting for lo to become free. Usage count = 1 => UnregisterNetDevice
NETDEV WATCHDOG: eth0 (ixgbe): transmit queue 4 timed out => DriverError
ixgbe: probe of 0000:04:00.0 failed with error -5 => DriverError
mlx5_core 0000:5e:00.0: poll_health:801:(pid 0): device's health compromised - reached miss count => DriverError
ena 0000:00:05.0 eth0: Keep alive watchdog timeout. => DriverError
amdgpu 0000:c1:00.0: amdgpu: GPU reset(2) failed => DriverError
i8042: probe of i8042 failed with error -5 =>

NVRM: RmInitAdapter failed! (0x26:0xffff:1227) => GPUDriverError
NVRM: The NVIDIA probe routine failed for 1 device(s). => GPUDriverError
NVRM: GPU at 0000:3b:00.0 has fallen off the bus. => GPULost
NVRM: GPU at PCI:0000:3b:00: GPU-5e0c1a52-0000-0000-0000-000000000000 =>
NVRM: Xid (PCI:0000:3b:00): 63, pid=12, Row Remapper: New row (0x1000) marked for remapping => GPUXid
NVRM: Xid (PCI:0000:3b:00): 64, pid=12, Row Remapper Error => GPUMemoryError GPUXid
NVRM: Xid (PCI:0000:3b:00 GPU-I:05 GPU-CI:00): 95, pid=12, name=a, Uncontained => GPUMemoryError GPUXid
NVRM: Xid (PCI:0000:3b:00): 144, pid=12, name=a, SAW_MVB Fatal   XC1 i0 Link 02 (0x21 0x2) => NVLinkError GPUXid
NVRM: Xid (PCI:0000:3b:00): 150, MSE Degraded Fatal   XC0 i0 Link -1 (0x0 0x0) => NVLinkError GPUXid
NVRM: Xid (PCI:0000:3b:00): 145, pid=12, name= Fatal XC0 i0 , RLW_REMAP Nonfatal XC1 i0 Link 02 (0x82) => GPUXid
nvidia-nvswitch1: SXid (PCI:0000:c4:00.0): 19084, Fatal, Link 7 AN1 heartbeat timeout => NVSwitchError
nvidia-nvswitch1: SXid (PCI:0000:c4:00.0): 22013, Non-fatal, Link 7 Minion Link DLREQ interrupt =>
NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (PF FLR) => GPUResetRequired GPUXid
NVRM: Xid (PCI:0000:3b:00): 154, pid=1, name=a, GPU recovery action changed from 0x3 (Drain P2P) to 0x4 (Drain) => GPUResetRequired GPUXid
NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x6 (Bus Reset) => GPUResetRequired GPUXid
NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x3 (Drain P2P) => GPUXid
NVRM: Xid (PCI:0000:3b:00): 79, pid=0|NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (OS Reboot) => GPULost GPUXid
NVRM: Xid (PCI:0000:3b:00 GPU-I:01): 95, a|NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None) => GPUXid
NVRM: Xid (PCI:0000:3b:00): 95, a|NVRM: Xid (PCI:0000:5e:00): 154, GPU recovery action changed from 0x1 (Reset) to 0x0 (None) => GPUMemoryError GPUXid
";

#[tokio::test]
async fn each_message_fails_a_condition_makes_an_event_or_does_neither() {
    let mut wrong = Vec::new();
    for (lines, expected) in
        CASES.lines().filter(|case| !case.is_empty()).map(|case| case.split_once(" =>").unwrap())
    {
        let saved = String::from_iter(lines.split('|').map(|line| format!("[    9.000000] {line}\n")));
        let reasons = failures(&saved).await.0.join(" ");
        wrong.extend((reasons != expected.trim()).then(|| format!("{lines} => {reasons}")));
    }
    assert_eq!(wrong, [""; 0]);
}

async fn failures(saved: &str) -> (Vec<String>, Option<i32>) {
    let output = replay(PRESETS, saved).await;
    (
        rows(&output.stdout).into_iter().filter(|row| row.result == "fail").map(|row| row.reason).collect(),
        output.code,
    )
}

#[tokio::test]
async fn what_a_pod_can_bring_about_is_at_most_an_event() {
    let saved = "NVRM: Xid (PCI:0000:3b:00): 31, pid=9, name=Xid (x): 79, fallen off the bus\n\
        INFO: task postgres:4410 blocked for more than 120 seconds.\n\
        EXT4-fs error (device rbd0): ext4_lookup:1855: inode #2: comm ls: deleted inode referenced: 14\n\
        EXT4-fs (rbd0): Remounting filesystem read-only\n\
        Memory cgroup out of memory: Killed process 5 (EDAC MC1: 1 UE ) total-vm:4kB\n";
    let events = ["OOMKilling", "TaskHung", "StorageError", "GPUXid"].map(String::from);
    assert_eq!(failures(saved).await, (events.into(), Some(0)));
}

#[tokio::test]
async fn every_pattern_of_a_preset_has_an_example() {
    for preset in Preset::ALL {
        let probes = agent::probes::load(&Folder::new().write("a.yaml", preset.text())).unwrap();
        let mut patterns = probes.iter().filter_map(|probe| probe.log()).flat_map(|log| &log.patterns);
        assert!(!probes.is_empty() && patterns.all(|pattern| !pattern.examples.is_empty()), "{preset:?}");
    }
}
