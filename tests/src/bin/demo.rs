//! The product's story on a local control plane.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use futures_util::FutureExt;
use harness::{Agent, Cluster, Daemon, binary, eventually, scratch, tools};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];
const CONDITION: &str = "example.com/GPUReady";
const TAINT: &str = "readiness.k8s.io/gpu";
const PODS: &str = "/api/v1/namespaces/default/pods";

/// Shows node-readiness at work on a real control plane, on loopback and without root.
#[derive(Parser)]
struct Cli {
    /// Leave the cluster up until Ctrl-C, and print its kubeconfig
    #[arg(long)]
    keep: bool,
    /// Only print where these cluster programs are, fetching them if need be
    #[arg(long, num_args = 1.., value_name = "PROGRAM", conflicts_with = "keep")]
    which: Vec<String>,
}

/// `println!` that outlives a closed pipe.
macro_rules! say {
    ($($text:tt)*) => {{ let _ = writeln!(std::io::stdout(), $($text)*); }};
}

fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    for program in &cli.which {
        say!("{}", tools::find(program)?.display());
    }
    if !cli.which.is_empty() {
        return Ok(ExitCode::SUCCESS);
    }
    // Before signals are caught, so that Ctrl-C ends a download at once.
    for program in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "helm"] {
        tools::find(program)?;
    }
    // The harness reports a step that did not happen by panicking.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("\nThe demo failed: {}", panic.payload_as_str().unwrap_or("no reason given"));
    }));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(run(cli.keep))
}

async fn run(keep: bool) -> Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = async move {
        tokio::select! { _ = interrupt.recv() => 130, _ = terminate.recv() => 143 }
    };
    let stop = stop.shared();
    let signals = scratch();
    let story = async {
        let stage = Stage::set(signals.path()).await?;
        stage.play().await?;
        anyhow::Ok(stage)
    };
    let stage = tokio::select! {
        stage = story => stage?,
        code = stop.clone() => return Ok(code.into()),
    };
    if keep {
        let programs = [tools::find("kubectl")?, binary("kubectl-readiness")];
        let folders = std::env::join_paths(programs.iter().filter_map(|program| program.parent()))?;
        say!("\nThe cluster stays up until Ctrl-C. To follow docs/tasks/tutorial.md, in another terminal:");
        say!("    export KUBECONFIG={}", stage.cluster.admin().kubeconfig.display());
        say!("    export PATH=\"{}:$PATH\"", folders.display());
        say!("    export GPUS={}", signals.path().display());
        say!("    kubectl get nodereadinessrules");
        stop.await;
    }
    drop(stage);
    say!("\nDone. Everything is stopped.");
    Ok(ExitCode::SUCCESS)
}

struct Stage<'a> {
    agents: Vec<Agent>,
    _shim: Daemon,
    cluster: Cluster,
    /// A node's GPU "works" while this folder has a file of the node's name.
    signals: &'a Path,
}

impl<'a> Stage<'a> {
    async fn set(signals: &'a Path) -> Result<Self> {
        say!("Starting Kubernetes 1.{} on loopback and installing the chart ...", tools::kubernetes_minor()?);
        // With no kubelets there is nothing to run pods, so the agents and the shim run as local processes.
        let values = json!({"agent": {"enabled": false}, "shim": {"nodeSelector": {"demo": "runs-locally"}}});
        let cluster = Cluster::private().controllers().values(values).try_start().await?;
        let rule = harness::rule("gpu", CONDITION, json!({"nodeSelector": {"matchLabels": {"pool": "gpu"}}}));
        cluster.create_rule(rule).await;
        let shim = cluster.shim().start().await;
        let mut agents = Vec::new();
        for node in NODES {
            cluster.create_node(node, &[("pool", "gpu")], &[TAINT]).await;
            let probe = json!({
                "condition": CONDITION,
                "file": {"path": signals.join(node)},
                "interval": "1s",
                "failureThreshold": 1,
            });
            agents.push(cluster.agent(node).probes(json!({"probes": [probe]})).start().await);
        }
        Ok(Self { agents, _shim: shim, cluster, signals })
    }

    async fn play(&self) -> Result<()> {
        let (node, agent, signal) = (NODES[1], &self.agents[1], self.signals.join(NODES[1]));

        say!("\n1. Three nodes register with the taint {TAINT}. The rule \"gpu\" keeps it until");
        say!("   {CONDITION} is True, and each node's agent probes for a file. A pod has to wait.");
        for node in NODES {
            self.cluster.wait_condition(node, CONDITION, "False").await;
        }
        self.submit_and_see_pending("trainer").await;
        self.show_plugin(&["explain", node]).await;

        say!("\n2. The file appears on {node}.");
        std::fs::write(&signal, "")?;
        self.show_decision(agent, "release").await;
        let bound = self.wait_pod("trainer", "to be bound", |pod| pod["spec"]["nodeName"] == node).await;
        say!("   scheduler  pod trainer is bound to {}", bound["spec"]["nodeName"].as_str().unwrap());
        self.show_held(2).await;
        self.show_plugin(&["status"]).await;

        say!("\n3. The file disappears, and {node} is held again.");
        std::fs::remove_file(&signal)?;
        self.show_decision(agent, "hold").await;
        self.cluster.wait_held(node, TAINT).await;
        self.show_held(3).await;
        self.submit_and_see_pending("trainer-2").await;
        Ok(())
    }

    async fn submit_and_see_pending(&self, name: &str) {
        let pod = json!({"metadata": {"name": name}, "spec": {"containers": [{"name": "main", "image": "trainer"}]}});
        self.cluster.rest().post(PODS, &pod).await.unwrap();
        let verdict =
            |pod: &Value| pod["status"]["conditions"][0]["message"].as_str().unwrap_or_default().to_owned();
        let refused = |pod: &Value| verdict(pod).contains("had untolerated taint");
        let verdict = verdict(&self.wait_pod(name, "to be refused", refused).await);
        say!("   scheduler  pod {name} is Pending: {}", verdict.split(". ").next().unwrap_or_default());
    }

    async fn wait_pod(&self, name: &str, what: &str, accept: impl Fn(&Value) -> bool) -> Value {
        let look = async || self.cluster.rest().get(&format!("{PODS}/{name}")).await.unwrap();
        eventually(&format!("pod {name} {what}"), look, accept).await
    }

    async fn show_decision(&self, agent: &Agent, decision: &str) {
        let entry = agent.wait_entry(decision, |entry| entry["decision"] == decision).await;
        say!("   agent      {}", entry["message"].as_str().unwrap());
    }

    async fn show_held(&self, count: usize) {
        let reported = |rule: &Value| rule["status"]["summary"]["held"] == count;
        self.cluster.wait_rule("gpu", &format!("{count} nodes held"), reported).await;
        say!("   shim       rule gpu holds {count} of {} nodes", NODES.len());
    }

    async fn show_plugin(&self, args: &[&str]) {
        say!("\n   $ kubectl readiness {}", args.join(" "));
        self.cluster.plugin(args).await.ok().lines().for_each(|line| say!("   | {line}"));
    }
}
