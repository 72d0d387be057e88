//! TLS for the `http` and `grpc` probes.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};

use daemon::tls::crypto_provider;
use probe_config::tls::Tls;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio::io::{AsyncRead, ReadBuf};

use super::context::Context;
use super::net::Stream;
use super::root::Host;
use crate::probes::outcome::{Problem, cause};

/// Where Debian, Red Hat, SUSE and Alpine keep the authorities that the host trusts.
const BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
const MAX_BUNDLE_BYTES: usize = 4 << 20;

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

/// Speaks TLS on `stream`, to the server `host`. Files are read for each run, to follow their rotation.
pub async fn secure(
    tls: Tls,
    host: &str,
    protocol: Option<&[u8]>,
    stream: Box<dyn Stream>,
    cx: &mut Context,
) -> Result<Box<dyn Stream>, Problem> {
    let name = tls.server_name.as_ref().map_or(host, |name| &name.0).to_owned();
    let read = move |host: &Host| {
        let trust =
            if tls.insecure_skip_verify { Trust::Anyone } else { Trust::read(host, tls.ca_file.as_deref())? };
        let files = tls.cert_file.as_deref().zip(tls.key_file.as_deref());
        Ok((trust, files.map(|(certificate, key)| read_identity(host, certificate, key)).transpose()?))
    };
    let (trust, identity) = cx.on_host(read).await?;
    let failed = |why: String| Problem::fail("TLSFailed", format!("TLS with {name} failed: {why}"));
    let builder = rustls::ClientConfig::builder_with_provider(crypto_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| failed(cause(&error)))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(trust));
    let mut config = match identity {
        Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(|error| {
            Problem::unknown("NoIdentity", format!("cannot use `keyFile`: {}", cause(&error)))
        })?,
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols.extend(protocol.map(Vec::from));
    let server = ServerName::try_from(name.clone()).map_err(|error| failed(cause(&error)))?;
    let stream = tokio_rustls::TlsConnector::from(Arc::new(config)).connect(server, stream).await;
    let (reader, writer) = tokio::io::split(stream.map_err(|error| failed(explain(&error)))?);
    Ok(Box::new(tokio::io::join(EndsOnClose(reader), writer)))
}

/// Many servers close without TLS's `close_notify`. That ends the stream as it would without TLS, and HTTP still
/// finds a body that is short of its length or its last chunk.
struct EndsOnClose<R>(R);

impl<R: AsyncRead + Unpin> AsyncRead for EndsOnClose<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut task::Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.0).poll_read(cx, buffer) {
            Poll::Ready(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

fn read_identity(host: &Host, certificate: &Path, key: &Path) -> Result<Identity, Problem> {
    let read = |path| host.read(path, MAX_BUNDLE_BYTES).map_err(|error| host.unreadable(path, &error));
    let lacks = |path: &Path, what: &str| {
        Problem::unknown("NoIdentity", format!("{} holds no PEM {what}", path.display()))
    };
    let chain: Vec<_> = CertificateDer::pem_slice_iter(&read(certificate)?).flatten().collect();
    if chain.is_empty() {
        return Err(lacks(certificate, "certificate"));
    }
    Ok((chain, PrivateKeyDer::from_pem_slice(&read(key)?).map_err(|_| lacks(key, "key"))?))
}

/// Which servers to accept.
#[derive(Debug)]
enum Trust {
    Anyone,
    SignedBy { certificates: Vec<CertificateDer<'static>>, verifier: Arc<WebPkiServerVerifier> },
}

impl Trust {
    /// The authorities in `ca_file`, or else the host's. Blocks.
    fn read(host: &Host, ca_file: Option<&Path>) -> Result<Self, Problem> {
        let unusable = |message: String| Problem::unknown("NoAuthority", message);
        let bundle = || BUNDLES.iter().map(Path::new).find(|path| host.resolve(path).is_ok());
        let path = ca_file
            .or_else(bundle)
            .ok_or_else(|| unusable("the host has no CA bundle; set caFile".into()))?;
        let pem = host.read(path, MAX_BUNDLE_BYTES).map_err(|error| host.unreadable(path, &error))?;
        let certificates: Vec<_> = CertificateDer::pem_slice_iter(&pem).flatten().collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), crypto_provider().into()).build();
        let verifier =
            verifier.map_err(|_| unusable(format!("{} holds no PEM certificate", path.display())))?;
        Ok(Self::SignedBy { certificates, verifier })
    }
}

fn explain(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_))) => {
            "its certificate is not from a trusted authority; set caFile or insecureSkipVerify".into()
        }
        Some(Error::InvalidMessage(_)) => "it does not speak TLS; try http://".into(),
        _ => cause(error),
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        chain: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Self::SignedBy { certificates, verifier } = self else {
            return Ok(ServerCertVerified::assertion());
        };
        match verifier.verify_server_cert(leaf, chain, name, ocsp, now) {
            // `openssl req -x509` marks a self-signed certificate as an authority, which webpki refuses in
            // a server once it has checked the dates. curl and Go accept it if it is the very one trusted.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if certificates.contains(leaf) => {
                rustls::client::verify_server_name(&ParsedCertificate::try_from(leaf)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Anyone => Ok(HandshakeSignatureValid::assertion()),
            Self::SignedBy { verifier, .. } => verifier.verify_tls12_signature(message, leaf, signature),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match self {
            Self::Anyone => Ok(HandshakeSignatureValid::assertion()),
            Self::SignedBy { verifier, .. } => verifier.verify_tls13_signature(message, leaf, signature),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        crypto_provider().signature_verification_algorithms.supported_schemes()
    }
}
