//! Kubernetes' grammar for names.

/// Begins the usual taint keys, and every annotation that the agent writes.
pub const PREFIX: &str = "readiness.k8s.io/";
/// Cluster Autoscaler takes a node with such a taint to be starting. Cloud providers have the domain's other keys.
pub const STARTUP_TAINT_PREFIX: &str = "startup-taint.cluster-autoscaler.kubernetes.io/readiness-";
/// Cluster Autoscaler takes a node with such a taint to be out of service for now.
pub const STATUS_TAINT_PREFIX: &str = "status-taint.cluster-autoscaler.kubernetes.io/readiness-";

const TAINT_PREFIXES: [&str; 3] = [PREFIX, STARTUP_TAINT_PREFIX, STATUS_TAINT_PREFIX];

fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// The name of a Node or a rule.
pub fn is_dns_subdomain(text: &str) -> bool {
    let lower = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    text.len() <= 253 && text.split('.').all(|label| is_word(label, lower, b"-"))
}

/// A label key: a name, with or without a `domain/` before it.
pub fn is_qualified_name(text: &str) -> bool {
    match text.split_once('/') {
        Some((domain, name)) => is_dns_subdomain(domain) && is_name(name),
        None => is_name(text),
    }
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || is_name(text)
}

/// Whether a rule may own a taint with this key, and so whether an agent may touch it.
pub fn is_readiness_key(key: &str) -> bool {
    TAINT_PREFIXES.iter().any(|prefix| key.strip_prefix(prefix).is_some_and(is_name))
        && is_qualified_name(key)
}

/// [`is_readiness_key`] as a regular expression without anchors, for the CRD and the chart.
pub fn readiness_key_pattern() -> String {
    let patterns = TAINT_PREFIXES.map(|prefix| {
        let inner = 61 - prefix.rsplit('/').next().unwrap_or_default().len();
        format!("{}[A-Za-z0-9]([-A-Za-z0-9_.]{{0,{inner}}}[A-Za-z0-9])?", prefix.replace('.', "[.]"))
    });
    format!("({})", patterns.join("|"))
}
