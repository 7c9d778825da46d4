//! Asking for a game server, and what taking and giving back one does to it.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::update::{refuse_our_names, set_at_run_time};
use super::{
    Availability, Counter, GameServer, Ingress, Misfit, NAMES_MAX, OUR_PREFIX, Priority, ServerPort, ServerSelector,
    TallyActions, TallyKind, default_namespace,
};
use crate::check::{Checks, Validate};
use crate::input::Input;
use crate::labels::{ANNOTATIONS_BYTES_MAX, LABELS_MAX, bytes_of};
use crate::{Epoch, Labels, Timestamp, is_default, named_enum, setters};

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
    /// Among candidates that `Packed` ranks alike, or before all else under `Distributed`, these decide in turn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub priorities: Vec<Priority>,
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
    /// Further changes of counters and lists. They rule no server out, and releasing does not undo them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub actions: TallyActions,
    /// Takes no key of its own, so it cannot be repeated safely or released alone. One key holds a server for all such requests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keyless: bool,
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
            priorities: Vec::new(),
            actions: TallyActions::default(),
            keyless: false,
        }
    }

    setters! {
        /// Sets the order.
        order: AllocationOrder => order;
        /// Sets the request key, such as a match's id.
        request_key: impl Into<String> => Some(request_key.into());
        /// Sets the priorities.
        priorities: impl IntoIterator<Item = Priority> => priorities.into_iter().collect();
        /// Sets the changes that rule no server out.
        actions: TallyActions => actions;
        /// Sets whether it does without a key of its own.
        keyless: bool => keyless;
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
}

#[doc(hidden)]
impl AllocationRequest {
    /// The first condition that keeps `server` from being a candidate for `selector`, with room for all that this changes.
    pub fn misfit<'a>(&'a self, selector: &'a ServerSelector, server: &'a GameServer) -> Option<Misfit<'a>> {
        let status = &server.status;
        let of_counter = |(name, change): (&'a String, &i64)| match status.counters.get(name) {
            None => Some(Misfit::Lacks(TallyKind::Counter, name)),
            Some(live) if live.after(*change).is_some() => None,
            Some(_) if *change < 0 => Some(Misfit::Bound(TallyKind::Counter, name, "too low a count")),
            Some(_) => Some(Misfit::Bound(TallyKind::Counter, name, "too little room")),
        };
        let of_limits = || {
            let kept = server.annotations.iter().filter(|(key, _)| !key.starts_with(OUR_PREFIX));
            let kept = kept.filter(|(key, _)| !self.annotations.contains_key(*key));
            let bytes = kept.map(|(key, value)| key.len() + value.len()).sum::<usize>() + bytes_of(&self.annotations);
            let limits = [
                ("request keys", !self.keyless && status.request_keys.len() >= REQUEST_KEYS_MAX),
                ("labels", server.labels.len() + count_new(&self.labels, &server.labels) > LABELS_MAX),
                ("annotations", bytes > ANNOTATIONS_BYTES_MAX),
            ];
            limits.into_iter().find(|(_, is_passed)| *is_passed).map(|(what, _)| Misfit::Limit(what))
        };
        selector.misfit(server).or_else(|| self.counters.iter().find_map(of_counter)).or_else(of_limits)
    }

    /// Allocates a server that has no [`misfit`](Self::misfit).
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
        let warnings = self.actions.apply_to(status);
        (status.availability, status.reserved_until) = (Availability::Allocated, None);
        // A game tells a new allocation by this time, so it rises even if the daemons' clocks disagree.
        let after_last = status.last_allocated.map(|last| last.plus(Duration::from_nanos(1)));
        let since = *status.last_allocated.insert(after_last.unwrap_or(now).max(now));
        status.request_keys.insert(request_key.to_owned());
        let annotations = server.annotations.iter().filter(|(key, _)| !key.starts_with(OUR_PREFIX));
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
            labels: server.labels.clone(),
            annotations: annotations.map(|(key, value)| (key.clone(), value.clone())).collect(),
            counts: status.counters.clone(),
            list_counts: status.lists.iter().map(|(name, list)| (name.clone(), list.as_counter())).collect(),
            list_values: BTreeMap::new(),
            warnings,
            since,
            ended: false,
        }
    }
}

#[doc(hidden)]
impl GameServer {
    /// The key that holds it for all keyless requests.
    pub fn shared_key(&self) -> String {
        format!("keyless-{}", self.uid.unwrap_or_default())
    }

    /// Whether it is `earlier` after one more allocation, and shows all that a watcher could have learnt from that.
    pub fn extends(&self, earlier: &Self) -> bool {
        let keeps = |new: &Labels, old: &Labels| old.iter().all(|(key, value)| new.get(key) == Some(value));
        self.status.last_allocated > earlier.status.last_allocated
            && self.status.availability == Availability::Allocated
            && keeps(&self.labels, &earlier.labels)
            && keeps(&self.annotations, &earlier.annotations)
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
            .optional_id("request_key", &self.request_key)
            .include(self.priorities.as_slice())
            .nested("actions", &self.actions)
            .require(!self.keyless || self.request_key.is_none(), "request_key", "is not for a keyless request")
            .require(
                !self.keyless || self.counters.is_empty(),
                "counters",
                "needs a key, to be undone by; use actions",
            );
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
    /// The server's labels, as this allocation left them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Its annotations likewise, less the store's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: Labels,
    /// Its counters likewise.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counts: BTreeMap<String, Counter>,
    /// The length and capacity of each of its lists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub list_counts: BTreeMap<String, Counter>,
    /// The values of its lists. They are not stored, so only the reply to a keyless request has them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub list_values: BTreeMap<String, Vec<String>>,
    /// Which of the request's actions did less than they said.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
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
