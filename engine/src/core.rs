//! What every handle and background task shares, and the ways into it: read, submit and run.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use trimtab_schemas::stored::{Id, Key, Stored};
use trimtab_schemas::{Error, ErrorCode, Result, WatchOptions};

use crate::backend::{Backend, Fault, retry};
use crate::blueprint::Hooks;
use crate::cache::Cache;
use crate::cache::read_index::ReadIndex;
use crate::commit::command::{Command, Done, Permit};
use crate::controller::{Actors, Controller};
use crate::election::Term;
use crate::events::log::EventLog;
use crate::events::{Watch, subscribe};
use crate::health::Health;
use crate::metrics::Metrics;
use crate::pins::Pins;
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::time::Timeout;
use crate::tx::{STEP_KEYS_MAX, Tx, World};
use crate::{panics, random_seed, simulation};

/// The state of one open store.
pub struct Shared {
    pub backend: Arc<dyn Backend>,
    pub settings: Settings,
    pub cache: Cache,
    pub metrics: Metrics,
    pub(crate) hooks: Arc<dyn Hooks>,
    pub(crate) actors: Actors,
    /// The store's own thread, where all backend calls run.
    pub(crate) runtime: tokio::runtime::Handle,
    pub(crate) read_index: ReadIndex,
    pub(crate) log: EventLog,
    pub(crate) pins: Pins,
    pub(crate) health: Health,
    pub call_timeout: Timeout,
    pub(crate) calls: Arc<Semaphore>,
    /// Permits that only renewals may take, once `calls` has none.
    renewals: Arc<Semaphore>,
    background_writes: Semaphore,
    pub(crate) catch_ups: Arc<Semaphore>,
    /// A shutdown waits for each of these to resign.
    pub(crate) campaigns: TaskTracker,
    /// Two candidates' keys in one batch would have one revision, and so their terms one number.
    pub(crate) entering_election: tokio::sync::Mutex<()>,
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
        hooks: Arc<dyn Hooks>,
        actors: Actors,
        cache: Cache,
        closed: CancellationToken,
    ) -> Self {
        let limits = &settings.limits;
        Self {
            backend,
            hooks,
            actors,
            runtime: tokio::runtime::Handle::current(),
            log: EventLog::new(cache.latest().cursor(), limits.history_bytes_max),
            cache,
            read_index: ReadIndex::default(),
            pins: Pins::default(),
            health: Health::new(settings.clock.clone()),
            metrics: Metrics::new(),
            call_timeout: Timeout::new(settings.timing.call_timeout),
            calls: Arc::new(Semaphore::new(limits.calls_max)),
            renewals: Arc::new(Semaphore::new(limits.calls_max)),
            background_writes: Semaphore::new(limits.background_writes_max),
            catch_ups: Arc::new(Semaphore::new(limits.catch_ups_max)),
            campaigns: TaskTracker::new(),
            entering_election: Default::default(),
            closing: CancellationToken::new(),
            drained: CancellationToken::new(),
            closed,
            settings,
        }
    }

    /// Spawns a task on the store's thread. In a simulation it is a local task, which pauses and dies with its store.
    pub(crate) fn spawn<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        if simulation::is_running() { tokio::task::spawn_local(task) } else { self.runtime.spawn(task) }
    }

    pub fn world<'a>(&'a self, snapshot: &'a Snapshot) -> World<'a> {
        let now = self.settings.clock.now();
        let in_touch_since = self.health.in_touch_since().unwrap_or(now);
        World { snapshot, timing: &self.settings.timing, now, in_touch_since, step_keys: self.step_keys() }
    }

    /// How many keys one step of a long job may write.
    pub fn step_keys(&self) -> usize {
        STEP_KEYS_MAX.min(self.backend.traits().batch_ops_max / 2 - 2)
    }

    /// Fails `work` with `Unavailable`, citing the backend's last fault, if it outlasts a call's time.
    pub async fn within_deadline<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.call_timeout.run(work).await.unwrap_or_else(|| {
            let cause = self.health.last_fault().map(|fault| format!(": {fault}")).unwrap_or_default();
            Err(Error::unavailable(format!("gave up after {:?}{cause}", self.settings.timing.call_timeout)))
        })
    }
}

pub(crate) fn shut_down() -> Error {
    Error::unavailable("the store is shut down")
}

/// Makes a removal with the writes that follow from it or, if a full database refuses those, without them.
pub async fn even_when_full<T, F: Future<Output = Result<T>>>(remove: impl Fn(bool) -> F) -> Result<T> {
    match remove(true).await {
        Err(error) if error.code() == ErrorCode::NoSpace && !error.outcome_unknown() => remove(false).await,
        done => done,
    }
}

/// Whose handle a [`Core`] is.
#[derive(Clone)]
enum Holder {
    /// The store shuts down when the last of these is dropped.
    User(#[expect(dead_code, reason = "dropping it is its use")] Arc<DropGuard>),
    /// A user's code that the store runs, which must not keep it open.
    Guest,
    /// The store's own task. Overload does not refuse it, and its streams are not counted.
    Store,
}

/// A handle on an open store, and the terms on which calls through it may write.
#[derive(Clone)]
pub struct Core {
    shared: Arc<Shared>,
    holder: Holder,
    /// The identity that callers through this handle are limited to. Rules say what that allows.
    caller: Option<Id>,
    /// Every write through this handle depends on this term still lasting.
    term: Option<Arc<Term>>,
    /// In a dry run, the snapshot that takes its writes in place of the backend.
    scratch: Option<Arc<Mutex<Arc<Snapshot>>>>,
}

impl Deref for Core {
    type Target = Arc<Shared>;

    fn deref(&self) -> &Arc<Shared> {
        &self.shared
    }
}

/// Handles.
impl Core {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, holder: Holder::Store, caller: None, term: None, scratch: None }
    }

    /// A handle for one of the store's own tasks.
    pub(crate) fn detached(&self) -> Self {
        Self::new(self.shared.clone())
    }

    pub(crate) fn for_users(&self) -> Self {
        Self { holder: Holder::User(Arc::new(self.closing.clone().drop_guard())), ..self.clone() }
    }

    /// A handle for a user's code that the store runs. Its calls are admitted as any user's are.
    pub fn for_guest(&self) -> Self {
        Self { holder: Holder::Guest, ..self.clone() }
    }

    pub(crate) fn is_stores_own(&self) -> bool {
        matches!(self.holder, Holder::Store)
    }

    pub fn limited_to(&self, caller: Id) -> Self {
        Self { caller: Some(caller), ..self.clone() }
    }

    /// The identity that this handle is limited to.
    pub fn caller(&self) -> Option<&Id> {
        self.caller.as_ref()
    }

    pub(crate) fn fenced_by(&self, term: Term) -> Self {
        Self { term: Some(Arc::new(term)), ..self.clone() }
    }

    /// The term that fences this handle's writes.
    pub fn term(&self) -> Option<&Term> {
        self.term.as_deref()
    }

    /// Fails if this handle is fenced by a term that has ended. It is for effects that no guard can cover.
    pub fn must_lead_in(&self, snapshot: &Snapshot) -> Result<()> {
        self.term.iter().try_for_each(|term| term.must_last_in(snapshot))
    }

    /// A handle on a private copy of the current state. Calls through it see each other's writes, and nobody else does.
    pub async fn dry_run(&self) -> Result<Self> {
        Ok(Self { scratch: Some(Arc::new(Mutex::new(self.current().await?))), ..self.clone() })
    }

    pub fn is_dry_run(&self) -> bool {
        self.scratch.is_some()
    }
}

/// Reading.
impl Core {
    /// A snapshot that holds every write acknowledged, by any process, before this call.
    pub async fn current(&self) -> Result<Arc<Snapshot>> {
        let snapshot = self.current_or_partial().await?;
        snapshot.must_be_whole().map(|()| snapshot)
    }

    /// The same, even during an import.
    pub async fn current_or_partial(&self) -> Result<Arc<Snapshot>> {
        if let Some(scratch) = &self.scratch {
            return Ok(scratch.lock().clone());
        }
        self.within_deadline(self.read_index.wait()).await.inspect_err(|_| self.health.note_gap())
    }

    /// A snapshot that holds every write acknowledged through this process. It costs no call to the backend.
    pub async fn with_own_writes(&self) -> Arc<Snapshot> {
        self.cache.see_own_writes().await;
        self.scratch.as_ref().map_or_else(|| self.cache.latest(), |scratch| scratch.lock().clone())
    }

    /// Waits for the cache to show a command's result.
    pub async fn after<T>(&self, done: &Done<T>) -> Result<Arc<Snapshot>> {
        self.within_deadline(async { Ok(self.cache.see(done.revision).await) }).await
    }

    /// The current record at `key`; `Corrupt` if it is unreadable, and `missing` if there is none.
    pub async fn read<T: Stored + Clone>(&self, key: &Key, missing: impl FnOnce() -> Error) -> Result<T> {
        self.current().await?.read::<T>(key)?.map(Arc::unwrap_or_clone).ok_or_else(missing)
    }

    /// The current revision, which proves that the backend answers and the cache follows it.
    pub async fn revision(&self) -> Result<u64> {
        Ok(self.current().await?.revision)
    }

    /// The same proof, unless a read has given it within `age`.
    pub async fn must_be_in_touch(&self, age: Duration) -> Result<()> {
        let is_recent = self.metrics.current_at.lock().elapsed() < age;
        if is_recent { self.cache.latest().must_be_whole() } else { self.current().await.map(drop) }
    }

    /// Opens a stream of events.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        subscribe::open(self.clone(), options).await
    }
}

/// Writing.
impl Core {
    /// Admits a call that may write, or refuses it at once.
    pub fn admit(&self) -> Result<Permit> {
        let calls = if self.is_stores_own() { Arc::new(Semaphore::new(1)) } else { self.calls.clone() };
        let permit = calls.try_acquire_owned();
        if self.closing.is_cancelled() && !self.is_stores_own() {
            return Err(shut_down());
        }
        if self.term.is_some() {
            self.must_lead_in(&self.cache.latest())?;
        }
        let limit = self.settings.limits.calls_max;
        permit.map(Arc::new).map_err(|_| {
            Error::new(ErrorCode::Overloaded, format!("{limit} writes are under way already; try again shortly"))
        })
    }

    /// Admits a heartbeat even under overload. Refusing it would make its healthy sender look dead, and add more work.
    pub fn admit_renewal(&self) -> Result<Permit> {
        self.admit().or_else(|error| match error.code() {
            ErrorCode::Overloaded => self.renewals.clone().try_acquire_owned().map(Arc::new).map_err(|_| error),
            _ => Err(error),
        })
    }

    /// Has the actor of `C` decide `rule` until its writes land or it writes nothing on current state.
    pub async fn submit<C: Controller, T: Send + 'static>(
        &self,
        permit: Permit,
        mut rule: impl FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<Done<T>> {
        let (caller, term) = (self.caller.clone(), self.term.clone());
        let mut rule = move |tx: &mut Tx<'_>| {
            tx.unguarded().must_be_whole()?;
            term.iter().try_for_each(|term| term.fence(tx))?;
            tx.caller.clone_from(&caller);
            rule(tx)
        };
        if let Some(scratch) = &self.scratch {
            let mut snapshot = scratch.lock();
            let mut tx = Tx::new(self.world(&snapshot), random_seed());
            let (reply, decision) = (panics::catch(|| rule(&mut tx))??, tx.finish());
            Arc::make_mut(&mut snapshot).apply(&decision);
            return Ok(Done { reply, revision: snapshot.revision });
        }
        let (command, mut receipt) = Command::new(permit, rule);
        self.actors.send::<C>(command);
        let error = match self.within_deadline(async { Ok((&mut receipt.answer).await) }).await {
            Ok(Ok(answer)) => return answer,
            Ok(Err(_)) => self.dropped(),
            Err(timed_out) => {
                self.health.note_gap();
                timed_out
            }
        };
        Err(error.with_unknown_outcome(receipt.ticket.abandon()))
    }

    /// What `rule` answers on a snapshot that is known to be current, if it succeeds there and writes nothing.
    pub fn answer_on<T>(&self, snapshot: &Snapshot, rule: impl FnOnce(&mut Tx<'_>) -> Result<T>) -> Option<T> {
        let try_rule = || {
            let mut tx = Tx::new(self.world(snapshot), 0);
            tx.caller.clone_from(&self.caller);
            rule(&mut tx).ok().filter(|_| !tx.has_writes())
        };
        panics::catch(try_rule).ok()?
    }

    /// A whole call that is one rule.
    pub async fn decide<C: Controller, T: Send + 'static>(
        &self,
        rule: impl FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.submit::<C, T>(self.admit()?, rule).await?.reply)
    }

    /// Submits many rules, a bounded number at a time in all, and yields each label with its result as those come.
    pub fn submit_each<'a, C: Controller, L: Send + 'a, T: Send + 'static>(
        &'a self,
        permit: &'a Permit,
        rules: Vec<(L, impl FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static)>,
    ) -> impl Stream<Item = (L, Result<T>)> + Send + Unpin + 'a {
        let submit = move |(label, rule)| async move {
            let _permit = self.background_writes.acquire().await;
            (label, self.submit::<C, T>(permit.clone(), rule).await.map(|done| done.reply))
        };
        futures_util::stream::iter(rules).map(submit).buffer_unordered(self.settings.limits.background_writes_max)
    }

    /// Forgets history before `revision`.
    pub async fn compact(&self, revision: u64) -> Result<()> {
        self.compact_unless_refused(revision).await?.map_err(Error::unavailable)
    }

    /// The inner error is the backend's refusal, which lasts until someone changes the set-up.
    pub(crate) async fn compact_unless_refused(&self, revision: u64) -> Result<Result<(), String>> {
        let snapshot = self.current_or_partial().await?;
        self.must_lead_in(&snapshot)?;
        if revision > snapshot.revision {
            return Err(Error::invalid(
                "revision",
                format!("is ahead of the store, which is at {}", snapshot.revision),
            ));
        }
        let compact = move |backend: Arc<dyn Backend>| async move {
            match backend.compact(revision.max(1)).await {
                Err(Fault::Rejected(cause)) => Ok(Err(cause)),
                result => result.map(Ok),
            }
        };
        Ok(self.ask(compact).await?.inspect(|()| self.log.compact(revision)))
    }
}

/// Running.
impl Core {
    /// Runs `work` on the store's thread, which owns the backend's connections.
    pub async fn on_store_thread<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.runtime.spawn(work).await.unwrap_or_else(|_| Err(self.dropped()))
    }

    /// Runs long work over a snapshot on a thread of its own, so that it delays no caller.
    pub async fn off_thread<T: Send + 'static>(
        &self,
        snapshot: Arc<Snapshot>,
        work: impl FnOnce(World<'_>) -> T + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        let work = move || panics::catch(|| work(shared.world(&snapshot)));
        if simulation::is_running() {
            return work();
        }
        self.runtime.spawn_blocking(work).await.map_err(|_| self.dropped())?
    }

    /// Makes a backend call that is safe to repeat, until it works or a call's time is up.
    pub async fn ask<T: Send + 'static, F: Future<Output = Result<T, Fault>> + Send>(
        &self,
        call: impl Fn(Arc<dyn Backend>) -> F + Send + Sync + 'static,
    ) -> Result<T> {
        let (backend, timeout) = (self.backend.clone(), self.settings.timing.call_timeout);
        self.within_deadline(self.on_store_thread(async move { Ok(retry(timeout, || call(backend.clone())).await?) }))
            .await
    }

    /// Why work on the store's thread ended with no answer.
    pub(crate) fn dropped(&self) -> Error {
        if self.drained.is_cancelled() {
            return shut_down();
        }
        Error::new(ErrorCode::Internal, "the call ended in a panic, which has been logged; the store goes on")
    }

    /// Finishes the writes in flight, resigns, ends every stream and releases the backend.
    pub async fn shutdown(&self) {
        self.closing.cancel();
        self.until_closed().await;
    }

    pub async fn until_closed(&self) {
        self.closed.cancelled().await;
    }
}
