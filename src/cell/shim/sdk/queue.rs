//! The one queue of a game server's calls. A call is on disk before it is acknowledged, and stays until the store has it.

use std::time::SystemTime;

use hyper::StatusCode;
use trimtab_schemas::check::{Validate, json_bytes};

use super::routes::{Refusal, bad};
use crate::cell::shim::Shim;
use crate::cell::stage::Stage;
use crate::{SdkAction, SdkCall, Timestamp};

/// All that waits goes to the store in one report, so that no state in between is ever seen.
const QUEUE_BYTES_MAX: usize = 512 * 1024;

/// Refuses a change that the store would refuse, given the calls before it.
fn must_fit(shim: &Shim, waiting: &[SdkCall], call: &SdkCall) -> crate::Result<()> {
    call.validate()?;
    let Some(server) = shim.directive.borrow().server.clone() else { return Ok(()) };
    match &call.action {
        SdkAction::ReserveMs(_) if waiting.iter().all(|call| call.action != SdkAction::Release) => {
            server.must_be_unmatched()
        }
        SdkAction::Update(_) => {
            let mut server = (*server).clone();
            waiting.iter().chain([call]).try_for_each(|call| match &call.action {
                SdkAction::Update(update) => update.apply_to(&mut server, Timestamp::default()),
                _ => Ok(()),
            })
        }
        _ => Ok(()),
    }
}

pub(super) fn submit(shim: &Shim, action: SdkAction) -> Result<(), Refusal> {
    let sets_state = !matches!(action, SdkAction::Update(_));
    if sets_state && shim.is_ending() {
        return Err(bad("the server is shutting down"));
    }
    let call = {
        let waiting = &shim.status.borrow().calls;
        let call = SdkCall::new(shim.last_call.get() + 1, action);
        if waiting.len() >= SdkCall::BATCH_MAX || json_bytes(&(waiting, &call)) > QUEUE_BYTES_MAX {
            return Err((StatusCode::TOO_MANY_REQUESTS, "too many calls are waiting for the daemon".to_owned()));
        }
        must_fit(shim, waiting, &call).map_err(bad)?;
        // If the folder was deleted, saving this call alone could let it land without those before it.
        let unsaved = |error| (StatusCode::SERVICE_UNAVAILABLE, format!("the call cannot be saved: {error}"));
        waiting.iter().chain([&call]).try_for_each(|call| shim.launch.save_call(call)).map_err(unsaved)?;
        call
    };
    shim.last_call.set(call.number);
    // One change, so that a first `/reserve` reaches the store together with the readiness that it implies.
    shim.status.send_modify(|status| {
        status.calls.push(call);
        if sets_state {
            status.stage.advance(Stage::Ready);
        }
    });
    Ok(())
}

/// The number before a shim's first call. An instance that has a keeper may have had another shim, whose numbers were lower.
pub(in crate::cell::shim) fn first_number(has_keeper: bool) -> u64 {
    if has_keeper { Timestamp::from(SystemTime::now()).unix_nanos() / 1_000 } else { 0 }
}
