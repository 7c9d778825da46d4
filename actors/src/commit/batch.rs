//! Encodes decisions, and packs them into batches that the backend accepts.

use std::collections::HashSet;
use std::time::Duration;

use bytes::Bytes;
use trimtab_schemas::stored::{Key, encode};

use super::command::Command;
use crate::backend::{Batch, Guard, Txn, Write};
use crate::snapshot::Snapshot;
use crate::tx::{Decision, Lifetime};

/// Well under etcd's default request limit of 1.5 MiB. A larger command goes alone.
const BATCH_BYTES_MAX: usize = 1024 * 1024;
/// Allows for a prefix and the framing around each key.
const KEY_OVERHEAD_BYTES: usize = 300;

/// A decided command, ready to send.
pub(super) struct Queued {
    pub(super) command: Command,
    /// The keys that it writes.
    pub(super) keys: Vec<Key>,
    pub(super) txn: Txn,
    /// The writes that need a shared lease, by position, and for how long.
    pub(super) expiring: Vec<(usize, Duration)>,
}

impl Queued {
    pub(super) fn new(command: Command, decision: Decision, snapshot: &Snapshot) -> Self {
        let guard = |(key, expect): &(Key, _)| Guard { key: Bytes::from(key.to_string()), expect: *expect };
        let mut txn = Txn { guards: decision.guards.iter().map(guard).collect(), writes: Vec::new() };
        let (mut keys, mut expiring) = (Vec::new(), Vec::new());
        for (key, put) in decision.writes {
            let mut write = Write { key: key.to_string().into(), value: None, lease: None };
            if let Some((record, lifetime)) = put {
                write.value = Some(encode(&record, snapshot.entry(&key).map(|entry| &entry.value)).into());
                match lifetime {
                    Lifetime::Durable => {}
                    Lifetime::Lease(lease) => write.lease = Some(lease),
                    Lifetime::AtLeast(ttl) => expiring.push((txn.writes.len(), ttl)),
                }
            }
            txn.writes.push(write);
            keys.push(key);
        }
        Self { command, keys, txn, expiring }
    }

    pub(super) fn only_deletes(&self) -> bool {
        self.txn.writes.iter().all(|write| write.value.is_none())
    }

    fn bytes(&self) -> usize {
        let guards = self.txn.guards.iter().map(|guard| guard.key.len());
        let writes = self.txn.writes.iter().map(|write| write.key.len() + write.value.as_ref().map_or(0, Bytes::len));
        guards.chain(writes).map(|bytes| bytes + KEY_OVERHEAD_BYTES).sum()
    }
}

/// How many commands from the front fit in one batch beside the lane's mark; at least one, if there is one.
pub(super) fn how_many_fit<'q>(queue: impl Iterator<Item = &'q Queued>, ops_max: usize) -> usize {
    let (mut count, mut widest, mut bytes) = (0, 0, 0);
    for queued in queue {
        // Each written key is guarded, so the guards are the wider side.
        widest = queued.txn.guards.len().max(widest);
        bytes += queued.bytes();
        if count > 0 && (count + 2 + widest > ops_max || bytes > BATCH_BYTES_MAX) {
            break;
        }
        count += 1;
    }
    count
}

/// The same batch as one all-or-nothing transaction, if that fits. etcd applies it faster.
pub(super) fn flatten(batch: &Batch, ops_max: usize) -> Option<Batch> {
    let all = || [&batch.outer].into_iter().chain(&batch.inner);
    let mut seen: HashSet<&Guard> = HashSet::new();
    let guards: Vec<Guard> = all().flat_map(|txn| &txn.guards).filter(|guard| seen.insert(guard)).cloned().collect();
    let writes = || all().flat_map(|txn| &txn.writes).cloned().collect();
    (guards.len() <= ops_max).then(|| Txn { guards, writes: writes() }.into())
}
