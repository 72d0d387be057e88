//! `/healthz`, `/readyz`, `/metrics` and `/status`.
//!
//! The server only passes each request to the program's own loop. So nothing is shared with it, and an
//! answer from `/healthz` proves that the loop turns.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc, oneshot},
    time::{sleep, timeout},
};
use tracing::info;

/// The port is open to the node's network; these bound what idle clients can pin.
const MAX_CONNECTIONS: usize = 64;
const CONNECTION_LIFETIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Health,
    Ready,
    Metrics,
    /// Only ever asked by a loopback peer.
    Status,
}

pub enum Answer {
    Ok,
    NotReady(String),
    Metrics(String),
    Json(String),
    NotFound,
}

pub struct Query {
    pub route: Route,
    reply: oneshot::Sender<Answer>,
}

impl Query {
    pub fn answer(self, answer: Answer) {
        // The client may have left.
        drop(self.reply.send(answer));
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {source}; choose another address with --listen")]
pub struct ListenError {
    address: SocketAddr,
    source: io::Error,
}

/// Starts serving, and returns the requests to answer.
pub async fn listen(address: SocketAddr) -> Result<mpsc::Receiver<Query>, ListenError> {
    let failed = |source| ListenError { address, source };
    let listener = TcpListener::bind(address).await.map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    info!(address = %bound, "listening on {bound}");
    let (queries, received) = mpsc::channel(MAX_CONNECTIONS);
    tokio::spawn(async move {
        let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(permit) = Arc::clone(&room).acquire_owned().await {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    let conversation = timeout(CONNECTION_LIFETIME, converse(stream, peer, queries.clone()));
                    tokio::spawn(async move { (conversation.await, permit) });
                }
                // Out of descriptors, most likely: trying again at once would spin.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    });
    Ok(received)
}

async fn converse(stream: TcpStream, peer: SocketAddr, queries: mpsc::Sender<Query>) -> hyper::Result<()> {
    let service = service_fn(|request| {
        let queries = queries.clone();
        async move { Ok::<_, Infallible>(respond(request, peer, queries).await) }
    });
    http1::Builder::new()
        .keep_alive(false)
        .max_buf_size(16 * 1024)
        .serve_connection(TokioIo::new(stream), service)
        .await
}

async fn respond(
    request: Request<Incoming>,
    peer: SocketAddr,
    queries: mpsc::Sender<Query>,
) -> Response<Full<Bytes>> {
    const TEXT: &str = "text/plain; charset=utf-8";
    let text = |status, body: &str| response(status, TEXT, format!("{body}\n"));
    let route = match request.uri().path() {
        _ if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            return text(StatusCode::METHOD_NOT_ALLOWED, "use GET");
        }
        "/healthz" => Route::Health,
        "/readyz" => Route::Ready,
        "/metrics" => Route::Metrics,
        "/status" if peer.ip().to_canonical().is_loopback() => Route::Status,
        "/status" => return text(StatusCode::FORBIDDEN, "/status answers on loopback only"),
        _ => return text(StatusCode::NOT_FOUND, "not found"),
    };
    let (reply, answer) = oneshot::channel();
    // If the loop has ended, the query is dropped and with it `reply`.
    drop(queries.send(Query { route, reply }).await);
    match answer.await {
        Ok(Answer::Ok) => text(StatusCode::OK, "ok"),
        Ok(Answer::NotReady(why)) => text(StatusCode::SERVICE_UNAVAILABLE, &why),
        Ok(Answer::Metrics(body)) => {
            response(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", body)
        }
        Ok(Answer::Json(body)) => response(StatusCode::OK, "application/json", body),
        Ok(Answer::NotFound) => text(StatusCode::NOT_FOUND, "not found"),
        Err(_) => text(StatusCode::SERVICE_UNAVAILABLE, "shutting down"),
    }
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::from(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
