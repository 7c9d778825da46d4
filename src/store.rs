//! Opening a store.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use trimtab_actors::backend::Backend;
use trimtab_actors::backend::local::LocalBackend;
use trimtab_actors::{Core, Settings};
use trimtab_schemas::backup::ImportStep;

use crate::{
    Backup, Cells, Clock, ConvergenceReport, Domains, Error, Export, GameServers, Limits, Lrps, Ports, Result, Router,
    Status, Timing, Traffic, UnitConfig, Units, Watch, WatchOptions,
};

/// An open store. Clones share it, and work from any task of any tokio runtime that has timers.
///
/// It runs on a thread of its own, and shuts down when it and every handle and stream are dropped.
/// Call [`shutdown`](Self::shutdown) before the program ends, so that another process can lead at once.
#[derive(Clone)]
pub struct Store {
    core: Core,
}

impl Store {
    /// Starts to describe a store. One of the builder's `open` methods chooses the backend.
    pub fn builder() -> StoreBuilder {
        StoreBuilder { settings: Settings::default() }
    }

    /// Desired and actual LRPs, stop requests and convergence.
    pub fn lrps(&self) -> Lrps {
        self.core.lrps()
    }

    /// Cells.
    pub fn cells(&self) -> Cells {
        self.core.cells()
    }

    /// Domain freshness.
    pub fn domains(&self) -> Domains {
        self.core.domains()
    }

    /// Port ranges, and each cell's pools.
    pub fn ports(&self) -> Ports {
        self.core.ports()
    }

    /// Game servers and allocations.
    pub fn game_servers(&self) -> GameServers {
        self.core.game_servers()
    }

    /// Scheduling units: groups, their members, and binding them all or none.
    pub fn units(&self) -> Units {
        self.core.units()
    }

    /// Users' own kinds: interpreters and objects.
    #[cfg(feature = "lua")]
    pub fn objects(&self) -> crate::Objects {
        self.core.objects()
    }

    /// Routes and rollouts.
    pub fn traffic(&self) -> Traffic {
        self.core.traffic()
    }

    /// Runs one convergence pass over every kind of record. It is safe beside the daemon's.
    pub async fn converge(&self) -> Result<ConvergenceReport> {
        self.core.converge(false).await
    }

    /// Reports what a pass would do now, and writes nothing.
    pub async fn converge_dry_run(&self) -> Result<ConvergenceReport> {
        self.core.converge(true).await
    }

    /// Finds cells for what is unclaimed now, as the planner does on every event, and says how many copies it placed.
    pub async fn place(&self) -> Result<u64> {
        self.core.place().await
    }

    /// Follows changes of every kind, made through any process. Lost history arrives in the stream, as `Compacted`.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        self.core.watch(options).await
    }

    /// The current revision. It is cheap, and proves that this process is in touch with the backend.
    pub async fn revision(&self) -> Result<u64> {
        self.core.revision().await
    }

    /// Counts, the leader, and warnings for an operator.
    pub async fn status(&self) -> Result<Status> {
        self.core.status().await
    }

    /// This store's metrics, in Prometheus's text format. It answers even while the backend does not.
    pub async fn metrics(&self) -> String {
        self.core.metrics().await
    }

    /// Backs up every record, as of one revision. Writes go on meanwhile.
    pub async fn export(&self) -> Result<Export> {
        Ok(Export(Box::pin(self.core.export().await?)))
    }

    /// Restores a backup into an empty store, or fails with `Conflict`. `progress` hears how many records are in.
    ///
    /// Until all are, every process refuses other calls as `Unavailable`. If it is interrupted, call it
    /// again with the same backup, through any process, and it goes on from where it was.
    pub async fn import(&self, backup: &Backup, progress: impl FnMut(u64)) -> Result<()> {
        crate::backup::import(backup, progress, |step| self.import_step(step)).await
    }

    /// Forgets history before `revision`, now. On etcd this reaches every user of the cluster.
    pub async fn compact(&self, revision: u64) -> Result<()> {
        self.core.compact(revision).await
    }

    /// Finishes the writes in flight, resigns leadership, ends every stream and releases the backend.
    /// Later calls, through any clone or handle, are `Unavailable`.
    pub async fn shutdown(&self) {
        self.core.shutdown().await;
    }
}

/// For the `trimtab` binary. Not a stable interface.
#[doc(hidden)]
impl Store {
    pub fn as_cell(&self, cell_id: Arc<str>) -> Self {
        Self { core: self.core.as_cell(cell_id) }
    }

    pub async fn import_step(&self, step: ImportStep) -> Result<u64> {
        self.core.import_step(&step).await
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

/// The settings of a store that is not open yet. Opening returns once every record is loaded, or says why it cannot.
///
/// ```
/// # use std::time::{Duration, SystemTime};
/// # use trimtab::*;
/// # #[tokio::main]
/// # async fn main() -> Result<()> {
/// let clock = ManualClock::new(SystemTime::now());
/// let timing = Timing::default().pass_interval(Duration::from_secs(10));
/// let store = Store::builder().name("test").clock(clock.clone()).timing(timing).open_in_memory().await?;
/// assert_eq!(store.status().await?.name, "test");
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct StoreBuilder {
    settings: Settings,
}

impl StoreBuilder {
    /// Names this process in [`Status`].
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = name.into();
        self
    }

    /// Embeds the convergence daemon; off by default. Of all processes that do, one is elected and converges.
    pub fn converge(mut self, converge: bool) -> Self {
        self.settings.converge = converge;
        self
    }

    /// Places unclaimed copies on cells while this process leads; off by default. It needs [`converge`](Self::converge).
    pub fn place(mut self, place: bool) -> Self {
        self.settings.place = place;
        self
    }

    /// Compacts history past [`Timing::history_retention`]. On by default for a local store.
    ///
    /// On etcd it is off by default, because compaction reaches every user of the cluster, and
    /// happens only while this process leads convergence.
    pub fn compact(mut self, compact: bool) -> Self {
        self.settings.compact = Some(compact);
        self
    }

    /// Whether opening creates a store where there is none; on by default. If not, that is `NotFound`.
    pub fn create(mut self, create: bool) -> Self {
        self.settings.create = create;
        self
    }

    /// Replaces the durations.
    pub fn timing(mut self, timing: Timing) -> Self {
        self.settings.timing = timing;
        self
    }

    /// Replaces the bounds.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = limits;
        self
    }

    /// Replaces how members of units are judged.
    pub fn units(mut self, config: UnitConfig) -> Self {
        self.settings.units = config;
        self
    }

    /// Replaces the pool that runs scripts. It may be shared with other users.
    #[cfg(feature = "lua")]
    pub fn lua(mut self, pool: crate::LuaPool) -> Self {
        self.settings.lua = pool;
        self
    }

    /// Adds the router for rollouts that have this key among their `routers`. Give every process of one store the same.
    pub fn router(mut self, key: impl Into<String>, router: impl Router) -> Self {
        self.settings.routers.insert(key.into(), Arc::new(router));
        self
    }

    /// Replaces the system clock.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.settings.clock = Arc::new(clock);
        self
    }

    /// Opens a store on etcd, shared with every process that uses the same prefix.
    #[cfg(feature = "etcd")]
    pub async fn open_etcd(self, etcd: crate::Etcd) -> Result<Store> {
        self.open_backend(Arc::new(trimtab_actors::backend::etcd::EtcdBackend::new(etcd)?)).await
    }

    /// Opens or creates a store in a folder. One process may have it open, and it has no replication.
    pub async fn open_local(self, folder: impl Into<PathBuf>) -> Result<Store> {
        let folder = folder.into();
        if folder.as_os_str().is_empty() {
            return Err(Error::invalid("folder", "must not be empty"));
        }
        if !self.settings.create && !LocalBackend::exists_in(&folder) {
            return Err(Error::not_found(format_args!("a store in {}", folder.display())));
        }
        self.open_backend(Arc::new(LocalBackend::new(Some(folder)))).await
    }

    /// Opens an empty store that keeps nothing once it is closed.
    pub async fn open_in_memory(self) -> Result<Store> {
        self.open_backend(Arc::new(LocalBackend::new(None))).await
    }

    /// For Trimtab's own tests, which put faults between the store and its backend. Not a stable interface.
    #[doc(hidden)]
    pub async fn open_backend(self, backend: Arc<dyn Backend>) -> Result<Store> {
        Ok(Store { core: Core::open(backend, self.settings).await? })
    }
}
