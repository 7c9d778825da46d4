//! An admitted request: its path, query and body.

use std::sync::Arc;

use hyper::header::HeaderName;
use hyper::http::request::Parts;
use serde_json::{Map, Value};
use tokio::sync::OwnedSemaphorePermit;
use trimtab_schemas::check::{cut, quoted};
use trimtab_schemas::input::{self, Input};

use super::State;
use super::router::Segments;
use super::tokens::Caller;
use crate::{Error, Result, Store};

/// Query parameters that are not text.
const NUMBERS: [&str; 4] = ["limit", "index", "tail", "since"];
const FLAGS: [&str; 6] = ["follow", "lrps_only", "stale", "snapshot", "dry_run", "forget"];

pub(super) struct Call {
    pub(super) state: Arc<State>,
    pub(super) caller: Caller,
    /// For a cell, the store as that cell may use it.
    pub(super) own_store: Option<Store>,
    pub(super) request: Parts,
    pub(super) segments: Segments,
    pub(super) body: Vec<u8>,
    pub(super) permit: OwnedSemaphorePermit,
}

pub(super) fn header(request: &Parts, name: HeaderName) -> Option<String> {
    let values: Vec<_> =
        request.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
    (!values.is_empty()).then(|| values.join(","))
}

impl Call {
    pub(super) fn store(&self) -> &Store {
        self.own_store.as_ref().unwrap_or(&self.state.store)
    }

    /// A segment of the path, by its name in the route. The store validates it.
    pub(super) fn segment(&self, name: &str) -> &str {
        self.segments.iter().find(|(known, _)| *known == name).map_or("", |(_, text)| text)
    }

    /// The namespace and name in the path.
    pub(super) fn named(&self) -> (&str, &str) {
        (self.segment("namespace"), self.segment("name"))
    }

    pub(super) fn index(&self) -> Result<u32> {
        self.number("index")
    }

    pub(super) fn number(&self, name: &str) -> Result<u32> {
        let text = self.segment(name);
        text.parse().map_err(|_| {
            Error::invalid(name, format!("must be a whole number from 0 to {}, not {}", u32::MAX, quoted(text)))
        })
    }

    pub(super) fn header(&self, name: HeaderName) -> Option<String> {
        header(&self.request, name)
    }

    /// The query, refusing what it does not know. An empty value counts as absent, but a bare flag is on.
    pub(super) fn query<T: Input>(&self) -> Result<T> {
        let pairs: Vec<(String, String)> = serde_urlencoded::from_str(self.request.uri.query().unwrap_or_default())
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
    pub(super) fn json(&self) -> Result<Value> {
        if self.body.is_empty() { Ok(Value::Object(Map::new())) } else { input::parse(&self.body) }
    }

    /// The body as a record whose ids come from the path. The body may repeat them.
    pub(super) fn record<T: Input>(&self) -> Result<T> {
        self.record_with(&self.segments.iter().map(|(name, _)| *name).collect::<Vec<_>>())
    }

    /// The same, where only some of the path's segments are the record's.
    pub(super) fn record_with<T: Input>(&self, ids: &[&str]) -> Result<T> {
        let mut body = self.json()?;
        for &id in ids {
            let in_path = self.segment(id);
            if let Some(fields) = body.as_object_mut()
                && fields
                    .insert(id.to_owned(), in_path.into())
                    .is_some_and(|given| !given.is_null() && given != in_path)
            {
                return Err(Error::invalid(id, format!("must be {}, as in the path", quoted(in_path))));
            }
        }
        input::decode(body)
    }

    /// A body that takes nothing from the path.
    pub(super) fn body<T: Input>(&self) -> Result<T> {
        self.record_with(&[])
    }
}
