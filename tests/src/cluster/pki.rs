//! The cluster's certificate authority.

use std::net::IpAddr;

use anyhow::Result;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256, date_time_ymd,
};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
pub struct Credential {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = subject("node-readiness-test-ca", None);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
        Ok(Self(CertifiedIssuer::self_signed(params, new_key()?)?))
    }

    pub fn own(&self) -> Credential {
        Credential { certificate: self.0.pem(), key: self.0.key().serialize_pem() }
    }

    pub fn server(&self, address: IpAddr) -> Result<Credential> {
        let names =
            [&address.to_string(), "127.0.0.1", "localhost", "kubernetes.default.svc"].map(String::from);
        let mut params = subject("kube-apiserver", None);
        params.subject_alt_names = CertificateParams::new(names)?.subject_alt_names;
        self.sign(&params)
    }

    pub fn client(&self, user: &str, group: &str) -> Result<Credential> {
        self.sign(&subject(user, Some(group)))
    }

    /// It expires at the start of the day `end`.
    pub fn client_until(&self, user: &str, group: &str, end: jiff::civil::Date) -> Result<Credential> {
        let mut params = subject(user, Some(group));
        params.not_after =
            rcgen::date_time_ymd(end.year().into(), end.month().try_into()?, end.day().try_into()?);
        self.sign(&params)
    }

    fn sign(&self, params: &CertificateParams) -> Result<Credential> {
        let key = new_key()?;
        Ok(Credential { certificate: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }
}

/// With rcgen's default, P-384, checking the certificate would add a millisecond to every request and to the
/// bench's floors.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn subject(name: &str, organization: Option<&str>) -> CertificateParams {
    let today = Timestamp::now().to_zoned(TimeZone::UTC).date();
    let day = |offset: i64| {
        let date = today + offset.days();
        date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let mut params = CertificateParams::default();
    (params.not_before, params.not_after) = (day(-1), day(365));
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    if let Some(organization) = organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    params
}
