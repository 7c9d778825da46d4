//! The policies by which the store sets a fleet's count, as users write them.

#[allow(missing_docs, reason = "only the planner uses these")]
mod rules;
mod window;

use std::time::Duration;

pub use rules::{Demand, FleetMember, Scaling};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use window::ScheduledPolicy;

use super::{DesiredLrp, Portion};
use crate::check::{Checks, NAME_BYTES_MAX, TTL_MS_MAX, Validate};
use crate::{ServerTemplate, TallyKind, Timestamp, is_default, setters, whole_millis};

const CHAIN_MAX: usize = 32;
const URL_BYTES_MAX: usize = 2048;
const CA_BYTES_MAX: usize = 16 * 1024;

/// Sets a fleet's count. Whatever it answers is kept within the fleet's `min_instances` and `max_instances`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Autoscale {
    /// Keeps some servers unallocated. Reserved ones are among those.
    Buffer(BufferPolicy),
    /// Keeps room in a counter, over the whole fleet.
    Counter(RoomPolicy),
    /// Keeps room in a list, over the whole fleet.
    List(RoomPolicy),
    /// Asks a server of yours.
    Webhook(WebhookPolicy),
    /// Follows another policy at certain times, and gives no answer at others.
    Schedule(Box<ScheduledPolicy>),
    /// The first entry that gives an answer sets the count.
    Chain(Vec<ChainEntry>),
}

/// How many servers to keep unallocated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object such as {size: 5}")]
#[non_exhaustive]
pub struct BufferPolicy {
    /// A number, or a percentage of the whole fleet.
    pub size: Portion,
    /// The lowest count. A percentage needs at least 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_instances: u32,
    /// The highest count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_instances: Option<u32>,
}

impl BufferPolicy {
    /// A buffer with no bounds of its own.
    pub fn new(size: impl Into<Portion>) -> Self {
        Self { size: size.into(), min_instances: 0, max_instances: None }
    }

    setters! {
        /// Sets the lowest count.
        min_instances: u32 => min_instances;
        /// Sets the highest count.
        max_instances: u32 => Some(max_instances);
    }
}

/// How much room to keep in a counter or a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object such as {name: players, size: 20}")]
#[non_exhaustive]
pub struct RoomPolicy {
    /// Its name in the fleet's template.
    pub name: String,
    /// A number, or a percentage of the fleet's capacity.
    pub size: Portion,
    /// The lowest capacity of the whole fleet. A percentage needs at least 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_capacity: u64,
    /// The highest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_capacity: Option<u64>,
}

impl RoomPolicy {
    /// A policy with no bounds of its own.
    pub fn new(name: impl Into<String>, size: impl Into<Portion>) -> Self {
        Self { name: name.into(), size: size.into(), min_capacity: 0, max_capacity: None }
    }

    setters! {
        /// Sets the lowest capacity.
        min_capacity: u64 => min_capacity;
        /// Sets the highest capacity.
        max_capacity: u64 => Some(max_capacity);
    }
}

/// A server that is posted the fleet's status, and answers with a count, in the JSON of Agones's webhooks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object such as {url: \"https://scaler.internal/scale\"}")]
#[non_exhaustive]
pub struct WebhookPolicy {
    /// Where to post. The leading daemon must allow its host.
    pub url: String,
    /// The authorities to trust, in PEM. By default they are the system's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub authorities: Option<String>,
    /// How often it is asked while no allocation or count changes; 30 seconds by default.
    #[serde(default = "default_period_ms")]
    pub period_ms: u64,
}

fn default_period_ms() -> u64 {
    30_000
}

impl WebhookPolicy {
    /// A webhook at this URL.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), authorities: None, period_ms: default_period_ms() }
    }

    setters! {
        /// Sets the authorities to trust, in PEM.
        authorities: impl Into<String> => Some(authorities.into());
    }

    /// Sets how often it is asked while nothing changes.
    #[must_use]
    pub fn period(mut self, period: Duration) -> Self {
        self.period_ms = whole_millis(period);
        self
    }
}

/// One policy of a chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object such as {id: weekend, policy: {buffer: {size: 20}}}")]
#[non_exhaustive]
pub struct ChainEntry {
    /// What the fleet's status calls it.
    pub id: String,
    /// Any policy but a chain.
    pub policy: Autoscale,
}

impl ChainEntry {
    /// Names a policy.
    pub fn new(id: impl Into<String>, policy: Autoscale) -> Self {
        Self { id: id.into(), policy }
    }
}

/// What a fleet's policy last made of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct AutoscaleStatus {
    /// The policy that gave the count, such as `Buffer` or `Chain:weekend:Schedule`. Unset if none gives one now.
    #[serde(skip_serializing_if = "is_default")]
    pub policy: Option<String>,
    /// A bound kept the count from what the policy asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub limited: bool,
    /// That bound was an upper one.
    #[serde(skip_serializing_if = "is_default")]
    pub at_cap: bool,
    /// Why a policy failed, even if a later one of its chain has answered.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// When the count last changed, in Unix nanoseconds.
    #[serde(skip_serializing_if = "is_default")]
    pub last_scaled: Option<Timestamp>,
    /// The last answer of each webhook that is being asked.
    #[serde(skip_serializing_if = "is_default")]
    pub answers: Vec<WebhookAnswer>,
}

/// What a webhook last said. With neither a count nor an error, it has asked for no change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct WebhookAnswer {
    /// The webhook.
    pub url: String,
    /// The count that it asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub instances: Option<u32>,
    /// Why it gave no answer.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<String>,
}

#[doc(hidden)]
impl Autoscale {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Buffer(_) => "Buffer",
            Self::Counter(_) => "Counter",
            Self::List(_) => "List",
            Self::Webhook(_) => "Webhook",
            Self::Schedule(_) => "Schedule",
            Self::Chain(_) => "Chain",
        }
    }

    /// This policy, and all that are within it.
    pub fn parts(&self) -> Vec<&Self> {
        let within = match self {
            Self::Schedule(schedule) => schedule.policy.parts(),
            Self::Chain(entries) => entries.iter().flat_map(|entry| entry.policy.parts()).collect(),
            _ => Vec::new(),
        };
        [vec![self], within].concat()
    }

    /// With no `template`, the names of counters and lists are not checked.
    pub fn check_for(&self, template: Option<&ServerTemplate>, checks: &mut Checks) {
        let room = |kind: TallyKind, policy: &RoomPolicy, checks: &mut Checks| {
            let is_known = template.is_none_or(|it| kind.find(&policy.name, &it.counters, &it.lists).is_some());
            checks.keys("name", [&policy.name], 1);
            checks.require(is_known, "name", &format!("is no {kind} of the fleet's template"));
            check_size(policy.size, ("min_capacity", policy.min_capacity), policy.max_capacity, checks);
        };
        checks.under(self.name().to_lowercase(), |checks| match self {
            Self::Buffer(BufferPolicy { size, min_instances, max_instances }) => {
                let most = u64::from(DesiredLrp::INSTANCES_MAX);
                checks.range("min_instances", *min_instances, 0..=most);
                checks.range("max_instances", max_instances.unwrap_or(1), 1..=most);
                let least = ("min_instances", u64::from(*min_instances));
                check_size(*size, least, Some(max_instances.map_or(most, u64::from)), checks);
            }
            Self::Counter(policy) => room(TallyKind::Counter, policy, checks),
            Self::List(policy) => room(TallyKind::List, policy, checks),
            Self::Webhook(webhook) => webhook.check(checks),
            Self::Schedule(schedule) => {
                let is_simple = !matches!(schedule.policy, Self::Schedule(_) | Self::Chain(_));
                checks.include(&**schedule).require(is_simple, "policy", "must not be a schedule or a chain");
                checks.under("policy", |checks| schedule.policy.check_for(template, checks));
            }
            Self::Chain(_) => {}
        });
        let Self::Chain(entries) = self else { return };
        checks.require(!entries.is_empty(), "chain", "must not be empty").count("chain", entries.len(), CHAIN_MAX);
        for (position, ChainEntry { id, policy }) in entries.iter().enumerate().take(CHAIN_MAX) {
            checks.under(format_args!("chain[{position}]"), |checks| {
                let is_first = entries[..position].iter().all(|earlier| earlier.id != *id);
                checks.bytes("id", id.len(), NAME_BYTES_MAX).require(is_first, "id", "is an earlier entry's too");
                checks.require(!matches!(policy, Self::Chain(_)), "policy", "must not be a chain");
                checks.under("policy", |checks| policy.check_for(template, checks));
            });
        }
    }
}

/// A percentage of nothing is nothing, so a fleet that could reach 0 would never grow again.
fn check_size(size: Portion, (least_field, least): (&str, u64), most: Option<u64>, checks: &mut Checks) {
    let most = most.unwrap_or(u64::MAX);
    checks.require(least <= most, least_field, "must not be above the maximum");
    match size {
        Portion::Count(count) => checks
            .require(count >= 1, "size", "must be at least 1")
            .require(u64::from(count) <= most, "size", "must not be above the maximum")
            .require(least == 0 || least >= count.into(), least_field, "must be 0, or at least the buffer's size"),
        Portion::Percent(percent) => checks.require((1..=99).contains(&percent), "size", "must be 1% to 99%").require(
            least >= 1,
            least_field,
            "must be at least 1 beside a percentage",
        ),
    };
}

impl Validate for WebhookPolicy {
    fn check(&self, checks: &mut Checks) {
        let rest = ["http://", "https://"].into_iter().find_map(|scheme| self.url.strip_prefix(scheme));
        let host = rest.and_then(|rest| rest.split(['/', '?', '#']).next()).unwrap_or_default();
        let is_sound = !host.is_empty() && !host.contains('@') && self.url.bytes().all(|byte| byte.is_ascii_graphic());
        checks
            .require(is_sound, "url", "must be like https://scaler.internal/scale, with no user name and no spaces")
            .bytes("url", self.url.len(), URL_BYTES_MAX)
            .bytes("authorities", self.authorities.as_ref().map_or(0, String::len), CA_BYTES_MAX)
            .range("period_ms", self.period_ms, 1_000..=TTL_MS_MAX);
    }
}
