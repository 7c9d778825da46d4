//! What a rule works on: a snapshot and a time, with every read turned into a guard.
//!
//! A rule is a plain function over a [`Tx`]. Rules join by being called on the same one.

use std::sync::Arc;
use std::time::Duration;

use trimtab_schemas::stored::{Id, Key, Kind, Record};
use trimtab_schemas::{Applied, Effect, Epoch, Precondition, Result, Tag, Timestamp, Versioned};

use crate::backend::{Expect, LeaseId};
use crate::settings::Timing;
use crate::snapshot::{Snapshot, readable};

/// Two steps of a long job fit in one flat transaction under etcd's default limit.
pub(crate) const STEP_KEYS_MAX: usize = 62;

/// How long a written key lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lifetime {
    Durable,
    /// Until this lease ends.
    Lease(LeaseId),
    /// At least this long, on a lease shared with other keys written at about the same time.
    AtLeast(Duration),
}

/// What a rule relied on, and what it wants written if all that still holds.
#[derive(Clone, Debug, Default)]
pub(crate) struct Decision {
    /// Every written key is among them.
    pub(crate) guards: Vec<(Key, Expect)>,
    /// One for each key at most; no record means a delete.
    pub(crate) writes: Vec<(Key, Option<(Record, Lifetime)>)>,
}

impl Decision {
    pub(crate) fn writes_to(&self, key: &Key) -> bool {
        self.writes.iter().any(|(written, _)| written == key)
    }

    /// Adds a guard, unless the key has one that is at least as strict.
    pub(crate) fn guard(&mut self, key: &Key, expect: Expect) {
        match self.guards.iter_mut().find(|(guarded, _)| guarded == key) {
            Some((_, earlier @ Expect::Present)) => *earlier = expect,
            Some(_) => {}
            None => self.guards.push((key.clone(), expect)),
        }
    }
}

/// How a command stands in the write path, for rules that have a free choice.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    /// Whether this process is writing the key. Choosing it means waiting, and being decided again.
    pub(crate) in_flight: &'a dyn Fn(&Key) -> bool,
    /// How many races this command has lost to other processes.
    pub(crate) losses: u32,
    /// Whether the snapshot is known to hold every write acknowledged before the call.
    /// If not, an error is no answer yet: the rule runs again on one that does.
    pub(crate) current: bool,
}

/// All that a rule may depend on.
#[derive(Clone, Copy)]
pub(crate) struct World<'a> {
    pub(crate) snapshot: &'a Snapshot,
    pub(crate) timing: &'a Timing,
    pub(crate) now: Timestamp,
    /// Since when this process has had no trouble with the backend. Silence before that may not be a caller's fault.
    pub(crate) in_touch_since: Timestamp,
    /// How many keys one step of a long job may write. It leaves a transaction room for a few more.
    pub(crate) step_keys: usize,
}

pub(crate) struct Tx<'a> {
    /// Reading its snapshot directly guards nothing.
    pub(crate) world: World<'a>,
    pub(crate) attempt: Attempt<'a>,
    pub(crate) random: fastrand::Rng,
    /// Set if the caller may act only as this cell.
    pub(crate) only_cell: Option<Id>,
    decision: Decision,
}

impl<'a> Tx<'a> {
    pub(crate) fn new(world: World<'a>, seed: u64) -> Self {
        let attempt = Attempt { in_flight: &|_| false, losses: 0, current: true };
        Self { world, attempt, random: fastrand::Rng::with_seed(seed), only_cell: None, decision: Decision::default() }
    }

    /// Fails with `Forbidden` unless the caller may act on what is on `cell`.
    pub(crate) fn may_act_on(&self, cell: Option<&str>) -> Result<()> {
        trimtab_schemas::check::may_act_on(self.only_cell.as_deref(), cell)
    }

    pub(crate) fn new_epoch(&mut self) -> Epoch {
        self.random.u64(1..).into()
    }

    /// What `key` holds after this transaction's own writes. With `exact`, any rewrite of it is a conflict.
    fn read(&mut self, key: &Key, exact: bool) -> Option<&Record> {
        let stored = self.world.snapshot.entry(key);
        let expect = match stored {
            Some(_) if !exact => Expect::Present,
            _ => Expect::Revision(stored.map_or(0, |entry| entry.revision)),
        };
        self.decision.guard(key, expect);
        match self.decision.writes.iter().find(|(written, _)| written == key) {
            Some((_, put)) => put.as_ref().map(|(record, _)| record),
            None => stored.map(|entry| entry.record()),
        }
    }

    /// The record at `key`, or `Corrupt`.
    pub(crate) fn get<T: Kind>(&mut self, key: &Key) -> Result<Option<Arc<T>>> {
        self.read(key, true).map(|record| readable(key, record).cloned()).transpose()
    }

    /// Guards a key that was read from the snapshot directly.
    pub(crate) fn rely_on(&mut self, key: &Key) {
        self.read(key, true);
    }

    /// Whether `key` exists, readable or not. Renewing it is no conflict.
    pub(crate) fn exists(&mut self, key: &Key) -> bool {
        self.read(key, false).is_some()
    }

    /// Whether `key` exists and is readable. Renewing it is no conflict.
    pub(crate) fn exists_readable(&mut self, key: &Key) -> bool {
        self.read(key, false).is_some_and(|record| !matches!(record, Record::Unreadable(_)))
    }

    pub(crate) fn put(&mut self, key: Key, record: impl Kind) {
        self.put_for(key, record, Lifetime::Durable);
    }

    pub(crate) fn put_for(&mut self, key: Key, record: impl Kind, lifetime: Lifetime) {
        self.write(key, Some((record.into_record(), lifetime)));
    }

    /// Writes `new` as the next version of `old`, unless they differ in nothing but their tags.
    pub(crate) fn put_version<T: Kind + Versioned + Clone + PartialEq>(
        &mut self,
        key: Key,
        old: Option<&T>,
        mut new: T,
    ) -> Applied<T> {
        new.set_version(old.and_then(T::version));
        if old == Some(&new) {
            return Applied::new(new, Effect::Unchanged);
        }
        new.set_version(Some(new.version().map_or_else(|| Tag::first(self.new_epoch()), Tag::next)));
        self.put(key, new.clone());
        Applied::new(new, if old.is_some() { Effect::Changed } else { Effect::Created })
    }

    /// Deletes `what`, readable or not, if it meets the demand. Says whether there was a record.
    pub(crate) fn delete_if<T: Kind + Versioned>(
        &mut self,
        key: &Key,
        demand: Precondition,
        what: &str,
    ) -> Result<bool> {
        demand.admit(self.get::<T>(key), what)?;
        let existed = self.exists(key);
        self.delete(key.clone());
        Ok(existed)
    }

    /// Deletes `key`. An absent one is not written.
    pub(crate) fn delete(&mut self, key: Key) {
        self.write(key, None);
    }

    fn write(&mut self, key: Key, put: Option<(Record, Lifetime)>) {
        let revision = self.world.snapshot.revision_of(&key);
        self.decision.guard(&key, Expect::Revision(revision));
        self.decision.writes.retain(|(written, _)| *written != key);
        if put.is_some() || revision > 0 {
            self.decision.writes.push((key, put));
        }
    }

    /// Whether `key` meets `expect`, which is then guarded.
    pub(crate) fn check(&mut self, key: &Key, expect: Expect) -> bool {
        let revision = self.world.snapshot.revision_of(key);
        let holds = expect.holds(revision);
        self.decision.guard(key, if holds { expect } else { Expect::Revision(revision) });
        holds
    }

    /// Takes over a decision made on an earlier snapshot, if all that it relied on still holds.
    pub(crate) fn adopt(&mut self, earlier: &Decision) -> bool {
        let holds = earlier.guards.iter().all(|(key, expect)| self.check(key, *expect));
        if holds {
            self.decision.writes.extend(earlier.writes.iter().cloned());
        }
        holds
    }

    pub(crate) fn has_writes(&self) -> bool {
        !self.decision.writes.is_empty()
    }

    pub(crate) fn finish(self) -> Decision {
        self.decision
    }
}
