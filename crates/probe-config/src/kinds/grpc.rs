use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::address::{Address, Port};
use crate::tls::{Tls, tls_of};
use crate::values::{HostPath, Name};

/// Passes when the standard gRPC health service says SERVING.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Grpc {
    /// `host:port`, or the path of a Unix socket.
    pub address: Option<Address>,
    /// Goes with `port`; 127.0.0.1 if omitted.
    pub host: Option<Name>,
    /// Instead of `address`.
    pub port: Option<Port>,
    /// The service to ask about; the server as a whole if omitted.
    #[serde(default)]
    pub service: String,
    /// Use TLS. Any of the fields below implies it.
    pub tls: Option<bool>,
    /// A PEM file of the authorities to trust; the host's own if omitted.
    pub ca_file: Option<HostPath>,
    /// The name that the certificate must be for; the host if omitted.
    pub server_name: Option<Name>,
    /// Accept any certificate.
    #[serde(default)]
    pub insecure_skip_verify: bool,
    /// A PEM file with the client's certificate.
    pub cert_file: Option<HostPath>,
    /// A PEM file with its key.
    pub key_file: Option<HostPath>,
}

impl Validate for Grpc {
    fn validate(&self) -> Result<(), String> {
        match self.tls() {
            Some(_) if self.tls == Some(false) => Err("`tls: false` contradicts the fields for TLS".into()),
            Some(tls) => tls.validate(),
            None => Ok(()),
        }?;
        self.address().map(drop)
    }
}

impl Grpc {
    pub fn tls(&self) -> Option<Tls> {
        Some(tls_of!(self)).filter(|tls| self.tls == Some(true) || *tls != Tls::default())
    }

    pub fn address(&self) -> Result<Address, String> {
        Address::either(&self.address, &self.host, self.port)
    }
}
