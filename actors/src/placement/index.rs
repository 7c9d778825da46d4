//! What the planner needs to know without scanning every record.

use imbl::OrdSet;
use trimtab_engine::Index;
use trimtab_schemas::ActualState;
use trimtab_schemas::stored::{Decoded, Key, Record};

use super::gang;

#[derive(Clone, Default)]
pub(super) struct PlacementIndex {
    /// The slots that have an unclaimed record.
    pub(super) unclaimed: OrdSet<Key>,
    /// The desired LRPs that are gangs, and the units that the planner has made for gangs.
    pub(super) gangs: OrdSet<Key>,
}

fn is_listed(value: Option<&Decoded>) -> bool {
    match value.map(|value| &value.record) {
        Some(Record::Slot(slot)) => slot.records.iter().any(|record| record.state == ActualState::Unclaimed),
        Some(Record::Desired(lrp)) => lrp.gang.is_some(),
        Some(Record::Unit(record)) => record.unit.group.as_ref().is_some_and(gang::is_ours),
        _ => false,
    }
}

impl Index for PlacementIndex {
    fn name(&self) -> &str {
        "placement"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Slot(..) | Key::Desired(_) | Key::Unit(..))
    }

    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        let keys = if matches!(key, Key::Slot(..)) { &mut self.unclaimed } else { &mut self.gangs };
        match (is_listed(before), is_listed(after)) {
            (false, true) => keys.insert(key.clone()),
            (true, false) => keys.remove(key),
            _ => None,
        };
    }
}

impl PlacementIndex {
    pub(super) fn has_work(&self) -> bool {
        !self.unclaimed.is_empty() || !self.gangs.is_empty()
    }
}
