//! A route, in the shape of an OpenShift Route's `spec`.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ALTERNATES_MAX, Rollout, RouteRule, WEIGHT_MAX, check_free_form, first_repeat, hundred};
use crate::check::{Checks, NAME_BYTES_MAX, Validate, quoted};
use crate::game_server::default_namespace;
use crate::input::Input;
use crate::stored::{Collection, Key};
use crate::{ErrorCode, Tag, is_default, setters};

const KEPT_BYTES_MAX: usize = 8 * 1024;

/// A service, and its share of a route's requests.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object such as {name: web}")]
#[non_exhaustive]
pub struct RouteBackend {
    /// Always `Service`.
    #[serde(default = "service")]
    pub kind: String,
    /// The service.
    pub name: String,
    /// 0 to 256. The backend's share is this over the sum of the route's weights.
    #[serde(default = "hundred")]
    pub weight: i32,
}

fn service() -> String {
    "Service".to_owned()
}

impl RouteBackend {
    /// A service with a weight.
    pub fn new(name: impl Into<String>, weight: i32) -> Self {
        Self { kind: service(), name: name.into(), weight }
    }
}

impl Validate for RouteBackend {
    fn check(&self, checks: &mut Checks) {
        checks.require(self.kind == service(), "kind", "must be Service").dotted_id("name", &self.name);
        checks.coded(ErrorCode::InvalidWeight, |checks| checks.between("weight", self.weight, 0..=WEIGHT_MAX));
    }
}

/// Sends the requests for a host and path to services, by weight.
///
/// Rollouts set `owner`, `added`, `hashes`, `rules` and `canaryService`. A write of the route leaves them as they are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Route {
    /// The namespace.
    #[serde(default = "default_namespace")]
    pub namespace: String,
    /// The name within it.
    pub name: String,
    /// The host name that requests ask for.
    pub host: String,
    /// Only this path and those below it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// The primary backend.
    pub to: RouteBackend,
    /// At most three more.
    #[serde(default)]
    pub alternate_backends: Vec<RouteBackend>,
    /// A `targetPort` that is a number picks that container port. Otherwise a process's first port is used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub port: Option<Map<String, Value>>,
    /// OpenShift's TLS settings, without the `key`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tls: Option<Map<String, Value>>,
    /// Kept for other routers, and not acted on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wildcard_policy: Option<String>,
    /// Kept for other routers, and not acted on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subdomain: Option<String>,
    /// Kept for other routers, and not acted on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub http_headers: Option<Map<String, Value>>,
    /// The rollout that steers it, as `namespace/name`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owner: Option<String>,
    /// The alternates that the owner added.
    #[serde(default, skip_serializing_if = "is_default")]
    pub added: Vec<String>,
    /// The process that each service stands for, where that is not the one of its own name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hashes: BTreeMap<String, String>,
    /// The owner's rules. The first that matches a request decides.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rules: Vec<RouteRule>,
    /// The service that the rules send to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary_service: Option<String>,
    /// The stored version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tag: Option<Tag>,
}

impl Route {
    /// A route that sends all of a host's requests to one service.
    pub fn new(
        namespace: impl Into<String>,
        name: impl Into<String>,
        host: impl Into<String>,
        service: impl Into<String>,
    ) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            host: host.into(),
            path: None,
            to: RouteBackend::new(service, hundred()),
            alternate_backends: Vec::new(),
            port: None,
            tls: None,
            wildcard_policy: None,
            subdomain: None,
            http_headers: None,
            owner: None,
            added: Vec::new(),
            hashes: BTreeMap::new(),
            rules: Vec::new(),
            canary_service: None,
            tag: None,
        }
    }

    setters! {
        /// Keeps to a path and those below it.
        path: impl Into<String> => Some(path.into());
        /// Replaces the primary backend.
        to: RouteBackend => to;
        /// Replaces the alternates.
        alternate_backends: impl IntoIterator<Item = RouteBackend> => alternate_backends.into_iter().collect();
    }

    /// The primary, then the alternates.
    pub fn backends(&self) -> impl Iterator<Item = &RouteBackend> + Clone {
        [&self.to].into_iter().chain(&self.alternate_backends)
    }

    /// The process that a service stands for.
    pub fn process_of<'a>(&'a self, service: &'a str) -> &'a str {
        self.hashes.get(service).map_or(service, String::as_str)
    }
}

#[doc(hidden)]
impl Route {
    pub fn key(&self) -> Key {
        Collection::Route.named(&self.namespace, &self.name)
    }

    pub fn owner_key(&self) -> Option<Key> {
        Rollout::key_of(self.owner.as_ref()?)
    }

    /// The processes that it sends requests to.
    pub fn processes(&self) -> impl Iterator<Item = &str> {
        let weighted = self.backends().filter(|backend| backend.weight > 0).map(|backend| &backend.name);
        weighted.chain(&self.canary_service).map(|service| self.process_of(service))
    }

    /// Its owner, the processes that it sends requests to, and the one that its primary service is named after.
    pub fn references(&self) -> Vec<Key> {
        let processes = self.processes().chain([&*self.to.name]).map(|guid| Key::Desired(guid.into()));
        processes.chain(self.owner_key()).collect()
    }

    /// The path that a request's must be, or be below. It is empty if any will do.
    pub fn base_path(&self) -> &str {
        self.path.as_deref().unwrap_or_default().trim_end_matches('/')
    }

    /// What writing this makes of the `stored` record, but for its tag.
    pub fn applied_over(&self, stored: Option<&Self>) -> Self {
        let blank = Self::new("", "", "", "");
        let Self { owner, added, hashes, rules, canary_service, .. } = stored.unwrap_or(&blank).clone();
        let mut new = Self { owner, added, hashes, rules, canary_service, tag: None, ..self.clone() };
        new.added.retain(|name| self.alternate_backends.iter().any(|backend| backend.name == *name));
        if stored.is_some_and(|stored| stored.to.name != self.to.name) {
            new.hashes.retain(|service, _| self.backends().any(|backend| backend.name == *service));
        }
        new
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Whether `text` is a DNS name, or has the look of one as an IPv4 address does.
pub fn is_host_name(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    text.len() <= 253 && text.split('.').all(|label| (1..=63).contains(&label.len()) && label.bytes().all(allowed))
}

impl Validate for Route {
    fn check(&self, checks: &mut Checks) {
        checks.namespaced(&self.namespace, &self.name);
        if !is_host_name(&self.host) {
            checks.fail("host", format!("must be a DNS name such as shop.example, not {}", quoted(&self.host)));
        }
        if let Some(path) = self.path.as_ref().filter(|path| !path.is_empty()) {
            // Routers differ on how they would compare these with a request's.
            let is_ambiguous = |c: char| c.is_control() || c.is_whitespace() || "?#%".contains(c);
            checks
                .require(path.starts_with('/'), "path", "must start with /")
                .require(!path.contains(is_ambiguous), "path", "must hold no space, control character, ?, # or %")
                .bytes("path", path.len(), NAME_BYTES_MAX);
        }
        checks.nested("to", &self.to).coded(ErrorCode::TooManyBackends, |checks| {
            checks.count("alternateBackends", self.alternate_backends.len(), ALTERNATES_MAX)
        });
        checks.each("alternateBackends", &self.alternate_backends);
        if let Some(position) = first_repeat(self.backends().take(ALTERNATES_MAX + 1).map(|backend| &backend.name)) {
            checks.fail(format_args!("alternateBackends[{}].name", position - 1), "repeats a service");
        }
        let has_key = self.tls.as_ref().is_some_and(|tls| tls.contains_key("key"));
        checks.require(!has_key, "tls.key", "must be given to the router, since every reader of routes would see it");
        for (field, kept) in [("port", &self.port), ("tls", &self.tls), ("httpHeaders", &self.http_headers)] {
            check_free_form(checks, field, kept.iter().flat_map(Map::values), KEPT_BYTES_MAX);
            checks.bytes(field, kept.iter().flat_map(Map::keys).map(String::len).sum(), NAME_BYTES_MAX);
        }
        for (field, kept) in [("wildcardPolicy", &self.wildcard_policy), ("subdomain", &self.subdomain)] {
            checks.bytes(field, kept.as_ref().map_or(0, String::len), NAME_BYTES_MAX);
        }
    }
}

impl Input for Route {
    fn stand_in() -> Self {
        Self::new("x", "x", "x", "x")
    }
}
