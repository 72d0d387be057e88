//! One reading of the credentials, off the program's thread, and whether their files have changed since.

use std::{
    ffi::OsString,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use api_client::kubeconfig;
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use kube::{Client, Config, config::AuthInfo};
use tokio::sync::watch;
use tower::BoxError;

use super::{Connection, Kubelet, exec};
use crate::{
    Failure, FailureKind, describe,
    transport::{self, Token},
};

#[derive(Clone)]
pub struct Source {
    /// A file, or a list of them as in `KUBECONFIG`.
    pub kubeconfig: Option<OsString>,
    /// Where kubelet's own may be.
    pub kubelets: Vec<PathBuf>,
    pub user_agent: String,
}

/// Each file's version is noted before it is read, so that no change is missed.
#[derive(Default)]
pub struct Files {
    stamps: Vec<(PathBuf, Option<Stamp>)>,
    /// By its content, because kubelet writes the file anew with each token.
    pod_ca: Option<(PathBuf, Option<Vec<u8>>)>,
}

/// Inode and change time: an edit in place and a rename over the file each move one of them.
type Stamp = (u64, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    fs::metadata(path).ok().map(|file| (file.ino(), file.ctime(), file.ctime_nsec()))
}

impl Files {
    fn note(&mut self, path: &Path) {
        self.stamps.push((path.to_owned(), stamp(path)));
    }

    pub fn have_changed(&self) -> bool {
        self.stamps.iter().any(|(path, seen)| stamp(path) != *seen)
            || self.pod_ca.as_ref().is_some_and(|(path, seen)| fs::read(path).ok() != *seen)
    }
}

impl Source {
    /// Nothing is sent to the API server yet.
    pub async fn load(self) -> Result<(Connection, Files), Failure> {
        let (found, files) = self.on_a_thread(|source| Ok(source.find())).await?;
        let Some(kubelets) = found? else { return Ok(self.connect(files).await?.0) };
        let source = Self { kubeconfig: Some(kubelets.into()), ..self };
        let ((Connection { client, .. }, files), mut config) = source.connect(files).await?;
        let (token, current) = watch::channel(String::new());
        let kubelet = Some(Kubelet { client, token });
        config.auth_info = AuthInfo::default();
        let client = source.client(config, Some(Token::Renewed(current))).await?;
        Ok((Connection { client, certificate_expiry: None, kubelet }, files))
    }

    /// The kubeconfig of kubelet, if that is the one to use.
    fn find(&self) -> (Result<Option<PathBuf>, Failure>, Files) {
        let (own, mut files) = (self.own(), Files::default());
        let tried = || own.iter().chain(&self.kubelets);
        if self.kubelets.is_empty() || own.iter().any(|path| path.exists()) {
            return (Ok(None), files);
        }
        tried().for_each(|path| files.note(path));
        let found = self.kubelets.iter().find(|path| path.exists()).cloned().ok_or_else(|| {
            let tried = Vec::from_iter(tried().map(|path| path.to_string_lossy())).join(", ");
            Failure::new(FailureKind::NotFound, format!("there is no kubeconfig at any of {tried}"))
        });
        (found.map(Some), files)
    }

    fn own(&self) -> Vec<PathBuf> {
        let paths = |name: &OsString| {
            if Path::new(name).exists() { vec![name.into()] } else { kubeconfig::listed(name) }
        };
        self.kubeconfig.as_ref().map(paths).unwrap_or_default()
    }

    async fn connect(&self, files: Files) -> Result<((Connection, Files), Config), Failure> {
        let (mut config, files) = self.on_a_thread(|source| source.read(files)).await?;
        let certificate_expiry = certificate_expiry(&config.auth_info);
        let token = exec::log_in(&mut config.auth_info).await;
        let token = token.map_err(|failure| self.failure(failure.kind, &failure.message))?;
        let client = self.client(config.clone(), token).await?;
        Ok(((Connection { client, certificate_expiry, kubelet: None }, files), config))
    }

    async fn client(&self, config: Config, token: Option<Token>) -> Result<Client, Failure> {
        self.on_a_thread(|source| transport::client(config, token, &source.user_agent)).await
    }

    pub fn failure(&self, kind: FailureKind, cause: &str) -> Failure {
        let name =
            self.kubeconfig.as_ref().map_or("the pod's ServiceAccount".into(), |path| path.to_string_lossy());
        Failure::new(kind, if cause.contains(&*name) { cause.to_owned() } else { format!("{name}: {cause}") })
    }

    async fn on_a_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, BoxError> + Send + 'static,
    ) -> Result<T, Failure> {
        let source = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&source))
            .await
            .unwrap_or_else(|error| Err(error.into()));
        done.map_err(|error| self.failure(FailureKind::Unavailable, &describe(error.as_ref())))
    }

    fn read(&self, mut files: Files) -> Result<(Config, Files), BoxError> {
        let config = match &self.kubeconfig {
            Some(_) => kubeconfig::load(&self.own(), None, &mut |path| files.note(path))?,
            None => kubeconfig::in_cluster()?,
        };
        files.pod_ca = config.root_cert_file.as_ref().map(|path| (path.clone(), fs::read(path).ok()));
        Ok((config, files))
    }
}

/// When the user's client certificate runs out.
fn certificate_expiry(user: &AuthInfo) -> Option<Timestamp> {
    let pem = BASE64_STANDARD.decode(user.client_certificate_data.as_ref()?).ok()?;
    let block =
        x509_parser::pem::Pem::iter_from_buffer(&pem).flatten().find(|block| block.label == "CERTIFICATE")?;
    Timestamp::from_second(block.parse_x509().ok()?.validity().not_after.timestamp()).ok()
}
