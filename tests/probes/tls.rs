use std::sync::Arc;

use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertifiedIssuer, IsCa, KeyPair, date_time_ymd,
};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tonic::transport::{Server, server::TcpIncoming};

use crate::support::{Folder, Web, check_in};

fn acceptor(certificate: &Certificate, key: &KeyPair) -> TlsAcceptor {
    let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
    #[expect(deprecated, reason = "the workspace links one crypto provider, so there is nothing to choose")]
    let config =
        ServerConfig::builder().with_no_client_auth().with_single_cert(vec![certificate.der().clone()], key);
    TlsAcceptor::from(Arc::new(config.unwrap()))
}

/// Makes probes of a new HTTPS server, with more `http` fields.
async fn server(certificate: &Certificate, key: &KeyPair) -> impl Fn(Value) -> Value + use<> {
    let acceptor = acceptor(certificate, key);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/200", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let accepted = acceptor.accept(stream);
            tokio::spawn(async { Web::default().serve(accepted.await?).await });
        }
    });
    move |mut fields| {
        fields["url"] = json!(url);
        json!({"http": fields})
    }
}

fn authority(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    params
}

#[tokio::test]
async fn a_certificate_is_checked_against_the_ca_file_or_the_hosts_bundle_unless_told_not_to() {
    let issuer = |name| CertifiedIssuer::self_signed(authority(name), KeyPair::generate().unwrap()).unwrap();
    let (ours, other, key) = (issuer("ours"), issuer("other"), KeyPair::generate().unwrap());
    let certificate =
        CertificateParams::new(["app.test".to_owned()]).unwrap().signed_by(&key, &ours).unwrap();
    let get = server(&certificate, &key).await;
    let root = Folder::new();
    root.write("ours.pem", ours.pem());
    root.write("other.pem", other.pem());
    root.write("empty.pem", "");
    root.write("etc/pki/tls/certs/ca-bundle.crt", other.pem() + &ours.pem());

    let [trusted, by_host, unverified, stranger, misnamed, missing, empty] = check_in(
        &root,
        [
            get(json!({"caFile": "/ours.pem", "serverName": "app.test"})),
            get(json!({"serverName": "app.test"})),
            get(json!({"insecureSkipVerify": true})),
            get(json!({"caFile": "/other.pem", "serverName": "app.test"})),
            get(json!({"caFile": "/ours.pem"})),
            get(json!({"caFile": "/missing.pem"})),
            get(json!({"caFile": "/empty.pem"})),
        ],
    )
    .await;
    trusted.passes("https://127.0.0.1");
    by_host.passes("200");
    unverified.passes("200");
    stranger.fails("TLSFailed", "set caFile or insecureSkipVerify");
    misnamed.fails("TLSFailed", "app.test");
    missing.cannot_tell("Unreadable", "/missing.pem");
    empty.cannot_tell("NoAuthority", "holds no PEM certificate");
}

#[tokio::test]
async fn a_self_signed_certificate_can_be_its_own_ca_file_while_it_is_valid() {
    let key = KeyPair::generate().unwrap();
    let mut lapsed = authority("127.0.0.1");
    lapsed.not_after = date_time_ymd(2020, 1, 1);
    let [current, lapsed] = [authority("127.0.0.1"), lapsed].map(|params| params.self_signed(&key).unwrap());
    let root = Folder::new();
    root.write("current.pem", current.pem());
    root.write("lapsed.pem", lapsed.pem());
    let (get_current, get_lapsed) = (server(&current, &key).await, server(&lapsed, &key).await);

    let [own, misnamed, another, expired] = check_in(
        &root,
        [
            get_current(json!({"caFile": "/current.pem"})),
            get_current(json!({"caFile": "/current.pem", "serverName": "else.test"})),
            get_current(json!({"caFile": "/lapsed.pem"})),
            get_lapsed(json!({"caFile": "/lapsed.pem"})),
        ],
    )
    .await;
    own.passes("200");
    misnamed.fails("TLSFailed", "else.test");
    another.fails("TLSFailed", "not from a trusted authority");
    expired.fails("TLSFailed", "expired");
}

#[tokio::test]
async fn http_and_grpc_show_a_client_certificate_to_a_server_that_wants_one() {
    let issuer = CertifiedIssuer::self_signed(authority("ours"), KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let certificate =
        CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &issuer).unwrap();
    let root = Folder::new();
    root.write("ca.pem", issuer.pem());
    root.write("own.pem", certificate.pem() + &key.serialize_pem());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(issuer.der().clone()).unwrap();
    let provider = Arc::new(daemon::tls::crypto_provider());
    let clients = rustls::server::WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
    let config = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let config = config.with_client_cert_verifier(clients.build().unwrap());
    let mut config = config
        .with_single_cert(vec![certificate.der().clone()], key.serialize_der().try_into().unwrap())
        .unwrap();
    config.alpn_protocols.push(b"h2".into());
    let (acceptor, listener) =
        (TlsAcceptor::from(Arc::new(config)), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let (plain, (_health, service)) =
        (TcpListener::bind("127.0.0.1:0").await.unwrap(), tonic_health::server::health_reporter());
    let (address, backend) = (listener.local_addr().unwrap(), plain.local_addr().unwrap());
    tokio::spawn(Server::builder().serve_with_incoming(service, TcpIncoming::from(plain)));
    let serve = async move |accepted: tokio_rustls::Accept<TcpStream>| {
        let mut stream = accepted.await?;
        match stream.get_ref().1.alpn_protocol() {
            Some(_) => tokio::io::copy_bidirectional(&mut stream, &mut TcpStream::connect(backend).await?)
                .await
                .map(drop),
            None => Web::default().serve(stream).await,
        }
    };
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let accepted = acceptor.accept(stream);
            tokio::spawn(async move { serve(accepted).await });
        }
    });
    let url = format!("https://{address}/200");
    let [http, grpc, anonymous, keyless, untrusted] = check_in(
        &root,
        [
            json!({"http": {"url": url, "caFile": "/ca.pem", "certFile": "/own.pem", "keyFile": "/own.pem"}}),
            json!({"grpc": {"address": address, "caFile": "/ca.pem", "certFile": "/own.pem", "keyFile": "/own.pem"}}),
            json!({"http": {"url": url, "caFile": "/ca.pem"}}),
            json!({"http": {"url": url, "caFile": "/ca.pem", "certFile": "/own.pem", "keyFile": "/ca.pem"}}),
            json!({"grpc": {"address": address, "tls": true}}),
        ],
    )
    .await;
    http.passes("200");
    grpc.passes("is SERVING");
    anonymous.fails("BadResponse", "");
    keyless.cannot_tell("NoIdentity", "/ca.pem holds no PEM key");
    untrusted.cannot_tell("NoAuthority", "set caFile");
}

/// A probe of a server that sends `reply` and then closes the socket under TLS, as Python's does.
async fn closes_abruptly(reply: &'static str) -> Value {
    let key = KeyPair::generate().unwrap();
    let acceptor = acceptor(&authority("127.0.0.1").self_signed(&key).unwrap(), &key);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut stream = BufReader::new(acceptor.accept(listener.accept().await?.0).await?);
        while stream.read_line(&mut String::new()).await? > "\r\n".len() {}
        stream.write_all(reply.as_bytes()).await?;
        stream.flush().await
    });
    json!({"http": {"url": url, "insecureSkipVerify": true, "body": {"contains": "warm"}}})
}

#[tokio::test]
async fn a_body_needs_no_close_notify_but_must_be_whole() {
    let [until_close, with_length, short, unfinished, silent] = check_in(
        &Folder::new(),
        [
            closes_abruptly("HTTP/1.0 200 OK\r\n\r\nwarm").await,
            closes_abruptly("HTTP/1.0 200 OK\r\ncontent-length: 4\r\n\r\nwarm").await,
            closes_abruptly("HTTP/1.0 200 OK\r\ncontent-length: 9\r\n\r\nwarm").await,
            closes_abruptly("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n4\r\nwarm\r\n").await,
            closes_abruptly("").await,
        ],
    )
    .await;
    until_close.passes("200");
    with_length.passes("200");
    for row in [short, unfinished, silent] {
        row.fails("BadResponse", "gave no complete HTTP answer");
    }
}
