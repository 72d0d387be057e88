use agent_core::probes::CUT_SHORT;
use futures_util::future::BoxFuture;
use probe_config::kinds::exec::Exec;
use rules::duration::Human;

use super::Local;
use crate::probes::host::command::{self, Finished};
use crate::probes::host::context::Context;
use crate::probes::host::launcher;
use crate::probes::outcome::{Outcome, Problem};

const MAX_OUTPUT_BYTES: usize = 4096;
/// SIGHUP, SIGINT, SIGKILL and SIGTERM come from outside. Any other signal is a crash, which says something.
const ENDED_FROM_OUTSIDE: [i32; 4] = [1, 2, 9, 15];

impl Local for Exec {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(run(self, cx))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        Problem::unknown("Timeout", format!("{} did not finish within {limit}", self.program()))
    }
}

async fn run(exec: &Exec, cx: &mut Context) -> Outcome {
    let mut env = exec.env.clone();
    for (name, secret) in &exec.secret_env {
        env.insert(name.clone(), cx.secret(secret).await?);
    }
    // A program can print a secret in any encoding, so the output of one that has any is dropped.
    let limit = if exec.secret_env.is_empty() { MAX_OUTPUT_BYTES } else { 0 };
    let Finished { code, ending, stdout, stderr } = command::run(&exec.command, &env, limit, cx).await?;
    // The verdict is on stdout, and must not be crowded out.
    let output = format!("{stdout}\n{stderr}");
    let output = output.trim();
    let message = if output.is_empty() { &ending } else { output };
    match code {
        0 => Ok(message.into()),
        1 => Err(Problem::fail("CommandFailed", message)),
        _ if cx.is_test && ENDED_FROM_OUTSIDE.contains(&(code - launcher::SIGNALLED)) => {
            Err(Problem::unknown(CUT_SHORT, message))
        }
        launcher::CANNOT_START => Err(Problem::unknown("CannotStart", message)),
        _ if output.is_empty() => Err(Problem::unknown("UnexpectedExit", ending)),
        _ => Err(Problem::unknown("UnexpectedExit", format!("{ending}: {output}"))),
    }
}
