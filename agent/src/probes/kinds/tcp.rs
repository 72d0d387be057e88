use schemars::JsonSchema;
use serde::Deserialize;

use crate::probes::net::{Address, Port};
use crate::probes::outcome::{Outcome, Problem};
use crate::probes::runner::Context;
use crate::probes::values::Name;

/// Passes when a TCP or Unix socket accepts a connection.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Tcp {
    /// `host:port`, or the path of a Unix socket.
    address: Option<Address>,
    /// Goes with `port`; 127.0.0.1 if omitted.
    host: Option<Name>,
    /// Instead of `address`.
    port: Option<Port>,
}

impl Tcp {
    pub fn address(&self) -> Result<Address, String> {
        Address::either(&self.address, &self.host, self.port)
    }

    pub async fn run(&self, cx: &mut Context) -> Outcome {
        let address = self.address().map_err(|error| Problem::unknown("CannotStart", error))?;
        address.connect(cx).await?;
        Ok(format!("{address} accepts connections"))
    }
}
