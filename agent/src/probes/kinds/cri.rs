use futures_util::future::BoxFuture;
use probe_config::address::Address;
use probe_config::kinds::cri::Cri;
use prost::Message;
use rules::duration::Human;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::{rpc, timeouts};
use crate::probes::outcome::{Outcome, Problem};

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

impl Local for Cri {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(run(self, cx))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::no_answer(&self.socket, limit)
    }
}

async fn run(cri: &Cri, cx: &mut Context) -> Outcome {
    let address = Address::Unix(cri.socket.clone());
    let explain = |code| {
        (code == rpc::UNIMPLEMENTED).then(|| "does not serve CRI v1; is its cri plugin disabled?".into())
    };
    let reply: StatusResponse =
        rpc::call(cx, &address, None, "/runtime.v1.RuntimeService/Status", Vec::new(), explain).await?;
    let conditions = reply.status.unwrap_or_default().conditions;
    let require = |kind, reason| match conditions.iter().find(|condition| condition.kind == kind) {
        Some(RuntimeCondition { met: true, .. }) => Ok(()),
        Some(unmet) => Err(Problem::fail(reason, format!("{address} is not {kind}: {}", unmet.message))),
        None => Err(Problem::fail(reason, format!("{address} does not report {kind}"))),
    };
    require("RuntimeReady", "RuntimeNotReady")?;
    if !cri.network_ready {
        return Ok(format!("{address} is RuntimeReady"));
    }
    require("NetworkReady", "NetworkNotReady")?;
    Ok(format!("{address} is RuntimeReady and NetworkReady"))
}
