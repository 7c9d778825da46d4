//! Joins the commands that wait for a hot key into one guarded write.
//!
//! Each is decided on the state that those before it leave, and all land or none does. A subscriber sees
//! only a key's last value, so they may write the same key only if the values in between would tell it nothing more.

use trimtab_schemas::event::{may_coalesce, may_skip, publishes};
use trimtab_schemas::stored::{Key, Record};

use super::command::Command;
use crate::entry::Entry;
use crate::snapshot::Snapshot;
use crate::tx::Decision;

pub(super) struct Coalesced<'a> {
    pub(super) commands: Vec<Command>,
    pub(super) decision: Decision,
    stored: &'a Snapshot,
    /// What the store will hold if the write lands.
    pub(super) ahead: Snapshot,
}

fn record<'s>(snapshot: &'s Snapshot, key: &Key) -> Option<&'s Record> {
    snapshot.entry(key).map(Entry::record)
}

/// The keys of a decision that later commands may write too.
pub(super) fn shared_keys(decision: &Decision) -> impl Iterator<Item = &Key> {
    decision.writes.iter().map(|(key, _)| key).filter(|key| may_coalesce(key))
}

/// A publication's events are read from other keys at its revision, so nothing that could change those may share it.
pub(super) fn must_go_alone(snapshot: &Snapshot, decision: &Decision) -> bool {
    let mut writes = decision.writes.iter().filter(|(key, _)| may_coalesce(key));
    writes.any(|(key, put)| publishes(record(snapshot, key), put.as_ref().map(|(new, _)| new)).is_some())
}

impl<'a> Coalesced<'a> {
    pub(super) fn new(stored: &'a Snapshot, first: Command, decision: Decision) -> Self {
        let mut group = Self { commands: Vec::new(), decision: Decision::default(), stored, ahead: stored.clone() };
        group.add(first, decision);
        group
    }

    /// Whether a decision made on `ahead` can be added with no event lost.
    pub(super) fn admits(&self, decision: &Decision) -> bool {
        let mut rewrites = decision.writes.iter().filter(|(key, _)| self.decision.writes_to(key));
        !must_go_alone(&self.ahead, decision)
            && rewrites.all(|(key, put)| {
                let values = || [record(self.stored, key), record(&self.ahead, key), put.as_ref().map(|(new, _)| new)];
                may_coalesce(key) && may_skip(key, values())
            })
    }

    pub(super) fn add(&mut self, command: Command, decision: Decision) {
        // A key that is written already is guarded already, as it is stored.
        for (key, expect) in &decision.guards {
            self.decision.guard(key, *expect);
        }
        self.ahead.apply(&decision);
        for (key, put) in decision.writes {
            self.decision.writes.retain(|(written, _)| *written != key);
            self.decision.writes.push((key, put));
        }
        self.commands.push(command);
    }
}
