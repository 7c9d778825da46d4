//! Tasks and secrets.

use std::time::SystemTime;

use crate::{Secret, Task, TaskAttempt, Timestamp};

use crate::describe::layout::{Table, age, dash_if_empty, joined, millis, or_dash, titled};

/// A time in UTC, to the second.
pub fn utc(time: Timestamp) -> String {
    humantime::format_rfc3339_seconds(time.into()).to_string()
}

pub fn task_state(task: &Task) -> String {
    let state = if task.schedule.is_some() { "scheduled" } else { task.state.unwrap_or_default().as_str() };
    let mark = task.attempt().filter(|it| it.stopping).map(|_| if task.deleting { ",deleting" } else { ",stopping" });
    format!("{state}{}", mark.unwrap_or_default())
}

pub fn tasks(tasks: &[Task]) -> Table {
    let row = |task: &Task| {
        let next = task.due_at.filter(|_| task.schedule.is_some()).map(|due| format!("next at {}", utc(due)));
        [
            task.task_guid.clone(),
            task_state(task),
            or_dash(task.created_at.map(age)),
            or_dash(task.attempts.last().map(|attempt| &attempt.cell_id)),
            or_dash(task.schedule.is_none().then(|| format!("{}/{}", task.attempts.len(), task.retries + 1))),
            dash_if_empty(joined(next.iter().chain(&task.reason))),
        ]
    };
    titled(["TASK", "STATE", "AGE", "CELL", "ATTEMPTS", "DETAIL"], tasks.iter().map(row))
}

pub fn attempts(attempts: &[TaskAttempt]) -> Table {
    let row = |attempt: &TaskAttempt| {
        let until = attempt.ended_at.unwrap_or_else(|| SystemTime::now().into());
        [
            attempt.instance_guid.clone(),
            attempt.cell_id.clone(),
            or_dash(attempt.started_at.map(|start| format!("{} ago", age(start)))),
            or_dash(attempt.started_at.map(|start| millis(trimtab_schemas::whole_millis(until.since(start))))),
            or_dash(attempt.ending.as_ref().map(|ending| ending.cause)),
            or_dash(attempt.ending.as_ref()),
        ]
    };
    titled(["ATTEMPT", "CELL", "STARTED", "RAN", "CAUSE", "REASON"], attempts.iter().map(row))
}

pub fn secrets(secrets: &[Secret]) -> Table {
    titled(["SECRET", "KEYS"], secrets.iter().map(|secret| [secret.name.clone(), joined(secret.versions.keys())]))
}
