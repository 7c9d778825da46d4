//! Asking for a game server, and what taking and giving back one does to it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::update::{refuse_our_names, set_at_run_time};
use super::{Availability, GameServer, Ingress, NAMES_MAX, OUR_PREFIX, ServerPort, default_namespace};
use crate::check::{Checks, Validate};
use crate::input::Input;
use crate::labels::{ANNOTATIONS_BYTES_MAX, LABELS_MAX, bytes_of};
use crate::{Epoch, Labels, Selector, Timestamp, is_default, named_enum, setters};

const SELECTORS_MAX: usize = 16;
/// A server's record lists its keys, and is rewritten by each allocation.
const REQUEST_KEYS_MAX: usize = 1_000;

named_enum! {
    /// Which of several candidates is taken. The server's name breaks ties.
    #[derive(Default)]
    AllocationOrder {
        /// One on the cell with the most Allocated servers, then the most Idle candidates. The default.
        #[default]
        Packed = "Packed",
        /// One on the cell with the fewest Allocated servers.
        Distributed = "Distributed",
    }
}

/// Which servers will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, expecting = "an object such as {labels: \"fleet=arena\"}")]
#[non_exhaustive]
pub struct ServerSelector {
    /// What their labels must meet.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Selector,
    /// `Idle` by default. Ask for `Allocated` to add players to a match.
    #[serde(skip_serializing_if = "is_default")]
    pub availability: Availability,
    /// Only the server of this name. Needed to take a `Reserved` one.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
}

impl ServerSelector {
    /// Idle servers whose labels match.
    pub fn new(labels: Selector) -> Self {
        Self { labels, ..Self::default() }
    }

    setters! {
        /// Sets the availability.
        availability: Availability => availability;
        /// Keeps one server.
        name: impl Into<String> => Some(name.into());
    }
}

impl From<Selector> for ServerSelector {
    fn from(labels: Selector) -> Self {
        Self::new(labels)
    }
}

impl Validate for ServerSelector {
    fn check(&self, checks: &mut Checks) {
        let named = self.name.is_some() || self.availability != Availability::Reserved;
        checks.optional_id("name", &self.name).require(named, "name", "is required to take a Reserved server");
    }
}

/// A request for one game server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AllocationRequest {
    /// Where to look.
    #[serde(default = "default_namespace")]
    pub namespace: String,
    /// The first that has a candidate wins. None means any Idle server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub selectors: Vec<ServerSelector>,
    /// Which of several candidates to take.
    #[serde(default, skip_serializing_if = "is_default")]
    pub order: AllocationOrder,
    /// Labels to set on the server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Annotations to set on the server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: Labels,
    /// What to add to each counter. A server is no candidate if a count would leave its bounds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counters: BTreeMap<String, i64>,
    /// Repeating a key returns the first reply while that allocation lasts. Without one, a random key is made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request_key: Option<String>,
}

fn count_new(set: &Labels, present: &Labels) -> usize {
    set.keys().filter(|key| !present.contains_key(*key)).count()
}

impl AllocationRequest {
    /// A request for any Idle server of a namespace.
    pub fn new(namespace: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            selectors: Vec::new(),
            order: AllocationOrder::default(),
            labels: Labels::new(),
            annotations: Labels::new(),
            counters: BTreeMap::new(),
            request_key: None,
        }
    }

    setters! {
        /// Sets the order.
        order: AllocationOrder => order;
        /// Sets the request key, such as a match's id.
        request_key: impl Into<String> => Some(request_key.into());
    }

    /// Adds a selector, to be tried after the earlier ones.
    #[must_use]
    pub fn selector(mut self, selector: impl Into<ServerSelector>) -> Self {
        self.selectors.push(selector.into());
        self
    }

    /// Sets a label on the server.
    #[must_use]
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Sets an annotation on the server.
    #[must_use]
    pub fn annotation(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.annotations.insert(key.into(), value.into());
        self
    }

    /// Adds `change` to one of the server's counters.
    #[must_use]
    pub fn counter(mut self, name: impl Into<String>, change: i64) -> Self {
        self.counters.insert(name.into(), change);
        self
    }

    /// Whether `server` is a candidate for `selector`, with room for all that this request changes.
    #[doc(hidden)]
    pub fn fits(&self, selector: &ServerSelector, server: &GameServer) -> bool {
        let status = &server.status;
        let kept = server.annotations.iter().filter(|(key, _)| !key.starts_with(OUR_PREFIX));
        let kept = kept.filter(|(key, _)| !self.annotations.contains_key(*key));
        server.is_candidate()
            && status.availability == selector.availability
            && selector.labels.matches(&server.labels)
            && self
                .counters
                .iter()
                .all(|(name, change)| status.counters.get(name).and_then(|live| live.after(*change)).is_some())
            && status.request_keys.len() < REQUEST_KEYS_MAX
            && server.labels.len() + count_new(&self.labels, &server.labels) <= LABELS_MAX
            && kept.map(|(key, value)| key.len() + value.len()).sum::<usize>() + bytes_of(&self.annotations)
                <= ANNOTATIONS_BYTES_MAX
    }

    /// Allocates a server that [`fits`](Self::fits).
    #[doc(hidden)]
    pub fn take(&self, server: &mut GameServer, request_key: &str, now: Timestamp) -> Allocation {
        let behind_balancer = server.is_load_balancer_port_exist();
        let status = &mut server.status;
        for (key, value) in &self.labels {
            set_at_run_time(&mut server.labels, &mut status.added_labels, key, Some(value));
        }
        for (key, value) in &self.annotations {
            set_at_run_time(&mut server.annotations, &mut status.added_annotations, key, Some(value));
        }
        for (name, live) in &mut status.counters {
            live.count = self.counters.get(name).and_then(|change| live.after(*change)).unwrap_or(live.count);
        }
        (status.availability, status.reserved_until) = (Availability::Allocated, None);
        status.request_keys.insert(request_key.to_owned());
        Allocation {
            namespace: server.namespace.clone(),
            request_key: request_key.to_owned(),
            name: server.name.clone(),
            uid: server.uid.unwrap_or_default(),
            cell_id: status.cell_id.clone().unwrap_or_default(),
            address: status.address.clone().unwrap_or_default(),
            ports: status.ports.clone(),
            ingress: if behind_balancer { status.ingress.clone() } else { Vec::new() },
            counters: self.counters.clone(),
            since: now,
            ended: false,
        }
    }
}

impl Validate for AllocationRequest {
    fn check(&self, checks: &mut Checks) {
        checks
            .dotted_id("namespace", &self.namespace)
            .count("selectors", self.selectors.len(), SELECTORS_MAX)
            .each("selectors", &self.selectors)
            .metadata(&self.labels, &self.annotations)
            .keys("counters", self.counters.keys(), NAMES_MAX)
            .optional_id("request_key", &self.request_key);
        refuse_our_names(checks, "annotations", self.annotations.keys());
    }
}

impl Input for AllocationRequest {
    fn stand_in() -> Self {
        Self::new("x")
    }
}

/// A server that a request key holds, until it is released or the server's record is removed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Allocation {
    /// The server's namespace.
    pub namespace: String,
    /// The key that holds it.
    pub request_key: String,
    /// The server's name.
    pub name: String,
    /// The server's uid.
    pub uid: Epoch,
    /// Its cell.
    pub cell_id: String,
    /// Its address.
    pub address: String,
    /// Its ports.
    #[serde(default)]
    pub ports: Vec<ServerPort>,
    /// The ways in through a load balancer, if it has `LoadBalancer` ports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ingress: Vec<Ingress>,
    /// What was added to each counter. Releasing takes it off again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counters: BTreeMap<String, i64>,
    /// When it was allocated, in Unix nanoseconds.
    pub since: Timestamp,
    /// The server has stopped or is being deleted, so send no player there. Replies and listings set this; events do not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended: bool,
}

impl Allocation {
    /// Undoes this allocation's counter changes, as far as each counter's bounds allow.
    #[doc(hidden)]
    pub fn undo_counters(&self, server: &mut GameServer) {
        for (name, live) in &mut server.status.counters {
            let change = self.counters.get(name).copied().unwrap_or(0);
            live.count = live.count.saturating_sub_signed(change).min(live.capacity);
        }
    }
}
