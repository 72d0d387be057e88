//! Ready-made probes, which a file turns on by name.

use std::str::FromStr;

use crate::values::scalar;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Preset {
    Kernel,
    Runtime,
    Nvidia,
    Hardware,
    Host,
}
scalar!(Preset, {"type": "string", "enum": ["kernel", "runtime", "nvidia", "hardware", "host"]});

impl Preset {
    pub const ALL: [Self; 5] = [Self::Kernel, Self::Runtime, Self::Nvidia, Self::Hardware, Self::Host];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Runtime => "runtime",
            Self::Nvidia => "nvidia",
            Self::Hardware => "hardware",
            Self::Host => "host",
        }
    }

    /// As a probe file.
    pub fn text(self) -> &'static str {
        match self {
            Self::Kernel => include_str!("../presets/kernel.yaml"),
            Self::Runtime => include_str!("../presets/runtime.yaml"),
            Self::Nvidia => include_str!("../presets/nvidia.yaml"),
            Self::Hardware => include_str!("../presets/hardware.yaml"),
            Self::Host => include_str!("../presets/host.yaml"),
        }
    }
}

impl FromStr for Preset {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|preset| preset.name() == text.trim());
        let [others @ .., last] = Self::ALL.map(Self::name);
        found
            .ok_or_else(|| format!("there is no preset `{text}`; there are {} and {last}", others.join(", ")))
    }
}
