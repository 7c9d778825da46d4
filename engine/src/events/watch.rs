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
    /// The rest of the latest delivery. An event is let go as it is handed out, since it may be large.
    in_hand: std::vec::IntoIter<Arc<Event>>,
    /// The event before those, while there are any.
    last: Option<Arc<Event>>,
    reached: Cursor,
}

impl Watch {
    #[doc(hidden)]
    pub fn new(start: Cursor, source: impl Stream<Item = Result<Delivery>> + Send + 'static) -> Self {
        Self { source: source.boxed().fuse(), in_hand: Vec::new().into_iter(), last: None, reached: start }
    }

    /// Whether it holds events that it has not handed out.
    #[doc(hidden)]
    pub fn holds_events(&self) -> bool {
        self.in_hand.len() > 0
    }

    /// Where to resume, on any process of the store, to get exactly the events not yet handed out.
    ///
    /// While the stream is polled this also moves past events that were filtered out, every few seconds,
    /// so it stays usable for longer than the last event's own cursor.
    pub fn cursor(&self) -> &Cursor {
        self.last.as_ref().map_or(&self.reached, |event| &event.cursor)
    }
}

impl Stream for Watch {
    type Item = Result<Arc<Event>>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(event) = self.in_hand.next() {
                self.last = self.holds_events().then(|| event.clone());
                return Poll::Ready(Some(Ok(event)));
            }
            match ready!(self.source.poll_next_unpin(cx)) {
                Some(Ok(delivery)) => (self.in_hand, self.reached) = (delivery.events.into_iter(), delivery.reached),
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
