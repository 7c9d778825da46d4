//! A certificate authority, whose files last as long as it does. The benchmarks use this too.

use std::path::PathBuf;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tempfile::TempDir;

pub struct Authority {
    pub ca_file: PathBuf,
    issuer: Issuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().expect("a key"));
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

    /// The files of a certificate for this name or address, and of its key.
    pub fn issue(&self, name: &str) -> (PathBuf, PathBuf) {
        let (params, key) =
            (CertificateParams::new([name.to_owned()]).expect("a name"), KeyPair::generate().expect("a key"));
        let certificate = params.signed_by(&key, &self.issuer).expect("a certificate");
        (self.write(&format!("{name}.pem"), certificate.pem()), self.write(&format!("{name}.key"), key.serialize_pem()))
    }
}
