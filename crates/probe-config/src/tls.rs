//! The TLS fields that `http` and `grpc` have in common.

use serde::Deserialize;

/// Declares a struct with the TLS fields after its own. `flatten` would let unknown fields through.
macro_rules! with_tls_fields {
    ($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        pub struct $name {
            $($fields)*
            /// A PEM file of the authorities to trust; the host's own if omitted.
            pub ca_file: Option<crate::values::HostPath>,
            /// The name that the certificate must be for; the server's host if omitted.
            pub server_name: Option<crate::values::Name>,
            /// Accept any certificate.
            #[serde(default)]
            pub insecure_skip_verify: bool,
            /// A PEM file with the client's certificate.
            pub cert_file: Option<crate::values::HostPath>,
            /// A PEM file with its key.
            pub key_file: Option<crate::values::HostPath>,
        }

        impl From<&$name> for crate::tls::Tls {
            fn from(kind: &$name) -> Self {
                Self {
                    ca_file: kind.ca_file.clone(),
                    server_name: kind.server_name.clone(),
                    insecure_skip_verify: kind.insecure_skip_verify,
                    cert_file: kind.cert_file.clone(),
                    key_file: kind.key_file.clone(),
                }
            }
        }
    };
}
pub(crate) use with_tls_fields;

with_tls_fields! {
    #[derive(Clone, Default, PartialEq, Deserialize)]
    pub struct Tls {}
}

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
