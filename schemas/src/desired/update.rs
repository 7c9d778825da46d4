//! How a process moves to a new definition, and how far that has got.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::DesiredLrp;
use crate::check::{Checks, TTL_MS_MAX, Validate};
use crate::{Timestamp, is_default, named_enum, setters, whole_millis};

/// A number of instances, or a percentage of a process's count. In JSON it is `2` or `"25%"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Portion {
    /// This many.
    Count(u32),
    /// This many in a hundred.
    Percent(u32),
}

impl Portion {
    fn is_zero(self) -> bool {
        matches!(self, Self::Count(0) | Self::Percent(0))
    }

    /// In hundredths of an instance.
    fn of(self, instances: u32) -> u64 {
        match self {
            Self::Count(count) => u64::from(count) * 100,
            Self::Percent(percent) => u64::from(percent) * u64::from(instances),
        }
    }

    fn check(self, field: &str, checks: &mut Checks) {
        match self {
            Self::Count(count) => checks.range(field, count, 0..=DesiredLrp::INSTANCES_MAX.into()),
            Self::Percent(percent) => checks.require(percent <= 100, field, "must be at most 100%"),
        };
    }
}

impl From<u32> for Portion {
    fn from(count: u32) -> Self {
        Self::Count(count)
    }
}

impl fmt::Display for Portion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl Serialize for Portion {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Count(count) => serializer.serialize_u32(*count),
            Self::Percent(_) => serializer.collect_str(self),
        }
    }
}

impl<'de> Deserialize<'de> for Portion {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let portion = match Value::deserialize(deserializer)? {
            Value::String(text) => match text.trim().strip_suffix('%') {
                Some(percent) => percent.trim().parse().ok().map(Self::Percent),
                None => text.trim().parse().ok().map(Self::Count),
            },
            other => u32::deserialize(other).ok().map(Self::Count),
        };
        portion.ok_or_else(|| serde::de::Error::custom("must be a whole number such as 2, or a percentage such as 25%"))
    }
}

impl JsonSchema for Portion {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Portion".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "description": "A number of instances, or a percentage of them such as `25%`.",
            "type": ["integer", "string"],
        })
    }
}

/// Makes a process replace its instances when its definition changes. The defaults give up no capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, expecting = "an object such as {} or {max_surge: 1}")]
#[non_exhaustive]
pub struct UpdatePolicy {
    /// How many instances may run beyond the count, rounded up; 25% by default.
    pub max_surge: Portion,
    /// How many may be missing from the count, rounded down. If unset, none may while there is room for more, and
    /// otherwise one.
    #[serde(skip_serializing_if = "is_default")]
    pub max_unavailable: Option<Portion>,
    /// How long a new instance must run before the one that it replaces is stopped; 5 seconds by default.
    pub min_ready_ms: u64,
    /// The update fails after this long without progress; 10 minutes by default.
    pub progress_deadline_ms: u64,
    /// Whether a failed update goes back to the last good version; true by default.
    pub auto_revert: bool,
}

impl Default for UpdatePolicy {
    fn default() -> Self {
        Self {
            max_surge: Portion::Percent(25),
            max_unavailable: None,
            min_ready_ms: 5_000,
            progress_deadline_ms: 600_000,
            auto_revert: true,
        }
    }
}

impl UpdatePolicy {
    setters! {
        /// Sets how many instances may run beyond the count.
        max_surge: impl Into<Portion> => max_surge.into();
        /// Sets how many may be missing from the count.
        max_unavailable: impl Into<Portion> => Some(max_unavailable.into());
        /// Sets whether a failed update goes back to the last good version.
        auto_revert: bool => auto_revert;
    }

    /// Sets how long a new instance must run before the one that it replaces is stopped.
    #[must_use]
    pub fn min_ready(mut self, time: Duration) -> Self {
        self.min_ready_ms = whole_millis(time);
        self
    }

    /// Sets how long the update may go without progress.
    #[must_use]
    pub fn progress_deadline(mut self, time: Duration) -> Self {
        self.progress_deadline_ms = whole_millis(time);
        self
    }
}

#[doc(hidden)]
impl UpdatePolicy {
    pub fn surge(&self, instances: u32) -> usize {
        self.max_surge.of(instances).div_ceil(100) as usize
    }

    /// With no surge this is at least one, or a small process could never move.
    pub fn unavailable(&self, instances: u32) -> usize {
        let allowed = self.max_unavailable.map_or(0, |portion| portion.of(instances) / 100) as usize;
        allowed.max(self.max_surge.is_zero().into())
    }

    /// Whether an instance may be stopped to make room for its replacement.
    pub fn may_make_room(&self) -> bool {
        !self.max_unavailable.is_some_and(Portion::is_zero)
    }
}

impl Validate for UpdatePolicy {
    fn check(&self, checks: &mut Checks) {
        self.max_surge.check("max_surge", checks);
        self.max_unavailable.into_iter().for_each(|portion| portion.check("max_unavailable", checks));
        let can_move = !self.max_surge.is_zero() || self.max_unavailable.is_some_and(|portion| !portion.is_zero());
        checks
            .require(can_move, "max_unavailable", "must be above 0 when max_surge is 0, or nothing could be replaced")
            .range("min_ready_ms", self.min_ready_ms, 0..=TTL_MS_MAX)
            .range("progress_deadline_ms", self.progress_deadline_ms, 1..=TTL_MS_MAX);
        if self.progress_deadline_ms > 0 && self.progress_deadline_ms <= self.min_ready_ms {
            let cause = format!("must be longer than min_ready_ms, which is {}", self.min_ready_ms);
            checks.fail("progress_deadline_ms", cause);
        }
    }
}

named_enum! {
    /// How far an update has got.
    UpdatePhase {
        /// No instance of the new version has proved itself yet, so the last good one replaces what is lost.
        Proving = "proving",
        /// One has, and the outdated instances are being replaced.
        Rolling = "rolling",
        /// It has failed, and was not reverted. It goes on if an instance proves itself after all.
        Stalled = "stalled",
        /// It has failed, and the process is going back to the last good version.
        Reverting = "reverting",
        /// The process has gone back. This stays until the process is next applied.
        Reverted = "reverted",
    }
}

/// An update that is under way, or has failed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UpdateStatus {
    /// How far it has got.
    pub phase: UpdatePhase,
    /// When the phase began, in Unix nanoseconds.
    pub since: Timestamp,
    /// The last version that worked, if there is one to go back to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub good_version: Option<u32>,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<String>,
    /// What it will cost, if there was no room for old and new instances to overlap when it began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warning: Option<String>,
}

impl UpdateStatus {
    #[doc(hidden)]
    pub fn new(phase: UpdatePhase, since: Timestamp) -> Self {
        Self { phase, since, good_version: None, failure: None, warning: None }
    }

    /// Whether the version that is wanted has proved itself.
    #[doc(hidden)]
    pub fn is_proved(&self) -> bool {
        !matches!(self.phase, UpdatePhase::Proving | UpdatePhase::Stalled)
    }
}
