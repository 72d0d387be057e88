use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::address::{Address, Port};
use crate::values::Name;

/// Passes when a TCP or Unix socket accepts a connection.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Tcp {
    /// `host:port`, or the path of a Unix socket.
    pub address: Option<Address>,
    /// Goes with `port`; 127.0.0.1 if omitted.
    pub host: Option<Name>,
    /// Instead of `address`.
    pub port: Option<Port>,
}

impl Validate for Tcp {
    fn validate(&self) -> Result<(), String> {
        self.address().map(drop)
    }
}

impl Tcp {
    pub fn address(&self) -> Result<Address, String> {
        Address::either(&self.address, &self.host, self.port)
    }
}
