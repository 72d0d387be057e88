//! What probes use to reach the host and the cluster. Nothing here knows a kind of probe.

pub mod children;
pub mod clock;
pub mod cluster;
pub mod command;
pub mod content;
pub mod context;
pub mod device_taints;
mod disks;
pub mod handle;
pub mod launcher;
pub mod links;
pub mod mounts;
pub mod net;
pub mod notifier;
pub mod ownership;
pub mod pci_bus;
pub mod root;
pub mod rpc;
pub mod secrets;
pub mod sysfs;
pub mod systemd;
pub mod takes_writes;
pub mod tasks;
pub mod this_boot;
pub mod timeouts;
pub mod tls;
pub mod worker;
