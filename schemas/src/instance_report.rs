//! All that a cell has to say of one instance, which the store takes in one write.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checks, TTL_MS_MAX, Validate};
use crate::input::Input;
use crate::{Ending, GameServer, Instance, RunReport, ServerUpdate, TallyActions, is_default, named_enum, setters};

named_enum! {
    /// How far a cell has got with an instance.
    InstancePhase {
        /// It is started and not yet ready. The cell times it, so its claim no longer expires.
        Starting = "starting",
        /// It is ready.
        Running = "running",
        /// The cell is about to stop it. It leaves routes and allocation, and keeps its ports.
        Ending = "ending",
        /// Nothing of it runs.
        Ended = "ended",
    }
}

/// What a game server has asked for through its SDK.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SdkAction {
    /// It has finished starting.
    Ready,
    /// Its match or reservation is over.
    Release,
    /// It hosts a match.
    Allocate,
    /// It sets itself aside for this many milliseconds, or with 0 until further notice.
    ReserveMs(u64),
    /// It changes its labels or annotations.
    Update(Box<ServerUpdate>),
    /// It changes its counters or lists.
    Tally(Box<TallyActions>),
    /// The session that this request key holds is over, and the others go on.
    ReleaseKey(String),
}

/// One call of a game server's SDK.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SdkCall {
    /// Rises with each call of one server. The store passes over a number that it has seen.
    pub number: u64,
    /// What the server asked for.
    pub action: SdkAction,
}

impl SdkCall {
    /// The most calls that one report may carry.
    pub const BATCH_MAX: usize = 256;

    /// A numbered call.
    pub fn new(number: u64, action: SdkAction) -> Self {
        Self { number, action }
    }
}

impl Validate for SdkCall {
    fn check(&self, checks: &mut Checks) {
        checks.require(self.number > 0, "number", "must be at least 1");
        match &self.action {
            SdkAction::ReserveMs(time) => drop(checks.range("action.reserve_ms", *time, 0..=TTL_MS_MAX)),
            SdkAction::Update(update) => drop(checks.nested("action.update", &**update)),
            SdkAction::Tally(actions) => drop(checks.nested("action.tally", &**actions)),
            SdkAction::ReleaseKey(key) => drop(checks.dotted_id("action.release_key", key)),
            _ => {}
        }
    }
}

/// The state of one instance on its cell. Sending a report twice, or late, does no harm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InstanceReport {
    /// The instance.
    pub instance: Instance,
    /// How far it has got.
    pub phase: InstancePhase,
    /// Where it can be reached. Required when it is running. Only with a domain does it create a missing record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub address: Option<RunReport>,
    /// Why it ends. Required when it is ending or has ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ending: Option<Ending>,
    /// The namespace of its game server. Required with calls.
    #[serde(default, skip_serializing_if = "is_default")]
    pub server_namespace: Option<String>,
    /// Its game server's undelivered calls, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls: Vec<SdkCall>,
    /// While it is starting: what the cell waits for, if it has started nothing yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting: Option<String>,
}

impl InstanceReport {
    /// A report of just the phase.
    pub fn new(instance: Instance, phase: InstancePhase) -> Self {
        Self { instance, phase, address: None, ending: None, server_namespace: None, calls: Vec::new(), waiting: None }
    }

    setters! {
        /// Sets where it can be reached.
        address: RunReport => Some(address);
        /// Sets why it ends.
        ending: Ending => Some(ending);
        /// Sets the namespace of its game server.
        server_namespace: impl Into<String> => Some(server_namespace.into());
        /// Says what the cell waits for before it starts the instance.
        waiting: impl Into<String> => Some(waiting.into());
        /// Sets the calls.
        calls: impl IntoIterator<Item = SdkCall> => calls.into_iter().collect();
    }
}

impl Validate for InstanceReport {
    fn check(&self, checks: &mut Checks) {
        let ends = self.phase >= InstancePhase::Ending;
        checks
            .nested("instance", &self.instance)
            .require(self.address.is_some() || self.phase != InstancePhase::Running, "address", "is required")
            .require(self.ending.is_some() == ends, "ending", "must be set exactly when ending or ended")
            .require(
                self.waiting.is_none() || self.phase == InstancePhase::Starting,
                "waiting",
                "is only for the phase starting",
            )
            .optional_id("server_namespace", &self.server_namespace)
            .require(self.server_namespace.is_some() || self.calls.is_empty(), "server_namespace", "is required")
            .count("calls", self.calls.len(), SdkCall::BATCH_MAX)
            .require(self.calls.is_sorted_by(|a, b| a.number < b.number), "calls", "must have rising numbers")
            .each("calls", &self.calls);
        if let Some(address) = &self.address {
            checks.nested("address", address);
        }
    }
}

impl Input for InstanceReport {
    fn stand_in() -> Self {
        Self::new(Instance::stand_in(), InstancePhase::Starting)
    }
}

/// The store's answer to an [`InstanceReport`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ReportReceipt {
    /// The calls did not all fit in one write, so send the report again.
    #[serde(skip_serializing_if = "is_default")]
    pub partial: bool,
    /// The game server after the calls, if there were any and it exists.
    #[serde(skip_serializing_if = "is_default")]
    pub server: Option<GameServer>,
    /// Why any of the calls could not be carried out.
    #[serde(skip_serializing_if = "is_default")]
    pub refusals: Vec<String>,
}
