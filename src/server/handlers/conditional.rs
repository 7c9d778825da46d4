//! `ETag`, conditional requests, and the replies that say what a write did.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use serde::Serialize;
use trimtab::{
    Applied, DesiredLrp, Effect, Error, ErrorCode, GameServer, Group, Interpreter, Member, Object, PortRange,
    Precondition, Result, Rollout, Route, Tag,
};

use super::Reply;
use crate::server::call::Call;
use crate::server::problem::Problem;

/// Says whether a write created, changed or left the record.
const EFFECT: &str = "trimtab-effect";
/// How often `If-Match: *`, which any version meets, is tried against other writers.
const ATTEMPTS_MAX: usize = 8;

/// A record that may have a version.
pub(super) trait Tagged: Serialize {
    fn tag(&self) -> Option<Tag> {
        None
    }

    fn etag(&self) -> Option<String> {
        self.tag().map(|tag| format!("\"{tag}\""))
    }

    /// Whether a conditional header's list covers the record.
    fn is_covered_by(&self, header: &str) -> bool {
        header.split(',').map(str::trim).any(|tag| tag == "*" || Some(tag) == self.etag().as_deref())
    }

    fn reply(&self, status: StatusCode, effect: Option<Effect>) -> Reply {
        let mut response = HttpResponse::build(status);
        self.etag().map(|etag| response.insert_header((ETAG, etag)));
        effect.map(|effect| response.insert_header((EFFECT, effect.as_str())));
        Ok(if status == StatusCode::NOT_MODIFIED { response.finish() } else { response.json(self) })
    }
}

macro_rules! tagged {
    ($($type:ty),+) => {$(
        impl Tagged for $type {
            fn tag(&self) -> Option<Tag> {
                self.tag
            }
        }
    )+};
}

tagged!(DesiredLrp, GameServer, Interpreter, Object, Rollout, Route);

impl Tagged for PortRange {}
impl Tagged for Group {}
impl Tagged for Member {}

/// The reply to a `GET`.
pub(super) fn current(call: &Call, record: &impl Tagged) -> Reply {
    let known = call.header(IF_NONE_MATCH).is_some_and(|tags| record.is_covered_by(&tags.replace("W/", "")));
    record.reply(if known { StatusCode::NOT_MODIFIED } else { StatusCode::OK }, None)
}

pub(super) fn applied(Applied { record, effect, .. }: Applied<impl Tagged>) -> Reply {
    record.reply(if effect == Effect::Created { StatusCode::CREATED } else { StatusCode::OK }, Some(effect))
}

pub(super) fn removed(existed: bool) -> Reply {
    let effect = if existed { Effect::Changed } else { Effect::Unchanged };
    Ok(HttpResponse::NoContent().insert_header((EFFECT, effect.as_str())).finish())
}

/// What a request's headers demand of the stored record.
pub(super) enum Condition {
    None,
    Absent,
    Matches(String),
}

impl Condition {
    pub(super) fn of(call: &Call) -> Result<Self> {
        match (call.header(IF_MATCH), call.header(IF_NONE_MATCH)) {
            (None, None) => Ok(Self::None),
            (Some(tags), None) => Ok(Self::Matches(tags)),
            (None, Some(tags)) if tags.trim() == "*" && call.request.method() == "PUT" => Ok(Self::Absent),
            _ => Err(Error::invalid("If-None-Match", "must be *, on a PUT, and without If-Match")),
        }
    }
}

pub(super) fn failed_precondition(error: Error) -> Problem {
    match error.code() {
        ErrorCode::Conflict | ErrorCode::AlreadyExists | ErrorCode::NotFound => {
            Problem::new(StatusCode::PRECONDITION_FAILED, error)
        }
        _ => error.into(),
    }
}

/// Reads a record and, if `tags` covers it, writes over that very version.
///
/// `write` gives the result of its compare-and-swap, or else why it will not try one.
pub(super) async fn swap<R: Tagged, T>(
    tags: &str,
    read: impl AsyncFn() -> Result<R>,
    write: impl AsyncFn(R) -> Result<Result<T>>,
) -> Result<T, Problem> {
    for _ in 0..ATTEMPTS_MAX {
        let stored = read().await.map_err(failed_precondition)?;
        if !stored.is_covered_by(tags) {
            let cause = format!("the record has the ETag {} now", stored.etag().unwrap_or_default());
            return Err(failed_precondition(Error::new(ErrorCode::Conflict, cause)));
        }
        match write(stored).await? {
            Err(error) if error.code() == ErrorCode::Conflict => {}
            result => return result.map_err(failed_precondition),
        }
    }
    Err(Error::new(ErrorCode::Conflict, "other writers kept changing the record; try again").into())
}

/// Makes a write under the request's condition, for the records whose calls take one.
pub(super) async fn guarded<R: Tagged, T>(
    call: &Call,
    read: impl AsyncFn() -> Result<R>,
    write: impl AsyncFn(Precondition) -> Result<T>,
) -> Result<T, Problem> {
    match Condition::of(call)? {
        Condition::None => Ok(write(Precondition::None).await?),
        Condition::Absent => write(Precondition::Absent).await.map_err(failed_precondition),
        Condition::Matches(tags) => {
            swap(&tags, read, async |stored| Ok(write(Precondition::Tag(stored.tag().unwrap_or_default())).await)).await
        }
    }
}
