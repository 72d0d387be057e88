//! One open connection to the API server, with nothing between the driver and the socket.

use std::sync::Arc;

use anyhow::{Result, bail};
use bytes::Bytes;
use daemon::protobuf::PROTOBUF_OR_JSON;
use harness::{Cluster, Identity, PATIENCE};
use http::{Method, Request, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

/// A request, encoded before any clock starts.
pub type Call = Request<Full<Bytes>>;

pub fn get(path: &str) -> Call {
    call(Method::GET, path, "application/json", String::new())
}

pub fn post(path: &str, body: &Value) -> Call {
    call(Method::POST, path, "application/json", body.to_string())
}

/// Strategic, the kind that the API server applies fastest.
pub fn patch(path: &str, body: &Value) -> Call {
    call(Method::PATCH, path, "application/strategic-merge-patch+json", body.to_string())
}

/// Asks for protobuf where there is any, as Kubernetes' own components do: it costs the API server least.
fn call(method: Method, path: &str, content_type: &str, body: String) -> Call {
    let request = Request::builder().method(method).uri(path).header(header::HOST, "localhost");
    let request = request.header(header::ACCEPT, PROTOBUF_OR_JSON);
    request.header(header::CONTENT_TYPE, content_type).body(body.into()).unwrap()
}

pub struct Wire(SendRequest<Full<Bytes>>);

impl Wire {
    /// Connects, and makes one request so that the next pays for no first time.
    pub async fn open(cluster: &Cluster, identity: &Identity) -> Result<Self> {
        let file = Kubeconfig::read_from(&identity.kubeconfig)?;
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
        let tcp = TcpStream::connect(cluster.address()).await?;
        tcp.set_nodelay(true)?;
        let connector = TlsConnector::from(Arc::new(config.rustls_client_config()?));
        let tls = connector.connect(cluster.address().ip().into(), tcp).await?;
        let (sender, connection) = http1::handshake(TokioIo::new(tls)).await?;
        tokio::spawn(connection);
        let mut wire = Self(sender);
        wire.send(get("/version")).await?;
        Ok(wire)
    }

    /// Waits for the whole reply, and reads none of it.
    pub async fn send(&mut self, call: Call) -> Result<()> {
        timeout(PATIENCE, async {
            let mut body = self.stream(call).await?;
            while body.frame().await.transpose()?.is_some() {}
            Ok(())
        })
        .await?
    }

    pub async fn stream(&mut self, call: Call) -> Result<Incoming> {
        self.0.ready().await?;
        let (head, body) = self.0.send_request(call).await?.into_parts();
        if !head.status.is_success() {
            let reason = body.collect().await?.to_bytes();
            bail!("the API server answered {}: {}", head.status, String::from_utf8_lossy(&reason));
        }
        Ok(body)
    }
}
