//! One unary gRPC call, which is all that the `grpc` and `cri` probes need of a gRPC stack.

use bytes::{BufMut, Bytes};
use futures_util::FutureExt;
use http::header::{CONTENT_TYPE, TE};
use http::{HeaderMap, Request, StatusCode};
use http_body_util::Full;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use percent_encoding::percent_decode;
use probe_config::address::Address;
use probe_config::tls::Tls;
use prost::Message;

use super::context::Context;
use super::net::{Stream, connect, drive, read_body};
use super::tls::secure;
use crate::probes::outcome::{Problem, cause, excerpt};

const MAX_REPLY_BYTES: usize = 1 << 20;
/// A compression flag and a length.
const FRAME_HEADER_BYTES: usize = 5;

pub const NOT_FOUND: u32 = 5;
pub const UNIMPLEMENTED: u32 = 12;

/// Calls `method`. `explain` may put an error code into words of the caller's own.
pub async fn call<Reply: Message + Default>(
    cx: &mut Context,
    address: &Address,
    tls: Option<Tls>,
    method: &str,
    request: Vec<u8>,
    explain: impl Fn(u32) -> Option<String>,
) -> Result<Reply, Problem> {
    let bad = |why: String| Problem::fail("BadResponse", format!("{address} gave no gRPC answer: {why}"));
    let (host, authority) = match address {
        Address::Tcp { host, .. } => (host.as_str(), address.to_string()),
        Address::Unix(_) => ("localhost", "localhost".into()),
    };
    let url = format!("{}://{authority}{method}", if tls.is_some() { "https" } else { "http" });
    let mut stream = connect(address, cx).await?;
    if let Some(tls) = tls {
        stream = Box::pin(secure(tls, host, Some(b"h2"), stream, cx)).await?;
    }
    let (head, body) = exchange(stream, url, request).await.map_err(|error| bad(cause(&*error)))?;
    let code = head.get("grpc-status").and_then(|code| code.to_str().ok()?.parse().ok());
    match code.ok_or_else(|| bad("there is no grpc-status".into()))? {
        0 => {
            let message = body.get(FRAME_HEADER_BYTES..).ok_or_else(|| bad("the reply is empty".into()))?;
            Reply::decode(message).map_err(|error| bad(cause(&error)))
        }
        code => {
            let detail =
                head.get("grpc-message").map(|text| percent_decode(text.as_bytes()).decode_utf8_lossy());
            let generic =
                || format!("answered with gRPC code {code}: {}", excerpt(&detail.unwrap_or_default()));
            Err(Problem::fail("CallFailed", format!("{address} {}", explain(code).unwrap_or_else(generic))))
        }
    }
}

/// The reply's headers and trailers as one map, since an error may come in either, and its body.
async fn exchange(
    stream: Box<dyn Stream>,
    url: String,
    message: Vec<u8>,
) -> Result<(HeaderMap, Vec<u8>), Box<dyn std::error::Error + Send + Sync>> {
    let mut frame = vec![0];
    frame.put_u32(message.len() as u32);
    frame.extend(message);
    let request = Request::post(url)
        .header(CONTENT_TYPE, "application/grpc")
        .header(TE, "trailers")
        .body(Full::new(Bytes::from(frame)))?;
    let (mut sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    let reply = async {
        let (mut head, body) = sender.send_request(request).await?.into_parts();
        if head.status != StatusCode::OK {
            return Err(format!("it answered HTTP {}", head.status).into());
        }
        let (body, trailers) = read_body(body, MAX_REPLY_BYTES).await?;
        head.headers.extend(trailers);
        Ok((head.headers, body))
    };
    // Unboxed, the compiler cannot prove the connection to be `Send`.
    drive(connection.boxed(), reply).await
}
