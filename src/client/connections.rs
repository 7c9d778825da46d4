//! The pool of connections, and whom it trusts.
//!
//! It is built on hyper and not reqwest, whose TLS features would reach an embedder's own clients. With ring they make
//! `reqwest::Client::new` panic until a provider is installed, and otherwise they add a second provider to rustls.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::{ClientConfig, RootCertStore};
use trimtab_schemas::check::root_cause;

use crate::{Error, Result, crypto};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Shorter than a server keeps an idle connection, so that a request never races its closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(30);

/// It uses no proxy and follows no redirect, so a token goes only to the servers named.
pub(super) type Pool = Arc<Client<TimeoutConnector<HttpsConnector<HttpConnector>>, Full<Bytes>>>;

pub(super) fn pool(authorities: RootCertStore) -> Pool {
    let tls = ClientConfig::builder_with_provider(crypto::provider())
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .with_root_certificates(authorities)
        .with_no_client_auth();
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let connector =
        HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1().wrap_connector(tcp);
    // This covers the name's look-up and the handshake too.
    let mut connector = TimeoutConnector::new(connector);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .build(connector)
        .into()
}

/// A system may have none, which shows when a handshake fails.
pub(super) fn system_authorities() -> RootCertStore {
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    authorities
}

pub(super) fn authorities_in(path: &Path) -> Result<RootCertStore> {
    let mut authorities = RootCertStore::empty();
    for certificate in crypto::certificates("ca_file", path)? {
        authorities.add(certificate).map_err(|error| Error::invalid("ca_file", error.to_string()))?;
    }
    Ok(authorities)
}

/// Why an exchange failed, with advice where the cause is a usual mistake.
pub(super) fn explain(error: &dyn std::error::Error) -> String {
    const ADVICE: [(&str, &str); 6] = [
        ("invalid HTTP version", "if the server has TLS, use https://"),
        ("InvalidContentType", "if the server has no TLS, use http://"),
        ("CaUsedAsEndEntity", "the server's certificate must be made with CA:FALSE"),
        ("UnknownIssuer", "name the authority that signed it, with --ca-file or TRIMTAB_CA_FILE"),
        ("BadSignature", "the authority that is trusted did not sign it"),
        ("UnsupportedSignatureAlgorithmForPublicKey", "the authority that is trusted did not sign it"),
    ];
    let cause = root_cause(error);
    match ADVICE.iter().find(|(sign, _)| cause.contains(sign)) {
        Some((_, advice)) => format!("{cause}; {advice}"),
        None => cause,
    }
}
