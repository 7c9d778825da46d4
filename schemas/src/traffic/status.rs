//! How far a rollout has got.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Destination, RouteRule};
use crate::check::{Checks, Validate};
use crate::input::Input;
use crate::{Error, Timestamp, is_default, named_enum, setters};

named_enum! {
    /// The stage that a rollout is in.
    #[derive(Default)]
    RolloutPhase {
        /// It has no steps, and is driven by hand.
        #[default]
        Manual = "Manual",
        /// It is working on a step.
        Progressing = "Progressing",
        /// It is at a pause, or has waited too long for a named router.
        Paused = "Paused",
        /// It is past its last step, and moving all traffic to the canary.
        Promoting = "Promoting",
        /// The stable service stands for the new version.
        Promoted = "Promoted",
        /// Traffic goes back to the stable service, and stays until a retry or a new version.
        Aborted = "Aborted",
    }
}

/// What a rollout asks of its routers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Split {
    /// The canary's weight.
    pub weight: i32,
    /// Further services with weights. The stable service has the rest of `max_weight`.
    #[serde(skip_serializing_if = "is_default")]
    pub extras: Vec<Destination>,
    /// The rules, in order of precedence.
    #[serde(skip_serializing_if = "is_default")]
    pub rules: Vec<RouteRule>,
    /// The process that the stable service stands for.
    #[serde(skip_serializing_if = "is_default")]
    pub stable_process: String,
    /// The process that the canary service stands for.
    #[serde(skip_serializing_if = "is_default")]
    pub canary_process: String,
}

/// The count that a rollout gives a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ProcessSize {
    /// The count.
    pub instances: u32,
    /// When the instances beyond it are stopped, in Unix nanoseconds. They get no new requests meanwhile.
    #[serde(skip_serializing_if = "is_default")]
    pub retire_at: Option<Timestamp>,
}

/// A change of the store's routes that some named router has yet to fetch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Publication {
    /// When it was made, in Unix nanoseconds.
    pub since: Timestamp,
    /// The revision at which it was made. If unset, that is the one at which the rollout was last written.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: Option<u64>,
}

/// How far a rollout has got. The store sets it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct RolloutStatus {
    /// Its stage.
    pub phase: RolloutPhase,
    /// The current step, counting from 0. Past the last, it is the number of steps.
    pub step: u32,
    /// When the step's duration is over, in Unix nanoseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub deadline: Option<Timestamp>,
    /// How many instances carry the whole load.
    #[serde(skip_serializing_if = "is_default")]
    pub instances: Option<u32>,
    /// What the routers are to do now.
    pub split: Split,
    /// The routers that have not confirmed the split, by key, with their errors. `store` is the store's own routes.
    #[serde(skip_serializing_if = "is_default")]
    pub unverified: BTreeMap<String, Option<Error>>,
    /// Its last change, until every named router has fetched that.
    #[serde(skip_serializing_if = "is_default")]
    pub unfetched: Option<Publication>,
    /// Since when the canary has been short of instances, if the rollout has a progress deadline.
    #[serde(skip_serializing_if = "is_default")]
    pub short_since: Option<Timestamp>,
    /// The process that was stable before the last promotion.
    #[serde(skip_serializing_if = "is_default")]
    pub previous_process: Option<String>,
    /// The processes whose counts it owns.
    #[serde(skip_serializing_if = "is_default")]
    pub sizes: BTreeMap<String, ProcessSize>,
    /// What it waits for.
    #[serde(skip_serializing_if = "is_default")]
    pub waiting: Option<String>,
    /// Why it was aborted.
    #[serde(skip_serializing_if = "is_default")]
    pub abort_reason: Option<String>,
}

/// The result of an experiment, an analysis or a plugin's work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Verdict {
    /// The rollout goes on if so, and is aborted if not.
    pub passed: bool,
    /// Only if the rollout is at this step, counting from 0.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<u32>,
    /// Only if this is still the canary's process.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary_process: Option<String>,
    /// Why it failed; at most 1,024 bytes are kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
}

impl Verdict {
    /// A pass or a failure, for whichever judged step is current.
    pub fn new(passed: bool) -> Self {
        Self { passed, step: None, canary_process: None, reason: None }
    }

    setters! {
        /// Keeps a late verdict from judging another step.
        step: u32 => Some(step);
        /// Keeps a late verdict from judging another version.
        canary_process: impl Into<String> => Some(canary_process.into());
        /// Says why it failed.
        reason: impl Into<String> => Some(reason.into());
    }
}

impl Validate for Verdict {
    fn check(&self, checks: &mut Checks) {
        checks.id("canary_process", self.canary_process.as_deref().unwrap_or("x"));
    }
}

impl Input for Verdict {
    fn stand_in() -> Self {
        Self::new(true)
    }
}
