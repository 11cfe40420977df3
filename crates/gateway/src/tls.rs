//! TLS from clients, and to targets.

use std::io;
use std::sync::Arc;

use model::network::plan::CertificatePlan;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

#[derive(Clone)]
pub struct Served {
    pub plan: CertificatePlan,
    pub config: Arc<ServerConfig>,
}

impl Served {
    /// The server has checked it already.
    pub fn new(plan: &CertificatePlan) -> Option<Self> {
        let chain =
            CertificateDer::pem_slice_iter(plan.chain.as_bytes()).map_while(Result::ok).collect();
        let key = PrivateKeyDer::from_pem_slice(plan.key.as_bytes()).ok()?;
        let builder = ServerConfig::builder_with_provider(aws::tls::provider())
            .with_safe_default_protocol_versions()
            .ok()?;
        let mut config = builder.with_no_client_auth().with_single_cert(chain, key).ok()?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Some(Self { plan: plan.clone(), config: Arc::new(config) })
    }

    pub fn is_for(&self, host: &str) -> bool {
        let parent = host.split_once('.').map(|(_, parent)| parent);
        self.plan
            .names
            .iter()
            .any(|name| name == host || (parent.is_some() && name.strip_prefix("*.") == parent))
    }
}

pub async fn connect(stream: TcpStream, is_http2: bool) -> io::Result<TlsStream<TcpStream>> {
    let builder = ClientConfig::builder_with_provider(aws::tls::provider())
        .with_safe_default_protocol_versions();
    let builder = builder
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Anyone));
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols.extend(is_http2.then(|| b"h2".to_vec()));
    TlsConnector::from(Arc::new(config)).connect(stream.peer_addr()?.ip().into(), stream).await
}

/// As in ELB, a target's certificate is not checked: most are self-signed.
#[derive(Debug)]
struct Anyone;

impl ServerCertVerifier for Anyone {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        aws::tls::provider().signature_verification_algorithms.supported_schemes()
    }
}
