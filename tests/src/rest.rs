//! Requests by path with JSON bodies, for tests that must say exactly what goes over the wire.

use http::{Method, Request, header};
use serde_json::Value;

/// An API client for one identity. Errors are the server's own, for tests to inspect.
#[derive(Clone)]
pub struct Rest(pub kube::Client);

impl Rest {
    pub async fn get(&self, path: &str) -> kube::Result<Value> {
        self.send(Method::GET, path, "application/json", None).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> kube::Result<Value> {
        self.send(Method::POST, path, "application/json", Some(body)).await
    }

    pub async fn delete(&self, path: &str) -> kube::Result<Value> {
        self.send(Method::DELETE, path, "application/json", None).await
    }

    pub async fn merge_patch(&self, path: &str, patch: &Value) -> kube::Result<Value> {
        self.send(Method::PATCH, path, "application/merge-patch+json", Some(patch)).await
    }

    pub async fn strategic_patch(&self, path: &str, patch: &Value) -> kube::Result<Value> {
        self.send(Method::PATCH, path, "application/strategic-merge-patch+json", Some(patch)).await
    }

    pub async fn json_patch(&self, path: &str, patch: &Value) -> kube::Result<Value> {
        self.send(Method::PATCH, path, "application/json-patch+json", Some(patch)).await
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        kind: &str,
        body: Option<&Value>,
    ) -> kube::Result<Value> {
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, kind);
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        self.0.request(request.body(body).unwrap()).await
    }
}

/// Whether the server answered with this HTTP status.
pub(crate) fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}
