//! A task and its attempts, or a schedule and its runs.

use serde::Serialize;
use trimtab::{Query, Task};

use super::process::size;
use crate::cli::failure::Outcome;
use crate::cli::output::{facts, joined, millis};
use crate::cli::{Context, tables};

#[derive(Serialize)]
struct Description {
    task: Task,
    runs: Vec<Task>,
}

pub(super) async fn run(context: &Context, guid: &str) -> Outcome {
    let (task, mut runs) = (context.client.get_task(guid).await?, Vec::new());
    if task.schedule.is_some() {
        runs = context.client.list_tasks(&Query::all().domain(&task.domain)).await?.items;
        runs.retain(|run| run.run_of.as_deref() == Some(guid));
    }
    context.format.show(&Description { task, runs }, |Description { task, runs }| {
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
        let attempts = (!task.attempts.is_empty()).then(|| tables::attempts(&task.attempts));
        let runs = (!runs.is_empty()).then(|| tables::tasks(runs));
        Vec::from_iter([summary].into_iter().chain(attempts).chain(runs)).join("\n")
    })
}
