//! Keeps web pages from using the API through a visitor's browser.
//!
//! A page on another site gives itself away by its `Origin`. One that has rebound its own DNS name to
//! our address is the same origin to the browser, and gives itself away by its `Host`.

use std::net::IpAddr;

use hyper::header::{HOST, ORIGIN};
use hyper::{HeaderMap, Uri};
use trimtab_schemas::check::quoted;

use crate::{Error, ErrorCode, Result};

/// The hosts that this listener answers for.
pub struct Guard {
    listening_on: IpAddr,
    names: Vec<String>,
}

impl Guard {
    /// Answers for loopback, for the address listened on, and for `names`.
    pub fn new<'a>(listening_on: IpAddr, names: impl IntoIterator<Item = &'a str>) -> Self {
        Self { listening_on, names: names.into_iter().map(|name| without_port(name).to_owned()).collect() }
    }

    pub(super) fn check(&self, uri: &Uri, headers: &HeaderMap) -> Result<()> {
        let header = |name| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()));
        // HTTP/2 has the host in the request's target.
        let host = uri.authority().map(|authority| authority.as_str().into()).or_else(|| header(HOST));
        self.check_headers(host.as_deref(), header(ORIGIN).as_deref())
    }

    /// Browsers always send a host, so a request without one is not from a page.
    fn check_headers(&self, host: Option<&str>, origin: Option<&str>) -> Result<()> {
        if let Some(host) = host.filter(|host| !self.answers_for(without_port(host))) {
            let cause = format!("this server does not answer for the host {}; see --allow-host", quoted(host));
            return Err(Error::new(ErrorCode::Forbidden, cause));
        }
        let is_ours = |origin: &str| {
            let authority = origin.strip_prefix("http://").or_else(|| origin.strip_prefix("https://"));
            authority.zip(host).is_some_and(|(authority, host)| authority.eq_ignore_ascii_case(host))
        };
        match origin.filter(|origin| !is_ours(origin)) {
            Some(origin) => {
                Err(Error::new(ErrorCode::Forbidden, format!("pages from {} may not use this API", quoted(origin))))
            }
            None => Ok(()),
        }
    }

    fn answers_for(&self, name: &str) -> bool {
        // An address cannot be rebound, so a listener on every interface takes any.
        let our_address =
            |ip: IpAddr| ip.is_loopback() || ip == self.listening_on || self.listening_on.is_unspecified();
        name.eq_ignore_ascii_case("localhost")
            || name.trim_start_matches('[').trim_end_matches(']').parse().is_ok_and(our_address)
            || self.names.iter().any(|allowed| allowed.eq_ignore_ascii_case(name))
    }
}

fn without_port(host: &str) -> &str {
    host.rsplit_once(':')
        .filter(|(_, port)| port.bytes().all(|byte| byte.is_ascii_digit()))
        .map_or(host, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_hosts_and_origin_pass() {
        let guard = Guard::new([127, 0, 0, 1].into(), ["Trimtab.internal"]);
        for host in ["localhost:7460", "LOCALHOST", "127.0.0.2:1", "[::1]:7460", "[::1]", "trimtab.internal:80"] {
            assert_eq!(guard.check_headers(Some(host), Some(&format!("http://{host}"))), Ok(()), "{host}");
        }
        for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example:7460", "192.0.2.1", ""] {
            assert!(guard.check_headers(Some(host), None).is_err(), "{host}");
        }
        for origin in ["null", "http://localhost:3000", "http://other.example", "localhost:7460", ""] {
            assert!(guard.check_headers(Some("localhost:7460"), Some(origin)).is_err(), "{origin}");
        }
        let everywhere = Guard::new([0, 0, 0, 0].into(), []);
        assert_eq!(everywhere.check_headers(Some("192.0.2.1:7460"), None), Ok(()));
        assert!(everywhere.check_headers(Some("other.example"), None).is_err());
    }
}
