//! Finding the cluster as kubectl does.

use std::{
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use crate::cluster::Cluster;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The kubeconfig to use, instead of those in KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long, global = true, value_name = "GROUP", requires = "as_user")]
    as_group: Vec<String>,
    /// How long one request may take; 0 for no limit
    #[arg(long, global = true, value_name = "DURATION", default_value = "30s", value_parser = rules::duration::parse)]
    request_timeout: Duration,
    /// Ignored, as by kubectl for Nodes: commands find the product's namespace by themselves.
    #[arg(long, short, global = true, hide = true)]
    namespace: Option<String>,
}

impl Connection {
    /// Nothing is sent yet.
    pub async fn open(&self) -> Result<Cluster> {
        let mut config = self.config().await?;
        if self.as_user.is_some() {
            config.auth_info.impersonate.clone_from(&self.as_user);
            config.auth_info.impersonate_groups = Some(self.as_group.clone());
        }
        Cluster::new(
            config,
            if self.request_timeout.is_zero() { Duration::MAX } else { self.request_timeout },
        )
    }

    async fn config(&self) -> Result<Config> {
        let files = self.files();
        if files.is_empty() && self.context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            return Config::incluster().context("no kubeconfig, and cannot use the pod's ServiceAccount");
        }
        if files.is_empty() {
            bail!("found no kubeconfig; pass --kubeconfig or set KUBECONFIG");
        }
        let mut merged = Kubeconfig::default();
        for path in &files {
            let mut file = read(path)?;
            // kubectl writes an empty one into files that have none, and looks on in the next file.
            file.current_context.take_if(|name| name.is_empty());
            merged = merged.merge(file)?;
        }
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        Config::from_custom_kubeconfig(merged, &options).await.map_err(|error| match error {
            KubeconfigError::LoadContext(name) => anyhow!("the kubeconfig has no context {name:?}"),
            KubeconfigError::CurrentContextNotSet => {
                anyhow!("the kubeconfig has no current context; pass --context")
            }
            other => other.into(),
        })
    }

    /// kubectl passes over a file in KUBECONFIG that does not exist; kube's own loader would stop.
    fn files(&self) -> Vec<PathBuf> {
        let usual: Vec<PathBuf> = match (&self.kubeconfig, env::var_os("KUBECONFIG")) {
            (Some(path), _) => return vec![path.clone()],
            (None, Some(list)) if !list.is_empty() => env::split_paths(&list).collect(),
            (None, _) => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        usual.into_iter().filter(|path| path.exists()).collect()
    }
}

fn read(path: &Path) -> Result<Kubeconfig> {
    Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser's own message quotes the file, and the file holds keys.
        KubeconfigError::Parse(error) => {
            let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
            anyhow!("{}{line}: not a valid kubeconfig", path.display())
        }
        KubeconfigError::ReadConfig(cause, _) => anyhow!("cannot read {}: {cause}", path.display()),
        other => other.into(),
    })
}
