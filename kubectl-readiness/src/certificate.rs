//! The X.509 side of an agent's identity.

use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use pem::{EncodeConfig, LineEnding, Pem};
use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair, PKCS_ECDSA_P256_SHA256, PublicKeyData};
use x509_parser::prelude::{AttributeTypeAndValue, FromDer, X509Certificate, X509CertificationRequest};

pub const AGENT_GROUP: &str = "node-readiness:agents";
const AGENT_USER: &str = "node-readiness:agent:";

pub fn agent_user(node: &str) -> String {
    format!("{AGENT_USER}{node}")
}

pub fn is_agent_user(user: &str) -> bool {
    user.starts_with(AGENT_USER)
}

/// A certificate signing request that asks for one agent's identity and nothing more.
pub struct Request {
    pub pem: String,
    pub public_key: Vec<u8>,
    /// The private key, unless it stayed on the node.
    pub key: Option<String>,
}

impl Request {
    pub fn generate(user: &str) -> Result<Self> {
        // The curve that kubelet uses. rcgen's default, P-384, is far dearer for the API server to check.
        let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?;
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, AGENT_GROUP);
        params.distinguished_name.push(DnType::CommonName, user);
        let pem = params.serialize_request(&key)?.pem()?;
        Ok(Self { pem, public_key: key.subject_public_key_info(), key: Some(key.serialize_pem()) })
    }

    /// The file comes from a node and is approved with an admin's rights, so its subject must be exact.
    pub fn read(path: &Path, user: &str) -> Result<Self> {
        let blocks = pem::parse_many(fs::read(path)?)?;
        let block = blocks.iter().find(|block| block.tag().ends_with("CERTIFICATE REQUEST"));
        let der =
            block.context("no PEM certificate request in it; make one with `openssl req -new`")?.contents();
        let (_, request) = X509CertificationRequest::from_der(der).context("not a certificate request")?;
        let info = &request.certification_request_info;
        let subject = &info.subject;
        ensure!(
            subject.iter_attributes().count() == 2
                && first(subject.iter_common_name()) == Some(user)
                && first(subject.iter_organization()) == Some(AGENT_GROUP),
            "its subject is \"{subject}\", and must be exactly /O={AGENT_GROUP}/CN={user}"
        );
        ensure!(
            info.attributes().is_empty(),
            "it asks for extensions or has other attributes, and must have only a subject"
        );
        // Only the block that was checked goes to the signer.
        let pem = encode("CERTIFICATE REQUEST", der.to_vec());
        Ok(Self { pem, public_key: info.subject_pki.raw.to_vec(), key: None })
    }
}

pub struct Certificate {
    pub user: String,
    pub public_key: Vec<u8>,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Certificate {
    pub fn parse(pem: &[u8]) -> Option<Self> {
        let block = pem::parse(pem).ok()?;
        let (_, certificate) = X509Certificate::from_der(block.contents()).ok()?;
        let validity = certificate.validity();
        Some(Self {
            user: first(certificate.subject().iter_common_name())?.to_owned(),
            public_key: certificate.public_key().raw.to_vec(),
            not_before: Timestamp::from_second(validity.not_before.timestamp()).ok()?,
            not_after: Timestamp::from_second(validity.not_after.timestamp()).ok()?,
        })
    }
}

pub fn public_key_of(private_key: &[u8]) -> Option<Vec<u8>> {
    Some(KeyPair::from_pem(str::from_utf8(private_key).ok()?).ok()?.subject_public_key_info())
}

/// The certificates of a PEM file, without any key that lies beside them.
pub fn read_bundle(path: &Path) -> Result<Vec<Vec<u8>>> {
    let blocks = pem::parse_many(fs::read(path)?)?.into_iter();
    let certificates: Vec<_> =
        blocks.filter(|block| block.tag() == "CERTIFICATE").map(Pem::into_contents).collect();
    ensure!(!certificates.is_empty(), "no PEM certificate in it");
    Ok(certificates)
}

pub fn bundle(certificates: Vec<Vec<u8>>) -> String {
    certificates.into_iter().map(|der| encode("CERTIFICATE", der)).collect()
}

fn encode(tag: &str, der: Vec<u8>) -> String {
    pem::encode_config(&Pem::new(tag, der), EncodeConfig::new().set_line_ending(LineEnding::LF))
}

fn first<'a, 'der: 'a>(mut values: impl Iterator<Item = &'a AttributeTypeAndValue<'der>>) -> Option<&'a str> {
    values.next()?.as_str().ok()
}
