//! The few processes and instances that some pass must look at, and the counts of them all.

use trimtab_engine::{Blueprint, Index};
use trimtab_schemas::StateCounts;
use trimtab_schemas::stored::{Decoded, Key, Slot, Stored};

use super::settled::SettledIndex;
use super::versions::VersionIndex;
use crate::marks::{Marked, marks};

marks! {
    /// The slots with an instance whose stop waits for routers, until every named router is known to have let go of it.
    pub(crate) Unrouting = "unrouting", |slot: Slot| slot.records.iter().any(|it| it.unrouting.as_ref().is_some_and(|it| it.until.is_none()));
    /// The processes that are fleets.
    pub(crate) Fleets = "fleets", |lrp: Desired| lrp.game_server.is_some();
    /// The processes whose update is under way, or has failed.
    pub(crate) Updates = "updates", |lrp: Desired| lrp.update_status.is_some();
    /// The processes whose counts are not their users'.
    pub(super) Scaled = "scaled", |lrp: Desired| lrp.scaled_by.is_some();
}

pub(super) fn add_to(blueprint: &mut Blueprint) {
    blueprint
        .index(SettledIndex::default())
        .index(StateIndex::default())
        .index(VersionIndex::default())
        .index(Marked::<Unrouting>::default())
        .index(Marked::<Fleets>::default())
        .index(Marked::<Updates>::default())
        .index(Marked::<Scaled>::default());
}

/// How many actual LRPs are in each state.
#[derive(Clone, Default)]
pub(crate) struct StateIndex(pub(crate) StateCounts);

impl Index for StateIndex {
    fn name(&self) -> &str {
        "states"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Slot(..))
    }

    fn update(&mut self, _: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        let [before, after] = [before, after].map(|value| Slot::from_record(&value?.record));
        after.iter().flat_map(|slot| &slot.records).for_each(|record| self.0.count(record.state));
        before.iter().flat_map(|slot| &slot.records).for_each(|record| *self.0.of(record.state) -= 1);
    }
}
