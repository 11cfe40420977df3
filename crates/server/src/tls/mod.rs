//! Which certificate a client is shown. Both kinds are looked at again as clients come.

mod authority;

use std::collections::BTreeSet;
use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use authority::Authority;
use aws::tls::{self, Pin};
use model::Timestamp;
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio_rustls::TlsAcceptor;

use crate::{Fatal, reach};

const LOOK_EVERY: Duration = Duration::from_secs(1);
const RENEW_AFTER: Duration = Duration::from_hours(24);

pub struct TlsSettings {
    /// For our own authority.
    pub directory: PathBuf,
    /// The operator's certificate and its key.
    pub files: Option<(PathBuf, PathBuf)>,
    /// For our own certificate, besides this machine's name and addresses.
    pub names: Vec<String>,
}

pub(crate) struct Tls {
    pub acceptor: TlsAcceptor,
    pub pin: Pin,
    /// A file with the authority that other clients must trust, unless that is the system's affair.
    pub bundle: Option<PathBuf>,
}

impl Tls {
    pub fn open(settings: TlsSettings) -> Result<Self, Fatal> {
        let open = || -> Result<_, Box<dyn Error>> {
            let certificates = Certificates::open(settings, Timestamp::now())?;
            let (pin, bundle) = (certificates.authority.pin(), certificates.bundle());
            let mut config = ServerConfig::builder_with_provider(tls::provider())
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_cert_resolver(Arc::new(Resolver(Mutex::new(certificates))));
            config.alpn_protocols = vec![tls::HTTP.into()];
            Ok(Self { acceptor: Arc::new(config).into(), pin, bundle })
        };
        open().map_err(|cause| Fatal(format!("cannot serve TLS: {cause}")))
    }
}

struct Certificates {
    settings: TlsSettings,
    authority: Authority,
    own: Arc<CertifiedKey>,
    names: BTreeSet<String>,
    issued_at: Timestamp,
    operators: Option<Arc<CertifiedKey>>,
    looked_at: Timestamp,
    complaint: Option<String>,
}

impl Certificates {
    fn open(settings: TlsSettings, now: Timestamp) -> Result<Self, Box<dyn Error>> {
        let operators = settings.files.as_ref().map(|(chain, key)| read(chain, key)).transpose()?;
        let (authority, names) = (Authority::open(&settings.directory)?, names(&settings));
        let own = Arc::new(authority.issue(&names, now)?);
        Ok(Self {
            settings,
            authority,
            own,
            names,
            issued_at: now,
            operators,
            looked_at: now,
            complaint: None,
        })
    }

    fn bundle(&self) -> Option<PathBuf> {
        let path = match self.settings.files.as_ref().zip(self.operators.as_ref()) {
            None => self.settings.directory.join(authority::CERTIFICATE),
            Some(((path, _), given)) => {
                let last = webpki::EndEntityCert::try_from(given.cert.last()?).ok()?;
                (last.issuer() == last.subject()).then(|| path.clone())?
            }
        };
        std::path::absolute(path).ok()
    }

    /// After a failure the old ones stay: the operator's two files are seldom replaced at once.
    fn refresh(&mut self, now: Timestamp) {
        if (self.looked_at..self.looked_at + LOOK_EVERY).contains(&now) {
            return;
        }
        self.looked_at = now;
        let complaint = self.renew(now).and(self.reload()).err().map(|cause| cause.to_string());
        if let Some(cause) = complaint.as_ref().filter(|_| complaint != self.complaint) {
            tracing::warn!("{cause}; the certificate stays as it was");
        }
        self.complaint = complaint;
    }

    fn renew(&mut self, now: Timestamp) -> Result<(), Box<dyn Error>> {
        let names = names(&self.settings);
        if names != self.names || !(self.issued_at..self.issued_at + RENEW_AFTER).contains(&now) {
            self.own = Arc::new(self.authority.issue(&names, now)?);
            (self.names, self.issued_at) = (names, now);
        }
        Ok(())
    }

    fn reload(&mut self) -> Result<(), Box<dyn Error>> {
        let Some((chain, key)) = &self.settings.files else { return Ok(()) };
        let fresh = read(chain, key)?;
        if self.operators.replace(fresh.clone()).is_some_and(|old| old.cert != fresh.cert) {
            tracing::info!("serving the new certificate in {}", chain.display());
        }
        Ok(())
    }
}

fn read(chain: &Path, key: &Path) -> Result<Arc<CertifiedKey>, String> {
    let (certificates, shown) = (tls::read_certificates(chain)?, key.display());
    let secret = PrivateKeyDer::from_pem_file(key)
        .map_err(|error| format!("cannot read a private key from {shown}: {error}"))?;
    let pair = CertifiedKey::from_der(certificates, secret, &tls::provider());
    pair.map(Arc::new)
        .map_err(|error| format!("{shown} is not the key of {}: {error}", chain.display()))
}

fn names(settings: &TlsSettings) -> BTreeSet<String> {
    let host = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
    let usual = ["localhost", "127.0.0.1", "::1", &host].map(str::to_owned);
    let addresses = reach::interfaces().into_iter().map(|each| each.ip().to_string());
    usual
        .into_iter()
        .filter(|name| name.is_ascii())
        .chain(addresses)
        .chain(settings.names.clone())
        .collect()
}

struct Resolver(Mutex<Certificates>);

impl std::fmt::Debug for Resolver {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Resolver")
    }
}

impl ResolvesServerCert for Resolver {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.refresh(Timestamp::now());
        let has_pin = hello.alpn().is_some_and(|mut offered| offered.any(|it| it == tls::PINNED));
        Some(all.operators.as_ref().filter(|_| !has_pin).unwrap_or(&all.own).clone())
    }
}

#[test]
fn our_certificate_is_renewed_daily_under_the_same_authority() {
    let directory = tempfile::tempdir().unwrap();
    let open = |now| {
        let settings =
            TlsSettings { directory: directory.path().into(), files: None, names: Vec::new() };
        Certificates::open(settings, now).unwrap()
    };
    let now = Timestamp::now();
    let mut certificates = open(now);
    let first = certificates.own.cert.clone();
    certificates.refresh(now + RENEW_AFTER);
    assert_ne!(certificates.own.cert[0], first[0]);
    assert_eq!([&certificates.own.cert[1], &open(now).own.cert[1]], [&first[1]; 2]);
}
