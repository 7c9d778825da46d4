//! The store's own thread: opens the backend, runs the actors and tasks, and shuts them down in order.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use trimtab_schemas::check::Validate;
use trimtab_schemas::{Error, ErrorCode, Result};

use crate::backend::{Backend, retry};
use crate::backoff::Backoff;
use crate::blueprint::Blueprint;
use crate::cache::{Cache, follow, load, read_index};
use crate::commit::pipeline::Pipeline;
use crate::commit::worker;
use crate::controller::Actors;
use crate::core::{Core, Shared};
use crate::settings::Settings;
use crate::{housekeeping, panics, random_seed, simulation};

/// A member that has lost its quorum, or a dead connection, shows only when something is asked of it.
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
/// How long a shutdown spends on each courtesy: resigning, removing sequence keys, delivering the last events.
pub(crate) const COURTESY_TIMEOUT: Duration = Duration::from_secs(2);

impl Core {
    /// Opens a store, and returns once every record is loaded.
    pub async fn open(backend: Arc<dyn Backend>, settings: Settings, mut blueprint: Blueprint) -> Result<Self> {
        settings.validate()?;
        housekeeping::add_to(&mut blueprint, &settings, &*backend);
        let (opened, opening) = oneshot::channel();
        let running = async move || {
            let closed = CancellationToken::new();
            let _closed_at_exit = closed.clone().drop_guard();
            run(backend, settings, blueprint, opened, closed).await;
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
    Blueprint { hooks, blank, controllers }: Blueprint,
    mut opened: oneshot::Sender<Result<Core>>,
    closed: CancellationToken,
) {
    let open_timeout = settings.timing.open_timeout;
    let load = async {
        if !settings.create {
            load::must_exist(&*backend, open_timeout).await?;
        }
        let check = async { Ok(retry(open_timeout, || backend.check()).await?) };
        tokio::try_join!(biased; load::current(&*backend, &blank, open_timeout, None), check)
            .map(|(snapshot, ())| snapshot)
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
    let (actors, start_actors) = Actors::prepare(controllers);
    let shared = Arc::new(Shared::new(backend, settings, hooks, actors, Cache::new(blank, snapshot), closed));
    let (core, pipeline) = (Core::new(shared.clone()), Pipeline::new(shared.clone()));
    let cache = actix::spawn(supervise("the cache", shared.clone(), follow::run));
    for _ in 0..read_index::ROUNDS_IN_FLIGHT {
        actix::spawn(supervise("the read index", shared.clone(), read_index::run));
    }
    actix::spawn(supervise("the probe", shared.clone(), probe));
    // A sequence key's name tells which process wrote a revision. A worker that starts again takes a new one.
    let (process, numbers) = (random_seed(), Rc::new(Cell::new(0_u32)));
    let start_worker = |_| {
        let (pipeline, numbers) = (pipeline.clone(), numbers.clone());
        let id = move || format!("{process:016x}-{}", numbers.replace(numbers.get() + 1)).into();
        actix::spawn(supervise("the commit worker", shared.clone(), move |_| worker::run(pipeline.clone(), id())))
    };
    let workers: Vec<_> = (0..shared.backend.traits().workers).map(start_worker).collect();
    start_actors(&core, &pipeline);
    // If the caller has gone, this drops the only user's handle, which starts the shutdown.
    drop(opened.send(Ok(core.for_users())));

    // Each step below is bounded, and the next one runs whether or not it finished.
    shared.closing.cancelled().await;
    let all_permits = u32::try_from(shared.settings.limits.calls_max).unwrap_or(u32::MAX);
    let calls = timeout(shared.settings.timing.call_timeout, shared.calls.acquire_many(all_permits));
    shared.campaigns.close();
    let _ = tokio::join!(calls, shared.campaigns.wait());
    let _ = timeout(COURTESY_TIMEOUT, shared.read_index.wait()).await;
    shared.drained.cancel();
    shared.read_index.close();
    shared.log.close();
    let _ = timeout(COURTESY_TIMEOUT, join_all(workers)).await;
    cache.abort();
    shared.backend.close().await;
}

/// Runs a task, and again after each panic.
async fn supervise<F: Future<Output = ()>>(part: &str, shared: Arc<Shared>, task: impl Fn(Arc<Shared>) -> F) {
    let mut backoff = Backoff::default();
    while let Err(panic) = panics::catch_async(task(shared.clone())).await {
        shared.health.note_panic(part, &panic);
        backoff.pause().await;
    }
}

async fn probe(shared: Arc<Shared>) {
    let core = Core::new(shared);
    loop {
        tokio::time::sleep(PROBE_INTERVAL).await;
        // A failure has been noted, and has already made the backend look for another member.
        if core.current().await.is_ok() {
            core.log.wake();
        }
        core.pins.expire();
        core.log.pack();
    }
}
