//! What both ends of TLS need. The library and the binary each include this.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::{self, PemObject};
use trimtab_schemas::check::quoted;
use trimtab_schemas::{Error, Result};

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but our etcd and OpenShift clients build it anyway"
)]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Every item of one type, of which there must be some. An error never shows the file's text, which may be a key.
pub(crate) fn items<T: PemObject>(field: &str, path: &Path, what: &str) -> Result<Vec<T>> {
    let invalid = |cause: String| Error::invalid(field, format!("{} {cause}", quoted(&path.to_string_lossy())));
    let bytes = std::fs::read(path).map_err(|error| invalid(format!("cannot be read: {error}")))?;
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    match T::pem_slice_iter(text).collect::<Result<Vec<T>, pem::Error>>() {
        Ok(items) if items.is_empty() => Err(invalid(format!("holds no {what} in PEM form"))),
        Ok(items) => Ok(items),
        Err(_) => Err(invalid("is cut short or damaged".to_owned())),
    }
}

pub(crate) fn certificates(field: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    items(field, path, "certificate")
}
