//! Cells: the machines that run instances.

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checks, NAME_BYTES_MAX, TTL_MS_MAX, Validate};
use crate::domain::whole_millis;
use crate::input::Input;
use crate::{Labels, is_default, named_enum, setters};

/// The key of the taint that makes `trimtab cell` evacuate.
pub const DRAINING_TAINT: &str = "draining";

named_enum! {
    /// Something that not every cell can do. Work that needs it is placed only on a cell that says it can.
    Capability {
        /// Run `container` actions.
        Containers = "containers",
        /// Hold plain processes to their memory and CPU. No work needs this.
        Limits = "limits",
        /// Send its logs to a daemon.
        Logs = "logs",
        /// Keep a folder for each index of a sticky process.
        Sticky = "sticky",
        /// Run tasks.
        Tasks = "tasks",
        /// Fill in secrets and services, and write files.
        Templates = "templates",
        /// Run a plain process as another user.
        Users = "users",
    }
}

/// What a cell says about itself, in every heartbeat.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct CellRegistration {
    /// Names the cell: 1 to 128 ASCII letters, digits, `_`, `-` or `.`.
    pub cell_id: String,
    /// The kind of process that it can run.
    pub stack: String,
    /// Its failure zone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub zone: Option<String>,
    /// Its address.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<String>,
    /// The memory that it offers.
    pub memory_mb: u64,
    /// The disk that it offers.
    pub disk_mb: u64,
    /// The CPU that it offers, in thousandths of a core.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_millis: u64,
    /// What `constraints` select it by.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// What it can do beyond running plain processes: `containers`, `limits`, `logs`, `sticky`, `tasks`, `templates` or `users`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capabilities: BTreeSet<String>,
    /// It runs a plain process only if that names a `user`, since it is root and runs nothing as that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_user: bool,
    /// Why its container engine, which did answer, no longer does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub engine_error: Option<String>,
    /// How long it counts as present after a heartbeat; 15 seconds by default. Send three in that time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ttl_ms: Option<u64>,
    /// Names the agent that answers for the cell. While that one is present, any other's heartbeat is a `Conflict`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    /// Why it can start nothing now. What it runs stays, and nothing is placed on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub withdrawn: Option<String>,
}

impl CellRegistration {
    /// A cell that offers no memory or disk yet.
    pub fn new(cell_id: impl Into<String>, stack: impl Into<String>) -> Self {
        let (cell_id, stack) = (cell_id.into(), stack.into());
        Self {
            cell_id,
            stack,
            zone: None,
            host: None,
            memory_mb: 0,
            disk_mb: 0,
            cpu_millis: 0,
            labels: Labels::new(),
            capabilities: BTreeSet::new(),
            needs_user: false,
            engine_error: None,
            ttl_ms: None,
            agent: None,
            withdrawn: None,
        }
    }

    setters! {
        /// Sets the failure zone.
        zone: impl Into<String> => Some(zone.into());
        /// Sets the address.
        host: impl Into<String> => Some(host.into());
        /// Sets the memory on offer.
        memory_mb: u64 => memory_mb;
        /// Sets the disk on offer.
        disk_mb: u64 => disk_mb;
        /// Sets the CPU on offer, in thousandths of a core.
        cpu_millis: u64 => cpu_millis;
        /// Sets what it can do.
        capabilities: impl IntoIterator<Item = Capability> => capabilities.into_iter().map(|one| one.to_string()).collect();
        /// Names the agent.
        agent: impl Into<String> => Some(agent.into());
        /// Says why it can start nothing now.
        withdrawn: impl Into<String> => Some(withdrawn.into());
    }

    /// Adds a label.
    #[must_use]
    pub fn label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.labels.insert(key.into(), value.into());
        self
    }

    /// Whether it says that it can do this.
    pub fn can(&self, capability: Capability) -> bool {
        self.capabilities.contains(capability.as_str())
    }

    /// Sets how long the cell counts as present after a heartbeat.
    #[must_use]
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl_ms = Some(whole_millis(ttl));
        self
    }
}

impl Validate for CellRegistration {
    fn check(&self, checks: &mut Checks) {
        checks.dotted_id("cell_id", &self.cell_id).name("stack", &self.stack);
        for (field, text) in [
            ("zone", &self.zone),
            ("host", &self.host),
            ("agent", &self.agent),
            ("withdrawn", &self.withdrawn),
            ("engine_error", &self.engine_error),
        ] {
            checks.bytes(field, text.as_ref().map_or(0, String::len), NAME_BYTES_MAX);
        }
        checks.metadata(&self.labels, &Labels::new()).keys("capabilities", &self.capabilities, 64);
        checks.range("ttl_ms", self.ttl_ms.unwrap_or(1), 1..=TTL_MS_MAX);
    }
}

impl Input for CellRegistration {
    fn stand_in() -> Self {
        Self::new("x", "x")
    }
}

/// An operator's mark on a cell. It outlasts the cell's heartbeats and absences.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Taint {
    /// Names the taint, with the characters of a cell id.
    pub key: String,
    /// Free text, such as the reason.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
}

impl Taint {
    /// A taint with no value.
    pub fn new(key: impl Into<String>) -> Self {
        Self { key: key.into(), value: String::new() }
    }

    setters! {
        /// Sets the value.
        value: impl Into<String> => value.into();
    }
}

impl Validate for Taint {
    fn check(&self, checks: &mut Checks) {
        checks.dotted_id("key", &self.key).bytes("value", self.value.len(), NAME_BYTES_MAX);
    }
}

impl Input for Taint {
    fn stand_in() -> Self {
        Self::new("x")
    }
}

/// A cell as the store knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Cell {
    /// What the cell last said about itself.
    #[serde(flatten)]
    pub registration: CellRegistration,
    /// Operators' marks, by key.
    pub taints: Vec<Taint>,
    /// Whether its last heartbeat still counts.
    pub present: bool,
}

impl Cell {
    #[doc(hidden)]
    pub fn new(record: &crate::stored::CellRecord, present: bool) -> Self {
        Self { registration: record.registration.clone(), taints: record.taints.clone(), present }
    }
}
