//! The attempts at a task, and what a cell says before it starts one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checks, Validate};
use crate::input::Input;
use crate::{Ending, Epoch, Instance, Timestamp, is_default};

/// One try at a task, on one cell. It runs at most once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TaskAttempt {
    /// Names the attempt.
    pub instance_guid: String,
    /// The cell that it was placed on.
    pub cell_id: String,
    /// When it was placed, in Unix nanoseconds.
    pub placed_at: Timestamp,
    /// When its cell was given leave to start it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub started_at: Option<Timestamp>,
    /// The number of the request that got that leave.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start_id: Option<Epoch>,
    /// Its cell is to stop it, or has said that it will.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stopping: bool,
    /// Why it is stopping, or how it ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ending: Option<Ending>,
    /// When the store learned that it had ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ended_at: Option<Timestamp>,
}

impl TaskAttempt {
    #[doc(hidden)]
    pub fn new(instance_guid: String, cell_id: String, placed_at: Timestamp) -> Self {
        let (started_at, start_id, stopping, ending, ended_at) = Default::default();
        Self { instance_guid, cell_id, placed_at, started_at, start_id, stopping, ending, ended_at }
    }
}

/// A cell's request for leave to start an attempt. Only one request ever gets it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct TaskStart {
    /// The attempt. Its `process_guid` is the task's guid, and its index is 0.
    pub instance: Instance,
    /// A random number. A request that repeats it gets the same answer.
    pub start_id: Epoch,
}

impl TaskStart {
    /// A request under a number that the caller has drawn.
    pub fn new(instance: Instance, start_id: impl Into<Epoch>) -> Self {
        Self { instance, start_id: start_id.into() }
    }
}

impl Validate for TaskStart {
    fn check(&self, checks: &mut Checks) {
        checks.nested("instance", &self.instance);
    }
}

impl Input for TaskStart {
    fn stand_in() -> Self {
        Self::new(Instance::stand_in(), 0)
    }
}
