//! Hands rustls the `p521` crate's signatures, which ring lacks. aws-lc has them, but is a second C library to
//! keep in every agent's memory and to build for every laptop.

use std::sync::{Arc, OnceLock};

use p521::{
    SecretKey,
    ecdsa::{self, Signature, VerifyingKey, signature::hazmat::PrehashVerifier},
    pkcs8::DecodePrivateKey,
};
use ring::digest::{self, SHA256, SHA384, SHA512};
use rustls::{
    Error, SignatureAlgorithm, SignatureScheme,
    crypto::WebPkiSupportedAlgorithms,
    pki_types::{
        AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm,
        SubjectPublicKeyInfoDer, alg_id,
    },
    sign::{Signer, SigningKey, public_key_to_spki},
};

const SCHEME: SignatureScheme = SignatureScheme::ECDSA_NISTP521_SHA512;

type Algorithm = &'static dyn SignatureVerificationAlgorithm;

/// TLS pairs the curve with SHA-512, but an authority may sign with any of these.
static WITH_EACH_HASH: [Algorithm; 3] = [
    &Verification(&SHA512, alg_id::ECDSA_SHA512),
    &Verification(&SHA384, alg_id::ECDSA_SHA384),
    &Verification(&SHA256, alg_id::ECDSA_SHA256),
];

pub fn beside(others: WebPkiSupportedAlgorithms) -> WebPkiSupportedAlgorithms {
    static ALL: OnceLock<WebPkiSupportedAlgorithms> = OnceLock::new();
    *ALL.get_or_init(|| WebPkiSupportedAlgorithms {
        all: [others.all, &WITH_EACH_HASH].concat().leak(),
        mapping: [others.mapping, &[(SCHEME, &WITH_EACH_HASH[..1])]].concat().leak(),
    })
}

#[derive(Debug)]
struct Verification(&'static digest::Algorithm, AlgorithmIdentifier);

impl SignatureVerificationAlgorithm for Verification {
    fn verify_signature(&self, key: &[u8], message: &[u8], signature: &[u8]) -> Result<(), InvalidSignature> {
        let key = VerifyingKey::from_sec1_bytes(key).map_err(|_| InvalidSignature)?;
        let signature = Signature::from_der(signature).map_err(|_| InvalidSignature)?;
        key.verify_prehash(digest::digest(self.0, message).as_ref(), &signature).map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.1
    }
}

/// `None` for any other kind of key.
pub fn signing_key(der: &PrivateKeyDer) -> Option<Arc<dyn SigningKey>> {
    let der = der.secret_der();
    let key = SecretKey::from_pkcs8_der(der).ok().or_else(|| SecretKey::from_sec1_der(der).ok())?;
    Some(Arc::new(Key(key.into())))
}

#[derive(Clone, Debug)]
struct Key(ecdsa::SigningKey);

impl SigningKey for Key {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        offered.contains(&SCHEME).then(|| Box::new(self.clone()) as _)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        Some(public_key_to_spki(&alg_id::ECDSA_P521, self.0.verifying_key().to_sec1_point(false)))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signature: Result<Signature, _> = ecdsa::signature::Signer::try_sign(&self.0, message);
        Ok(signature.map_err(|error| Error::General(error.to_string()))?.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SCHEME
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_holds_only_for_its_key_message_and_hash() {
        let [key, other] = [1, 2].map(|byte| Key(ecdsa::SigningKey::from_slice(&[byte; 65]).unwrap()));
        let signature = key.sign(b"message").unwrap();
        let holds = |hash: usize, Key(key): &Key, message: &[u8]| {
            let public = key.verifying_key().to_sec1_point(false);
            WITH_EACH_HASH[hash].verify_signature(public.as_bytes(), message, &signature).is_ok()
        };
        assert!(holds(0, &key, b"message"));
        assert!(!holds(0, &other, b"message") && !holds(0, &key, b"forgery") && !holds(2, &key, b"message"));
    }
}
