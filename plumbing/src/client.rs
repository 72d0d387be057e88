//! From a kubeconfig, or the pod's ServiceAccount, to a client.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use kube::{
    Client, Config,
    config::{AuthInfo, KubeConfigOptions, Kubeconfig},
};
use tower::BoxError;

use crate::{Failure, FailureKind, describe, transport};

pub struct Connection {
    pub client: Client,
    /// When the client certificate runs out, if there is one.
    pub certificate_expiry: Option<Timestamp>,
}

/// Where the credentials come from, and whether they have changed since they were read.
pub struct Credentials {
    kubeconfig: Option<PathBuf>,
    user_agent: String,
    read: Vec<(PathBuf, Option<Stamp>)>,
}

/// Inode and change time: an edit in place and a rename over the file each move one of them.
type Stamp = (u64, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

impl Credentials {
    /// With no kubeconfig, the pod's ServiceAccount is used.
    pub fn new(kubeconfig: Option<PathBuf>, program: &str) -> Self {
        Self { kubeconfig, user_agent: format!("{program}/{}", env!("CARGO_PKG_VERSION")), read: Vec::new() }
    }

    /// Whether waiting could help: a file may appear later, but a process never moves into a pod.
    pub fn check(&self) -> Result<(), &'static str> {
        let found = self.kubeconfig.is_some() || env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        found.then_some(()).ok_or("no credentials: this is not a pod, so pass --kubeconfig or set KUBECONFIG")
    }

    pub fn have_changed(&self) -> bool {
        self.read.iter().any(|(path, seen)| stamp(path) != *seen)
    }

    /// Reads the credentials afresh. Nothing is sent yet.
    pub async fn connect(&mut self) -> Result<Connection, Failure> {
        self.load().await.map_err(|error| {
            let source = self
                .kubeconfig
                .as_ref()
                .map_or("the pod's ServiceAccount".into(), |path| path.to_string_lossy());
            Failure::new(FailureKind::Unavailable, format!("{source}: {}", describe(error.as_ref())))
        })
    }

    async fn load(&mut self) -> Result<Connection, BoxError> {
        let stamped = |path: PathBuf| (path.clone(), stamp(&path));
        self.read = self.kubeconfig.iter().cloned().map(stamped).collect();
        let config = match &self.kubeconfig {
            Some(path) => {
                // Only an error in opening it is passed on: the parser's would quote the file, which holds a key.
                fs::File::open(path)?;
                let file = Kubeconfig::read_from(path).map_err(|_| "not a valid kubeconfig")?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
            }
            None => Config::incluster()?,
        };
        let AuthInfo { client_certificate, client_key, .. } = &config.auth_info;
        self.read.extend(client_certificate.iter().chain(client_key).map(PathBuf::from).map(stamped));
        let certificate_expiry = certificate_expiry(&config.auth_info);
        Ok(Connection { client: transport::client(config, &self.user_agent)?, certificate_expiry })
    }
}

/// When the user's client certificate runs out.
pub fn certificate_expiry(user: &AuthInfo) -> Option<Timestamp> {
    let pem = match &user.client_certificate_data {
        Some(data) => BASE64_STANDARD.decode(data).ok()?,
        None => fs::read(user.client_certificate.as_ref()?).ok()?,
    };
    let block =
        x509_parser::pem::Pem::iter_from_buffer(&pem).flatten().find(|block| block.label == "CERTIFICATE")?;
    Timestamp::from_second(block.parse_x509().ok()?.validity().not_after.timestamp()).ok()
}
