//! Makes a scheduled task's runs.
//!
//! A run is created in the write that moves the schedule on to its next time, so no time can fire twice, whoever leads.

use std::sync::Arc;

use trimtab_engine::controller::Next;
use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::Task;
use trimtab_schemas::stored::Collection;

use super::Writes;
use super::rules::{create, key_of, save};

const FINISHED_KEPT_MAX: usize = 10;
/// Runs that may overlap must not pile up without bound while no cell takes them.
const UNFINISHED_MAX: usize = 100;

/// The runs of a schedule that are kept, from the oldest.
pub(crate) fn runs<'s>(snapshot: &'s Snapshot, guid: &str) -> impl Iterator<Item = &'s Arc<Task>> + use<'s> {
    snapshot.referrers(key_of(guid), Collection::Task).filter_map(|key| snapshot.get::<Task>(&key).ok()?)
}

pub(super) fn reconcile(tx: &mut Tx<'_>, old: &Task) -> Next {
    let (Some(schedule), now) = (&old.schedule, tx.now()) else { return Next::Never };
    let (finished, unfinished): (Vec<_>, Vec<_>) =
        runs(tx.unguarded(), &old.task_guid).partition(|run| run.is_finished());
    for run in finished.iter().rev().skip(FINISHED_KEPT_MAX).take(tx.step_keys() / 2) {
        tx.delete(key_of(&run.task_guid));
    }
    let due = match old.due_at {
        Some(due) if due <= now => due,
        later => return later.map_or(Next::Never, Next::At),
    };
    let (mut task, mut run) = (old.clone(), old.as_given());
    (run.task_guid, run.schedule, run.run_of) = (old.run_name(due), None, Some(old.task_guid.clone()));
    let obstacle = match unfinished.first() {
        Some(first) if !schedule.overlap => Some(format!("{} had not finished", first.task_guid)),
        _ if unfinished.len() >= UNFINISHED_MAX => Some(format!("{UNFINISHED_MAX} runs had not finished")),
        _ => tx.exists(&key_of(&run.task_guid)).then(|| "a task of that name exists".to_owned()),
    };
    task.reason = obstacle.map(|obstacle| format!("skipped {}, since {obstacle}", run.task_guid));
    if task.reason.is_none() {
        create(tx, run);
    }
    // The times that passed with no leader have just had one run between them.
    task.due_at = schedule.next_after(now);
    save(tx, old, task).record.due_at.map_or(Next::Never, Next::At)
}
