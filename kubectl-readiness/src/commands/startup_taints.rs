//! `startup-taints`: what a new node should register with, so that it is closed from its first moment.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum};
use rules::{
    Rule, RuleTaint, Spec, TaintId,
    names::{PREFIX, is_label_value, is_qualified_name},
};
use serde_json::{Value, json};

use super::Answer;
use crate::{
    autoscaler,
    kubeconfig::Connection,
    manifest,
    output::{note, print},
};

/// Print the taints that a node with these labels should register with
#[derive(Args)]
pub struct StartupTaints {
    /// The labels that the node has when it registers; kubernetes.io/os=linux is assumed
    #[arg(long, short, value_name = "KEY=VALUE,...", value_delimiter = ',', value_parser = label)]
    labels: Vec<(String, String)>,
    /// Take the rules from these files or folders, and ask no cluster
    #[arg(long = "filename", short = 'f', value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Whose syntax to print
    #[arg(long, short, visible_alias = "format", value_name = "FORMAT", default_value = "flag")]
    output: Syntax,
}

#[derive(Clone, Copy, ValueEnum)]
enum Syntax {
    /// kubelet's --register-with-taints
    Flag,
    /// Part of a KubeletConfiguration
    Kubelet,
    /// Part of a JoinConfiguration or InitConfiguration
    Kubeadm,
    /// Part of a NodePool
    Karpenter,
    /// Part of a node group in eksctl's ClusterConfig
    Eksctl,
    /// The flag of `gcloud container node-pools create`
    Gcloud,
    /// The flag of `az aks create` and `update`, for taints that AKS lets be removed
    Az,
    /// Part of a KubeadmConfigTemplate
    #[value(alias = "capi")]
    ClusterApi,
    /// A plain list
    Json,
    /// A plain list
    Yaml,
}

fn label(text: &str) -> Result<(String, String)> {
    let Some((key, value)) = text.trim().split_once('=') else { bail!("write a label as key=value") };
    ensure!(is_qualified_name(key), "{key:?} is not a label key");
    ensure!(is_label_value(value), "{value:?} is not a label value");
    Ok((key.into(), value.into()))
}

impl StartupTaints {
    pub async fn run(self, connection: &Connection) -> Result<Answer> {
        let rules: Vec<Rule> = if self.files.is_empty() {
            connection.open()?.rules().await?
        } else {
            manifest::valid_rules(&self.files, manifest::Depth::Top)?
                .into_iter()
                .map(|rule| Rule::new(rule.name, "", rule.spec))
                .collect()
        };
        let mut labels = BTreeMap::from([("kubernetes.io/os".to_owned(), "linux".to_owned())]);
        labels.extend(self.labels);

        let mut taints: BTreeMap<TaintId, &Spec> = BTreeMap::new();
        for rule in &rules {
            let name = &rule.name;
            match (rule.matching(&labels), rule.freeze()) {
                (Some(spec), None) => drop(taints.entry(spec.taint.id()).or_insert(spec)),
                (Some(_), Some(freeze)) => {
                    note(format!("left out {name}: it {freeze}, and would never remove its taint"))
                }
                (None, _) => {
                    if let Some(key) = rule.spec().and_then(|spec| label_not_given(spec, &labels)) {
                        note(format!("left out {name}: it selects on {key}, which is not among the labels"));
                    }
                }
            }
        }
        if taints.is_empty() {
            note("no enforcing rule selects such a node");
        }
        let specs = Vec::from_iter(taints.into_values());
        self.output.warnings(&specs).iter().for_each(|warning| note(format!("warning: {warning}")));
        print(&self.output.render(&Vec::from_iter(specs.iter().map(|spec| &spec.taint)))?)?;
        Ok(Answer::Yes)
    }
}

fn label_not_given<'a>(spec: &'a Spec, labels: &BTreeMap<String, String>) -> Option<&'a String> {
    let selector = &spec.node_selector;
    let mut keys =
        selector.match_labels.keys().chain(selector.match_expressions.iter().map(|test| &test.key));
    keys.find(|key| !labels.contains_key(*key))
}

impl Syntax {
    fn render(self, taints: &[&RuleTaint]) -> Result<String> {
        let plain = |taint: &&RuleTaint| RuleTaint {
            value: taint.value.clone().filter(|value| !value.is_empty()),
            time_added: None,
            ..(*taint).clone()
        };
        let taints: Vec<RuleTaint> = taints.iter().map(plain).collect();
        let yaml = |value: Value| Ok(serde_saphyr::to_string(&value)?);
        match self {
            Self::Json => Ok(serde_json::to_string_pretty(&taints)? + "\n"),
            Self::Yaml => yaml(json!(taints)),
            // An empty list is not the same as none: in kubeadm it drops the control plane's own taint.
            _ if taints.is_empty() => Ok(String::new()),
            Self::Flag => Ok(flag("register-with-taints", &taints, "")),
            // Both need the `=`, and az a value too. An agent knows its taint whatever the value.
            Self::Gcloud => Ok(flag("node-taints", &taints, "=")),
            Self::Az => Ok(flag("node-init-taints", &taints, "=pending")),
            Self::Eksctl => yaml(json!({"taints": taints})),
            Self::ClusterApi => {
                let join = json!({"joinConfiguration": {"nodeRegistration": {"taints": taints}}});
                yaml(json!({"spec": {"template": {"spec": join}}}))
            }
            Self::Kubelet => yaml(json!({"registerWithTaints": taints})),
            Self::Kubeadm => yaml(json!({"nodeRegistration": {"taints": taints}})),
            Self::Karpenter => yaml(json!({"spec": {"template": {"spec": {"startupTaints": taints}}}})),
        }
    }

    /// What to know before pasting the output.
    fn warnings(self, specs: &[&Spec]) -> Vec<String> {
        let about = |spec @ Spec { taint: RuleTaint { key, .. }, .. }: &&Spec| {
            match self {
            Self::Karpenter => Some(
                "Karpenter takes an edit of startupTaints as drift, and replaces every node of the pool; \
                 put them in a new NodePool, or set its disruption budgets first".to_owned(),
            ),
            Self::ClusterApi => Some("a MachineDeployment replaces its machines when it gets a new template".to_owned()),
            Self::Eksctl if key.len() > 63 => {
                Some(format!("a managed node group takes keys of up to 63 characters, and {key} has {}", key.len()))
            }
            Self::Gcloud | Self::Az => key.strip_prefix(PREFIX).map(|name| {
                format!(
                    "the managed autoscaler may take {key} to be permanent, and then grows the pool only for pods \
                     that tolerate it; use {}{name}", autoscaler::prefix_for(spec)
                )
            }),
            _ => None,
        }
        };
        let mut warnings = Vec::from_iter(specs.iter().filter_map(about));
        warnings.dedup();
        warnings
    }
}

fn flag(name: &str, taints: &[RuleTaint], no_value: &str) -> String {
    let word = |RuleTaint { key, value, effect, .. }: &RuleTaint| {
        let value = value.as_ref().map_or(no_value.to_owned(), |value| format!("={value}"));
        format!("{key}{value}:{}", effect.as_str())
    };
    format!("--{name}={}\n", Vec::from_iter(taints.iter().map(word)).join(","))
}
