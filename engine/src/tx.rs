//! What a rule works on: a snapshot and a time, with every read turned into a guard.
//!
//! A rule is a plain function over a [`Tx`]. Rules join by being called on the same one.

use std::sync::Arc;
use std::time::Duration;

use trimtab_schemas::stored::{Id, Key, Record, Stored};
use trimtab_schemas::{Epoch, Result, Timestamp, Timing};

use crate::backend::{Expect, LeaseId};
use crate::entry::Entry;
use crate::snapshot::{Snapshot, readable};

/// Two steps of a long job fit in one flat transaction under etcd's default limit.
pub const STEP_KEYS_MAX: usize = 62;

/// How long a written key lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lifetime {
    Durable,
    /// Until this lease ends.
    Lease(LeaseId),
    /// At least this long, on a lease shared with other keys written at about the same time.
    AtLeast(Duration),
}

/// What a rule relied on, and what it wants written if all that still holds.
#[derive(Clone, Debug, Default)]
pub struct Decision {
    /// Every written key is among them.
    pub guards: Vec<(Key, Expect)>,
    /// One for each key at most; no record means a delete.
    pub writes: Vec<(Key, Option<(Record, Lifetime)>)>,
}

impl Decision {
    pub fn writes_to(&self, key: &Key) -> bool {
        self.writes.iter().any(|(written, _)| written == key)
    }

    /// Adds a guard, unless the key has one that is at least as strict.
    pub fn guard(&mut self, key: &Key, expect: Expect) {
        match self.guards.iter_mut().find(|(guarded, _)| guarded == key) {
            Some((_, earlier @ Expect::Present)) => *earlier = expect,
            Some(_) => {}
            None => self.guards.push((key.clone(), expect)),
        }
    }
}

/// How a command stands in the write path, for rules that have a free choice.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    /// Whether this process is writing the key. Choosing it means waiting, and being decided again.
    pub in_flight: &'a dyn Fn(&Key) -> bool,
    /// How many races this command has lost to other processes.
    pub losses: u32,
    /// Whether the snapshot is known to hold every write acknowledged before the call.
    /// If not, an error is no answer yet: the rule runs again on one that does.
    pub current: bool,
}

/// All that a rule may depend on.
#[derive(Clone, Copy)]
pub struct World<'a> {
    pub snapshot: &'a Snapshot,
    pub timing: &'a Timing,
    pub now: Timestamp,
    /// Since when this process has had no trouble with the backend. Silence before that may not be a caller's fault.
    pub in_touch_since: Timestamp,
    /// How many keys one step of a long job may write. It leaves a transaction room for a few more.
    pub step_keys: usize,
}

pub struct Tx<'a> {
    world: World<'a>,
    pub attempt: Attempt<'a>,
    pub random: fastrand::Rng,
    /// The identity that the caller is limited to.
    pub caller: Option<Id>,
    decision: Decision,
    pub(crate) is_deferred: bool,
}

impl<'a> Tx<'a> {
    pub fn new(world: World<'a>, seed: u64) -> Self {
        let attempt = Attempt { in_flight: &|_| false, losses: 0, current: true };
        Self {
            world,
            attempt,
            random: fastrand::Rng::with_seed(seed),
            caller: None,
            decision: Decision::default(),
            is_deferred: false,
        }
    }

    /// The snapshot itself. Reading it guards nothing, and it lacks this transaction's own writes.
    pub fn unguarded(&self) -> &'a Snapshot {
        self.world.snapshot
    }

    /// See [`World::in_touch_since`].
    pub fn in_touch_since(&self) -> Timestamp {
        self.world.in_touch_since
    }

    /// How many keys one step of a long job may write.
    pub fn step_keys(&self) -> usize {
        self.world.step_keys
    }

    /// All that the rule may depend on, for a planner that reads widely and guards only what it acts on.
    pub fn unguarded_world(&self) -> World<'a> {
        self.world
    }

    pub fn now(&self) -> Timestamp {
        self.world.now
    }

    pub fn timing(&self) -> &'a Timing {
        self.world.timing
    }

    pub fn new_epoch(&mut self) -> Epoch {
        self.random.u64(1..).into()
    }

    /// Guards `key`, and gives what is stored there. With `exact`, any rewrite of it is a conflict.
    fn guard(&mut self, key: &Key, exact: bool) -> Option<&'a Entry> {
        let stored = self.world.snapshot.entry(key);
        let expect = match stored {
            Some(_) if !exact => Expect::Present,
            _ => Expect::Revision(stored.map_or(0, |entry| entry.revision)),
        };
        self.decision.guard(key, expect);
        stored
    }

    /// What this transaction has put at `key`, if it has written there.
    fn written(&self, key: &Key) -> Option<Option<&Record>> {
        let (_, put) = self.decision.writes.iter().find(|(written, _)| written == key)?;
        Some(put.as_ref().map(|(record, _)| record))
    }

    /// The record at `key` after this transaction's own writes, or `Corrupt`.
    pub fn get<T: Stored>(&mut self, key: &Key) -> Result<Option<Arc<T>>> {
        self.record(key).map(|record| readable(key, &record).cloned()).transpose()
    }

    /// The same, readable or not.
    pub fn record(&mut self, key: &Key) -> Option<Record> {
        let stored = self.guard(key, true);
        self.written(key).map_or_else(|| stored.map(|entry| entry.value().record.clone()), |put| put.cloned())
    }

    /// Guards a key that was read from the [unguarded](Self::unguarded) snapshot.
    pub fn rely_on(&mut self, key: &Key) {
        self.guard(key, true);
    }

    /// Whether this process is writing `key`. If so the rule may stop, with any answer: it runs again after that write.
    pub fn defers_to(&mut self, key: &Key) -> bool {
        let is_in_flight = (self.attempt.in_flight)(key);
        if is_in_flight {
            self.rely_on(key);
            self.is_deferred = true;
        }
        is_in_flight
    }

    /// Whether `key` exists, readable or not. Renewing it is no conflict.
    pub fn exists(&mut self, key: &Key) -> bool {
        let stored = self.guard(key, false);
        self.written(key).map_or(stored.is_some(), |put| put.is_some())
    }

    /// Whether `key` exists and is readable. Renewing it is no conflict.
    pub fn exists_readable(&mut self, key: &Key) -> bool {
        let stored = self.guard(key, false);
        self.written(key).map_or(stored.is_some_and(|entry| !entry.is_unreadable()), |put| put.is_some())
    }

    /// Puts a record, or with none deletes the key; an absent key is not written.
    ///
    /// Rules do not call this. Each family's [`owns!`](crate::owns!) gives it the writes that are its own.
    pub fn write(&mut self, key: Key, put: Option<(Record, Lifetime)>) {
        let revision = self.world.snapshot.revision_of(&key);
        self.decision.guard(&key, Expect::Revision(revision));
        self.decision.writes.retain(|(written, _)| *written != key);
        if put.is_some() || revision > 0 {
            self.decision.writes.push((key, put));
        }
    }

    /// Whether `key` meets `expect`, which is then guarded.
    pub fn check(&mut self, key: &Key, expect: Expect) -> bool {
        let revision = self.world.snapshot.revision_of(key);
        let holds = expect.holds(revision);
        self.decision.guard(key, if holds { expect } else { Expect::Revision(revision) });
        holds
    }

    /// Takes over a decision made on an earlier snapshot, if all that it relied on still holds.
    pub fn adopt(&mut self, earlier: &Decision) -> bool {
        let holds = earlier.guards.iter().all(|(key, expect)| self.check(key, *expect));
        if holds {
            self.decision.writes.extend(earlier.writes.iter().cloned());
        }
        holds
    }

    pub fn has_writes(&self) -> bool {
        !self.decision.writes.is_empty()
    }

    /// Runs a rule whose failure may be handled. If it fails, its writes are taken back, and what it read stays guarded.
    pub fn or_undo<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let writes = self.decision.writes.clone();
        rule(self).inspect_err(|_| self.decision.writes = writes)
    }

    /// What the rule has read and written so far.
    pub fn decision(&self) -> &Decision {
        &self.decision
    }

    pub fn finish(self) -> Decision {
        self.decision
    }
}
