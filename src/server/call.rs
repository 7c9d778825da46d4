//! Reads one request's path, query and body, within limits.

use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpRequest;
use actix_web::http::StatusCode;
use actix_web::http::header::{CONTENT_ENCODING, CONTENT_LENGTH, HeaderName};
use actix_web::web::Payload;
use futures_util::StreamExt;
use serde_json::{Map, Value};
use trimtab::{Error, Result, Store};
use trimtab_schemas::check::{cut, quoted};
use trimtab_schemas::input::{self, Input};

use super::State;
use super::problem::Problem;

/// Twice the largest record, which leaves room for white space and escapes.
const BODY_BYTES_MAX: usize = 2 * 1024 * 1024;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);

/// Query parameters that are not text.
const NUMBERS: [&str; 2] = ["limit", "index"];
const FLAGS: [&str; 4] = ["stale", "snapshot", "dry_run", "forget"];

pub(super) struct Call {
    pub(super) state: Arc<State>,
    pub(super) request: HttpRequest,
    payload: Payload,
    pub(super) body_bytes_max: usize,
}

impl Call {
    pub(super) fn new(state: Arc<State>, request: HttpRequest, payload: Payload) -> Self {
        Self { state, request, payload, body_bytes_max: BODY_BYTES_MAX }
    }

    pub(super) fn store(&self) -> &Store {
        &self.state.store
    }

    /// A segment of the path, by its name in the route. The store validates it.
    pub(super) fn segment(&self, name: &str) -> &str {
        self.request.match_info().get(name).unwrap_or_default()
    }

    /// The namespace and name in the path.
    pub(super) fn named(&self) -> (&str, &str) {
        (self.segment("namespace"), self.segment("name"))
    }

    pub(super) fn index(&self) -> Result<u32> {
        let text = self.segment("index");
        text.parse().map_err(|_| {
            Error::invalid("index", format!("must be a whole number from 0 to {}, not {}", u32::MAX, quoted(text)))
        })
    }

    pub(super) fn header(&self, name: HeaderName) -> Option<String> {
        let values: Vec<_> =
            self.request.headers().get_all(name).map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        (!values.is_empty()).then(|| values.join(","))
    }

    /// The query, refusing what it does not know. An empty value counts as absent, but a bare flag is on.
    pub(super) fn query<T: Input>(&self) -> Result<T> {
        let pairs: Vec<(String, String)> = serde_urlencoded::from_str(self.request.query_string())
            .map_err(|error| Error::invalid("query", error.to_string()))?;
        let mut fields = Map::new();
        for (name, text) in pairs {
            let value = match text.as_str() {
                "" | "1" | "true" if FLAGS.contains(&name.as_str()) => Value::Bool(true),
                "0" | "false" if FLAGS.contains(&name.as_str()) => Value::Bool(false),
                "" => Value::Null,
                digits if NUMBERS.contains(&name.as_str()) => digits.parse::<i64>().map_or(text.into(), Value::from),
                _ => Value::String(text),
            };
            if fields.insert(name.clone(), value).is_some() {
                return Err(Error::invalid(cut(&name, 128), "is given twice"));
            }
        }
        input::decode(Value::Object(fields))
    }

    /// The body as JSON, whatever its content type. An empty one is an empty object.
    pub(super) async fn json(&mut self) -> Result<Value, Problem> {
        let limit = self.body_bytes_max;
        let too_large = || {
            Problem::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                Error::invalid("body", format!("must be at most {limit} bytes")),
            )
        };
        if self.header(CONTENT_LENGTH).and_then(|length| length.parse::<u64>().ok()) > Some(limit as u64) {
            return Err(too_large());
        }
        if self.header(CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(Problem::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                Error::invalid("body", "must not be compressed"),
            ));
        }
        let mut body = Vec::new();
        let read = async {
            while let Some(chunk) = self.payload.next().await {
                body.extend_from_slice(
                    &chunk.map_err(|error| Error::invalid("body", format!("was cut short: {error}")))?,
                );
                if body.len() > limit {
                    return Err(too_large());
                }
            }
            Ok(())
        };
        tokio::time::timeout(BODY_TIMEOUT, read).await.map_err(|_| {
            Problem::new(
                StatusCode::REQUEST_TIMEOUT,
                Error::invalid("body", format!("must arrive within {BODY_TIMEOUT:?}")),
            )
        })??;
        Ok(if body.is_empty() { Value::Object(Map::new()) } else { input::parse(&body)? })
    }

    /// The body as a record whose ids come from the path. The body may repeat them.
    pub(super) async fn record<T: Input>(&mut self) -> Result<T, Problem> {
        let request = self.request.clone();
        self.record_with(&request.match_info().iter().map(|(name, _)| name).collect::<Vec<_>>()).await
    }

    /// The same, where only some of the path's segments are the record's.
    pub(super) async fn record_with<T: Input>(&mut self, ids: &[&str]) -> Result<T, Problem> {
        let mut body = self.json().await?;
        for &id in ids {
            let in_path = self.segment(id);
            if let Some(fields) = body.as_object_mut()
                && fields
                    .insert(id.to_owned(), in_path.into())
                    .is_some_and(|given| !given.is_null() && given != in_path)
            {
                return Err(Error::invalid(id, format!("must be {}, as in the path", quoted(in_path))).into());
            }
        }
        Ok(input::decode(body)?)
    }

    /// A body that takes nothing from the path.
    pub(super) async fn body<T: Input>(&mut self) -> Result<T, Problem> {
        self.record_with(&[]).await
    }
}
