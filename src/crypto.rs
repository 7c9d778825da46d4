//! What both ends of TLS need. The library and the binary each include this.

use std::path::Path;
use std::sync::Arc;

use rustls::NamedGroup;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::{self, PemObject};
use trimtab_schemas::{Error, Result};

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but our etcd and OpenShift clients build it anyway"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::ring::default_provider();
    // A client sends a share for its first group, and this is the one that a daemon takes.
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    Arc::new(provider)
}

/// Every item of one type, of which there must be some. An error shows neither the text nor the path, since either may be a key.
pub(crate) fn items<T: PemObject>(field: &str, path: &Path, what: &str) -> Result<Vec<T>> {
    let bytes = std::fs::read(path)
        .map_err(|error| Error::invalid(field, format!("names no file that can be read: {error}")))?;
    // What stands between the items is a comment, and may be in any encoding.
    let (Ok(text) | Err(text)) = trimtab_schemas::text::decode_joined(&bytes);
    let cause = match T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<T>, pem::Error>>() {
        Ok(items) if !items.is_empty() => return Ok(items),
        _ if text.contains("ENCRYPTED") => "holds an encrypted key; decrypt it with `openssl pkey`".to_owned(),
        Ok(_) => format!("holds no {what} in PEM form"),
        Err(_) => "is cut short or damaged".to_owned(),
    };
    Err(Error::invalid(field, cause))
}

pub fn certificates(field: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    items(field, path, "certificate")
}
