//! The installation's own certificate authority. Hosts pin it, so it lasts, and only its servers'
//! certificates are renewed.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use aws::tls::Pin;
use model::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use crate::files;

pub const CERTIFICATE: &str = "ca.pem";
const KEY: &str = "ca-key.pem";
const LIFE: Duration = Duration::from_hours(30 * 24);
/// For a client whose clock is behind.
const HEAD_START: Duration = Duration::from_hours(24);

type Result<T> = std::result::Result<T, Box<dyn Error>>;

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    certificate: CertificateDer<'static>,
}

impl Authority {
    pub fn open(directory: &Path) -> Result<Self> {
        let (certificate, key) = (directory.join(CERTIFICATE), directory.join(KEY));
        if !certificate.try_exists()? {
            let pair = KeyPair::generate()?;
            files::replace(&key, &pair.serialize_pem())?;
            files::replace(&certificate, &own_params(&pair).self_signed(&pair)?.pem())?;
        }
        let unreadable = |error: io::Error| format!("cannot read {}: {error}", key.display());
        let pair = KeyPair::from_pem(&fs::read_to_string(&key).map_err(unreadable)?)?;
        let certificate = aws::tls::read_certificates(&certificate)?.remove(0);
        let public = pair.public_key_raw();
        if !certificate.windows(public.len()).any(|part| part == public) {
            return Err(format!("{KEY} is not the key of {CERTIFICATE}").into());
        }
        Ok(Self { issuer: Issuer::new(own_params(&pair), pair), certificate })
    }

    pub fn pin(&self) -> Pin {
        Pin::of(&self.certificate)
    }

    /// With our own certificate after it, which is how a host with a pin gets that.
    pub fn issue(&self, names: &BTreeSet<String>, now: Timestamp) -> Result<CertifiedKey> {
        let mut params = CertificateParams::new(Vec::from_iter(names.iter().cloned()))?;
        params.distinguished_name = named("Homeport server");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.use_authority_key_identifier_extension = true;
        let date = |at: Timestamp| rcgen::date_time_ymd(1970, 1, 1) + (at - Timestamp(0));
        (params.not_before, params.not_after) = (date(now - HEAD_START), date(now + LIFE));
        let pair = KeyPair::generate()?;
        let chain = vec![params.signed_by(&pair, &self.issuer)?.into(), self.certificate.clone()];
        let key = PrivateKeyDer::Pkcs8(pair.serialize_der().into());
        Ok(CertifiedKey::from_der(chain, key, &aws::tls::provider())?)
    }
}

/// They follow from the key, and must never change: they are the issuer's name in what it signs.
fn own_params(pair: &KeyPair) -> CertificateParams {
    let mut params = CertificateParams::default();
    let unique = Pin::of(pair.public_key_raw()).to_string();
    params.distinguished_name = named(&format!("Homeport authority {unique:.10}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

fn named(name: &str) -> DistinguishedName {
    let mut named = DistinguishedName::new();
    named.push(DnType::CommonName, name);
    named
}
