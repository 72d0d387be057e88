use std::borrow::Cow;
use std::time::Duration;

use agent_core::probes::Sample;
use bytes::Bytes;
use daemon::basic_credentials;
use futures_util::future::BoxFuture;
use http::header::{ACCEPT, AUTHORIZATION, CONNECTION, HOST, LOCATION, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;
use probe_config::kinds::http::{Http, Url};
use rules::duration::Human;

use super::Sampled;
use crate::probes::host::context::Context;
use crate::probes::host::net::{self, Stream, connect_unix, drive, read_body};
use crate::probes::host::tls::secure;
use crate::probes::host::{content, timeouts};
use crate::probes::outcome::{Problem, cause, excerpt};

/// How long to wait for the body of a response that has failed already, only to quote it.
const QUOTE_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_REDIRECTS: usize = 10;

impl Sampled for Http {
    fn sample<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, Result<Sample, Problem>> {
        Box::pin(run(self, cx))
    }

    fn timed_out(&self, limit: Human) -> Problem {
        timeouts::no_answer(self, limit)
    }
}

/// A response with a status that passes: how to say so, and the start of its body.
type Reply = Result<(String, Vec<u8>), Problem>;

/// What a request ends in.
enum Answer {
    Final(Reply),
    Redirect(Box<Url>),
}

async fn run(http: &Http, cx: &mut Context) -> Result<Sample, Problem> {
    let (answer, text) = get(http, http.body.as_ref().map_or(0, |_| content::LIMIT + 1), cx).await?;
    let Some(expected) = http.body.clone() else { return Ok(Ok(answer).into()) };
    // A regular expression can take seconds over a large body.
    let subject = format!("the body from {http}");
    Ok(cx.worker.run(move || content::compare(&expected, &subject, &text, false)).await?.into_sample(answer))
}

/// Reads up to `limit` bytes of the body.
pub async fn get(http: &Http, limit: usize, cx: &mut Context) -> Reply {
    let (mut current, secrets) = (Cow::Borrowed(http), secret_headers(http, cx).await?);
    for _ in 0..=MAX_REDIRECTS {
        // A server may echo a secret in the place that it redirects to.
        let named = if may_hold_a_secret(http) { http } else { &current };
        match ask(&current, named, &secrets, limit, cx).await? {
            Answer::Final(outcome) => return outcome,
            Answer::Redirect(url) => current.to_mut().url = *url,
        }
    }
    Err(Problem::fail("TooManyRedirects", format!("{http} redirects more than {MAX_REDIRECTS} times")))
}

async fn secret_headers(http: &Http, cx: &mut Context) -> Result<HeaderMap, Problem> {
    let mut headers = HeaderMap::new();
    for (name, secret) in &http.secret_headers {
        let header = HeaderName::try_from(name).ok().zip(cx.secret(secret).await?.try_into().ok());
        header.and_then(|(name, value)| headers.try_insert(name, value).ok()).ok_or_else(|| {
            let file = secret.file.as_str();
            Problem::unknown("NoSecret", format!("{name} cannot be sent: {file} must have one line of text"))
        })?;
    }
    Ok(headers)
}

fn may_hold_a_secret(http: &Http) -> bool {
    let has_headers = !(http.headers.0.is_empty() && http.secret_headers.is_empty());
    has_headers || http.url.credentials.is_some() || http.url.target.query().is_some()
}

/// Messages speak of `named`, which differs from `http` in its URL at most.
async fn ask(
    http: &Http,
    named: &Http,
    secrets: &HeaderMap,
    limit: usize,
    cx: &mut Context,
) -> Result<Answer, Problem> {
    let stream = TokioIo::new(connect(http, cx).await?);
    let (mut sender, connection) = http1::handshake(stream).await.map_err(|error| broken(named, &error))?;
    let exchange = async {
        let response =
            sender.send_request(request(http, secrets)).await.map_err(|error| broken(named, &error))?;
        let follows = http.follow_redirects && matches!(response.status().as_u16(), 301..=303 | 307 | 308);
        let Some(location) = response.headers().get(LOCATION).filter(|_| follows) else {
            return Ok(Answer::Final(judge(named, limit, response).await));
        };
        match location.to_str().ok().and_then(|location| http.url.redirected(location)) {
            Some(url) => Ok(Answer::Redirect(url.into())),
            None => Ok(Answer::Final(judge(named, limit, response).await.map_err(|problem| Problem {
                message: format!(
                    "{} (a redirect to another host, or out of HTTPS, is not followed)",
                    problem.message
                ),
                ..problem
            }))),
        }
    };
    drive(connection, exchange).await
}

async fn connect(http: &Http, cx: &mut Context) -> Result<Box<dyn Stream>, Problem> {
    let stream = match &http.socket {
        Some(socket) => Box::new(connect_unix(socket, cx).await?),
        None => net::connect(&http.url.address, cx).await?,
    };
    match http.url.secure {
        // Boxed, so that a plain request does not carry the state of a handshake.
        true => Box::pin(secure(http.tls(), http.url.host(), None, stream, cx)).await,
        false => Ok(stream),
    }
}

fn request(http: &Http, secrets: &HeaderMap) -> Request<Full<Bytes>> {
    let mut request = Request::new(Full::default());
    *request.uri_mut() = http.url.target.clone().into();
    let headers = request.headers_mut();
    headers.insert(HOST, http.url.authority.clone());
    headers
        .insert(USER_AGENT, HeaderValue::from_static(concat!("node-readiness/", env!("CARGO_PKG_VERSION"))));
    headers.insert(ACCEPT, HeaderValue::from_static("*/*"));
    headers.insert(CONNECTION, HeaderValue::from_static("close"));
    let credentials = http.url.credentials.as_deref().and_then(|user| basic_credentials(user).ok());
    headers.extend(credentials.map(|credentials| (AUTHORIZATION, credentials)));
    headers.extend(http.headers.0.clone());
    headers.extend(secrets.clone());
    request
}

async fn judge(http: &Http, limit: usize, response: Response<Incoming>) -> Reply {
    let (status, body) = (response.status(), response.into_body());
    let answer = format!("{http} answered {status}");
    if !http.status.as_ref().map_or(status.is_success(), |wanted| wanted.contains(status)) {
        return Err(Problem::fail("UnexpectedStatus", answer + &quote(http, body).await.unwrap_or_default()));
    }
    let (text, _) = read_body(body, limit).await.map_err(|error| broken(http, &error))?;
    Ok((answer, text))
}

/// The start of a body often says what is wrong. But a server may echo the request, so nothing is quoted
/// if that held anything that could be secret.
async fn quote(http: &Http, mut body: Incoming) -> Option<String> {
    if may_hold_a_secret(http) {
        return None;
    }
    let start = tokio::time::timeout(QUOTE_TIMEOUT, body.frame()).await.ok()??.ok()?.into_data().ok()?;
    Some(format!(": {}", excerpt(&String::from_utf8_lossy(&start))))
}

fn broken(http: &Http, error: &hyper::Error) -> Problem {
    Problem::fail("BadResponse", format!("{http} gave no complete HTTP answer: {}", cause(error)))
}
