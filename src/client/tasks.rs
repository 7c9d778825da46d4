//! Tasks and secrets, beyond the calls that every described kind has.

use hyper::Method;
use serde::Deserialize;
use trimtab_schemas::check::Validate;

use super::Client;
use super::resources::about;
use super::transport::Repeat::{Harmless, Once};
use super::transport::Request;
use crate::{Applied, InstanceReport, Result, Secret, Task, TaskStart, json};

/// Tasks.
impl Client {
    /// Stops a task for good, and keeps its record.
    pub async fn cancel_task(&self, task_guid: &str) -> Result<Applied<Task>> {
        self.apply(about::<Task>(Once, Method::POST, &[task_guid], &["cancel"])?).await
    }

    /// For a scheduler: gives a task that waits an attempt on a cell.
    pub async fn place_task(&self, task_guid: &str, cell_id: &str) -> Result<Task> {
        self.call(about::<Task>(Once, Method::POST, &[task_guid], &["place"])?.json(&json!({"cell_id": cell_id}))).await
    }

    /// For a cell: asks for permission to start an attempt.
    pub async fn start_task(&self, start: &TaskStart) -> Result<()> {
        start.validate()?;
        self.call(Request::new(Harmless, Method::POST, &["task-starts"]).json(start)).await
    }

    /// For a cell: says what an attempt waits for, that it is ending, or how it ended.
    pub async fn report_task(&self, report: &InstanceReport) -> Result<()> {
        report.validate()?;
        self.call(Request::new(Harmless, Method::POST, &["task-reports"]).json(report)).await
    }
}

/// Secrets.
impl Client {
    /// Sets some values of a secret and keeps its others, or creates it.
    pub async fn update_secret(&self, secret: &Secret) -> Result<Applied<Secret>> {
        secret.validate()?;
        self.apply(about::<Secret>(Once, Method::PATCH, &[&secret.name], &[])?.json(secret)).await
    }

    /// Encrypts every secret with the daemon's first key, and counts those that it rewrote.
    pub async fn rotate_secrets(&self) -> Result<u64> {
        #[derive(Deserialize)]
        struct Answer {
            rotated: u64,
        }
        Ok(self.call::<Answer>(Request::new(Harmless, Method::POST, &["rotate-secrets"])).await?.rotated)
    }
}
