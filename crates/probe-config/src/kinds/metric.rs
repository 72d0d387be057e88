use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Validate;
use super::http::{Headers, Http, Url};
use crate::expected::{Number, Rises};
use crate::secret::Secret;
use crate::tls::with_tls_fields;
use crate::values::Count;
use crate::values::scalar;

with_tls_fields! {
    /// Judges each matching series of a Prometheus endpoint. Without such a series it cannot tell.
    #[derive(Clone, PartialEq, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    pub struct Metric {
        /// The endpoint, such as http://127.0.0.1:9400/metrics.
        pub url: Url,
        /// The metric's name.
        pub name: MetricName,
        /// Only the series that have these labels.
        #[serde(default)]
        pub labels: BTreeMap<String, String>,
        /// With fewer series that have a value, it cannot tell; 1 if omitted.
        pub min_series: Option<Count>,
        /// No series may be above this.
        pub at_most: Option<Number>,
        /// No series may be below this.
        pub at_least: Option<Number>,
        /// No series may rise this fast.
        #[serde(default, deserialize_with = "Rises::given")]
        pub rises: Option<Rises>,
        /// Headers to send, by name.
        #[serde(default)]
        pub headers: Headers,
        /// Headers whose values are secrets, by name.
        #[serde(default)]
        pub secret_headers: BTreeMap<String, Secret>,
    }
}

impl Metric {
    pub fn request(&self) -> Http {
        let Self {
            url,
            headers,
            secret_headers,
            ca_file,
            server_name,
            insecure_skip_verify,
            cert_file,
            key_file,
            ..
        } = self.clone();
        Http {
            url,
            headers,
            secret_headers,
            ca_file,
            server_name,
            insecure_skip_verify,
            cert_file,
            key_file,
            socket: None,
            status: None,
            body: None,
            follow_redirects: false,
        }
    }
}

impl Validate for Metric {
    fn validate(&self) -> Result<(), String> {
        if self.at_most.is_none() && self.at_least.is_none() && self.rises.is_none() {
            return Err("say what its series must be like, with `atMost`, `atLeast` or `rises`".into());
        }
        if self.at_most.is_some() && self.at_least > self.at_most {
            return Err("`atLeast` is above `atMost`, so no series could pass".into());
        }
        self.request().validate()
    }
}

/// As a selector in PromQL.
impl Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let labels = Vec::from_iter(self.labels.iter().map(|(key, value)| format!("{key}=\"{value}\"")));
        match labels.is_empty() {
            true => self.name.0.fmt(f),
            false => write!(f, "{}{{{}}}", self.name.0, labels.join(",")),
        }
    }
}

#[derive(Clone, PartialEq)]
pub struct MetricName(pub String);
scalar!(MetricName, {"type": "string", "pattern": "^[A-Za-z_:][A-Za-z0-9_:]*$"});

impl MetricName {
    pub fn may_have(letter: char) -> bool {
        letter.is_ascii_alphanumeric() || "_:".contains(letter)
    }
}

impl FromStr for MetricName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        match text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(Self::may_have) {
            true => Ok(Self(text.into())),
            false => {
                Err(format!("`{text}` is not a metric's name, such as node_load1; labels go into `labels`"))
            }
        }
    }
}
