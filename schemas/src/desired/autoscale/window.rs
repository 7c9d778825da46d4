//! When a scheduled policy is active.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Autoscale;
use crate::check::{Checks, TTL_MS_MAX, Validate, quoted};
use crate::{Schedule, Timestamp, is_default, setters, whole_millis};

/// A period begins this long before its cron time, so that the servers are up by then.
const LEAD: Duration = Duration::from_secs(90);

/// A policy, and the times at which it applies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object such as {cron: \"0 18 * * *\", duration_ms: 3600000, policy: {buffer: {size: 20}}}")]
#[non_exhaustive]
pub struct ScheduledPolicy {
    /// It does not apply before this time, such as `2027-01-31T18:00:00Z`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub start: Option<String>,
    /// It does not apply from this time on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub end: Option<String>,
    /// When each period begins, as for a task. Without it the policy applies from `start` to `end`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cron: Option<String>,
    /// The time zone of `cron`; UTC by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_zone: Option<String>,
    /// How long each period lasts. Without it the first never ends.
    #[serde(default, skip_serializing_if = "is_default")]
    pub duration_ms: Option<u64>,
    /// Any policy but a schedule or a chain.
    pub policy: Autoscale,
}

fn instant(text: &Option<String>) -> Option<Timestamp> {
    let nanos = text.as_ref()?.parse::<jiff::Timestamp>().ok()?.as_nanosecond();
    Some(Timestamp::from_unix_nanos(nanos.clamp(0, u64::MAX.into()) as u64))
}

fn before(time: Timestamp, span: Duration) -> Timestamp {
    Timestamp::default().plus(time.since(Timestamp::default()).saturating_sub(span))
}

impl ScheduledPolicy {
    /// A policy that applies at all times, until those are narrowed.
    pub fn new(policy: Autoscale) -> Self {
        Self { start: None, end: None, cron: None, time_zone: None, duration_ms: None, policy }
    }

    setters! {
        /// Sets the start, in RFC 3339.
        start: impl Into<String> => Some(start.into());
        /// Sets the end, in RFC 3339.
        end: impl Into<String> => Some(end.into());
        /// Sets when each period begins.
        cron: impl Into<String> => Some(cron.into());
        /// Sets the time zone.
        time_zone: impl Into<String> => Some(time_zone.into());
    }

    /// Sets how long each period lasts.
    #[must_use]
    pub fn duration(mut self, duration: Duration) -> Self {
        self.duration_ms = Some(whole_millis(duration));
        self
    }

    fn schedule(&self) -> Option<Schedule> {
        Some(self.time_zone.iter().fold(Schedule::new(self.cron.as_ref()?), Schedule::time_zone))
    }

    #[doc(hidden)]
    pub fn has_ended(&self, now: Timestamp) -> bool {
        instant(&self.end).is_some_and(|end| end <= now)
    }

    /// Whether it applies now, and the next time at which that may change.
    pub(super) fn standing(&self, now: Timestamp) -> (bool, Option<Timestamp>) {
        let (start, end) = (instant(&self.start).unwrap_or_default(), instant(&self.end));
        if now < start || self.has_ended(now) {
            return (false, Some(start).filter(|start| now < *start));
        }
        let Some(schedule) = self.schedule() else { return (true, end) };
        let duration = self.duration_ms.map(Duration::from_millis);
        let since = duration.map_or(before(start, Duration::from_secs(1)), |duration| before(now, duration));
        let Some(firing) = schedule.next_after(since) else { return (false, None) };
        match before(firing, LEAD) {
            begins if now < begins => (false, Some(begins)),
            _ => (true, duration.map(|duration| firing.plus(duration)).into_iter().chain(end).min()),
        }
    }
}

impl Validate for ScheduledPolicy {
    fn check(&self, checks: &mut Checks) {
        for (field, text) in [("start", &self.start), ("end", &self.end)] {
            if let (Some(given), None) = (text, instant(text)) {
                checks.fail(field, format!("{} is not a time such as 2027-01-31T18:00:00Z", quoted(given)));
            }
        }
        let is_ordered = instant(&self.start).zip(instant(&self.end)).is_none_or(|(start, end)| start < end);
        checks.require(is_ordered, "end", "must be after start");
        checks.range("duration_ms", self.duration_ms.unwrap_or(1), 1..=TTL_MS_MAX);
        self.schedule().map(|schedule| checks.include(&schedule));
    }
}
