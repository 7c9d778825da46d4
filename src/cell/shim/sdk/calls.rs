//! The SDK's stable calls, whichever way they come.

use std::pin::pin;

use futures_util::StreamExt;
use tonic::Status;
use trimtab_schemas::check::{TTL_MS_MAX, Validate, quoted};

use super::queue::{submit, until_delivered, until_room};
use super::shapes::views;
use crate::agones::wire::{Form, sdk as wire, status_of};
use crate::cell::shim::Shim;
use crate::{EndCause, Ending, SdkAction, ServerUpdate};

/// Agones puts this before every key that a game server sets, and matchmakers' selectors expect it.
const KEY_PREFIX: &str = "agones.dev/sdk-";
const NAME_BYTES_MAX: usize = 63;

pub(super) async fn act(shim: &Shim, action: SdkAction) -> Result<(), Status> {
    until_room(shim).await;
    submit(shim, [action])
}

pub(super) async fn allocate(shim: &Shim) -> Result<(), Status> {
    act(shim, SdkAction::Allocate).await?;
    until_delivered(shim).await;
    Ok(())
}

/// The first call only starts its life. Treated as the end of a match, it could undo its first allocation.
pub(super) async fn ready(shim: &Shim) -> Result<(), Status> {
    until_room(shim).await;
    submit(shim, [if shim.is_ready() || shim.launch.has_keeper { SdkAction::Release } else { SdkAction::Ready }])
}

pub(super) fn shutdown(shim: &Shim) {
    shim.condemn(match shim.cause_of_clean_end() {
        EndCause::Finished => Ending::new(EndCause::Finished, "shut down"),
        cause => Ending::new(cause, "asked to shut down before it was ready"),
    });
}

/// It ends a match that the game has been shown. One that a matchmaker begins before the call lands is kept.
pub(super) async fn reserve(shim: &Shim, wire::Duration { seconds }: wire::Duration) -> Result<(), Status> {
    let (seconds, most) = (seconds.max(0).unsigned_abs(), TTL_MS_MAX / 1_000);
    if seconds > most {
        return Err(Status::invalid_argument(format!("seconds: must be at most {most}")));
    }
    let is_matched = shim.directive.borrow().server.as_ref().is_some_and(|server| server.must_be_unmatched().is_err());
    let is_released = shim.status.borrow().calls.iter().any(|call| call.action == SdkAction::Release);
    until_room(shim).await;
    let release = (is_matched && !is_released).then_some(SdkAction::Release);
    submit(shim, release.into_iter().chain([SdkAction::ReserveMs(seconds * 1_000)]))?;
    until_delivered(shim).await;
    Ok(())
}

pub(super) async fn server(shim: &Shim) -> Result<wire::GameServer, Status> {
    pin!(views(shim)).next().await.ok_or_else(|| Status::unavailable("the shim is ending"))
}

/// Kubernetes's rule for a label's value, and for the part of a key after its prefix.
fn must_be_a_name(field: &str, text: &str) -> Result<(), Status> {
    let is_inner = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let has_plain_ends = text.trim_matches(|c: char| !c.is_ascii_alphanumeric()) == text;
    if text.len() <= NAME_BYTES_MAX && text.bytes().all(is_inner) && has_plain_ends {
        return Ok(());
    }
    let rule = "letters, digits, '-', '_' or '.', with a letter or a digit at each end";
    Err(Status::invalid_argument(format!("{field}: {} is not up to {NAME_BYTES_MAX} {rule}", quoted(text))))
}

/// Games that use REST have always been held only to the store's own, looser rules.
pub(super) async fn set_metadata(shim: &Shim, form: Form, is_label: bool, given: wire::KeyValue) -> Result<(), Status> {
    if given.key.is_empty() {
        return Err(Status::invalid_argument("key: is required"));
    } else if form == Form::Grpc {
        must_be_a_name("key", &format!("sdk-{}", given.key))?;
        must_be_a_name("value", if is_label { &given.value } else { "" })?;
    }
    let (update, key, value) = (ServerUpdate::new(), format!("{KEY_PREFIX}{}", given.key), &*given.value);
    let update = if is_label { update.label(key, value) } else { update.annotation(key, value) };
    update.validate().map_err(status_of)?;
    act(shim, SdkAction::Update(Box::new(update))).await
}
