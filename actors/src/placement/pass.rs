//! Carries out the planner's plans, and chooses nothing.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::time::Instant;
use trimtab_schemas::{ErrorCode, EventKind, Result, WatchOptions};

use super::plan::{Action, Plan, plan};
use crate::commit::command::Admission;
use crate::core::{Core, shut_down};
use crate::daemon::election::Term;
use crate::lrp::rules::actual;
use crate::random_seed;
use crate::unit::Caller;
use crate::unit::rules::{groups, members};

/// A gang takes five plans from nothing to claimed. More are needed only while other writers interfere.
const ROUNDS_MAX: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Whatever can make a copy wait, or make room for one.
const TRIGGERS: [EventKind; 17] = {
    use EventKind::*;
    [
        ActualCreated,
        ActualChanged,
        ActualRemoved,
        DesiredCreated,
        DesiredChanged,
        DesiredRemoved,
        CellAppeared,
        CellChanged,
        CellDisappeared,
        CellTainted,
        PortRangeCreated,
        PortRangeChanged,
        PortRangeRemoved,
        PortHoldingRemoved,
        GameServerRemoved,
        MemberRemoved,
        UnitChanged,
    ]
};

#[derive(Default)]
struct Outcome {
    placed: u64,
    /// Something failed or was put off, so it is worth another look soon.
    is_unfinished: bool,
    /// How long the last plan took to make.
    planning: Duration,
}

/// Says whether it placed a copy.
async fn act(caller: &Caller<'_>, core: &Core, action: Action) -> Result<bool> {
    let places = matches!(action, Action::Place(_));
    let (lrps, config) = (&core.owners.lrps, core.settings.units.clone());
    match action {
        Action::Place(instance) => caller.submit_to(lrps, move |tx| actual::claim(tx, &instance, true).map(drop)).await,
        Action::Fail { process_guid, index, reason } => {
            caller
                .submit_to(lrps, move |tx| {
                    actual::fail_placement(tx, &process_guid.as_str().into(), index, &reason).map(drop)
                })
                .await
        }
        Action::SetGroup(group) => caller.decide(move |tx| groups::put(tx, &group.unit_key(), &group).map(drop)).await,
        Action::DeleteGroup(unit) => caller.decide(move |tx| groups::delete(tx, &unit).map(drop)).await,
        Action::AddMember(member) => caller.decide(move |tx| members::add(tx, &config, &member).map(drop)).await,
        Action::DeleteMember(uid) => caller.decide(move |tx| members::delete(tx, &uid).map(drop)).await,
        Action::Bind(binding) => Box::pin(caller.bind(binding)).await.map(drop),
    }?;
    Ok(places)
}

/// Plans and acts until a plan is empty.
async fn pass(core: &Core, admission: Admission, term: Option<&Term>) -> Result<Outcome> {
    // Two plans at once would each promise the same room.
    let _turn = core.placing.lock().await;
    let (caller, mut outcome) = (Caller::new(core, admission, term), Outcome::default());
    for _ in 0..ROUNDS_MAX {
        core.mirror.see_own_writes().await;
        let (snapshot, shared, started) = (core.mirror.latest(), (**core).clone(), Instant::now());
        if !snapshot.placement.has_work() {
            return Ok(outcome);
        }
        let planning = core.off_thread(move || plan(shared.world(&snapshot), random_seed()));
        let Plan { actions, is_waiting } = planning.await?;
        (outcome.planning, outcome.is_unfinished) = (started.elapsed(), is_waiting);
        let (in_flight, mut progressed) = (core.settings.limits.background_writes_max, false);
        let mut results =
            futures_util::stream::iter(actions).map(|action| act(&caller, core, action)).buffer_unordered(in_flight);
        while let Some(result) = results.next().await {
            match result {
                Ok(placed) => (outcome.placed, progressed) = (outcome.placed + u64::from(placed), true),
                // The rest would only wait out their own deadlines.
                Err(error) if error.code() == ErrorCode::Unavailable => return Err(error.with_unknown_outcome(true)),
                Err(error) => {
                    tracing::debug!(%error, "a step of placement failed, and will be planned again");
                    outcome.is_unfinished = true;
                }
            }
        }
        if !progressed {
            return Ok(outcome);
        }
    }
    Ok(Outcome { is_unfinished: true, ..outcome })
}

/// Places on every trigger, and on a timer.
pub(crate) async fn run(core: &Core, term: &Term) -> Infallible {
    loop {
        let Err(error) = follow(core, term).await;
        tracing::warn!(%error, "placement was interrupted, and starts again");
        tokio::time::sleep(RETRY_PAUSE).await;
    }
}

async fn follow(core: &Core, term: &Term) -> Result<Infallible> {
    let mut events = core.watch(WatchOptions::new().kinds(TRIGGERS)).await?;
    loop {
        let outcome = pass(core, Core::admit_own(), Some(term)).await?;
        // Copies that fit nowhere are planned again at every trigger. That must not take a whole core.
        if outcome.planning > Duration::from_millis(1) {
            tokio::time::sleep(outcome.planning).await;
        }
        let patience = if outcome.is_unfinished { RETRY_PAUSE } else { core.settings.timing.pass_interval };
        let mut next = tokio::time::timeout(patience, events.next()).await.ok();
        while let Some(event) = next {
            event.ok_or_else(shut_down)??;
            next = events.next().now_or_never();
        }
    }
}

impl Core {
    /// Places what is unclaimed now, and says how many copies that was.
    pub async fn place(&self) -> Result<u64> {
        self.current().await?;
        Ok(pass(self, self.admit()?, None).await?.placed)
    }
}
