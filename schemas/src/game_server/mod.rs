//! Game servers: processes that a matchmaker hands to players.

mod allocation;
mod apply;
mod port;
mod predicates;
mod report;
mod selection;
mod spec;
mod status;
mod tally;
mod update;

pub use allocation::{Allocation, AllocationOrder, AllocationRequest};
pub use port::{PORT_RANGE_TYPE, PORT_TYPE, PortPolicy, PortSpan, Protocol, ServerPort};
pub use report::{WorkloadPhase, WorkloadReport};
use schemars::JsonSchema;
pub use selection::{Misfit, Priority, ServerSelector, TallyBounds};
use serde::{Deserialize, Serialize};
pub use spec::{
    Constraint, ConstraintCause, ConstraintType, Container, ContainerRestart, HealthCheck, Scheduling, ServerSpec,
};
pub use status::{Availability, Condition, ConditionStatus, Ingress, ServerState, ServerStatus, StateReason, Workload};
pub use tally::{Counter, CounterAction, ListAction, TallyActions, TallyKind, ValueList};
pub use update::{CounterUpdate, ServerUpdate};

use crate::check::{Checks, Validate};
use crate::input::Input;
use crate::{Epoch, Labels, Tag, Timestamp, is_default, setters};

/// The namespace of a record that names none.
pub const DEFAULT_NAMESPACE: &str = "default";
/// The key of the taint on a cell that is about to be removed. Its game servers go out of service.
pub const TO_BE_DELETED_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

/// Annotations and finalizers that start so are the store's own.
const OUR_PREFIX: &str = "trimtab/";
const SCHEMA_VERSION: (&str, &str) = ("trimtab/schema-version", "1");
const IN_PLACE_FLAG: &str = "trimtab/inplace-updating";
const PORTS_FLAG: &str = "trimtab/dynamic-port-allocated";
/// How many finalizers, gates, conditions, counters or lists a server may have.
const NAMES_MAX: usize = 64;

/// One game server. Users write the name, labels, annotations, finalizers and spec; the store sets the rest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct GameServer {
    /// Allocation looks within one namespace. It has the characters of a cell id.
    #[serde(default = "default_namespace")]
    pub namespace: String,
    /// Names the server within its namespace, with the characters of a cell id.
    pub name: String,
    /// Tells this server from earlier ones of its name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: Option<Epoch>,
    /// What selectors match; at most 64.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Free text; at most 32 KiB in all. Keys that start with `trimtab/` are the store's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: Labels,
    /// A deleted server's record stays until none is left.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finalizers: Vec<String>,
    /// When it was created, in Unix nanoseconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub creation_time: Option<Timestamp>,
    /// When it was deleted. Its runtime must then stop the workload.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deletion_time: Option<Timestamp>,
    /// What is wanted.
    #[serde(default)]
    pub spec: ServerSpec,
    /// What is so.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: ServerStatus,
    /// The stored version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tag: Option<Tag>,
}

pub(crate) fn default_namespace() -> String {
    DEFAULT_NAMESPACE.to_owned()
}

impl GameServer {
    /// The name of the main container.
    pub const MAIN_CONTAINER: &str = "server";
    /// The store's own finalizer, which keeps the ports held until the workload is gone.
    pub const FINALIZER: &str = "trimtab/game-server";

    /// The annotation that a fleet's server has once a newer version has proved itself.
    pub const OUTDATED: &str = "trimtab/outdated";
    /// The annotation that a fleet's server has while it is closed to joins: `update`, `drain`, `scale` or `stop`.
    pub const DRAINING: &str = "trimtab/draining";

    /// A server with an empty spec.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            uid: None,
            labels: Labels::new(),
            annotations: Labels::new(),
            finalizers: Vec::new(),
            creation_time: None,
            deletion_time: None,
            spec: ServerSpec::default(),
            status: ServerStatus::default(),
            tag: None,
        }
    }

    setters! {
        /// Sets the spec.
        spec: ServerSpec => spec;
    }

    /// Sets a label.
    #[must_use]
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Sets an annotation.
    #[must_use]
    pub fn annotation(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.annotations.insert(key.into(), value.into());
        self
    }

    /// Adds a finalizer.
    #[must_use]
    pub fn finalizer(mut self, finalizer: impl Into<String>) -> Self {
        self.finalizers.push(finalizer.into());
        self
    }
}

/// `namespace/name`.
impl std::fmt::Display for GameServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What is the store's own counts against no limit, so that a stored server can always be applied again.
impl Validate for GameServer {
    fn check(&self, checks: &mut Checks) {
        let given = self.as_given();
        checks
            .dotted_id("namespace", &given.namespace)
            .dotted_id("name", &given.name)
            .metadata(&given.labels, &given.annotations)
            .keys("finalizers", &given.finalizers, NAMES_MAX)
            .nested("spec", &given.spec);
    }
}

impl Input for GameServer {
    fn stand_in() -> Self {
        Self::new("x", "x")
    }
}
