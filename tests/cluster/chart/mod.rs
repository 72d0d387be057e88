//! The Helm chart: what it renders, what it refuses, and what an installed copy allows.

mod credentials;
mod generated;
mod installed;
mod platforms;
mod rendered;

use harness::{Output, Run, repo, tools};
use serde_json::Value;

#[derive(Debug, PartialEq)]
pub struct Objects(Vec<Value>);

impl Objects {
    fn parse(manifests: &str) -> Self {
        Self(serde_saphyr::from_multiple(manifests).unwrap())
    }

    pub fn get(&self, kind: &str, name: &str) -> &Value {
        let found = self.0.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == name);
        found.unwrap_or_else(|| panic!("no {kind} {name} among {:?}", self.names()))
    }

    pub fn names(&self) -> Vec<String> {
        let name = |o: &Value| {
            format!("{} {}", o["kind"].as_str().unwrap(), o["metadata"]["name"].as_str().unwrap())
        };
        self.0.iter().map(name).collect()
    }

    fn agent_template(&self) -> &Value {
        &self.get("DaemonSet", "node-readiness-agent")["spec"]["template"]
    }

    fn shim_template(&self) -> &Value {
        &self.get("Deployment", "node-readiness-shim")["spec"]["template"]
    }
}

async fn template(values: &str, flags: &[&str]) -> Output {
    let helm =
        Run::new(tools::find("helm").unwrap()).args(["template", "node-readiness"]).arg(repo("deploy/chart"));
    helm.args(["--namespace=node-readiness", "--values=-"]).args(flags).stdin(values).await
}

/// `helm template` with these values; the error is what helm printed.
pub async fn try_render(values: &str, flags: &[&str]) -> Result<Objects, String> {
    let output = template(values, flags).await;
    if output.succeeded() { Ok(Objects::parse(&output.stdout)) } else { Err(output.stderr) }
}

pub async fn render(values: &str) -> Objects {
    try_render(values, &[]).await.unwrap_or_else(|error| panic!("{error}"))
}
