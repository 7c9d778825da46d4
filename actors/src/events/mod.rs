//! The event log, and the streams that subscribers read from it.

mod catch_up;
pub(crate) mod log;
mod sleepers;
pub(crate) mod subscribe;
mod watch;

use std::sync::Arc;

use trimtab_schemas::cursor::{Position, Within};
use trimtab_schemas::event::{derive, of_published, publishes};
use trimtab_schemas::stored::{Key, Record};
use trimtab_schemas::{Cursor, Epoch, Error, ErrorCode, Event};
pub use watch::{Delivery, Watch};

use crate::backend::KeyChange;
use crate::snapshot::{Snapshot, known_key};

/// Sorts changes as cursors do, leaving out keys that this release does not know.
pub(crate) fn in_event_order(changes: Vec<KeyChange>) -> Vec<(Key, KeyChange)> {
    let mut known: Vec<_> = changes.into_iter().filter_map(|change| Some((known_key(&change.key)?, change))).collect();
    known.sort_by(|(a, first), (b, second)| (first.revision, a).cmp(&(second.revision, b)));
    known
}

/// The events of one write. The mirror and a subscriber who catches up both use this, so they agree.
///
/// `members` is the store at that revision, or its members at least. It is read only if the write publishes a gang.
pub(crate) fn events_of<'k>(
    epoch: Epoch,
    revision: u64,
    key: &'k Key,
    before: Option<&Record>,
    after: Option<&Record>,
    members: &Snapshot,
) -> impl Iterator<Item = Arc<Event>> + use<'k> {
    let published = publishes(before, after).into_iter().flat_map(|unit| {
        members.members.of(key).filter_map(move |member| of_published(unit, members.entry(member)?.record()))
    });
    let mut changes = derive(key, before, after);
    changes.splice(..0, published);
    changes.into_iter().zip(0..=u16::MAX).map(move |(change, place)| {
        let position = Position { revision, within: Within::At(key.clone(), place) };
        Arc::new(Event::new(Cursor::new(epoch, position), change))
    })
}

pub(crate) fn history_lost() -> Error {
    Error::new(ErrorCode::Compacted, "the history after that point is gone; list again, and watch from there")
}
