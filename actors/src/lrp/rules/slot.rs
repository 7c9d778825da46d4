//! Editing the records of one index. Times, tags, order, game servers and ends are kept in step here, so that no rule can forget them.

use std::sync::Arc;

use trimtab_engine::Tx;
use trimtab_schemas::check::Validate;
use trimtab_schemas::stored::{Id, Key, Slot};
use trimtab_schemas::{ActualLrp, ActualState, Ending, Instance, Presence, Result};

use super::{ends, sticky};
use crate::game_server::fleet;
use crate::lrp::Writes;

pub(super) struct SlotEdit {
    pub(super) guid: Id,
    pub(super) index: u32,
    before: Arc<Slot>,
    pub(super) records: Vec<ActualLrp>,
    /// An instance that this edit takes off its record, and why.
    pub(super) departure: Option<(String, Ending)>,
}

impl SlotEdit {
    /// An absent slot opens empty; an unreadable one is `Corrupt`.
    pub(super) fn open(tx: &mut Tx<'_>, guid: &Id, index: u32) -> Result<Self> {
        let before: Arc<Slot> = tx.get(&Key::Slot(guid.clone(), index))?.unwrap_or_default();
        let records = before.records.iter().map(|record| (**record).clone()).collect();
        Ok(Self { guid: guid.clone(), index, before, records, departure: None })
    }

    pub(super) fn get(&self, presence: Presence) -> Option<&ActualLrp> {
        self.records.iter().find(|record| record.presence == presence)
    }

    pub(super) fn get_mut(&mut self, presence: Presence) -> Option<&mut ActualLrp> {
        self.records.iter_mut().find(|record| record.presence == presence)
    }

    pub(super) fn with_instance(&mut self, instance_guid: &str) -> Option<&mut ActualLrp> {
        self.records.iter_mut().find(|record| record.instance_guid.as_deref() == Some(instance_guid))
    }

    pub(super) fn held_by(&mut self, caller: &Instance) -> Option<&mut ActualLrp> {
        self.records.iter_mut().find(|record| caller.holds(record))
    }

    /// Deletes the records that `doomed` picks, and counts them.
    pub(super) fn remove(&mut self, mut doomed: impl FnMut(&ActualLrp) -> bool) -> u64 {
        self.records.extract_if(.., |record| doomed(record)).count() as u64
    }

    /// Adds an unclaimed ordinary record if there is no ordinary one, and says whether it did.
    pub(super) fn fill(&mut self, tx: &mut Tx<'_>, domain: &str) -> bool {
        let missing = self.get(Presence::Ordinary).is_none();
        if missing {
            let mut record = ActualLrp::unclaimed(&self.guid, self.index, domain, tx.new_epoch(), tx.now());
            record.trial = has_superseded(&self.records);
            self.records.push(record);
        }
        missing
    }

    /// Writes the slot if it changed, or deletes it if it is empty. Returns it as stored.
    pub(super) fn save(mut self, tx: &mut Tx<'_>) -> Slot {
        self.records.sort_by_key(|record| record.presence);
        // An index that loses its old instance during a trial needs the last good version, and not a longer wait.
        let mut old = self.before.records.iter().filter(|old| old.is_superseded() && !old.stopping);
        let has_lost =
            old.any(|old| self.records.iter().all(|new| new.tag.epoch != old.tag.epoch || new.ending.is_some()));
        for record in &mut self.records {
            record.trial &= record.presence == Presence::Ordinary && (record.is_serving() || !has_lost);
        }
        let stamp = |mut new: ActualLrp| match self.before.version_of(&new) {
            Some(old) if **old == new => old.clone(),
            Some(old) => {
                new.tag = old.tag.next();
                new.since = if new.state == old.state { old.since } else { tx.now() };
                new.presence_since = if new.presence == old.presence { old.presence_since } else { tx.now() };
                Arc::new(new)
            }
            None => Arc::new(new),
        };
        let after = Slot { records: self.records.into_iter().map(stamp).collect() };
        debug_assert!(after.records.is_empty() || after.validate().is_ok(), "this would be unreadable: {after:?}");
        for old in self.before.records.iter().filter(|old| old.instance_guid.is_some()) {
            match after.records.iter().find(|new| new.instance_guid == old.instance_guid) {
                Some(new) if new == old => {}
                Some(new) => fleet::carry_on(tx, new),
                None => see_off(tx, old, self.departure.as_ref()),
            }
        }
        let key = Key::Slot(self.guid, self.index);
        if after.records.is_empty() {
            tx.delete(key);
        } else if after != *self.before {
            tx.put(key, after.clone());
        }
        after
    }
}

pub(super) fn has_superseded(records: &[ActualLrp]) -> bool {
    records.iter().any(|record| record.is_superseded() && !record.stopping)
}

/// Records why a holder has left, on its game server and in its process's history.
fn see_off(tx: &mut Tx<'_>, holder: &ActualLrp, departure: Option<&(String, Ending)>) {
    let told = departure.filter(|(instance, _)| holder.instance_guid.as_ref() == Some(instance));
    sticky::see_off(tx, holder, told.map(|(_, ending)| ending));
    if !holder.placed && holder.server_namespace.is_none() {
        return;
    }
    let ending = told.map_or_else(|| ends::presumed(tx.unguarded(), holder), |(_, ending)| ending.clone());
    fleet::end(tx, holder, &ending, told.is_some());
    if holder.placed {
        ends::remember(tx, holder, ending);
    }
}

/// Moves a record to a state that has no holder.
pub(super) fn vacate(record: &mut ActualLrp, state: ActualState) {
    record.state = state;
    record.instance_guid = None;
    record.cell_id = None;
    record.host = None;
    record.ports.clear();
    record.assigned_ports.clear();
    (record.memory_mb, record.disk_mb, record.cpu_millis, record.server_namespace) = (0, 0, 0, None);
    (record.stopping, record.draining, record.placed) = (false, false, false);
    (record.starting, record.waiting, record.ending) = (false, None, None);
    (record.version, record.leaving_for, record.unrouting) = (None, None, None);
}
