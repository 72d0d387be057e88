//! Ready-made probes, which a file turns on by name.

use std::str::FromStr;

use crate::values::scalar;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Preset {
    Kernel,
    Runtime,
    Nvidia,
    Hardware,
}
scalar!(Preset, {"type": "string", "enum": ["kernel", "runtime", "nvidia", "hardware"]});

impl Preset {
    pub const ALL: [Self; 4] = [Self::Kernel, Self::Runtime, Self::Nvidia, Self::Hardware];

    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Runtime => "runtime",
            Self::Nvidia => "nvidia",
            Self::Hardware => "hardware",
        }
    }

    /// As a probe file.
    pub fn text(self) -> &'static str {
        match self {
            Self::Kernel => include_str!("../presets/kernel.yaml"),
            Self::Runtime => include_str!("../presets/runtime.yaml"),
            Self::Nvidia => include_str!("../presets/nvidia.yaml"),
            Self::Hardware => include_str!("../presets/hardware.yaml"),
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
