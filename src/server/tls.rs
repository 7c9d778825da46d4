//! The server's certificate and key.

use std::path::Path;

use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use trimtab::{Error, Result};

use crate::crypto;

/// TLS 1.2 and 1.3, from PEM files. They may be one file.
pub fn config(cert_file: &Path, key_file: &Path) -> Result<ServerConfig> {
    let chain = crypto::certificates("tls-cert", cert_file)?;
    let key = crypto::items::<PrivateKeyDer>("tls-key", key_file, "private key")?.swap_remove(0);
    ServerConfig::builder_with_provider(crypto::provider())
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => Error::invalid("tls-key", "is not the key of the first certificate"),
            rustls::Error::InvalidCertificate(cause) => Error::invalid("tls-cert", format!("cannot be used: {cause}")),
            _ => Error::invalid("tls-key", "must be RSA of 2,048 to 4,096 bits, P-256, P-384 or Ed25519"),
        })
}
