//! Lets events gather while a thread is busy sending them.
//!
//! Sending costs mostly by the flush, and a write waits behind the flushes of the one before it. So with many
//! subscribers, sending each event at once would hold all writers to a few hundred writes a second.

use std::cell::Cell;
use std::time::Duration;

use tokio::time::Instant;

/// How long events gather, at most.
const WINDOW: Duration = Duration::from_millis(50);
/// So many events in one window make a thread busy.
const BUSY_EVENTS: usize = 4_000;

#[derive(Clone, Copy)]
struct Window {
    ends: Instant,
    sent: usize,
    follows_a_busy_one: bool,
}

thread_local! {
    static CURRENT: Cell<Option<Window>> = const { Cell::new(None) };
}

/// Counts the events that a stream is sending. If the thread is busy, says until when it should then let more gather.
pub(super) fn note(events: usize) -> Option<Instant> {
    let (now, last) = (Instant::now(), CURRENT.get());
    let mut window = last.filter(|window| now < window.ends).unwrap_or_else(|| Window {
        ends: now + WINDOW,
        sent: 0,
        follows_a_busy_one: last.is_some_and(|last| last.sent > BUSY_EVENTS && now < last.ends + WINDOW),
    });
    window.sent += events;
    CURRENT.set(Some(window));
    (window.follows_a_busy_one || window.sent > BUSY_EVENTS).then_some(window.ends)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn events_wait_only_while_there_are_very_many() {
        let first = Instant::now() + WINDOW;
        assert_eq!([note(BUSY_EVENTS), note(1)], [None, Some(first)]);
        tokio::time::advance(WINDOW).await;
        assert_eq!(note(1), Some(first + WINDOW));
        tokio::time::advance(WINDOW).await;
        assert_eq!(note(1), None);
    }
}
