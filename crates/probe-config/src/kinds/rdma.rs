use std::fmt::{self, Display};
use std::str::FromStr;

use glob::Pattern;
use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::expected::Rises;
use crate::values::{Count, scalar};

/// Fails when an InfiniBand or RoCE port is gone or down, is slower than it was or than its like, or flaps.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rdma {
    /// Only the ports of devices with this name, in which `*`, `?` and `[0-9]` match as in a shell.
    pub name: Option<DeviceName>,
    /// Only the ports of this link layer.
    pub link_layer: Option<LinkLayer>,
    /// At least this many must be active, whatever the node has had.
    pub count: Option<Count>,
    /// In Gb/s. With `count`, only ports this fast count. Without, each active port must be this fast.
    pub min_rate: Option<Rate>,
    /// How often one port may go down; that is not counted if omitted.
    #[serde(default, deserialize_with = "Rises::given")]
    pub flaps: Option<Rises>,
}

impl Validate for Rdma {}

/// What it selects.
impl Display for Rdma {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ports", self.link_layer.map_or("RDMA", LinkLayer::name))?;
        self.name.iter().try_for_each(|DeviceName(name)| write!(f, " of {name}"))
    }
}

#[derive(Clone, PartialEq)]
pub struct DeviceName(pub Pattern);
scalar!(DeviceName, {"type": "string", "minLength": 1, "examples": ["mlx5_[0-7]"]});

impl FromStr for DeviceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pattern = Pattern::new(text.trim()).ok().filter(|_| !text.trim().is_empty());
        let pattern = pattern.filter(|_| !text.contains(['/', '{', ',', ':'])).map(Self);
        pattern.ok_or_else(|| format!("`{text}` is not a device's name, or a pattern such as mlx5_[0-7]"))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum LinkLayer {
    InfiniBand,
    Ethernet,
}
scalar!(LinkLayer, {"type": "string", "examples": ["InfiniBand", "Ethernet"]});

impl LinkLayer {
    /// As sysfs spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::InfiniBand => "InfiniBand",
            Self::Ethernet => "Ethernet",
        }
    }
}

impl FromStr for LinkLayer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut layers = [Self::InfiniBand, Self::Ethernet].into_iter();
        let found = layers.find(|layer| layer.name().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| format!("`{text}` is not a link layer; write InfiniBand, or Ethernet for RoCE"))
    }
}

/// In Mb/s.
#[derive(Clone, Copy, PartialEq)]
pub struct Rate(pub u32);
scalar!(Rate, {"type": ["string", "number"], "examples": [400]});

impl FromStr for Rate {
    type Err = String;

    /// It takes what sysfs has too: `400 Gb/sec (4X NDR)`.
    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.split(['G', 'g']).next().and_then(|number| number.trim().parse::<f64>().ok());
        let rate = number.filter(|rate| (0.001..=10_000.0).contains(rate)).map(|it| Self((it * 1e3) as u32));
        rate.ok_or_else(|| format!("`{text}` is not a rate in Gb/s, such as 400"))
    }
}
