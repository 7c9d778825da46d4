//! Bounds what requests may hold at once: permits while they are served, and memory for their bodies and replies.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::body::{BodySize, MessageBody, SizedStream};
use actix_web::web::Bytes;
use futures_util::{Stream, StreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::{Error, ErrorCode, Result};

const VITAL_MAX: usize = 10_000;
const STREAMS_MAX: usize = 10_000;
const EXPORTS_MAX: usize = 4;
const LOGS_MAX: usize = 256;
const BODIES_BYTES_MAX: usize = 32 * 1024 * 1024;
const REPLIES_BYTES_MAX: usize = 128 * 1024 * 1024;
/// So much of each body is not counted, so that large requests cannot keep a heartbeat out.
const BODY_BYTES_FREE: usize = 4 * 1024;
/// A longer reply is counted, and handed to its connection in pieces of this size.
const PIECE_BYTES: usize = 64 * 1024;
/// A client that takes no piece for this long loses the rest.
const STALL_LIMIT: Duration = Duration::from_secs(30);

/// Each has permits of its own, so a flood of one refuses none of another.
#[derive(Clone, Copy)]
pub(super) enum Class {
    Read,
    Write,
    /// Heartbeats and the like. Refusing those would make healthy things look dead, and add to the load.
    Vital,
    /// It waits for nothing, so its permits never run out.
    Instant,
    Stream,
    /// Each holds a page of the store in memory.
    Export,
    /// Each holds a few batches of lines for each of its cells.
    Log,
}

pub(super) struct Admission {
    /// By class.
    permits: [(usize, Arc<Semaphore>); 7],
    bodies: Arc<AtomicUsize>,
    replies: Arc<AtomicUsize>,
}

/// Bytes that count against a total until this is dropped.
pub(super) struct Charge {
    total: Arc<AtomicUsize>,
    bytes: usize,
}

impl Charge {
    /// Raises this to `bytes`, unless the others have reached `limit` between them. So one alone always fits.
    fn raise(&mut self, bytes: usize, limit: usize) -> bool {
        let (held, more) = (self.bytes, bytes.saturating_sub(self.bytes));
        let add = |total: usize| (total - held < limit).then_some(total + more);
        let fits = more == 0 || self.total.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok();
        self.bytes += if fits { more } else { 0 };
        fits
    }

    /// Counts a body that has grown to `bytes`.
    pub(super) fn for_body(&mut self, bytes: usize) -> Result<()> {
        let fits = self.raise(bytes.saturating_sub(BODY_BYTES_FREE), BODIES_BYTES_MAX);
        fits.then_some(()).ok_or_else(|| overloaded("too many large requests are under way"))
    }

    pub(super) fn clear(&mut self) {
        self.total.fetch_sub(std::mem::take(&mut self.bytes), Ordering::Relaxed);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.clear();
    }
}

fn overloaded(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::Overloaded, format!("{cause}; try again shortly"))
}

impl Admission {
    pub(super) fn new(requests_max: usize) -> Self {
        let limits =
            [requests_max, requests_max, VITAL_MAX, Semaphore::MAX_PERMITS, STREAMS_MAX, EXPORTS_MAX, LOGS_MAX];
        let permits = limits.map(|limit| (limit, Arc::new(Semaphore::new(limit))));
        Self { permits, bodies: Arc::default(), replies: Arc::default() }
    }

    pub(super) fn permit(&self, class: Class) -> Result<OwnedSemaphorePermit> {
        let (limit, permits) = &self.permits[class as usize];
        permits.clone().try_acquire_owned().map_err(|_| overloaded(format_args!("{limit} such requests are under way")))
    }

    pub(super) fn new_body(&self) -> Charge {
        Charge { total: self.bodies.clone(), bytes: 0 }
    }

    /// Counts a long reply until its client has read it. Only a read's may be refused, since a write has happened by now.
    pub(super) fn deliver(&self, response: HttpResponse, may_refuse: bool) -> Result<HttpResponse> {
        let length = match response.body().size() {
            BodySize::Sized(length) if length > PIECE_BYTES as u64 => length,
            _ => return Ok(response),
        };
        let mut charge = Charge { total: self.replies.clone(), bytes: 0 };
        if !charge.raise(length as usize, if may_refuse { REPLIES_BYTES_MAX } else { usize::MAX }) {
            return Err(overloaded("too many long replies are waiting to be read"));
        }
        Ok(response.map_body(|_, body| match body.try_into_bytes() {
            Ok(bytes) => in_pieces(bytes, charge).boxed(),
            Err(body) => body,
        }))
    }
}

fn in_pieces(bytes: Bytes, charge: Charge) -> impl MessageBody {
    let length = bytes.len() as u64;
    let pieces = async_stream::stream! {
        let _charge = charge;
        for piece in bytes.chunks(PIECE_BYTES) {
            yield Ok(Bytes::copy_from_slice(piece));
        }
    };
    SizedStream::new(length, until_stalled(pieces))
}

/// Drops `source`, and all that it holds, if the client stops reading. That takes a task, since a connection that
/// cannot write does not poll its body.
pub(super) fn until_stalled(
    source: impl Stream<Item = Result<Bytes>> + Send + 'static,
) -> impl Stream<Item = Result<Bytes>> {
    let (sender, mut pieces) = mpsc::channel::<Option<Result<Bytes>>>(1);
    tokio::spawn(async move {
        let mut source = pin!(source.map(Some).chain(stream::iter([None])));
        while let Some(piece) = source.next().await {
            if sender.send_timeout(piece, STALL_LIMIT).await.is_err() {
                return;
            }
        }
    });
    async_stream::stream! {
        while let Some(piece) = pieces.recv().await.unwrap_or_else(|| Some(Err(Error::unavailable("the client stalled")))) {
            let is_last = piece.is_err();
            yield piece;
            if is_last {
                break;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_reply_that_nobody_reads_gives_up_its_place_and_ends_in_an_error() {
        let admission = Admission::new(1);
        let permit = admission.permit(Class::Read).unwrap();
        let endless = stream::repeat(()).map(move |()| Ok(Bytes::from(permit.num_permits().to_string())));
        let unread = until_stalled(endless);
        tokio::time::sleep(STALL_LIMIT / 2).await;
        assert!(admission.permit(Class::Read).is_err());
        tokio::time::sleep(STALL_LIMIT).await;
        assert!(admission.permit(Class::Read).is_ok());
        assert_eq!(unread.map(|piece| piece.is_ok()).collect::<Vec<_>>().await, [true, false]);
    }
}
