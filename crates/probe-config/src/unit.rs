//! The names of systemd's units.

use crate::values::Name;

const UNIT_TYPES: [&str; 11] = [
    "automount",
    "device",
    "mount",
    "path",
    "scope",
    "service",
    "slice",
    "socket",
    "swap",
    "target",
    "timer",
];

impl Name {
    /// As systemd spells it: `.service` may be left off.
    pub fn unit(&self) -> String {
        let has_type = self.0.rsplit_once('.').is_some_and(|(_, ending)| UNIT_TYPES.contains(&ending));
        if has_type { self.0.clone() } else { format!("{self}.service") }
    }
}
