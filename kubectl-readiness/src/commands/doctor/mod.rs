//! `doctor`: finds faults that cause no error elsewhere, and says how to fix each. It changes nothing.

mod admission;
mod agent_pods;
mod crd;
mod fleet;
mod flow_control;
mod host_agents;
mod nrc;
mod versions;

use std::{fmt::Display, time::Duration};

use anyhow::Result;
use clap::Args;
use serde::Serialize;

use super::Answer;
use crate::{
    agents::Agents,
    cluster::Cluster,
    output::{BAD, DOUBTFUL, GOOD, Output, Page, Report, clean, paint},
};

/// Check the installation, and say how to mend what is wrong
///
/// Exits with 1 if a check fails. Admission policies are tried with dry runs, so nothing changes.
#[derive(Args)]
pub struct Doctor {
    /// Report certificates with less than this left
    #[arg(long, value_name = "DURATION", default_value = "336h", value_parser = rules::duration::parse)]
    expiry_within: Duration,
    /// Fail on warnings too (but for mixed versions), and on checks that could not be made
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Diagnosis {
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
struct Finding {
    result: Grade,
    message: String,
    cure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Grade {
    Ok,
    Unknown,
    Warning,
    Failed,
}

impl Finding {
    fn ok(message: impl Display) -> Self {
        Self { result: Grade::Ok, message: clean(message), cure: None }
    }

    fn unknown(message: impl Display) -> Self {
        Self { result: Grade::Unknown, ..Self::ok(format!("not checked: {message}")) }
    }

    fn warning(message: impl Display, cure: impl Display) -> Self {
        Self { result: Grade::Warning, message: clean(message), cure: Some(clean(cure)) }
    }

    fn failed(message: impl Display, cure: impl Display) -> Self {
        Self { result: Grade::Failed, ..Self::warning(message, cure) }
    }

    /// `findings`, or else `all_is_well`.
    fn or_ok(findings: impl IntoIterator<Item = Self>, all_is_well: impl Display) -> Vec<Self> {
        let findings = Vec::from_iter(findings);
        if findings.is_empty() { vec![Self::ok(all_is_well)] } else { findings }
    }
}

impl Doctor {
    pub async fn run(self, cluster: &Cluster) -> Result<Answer> {
        let nodes = cluster.nodes(None).await?;
        let rules = cluster.rules_if_served().await?.unwrap_or_default();
        let one = |finding: Result<Finding>| finding.map(|finding| vec![finding]);
        let daemon_set = agent_pods::daemon_set(cluster).await;
        let pods = Agents::read(cluster, None).await;
        let agents = fleet::agents(&nodes, &rules, &pods, daemon_set.as_ref().ok().and_then(Option::as_ref));
        let results = [
            ("crd", one(crd::check(cluster).await)),
            ("rules", Ok(fleet::rules(&rules))),
            ("agents", Ok(agents)),
            ("agent-pods", async { agent_pods::check(cluster, daemon_set?).await }.await),
            ("host-agents", host_agents::check(cluster, &nodes).await),
            ("certificates", Ok(vec![fleet::certificates(&nodes, self.expiry_within)])),
            ("taints", Ok(vec![fleet::unclaimed(&nodes, &rules)])),
            ("fence", one(admission::fence(cluster, &nodes).await)),
            ("auto-tolerate", one(admission::auto_tolerate(cluster, &rules).await)),
            ("flow-control", one(flow_control::check(cluster).await)),
            ("nrc", nrc::controller(cluster).await),
            ("webhooks", nrc::webhooks(cluster).await),
        ];

        let mut checks = Vec::new();
        for (name, findings) in results {
            // A right that is missing for one check must not hide the others.
            let findings =
                findings.unwrap_or_else(|error| vec![Finding::unknown(api_client::describe(error.as_ref()))]);
            checks.extend(findings.into_iter().map(|finding| Check { name, finding }));
        }
        let tolerated = if self.strict { Grade::Ok } else { Grade::Warning };
        let is_healthy = checks.iter().all(|check| check.finding.result <= tolerated);
        // Mixed versions are normal during an upgrade, so they come after the verdict, even a strict one.
        checks.push(Check { name: "versions", finding: versions::check(cluster, &nodes).await });
        self.output.show(&Diagnosis { checks })?;
        Ok(is_healthy.into())
    }
}

impl Report for Diagnosis {
    fn write(&self, page: &mut Page) {
        for Check { name, finding } in &self.checks {
            let mark = match finding.result {
                Grade::Ok => paint(GOOD, "ok  "),
                Grade::Unknown => paint(DOUBTFUL, "?   "),
                Grade::Warning => paint(DOUBTFUL, "warn"),
                Grade::Failed => paint(BAD, "FAIL"),
            };
            page.line(format!("{mark}  {name:13}  {}", finding.message));
            finding.cure.iter().for_each(|cure| page.line(format!("{:21}Cure: {cure}", "")));
        }
    }
}
