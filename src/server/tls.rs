//! The server's certificate and key, which can be replaced while it serves.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::{Error, Result, crypto};

pub type Identity = Arc<CertifiedKey>;

/// Reads PEM files, each given with the flag to blame. They may be one file.
pub fn identity((cert_flag, cert_file): (&str, &Path), (key_flag, key_file): (&str, &Path)) -> Result<Identity> {
    let chain = crypto::certificates(cert_flag, cert_file)?;
    let key = crypto::items::<PrivateKeyDer>(key_flag, key_file, "private key")?.swap_remove(0);
    CertifiedKey::from_der(chain, key, &crypto::provider()).map(Arc::new).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => Error::invalid(key_flag, "is not the key of the first certificate"),
        rustls::Error::InvalidCertificate(cause) => Error::invalid(cert_flag, format!("cannot be used: {cause}")),
        _ => Error::invalid(key_flag, "must be RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519"),
    })
}

#[derive(Debug)]
struct Latest(watch::Receiver<Identity>);

impl ResolvesServerCert for Latest {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Identity> {
        Some(self.0.borrow().clone())
    }
}

/// TLS 1.2 and 1.3, for HTTP/2 and HTTP/1.1.
pub(super) fn acceptor(
    identity: watch::Receiver<Identity>,
    clients: Option<Arc<dyn ClientCertVerifier>>,
) -> TlsAcceptor {
    let mut config = ServerConfig::builder_with_provider(crypto::provider())
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .with_client_cert_verifier(clients.unwrap_or_else(WebPkiClientVerifier::no_client_auth))
        .with_cert_resolver(Arc::new(Latest(identity)));
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    Arc::new(config).into()
}
