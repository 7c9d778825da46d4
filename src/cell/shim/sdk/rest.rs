//! The SDK over REST.

use std::convert::Infallible;

use futures_util::StreamExt;
use http_body_util::StreamBody;
use hyper::Request;
use hyper::body::{Bytes, Frame, Incoming};
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::sync::Notify;
use tonic::Status;
use trimtab_schemas::check::quoted;
use trimtab_schemas::input;

use super::queue::ahead;
use super::shapes::views;
use super::{calls, no_player_tracking, tallies, whole_body};
use crate::SdkAction;
use crate::agones::wire::sdk::Empty;
use crate::agones::wire::{Form, Response, beta};
use crate::cell::shim::Shim;

const FORM: Form = Form::Rest;
pub(super) const WATCH_PATH: &str = "/watch/gameserver";

fn unknown() -> Status {
    Status::not_found("there is no such call")
}

/// `watching` is told when the reply is one that never ends.
pub(super) async fn route(shim: &Shim, request: Request<Incoming>, watching: &Notify) -> Result<Response, Status> {
    let (head, body) = request.into_parts();
    let (method, body) = (head.method.as_str(), whole_body(body).await?);
    match (method, head.uri.path()) {
        ("GET", "/gameserver") => return Ok(FORM.reply(calls::server(shim).await?)),
        ("GET", WATCH_PATH) => {
            watching.notify_one();
            let line = |view| Ok::<_, Infallible>(Frame::data(format!("{}\n", json!({"result": view})).into()));
            return Ok(FORM.respond(StreamBody::new(views(shim).map(line))));
        }
        ("POST", "/health") => shim.pings.notify_one(),
        ("POST", "/shutdown") => calls::shutdown(shim),
        ("POST", "/ready") => calls::ready(shim).await?,
        ("POST", "/allocate") => calls::allocate(shim).await?,
        ("POST", "/reserve") => calls::reserve(shim, FORM.read(body).await?).await?,
        ("PUT", path @ ("/metadata/label" | "/metadata/annotation")) => {
            calls::set_metadata(shim, FORM, path.ends_with("label"), FORM.read(body).await?).await?
        }
        ("POST", "/trimtab/release") => release(shim, &body).await?,
        (_, path) if path.starts_with("/alpha/") => return Err(no_player_tracking()),
        (_, path) => {
            let path = percent_decode_str(path.strip_prefix("/v1beta1/").ok_or_else(unknown)?).decode_utf8_lossy();
            return beta(shim, method, path.split_once('/').ok_or_else(unknown)?, head.uri.query(), body).await;
        }
    }
    Ok(FORM.reply(Empty {}))
}

/// Ends one session of several.
async fn release(shim: &Shim, body: &[u8]) -> Result<(), Status> {
    let key = input::parse(body).ok().and_then(|fields| Some(fields["request_key"].as_str()?.to_owned()));
    let key = key.ok_or_else(|| Status::invalid_argument("request_key: is required, as text"))?;
    if !ahead(shim).is_some_and(|server| server.status.request_keys.contains(&key)) {
        return Err(Status::not_found(format!("the key {} does not hold this server", quoted(&key))));
    }
    calls::act(shim, SdkAction::ReleaseKey(key)).await
}

/// The fields that the query names, or else those that the body has.
fn mask_of(query: Option<&str>, body: &[u8]) -> beta::FieldMask {
    let mut pairs = url::form_urlencoded::parse(query.unwrap_or_default().as_bytes());
    let paths = match pairs.find(|(name, _)| name == "update_mask" || name == "updateMask") {
        Some((_, paths)) => paths.split(',').map(str::to_owned).collect(),
        None => input::parse(body).iter().filter_map(|it| it.as_object()).flat_map(|it| it.keys().cloned()).collect(),
    };
    beta::FieldMask { paths }
}

async fn beta(
    shim: &Shim,
    method: &str,
    (collection, rest): (&str, &str),
    query: Option<&str>,
    body: Bytes,
) -> Result<Response, Status> {
    let (name, verb) = rest.split_once(':').unwrap_or((rest, ""));
    let name = name.to_owned();
    Ok(match (method, collection, verb) {
        ("GET", "counters", "") => FORM.reply(tallies::get_counter(shim, name).await?),
        ("PATCH", "counters", "") => {
            let update = beta::CounterUpdate { name, ..FORM.read(body).await? };
            FORM.reply(tallies::update_counter(shim, Some(update)).await?)
        }
        ("GET", "lists", "") => FORM.reply(tallies::get_list(shim, name).await?),
        ("PATCH", "lists", "") => {
            let update_mask = Some(mask_of(query, &body)).filter(|mask| !mask.paths.is_empty());
            let list = Some(beta::List { name, ..FORM.read(body).await? });
            FORM.reply(tallies::update_list(shim, beta::UpdateListRequest { list, update_mask }).await?)
        }
        ("POST", "lists", "addValue") => {
            FORM.reply(tallies::add_value(shim, beta::ListValue { name, ..FORM.read(body).await? }).await?)
        }
        ("POST", "lists", "removeValue") => {
            FORM.reply(tallies::remove_value(shim, beta::ListValue { name, ..FORM.read(body).await? }).await?)
        }
        _ => return Err(unknown()),
    })
}
