use std::fmt::{self, Display};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::expected::Rises;
use crate::values::{Count, scalar};

/// Fails when a PCI device is gone, has fewer lanes than it had or than its like, or has errors.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Pci {
    /// Only this vendor's devices, such as "10de".
    pub vendor: Option<PciId>,
    /// Only those with this device id.
    pub device: Option<PciId>,
    /// Only those whose class begins with this, such as "0302".
    pub class: Option<PciClass>,
    /// At least this many must be there, whatever the node has had.
    pub count: Option<Count>,
    /// Each must have this many lanes, whatever it has had and its like have.
    pub min_width: Option<Count>,
    /// How many uncorrected errors of one device make a failure; they are not counted if omitted.
    #[serde(default, deserialize_with = "Rises::given")]
    pub errors: Option<Rises>,
}

impl Pci {
    pub fn selects_all(&self) -> bool {
        self.vendor.is_none() && self.device.is_none() && self.class.is_none()
    }
}

impl Validate for Pci {
    fn validate(&self) -> Result<(), String> {
        if self.selects_all() && (self.count.is_some() || self.min_width.is_some()) {
            return Err(
                "say which devices `count` and `minWidth` are for, with `class`, `vendor` or `device`".into(),
            );
        }
        match self.min_width {
            Some(Count(33..)) => Err("no link has more than 32 lanes, so lower `minWidth`".into()),
            _ => Ok(()),
        }
    }
}

/// What it selects.
impl Display for Pci {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let id = |name: &str, id: Option<PciId>| id.map(|PciId(id)| format!("{name} {id:04x}"));
        let class = self.class.as_ref().map(|PciClass(class)| format!("class {class}"));
        let wanted = [id("vendor", self.vendor), id("device", self.device), class].into_iter().flatten();
        let with = if self.selects_all() { "" } else { " with " };
        write!(f, "PCI devices{with}{}", Vec::from_iter(wanted).join(", "))
    }
}

fn hex_digits(text: &str) -> Option<String> {
    let text = text.trim().to_lowercase();
    let digits = text.strip_prefix("0x").unwrap_or(&text);
    digits.chars().all(|c| c.is_ascii_hexdigit()).then(|| digits.into())
}

#[derive(Clone, Copy, PartialEq)]
pub struct PciId(pub u32);
scalar!(PciId, {"type": "string", "pattern": "^(0[xX])?[0-9A-Fa-f]{4}$", "examples": ["10de"]});

impl FromStr for PciId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let id = hex_digits(text).filter(|it| it.len() == 4).and_then(|it| u32::from_str_radix(&it, 16).ok());
        id.map(Self)
            .ok_or_else(|| format!("`{text}` is not four hex digits, such as \"10de\"; see `lspci -n`"))
    }
}

/// The first digits of a class, in lower case.
#[derive(Clone, PartialEq)]
pub struct PciClass(String);
scalar!(PciClass, {"type": "string", "pattern": "^(0[xX])?([0-9A-Fa-f]{2}){1,3}$", "examples": ["0302"]});

impl PciClass {
    pub fn includes(&self, class: u32) -> bool {
        format!("{class:06x}").starts_with(&self.0)
    }
}

impl FromStr for PciClass {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let class = hex_digits(text).filter(|digits| [2, 4, 6].contains(&digits.len())).map(Self);
        class.ok_or_else(|| format!("`{text}` is not 2, 4 or 6 hex digits, such as \"0302\"; see `lspci -n`"))
    }
}
