//! The SDK over gRPC.

use futures_util::StreamExt;
use hyper::Request;
use hyper::body::Incoming;
use tonic::Status;

use super::shapes::views;
use super::{BODY_BYTES_MAX, calls, no_player_tracking, tallies, whole_body};
use crate::agones::wire::sdk::Empty;
use crate::agones::wire::{Form, Response, beta, grpc_messages, grpc_stream};
use crate::cell::shim::Shim;

const FORM: Form = Form::Grpc;

pub(super) async fn route(shim: &Shim, request: Request<Incoming>) -> Result<Response, Status> {
    let (head, body) = request.into_parts();
    let (service, method) = head.uri.path().rsplit_once('/').unwrap_or_default();
    match (service, method) {
        ("/agones.dev.sdk.SDK", "Health") => {
            let mut pings = grpc_messages::<Empty>(body, BODY_BYTES_MAX);
            while pings.message().await?.is_some() {
                shim.pings.notify_one();
            }
            Ok(FORM.reply(Empty {}))
        }
        ("/agones.dev.sdk.SDK", _) => stable(shim, method, whole_body(body).await?).await,
        ("/agones.dev.sdk.beta.SDK", _) => beta(shim, method, whole_body(body).await?).await,
        ("/agones.dev.sdk.alpha.SDK", _) => Err(no_player_tracking()),
        _ => Err(unknown()),
    }
}

fn unknown() -> Status {
    Status::unimplemented("there is no such call")
}

async fn stable(shim: &Shim, method: &str, body: hyper::body::Bytes) -> Result<Response, Status> {
    FORM.read::<Empty>(body.clone()).await?;
    match method {
        "GetGameServer" => return Ok(FORM.reply(calls::server(shim).await?)),
        "WatchGameServer" => return Ok(grpc_stream(views(shim).map(Ok))),
        "Ready" => calls::ready(shim).await?,
        "Allocate" => calls::allocate(shim).await?,
        "Reserve" => calls::reserve(shim, FORM.read(body).await?).await?,
        "Shutdown" => calls::shutdown(shim),
        "SetLabel" | "SetAnnotation" => {
            calls::set_metadata(shim, FORM, method == "SetLabel", FORM.read(body).await?).await?
        }
        _ => return Err(unknown()),
    }
    Ok(FORM.reply(Empty {}))
}

async fn beta(shim: &Shim, method: &str, body: hyper::body::Bytes) -> Result<Response, Status> {
    Ok(match method {
        "GetCounter" => FORM.reply(tallies::get_counter(shim, FORM.read::<beta::Named>(body).await?.name).await?),
        "UpdateCounter" => {
            let given: beta::UpdateCounterRequest = FORM.read(body).await?;
            FORM.reply(tallies::update_counter(shim, given.counter_update_request).await?)
        }
        "GetList" => FORM.reply(tallies::get_list(shim, FORM.read::<beta::Named>(body).await?.name).await?),
        "UpdateList" => FORM.reply(tallies::update_list(shim, FORM.read(body).await?).await?),
        "AddListValue" => FORM.reply(tallies::add_value(shim, FORM.read(body).await?).await?),
        "RemoveListValue" => FORM.reply(tallies::remove_value(shim, FORM.read(body).await?).await?),
        _ => return Err(unknown()),
    })
}
