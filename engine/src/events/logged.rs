//! One event in the log. If its records can be packed, it is kept decoded only while subscribers are reading it.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::FixedState;
use trimtab_schemas::cursor::{Position, Within};
use trimtab_schemas::event::derive;
use trimtab_schemas::stored::{Packed, Record};
use trimtab_schemas::{Cursor, Epoch, Event, EventKind, WatchOptions};

use crate::snapshot::Side;

/// One update keeps no more than this decoded while it is being applied.
const ARRIVALS_WEIGHT_MAX: usize = 8 * 1024 * 1024;

#[derive(Clone)]
enum Kept {
    Packed(Packed),
    Decoded(Record),
}

#[derive(Clone)]
pub(super) struct Logged {
    pub(super) position: Position,
    /// Always set, unless `sides` can make it again.
    pub(super) event: Option<Arc<Event>>,
    /// The key's record before and after, if either is packed.
    sides: [Option<Kept>; 2],
    kind: EventKind,
    /// A Bloom filter of its topics, so that most subscribers can pass over it without decoding it.
    topics: u64,
    /// The memory that it holds for as long as it is in the log. The record after it is the cache's, or a later event's.
    pub(super) weight: u32,
    /// The memory of the event, with its records and its text.
    pub(super) event_weight: u32,
}

fn bits_of(topic: &str) -> u64 {
    let hash = FixedState::default().hash_one(topic);
    (0..4).fold(0, |bits, part| bits | 1 << (hash >> (16 * part) & 63))
}

/// What a subscriber's filters ask of a packed event.
pub(super) fn wanted_bits(options: &WatchOptions) -> u64 {
    options.topic().map_or(0, bits_of)
}

impl Logged {
    fn new(event: Arc<Event>, sides: &[Side; 2]) -> Self {
        let entries = sides.each_ref().map(|side| side.as_ref().map(|(entry, _)| entry));
        let text: usize = entries.iter().flatten().map(|entry| entry.bytes as usize).sum();
        let records: usize = entries.iter().flatten().map(|entry| entry.weight as usize).sum();
        let can_pack = entries.iter().flatten().any(|entry| entry.packed().is_some());
        let before = entries[0].map_or(0, |entry| entry.packed().map_or(entry.weight as usize, Packed::weight));
        let own = 2 * size_of::<Event>() + text;
        let kept = |side: &Side| {
            let (entry, value) = side.as_ref().filter(|_| can_pack)?;
            Some(entry.packed().cloned().map_or_else(|| Kept::Decoded(value.record.clone()), Kept::Packed))
        };
        let topics = can_pack.then(|| event.change.topics()).flatten();
        let size = |bytes: usize| u32::try_from(bytes).unwrap_or(u32::MAX);
        Self {
            position: event.cursor.position.clone(),
            sides: sides.each_ref().map(kept),
            kind: event.kind(),
            topics: topics.map_or(u64::MAX, |topics| topics.fold(0, |bits, topic| bits | bits_of(topic))),
            weight: size(2 * size_of::<Self>() + before + if can_pack { 0 } else { own }),
            event_weight: size(own + records),
            event: Some(event),
        }
    }

    pub(super) fn can_pack(&self) -> bool {
        self.sides.iter().any(Option::is_some)
    }

    /// Exact if the event is decoded.
    pub(super) fn may_pass(&self, options: &WatchOptions, wanted_bits: u64) -> bool {
        match &self.event {
            _ if self.topics & wanted_bits != wanted_bits => false,
            Some(event) => options.admits(&event.change),
            None => self.kind == EventKind::Corrupt || options.wants(self.kind),
        }
    }

    /// Makes the event again.
    pub(super) fn unpack(&self, epoch: Option<Epoch>) -> Arc<Event> {
        let Within::At(key, offset) = &self.position.within else { unreachable!("every event is of a key") };
        let [before, after] = self.sides.each_ref().map(|side| {
            side.as_ref().map(|kept| match kept {
                Kept::Packed(packed) => packed.unpack(),
                Kept::Decoded(record) => record.clone(),
            })
        });
        let change = derive(key, before.as_ref(), after.as_ref()).swap_remove(usize::from(*offset));
        Arc::new(Event::new(Cursor { epoch, position: self.position.clone() }, change))
    }
}

/// The events of one update, on their way into the log.
#[derive(Default)]
pub(crate) struct Arrivals {
    pub(super) events: Vec<Logged>,
    weight: usize,
}

impl Arrivals {
    pub(crate) fn add(&mut self, event: Arc<Event>, sides: &[Side; 2]) {
        let mut logged = Logged::new(event, sides);
        if logged.can_pack() {
            logged.event.take_if(|_| self.weight > ARRIVALS_WEIGHT_MAX);
            self.weight += logged.event_weight as usize;
        }
        self.events.push(logged);
    }
}
