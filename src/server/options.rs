//! How a listener is reached, and by whom.

use std::fmt;
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use tokio::sync::watch;

use super::guard::Guard;
use super::{ClientAuthorities, Tokens, client_authorities, tls};
use crate::{Error, Result};

/// The settings of [`serve`](super::serve). By default there is no TLS, and every caller is an admin.
#[derive(Clone)]
#[must_use]
pub struct Options {
    allowed_hosts: Vec<String>,
    pub(super) tls: Option<watch::Receiver<tls::Identity>>,
    pub(super) tokens: Option<watch::Receiver<Tokens>>,
    pub(super) requests_max: usize,
    pub(super) allocator: Option<Arc<TcpListener>>,
    pub(super) client_authorities: Option<watch::Receiver<ClientAuthorities>>,
    pub(super) dropped_lines: Option<fn() -> u64>,
    advertised: Option<String>,
    is_insecure: bool,
}

impl Options {
    /// Admits the host names of an API that listens on `address`.
    pub(super) fn guard(&self, address: SocketAddr) -> Guard {
        self.guard_on(address.ip(), address)
    }

    /// The same names, for another listener at `ip`.
    pub(super) fn guard_on(&self, ip: IpAddr, address: SocketAddr) -> Guard {
        let advertised = self.url_for_cells(address);
        let own_name = advertised.as_deref().and_then(|url| url.rsplit("://").next()?.split('/').next());
        Guard::new(ip, self.allowed_hosts.iter().map(String::as_str).chain(own_name))
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            allowed_hosts: Vec::new(),
            tls: None,
            tokens: None,
            requests_max: 1024,
            allocator: None,
            client_authorities: None,
            dropped_lines: None,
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

    /// Has the metrics say how many lines the program's log has dropped.
    #[doc(hidden)]
    pub fn dropped_lines(self, count: fn() -> u64) -> Self {
        Self { dropped_lines: Some(count), ..self }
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

    /// Also serves Agones's allocator, over gRPC and REST, on this listener. It has the same TLS, tokens and hosts.
    pub fn agones_allocator(self, listener: TcpListener) -> Self {
        Self { allocator: Some(Arc::new(listener)), ..self }
    }

    /// At that allocator, lets a client certificate stand in for a token, if it is in this PEM file or one there has
    /// signed it. The file is read now. It needs [`tls`](Self::tls).
    pub fn agones_client_ca(self, ca_file: impl AsRef<Path>) -> Result<Self> {
        Ok(self.client_authorities(Some(watch::channel(client_authorities("ca_file", ca_file.as_ref())?).1)))
    }

    /// For the `trimtab` binary, which replaces these while it serves.
    #[doc(hidden)]
    pub fn client_authorities(self, client_authorities: Option<watch::Receiver<ClientAuthorities>>) -> Self {
        Self { client_authorities, ..self }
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
        if self.client_authorities.is_some() && (self.tls.is_none() || self.allocator.is_none()) {
            return Err(Error::invalid("agones_client_ca", "needs tls and agones_allocator"));
        }
        if let Some(address) = self.allocator.as_ref().and_then(|listener| listener.local_addr().ok()) {
            self.must_be_guarded("agones_allocator", address, self.client_authorities.is_some())?;
        }
        self.must_be_guarded("listener", address, false)
    }

    fn must_be_guarded(&self, field: &str, address: SocketAddr, takes_certificates: bool) -> Result<()> {
        let is_guarded = self.tls.is_some() && (self.tokens.is_some() || takes_certificates);
        if address.ip().to_canonical().is_loopback() || self.is_insecure || is_guarded {
            return Ok(());
        }
        Err(Error::invalid(
            field,
            format!("{} is beyond loopback, so set tls and tokens, or else insecure", address.ip()),
        ))
    }
}
