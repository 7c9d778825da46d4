//! The event log, and the streams that subscribers read from it.

mod catch_up;
pub(crate) mod log;
pub(crate) mod subscribe;
mod watch;

use std::sync::Arc;

use trimtab_schemas::cursor::{Position, Within};
use trimtab_schemas::event::derive;
use trimtab_schemas::stored::{Key, Record};
use trimtab_schemas::{Cursor, Epoch, Error, ErrorCode, Event};
pub use watch::{Delivery, Watch};

use crate::backend::KeyChange;
use crate::snapshot::known_key;

/// Sorts changes as cursors do, leaving out keys that this release does not know.
pub(crate) fn in_event_order(changes: Vec<KeyChange>) -> Vec<(Key, KeyChange)> {
    let mut known: Vec<_> = changes.into_iter().filter_map(|change| Some((known_key(&change.key)?, change))).collect();
    known.sort_by(|(a, first), (b, second)| (first.revision, a).cmp(&(second.revision, b)));
    known
}

/// The events of one write. The mirror and a subscriber who catches up both use this, so they agree.
pub(crate) fn events_of(
    epoch: Epoch,
    revision: u64,
    key: &Key,
    before: Option<&Record>,
    after: Option<&Record>,
) -> impl Iterator<Item = Arc<Event>> {
    derive(key, before, after).into_iter().zip(0..).map(move |(change, place)| {
        let position = Position { revision, within: Within::At(key.clone(), place) };
        Arc::new(Event::new(Cursor::new(epoch, position), change))
    })
}

pub(crate) fn history_lost() -> Error {
    Error::new(ErrorCode::Compacted, "the history after that point is gone; list again, and watch from there")
}
