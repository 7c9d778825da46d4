//! The one queue of a game server's calls. A call is on disk before it is acknowledged, and stays until the store has it.

use std::time::{Duration, SystemTime};

use tokio::time::timeout;
use tonic::Status;
use trimtab_schemas::check::{Validate, json_bytes};

use crate::agones::wire::status_of;
use crate::cell::shim::Shim;
use crate::cell::stage::Stage;
use crate::{GameServer, SdkAction, SdkCall, Timestamp};

/// All that waits goes to the store in one report, so that no state in between is ever seen.
const QUEUE_BYTES_MAX: usize = 512 * 1024;
/// A game can call faster than the store writes, so a call waits this long for room before it is refused.
const ROOM_WAIT: Duration = Duration::from_secs(2);
const DELIVERY_WAIT: Duration = Duration::from_millis(500);

/// The server as the calls that wait will leave its labels, annotations, counters and lists.
pub(super) fn ahead(shim: &Shim) -> Option<GameServer> {
    let mut server = (*shim.directive.borrow().server.clone()?).clone();
    let done = server.status.last_call;
    for call in shim.status.borrow().calls.iter().filter(|call| call.number > done) {
        match &call.action {
            SdkAction::Update(update) => drop(update.apply_to(&mut server, Timestamp::default())),
            SdkAction::Tally(actions) => drop(actions.apply_to(&mut server.status)),
            _ => {}
        }
    }
    Some(server)
}

/// Call this before looking at the server, since nothing may come between that look and [`submit`].
pub(super) async fn until_room(shim: &Shim) {
    let mut status = shim.status.subscribe();
    // `submit` refuses the call if there is still none.
    let _ = timeout(ROOM_WAIT, status.wait_for(|status| status.calls.len() < SdkCall::BATCH_MAX)).await;
}

/// Waits a moment for the store to take all that is queued, so that a game which has taken itself off the market is not
/// told so while a matchmaker could still get it.
pub(super) async fn until_delivered(shim: &Shim) {
    let (mut directive, last) = (shim.directive.subscribe(), shim.last_call.get());
    // The calls take effect all the same.
    let _ = timeout(DELIVERY_WAIT, directive.wait_for(|directive| directive.delivered >= last)).await;
}

/// Queues these together, or none of them. A change that the store would refuse is refused here.
pub(super) fn submit(shim: &Shim, actions: impl IntoIterator<Item = SdkAction>) -> Result<(), Status> {
    let calls = Vec::from_iter((shim.last_call.get() + 1..).zip(actions).map(|(number, it)| SdkCall::new(number, it)));
    let sets_state = |call: &SdkCall| {
        matches!(call.action, SdkAction::Ready | SdkAction::Release | SdkAction::Allocate | SdkAction::ReserveMs(_))
    };
    let sets_state = calls.iter().any(sets_state);
    if sets_state && shim.is_ending() {
        return Err(Status::invalid_argument("the server is shutting down"));
    }
    for call in &calls {
        call.validate().map_err(status_of)?;
        if let SdkAction::Update(update) = &call.action
            && let Some(mut server) = ahead(shim)
        {
            update.apply_to(&mut server, Timestamp::default()).map_err(status_of)?;
        }
    }
    {
        let waiting = &shim.status.borrow().calls;
        if waiting.len() + calls.len() > SdkCall::BATCH_MAX || json_bytes(&(waiting, &calls)) > QUEUE_BYTES_MAX {
            return Err(Status::resource_exhausted("too many calls are waiting for the daemon"));
        }
        // If the folder was deleted, saving these alone could let them land without those before them.
        if let Err(error) = waiting.iter().chain(&calls).try_for_each(|call| shim.launch.save_call(call)) {
            calls.iter().for_each(|call| shim.launch.forget_call(call));
            return Err(Status::unavailable(format!("the call cannot be saved: {error}")));
        }
    }
    shim.last_call.update(|last| last + calls.len() as u64);
    // One change, so that a first `/reserve` reaches the store together with the readiness that it implies.
    shim.status.send_modify(|status| {
        status.calls.extend(calls);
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
