//! Joins events into one piece of a stream, once for all the subscribers on a thread who are sent the same.

use std::cell::RefCell;
use std::sync::{Arc, Weak};

use hyper::body::Bytes;

use crate::Event;

/// A longer piece is not kept for the next subscriber.
const KEPT_BYTES_MAX: usize = 256 * 1024;

thread_local! {
    /// The last piece, and its events. No other event can take their addresses while these are held.
    static LAST: RefCell<(Vec<Weak<Event>>, Bytes)> = RefCell::default();
}

pub(super) fn join(events: Vec<Arc<Event>>) -> Bytes {
    LAST.with_borrow_mut(|(known, kept)| {
        if known.iter().map(Weak::as_ptr).eq(events.iter().map(Arc::as_ptr)) {
            return kept.clone();
        }
        let piece = Bytes::from(Vec::from_iter(events.iter().map(|event| event.frame())).concat());
        if (1..=KEPT_BYTES_MAX).contains(&piece.len()) {
            (*known, *kept) = (events.iter().map(Arc::downgrade).collect(), piece.clone());
        }
        piece
    })
}
