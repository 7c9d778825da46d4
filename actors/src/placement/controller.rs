//! Carries out the planner's plans, and chooses nothing.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_engine::controller::{Controller, Next, Outcome, Spec, Triggers, Work};
use trimtab_engine::election::{Duty, FirstRelease, is_led_by_first_release};
use trimtab_engine::{Blueprint, Core, Snapshot, random_seed};
use trimtab_schemas::{Change, ErrorCode, EventKind, Result, Timing};

use super::PlacementIndex;
use super::parked::Parked;
use super::plan::{Action, Plan, plan};
use super::spread::SpreadIndex;
use super::tasks::TaskQueues;
use crate::lrp::LrpFamily;
use crate::lrp::rules::{actual, stop};
use crate::task::{self, TaskFamily};
use crate::unit::rules::{groups, members};
use crate::unit::{Caller, UnitFamily};

pub(crate) const DUTY: &str = "placement";
/// A gang takes five plans from nothing to claimed. More are needed only while other writers interfere.
const ROUNDS_MAX: usize = 8;
const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// A leader of the first release may be placing too. It gets this long to act first, so that the two seldom race.
const HEAD_START: Duration = Duration::from_secs(1);

/// Whatever can make an instance wait, or make room for one.
const TRIGGERS: [EventKind; 20] = {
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
        TaskCreated,
        TaskChanged,
        TaskRemoved,
    ]
};

pub(crate) fn add_to(blueprint: &mut Blueprint, timing: &Timing, is_able: bool) {
    let duty = Duty::built_in(DUTY).able(is_able).first_release(FirstRelease::MayDo);
    let spec = Spec::new(DUTY, duty, timing.pass_interval).triggers(&TRIGGERS);
    blueprint
        .index(PlacementIndex::default())
        .index(SpreadIndex::default())
        .index(TaskQueues::default())
        .controller(Placer::default(), spec);
}

fn has_work(snapshot: &Snapshot) -> bool {
    !snapshot.index::<PlacementIndex>().processes.is_empty() || snapshot.index::<TaskQueues>().has_work()
}

/// It has one key, since two plans at once would each promise the same room.
#[derive(Default)]
pub(crate) struct Placer {
    /// The index's stamp at the last event.
    heard: AtomicU64,
    /// A plan takes this, so one that fails leaves nothing.
    parked: Mutex<Parked>,
}

impl Controller for Placer {
    type Key = ();
    /// How many instances were placed.
    type Report = u64;

    fn affected(&self, snapshot: &Snapshot, _: &Change, triggers: &mut Triggers<()>) {
        let stamp = snapshot.index::<PlacementIndex>().stamp;
        if self.heard.swap(stamp, Ordering::Relaxed) != stamp && has_work(snapshot) {
            triggers.add((), if is_led_by_first_release(snapshot) { Next::After(HEAD_START) } else { Next::Now });
        }
    }

    /// Plans and acts until a plan is empty.
    async fn run(&self, core: &Core, work: Work<()>) -> Result<Outcome<Self>> {
        let (caller, mut outcome) = (Caller::admit(core)?, Outcome::default());
        let (mut is_unfinished, mut planning) = (false, Duration::ZERO);
        let (mut is_cut_short, mut parked) = (false, std::mem::take(&mut *self.parked.lock()));
        if !matches!(work, Work::Keys(_)) {
            parked = Parked::default();
        }
        let (mut round, is_requested) = (0, work == Work::Requested);
        while !is_cut_short {
            let (snapshot, started) = (core.with_own_writes().await, Instant::now());
            if !has_work(&snapshot) {
                break;
            }
            let planned =
                core.off_thread(snapshot, move |world| (plan(world, &mut parked, random_seed()), parked)).await?;
            let Plan { actions, is_waiting, due } = planned.0;
            parked = planned.1;
            outcome.next = Vec::from_iter(due.map(|due| ((), Next::At(due))));
            (planning, is_unfinished) = (started.elapsed(), is_waiting);
            // A large gang takes many plans to dissolve, and each gets somewhere.
            let is_full_step =
                |action: &Action| matches!(action, Action::DeleteMembers(uids) if uids.len() + 1 >= core.step_keys());
            round += usize::from(!actions.iter().any(is_full_step));

            let (in_flight, mut progressed) = (core.settings.limits.background_writes_max, false);
            let mut results = futures_util::stream::iter(actions)
                .map(|action| act(&caller, core, action))
                .buffer_unordered(in_flight);
            outcome.failures.clear();
            while let Some(result) = results.next().await {
                match result {
                    Ok(placed) => (outcome.report, progressed) = (outcome.report + u64::from(placed), true),
                    // The rest would only wait out their own deadlines.
                    Err(error) if error.code() == ErrorCode::Unavailable => {
                        return Err(error.with_unknown_outcome(true));
                    }
                    Err(error)
                        if matches!(error.code(), ErrorCode::Corrupt | ErrorCode::Internal | ErrorCode::NoSpace) =>
                    {
                        outcome.failures = vec![((), error)];
                    }
                    Err(error) => {
                        tracing::debug!(%error, "a step of placement lost a race, and will be planned again");
                        is_unfinished = true;
                    }
                }
            }
            if !progressed {
                break;
            }
            is_cut_short = round == ROUNDS_MAX;
        }
        *self.parked.lock() = parked;
        // A gang that waits is planned again at every change of room. That must not take a whole core.
        if !is_requested && planning > Duration::from_millis(1) {
            tokio::time::sleep(planning).await;
        }
        outcome.next.extend((is_unfinished || is_cut_short).then_some(((), Next::After(RETRY_PAUSE))));
        Ok(outcome)
    }
}

/// Says whether it placed an instance.
async fn act(caller: &Caller<'_>, core: &Core, action: Action) -> Result<bool> {
    let places = matches!(action, Action::Place(_) | Action::PlaceTask { .. });
    match action {
        Action::Place(instance) => {
            core.decide::<LrpFamily, _>(move |tx| actual::claim(tx, &instance, true).map(drop)).await
        }
        Action::Fail { process_guid, index, reason } => {
            let guid = process_guid.into();
            core.decide::<LrpFamily, _>(move |tx| actual::fail_placement(tx, &guid, index, &reason).map(drop)).await
        }
        Action::Retire { process_guid, index } => {
            let guid = process_guid.into();
            core.decide::<LrpFamily, _>(move |tx| stop::retire_slot(tx, &guid, index)).await
        }
        Action::PlaceTask { task_guid, cell_id } => {
            core.decide::<TaskFamily, _>(move |tx| task::rules::place(tx, &task_guid, &cell_id).map(drop)).await
        }
        Action::FailTask { task_guid, reason } => {
            core.decide::<TaskFamily, _>(move |tx| task::rules::fail_placement(tx, &task_guid, reason.clone())).await
        }
        Action::SetGroup(group) => caller.decide(move |tx| groups::put(tx, &group.unit_key(), &group).map(drop)).await,
        Action::DeleteGroup(unit) => caller.decide(move |tx| groups::delete(tx, &unit).map(drop)).await,
        Action::AddMember(member) => {
            let config = core.controller::<UnitFamily>().config.clone();
            caller.decide(move |tx| members::add(tx, &config, &member).map(drop)).await
        }
        Action::DeleteMembers(uids) => caller.decide(move |tx| members::delete_all(tx, &uids)).await,
        Action::Bind(binding) => Box::pin(caller.bind(binding)).await.map(drop),
    }?;
    Ok(places)
}
