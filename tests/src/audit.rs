//! What the API server says that each identity asked of it.

use std::collections::HashSet;

use serde_json::Value;

use crate::{Cluster, Identity};

#[derive(Clone, Debug)]
pub struct AuditEntry {
    pub user: String,
    /// The node named by a pod-bound token.
    pub token_node: Option<String>,
    pub verb: String,
    /// With the subresource, as in `nodes/status`; empty for a path that is no resource.
    pub resource: String,
    pub name: String,
    pub uri: String,
    pub user_agent: String,
    pub code: u16,
    pub received: jiff::Timestamp,
}

impl AuditEntry {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }

    fn parse(event: &Value) -> Self {
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
        let resource = [text("/objectRef/resource"), text("/objectRef/subresource")];
        Self {
            user: text("/user/username").unwrap_or_default(),
            token_node: text("/user/extra/authentication.kubernetes.io~1node-name/0"),
            verb: text("/verb").unwrap_or_default(),
            resource: resource.into_iter().flatten().collect::<Vec<_>>().join("/"),
            name: text("/objectRef/name").unwrap_or_default(),
            uri: text("/requestURI").unwrap_or_default(),
            user_agent: text("/userAgent").unwrap_or_default(),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default() as u16,
            received: text("/requestReceivedTimestamp").unwrap().parse().unwrap(),
        }
    }
}

impl Cluster {
    /// The requests answered so far for an identity other than the admin; a watch counts once, when it opens.
    /// The shared cluster keeps this log, and a private one does with [`crate::Options::audit`].
    pub fn requests_by(&self, identity: &Identity) -> Vec<AuditEntry> {
        let log =
            std::fs::read_to_string(self.folder().join("audit.log")).expect("this cluster has no audit log");
        let mut seen = HashSet::new();
        log.lines()
            .filter(|line| {
                line.contains(&identity.user) && identity.token_node.iter().all(|n| line.contains(n))
            })
            .filter_map(|line| serde_json::from_str::<Value>(line).ok()) // The last line may be half written.
            .filter(|event| seen.insert(event["auditID"].to_string()))
            .map(|event| AuditEntry::parse(&event))
            .filter(|entry| entry.user == identity.user && entry.token_node == identity.token_node)
            .collect()
    }
}
