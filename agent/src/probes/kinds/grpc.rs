use prost::Message;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::probes::net::{Address, Port};
use crate::probes::outcome::{Outcome, Problem};
use crate::probes::rpc;
use crate::probes::runner::Context;
use crate::probes::values::Name;

/// Passes when the standard gRPC health service says SERVING.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Grpc {
    /// `host:port`, or the path of a Unix socket.
    address: Option<Address>,
    /// Goes with `port`; 127.0.0.1 if omitted.
    host: Option<Name>,
    /// Instead of `address`.
    port: Option<Port>,
    /// The service to ask about; the server as a whole if omitted.
    #[serde(default)]
    service: String,
}

#[derive(Message)]
struct HealthCheckRequest {
    #[prost(string, tag = "1")]
    service: String,
}

#[derive(Message)]
struct HealthCheckResponse {
    #[prost(int32, tag = "1")]
    status: i32,
}

impl Grpc {
    pub fn address(&self) -> Result<Address, String> {
        Address::either(&self.address, &self.host, self.port)
    }

    pub async fn run(&self, cx: &mut Context) -> Outcome {
        let address = self.address().map_err(|error| Problem::unknown("CannotStart", error))?;
        let service = &self.service;
        let request = HealthCheckRequest { service: service.clone() }.encode_to_vec();
        let explain = |code| match code {
            rpc::NOT_FOUND => Some(format!("does not know the service \"{service}\"")),
            rpc::UNIMPLEMENTED => Some("has no gRPC health service".into()),
            _ => None,
        };
        let reply: HealthCheckResponse =
            rpc::call(cx, &address, "/grpc.health.v1.Health/Check", request, explain).await?;
        let subject =
            if service.is_empty() { address.to_string() } else { format!("{service} at {address}") };
        match reply.status {
            1 => Ok(format!("{subject} is SERVING")),
            2 => Err(Problem::fail("NotServing", format!("{subject} is NOT_SERVING"))),
            _ => Err(Problem::fail("NotServing", format!("{subject} calls its own state UNKNOWN"))),
        }
    }
}
