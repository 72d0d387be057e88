//! Programs that run to their end: kubectl, helm, the plugin.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::process::tether;

const LIMIT: Duration = Duration::from_secs(180);

/// A command that runs when awaited: `cluster.kubectl(["apply", "-f", "-"]).stdin(text).await.ok()`.
#[must_use = "the command runs only when awaited"]
pub struct Run(Command);

impl Run {
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let mut command = Command::new(program);
        tether(&mut command).stdin(Stdio::null());
        Self(command)
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.0.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.0.env(name, value);
        self
    }

    /// Takes text or a `serde_json::Value`.
    pub fn stdin(mut self, input: impl ToString) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.to_string().as_bytes()).unwrap();
        file.rewind().unwrap();
        self.0.stdin(file);
        self
    }

    /// For [`crate::Process::spawn`], or for plumbing of your own.
    pub fn into_command(self) -> Command {
        self.0
    }
}

impl IntoFuture for Run {
    type Output = Output;
    type IntoFuture = futures_util::future::BoxFuture<'static, Output>;

    fn into_future(self) -> Self::IntoFuture {
        let words = [self.0.get_program()].into_iter().chain(self.0.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        Box::pin(async move {
            let mut command = tokio::process::Command::from(self.0);
            let output = tokio::time::timeout(LIMIT, command.kill_on_drop(true).output())
                .await
                .unwrap_or_else(|_| panic!("`{line}` is still running after {LIMIT:?}"))
                .unwrap_or_else(|error| panic!("cannot run `{line}`: {error}"));
            Output {
                command: line,
                code: output.status.code(),
                stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
                stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            }
        })
    }
}

#[derive(Debug)]
pub struct Output {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        self.code == Some(0)
    }

    /// The stdout of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert!(
            self.succeeded(),
            "`{}` failed ({:?}):\n{}{}",
            self.command,
            self.code,
            self.stdout,
            self.stderr
        );
        self.stdout
    }

    /// The stderr of a command that must have failed.
    #[track_caller]
    pub fn err(self) -> String {
        assert!(!self.succeeded(), "`{}` should have failed:\n{}{}", self.command, self.stdout, self.stderr);
        self.stderr
    }

    /// [`Self::ok`], parsed.
    #[track_caller]
    pub fn json(self) -> Value {
        let stdout = self.ok();
        serde_json::from_str(&stdout).unwrap_or_else(|error| panic!("not JSON ({error}):\n{stdout}"))
    }
}
