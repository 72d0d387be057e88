//! The connection to the API server.
//!
//! kube's own speaks HTTP/1.1, so the first write after a quiet spell pays for a TLS handshake, and a dead
//! peer shows after five minutes. This one is a single HTTP/2 connection that is kept open and pinged.

use std::{
    future::ready,
    path::PathBuf,
    sync::{
        Arc, PoisonError, RwLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use api_client::DEADLINE;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{
    HeaderValue, Request, Response, StatusCode, Uri, Version,
    header::{AUTHORIZATION, RETRY_AFTER, USER_AGENT},
};
use http_body_util::{BodyExt, BodyStream, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Incoming;
use hyper_util::{
    client::legacy::{Client as Http, Error as HttpError, connect::capture_connection},
    rt::{TokioExecutor, TokioTimer},
};
use kube::{
    Client, Config,
    client::{Body, ConfigExt},
};
use tokio::{
    sync::{Mutex, watch},
    time::timeout,
};
use tower::{BoxError, ServiceBuilder};

use crate::{
    Failure, FailureKind,
    dial::{Dialler, LINE_DEADLINE, PING_INTERVAL, dialler},
    last_read::LastRead,
};

/// How long a request waits for another request to connect. That one may have stalled, or not be polled.
const LONGEST_TURN: Duration = Duration::from_secs(2);
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// HTTP/1.1 has no pings, so there the server is asked to end each watch this soon. One that stays silent
/// for [`LINE_DEADLINE`] longer has stalled.
const HTTP1_WATCH: Duration = Duration::from_secs(30);

pub(crate) type Reply = UnsyncBoxBody<Bytes, BoxError>;

/// A bearer token that changes under a client.
#[derive(Clone)]
pub(crate) enum Token {
    /// kube would go on sending a rotated token for up to a minute, and does not trim the file.
    File(PathBuf),
    Renewed(watch::Receiver<String>),
}

impl Token {
    fn header(&self) -> Result<HeaderValue, BoxError> {
        let token = match self {
            Self::File(path) => {
                std::fs::read_to_string(path).map_err(|error| format!("{}: {error}", path.display()))?
            }
            Self::Renewed(token) => token.borrow().clone(),
        };
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", token.trim()))?;
        bearer.set_sensitive(true);
        Ok(bearer)
    }
}

pub(crate) fn client(mut config: Config, token: Option<Token>, user_agent: &str) -> Result<Client, BoxError> {
    config.headers.push((USER_AGENT, user_agent.try_into()?));
    let token = token.or(config.auth_info.token_file.take().map(|path| Token::File(path.into())));

    let line = Arc::new(Line::new(dialler(&config)?));
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .service_fn(move |request| send(line.clone(), token.clone(), request));
    Ok(Client::new(service, config.default_namespace))
}

/// hyper dials once for each request that finds no connection, and keeps one of the lot. Here requests take
/// turns until each has its connection, so a start or an outage costs the API server one handshake.
struct Line {
    connector: Dialler,
    pool: RwLock<Http<Dialler, Body>>,
    dialling: Mutex<()>,
    /// As of the last reply. A list comes before each watch.
    is_http1: AtomicBool,
}

impl Line {
    fn new(connector: Dialler) -> Self {
        let pool = RwLock::new(Self::pool(connector.clone()));
        Self { connector, pool, dialling: Mutex::default(), is_http1: AtomicBool::new(false) }
    }

    fn pool(connector: Dialler) -> Http<Dialler, Body> {
        Http::builder(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_idle_timeout(None)
            .http2_keep_alive_interval(PING_INTERVAL)
            .http2_keep_alive_timeout(LINE_DEADLINE)
            .http2_keep_alive_while_idle(true)
            .build(connector)
    }

    fn close_idle_connections(&self) {
        *self.pool.write().unwrap_or_else(PoisonError::into_inner) = Self::pool(self.connector.clone());
    }

    /// Only getting a connection has a deadline here. The reply's is the caller's: a list has longer.
    async fn request(&self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let server = address_of(request.uri());
        let turn = timeout(LONGEST_TURN, self.dialling.lock()).await;
        let mut connection = capture_connection(&mut request);
        let mut response = self.pool.read().unwrap_or_else(PoisonError::into_inner).request(request);
        let connected =
            timeout(LINE_DEADLINE, async { drop(connection.wait_for_connection_metadata().await) });
        let early = tokio::select! {
            biased;
            early = &mut response => Some(early),
            connected = connected => connected.map(|()| None).map_err(|_| Failure::timed_out())?,
        };
        drop(turn);
        let response = match early {
            Some(early) => early,
            None => response.await,
        };
        let response = response.map_err(|source| NoAnswer { server, source })?;
        self.is_http1.store(response.version() != Version::HTTP_2, Relaxed);
        Ok(response)
    }
}

/// A wrong address is the usual cause, and hyper's errors do not name it.
#[derive(Debug, thiserror::Error)]
#[error("no answer from the API server at {server}")]
struct NoAnswer {
    server: String,
    source: HttpError,
}

/// Host and port, without any user name and password.
fn address_of(uri: &Uri) -> String {
    uri.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default().to_owned()
}

async fn send(
    line: Arc<Line>,
    token: Option<Token>,
    mut request: Request<Body>,
) -> Result<Response<Reply>, BoxError> {
    if let Some(token) = token {
        request.headers_mut().insert(AUTHORIZATION, token.header()?);
    }
    let is_watch =
        request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
    if is_watch && line.is_http1.load(Relaxed) {
        *request.uri_mut() = with_short_timeout(request.uri())?;
    }
    let response = match is_watch {
        true => timeout(DEADLINE, line.request(request)).await.map_err(|_| Failure::timed_out())??,
        false => line.request(request).await?,
    };

    // kube keeps only an error's body, and this is in a header.
    let status = response.status();
    let asked = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    if let Some(seconds) =
        asked.filter(|_| status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error())
    {
        let failure = Failure::new(FailureKind::Unavailable, format!("the API server answered {status}"));
        let (retry_after, is_throttled) =
            (Some(Duration::from_secs(seconds)), status == StatusCode::TOO_MANY_REQUESTS);
        return Err(Failure { retry_after, is_throttled, ..failure }.into());
    }

    // A server that answers pings is never quiet for this long.
    let last_read =
        response.extensions().get::<LastRead>().filter(|_| response.version() == Version::HTTP_2).cloned();
    let explain = move |error: hyper::Error| match &last_read {
        Some(last_read) if last_read.ago() > PING_INTERVAL + LINE_DEADLINE / 2 => {
            BoxError::from(Failure::timed_out())
        }
        _ => error.into(),
    };
    let response = response.map(|body| body.map_err(explain).boxed_unsync());
    Ok(match response.version() {
        _ if !is_watch || !status.is_success() => response,
        Version::HTTP_2 => response.map(failing_if_brief),
        _ => response.map(|watch| failing_if_brief(failing_if_stalled(watch, line))),
    })
}

fn with_short_timeout(watch: &Uri) -> Result<Uri, BoxError> {
    let text = watch.to_string();
    let (path, query) = text.split_once('?').unwrap_or((&text, ""));
    let others = Vec::from_iter(query.split('&').filter(|pair| !pair.starts_with("timeoutSeconds=")));
    Ok(format!("{path}?{}&timeoutSeconds={}", others.join("&"), HTTP1_WATCH.as_secs()).parse()?)
}

fn failing_if_stalled(watch: Reply, line: Arc<Line>) -> Reply {
    let frames = stream::try_unfold((watch, line), |(mut watch, line)| async move {
        let Ok(frame) = timeout(HTTP1_WATCH + LINE_DEADLINE, watch.frame()).await else {
            // They have most likely stalled too, and each would cost a request its deadline.
            line.close_idle_connections();
            return Err(BoxError::from(Failure::new(FailureKind::TimedOut, "the watch has stalled")));
        };
        Ok(frame.transpose()?.map(|frame| (frame, (watch, line))))
    });
    StreamBody::new(frames).boxed_unsync()
}

/// kube silently reopens a watch as soon as it ends, which is a busy loop against a server or load balancer that
/// ends every one.
fn failing_if_brief(watch: Reply) -> Reply {
    let opened = Instant::now();
    let end = stream::once(async move { opened.elapsed() }).filter_map(|lasted| {
        let failure = Failure::new(FailureKind::Unavailable, "the watch ended as soon as it began");
        ready((lasted < SHORTEST_WATCH).then(|| Err(failure.into())))
    });
    StreamBody::new(BodyStream::new(watch).chain(end)).boxed_unsync()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_dial_that_never_ends_does_not_use_up_the_next_requests_deadline() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let line = Line::new(dialler(&Config::new("http://127.0.0.1".parse().unwrap())).unwrap());
        let _stalled = line.dialling.lock().await;
        let request = Request::get(format!("http://{}", listener.local_addr().unwrap()));
        let request = line.request(request.body(Body::empty()).unwrap());
        tokio::select! {
            ended = timeout(LINE_DEADLINE, request) => panic!("it did not dial: {ended:?}"),
            accepted = listener.accept() => assert!(accepted.is_ok()),
        }
    }
}
