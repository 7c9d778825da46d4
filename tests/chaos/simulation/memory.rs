//! etcd's rules in memory, on tokio's clock: its limits on transactions, its leases, compaction, quota and restores.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;
use trimtab_engine::backend::{
    Batch, Committed, Fault, KeyChange, Lease, LeaseId, Page, Range, Txn, Update, Value, Write,
};

/// etcd's least, so that few members make a large gang.
pub const OPS_MAX: usize = 32;

#[derive(Clone, Default)]
pub struct Memory {
    pub revision: u64,
    keys: BTreeMap<Vec<u8>, Value>,
    /// Each change, with the value that it replaced.
    log: Vec<(KeyChange, Option<Value>)>,
    compacted: u64,
    leases: BTreeMap<LeaseId, (Duration, Instant)>,
    last_lease: LeaseId,
    pub is_full: bool,
}

impl Memory {
    pub fn commit(&mut self, batch: &Batch) -> Result<Committed, Fault> {
        let width = |txn: &Txn| txn.guards.len().max(txn.writes.len());
        let nested = batch.outer.writes.len() + batch.inner.len() + batch.inner.iter().map(width).max().unwrap_or(0);
        if nested > OPS_MAX {
            return Err(Fault::TooLarge("too many operations".to_owned()));
        }
        let mut keys = HashSet::new();
        let mut all = batch.inner.iter().chain([&batch.outer]).flat_map(|txn| &txn.writes);
        assert!(all.clone().all(|write| keys.insert(&write.key)), "a batch writes a key twice: {batch:?}");
        if self.is_full && all.any(|write| write.value.is_some()) {
            return Err(Fault::NoSpace);
        }
        let holds = |txn: &Txn| {
            txn.guards
                .iter()
                .all(|guard| guard.expect.holds(self.keys.get(&guard.key).map_or(0, |value| value.revision)))
        };
        if !holds(&batch.outer) {
            return Ok(Committed { revision: self.revision, applied: None });
        }
        let passed = batch.inner.iter().filter(|txn| holds(txn));
        let writes = Vec::from_iter([&batch.outer].into_iter().chain(passed).flat_map(|txn| txn.writes.clone()));
        if writes.iter().filter_map(|write| write.lease).any(|lease| !self.leases.contains_key(&lease)) {
            return Err(Fault::LeaseGone);
        }
        let applied = Some(batch.inner.iter().map(holds).collect());
        self.write(writes);
        Ok(Committed { revision: self.revision, applied })
    }

    fn write(&mut self, writes: Vec<Write>) {
        let revision = self.revision + 1;
        for Write { key, value, lease } in writes {
            let after = value.map(|bytes| Value { bytes, revision, lease });
            let before = set(&mut self.keys, &key, after.clone());
            if before.is_some() || after.is_some() {
                self.log.push((KeyChange { key, revision, before: None, after }, before));
                self.revision = revision;
            }
        }
    }

    pub fn range(&self, range: &Range) -> Result<Page, Fault> {
        let revision = range.revision.unwrap_or(self.revision);
        if !(self.compacted..=self.revision).contains(&revision) {
            return Err(Fault::Compacted(0));
        }
        let is_wanted = |key: &Vec<u8>| if range.exact { *key == range.start } else { *key >= range.start };
        let found = self.keys.range(range.start.clone()..).take_while(|(key, _)| is_wanted(key));
        let mut keys = BTreeMap::from_iter(found.map(|(key, value)| (key.clone(), value.clone())));
        for (change, before) in self.after(revision).iter().rev().filter(|(change, _)| is_wanted(&change.key)) {
            set(&mut keys, &change.key, before.clone());
        }
        Ok(Page { revision, more: keys.len() > range.limit, items: keys.into_iter().take(range.limit).collect() })
    }

    fn after(&self, revision: u64) -> &[(KeyChange, Option<Value>)] {
        &self.log[self.log.partition_point(|(change, _)| change.revision <= revision)..]
    }

    pub fn changes(&self, after: u64, with_before: bool) -> Result<Update, Fault> {
        if after < self.compacted {
            return Err(Fault::Compacted(self.compacted));
        }
        let changes = self.after(after).iter().map(|(change, before)| KeyChange {
            before: before.as_ref().filter(|_| with_before).map(|value| value.bytes.clone()),
            ..change.clone()
        });
        Ok(Update { changes: changes.collect(), through: self.revision.max(after) })
    }

    pub fn compact(&mut self, revision: u64) {
        self.compacted = self.compacted.max(revision.min(self.revision));
    }

    pub fn grant(&mut self, ttl: Duration) -> Result<Lease, Fault> {
        if self.is_full {
            return Err(Fault::NoSpace);
        }
        self.last_lease += 1;
        self.leases.insert(self.last_lease, (ttl, Instant::now() + ttl));
        Ok(Lease { id: self.last_lease, ttl })
    }

    pub fn keep_alive(&mut self, lease: LeaseId) -> Result<(), Fault> {
        let (ttl, end) = self.leases.get_mut(&lease).ok_or(Fault::LeaseGone)?;
        *end = Instant::now() + *ttl;
        Ok(())
    }

    pub fn revoke(&mut self, lease: LeaseId) {
        self.leases.remove(&lease);
        let attached = self.keys.iter().filter(|(_, value)| value.lease == Some(lease));
        self.write(attached.map(|(key, _)| Write { key: key.clone(), value: None, lease: None }).collect());
    }

    pub fn expire_leases(&mut self) {
        let ended =
            Vec::from_iter(self.leases.iter().filter(|(_, (_, end))| *end <= Instant::now()).map(|(id, _)| *id));
        ended.into_iter().for_each(|lease| self.revoke(lease));
    }

    /// Goes back to a copy. With a bump, as `etcdutl` makes it, no revision is used twice.
    pub fn restore(&mut self, backup: Self, bump: bool) {
        *self = Self { last_lease: self.last_lease, is_full: false, ..backup };
        self.leases.values_mut().for_each(|(ttl, end)| *end = Instant::now() + *ttl);
        if bump {
            self.revision += 1_000_000;
            self.compacted = self.revision;
        }
    }
}

fn set(keys: &mut BTreeMap<Vec<u8>, Value>, key: &[u8], value: Option<Value>) -> Option<Value> {
    match value {
        Some(value) => keys.insert(key.to_owned(), value),
        None => keys.remove(key),
    }
}
