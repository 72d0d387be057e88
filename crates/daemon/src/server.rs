//! `/healthz`, `/readyz`, `/metrics` and `/status`.
//!
//! The server only passes each request to the program's own loop. So nothing is shared with it, and an
//! answer from `/healthz` proves that the loop turns.

use std::{collections::VecDeque, convert::Infallible, io, net::SocketAddr, time::Duration};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
    task::{JoinHandle, yield_now},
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
    Ok(serve(listener, CONNECTION_LIFETIME))
}

fn serve(listener: TcpListener, lifetime: Duration) -> mpsc::Receiver<Query> {
    let (queries, received) = mpsc::channel(MAX_CONNECTIONS);
    tokio::spawn(async move {
        let mut open: VecDeque<JoinHandle<_>> = VecDeque::new();
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    open.retain(|conversation| !conversation.is_finished());
                    // The oldest gives way, so that idle clients cannot keep kubelet's probe waiting.
                    if open.len() == MAX_CONNECTIONS
                        && let Some(oldest) = open.pop_front()
                    {
                        oldest.abort();
                    }
                    let conversation = converse(stream, peer, queries.clone());
                    open.push_back(tokio::spawn(timeout(lifetime, conversation)));
                    // A request that is already there is read before the next client can push it out.
                    yield_now().await;
                }
                // Out of descriptors, most likely: trying again at once would spin.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
        }
    });
    received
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

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[tokio::test]
    async fn a_probe_is_answered_while_idle_clients_are_still_connected() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, mut queries) = (listener.local_addr().unwrap(), serve(listener, Duration::MAX));
        let mut idle = Vec::new();
        for _ in 0..MAX_CONNECTIONS {
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        let mut probe = TcpStream::connect(address).await.unwrap();
        probe.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await.unwrap();
        timeout(Duration::from_secs(30), queries.recv()).await.unwrap().unwrap().answer(Answer::Ok);
        let mut answer = String::new();
        probe.read_to_string(&mut answer).await.unwrap();
        assert!(answer.contains("200 OK"), "{answer}");

        assert_eq!(idle[0].read(&mut [0]).await.unwrap(), 0, "the oldest is closed");
        idle[1].write_all(b"GET /none HTTP/1.0\r\n\r\n").await.unwrap();
        assert_ne!(idle[1].read(&mut [0]).await.unwrap(), 0, "the others stay");
    }
}
