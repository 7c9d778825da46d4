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

use super::logged::{Arrivals, Logged, wanted_bits};
use super::sleepers::{Sleepers, ring};
use super::{DELIVERY_WEIGHT_MAX, Delivery};

/// How many events one read looks at.
const READ_EVENTS_MAX: usize = 512;
const RECENT_EVENTS: usize = 16;
/// The newest events stay decoded, up to this part of the log's limit.
const NEWEST_DIVISOR: usize = 64;
/// So do those that a subscriber who was behind has decoded again, since others are likely to be behind too.
const REREAD_DIVISOR: usize = 4;

/// Events that could be packed and are decoded for now, each by its number, from the one that has been so longest.
#[derive(Default)]
struct Window {
    numbers: VecDeque<(u64, usize)>,
    weight: usize,
}

impl Window {
    fn add(&mut self, number: u64, weight: u32) {
        self.numbers.push_back((number, weight as usize));
        self.weight += weight as usize;
    }

    /// The next event to pack, while the window is over `weight_max` and has more than `spared` events.
    fn take_surplus(&mut self, weight_max: usize, spared: usize) -> Option<u64> {
        let is_over = self.weight > weight_max && self.numbers.len() > spared;
        let (number, weight) = self.numbers.pop_front_if(|_| is_over)?;
        self.weight -= weight;
        Some(number)
    }
}

struct History {
    epoch: Option<Epoch>,
    events: VecDeque<Logged>,
    /// The number of the first of them.
    first: u64,
    /// Of the events themselves, without the windows.
    weight: usize,
    newest: Window,
    reread: Window,
    /// Every event after this is here.
    floor: Position,
    /// Every event up to this revision has been appended.
    head: u64,
    /// The backend is known to have nothing before this revision.
    compacted: u64,
}

impl History {
    fn starting_at(start: Cursor, compacted: u64, first: u64) -> Self {
        let (head, (events, weight, newest, reread)) = (start.position.revision, Default::default());
        Self { epoch: start.epoch, events, first, weight, newest, reread, floor: start.position, head, compacted }
    }

    fn next_number(&self) -> u64 {
        self.first + self.events.len() as u64
    }

    fn numbered(&mut self, number: u64) -> Option<&mut Logged> {
        self.events.get_mut(usize::try_from(number.checked_sub(self.first)?).ok()?)
    }

    fn pack_surplus(&mut self, window: fn(&mut Self) -> &mut Window, weight_max: usize, spared: usize) {
        while let Some(number) = window(self).take_surplus(weight_max, spared) {
            self.numbered(number).into_iter().for_each(|logged| logged.event = None);
        }
    }

    fn drop_oldest_while(&mut self, too_old: impl Fn(usize, &Position) -> bool) {
        while let Some(oldest) = self.events.pop_front_if(|oldest| too_old(self.weight, &oldest.position)) {
            self.weight -= oldest.weight as usize;
            (self.first, self.floor) = (self.first + 1, oldest.position);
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
            history: RwLock::new(History::starting_at(start, 0, 0)),
            bytes_max,
            sleepers: Mutex::default(),
            closed: AtomicBool::new(false),
            subscription: Arc::default(),
        }
    }

    pub(crate) fn append(&self, Arrivals { events, .. }: Arrivals, through: u64) {
        let (mut history, mut due) = (self.history.write(), Vec::new());
        let (mut sleepers, spared) = (self.sleepers.lock(), history.newest.numbers.len());
        for logged in events {
            match &logged.event {
                Some(event) => sleepers.take_concerned(&event.change, &mut due),
                None => due.extend(sleepers.take_all()),
            }
            if logged.can_pack() && logged.event.is_some() {
                let number = history.next_number();
                history.newest.add(number, logged.event_weight);
            }
            history.weight += logged.weight as usize;
            history.events.push_back(logged);
        }
        // Nobody has had the chance to read this update's own.
        let spared = history.newest.numbers.len() - spared;
        history.pack_surplus(|history| &mut history.newest, self.bytes_max / NEWEST_DIVISOR, spared);
        let quiet_through = std::mem::replace(&mut history.head, through);
        let room = self.bytes_max - self.bytes_max / NEWEST_DIVISOR - self.bytes_max / REREAD_DIVISOR;
        history.drop_oldest_while(|weight, _| weight > room);
        drop((sleepers, history));
        ring(due, quiet_through);
    }

    /// Starts again after changes were missed.
    pub(crate) fn restart(&self, start: Cursor, compacted: u64) {
        let mut history = self.history.write();
        ring(self.sleepers.lock().take_all(), history.head);
        *history = History::starting_at(start, compacted, history.next_number());
    }

    /// Forgets what the backend has forgotten.
    pub(crate) fn compact(&self, revision: u64) {
        self.note_compacted(revision);
        self.history.write().drop_oldest_while(|_, position| position.revision <= revision);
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

    /// Packs every event that can be.
    pub(crate) fn pack(&self) {
        let mut history = self.history.write();
        history.pack_surplus(|history| &mut history.newest, 0, 0);
        history.pack_surplus(|history| &mut history.reread, 0, 0);
    }

    /// The memory that it holds.
    pub(crate) fn weight(&self) -> usize {
        let history = self.history.read();
        history.weight + history.newest.weight + history.reread.weight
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
        // Most subscribers are near the end, where the events are still in the processor's cache.
        let is_read = |logged: &Logged| logged.position <= after.position;
        let first = history
            .events
            .iter()
            .rev()
            .take(RECENT_EVENTS)
            .position(is_read)
            .map_or_else(|| history.events.partition_point(is_read), |unread| history.events.len() - unread);
        let (mut events, mut packed, mut weight, mut end) = (Vec::new(), Vec::new(), 0, first);
        let bits = wanted_bits(options);
        for logged in history.events.range(first..).take(READ_EVENTS_MAX) {
            end += 1;
            if logged.may_pass(options, bits) {
                if logged.event.is_none() {
                    packed.push((events.len(), history.first + end as u64 - 1, logged.clone()));
                }
                events.push(logged.event.clone());
                weight += logged.event_weight as usize;
                if weight > DELIVERY_WEIGHT_MAX {
                    break;
                }
            }
        }
        let position = match end == history.events.len() {
            true => Position::end_of(history.head),
            false => history.events[end - 1].position.clone(),
        };
        let reached = Cursor { epoch: history.epoch, position };
        drop(history);
        for (place, number, logged) in packed {
            let event = logged.unpack(reached.epoch);
            self.share(number, &event);
            events[place] = Some(event).filter(|event| options.admits(&event.change));
        }
        let events = events.into_iter().flatten().collect();
        if reached.position > after.position { Read::Next(Delivery { events, reached }) } else { Read::UpToDate }
    }

    /// Keeps an event that was decoded again for whoever reads it next.
    fn share(&self, number: u64, event: &Arc<Event>) {
        let mut history = self.history.write();
        let Some(logged) = history.numbered(number).filter(|logged| logged.event.is_none()) else { return };
        logged.event = Some(event.clone());
        let weight = logged.event_weight;
        history.reread.add(number, weight);
        history.pack_surplus(|history| &mut history.reread, self.bytes_max / REREAD_DIVISOR, 1);
    }
}
