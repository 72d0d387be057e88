use std::io;

use futures_util::future::BoxFuture;
use probe_config::kinds::exec::Exec;
use rules::duration::Human;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::Local;
use crate::probes::host::children::Child;
use crate::probes::host::context::Context;
use crate::probes::host::launcher;
use crate::probes::outcome::{Outcome, Problem, cause};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_OUTPUT_BYTES: usize = 4096;

impl Local for Exec {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Outcome> {
        Box::pin(run(self, cx))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        Problem::unknown("Timeout", format!("{} did not finish within {limit}", self.program()))
    }
}

async fn run(exec: &Exec, cx: &mut Context) -> Outcome {
    let program = exec.program();
    if let Some(last) = &mut cx.last_child {
        // One that SIGKILL could not end is not joined by another.
        last.status().await;
    }
    let cannot_start = |why: &str| Problem::unknown("CannotStart", format!("cannot run {program}: {why}"));
    let (mut child, mut stdout, mut stderr) =
        spawn(exec, cx).map_err(|error| cannot_start(&cause(&error)))?;
    cx.last_child = Some(child.exit.clone());

    let status = loop {
        tokio::select! {
            status = child.exit.status() => break status.ok_or_else(|| cannot_start("the agent is stopping"))?,
            () = stdout.read_on(), if stdout.is_open => {}
            () = stderr.read_on(), if stderr.is_open => {}
        }
    };
    // The verdict is on stdout, and must not be crowded out.
    let output = format!("{}\n{}", stdout.into_text(), stderr.into_text());
    let output = output.trim();
    let code = status
        .exit_status()
        .unwrap_or_else(|| launcher::SIGNALLED + status.terminating_signal().unwrap_or(0));
    let ending = match code - launcher::SIGNALLED {
        signal @ 1..=64 => format!("{program} exited with {code}, which stands for signal {signal}"),
        _ => format!("{program} exited with {code}"),
    };
    let message = if output.is_empty() { &ending } else { output };
    match code {
        0 => Ok(message.into()),
        1 => Err(Problem::fail("CommandFailed", message)),
        launcher::CANNOT_START => Err(Problem::unknown("CannotStart", message)),
        _ if output.is_empty() => Err(Problem::unknown("UnexpectedExit", ending)),
        _ => Err(Problem::unknown("UnexpectedExit", format!("{ending}: {output}"))),
    }
}

fn spawn(exec: &Exec, cx: &Context) -> io::Result<(Child, Output, Output)> {
    let ((stdin, lifeline), (output, stdout), (errors, stderr)) =
        (io::pipe()?, Output::pipe()?, Output::pipe()?);
    let mut command = launcher::supervised(cx.shared.host.root());
    command.args(&exec.command).env("PATH", PATH).env("NODE_NAME", &cx.shared.node_name);
    if cx.shared.host.is_mounted() {
        // Or `systemctl is-active` would notice the chroot, do nothing, and exit with 0.
        command.env("SYSTEMD_IGNORE_CHROOT", "1");
    }
    command.envs(&exec.env).stdin(stdin).stdout(stdout).stderr(stderr);
    Ok((cx.shared.children.spawn(command, Some(lifeline))?, output, errors))
}

/// The start of what a command writes to one of its outputs.
struct Output {
    pipe: pipe::Receiver,
    kept: Vec<u8>,
    is_open: bool,
}

impl Output {
    fn pipe() -> io::Result<(Self, io::PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        Ok((
            Self { pipe: pipe::Receiver::from_owned_fd(reader.into())?, kept: Vec::new(), is_open: true },
            writer,
        ))
    }

    /// Reading goes on past the limit, or a talkative command would block.
    async fn read_on(&mut self) {
        self.kept.truncate(MAX_OUTPUT_BYTES);
        self.kept.reserve(MAX_OUTPUT_BYTES);
        self.is_open = matches!(self.pipe.read_buf(&mut self.kept).await, Ok(1..));
    }

    /// The exit decides. A process that could not be killed may hold the pipe for ever, so take only what is in it.
    fn into_text(mut self) -> String {
        let mut rest = [0; MAX_OUTPUT_BYTES];
        let length = rustix::io::read(&self.pipe, &mut rest).unwrap_or(0);
        self.kept.extend(&rest[..length]);
        self.kept.truncate(MAX_OUTPUT_BYTES);
        String::from_utf8_lossy(&self.kept).trim().into()
    }
}
