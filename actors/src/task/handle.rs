//! The handle for tasks.

use trimtab_engine::{Core, Watch};
use trimtab_schemas::check::{Checks, Validate};
use trimtab_schemas::event::streams;
use trimtab_schemas::{Applied, InstanceReport, Listing, Precondition, Query, Result, Task, TaskStart, WatchOptions};

use super::{TaskFamily, rules};
use crate::listing::list;

/// Work that runs to completion, once or on a schedule.
#[derive(Clone)]
pub struct Tasks {
    pub(crate) core: Core,
}

fn checked(task_guid: &str) -> Result<String> {
    Checks::default().id("task_guid", task_guid).finish().map(|()| task_guid.to_owned())
}

impl Tasks {
    /// Stores a task. The same definition does not run again while its record is kept. Another definition runs anew,
    /// or is a `Conflict` while an attempt runs.
    pub async fn put(&self, task: &Task) -> Result<Applied<Task>> {
        self.put_if(task, Precondition::None).await
    }

    /// The same, if the stored record meets the precondition.
    pub async fn put_if(&self, task: &Task, precondition: Precondition) -> Result<Applied<Task>> {
        task.validate()?;
        let task = task.clone();
        self.core.decide::<TaskFamily, _>(move |tx| rules::put(tx, &task, precondition)).await
    }

    /// Stops a task for good, and keeps its record. It fails once its attempt has stopped.
    pub async fn cancel(&self, task_guid: &str) -> Result<Applied<Task>> {
        let guid = checked(task_guid)?;
        self.core.decide::<TaskFamily, _>(move |tx| rules::cancel(tx, &guid)).await
    }

    /// Cancels a task and removes it, with its runs, once their attempts have stopped. Says whether there was one.
    pub async fn delete(&self, task_guid: &str) -> Result<bool> {
        self.delete_if(task_guid, Precondition::None).await
    }

    /// The same, if the stored record meets the precondition.
    pub async fn delete_if(&self, task_guid: &str, precondition: Precondition) -> Result<bool> {
        let guid = checked(task_guid)?;
        self.core.decide::<TaskFamily, _>(move |tx| rules::delete(tx, &guid, precondition)).await
    }

    /// One task, or `NotFound` or `Corrupt`.
    pub async fn get(&self, task_guid: &str) -> Result<Task> {
        self.core.read(&rules::key_of(&checked(task_guid)?), || rules::missing(task_guid)).await
    }

    /// Tasks. Filters: `name`, `domain`, `state`, and `cell_id` for those with an attempt there now.
    pub async fn list(&self, query: &Query) -> Result<Listing<Task>> {
        list(&self.core, query).await
    }

    /// Follows tasks as they are created, change and are removed.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        self.core.watch(options.within(streams::TASKS)?).await
    }

    /// For a scheduler: gives a task that waits an attempt on a cell, or fails with `NoRoom`.
    pub async fn place(&self, task_guid: &str, cell_id: &str) -> Result<Task> {
        Checks::default().id("task_guid", task_guid).dotted_id("cell_id", cell_id).finish()?;
        let (guid, cell) = (task_guid.to_owned(), cell_id.to_owned());
        self.core.decide::<TaskFamily, _>(move |tx| rules::place(tx, &guid, &cell)).await
    }

    /// For a cell: asks for leave to start an attempt. After `Refused` it must start nothing.
    pub async fn start(&self, start: &TaskStart) -> Result<()> {
        start.validate()?;
        let start = start.clone();
        self.core.decide::<TaskFamily, _>(move |tx| rules::start(tx, &start)).await
    }

    /// For a cell: says what an attempt waits for, that it is ending, or how it ended. It is safe to repeat.
    pub async fn report(&self, report: &InstanceReport) -> Result<()> {
        report.validate()?;
        let report = report.clone();
        self.core.decide::<TaskFamily, _>(move |tx| rules::report(tx, &report)).await
    }
}
