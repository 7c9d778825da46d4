//! The stream that subscribers hold.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::stream::{BoxStream, Fuse, Stream, StreamExt};
use trimtab_schemas::{Cursor, Event, Result};

/// Some events, and how far they bring the subscriber.
#[derive(Debug)]
pub struct Delivery {
    /// Those that passed the filters; there may be none.
    pub events: Vec<Arc<Event>>,
    /// At or after the last of them.
    pub reached: Cursor,
}

/// A stream of events in order, none missing or repeated. Dropping it cancels it.
///
/// An error ends it. After `Compacted`, list again; after any other, watch again after [`cursor`](Self::cursor).
/// A store's streams also end, with no error, when it shuts down.
pub struct Watch {
    source: Fuse<BoxStream<'static, Result<Delivery>>>,
    current: Delivery,
    handed_out: usize,
}

impl Watch {
    #[doc(hidden)]
    pub fn new(start: Cursor, source: impl Stream<Item = Result<Delivery>> + Send + 'static) -> Self {
        Self { source: source.boxed().fuse(), current: Delivery { events: Vec::new(), reached: start }, handed_out: 0 }
    }

    /// Where to resume, on any process of the store, to get exactly the events not yet handed out.
    ///
    /// While the stream is polled this also moves past events that were filtered out, every few seconds,
    /// so it stays usable for longer than the last event's own cursor.
    pub fn cursor(&self) -> &Cursor {
        match self.current.events.len() {
            all if all == self.handed_out => &self.current.reached,
            _ => &self.current.events[self.handed_out - 1].cursor,
        }
    }
}

impl Stream for Watch {
    type Item = Result<Arc<Event>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(event) = self.current.events.get(self.handed_out).cloned() {
                self.handed_out += 1;
                return Poll::Ready(Some(Ok(event)));
            }
            match ready!(self.source.poll_next_unpin(cx)) {
                Some(Ok(delivery)) => (self.current, self.handed_out) = (delivery, 0),
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
        }
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("cursor", self.cursor()).finish_non_exhaustive()
    }
}
