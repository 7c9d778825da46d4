//! Counters and lists: what a game server counts, and the changes that allocations and games make to them.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{NAMES_MAX, ServerStatus};
use crate::check::{Checks, NAME_BYTES_MAX, Validate, quoted};
use crate::{is_default, named_enum, setters};

/// All the values of one server's lists. A server's record is rewritten by each change.
const LISTS_BYTES_MAX: usize = 256 * 1024;

/// A count within bounds, such as of rooms or players.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Counter {
    /// How many there are.
    #[serde(default)]
    pub count: u64,
    /// How many there may be.
    pub capacity: u64,
}

impl Counter {
    /// `count` of `capacity`.
    pub fn new(count: u64, capacity: u64) -> Self {
        Self { count, capacity }
    }

    /// The count after a change, if that is from 0 to the capacity.
    pub fn after(self, change: i64) -> Option<u64> {
        self.count.checked_add_signed(change).filter(|count| *count <= self.capacity)
    }

    /// How many more there may be.
    pub fn available(self) -> u64 {
        self.capacity.saturating_sub(self.count)
    }
}

impl Validate for Counter {
    fn check(&self, checks: &mut Checks) {
        checks.range("count", self.count, 0..=self.capacity);
    }
}

/// Distinct values in the order in which they came, such as players' ids.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ValueList {
    /// The values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Vec<String>,
    /// How many there may be; at most 1,000.
    pub capacity: u64,
}

impl ValueList {
    /// The highest capacity.
    pub const CAPACITY_MAX: u64 = 1_000;

    /// An empty list.
    pub fn new(capacity: u64) -> Self {
        Self { values: Vec::new(), capacity }
    }

    setters! {
        /// Sets the values.
        values: impl IntoIterator<Item = impl Into<String>> => values.into_iter().map(Into::into).collect();
    }

    /// Its length and capacity.
    pub fn as_counter(&self) -> Counter {
        Counter::new(self.values.len() as u64, self.capacity)
    }
}

fn check_values(checks: &mut Checks, field: &str, values: &[String]) {
    checks.count(field, values.len(), ValueList::CAPACITY_MAX as usize);
    let is_sound = |value: &&String| value.len() <= NAME_BYTES_MAX && !value.contains(char::is_control);
    if let Some(value) = values.iter().find(|value| !is_sound(value)) {
        checks.fail(field, format!("{} is over {NAME_BYTES_MAX} bytes, or has a control character", quoted(value)));
    }
}

impl Validate for ValueList {
    fn check(&self, checks: &mut Checks) {
        check_values(checks, "values", &self.values);
        checks
            .range("capacity", self.capacity, 0..=Self::CAPACITY_MAX)
            .require(self.values.len() as u64 <= self.capacity, "values", "must not outnumber the capacity")
            .require(BTreeSet::from_iter(&self.values).len() == self.values.len(), "values", "must be distinct");
    }
}

fn bytes_of(lists: &BTreeMap<String, ValueList>) -> usize {
    lists.values().flat_map(|list| &list.values).map(String::len).sum()
}

impl Checks {
    /// Checks a map from the names of counters or lists.
    pub(super) fn named(&mut self, field: &str, all: &BTreeMap<String, impl Validate>) -> &mut Self {
        for (name, one) in all {
            self.nested(format_args!("{field}.{}", name.escape_debug()), one);
        }
        self.keys(field, all.keys(), NAMES_MAX)
    }

    pub(super) fn lists(&mut self, lists: &BTreeMap<String, ValueList>) -> &mut Self {
        self.named("lists", lists).bytes("lists", bytes_of(lists), LISTS_BYTES_MAX)
    }
}

named_enum! {
    /// The two things that a server counts with.
    TallyKind {
        /// A counter.
        Counter = "counter",
        /// A list, whose count is its length.
        List = "list",
    }
}

impl TallyKind {
    #[doc(hidden)]
    pub fn find(
        self,
        name: &str,
        counters: &BTreeMap<String, Counter>,
        lists: &BTreeMap<String, ValueList>,
    ) -> Option<Counter> {
        match self {
            Self::Counter => counters.get(name).copied(),
            Self::List => lists.get(name).map(ValueList::as_counter),
        }
    }
}

#[doc(hidden)]
impl ServerStatus {
    pub fn tally(&self, kind: TallyKind, name: &str) -> Option<Counter> {
        kind.find(name, &self.counters, &self.lists)
    }

    pub fn tallies(&self) -> impl Iterator<Item = (TallyKind, &str, Counter)> {
        let counters = self.counters.iter().map(|(name, counter)| (TallyKind::Counter, &**name, *counter));
        counters.chain(self.lists.iter().map(|(name, list)| (TallyKind::List, &**name, list.as_counter())))
    }
}

/// A change of a counter, in the order of its fields. The count is then brought within its bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct CounterAction {
    /// The new capacity.
    #[serde(skip_serializing_if = "is_default")]
    pub capacity: Option<u64>,
    /// The new count.
    #[serde(skip_serializing_if = "is_default")]
    pub count: Option<u64>,
    /// What to add. It may be negative.
    #[serde(skip_serializing_if = "is_default")]
    pub add: i64,
}

impl CounterAction {
    setters! {
        /// Sets the new capacity.
        capacity: impl Into<Option<u64>> => capacity.into();
        /// Sets the new count.
        count: impl Into<Option<u64>> => count.into();
        /// Sets what to add.
        #[allow(clippy::should_implement_trait, reason = "it is named after its field")]
        add: i64 => add;
    }

    fn apply_to(self, counter: &mut Counter) {
        let capacity = self.capacity.unwrap_or(counter.capacity);
        let count = self.count.unwrap_or(counter.count).min(capacity);
        *counter = Counter::new(count.saturating_add_signed(self.add).min(capacity), capacity);
    }
}

/// A change of a list, in the order of its fields.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ListAction {
    /// The new capacity.
    #[serde(skip_serializing_if = "is_default")]
    pub capacity: Option<u64>,
    /// All that the list is to hold. Values that it has already keep their order, and the others follow.
    #[serde(skip_serializing_if = "is_default")]
    pub values: Option<Vec<String>>,
    /// Values to append, unless it has them.
    #[serde(skip_serializing_if = "is_default")]
    pub add: Vec<String>,
    /// Values to take out, if it has them.
    #[serde(skip_serializing_if = "is_default")]
    pub remove: Vec<String>,
}

impl ListAction {
    setters! {
        /// Sets the new capacity.
        capacity: impl Into<Option<u64>> => capacity.into();
        /// Sets all that the list is to hold.
        values: impl IntoIterator<Item = impl Into<String>> => Some(values.into_iter().map(Into::into).collect());
        /// Sets the values to append.
        #[allow(clippy::should_implement_trait, reason = "it is named after its field")]
        add: impl IntoIterator<Item = impl Into<String>> => add.into_iter().map(Into::into).collect();
        /// Sets the values to take out.
        remove: impl IntoIterator<Item = impl Into<String>> => remove.into_iter().map(Into::into).collect();
    }

    /// Changes the list `name`, and says how many values found no room. None if there is no such list.
    pub(super) fn apply_to(&self, lists: &mut BTreeMap<String, ValueList>, name: &str) -> Option<usize> {
        let list = lists.get_mut(name)?;
        if let Some(wanted) = self.values.as_ref().map(BTreeSet::from_iter) {
            list.values.retain(|value| wanted.contains(value));
        }
        list.capacity = self.capacity.unwrap_or(list.capacity);
        let mut dropped = list.values.len().saturating_sub(list.capacity as usize);
        list.values.truncate(list.capacity as usize);
        let mut bytes_left = LISTS_BYTES_MAX.saturating_sub(bytes_of(lists));
        let list = lists.get_mut(name)?;
        for value in self.values.iter().flatten().chain(&self.add) {
            match bytes_left.checked_sub(value.len()) {
                _ if list.values.contains(value) => {}
                Some(rest) if list.as_counter().available() > 0 => {
                    list.values.push(value.clone());
                    bytes_left = rest;
                }
                _ => dropped += 1,
            }
        }
        list.values.retain(|value| !self.remove.contains(value));
        Some(dropped)
    }
}

impl Validate for ListAction {
    fn check(&self, checks: &mut Checks) {
        checks.range("capacity", self.capacity.unwrap_or(0), 0..=ValueList::CAPACITY_MAX);
        check_values(checks, "values", self.values.as_deref().unwrap_or_default());
        check_values(checks, "add", &self.add);
        check_values(checks, "remove", &self.remove);
    }
}

/// Changes of counters and lists that never fail: a count stops at its bounds, and a value with no room is dropped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct TallyActions {
    /// By the counter's name.
    #[serde(skip_serializing_if = "is_default")]
    pub counters: BTreeMap<String, CounterAction>,
    /// By the list's name.
    #[serde(skip_serializing_if = "is_default")]
    pub lists: BTreeMap<String, ListAction>,
}

impl TallyActions {
    /// Adds a change of a counter.
    #[must_use]
    pub fn counter(mut self, name: impl Into<String>, action: CounterAction) -> Self {
        self.counters.insert(name.into(), action);
        self
    }

    /// Adds a change of a list.
    #[must_use]
    pub fn list(mut self, name: impl Into<String>, action: ListAction) -> Self {
        self.lists.insert(name.into(), action);
        self
    }

    /// Makes these valid changes, and gives a warning for each that did less than it said.
    #[doc(hidden)]
    pub fn apply_to(&self, status: &mut ServerStatus) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, action) in &self.counters {
            match status.counters.get_mut(name) {
                Some(counter) => action.apply_to(counter),
                None => warnings.push(format!("the server has no counter {name}")),
            }
        }
        for (name, action) in &self.lists {
            match action.apply_to(&mut status.lists, name) {
                Some(0) => {}
                Some(dropped) => warnings.push(format!("the list {name} had no room for {dropped} of its values")),
                None => warnings.push(format!("the server has no list {name}")),
            }
        }
        warnings
    }
}

impl Validate for TallyActions {
    fn check(&self, checks: &mut Checks) {
        checks.keys("counters", self.counters.keys(), NAMES_MAX).named("lists", &self.lists);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_action_leaves_a_counter_or_a_list_unsound(
            steps in prop::collection::vec((
                prop::option::of(0..5_u64),
                prop::option::of(any::<u64>()),
                any::<i64>(),
                prop::option::of(prop::collection::vec("[a-e]", 0..6)),
                prop::collection::vec("[a-e]", 0..3),
                prop::collection::vec("[a-e]", 0..3),
            ), 1..12),
        ) {
            let mut status = ServerStatus::default();
            status.counters.insert("x".into(), Counter::new(1, 3));
            status.lists.insert("x".into(), ValueList::new(3));
            for (capacity, count, change, values, add, remove) in steps {
                let list = ListAction { capacity, values, add, remove: remove.clone() };
                let counter = CounterAction { capacity, count, add: change };
                TallyActions::default().counter("x", counter).list("x", list).apply_to(&mut status);
                prop_assert_eq!(status.counters["x"].validate().and(status.lists["x"].validate()), Ok(()));
                prop_assert!(!remove.iter().any(|value| status.lists["x"].values.contains(value)));
            }
        }
    }
}
