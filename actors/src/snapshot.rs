//! Every record at one revision. Cloning one is cheap, and never changes it.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use trimtab_schemas::cursor::Position;
use trimtab_schemas::stored::{Collection, Decoded, Id, Identity, ImportMark, Key, Kind, Record};
use trimtab_schemas::{Cursor, Epoch, Error, Result, Unreadable};

use crate::backend::{LeaseId, Value};
use crate::game_server::ServerIndex;
use crate::placement::PlacementIndex;
use crate::ports::PortIndex;
use crate::tx::Decision;
use crate::unit::MemberIndex;

/// What a key holds.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) value: Decoded,
    /// When it was last written.
    pub(crate) revision: u64,
    pub(crate) lease: Option<LeaseId>,
    /// Its encoded size.
    pub(crate) bytes: usize,
}

impl Entry {
    pub(crate) fn new(value: Decoded, stored: &Value) -> Self {
        Self { value, revision: stored.revision, lease: stored.lease, bytes: stored.bytes.len() }
    }

    pub(crate) fn record(&self) -> &Record {
        &self.value.record
    }

    /// The record, if it is readable.
    pub(crate) fn as_kind<T: Kind>(&self) -> Option<&Arc<T>> {
        T::from_record(self.record())
    }
}

/// Reads a backend's key, unless it is in no collection that this release knows.
pub(crate) fn known_key(bytes: &[u8]) -> Option<Key> {
    Some(Key::parse(&String::from_utf8_lossy(bytes))).filter(|key| key.collection().is_some())
}

/// The record as `T`, or `Corrupt`.
pub(crate) fn readable<'r, T: Kind>(key: &Key, record: &'r Record) -> Result<&'r Arc<T>> {
    T::from_record(record).ok_or_else(|| match record {
        Record::Unreadable(cause) => Error::corrupt(key, cause),
        _ => Error::corrupt(key, "it is of another type"),
    })
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) revision: u64,
    entries: OrdMap<Key, Entry>,
    /// The key that the watch last reported as deleted.
    pub(crate) last_deleted: Option<Key>,
    /// The slots, stop requests, holdings and game servers of each cell.
    by_cell: OrdSet<(Id, Key)>,
    unreadable: OrdSet<Key>,
    /// Pairs of a key, which may be absent, and that of a record which refers to it.
    referrers: OrdSet<(Key, Key)>,
    pub(crate) unfinished_import: Option<Arc<ImportMark>>,
    pub(crate) ports: PortIndex,
    pub(crate) servers: ServerIndex,
    pub(crate) members: MemberIndex,
    pub(crate) placement: PlacementIndex,
}

impl Snapshot {
    /// Puts or deletes a key, and returns what it held.
    pub(crate) fn set(&mut self, key: &Key, entry: Option<Entry>) -> Option<Entry> {
        let value = entry.as_ref().map(|entry| entry.value.clone());
        let after = value.as_ref().map(|value| &value.record);
        let before = match entry {
            Some(entry) => self.entries.insert(key.clone(), entry),
            None => self.entries.remove(key),
        };
        let old_cells = || before.iter().flat_map(|entry| entry.record().cells());
        let new_cells = || after.into_iter().flat_map(Record::cells);
        if !old_cells().eq(new_cells()) {
            for cell in old_cells() {
                self.by_cell.remove(&(cell.into(), key.clone()));
            }
            self.by_cell.extend(new_cells().map(|cell| (Id::from(cell), key.clone())));
        }
        let [old, new] =
            [before.as_ref().map(Entry::record), after].map(|side| side.map(Record::references).unwrap_or_default());
        if old != new {
            old.into_iter().for_each(|target| drop(self.referrers.remove(&(target, key.clone()))));
            self.referrers.extend(new.into_iter().map(|target| (target, key.clone())));
        }
        if *key == Key::Import {
            self.unfinished_import =
                after.and_then(ImportMark::from_record).filter(|mark| mark.is_unfinished()).cloned();
        }
        self.ports.update(before.as_ref().map(|entry| &entry.value), value.as_ref());
        self.servers.update(key, before.as_ref().map(Entry::record), after);
        self.members.update(key, before.as_ref().map(Entry::record), after);
        self.placement.update(key, before.as_ref().map(Entry::record), after);
        if matches!(after, Some(Record::Unreadable(_))) {
            self.unreadable.insert(key.clone());
        } else if !self.unreadable.is_empty() {
            self.unreadable.remove(key);
        }
        before
    }

    /// Half a store would have convergence and cells stop what the other half wants.
    pub(crate) fn must_be_whole(&self) -> Result<()> {
        let Some(ImportMark { backup, imported }) = self.unfinished_import.as_deref() else { return Ok(()) };
        Err(Error::unavailable(format!(
            "an import has written {imported} of {} records; if it has stopped, run it again",
            backup.records
        )))
    }

    /// Makes a decision's writes in this copy alone.
    pub(crate) fn apply(&mut self, decision: &Decision) {
        for (key, put) in &decision.writes {
            // No guard made earlier can hold for that revision.
            let entry =
                |record: &Record| Entry { value: record.clone().into(), revision: u64::MAX, lease: None, bytes: 0 };
            self.set(key, put.as_ref().map(|(record, _)| entry(record)));
        }
    }

    pub(crate) fn entry(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key)
    }

    /// When the key was last written; 0 if it is absent.
    pub(crate) fn revision_of(&self, key: &Key) -> u64 {
        self.entry(key).map_or(0, |entry| entry.revision)
    }

    /// The record at `key`, or `Corrupt`.
    pub(crate) fn get<T: Kind>(&self, key: &Key) -> Result<Option<&Arc<T>>> {
        self.entry(key).map(|entry| readable(key, entry.record())).transpose()
    }

    pub(crate) fn is_present(&self, cell: &str) -> bool {
        self.entry(&Key::Presence(cell.into())).is_some()
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.get::<Identity>(&Key::Identity).ok().flatten().map(|identity| identity.epoch).unwrap_or_default()
    }

    /// The place just after everything in this snapshot.
    pub(crate) fn cursor(&self) -> Cursor {
        Cursor::new(self.epoch(), Position::end_of(self.revision))
    }

    /// Every key from `start` on, in order.
    pub(crate) fn from(&self, start: Key) -> impl Iterator<Item = (&Key, &Entry)> {
        self.entries.range(start..)
    }

    /// The keys of a collection, in order.
    pub(crate) fn scan(&self, collection: Collection) -> impl Iterator<Item = (&Key, &Entry)> {
        self.from(collection.first_key("")).take_while(move |(key, _)| key.is_in(collection))
    }

    /// A process's slots from index `first` on, in order.
    pub(crate) fn slots(&self, guid: &Id, first: u32) -> impl Iterator<Item = (u32, &Entry)> {
        self.from(Key::Slot(guid.clone(), first)).map_while(move |(key, entry)| match key {
            Key::Slot(owner, index) if owner == guid => Some((*index, entry)),
            _ => None,
        })
    }

    /// The keys that concern `cell`, from `start` on, in order.
    pub(crate) fn of_cell(&self, cell: Id, start: Key) -> impl Iterator<Item = (&Key, &Entry)> {
        let keys = self.by_cell.range((cell.clone(), start)..).take_while(move |(owner, _)| *owner == cell);
        keys.filter_map(|(_, key)| Some((key, self.entry(key)?)))
    }

    /// The first `count` of the same, with the cell's own keys and every unreadable one.
    pub(crate) fn about_cell(&self, cell: Id, start: Key, count: usize) -> impl Iterator<Item = (&Key, &Entry)> {
        let own = [Key::Cell(cell.clone()), Key::Presence(cell.clone())];
        let more = own.iter().chain(&self.unreadable).filter_map(|key| self.entries.get_key_value(key));
        let mut keys = BTreeMap::from_iter(more.filter(|(key, _)| **key >= start));
        keys.extend(self.of_cell(cell, start).take(count));
        keys.into_iter().take(count)
    }

    /// The keys of one collection that concern `cell`, in order.
    pub(crate) fn on_cell(&self, cell: Id, collection: Collection) -> impl Iterator<Item = (&Key, &Entry)> {
        self.of_cell(cell, collection.first_key("")).take_while(move |(key, _)| key.is_in(collection))
    }

    /// The keys of one collection whose records refer to `target`.
    pub(crate) fn referrers(&self, target: Key, collection: Collection) -> impl Iterator<Item = Key> {
        let pairs = self.referrers.range((target.clone(), collection.first_key(""))..);
        pairs.take_while(move |(to, from)| *to == target && from.is_in(collection)).map(|(_, from)| from.clone())
    }

    /// The readable records of a collection, in order.
    pub(crate) fn all<T: Kind + 'static>(&self, collection: Collection) -> impl Iterator<Item = &Arc<T>> {
        self.scan(collection).filter_map(|(_, entry)| entry.as_kind())
    }

    /// The unreadable values whose keys `wanted` accepts.
    pub(crate) fn unreadable(&self, wanted: impl Fn(&Key) -> bool) -> Vec<Unreadable> {
        let describe = |key: &Key| match self.entry(key)?.record() {
            Record::Unreadable(cause) => Some(Unreadable::new(key, cause)),
            _ => None,
        };
        self.unreadable.iter().filter(|key| wanted(key)).filter_map(describe).collect()
    }
}
