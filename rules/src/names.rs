//! Kubernetes' grammar for names.

/// Begins every taint key that a rule may name, and every annotation that the agent writes.
pub const PREFIX: &str = "readiness.k8s.io/";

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

pub fn is_readiness_key(key: &str) -> bool {
    key.strip_prefix(PREFIX).is_some_and(is_name)
}
