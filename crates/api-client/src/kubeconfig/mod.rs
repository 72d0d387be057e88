//! From kubeconfig files to a client's settings.
//!
//! kube's own loader refuses much that tools write and kubectl takes, and follows other rules for proxies. No
//! message here quotes a value, because the files hold keys.

mod documents;

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use self::documents::{Documents, Entry};
pub use crate::unusable::Unusable;
use crate::{failure::describe, proxy, tls};

/// The files of a `KUBECONFIG`, whether or not they exist.
pub fn listed(list: &OsStr) -> Vec<PathBuf> {
    env::split_paths(list).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// The pod's ServiceAccount.
pub fn in_cluster() -> Result<Config, Unusable> {
    let mut config = Config::incluster().map_err(|error| Unusable(describe(&error)))?;
    config.proxy_url = proxy::choose(None, &config.cluster_url)?;
    Ok(config)
}

/// The settings of `context`, or of the current one. Of several files, those that are missing are passed over.
///
/// `note` is told of each file just before it is read. Certificates and keys come back inline.
pub fn load(
    files: &[PathBuf],
    context: Option<&str>,
    note: &mut dyn FnMut(&Path),
) -> Result<Config, Unusable> {
    files.iter().for_each(|file| note(file));
    let documents = Documents::read(files)?;
    let Some(name) = context.or(documents.current_context()) else {
        let cure = "choose one with `kubectl config use-context`";
        return Err(Unusable(format!("the kubeconfig has no current context; {cure}")));
    };
    let missing = |kind: &str, name: &str| Unusable(format!("the kubeconfig has no {kind} {name:?}"));
    let context = documents.entry("context", name).ok_or_else(|| missing("context", name))?;
    let [cluster, user] = ["cluster", "user"].map(|kind| context.text(kind).unwrap_or_default());
    let mut cluster = documents.entry("cluster", cluster).ok_or_else(|| missing("cluster", cluster))?;

    let authorities = inline(&mut cluster, "certificate-authority", note)?;
    let server = cluster.text("server").unwrap_or_default();
    // To kubectl a bare address is plain HTTP, and gets no credentials.
    let is_bare = !server.contains("://");
    let url = if is_bare { format!("http://{server}").parse() } else { server.parse() };
    let url = url.ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")));
    let mut config = Config::new(url.ok_or_else(|| cluster.fault("server", "is not an https:// URL"))?);
    let settings: Cluster = cluster.parse()?;
    config.proxy_url = proxy::choose(settings.proxy_url.as_deref(), &config.cluster_url)?;
    config.accept_invalid_certs = settings.insecure_skip_tls_verify.unwrap_or_default();
    config.tls_server_name.clone_from(&settings.tls_server_name);
    config.root_cert = authorities.map(|pem| roots(&cluster, &pem)).transpose()?;
    if let Some(namespace) = context.text("namespace") {
        namespace.clone_into(&mut config.default_namespace);
    }
    // Like kubectl, go on without a login if there is no such user.
    if let Some(user) = documents.entry("user", user).filter(|_| !is_bare) {
        config.auth_info = login(user, note)?;
    }
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = (&settings).try_into().ok();
    }
    Ok(config)
}

fn roots(cluster: &Entry, pem: &[u8]) -> Result<Vec<Vec<u8>>, Unusable> {
    let roots = Vec::from_iter(CertificateDer::pem_slice_iter(pem).flatten().map(|root| root.to_vec()));
    if roots.is_empty() {
        Err(cluster.fault("certificate-authority", "holds no PEM certificate"))
    } else {
        Ok(roots)
    }
}

fn login(mut user: Entry, note: &mut dyn FnMut(&Path)) -> Result<AuthInfo, Unusable> {
    match (inline(&mut user, "client-certificate", note)?, inline(&mut user, "client-key", note)?) {
        (Some(certificate), Some(key)) => {
            tls::check_pair(&certificate, &key).map_err(|(field, cause)| user.fault(field, cause))?;
        }
        (Some(_), None) => {
            return Err(user.fault("client-key", "is missing, and client-certificate needs it"));
        }
        // kubectl ignores a key with no certificate.
        (None, _) => drop(user.fields.remove("client-key-data")),
    }
    let mut login: AuthInfo = user.parse()?;
    // A command with no folder in it is looked up on PATH.
    let command = login.exec.as_mut().and_then(|plugin| plugin.command.as_mut());
    let command = command.filter(|command| command.contains(std::path::is_separator));
    for path in command.into_iter().chain(&mut login.token_file) {
        *path = user.resolve(path).to_string_lossy().into_owned();
    }
    // `tokenFile` wins over `token`, unless the file is missing.
    login.token_file.take_if(|file| login.token.is_some() && !Path::new(file).exists());
    Ok(login)
}

/// The PEM in `<field>-data`, or else in the file that `field` names. Only the former is left, in plain base64.
fn inline(entry: &mut Entry, field: &str, note: &mut dyn FnMut(&Path)) -> Result<Option<Vec<u8>>, Unusable> {
    let data_field = format!("{field}-data");
    let pem = match (entry.text(&data_field), entry.text(field)) {
        (Some(data), _) => BASE64_STANDARD
            .decode(String::from_iter(data.split_whitespace()))
            .map_err(|_| entry.fault(&data_field, "is not base64"))?,
        (None, Some(file)) => {
            let path = entry.resolve(file);
            note(&path);
            fs::read(&path)
                .map_err(|error| entry.fault(field, format!("cannot be read: {}: {error}", path.display())))?
        }
        (None, None) => return Ok(None),
    };
    entry.fields.remove(field);
    entry.fields.insert(data_field, BASE64_STANDARD.encode(&pem).into());
    Ok(Some(pem))
}
