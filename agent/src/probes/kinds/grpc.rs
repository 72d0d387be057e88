use futures_util::future::BoxFuture;
use probe_config::kinds::grpc::Grpc;
use prost::Message;
use rules::duration::Human;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::{rpc, timeouts};
use crate::probes::outcome::{Outcome, Problem};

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

impl Local for Grpc {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(run(self, cx))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::no_answer(self.address().map_or_else(|error| error, |it| it.to_string()), limit)
    }
}

async fn run(grpc: &Grpc, cx: &mut Context) -> Outcome {
    let address = grpc.address().map_err(|error| Problem::unknown("CannotStart", error))?;
    let service = &grpc.service;
    let request = HealthCheckRequest { service: service.clone() }.encode_to_vec();
    let explain = |code| match code {
        rpc::NOT_FOUND => Some(format!("does not know the service \"{service}\"")),
        rpc::UNIMPLEMENTED => Some("has no gRPC health service".into()),
        _ => None,
    };
    let reply: HealthCheckResponse =
        rpc::call(cx, &address, grpc.tls(), "/grpc.health.v1.Health/Check", request, explain).await?;
    let subject = if service.is_empty() { address.to_string() } else { format!("{service} at {address}") };
    match reply.status {
        1 => Ok(format!("{subject} is SERVING")),
        2 => Err(Problem::fail("NotServing", format!("{subject} is NOT_SERVING"))),
        _ => Err(Problem::fail("NotServing", format!("{subject} calls its own state UNKNOWN"))),
    }
}
