//! Which events a subscriber wants, and from where.

use super::{Change, EventKind};
use crate::check::{Checks, Validate};
use crate::listing::check_filters;
use crate::stored::{Collection, Key};
use crate::{Cursor, Error, Result, setters};

/// Where a stream starts and what it carries. The default is every event from now on.
///
/// An event passes if either side of its change matches every filter that is set.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WatchOptions {
    /// Start after this cursor or listing revision.
    pub after: Option<Cursor>,
    /// Start with the current records, and send them again instead of failing when history is lost.
    pub snapshot: bool,
    /// Only these kinds; empty means all.
    pub kinds: Vec<EventKind>,
    /// Only this process.
    pub process_guid: Option<String>,
    /// Only this domain.
    pub domain: Option<String>,
    /// Only this cell.
    pub cell_id: Option<String>,
    /// Only this namespace.
    pub namespace: Option<String>,
    /// Only records of this name. An allocation goes by its server's, and a member by its unit's.
    pub name: Option<String>,
}

impl WatchOptions {
    /// Every event from now on.
    pub fn new() -> Self {
        Self::default()
    }

    setters! {
        /// Starts after a cursor or a listing's revision.
        after: impl Into<Cursor> => Some(after.into());
        /// Starts with `reset`, the current records as created, and `synced`; and again if history is lost.
        /// With [`after`](Self::after), the first snapshot is sent only if the stream cannot resume.
        snapshot: bool => snapshot;
        /// Keeps these kinds.
        kinds: impl IntoIterator<Item = EventKind> => kinds.into_iter().collect();
        /// Keeps one process.
        process_guid: impl Into<String> => Some(process_guid.into());
        /// Keeps one domain.
        domain: impl Into<String> => Some(domain.into());
        /// Keeps one cell.
        cell_id: impl Into<String> => Some(cell_id.into());
        /// Keeps one namespace.
        namespace: impl Into<String> => Some(namespace.into());
        /// Keeps one name.
        name: impl Into<String> => Some(name.into());
    }

    /// Keeps only the events of these collections.
    #[doc(hidden)]
    pub fn within(mut self, collections: &[Collection]) -> Result<Self> {
        let kinds: Vec<EventKind> = collections.iter().flat_map(|collection| kinds_of(*collection)).copied().collect();
        if let Some(foreign) = self.kinds.iter().find(|kind| !kinds.contains(kind)) {
            return Err(Error::invalid("kinds", format!("{foreign} is not an event of this stream")));
        }
        if self.kinds.is_empty() {
            self.kinds = kinds;
        }
        Ok(self)
    }

    /// The cell, if every event that can pass is of that cell's own records, or of what it holds.
    #[doc(hidden)]
    pub fn only_of_cell(&self) -> Option<&str> {
        let mut others = [Collection::Allocation, Collection::Member, Collection::End].into_iter().flat_map(kinds_of);
        self.cell_id.as_deref().filter(|_| !self.kinds.is_empty() && !others.any(|kind| self.kinds.contains(kind)))
    }

    /// The narrowest filter's value. It is among the [`topics`](Change::topics) of every change that can pass.
    #[doc(hidden)]
    pub fn topic(&self) -> Option<&str> {
        [&self.process_guid, &self.name, &self.cell_id, &self.namespace, &self.domain]
            .into_iter()
            .find_map(Option::as_deref)
    }

    #[doc(hidden)]
    pub fn may_admit_units(&self) -> bool {
        let mut kinds = [Collection::Member, Collection::Unit].into_iter().flat_map(kinds_of);
        self.process_guid.is_none()
            && self.domain.is_none()
            && (self.kinds.is_empty() || kinds.any(|kind| self.kinds.contains(kind)))
    }

    #[doc(hidden)]
    pub fn admits(&self, change: &Change) -> bool {
        let wants = |kind: &EventKind| self.kinds.is_empty() || self.kinds.contains(kind);
        let fits = |filter: &Option<String>, value: Option<&str>| filter.is_none() || filter.as_deref() == value;
        match change {
            Change::Reset {} | Change::Synced { .. } => true,
            // Whoever might have wanted the value is told; only its key can rule a subscriber out.
            Change::Corrupt { key, .. } => {
                let key = Key::parse(key);
                let kinds = key.collection().map_or(&[][..], kinds_of);
                let filter = match key {
                    Key::Cell(_) | Key::Presence(_) | Key::Holding(..) => &self.cell_id,
                    Key::Range(_) | Key::Interpreter(_) => &self.name,
                    Key::Desired(_) | Key::Slot(..) | Key::Stop(..) | Key::End(..) => &self.process_guid,
                    Key::Member(_) | Key::Object(..) => &None,
                    _ => &self.namespace,
                };
                (wants(&EventKind::Corrupt) || kinds.iter().any(wants))
                    && key.id().is_none_or(|id| fits(filter, Some(id)))
            }
            _ if !wants(&change.kind()) => false,
            _ if self.topic().is_none() => true,
            _ => change.subjects().iter().any(|subject| {
                fits(&self.process_guid, subject.process_guid)
                    && fits(&self.domain, subject.domain)
                    && fits(&self.cell_id, subject.cell_id)
                    && fits(&self.namespace, subject.namespace)
                    && fits(&self.name, subject.name)
            }),
        }
    }
}

impl Validate for WatchOptions {
    fn check(&self, checks: &mut Checks) {
        check_filters(checks, &self.process_guid, &self.domain, &self.cell_id);
        checks.optional_id("namespace", &self.namespace).optional_id("name", &self.name);
    }
}

/// Whether a write of `key` can give rise to an event.
pub fn has_events(key: &Key) -> bool {
    key.collection().is_some_and(|collection| !kinds_of(collection).is_empty())
}

/// The kinds of event that a collection's keys give rise to.
fn kinds_of(collection: Collection) -> &'static [EventKind] {
    use EventKind::*;
    match collection {
        Collection::Desired => &[DesiredCreated, DesiredChanged, DesiredRemoved],
        Collection::Slot => &[ActualCreated, ActualChanged, ActualRemoved, ActualCrashed],
        Collection::Stop => &[StopRequested],
        Collection::End => &[InstanceEnded],
        Collection::Presence => &[CellAppeared, CellChanged, CellDisappeared],
        Collection::Cell => &[CellTainted, CellForgotten],
        Collection::Range => &[PortRangeCreated, PortRangeChanged, PortRangeRemoved],
        Collection::Holding => &[PortHoldingCreated, PortHoldingChanged, PortHoldingRemoved],
        Collection::Server => &[GameServerCreated, GameServerChanged, GameServerRemoved],
        Collection::Allocation => &[AllocationCreated, AllocationRemoved],
        Collection::Member => &[MemberCreated, MemberChanged, MemberRemoved],
        Collection::Unit => &[UnitChanged],
        Collection::Interpreter => &[InterpreterCreated, InterpreterChanged, InterpreterRemoved],
        Collection::Object => &[ObjectCreated, ObjectChanged, ObjectRemoved],
        Collection::Route => &[RouteCreated, RouteChanged, RouteRemoved],
        Collection::Rollout => &[RolloutCreated, RolloutChanged, RolloutRemoved],
        _ => &[],
    }
}
