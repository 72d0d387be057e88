//! Why the settings for reaching the API server cannot be used.

/// Names the file or the field, and what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unusable(pub(crate) String);
