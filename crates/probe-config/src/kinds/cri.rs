use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::address::Socket;

/// Passes when the container runtime reports RuntimeReady.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Cri {
    /// The runtime's socket, such as /run/containerd/containerd.sock.
    pub socket: Socket,
    /// It must report NetworkReady too.
    #[serde(default)]
    pub network_ready: bool,
}

impl Validate for Cri {}
