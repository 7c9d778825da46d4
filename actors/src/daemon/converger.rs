//! Converges everything on a timer, and between those passes the cells and processes that change.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};
use trimtab_schemas::{Result, WatchOptions};

use super::agenda::{Agenda, TRIGGERS};
use super::election::Term;
use crate::core::{Core, shut_down};
use crate::lrp::pass::{self, Scope};

/// After a pass that failed, or lost a race for some slot.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn run(core: &Core, term: &Term) -> Infallible {
    loop {
        let Err(error) = converge(core, term).await;
        tracing::warn!(%error, "convergence was interrupted, and starts again with a full pass");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn converge(core: &Core, term: &Term) -> Result<Infallible> {
    // Subscribing first means that whatever the first pass misses arrives as an event.
    let mut events = core.watch(WatchOptions::new().kinds(TRIGGERS)).await?;
    let mut agenda = Agenda::new();
    loop {
        for scope in agenda.take_due(core.settings.clock.now()) {
            let (is_full, follows_cells) = (scope == Scope::Everything, !matches!(scope, Scope::Processes(_)));
            let outcome = pass::run(core, &Core::admit_own(), scope, Some(term)).await?;
            agenda.restarts.extend(outcome.restarts);
            if is_full {
                agenda.full_pass = Instant::now() + core.settings.timing.pass_interval;
            }
            if follows_cells && !outcome.raced.is_empty() {
                agenda.full_pass = agenda.full_pass.min(Instant::now() + RETRY_PAUSE);
            } else {
                agenda.look_after(RETRY_PAUSE, outcome.raced);
            }
        }
        let mut next = tokio::select! {
            biased;
            event = events.next() => Some(event),
            () = sleep_until(agenda.next_wake(core.settings.clock.now())) => None,
        };
        while let Some(event) = next {
            agenda.note(&*event.ok_or_else(shut_down)??);
            next = events.next().now_or_never();
        }
    }
}
