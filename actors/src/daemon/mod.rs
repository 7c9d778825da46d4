//! The work that one process does for all: converging, placing, sweeping and compacting.

mod agenda;
mod converger;
pub(crate) mod election;
mod housekeeping;
mod reconciler;

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use crate::core::Core;
use crate::game_server::ServerFamily;
use crate::object::{self, ObjectFamily};
use crate::traffic::{self, RolloutFamily};
use crate::unit::UnitFamily;

/// How many event streams a leader follows itself, apart from that of placement.
pub(crate) const STREAMS: usize = 6 + cfg!(feature = "lua") as usize;
/// Deadlines go by the store's clock, which may jump, so a long wait is taken in steps.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// Runs until the store starts to close, and resigns before it returns.
pub(crate) async fn run(core: Core) {
    // With a backend to itself a process needs nobody's leave to keep house.
    let alone = core.backend.traits().exclusive;
    let lead = async |term: election::Term| -> Infallible {
        tokio::select! {
            never = converger::run(&core, &term) => never,
            never = crate::placement::run(&core, &term), if core.settings.place => never,
            never = reconciler::run::<ServerFamily>(&core, &term) => never,
            never = reconciler::run::<UnitFamily>(&core, &term) => never,
            never = reconciler::run::<ObjectFamily>(&core, &term) => never,
            never = object::follow_scripts(&core, &term) => never,
            never = reconciler::run::<RolloutFamily>(&core, &term) => never,
            never = traffic::drive_routers(&core, &term) => never,
            never = housekeeping::run(&core, Some(&term)), if !alone => never,
        }
    };
    let stand = async {
        if core.settings.converge { election::run(&core, lead).await } else { core.closing.cancelled().await }
    };
    let keep_house = async { if alone { housekeeping::run(&core, None).await } else { pending().await } };
    tokio::select! {
        () = stand => {}
        never = keep_house => match never {},
    }
}
