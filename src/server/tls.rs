//! The server's certificate and key, which can be replaced while it serves.

use std::io;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::PrivateKeyDer;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{ClientHello, ResolvesServerCert, WebPkiClientVerifier};
use rustls::sign::CertifiedKey;
use rustls::{NamedGroup, ServerConfig};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use trimtab_schemas::words::OLD_CERTIFICATE;

use crate::{Error, Result, crypto};

pub type Identity = Arc<CertifiedKey>;

/// Reads PEM files, each given with the flag to blame. They may be one file.
pub fn identity((cert_flag, cert_file): (&str, &Path), (key_flag, key_file): (&str, &Path)) -> Result<Identity> {
    let chain = crypto::certificates(cert_flag, cert_file)?;
    let key = crypto::items::<PrivateKeyDer>(key_flag, key_file, "private key")?.swap_remove(0);
    CertifiedKey::from_der(chain, key, &crypto::provider()).map(Arc::new).map_err(|error| match error {
        rustls::Error::InconsistentKeys(_) => Error::invalid(key_flag, "is not the key of the first certificate"),
        rustls::Error::InvalidCertificate(cause) if cause.to_string().contains("UnsupportedCertVersion") => {
            Error::invalid(cert_flag, OLD_CERTIFICATE)
        }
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
///
/// rustls would exchange keys on P-384 with any client that can, at several times the cost of X25519. All of a site's cells
/// shake hands at once when their daemon goes, so the other curves are only for a client that lacks X25519.
#[derive(Clone)]
pub(super) struct Acceptor {
    on_x25519: Arc<ServerConfig>,
    on_any_curve: Arc<ServerConfig>,
}

impl Acceptor {
    pub(super) fn new(identity: watch::Receiver<Identity>, clients: Option<Arc<dyn ClientCertVerifier>>) -> Self {
        let (clients, identity) =
            (clients.unwrap_or_else(WebPkiClientVerifier::no_client_auth), Arc::new(Latest(identity)));
        let config = |is_wanted: fn(NamedGroup) -> bool| {
            let mut provider = Arc::unwrap_or_clone(crypto::provider());
            provider.kx_groups.retain(|group| is_wanted(group.name()));
            let mut config = ServerConfig::builder_with_provider(provider.into())
                .with_safe_default_protocol_versions()
                .expect("ring has the default versions")
                .with_client_cert_verifier(clients.clone())
                .with_cert_resolver(identity.clone());
            config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
            Arc::new(config)
        };
        Self { on_x25519: config(|group| group == NamedGroup::X25519), on_any_curve: config(|_| true) }
    }

    pub(super) async fn accept(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let start = LazyConfigAcceptor::new(Default::default(), stream).await?;
        let has_x25519 = start.client_hello().named_groups().is_some_and(|all| all.contains(&NamedGroup::X25519));
        start.into_stream(if has_x25519 { &self.on_x25519 } else { &self.on_any_curve }.clone()).await
    }
}
