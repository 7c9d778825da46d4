//! What a rollout does to a route, whichever router holds that.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ALTERNATES_MAX, Rollout, Route, RouteBackend, RouteRule, Split, first_repeat};
use crate::check::{Checks, quoted};
use crate::{Error, ErrorCode, Result, is_default, named_enum, setters};

named_enum! {
    /// Whether a router has the weights that were asked of it.
    Verification {
        /// Not yet. A rollout holds its step, and asks again.
        NotVerified = "NotVerified",
        /// It has.
        Verified = "Verified",
        /// The router cannot tell. A rollout goes on.
        NotImplemented = "NotImplemented",
    }
}

/// A further service that gets a share of the traffic, as in an experiment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Destination {
    /// The service.
    pub service: String,
    /// Its weight, which the stable service gives up.
    pub weight: i32,
    /// The process that it stands for, if not the one of its own name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hash: Option<String>,
}

impl Destination {
    /// A service with a weight.
    pub fn new(service: impl Into<String>, weight: i32) -> Self {
        Self { service: service.into(), weight, hash: None }
    }

    setters! {
        /// Names the process that the service stands for.
        hash: impl Into<String> => Some(hash.into());
    }
}

/// One change that a rollout makes to each of its routes.
#[derive(Clone, Debug)]
pub enum RouteEdit {
    /// Gives the canary and the extras their weights, and the stable service the rest.
    Weight(i32, Vec<Destination>),
    /// Says which process each service stands for. If the canary's or the stable's is not given, it stays.
    Hashes {
        /// The canary service's.
        canary: Option<String>,
        /// The stable service's.
        stable: Option<String>,
        /// Others'.
        extras: Vec<Destination>,
    },
    /// Sets or removes one rule.
    Rule(RouteRule),
    /// Replaces every rule. They must have been checked, and be in order.
    Rules(Vec<RouteRule>),
    /// Takes the route even though nothing else changes.
    Own,
}

impl RouteEdit {
    /// The arguments of a router's `update_hash`, in which an empty hash is the service's own name.
    pub fn hashes(rollout: &Rollout, canary: &str, stable: &str, extras: &[Destination]) -> Self {
        let or = |hash: &str, service: &str| Some(if hash.is_empty() { service } else { hash }.to_owned());
        let (canary, stable) = (or(canary, &rollout.canary_service), or(stable, &rollout.stable_service));
        Self::Hashes { canary, stable, extras: extras.to_vec() }
    }
}

impl Split {
    /// What brings a router to the split, in the order that keeps every request on a version meant for it.
    #[doc(hidden)]
    pub fn edits(&self) -> [RouteEdit; 4] {
        let Self { weight, extras, rules, stable_process, canary_process } = self.clone();
        [
            RouteEdit::Own,
            RouteEdit::Rules(rules),
            RouteEdit::Hashes { canary: Some(canary_process), stable: Some(stable_process), extras: extras.clone() },
            RouteEdit::Weight(weight, extras),
        ]
    }
}

impl Rollout {
    pub(super) fn check_weights(&self, field: &str, weight: i32, extras: &[Destination], checks: &mut Checks) {
        checks.coded(ErrorCode::InvalidWeight, |checks| {
            if extras.is_empty() {
                return checks.between("weight", weight, 0..=self.max_weight);
            }
            for (position, extra) in extras.iter().enumerate() {
                checks.dotted_id(&format!("{field}[{position}].service"), &extra.service);
                checks.id(&format!("{field}[{position}].hash"), extra.hash.as_deref().unwrap_or("x"));
                checks.between(&format!("{field}[{position}].weight"), extra.weight, 0..=self.max_weight);
            }
            let ours = [&self.stable_service, &self.canary_service];
            let services = ours.into_iter().chain(extras.iter().map(|extra| &extra.service)).take(EXTRAS_MAX + 2);
            if let Some(position) = first_repeat(services).and_then(|position| position.checked_sub(2)) {
                checks.fail(format_args!("{field}[{position}].service"), "repeats a service");
            }
            let total = extras.iter().map(|extra| i64::from(extra.weight)).sum::<i64>() + i64::from(weight);
            if total > self.max_weight.into() {
                checks.fail(field, format!("weigh {total} with the canary, over max_weight {}", self.max_weight));
            }
            checks.require(weight >= 0, "weight", "must not be negative").count(field, extras.len(), EXTRAS_MAX)
        });
    }

    /// Checks the rollout and the edits, as far as that needs no route.
    #[doc(hidden)]
    pub fn validate_edits(&self, edits: &[RouteEdit]) -> Result<()> {
        let mut checks = Checks::default();
        checks.include(self).finish()?;
        for edit in edits {
            match edit {
                RouteEdit::Weight(weight, extras) => self.check_weights("extras", *weight, extras, &mut checks),
                RouteEdit::Hashes { canary, stable, extras } => {
                    checks.coded(ErrorCode::InvalidRollout, |checks| {
                        let [canary, stable] = [canary, stable].map(|hash| hash.as_deref().unwrap_or("x"));
                        checks.id("canary_hash", canary).id("stable_hash", stable)
                    });
                    self.check_weights("extras", 0, extras, &mut checks);
                }
                RouteEdit::Rule(rule) => rule.check_among(&self.managed_routes, &mut checks),
                RouteEdit::Rules(_) | RouteEdit::Own => {}
            }
            checks.finish()?;
        }
        Ok(())
    }
}

/// Only three can have a weight, but those at 0 take no place.
const EXTRAS_MAX: usize = 16;

#[doc(hidden)]
impl Route {
    /// The route after valid edits. If they change anything, the rollout owns it.
    pub fn edited(&self, rollout: &Rollout, edits: &[RouteEdit]) -> Result<Self> {
        let owner = rollout.to_string();
        if let Some(other) = self.owner.as_ref().filter(|other| **other != owner) {
            return Err(self.error(ErrorCode::RouteOwned, format!("belongs to the rollout {}", other.escape_debug())));
        }
        if self.to.name != rollout.stable_service {
            let (to, stable) = (quoted(&self.to.name), &rollout.stable_service);
            return Err(
                self.error(ErrorCode::BackendMismatch, format!("goes to {to}, not the stable service {stable}"))
            );
        }
        let mut new = self.clone();
        for edit in edits {
            match edit {
                RouteEdit::Weight(weight, extras) => new.set_weights(rollout, *weight, extras)?,
                RouteEdit::Hashes { canary, stable, extras } => new.set_hashes(rollout, canary, stable, extras),
                RouteEdit::Rule(rule) => rule.set_in(&mut new.rules, &rollout.managed_routes),
                RouteEdit::Rules(rules) => new.rules.clone_from(rules),
                RouteEdit::Own => new.owner = Some(owner.clone()),
            }
        }
        new.canary_service = Some(rollout.canary_service.clone()).filter(|_| !new.rules.is_empty());
        if (Self { added: self.added.clone(), ..new.clone() }) == *self {
            return Ok(self.clone());
        }
        Ok(Self { owner: Some(owner), ..new })
    }

    /// The route once its owner has let go. Weights and hashes stay, so that the same versions go on serving.
    pub fn released(&self) -> Self {
        Self { owner: None, added: Vec::new(), rules: Vec::new(), canary_service: None, ..self.clone() }
    }

    fn error(&self, code: ErrorCode, fault: String) -> Error {
        Error::new(code, format!("the route {self} {fault}"))
    }

    fn set_weights(&mut self, rollout: &Rollout, weight: i32, extras: &[Destination]) -> Result<()> {
        let mut ours = vec![RouteBackend::new(&rollout.canary_service, weight)];
        ours.extend(extras.iter().map(|extra| RouteBackend::new(&extra.service, extra.weight)));
        self.alternate_backends.retain(|one| one.name != rollout.canary_service && !self.added.contains(&one.name));
        if let Some(taken) = ours.iter().find(|one| self.alternate_backends.iter().any(|other| other.name == one.name))
        {
            let cause = format!("repeat the service {}, which the route {self} has of its own", taken.name);
            return Err(Error::invalid("extras", cause).with_code(ErrorCode::InvalidWeight));
        }
        ours.retain(|backend| backend.weight > 0);
        self.to.weight = rollout.max_weight - ours.iter().map(|backend| backend.weight).sum::<i32>();
        self.added = ours.iter().map(|backend| backend.name.clone()).collect();
        self.alternate_backends.extend(ours);
        match self.alternate_backends.len() {
            ..=ALTERNATES_MAX => Ok(()),
            count => {
                Err(self.error(ErrorCode::TooManyBackends, format!("would have {count} alternates, and may have 3")))
            }
        }
    }

    fn set_hashes(
        &mut self,
        rollout: &Rollout,
        canary: &Option<String>,
        stable: &Option<String>,
        extras: &[Destination],
    ) {
        let ours = [(&rollout.canary_service, canary.as_ref()), (&rollout.stable_service, stable.as_ref())];
        let extras = extras.iter().map(|extra| (&extra.service, extra.hash.as_ref().or(Some(&extra.service))));
        let given: Vec<_> = ours.into_iter().chain(extras).collect();
        self.hashes.extend(given.iter().filter_map(|&(service, hash)| Some((service.clone(), hash?.clone()))));
        self.hashes.retain(|service, hash| {
            let is_alternate = self.alternate_backends.iter().any(|backend| backend.name == *service);
            service != hash && (is_alternate || given.iter().any(|(given, _)| *given == service))
        });
    }
}
