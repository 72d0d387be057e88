//! Finding the cluster as kubectl does.

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use api_client::kubeconfig;
use clap::Args;
use kube::Config;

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
    pub fn open(&self) -> Result<Cluster> {
        let mut config = self.config()?;
        let login = &mut config.auth_info;
        // kube would send the file's line break too.
        if let Some(file) = login.token_file.take() {
            let token =
                fs::read_to_string(&file).with_context(|| format!("cannot read the token in {file}"))?;
            login.token = Some(token.trim().into());
        }
        if self.as_user.is_some() {
            login.impersonate.clone_from(&self.as_user);
            login.impersonate_groups = Some(self.as_group.clone());
        }
        api_client::tls::install();
        Cluster::new(
            config,
            if self.request_timeout.is_zero() { Duration::MAX } else { self.request_timeout },
        )
    }

    fn config(&self) -> Result<Config> {
        let files = self.files();
        if files.is_empty() && self.context.is_none() && env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            return kubeconfig::in_cluster()
                .context("no kubeconfig, and cannot use the pod's ServiceAccount");
        }
        ensure!(!files.is_empty(), "found no kubeconfig; pass --kubeconfig or set KUBECONFIG");
        Ok(kubeconfig::load(&files, self.context.as_deref(), &mut |_| ())?)
    }

    fn files(&self) -> Vec<PathBuf> {
        let usual: Vec<PathBuf> = match (&self.kubeconfig, env::var_os("KUBECONFIG")) {
            (Some(path), _) => return vec![path.clone()],
            (None, Some(list)) if !list.is_empty() => kubeconfig::listed(&list),
            (None, _) => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        usual.into_iter().filter(|path| path.exists()).collect()
    }
}
