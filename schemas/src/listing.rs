//! Listings, and the queries that ask for them.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checks, Validate};
use crate::input::Input;
use crate::{
    ActualState, Availability, Presence, SchedulingStatus, Selector, ServerState, TaskState, is_default, setters,
};

/// The states of each collection that has any.
const STATES: [&[&str]; 4] = [ActualState::NAMES, ServerState::NAMES, SchedulingStatus::NAMES, TaskState::NAMES];

/// Records read at one revision, sorted by their keys.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Listing")]
#[non_exhaustive]
pub struct Listing<T> {
    /// The revision of every page of this listing. Watch after it to miss nothing.
    pub revision: u64,
    /// The records.
    pub items: Vec<T>,
    /// Keys of this collection whose values cannot be read. They all come with the first page.
    pub unreadable: Vec<Unreadable>,
    /// Asks for the next page, if there is one.
    pub next: Option<String>,
}

impl<T> Listing<T> {
    /// The same listing, with each item converted.
    #[doc(hidden)]
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Listing<U> {
        Listing::new(self.revision, self.items.into_iter().map(convert).collect(), self.unreadable, self.next)
    }

    #[doc(hidden)]
    pub fn new(revision: u64, items: Vec<T>, unreadable: Vec<Unreadable>, next: Option<String>) -> Self {
        Self { revision, items, unreadable, next }
    }
}

/// A stored value that cannot be read. The store leaves it as it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Unreadable {
    /// Its key, below the store's prefix.
    pub key: String,
    /// What is wrong with it.
    pub cause: String,
}

impl Unreadable {
    #[doc(hidden)]
    pub fn new(key: impl ToString, cause: &str) -> Self {
        Self { key: key.to_string(), cause: cause.to_owned() }
    }
}

/// Which records to list. A filter on a field that the records lack is `Invalid`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Query {
    /// Only this process.
    pub process_guid: Option<String>,
    /// Only this index.
    pub index: Option<u32>,
    /// Only this domain.
    pub domain: Option<String>,
    /// Only this cell.
    pub cell_id: Option<String>,
    /// Only this state, as the collection's records spell it.
    pub state: Option<String>,
    /// Only this presence.
    pub presence: Option<Presence>,
    /// Only this namespace.
    pub namespace: Option<String>,
    /// Only this name. An allocation goes by its server's, and a member by its unit's.
    pub name: Option<String>,
    /// Only objects of this `apiVersion`, or interpreters of them.
    pub api_version: Option<String>,
    /// Only objects of this `kind`, or interpreters of them.
    pub kind: Option<String>,
    /// Only objects of this kind, in any case, or of this `Kind.version.group`.
    #[serde(rename = "type")]
    pub object_type: Option<String>,
    /// Only records whose labels match.
    pub labels: Option<Selector>,
    /// Only this availability.
    pub availability: Option<Availability>,
    /// At most this many records in a page. Without it, all come at once.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub next: Option<String>,
    /// Answer from this process's memory, which may be behind, without asking the backend.
    #[serde(skip_serializing_if = "is_default")]
    pub stale: bool,
    /// Set by a server that sends a long page in pieces.
    #[doc(hidden)]
    #[serde(skip)]
    pub pieces: Option<Pieces>,
}

/// How far a page that is made in pieces has come. Each listing with it ends after a bounded amount of work, and notes here
/// whether the page goes on from its `next`. Clones share it.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Pieces(Arc<Mutex<Progress>>);

#[doc(hidden)]
#[derive(Debug, Default)]
pub struct Progress {
    /// How many records the pieces have had.
    pub records: usize,
    /// The snapshot that the rest is to come from, if the page goes on.
    pub rest: Option<Arc<dyn Any + Send + Sync>>,
}

impl Pieces {
    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn goes_on(&self) -> bool {
        self.progress().rest.is_some()
    }
}

impl PartialEq for Pieces {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Pieces {}

impl Query {
    /// Every record, current, in one page.
    pub fn all() -> Self {
        Self::default()
    }

    setters! {
        /// Keeps one process.
        process_guid: impl Into<String> => Some(process_guid.into());
        /// Keeps one index.
        index: u32 => Some(index);
        /// Keeps one domain.
        domain: impl Into<String> => Some(domain.into());
        /// Keeps one cell.
        cell_id: impl Into<String> => Some(cell_id.into());
        /// Keeps one state.
        state: impl ToString => Some(state.to_string());
        /// Keeps one presence.
        presence: Presence => Some(presence);
        /// Keeps one namespace.
        namespace: impl Into<String> => Some(namespace.into());
        /// Keeps one name.
        name: impl Into<String> => Some(name.into());
        /// Keeps one `apiVersion` of objects.
        api_version: impl Into<String> => Some(api_version.into());
        /// Keeps one `kind` of objects.
        kind: impl Into<String> => Some(kind.into());
        /// Keeps the records whose labels match.
        labels: Selector => Some(labels);
        /// Keeps one availability.
        availability: Availability => Some(availability);
        /// Sets the size of a page.
        limit: u32 => Some(limit);
        /// Continues after the page that gave this token.
        next: impl Into<String> => Some(next.into());
        /// Allows an answer that may be behind.
        stale: bool => stale;
    }

    /// Validates the query for a collection that has only the `filters` and `states` named.
    #[doc(hidden)]
    pub fn validate_for(&self, filters: &[&str], states: &[&str]) -> crate::Result<()> {
        let mut checks = Checks::default();
        for (field, used) in [
            ("process_guid", self.process_guid.is_some()),
            ("index", self.index.is_some()),
            ("domain", self.domain.is_some()),
            ("cell_id", self.cell_id.is_some()),
            ("state", self.state.is_some()),
            ("presence", self.presence.is_some()),
            ("namespace", self.namespace.is_some()),
            ("name", self.name.is_some()),
            ("api_version", self.api_version.is_some()),
            ("kind", self.kind.is_some()),
            ("type", self.object_type.is_some()),
            ("labels", self.labels.is_some()),
            ("availability", self.availability.is_some()),
        ] {
            checks.require(!used || filters.contains(&field), field, "is not a filter of this collection");
        }
        if !states.is_empty() && self.is_state_among(&STATES.concat()) && !self.is_state_among(states) {
            checks.fail("state", format!("must be one of {}", states.join(", ")));
        }
        checks.include(self).finish()
    }

    /// The same query, for running actual LRPs alone.
    #[doc(hidden)]
    pub fn only_running(&self) -> crate::Result<Self> {
        if !self.wants_state(ActualState::Running.as_str()) {
            return Err(crate::Error::invalid("state", "must be running, or unset"));
        }
        Ok(self.clone().state(ActualState::Running))
    }

    fn is_state_among(&self, states: &[&str]) -> bool {
        states.iter().any(|state| self.wants_state(state))
    }

    /// Collections differ in the case of their states, which nobody should have to remember.
    #[doc(hidden)]
    pub fn wants_state(&self, state: &str) -> bool {
        self.state.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(state))
    }
}

impl Validate for Query {
    fn check(&self, checks: &mut Checks) {
        check_filters(checks, &self.process_guid, &self.domain, &self.cell_id);
        checks.optional_id("namespace", &self.namespace).optional_id("name", &self.name);
        if !self.is_state_among(&STATES.concat()) {
            checks.fail("state", format!("must be one of {}", STATES.map(|states| states.join(", ")).join("; or ")));
        }
        checks.require(self.limit != Some(0), "limit", "must be at least 1");
    }
}

impl Input for Query {
    fn stand_in() -> Self {
        Self::all()
    }
}

pub(crate) fn check_filters(
    checks: &mut Checks,
    guid: &Option<String>,
    domain: &Option<String>,
    cell: &Option<String>,
) {
    checks
        .id("process_guid", guid.as_deref().unwrap_or("x"))
        .optional_id("domain", domain)
        .optional_id("cell_id", cell);
}
