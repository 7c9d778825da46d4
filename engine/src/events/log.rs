//! Recent history, shared by all subscribers.
//!
//! The cache appends, and never waits for a reader. Readers keep only a cursor, and hold the lock
//! just long enough to copy a few pointers.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};
use tokio::sync::oneshot;
use trimtab_schemas::cursor::Position;
use trimtab_schemas::{Cursor, Epoch, Event, WatchOptions};

use super::Delivery;
use super::sleepers::{Sleepers, ring};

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
    /// Locked only under `history`, so that no append falls between a subscriber's last look and its sleep.
    sleepers: Mutex<Sleepers>,
    closed: AtomicBool,
    /// Each subscriber holds a clone.
    pub(super) subscription: Arc<()>,
}

impl EventLog {
    pub(crate) fn new(start: Cursor, bytes_max: usize) -> Self {
        Self {
            history: RwLock::new(History::starting_at(start, 0)),
            bytes_max,
            sleepers: Mutex::default(),
            closed: AtomicBool::new(false),
            subscription: Arc::default(),
        }
    }

    pub(crate) fn append(&self, events: Vec<Logged>, through: u64) {
        let (mut history, mut due) = (self.history.write(), Vec::new());
        let mut sleepers = self.sleepers.lock();
        events.iter().for_each(|logged| sleepers.take_concerned(&logged.event.change, &mut due));
        let quiet_through = std::mem::replace(&mut history.head, through);
        history.bytes += events.iter().map(|logged| logged.bytes).sum::<usize>();
        history.events.extend(events);
        history.drop_oldest_while(|bytes, _| bytes > self.bytes_max);
        drop((sleepers, history));
        ring(due, quiet_through);
    }

    /// Starts again after changes were missed.
    pub(crate) fn restart(&self, start: Cursor, compacted: u64) {
        let mut history = self.history.write();
        ring(self.sleepers.lock().take_all(), history.head);
        *history = History::starting_at(start, compacted);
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

    /// Lets idle subscribers move their cursors past revisions that had nothing for them.
    pub(crate) fn wake(&self) {
        let history = self.history.read();
        let all = self.sleepers.lock().take_all();
        ring(all, history.head);
    }

    pub(crate) fn close(&self) {
        self.closed.store(true, Ordering::SeqCst);
        self.wake();
    }

    pub(super) fn is_closed(&self) -> bool {
        self.closed.load(Ordering::SeqCst)
    }

    pub(crate) fn subscribers(&self) -> usize {
        Arc::strong_count(&self.subscription) - 1
    }

    /// Waits until there may be something after `at`. Gives a later cursor if `options` admit nothing up to it.
    pub(super) async fn sleep(&self, at: &Cursor, options: &WatchOptions) -> Option<Cursor> {
        let (alarm, rung) = oneshot::channel();
        {
            let (history, mut sleepers) = (self.history.read(), self.sleepers.lock());
            if self.is_closed() || at.epoch != history.epoch || at.position < Position::end_of(history.head) {
                return None;
            }
            sleepers.add(options, alarm);
        }
        let position = Position::end_of(rung.await.ok()?);
        (position > at.position).then_some(Cursor { epoch: at.epoch, position })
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
