//! Whom a client takes for its server.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// Offered in ALPN by a client with a pin. It is then shown the server's own authority, and not
/// the operator's certificate, which may change.
pub const PINNED: &[u8] = b"homeport-pinned";
pub const NOT_PINNED: &str = "its authority is not the one that is pinned";
pub const HTTP: &[u8] = b"http/1.1";

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Trust {
    #[default]
    System,
    /// `AWS_CA_BUNDLE`.
    Bundle(PathBuf),
    Pinned(Pin),
}

/// The SHA-256 of an authority's certificate.
#[derive(Clone, Copy, Debug, PartialEq, SerializeDisplay, DeserializeFromStr)]
pub struct Pin([u8; 32]);

impl Pin {
    pub fn of(certificate: &[u8]) -> Self {
        Self(digest(&SHA256, certificate).as_ref().try_into().unwrap_or_default())
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64.encode(self.0))
    }
}

impl FromStr for Pin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = BASE64.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("the pin is not a SHA-256")
    }
}

/// The one place where the cryptography is chosen.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but needs no cmake")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// One or more, from a PEM file.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if !found.is_empty() => Ok(found),
        Ok(_) => Err(format!("{} has no PEM certificate", path.display())),
        Err(error) => Err(format!("cannot read {}: {error}", path.display())),
    }
}

impl Trust {
    /// With `is_used` false it trusts nobody, and reads nothing.
    pub(crate) fn config(&self, is_used: bool) -> Result<ClientConfig, String> {
        let (known, pin) = match self {
            _ if !is_used => (Vec::new(), None),
            Self::System => (rustls_native_certs::load_native_certs().certs, None),
            Self::Bundle(path) => {
                (read_certificates(path).map_err(|why| format!("AWS_CA_BUNDLE: {why}"))?, None)
            }
            Self::Pinned(pin) => (Vec::new(), Some(*pin)),
        };
        // A pinned authority signs for its own servers alone, so any address of theirs will do.
        let check = if pin.is_some() { Check::Authority } else { Check::Name };
        let mut config = checking(check, known, pin)?;
        config.alpn_protocols =
            pin.map(|_| PINNED).into_iter().chain([HTTP]).map(Vec::from).collect();
        Ok(config)
    }
}

/// How much of a certificate is checked. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    /// The connection is private, but may be to anybody.
    Nothing,
    Authority,
    Name,
}

/// For a server that is not ours. With no `bundle`, the authorities are the system's.
pub fn config(check: Check, bundle: Option<&Path>) -> Result<ClientConfig, String> {
    let known = match bundle {
        _ if check == Check::Nothing => Vec::new(),
        Some(path) => read_certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    checking(check, known, None)
}

/// With the system's authorities, and those of a bundle besides.
pub fn config_with_system(bundle: Option<&Path>) -> Result<ClientConfig, String> {
    let own = bundle.map(read_certificates).transpose()?.unwrap_or_default();
    checking(Check::Name, [rustls_native_certs::load_native_certs().certs, own].concat(), None)
}

fn checking(
    check: Check,
    known: Vec<CertificateDer<'static>>,
    pin: Option<Pin>,
) -> Result<ClientConfig, String> {
    let verifier =
        Verifier { check, known, pin, algorithms: provider().signature_verification_algorithms };
    Ok(ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .map_err(|error| error.to_string())?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_no_client_auth())
}

#[derive(Debug)]
struct Verifier {
    check: Check,
    known: Vec<CertificateDer<'static>>,
    pin: Option<Pin>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, mut roots) = (ParsedCertificate::try_from(own)?, RootCertStore::empty());
        let pinned = chain.iter().filter(|each| Some(Pin::of(each)) == self.pin);
        roots
            .add_parsable_certificates(self.known.iter().chain(pinned).map(|each| each[..].into()));
        if self.pin.is_some() && roots.is_empty() {
            return Err(Error::General(NOT_PINNED.to_owned()));
        }
        // A certificate that signed itself is often marked as an authority, which webpki refuses.
        if self.check != Check::Nothing && !self.known.contains(own) {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        if self.check == Check::Name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, by, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, by, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
