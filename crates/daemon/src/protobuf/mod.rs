//! Nodes, read in protobuf.
//!
//! The API server encodes each revision of a Node in protobuf anyway, for kubelet and the scheduler. Asking for
//! JSON makes it encode the Node again, far more slowly, and most of that text would be skipped here. kube reads
//! only JSON, so this layer hands it the few fields of a [`SlimNode`] in that form. docs/internals/performance.md has what
//! that saves.

mod messages;

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use http::{
    HeaderValue, Request, Response,
    header::{ACCEPT, CONTENT_TYPE},
};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use kube::{Api, Client, client::Body};
use rules::SlimNode;
use tokio_util::codec::{Decoder, LengthDelimitedCodec};
use tower::{BoxError, service_fn};

use crate::transport::Reply;

/// A gateway in front of the API server may know only JSON.
pub const PROTOBUF_OR_JSON: &str = "application/vnd.kubernetes.protobuf, application/json";
pub const MEDIA_TYPE: &str = "application/vnd.kubernetes.protobuf";

pub fn nodes(client: Client) -> Api<SlimNode> {
    let namespace = client.default_namespace().to_owned();
    Api::all(Client::new(service_fn(move |request| send(client.clone(), request)), namespace))
}

async fn send(client: Client, mut request: Request<Body>) -> Result<Response<Reply>, BoxError> {
    request.headers_mut().insert(ACCEPT, HeaderValue::from_static(PROTOBUF_OR_JSON));
    in_json(client.send(request).await?.map(|body| body.map_err(cause).boxed_unsync())).await
}

async fn in_json(response: Response<Reply>) -> Result<Response<Reply>, BoxError> {
    let (head, body) = response.into_parts();
    let content_type = head.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let body = match content_type.and_then(|value| value.strip_prefix(MEDIA_TYPE)) {
        None => body,
        Some(parameters) if parameters.contains("stream=watch") => {
            let mut events = Events::default();
            let lines = body.into_data_stream().map(move |chunk| events.feed(&chunk?).map(Frame::data));
            StreamBody::new(lines).boxed_unsync()
        }
        Some(_) => {
            let json = messages::object_as_json(body.collect().await?.to_bytes());
            // If an error's body cannot be decoded, its HTTP status still says what happened.
            let json = if head.status.is_success() { json? } else { json.unwrap_or_default() };
            Full::from(json).map_err(BoxError::from).boxed_unsync()
        }
    };
    Ok(Response::from_parts(head, body))
}

/// The outer client wraps it again.
fn cause(error: kube::Error) -> BoxError {
    match error {
        kube::Error::Service(cause) => cause,
        other => other.into(),
    }
}

/// A watch sends each event after its length, in chunks that may end anywhere.
#[derive(Default)]
pub struct Events {
    codec: LengthDelimitedCodec,
    pending: BytesMut,
}

impl Events {
    /// The events that `chunk` completes, as a line of JSON each.
    pub fn feed(&mut self, chunk: &[u8]) -> Result<Bytes, BoxError> {
        self.pending.extend_from_slice(chunk);
        let mut lines = Vec::new();
        while let Some(event) = self.codec.decode(&mut self.pending)? {
            messages::append_event(event.freeze(), &mut lines)?;
        }
        Ok(lines.into())
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use serde_json::Value;

    use super::*;

    /// The Node `a` was added.
    const EVENT: &[u8] = b"\0\0\0\x22\x0a\x05ADDED\x12\x19\x0a\x17k8s\0\x0a\x0a\x0a\x02v1\x12\x04Node\x12\x05\x0a\x03\x0a\x01a";

    async fn read(status: u16, parameters: &str, body: &[u8]) -> Result<Bytes, BoxError> {
        let bytewise = body.iter().map(|byte| Ok(Frame::data(Bytes::from(vec![*byte]))));
        let body = StreamBody::new(stream::iter(Vec::from_iter(bytewise))).boxed_unsync();
        let response =
            Response::builder().status(status).header(CONTENT_TYPE, [MEDIA_TYPE, parameters].concat());
        Ok(in_json(response.body(body)?).await?.collect().await?.to_bytes())
    }

    #[tokio::test]
    async fn whole_events_become_lines_however_they_are_cut() {
        let stream = [EVENT, EVENT, &EVENT[..9]].concat();
        let text = read(200, "; stream=watch; charset=utf-8", &stream).await.unwrap();
        let events = str::from_utf8(&text).unwrap().lines().map(|line| line.parse::<Value>().unwrap());
        assert_eq!(
            Vec::from_iter(events.map(|event| event["object"]["metadata"]["name"].clone())),
            ["a", "a"]
        );
    }

    #[tokio::test]
    async fn garbage_is_an_error_unless_it_would_hide_a_refusal() {
        assert!(read(200, ";stream=watch", b"\0\0\0\x02\xff\xff").await.is_err());
        let error = read(200, "", b"<html>").await.unwrap_err();
        assert_eq!(error.to_string(), "the reply is not Kubernetes' protobuf");
        assert_eq!(read(403, "", b"<html>").await.unwrap(), "");
    }
}
