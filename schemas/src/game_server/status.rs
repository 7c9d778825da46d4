//! What is so of a game server.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::spec::MESSAGE_BYTES_MAX;
use super::{Counter, ServerPort, ValueList, WorkloadPhase};
use crate::check::{Checks, Validate};
use crate::{Ending, Instance, PortMapping, Timestamp, is_default, named_enum, setters};

named_enum! {
    /// How far a game server has got. `Exited` and `Failed` are final.
    ServerState {
        /// Its workload is requested, or starting.
        Starting = "Starting",
        /// Its workload runs.
        Running = "Running",
        /// It ended in good order.
        Exited = "Exited",
        /// It ended otherwise.
        Failed = "Failed",
        /// Its cell is absent, or its runtime cannot tell.
        Unknown = "Unknown",
    }
}

named_enum! {
    /// Why a server is in its state, where its workload's phase does not say.
    StateReason {
        /// It missed too many pings.
        Unhealthy = "unhealthy",
        /// Its workload was seen, and is gone.
        WorkloadVanished = "workload_vanished",
        /// Its cell is absent.
        CellLost = "cell_lost",
        /// Its cell was forgotten.
        CellGone = "cell_gone",
        /// It was out of service, and became deletable.
        Drained = "drained",
    }
}

named_enum! {
    /// Whether a server is spoken for.
    #[derive(Default)]
    Availability {
        /// Free.
        #[default]
        Idle = "Idle",
        /// Set aside.
        Reserved = "Reserved",
        /// Held by at least one request key.
        Allocated = "Allocated",
    }
}

/// What is so of a game server. The store sets it, whatever a caller sends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ServerStatus {
    /// Unset until its workload is requested.
    #[serde(skip_serializing_if = "is_default")]
    pub state: Option<ServerState>,
    /// Why it is in that state.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: Option<StateReason>,
    /// When the state last changed, in Unix nanoseconds.
    pub since: Timestamp,
    /// Why it has no cell or ports yet. The reconciler keeps trying.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting: Option<String>,
    /// Whether it is spoken for.
    pub availability: Availability,
    /// When its reservation ends, if it does.
    #[serde(skip_serializing_if = "is_default")]
    pub reserved_until: Option<Timestamp>,
    /// The keys of the allocations that hold it.
    #[serde(skip_serializing_if = "is_default")]
    pub request_keys: BTreeSet<String>,
    /// Its cell.
    #[serde(skip_serializing_if = "is_default")]
    pub cell_id: Option<String>,
    /// When its cell was first found absent.
    #[serde(skip_serializing_if = "is_default")]
    pub lost_since: Option<Timestamp>,
    /// Its address.
    #[serde(skip_serializing_if = "is_default")]
    pub address: Option<String>,
    /// Its ports, with the host ports that it holds.
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<ServerPort>,
    /// Where players come in: its own address, or what a load balancer has reported.
    #[serde(skip_serializing_if = "is_default")]
    pub ingress: Vec<Ingress>,
    /// What gates look at.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// Its counters.
    #[serde(skip_serializing_if = "is_default")]
    pub counters: BTreeMap<String, Counter>,
    /// Its lists.
    #[serde(skip_serializing_if = "is_default")]
    pub lists: BTreeMap<String, ValueList>,
    /// When it was last allocated. It rises with each allocation.
    #[serde(skip_serializing_if = "is_default")]
    pub last_allocated: Option<Timestamp>,
    /// Set once its runtime should start it.
    #[serde(skip_serializing_if = "is_default")]
    pub workload: Option<Workload>,
    /// In a fleet, the instance that is its workload.
    #[serde(skip_serializing_if = "is_default")]
    pub instance: Option<Box<Instance>>,
    /// In a fleet, why that instance ends or has ended.
    #[serde(skip_serializing_if = "is_default")]
    pub ending: Option<Box<Ending>>,
    /// In a fleet, the number of the last SDK call that was carried out.
    #[serde(skip_serializing_if = "is_default")]
    pub last_call: u64,
    /// In a fleet, a matchmaker has held it and let it go.
    #[serde(skip_serializing_if = "is_default")]
    pub has_hosted: bool,
    /// The labels that allocations and updates added. Applying the server again keeps them.
    #[serde(skip_serializing_if = "is_default")]
    pub added_labels: BTreeSet<String>,
    /// The same for annotations.
    #[serde(skip_serializing_if = "is_default")]
    pub added_annotations: BTreeSet<String>,
}

/// The process behind a server.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Workload {
    /// The image that the `server` container must run now. It changes when an in-place update's turn comes.
    #[serde(skip_serializing_if = "is_default")]
    pub image: Option<String>,
    /// What the runtime last reported. Unset until it first does.
    #[serde(skip_serializing_if = "is_default")]
    pub phase: Option<WorkloadPhase>,
    /// The `server` container has ended, though others run.
    #[serde(skip_serializing_if = "is_default")]
    pub server_ended: bool,
}

/// A way in for players.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Ingress {
    /// An IP address or host name.
    pub address: String,
    /// The ports there. None means the server's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<PortMapping>,
}

impl Ingress {
    /// An address, with the server's own ports.
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), ports: Vec::new() }
    }

    setters! {
        /// Sets the ports.
        ports: impl IntoIterator<Item = PortMapping> => ports.into_iter().collect();
    }
}

impl Validate for Ingress {
    fn check(&self, checks: &mut Checks) {
        checks.name("address", &self.address).include(self.ports.as_slice());
    }
}

named_enum! {
    /// Whether a condition holds.
    ConditionStatus {
        /// It does.
        True = "True",
        /// It does not.
        False = "False",
    }
}

/// A named fact about a server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Condition {
    /// What gates call it.
    pub name: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// When its status or message last changed. The store sets it.
    #[serde(default)]
    pub probe_time: Timestamp,
    /// When its status last changed. The store sets it.
    #[serde(default)]
    pub transition_time: Timestamp,
    /// Why, for people.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

impl Condition {
    /// A condition with no message.
    pub fn new(name: impl Into<String>, holds: bool) -> Self {
        let (status, never) =
            (if holds { ConditionStatus::True } else { ConditionStatus::False }, Timestamp::default());
        Self { name: name.into(), status, probe_time: never, transition_time: never, message: String::new() }
    }

    setters! {
        /// Sets the message.
        message: impl Into<String> => message.into();
    }
}

impl Validate for Condition {
    fn check(&self, checks: &mut Checks) {
        checks.keys("name", [&self.name], 1).bytes("message", self.message.len(), MESSAGE_BYTES_MAX);
    }
}

impl ServerStatus {
    /// Adds or replaces a condition. Saying the same again changes nothing.
    #[doc(hidden)]
    pub fn set_condition(&mut self, given: &Condition, now: Timestamp) {
        let new = Condition { probe_time: now, transition_time: now, ..given.clone() };
        match self.conditions.iter_mut().rfind(|old| old.name == new.name) {
            None => self.conditions.push(new),
            Some(old) if old.status != new.status => *old = new,
            Some(old) if old.message != new.message => *old = Condition { transition_time: old.transition_time, ..new },
            Some(_) => {}
        }
    }
}
