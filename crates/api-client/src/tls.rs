//! The cryptography that rustls works with. Certificates are verified by rustls alone.

use std::sync::Arc;

use rustls::{
    Error, SignatureAlgorithm, SignatureScheme,
    crypto::{CryptoProvider, KeyProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::{Signer, SigningKey},
};

use crate::nist_p521;

/// rustls would offer P-384 first, which costs both ends of a handshake far more than X25519 does.
pub fn crypto_provider() -> CryptoProvider {
    use ring::kx_group::{SECP256R1, SECP384R1, X25519};
    CryptoProvider {
        kx_groups: vec![X25519, SECP256R1, SECP384R1],
        signature_verification_algorithms: nist_p521::beside(base().signature_verification_algorithms),
        key_provider: &Keys,
        ..base()
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small and already linked")]
fn base() -> CryptoProvider {
    ring::default_provider()
}

/// kube takes the provider of the process.
pub fn install() {
    let _already_installed = crypto_provider().install_default();
}

/// Whether a kubeconfig's certificate and key, in PEM, can be used together. An error has the field and its fault.
pub(crate) fn check_pair(certificate: &[u8], key: &[u8]) -> Result<(), (&'static str, &'static str)> {
    let no_certificate = ("client-certificate", "holds no PEM certificate");
    let certificate = CertificateDer::from_pem_slice(certificate).map_err(|_| no_certificate)?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&certificate).map_err(|_| no_certificate)?;
    let key = PrivateKeyDer::from_pem_slice(key).ok().and_then(|key| signing_key(key).ok()).ok_or((
        "client-key",
        "is not a PEM key that can be used; make one of RSA (2,048 to 4,096 bits), P-256, P-384, P-521 or Ed25519",
    ))?;
    match key.public_key().is_none_or(|public| *public == *certificate.public_key().raw) {
        true => Ok(()),
        false => Err(("client-key", "is not the key of client-certificate")),
    }
}

fn signing_key(der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
    nist_p521::signing_key(&der).map_or_else(|| base().key_provider.load_private_key(der), Ok)
}

#[derive(Debug)]
struct Keys;

impl KeyProvider for Keys {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        Ok(Arc::new(WithoutPublicKey(signing_key(der)?)))
    }
}

/// Given the public key, rustls looks for it in the client's certificate, and refuses one of X.509 v1 although
/// only the server has to read it. [`check_pair`] makes that comparison instead.
#[derive(Debug)]
struct WithoutPublicKey(Arc<dyn SigningKey>);

impl SigningKey for WithoutPublicKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        self.0.choose_scheme(offered)
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        self.0.algorithm()
    }
}
