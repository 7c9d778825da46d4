//! The handle on an open store.

use std::fmt;
use std::sync::Arc;

use trimtab_actors::Families;
use trimtab_engine::Core;
use trimtab_schemas::backup::ImportStep;

use crate::*;

/// An open store. Clones share it, and work from any task of any tokio runtime that has timers.
///
/// It runs on a thread of its own, and shuts down when it and every handle and stream are dropped.
/// Call [`shutdown`](Self::shutdown) before the program ends, so that another process can lead at once.
#[derive(Clone)]
pub struct Store {
    families: Families,
}

impl Store {
    /// Starts to describe a store. One of the builder's `open` methods chooses the backend.
    pub fn builder() -> StoreBuilder {
        StoreBuilder::new()
    }

    /// Desired and actual LRPs, stop requests and convergence.
    pub fn lrps(&self) -> Lrps {
        self.families.lrps()
    }

    /// Cells.
    pub fn cells(&self) -> Cells {
        self.families.cells()
    }

    /// Domain freshness.
    pub fn domains(&self) -> Domains {
        self.families.domains()
    }

    /// Tasks, and their schedules.
    pub fn tasks(&self) -> Tasks {
        self.families.tasks()
    }

    /// Secrets. Writing or reading a value takes [`StoreBuilder::secret_keys`].
    pub fn secrets(&self) -> Secrets {
        self.families.secrets()
    }

    /// Instances' output.
    pub fn logs(&self) -> Logs {
        self.families.logs()
    }

    /// Port ranges, and each cell's pools.
    pub fn ports(&self) -> Ports {
        self.families.ports()
    }

    /// Game servers and allocations.
    pub fn game_servers(&self) -> GameServers {
        self.families.game_servers()
    }

    /// Scheduling units: groups, their members, and binding them all or none.
    pub fn units(&self) -> Units {
        self.families.units()
    }

    /// Users' own kinds: interpreters and objects.
    pub fn objects(&self) -> Objects {
        self.families.objects()
    }

    /// Routes and rollouts.
    pub fn traffic(&self) -> Traffic {
        self.families.traffic()
    }

    /// The resources of one of your own kinds in a namespace.
    pub fn api<K: Kind>(&self, namespace: impl Into<String>) -> Api<K> {
        Connection::api(self, namespace)
    }

    /// Reads and writes your own resources, processes and ports at one revision, or not at all. An error from `body`
    /// writes nothing.
    ///
    /// `body` runs on the store's thread, and again whenever another writer has changed what it read. So it must not
    /// block, and must have no effect outside the transaction. It may touch up to 62 keys.
    pub async fn transact<T: Send + 'static>(
        &self,
        body: impl FnMut(&mut Transaction<'_, '_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        Transaction::run(self.core(), body).await
    }

    /// Stands in the election `name`, and runs `work` while this process leads it. Once a run of `work` finishes, this
    /// resigns and returns its result. It fails with `Unavailable` if the store shuts down first.
    ///
    /// Every write through the store that `work` is given is fenced: none lands once another process may lead. When
    /// this process learns that its term is over, the future is dropped, and `work` is called again in its next term.
    pub async fn while_leading<T, F: Future<Output = T>>(
        &self,
        name: &str,
        mut work: impl FnMut(Store) -> F,
    ) -> Result<T> {
        self.core().while_leading(name, |fenced| work(Self::over(fenced))).await
    }

    /// On a fenced store, a number that is higher in each later term of its election. Pass it to systems outside the
    /// store, so that they can refuse a leader who has been replaced.
    pub fn term(&self) -> Option<u64> {
        self.core().term().map(|term| term.revision)
    }

    /// Runs one convergence pass over every kind of record. It is safe beside the daemon's.
    pub async fn converge(&self) -> Result<ConvergenceReport> {
        self.families.converge(false).await
    }

    /// Reports what a pass would do now, and writes nothing.
    pub async fn converge_dry_run(&self) -> Result<ConvergenceReport> {
        self.families.converge(true).await
    }

    /// Finds cells for what is unclaimed now, as the planner does on every event, and says how many instances it placed.
    pub async fn place(&self) -> Result<u64> {
        self.families.place().await
    }

    /// Follows changes of every kind, made through any process. Lost history arrives in the stream, as `Compacted`.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        self.core().watch(options).await
    }

    /// The current revision. It is cheap, and proves that this process is in touch with the backend.
    pub async fn revision(&self) -> Result<u64> {
        self.core().revision().await
    }

    /// Counts, the leader, and warnings for an operator.
    pub async fn status(&self) -> Result<Status> {
        self.families.status().await
    }

    /// This store's metrics, in Prometheus's text format. It answers even while the backend does not.
    pub async fn metrics(&self) -> String {
        self.families.metrics().await
    }

    /// Backs up every record, as of one revision. Writes go on meanwhile.
    pub async fn export(&self) -> Result<Export> {
        Ok(Export(Box::pin(self.families.export().await?)))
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
        self.core().compact(revision).await
    }

    /// Finishes the writes in flight, resigns leadership, ends every stream and releases the backend.
    /// Later calls, through any clone or handle, are `Unavailable`.
    pub async fn shutdown(&self) {
        self.core().shutdown().await;
    }
}

/// For the `trimtab` binary. Not a stable interface.
#[doc(hidden)]
impl Store {
    pub fn as_cell(&self, cell_id: Arc<str>) -> Self {
        Self::over(self.core().limited_to(cell_id))
    }

    pub async fn import_step(&self, step: ImportStep) -> Result<u64> {
        self.families.import_step(&step).await
    }
}

impl Store {
    pub(crate) fn over(core: Core) -> Self {
        Self { families: Families { core } }
    }

    #[cfg(feature = "http")]
    pub(crate) fn families(&self) -> &Families {
        &self.families
    }

    pub(crate) fn core(&self) -> &Core {
        &self.families.core
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
