//! Lets go of what a reply holds once its client has stopped reading.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use hyper::body::Bytes;

use crate::{Error, Result};

/// A client that takes no piece for this long loses the rest.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(30);
const CHECKS: u32 = 3;

/// Drops `source`, and all that it holds, if the client stops reading. That takes a task, since a connection that
/// cannot write does not poll its body.
pub(super) fn until_stalled(source: impl Stream<Item = Result<Bytes>> + 'static) -> impl Stream<Item = Result<Bytes>> {
    // While a piece waits for the client, the count is of the checks since it was handed over.
    let shared = Rc::new((RefCell::new(Some(source.boxed_local())), Cell::new(Some(0))));
    let watched = Rc::downgrade(&shared);
    tokio::task::spawn_local(async move {
        loop {
            tokio::time::sleep(STALL_LIMIT / CHECKS).await;
            let Some(watched) = watched.upgrade() else { return };
            let (source, checks) = &*watched;
            checks.set(checks.get().map(|count| count + 1));
            if checks.get() > Some(CHECKS) {
                return drop(source.take());
            }
        }
    });
    let mut has_failed = false;
    stream::poll_fn(move |context| {
        let (source, checks) = &*shared;
        let polled = match &mut *source.borrow_mut() {
            _ if has_failed => Poll::Ready(None),
            Some(source) => source.poll_next_unpin(context),
            None => Poll::Ready(Some(Err(Error::unavailable("the client stalled")))),
        };
        has_failed |= matches!(polled, Poll::Ready(Some(Err(_))));
        checks.set(polled.is_ready().then_some(0));
        polled
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_reply_that_nobody_reads_gives_up_what_it_holds_and_ends_in_an_error() {
        let test = async {
            let [busy, quiet] = [(); 2].map(Rc::new);
            let (held, waiting) = (busy.clone(), quiet.clone());
            let mut unread = until_stalled(stream::repeat(held).map(|_| Ok(Bytes::new())));
            let mut awaited = until_stalled(stream::pending().map(move |()| Ok(Bytes::from(format!("{waiting:?}")))));
            unread.next().await.unwrap().unwrap();
            assert!(tokio::time::timeout(STALL_LIMIT, awaited.next()).await.is_err());
            assert_eq!(Rc::strong_count(&busy), 2);
            assert!(tokio::time::timeout(STALL_LIMIT, awaited.next()).await.is_err());
            assert_eq!([&busy, &quiet].map(Rc::strong_count), [1, 2]);
            assert_eq!(unread.map(|piece| piece.is_ok()).collect::<Vec<_>>().await, [false]);
        };
        tokio::task::LocalSet::new().run_until(test).await;
    }
}
