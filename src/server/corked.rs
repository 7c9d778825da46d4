//! Holds back what a connection writes until its task has nothing more to do.
//!
//! HTTP/2 flushes after each frame of data, which makes a TLS record and a system call of every reply and event, on
//! both ends. Corked, all the streams that are ready share a few.

use std::cell::RefCell;
use std::io;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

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
    std::future::poll_fn(|context| {
        let polled = connection.as_mut().poll(context);
        let shared = &mut *shared.borrow_mut();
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
