//! PCI functions, as sysfs shows them. Everything here blocks.

use super::sysfs::Sysfs;
use crate::probes::outcome::Problem;

const AMD: u32 = 0x1002;
const NVIDIA: u32 = 0x10de;

pub struct Function<'a> {
    sysfs: &'a Sysfs<'a>,
    folder: String,
    pub address: String,
    pub class: u32,
}

#[derive(Clone, Copy)]
pub struct Ids {
    pub vendor: u32,
    pub device: u32,
}

impl Ids {
    /// A guest cannot see that a function is virtual, so it is known by its id.
    pub fn is_a_clouds(self) -> bool {
        const MELLANOX_VIRTUAL: [u32; 10] =
            [0x1002, 0x1004, 0x1012, 0x1014, 0x1016, 0x1018, 0x101a, 0x101c, 0x101e, 0xa2d3];
        match self.vendor {
            0x15b3 => MELLANOX_VIRTUAL.contains(&self.device),
            0x8086 => [0x145c, 0x1889].contains(&self.device),
            // Microsoft, Google, Amazon and Alibaba.
            vendor => [0x1414, 0x1ae0, 0x1d0f, 0x1ded].contains(&vendor),
        }
    }
}

impl std::fmt::Display for Ids {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:04x}:{:04x}", self.vendor, self.device)
    }
}

impl<'a> Function<'a> {
    pub fn all(sysfs: &'a Sysfs) -> Result<impl Iterator<Item = Result<Self, Problem>>, Problem> {
        let function =
            |address: String| Self::at(sysfs, format!("bus/pci/devices/{address}"), address).transpose();
        Ok(sysfs.list("bus/pci/devices")?.into_iter().filter_map(function))
    }

    /// The one that the `device` link in `folder` leads to, if it leads to one.
    pub fn behind(sysfs: &'a Sysfs, folder: &str) -> Result<Option<Self>, Problem> {
        let folder = format!("{folder}/device");
        sysfs.link_name(&folder).map_or(Ok(None), |address| Self::at(sysfs, folder, address))
    }

    fn at(sysfs: &'a Sysfs, folder: String, address: String) -> Result<Option<Self>, Problem> {
        let function = Self { sysfs, folder, address, class: 0 };
        Ok(function.hex("class")?.map(|class| Self { class, ..function }))
    }

    pub fn path(&self, attribute: &str) -> String {
        format!("{}/{attribute}", self.folder)
    }

    fn hex(&self, attribute: &str) -> Result<Option<u32>, Problem> {
        let path = self.path(attribute);
        let garbled = |_| Problem::unknown("Unreadable", format!("/sys/{path} is not a number"));
        let parse = |text: String| u32::from_str_radix(text.trim_start_matches("0x"), 16).map_err(garbled);
        self.sysfs.read(&path)?.map(parse).transpose()
    }

    /// `None` if it has just gone.
    pub fn ids(&self) -> Result<Option<Ids>, Problem> {
        self.ids_at("")
    }

    /// Those of the card, of which there are several for one chip.
    pub fn board_ids(&self) -> Result<Option<Ids>, Problem> {
        self.ids_at("subsystem_")
    }

    fn ids_at(&self, prefix: &str) -> Result<Option<Ids>, Problem> {
        let ids = self.hex(&format!("{prefix}vendor"))?.zip(self.hex(&format!("{prefix}device"))?);
        Ok(ids.map(|(vendor, device)| Ids { vendor, device }))
    }

    pub fn is_virtual(&self) -> bool {
        self.sysfs.has(&self.path("physfn"))
    }

    /// Its user may reset it, or put it to sleep, at any time.
    pub fn is_handed_over(&self) -> bool {
        self.sysfs.link_name(&self.path("driver")).is_some_and(|it| it.contains("vfio") || it == "pci-stub")
    }

    pub fn is_network(&self) -> bool {
        self.class >> 16 == 0x02 || self.class >> 8 == 0x0c06
    }

    /// Whether [`Self::part`] can be anything, going by the class alone.
    pub fn may_be_a_part(&self) -> bool {
        matches!(self.class >> 8, 0x0207 | 0x0208 | 0x0c06 | 0x0300..=0x03ff | 0x0680 | 0x1200)
    }

    /// What it is, if it is built into a machine for good. The VGA of a management controller is no GPU.
    pub fn part(&self, ids: Ids) -> Option<&'static str> {
        match (self.class >> 8, ids.vendor) {
            (0x0302, _) | (0x0300, NVIDIA | AMD) | (0x0380, NVIDIA | AMD | 0x8086) => Some("GPU"),
            (0x1200, _) => Some("accelerator"),
            (0x0680, NVIDIA) if ids.device >= 0x1000 => Some("NVSwitch"),
            (0x0207 | 0x0208 | 0x0c06, _) => Some("RDMA card"),
            _ => None,
        }
    }
}
