//! A rollout: two services, the routes between which it moves traffic, and its steps.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{RolloutPhase, RolloutStatus, Step, WEIGHT_MAX, check_free_form, first_repeat, hundred};
use crate::check::{Checks, TTL_MS_MAX, Validate, is_id, quoted};
use crate::game_server::default_namespace;
use crate::input::{self, Input};
use crate::stored::{Collection, Key};
use crate::{DesiredLrp, Error, ErrorCode, Result, Tag, is_default, setters, whole_millis};

/// Names the store's own routes among the routers.
pub const STORE_ROUTER: &str = "store";
/// They are written in one transaction, beside the rollout and its processes.
const ROUTES_MAX: usize = 32;
const ROUTERS_MAX: usize = 4;
const CONFIG_BYTES_MAX: usize = 16 * 1024;
const STEPS_MAX: usize = 100;
const RULES_MAX: usize = 8;

/// Moves requests from a stable service to a canary service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Rollout {
    /// The namespace.
    #[serde(default = "default_namespace")]
    pub namespace: String,
    /// The name within it.
    pub name: String,
    /// The service that each route's `to` names.
    #[serde(default)]
    pub stable_service: String,
    /// The service of the new version.
    #[serde(default)]
    pub canary_service: String,
    /// The process that the stable service stands for at first. The default is what its routes say.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stable_process: Option<String>,
    /// The process of the new version. The default has the canary service's name. Changing it starts the steps over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub canary_process: Option<String>,
    /// The store's routes, each as `name` or `namespace/name`; at most 32.
    #[serde(default, skip_serializing_if = "is_default")]
    pub routes: Vec<String>,
    /// Other routers' settings, by key, such as `argoproj-labs/openshift`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub routers: BTreeMap<String, Value>,
    /// How many instances carry the whole load. The default is what the stable process had at the start.
    #[serde(default, skip_serializing_if = "is_default")]
    pub instances: Option<u32>,
    /// At most 100. With none, the rollout is driven by hand and scales nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub steps: Vec<Step>,
    /// It is aborted once its canary has been short of instances for this long. By default it waits for ever.
    #[serde(default, skip_serializing_if = "is_default")]
    pub progress_deadline_ms: Option<u64>,
    /// The weight that stands for all traffic, 1 to 256.
    #[serde(default = "hundred")]
    pub max_weight: i32,
    /// The names that its rules may have, in order of precedence; at most 8.
    #[serde(default, skip_serializing_if = "is_default")]
    pub managed_routes: Vec<String>,
    /// How far it has got. A write of the rollout ignores this.
    #[serde(default)]
    pub status: RolloutStatus,
    /// The stored version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tag: Option<Tag>,
}

impl Rollout {
    /// A rollout between two services. It needs `routes` or a `router`.
    pub fn new(
        namespace: impl Into<String>,
        name: impl Into<String>,
        stable_service: impl Into<String>,
        canary_service: impl Into<String>,
    ) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            stable_service: stable_service.into(),
            canary_service: canary_service.into(),
            stable_process: None,
            canary_process: None,
            routes: Vec::new(),
            routers: BTreeMap::new(),
            instances: None,
            steps: Vec::new(),
            progress_deadline_ms: None,
            max_weight: hundred(),
            managed_routes: Vec::new(),
            status: RolloutStatus::default(),
            tag: None,
        }
    }

    setters! {
        /// Names the process that the stable service stands for at first.
        stable_process: impl Into<String> => Some(stable_process.into());
        /// Names the process of the new version.
        canary_process: impl Into<String> => Some(canary_process.into());
        /// Steers these routes of the store.
        routes: impl IntoIterator<Item = impl Into<String>> => routes.into_iter().map(Into::into).collect();
        /// Sets how many instances carry the whole load.
        instances: u32 => Some(instances);
        /// Replaces the steps.
        steps: impl IntoIterator<Item = Step> => steps.into_iter().collect();
        /// Sets the weight that stands for all traffic.
        max_weight: i32 => max_weight;
        /// Names its rules, in order of precedence.
        managed_routes: impl IntoIterator<Item = impl Into<String>> =>
            managed_routes.into_iter().map(Into::into).collect();
    }

    /// Aborts it once its canary has been short of instances for this long.
    #[must_use]
    pub fn progress_deadline(mut self, time: Duration) -> Self {
        self.progress_deadline_ms = Some(whole_millis(time));
        self
    }

    /// Also steers the router of this key, with these settings.
    #[must_use]
    pub fn router(mut self, key: impl Into<String>, config: impl Into<Value>) -> Self {
        self.routers.insert(key.into(), config.into());
        self
    }
}

#[doc(hidden)]
impl Rollout {
    pub fn key(&self) -> Key {
        Collection::Rollout.named(&self.namespace, &self.name)
    }

    /// The key of the rollout that prints as `text`, which is how routes and processes name their owner.
    pub fn key_of(text: &str) -> Option<Key> {
        text.split_once('/').map(|(namespace, name)| Collection::Rollout.named(namespace, name))
    }

    pub fn is_manual(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, RolloutPhase::Promoted | RolloutPhase::Aborted)
    }

    /// What the user wrote of it.
    pub fn as_given(&self) -> Self {
        let mut given = Self { status: RolloutStatus::default(), tag: None, ..self.clone() };
        for step in &mut given.steps {
            // JSON cannot tell a null from an absent value, so other processes would read it as absent.
            if let Step::Experiment(judged) | Step::Analysis(judged) | Step::Plugin(judged) = step {
                judged.config.take_if(|config| config.is_null());
            }
        }
        given
    }

    /// The process of the newest version.
    pub fn new_process(&self) -> &str {
        self.canary_process.as_ref().unwrap_or(&self.canary_service)
    }

    /// The store's routes, each once.
    pub fn store_routes(&self) -> Vec<RouteRef> {
        RouteRef::all(&self.routes, &self.namespace)
    }

    /// The cluster's routes, each once.
    pub fn openshift_routes(&self) -> Result<Vec<RouteRef>> {
        let field = format!("routers.{}", OpenshiftTrafficRouting::KEY);
        let config = match self.routers.get(OpenshiftTrafficRouting::KEY) {
            Some(config) if config.is_object() => input::decode(config.clone()).map_err(|error| error.under(&field)),
            _ => Err(Error::invalid(field, "must be an object with routes")),
        };
        let config: OpenshiftTrafficRouting = config.map_err(|error| error.with_code(ErrorCode::InvalidConfig))?;
        Ok(RouteRef::all(&config.routes, &self.namespace))
    }

    pub fn references(&self) -> Vec<Key> {
        if self.is_manual() {
            return Vec::new();
        }
        let split = &self.status.split;
        let sized = self.status.sizes.keys().map(String::as_str);
        let processes = [self.new_process(), &split.stable_process, &split.canary_process].into_iter().chain(sized);
        let judge = self.steps.get(self.status.step as usize).and_then(|step| step.judgement()?.object.as_ref());
        let routes = self.store_routes().into_iter().map(|route| route.key());
        processes.map(|guid| Key::Desired(guid.into())).chain(routes).chain(judge.map(|key| key.stored())).collect()
    }

    /// Only what the planner relies on: that these can be keys, and that its sums stay in range.
    pub(crate) fn check_steps_stored(&self, checks: &mut Checks) {
        let RolloutStatus { split, sizes, .. } = &self.status;
        checks.between("max_weight", self.max_weight, 1..=WEIGHT_MAX);
        let extras = self.steps.iter().filter_map(Step::judgement).flat_map(|judged| &judged.destinations);
        let extras = extras.chain(&split.extras).map(|extra| extra.weight);
        for weight in self.steps.iter().filter_map(Step::weight).chain(extras).chain([split.weight]) {
            checks.between("weight", weight, 0..=WEIGHT_MAX);
        }
        if !self.is_manual() {
            let processes = [self.new_process(), &split.stable_process, &split.canary_process];
            processes
                .into_iter()
                .chain(sizes.keys().chain(&self.status.previous_process).map(String::as_str))
                .for_each(|guid| _ = checks.id("process", guid));
        }
    }

    fn check_services(&self, checks: &mut Checks) {
        let (stable, canary) = (&self.stable_service, &self.canary_service);
        checks.require(stable != canary || stable.is_empty(), "canary_service", "must differ from stable_service");
        for (field, process, service) in
            [("stable_process", &self.stable_process, stable), ("canary_process", &self.canary_process, canary)]
        {
            let named = field.replace("process", "service");
            if service.is_empty() {
                checks.fail(named, "is required")
            } else {
                checks.dotted_id(&named, service)
            };
            checks.id(field, process.as_deref().unwrap_or("x"));
            let is_known = process.is_some() || self.is_manual() || !service.contains('.');
            checks.require(is_known, field, "is required, since no process can have its service's name");
        }
        checks.range("instances", self.instances.unwrap_or(1), 1..=DesiredLrp::INSTANCES_MAX.into());
        checks.count("steps", self.steps.len(), STEPS_MAX);
        checks.range("progress_deadline_ms", self.progress_deadline_ms.unwrap_or(1), 1..=TTL_MS_MAX);
        let has_use = self.progress_deadline_ms.is_none() || !self.is_manual();
        checks.require(has_use, "progress_deadline_ms", "needs steps, since a rollout without them waits for nothing");
    }

    fn check_routers(&self, checks: &mut Checks) {
        checks.require(!self.routes.is_empty() || !self.routers.is_empty(), "routes", "must name at least one route");
        check_references(&self.routes, checks);
        checks.count("routers", self.routers.len(), ROUTERS_MAX);
        check_free_form(checks, "routers", self.routers.values(), CONFIG_BYTES_MAX);
        if self.routers.contains_key(OpenshiftTrafficRouting::KEY) {
            for bad in self.openshift_routes().err().iter().flat_map(Error::fields) {
                checks.fail(&bad.field, &bad.cause);
            }
        }
    }

    fn check_steps(&self, checks: &mut Checks) {
        let mut weight = 0;
        for (position, step) in self.steps.iter().enumerate() {
            checks.under(format_args!("steps[{position}]"), |checks| {
                step.check_in(self, weight, checks);
                if step.rule().is_some() && self.routers.contains_key(OpenshiftTrafficRouting::KEY) {
                    checks.coded(ErrorCode::Unsupported, |checks| {
                        checks.fail(step.kind(), OpenshiftTrafficRouting::NO_RULES)
                    });
                }
            });
            weight = step.weight().unwrap_or(weight).max(0);
        }
    }
}

impl fmt::Display for Rollout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl Validate for Rollout {
    fn check(&self, checks: &mut Checks) {
        checks.namespaced(&self.namespace, &self.name);
        checks.coded(ErrorCode::InvalidRollout, |checks| {
            self.check_services(checks);
            checks
        });
        checks.coded(ErrorCode::InvalidConfig, |checks| {
            self.check_routers(checks);
            checks
        });
        checks.coded(ErrorCode::InvalidWeight, |checks| checks.between("max_weight", self.max_weight, 1..=WEIGHT_MAX));
        checks.coded(ErrorCode::InvalidRule, |checks| {
            let names = self.managed_routes.iter().take(RULES_MAX);
            for (position, name) in names.clone().enumerate() {
                checks.dotted_id(&format!("managed_routes[{position}]"), name);
            }
            checks.require(first_repeat(names).is_none(), "managed_routes", "must not repeat a name");
            checks.count("managed_routes", self.managed_routes.len(), RULES_MAX)
        });
        if self.steps.len() <= STEPS_MAX {
            self.check_steps(checks);
        }
    }
}

impl Input for Rollout {
    fn stand_in() -> Self {
        Self::new("x", "x", "stable", "canary").routes(["x"])
    }
}

/// A route's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RouteRef {
    /// The namespace.
    pub namespace: String,
    /// The name within it.
    pub name: String,
}

impl RouteRef {
    fn parse(text: &str, home: &str) -> Option<Self> {
        let (namespace, name) = text.split_once('/').unwrap_or((home, text));
        (is_id(namespace, true) && is_id(name, true)).then(|| Self { namespace: namespace.into(), name: name.into() })
    }

    fn all(texts: &[String], home: &str) -> Vec<Self> {
        let mut all = Vec::new();
        for reference in texts.iter().filter_map(|text| Self::parse(text, home)) {
            if !all.contains(&reference) {
                all.push(reference);
            }
        }
        all
    }

    /// Where the store keeps the route.
    pub fn key(&self) -> Key {
        Collection::Route.named(&self.namespace, &self.name)
    }

    /// The error for a route that a rollout names, and is not there.
    pub fn not_found(&self) -> Error {
        Error::not_found(format_args!("the route {self}")).with_code(ErrorCode::RouteNotFound)
    }
}

impl fmt::Display for RouteRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

fn check_references(routes: &[String], checks: &mut Checks) {
    checks.count("routes", routes.len(), ROUTES_MAX);
    for (position, text) in routes.iter().enumerate().filter(|(_, text)| RouteRef::parse(text, "x").is_none()) {
        checks
            .fail(format_args!("routes[{position}]"), format!("must be name or namespace/name, not {}", quoted(text)));
    }
}

/// A rollout's settings for the OpenShift router.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct OpenshiftTrafficRouting {
    /// The cluster's Routes, each as `name` (in the rollout's namespace) or `namespace/name`; 1 to 32.
    pub routes: Vec<String>,
}

impl OpenshiftTrafficRouting {
    /// Its key among a rollout's routers.
    pub const KEY: &str = "argoproj-labs/openshift";
    #[doc(hidden)]
    pub const NO_RULES: &str = "an OpenShift Route can neither choose a backend by header nor mirror requests";

    /// Steers these Routes.
    pub fn new(routes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { routes: routes.into_iter().map(Into::into).collect() }
    }
}

impl From<OpenshiftTrafficRouting> for Value {
    fn from(config: OpenshiftTrafficRouting) -> Self {
        json!({"routes": config.routes})
    }
}

impl Validate for OpenshiftTrafficRouting {
    fn check(&self, checks: &mut Checks) {
        checks.require(!self.routes.is_empty(), "routes", "must name at least one route");
        check_references(&self.routes, checks);
    }
}

impl Input for OpenshiftTrafficRouting {
    fn stand_in() -> Self {
        Self::new(["x"])
    }
}
