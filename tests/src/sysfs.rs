//! A made-up `/sys`, laid out and linked as the kernel does it.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

/// A PCI function's class, vendor and device.
pub type Chip = (u32, u16, u16);

pub const BRIDGE: Chip = (0x06_04_00, 0x10de, 0x22b2);
pub const GPU: Chip = (0x03_02_00, 0x10de, 0x2330);
pub const INFINIBAND: Chip = (0x02_07_00, 0x15b3, 0x1021);
pub const ETHERNET: Chip = (0x02_00_00, 0x15b3, 0x101d);
pub const NVME: Chip = (0x01_08_02, 0x144d, 0xa80a);

pub struct Sysfs(PathBuf);

impl Sysfs {
    /// Under the host root `root`.
    pub fn new(root: &Path) -> Self {
        for folder in ["bus/pci/devices", "class/infiniband", "class/net"] {
            fs::create_dir_all(root.join("sys").join(folder)).unwrap();
        }
        Self(root.join("sys"))
    }

    /// No reader sees half of it.
    pub fn write(&self, path: &str, value: impl ToString) {
        let (path, draft) = (self.0.join(path), self.0.join("draft"));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, value.to_string() + "\n").unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.0.join(path).parent().unwrap()).unwrap();
        symlink(target, self.0.join(path)).unwrap();
    }

    pub fn unlink(&self, path: &str) {
        fs::remove_file(self.0.join(path)).unwrap();
    }

    /// The folder of the card in `slot`, whose address is `0001:01:00.0` for slot 1.
    pub fn card(slot: usize) -> String {
        format!("{}/{slot:04x}:01:00.0", Self::root_port(slot))
    }

    pub fn root_port(slot: usize) -> String {
        format!("devices/pci{slot:04x}:00/{slot:04x}:00:00.0")
    }

    /// Adds two functions with 16 lanes: a root port, and a card behind it.
    pub fn plug(&self, slot: usize, chip: Chip) {
        for (folder, (class, vendor, device)) in [(Self::root_port(slot), BRIDGE), (Self::card(slot), chip)] {
            let attributes = [
                ("class", format!("{class:#08x}")),
                ("vendor", format!("{vendor:#06x}")),
                ("device", format!("{device:#06x}")),
                ("subsystem_vendor", format!("{vendor:#06x}")),
                ("subsystem_device", "0x0041".into()),
                ("current_link_width", "16".into()),
                ("max_link_width", "16".into()),
                ("power/runtime_status", "active".into()),
                ("aer_dev_fatal", "Undefined 0\nDLP 0\nTOTAL_ERR_FATAL 0".into()),
                ("aer_dev_nonfatal", "Undefined 0\nDLP 0\nTOTAL_ERR_NONFATAL 0".into()),
            ];
            attributes.iter().for_each(|(name, value)| self.write(&format!("{folder}/{name}"), value));
            let address = folder.rsplit('/').next().unwrap();
            self.link(&format!("bus/pci/devices/{address}"), &format!("../../../{folder}"));
        }
    }

    pub fn unplug(&self, slot: usize) {
        self.unlink(&format!("bus/pci/devices/{slot:04x}:01:00.0"));
    }

    pub fn set_card(&self, slot: usize, attribute: &str, value: impl ToString) {
        self.write(&format!("{}/{attribute}", Self::card(slot)), value);
    }

    pub fn hand_to_vfio(&self, slot: usize) {
        self.link(&format!("{}/driver", Self::card(slot)), "../../../../bus/pci/drivers/vfio-pci");
    }

    /// Plugs in a card with the RDMA device `mlx5_<slot>`, whose port is active at 400 Gb/s.
    pub fn plug_rdma(&self, slot: usize, chip: Chip) {
        self.plug(slot, chip);
        let folder = format!("{}/infiniband/mlx5_{slot}", Self::card(slot));
        self.write(&format!("{folder}/board_id"), "MT_0000000001");
        self.link(&format!("{folder}/device"), &format!("../../../{slot:04x}:01:00.0"));
        self.set_port(slot, "link_layer", if chip == ETHERNET { "Ethernet" } else { "InfiniBand" });
        self.set_port(slot, "counters/link_downed", 0);
        self.set_rate(slot, 400);
        self.link(&format!("class/infiniband/mlx5_{slot}"), &format!("../../{folder}"));
    }

    pub fn set_port(&self, slot: usize, attribute: &str, value: impl ToString) {
        self.set_card(slot, &format!("infiniband/mlx5_{slot}/ports/1/{attribute}"), value);
    }

    /// At 0 the port is down, and shows a rate that means nothing.
    pub fn set_rate(&self, slot: usize, gigabits: u32) {
        let (state, physical, rate) =
            if gigabits == 0 { ("1: DOWN", "2: Polling", 10) } else { ("4: ACTIVE", "5: LinkUp", gigabits) };
        let rate = format!("{rate} Gb/sec (4X NDR)");
        self.set_port(slot, "phys_state", physical);
        // The rate is never wrong while the port is active.
        let [first, last] = if gigabits == 0 {
            [("state", state), ("rate", &rate)]
        } else {
            [("rate", &*rate), ("state", state)]
        };
        self.set_port(slot, first.0, first.1);
        self.set_port(slot, last.0, last.1);
    }
}
