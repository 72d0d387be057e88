//! Whose disk `exceptPods` takes a device for, on trees shaped as the kernel makes /sys and /proc.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use harness::yaml;
use probe_config::presets::Preset;
use serde_json::json;

use crate::support::{Folder, agent, check_in, rows};

/// A host root with block devices.
struct Machine(Folder);

impl Machine {
    /// These disks, each with partitions 1 and 2, and a pod's disk `sdz`.
    fn with(disks: &[&str]) -> Self {
        let machine = Self(Folder::new());
        for disk in disks.iter().chain(&["sdz"]) {
            machine.device(disk, disk, &[]);
            machine.set(disk, "device/state", if disk.starts_with("nvme") { "live" } else { "running" });
            for number in [1, 2] {
                let name = format!("{disk}{}{number}", if disk.starts_with("nvme") { "p" } else { "" });
                machine.device(&name, &format!("{disk}/{name}"), &[]);
                machine.set(&name, "partition", &number.to_string());
            }
        }
        machine
    }

    fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.0.at(path).parent().unwrap()).unwrap();
        symlink(target, self.0.at(path)).unwrap();
    }

    fn device(&self, name: &str, place: &str, parts: &[&str]) {
        self.0.write(&format!("sys/devices/block/{place}/size"), "2048\n");
        self.0.write(&format!("dev/{name}"), "");
        self.link(&format!("sys/class/block/{name}"), &format!("../../devices/block/{place}"));
        for part in parts {
            self.link(
                &format!("sys/devices/block/{place}/slaves/{part}"),
                &format!("../../../../class/block/{part}"),
            );
        }
    }

    fn set(&self, device: &str, attribute: &str, value: &str) {
        self.0.write(&format!("sys/class/block/{device}/{attribute}"), format!("{value}\n"));
    }

    fn mapped(&self, name: &str, label: &str, uuid: &str, parts: &[&str]) {
        self.device(name, name, parts);
        self.set(name, "dm/name", label);
        self.set(name, "dm/uuid", uuid);
    }

    fn array(&self, level: &str, parts: &[&str]) {
        self.device("md0", "md0", parts);
        self.set("md0", "md/level", level);
        self.set("md0", "md/raid_disks", &parts.len().to_string());
        self.set("md0", "md/layout", if level == "raid10" { "258" } else { "0" });
        for (slot, part) in parts.iter().enumerate() {
            self.set("md0", &format!("md/dev-{part}/state"), "in_sync");
            self.set("md0", &format!("md/dev-{part}/slot"), &slot.to_string());
        }
        self.mount("md0", "ext4", "/dev/md0");
    }

    /// It is mounted from the first of the `members`.
    fn btrfs(&self, data_profile: &str, members: &[&str]) {
        self.mount(members[0], "btrfs", &format!("/dev/{}", members[0]));
        for (id, name) in members.iter().enumerate() {
            self.link(
                &format!("sys/fs/btrfs/f00d/devices/{name}"),
                &format!("../../../../class/block/{name}"),
            );
            self.0.write(&format!("sys/fs/btrfs/f00d/devinfo/{id}/missing"), "0\n");
        }
        for profile in [&format!("data/{data_profile}"), "metadata/raid1"] {
            self.0.write(&format!("sys/fs/btrfs/f00d/allocation/{profile}/used_bytes"), "4096\n");
        }
    }

    fn fail_member(&self, part: &str) {
        self.set("md0", &format!("md/dev-{part}/state"), "faulty");
        self.set("md0", &format!("md/dev-{part}/slot"), "none");
    }

    /// Mounts a device on /var/lib/containerd, beside a pod's volume.
    fn mount(&self, device: &str, fs_type: &str, source: &str) {
        let number = if fs_type == "btrfs" { "0:41" } else { "240:1" };
        self.0.write(
            "proc/1/mountinfo",
            format!(
                "30 1 0:20 / / rw - overlay overlay rw\n\
                 31 30 {number} / /var/lib/containerd rw - {fs_type} {source} rw\n\
                 32 30 240:2 / /var/lib/kubelet/pods/1/volumes/data rw - ext4 /dev/sdz1 rw\n"
            ),
        );
        self.link("sys/dev/block/240:1", &format!("../../class/block/{device}"));
        self.0.write(&format!("sys/fs/{fs_type}/features/any"), "");
        self.0.write("sys/fs/ext4/sdz1/errors_count", "0\n");
        if fs_type != "btrfs" {
            self.0.write(&format!("sys/fs/{fs_type}/{device}/errors_count"), "0\n");
        }
    }

    /// Takes a disk and its partitions out of /sys and /dev, as the kernel does when it is unplugged.
    fn unplug(&self, disk: &str) {
        fs::remove_dir_all(self.0.at(&format!("sys/devices/block/{disk}"))).unwrap();
        for folder in ["sys/class/block", "sys/dev/block"] {
            let links = fs::read_dir(self.0.at(folder)).unwrap().map(|entry| entry.unwrap().path());
            for link in Vec::<PathBuf>::from_iter(links.filter(|link| !link.exists())) {
                fs::remove_file(&link).unwrap();
                let _only_names_are_there = fs::remove_file(self.0.at("dev").join(link.file_name().unwrap()));
            }
        }
    }

    /// The reasons for which the preset's FilesystemsHealthy and HardwareHealthy fail.
    async fn failures_after(&self, lines: &str) -> Vec<String> {
        self.0.write("kern.log", format!("{lines}\n"));
        let preset = yaml(Preset::Kernel.text());
        let probes = [&preset["probes"][1]["all"][0], &preset["probes"][2]].map(|probe| {
            let mut log = probe["log"].clone();
            log["from"] = json!("/kern.log");
            json!({"log": log})
        });
        let rows = check_in(&self.0, probes).await;
        rows.into_iter().filter(|row| row.result != "pass").map(|row| row.reason).collect()
    }

    /// An error on each device in `own` fails the node, and one on any in `others` or on the pod's does not.
    async fn assert_owns(&self, own: &[&str], others: &[&str]) {
        let devices = [own, others, &["sdz", "sdz1"]].concat();
        let probe = |device: &&str| {
            self.0.write(&format!("logs/{device}"), format!("error on {device}\n"));
            let patterns = json!([{"matches": r"^error on (?P<device>\S+)"}]);
            json!({"log": {"from": format!("/logs/{device}"), "exceptPods": true, "patterns": patterns}})
        };
        let probes = self.0.probes(devices.iter().map(probe));
        let check = agent().args(["check", "-o", "json", "--host-root"]).arg(self.0.path());
        let rows = rows(&check.arg("--probes").arg(probes).await.stdout);
        let results = Vec::from_iter(devices.iter().zip(&rows).map(|(device, row)| (*device, &*row.result)));
        let expected = devices.iter().map(|it| (*it, if own.contains(it) { "fail" } else { "pass" }));
        assert_eq!(results, Vec::from_iter(expected));
    }
}

#[tokio::test]
async fn a_disk_stays_the_nodes_when_it_has_vanished() {
    for (disk, partition, source) in [
        ("sda", "sda2", "/dev/sda2"),
        ("nvme0n1", "nvme0n1p2", "/dev/nvme0n1p2"),
        ("sda", "sda2", "/dev/root"),
        ("sda", "sda2", "/dev/disk/by-label/data"),
    ] {
        let machine = Machine::with(&[disk, "sdb"]);
        machine.mount(partition, "ext4", source);
        machine.assert_owns(&[disk, partition], &["sdb"]).await;
        machine.unplug(disk);
        machine.unplug("sdz");
        machine.assert_owns(&[disk, partition], &["sdb"]).await;
    }
}

#[tokio::test]
async fn every_disk_of_a_logical_volume_or_a_stripe_counts() {
    let machine = Machine::with(&["sda", "sdb", "sdc"]);
    machine.mapped("dm-0", "vg-data", "LVM-1", &["sda2", "sdb"]);
    machine.mount("dm-0", "xfs", "/dev/mapper/vg-data");
    machine.assert_owns(&["dm-0", "sda", "sdb"], &["sdc"]).await;
    machine.unplug("sda");
    machine.assert_owns(&["dm-0", "sda", "sdb"], &["sdc"]).await;

    let machine = Machine::with(&["sda", "sdb"]);
    machine.array("raid0", &["sda1", "sdb1"]);
    machine.assert_owns(&["md0", "sda", "sdb"], &[]).await;
}

#[tokio::test]
async fn a_member_of_an_array_counts_once_the_others_cannot_make_up_for_it() {
    let (disks, parts) = (["sda", "sdb", "sdc", "sdd"], ["sda1", "sdb1", "sdc1", "sdd1"]);
    // The level, its number of members, and those that count once the first has failed.
    for (level, count, last) in [
        ("raid1", 2, &["sdb"][..]),
        ("raid1", 3, &[]),
        ("raid5", 3, &["sdb", "sdc"]),
        ("raid6", 4, &[]),
        ("raid10", 4, &["sdb"]),
    ] {
        let machine = Machine::with(&disks);
        machine.array(level, &parts[..count]);
        machine.assert_owns(&["md0"], &disks).await;
        machine.fail_member("sda1");
        let others = Vec::from_iter(disks.into_iter().filter(|disk| !last.contains(disk)));
        machine.assert_owns(&[&["md0"], last].concat(), &others).await;
    }
}

#[tokio::test]
async fn a_mirror_of_lvm_counts_once_the_other_is_lost() {
    let machine = Machine::with(&["sda", "sdb"]);
    for (name, label, part) in [
        ("dm-0", "vg-data_rmeta_0", "sda1"),
        ("dm-1", "vg-data_rimage_0", "sda1"),
        ("dm-2", "vg-data_rmeta_1", "sdb1"),
        ("dm-3", "vg-data_rimage_1", "sdb1"),
    ] {
        machine.mapped(name, label, "LVM-1", &[part]);
    }
    machine.mapped("dm-4", "vg-data", "LVM-2", &["dm-0", "dm-1", "dm-2", "dm-3"]);
    machine.mount("dm-4", "xfs", "/dev/mapper/vg-data");
    machine.assert_owns(&["dm-4", "mdX"], &["sda", "sdb"]).await;
    machine.unplug("sda");
    machine.assert_owns(&["dm-4", "sdb"], &["sda"]).await;
}

#[tokio::test]
async fn a_path_of_dm_multipath_counts_once_it_is_the_last() {
    let machine = Machine::with(&["sda", "sdb"]);
    machine.mapped("dm-0", "mpatha", "mpath-3600a0b80", &["sda", "sdb"]);
    machine.mapped("dm-1", "mpatha1", "part1-mpath-3600a0b80", &["dm-0"]);
    machine.mount("dm-1", "xfs", "/dev/mapper/mpatha1");
    machine.assert_owns(&["dm-0", "dm-1"], &["sda", "sdb"]).await;
    machine.set("sda", "device/state", "transport-offline");
    machine.assert_owns(&["dm-0", "sdb"], &["sda"]).await;
    machine.set("sdb", "device/state", "offline");
    machine.assert_owns(&["dm-0", "sda", "sdb"], &[]).await;
}

#[tokio::test]
async fn a_path_of_nvme_multipath_stands_for_its_disk_unless_it_alone_is_lost() {
    let machine = Machine::with(&["nvme0n1"]);
    let (paths, others) = (["nvme0c0n1", "nvme0c1n1"], ["nvme0c0n2", "nvme0c0n11", "nvme2c2n1"]);
    for path in [&paths[..], &others].concat() {
        machine.device(path, path, &[]);
        machine.set(path, "device/state", "live");
    }
    machine.mount("nvme0n1p1", "ext4", "/dev/nvme0n1p1");
    machine.assert_owns(&paths, &others).await;
    machine.set("nvme0c1n1", "device/state", "connecting");
    machine.assert_owns(&["nvme0c0n1"], &["nvme0c1n1"]).await;
    machine.set("nvme0c0n1", "device/state", "dead");
    machine.assert_owns(&paths, &others).await;
    ["nvme0c0n1", "nvme0c1n1", "nvme0n1"].iter().for_each(|name| machine.unplug(name));
    machine.assert_owns(&["nvme0c0n1", "nvme0n1"], &others).await;
}

#[tokio::test]
async fn each_device_of_a_btrfs_counts_unless_another_has_a_copy() {
    let disks = ["sda", "sdb"];
    for members in [["sda1", "sdb1"], disks] {
        let (all, machine) = ([disks, members].concat(), Machine::with(&disks));
        machine.btrfs("raid0", &members);
        machine.assert_owns(&all, &[]).await;

        let machine = Machine::with(&disks);
        machine.btrfs("raid1", &members);
        machine.assert_owns(&[], &all).await;
        machine.unplug("sda");
        machine.assert_owns(&["sdb", members[1]], &["sda", members[0]]).await;
    }
}

#[tokio::test]
async fn the_preset_tells_a_btrfs_from_the_device_that_it_is_named_after() {
    for members in [["sda", "sdb"], ["sda1", "sdb1"], ["nvme0n1", "sdb"], ["dm-0", "dm-1"]] {
        let machine = Machine::with(&["sda", "sdb", "nvme0n1"]);
        machine.mapped("dm-0", "crypt-a", "CRYPT-LUKS2-1", &["sda"]);
        machine.mapped("dm-1", "crypt-b", "CRYPT-LUKS2-2", &["sdb"]);
        machine.btrfs("raid1", &members);
        for (name, is_own) in [(members[0], true), (members[1], true), ("sdz", false)] {
            let corrected = format!(
                "critical medium error, dev {name}, sector 4096 op 0x0:(READ) flags 0x0\n\
                 BTRFS error (device {name}): bdev /dev/{name} errs: wr 0, rd 1, flush 0, corrupt 0, gen 0\n\
                 BTRFS info (device {name}): read error corrected: ino 257 off 0 (dev /dev/{name} sector 4096)\n\
                 device offline error, dev {name}, sector 8 op 0x1:(WRITE) flags 0x800"
            );
            assert_eq!(machine.failures_after(&corrected).await, [""; 0], "{name}");
            let lost = format!(
                "BTRFS error (device {name}): unable to fixup (regular) error at logical 4096 on mirror 1\n\
                 BTRFS info (device {name}: state EA): forced readonly"
            );
            let expected = if is_own { &["FilesystemReadOnly", "DiskError"][..] } else { &[] };
            assert_eq!(machine.failures_after(&lost).await, expected, "{name}");
        }
    }
}

#[tokio::test]
async fn the_preset_passes_over_a_corrected_read_and_fails_when_no_mirror_has_the_block() {
    let machine = Machine::with(&["sda", "sdb"]);
    machine.array("raid1", &["sda1", "sdb1"]);
    let corrected = "critical medium error, dev sda, sector 4096 op 0x0:(READ) flags 0x0\n\
                     md/raid1:md0: read error corrected (8 sectors at 2048 on sda1)";
    assert_eq!(machine.failures_after(corrected).await, [""; 0]);
    let lost = "md/raid1:md0: sdb1: unrecoverable I/O read error for block 2048";
    assert_eq!(machine.failures_after(lost).await, ["DiskError"]);
}

#[tokio::test]
async fn a_scsi_disk_that_fails_or_goes_offline_counts_only_if_it_is_the_nodes() {
    let machine = Machine::with(&["sda"]);
    machine.mount("sda1", "ext4", "/dev/sda1");
    for (disk, address, is_own) in [("sda", "0:0:0:0", true), ("sdz", "4:0:0:1", false)] {
        let place = machine.0.at(&format!("sys/devices/block/{disk}"));
        fs::rename(place.join("device"), place.with_file_name(address)).unwrap();
        symlink(format!("../{address}"), place.join("device")).unwrap();
        for (line, reason) in [
            ("rejecting I/O to offline device".into(), "DiskOffline"),
            (
                format!("[{disk}] tag#0 FAILED Result: hostbyte=DID_BAD_TARGET driverbyte=DRIVER_OK"),
                "DiskOffline",
            ),
            (format!("[{disk}] tag#0 Sense Key : Medium Error [current]"), "DiskError"),
        ] {
            let failures = machine.failures_after(&format!("sd {address}: {line}")).await;
            assert_eq!(failures, Vec::from_iter(is_own.then_some(reason)), "{line}");
        }
    }
}
