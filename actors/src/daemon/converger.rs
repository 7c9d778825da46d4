//! Decides when to converge what: everything on a timer or when a cell comes or goes, and single processes between.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};
use trimtab_schemas::stored::Id;
use trimtab_schemas::{Change, Event, EventKind, Result, Timestamp, WatchOptions};

use super::CLOCK_CHECK_INTERVAL;
use super::election::Term;
use crate::core::{Core, shut_down};
use crate::lrp::pass::{self, Scope};

/// A changed desired LRP is settled by the call that changed it. We look after this long, in case that failed.
const FOLLOW_UP_GRACE: Duration = Duration::from_secs(1);
/// After a pass that failed, or lost a race for some slot.
const RETRY_PAUSE: Duration = Duration::from_secs(1);

const TRIGGERS: [EventKind; 10] = [
    EventKind::ActualChanged,
    EventKind::GameServerChanged,
    EventKind::GameServerRemoved,
    EventKind::CellAppeared,
    EventKind::CellDisappeared,
    EventKind::ActualRemoved,
    EventKind::ActualCrashed,
    EventKind::DesiredCreated,
    EventKind::DesiredChanged,
    EventKind::DesiredRemoved,
];

pub(super) async fn run(core: &Core, term: &Term) -> Infallible {
    loop {
        let Err(error) = converge(core, term).await;
        tracing::warn!(%error, "convergence was interrupted, and starts again with a full pass");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

/// What is to be done, with repeated triggers merged.
struct Agenda {
    full_pass: Instant,
    /// Processes to look at, by real time.
    soon: HashMap<Id, Instant>,
    /// Processes with a restart to come, by the store's clock.
    restarts: HashMap<Id, Timestamp>,
}

impl Agenda {
    fn note(&mut self, event: &Event) {
        let after = match &event.change {
            Change::CellAppeared { .. } | Change::CellDisappeared { .. } => return self.full_pass = Instant::now(),
            // A fleet that has no room for a new server may give up an old one.
            Change::ActualChanged { after, .. } if after.placement_error.is_some() => FOLLOW_UP_GRACE,
            Change::ActualChanged { .. } => return,
            Change::DesiredCreated { after, .. } | Change::DesiredChanged { after, .. }
                if after.game_server.is_none() && after.scaler.is_none() =>
            {
                FOLLOW_UP_GRACE
            }
            Change::DesiredRemoved { .. } => FOLLOW_UP_GRACE,
            _ => Duration::ZERO,
        };
        if let Some(guid) = event.change.process_guid() {
            self.look_at(guid.into(), after);
        }
    }

    fn look_at(&mut self, guid: Id, after: Duration) {
        let at = Instant::now() + after;
        self.soon.entry(guid).and_modify(|earlier| *earlier = at.min(*earlier)).or_insert(at);
    }

    fn next_wake(&self, now: Timestamp) -> Instant {
        let restart = self.restarts.values().min().map(|due| Instant::now() + due.since(now).min(CLOCK_CHECK_INTERVAL));
        self.soon.values().copied().chain(restart).fold(self.full_pass, Instant::min)
    }

    fn take_due(&mut self, now: Timestamp) -> Option<Scope> {
        let instant = Instant::now();
        if self.full_pass <= instant {
            self.soon.retain(|_, at| *at > instant);
            self.restarts.clear();
            return Some(Scope::Everything);
        }
        let mut due: Vec<Id> = self.soon.extract_if(|_, at| *at <= instant).map(|(guid, _)| guid).collect();
        due.extend(self.restarts.extract_if(|_, at| *at <= now).map(|(guid, _)| guid));
        due.sort();
        due.dedup();
        (!due.is_empty()).then_some(Scope::Processes(due))
    }
}

async fn converge(core: &Core, term: &Term) -> Result<Infallible> {
    // Subscribing first means that whatever the first pass misses arrives as an event.
    let mut events = core.watch(WatchOptions::new().kinds(TRIGGERS)).await?;
    let mut agenda = Agenda { full_pass: Instant::now(), soon: HashMap::new(), restarts: HashMap::new() };
    loop {
        if let Some(scope) = agenda.take_due(core.settings.clock.now()) {
            let full = scope == Scope::Everything;
            let outcome = pass::run(core, &Core::admit_own(), scope, Some(term)).await?;
            agenda.restarts.extend(outcome.restarts);
            if full {
                let interval = core.settings.timing.pass_interval;
                agenda.full_pass =
                    Instant::now() + if outcome.raced.is_empty() { interval } else { interval.min(RETRY_PAUSE) };
            } else {
                outcome.raced.into_iter().for_each(|guid| agenda.look_at(guid, RETRY_PAUSE));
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
