//! A task and its attempts, or a schedule and its runs.

use serde::Serialize;

use super::layout::{Description, facts, joined, millis};
use super::process::size;
use super::tables;
use crate::{Connection, Query, Result, Task};

#[derive(Serialize)]
pub struct Described {
    task: Task,
    runs: Vec<Task>,
}

pub async fn read(client: &impl Connection, guid: &str) -> Result<Described> {
    let (task, mut runs) = (client.get_task(guid).await?, Vec::new());
    if task.schedule.is_some() {
        runs = client.list_tasks(&Query::all().domain(&task.domain)).await?.items;
        runs.retain(|run| run.run_of.as_deref() == Some(guid));
    }
    Ok(Described { task, runs })
}

pub fn description(Described { task, runs }: &Described) -> Description {
    let summary = facts([
        ("Task", task.task_guid.clone()),
        ("Run of", joined(&task.run_of)),
        ("State", tables::task_state(task)),
        ("Reason", joined(&task.reason)),
        ("Schedule", joined(&task.schedule)),
        ("Next", joined(task.due_at.map(tables::utc))),
        ("Stack", task.stack.clone()),
        ("Constraints", joined(&task.constraints)),
        ("Size", size(&task.as_process())),
        ("Retries", task.retries.to_string()),
        ("Time-out", joined(task.timeout_ms.map(millis))),
        ("Kept until", joined(task.finished_at.map(|end| tables::utc(end.plus(task.kept_for()))))),
        ("Actions", joined(&task.actions)),
        ("Files", joined(task.files.keys())),
        ("Annotation", task.annotation.clone()),
    ]);
    Description::new([summary, tables::attempts(&task.attempts), tables::tasks(runs)], &[])
}
