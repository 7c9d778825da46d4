//! Tasks: work that runs to completion, once or on a schedule.

mod attempt;
mod schedule;

use std::collections::BTreeMap;
use std::time::Duration;

pub use attempt::{TaskAttempt, TaskStart};
pub use schedule::Schedule;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::check::{Checks, TTL_MS_MAX, Validate, cut};
use crate::input::Input;
use crate::{
    Capability, DEFAULT_DOMAIN, DesiredLrp, Instance, Selector, Strategy, Tag, Timestamp, is_default, named_enum,
    setters, whole_millis,
};

const RETRIES_MAX: u64 = 100;
const KEPT_BY_DEFAULT: Duration = Duration::from_secs(7 * 24 * 60 * 60);
/// So much of a guid goes into the names that are made from it.
const STEM_BYTES: usize = 100;

named_enum! {
    /// How far a task has got.
    #[derive(Default)]
    TaskState {
        /// It waits for a cell, for its next try or, if it has a schedule, for its next time.
        #[default]
        Pending = "pending",
        /// An attempt has been started.
        Running = "running",
        /// An attempt exited with 0.
        Succeeded = "succeeded",
        /// Its last attempt failed, or it was cancelled.
        Failed = "failed",
    }
}

/// Work that runs to completion. With a `schedule` it does not run itself, but makes a task like itself at each time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Task {
    /// Names the task: 1 to 128 ASCII letters, digits, `_` or `-`.
    pub task_guid: String,
    /// A group for listings and watches.
    #[serde(default = "crate::desired::default_domain")]
    pub domain: String,
    /// The kind of cell that it needs.
    pub stack: String,
    /// What a cell does for one attempt, as for a process.
    #[schemars(length(min = 1))]
    pub actions: Vec<Value>,
    /// Its memory.
    #[serde(default, skip_serializing_if = "is_default")]
    pub memory_mb: u64,
    /// Its disk.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disk_mb: u64,
    /// Its CPU, in thousandths of a core.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cpu_millis: u64,
    /// The labels that its cell must have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub constraints: Option<Selector>,
    /// How the planner chooses cells.
    #[serde(default, skip_serializing_if = "is_default")]
    pub strategy: Strategy,
    /// Files that the cell writes for it, by relative path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, String>,
    /// How long an attempt has between SIGTERM and SIGKILL; 10 seconds by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stop_grace_ms: Option<u64>,
    /// Free text; at most 10 KiB.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotation: String,
    /// How many more attempts follow a failed one; none by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// How long each attempt may take; for ever by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout_ms: Option<u64>,
    /// How long it is kept once it has finished; a week by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_ms: Option<u64>,
    /// When it runs. A cron line alone means that line in UTC.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "schedule::line_or_object")]
    #[schemars(with = "Option<Schedule>")]
    pub schedule: Option<Schedule>,
    /// How far it has got. The store sets this and every field below.
    #[serde(default, skip_serializing_if = "is_default")]
    pub state: Option<TaskState>,
    /// What it waits for, or how it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
    /// Its attempts, from the first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: Vec<TaskAttempt>,
    /// When it was stored, in Unix nanoseconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub created_at: Option<Timestamp>,
    /// When it succeeded or failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finished_at: Option<Timestamp>,
    /// When its next attempt is due or, if it has a schedule, its next run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub due_at: Option<Timestamp>,
    /// It has been cancelled, so no attempt follows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancelled: bool,
    /// It has been deleted, and goes once its attempt has stopped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleting: bool,
    /// The scheduled task that this is a run of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub run_of: Option<String>,
    /// The stored version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tag: Option<Tag>,
}

impl Task {
    /// A task that runs once. It needs at least one [`action`](Self::action) to be valid.
    pub fn new(task_guid: impl Into<String>, stack: impl Into<String>) -> Self {
        Self {
            task_guid: task_guid.into(),
            domain: DEFAULT_DOMAIN.to_owned(),
            stack: stack.into(),
            actions: Vec::new(),
            memory_mb: 0,
            disk_mb: 0,
            cpu_millis: 0,
            constraints: None,
            strategy: Strategy::default(),
            files: BTreeMap::new(),
            stop_grace_ms: None,
            annotation: String::new(),
            retries: 0,
            timeout_ms: None,
            keep_ms: None,
            schedule: None,
            state: None,
            reason: None,
            attempts: Vec::new(),
            created_at: None,
            finished_at: None,
            due_at: None,
            cancelled: false,
            deleting: false,
            run_of: None,
            tag: None,
        }
    }

    /// Adds an action.
    #[must_use]
    pub fn action(mut self, action: Value) -> Self {
        self.actions.push(action);
        self
    }

    /// Adds a file.
    #[must_use]
    pub fn file(mut self, path: impl Into<String>, text: impl Into<String>) -> Self {
        self.files.insert(path.into(), text.into());
        self
    }

    setters! {
        /// Sets the domain.
        domain: impl Into<String> => domain.into();
        /// Sets the memory.
        memory_mb: u64 => memory_mb;
        /// Sets the disk.
        disk_mb: u64 => disk_mb;
        /// Sets the CPU, in thousandths of a core.
        cpu_millis: u64 => cpu_millis;
        /// Sets the labels that its cell must have.
        constraints: Selector => Some(constraints);
        /// Sets how many more attempts follow a failed one.
        retries: u32 => retries;
        /// Has it run at these times.
        schedule: Schedule => Some(schedule);
    }

    /// Sets how long each attempt may take.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout_ms = Some(whole_millis(timeout));
        self
    }

    /// Sets how long it is kept once it has finished.
    #[must_use]
    pub fn keep(mut self, time: Duration) -> Self {
        self.keep_ms = Some(whole_millis(time));
        self
    }

    /// Whether it has succeeded or failed.
    pub fn is_finished(&self) -> bool {
        matches!(self.state, Some(TaskState::Succeeded | TaskState::Failed))
    }

    /// The attempt that is on a cell now.
    pub fn attempt(&self) -> Option<&TaskAttempt> {
        self.attempts.last().filter(|attempt| attempt.ended_at.is_none())
    }

    /// That attempt, as its cell names it in reports.
    pub fn holder(&self) -> Option<Instance> {
        self.attempt().map(|attempt| Instance::new(&self.task_guid, 0, &attempt.instance_guid, &attempt.cell_id))
    }
}

#[doc(hidden)]
impl Task {
    /// What the user wrote of it.
    #[must_use]
    pub fn as_given(&self) -> Self {
        self.with_progress_of(&Self::new("", ""))
    }

    /// This definition, with all that the store has set in `other`.
    #[must_use]
    pub fn with_progress_of(&self, other: &Self) -> Self {
        Self {
            reason: other.reason.clone(),
            attempts: other.attempts.clone(),
            run_of: other.run_of.clone(),
            state: other.state,
            created_at: other.created_at,
            finished_at: other.finished_at,
            due_at: other.due_at,
            cancelled: other.cancelled,
            deleting: other.deleting,
            tag: other.tag,
            ..self.clone()
        }
    }

    /// A process of one instance, which is placed and started as an attempt is.
    pub fn as_process(&self) -> DesiredLrp {
        let mut lrp = DesiredLrp::new(&self.task_guid, &self.stack).domain(&self.domain).strategy(self.strategy);
        (lrp.actions, lrp.files, lrp.constraints) =
            (self.actions.clone(), self.files.clone(), self.constraints.clone());
        (lrp.memory_mb, lrp.disk_mb, lrp.cpu_millis) = (self.memory_mb, self.disk_mb, self.cpu_millis);
        lrp.stop_grace_ms = self.stop_grace_ms;
        lrp
    }

    /// What a cell must be able to do to run it.
    pub fn capabilities(&self) -> Vec<Capability> {
        [vec![Capability::Tasks], self.as_process().capabilities()].concat()
    }

    /// Whether the planner should find it a cell now.
    pub fn awaits_cell(&self) -> bool {
        self.schedule.is_none() && !self.is_finished() && self.attempt().is_none() && self.due_at.is_none()
    }

    pub fn kept_for(&self) -> Duration {
        self.keep_ms.map_or(KEPT_BY_DEFAULT, Duration::from_millis)
    }

    /// The name under which cells keep its output. All runs of a schedule share a log.
    pub fn log_name(&self) -> &str {
        self.run_of.as_deref().unwrap_or(&self.task_guid)
    }

    /// What the names of its attempts start with. An earlier task of the same name had another.
    pub fn attempt_stem(&self) -> String {
        format!("{}-{}", cut(&self.task_guid, STEM_BYTES), cut(&self.tag.unwrap_or_default().epoch.to_string(), 8))
    }

    /// The name of its run for `time`, such as `backup-20270131-023000`.
    pub fn run_name(&self, time: Timestamp) -> String {
        let time = humantime::format_rfc3339_seconds(time.into()).to_string();
        format!("{}-{}", self.task_guid, time.replace(['-', ':', 'Z'], "").replace('T', "-"))
    }
}

impl Validate for Task {
    fn check(&self, checks: &mut Checks) {
        checks.id("task_guid", &self.task_guid);
        let mut process = self.as_process().annotation(&self.annotation);
        "x".clone_into(&mut process.process_guid);
        checks
            .include(&process)
            .range("retries", self.retries, 0..=RETRIES_MAX)
            .range("timeout_ms", self.timeout_ms.unwrap_or(1), 1..=TTL_MS_MAX)
            .range("keep_ms", self.keep_ms.unwrap_or(0), 0..=TTL_MS_MAX);
        if let Some(schedule) = &self.schedule {
            checks.nested("schedule", schedule).bytes("task_guid", self.task_guid.len(), STEM_BYTES);
            // A run is stored in one write with its schedule, and etcd takes 1.5 MiB in one.
            checks.require(crate::check::json_bytes(self) <= 512 << 10, "schedule", "is for a task of at most 512 KiB");
        }
    }
}

impl Input for Task {
    fn stand_in() -> Self {
        Self::new("x", "x").action(Value::Null)
    }
}
