//! Holds back what a connection writes until the other tasks that are ready have had their turn.
//!
//! HTTP/2 flushes after each frame of data, which makes a TLS record and a system call of every reply and event, on
//! both ends. Corked, all the streams that are ready share a few.

use std::cell::RefCell;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::task::{JoinHandle, spawn_local, yield_now};

/// So much is sent at once, so that the client can work on it while we make the rest.
const WORTH_SENDING_BYTES: usize = 8 * 1024;
/// Past this, a write waits for the connection.
const HELD_BYTES_MAX: usize = 60 * 1024;

struct Shared<S> {
    stream: S,
    held: Vec<u8>,
    /// How much of that the stream has taken.
    written: usize,
}

impl<S: AsyncWrite + Unpin> Shared<S> {
    fn poll_drain(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.written < self.held.len() {
            match ready!(Pin::new(&mut self.stream).poll_write(context, &self.held[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        self.held.clear();
        self.written = 0;
        Pin::new(&mut self.stream).poll_flush(context)
    }
}

pub(super) struct Corked<S>(Rc<RefCell<Shared<S>>>);

/// Runs a connection over `stream`, and sends what it has written each time that it waits.
pub(super) async fn drive<S: AsyncWrite + Unpin>(stream: S, connection: impl AsyncFnOnce(Corked<S>)) -> io::Result<()> {
    let shared = Rc::new(RefCell::new(Shared { stream, held: Vec::new(), written: 0 }));
    let mut connection = pin!(connection(Corked(shared.clone())));
    // The store wakes many streams at once, but the first of them would wake the connection ahead of the rest. The
    // pause is a task of its own, so that their wake-ups cannot end it early.
    let mut pause: Option<JoinHandle<()>> = None;
    std::future::poll_fn(|context| {
        let polled = connection.as_mut().poll(context);
        let shared = &mut *shared.borrow_mut();
        if polled.is_pending() && (1..WORTH_SENDING_BYTES).contains(&shared.held.len()) {
            drop(ready!(pause.get_or_insert_with(|| spawn_local(yield_now())).poll_unpin(context)));
        }
        pause = None;
        if shared.poll_drain(context)?.is_ready() {
            // An idle connection keeps no buffer.
            shared.held = Vec::new();
        }
        polled.map(Ok)
    })
    .await
}

impl<S: AsyncRead + Unpin> AsyncRead for Corked<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.borrow_mut().stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Corked<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[io::IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (shared, count) = (&mut *self.0.borrow_mut(), slices.iter().map(|slice| slice.len()).sum());
        if shared.held.len() + count > HELD_BYTES_MAX {
            ready!(shared.poll_drain(context))?;
        }
        slices.iter().for_each(|slice| shared.held.extend_from_slice(slice));
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let shared = &mut *self.0.borrow_mut();
        ready!(shared.poll_drain(context))?;
        Pin::new(&mut shared.stream).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
    use tokio::sync::mpsc;

    use super::*;

    /// Each reply is made only once the connection has had the one before.
    fn reply_in_turn(replies: mpsc::UnboundedSender<u8>, left: u8) {
        if left > 0 && replies.send(left).is_ok() {
            spawn_local(async move { reply_in_turn(replies, left - 1) });
        }
    }

    #[tokio::test]
    async fn replies_that_are_ready_together_are_sent_together() {
        let test = async {
            let ((ours, mut theirs), (sender, mut replies)) = (duplex(1024), mpsc::unbounded_channel());
            spawn_local(drive(ours, async move |mut stream| {
                while let Some(reply) = replies.recv().await {
                    stream.write_u8(reply).await.unwrap();
                }
            }));
            let first_read = spawn_local(async move { theirs.read(&mut [0; 64]).await.unwrap() });
            reply_in_turn(sender.clone(), 10);
            assert_eq!(first_read.await.unwrap(), 10);
        };
        tokio::task::LocalSet::new().run_until(test).await;
    }
}
