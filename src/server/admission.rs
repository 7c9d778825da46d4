//! Bounds what requests may hold at once: permits while they are served, and memory for their bodies and replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hyper::body::Bytes;
use hyper::header::CONTENT_LENGTH;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use trimtab_schemas::stored::document_weight;

use super::response::{Body, Build, Response};
use crate::{Error, ErrorCode, Result};

const VITAL_MAX: usize = 10_000;
const STREAMS_MAX: usize = 10_000;
const EXPORTS_MAX: usize = 4;
const LOGS_MAX: usize = 256;
const LISTINGS_MAX: usize = 32;
const BODIES_BYTES_MAX: usize = 32 * 1024 * 1024;
/// A body of many small objects takes a hundred times its length once it is decoded.
const DOCUMENTS_BYTES_MAX: usize = 128 * 1024 * 1024;
const REPLIES_BYTES_MAX: usize = 128 * 1024 * 1024;
/// So much of each body is not counted, so that large requests cannot keep a heartbeat out.
const BODY_BYTES_FREE: usize = 4 * 1024;
/// A longer reply is counted, and handed to its connection in pieces of this size.
const PIECE_BYTES: usize = 64 * 1024;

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
    /// A listing too long for one piece. Each keeps a snapshot, and takes turns on one thread.
    Listing,
}

impl Class {
    fn plural(self) -> &'static str {
        match self {
            Self::Read | Self::Instant => "reads",
            Self::Write => "writes",
            Self::Vital => "heartbeats and renewals",
            Self::Stream => "event streams",
            Self::Export => "exports",
            Self::Log => "readings of logs",
            Self::Listing => "long listings",
        }
    }
}

pub(super) struct Admission {
    /// By class.
    permits: [(usize, Arc<Semaphore>); 8],
    bodies: Arc<AtomicUsize>,
    documents: Arc<AtomicUsize>,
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
        let limits = [
            requests_max,
            requests_max,
            VITAL_MAX,
            Semaphore::MAX_PERMITS,
            STREAMS_MAX,
            EXPORTS_MAX,
            LOGS_MAX,
            LISTINGS_MAX,
        ];
        let permits = limits.map(|limit| (limit, Arc::new(Semaphore::new(limit))));
        Self { permits, bodies: Arc::default(), documents: Arc::default(), replies: Arc::default() }
    }

    pub(super) fn permit(&self, class: Class) -> Result<OwnedSemaphorePermit> {
        let (limit, permits) = &self.permits[class as usize];
        let refusal = |_| overloaded(format_args!("{limit} {} are under way", class.plural()));
        permits.clone().try_acquire_owned().map_err(refusal)
    }

    pub(super) fn new_body(&self) -> Charge {
        Charge { total: self.bodies.clone(), bytes: 0 }
    }

    /// Counts what a whole body will take once it is decoded.
    pub(super) fn decoding(&self, body: &[u8]) -> Result<Option<Charge>> {
        if body.len() <= BODY_BYTES_FREE {
            return Ok(None);
        }
        let mut charge = Charge { total: self.documents.clone(), bytes: 0 };
        let fits = charge.raise(document_weight(body), DOCUMENTS_BYTES_MAX);
        fits.then_some(Some(charge)).ok_or_else(|| overloaded("too many large requests are under way"))
    }

    /// Counts a long reply until its client has read it. Only a read's may be refused, since a write has happened by now.
    pub(super) fn deliver(&self, response: Response, may_refuse: bool) -> Result<Response> {
        let bytes = match response.body() {
            Body::Whole(bytes) if bytes.len() > PIECE_BYTES => bytes.clone(),
            _ => return Ok(response),
        };
        let (mut charge, length) = (Charge { total: self.replies.clone(), bytes: 0 }, bytes.len());
        if !charge.raise(length, if may_refuse { REPLIES_BYTES_MAX } else { usize::MAX }) {
            return Err(overloaded("too many long replies are waiting to be read"));
        }
        let pieces = async_stream::stream! {
            let _charge = charge;
            // Each is a copy, so that the last to be taken does not keep the whole alive.
            for piece in bytes.chunks(PIECE_BYTES) {
                yield Ok(Bytes::copy_from_slice(piece));
            }
        };
        Ok(response.map(|_| Body::pieces(pieces)).with_text(CONTENT_LENGTH, Some(length.to_string())))
    }
}
