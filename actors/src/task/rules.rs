//! The life of a task that runs once.
//!
//! ```text
//! pending ──placed──> pending, with an attempt ──leave to start──> running ──exit 0──> succeeded
//!    ^                          │                                     │
//!    ├──── it never started ────┘                                     ├──no retry left──> failed
//!    └──────────────────────── a retry is left ───────────────────────┘
//! ```
//!
//! A cell starts an attempt only once the store has recorded its request, and the store grants only one. So an attempt
//! runs at most once, and one that was never granted can be taken back at no cost.

use std::time::Duration;

use trimtab_engine::Tx;
use trimtab_engine::controller::Next;
use trimtab_schemas::stored::Key;
use trimtab_schemas::{
    Applied, Effect, EndCause, Ending, Error, ErrorCode, Instance, InstancePhase, InstanceReport, Precondition, Result,
    Tag, Task, TaskAttempt, TaskStart, TaskState, Timestamp, cut_reason,
};

use super::{Writes, runs};
use crate::ports::guard_cell;
use crate::reads::{Caller as _, Reads};
use crate::room::must_fit;

/// Cells lose their presence while no daemon can be reached. They get this long to come back.
const RETURN_GRACE: Duration = Duration::from_secs(5);
/// The wait before a retry doubles from the first of these to the second.
const RETRY_WAITS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));
const CANCELLED: &str = "was cancelled";

pub(crate) fn key_of(guid: &str) -> Key {
    Key::Task(guid.into())
}

pub(super) fn missing(guid: &str) -> Error {
    Error::not_found(format_args!("the task {guid}"))
}

fn conflict(task: &Task, cause: &str) -> Error {
    Error::new(ErrorCode::Conflict, format!("the task {} {cause}", task.task_guid))
}

/// Stores the next state of a task, or removes one that was only waiting for its attempt to stop.
pub(super) fn save(tx: &mut Tx<'_>, old: &Task, new: Task) -> Applied<Task> {
    if new.deleting && new.attempt().is_none() {
        tx.delete(key_of(&old.task_guid));
        return Applied::new(new, Effect::Changed);
    }
    tx.put_version(key_of(&old.task_guid), Some(old), new)
}

/// Stores a definition as a task that has not run yet.
pub(super) fn create(tx: &mut Tx<'_>, mut task: Task) -> Task {
    (task.state, task.created_at, task.tag) =
        (Some(TaskState::Pending), Some(tx.now()), Some(Tag::first(tx.new_epoch())));
    task.due_at = task.schedule.as_ref().and_then(|schedule| schedule.next_after(tx.now()));
    tx.put(key_of(&task.task_guid), task.clone());
    task
}

/// Whether an attempt of a task, or of one of its runs, has had leave to start.
fn is_running(tx: &mut Tx<'_>, task: &Task) -> bool {
    let unfinished = Vec::from_iter(runs(tx.unguarded(), &task.task_guid).filter(|run| !run.is_finished()));
    unfinished.iter().take(tx.step_keys() / 2).for_each(|run| tx.rely_on(&key_of(&run.task_guid)));
    unfinished.iter().map(|run| run.state).chain([task.state]).any(|state| state == Some(TaskState::Running))
}

/// The same definition does not run again, however often it is written. Another one does.
pub(super) fn put(tx: &mut Tx<'_>, given: &Task, precondition: Precondition) -> Result<Applied<Task>> {
    let guid = given.task_guid.as_str();
    let Some(old) = precondition.admit(tx.get::<Task>(&key_of(guid)), format_args!("the task {guid}"))? else {
        if tx.exists(&Key::Desired(guid.into())) {
            return Err(conflict(given, "would share its name, and so its log, with a process"));
        }
        return Ok(Applied::new(create(tx, given.as_given()), Effect::Created));
    };
    let mut new = given.with_progress_of(&old);
    let mut same_work = new.clone();
    (same_work.keep_ms, same_work.annotation) = (old.keep_ms, old.annotation.clone());
    match (&old.schedule, &new.schedule) {
        _ if old.deleting => return Err(conflict(&old, "is being deleted; wait for its attempt to stop")),
        _ if same_work == *old => {}
        (Some(then), Some(now)) if (&then.cron, &then.time_zone) == (&now.cron, &now.time_zone) => {}
        (Some(_), Some(now)) => new.due_at = now.next_after(tx.now()),
        _ if old.run_of.is_some() => return Err(conflict(&old, "is a run of a schedule; change that instead")),
        _ if is_running(tx, &old) => {
            return Err(conflict(&old, "is running; wait for it, or cancel it, before you change it"));
        }
        _ => return Ok(Applied::new(create(tx, given.as_given()), Effect::Changed)),
    }
    Ok(save(tx, &old, new))
}

fn finish(task: &mut Task, state: TaskState, reason: String, now: Timestamp) {
    (task.state, task.reason, task.finished_at, task.due_at) = (Some(state), Some(reason), Some(now), None);
}

/// Takes the attempt off its cell, and decides what follows.
fn conclude(task: &mut Task, ending: Ending, now: Timestamp) {
    let Some(mut attempt) = task.attempts.pop() else { return };
    let ending = attempt.ending.take().map_or(ending.clone(), |announced| announced.completed_by(&ending));
    let (counts, how) = (attempt.started_at.is_some() || ending.cause == EndCause::StartFailed, ending.to_string());
    let has_succeeded = counts && ending.cause == EndCause::Finished;
    (attempt.stopping, attempt.ending, attempt.ended_at) = (false, Some(ending), Some(now));
    task.attempts.extend(counts.then_some(attempt));
    let failures = task.attempts.len() as u32;
    if has_succeeded {
        finish(task, TaskState::Succeeded, how, now);
    } else if task.cancelled {
        finish(task, TaskState::Failed, CANCELLED.to_owned(), now);
    } else if !counts {
        (task.state, task.reason) = (Some(TaskState::Pending), None);
    } else if failures > task.retries {
        finish(task, TaskState::Failed, how, now);
    } else {
        let wait = RETRY_WAITS.0.saturating_mul(2_u32.saturating_pow(failures - 1)).min(RETRY_WAITS.1);
        (task.state, task.due_at) = (Some(TaskState::Pending), Some(now.plus(wait)));
        task.reason = Some(format!("waits to try again: attempt {failures} {how}"));
    }
}

fn cancelled(old: &Task, now: Timestamp) -> Task {
    let mut task = old.clone();
    task.cancelled |= !old.is_finished();
    match task.attempts.last_mut().filter(|attempt| attempt.ended_at.is_none()) {
        Some(attempt) if attempt.started_at.is_some() => {
            attempt.stopping = true;
            attempt.ending.get_or_insert_with(|| Ending::new(EndCause::Stopped, CANCELLED));
        }
        Some(_) => conclude(&mut task, Ending::new(EndCause::Stopped, CANCELLED), now),
        None if old.is_finished() => {}
        None => finish(&mut task, TaskState::Failed, CANCELLED.to_owned(), now),
    }
    task
}

pub(super) fn cancel(tx: &mut Tx<'_>, guid: &str) -> Result<Applied<Task>> {
    let old = tx.get::<Task>(&key_of(guid))?.ok_or_else(|| missing(guid))?;
    if old.schedule.is_some() {
        return Err(conflict(&old, "is a schedule; cancel one of its runs, or delete it"));
    }
    Ok(save(tx, &old, cancelled(&old, tx.now())))
}

fn discard(tx: &mut Tx<'_>, old: &Task) {
    let mut task = cancelled(old, tx.now());
    task.deleting = true;
    save(tx, old, task);
}

/// Says whether there was a record. That stays for as long as its attempt runs.
pub(super) fn delete(tx: &mut Tx<'_>, guid: &str, precondition: Precondition) -> Result<bool> {
    let (key, what) = (key_of(guid), format!("the task {guid}"));
    match precondition.admit(tx.get::<Task>(&key), &what)? {
        Some(task) => discard(tx, &task),
        None => return tx.delete_if::<Task>(&key, precondition, &what),
    }
    Ok(true)
}

/// Gives a task that waits an attempt on a cell, if it fits there.
pub(crate) fn place(tx: &mut Tx<'_>, guid: &str, cell: &str) -> Result<Task> {
    let old = tx.get::<Task>(&key_of(guid))?.ok_or_else(|| missing(guid))?;
    if !old.awaits_cell() {
        return Err(conflict(&old, "does not wait for a cell"));
    }
    must_fit(tx, &old.as_process(), &old.capabilities(), cell)?;
    if (old.memory_mb, old.disk_mb, old.cpu_millis) != (0, 0, 0) {
        guard_cell(tx, cell.into());
    }
    let (mut task, name) = ((*old).clone(), format!("{}-{:08x}", old.attempt_stem(), tx.random.u32(..)));
    task.attempts.push(TaskAttempt::new(name, cell.to_owned(), tx.now()));
    task.reason = None;
    Ok(save(tx, &old, task).record)
}

/// Notes why no cell was found for a task that still waits for one.
pub(crate) fn fail_placement(tx: &mut Tx<'_>, guid: &str, reason: String) -> Result<()> {
    if let Some(old) = tx.get::<Task>(&key_of(guid))?.filter(|task| task.awaits_cell()) {
        let mut task = (*old).clone();
        task.reason = Some(reason);
        save(tx, &old, task);
    }
    Ok(())
}

/// The task, if `caller` is the attempt that is on a cell now.
fn held_by(tx: &mut Tx<'_>, caller: &Instance) -> Result<Option<std::sync::Arc<Task>>> {
    tx.may_act_on(Some(&caller.cell_id))?;
    Ok(tx.get::<Task>(&key_of(&caller.process_guid))?.filter(|task| task.holder().as_ref() == Some(caller)))
}

pub(super) fn start(tx: &mut Tx<'_>, TaskStart { instance, start_id, .. }: &TaskStart) -> Result<()> {
    let refused = |cause: &str| Error::new(ErrorCode::Refused, format!("the attempt {instance} {cause}"));
    let old = held_by(tx, instance)?.ok_or_else(|| refused("is no longer wanted"))?;
    let mut task = (*old).clone();
    match task.attempts.last_mut() {
        Some(attempt) if attempt.stopping => return Err(refused("is no longer wanted")),
        Some(attempt) if attempt.start_id.is_none_or(|first| first == *start_id) => {
            (attempt.start_id, attempt.started_at) = (Some(*start_id), attempt.started_at.or(Some(tx.now())));
        }
        _ => return Err(refused("has been started already")),
    }
    (task.state, task.reason) = (Some(TaskState::Running), None);
    save(tx, &old, task);
    Ok(())
}

/// A report on an attempt that is over changes nothing.
pub(super) fn report(tx: &mut Tx<'_>, report: &InstanceReport) -> Result<()> {
    let Some(old) = held_by(tx, &report.instance)? else { return Ok(()) };
    let mut task = (*old).clone();
    let ending = report.ending.as_ref().map(|told| Ending::new(told.cause, &told.reason).completed_by(told));
    match (report.phase, ending, task.attempts.last_mut()) {
        (InstancePhase::Ended, Some(ending), _) => conclude(&mut task, ending, tx.now()),
        (_, Some(ending), Some(attempt)) => {
            attempt.stopping = true;
            attempt.ending.get_or_insert(ending);
        }
        (_, _, Some(attempt)) if attempt.started_at.is_none() => {
            task.reason = report.waiting.as_deref().map(|what| format!("waits on its cell: {}", cut_reason(what)));
        }
        _ => {}
    }
    save(tx, &old, task);
    Ok(())
}

/// An unreadable schedule is no reason to end its runs. One that is younger than a run has only taken the name.
fn has_lost_its_schedule(tx: &mut Tx<'_>, task: &Task) -> bool {
    let Some(key) = task.run_of.as_deref().map(key_of) else { return false };
    let is_other = |found: &Task| found.schedule.is_none() || found.created_at > task.created_at;
    let is_gone = tx.unguarded().get::<Task>(&key).is_ok_and(|found| found.is_none_or(|it| is_other(it)));
    if is_gone {
        tx.rely_on(&key);
    }
    is_gone
}

pub(super) fn reconcile(tx: &mut Tx<'_>, old: &Task) -> Next {
    let now = tx.now();
    if !old.deleting && has_lost_its_schedule(tx, old) {
        discard(tx, old);
        return Next::Never;
    }
    let (due, lost) = match (old.attempt(), old.finished_at) {
        (Some(attempt), _) => {
            let cell = attempt.cell_id.as_str();
            let due = if !tx.exists(&Key::Presence(cell.into())) {
                Some(tx.in_touch_since().plus(RETURN_GRACE))
            } else {
                (attempt.started_at.is_none() && tx.unguarded().is_draining(cell)).then_some(now)
            };
            (due, Some(cell))
        }
        (_, Some(finished_at)) => (Some(finished_at.plus(old.kept_for())), None),
        _ => (old.due_at, None),
    };
    match due {
        None => return Next::Never,
        Some(due) if due > now => return Next::At(due),
        Some(_) => {}
    }
    let mut task = old.clone();
    match lost {
        Some(cell) => {
            conclude(&mut task, Ending::new(EndCause::Lost, format!("was lost: its cell {cell} was absent")), now)
        }
        None if old.is_finished() => task.deleting = true,
        None => (task.due_at, task.reason) = (None, None),
    }
    save(tx, old, task);
    Next::Never
}
