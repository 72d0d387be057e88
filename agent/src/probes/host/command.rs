//! Runs one of the host's programs for a probe, and keeps the start of what it prints.

use std::collections::BTreeMap;
use std::io::{self, Read};

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use super::children::Child;
use super::context::Context;
use super::launcher;
use crate::probes::outcome::{Problem, cause};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const CHUNK_BYTES: usize = 4096;
const LARGEST_PIPE: usize = 1 << 20;

pub struct Finished {
    /// As a shell has it.
    pub code: i32,
    /// The program's name and how it ended, as a clause.
    pub ending: String,
    pub stdout: String,
    pub stderr: String,
}

/// Keeps up to `limit` bytes of each output, or gives both to the context's transcript. Dropping the future kills the program and all that it has started.
pub async fn run(
    words: &[String],
    env: &BTreeMap<String, String>,
    limit: usize,
    cx: &mut Context,
) -> Result<Finished, Problem> {
    let program = words.first().map_or("", String::as_str);
    if let Some(last) = &mut cx.last_child {
        // One that SIGKILL could not end is not joined by another.
        last.status().await;
    }
    let cannot_start = |why: &str| Problem::unknown("CannotStart", format!("cannot run {program}: {why}"));
    let (mut child, mut stdout, mut stderr) =
        spawn(words, env, cx).map_err(|error| cannot_start(&cause(&error)))?;
    cx.last_child = Some(child.exit.clone());

    let status = loop {
        tokio::select! {
            status = child.exit.status() => break status.ok_or_else(|| cannot_start("the agent is stopping"))?,
            () = stdout.read_on(limit), if stdout.is_open => {
                if let Some(transcript) = &mut cx.transcript {
                    transcript.take(&std::mem::take(&mut stdout.kept)).await;
                }
            }
            () = stderr.read_on(limit), if stderr.is_open => {}
        }
    };
    let code = status
        .exit_status()
        .unwrap_or_else(|| launcher::SIGNALLED + status.terminating_signal().unwrap_or(0));
    let ending = match code - launcher::SIGNALLED {
        signal @ 1..=64 => format!("{program} exited with {code}, which stands for signal {signal}"),
        _ => format!("{program} exited with {code}"),
    };
    if let Some(transcript) = &mut cx.transcript {
        transcript.take(&stdout.into_bytes(LARGEST_PIPE)).await;
        return Ok(Finished { code, ending, stdout: String::new(), stderr: String::new() });
    }
    let [stdout, stderr] =
        [stdout, stderr].map(|it| String::from_utf8_lossy(&it.into_bytes(limit)).trim().into());
    Ok(Finished { code, ending, stdout, stderr })
}

fn spawn(
    words: &[String],
    env: &BTreeMap<String, String>,
    cx: &Context,
) -> io::Result<(Child, Output, Output)> {
    let ((stdin, lifeline), (output, stdout), (errors, stderr)) =
        (io::pipe()?, Output::pipe()?, Output::pipe()?);
    let mut command = launcher::supervised(cx.shared.host.root());
    command.args(words).env("PATH", PATH).env("NODE_NAME", &cx.shared.node_name);
    if cx.shared.host.is_mounted() {
        // Or `systemctl is-active` would notice the chroot, do nothing, and exit with 0.
        command.env("SYSTEMD_IGNORE_CHROOT", "1");
    }
    // One pipe keeps the lines of a transcript in their order.
    let stderr = if cx.transcript.is_some() { stdout.try_clone()? } else { stderr };
    command.envs(env).stdin(stdin).stdout(stdout).stderr(stderr);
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
    async fn read_on(&mut self, limit: usize) {
        self.kept.truncate(limit);
        self.kept.reserve(CHUNK_BYTES);
        self.is_open = matches!(self.pipe.read_buf(&mut self.kept).await, Ok(1..));
    }

    /// The exit decides. A process that could not be killed may hold the pipe for ever, so take only what is in it.
    fn into_bytes(mut self, limit: usize) -> Vec<u8> {
        if let Ok(pipe) = self.pipe.into_nonblocking_fd() {
            let _would_block = io::PipeReader::from(pipe).take(limit as u64).read_to_end(&mut self.kept);
        }
        self.kept.truncate(limit);
        self.kept
    }
}
