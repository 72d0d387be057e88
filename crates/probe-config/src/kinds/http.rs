use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::ops::RangeInclusive;
use std::str::FromStr;

use http::uri::PathAndQuery;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Uri};
use schemars::JsonSchema;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::Value;

use super::Validate;
use crate::address::{Address, Port, Socket};
use crate::expected::Expected;
use crate::secret::Secret;
use crate::tls::{Tls, with_tls_fields};
use crate::values::scalar;

with_tls_fields! {
    /// Passes when a GET is answered as expected. It uses no proxy.
    #[derive(Clone, PartialEq, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    pub struct Http {
        /// An http or https URL. A user and password in it are sent as basic authentication.
        pub url: Url,
        /// Connect to this Unix socket instead of the URL's host.
        pub socket: Option<Socket>,
        /// Headers to send, by name.
        #[serde(default)]
        pub headers: Headers,
        /// Headers whose values are secrets, by name.
        #[serde(default)]
        pub secret_headers: BTreeMap<String, Secret>,
        /// The status or statuses that pass, such as 200, 200-399 or 2xx; 2xx if omitted.
        pub status: Option<Statuses>,
        /// What the body must be like.
        #[serde(default, deserialize_with = "Expected::given")]
        pub body: Option<Expected>,
        /// Follow redirects that stay on the URL's host.
        #[serde(default)]
        pub follow_redirects: bool,
    }
}

impl Http {
    pub fn tls(&self) -> Tls {
        self.into()
    }
}

impl Validate for Http {
    fn validate(&self) -> Result<(), String> {
        self.tls().validate()?;
        if (self.ca_file.is_some() || self.server_name.is_some()) && !self.url.secure {
            return Err("`caFile` and `serverName` need an https:// URL".into());
        }
        if self.cert_file.is_some() && !self.url.secure {
            return Err("`certFile` needs an https:// URL".into());
        }
        for name in self.secret_headers.keys() {
            let header: HeaderName = name.parse().map_err(|_| "a name in `secretHeaders` is not valid")?;
            if self.headers.0.contains_key(header) {
                return Err(format!("{name} is in both `headers` and `secretHeaders`; keep one of them"));
            }
        }
        self.body.as_ref().map_or(Ok(()), Expected::validate)
    }
}

impl Display for Http {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.socket {
            Some(socket) => write!(f, "{} on {socket}", self.url),
            None => self.url.fmt(f),
        }
    }
}

// No error below repeats a URL or a header, which may hold a secret.

#[derive(Clone, PartialEq)]
pub struct Url {
    pub secure: bool,
    pub address: Address,
    /// For the Host header.
    pub authority: HeaderValue,
    pub target: PathAndQuery,
    /// `user[:password]`, still percent-encoded.
    pub credentials: Option<String>,
}
scalar!(Url, {"type": "string", "examples": ["http://127.0.0.1:9099/readiness"]});

impl FromStr for Url {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = |why: &dyn Display| format!("not a URL such as http://127.0.0.1:9099/readiness: {why}");
        let uri: Uri = text.trim().parse().map_err(|error| invalid(&error))?;
        let (secure, authority) = match (uri.scheme_str(), uri.authority()) {
            (Some(scheme @ ("http" | "https")), Some(authority)) => (scheme == "https", authority.as_str()),
            _ => return Err(invalid(&"begin it with http:// or https://; a Unix socket goes into `socket`")),
        };
        // An unescaped `/` in a password would make the rest of it a path, and paths are shown.
        if uri.path().contains('@') {
            return Err(invalid(&"write `@` in a path as %40, and `/` in a password as %2F"));
        }
        let (user, authority) = authority.rsplit_once('@').map_or((None, authority), |(a, b)| (Some(a), b));
        let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
            Some((host, port)) => (host, port.parse().map_err(|error| invalid(&error))?),
            None => (authority, Port(if secure { 443 } else { 80 })),
        };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        Ok(Self {
            secure,
            address: Address::tcp(host, port).map_err(|error| invalid(&error))?,
            authority: authority.parse().map_err(|error| invalid(&error))?,
            target: format!("{}{query}", uri.path()).parse().map_err(|error| invalid(&error))?,
            credentials: user.map(Into::into),
        })
    }
}

impl Url {
    /// Where a Location header leads, unless that is to another host or from HTTPS to HTTP.
    pub fn redirected(&self, location: &str) -> Option<Self> {
        let location = location.split('#').next()?;
        let scheme = if self.secure { "https" } else { "http" };
        let (origin, path) = (format!("{scheme}://{}", self.authority.to_str().ok()?), self.target.path());
        let absolute = match location {
            _ if location.starts_with("//") => format!("{scheme}:{location}"),
            _ if location.starts_with('/') => format!("{origin}{location}"),
            _ if location.starts_with('?') => format!("{origin}{path}{location}"),
            _ if location.split(['/', '?']).next()?.contains(':') => location.to_owned(),
            _ => format!("{origin}{}/{}", path.rsplit_once('/')?.0, location.trim_start_matches("./")),
        };
        let next: Self = absolute.parse().ok()?;
        let stays = next.host().eq_ignore_ascii_case(self.host()) && (next.secure || !self.secure);
        stays.then(|| Self { credentials: self.credentials.clone(), ..next })
    }

    pub fn host(&self) -> &str {
        match &self.address {
            Address::Tcp { host, .. } => host,
            Address::Unix(_) => "localhost",
        }
    }
}

/// Without credentials, and without the query, where tokens often travel.
impl Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let scheme = if self.secure { "https" } else { "http" };
        write!(f, "{scheme}://{}{}", self.authority.to_str().unwrap_or_default(), self.target.path())
    }
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(try_from = "BTreeMap<String, String>")]
pub struct Headers(pub HeaderMap);

impl TryFrom<BTreeMap<String, String>> for Headers {
    type Error = String;

    fn try_from(pairs: BTreeMap<String, String>) -> Result<Self, String> {
        let mut headers = HeaderMap::new();
        for (name, value) in pairs {
            let header: HeaderName =
                name.parse().map_err(|_| "a header's name is not valid; write `Name: value`")?;
            let value =
                value.trim().parse().map_err(|_| format!("the header {name} holds a control character"))?;
            headers.try_append(header, value).map_err(|_| "there are too many headers")?;
        }
        Ok(Self(headers))
    }
}

impl JsonSchema for Headers {
    fn schema_name() -> Cow<'static, str> {
        "Headers".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}})
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Statuses(Vec<RangeInclusive<u16>>);

impl Statuses {
    pub fn contains(&self, status: StatusCode) -> bool {
        self.0.iter().any(|range| range.contains(&status.as_u16()))
    }
}

impl TryFrom<Value> for Statuses {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        let items = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        let ranges: Option<Vec<_>> = items
            .iter()
            .map(|item| status_range(&item.as_str().map_or_else(|| item.to_string(), str::to_lowercase)))
            .collect();
        let ranges = ranges.filter(|ranges| !ranges.is_empty());
        ranges
            .map(Self)
            .ok_or("a status is a code, a range or a class, as in 200, 200-399 or 2xx, or a list of them")
    }
}

fn status_range(text: &str) -> Option<RangeInclusive<u16>> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    let code = |text: &str, filler| {
        text.trim().replace("xx", filler).parse().ok().filter(|it| (100..600).contains(it))
    };
    Some(code(low, "00")?..=code(high, "99")?).filter(|range| !range.is_empty())
}

impl JsonSchema for Statuses {
    fn schema_name() -> Cow<'static, str> {
        "Statuses".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["integer", "string", "array"], "items": {"type": ["integer", "string"]}})
    }
}
