//! How to reach an etcd cluster.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use etcd_client::{Certificate, ConnectOptions, Identity, TlsOptions};
use trimtab_schemas::check::{Checks, Validate, quoted};
use trimtab_schemas::setters;

use crate::backend::Fault;

/// An etcd cluster, version 3.5.13 or later, and the part of it that the store uses.
#[derive(Clone)]
pub struct Etcd {
    pub(super) endpoints: Vec<String>,
    prefix: String,
    credentials: Option<(String, String)>,
    ca_file: Option<PathBuf>,
    identity_files: Option<(PathBuf, PathBuf)>,
    server_name: Option<String>,
    pub(super) max_txn_ops: usize,
    pub(super) quota_bytes: u64,
    pub(super) attempt_timeout: Duration,
}

impl Etcd {
    /// A cluster with these client URLs, such as `http://127.0.0.1:2379`. Name every member, for fail-over.
    pub fn new(endpoints: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            endpoints: endpoints.into_iter().map(Into::into).collect(),
            prefix: "/trimtab".to_owned(),
            credentials: None,
            ca_file: None,
            identity_files: None,
            server_name: None,
            max_txn_ops: 128,
            quota_bytes: 2 << 30,
            attempt_timeout: Duration::from_secs(3),
        }
    }

    setters! {
        /// Sets the root of the store's keys; `/trimtab` by default. Processes with one prefix share one store.
        prefix: impl Into<String> => prefix.into();
        /// Trusts the authorities in this PEM file instead of the system's.
        ca_file: impl Into<PathBuf> => Some(ca_file.into());
        /// Expects this name in the members' certificates instead of their URLs' hosts.
        server_name: impl Into<String> => Some(server_name.into());
        /// Matches the cluster's `--max-txn-ops`; 128 by default, and at least 32.
        max_txn_ops: usize => max_txn_ops;
        /// Matches the cluster's `--quota-backend-bytes`, for metrics and warnings; 2 GiB by default. etcd 3.6 tells its own.
        quota_bytes: u64 => quota_bytes;
        /// Sets how long a member may take to answer before another is tried; 3 seconds by default.
        attempt_timeout: Duration => attempt_timeout;
    }

    /// Logs in as an etcd user, who needs read and write permission on the prefix.
    #[must_use]
    pub fn user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.credentials = Some((name.into(), password.into()));
        self
    }

    /// Presents a client certificate from PEM files. They are read again at each reconnection.
    #[must_use]
    pub fn client_certificate(mut self, cert_file: impl Into<PathBuf>, key_file: impl Into<PathBuf>) -> Self {
        self.identity_files = Some((cert_file.into(), key_file.into()));
        self
    }

    /// What every key starts with. The slash keeps `/a` from seeing the keys of `/ab`.
    pub(super) fn root(&self) -> String {
        format!("{}/", self.prefix.trim_end_matches('/'))
    }

    fn wants_tls(&self) -> bool {
        self.ca_file.is_some() || self.identity_files.is_some() || self.server_name.is_some()
    }

    pub(super) fn connect_options(&self, endpoint: &str) -> Result<ConnectOptions, Fault> {
        let mut options = ConnectOptions::new()
            .with_connect_timeout(self.attempt_timeout)
            // etcd drops clients that ping more often than every 5 seconds, or with no stream open.
            .with_keep_alive(Duration::from_secs(10), Duration::from_secs(10))
            .with_keep_alive_while_idle(false)
            // Otherwise a member cut off from the others keeps watches open and silent.
            .with_require_leader(true)
            .with_auto_token_refresh(true);
        if let Some((name, password)) = &self.credentials {
            options = options.with_user(name, password);
        }
        if self.wants_tls() || endpoint.starts_with("https://") {
            options = options.with_tls(self.tls()?);
        }
        Ok(options)
    }

    fn tls(&self) -> Result<TlsOptions, Fault> {
        let read = |path: &Path| {
            std::fs::read(path).map_err(|error| Fault::Rejected(format!("cannot read {}: {error}", path.display())))
        };
        let mut tls = match &self.ca_file {
            Some(path) => TlsOptions::new().ca_certificate(Certificate::from_pem(read(path)?)),
            None => TlsOptions::new().with_native_roots(),
        };
        if let Some((cert, key)) = &self.identity_files {
            tls = tls.identity(Identity::from_pem(read(cert)?, read(key)?));
        }
        if let Some(name) = &self.server_name {
            tls = tls.domain_name(name);
        }
        Ok(tls)
    }
}

impl Validate for Etcd {
    fn check(&self, checks: &mut Checks) {
        checks
            .require(!self.endpoints.is_empty(), "endpoints", "must name at least one etcd member")
            .require(self.root() != "/", "prefix", "must not be empty or a bare slash")
            .bytes("prefix", self.prefix.len(), 256)
            .require(self.max_txn_ops >= 32, "max_txn_ops", "must be at least 32")
            .require(self.quota_bytes > 0, "quota_bytes", "must not be zero")
            .require(!self.attempt_timeout.is_zero(), "attempt_timeout", "must not be zero");
        for endpoint in &self.endpoints {
            let (scheme, address) = endpoint.split_once("://").unwrap_or(("", endpoint));
            let address = address.trim_end_matches('/');
            let plain = |c: char| c.is_ascii_alphanumeric() || "-._:[]".contains(c);
            if address.contains('@') {
                checks.fail("endpoints", "must not hold a user or password; set those separately");
            } else if !["", "http", "https"].contains(&scheme) || address.is_empty() || !address.chars().all(plain) {
                checks.fail("endpoints", format!("{} is not a URL like http://127.0.0.1:2379", quoted(endpoint)));
            } else if scheme == "http" && self.wants_tls() {
                checks.fail("endpoints", format!("{} must be https to use the TLS settings", quoted(endpoint)));
            }
        }
    }
}

/// Leaves out the password.
impl fmt::Debug for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Etcd").field("endpoints", &self.endpoints).field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
