use std::collections::BTreeMap;
use std::io;
use std::process::{Command, Stdio};

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

use crate::probes::children::Child;
use crate::probes::outcome::{Outcome, Problem, cause};
use crate::probes::runner::Context;

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MAX_OUTPUT_BYTES: usize = 4096;

/// Passes when one of the host's programs exits with 0, and fails on 1. Its output is the message.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Exec {
    /// The program and its arguments. There is no shell.
    #[schemars(length(min = 1), extend("items" = {"type": ["string", "number", "boolean"]}))]
    command: Vec<String>,
    /// Environment variables, by name. Otherwise it gets only PATH.
    #[serde(default)]
    #[schemars(extend("additionalProperties" = {"type": ["string", "number", "boolean"]}))]
    env: BTreeMap<String, String>,
}

impl Exec {
    pub fn program(&self) -> &str {
        self.command.first().map_or("", String::as_str)
    }

    pub fn validate(&self) -> Result<(), String> {
        let mut words = self.command.iter().chain(self.env.keys()).chain(self.env.values());
        if self.program().is_empty() {
            Err("`command` names no program; write it as [/path/to/program, argument]".into())
        } else if words.any(|word| word.contains('\0')) {
            Err("`command` and `env` cannot hold a NUL character".into())
        } else if self.env.keys().any(|name| name.is_empty() || name.contains('=')) {
            Err("write each variable of `env` as `NAME: value`".into())
        } else {
            Ok(())
        }
    }

    pub async fn run(&self, cx: &mut Context) -> Outcome {
        let program = self.program();
        if let Some(last) = &mut cx.last_child {
            // One that SIGKILL could not end is not joined by another.
            last.status().await;
        }
        let cannot_start =
            |why: &str| Problem::unknown("CannotStart", format!("cannot run {program}: {why}"));
        let (mut child, mut pipe) = self.spawn(cx).map_err(|error| cannot_start(&cause(&error)))?;
        cx.last_child = Some(child.exit.clone());

        let (mut output, mut chunk) = (Vec::new(), [0; MAX_OUTPUT_BYTES]);
        let mut keep = |bytes: &[u8]| output.extend(bytes.iter().take(MAX_OUTPUT_BYTES - output.len()));
        let mut open = true;
        let status = loop {
            tokio::select! {
                status = child.exit.status() => break status.ok_or_else(|| cannot_start("the agent is stopping"))?,
                // Reading goes on past the limit, or a talkative command would block.
                read = pipe.read(&mut chunk), if open => match read {
                    Ok(length @ 1..) => keep(&chunk[..length]),
                    _ => open = false,
                },
            }
        };
        // The exit decides. A grandchild may hold the pipe for ever, so take only what is in it.
        let length = rustix::io::read(&pipe, &mut chunk).unwrap_or(0);
        keep(&chunk[..length]);

        let output = String::from_utf8_lossy(&output);
        let (code, output) = (status.exit_status(), output.trim());
        let ending = match code {
            Some(code) => format!("{program} exited with {code}"),
            None => format!("{program} was ended by signal {}", status.terminating_signal().unwrap_or(0)),
        };
        let message = if output.is_empty() { &ending } else { output };
        match code {
            Some(0) => Ok(message.into()),
            Some(1) => Err(Problem::fail("CommandFailed", message)),
            Some(launcher::CANNOT_START) => Err(Problem::unknown("CannotStart", message)),
            _ if output.is_empty() => Err(Problem::unknown("UnexpectedExit", ending)),
            _ => Err(Problem::unknown("UnexpectedExit", format!("{ending}: {output}"))),
        }
    }

    fn spawn(&self, cx: &Context) -> io::Result<(Child, pipe::Receiver)> {
        let (reader, writer) = io::pipe()?;
        let pipe = pipe::Receiver::from_owned_fd(reader.into())?;
        // This link works even after a package upgrade has replaced the file.
        let mut command = Command::new("/proc/self/exe");
        command.arg(launcher::NAME).arg("--").arg(cx.shared.host.root()).args(&self.command);
        command.env_clear().env("PATH", PATH);
        if cx.shared.host.is_mounted() {
            // Or `systemctl is-active` would notice the chroot, do nothing, and exit with 0.
            command.env("SYSTEMD_IGNORE_CHROOT", "1");
        }
        command.envs(&self.env).stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);
        Ok((cx.shared.children.spawn(command)?, pipe))
    }
}

/// The hidden subcommand that enters the host's root and becomes the probe's program.
///
/// Doing that between fork and exec would take `unsafe`, and a program on a dead mount would hang the agent
/// in `spawn`.
pub mod launcher {
    use std::ffi::OsString;
    use std::io::ErrorKind;
    use std::os::unix::process::CommandExt;
    use std::path::PathBuf;
    use std::process::{Command, ExitCode};

    use rustix::process::{Signal, chdir, chroot, set_parent_process_death_signal};

    use crate::probes::host::Host;
    use crate::probes::outcome::cause;

    pub const NAME: &str = "launch-probe";
    /// As a shell has it.
    pub(super) const CANNOT_START: i32 = 127;

    #[derive(clap::Args)]
    pub struct Args {
        root: PathBuf,
        program: OsString,
        arguments: Vec<OsString>,
    }

    /// Returns only if the program could not be started. Call it before starting a runtime or a logger.
    pub fn run(Args { root, program, arguments }: Args) -> ExitCode {
        let _best_effort = set_parent_process_death_signal(Some(Signal::KILL));
        let (host, name) = (Host::new(root), program.display());
        let entered = if host.is_mounted() { chroot(host.root()) } else { Ok(()) };
        let error = match entered.and_then(|()| chdir("/")) {
            Ok(()) => Command::new(&program).args(arguments).exec(),
            Err(errno) if errno.kind() == ErrorKind::PermissionDenied => {
                eprintln!("{}", host.denied(&format!("run {name} in the host's root")).message);
                return ExitCode::from(CANNOT_START as u8);
            }
            Err(errno) => errno.into(),
        };
        match program.to_string_lossy().split_once(' ') {
            // The rest of the line may be a secret.
            Some((first, _)) if error.kind() == ErrorKind::NotFound => {
                eprintln!(
                    "cannot run \"{first} ...\": there is no shell, so make each argument an item of `command`"
                );
            }
            _ => eprintln!("cannot run {name}: {}", cause(&error)),
        }
        ExitCode::from(CANNOT_START as u8)
    }
}
