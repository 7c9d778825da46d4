//! What the planner needs to know without scanning every record.

use imbl::{OrdMap, OrdSet};
use trimtab_engine::Index;
use trimtab_schemas::stored::{Decoded, Id, Key, Record};
use trimtab_schemas::{ActualLrp, ActualState};

use super::gang;

/// A process that has an unclaimed record or is a gang, or was one and still has its unit.
#[derive(Clone, Default)]
pub(super) struct Pending {
    /// Its slots that have an unclaimed record, its desired LRP if that is a gang, and the units that were made for it.
    pub(super) keys: OrdSet<Key>,
    /// The index's stamp when anything of the process was last written.
    pub(super) stamp: u64,
}

#[derive(Clone, Default)]
pub(super) struct PlacementIndex {
    pub(super) processes: OrdMap<Id, Pending>,
    /// Rises with every write that could change a plan.
    pub(super) stamp: u64,
    /// What that was when a cell or a range last changed, which could change anything.
    pub(super) cluster_stamp: u64,
}

fn is_listed(value: Option<&Decoded>) -> bool {
    match value.map(|value| &value.record) {
        Some(Record::Slot(slot)) => slot.records.iter().any(|record| record.state == ActualState::Unclaimed),
        Some(Record::Desired(lrp)) => lrp.gang.is_some(),
        Some(Record::Unit(record)) => record.unit.group.as_ref().is_some_and(gang::is_ours),
        _ => false,
    }
}

/// The process that a record is about. A gang's unit has the name of its process.
fn process_of<'a>(key: &'a Key, value: &'a Decoded) -> Option<&'a str> {
    match (key, &value.record) {
        (Key::Unit(_, names), _) => Some(&names.0),
        (_, Record::Member(record)) => Some(&record.either()?.group),
        (Key::Slot(guid, _) | Key::Desired(guid) | Key::Version(guid, _) | Key::Home(guid, _), _) => Some(guid),
        _ => None,
    }
}

/// Whether a write may leave a cell with more room or ports, or is of a task, which the planner always looks at.
fn may_make_room(before: Option<&Decoded>, after: Option<&Decoded>) -> bool {
    let is_same_holder = |old: &ActualLrp, new: &ActualLrp| {
        (&old.instance_guid, &old.cell_id, &old.assigned_ports)
            == (&new.instance_guid, &new.cell_id, &new.assigned_ports)
    };
    match [before, after].map(|value| value.map(|value| &value.record)) {
        [Some(Record::Task(_)), _] | [_, Some(Record::Task(_))] => true,
        [Some(Record::Slot(old)), Some(Record::Slot(new))] => {
            let stays = |old: &ActualLrp| new.records.iter().any(|new| is_same_holder(old, new));
            old.records.iter().any(|old| old.cell_id.is_some() && !stays(old))
        }
        [Some(Record::Server(old)), Some(Record::Server(new))] => old.status.ports != new.status.ports,
        [old, _] => {
            matches!(old, Some(Record::Slot(_) | Record::Server(_) | Record::Holding(_) | Record::Unreadable(_)))
        }
    }
}

impl Index for PlacementIndex {
    fn name(&self) -> &str {
        "placement"
    }

    fn covers(&self, key: &Key) -> bool {
        use Key::*;
        let is_of_a_process = matches!(key, Slot(..) | Desired(_) | Version(..) | Home(..) | Unit(..) | Member(_));
        is_of_a_process || matches!(key, Cell(_) | Presence(_) | Range(_) | Holding(..) | Server(..) | Task(_))
    }

    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        let stamp = self.stamp + 1;
        if matches!(key, Key::Cell(_) | Key::Presence(_) | Key::Range(_)) {
            (self.stamp, self.cluster_stamp) = (stamp, stamp);
        } else if may_make_room(before, after) {
            self.stamp = stamp;
        }
        let Some(guid) = after.or(before).and_then(|value| process_of(key, value)) else { return };
        let (was_listed, is_listed) = (is_listed(before), is_listed(after));
        if !self.processes.contains_key(guid) {
            let Some(guid) = is_listed.then(|| Id::from(guid)) else { return };
            self.processes.insert(guid, Pending::default());
        }
        let Some(pending) = self.processes.get_mut(guid) else { return };
        (pending.stamp, self.stamp) = (stamp, stamp);
        match (was_listed, is_listed) {
            (false, true) => pending.keys.insert(key.clone()),
            (true, false) => pending.keys.remove(key),
            _ => None,
        };
        if pending.keys.is_empty() {
            self.processes.remove(guid);
        }
    }
}
