//! A kubeconfig's `exec` plugin. kube would run it with no deadline and no way to kill it.

use std::{future::pending, process::Stdio, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig};
use rules::duration::{Human, between};
use rustix::process::{Pid, Signal, kill_process_group};
use serde::Deserialize;
use serde_json::json;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, Command},
    sync::watch,
    time::{sleep, timeout},
};

use crate::{Failure, FailureKind, FailureLog, transport::Token};

const DEADLINE: Duration = Duration::from_secs(20);
const RENEW_AHEAD: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const MAX_OUTPUT: u64 = 1 << 20;

#[derive(Deserialize)]
struct ExecCredential {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    expiration_timestamp: Option<Timestamp>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

/// Runs the user's plugin, if it has one. A certificate goes into `user`. A token is returned, and is
/// renewed in the background for as long as it is kept, so that no request waits for the plugin.
pub async fn log_in(user: &mut AuthInfo) -> Result<Option<Token>, Failure> {
    // As in kube, any other login comes first.
    let has_login = user.token.is_some()
        || user.token_file.is_some()
        || user.password.is_some()
        || user.auth_provider.is_some();
    let Some(plugin) = user.exec.take().filter(|_| !has_login) else { return Ok(None) };
    let status = run(&plugin).await?;
    if let (Some(certificate), Some(key)) = (status.client_certificate_data, status.client_key_data) {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate + "\n"));
        user.client_key_data = Some(BASE64_STANDARD.encode(key + "\n").into());
        return Ok(None);
    }
    Ok(status.token.map(|token| {
        let (token, receiver) = watch::channel(token);
        tokio::spawn(async move {
            tokio::select! {
                () = token.closed() => {}
                () = renew(&plugin, &token, status.expiration_timestamp) => {}
            }
        });
        Token::Renewed(receiver)
    }))
}

async fn renew(plugin: &ExecConfig, token: &watch::Sender<String>, mut expiry: Option<Timestamp>) {
    let mut failures = FailureLog::new("renew the token");
    while let Some(left) = expiry.map(|expiry| between(Timestamp::now(), expiry)) {
        sleep(left.saturating_sub(RENEW_AHEAD).max(SHORTEST_PAUSE)).await;
        match run(plugin).await {
            Ok(Status { token: Some(new), expiration_timestamp, .. }) => {
                token.send_replace(new);
                expiry = expiration_timestamp;
                failures.clear();
            }
            Ok(_) => {
                failures.report(&Failure::new(FailureKind::Unavailable, "the exec plugin gave no token"))
            }
            Err(failure) => failures.report(&failure),
        }
    }
}

async fn run(plugin: &ExecConfig) -> Result<Status, Failure> {
    // Only the program is named: its arguments, environment and output may hold secrets.
    let program = plugin.command.as_deref().unwrap_or_default();
    let failure = |kind, what: String| Failure::new(kind, format!("the exec plugin {program:?} {what}"));
    let failed = |what| failure(FailureKind::Unavailable, what);
    let spawned = command(program, plugin).spawn();
    let mut group = Group(spawned.map_err(|error| failed(format!("cannot be run: {error}")))?);

    let (stdout, stderr) = (group.0.stdout.take(), group.0.stderr.take());
    let (mut output, mut complaint) = (Vec::new(), Vec::new());
    let ended = tokio::select! {
        biased;
        // A daemon that the plugin starts may keep its stderr open.
        never = async { read(stderr, &mut complaint).await; pending().await } => never,
        ended = timeout(DEADLINE, async { read(stdout, &mut output).await; group.0.wait().await }) => ended,
    };
    match ended {
        Err(_) => {
            group.kill();
            drop(group.0.wait().await);
            Err(failure(FailureKind::TimedOut, format!("did not finish within {}", Human(DEADLINE))))
        }
        Ok(Ok(exit)) if !exit.success() => {
            Err(failed(format!("failed ({exit}): {}", String::from_utf8_lossy(&complaint).trim())))
        }
        // As PID 1 the agent reaps every child, which can take the exit status from us.
        Ok(_) => serde_saphyr::from_slice(&output)
            .map(|ExecCredential { status }| status)
            .map_err(|_| failed("printed no valid ExecCredential".to_owned())),
    }
}

fn command(program: &str, plugin: &ExecConfig) -> Command {
    let mut info =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
    if plugin.provide_cluster_info {
        info["spec"]["cluster"] = json!(plugin.cluster);
    }
    let mut command = Command::new(program);
    command
        .args(plugin.args.iter().flatten())
        .envs(plugin.env.iter().flatten().filter_map(|pair| pair.get("name").zip(pair.get("value"))))
        .env("KUBERNETES_EXEC_INFO", info.to_string())
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    command
}

async fn read(pipe: Option<impl AsyncRead + Unpin>, into: &mut Vec<u8>) {
    if let Some(pipe) = pipe {
        // What is cut short fails to parse.
        drop(pipe.take(MAX_OUTPUT).read_to_end(into).await);
    }
}

/// The plugin and its children. Dropping it kills them, unless the plugin has ended.
struct Group(Child);

impl Group {
    fn kill(&self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _already_empty = kill_process_group(leader, Signal::KILL);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}
