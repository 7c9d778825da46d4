//! The store's own thread: opens the backend, runs the actors and tasks, and shuts them down in order.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use trimtab_schemas::check::Validate;
use trimtab_schemas::{Error, ErrorCode, Result};

use crate::backend::Backend;
use crate::commit::lane;
use crate::commit::owner::Owners;
use crate::commit::pipeline::Pipeline;
use crate::core::{Core, Shared};
use crate::mirror::{barrier, follow, load};
use crate::settings::Settings;
use crate::{daemon, random_seed, simulation};

/// A member that has lost its quorum, or a dead connection, shows only when something is asked of it.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// How long a shutdown spends on each courtesy: resigning, removing lane marks, delivering the last events.
pub(crate) const COURTESY_TIMEOUT: Duration = Duration::from_secs(2);

impl Core {
    /// Opens a store, and returns once every record is loaded.
    pub async fn open(backend: Arc<dyn Backend>, settings: Settings) -> Result<Self> {
        settings.validate()?;
        let (opened, opening) = oneshot::channel();
        let running = async move || {
            let closed = CancellationToken::new();
            let _closed_at_exit = closed.clone().drop_guard();
            run(backend, settings, opened, closed).await;
        };
        let failed =
            |cause: String| Error::new(ErrorCode::Internal, format!("cannot start the store's thread: {cause}"));
        if simulation::is_running() {
            actix::spawn(running());
        } else {
            let thread = std::thread::Builder::new().name("trimtab".to_owned());
            thread.spawn(|| actix::System::new().block_on(running())).map_err(|error| failed(error.to_string()))?;
        }
        opening.await.map_err(|_| failed("it panicked".to_owned()))?
    }
}

async fn run(
    backend: Arc<dyn Backend>,
    settings: Settings,
    mut opened: oneshot::Sender<Result<Core>>,
    closed: CancellationToken,
) {
    let patience = settings.timing.open_timeout;
    let load = async {
        if !settings.create {
            load::must_exist(&*backend, patience).await?;
        }
        load::current(&*backend, patience, None).await
    };
    let loaded = tokio::select! {
        loaded = load => loaded,
        () = opened.closed() => Err(crate::core::shut_down()),
    };
    let snapshot = match loaded {
        Ok(snapshot) => snapshot,
        Err(error) => {
            backend.close().await;
            return drop(opened.send(Err(error)));
        }
    };
    let shared = Arc::new(Shared::new(backend, settings, snapshot, closed));
    let pipeline = Pipeline::new(shared.clone());
    let core = Core::for_tasks(shared.clone(), Owners::start(&pipeline));

    let mirror = actix::spawn(supervise("mirror", shared.clone(), follow::run));
    for _ in 0..barrier::ROUNDS_IN_FLIGHT {
        actix::spawn(supervise("barrier", shared.clone(), barrier::run));
    }
    actix::spawn(supervise("probe", core.clone(), probe));
    // A mark's name tells which process wrote a revision.
    let process = random_seed();
    let start_lane =
        |number: usize| actix::spawn(lane::run(pipeline.clone(), format!("{process:016x}-{number}").into()));
    let lanes: Vec<_> = (0..shared.backend.traits().lanes).map(start_lane).collect();
    let daemon = actix::spawn(supervise("daemon", core.clone(), daemon::run));
    // If the caller has gone, this drops the only user's handle, which starts the shutdown.
    drop(opened.send(Ok(core.for_users())));

    // Each step below is bounded, and the next one runs whether or not it finished.
    shared.closing.cancelled().await;
    let all_places = u32::try_from(shared.settings.limits.calls_max).unwrap_or(u32::MAX);
    let calls = timeout(shared.settings.timing.call_timeout, shared.calls.acquire_many(all_places));
    let _ = tokio::join!(calls, daemon);
    let _ = timeout(COURTESY_TIMEOUT, shared.barrier.wait()).await;
    shared.drained.cancel();
    shared.barrier.close();
    shared.log.close();
    let _ = timeout(COURTESY_TIMEOUT, join_all(lanes)).await;
    mirror.abort();
    shared.backend.close().await;
}

/// Runs a task, and again after each panic.
async fn supervise<S: Clone, F: Future<Output = ()>>(name: &str, state: S, task: impl Fn(S) -> F) {
    while AssertUnwindSafe(task(state.clone())).catch_unwind().await.is_err() {
        tracing::error!(task = name, "a task panicked, and is being started again");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn probe(core: Core) {
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        // A failure has been noted, and has already made the backend look for another member.
        if core.current().await.is_ok() {
            core.log.wake();
        }
        core.pins.expire();
    }
}
