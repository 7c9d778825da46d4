//! What a route's free-form `tls` and `port` ask of Traefik, and which of a route's settings would do nothing there.

use serde_json::Value;

use super::Route;
use crate::check::{cut, quoted};
use crate::input::UNKNOWN_FIELD;
use crate::words::suggestion;
use crate::{ActualLrp, FieldError};

const TERMINATION: &str = "termination";
const POLICY: &str = "insecureEdgeTerminationPolicy";
const TARGET_PORT: &str = "targetPort";
const CERTIFICATES: [&str; 4] = ["certificate", "caCertificate", "destinationCACertificate", "externalCertificate"];

/// What becomes of a route's requests over HTTP and HTTPS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    /// The route has no `tls`.
    Plain,
    /// Both are served.
    Both,
    /// HTTP gets 404.
    HttpsOnly,
    /// HTTP is sent on to HTTPS.
    Redirect,
}

fn is_word(value: &Value, word: &str) -> bool {
    value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(word))
}

#[doc(hidden)]
impl Route {
    fn tls_setting(&self, name: &str) -> Option<&Value> {
        self.tls.as_ref()?.get(name).filter(|value| !value.is_null() && *value != "")
    }

    /// None if the route is of a kind that is not published.
    pub fn exposure(&self) -> Option<Exposure> {
        let is_edge = self.tls_setting(TERMINATION).is_none_or(|kind| is_word(kind, "edge"));
        is_edge.then_some(match self.tls_setting(POLICY) {
            _ if self.tls.is_none() => Exposure::Plain,
            Some(policy) if is_word(policy, "Allow") => Exposure::Both,
            Some(policy) if is_word(policy, "Redirect") => Exposure::Redirect,
            _ => Exposure::HttpsOnly,
        })
    }

    /// Of the published routes that have the same address, only the first takes requests.
    pub fn address(&self) -> (String, &str) {
        (self.host.to_ascii_lowercase(), self.base_path())
    }

    /// The container port that requests go to, if that is not a process's first.
    pub fn target_port(&self) -> Option<u64> {
        let port = self.port.as_ref()?.get(TARGET_PORT)?;
        port.as_u64().or_else(|| port.as_str()?.parse().ok())
    }

    /// The host and port at which an instance takes this route's requests.
    pub fn endpoint_of<'a>(&self, instance: &'a ActualLrp) -> Option<(&'a str, u16)> {
        let wanted = self.target_port();
        let mapping =
            instance.ports.iter().find(|it| wanted.is_none_or(|port| port == u64::from(it.container_port)))?;
        Some((instance.host.as_deref()?, mapping.host_port.unwrap_or(mapping.container_port)))
    }

    /// The settings that are stored and have no effect.
    pub fn doubts(&self) -> Vec<FieldError> {
        let mut doubts = Vec::new();
        let mut doubt =
            |field: &str, cause: &str| doubts.push(FieldError::new(cut(field, 128).escape_debug().to_string(), cause));
        let of_tls = [[TERMINATION, POLICY].as_slice(), &CERTIFICATES].concat();
        for (field, given, known) in [("tls", &self.tls, &of_tls[..]), ("port", &self.port, &[TARGET_PORT])] {
            for name in given.iter().flat_map(|given| given.keys()).filter(|name| !known.contains(&name.as_str())) {
                doubt(
                    &format!("{field}.{name}"),
                    &format!("{UNKNOWN_FIELD}, and is ignored{}", suggestion(name, known)),
                );
            }
        }
        let shown = |value: &Value| value.as_str().map_or_else(|| quoted(&value.to_string()), quoted);
        if let Some(kind) = self.tls_setting(TERMINATION).filter(|_| self.exposure().is_none()) {
            doubt("tls.termination", &format!("is {}, so the route is not published; only edge is", shown(kind)));
        }
        let is_known = |policy: &&Value| ["Allow", "Redirect", "None"].iter().any(|word| is_word(policy, word));
        if let Some(policy) = self.tls_setting(POLICY).filter(|policy| !is_known(policy)) {
            doubt(
                &format!("tls.{POLICY}"),
                &format!("is {}, which counts as None; the others are Allow and Redirect", shown(policy)),
            );
        }
        for name in CERTIFICATES.into_iter().filter(|name| self.tls_setting(name).is_some()) {
            doubt(&format!("tls.{name}"), "is only stored, since Traefik uses its own certificates");
        }
        if self.port.as_ref().is_some_and(|port| port.contains_key(TARGET_PORT)) && self.target_port().is_none() {
            doubt("port.targetPort", "is no number, so requests go to each process's first port");
        }
        let has_wildcard = self.wildcard_policy.as_ref().is_some_and(|policy| policy != "None");
        let kept = [
            ("wildcardPolicy", has_wildcard),
            ("subdomain", self.subdomain.is_some()),
            ("httpHeaders", self.http_headers.is_some()),
        ];
        kept.into_iter()
            .filter(|(_, is_set)| *is_set)
            .for_each(|(field, _)| doubt(field, "is only stored, and has no effect"));
        doubts
    }
}
