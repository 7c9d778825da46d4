//! The steps of a rollout, in the shapes of Argo Rollouts.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Destination, HeaderRule, MirrorRule, Rollout, RouteRule, check_free_form};
use crate::check::{Checks, NAME_BYTES_MAX, TTL_MS_MAX};
use crate::{DesiredLrp, ErrorCode, ObjectKey, is_default, parse_duration, setters};

const CONFIG_BYTES_MAX: usize = 2048;

/// One step of a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Step {
    /// Grows the canary to this share of the count, then gives it this weight.
    SetWeight(i32),
    /// Waits.
    Pause(Pause),
    /// Sizes the canary without moving traffic.
    SetCanaryScale(CanaryScale),
    /// Sets or removes a header rule.
    SetHeaderRoute(HeaderRule),
    /// Sets or removes a mirror rule.
    SetMirrorRoute(MirrorRule),
    /// Sends traffic to further destinations until it is judged.
    Experiment(Judgement),
    /// Waits to be judged.
    Analysis(Judgement),
    /// Waits for your own program, which watches the rollout, to do its work and give a verdict.
    Plugin(Judgement),
}

/// A length of time. In JSON it is seconds, or text such as `90s` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepDuration(Duration);

impl From<StepDuration> for Duration {
    fn from(duration: StepDuration) -> Self {
        duration.0
    }
}

impl fmt::Display for StepDuration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl Serialize for StepDuration {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for StepDuration {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let given = Value::deserialize(deserializer)?;
        let duration = given.as_u64().map(Duration::from_secs).or_else(|| parse_duration(given.as_str()?).ok());
        duration.map(Self).ok_or_else(|| serde::de::Error::custom("must be whole seconds, or like 90s, 5m or 1h"))
    }
}

impl JsonSchema for StepDuration {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "StepDuration".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["string", "integer"], "description": "Seconds, or text such as 90s or 5m."})
    }
}

/// A wait, which promoting ends.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Pause {
    /// It also ends after this long.
    #[serde(skip_serializing_if = "is_default")]
    pub duration: Option<StepDuration>,
}

impl Pause {
    setters! {
        /// Ends it after this long.
        duration: Duration => Some(StepDuration(duration));
    }
}

/// The canary's size from this step on. Exactly one field is set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CanaryScale {
    /// This many instances.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: Option<u32>,
    /// As many as this weight would need.
    #[serde(default, skip_serializing_if = "is_default")]
    pub weight: Option<i32>,
    /// As many as its weight needs, which is the default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub match_traffic_weight: bool,
}

impl CanaryScale {
    /// This many instances.
    pub fn replicas(replicas: u32) -> Self {
        Self { replicas: Some(replicas), weight: None, match_traffic_weight: false }
    }

    /// As many as this weight would need.
    pub fn weight(weight: i32) -> Self {
        Self { replicas: None, weight: Some(weight), match_traffic_weight: false }
    }

    /// As many as the canary's weight needs.
    pub fn match_traffic_weight() -> Self {
        Self { replicas: None, weight: None, match_traffic_weight: true }
    }
}

/// Work that is judged elsewhere: by a verdict, or by an object's health. Failure aborts the rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Judgement {
    /// Tells the judge what to do.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The judge's own settings.
    #[serde(skip_serializing_if = "is_default")]
    pub config: Option<Value>,
    /// The step passes when this object is Healthy, and fails when it is Unhealthy.
    #[serde(skip_serializing_if = "is_default")]
    pub object: Option<ObjectKey>,
    /// How long the object is watched before it can pass the step.
    #[serde(skip_serializing_if = "is_default")]
    pub duration: Option<StepDuration>,
    /// In an experiment, the services that get traffic meanwhile. The rollout does not scale their processes.
    #[serde(skip_serializing_if = "is_default")]
    pub destinations: Vec<Destination>,
}

impl Judgement {
    setters! {
        /// Names the work.
        name: impl Into<String> => Some(name.into());
        /// Gives the judge settings.
        config: Value => Some(config);
        /// Has an object's health judge.
        object: ObjectKey => Some(object);
        /// Watches the object for this long.
        duration: Duration => Some(StepDuration(duration));
        /// Sends traffic to these meanwhile.
        destinations: impl IntoIterator<Item = Destination> => destinations.into_iter().collect();
    }
}

#[doc(hidden)]
impl Step {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::SetWeight(_) => "setWeight",
            Self::Pause(_) => "pause",
            Self::SetCanaryScale(_) => "setCanaryScale",
            Self::SetHeaderRoute(_) => "setHeaderRoute",
            Self::SetMirrorRoute(_) => "setMirrorRoute",
            Self::Experiment(_) => "experiment",
            Self::Analysis(_) => "analysis",
            Self::Plugin(_) => "plugin",
        }
    }

    pub fn weight(&self) -> Option<i32> {
        if let Self::SetWeight(weight) = self { Some(*weight) } else { None }
    }

    pub fn rule(&self) -> Option<RouteRule> {
        match self {
            Self::SetHeaderRoute(rule) => Some(RouteRule::Header(rule.clone())),
            Self::SetMirrorRoute(rule) => Some(RouteRule::Mirror(rule.clone())),
            _ => None,
        }
    }

    pub fn judgement(&self) -> Option<&Judgement> {
        match self {
            Self::Experiment(judged) | Self::Analysis(judged) | Self::Plugin(judged) => Some(judged),
            _ => None,
        }
    }

    pub fn duration(&self) -> Option<Duration> {
        if let Self::Pause(pause) = self { pause.duration } else { self.judgement()?.duration }.map(Duration::from)
    }

    /// `weight` is the canary's when the step begins.
    pub(super) fn check_in(&self, rollout: &Rollout, weight: i32, checks: &mut Checks) {
        if let Self::SetWeight(weight) = self {
            let bounds = 0..=rollout.max_weight;
            checks.coded(ErrorCode::InvalidWeight, |checks| checks.between(self.kind(), *weight, bounds));
        }
        checks.under(self.kind(), |checks| {
            let is_brief = self.duration().is_none_or(|duration| duration <= Duration::from_millis(TTL_MS_MAX));
            checks.require(is_brief, "duration", "must be at most 1 year");
            self.rule().inspect(|rule| rule.check_among(&rollout.managed_routes, checks));
            if let Self::SetCanaryScale(CanaryScale { replicas, weight, match_traffic_weight }) = self {
                let given = [replicas.is_some(), weight.is_some(), *match_traffic_weight].map(u8::from);
                let one = "must be the only field, unless weight or matchTrafficWeight is";
                checks.require(given.iter().sum::<u8>() == 1, "replicas", one);
                checks.range("replicas", replicas.unwrap_or(0), 0..=DesiredLrp::INSTANCES_MAX.into());
                rollout.check_weights("", weight.unwrap_or(0), &[], checks);
            }
            if let Some(Judgement { name, config, object, duration, destinations }) = self.judgement() {
                checks.bytes("name", name.as_ref().map_or(0, String::len), NAME_BYTES_MAX);
                check_free_form(checks, "config", config, CONFIG_BYTES_MAX);
                object.iter().for_each(|object| _ = checks.nested("object", object));
                checks.require(duration.is_none() || object.is_some(), "duration", "needs an object to watch");
                if !destinations.is_empty() {
                    checks.require(matches!(self, Self::Experiment(_)), "destinations", "are for experiments only");
                    rollout.check_weights("destinations", weight, destinations, checks);
                }
            }
        });
    }
}
