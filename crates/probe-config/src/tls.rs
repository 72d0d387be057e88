//! The TLS fields that `http` and `grpc` have in common.

use crate::values::{HostPath, Name};

#[derive(Clone, Default, PartialEq)]
pub struct Tls {
    pub ca_file: Option<HostPath>,
    pub server_name: Option<Name>,
    pub insecure_skip_verify: bool,
    pub cert_file: Option<HostPath>,
    pub key_file: Option<HostPath>,
}

/// Gathers them from a kind. They cannot be flattened into it, or serde would let unknown fields through.
macro_rules! tls_of {
    ($kind:expr) => {
        $crate::tls::Tls {
            ca_file: $kind.ca_file.clone(),
            server_name: $kind.server_name.clone(),
            insecure_skip_verify: $kind.insecure_skip_verify,
            cert_file: $kind.cert_file.clone(),
            key_file: $kind.key_file.clone(),
        }
    };
}
pub(crate) use tls_of;

impl Tls {
    pub(crate) fn validate(&self) -> Result<(), String> {
        if self.ca_file.is_some() && self.insecure_skip_verify {
            Err("`insecureSkipVerify` would ignore `caFile`; keep one of them".into())
        } else if self.cert_file.is_some() != self.key_file.is_some() {
            Err("`certFile` and `keyFile` go together; they may name the same file".into())
        } else {
            Ok(())
        }
    }
}
