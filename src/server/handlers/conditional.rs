//! `ETag`, conditional requests, and the replies that say what a write did.

use hyper::StatusCode;
use hyper::header::{ETAG, HeaderName, IF_MATCH, IF_NONE_MATCH};
use trimtab_schemas::Tagged;

use super::Reply;
use crate::server::call::Call;
use crate::server::problem::Problem;
use crate::server::response::{self, Body, Build, JSON};
use crate::{Applied, Effect, Error, ErrorCode, Precondition, Result, Tag};

/// Says whether a write created, changed or left the record.
const EFFECT: HeaderName = HeaderName::from_static("trimtab-effect");
/// How often `If-Match: *`, which any version meets, is tried against other writers.
const ATTEMPTS_MAX: usize = 8;

fn etag(record: &impl Tagged) -> Option<String> {
    record.tag().map(Tag::etag)
}

/// Whether a conditional header's list covers the record.
fn covers(header: &str, record: &impl Tagged) -> bool {
    header.split(',').map(str::trim).any(|tag| tag == "*" || Some(tag) == etag(record).as_deref())
}

fn reply(record: &impl Tagged, status: StatusCode, effect: Option<Effect>) -> Reply {
    let response = match status {
        StatusCode::NOT_MODIFIED => response::empty(status),
        _ => response::of(JSON, Body::json(record)).having_status(status),
    };
    let response = response.with_text(ETAG, etag(record));
    Ok(effect.into_iter().fold(response, |response, effect| response.with(EFFECT, effect.as_str())))
}

/// The reply to a `GET`.
pub(super) fn current(call: &Call, record: &impl Tagged) -> Reply {
    let known = call.header(IF_NONE_MATCH).is_some_and(|tags| covers(&tags.replace("W/", ""), record));
    reply(record, if known { StatusCode::NOT_MODIFIED } else { StatusCode::OK }, None)
}

pub(super) fn applied(Applied { record, effect, .. }: Applied<impl Tagged>) -> Reply {
    reply(&record, if effect == Effect::Created { StatusCode::CREATED } else { StatusCode::OK }, Some(effect))
}

pub(super) fn removed(existed: bool) -> Reply {
    let effect = if existed { Effect::Changed } else { Effect::Unchanged };
    Ok(response::empty(StatusCode::NO_CONTENT).with(EFFECT, effect.as_str()))
}

fn failed_precondition(error: Error) -> Problem {
    match error.code() {
        ErrorCode::Conflict | ErrorCode::AlreadyExists | ErrorCode::NotFound => {
            Problem::new(StatusCode::PRECONDITION_FAILED, error)
        }
        _ => error.into(),
    }
}

/// Writes over a version that `tags` covers. With one tag it reads only to explain a refusal.
async fn swap<R: Tagged, T>(
    tags: &str,
    read: impl AsyncFn() -> Result<R>,
    write: impl AsyncFn(Precondition) -> Result<T>,
) -> Result<T, Problem> {
    let mut tried = Tag::from_etag(tags);
    for _ in 0..=ATTEMPTS_MAX {
        let mut refusal = None;
        if let Some(tag) = tried {
            match write(Precondition::Tag(tag)).await {
                Err(error) if error.code() == ErrorCode::Conflict => refusal = Some(error),
                result => return result.map_err(failed_precondition),
            }
        }
        let stored = read().await.map_err(failed_precondition)?;
        if !covers(tags, &stored) {
            let cause = format!("the record has the ETag {} now", etag(&stored).unwrap_or_default());
            return Err(failed_precondition(Error::new(ErrorCode::Conflict, cause)));
        }
        let tag = Some(stored.tag().unwrap_or_default());
        match refusal {
            // The version was right, so the change itself is what conflicts.
            Some(error) if tag == tried => return Err(error.into()),
            _ => tried = tag,
        }
    }
    Err(Error::new(ErrorCode::Conflict, "other writers kept changing the record; try again").into())
}

/// Makes a write under the request's condition.
pub(super) async fn guarded<R: Tagged, T>(
    call: &Call,
    read: impl AsyncFn() -> Result<R>,
    write: impl AsyncFn(Precondition) -> Result<T>,
) -> Result<T, Problem> {
    match (call.header(IF_MATCH), call.header(IF_NONE_MATCH)) {
        (None, None) => Ok(write(Precondition::None).await?),
        (Some(tags), None) => swap(&tags, read, write).await,
        (None, Some(tags)) if tags.trim() == "*" && call.request.method == "PUT" => {
            write(Precondition::Absent).await.map_err(failed_precondition)
        }
        _ => Err(Error::invalid("If-None-Match", "must be *, on a PUT, and without If-Match").into()),
    }
}
