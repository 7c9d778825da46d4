//! Replies, and their bodies.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::LocalBoxStream;
use futures_util::{Stream, StreamExt};
use hyper::StatusCode;
use hyper::body::{Bytes, Frame, SizeHint};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue};
use serde::Serialize;

use super::stall::until_stalled;
use crate::{Error, Result};

pub(super) type Response = hyper::Response<Body>;

pub(super) const JSON: &str = "application/json";

pub(super) enum Body {
    Whole(Bytes),
    /// An error breaks the connection, or over HTTP/2 the stream.
    Pieces(LocalBoxStream<'static, Result<Bytes>>),
}

impl Body {
    pub(super) fn pieces(source: impl Stream<Item = Result<Bytes>> + 'static) -> Self {
        Self::Pieces(until_stalled(source).boxed_local())
    }

    pub(super) fn json(value: &impl Serialize) -> Self {
        let mut text = Vec::with_capacity(512);
        serde_json::to_writer(&mut text, value).expect("replies have only text keys");
        Self::Whole(text.into())
    }
}

impl hyper::body::Body for Body {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Whole(bytes) => Poll::Ready((!bytes.is_empty()).then(|| Ok(Frame::data(std::mem::take(bytes))))),
            Self::Pieces(pieces) => pieces.poll_next_unpin(context).map_ok(Frame::data),
        }
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        if let Self::Whole(bytes) = self { SizeHint::with_exact(bytes.len() as u64) } else { SizeHint::new() }
    }
}

pub(super) fn empty(status: StatusCode) -> Response {
    Response::new(Body::Whole(Bytes::new())).having_status(status)
}

/// A success.
pub(super) fn of(media_type: &'static str, body: Body) -> Response {
    Response::new(body).with(CONTENT_TYPE, media_type)
}

pub(super) trait Build: Sized {
    fn having_status(self, status: StatusCode) -> Self;
    fn with(self, name: HeaderName, value: &'static str) -> Self;
    /// `value` must be printable ASCII.
    fn with_text(self, name: HeaderName, value: Option<String>) -> Self;
    /// The reply to a `HEAD`.
    fn without_body(self) -> Self;
}

impl Build for Response {
    fn having_status(mut self, status: StatusCode) -> Self {
        *self.status_mut() = status;
        self
    }

    fn with(mut self, name: HeaderName, value: &'static str) -> Self {
        self.headers_mut().insert(name, HeaderValue::from_static(value));
        self
    }

    fn with_text(mut self, name: HeaderName, value: Option<String>) -> Self {
        value.and_then(|value| HeaderValue::try_from(value).ok()).map(|value| self.headers_mut().insert(name, value));
        self
    }

    fn without_body(self) -> Self {
        let length = hyper::body::Body::size_hint(self.body()).exact().filter(|length| *length > 0);
        self.map(|_| Body::Whole(Bytes::new())).with_text(CONTENT_LENGTH, length.map(|length| length.to_string()))
    }
}
