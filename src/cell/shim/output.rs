//! The pipe from an instance's standard output and error to its log.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use tokio::net::unix::pipe::Receiver;
use tokio::time::timeout;

use super::Shim;

const CHUNK_BYTES: usize = 16 * 1024;
/// A pipe holds no more than this, so a process outside the instance that was handed it cannot keep the shim alive.
const LAST_CHUNKS_MAX: usize = 64;
/// A line that stays unfinished this long, such as a prompt, is written as far as it has got.
const UNFINISHED_WAIT: Duration = Duration::from_millis(200);

pub(super) struct Output {
    source: Receiver,
    /// Open for reading too. A pipe that has a reader never raises SIGPIPE, so if the shim is killed, the instance can
    /// still log while it shuts down.
    pub(super) sink: File,
}

impl Output {
    pub(super) fn open() -> io::Result<Self> {
        let (source, writer) = io::pipe()?;
        let sink = File::options().read(true).write(true).open(format!("/proc/self/fd/{}", writer.as_raw_fd()))?;
        Ok(Self { source: Receiver::from_owned_fd(source.into())?, sink })
    }

    fn copy_chunk(&self, shim: &Shim) -> io::Result<()> {
        let mut chunk = Vec::with_capacity(CHUNK_BYTES);
        rustix::io::read(&self.source, spare_capacity(&mut chunk))?;
        shim.log.borrow_mut().write(&chunk);
        Ok(())
    }

    pub(super) async fn copy(&self, shim: &Shim) -> Infallible {
        loop {
            let copied =
                async { self.source.readable().await.and_then(|()| self.source.try_io(|| self.copy_chunk(shim))) };
            if !shim.log.borrow().has_unfinished_line() {
                let _ = copied.await;
            } else if timeout(UNFINISHED_WAIT, copied).await.is_err() {
                shim.log.borrow_mut().flush();
            }
            // An instance that never stops writing must not starve its own pings.
            tokio::task::yield_now().await;
        }
    }

    /// Copies what is left once the instance has gone.
    pub(super) fn drain(&self, shim: &Shim) {
        let _ = (0..LAST_CHUNKS_MAX).try_for_each(|_| self.copy_chunk(shim));
    }
}
