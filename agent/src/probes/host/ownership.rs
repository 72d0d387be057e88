//! Tells the node's own devices and processes from those of its pods. Everything here blocks.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::disks::Disks;
use super::mounts::{Mount, MountTable};
use super::root::Host;

/// What no pod can run without. Any other mount may be a local volume, in use or not.
const VITAL: [&str; 9] = [
    "/",
    "/usr",
    "/var",
    "/var/log",
    "/var/lib/kubelet",
    "/var/lib/containerd",
    "/var/lib/containers",
    "/var/lib/docker",
    "/var/lib/rancher",
];

/// The kernel's names of the devices whose errors are errors of a vital folder. `None` without a mount table.
pub fn node_devices(host: &Host) -> Option<BTreeSet<String>> {
    let (table, disks, mut names) = (MountTable::of_host(host).ok()?, Disks::of(host), BTreeSet::new());
    // A file system that has shut down may not even say whether a path is a link.
    let folders =
        VITAL.iter().map(Path::new).map(|folder| host.resolve(folder).unwrap_or_else(|_| folder.into()));
    let mut mounts = Vec::from_iter(folders.filter_map(|folder| table.containing(&folder)));
    mounts.dedup_by_key(|mount| &mount.point);
    for mount in mounts {
        for name in devices_of(mount, &table, host, &disks) {
            match mount.fs_type == "btrfs" {
                true => disks.add_btrfs(&name, &mut names),
                false => disks.add(&name, &mut names),
            }
        }
    }
    Some(names)
}

/// One, unless the device has vanished and was mounted by another name than the kernel's, such as /dev/root. Its
/// file system is then among those that the kernel still lists, and that no other mount names.
fn devices_of(mount: &Mount, table: &MountTable, host: &Host, disks: &Disks) -> Vec<String> {
    if let Some(name) = mount.device_name(host) {
        return vec![name];
    }
    if !mount.is_on_a_device() {
        return Vec::new();
    }
    let mut vanished = disks.vanished_under(&mount.fs_type);
    vanished.retain(|name| !table.has_source(&Path::new("/dev").join(name)));
    vanished
}

/// Whether it still runs, and outside any container. A pod can give its processes any name.
pub fn is_node_process(host: &Host, pid: &str) -> bool {
    let status = pid
        .parse::<u32>()
        .ok()
        .and_then(|pid| fs::read(host.local(format!("/proc/{pid}/status").as_ref())).ok());
    let is_nested = |line: &str| line.starts_with("NSpid:") && line.split_whitespace().count() > 2;
    status.is_some_and(|status| !String::from_utf8_lossy(&status).lines().any(is_nested))
}

/// For want of [`node_devices`]: these kinds of device hardly ever carry a node.
pub fn looks_like_the_nodes(name: &str) -> bool {
    !["rbd", "nbd", "loop"].iter().any(|kind| name.starts_with(kind))
}
