use futures_util::stream;
use serde_json::json;
use tokio::net::{TcpListener, UnixListener};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::ServingStatus;
use tonic_health::server::health_reporter;

use crate::support::{Folder, Web, check};

#[tokio::test]
async fn it_follows_the_health_service_over_tcp_and_a_unix_socket() {
    let (health, service) = health_reporter();
    let folder = Folder::new();
    let socket = folder.at("health.sock");
    let (tcp, unix) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), UnixListener::bind(&socket).unwrap());
    let address = tcp.local_addr().unwrap();
    let unix = stream::poll_fn(move |cx| unix.poll_accept(cx).map_ok(|(stream, _)| stream).map(Some));
    tokio::spawn(Server::builder().serve_with_incoming(service.clone(), TcpIncoming::from(tcp)));
    tokio::spawn(Server::builder().serve_with_incoming(service, unix));
    let probe = || {
        check([
            json!({"grpc": {"port": address.port()}}),
            json!({"grpc": {"address": address, "service": "cache"}}),
            json!({"grpc": {"address": socket, "service": "cache"}}),
            json!({"cri": {"socket": socket}}),
        ])
    };

    let [whole, unknown, _, not_a_runtime] = probe().await;
    whole.passes(&format!("{address} is SERVING"));
    unknown.fails("CallFailed", r#"does not know the service "cache""#);
    not_a_runtime.fails("CallFailed", "does not serve CRI v1");

    health.set_service_status("cache", ServingStatus::NotServing).await;
    probe().await[1..3].iter().for_each(|row| row.fails("NotServing", "is NOT_SERVING"));
    health.set_service_status("cache", ServingStatus::Serving).await;
    probe().await[1..3].iter().for_each(|row| row.passes("cache at "));
}

#[tokio::test]
async fn a_server_that_is_silent_or_speaks_something_else_fails() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let web = Web::default().listen("127.0.0.1:0").await;
    let [silent, web] = check([
        json!({"grpc": {"address": silent.local_addr().unwrap()}, "timeout": "200ms"}),
        json!({"grpc": {"address": web}}),
    ])
    .await;
    silent.fails("Timeout", "did not answer within 200ms");
    web.fails("BadResponse", "gave no gRPC answer");
}
