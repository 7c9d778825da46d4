//! The event log, and the streams that subscribers read from it.

pub(crate) mod catch_up;
pub(crate) mod log;
pub(crate) mod logged;
mod sleepers;
pub(crate) mod subscribe;
mod watch;

use std::sync::Arc;

use trimtab_schemas::cursor::{Position, Within};
use trimtab_schemas::event::derive;
use trimtab_schemas::stored::{Key, Record};
use trimtab_schemas::{Cursor, Epoch, Error, ErrorCode, Event};
pub use watch::{Delivery, Watch};

use crate::backend::KeyChange;
use crate::blueprint::Hooks;
use crate::snapshot::{Snapshot, known_key};

/// The memory of one delivery's records, and so how much a subscriber who stops reading keeps alive.
const DELIVERY_WEIGHT_MAX: usize = 1024 * 1024;

/// Sorts changes as cursors do, leaving out keys that this release does not know.
pub(crate) fn in_event_order(changes: Vec<KeyChange>) -> Vec<(Key, KeyChange)> {
    let mut known: Vec<_> = changes.into_iter().filter_map(|change| Some((known_key(&change.key)?, change))).collect();
    known.sort_by(|(a, first), (b, second)| (first.revision, a).cmp(&(second.revision, b)));
    known
}

/// The events of one write. The cache and a subscriber who catches up both use this, so they agree.
///
/// `staged` is the store at that revision, or at least its staged records. It is read only if the write publishes some.
pub(crate) fn events_of<'k>(
    hooks: &dyn Hooks,
    epoch: Epoch,
    revision: u64,
    key: &'k Key,
    [before, after]: [Option<&Record>; 2],
    staged: &Snapshot,
) -> impl Iterator<Item = Arc<Event>> + use<'k> {
    let mut changes = derive(key, before, after);
    changes.splice(..0, hooks.published(key, before, after, staged));
    changes.into_iter().zip(0..=u16::MAX).map(move |(change, offset)| {
        let position = Position { revision, within: Within::At(key.clone(), offset) };
        Arc::new(Event::new(Cursor::new(epoch, position), change))
    })
}

pub(crate) fn history_lost() -> Error {
    Error::new(ErrorCode::Compacted, "the history after that point is gone; list again, and watch from there")
}
