//! How a listener is reached, and by whom.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;

use tokio::sync::watch;

use super::{Tokens, tls};
use crate::{Error, Result};

/// The settings of [`serve`](super::serve). By default there is no TLS, and every caller is an admin.
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(super) allowed_hosts: Vec<String>,
    pub(super) tls: Option<watch::Receiver<tls::Identity>>,
    pub(super) tokens: Option<watch::Receiver<Tokens>>,
    pub(super) requests_max: usize,
    advertised: Option<String>,
    is_insecure: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            allowed_hosts: Vec::new(),
            tls: None,
            tokens: None,
            requests_max: 1024,
            advertised: None,
            is_insecure: false,
        }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("allowed_hosts", &self.allowed_hosts).finish_non_exhaustive()
    }
}

impl Options {
    /// Adds a host name that clients reach this server by. Requests for other names get 403.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.allowed_hosts.push(name.into());
        self
    }

    /// Serves TLS with the certificate and key in these PEM files, which are read now.
    pub fn tls(self, cert_file: impl AsRef<Path>, key_file: impl AsRef<Path>) -> Result<Self> {
        let identity = tls::identity(("cert_file", cert_file.as_ref()), ("key_file", key_file.as_ref()))?;
        Ok(Self { tls: Some(watch::channel(identity).1), ..self })
    }

    /// Lets in only these tokens. The text is that of a token file: a role and a token on each line.
    pub fn tokens(self, text: &str) -> Result<Self> {
        Ok(Self { tokens: Some(watch::channel(Tokens::parse(text)?).1), ..self })
    }

    /// Sets how many writes, and how many reads, may be under way before more get 429; 1,024 by default.
    pub fn max_requests(self, count: u16) -> Self {
        Self { requests_max: count.into(), ..self }
    }

    /// Sets the URL at which cells reach this very server, to send it logs. A cell that has it among its own servers
    /// needs none. By default it is the listener's address, if that is a single one.
    pub fn advertise(self, url: impl Into<String>) -> Self {
        Self { advertised: Some(url.into()), ..self }
    }

    /// Allows listening beyond loopback without both TLS and tokens.
    pub fn insecure(self, is_insecure: bool) -> Self {
        Self { is_insecure, ..self }
    }

    /// For the `trimtab` binary, which replaces these while it serves.
    #[doc(hidden)]
    pub fn secrets(self, tls: Option<watch::Receiver<tls::Identity>>, tokens: Option<watch::Receiver<Tokens>>) -> Self {
        Self { tls, tokens, ..self }
    }

    pub(super) fn url_for_cells(&self, address: SocketAddr) -> Option<String> {
        let own = || format!("{}://{address}", if self.tls.is_some() { "https" } else { "http" });
        self.advertised.clone().or_else(|| (!address.ip().is_unspecified()).then(own))
    }

    /// Whoever can call the API can run any command on every cell.
    pub(super) fn must_suit(&self, address: SocketAddr) -> Result<()> {
        if self.requests_max == 0 {
            return Err(Error::invalid("max_requests", "must be at least 1"));
        }
        if address.ip().to_canonical().is_loopback()
            || self.is_insecure
            || (self.tls.is_some() && self.tokens.is_some())
        {
            return Ok(());
        }
        Err(Error::invalid(
            "listener",
            format!("{} is beyond loopback, so set tls and tokens, or else insecure", address.ip()),
        ))
    }
}
