//! Changes to parts of a stored server.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Constraint, Counter, GameServer, Ingress, ListAction, NAMES_MAX, OUR_PREFIX};
use crate::check::{Checks, Validate, quoted};
use crate::input::Input;
use crate::{Epoch, Error, ErrorCode, Labels, Result, Timestamp, is_default, setters};

const INGRESS_MAX: usize = 8;

/// Changes that are made together. What is not named stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ServerUpdate {
    /// The server's uid, so that a late update cannot fall on a later server of the same name.
    #[serde(skip_serializing_if = "is_default")]
    pub uid: Option<Epoch>,
    /// Labels to set, or with `null` to remove.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, Option<String>>,
    /// Annotations to set, or with `null` to remove.
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, Option<String>>,
    /// Conditions to set.
    #[serde(skip_serializing_if = "is_default")]
    pub conditions: Vec<Condition>,
    /// Counts and capacities to set, on counters that the spec has.
    #[serde(skip_serializing_if = "is_default")]
    pub counters: BTreeMap<String, CounterUpdate>,
    /// Changes of lists that the spec has. A value that would find no room is a `Conflict`.
    #[serde(skip_serializing_if = "is_default")]
    pub lists: BTreeMap<String, ListAction>,
    /// Replaces the ingress list.
    #[serde(skip_serializing_if = "is_default")]
    pub ingress: Option<Vec<Ingress>>,
    /// Drains the server, or takes back users' constraints. The reconciler's own stay.
    #[serde(skip_serializing_if = "is_default")]
    pub out_of_service: Option<bool>,
    /// Finalizers to drop.
    #[serde(skip_serializing_if = "is_default")]
    pub remove_finalizers: Vec<String>,
}

/// A new count, a new capacity, or both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CounterUpdate {
    /// The new count.
    #[serde(skip_serializing_if = "is_default")]
    pub count: Option<u64>,
    /// The new capacity.
    #[serde(skip_serializing_if = "is_default")]
    pub capacity: Option<u64>,
}

impl ServerUpdate {
    /// No changes yet.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Ties the update to one server's uid.
        uid: impl Into<Option<Epoch>> => uid.into();
        /// Replaces the ingress list.
        ingress: impl IntoIterator<Item = Ingress> => Some(ingress.into_iter().collect());
        /// Drains the server, or puts it back in service.
        out_of_service: bool => Some(out_of_service);
    }

    /// Sets a label, or with `None` removes it.
    #[must_use]
    pub fn label<'v>(mut self, key: impl Into<String>, value: impl Into<Option<&'v str>>) -> Self {
        self.labels.insert(key.into(), value.into().map(str::to_owned));
        self
    }

    /// Sets an annotation, or with `None` removes it.
    #[must_use]
    pub fn annotation<'v>(mut self, key: impl Into<String>, value: impl Into<Option<&'v str>>) -> Self {
        self.annotations.insert(key.into(), value.into().map(str::to_owned));
        self
    }

    /// Sets a condition.
    #[must_use]
    pub fn condition(mut self, condition: Condition) -> Self {
        self.conditions.push(condition);
        self
    }

    /// Sets a counter's count.
    #[must_use]
    pub fn count(mut self, counter: impl Into<String>, count: u64) -> Self {
        self.counters.entry(counter.into()).or_default().count = Some(count);
        self
    }

    /// Sets a counter's capacity.
    #[must_use]
    pub fn capacity(mut self, counter: impl Into<String>, capacity: u64) -> Self {
        self.counters.entry(counter.into()).or_default().capacity = Some(capacity);
        self
    }

    /// Changes a list.
    #[must_use]
    pub fn list(mut self, name: impl Into<String>, action: ListAction) -> Self {
        self.lists.insert(name.into(), action);
        self
    }

    /// Drops a finalizer.
    #[must_use]
    pub fn remove_finalizer(mut self, finalizer: impl Into<String>) -> Self {
        self.remove_finalizers.push(finalizer.into());
        self
    }

    /// Makes these valid changes. After an error `server` must be thrown away.
    #[doc(hidden)]
    pub fn apply_to(&self, server: &mut GameServer, now: Timestamp) -> Result<()> {
        let status = &mut server.status;
        for (key, value) in &self.labels {
            set_at_run_time(&mut server.labels, &mut status.added_labels, key, value.as_ref());
        }
        for (key, value) in &self.annotations {
            set_at_run_time(&mut server.annotations, &mut status.added_annotations, key, value.as_ref());
        }
        self.conditions.iter().for_each(|condition| status.set_condition(condition, now));
        for (name, update) in &self.counters {
            let field = format!("counters.{name}");
            let live = status.counters.get_mut(name).ok_or_else(|| Error::invalid(&field, "is not in the spec"))?;
            *live = Counter::new(update.count.unwrap_or(live.count), update.capacity.unwrap_or(live.capacity));
            Checks::default().typed(ErrorCode::Conflict).nested(field, live).finish()?;
        }
        for (name, action) in &self.lists {
            let field = format!("lists.{name}");
            let dropped = action.apply_to(&mut status.lists, name);
            if let dropped @ 1.. = dropped.ok_or_else(|| Error::invalid(&field, "is not in the spec"))? {
                let cause = format!("would have no room for {dropped} of its values");
                return Err(Error::invalid(field, cause).with_code(ErrorCode::Conflict));
            }
        }
        if let Some(ingress) = &self.ingress {
            status.ingress.clone_from(ingress);
        }
        let constraints = &mut server.spec.constraints;
        let drains = |constraint: &Constraint| constraint.cause.is_none() && constraint.is_out_of_service();
        match self.out_of_service {
            Some(true) if !constraints.iter().any(drains) => {
                constraints.insert(0, Constraint::not_in_service_constraint(now))
            }
            Some(false) => constraints.retain(|constraint| !drains(constraint)),
            _ => {}
        }
        server.finalizers.retain(|finalizer| !self.remove_finalizers.contains(finalizer));
        let conditions = server.status.conditions.iter().filter(|condition| !condition.name.starts_with(OUR_PREFIX));
        Checks::default().count("conditions", conditions.count(), 2 * NAMES_MAX).include(server).finish()
    }
}

/// Sets or removes a label or annotation, and notes those that applying the server did not give.
pub(super) fn set_at_run_time(all: &mut Labels, added: &mut BTreeSet<String>, key: &String, value: Option<&String>) {
    match value {
        Some(value) => added.extend(all.insert(key.clone(), value.clone()).is_none().then(|| key.clone())),
        None => {
            all.remove(key);
            added.remove(key);
        }
    }
}

pub(super) fn refuse_our_names<'n>(checks: &mut Checks, field: &str, names: impl IntoIterator<Item = &'n String>) {
    for name in names.into_iter().filter(|name| name.starts_with(OUR_PREFIX)) {
        checks.fail(field, format!("{} is the store's own", quoted(name)));
    }
}

impl Validate for ServerUpdate {
    fn check(&self, checks: &mut Checks) {
        let values = |changes: &BTreeMap<String, Option<String>>| -> Labels {
            changes.iter().map(|(key, value)| (key.clone(), value.clone().unwrap_or_default())).collect()
        };
        let ingress = self.ingress.as_deref().unwrap_or_default();
        checks
            .metadata(&values(&self.labels), &values(&self.annotations))
            .count("conditions", self.conditions.len(), 2 * NAMES_MAX)
            .each("conditions", &self.conditions)
            .keys("counters", self.counters.keys(), NAMES_MAX)
            .named("lists", &self.lists)
            .count("ingress", ingress.len(), INGRESS_MAX)
            .each("ingress", ingress)
            .keys("remove_finalizers", &self.remove_finalizers, NAMES_MAX);
        refuse_our_names(checks, "annotations", self.annotations.keys());
        refuse_our_names(checks, "conditions", self.conditions.iter().map(|condition| &condition.name));
        refuse_our_names(checks, "remove_finalizers", &self.remove_finalizers);
    }
}

impl Input for ServerUpdate {
    fn stand_in() -> Self {
        Self::new()
    }
}
