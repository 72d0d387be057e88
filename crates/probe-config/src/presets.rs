//! Ready-made probes, which a file turns on by name.

use std::str::FromStr;

use crate::values::scalar;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Preset {
    Kernel,
    Runtime,
    Nvidia,
    Host,
}
scalar!(Preset, {"type": "string", "enum": ["kernel", "runtime", "nvidia", "host"]});

impl Preset {
    pub const ALL: [Self; 4] = [Self::Kernel, Self::Runtime, Self::Nvidia, Self::Host];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Runtime => "runtime",
            Self::Nvidia => "nvidia",
            Self::Host => "host",
        }
    }

    /// As a probe file.
    pub fn text(self) -> &'static str {
        match self {
            Self::Kernel => include_str!("../presets/kernel.yaml"),
            Self::Runtime => include_str!("../presets/runtime.yaml"),
            Self::Nvidia => include_str!("../presets/nvidia.yaml"),
            Self::Host => include_str!("../presets/host.yaml"),
        }
    }
}

impl FromStr for Preset {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|preset| preset.name() == text.trim());
        found
            .ok_or_else(|| format!("there is no preset `{text}`; there are kernel, runtime, nvidia and host"))
    }
}
