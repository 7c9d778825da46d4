//! Recent history, shared by all subscribers.
//!
//! The mirror appends, and never waits for a reader. Readers keep only a cursor, and hold the lock
//! just long enough to copy a few pointers.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::watch;
use trimtab_schemas::cursor::Position;
use trimtab_schemas::{Cursor, Epoch, Event, WatchOptions};

use super::Delivery;

/// How many events one read looks at.
const READ_EVENTS_MAX: usize = 512;
/// How much one read hands out, and so how much a subscriber who stops reading keeps alive.
const READ_BYTES_MAX: usize = 1024 * 1024;

pub(crate) struct Logged {
    event: Arc<Event>,
    bytes: usize,
}

impl Logged {
    /// `value_bytes` is the encoded size of the values that the event came from.
    pub(crate) fn new(event: Arc<Event>, value_bytes: usize) -> Self {
        Self { event, bytes: value_bytes + size_of::<Event>() + size_of::<Self>() }
    }
}

struct History {
    epoch: Option<Epoch>,
    events: VecDeque<Logged>,
    bytes: usize,
    /// Every event after this is here.
    floor: Position,
    /// Every event up to this revision has been appended.
    head: u64,
    /// The backend is known to have nothing before this revision.
    compacted: u64,
}

impl History {
    fn starting_at(start: Cursor, compacted: u64) -> Self {
        let head = start.position.revision;
        Self { epoch: start.epoch, events: VecDeque::new(), bytes: 0, floor: start.position, head, compacted }
    }

    fn drop_oldest_while(&mut self, too_old: impl Fn(usize, &Event) -> bool) {
        while let Some(oldest) = self.events.pop_front_if(|oldest| too_old(self.bytes, &oldest.event)) {
            self.bytes -= oldest.bytes;
            self.floor = oldest.event.cursor.position.clone();
        }
    }
}

/// What lies after a cursor.
pub(super) enum Read {
    Next(Delivery),
    /// Nothing yet.
    UpToDate,
    /// What follows has left memory, but the backend may have it.
    Behind,
    Lost,
}

pub(crate) struct EventLog {
    history: RwLock<History>,
    bytes_max: usize,
    /// Wakes subscribers; true once the store has closed.
    pub(super) closed: watch::Sender<bool>,
}

impl EventLog {
    pub(crate) fn new(start: Cursor, bytes_max: usize) -> Self {
        Self { history: RwLock::new(History::starting_at(start, 0)), bytes_max, closed: watch::Sender::new(false) }
    }

    pub(crate) fn append(&self, events: Vec<Logged>, through: u64) {
        let any = !events.is_empty();
        let mut history = self.history.write();
        history.head = through;
        history.bytes += events.iter().map(|logged| logged.bytes).sum::<usize>();
        history.events.extend(events);
        history.drop_oldest_while(|bytes, _| bytes > self.bytes_max);
        drop(history);
        if any {
            self.wake();
        }
    }

    /// Starts again after changes were missed.
    pub(crate) fn restart(&self, start: Cursor, compacted: u64) {
        *self.history.write() = History::starting_at(start, compacted);
        self.wake();
    }

    /// Forgets what the backend has forgotten.
    pub(crate) fn compact(&self, revision: u64) {
        self.note_compacted(revision);
        self.history.write().drop_oldest_while(|_, event| event.cursor.position.revision <= revision);
    }

    pub(super) fn note_compacted(&self, revision: u64) {
        let mut history = self.history.write();
        history.compacted = history.compacted.max(revision);
    }

    /// Lets idle subscribers move their cursors past revisions that had no events.
    pub(crate) fn wake(&self) {
        self.closed.send_modify(|_| {});
    }

    pub(crate) fn close(&self) {
        self.closed.send_replace(true);
    }

    pub(crate) fn subscribers(&self) -> usize {
        self.closed.receiver_count()
    }

    /// Whether only the backend can have what follows `after`.
    pub(super) fn is_behind(&self, after: &Cursor) -> bool {
        let history = self.history.read();
        after.epoch == history.epoch && after.position < history.floor
    }

    pub(super) fn read(&self, after: &Cursor, options: &WatchOptions) -> Read {
        let history = self.history.read();
        if after.epoch != history.epoch {
            return Read::Lost;
        }
        if after.position < history.floor {
            return if after.position.last_whole_revision() < history.compacted { Read::Lost } else { Read::Behind };
        }
        let first = history.events.partition_point(|logged| logged.event.cursor.position <= after.position);
        let (mut events, mut bytes, mut end) = (Vec::new(), 0, first);
        for logged in history.events.range(first..).take(READ_EVENTS_MAX) {
            end += 1;
            if options.admits(&logged.event.change) {
                events.push(logged.event.clone());
                bytes += logged.bytes;
                if bytes > READ_BYTES_MAX {
                    break;
                }
            }
        }
        let reached = if end == history.events.len() {
            Cursor { epoch: history.epoch, position: Position::end_of(history.head) }
        } else {
            history.events[end - 1].event.cursor.clone()
        };
        if reached.position > after.position { Read::Next(Delivery { events, reached }) } else { Read::UpToDate }
    }
}
