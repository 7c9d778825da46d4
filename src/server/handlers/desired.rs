//! Desired LRPs, with `ETag` and conditional requests.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::http::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use trimtab::{Applied, DesiredLrp, Effect, Error, ErrorCode, Result};
use trimtab_schemas::input;

use super::{Reply, ok};
use crate::server::bodies::Scale;
use crate::server::call::Call;
use crate::server::problem::Problem;

const GUID: &str = "process_guid";
/// Says whether a write created, changed or left the record.
const EFFECT: &str = "trimtab-effect";
/// How often `If-Match: *`, which any version meets, is tried against other writers.
const ATTEMPTS_MAX: usize = 8;

fn etag(lrp: &DesiredLrp) -> String {
    format!("\"{}\"", lrp.tag.unwrap_or_default())
}

/// Whether a conditional header's list covers the record.
fn covers(header: &str, lrp: &DesiredLrp) -> bool {
    header.split(',').map(str::trim).any(|tag| tag == "*" || tag == etag(lrp))
}

fn applied(Applied { record, effect, .. }: Applied<DesiredLrp>) -> Reply {
    let status = if effect == Effect::Created { StatusCode::CREATED } else { StatusCode::OK };
    Ok(HttpResponse::build(status)
        .insert_header((ETAG, etag(&record)))
        .insert_header((EFFECT, effect.as_str()))
        .json(record))
}

/// What a request's headers demand of the stored record.
enum Condition {
    None,
    Absent,
    Matches(String),
}

impl Condition {
    fn of(call: &Call) -> Result<Self> {
        match (call.header(IF_MATCH), call.header(IF_NONE_MATCH)) {
            (None, None) => Ok(Self::None),
            (Some(tags), None) => Ok(Self::Matches(tags)),
            (None, Some(tags)) if tags.trim() == "*" && call.request.method() == "PUT" => Ok(Self::Absent),
            _ => Err(Error::invalid("If-None-Match", "must be *, on a PUT, and without If-Match")),
        }
    }
}

fn failed_precondition(error: Error) -> Problem {
    match error.code() {
        ErrorCode::Conflict | ErrorCode::AlreadyExists | ErrorCode::NotFound => {
            Problem::new(StatusCode::PRECONDITION_FAILED, error)
        }
        _ => error.into(),
    }
}

/// Swaps the stored record for what `change` makes of it, if `tags` covers it.
async fn swap(
    call: &Call,
    tags: &str,
    change: impl Fn(&DesiredLrp) -> Option<DesiredLrp>,
) -> Result<Option<Applied<DesiredLrp>>, Problem> {
    let lrps = call.store().lrps();
    for _ in 0..ATTEMPTS_MAX {
        let stored = lrps.get_desired_lrp(call.segment(GUID)).await.map_err(failed_precondition)?;
        if !covers(tags, &stored) {
            let cause = format!("the desired LRP {} has the ETag {} now", stored.process_guid, etag(&stored));
            return Err(failed_precondition(Error::new(ErrorCode::Conflict, cause)));
        }
        let after = change(&stored);
        after.iter().try_for_each(|after| stored.must_keep_domain(after))?;
        match lrps.change_desired_lrp(Some(&stored), after.as_ref()).await {
            Err(error) if error.code() == ErrorCode::Conflict => {}
            result => return result.map_err(failed_precondition),
        }
    }
    Err(Error::new(ErrorCode::Conflict, "other writers kept changing the record; try again").into())
}

fn written(result: Option<Applied<DesiredLrp>>) -> Reply {
    result.map_or_else(|| removed(true), applied)
}

fn removed(existed: bool) -> Reply {
    let effect = if existed { Effect::Changed } else { Effect::Unchanged };
    Ok(HttpResponse::NoContent().insert_header((EFFECT, effect.as_str())).finish())
}

pub(in crate::server) async fn list(call: Call) -> Reply {
    ok(call.store().lrps().get_all_desired_lrps(&call.query()?).await?)
}

pub(in crate::server) async fn get(call: Call) -> Reply {
    let lrp = call.store().lrps().get_desired_lrp(call.segment(GUID)).await?;
    if call.header(IF_NONE_MATCH).is_some_and(|tags| covers(&tags.replace("W/", ""), &lrp)) {
        return Ok(HttpResponse::NotModified().insert_header((ETAG, etag(&lrp))).finish());
    }
    Ok(HttpResponse::Ok().insert_header((ETAG, etag(&lrp))).json(lrp))
}

pub(in crate::server) async fn put(mut call: Call) -> Reply {
    let lrp: DesiredLrp = call.record(GUID).await?;
    let lrps = call.store().lrps();
    match Condition::of(&call)? {
        Condition::None => applied(lrps.desire_lrp(&lrp).await?),
        Condition::Absent => written(lrps.change_desired_lrp(None, Some(&lrp)).await.map_err(failed_precondition)?),
        Condition::Matches(tags) => written(swap(&call, &tags, |_| Some(lrp.clone())).await?),
    }
}

pub(in crate::server) async fn delete(call: Call) -> Reply {
    match Condition::of(&call)? {
        Condition::Matches(tags) => written(swap(&call, &tags, |_| None).await?),
        _ => removed(call.store().lrps().remove_desired_lrp(call.segment(GUID)).await?),
    }
}

pub(in crate::server) async fn scale(mut call: Call) -> Reply {
    let Scale { instances } = input::decode(call.json().await?)?;
    match Condition::of(&call)? {
        Condition::Matches(tags) => {
            written(swap(&call, &tags, |stored| Some(stored.clone().instances(instances))).await?)
        }
        _ => applied(call.store().lrps().scale_lrp(call.segment(GUID), instances).await?),
    }
}

pub(in crate::server) async fn instances(call: Call) -> Reply {
    ok(call.store().lrps().instance_status(call.segment(GUID)).await?)
}
