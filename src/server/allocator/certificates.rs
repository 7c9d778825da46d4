//! Which client certificates stand in for a token at the allocator.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, RootCertStore, SignatureScheme};

use crate::{Error, Result, crypto};

/// The certificates of one file.
#[derive(Clone)]
pub struct ClientAuthorities(pub(super) Arc<dyn ClientCertVerifier>);

/// Reads a PEM file, which `field` names.
pub fn client_authorities(field: &str, path: &Path) -> Result<ClientAuthorities> {
    let (listed, mut roots) = (crypto::certificates(field, path)?, RootCertStore::empty());
    let unusable = |cause: &dyn std::fmt::Display| Error::invalid(field, format!("cannot be used: {cause}"));
    listed.iter().try_for_each(|certificate| roots.add(certificate.clone())).map_err(|error| unusable(&error))?;
    let by_issuer = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto::provider()).build();
    Ok(ClientAuthorities(Arc::new(Verifier { by_issuer: by_issuer.map_err(|error| unusable(&error))?, listed })))
}

/// Takes a certificate that one in the file has signed, or that is in the file itself. Agones's users commonly list a
/// client's own self-signed certificate, which is marked as an authority's and so would otherwise be refused.
#[derive(Debug)]
struct Verifier {
    by_issuer: Arc<dyn ClientCertVerifier>,
    listed: Vec<CertificateDer<'static>>,
}

type Verified<T> = Result<T, rustls::Error>;

impl ClientCertVerifier for Verifier {
    /// A client may bring a token instead.
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    /// Naming none lets a client send whichever certificate it has.
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Verified<ClientCertVerified> {
        match self.by_issuer.verify_client_cert(own, chain, now) {
            // Its dates are checked before either of these is found.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_) | CertificateError::UnknownIssuer)) => {
                self.listed
                    .contains(own)
                    .then(ClientCertVerified::assertion)
                    .ok_or(CertificateError::UnknownIssuer.into())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.by_issuer.verify_tls12_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        self.by_issuer.verify_tls13_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.by_issuer.supported_verify_schemes()
    }
}
