//! Actual LRPs: what does run, and what cells report about it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checks, Validate, cut};
use crate::input::Input;
use crate::{Ending, Epoch, PortMapping, Retry, Tag, Timestamp, is_default, named_enum, setters};

named_enum! {
    /// How far an instance has got.
    ActualState {
        /// Waiting for a scheduler to place it.
        Unclaimed = "unclaimed",
        /// A cell is starting it.
        Claimed = "claimed",
        /// A cell is running it.
        Running = "running",
        /// Waiting out its back-off, or given up.
        Crashed = "crashed",
    }
}

named_enum! {
    /// A record's part at its index, which holds at most one record of each presence.
    Presence {
        /// The instance that the index is meant to have.
        Ordinary = "ordinary",
        /// Its cell is absent, and may only be cut off.
        Suspect = "suspect",
        /// Its cell is draining, or an update is replacing it. It runs until its replacement does.
        Evacuating = "evacuating",
    }
}

named_enum! {
    /// What a draining cell must do with an instance.
    Evacuation {
        /// Keep it running, and ask again.
        Keep = "keep",
        /// End it.
        Destroy = "destroy",
    }
}

named_enum! {
    /// Why an instance is evacuating or draining, if that can be called off.
    LeaveCause {
        /// It runs an outdated version.
        Update = "update",
        /// Its cell is being drained.
        Drain = "drain",
        /// Its fleet has more servers than it needs.
        Scale = "scale",
    }
}

/// A stop that waits for routers to let go of the instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Unrouting {
    /// When the instance left the routes, in Unix nanoseconds.
    pub since: Timestamp,
    /// When it will be stopped, once every named router has fetched that change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub until: Option<Timestamp>,
}

impl Unrouting {
    #[doc(hidden)]
    pub fn new(since: Timestamp) -> Self {
        Self { since, until: None }
    }
}

/// As much of a crash reason or placement error as a record keeps.
pub fn cut_reason(reason: &str) -> &str {
    cut(reason, 1024)
}

/// A crash reason that starts so gives a fleet's game server the reason `unhealthy`.
pub const UNHEALTHY: &str = "unhealthy";

/// One instance of a process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ActualLrp {
    /// The process.
    pub process_guid: String,
    /// Which of its instances this is.
    pub index: u32,
    /// The process's domain.
    pub domain: String,
    /// How far the instance has got.
    pub state: ActualState,
    /// When the state last changed, in Unix nanoseconds.
    pub since: Timestamp,
    /// The record's part at its index.
    pub presence: Presence,
    /// When the presence last changed, in Unix nanoseconds.
    pub presence_since: Timestamp,
    /// The holder's instance, when claimed or running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_guid: Option<String>,
    /// The holder's cell, when claimed or running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cell_id: Option<String>,
    /// Where to reach it, when running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Its ports, when running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortMapping>,
    /// The host ports that the holder has on its cell. Nobody else gets them until it is gone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assigned_ports: Vec<PortMapping>,
    /// The memory that the holder has of its cell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory_mb: u64,
    /// The disk that the holder has of its cell.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_mb: u64,
    /// The CPU that the holder has of its cell, in thousandths of a core.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_millis: u64,
    /// The holder was placed, and not merely claimed: nobody can take over from it, but it must run in time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placed: bool,
    /// Its cell has started it and is timing its start, so its claim does not expire.
    #[serde(default, skip_serializing_if = "is_default")]
    pub starting: bool,
    /// What its cell waits for before it starts it, such as a secret. Its claim does not expire meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting: Option<String>,
    /// In a fleet, the namespace of the holder's game server, whose name is the instance guid.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server_namespace: Option<String>,
    /// In a fleet, the template that the last holder was made from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub template_id: Option<Epoch>,
    /// The version of the process that the holder runs. It is 0 if the store did not see it start, and cannot know.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<u32>,
    /// It is part of an update: it runs the newest version, and has not proved itself yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trial: bool,
    /// Why it is evacuating or draining. It goes back into service if that cause ends first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaving_for: Option<LeaveCause>,
    /// Its game server is spoken for, and it will be stopped once that is free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub draining: bool,
    /// Crashes since the last long run.
    #[serde(default)]
    pub crash_count: u32,
    /// Why it last crashed; at most 1,024 bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crash_reason: Option<String>,
    /// The instance that last crashed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_crashed_instance: Option<String>,
    /// What its next attempt knows of its failures.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry: Option<Box<Retry>>,
    /// Why no cell was found for it, when unclaimed; at most 1,024 bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement_error: Option<String>,
    /// It is to be stopped, or its cell has said that it will stop it. Nothing takes that back.
    #[serde(default)]
    pub stopping: bool,
    /// It is stopping, but routers may still send it requests, so it has no stop request yet and must keep running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unrouting: Option<Box<Unrouting>>,
    /// Why it is stopping, if its cell decided that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ending: Option<Box<Ending>>,
    /// The stored version.
    pub tag: Tag,
}

impl ActualLrp {
    /// The instance by which the record can be removed.
    #[doc(hidden)]
    pub fn removable_instance(&self) -> crate::Result<&str> {
        let unheld = || crate::Error::invalid("instance_guid", "is required; retire a record that has no holder");
        self.instance_guid.as_deref().ok_or_else(unheld)
    }

    #[doc(hidden)]
    pub fn unclaimed(process_guid: &str, index: u32, domain: &str, epoch: Epoch, now: Timestamp) -> Self {
        Self {
            process_guid: process_guid.to_owned(),
            index,
            domain: domain.to_owned(),
            state: ActualState::Unclaimed,
            since: now,
            presence: Presence::Ordinary,
            presence_since: now,
            instance_guid: None,
            cell_id: None,
            host: None,
            ports: Vec::new(),
            assigned_ports: Vec::new(),
            memory_mb: 0,
            disk_mb: 0,
            cpu_millis: 0,
            placed: false,
            waiting: None,
            starting: false,
            server_namespace: None,
            template_id: None,
            version: None,
            trial: false,
            leaving_for: None,
            unrouting: None,
            draining: false,
            crash_count: 0,
            crash_reason: None,
            last_crashed_instance: None,
            placement_error: None,
            retry: None,
            stopping: false,
            ending: None,
            tag: Tag::first(epoch),
        }
    }

    /// What release 0.1.0 started has no number, and counts as the first version.
    #[doc(hidden)]
    pub fn version_number(&self) -> u32 {
        self.version.unwrap_or(1)
    }

    /// Whether it runs and is not stopping, which is when it gets requests.
    #[doc(hidden)]
    pub fn is_serving(&self) -> bool {
        self.state == ActualState::Running && !self.stopping
    }

    /// Whether an update has set it aside, to run until its replacement has proved itself.
    #[doc(hidden)]
    pub fn is_superseded(&self) -> bool {
        self.presence == Presence::Evacuating && self.leaving_for == Some(LeaveCause::Update)
    }

    /// The holder, when claimed or running.
    pub fn holder(&self) -> Option<Instance> {
        Some(Instance::new(&self.process_guid, self.index, self.instance_guid.as_ref()?, self.cell_id.as_ref()?))
    }
}

impl Validate for ActualLrp {
    fn check(&self, checks: &mut Checks) {
        let running = self.state == ActualState::Running;
        let held = running || self.state == ActualState::Claimed;
        let when_held = "must be set exactly when claimed or running";
        checks
            .dotted_id("domain", &self.domain)
            .require(self.instance_guid.is_some() == held, "instance_guid", when_held)
            .require(self.cell_id.is_some() == held, "cell_id", when_held)
            .require(self.host.is_some() == running, "host", "must be set exactly when running")
            .require(running || self.ports.is_empty(), "ports", "must be empty unless running")
            .require(held || self.assigned_ports.is_empty(), "assigned_ports", "need a holder")
            .optional_id("server_namespace", &self.server_namespace)
            .require(held || !self.stopping, "stopping", "needs a holder")
            .require(held || self.presence == Presence::Ordinary, "presence", "must be ordinary without a holder")
            .require(
                self.placement_error.is_none() || self.state == ActualState::Unclaimed,
                "placement_error",
                "must be unset unless unclaimed",
            );
        if let (Some(instance_guid), Some(cell_id)) = (&self.instance_guid, &self.cell_id) {
            checks.id("instance_guid", instance_guid).dotted_id("cell_id", cell_id);
        }
    }
}

/// Names one instance: an index of a process, with the instance guid and the cell that hold it or ask to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Instance {
    /// The process.
    pub process_guid: String,
    /// Which of its instances.
    pub index: u32,
    /// Names this attempt. Use a new one each time.
    pub instance_guid: String,
    /// The cell that runs it.
    pub cell_id: String,
}

impl Instance {
    /// Names an attempt.
    pub fn new(
        process_guid: impl Into<String>,
        index: u32,
        instance_guid: impl Into<String>,
        cell_id: impl Into<String>,
    ) -> Self {
        Self { process_guid: process_guid.into(), index, instance_guid: instance_guid.into(), cell_id: cell_id.into() }
    }

    /// Whether this instance, on this cell, holds `record`.
    pub fn holds(&self, record: &ActualLrp) -> bool {
        record.instance_guid.as_ref() == Some(&self.instance_guid) && record.cell_id.as_ref() == Some(&self.cell_id)
    }
}

impl fmt::Display for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.instance_guid, self.cell_id)
    }
}

impl Validate for Instance {
    fn check(&self, checks: &mut Checks) {
        checks.id("process_guid", &self.process_guid).id("instance_guid", &self.instance_guid);
        checks.dotted_id("cell_id", &self.cell_id);
    }
}

impl Input for Instance {
    fn stand_in() -> Self {
        Self::new("x", 0, "x", "x")
    }
}

/// Where a running instance can be reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct RunReport {
    /// The instance's address.
    pub host: String,
    /// Its ports.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ports: Vec<PortMapping>,
    /// Used only if the report creates the record. The default is the desired LRP's domain, else `default`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub domain: Option<String>,
}

impl RunReport {
    /// An instance at `host`, with no ports.
    pub fn new(host: impl Into<String>) -> Self {
        Self { host: host.into(), ports: Vec::new(), domain: None }
    }

    setters! {
        /// Sets the ports.
        ports: impl IntoIterator<Item = PortMapping> => ports.into_iter().collect();
        /// Sets the domain of a record that the report creates.
        domain: impl Into<String> => Some(domain.into());
    }
}

impl Validate for RunReport {
    fn check(&self, checks: &mut Checks) {
        checks.name("host", &self.host).include(self.ports.as_slice());
        if let Some(domain) = &self.domain {
            checks.dotted_id("domain", domain);
        }
    }
}

impl Input for RunReport {
    fn stand_in() -> Self {
        Self::new("x")
    }
}
