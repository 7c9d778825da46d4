//! The instances whose stops wait for routers.

use imbl::OrdSet;
use trimtab_engine::Index;
use trimtab_schemas::stored::{Decoded, Key, Slot, Stored};

/// The slots that have such an instance, until every named router is known to have let go of it.
#[derive(Clone, Default)]
pub(crate) struct UnroutingIndex(pub(crate) OrdSet<Key>);

fn waits(value: Option<&Decoded>) -> bool {
    let mut records =
        value.and_then(|value| Slot::from_record(&value.record)).into_iter().flat_map(|slot| &slot.records);
    records.any(|record| record.unrouting.as_ref().is_some_and(|unrouting| unrouting.until.is_none()))
}

impl Index for UnroutingIndex {
    fn name(&self) -> &str {
        "unrouting"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Slot(..))
    }

    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        match (waits(before), waits(after)) {
            (false, true) => self.0.insert(key.clone()),
            (true, false) => self.0.remove(key),
            _ => None,
        };
    }
}
