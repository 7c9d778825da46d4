//! The families' part of the store's account of itself.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use trimtab_engine::Snapshot;
use trimtab_schemas::stored::{Collection, Id};
use trimtab_schemas::words::counted;
use trimtab_schemas::{
    CellRegistration, DesiredLrp, Object, Result, Rollout, Status, Task, TaskState, Timestamp, UpdatePhase,
};

use crate::game_server::ServerIndex;
use crate::lrp::LrpFamily;
use crate::lrp::index::{Fleets, StateIndex, Updates};
use crate::marks::Mark;
use crate::reads::Reads;
use crate::room::UsageIndex;
use crate::{Families, object, placement, secret, traffic};

/// How long an object may wait for its finalizers before `status` warns.
const FINALIZING_LIMIT: Duration = Duration::from_secs(5 * 60);

const REVERT_SHOWN_FOR: Duration = Duration::from_secs(60 * 60);
const FAILURES_SHOWN_MAX: usize = 10;

pub(crate) fn count_records(snapshot: &Snapshot, status: &mut Status) {
    status.desired_lrps = snapshot.scan(Collection::Desired).count() as u64;
    status.actual_lrps = snapshot.index::<StateIndex>().0;
    status.game_servers = snapshot.scan(Collection::Server).count() as u64;
    status.game_servers_allocated = snapshot.index::<ServerIndex>().allocated();
    status.cells_present = snapshot.scan(Collection::Presence).count() as u64;
}

/// The present cells that can start nothing, each with its reason.
pub(crate) fn withdrawals(snapshot: &Snapshot) -> impl Iterator<Item = (&str, &str)> {
    let cells = snapshot.all::<CellRegistration>();
    cells.filter_map(|cell| Some((cell.cell_id.as_str(), cell.withdrawn.as_deref()?)))
}

/// The absent cells that still hold instances.
fn absences(snapshot: &Snapshot) -> Option<String> {
    let holds_some = |cell: &&str| !snapshot.is_present(cell) && snapshot.index::<UsageIndex>().of(cell).instances > 0;
    let mut absent = snapshot.scan(Collection::Cell).filter_map(|(key, _)| Some(&**key.id()?)).filter(holds_some);
    let (first, others) = (absent.next()?, absent.count());
    Some(format!("cells that are absent and still hold instances: {}; see `trimtab describe cell {first}`", others + 1))
}

/// The duties that have work, and no leader.
fn neglected(snapshot: &Snapshot, status: &Status) -> Vec<String> {
    let is_led = |duty: &str| status.duties.get(duty).is_some_and(Option::is_some);
    let mut warnings = Vec::new();
    if !is_led(placement::DUTY) {
        warnings.push("no process leads placement, so only a scheduler of your own can place instances".to_owned());
    }
    if !is_led(object::SCRIPTS_DUTY) && snapshot.scan(Collection::Interpreter).next().is_some() {
        warnings.push(
            "no process that has Lua leads scripts, so a changed interpreter is not run on stored objects".to_owned(),
        );
    }
    let driven =
        snapshot.all::<Rollout>().filter(|rollout| !rollout.is_manual()).flat_map(|rollout| rollout.routers.keys());
    let undriven = BTreeSet::from_iter(driven).into_iter().filter(|router| !is_led(&traffic::duty_of(router)));
    // The first release drives whichever routers it has, and does not say which.
    let undriven = undriven.filter(|_| !trimtab_engine::election::is_led_by_first_release(snapshot));
    warnings.extend(undriven.map(|router| format!("no candidate has the router {router}, so rollouts wait for it")));
    warnings
}

fn stuck_deletions(snapshot: &Snapshot, now: Timestamp) -> Option<String> {
    let mut stuck = object::Deleted::records::<Object>(snapshot)
        .filter(|one| one.deletion_time.is_some_and(|at| now.since(at) > FINALIZING_LIMIT));
    let (first, others) = (stuck.next()?, stuck.count());
    let (key, finalizers) = (&first.key, Vec::from_iter(first.finalizers.iter().map(String::as_str)).join(", "));
    Some(format!("deleted objects that still wait for finalizers: {}; {key} waits for {finalizers}", others + 1))
}

fn lost_servers(snapshot: &Snapshot) -> Option<String> {
    let has_some = |fleet: &Arc<DesiredLrp>| {
        let guid = Id::from(fleet.process_guid.as_str());
        snapshot.records(&guid, 0).any(|record| fleet.has_lost_server_of(record))
    };
    let guid = &Fleets::records(snapshot).find(has_some)?.process_guid;
    Some(format!(
        "the fleet {guid} has instances that outlived their game servers' records; `trimtab describe {guid}` lists them"
    ))
}

fn failed_updates(snapshot: &Snapshot, now: Timestamp) -> Vec<String> {
    let warning = |lrp: Arc<DesiredLrp>| {
        let status = lrp
            .update_status
            .as_ref()
            .filter(|it| it.phase != UpdatePhase::Reverted || now.since(it.since) < REVERT_SHOWN_FOR)?;
        Some(format!("the update of {} is {}: {}", lrp.process_guid, status.phase, status.failure.as_ref()?))
    };
    Updates::records(snapshot).filter_map(warning).take(FAILURES_SHOWN_MAX).collect()
}

/// The schedules that have skipped their last time, or whose last finished run has failed.
fn failed_schedules(snapshot: &Snapshot) -> Vec<String> {
    let warning = |task: Arc<Task>| {
        let last = crate::task::runs(snapshot, &task.task_guid).filter(|run| run.is_finished()).last();
        let failed = last.filter(|run| run.state == Some(TaskState::Failed) && !run.cancelled);
        let failure = || Some(format!("failed at its last run, which {}", failed?.reason.as_ref()?));
        Some(format!("the schedule {} {}", task.task_guid, task.reason.clone().or_else(failure)?))
    };
    crate::task::Schedules::records(snapshot).filter_map(warning).take(FAILURES_SHOWN_MAX).collect()
}

impl Families {
    /// The state of the store, as this process sees it.
    pub async fn status(&self) -> Result<Status> {
        let (mut status, snapshot) = self.core.status().await?;
        count_records(&snapshot, &mut status);
        status.last_pass = self.core.controller::<LrpFamily>().last_pass();

        let mut warnings = if status.leader.is_some() { neglected(&snapshot, &status) } else { Vec::new() };
        warnings.extend(withdrawals(&snapshot).map(|(cell, why)| format!("the cell {cell} has withdrawn: {why}")));
        warnings.extend(absences(&snapshot));
        let lost_engine =
            |cell: &Arc<CellRegistration>| Some(format!("on {}, {}", cell.cell_id, cell.engine_error.as_ref()?));
        warnings.extend(snapshot.all::<CellRegistration>().filter_map(lost_engine));
        warnings.extend(failed_schedules(&snapshot));
        if let Some(pass) = status.last_pass.as_ref().filter(|pass| pass.held_back > 0) {
            let (count, domains) = (pass.held_back, pass.stale_domains.join(", "));
            warnings.push(format!(
                "convergence leaves {} running, since these domains are not marked as complete: {domains}",
                counted(count, "unwanted instance")
            ));
        }
        warnings.extend(stuck_deletions(&snapshot, self.core.settings.clock.now()));
        warnings.extend(failed_updates(&snapshot, self.core.settings.clock.now()));
        warnings.extend(lost_servers(&snapshot));
        warnings.extend(secret::warnings(&self.core, &snapshot));
        warnings.extend(traffic::warnings(&self.core, &snapshot).await);
        status.warnings.extend(warnings);
        Ok(status)
    }
}
