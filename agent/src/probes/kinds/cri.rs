use prost::Message;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::probes::net::{Address, Socket};
use crate::probes::outcome::{Outcome, Problem};
use crate::probes::rpc;
use crate::probes::runner::Context;

/// Passes when the container runtime reports RuntimeReady.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Cri {
    /// The runtime's socket, such as /run/containerd/containerd.sock.
    pub socket: Socket,
    /// It must report NetworkReady too.
    #[serde(default)]
    network_ready: bool,
}

// The parts of the Container Runtime Interface that are read here.
#[derive(Message)]
struct StatusResponse {
    #[prost(message, optional, tag = "1")]
    status: Option<RuntimeStatus>,
}

#[derive(Message)]
struct RuntimeStatus {
    #[prost(message, repeated, tag = "1")]
    conditions: Vec<RuntimeCondition>,
}

#[derive(Message)]
struct RuntimeCondition {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(bool, tag = "2")]
    met: bool,
    #[prost(string, tag = "4")]
    message: String,
}

impl Cri {
    pub async fn run(&self, cx: &mut Context) -> Outcome {
        let address = Address::Unix(self.socket.clone());
        let explain = |code| {
            (code == rpc::UNIMPLEMENTED).then(|| "does not serve CRI v1; is its cri plugin disabled?".into())
        };
        let reply: StatusResponse =
            rpc::call(cx, &address, "/runtime.v1.RuntimeService/Status", Vec::new(), explain).await?;
        let conditions = reply.status.unwrap_or_default().conditions;
        let require = |kind, reason| match conditions.iter().find(|condition| condition.kind == kind) {
            Some(RuntimeCondition { met: true, .. }) => Ok(()),
            Some(unmet) => Err(Problem::fail(reason, format!("{address} is not {kind}: {}", unmet.message))),
            None => Err(Problem::fail(reason, format!("{address} does not report {kind}"))),
        };
        require("RuntimeReady", "RuntimeNotReady")?;
        if !self.network_ready {
            return Ok(format!("{address} is RuntimeReady"));
        }
        require("NetworkReady", "NetworkNotReady")?;
        Ok(format!("{address} is RuntimeReady and NetworkReady"))
    }
}
