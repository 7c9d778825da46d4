//! Which events a subscriber wants, and from where.

use super::{Change, EventKind};
use crate::check::{Checks, Validate};
use crate::listing::check_filters;
use crate::stored::{Collection, FirstId, Key};
use crate::{Cursor, Error, ErrorCode, ObjectKey, Result, Selector, setters};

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
    /// Only objects of this `apiVersion`, and interpreters of them.
    pub api_version: Option<String>,
    /// Only objects of this `kind`, and interpreters of them.
    pub kind: Option<String>,
    /// Only objects, interpreters and game servers whose labels match.
    pub labels: Option<Selector>,
    /// The collections that the subscriber may not see.
    hidden: &'static [Collection],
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
        /// Keeps one `apiVersion` of objects.
        api_version: impl Into<String> => Some(api_version.into());
        /// Keeps one `kind` of objects.
        kind: impl Into<String> => Some(kind.into());
        /// Keeps the records whose labels match, before the change or after it.
        labels: Selector => Some(labels);
    }

    /// Leaves out the events of these collections. Asking for one by its kind is `Forbidden`.
    #[doc(hidden)]
    pub fn hiding(self, hidden: &'static [Collection]) -> Result<Self> {
        match hidden.iter().flat_map(|collection| collection.events()).find(|kind| self.kinds.contains(kind)) {
            Some(kind) => Err(Error::new(ErrorCode::Forbidden, format!("this token's role may not follow {kind}"))),
            None => Ok(Self { hidden, ..self }),
        }
    }

    /// Keeps only the events of these collections.
    #[doc(hidden)]
    pub fn within(mut self, collections: &[Collection]) -> Result<Self> {
        let kinds: Vec<EventKind> = collections.iter().flat_map(|collection| collection.events()).copied().collect();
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
        let mut others =
            [Collection::Allocation, Collection::Member, Collection::End].into_iter().flat_map(Collection::events);
        self.cell_id.as_deref().filter(|_| !self.kinds.is_empty() && !others.any(|kind| self.kinds.contains(kind)))
    }

    /// The narrowest filter's value. It is among the [`topics`](Change::topics) of every change that can pass.
    #[doc(hidden)]
    pub fn topic(&self) -> Option<&str> {
        [&self.process_guid, &self.name, &self.cell_id, &self.kind, &self.namespace, &self.domain]
            .into_iter()
            .find_map(Option::as_deref)
    }

    #[doc(hidden)]
    pub fn may_admit_published(&self) -> bool {
        let mut kinds = [Collection::Member, Collection::Unit].into_iter().flat_map(Collection::events);
        self.process_guid.is_none()
            && self.domain.is_none()
            && self.kind.is_none()
            && (self.kinds.is_empty() || kinds.any(|kind| self.kinds.contains(kind)))
    }

    fn is_hidden(&self, kind: EventKind) -> bool {
        self.hidden.iter().any(|collection| collection.events().contains(&kind))
    }

    #[doc(hidden)]
    pub fn wants(&self, kind: EventKind) -> bool {
        (self.kinds.is_empty() || self.kinds.contains(&kind)) && !self.is_hidden(kind)
    }

    /// Whether an event of the value at `key` can pass, judged without reading that.
    #[doc(hidden)]
    pub fn may_admit(&self, key: &Key, is_unreadable: bool) -> bool {
        let mut kinds = key.collection().map_or(&[][..], Collection::events).iter().copied();
        ((is_unreadable && self.wants(EventKind::Corrupt)) || kinds.clone().any(|kind| self.wants(kind)))
            && !kinds.any(|kind| self.is_hidden(kind))
            && self.may_admit_key(key)
    }

    #[doc(hidden)]
    pub fn admits(&self, change: &Change) -> bool {
        match change {
            Change::Reset {} | Change::Synced { .. } => true,
            Change::Corrupt { key, .. } => self.may_admit(&Key::parse(key), true),
            _ if !self.wants(change.kind()) => false,
            _ if self.topic().is_none() && self.api_version.is_none() && self.labels.is_none() => true,
            _ => change.subjects().iter().any(|subject| {
                let has_labels = |selector: &Selector| {
                    subject.record.and_then(|record| record.label_set()).is_some_and(|labels| selector.matches(&labels))
                };
                fits(&self.process_guid, subject.process_guid)
                    && fits(&self.domain, subject.domain)
                    && fits(&self.cell_id, subject.cell_id)
                    && fits(&self.namespace, subject.namespace)
                    && fits(&self.name, subject.name)
                    && fits(&self.api_version, subject.api_version)
                    && fits(&self.kind, subject.kind)
                    && self.labels.as_ref().is_none_or(has_labels)
            }),
        }
    }

    /// Whoever might have wanted an unreadable value is told of it. Only its key can rule a subscriber out.
    fn may_admit_key(&self, key: &Key) -> bool {
        let (Some(collection), Some(id)) = (key.collection(), key.id()) else { return true };
        match collection.row().first_id {
            _ if self.api_version.as_ref().or(self.kind.as_ref()).is_some()
                && !matches!(collection, Collection::Object | Collection::Interpreter) =>
            {
                false
            }
            FirstId::Process => fits(&self.process_guid, Some(id)),
            FirstId::Cell => fits(&self.cell_id, Some(id)),
            FirstId::Namespace => fits(&self.namespace, Some(id)),
            FirstId::Name => fits(&self.name, Some(id)),
            FirstId::Type => ObjectKey::of_stored(key).is_none_or(|key| {
                fits(&self.api_version, Some(key.api_version()))
                    && fits(&self.kind, Some(key.kind()))
                    && fits(&self.namespace, Some(key.namespace()))
            }),
            FirstId::Random | FirstId::Other => true,
        }
    }
}

fn fits(filter: &Option<String>, value: Option<&str>) -> bool {
    filter.is_none() || filter.as_deref() == value
}

/// The collections that each family's own watch follows.
pub mod streams {
    #![allow(missing_docs, reason = "each is named for its family")]

    use crate::stored::Collection::{self, *};

    pub const CELLS: &[Collection] = &[Presence, Cell];
    pub const PORTS: &[Collection] = &[Range, Holding];
    pub const GAME_SERVERS: &[Collection] = &[Server, Allocation];
    pub const UNITS: &[Collection] = &[Member, Unit];
    pub const OBJECTS: &[Collection] = &[Interpreter, Object];
    pub const TRAFFIC: &[Collection] = &[Route, Rollout];
    pub const TASKS: &[Collection] = &[Task];
}

impl Validate for WatchOptions {
    fn check(&self, checks: &mut Checks) {
        check_filters(checks, &self.process_guid, &self.domain, &self.cell_id);
        checks
            .optional_id("namespace", &self.namespace)
            .optional_id("name", &self.name)
            .optional_id("kind", &self.kind);
    }
}
