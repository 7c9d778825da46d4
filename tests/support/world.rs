//! A store on either backend, with a clock that tests move and a back door to its keys.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use tempfile::TempDir;
use trimtab::{
    ActualLrp, CellRegistration, ConvergenceReport, Event, Lrps, ManualClock, Presence, Query, Result, Store,
    StoreBuilder, StreamExt, Watch, WatchOptions,
};
use trimtab_engine::backend::etcd::EtcdBackend;
use trimtab_engine::backend::local::LocalBackend;
use trimtab_engine::backend::{Backend, Range, Txn, Value, Write};

use super::etcd::{Cluster, SHARED, fresh_prefix};
use super::faulty::Faulty;
use super::{address, holder, kinds, lobby, seconds};

#[derive(Clone, Copy, PartialEq)]
pub enum On {
    Local,
    Etcd,
}

/// An empty place for a store.
pub struct Site {
    /// For the test's own reads and writes.
    pub raw: Arc<dyn Backend>,
    etcd: Option<trimtab::Etcd>,
    _cluster: Option<Cluster>,
    _folder: Option<TempDir>,
}

impl Site {
    pub fn new(on: On) -> Self {
        match on {
            On::Etcd => Self::on_cluster(&SHARED),
            On::Local => {
                let folder = TempDir::new().unwrap();
                let raw = Arc::new(LocalBackend::new(Some(folder.path().to_owned())));
                Self { raw, etcd: None, _cluster: None, _folder: Some(folder) }
            }
        }
    }

    /// For tests that make a great many writes.
    pub fn in_memory() -> Self {
        Self { raw: Arc::new(LocalBackend::new(None)), etcd: None, _cluster: None, _folder: None }
    }

    /// For tests that compact, which on etcd reaches every prefix.
    pub fn private(on: On) -> Self {
        let cluster = (on == On::Etcd).then(|| Cluster::single(&[]));
        cluster.as_ref().map_or_else(|| Self::new(on), Self::on_cluster).owning(cluster)
    }

    pub fn on_cluster(cluster: &Cluster) -> Self {
        Self::under(cluster, &fresh_prefix())
    }

    pub fn under(cluster: &Cluster, prefix: &str) -> Self {
        let etcd = cluster.config(prefix);
        Self { raw: Arc::new(EtcdBackend::new(etcd.clone()).unwrap()), etcd: Some(etcd), _cluster: None, _folder: None }
    }

    fn owning(self, cluster: Option<Cluster>) -> Self {
        Self { _cluster: cluster, ..self }
    }

    /// Opens one more store here, as another process would, with a place to inject its faults.
    pub async fn open(&self, builder: StoreBuilder) -> (Store, Arc<Faulty>) {
        let faulty = Faulty::new(match &self.etcd {
            Some(etcd) => Arc::new(EtcdBackend::new(etcd.clone()).unwrap()),
            None => {
                // Starts the backend's own task on the test's runtime, which outlives every store.
                self.dump().await;
                self.raw.clone()
            }
        });
        (builder.open_backend(faulty.clone()).await.unwrap(), faulty)
    }

    pub async fn dump(&self) -> Vec<(String, Value)> {
        let page = self.raw.range(Range { limit: 1_000_000, ..Range::default() }).await.unwrap();
        page.items.into_iter().map(|(key, value)| (String::from_utf8_lossy(&key).into_owned(), value)).collect()
    }

    pub async fn keys(&self, prefix: &str) -> Vec<String> {
        self.dump().await.into_iter().map(|(key, _)| key).filter(|key| key.starts_with(prefix)).collect()
    }

    pub async fn get(&self, key: &str) -> Option<Value> {
        self.raw.range(Range::key(key)).await.unwrap().items.pop().map(|(_, value)| value)
    }

    pub async fn set(&self, key: &str, value: Option<&str>) {
        let write =
            Write { key: key.to_owned().into(), value: value.map(|value| value.to_owned().into()), lease: None };
        self.raw.commit(&Txn { guards: Vec::new(), writes: vec![write] }.into()).await.unwrap();
    }

    /// Deletes every key at once.
    pub async fn empty(&self) {
        let writes = self.keys("").await.into_iter().map(|key| Write { key: key.into(), value: None, lease: None });
        self.raw.commit(&Txn { guards: Vec::new(), writes: writes.collect() }.into()).await.unwrap();
    }

    /// Ends a key's lease now, as if its time had run out.
    pub async fn expire(&self, key: &str) {
        self.raw.revoke(self.get(key).await.unwrap().lease.unwrap()).await.unwrap();
    }

    /// Runs `work`, and fails if any key was written meanwhile.
    pub async fn writes_nothing<T>(&self, work: impl Future<Output = T>) -> T {
        let before = self.dump().await;
        let result = work.await;
        assert_eq!(self.dump().await, before, "something was written");
        result
    }
}

pub struct World {
    pub store: Store,
    pub lrps: Lrps,
    pub clock: ManualClock,
    pub faulty: Arc<Faulty>,
    watch: Watch,
    pub site: Site,
}

impl World {
    /// Cells `ash`, `birch` and `cedar` are present, and domain `eu` is fresh.
    pub async fn new(on: On) -> Self {
        Self::at(Site::new(on), Store::builder()).await
    }

    pub async fn at(site: Site, builder: StoreBuilder) -> Self {
        let clock = ManualClock::new(SystemTime::now());
        let (store, faulty) = site.open(builder.clock(clock.clone())).await;
        let watch = store.watch(WatchOptions::new()).await.unwrap();
        let mut world = Self { lrps: store.lrps(), store, clock, faulty, watch, site };
        for cell in ["ash", "birch", "cedar"] {
            world.appear(cell).await;
        }
        world.store.domains().upsert("eu", Duration::ZERO).await.unwrap();
        world.events().await;
        world
    }

    /// Also `lobby` with one instance, unclaimed.
    pub async fn unclaimed(on: On) -> Self {
        let mut world = Self::new(on).await;
        world.lrps.desire_lrp(&lobby(1)).await.unwrap();
        world.events().await;
        world
    }

    /// Also `lobby` with one instance, running as `k1@ash`.
    pub async fn running(on: On) -> Self {
        let mut world = Self::unclaimed(on).await;
        world.run(0, "k1@ash").await.unwrap();
        world.events().await;
        world
    }

    pub async fn appear(&self, cell: &str) {
        self.store.cells().heartbeat(&CellRegistration::new(cell, "linux").ttl(seconds(3600))).await.unwrap();
    }

    pub async fn disappear(&self, cell: &str) {
        self.store.cells().end_presence(cell).await.unwrap();
    }

    pub async fn claim(&self, index: u32, who: &str) -> Result<ActualLrp> {
        self.lrps.report_actual_lrp_as_starting(&holder(index, who)).await
    }

    pub async fn run(&self, index: u32, who: &str) -> Result<ActualLrp> {
        self.lrps.report_actual_lrp_as_running(&holder(index, who), &address()).await
    }

    pub async fn crash(&self, index: u32, who: &str) -> Result<Option<ActualLrp>> {
        self.lrps.crash_actual_lrp(&holder(index, who), "exit 1").await
    }

    /// Crashes an unclaimed index until it has this count, and leaves it unclaimed.
    pub async fn crash_up_to(&self, index: u32, count: u32) {
        for number in 1..=count {
            self.claim(index, &format!("old{number}@ash")).await.unwrap();
            assert_eq!(self.crash(index, &format!("old{number}@ash")).await.unwrap().unwrap().crash_count, number);
            self.clock.advance(seconds(16 * 60));
            self.pass().await;
        }
    }

    pub async fn pass(&self) -> ConvergenceReport {
        self.store.converge().await.unwrap()
    }

    /// The first record of `lobby` at an index.
    pub async fn record(&self, index: u32) -> ActualLrp {
        self.lrps.get_actual_lrps_by_process_guid("lobby", Some(index)).await.unwrap().items.remove(0)
    }

    /// Each record of `lobby`, like `0 running k1@ash suspect stopping`.
    pub async fn actuals(&self) -> Vec<String> {
        self.lrps.get_actual_lrps_by_process_guid("lobby", None).await.unwrap().items.iter().map(summary).collect()
    }

    /// Each stop request, like `0 k1@ash`.
    pub async fn stops(&self) -> Vec<String> {
        let stops = self.lrps.get_all_stop_lrp_instances(&Query::all()).await.unwrap().items;
        stops
            .into_iter()
            .map(|stop| format!("{} {}@{}", stop.index, stop.instance_guid, stop.cell_id.unwrap_or_default()))
            .collect()
    }

    /// Exactly the events since the last call.
    pub async fn events(&mut self) -> Vec<Event> {
        // Events are logged before a read can see their revision, so all are ready by now.
        self.store.revision().await.unwrap();
        let ready = || tokio::task::unconstrained(self.watch.next()).now_or_never().flatten();
        std::iter::from_fn(ready).map(|event| (*event.unwrap()).clone()).collect()
    }

    pub async fn kinds(&mut self) -> Vec<&'static str> {
        kinds(&self.events().await)
    }
}

pub fn summary(record: &ActualLrp) -> String {
    let mut words = vec![record.index.to_string(), record.state.to_string()];
    words.extend(record.holder().map(|holder| holder.to_string()));
    words.extend((record.presence != Presence::Ordinary).then(|| record.presence.to_string()));
    words.extend(record.stopping.then(|| "stopping".to_owned()));
    words.join(" ")
}
