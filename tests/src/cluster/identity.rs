//! Kubeconfigs for everyone who talks to the API server.

use std::fs;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};

use super::Cluster;
use super::pki::{Authority, Credential};
use crate::{Rest, unique};

#[derive(Clone, Debug)]
pub struct Identity {
    /// The user name that the API server sees.
    pub user: String,
    /// A self-contained file, so it can be copied to a node.
    pub kubeconfig: PathBuf,
    pub(crate) token_node: Option<String>,
}

impl Identity {
    pub(super) fn with_certificate(
        folder: &Path,
        server: &str,
        ca: &Authority,
        user: &str,
        group: &str,
    ) -> Self {
        Self::with_credential(folder, server, ca, user, ca.client(user, group).unwrap())
    }

    fn with_credential(
        folder: &Path,
        server: &str,
        ca: &Authority,
        user: &str,
        credential: Credential,
    ) -> Self {
        let login = json!({
            "client-certificate-data": BASE64_STANDARD.encode(credential.certificate),
            "client-key-data": BASE64_STANDARD.encode(credential.key),
        });
        Self::write(folder, server, ca, user, login)
    }

    fn write(folder: &Path, server: &str, ca: &Authority, user: &str, login: Value) -> Self {
        let authority = BASE64_STANDARD.encode(ca.own().certificate);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "clusters": [{"name": "local", "cluster": {"server": server, "certificate-authority-data": authority}}],
            "users": [{"name": "local", "user": login}],
        });
        Self { user: user.into(), kubeconfig: save(folder, &config), token_node: None }
    }

    /// The kubeconfig's content.
    pub fn config(&self) -> Value {
        serde_json::from_slice(&fs::read(&self.kubeconfig).unwrap()).unwrap()
    }

    /// The bearer token of a ServiceAccount identity.
    pub fn token(&self) -> String {
        self.config()["users"][0]["user"]["token"].as_str().expect("this identity has no token").to_owned()
    }

    /// The same identity in a new kubeconfig that points at another URL, such as a proxy's.
    pub fn via(&self, server: &str) -> Self {
        let mut config = self.config();
        config["clusters"][0]["cluster"]["server"] = json!(server);
        Self { kubeconfig: save(self.kubeconfig.parent().unwrap(), &config), ..self.clone() }
    }

    /// A client belongs to the runtime that made it, so each test makes its own.
    pub async fn client(&self) -> kube::Client {
        let file = Kubeconfig::read_from(&self.kubeconfig).unwrap();
        let mut config =
            kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await.unwrap();
        config.proxy_url = None;
        config.default_retry = false;
        config.try_into().unwrap()
    }

    pub async fn rest(&self) -> Rest {
        Rest(self.client().await)
    }
}

fn save(folder: &Path, config: &Value) -> PathBuf {
    let path = folder.join(unique("kubeconfig"));
    let mut file = tempfile::NamedTempFile::new_in(folder).unwrap(); // Mode 0600, or helm warns.
    serde_json::to_writer_pretty(&mut file, config).unwrap();
    file.persist(&path).unwrap();
    path
}

impl Cluster {
    pub fn admin(&self) -> &Identity {
        &self.plane.admin
    }

    /// Anyone, by client certificate.
    pub fn certificate_identity(&self, user: &str, group: &str) -> Identity {
        Identity::with_certificate(self.folder(), &self.url(), &self.plane.authority, user, group)
    }

    /// An agent under systemd.
    pub fn host_identity(&self, node: &str) -> Identity {
        self.certificate_identity(&format!("node-readiness:agent:{node}"), "node-readiness:agents")
    }

    /// An agent under systemd whose certificate expires at the start of the day `end`.
    pub fn expiring_host_identity(&self, node: &str, end: jiff::civil::Date) -> Identity {
        self.expiring_identity(&format!("node-readiness:agent:{node}"), "node-readiness:agents", end)
    }

    pub fn expiring_kubelet_identity(&self, node: &str, end: jiff::civil::Date) -> Identity {
        self.expiring_identity(&format!("system:node:{node}"), "system:nodes", end)
    }

    fn expiring_identity(&self, user: &str, group: &str, end: jiff::civil::Date) -> Identity {
        let ca = &self.plane.authority;
        Identity::with_credential(
            self.folder(),
            &self.url(),
            ca,
            user,
            ca.client_until(user, group, end).unwrap(),
        )
    }

    pub fn kubelet_identity(&self, node: &str) -> Identity {
        self.certificate_identity(&format!("system:node:{node}"), "system:nodes")
    }

    /// An agent in the DaemonSet: a pod on `node`, and a token bound to it such as kubelet would mount.
    pub async fn pod_identity(&self, node: &str) -> Identity {
        let name = unique("agent");
        let pod = json!({
            "metadata": {"name": name},
            "spec": {
                "nodeName": node,
                "serviceAccountName": "node-readiness-agent",
                "tolerations": [{"operator": "Exists"}],
                "containers": [{"name": "agent", "image": "node-readiness"}],
            },
        });
        self.rest().post(&format!("/api/v1/namespaces/{}/pods", self.namespace()), &pod).await.unwrap();
        let bound = json!({"boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}});
        let identity = self.token_identity(self.namespace(), "node-readiness-agent", bound).await;
        Identity { token_node: Some(node.into()), ..identity }
    }

    pub async fn shim_identity(&self) -> Identity {
        self.service_account_identity(self.namespace(), "node-readiness-shim").await
    }

    /// A token that is bound to no pod, and so names no node.
    pub async fn service_account_identity(&self, namespace: &str, name: &str) -> Identity {
        self.token_identity(namespace, name, json!({})).await
    }

    async fn token_identity(&self, namespace: &str, account: &str, mut spec: Value) -> Identity {
        spec["expirationSeconds"] = json!(7 * 24 * 3600);
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let reply = self.rest().post(&path, &json!({"spec": spec})).await.unwrap();
        let user = format!("system:serviceaccount:{namespace}:{account}");
        let login = json!({"token": reply["status"]["token"]});
        Identity::write(self.folder(), &self.url(), &self.plane.authority, &user, login)
    }
}
