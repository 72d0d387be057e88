//! The product's own long-running binaries, under the identities that the chart gives them.

use std::fs;
use std::marker::PhantomData;
use std::net::SocketAddr;
use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Cluster, Identity, PATIENCE, Process, eventually, scratch};

/// One of the workspace's binaries, from the build that made the running executable.
pub fn binary(name: &str) -> PathBuf {
    let executable = std::env::current_exe().unwrap();
    let found =
        executable.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not built; run `cargo build --workspace`"))
}

/// The status and body of a plain HTTP GET.
pub async fn http_get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let exchange = async {
        let stream = TokioIo::new(tokio::net::TcpStream::connect(address).await?);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await?;
        tokio::spawn(connection);
        let request =
            http::Request::get(path).header("host", address.to_string()).body(Empty::<Bytes>::new())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((head.status.as_u16(), String::from_utf8_lossy(&body.collect().await?.to_bytes()).into_owned()))
    };
    tokio::time::timeout(PATIENCE, exchange).await?
}

/// An agent or a shim that is about to start.
#[must_use = "nothing runs until `start` or `spawn`"]
pub struct Launch<'a, T> {
    cluster: &'a Cluster,
    node: String,
    daemonset: bool,
    program: Option<PathBuf>,
    identity: Option<Identity>,
    args: Vec<String>,
    folder: TempDir,
    product: PhantomData<T>,
}

impl Cluster {
    /// A host agent for `node` with no probes, unless told otherwise.
    pub fn agent(&self, node: &str) -> Launch<'_, Agent> {
        let launch = Launch::new(self, node);
        fs::create_dir(launch.folder.path().join("probes.d")).unwrap();
        // By node, so that a second agent on the same node finds itself in the same boot.
        launch.boot_id(&format!("first-boot-of-{node}"))
    }

    /// A shim reports on every rule, so it belongs on a private cluster.
    pub fn shim(&self) -> Launch<'_, Daemon> {
        Launch::new(self, "")
    }
}

impl<'a, T> Launch<'a, T> {
    fn new(cluster: &'a Cluster, node: &str) -> Self {
        Self {
            cluster,
            node: node.into(),
            daemonset: false,
            program: None,
            identity: None,
            args: Vec::new(),
            folder: scratch(),
            product: PhantomData,
        }
    }

    /// More arguments. A flag given here wins over the harness's own choice.
    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    /// Runs another build than the one that made this executable.
    pub fn program(mut self, path: PathBuf) -> Self {
        self.program = Some(path);
        self
    }

    fn command(&self, name: &str) -> Command {
        Command::new(self.program.clone().unwrap_or_else(|| binary(name)))
    }

    /// Runs as someone else, or through a proxy ([`Identity::via`]).
    pub fn identity(mut self, identity: Identity) -> Self {
        self.identity = Some(identity);
        self
    }

    fn launch(&self, name: &str, mut command: Command, identity: Identity, flags: &[(&str, &str)]) -> Daemon {
        let kubeconfig = identity.kubeconfig.to_str().unwrap();
        let common = [
            ("--kubeconfig", kubeconfig),
            ("--namespace", self.cluster.namespace()),
            ("--listen", "127.0.0.1:0"),
            ("--log", "json"),
        ];
        for (flag, value) in common.iter().chain(flags) {
            if !self.args.iter().any(|arg| arg.split('=').next() == Some(flag)) {
                command.args([flag, value]);
            }
        }
        command.args(&self.args).env_clear();
        Daemon { process: Process::spawn(name, command).unwrap(), identity }
    }
}

impl Launch<'_, Agent> {
    /// The text of `probes.yaml`; JSON will do.
    pub fn probes(self, text: impl ToString) -> Self {
        replace(&self.folder.path().join("probes.d/probes.yaml"), &text.to_string());
        self
    }

    /// DaemonSet mode, with a pod-bound token.
    pub fn daemonset(mut self) -> Self {
        self.daemonset = true;
        self
    }

    pub fn boot_id(self, id: &str) -> Self {
        replace(&self.folder.path().join("boot_id"), &format!("{id}\n"));
        self
    }

    /// Starts it and waits for `/readyz`, which needs the API server and the Node.
    pub async fn start(self) -> Agent {
        let agent = self.spawn().await;
        agent.ready().await;
        agent
    }

    /// Starts it and waits for nothing.
    pub async fn spawn(mut self) -> Agent {
        let identity = match self.identity.take() {
            Some(identity) => identity,
            None if self.daemonset => self.cluster.pod_identity(&self.node).await,
            None => self.cluster.host_identity(&self.node),
        };
        let mut command = self.command("node-readiness-agent");
        command.arg("run");
        let (probes, boot_id) = (self.folder.path().join("probes.d"), self.folder.path().join("boot_id"));
        let flags = [
            ("--node-name", self.node.as_str()),
            ("--mode", if self.daemonset { "daemonset" } else { "host" }),
            ("--probes", probes.to_str().unwrap()),
            ("--boot-id-file", boot_id.to_str().unwrap()),
        ];
        let daemon = self.launch(&format!("the agent of {}", self.node), command, identity, &flags);
        Agent { daemon, folder: self.folder }
    }
}

impl Launch<'_, Daemon> {
    /// Starts it and waits for `/readyz`.
    pub async fn start(self) -> Daemon {
        let shim = self.spawn().await;
        shim.ready().await;
        shim
    }

    /// Starts it and waits for nothing.
    pub async fn spawn(mut self) -> Daemon {
        let identity = match self.identity.take() {
            Some(identity) => identity,
            None => self.cluster.shim_identity().await,
        };
        self.launch("the shim", self.command("node-readiness-shim"), identity, &[])
    }
}

/// A running shim or agent. See [`Process`] for signals and the raw log.
pub struct Daemon {
    process: Process,
    pub identity: Identity,
}

impl Daemon {
    /// The JSON log entries of every run.
    pub fn entries(&self) -> Vec<Value> {
        entries(&self.log())
    }

    /// The `decision` field of each entry that has one.
    pub fn decisions(&self) -> Vec<String> {
        self.entries().iter().filter_map(|entry| Some(entry["decision"].as_str()?.to_owned())).collect()
    }

    /// Waits for an entry that `accept` likes.
    pub async fn wait_entry(&self, what: &str, accept: impl Fn(&Value) -> bool) -> Value {
        let look = async || self.entries().into_iter().find(&accept);
        eventually(&format!("{} to log {what}", self.name()), look, Option::is_some).await.unwrap()
    }

    /// Waits for an entry with `text` in any field.
    pub async fn wait_log(&self, text: &str) -> Value {
        let has_text = |field: &Value| field.as_str().is_some_and(|field| field.contains(text));
        self.wait_entry(text, |entry| entry.as_object().is_some_and(|fields| fields.values().any(has_text)))
            .await
    }

    /// Where the current run listens.
    pub async fn address(&self) -> SocketAddr {
        let look = async || entries(&self.log_of_this_run()).into_iter().find(|e| e["address"].is_string());
        let entry = eventually(&format!("{} to listen", self.name()), look, Option::is_some).await.unwrap();
        entry["address"].as_str().unwrap().parse().unwrap()
    }

    /// The status and body of `/readyz`, `/metrics`, `/status` and the like.
    pub async fn get(&self, path: &str) -> (u16, String) {
        http_get(self.address().await, path).await.unwrap()
    }

    pub async fn ready(&self) {
        let what = format!("{} to be ready", self.name());
        eventually(&what, async || self.get("/readyz").await, |(status, _)| *status == 200).await;
    }

    /// The value of the first series called `name` that has all these labels.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let (_, page) = self.get("/metrics").await;
        let mut samples = page.lines().filter_map(|line| line.rsplit_once(' '));
        let (_, value) = samples.find(|(series, _)| {
            series.split('{').next() == Some(name)
                && labels.iter().all(|(key, value)| series.contains(&format!("{key}=\"{value}\"")))
        })?;
        value.parse().ok()
    }

    /// Stops it gracefully if it is running, starts it again and waits for `/readyz`.
    pub async fn restart(&mut self) {
        if self.is_running() {
            self.terminate().await;
        }
        self.respawn();
        self.ready().await;
    }
}

/// A [`Daemon`] with a probes folder and a boot id of its own.
pub struct Agent {
    daemon: Daemon,
    folder: TempDir,
}

impl Agent {
    pub fn probes_folder(&self) -> PathBuf {
        self.folder.path().join("probes.d")
    }

    /// Replaces `probes.yaml` in one step.
    pub fn write_probes(&self, text: impl ToString) {
        replace(&self.folder.path().join("probes.d/probes.yaml"), &text.to_string());
    }

    /// Takes effect at the next start.
    pub fn set_boot_id(&self, id: &str) {
        replace(&self.folder.path().join("boot_id"), &format!("{id}\n"));
    }

    /// As if the clock had shown `time` when this boot began. Takes effect at the next start.
    pub fn set_boot_time(&self, time: std::time::SystemTime) {
        fs::File::open(self.folder.path().join("boot_id")).unwrap().set_modified(time).unwrap();
    }

    /// As [`Self::reboot`], in a later second than any report so far. Conditions show no finer times.
    pub async fn reboot_later(&mut self) {
        self.kill();
        let second = jiff::Timestamp::now().as_second();
        crate::eventually(
            "the next second",
            async || jiff::Timestamp::now().as_second(),
            |now| *now > second,
        )
        .await;
        self.set_boot_id(&crate::unique("boot"));
        self.set_boot_time(std::time::SystemTime::now());
        self.restart().await;
    }

    /// Kills it, starts it in a new boot and waits for `/readyz`.
    pub async fn reboot(&mut self) {
        self.kill();
        self.set_boot_id(&crate::unique("boot"));
        self.restart().await;
    }
}

fn entries(log: &str) -> Vec<Value> {
    log.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// Writes elsewhere and renames, so that no reader sees half a file.
fn replace(path: &Path, text: &str) {
    let staging = scratch();
    fs::write(staging.path().join("next"), text).unwrap();
    fs::rename(staging.path().join("next"), path).unwrap();
}

impl Deref for Daemon {
    type Target = Process;
    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Daemon {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

impl Deref for Agent {
    type Target = Daemon;
    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}

impl DerefMut for Agent {
    fn deref_mut(&mut self) -> &mut Daemon {
        &mut self.daemon
    }
}
