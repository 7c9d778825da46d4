//! Joins the commands that wait for a hot key into one guarded write.
//!
//! Each is decided on the state that those before it leave, and all land or none does. They may
//! write the same key only if it has no events, since a subscriber would see just the last value.

use trimtab_schemas::event::has_events;
use trimtab_schemas::stored::Key;

use super::command::Command;
use crate::snapshot::{Entry, Snapshot};
use crate::tx::Decision;

pub(super) struct Fusion {
    pub(super) commands: Vec<Command>,
    pub(super) decision: Decision,
    /// What the store will hold if the write lands.
    pub(super) ahead: Snapshot,
}

impl Fusion {
    pub(super) fn new(snapshot: &Snapshot, first: Command, decision: Decision) -> Self {
        let mut fusion = Self { commands: Vec::new(), decision: Decision::default(), ahead: snapshot.clone() };
        fusion.add(first, decision);
        fusion
    }

    /// Whether a decision made on `ahead` can be added with no event lost.
    pub(super) fn admits(&self, decision: &Decision) -> bool {
        decision.writes.iter().all(|(key, _)| !has_events(key) || !self.decision.writes_to(key))
    }

    pub(super) fn add(&mut self, command: Command, decision: Decision) {
        // A key that is written already is guarded already, as it is stored.
        for (key, expect) in &decision.guards {
            self.decision.guard(key, *expect);
        }
        for (key, put) in decision.writes {
            let entry = put.clone().map(|(record, _)| Entry::unwritten(record));
            self.ahead.set(&key, entry);
            self.decision.writes.retain(|(written, _)| *written != key);
            self.decision.writes.push((key, put));
        }
        self.commands.push(command);
    }
}

/// The keys of a decision that later commands may write too.
pub(super) fn shared_keys(decision: &Decision) -> impl Iterator<Item = &Key> {
    decision.writes.iter().map(|(key, _)| key).filter(|key| !has_events(key))
}
