//! The flags that say how to reach etcd.

use std::path::PathBuf;

use clap::Args;
use trimtab::server::tls;
use trimtab::{Error, ErrorCode, Etcd, Result, crypto};

use super::access::read_text;
use super::arguments::listed;

#[derive(Args)]
pub(super) struct EtcdOptions {
    /// The cluster of a store on etcd. Name every member's URL, separated by commas
    #[arg(long, env = "TRIMTAB_ETCD", value_delimiter = ',', value_name = "URL", conflicts_with = "data_dir")]
    etcd: Vec<String>,
    /// The root of the store's keys [default: /trimtab]
    #[arg(long, env = "TRIMTAB_PREFIX", requires = "etcd")]
    prefix: Option<String>,
    /// The cluster's --max-txn-ops [default: 128]
    #[arg(long, env = "TRIMTAB_ETCD_MAX_TXN_OPS", requires = "etcd", value_name = "COUNT")]
    etcd_max_txn_ops: Option<usize>,
    /// The cluster's --quota-backend-bytes, which etcd before 3.6 does not tell [default: 2147483648]
    #[arg(long, env = "TRIMTAB_ETCD_QUOTA_BYTES", requires = "etcd", value_name = "BYTES")]
    etcd_quota_bytes: Option<u64>,
    /// Trust the authorities in this PEM file for etcd, instead of the system's
    #[arg(long, env = "TRIMTAB_ETCD_CA_FILE", requires = "etcd", value_name = "FILE")]
    etcd_ca_file: Option<PathBuf>,
    /// Present the client certificate in this PEM file to etcd
    #[arg(long, env = "TRIMTAB_ETCD_CERT", requires_all = ["etcd", "etcd_key"], value_name = "FILE")]
    etcd_cert: Option<PathBuf>,
    /// That certificate's key, in PEM
    #[arg(long, env = "TRIMTAB_ETCD_KEY", requires = "etcd_cert", value_name = "FILE")]
    etcd_key: Option<PathBuf>,
    /// Expect this name in the members' certificates, instead of their URLs' hosts
    #[arg(long, env = "TRIMTAB_ETCD_SERVER_NAME", requires = "etcd", value_name = "NAME")]
    etcd_server_name: Option<String>,
    /// Log in as this etcd user
    #[arg(long, env = "TRIMTAB_ETCD_USER", requires_all = ["etcd", "etcd_password_file"], value_name = "NAME")]
    etcd_user: Option<String>,
    /// A file whose first line is that user's password
    #[arg(long, env = "TRIMTAB_ETCD_PASSWORD_FILE", requires = "etcd_user", value_name = "FILE")]
    etcd_password_file: Option<PathBuf>,
}

impl EtcdOptions {
    pub(super) fn is_named(&self) -> bool {
        !self.etcd.is_empty()
    }

    /// None if no member is named.
    pub(super) fn cluster(&self) -> Result<Option<Etcd>> {
        if !self.is_named() {
            return Ok(None);
        }
        let mut etcd = self.prefix.iter().fold(Etcd::new(listed(&self.etcd)), Etcd::prefix);
        if let Some((user, path)) = self.etcd_user.as_ref().zip(self.etcd_password_file.as_ref()) {
            etcd = etcd.user(user, read_text("etcd-password-file", path)?.lines().next().unwrap_or_default());
        }
        // The files are read here too, so that a bad one is blamed on its flag.
        if let Some(path) = &self.etcd_ca_file {
            crypto::certificates("etcd-ca-file", path)?;
            etcd = etcd.ca_file(path);
        }
        if let Some((cert, key)) = self.etcd_cert.as_ref().zip(self.etcd_key.as_ref()) {
            tls::identity(("etcd-cert", cert), ("etcd-key", key))?;
            etcd = etcd.client_certificate(cert, key);
        }
        let etcd = self.etcd_server_name.iter().fold(etcd, Etcd::server_name);
        let etcd = self.etcd_quota_bytes.into_iter().fold(etcd, Etcd::quota_bytes);
        Ok(Some(self.etcd_max_txn_ops.into_iter().fold(etcd, Etcd::max_txn_ops)))
    }
}

/// Whether etcd may just not be up yet. A refusal, or a certificate that cannot be trusted, shows that it is.
pub(super) fn may_pass(error: &Error) -> bool {
    let lasting = ["cannot use ", "permission denied", "invalid peer certificate", "fatal alert", "InvalidContentType"];
    error.code() == ErrorCode::Unavailable && !lasting.iter().any(|sign| error.detail().contains(sign))
}

/// Adds the flag that is the usual cure.
pub(super) fn with_advice(error: Error) -> Error {
    const NO_CERTIFICATE: &str =
        "if etcd has TLS, use https://, and if it demands a certificate, --etcd-cert and --etcd-key";
    const ADVICE: [(&str, &str); 8] = [
        ("UnknownIssuer", "name the authority that signed it, with --etcd-ca-file"),
        ("not valid for name", "give a name that it has with --etcd-server-name"),
        ("InvalidContentType", "if etcd has no TLS, use http://"),
        ("user name is empty", "log in with --etcd-user and --etcd-password-file"),
        ("fatal alert", NO_CERTIFICATE),
        ("connection closed", NO_CERTIFICATE),
        ("broken pipe", NO_CERTIFICATE),
        ("reset by peer", NO_CERTIFICATE),
    ];
    match ADVICE.iter().find(|(sign, _)| error.detail().contains(sign)) {
        Some((_, advice)) => Error::new(error.code(), format!("{}; {advice}", error.detail())),
        None => error,
    }
}
