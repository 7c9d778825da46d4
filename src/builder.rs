//! Opening a store.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use trimtab_actors::{Families, KindIndex, OwnerCollector, Settings, key_of};
use trimtab_engine::Blueprint;
use trimtab_engine::backend::Backend;
use trimtab_engine::backend::local::LocalBackend;
use trimtab_engine::election::Duty;
use trimtab_schemas::check::Checks;

use crate::typed::controller;
use crate::*;

/// One of a user's indexes or controllers.
#[derive(Clone)]
struct Addition {
    /// `index` or `controller`.
    field: &'static str,
    name: String,
    /// Its faults are reported when the store is opened.
    checked: Result<()>,
    add_to: Arc<dyn Fn(&mut Blueprint) + Send + Sync>,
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
    additions: Vec<Addition>,
}

impl StoreBuilder {
    pub(crate) fn new() -> Self {
        Self { settings: Settings::default(), additions: Vec::new() }
    }

    /// Names this process in [`Status`].
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.engine.name = name.into();
        self
    }

    /// Embeds the convergence daemon; off by default. Of all processes that do, one is elected and converges.
    pub fn converge(mut self, converge: bool) -> Self {
        self.settings.engine.converge = converge;
        self
    }

    /// Offers to place unclaimed instances on cells; off by default. Of all processes that do, one is elected. It needs [`converge`](Self::converge).
    pub fn place(mut self, place: bool) -> Self {
        self.settings.place = place;
        self
    }

    /// Compacts history past [`Timing::history_retention`]. On by default for a local store.
    ///
    /// On etcd it is off by default, because compaction reaches every user of the cluster, and
    /// needs [`converge`](Self::converge): of all processes that offer to compact, one is elected.
    pub fn compact(mut self, compact: bool) -> Self {
        self.settings.engine.compact = Some(compact);
        self
    }

    /// Whether opening creates a store where there is none; on by default. If not, that is `NotFound`.
    pub fn create(mut self, create: bool) -> Self {
        self.settings.engine.create = create;
        self
    }

    /// Sets the keys that secrets are encrypted with. Give every process of one store the same.
    pub fn secret_keys(mut self, keys: SecretKeys) -> Self {
        self.settings.secret_keys = keys;
        self
    }

    /// Lets fleets' [webhooks](Autoscale::Webhook) be at these hosts, each a `HOST` or a `HOST:PORT`. By default none may
    /// be asked. Give every process that converges the same.
    #[cfg(feature = "client")]
    pub fn webhook_hosts(mut self, hosts: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let hosts = crate::client::webhooks::AllowedHosts(hosts.into_iter().map(Into::into).collect());
        self.settings.webhooks = Some(Arc::new(hosts));
        self
    }

    /// Adds the controllers that carry out Agones's Fleets, FleetAutoscalers, GameServers and GameServerAllocations.
    #[cfg(feature = "http")]
    pub fn agones(self) -> Self {
        crate::agones::controllers::add_to(self)
    }

    /// Replaces the durations.
    pub fn timing(mut self, timing: Timing) -> Self {
        self.settings.engine.timing = timing;
        self
    }

    /// Replaces the bounds.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.engine.limits = limits;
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

    /// Files the resources of a kind under the values that `values` gives for each, for [`Api::find`] and [`View::find`].
    ///
    /// `values` runs on the store's thread at every write of the kind, so it must not block. While it panics for some stored
    /// resource, the index is switched off: look-ups fail, and `status` names the resource.
    pub fn index<K: Kind, V: IntoIterator<Item: Into<String>>>(
        mut self,
        name: &str,
        values: impl Fn(&Resource<K>) -> V + Send + Sync + 'static,
    ) -> Self {
        let (index, checked) = (KindIndex::new(name, values), Checks::default().dotted_id("index", name).finish());
        let (name, checked) = (index.id().to_owned(), checked.and(key_of::<K>("x", "x").map(drop)));
        let add_to = Arc::new(move |blueprint: &mut Blueprint| _ = blueprint.index(index.clone()));
        self.additions.push(Addition { field: "index", name, checked, add_to });
        self
    }

    /// Adds a controller. It has an election of its own, so it needs no [`converge`](Self::converge), and runs here
    /// whichever process leads the built-in duties.
    pub fn controller<C: Controller>(mut self, controller: C) -> Self {
        let (controller, mut checks) = (Arc::new(controller), Checks::default());
        controller::check(&*controller, &mut checks);
        let (name, checked) =
            (controller.name().to_owned(), checks.finish().and(key_of::<C::Kind>("x", "x").map(drop)));
        let add_to = Arc::new(move |blueprint: &mut Blueprint| controller::add_to(blueprint, controller.clone()));
        self.additions.push(Addition { field: "controller", name, checked, add_to });
        self
    }

    /// Replaces the system clock.
    pub fn clock(mut self, clock: impl Clock) -> Self {
        self.settings.engine.clock = Arc::new(clock);
        self
    }

    /// Opens a store on etcd, shared with every process that uses the same prefix.
    #[cfg(feature = "etcd")]
    pub async fn open_etcd(self, etcd: crate::Etcd) -> Result<Store> {
        self.open_backend(Arc::new(trimtab_engine::backend::etcd::EtcdBackend::new(etcd)?)).await
    }

    /// Opens or creates a store in a folder. One process may have it open, and it has no replication.
    pub async fn open_local(self, folder: impl Into<PathBuf>) -> Result<Store> {
        let folder = folder.into();
        if folder.as_os_str().is_empty() {
            return Err(Error::invalid("folder", "must not be empty"));
        }
        if !self.settings.engine.create && !LocalBackend::exists_in(&folder) {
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
        let (Self { settings, additions }, mut names) = (self, BTreeSet::new());
        for Addition { field, name, checked, .. } in &additions {
            checked.clone()?;
            if !names.insert((field, name)) {
                return Err(Error::invalid(*field, format!("{name} is added twice")));
            }
        }
        let timing = settings.engine.timing.clone();
        let extend = |blueprint: &mut Blueprint| {
            additions.iter().for_each(|addition| (addition.add_to)(blueprint));
            // The daemons may be of the first release, which leaves what a deleted object owned.
            for Addition { name, .. } in additions.iter().filter(|addition| addition.field == "controller") {
                OwnerCollector::add_to(
                    blueprint,
                    &timing,
                    &format!("owners/{name}"),
                    Duty::Users(name.as_str().into()),
                );
            }
        };
        Ok(Store::over(Families::open(backend, settings, extend).await?.core))
    }
}
