//! Every record at one revision. Cloning one is cheap, and never changes it.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use imbl::{OrdMap, OrdSet};
use trimtab_schemas::cursor::Position;
use trimtab_schemas::stored::{Collection, Decoded, Identity, ImportCheckpoint, Key, Record, Stored};
use trimtab_schemas::{Cursor, Epoch, Error, Result, Unreadable};

use crate::backend::{LeaseId, Value};
use crate::index::{Index, Indexes};
use crate::tx::Decision;

/// Some keys of a snapshot, in order.
pub type Entries<'s> = Box<dyn Iterator<Item = (&'s Key, &'s Entry)> + 's>;

/// What a key holds.
#[derive(Clone, Debug)]
pub struct Entry {
    pub value: Decoded,
    /// When it was last written.
    pub revision: u64,
    pub lease: Option<LeaseId>,
    /// Its encoded size.
    pub bytes: u32,
    checksum: u32,
}

impl Entry {
    pub(crate) fn new(value: Decoded, stored: &Value) -> Self {
        let bytes = u32::try_from(stored.bytes.len()).unwrap_or(u32::MAX);
        Self { value, revision: stored.revision, lease: stored.lease, bytes, checksum: checksum(&stored.bytes) }
    }

    /// Whether it was made from this very write.
    pub(crate) fn is_of(&self, stored: &Value) -> bool {
        self.revision == stored.revision && self.checksum == checksum(&stored.bytes)
    }

    pub fn record(&self) -> &Record {
        &self.value.record
    }

    /// The record, if it is readable.
    pub fn record_as<T: Stored>(&self) -> Option<&Arc<T>> {
        T::from_record(self.record())
    }
}

fn checksum(bytes: &[u8]) -> u32 {
    FixedState::default().hash_one(bytes) as u32
}

/// Reads a backend's key, unless it is in no collection that this release knows.
pub fn known_key(bytes: &[u8]) -> Option<Key> {
    Some(Key::parse(&String::from_utf8_lossy(bytes))).filter(|key| key.collection().is_some())
}

/// The record as `T`, or `Corrupt`.
pub fn readable<'r, T: Stored>(key: &Key, record: &'r Record) -> Result<&'r Arc<T>> {
    T::from_record(record).ok_or_else(|| match record {
        Record::Unreadable(cause) => Error::corrupt(key, cause),
        _ => Error::corrupt(key, "it is of another type"),
    })
}

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub revision: u64,
    entries: OrdMap<Key, Entry>,
    /// The key that the watch last reported as deleted.
    pub(crate) last_deleted: Option<Key>,
    unreadable: OrdSet<Key>,
    /// Pairs of a key, which may be absent, and that of a record which refers to it.
    referrers: OrdSet<(Key, Key)>,
    pub unfinished_import: Option<Arc<ImportCheckpoint>>,
    indexes: Indexes,
}

impl Snapshot {
    /// Adds an index to a snapshot that is still empty.
    pub fn add_index(&mut self, index: impl Index) {
        self.indexes.add(index);
    }

    /// A built-in index. No rule can be right without its index, so this panics if that is switched off, which
    /// fails the call or the pass that needed it.
    pub fn index<I: Index>(&self) -> &I {
        self.find_index(|_| true).expect("the blueprint has every built-in index").unwrap_or_else(|off| panic!("{off}"))
    }

    /// The first index of this type that is `wanted`, or why it is switched off.
    pub fn find_index<I: Index>(&self, wanted: impl Fn(&I) -> bool) -> Option<Result<&I>> {
        self.indexes.find(wanted)
    }

    pub(crate) fn index_faults(&self) -> impl Iterator<Item = &Error> {
        self.indexes.faults()
    }

    /// Puts or deletes a key, and returns what it held.
    pub(crate) fn set(&mut self, key: &Key, entry: Option<Entry>) -> Option<Entry> {
        let value = entry.as_ref().map(|entry| entry.value.clone());
        let after = value.as_ref().map(|value| &value.record);
        let before = match entry {
            Some(entry) => self.entries.insert(key.clone(), entry),
            None => self.entries.remove(key),
        };
        let [old, new] =
            [before.as_ref().map(Entry::record), after].map(|side| side.map(Record::references).unwrap_or_default());
        if old != new {
            old.into_iter().for_each(|target| drop(self.referrers.remove(&(target, key.clone()))));
            self.referrers.extend(new.into_iter().map(|target| (target, key.clone())));
        }
        if *key == Key::Import {
            self.unfinished_import =
                after.and_then(ImportCheckpoint::from_record).filter(|checkpoint| checkpoint.is_unfinished()).cloned();
        }
        self.indexes.update(key, before.as_ref().map(|entry| &entry.value), value.as_ref());
        if matches!(after, Some(Record::Unreadable(_))) {
            self.unreadable.insert(key.clone());
        } else if !self.unreadable.is_empty() {
            self.unreadable.remove(key);
        }
        before
    }

    /// Whoever acted on half a store would stop what the other half wants.
    pub fn must_be_whole(&self) -> Result<()> {
        let Some(ImportCheckpoint { backup, imported }) = self.unfinished_import.as_deref() else { return Ok(()) };
        Err(Error::unavailable(format!(
            "an import has written {imported} of {} records; if it has stopped, run it again",
            backup.records
        )))
    }

    /// Makes a decision's writes in this snapshot alone.
    pub fn apply(&mut self, decision: &Decision) {
        for (key, put) in &decision.writes {
            // No guard made earlier can hold for that revision.
            let entry = |record: &Record| Entry {
                value: record.clone().into(),
                revision: u64::MAX,
                lease: None,
                bytes: 0,
                checksum: 0,
            };
            self.set(key, put.as_ref().map(|(record, _)| entry(record)));
        }
    }

    pub fn entry(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key)
    }

    pub fn key_and_entry(&self, key: &Key) -> Option<(&Key, &Entry)> {
        self.entries.get_key_value(key)
    }

    /// When the key was last written; 0 if it is absent.
    pub fn revision_of(&self, key: &Key) -> u64 {
        self.entry(key).map_or(0, |entry| entry.revision)
    }

    /// The record at `key`, or `Corrupt`.
    pub fn get<T: Stored>(&self, key: &Key) -> Result<Option<&Arc<T>>> {
        self.entry(key).map(|entry| readable(key, entry.record())).transpose()
    }

    pub fn epoch(&self) -> Epoch {
        self.get::<Identity>(&Key::Identity).ok().flatten().map(|identity| identity.epoch).unwrap_or_default()
    }

    /// The position just after everything in this snapshot.
    pub fn cursor(&self) -> Cursor {
        Cursor::new(self.epoch(), Position::end_of(self.revision))
    }

    /// Every key from `start` on, in order.
    pub fn from(&self, start: Key) -> impl Iterator<Item = (&Key, &Entry)> {
        self.entries.range(start..)
    }

    /// The keys of a collection, in order.
    pub fn scan(&self, collection: Collection) -> impl Iterator<Item = (&Key, &Entry)> {
        self.from(collection.first_key("")).take_while(move |(key, _)| key.is_in(collection))
    }

    /// The keys whose values cannot be read, in order.
    pub fn unreadable_keys(&self) -> impl Iterator<Item = &Key> {
        self.unreadable.iter()
    }

    /// The keys of one collection whose records refer to `target`.
    pub fn referrers(&self, target: Key, collection: Collection) -> impl Iterator<Item = Key> {
        let pairs = self.referrers.range((target.clone(), collection.first_key(""))..);
        pairs.take_while(move |(to, from)| *to == target && from.is_in(collection)).map(|(_, from)| from.clone())
    }

    /// The readable records of a collection, in order.
    pub fn all<T: Stored + 'static>(&self) -> impl Iterator<Item = &Arc<T>> {
        self.scan(T::COLLECTION).filter_map(|(_, entry)| entry.record_as())
    }

    /// The unreadable values whose keys `wanted` accepts.
    pub fn unreadable(&self, wanted: impl Fn(&Key) -> bool) -> Vec<Unreadable> {
        let describe = |key: &Key| match self.entry(key)?.record() {
            Record::Unreadable(cause) => Some(Unreadable::new(key, cause)),
            _ => None,
        };
        self.unreadable.iter().filter(|key| wanted(key)).filter_map(describe).collect()
    }
}
