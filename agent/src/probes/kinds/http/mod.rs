mod fields;

use std::fmt::{self, Display};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONNECTION, HOST, USER_AGENT};
use http::{HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use schemars::JsonSchema;
use serde::Deserialize;

use self::fields::{Headers, Statuses, Url};
use crate::probes::expected::Expected;
use crate::probes::net::{Socket, Stream, drive, read_body};
use crate::probes::outcome::{Outcome, Problem, cause, excerpt};
use crate::probes::runner::Context;
use crate::probes::tls::Trust;
use crate::probes::values::{HostPath, Name};

/// How long to wait for the body of a response that has failed already, only to quote it.
const QUOTE_PATIENCE: Duration = Duration::from_millis(50);

/// Passes when a GET is answered as expected. It uses no proxy and follows no redirect.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Http {
    /// An http or https URL. A user and password in it are sent as basic authentication.
    url: Url,
    /// Connect to this Unix socket instead of the URL's host.
    socket: Option<Socket>,
    /// Headers to send, by name.
    #[serde(default)]
    headers: Headers,
    /// The status or statuses that pass, such as 200, 200-399 or 2xx; 2xx if omitted.
    status: Option<Statuses>,
    /// What the body must be like.
    #[serde(default, deserialize_with = "Expected::given")]
    body: Option<Expected>,
    /// A PEM file of the authorities to trust; the host's own if omitted.
    ca_file: Option<HostPath>,
    /// The name that the certificate must be for; the URL's host if omitted.
    server_name: Option<Name>,
    /// Accept any certificate.
    #[serde(default)]
    insecure_skip_verify: bool,
}

impl Http {
    pub fn validate(&self) -> Result<(), String> {
        if self.ca_file.is_some() && self.insecure_skip_verify {
            return Err("`insecureSkipVerify` would ignore `caFile`; keep one of them".into());
        }
        if (self.ca_file.is_some() || self.server_name.is_some()) && !self.url.secure {
            return Err("`caFile` and `serverName` need an https:// URL".into());
        }
        self.body.as_ref().map_or(Ok(()), Expected::validate)
    }

    pub async fn run(&self, cx: &mut Context) -> Outcome {
        let stream = TokioIo::new(self.connect(cx).await?);
        let (mut sender, connection) = http1::handshake(stream).await.map_err(|error| self.broken(&error))?;
        let exchange = async {
            self.judge(sender.send_request(self.request()).await.map_err(|error| self.broken(&error))?).await
        };
        drive(connection, exchange).await
    }

    async fn connect(&self, cx: &mut Context) -> Result<Box<dyn Stream>, Problem> {
        let stream = match &self.socket {
            Some(socket) => Box::new(socket.connect(cx).await?),
            None => self.url.address.connect(cx).await?,
        };
        if !self.url.secure {
            return Ok(stream);
        }
        let ca_file = self.ca_file.clone();
        let trust = match self.insecure_skip_verify {
            true => Trust::Anyone,
            false => cx.on_host(move |host| Trust::read(host, ca_file.as_deref())).await?,
        };
        let name = self.server_name.as_ref().map_or(self.url.host(), |name| &name.0);
        // Boxed, so that a plain request does not carry the state of a handshake.
        Box::pin(trust.handshake(name, stream)).await
    }

    fn request(&self) -> Request<Full<Bytes>> {
        let mut request = Request::new(Full::default());
        *request.uri_mut() = self.url.target.clone().into();
        let headers = request.headers_mut();
        headers.insert(HOST, self.url.authority.clone());
        headers.insert(
            USER_AGENT,
            HeaderValue::from_static(concat!("node-readiness/", env!("CARGO_PKG_VERSION"))),
        );
        headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        headers.extend(self.url.credentials.clone().map(|credentials| (AUTHORIZATION, credentials)));
        headers.extend(self.headers.0.clone());
        request
    }

    async fn judge(&self, response: Response<Incoming>) -> Outcome {
        let (status, body) = (response.status(), response.into_body());
        let answer = format!("{self} answered {status}");
        if !self.status.as_ref().map_or(status.is_success(), |wanted| wanted.contains(status)) {
            return Err(Problem::fail(
                "UnexpectedStatus",
                answer + &self.quote(body).await.unwrap_or_default(),
            ));
        }
        if let Some(expected) = &self.body {
            let (text, _) =
                read_body(body, Expected::LIMIT + 1).await.map_err(|error| self.broken(&error))?;
            expected.apply(&format!("the body from {self}"), &text)?;
        }
        Ok(answer)
    }

    /// The start of a body often says what is wrong. But a server may echo the request, so nothing is quoted
    /// if that held anything that could be secret.
    async fn quote(&self, mut body: Incoming) -> Option<String> {
        if !self.headers.0.is_empty() || self.url.credentials.is_some() || self.url.target.query().is_some() {
            return None;
        }
        let start = tokio::time::timeout(QUOTE_PATIENCE, body.frame()).await.ok()??.ok()?.into_data().ok()?;
        Some(format!(": {}", excerpt(&String::from_utf8_lossy(&start))))
    }

    fn broken(&self, error: &hyper::Error) -> Problem {
        Problem::fail("BadResponse", format!("{self} gave no complete HTTP answer: {}", cause(error)))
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
