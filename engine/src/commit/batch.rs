//! Encodes decisions, and packs them into batches that the backend accepts.

use std::time::Duration;

use foldhash::HashSet;
use trimtab_schemas::Result;
use trimtab_schemas::stored::{Decoded, Key, encode};

use super::command::Command;
use super::stage::Stage;
use crate::backend::{Guard, Txn, Write};
use crate::cache::Cache;
use crate::entry::Entry;
use crate::snapshot::Snapshot;
use crate::tx::{Decision, Lifetime};

/// Well under etcd's default request limit of 1.5 MiB. A larger command goes alone.
const BATCH_BYTES_MAX: usize = 1024 * 1024;
/// With this many commands a batch is worth its trip, and takes no more if it could then not be sent flat.
const FLAT_COMMANDS_MIN: usize = 32;
/// Allows for a prefix and the framing around each key.
const KEY_OVERHEAD_BYTES: usize = 300;

/// A decided command, or several coalesced into one write, ready to send.
pub(super) struct Queued {
    pub(super) commands: Vec<Command>,
    /// The keys that it writes.
    pub(super) keys: Vec<Key>,
    pub(super) txn: Txn,
    /// The writes that need a shared lease, by position, and for how long.
    pub(super) expiring: Vec<(usize, Duration)>,
}

impl Queued {
    pub(super) fn new(commands: Vec<Command>, decision: Decision, snapshot: &Snapshot, cache: &Cache) -> Self {
        let guard = |(key, expect): &(Key, _)| Guard { key: key.to_bytes(), expect: *expect };
        let mut txn = Txn { guards: decision.guards.iter().map(guard).collect(), writes: Vec::new() };
        let (mut keys, mut expiring) = (Vec::new(), Vec::new());
        for (key, put) in decision.writes {
            let mut write = Write { key: key.to_bytes(), value: None, lease: None };
            if let Some((record, lifetime)) = put {
                let replaced = snapshot.entry(&key).and_then(Entry::unpacked);
                let bytes = encode(&record, replaced);
                if !replaced.is_some_and(Decoded::has_unknown_fields) {
                    cache.echoes.expect(key.clone(), bytes.clone(), record);
                }
                write.value = Some(bytes);
                match lifetime {
                    Lifetime::Durable => {}
                    Lifetime::Lease(lease) => write.lease = Some(lease),
                    Lifetime::AtLeast(ttl) => expiring.push((txn.writes.len(), ttl)),
                }
            }
            txn.writes.push(write);
            keys.push(key);
        }
        Self { commands, keys, txn, expiring }
    }

    /// Whether it may be sent. If one caller has given up, none of it may.
    pub(super) fn begin_sending(&mut self) -> bool {
        self.commands.iter_mut().all(|command| {
            command.enter(Stage::Sending);
            command.ticket.begin_sending()
        })
    }

    pub(super) fn into_returned(mut self) -> Vec<Command> {
        self.commands.iter_mut().for_each(Command::come_back);
        self.commands
    }

    pub(super) fn finish(self, outcome: &Result<u64>) {
        self.commands.into_iter().for_each(|command| command.finish(outcome.clone()));
    }

    pub(super) fn only_deletes(&self) -> bool {
        self.txn.writes.iter().all(|write| write.value.is_none())
    }

    fn bytes(&self) -> usize {
        let guards = self.txn.guards.iter().map(|guard| guard.key.len());
        let writes = self.txn.writes.iter().map(|write| write.key.len() + write.value.as_ref().map_or(0, Vec::len));
        guards.chain(writes).map(|bytes| bytes + KEY_OVERHEAD_BYTES).sum()
    }
}

/// The worker's sequence key, and the import's checkpoint.
const OUTER_GUARDS: usize = 2;

/// How many commands from the front fit in one batch beside the worker's sequence key; at least one, if there is one.
pub(super) fn how_many_fit<'q>(queue: impl Iterator<Item = &'q Queued>, ops_max: usize) -> usize {
    let (mut count, mut widest, mut bytes) = (0, 0, 0);
    let mut guards: HashSet<&Guard> = HashSet::default();
    for queued in queue {
        // Each written key is guarded, so the guards are the wider side.
        widest = queued.txn.guards.len().max(widest);
        bytes += queued.bytes();
        let was_flat = guards.len() + OUTER_GUARDS <= ops_max;
        guards.extend(queued.txn.guards.iter().filter(|_| was_flat));
        let stays_flat = count >= FLAT_COMMANDS_MIN && was_flat && guards.len() + OUTER_GUARDS > ops_max;
        if count > 0 && (stays_flat || count + 2 + widest > ops_max || bytes > BATCH_BYTES_MAX) {
            break;
        }
        count += 1;
    }
    count
}
