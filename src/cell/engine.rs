//! The container engine, as the cell sees it: whether it answers, and the containers that have lost their shims.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::errors::Error;
use bollard::models::ContainerSummary;
use bollard::query_parameters::{ListContainersOptions, RemoveContainerOptions, StopContainerOptions};
use bollard::{API_DEFAULT_VERSION, Docker};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use trimtab_schemas::check::{NAME_BYTES_MAX, cut, root_cause};

use super::mark::{Mark, Tag};
use super::{PAUSE_MAX, machine};

/// A container's mark is in these two labels.
const CELL_LABEL: &str = "trimtab.mark.cell";
const INSTANCE_LABEL: &str = "trimtab.mark.instance";
const CALL_TIMEOUT_S: u64 = 120;
const PING_TIMEOUT: Duration = Duration::from_secs(5);
const PING_INTERVAL: Duration = Duration::from_secs(2);
/// A shim that ends while the engine is away leaves its container behind, as may one that is killed in a call.
const SEARCH_INTERVAL: Duration = Duration::from_secs(30);

/// Nothing is sent yet. Each call makes a connection of its own, so the client outlasts a restart of the engine.
pub(super) fn connect(socket: &Path) -> Result<Docker, Error> {
    Docker::connect_with_unix(&socket.to_string_lossy(), CALL_TIMEOUT_S, API_DEFAULT_VERSION)
}

/// The status with which the engine refused a call. With none, it gave no answer.
pub(super) fn status(error: &Error) -> Option<u16> {
    if let Error::DockerResponseServerError { status_code, .. } = error { Some(*status_code) } else { None }
}

/// Whether the call failed because this process lacked files or memory, which says nothing of the engine.
pub(super) fn is_shortage(error: &Error) -> bool {
    let mut causes = std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source());
    causes.any(|cause| cause.downcast_ref().is_some_and(machine::is_shortage))
}

pub(super) fn labels(mark: Mark) -> [(String, String); 2] {
    [(CELL_LABEL.to_owned(), mark.cell.to_string()), (INSTANCE_LABEL.to_owned(), mark.instance.to_string())]
}

/// Removes a container with its anonymous volumes, and kills it if it runs. One that is gone already is fine.
pub(super) async fn remove(docker: &Docker, name: &str) -> Result<(), Error> {
    let options = RemoveContainerOptions { force: true, v: true, ..RemoveContainerOptions::default() };
    docker
        .remove_container(name, Some(options))
        .await
        .or_else(|error| if status(&error) == Some(404) { Ok(()) } else { Err(error) })
}

async fn with_labels(socket: &Path, labels: &[(String, String)]) -> Result<Vec<ContainerSummary>, Error> {
    let filters =
        HashMap::from([("label".to_owned(), labels.iter().map(|(name, value)| format!("{name}={value}")).collect())]);
    let options = ListContainersOptions { all: true, filters: Some(filters), ..ListContainersOptions::default() };
    connect(socket)?.list_containers(Some(options)).await
}

/// Whether an instance may have a container. An error does not show that it has none.
pub(super) async fn may_have(socket: &Path, mark: Mark) -> bool {
    !with_labels(socket, &labels(mark)).await.is_ok_and(|found| found.is_empty())
}

/// Stops an instance's containers, with their grace, and removes them. Returns when none is left.
pub(super) async fn end(socket: &Path, mark: Mark, grace: Duration) {
    let try_to_end = async || {
        let docker = connect(socket)?.with_timeout(grace + Duration::from_secs(CALL_TIMEOUT_S));
        for id in with_labels(socket, &labels(mark)).await?.into_iter().filter_map(|container| container.id) {
            let seconds = i32::try_from(grace.as_millis().div_ceil(1_000)).ok();
            // Whatever keeps it from stopping, its removal kills it.
            let _ = docker.stop_container(&id, Some(StopContainerOptions { t: seconds, signal: None })).await;
            remove(&docker, &id).await?;
        }
        Ok::<(), Error>(())
    };
    let mut is_first = true;
    while let Err(error) = try_to_end().await {
        if std::mem::take(&mut is_first) {
            tracing::warn!(error = root_cause(&error), "cannot end an instance's container; trying again");
        }
        sleep(PAUSE_MAX).await;
    }
}

pub(super) struct Engine {
    /// None if the cell is to run no containers.
    pub(super) socket: Option<PathBuf>,
    pub(super) is_up: watch::Sender<bool>,
    /// Why it no longer answers, if it once did.
    pub(super) loss: watch::Sender<Option<String>>,
}

impl Engine {
    pub(super) fn new(socket: Option<PathBuf>) -> Self {
        Self { socket, is_up: watch::Sender::new(false), loss: watch::Sender::default() }
    }

    /// The socket, if the engine answers now, or else why it does not.
    pub(super) async fn reach(&self) -> Result<&Path, String> {
        let socket = self.socket.as_deref().ok_or("this cell has no container engine")?;
        let answer = timeout(PING_TIMEOUT, async { connect(socket)?.ping().await }).await;
        let answer = match answer.unwrap_or(Err(Error::RequestTimeoutError)) {
            Err(error) if is_shortage(&error) => {
                return Err(format!("its cell cannot call the container engine: {}", root_cause(&error)));
            }
            answer => answer.map_err(|error| {
                format!("the container engine at {} does not answer: {}", socket.display(), root_cause(&error))
            }),
        };
        if *self.is_up.borrow() != answer.is_ok() {
            self.loss.send_replace(answer.as_ref().err().map(|why| cut(why, NAME_BYTES_MAX).to_owned()));
            self.is_up.send_replace(answer.is_ok());
            match &answer {
                Ok(_) => tracing::info!(socket = %socket.display(), "containers can run here"),
                Err(why) => tracing::warn!(why, "no more containers are placed here"),
            }
        }
        answer.map(|_| socket)
    }

    pub(super) async fn keep_watch(&self) -> Infallible {
        loop {
            sleep(PING_INTERVAL).await;
            let _ = self.reach().await;
        }
    }

    /// The instances of a cell that have containers, as far as the engine says in time.
    pub(super) async fn instances(&self, cell: Tag) -> Vec<Tag> {
        let Some(socket) = self.socket.as_deref().filter(|_| *self.is_up.borrow()) else { return Vec::new() };
        let found = timeout(PING_TIMEOUT, with_labels(socket, &[(CELL_LABEL.to_owned(), cell.to_string())])).await;
        let found = found.into_iter().flatten().flatten();
        found.filter_map(|container| Tag::parse(container.labels?.get(INSTANCE_LABEL)?)).collect()
    }

    /// The same, when the engine has come back or some time has passed.
    pub(super) async fn instances_later(&self, cell: Tag) -> Vec<Tag> {
        let _ = timeout(SEARCH_INTERVAL, self.is_up.subscribe().changed()).await;
        self.instances(cell).await
    }
}
