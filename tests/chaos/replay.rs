//! The store at each revision of a history, worked out without its cache, indexes or event log.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use imbl::OrdMap;
use trimtab::Change;
use trimtab_engine::backend::{KeyChange, Value};
use trimtab_schemas::cursor::{Position, Within};
use trimtab_schemas::event::{derive, of_published, publishes};
use trimtab_schemas::stored::{Collection, Decoded, Key, MemberRecord, Record, Stored, decode};

use crate::history::{Dump, History, Token};
use crate::work::token_change;

pub struct Held {
    pub decoded: Decoded,
    pub value: Value,
}

#[derive(Clone, Default)]
pub struct State(pub OrdMap<Key, Arc<Held>>);

fn key_of(bytes: &[u8]) -> Key {
    Key::parse(&String::from_utf8_lossy(bytes))
}

impl State {
    pub fn of(dump: &Dump) -> Self {
        let mut state = Self::default();
        dump.values.iter().for_each(|(key, value)| state.set(key, Some(value)));
        state
    }

    pub fn set(&mut self, key: &[u8], value: Option<&Value>) {
        let key = key_of(key);
        match value.map(|value| Held { decoded: decode(&key, &value.bytes), value: value.clone() }) {
            Some(stored) => self.0.insert(key, Arc::new(stored)),
            None => self.0.remove(&key),
        };
    }

    pub fn record(&self, key: &Key) -> Option<&Record> {
        self.0.get(key).map(|stored| &stored.decoded.record)
    }

    pub fn get<T: Stored>(&self, key: &Key) -> Option<&T> {
        self.record(key).and_then(T::from_record).map(|record| &**record)
    }

    pub fn scan(&self, collection: Collection) -> impl Iterator<Item = (&Key, &Held)> {
        let all = self.0.range(collection.first_key("")..).map(|(key, stored)| (key, &**stored));
        all.take_while(move |(key, _)| key.is_in(collection))
    }

    pub fn all<T: Stored + 'static>(&self, collection: Collection) -> impl Iterator<Item = &T> {
        self.scan(collection).filter_map(|(_, stored)| T::from_record(&stored.decoded.record)).map(|record| &**record)
    }

    /// The oldest candidate.
    pub fn leader(&self) -> Option<(&Key, &Held)> {
        self.scan(Collection::Leader).min_by_key(|(_, stored)| stored.value.revision)
    }

    /// The oldest candidate in the election of the user's controller.
    pub fn clerk(&self) -> Option<(&Key, &Held)> {
        self.scan(Collection::Controller).min_by_key(|(_, stored)| stored.value.revision)
    }
}

/// One revision.
pub struct Step {
    pub revision: u64,
    /// The process whose commit worker sent it. None for a lease's end, a sweep, or the test's own write.
    pub author: Option<String>,
    pub keys: Vec<Key>,
    pub events: Vec<(Position, Change)>,
    pub before: State,
    pub after: State,
}

impl Step {
    fn new(before: State, changes: &[KeyChange]) -> Self {
        let (revision, mut after) = (changes[0].revision, before.clone());
        changes.iter().for_each(|change| after.set(&change.key, change.after.as_ref()));
        let keys = Vec::from_iter(BTreeSet::from_iter(changes.iter().map(|change| key_of(&change.key))));
        let author = keys.iter().find_map(|key| match key {
            Key::Sequence(id) if after.record(key).is_some() => Some(id.split_once('-')?.0.to_owned()),
            _ => None,
        });
        let mut events = Vec::new();
        for key in &keys {
            let (old, new) = (before.record(key), after.record(key));
            let published = publishes(old, new).into_iter().flat_map(|unit| {
                let members = after.scan(Collection::Member).map(|(_, stored)| &stored.decoded.record);
                let is_ours = |record: &&Record| {
                    let member = MemberRecord::from_record(record).and_then(|record| record.either());
                    member.is_some_and(|member| member.unit_key() == unit.unit.key)
                };
                members.filter(is_ours).filter_map(|member| of_published(unit, member)).collect::<Vec<_>>()
            });
            let at = |place| Position { revision, within: Within::At(key.clone(), place) };
            events.extend((0..).map(at).zip(published.chain(derive(key, old, new))));
        }
        Self { revision, author, keys, events, before, after }
    }

    pub fn touches(&self, collections: &[Collection]) -> bool {
        self.keys.iter().any(|key| collections.iter().any(|collection| key.is_in(*collection)))
    }

    pub fn changes(&self) -> impl Iterator<Item = &Change> {
        self.events.iter().map(|(_, change)| change)
    }
}

pub struct Replay<'h> {
    pub history: &'h History,
    start: State,
    pub steps: Vec<Step>,
    /// The revisions at which each token was written.
    written: HashMap<Token, BTreeSet<u64>>,
}

impl<'h> Replay<'h> {
    pub fn of(history: &'h History) -> Self {
        let mut replay = Self { history, start: State::of(&history.start), steps: Vec::new(), written: HashMap::new() };
        for changes in history.changes.chunk_by(|a, b| a.revision == b.revision) {
            let step = Step::new(replay.at(u64::MAX).clone(), changes);
            for token in step.changes().map(token_change).filter(|(old, new)| old != new).filter_map(|(_, new)| new) {
                replay.written.entry(token).or_default().insert(step.revision);
            }
            replay.steps.push(step);
        }
        replay
    }

    pub fn at(&self, revision: u64) -> &State {
        let count = self.steps.partition_point(|step| step.revision <= revision);
        self.steps[..count].last().map_or(&self.start, |step| &step.after)
    }

    pub fn times_written(&self, token: &Token) -> usize {
        self.written.get(token).map_or(0, BTreeSet::len)
    }
}
