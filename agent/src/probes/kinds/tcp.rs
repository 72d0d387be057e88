use futures_util::future::BoxFuture;
use probe_config::kinds::tcp::Tcp;
use rules::duration::Human;

use super::Local;
use crate::probes::host::context::Context;
use crate::probes::host::{net, timeouts};
use crate::probes::outcome::{Outcome, Problem};

impl Local for Tcp {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(run(self, cx))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::no_answer(self.address().map_or_else(|error| error, |it| it.to_string()), limit)
    }
}

async fn run(tcp: &Tcp, cx: &mut Context) -> Outcome {
    let address = tcp.address().map_err(|error| Problem::unknown("CannotStart", error))?;
    net::connect(&address, cx).await?;
    Ok(format!("{address} accepts connections"))
}
