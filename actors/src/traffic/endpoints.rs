//! The instances of a process that may take requests.

use std::sync::Arc;

use trimtab_engine::Snapshot;
use trimtab_schemas::ActualLrp;
use trimtab_schemas::stored::Id;

use crate::reads::Reads;

/// Those that run and are not stopping, in order of index. An index has two only during an update.
pub(super) fn serving<'a>(snapshot: &'a Snapshot, guid: &'a Id) -> impl Iterator<Item = Arc<ActualLrp>> {
    snapshot.each_record(guid, 0).filter(|record| record.is_serving())
}
