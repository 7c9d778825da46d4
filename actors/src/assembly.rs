//! Puts the families together on the engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use trimtab_engine::backend::Backend;
use trimtab_engine::backend::local::LocalBackend;
use trimtab_engine::{Blueprint, Core, Entries, Hooks, Snapshot};
use trimtab_schemas::check::{Checks, Validate};
use trimtab_schemas::stored::{Collection, Key, Record};
use trimtab_schemas::{Change, Result, STORE_ROUTER, WatchOptions};

use crate::lrp::LrpFamily;
use crate::object::LuaPool;
use crate::reads::{CellIndex, Reads};
use crate::*;

/// Everything but the backend that a store is built from.
#[derive(Clone, Default)]
pub struct Settings {
    /// Those that the engine takes.
    pub engine: trimtab_engine::Settings,
    /// How units are judged.
    pub units: UnitConfig,
    /// Runs the scripts.
    pub lua: LuaPool,
    /// The routers beside the store, by key.
    pub routers: BTreeMap<String, Arc<dyn Router>>,
    /// Offer to lead placement.
    pub place: bool,
    /// The keys of secrets.
    pub secret_keys: SecretKeys,
    /// Posts to fleets' webhooks. With none, no host is allowed.
    pub webhooks: Option<Arc<dyn WebhookClient>>,
}

impl Validate for Settings {
    fn check(&self, checks: &mut Checks) {
        checks.include(&self.engine);
        checks.require(self.engine.converge || !self.place, "place", "needs converge, since only a leader places");
        checks.require(!self.routers.contains_key(STORE_ROUTER), "router", "must not have the key of the store's own");
    }
}

/// A handle on an open store, with every family.
#[derive(Clone)]
pub struct Families {
    /// The engine's handle.
    pub core: Core,
}

/// Declares the methods that give each family's handle.
macro_rules! handles {
    ($($method:ident: $handle:ident),+) => {$(
        #[doc = concat!("The [`", stringify!($handle), "`] handle.")]
        pub fn $method(&self) -> $handle {
            $handle { core: self.core.clone() }
        }
    )+};
}

impl Families {
    /// Opens a store, and returns once every record is loaded. `extend` adds a user's indexes and controllers.
    pub async fn open(
        backend: Arc<dyn Backend>,
        settings: Settings,
        extend: impl FnOnce(&mut Blueprint),
    ) -> Result<Self> {
        settings.validate()?;
        let (timing, lrps) = (&settings.engine.timing, Arc::new(LrpFamily::new()));
        let lost_routes = Arc::<traffic::Memory>::default();
        let mut blueprint = Blueprint::new(BuiltInHooks { lrps: lrps.clone(), lost_routes: lost_routes.clone() });
        blueprint.index(CellIndex::default()).index(room::UsageIndex::default());
        ports::add_to(&mut blueprint, timing);
        game_server::add_to(&mut blueprint, timing);
        lrp::add_to(&mut blueprint, timing, lrps);
        lrp::webhooks::add_to(&mut blueprint, settings.webhooks);
        task::add_to(&mut blueprint, timing);
        secret::add_to(&mut blueprint, timing, settings.secret_keys);
        logs::add_to(&mut blueprint, timing);
        unit::add_to(&mut blueprint, timing, settings.units);
        placement::add_to(&mut blueprint, timing, settings.place);
        object::add_to(&mut blueprint, timing, settings.lua);
        traffic::add_to(&mut blueprint, timing, settings.routers, lost_routes);
        extend(&mut blueprint);
        Ok(Self { core: Core::open(backend, settings.engine, blueprint).await? })
    }

    handles!(lrps: Lrps, cells: Cells, domains: Domains, ports: Ports, game_servers: GameServers);
    handles!(units: Units, objects: Objects, traffic: Traffic, tasks: Tasks, secrets: Secrets, logs: Logs);
}

impl Units {
    /// The units of a new, empty store in memory, with convergence on. It closes when its last clone is dropped.
    pub async fn new_cache(config: UnitConfig) -> Result<Self> {
        let mut settings = Settings { units: config, ..Settings::default() };
        settings.engine.converge = true;
        Ok(Families::open(Arc::new(LocalBackend::new(None)), settings, |_| ()).await?.units())
    }
}

struct BuiltInHooks {
    lrps: Arc<LrpFamily>,
    lost_routes: Arc<traffic::Memory>,
}

impl Hooks for BuiltInHooks {
    fn staged_collection(&self) -> Collection {
        Collection::Member
    }

    fn published(&self, key: &Key, before: Option<&Record>, after: Option<&Record>, staged: &Snapshot) -> Vec<Change> {
        unit::reads::published(staged, key, before, after)
    }

    fn as_seen(&self, snapshot: &Snapshot, record: &Record) -> Record {
        unit::reads::as_seen(snapshot, record)
    }

    fn narrow<'s>(
        &self,
        snapshot: &'s Snapshot,
        options: &'s WatchOptions,
        start: &Key,
        count: usize,
    ) -> Option<Entries<'s>> {
        match options.only_of_cell() {
            Some(cell) => Some(Box::new(snapshot.about_cell(cell.into(), start.clone(), count))),
            None => object::scan::for_watch(snapshot, options, start),
        }
    }

    fn observe(&self, change: &Change) {
        self.lrps.metrics.observe(change);
    }

    fn relisted(&self, core: Core, old: &Snapshot, new: &Snapshot) -> BoxFuture<'static, ()> {
        self.lost_routes.note_relisting(core, old, new)
    }

    fn is_garbage(&self, snapshot: &Snapshot, key: &Key) -> bool {
        ports::guarded_cell(key).is_some_and(|cell| room::is_vacated(snapshot, cell))
            || game_server::is_spent_guard(snapshot, key)
    }
}
