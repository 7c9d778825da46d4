//! A certificate authority, whose files last as long as it does. The benchmarks use this too.

use std::path::PathBuf;

use hyper_rustls::HttpsConnectorBuilder;
use hyper_rustls::builderstates::WantsProtocols1;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

pub struct Authority {
    pub ca_file: PathBuf,
    issuer: Issuer<'static, KeyPair>,
    folder: TempDir,
}

/// Of the kind that the manual's command makes. The default, P-384, takes ten times as long over a handshake.
fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).expect("a key")
}

impl Authority {
    pub fn new() -> Self {
        let (mut params, key) = (CertificateParams::default(), new_key());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let pem = params.self_signed(&key).expect("a certificate").pem();
        let folder = TempDir::new().expect("a temporary folder");
        let authority = Self { ca_file: PathBuf::new(), issuer: Issuer::new(params, key), folder };
        Self { ca_file: authority.write("ca.pem", pem), ..authority }
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, contents).expect("a temporary file");
        path
    }

    /// For a client who trusts this authority alone.
    #[allow(deprecated, reason = "only one provider is built in")]
    pub fn connector(&self) -> HttpsConnectorBuilder<WantsProtocols1> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(&self.ca_file).expect("a PEM file")).expect("an authority");
        let tls = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
        HttpsConnectorBuilder::new().with_tls_config(tls).https_only()
    }

    /// The files of a certificate for this name or address, and of its key.
    pub fn issue(&self, name: &str) -> (PathBuf, PathBuf) {
        let (params, key) = (CertificateParams::new([name.to_owned()]).expect("a name"), new_key());
        let certificate = params.signed_by(&key, &self.issuer).expect("a certificate");
        (self.write(&format!("{name}.pem"), certificate.pem()), self.write(&format!("{name}.key"), key.serialize_pem()))
    }
}
