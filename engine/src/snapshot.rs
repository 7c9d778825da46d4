//! Every record at one revision. Cloning one is cheap, and never changes it.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use trimtab_schemas::cursor::Position;
use trimtab_schemas::stored::{Collection, Decoded, Identity, ImportCheckpoint, Key, Record, Stored};
use trimtab_schemas::{Cursor, Epoch, Error, Result, Unreadable};

use crate::backend::Value;
use crate::cache::ledger::Ledger;
use crate::entry::Entry;
use crate::index::{Index, Indexes};
use crate::tx::Decision;

/// Some keys of a snapshot, in order.
pub type Entries<'s> = Box<dyn Iterator<Item = (&'s Key, &'s Entry)> + 's>;

/// What a key holds or held, with that decoded.
pub(crate) type Side = Option<(Arc<Entry>, Decoded)>;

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
    entries: OrdMap<Key, Arc<Entry>>,
    pub(crate) ledger: Arc<Ledger>,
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

    /// Puts a value as the backend has it, or deletes the key. Returns what it held before and after.
    pub(crate) fn set(&mut self, key: &Key, put: Option<(Decoded, &Value)>) -> [Side; 2] {
        let nearest = self.entries.get_prev(key);
        let earlier = nearest.filter(|(found, _)| *found == key).map(|(_, entry)| &**entry);
        let after = put.map(|(value, stored)| (Arc::new(Entry::new(&value, stored, &self.ledger, earlier)), value));
        let key = nearest.map_or_else(|| key.clone(), |(neighbour, _)| key.sharing_with(neighbour));
        [self.swap(&key, &after), after]
    }

    fn swap(&mut self, key: &Key, new: &Side) -> Side {
        let old = match new {
            Some((entry, _)) => self.entries.insert(key.clone(), entry.clone()),
            None => self.entries.remove(key),
        };
        let old = old.map(|entry| (entry.clone(), entry.value().into_owned()));
        let [before, after] = [&old, new].map(|side| side.as_ref().map(|(_, value)| value));
        let [referred, refers] = [before, after].map(|side| side.map(|it| it.record.references()).unwrap_or_default());
        if referred != refers {
            referred.into_iter().for_each(|target| drop(self.referrers.remove(&(target, key.clone()))));
            self.referrers.extend(refers.into_iter().map(|target| (target, key.clone())));
        }
        self.indexes.update(key, before, after);
        let after = after.map(|value| &value.record);
        if *key == Key::Import {
            self.unfinished_import =
                after.and_then(ImportCheckpoint::from_record).filter(|checkpoint| checkpoint.is_unfinished()).cloned();
        }
        if matches!(after, Some(Record::Unreadable(_))) {
            self.unreadable.insert(key.clone());
        } else if !self.unreadable.is_empty() {
            self.unreadable.remove(key);
        }
        old
    }

    /// Lets go of a packed record's decoded form. Readers see no change.
    pub(crate) fn repack(&mut self, key: &Key) {
        if let Some(entry) = self.entry(key).and_then(Entry::repacked) {
            self.entries.get_mut(key).into_iter().zip([entry]).for_each(|(old, new)| *old = Arc::new(new));
        }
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
            let value = put.as_ref().map(|(record, _)| Decoded::from(record.clone()));
            self.swap(key, &value.map(|value| (Arc::new(Entry::unstored(value.clone())), value)));
        }
    }

    pub fn entry(&self, key: &Key) -> Option<&Entry> {
        self.entries.get(key).map(|entry| &**entry)
    }

    pub fn key_and_entry(&self, key: &Key) -> Option<(&Key, &Entry)> {
        self.entries.get_key_value(key).map(|(key, entry)| (key, &**entry))
    }

    /// When the key was last written; 0 if it is absent.
    pub fn revision_of(&self, key: &Key) -> u64 {
        self.entry(key).map_or(0, |entry| entry.revision)
    }

    /// The record at `key`, or `Corrupt`. See [`Entry::value`].
    pub fn read<T: Stored>(&self, key: &Key) -> Result<Option<Arc<T>>> {
        self.entry(key).map(|entry| readable(key, &entry.value().record).cloned()).transpose()
    }

    /// Lends the same. See [`Entry::record`].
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
        self.entries.range(start..).map(|(key, entry)| (key, &**entry))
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

    /// The readable records of a collection, in order, one at a time.
    pub fn each<T: Stored + 'static>(&self) -> impl Iterator<Item = Arc<T>> {
        self.scan(T::COLLECTION).filter_map(|(_, entry)| entry.read())
    }

    /// Lends them all, which is for the collections that are never packed.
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
