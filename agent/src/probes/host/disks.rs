//! Which block devices another one cannot do without, as sysfs shows it. Everything here blocks.
//!
//! The kernel logs an error under the name of the disk that had it, even if a mirror or another path then made up
//! for it. A device that has vanished is gone from sysfs, but those above it still name it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use probe_config::matcher::btrfs_on;

use super::root::Host;

type Names = BTreeSet<String>;

pub struct Disks {
    sys: PathBuf,
}

/// A device that a redundant one is made of.
struct Member {
    name: String,
    works: bool,
}

impl Disks {
    pub fn of(host: &Host) -> Self {
        Self { sys: host.local(Path::new("/sys")) }
    }

    /// Adds a device, and those below it whose errors it cannot make up for.
    pub fn add(&self, name: &str, names: &mut Names) {
        if !names.insert(name.to_owned()) {
            return;
        }
        names.extend(self.nvme_paths(name));
        names.extend(self.scsi_address(name));
        let below = match self.disk_of(name) {
            Some(disk) => vec![disk],
            None => self.needed_parts(name, names),
        };
        below.iter().for_each(|name| self.add(name, names));
    }

    /// Likewise for the Btrfs that was mounted from `source`, which may have more devices.
    pub fn add_btrfs(&self, source: &str, names: &mut Names) {
        names.insert(btrfs_on(source));
        let all = self.sys.join("fs/btrfs");
        let has_source = |folder: &PathBuf| list(&folder.join("devices")).iter().any(|name| name == source);
        let Some(folder) = list(&all).iter().map(|uuid| all.join(uuid)).find(has_source) else {
            return self.add(source, names);
        };
        let copies = |kind: &str| {
            let profiles = list(&folder.join("allocation").join(kind));
            profiles.iter().filter_map(|profile| btrfs_copies(profile)).min().unwrap_or(1)
        };
        let members = self.members(list(&folder.join("devices")));
        // A device that was missing at the mount is listed only here.
        let total = list(&folder.join("devinfo")).len().max(members.len());
        let spare = copies("data").min(copies("metadata")) - 1;
        indispensable(&members, total.saturating_sub(spare)).iter().for_each(|name| self.add(name, names));
        names.extend(members.iter().map(|it| btrfs_on(&it.name)));
    }

    /// The devices that are gone from under mounted file systems of this type.
    pub fn vanished_under(&self, fs_type: &str) -> Vec<String> {
        let mut names = list(&self.sys.join("fs").join(fs_type));
        names.retain(|name| !["features", "stats", "debug"].contains(&name.as_str()) && !self.exists(name));
        names
    }

    fn folder(&self, name: &str) -> PathBuf {
        self.sys.join("class/block").join(name)
    }

    fn exists(&self, name: &str) -> bool {
        self.folder(name).exists()
    }

    /// Empty if the device has no such attribute.
    fn read(&self, name: &str, attribute: &str) -> String {
        fs::read_to_string(self.folder(name).join(attribute)).unwrap_or_default().trim().to_owned()
    }

    fn parts(&self, name: &str) -> Vec<String> {
        list(&self.folder(name).join("slaves"))
    }

    /// The disk that a partition is on.
    fn disk_of(&self, name: &str) -> Option<String> {
        if self.exists(name) {
            let disk = fs::canonicalize(self.folder(name).join("..")).ok()?;
            return self
                .folder(name)
                .join("partition")
                .exists()
                .then(|| Some(disk.file_name()?.to_str()?.into()))?;
        }
        // The kernel puts a `p` before the number if the disk's own name ends in a digit.
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let numbered = stem.strip_suffix('p').filter(|disk| disk.ends_with(|c: char| c.is_ascii_digit()));
        let lettered = Some(stem).filter(|_| ["sd", "vd", "xvd"].iter().any(|kind| name.starts_with(kind)));
        numbered.or(lettered).filter(|_| stem != name).map(Into::into)
    }

    /// Whether it is there, its SCSI device or NVMe controller is up, and so is all that it needs.
    fn works(&self, name: &str) -> bool {
        let mut needed = Names::new();
        self.add(name, &mut needed);
        let is_up = |name: &String| matches!(&*self.read(name, "device/state"), "" | "running" | "live");
        self.exists(name) && needed.iter().all(is_up) && self.parts_exist(name)
    }

    fn parts_exist(&self, name: &str) -> bool {
        self.needed_parts(name, &mut Names::new()).iter().all(|part| self.exists(part))
    }

    fn members(&self, names: Vec<String>) -> Vec<Member> {
        names.into_iter().map(|name| Member { works: self.works(&name), name }).collect()
    }

    /// Those parts of an array, a multipath device or a logical volume that it cannot do without now.
    fn needed_parts(&self, name: &str, names: &mut Names) -> Vec<String> {
        let parts = self.parts(name);
        let is_named = |part: &String, word: &str| self.read(part, "dm/name").contains(word);
        if self.folder(name).join("md").exists() {
            self.needed_by_array(name, parts)
        } else if self.read(name, "dm/uuid").starts_with("mpath-") {
            // An error that no other path makes up for is logged under the multipath device's name too.
            indispensable(&self.members(parts), 1)
        } else if parts.iter().any(|part| is_named(part, "_rmeta_") || is_named(part, "_mimage_")) {
            // LVM's RAID, which the kernel logs under this name. sysfs does not show its level.
            names.insert("mdX".into());
            let images = self.members(parts.into_iter().filter(|part| is_named(part, "image_")).collect());
            indispensable(&images, images.len().saturating_sub(1))
        } else {
            parts
        }
    }

    fn needed_by_array(&self, array: &str, parts: Vec<String>) -> Vec<String> {
        let read = |attribute: &str| self.read(array, &format!("md/{attribute}"));
        let number = |attribute: &str| read(attribute).split(' ').next()?.parse::<usize>().ok();
        let member = |name: &String| {
            let is_in_sync = read(&format!("dev-{name}/state")).split(',').any(|state| state == "in_sync");
            Member { works: is_in_sync && self.works(name), name: name.clone() }
        };
        let (members, total) = (Vec::from_iter(parts.iter().map(member)), number("raid_disks").unwrap_or(0));
        let near_copies = number("layout").unwrap_or(0) & 0xff;
        match &*read("level") {
            "raid1" => indispensable(&members, 1),
            // Neighbouring slots mirror each other.
            "raid10" if near_copies > 1 && total % near_copies == 0 => {
                let mirror = |it: &Member| Some(number(&format!("dev-{}/slot", it.name))? / near_copies);
                let is_last = |it: &&Member| {
                    let is_copy = |other: &Member| other.name != it.name && mirror(other) == mirror(it);
                    mirror(it).is_some() && !members.iter().any(|other| other.works && is_copy(other))
                };
                members.iter().filter(is_last).map(|it| it.name.clone()).collect()
            }
            "raid4" | "raid5" | "raid10" => indispensable(&members, total.saturating_sub(1)),
            "raid6" => indispensable(&members, total.saturating_sub(2)),
            _ => parts,
        }
    }

    /// Such as 2:0:0:1. It is all that the kernel says of a disk when it takes that offline.
    fn scsi_address(&self, name: &str) -> Option<String> {
        let device =
            fs::read_link(self.folder(name).join("device")).ok().filter(|_| name.starts_with("sd"))?;
        Some(device.file_name()?.to_str()?.into())
    }

    /// NVMe multipath logs the errors of nvme0n1 under the path that they came by, such as nvme0c1n1. The medium
    /// is the same on each, so only a path that is down while another is up does not count.
    fn nvme_paths(&self, name: &str) -> Vec<String> {
        let is_number = |text: &str| text.parse::<u32>().is_ok();
        let numbers = name.strip_prefix("nvme").and_then(|rest| rest.split_once('n'));
        let Some((subsystem, namespace)) = numbers.filter(|(a, b)| is_number(a) && is_number(b)) else {
            return Vec::new();
        };
        let (before, after) = (format!("nvme{subsystem}c"), format!("n{namespace}"));
        let mut paths = list(&self.sys.join("class/block"));
        paths.retain(|it| {
            it.strip_prefix(&before).and_then(|it| it.strip_suffix(&after)).is_some_and(is_number)
        });
        let is_up = |path: &String| self.read(path, "device/state") == "live";
        if paths.iter().any(is_up) {
            paths.retain(is_up);
        } else if paths.is_empty() {
            // It may have vanished. A subsystem has the number of its first controller.
            paths.push(format!("{before}{subsystem}{after}"));
        }
        paths
    }
}

/// The members without which fewer than `needed` would work.
fn indispensable(members: &[Member], needed: usize) -> Vec<String> {
    let working = members.iter().filter(|member| member.works).count();
    members.iter().filter(|it| working - usize::from(it.works) < needed).map(|it| it.name.clone()).collect()
}

/// On how many devices a profile keeps each block, or can rebuild it from.
fn btrfs_copies(profile: &str) -> Option<usize> {
    match profile {
        "single" | "dup" | "raid0" => Some(1),
        "raid1" | "raid10" | "raid5" => Some(2),
        "raid1c3" | "raid6" => Some(3),
        "raid1c4" => Some(4),
        _ => None,
    }
}

/// The names in a folder, dangling links included.
fn list(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}
