use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use crate::address::{Address, Port};
use crate::tls::{Tls, with_tls_fields};
use crate::values::Name;

with_tls_fields! {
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
        /// Use TLS. Any other field for TLS implies it.
        pub tls: Option<bool>,
    }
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
        Some(Tls::from(self)).filter(|tls| self.tls == Some(true) || *tls != Tls::default())
    }

    pub fn address(&self) -> Result<Address, String> {
        Address::either(&self.address, &self.host, self.port)
    }
}
