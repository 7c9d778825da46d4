//! Which servers an allocation will take, in what order, and why it will not take the others.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Availability, Counter, GameServer, ServerState, TallyKind};
use crate::check::{Checks, NAME_BYTES_MAX, Validate, quoted};
use crate::{Selector, is_default, setters};

const PRIORITIES_MAX: usize = 8;

/// What a counter or a list must meet. Each bound includes its end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, expecting = "an object such as {min_available: 1}")]
#[non_exhaustive]
pub struct TallyBounds {
    /// The lowest count.
    #[serde(skip_serializing_if = "is_default")]
    pub min_count: u64,
    /// The highest count.
    #[serde(skip_serializing_if = "is_default")]
    pub max_count: Option<u64>,
    /// The least room, which is the capacity less the count.
    #[serde(skip_serializing_if = "is_default")]
    pub min_available: u64,
    /// The most room.
    #[serde(skip_serializing_if = "is_default")]
    pub max_available: Option<u64>,
    /// For a list, a value that it must hold.
    #[serde(skip_serializing_if = "is_default")]
    pub contains: Option<String>,
}

impl TallyBounds {
    setters! {
        /// Sets the lowest count.
        min_count: u64 => min_count;
        /// Sets the highest count.
        max_count: impl Into<Option<u64>> => max_count.into();
        /// Sets the least room.
        min_available: u64 => min_available;
        /// Sets the most room.
        max_available: impl Into<Option<u64>> => max_available.into();
        /// Sets a value that the list must hold.
        contains: impl Into<String> => Some(contains.into());
    }

    fn misfit<'a>(&self, kind: TallyKind, name: &'a str, live: Counter) -> Option<Misfit<'a>> {
        let bound = if live.count < self.min_count {
            "too low a count"
        } else if self.max_count.is_some_and(|most| live.count > most) {
            "too high a count"
        } else if live.available() < self.min_available {
            "too little room"
        } else {
            self.max_available.filter(|most| live.available() > *most).map(|_| "too much room")?
        };
        Some(Misfit::Bound(kind, name, bound))
    }
}

impl Validate for TallyBounds {
    fn check(&self, checks: &mut Checks) {
        let reaches = |most: Option<u64>, least: u64| most.is_none_or(|most| most >= least);
        checks
            .require(reaches(self.max_count, self.min_count), "max_count", "must not be below min_count")
            .require(
                reaches(self.max_available, self.min_available),
                "max_available",
                "must not be below min_available",
            )
            .bytes("contains", self.contains.as_ref().map_or(0, String::len), NAME_BYTES_MAX);
    }
}

/// Which servers will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, expecting = "an object such as {labels: \"fleet=arena\"}")]
#[non_exhaustive]
pub struct ServerSelector {
    /// What their labels must meet.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Selector,
    /// `Idle` by default. Ask for `Allocated` to add players to a match.
    #[serde(skip_serializing_if = "is_default")]
    pub availability: Availability,
    /// Only the server of this name. Needed to take a `Reserved` one.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// The counters that they must have, and what each must meet.
    #[serde(skip_serializing_if = "is_default")]
    pub counters: BTreeMap<String, TallyBounds>,
    /// The same for lists.
    #[serde(skip_serializing_if = "is_default")]
    pub lists: BTreeMap<String, TallyBounds>,
}

impl ServerSelector {
    /// Idle servers whose labels match.
    pub fn new(labels: Selector) -> Self {
        Self { labels, ..Self::default() }
    }

    setters! {
        /// Sets the availability.
        availability: Availability => availability;
        /// Keeps one server.
        name: impl Into<String> => Some(name.into());
    }

    /// Asks for a counter within bounds.
    #[must_use]
    pub fn counter(mut self, name: impl Into<String>, bounds: TallyBounds) -> Self {
        self.counters.insert(name.into(), bounds);
        self
    }

    /// Asks for a list within bounds.
    #[must_use]
    pub fn list(mut self, name: impl Into<String>, bounds: TallyBounds) -> Self {
        self.lists.insert(name.into(), bounds);
        self
    }

    #[doc(hidden)]
    pub fn bounds(&self) -> impl Iterator<Item = (TallyKind, &str, &TallyBounds)> {
        let counters = self.counters.iter().map(|(name, bounds)| (TallyKind::Counter, &**name, bounds));
        counters.chain(self.lists.iter().map(|(name, bounds)| (TallyKind::List, &**name, bounds)))
    }

    /// The first condition that `server` fails.
    pub(super) fn misfit<'a>(&'a self, server: &'a GameServer) -> Option<Misfit<'a>> {
        let status = &server.status;
        let of_tally = |(kind, name, bounds): (TallyKind, &'a str, &'a TallyBounds)| {
            let Some(live) = status.tally(kind, name) else { return Some(Misfit::Lacks(kind, name)) };
            let holds = |value: &&String| status.lists.get(name).is_some_and(|list| list.values.contains(value));
            let absent = bounds.contains.as_ref().filter(|value| !holds(value));
            absent.map(|value| Misfit::Value(name, value)).or_else(|| bounds.misfit(kind, name, live))
        };
        (self.name.as_deref().filter(|name| *name != server.name).map(Misfit::Name))
            .or_else(|| self.labels.first_unmet(&server.labels).map(Misfit::Label))
            .or_else(|| server.is_being_deleted().then_some(Misfit::Ended))
            .or_else(|| (status.availability != self.availability).then_some(Misfit::Is(status.availability)))
            .or_else(|| server.misfit())
            .or_else(|| self.bounds().find_map(of_tally))
    }
}

impl From<Selector> for ServerSelector {
    fn from(labels: Selector) -> Self {
        Self::new(labels)
    }
}

impl Validate for ServerSelector {
    fn check(&self, checks: &mut Checks) {
        let named = self.name.is_some() || self.availability != Availability::Reserved;
        checks.optional_id("name", &self.name).require(named, "name", "is required to take a Reserved server");
        checks.named("counters", &self.counters).named("lists", &self.lists);
        for (name, bounds) in &self.counters {
            let field = format_args!("counters.{}.contains", name.escape_debug());
            checks.require(bounds.contains.is_none(), field, "is only for a list");
        }
    }
}

/// Orders servers by the room in a counter or a list. Those that lack it come last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object such as {kind: counter, name: players}")]
#[non_exhaustive]
pub struct Priority {
    /// `counter` or `list`.
    pub kind: TallyKind,
    /// Its name.
    pub name: String,
    /// The server with the most room comes first. By default the fullest does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub emptiest_first: bool,
}

impl Priority {
    /// The fullest server comes first.
    pub fn new(kind: TallyKind, name: impl Into<String>) -> Self {
        Self { kind, name: name.into(), emptiest_first: false }
    }

    setters! {
        /// Sets whether the server with the most room comes first.
        emptiest_first: bool => emptiest_first;
    }

    /// Where `server` stands by `priorities`. Lower comes first.
    #[doc(hidden)]
    pub fn rank(priorities: &[Self], server: Option<&GameServer>) -> Vec<i128> {
        let by_one = |priority: &Self| {
            let room = i128::from(server?.status.tally(priority.kind, &priority.name)?.available());
            Some(if priority.emptiest_first { -room } else { room })
        };
        priorities.iter().map(|priority| by_one(priority).unwrap_or(i128::MAX)).collect()
    }
}

impl Validate for Priority {
    fn check(&self, checks: &mut Checks) {
        checks.keys("name", [&self.name], 1);
    }
}

/// A `priorities` field.
impl Validate for [Priority] {
    fn check(&self, checks: &mut Checks) {
        checks.count("priorities", self.len(), PRIORITIES_MAX).each("priorities", self);
    }
}

/// A condition that rules a server out of an allocation.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit<'a> {
    Name(&'a str),
    Label(&'a crate::selector::Requirement),
    Is(Availability),
    Ended,
    NotRunning,
    Gate(&'a str),
    OutOfService,
    /// Its cell is absent, or about to be removed.
    Cell,
    /// Its instance's record cannot be read, so its cell could not report its end.
    Unreadable,
    Lacks(TallyKind, &'a str),
    Value(&'a str, &'a str),
    Bound(TallyKind, &'a str, &'static str),
    Limit(&'static str),
}

/// Words that follow a number of servers.
impl fmt::Display for Misfit<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "not named {name}"),
            Self::Label(requirement) => write!(f, "not matching {requirement}"),
            Self::Is(availability) => write!(f, "{availability}"),
            Self::Ended => write!(f, "ended"),
            Self::NotRunning => write!(f, "not running"),
            Self::Gate(gate) => write!(f, "failing the gate {gate}"),
            Self::OutOfService => write!(f, "draining"),
            Self::Cell => write!(f, "on a cell that is absent or about to be removed"),
            Self::Unreadable => write!(f, "with an instance whose record is unreadable"),
            Self::Lacks(kind, name) => write!(f, "with no {kind} {name}"),
            Self::Value(name, value) => write!(f, "without {} in the list {name}", quoted(value)),
            Self::Bound(kind, name, bound) => write!(f, "with {bound} in the {kind} {name}"),
            Self::Limit(what) => write!(f, "at the limit on {what}"),
        }
    }
}

impl GameServer {
    /// Why no allocation may choose it.
    pub(super) fn misfit(&self) -> Option<Misfit<'_>> {
        if self.is_being_deleted() {
            Some(Misfit::Ended)
        } else if self.status.state != Some(ServerState::Running) {
            Some(Misfit::NotRunning)
        } else if let Some(gate) = self.spec.readiness_gates.iter().find(|gate| !self.passes([*gate])) {
            Some(Misfit::Gate(gate))
        } else {
            let is_closed = self.is_in_place_updating() || (self.is_out_of_service() && !self.is_kept_open());
            is_closed.then_some(Misfit::OutOfService)
        }
    }
}
