//! What every handle and background task shares, and the ways into it: read, submit and run.

use std::ops::Deref;
use std::sync::Arc;

use actix::Addr;
use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::sync::{CancellationToken, DropGuard};
use trimtab_schemas::stored::{Id, Key, Kind};
use trimtab_schemas::{ConvergenceReport, Error, ErrorCode, Result, WatchOptions};

use crate::backend::{Backend, Fault, retry};
use crate::commit::command::{Admission, Command, Done};
use crate::commit::owner::{Owner, Owners};
use crate::daemon::election::Term;
use crate::events::log::EventLog;
use crate::events::{Watch, subscribe};
use crate::game_server::Steering;
use crate::health::Health;
use crate::listing::Pins;
use crate::lrp::pass::Outcome;
use crate::metrics::Metrics;
use crate::mirror::Mirror;
use crate::mirror::barrier::Barrier;
use crate::settings::Settings;
use crate::simulation;
use crate::snapshot::Snapshot;
use crate::turns::Turns;
use crate::tx::{STEP_KEYS_MAX, Tx, World};

/// The state of one open store.
pub struct Shared {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) settings: Settings,
    /// The store's own thread, where all backend calls run.
    pub(crate) runtime: tokio::runtime::Handle,
    pub(crate) mirror: Mirror,
    pub(crate) barrier: Barrier,
    pub(crate) log: EventLog,
    pub(crate) pins: Pins,
    pub(crate) health: Health,
    pub(crate) metrics: Metrics,
    pub(crate) steering: Arc<Steering>,
    #[cfg(feature = "lua")]
    pub(crate) scripting: crate::object::Scripting,
    pub(crate) calls: Arc<Semaphore>,
    /// Places that only renewals may take, once `calls` has none.
    renewals: Arc<Semaphore>,
    background_writes: Semaphore,
    pub(crate) catch_ups: Arc<Semaphore>,
    /// Over processes alone.
    pub(crate) passes: Turns<Outcome>,
    pub(crate) dry_runs: Turns<Outcome>,
    /// Over every family: those that write, and those that do not.
    pub(crate) whole_passes: [Turns<ConvergenceReport>; 2],
    pub(crate) placing: tokio::sync::Mutex<()>,
    pub(crate) tidying: tokio::sync::Mutex<()>,
    pub(crate) last_pass: Mutex<Option<ConvergenceReport>>,
    /// Set while this process leads.
    pub(crate) term: Mutex<Option<Term>>,
    /// The steps of a shutdown: no new calls, none left in flight, everything released.
    pub(crate) closing: CancellationToken,
    pub(crate) drained: CancellationToken,
    pub(crate) closed: CancellationToken,
}

impl Shared {
    /// Must be called on the store's thread.
    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        settings: Settings,
        snapshot: Snapshot,
        closed: CancellationToken,
    ) -> Self {
        let limits = &settings.limits;
        Self {
            backend,
            runtime: tokio::runtime::Handle::current(),
            log: EventLog::new(snapshot.cursor(), limits.history_bytes_max),
            mirror: Mirror::new(snapshot),
            barrier: Barrier::default(),
            pins: Pins::default(),
            health: Health::new(settings.clock.clone()),
            metrics: Metrics::new(),
            steering: Arc::default(),
            #[cfg(feature = "lua")]
            scripting: crate::object::Scripting::new(&settings.lua),
            calls: Arc::new(Semaphore::new(limits.calls_max)),
            renewals: Arc::new(Semaphore::new(limits.calls_max)),
            background_writes: Semaphore::new(limits.background_writes_max),
            catch_ups: Arc::new(Semaphore::new(limits.catch_ups_max)),
            passes: Turns::default(),
            dry_runs: Turns::default(),
            whole_passes: Default::default(),
            placing: tokio::sync::Mutex::default(),
            tidying: tokio::sync::Mutex::default(),
            last_pass: Mutex::default(),
            term: Mutex::default(),
            closing: CancellationToken::new(),
            drained: CancellationToken::new(),
            closed,
            settings,
        }
    }

    pub(crate) fn world<'a>(&'a self, snapshot: &'a Snapshot) -> World<'a> {
        let now = self.settings.clock.now();
        let in_touch_since = self.health.in_touch_since().unwrap_or(now);
        World { snapshot, timing: &self.settings.timing, now, in_touch_since, step_keys: self.step_keys() }
    }

    pub(crate) fn step_keys(&self) -> usize {
        STEP_KEYS_MAX.min(self.backend.traits().batch_ops_max / 2 - 2)
    }

    pub(crate) fn compacts(&self) -> bool {
        self.settings.compact.unwrap_or(self.backend.traits().exclusive)
    }

    /// Fails `work` with `Unavailable`, citing the backend's last fault, if it outlasts a call's time.
    pub(crate) async fn within_deadline<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let timeout = self.settings.timing.call_timeout;
        tokio::time::timeout(timeout, work).await.unwrap_or_else(|_| {
            let cause = self.health.last_fault().map(|fault| format!(": {fault}")).unwrap_or_default();
            Err(Error::unavailable(format!("gave up after {timeout:?}{cause}")))
        })
    }
}

pub(crate) fn shut_down() -> Error {
    Error::unavailable("the store is shut down")
}

/// Makes a removal with its tidying up or, if a full database refuses those writes, without.
pub(crate) async fn even_when_full<T, F: Future<Output = Result<T>>>(remove: impl Fn(bool) -> F) -> Result<T> {
    match remove(true).await {
        Err(error) if error.code() == ErrorCode::NoSpace && !error.outcome_unknown() => remove(false).await,
        done => done,
    }
}

/// A handle on an open store. The store shuts down when the last one that a user holds is dropped.
#[derive(Clone)]
pub struct Core {
    shared: Arc<Shared>,
    pub(crate) owners: Arc<Owners>,
    /// Set if calls through this handle may act only as this cell.
    only_cell: Option<Id>,
    /// Background tasks hold none, so that they do not keep the store open.
    _keep_open: Option<Arc<DropGuard>>,
}

impl Deref for Core {
    type Target = Arc<Shared>;

    fn deref(&self) -> &Arc<Shared> {
        &self.shared
    }
}

impl Core {
    pub(crate) fn for_tasks(shared: Arc<Shared>, owners: Owners) -> Self {
        Self { shared, owners: Arc::new(owners), only_cell: None, _keep_open: None }
    }

    pub(crate) fn for_users(&self) -> Self {
        Self { _keep_open: Some(Arc::new(self.closing.clone().drop_guard())), ..self.clone() }
    }

    /// A handle whose reports and calls on game servers may concern only this cell. Each rule checks that in its own write.
    pub fn as_cell(&self, cell_id: Id) -> Self {
        Self { only_cell: Some(cell_id), ..self.clone() }
    }

    /// A snapshot that holds every write acknowledged, by any process, before this call.
    pub(crate) async fn current(&self) -> Result<Arc<Snapshot>> {
        let snapshot = self.current_or_partial().await?;
        snapshot.must_be_whole().map(|()| snapshot)
    }

    /// The same, even during an import.
    pub(crate) async fn current_or_partial(&self) -> Result<Arc<Snapshot>> {
        self.within_deadline(self.barrier.wait()).await
    }

    /// Waits for the mirror to show a command's result.
    pub(crate) async fn after<T>(&self, done: &Done<T>) -> Result<Arc<Snapshot>> {
        self.within_deadline(async { Ok(self.mirror.see(done.revision).await) }).await
    }

    /// Admits a call that may write, or refuses it at once.
    pub(crate) fn admit(&self) -> Result<Admission> {
        let place = self.calls.clone().try_acquire_owned();
        if self.closing.is_cancelled() {
            return Err(shut_down());
        }
        let limit = self.settings.limits.calls_max;
        place.map(Arc::new).map_err(|_| {
            Error::new(ErrorCode::Overloaded, format!("{limit} writes are under way already; try again shortly"))
        })
    }

    /// Admits a heartbeat even under overload, which would otherwise make healthy cells absent and add more work.
    pub(crate) fn admit_renewal(&self) -> Result<Admission> {
        self.admit().or_else(|error| match error.code() {
            ErrorCode::Overloaded => self.renewals.clone().try_acquire_owned().map(Arc::new).map_err(|_| error),
            _ => Err(error),
        })
    }

    /// Admits one of the store's own calls, which overload must not refuse. There are few of them.
    pub(crate) fn admit_own() -> Admission {
        Arc::new(Arc::new(Semaphore::new(1)).try_acquire_owned().expect("the semaphore is new"))
    }

    /// Has `owner` decide `rule` until its writes land or it writes nothing on current state.
    pub(crate) async fn submit<T: Send + 'static>(
        &self,
        owner: &Addr<Owner>,
        admission: Admission,
        mut rule: impl FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<Done<T>> {
        let only_cell = self.only_cell.clone();
        let (command, mut receipt) = Command::new(admission, move |tx: &mut Tx<'_>| {
            tx.world.snapshot.must_be_whole()?;
            tx.only_cell.clone_from(&only_cell);
            rule(tx)
        });
        owner.do_send(command);
        let error = match self.within_deadline(async { Ok((&mut receipt.answer).await) }).await {
            Ok(Ok(answer)) => return answer,
            Ok(Err(_)) => self.dropped(),
            Err(timed_out) => timed_out,
        };
        Err(error.with_unknown_outcome(receipt.ticket.abandon()))
    }

    /// A whole call that is one rule.
    pub(crate) async fn decide<T: Send + 'static>(
        &self,
        owner: &Addr<Owner>,
        rule: impl FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.submit(owner, self.admit()?, rule).await?.reply)
    }

    /// The current record at `key`; `Corrupt` if it is unreadable, and `missing` if there is none.
    pub(crate) async fn read<T: Kind + Clone>(&self, key: &Key, missing: impl FnOnce() -> Error) -> Result<T> {
        self.current().await?.get::<T>(key)?.map(|record| (**record).clone()).ok_or_else(missing)
    }

    /// Submits many rules, a bounded number at a time in all, and yields their results as they come.
    pub(crate) fn submit_each<'a, T: Send + 'static, R: FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static>(
        &'a self,
        owner: &'a Addr<Owner>,
        admission: &'a Admission,
        rules: Vec<R>,
    ) -> impl Stream<Item = Result<Done<T>>> + Send + Unpin + 'a {
        let submit = move |rule: R| async move {
            let _place = self.background_writes.acquire().await;
            self.submit(owner, admission.clone(), rule).await
        };
        futures_util::stream::iter(rules).map(submit).buffer_unordered(self.settings.limits.background_writes_max)
    }

    /// Runs `work` on the store's thread, which owns the backend's connections.
    pub(crate) async fn on_store_thread<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.runtime.spawn(work).await.unwrap_or_else(|_| Err(self.dropped()))
    }

    /// Runs long work on a thread of its own, so that it delays no caller.
    pub(crate) async fn off_thread<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        if simulation::is_running() {
            return Ok(work());
        }
        self.runtime.spawn_blocking(work).await.map_err(|_| self.dropped())
    }

    /// Makes a backend call that is safe to repeat, until it works or a call's time is up.
    pub(crate) async fn ask<T: Send + 'static, F: Future<Output = Result<T, Fault>> + Send>(
        &self,
        call: impl Fn(Arc<dyn Backend>) -> F + Send + Sync + 'static,
    ) -> Result<T> {
        let (backend, patience) = (self.backend.clone(), self.settings.timing.call_timeout);
        self.within_deadline(self.on_store_thread(async move { Ok(retry(patience, || call(backend.clone())).await?) }))
            .await
    }

    /// Why work on the store's thread ended with no answer.
    pub(crate) fn dropped(&self) -> Error {
        if self.drained.is_cancelled() {
            return shut_down();
        }
        Error::new(ErrorCode::Internal, "the call ended in a panic, which has been logged; the store goes on")
    }

    /// The current revision, which proves that the backend answers and the mirror follows it.
    pub async fn revision(&self) -> Result<u64> {
        Ok(self.current().await?.revision)
    }

    /// Opens a stream of events.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        subscribe::open(self.clone(), options).await
    }

    /// Forgets history before `revision`.
    pub async fn compact(&self, revision: u64) -> Result<()> {
        let current = self.current_or_partial().await?.revision;
        if revision > current {
            return Err(Error::invalid("revision", format!("is ahead of the store, which is at {current}")));
        }
        self.ask(move |backend| async move { backend.compact(revision.max(1)).await }).await?;
        self.log.compact(revision);
        Ok(())
    }

    /// Finishes the writes in flight, resigns, ends every stream and releases the backend.
    pub async fn shutdown(&self) {
        self.closing.cancel();
        self.closed.cancelled().await;
    }
}
