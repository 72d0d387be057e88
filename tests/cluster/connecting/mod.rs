//! kubectl, the plugin and the agent get the same kubeconfig and environment, and must fare alike.

mod certificates;
mod kubeconfigs;
mod kubelet;
mod proxies;

use std::{ffi::OsString, fs, path::PathBuf};

use harness::{Cluster, Process, Run, binary, eventually, scratch, tools, unique};
use serde_json::Value;
use tempfile::TempDir;

#[derive(Clone, Copy, Debug)]
enum Program {
    Kubectl,
    Plugin,
    Agent,
}

const PROGRAMS: [Program; 3] = [Program::Kubectl, Program::Plugin, Program::Agent];

/// A folder for kubeconfigs, and a Node to ask for.
struct Desk {
    cluster: Cluster,
    node: String,
    folder: TempDir,
}

impl Desk {
    async fn new() -> Self {
        let (cluster, node, folder) = (Cluster::shared().await, unique("connecting"), scratch());
        cluster.create_node(&node, &[], &[]).await;
        let desk = Self { cluster, node, folder };
        desk.write("hosts", "127.0.0.1 localhost kubernetes.default.svc\n");
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> OsString {
        fs::write(self.path(name), content).unwrap();
        self.path(name).into()
    }

    /// A kubeconfig that works, with a client certificate.
    fn config(&self) -> Value {
        self.cluster.host_identity(&self.node).config()
    }

    /// Has one program read the Node, with nothing in its environment but `variables`. An error is what it said.
    async fn connect(&self, program: Program, variables: &[(&str, OsString)]) -> Result<(), String> {
        // A hosts file of its own gives the API server a name that is not exempt from proxies.
        let mut command = Run::new("unshare").into_command();
        command.args([
            "--map-root-user",
            "--mount",
            "sh",
            "-c",
            r#"mount --bind "$0" /etc/hosts && exec "$@""#,
        ]);
        command.arg(self.path("hosts")).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.folder.path()).envs(variables.iter().cloned());
        match program {
            Program::Kubectl => command.arg(tools::find("kubectl").unwrap()).args([
                "get",
                "--raw",
                &format!("/api/v1/nodes/{}", self.node),
            ]),
            Program::Plugin => command.arg(binary("kubectl-readiness")).args(["explain", &self.node]),
            Program::Agent => {
                command.arg(binary("node-readiness-agent")).args([
                    "run",
                    "--observe",
                    "--node-name",
                    &self.node,
                ]);
                command.args(["--listen=127.0.0.1:0", "--log=json", "--probes"]).arg(self.path("no-probes"));
                return first_contact(Process::spawn("the agent", command).unwrap()).await;
            }
        };
        let output = tokio::process::Command::from(command).kill_on_drop(true).output().await.unwrap();
        if output.status.success() {
            Ok(())
        } else {
            Err(String::from_utf8_lossy(&output.stderr).into_owned())
        }
    }

    async fn all_connect(&self, case: &str, kubeconfig: OsString) {
        for program in PROGRAMS {
            let outcome = self.connect(program, &[("KUBECONFIG", kubeconfig.clone())]).await;
            assert_eq!(outcome, Ok(()), "{program:?} with {case}");
        }
    }

    /// Our programs must fail with `words`. Returns whether kubectl connects.
    async fn ours_explain(&self, kubeconfig: OsString, words: &str) -> bool {
        let variables = [("KUBECONFIG", kubeconfig)];
        for program in [Program::Plugin, Program::Agent] {
            let said = self.connect(program, &variables).await.expect_err(words);
            assert!(said.contains(words), "{program:?} does not say {words:?}: {said}");
        }
        self.connect(Program::Kubectl, &variables).await.is_ok()
    }
}

/// Waits until the agent is ready, or has complained.
async fn first_contact(agent: Process) -> Result<(), String> {
    let look = async || {
        let entries = Vec::from_iter(agent.log().lines().filter_map(|line| line.parse::<Value>().ok()));
        let mut messages = entries.iter().filter_map(|entry| entry["message"].as_str());
        if let Some(complaint) = messages.find(|message| message.starts_with("cannot ")) {
            return Some(Err(complaint.to_owned()));
        }
        let address = entries.iter().find_map(|entry| entry["address"].as_str())?.parse().unwrap();
        (harness::http_get(address, "/readyz").await.unwrap().0 == 200).then_some(Ok(()))
    };
    eventually("the agent to connect or complain", look, Option::is_some).await.unwrap()
}
