//! What is wanted of a game server.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Counter, NAMES_MAX, ServerPort, ValueList};
use crate::check::{Checks, NAME_BYTES_MAX, TTL_MS_MAX, Validate};
use crate::{Timestamp, is_default, named_enum, setters, whole_millis};

pub(super) const MESSAGE_BYTES_MAX: usize = 1024;
const CONTAINERS_MAX: usize = 16;
const CONSTRAINTS_MAX: usize = 16;

/// What is wanted of a game server. The ports, cell and sharing cannot change once its workload is requested.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ServerSpec {
    /// Its ports. `status.ports` has them as assigned.
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<ServerPort>,
    /// What its runtime starts. If there are any, one is named `server`.
    #[serde(skip_serializing_if = "is_default")]
    pub containers: Vec<Container>,
    /// What keeps it out of service.
    #[serde(skip_serializing_if = "is_default")]
    pub constraints: Vec<Constraint>,
    /// The conditions that must be `True` before it is allocated.
    #[serde(skip_serializing_if = "is_default")]
    pub readiness_gates: Vec<String>,
    /// The conditions that must be `True` before it is drained or updated.
    #[serde(skip_serializing_if = "is_default")]
    pub deletable_gates: Vec<String>,
    /// How its cell is chosen.
    #[serde(skip_serializing_if = "is_default")]
    pub scheduling: Option<Scheduling>,
    /// The cell, if the caller chooses it.
    #[serde(skip_serializing_if = "is_default")]
    pub cell_id: Option<String>,
    /// Servers of a namespace that give the same name here get the same host ports, each on a cell of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_ports: Option<String>,
    /// Whether its runtime starts the `server` container again when it ends.
    #[serde(skip_serializing_if = "is_default")]
    pub restart_policy: ContainerRestart,
    /// How often it must ping.
    #[serde(skip_serializing_if = "is_default")]
    pub health: HealthCheck,
    /// Its counters as they start. `status.counters` has them as they are.
    #[serde(skip_serializing_if = "is_default")]
    pub counters: BTreeMap<String, Counter>,
    /// Its lists as they start. `status.lists` has them as they are.
    #[serde(skip_serializing_if = "is_default")]
    pub lists: BTreeMap<String, ValueList>,
    /// In a fleet, its match can still be joined while an update or a lower count waits for it to end.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_open: bool,
}

impl ServerSpec {
    /// An empty spec.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Sets the ports.
        ports: impl IntoIterator<Item = ServerPort> => ports.into_iter().collect();
        /// Sets the containers.
        containers: impl IntoIterator<Item = Container> => containers.into_iter().collect();
        /// Sets the readiness gates.
        readiness_gates: impl IntoIterator<Item = impl Into<String>> => readiness_gates.into_iter().map(Into::into).collect();
        /// Sets the deletable gates.
        deletable_gates: impl IntoIterator<Item = impl Into<String>> => deletable_gates.into_iter().map(Into::into).collect();
        /// Sets how the cell is chosen.
        scheduling: Scheduling => Some(scheduling);
        /// Chooses the cell.
        cell_id: impl Into<String> => Some(cell_id.into());
        /// Shares host port numbers with the servers that give the same name.
        shared_ports: impl Into<String> => Some(shared_ports.into());
        /// Sets whether the `server` container is started again.
        restart_policy: ContainerRestart => restart_policy;
        /// Sets how often it must ping.
        health: HealthCheck => health;
    }

    /// Adds a counter.
    #[must_use]
    pub fn counter(mut self, name: impl Into<String>, counter: Counter) -> Self {
        self.counters.insert(name.into(), counter);
        self
    }

    /// Adds a list.
    #[must_use]
    pub fn list(mut self, name: impl Into<String>, list: ValueList) -> Self {
        self.lists.insert(name.into(), list);
        self
    }
}

impl Validate for ServerSpec {
    fn check(&self, checks: &mut Checks) {
        checks
            .include(self.ports.as_slice())
            .count("containers", self.containers.len(), CONTAINERS_MAX)
            .each("containers", &self.containers)
            .count("constraints", self.constraints.len(), CONSTRAINTS_MAX)
            .each("constraints", &self.constraints)
            .keys("readiness_gates", &self.readiness_gates, NAMES_MAX)
            .keys("deletable_gates", &self.deletable_gates, NAMES_MAX)
            .optional_id("cell_id", &self.cell_id)
            .optional_id("shared_ports", &self.shared_ports)
            .nested("health", &self.health)
            .named("counters", &self.counters)
            .lists(&self.lists);
    }
}

named_enum! {
    /// How the store chooses a cell for a server that needs host ports.
    Scheduling {
        /// The cell with the most servers. The default.
        MostAllocated = "MostAllocated",
        /// The cell with the fewest.
        LeastAllocated = "LeastAllocated",
        /// No preference.
        Default = "Default",
    }
}

named_enum! {
    /// Whether a runtime starts the `server` container again when it ends.
    #[derive(Default)]
    ContainerRestart {
        /// The server has exited. The default.
        #[default]
        Never = "Never",
        /// After a failure.
        OnFailure = "OnFailure",
        /// Always.
        Always = "Always",
    }
}

/// Something that a runtime starts. The store does not look inside the image.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Container {
    /// Its name.
    pub name: String,
    /// What to run, in the runtime's own terms.
    pub image: String,
}

impl Container {
    /// Names an image.
    pub fn new(name: impl Into<String>, image: impl Into<String>) -> Self {
        Self { name: name.into(), image: image.into() }
    }
}

impl Validate for Container {
    fn check(&self, checks: &mut Checks) {
        checks.dotted_id("name", &self.name).require(!self.image.is_empty(), "image", "must not be empty");
        checks.bytes("image", self.image.len(), 4 * NAME_BYTES_MAX);
    }
}

named_enum! {
    /// The kinds of constraint.
    ConstraintType {
        /// The server is no candidate, and exits once it is deletable.
        NotInService = "NotInService",
    }
}

named_enum! {
    /// Why the reconciler added a constraint. It removes only its own.
    ConstraintCause {
        /// The cell is about to be removed.
        Taint = "taint",
        /// The image is about to be swapped.
        InPlaceUpdate = "in_place_update",
        /// Its fleet is stopping it.
        Fleet = "fleet",
    }
}

/// A restriction on a server.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Constraint {
    /// What it restricts.
    #[serde(rename = "type")]
    pub kind: ConstraintType,
    /// Whether it applies. Unset means no.
    #[serde(default, skip_serializing_if = "is_default")]
    pub effective: Option<bool>,
    /// Why, for people.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
    /// When it was added.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_added: Option<Timestamp>,
    /// Set on the reconciler's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cause: Option<ConstraintCause>,
}

impl Constraint {
    /// An effective `NotInService` constraint.
    pub fn not_in_service_constraint(now: Timestamp) -> Self {
        let message = "the game server reconciler keeps this server out of service".to_owned();
        Self { kind: ConstraintType::NotInService, effective: Some(true), message, time_added: Some(now), cause: None }
    }

    /// Whether this keeps its server out of service.
    pub fn is_out_of_service(&self) -> bool {
        self.kind == ConstraintType::NotInService && self.effective == Some(true)
    }
}

impl Validate for Constraint {
    fn check(&self, checks: &mut Checks) {
        checks.bytes("message", self.message.len(), MESSAGE_BYTES_MAX);
    }
}

/// How often a running server must ping.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct HealthCheck {
    /// It need not ping.
    pub disabled: bool,
    /// How long after it starts running the first period begins; 5 seconds by default.
    pub start_delay_ms: u64,
    /// A ping is due this often; 5 seconds by default.
    pub period_ms: u64,
    /// So many misses in a row fail it; 3 by default.
    pub failure_threshold: u32,
}

impl Default for HealthCheck {
    fn default() -> Self {
        Self { disabled: false, start_delay_ms: 5_000, period_ms: 5_000, failure_threshold: 3 }
    }
}

impl HealthCheck {
    /// No pings are needed.
    pub fn disabled() -> Self {
        Self { disabled: true, ..Self::default() }
    }

    /// After `start_delay`, a ping is due every `period`, and `failure_threshold` misses in a row fail the server.
    pub fn new(start_delay: Duration, period: Duration, failure_threshold: u32) -> Self {
        let (start_delay_ms, period_ms) = (whole_millis(start_delay), whole_millis(period));
        Self { disabled: false, start_delay_ms, period_ms, failure_threshold }
    }

    /// When a server is unhealthy, unless it pings first.
    pub fn deadline(&self, running_since: Timestamp, last_ping: Option<Timestamp>) -> Option<Timestamp> {
        let start = running_since.plus(Duration::from_millis(self.start_delay_ms)).max(last_ping.unwrap_or_default());
        let timeout = Duration::from_millis(self.period_ms.saturating_mul(self.failure_threshold.into()));
        (!self.disabled).then(|| start.plus(timeout))
    }
}

impl Validate for HealthCheck {
    fn check(&self, checks: &mut Checks) {
        checks.range("start_delay_ms", self.start_delay_ms, 0..=TTL_MS_MAX);
        checks.range("period_ms", self.period_ms, 100..=TTL_MS_MAX);
        checks.range("failure_threshold", self.failure_threshold, 1..=1_000);
    }
}
