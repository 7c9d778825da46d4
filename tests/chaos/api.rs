//! The same calls on a daemon or on a store in this process.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use trimtab::*;

#[derive(Clone)]
pub enum Api {
    /// The second client has the other daemons too, and resumes its watches on them.
    Daemon(Client, Client),
    /// The token is cancelled when the store's process dies, and its callers with it.
    Embedded(Store, CancellationToken),
    Absent,
}

/// Every process of the store. A restart replaces its entry.
pub type Apis = Rc<RefCell<Vec<Api>>>;

async fn unless_dead<T>(dead: &CancellationToken, call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        () = dead.cancelled() => Err(Error::unavailable("the process died").with_unknown_outcome(true)),
        result = call => result,
    }
}

macro_rules! calls {
    ($($name:ident($($argument:ident: $type:ty),*) -> $reply:ty;)+) => {
        impl Api {$(
            pub async fn $name(&self, $($argument: $type),*) -> Result<$reply> {
                match self {
                    Self::Daemon(client, _) => Box::pin(client.$name($($argument),*)).await,
                    Self::Embedded(store, dead) => unless_dead(dead, Box::pin(store.$name($($argument),*))).await,
                    Self::Absent => Err(absent()),
                }
            }
        )+}
    };
}

fn absent() -> Error {
    Error::unavailable("the process is not running")
}

calls! {
    converge() -> ConvergenceReport;
    heartbeat_cell(cell: &CellRegistration) -> Cell;
    set_cell_taint(cell: &str, taint: &Taint) -> Cell;
    remove_cell_taint(cell: &str, key: &str) -> Cell;
    upsert_domain(name: &str, ttl: Duration) -> Domain;

    desire_lrp(lrp: &DesiredLrp) -> Applied<DesiredLrp>;
    change_desired_lrp(old: Option<&DesiredLrp>, new: Option<&DesiredLrp>) -> Option<Applied<DesiredLrp>>;
    remove_desired_lrp(guid: &str) -> bool;
    get_desired_lrp(guid: &str) -> DesiredLrp;
    get_lrp_version(guid: &str, version: u32) -> ProcessVersion;
    undo_lrp(guid: &str, to: Option<u32>) -> Applied<DesiredLrp>;
    restart_lrp(guid: &str) -> Applied<DesiredLrp>;
    get_all_desired_lrps(query: &Query) -> Listing<DesiredLrp>;
    get_all_actual_lrps(query: &Query) -> Listing<ActualLrp>;
    report_actual_lrp_as_starting(who: &Instance) -> ActualLrp;
    report_actual_lrp_as_running(who: &Instance, report: &RunReport) -> ActualLrp;
    crash_actual_lrp(who: &Instance, reason: &str) -> Option<ActualLrp>;
    evacuate_actual_lrp(who: &Instance) -> Evacuation;
    retire_actual_lrp(guid: &str, index: u32) -> ();
    remove_actual_lrp_for_index(guid: &str, index: u32, instance: &str) -> ();

    put_port_range(range: &PortRange) -> Applied<PortRange>;
    allocate_ports(cell: &str, range: &str, owner: &str, id: &str, count: usize, block: bool) -> Vec<u16>;
    release_ports(cell: &str, range: &str, owner: &str, id: &str) -> ();
    list_port_holdings(query: &Query) -> Listing<PortHolding>;

    allocate_server(request: &AllocationRequest) -> Allocation;
    release_server(namespace: &str, name: &str, key: &str) -> ();
    list_allocations(query: &Query) -> Listing<Allocation>;

    add_group(group: &Group) -> Applied<Group>;
    delete_group(namespace: &str, name: &str) -> bool;
    bind_gang(binding: &Binding) -> Unit;
    get_unit_status(key: &UnitKey) -> UnitStatus;

    put_interpreter(interpreter: &Interpreter) -> Applied<Interpreter>;
    put_object_if(document: &Value, demand: Precondition) -> Applied<Object>;
    delete_object_if(key: &ObjectKey, demand: Precondition) -> bool;
    get_object(key: &ObjectKey) -> Object;

    put_route_if(route: &Route, demand: Precondition) -> Applied<Route>;
    delete_route_if(namespace: &str, name: &str, demand: Precondition) -> bool;
    get_route(namespace: &str, name: &str) -> Route;
    traefik_configuration_for(router: &str) -> Value;
    resume_routing() -> bool;
    put_rollout(rollout: &Rollout) -> Applied<Rollout>;
    abort_rollout(namespace: &str, name: &str) -> Applied<Rollout>;
    set_rollout_weight(namespace: &str, name: &str, weight: i32, extras: &[Destination]) -> Applied<Rollout>;
}

impl Api {
    /// Makes calls on one of a user's kinds.
    pub async fn typed<K: Kind, T>(
        &self,
        namespace: &str,
        calls: impl AsyncFnOnce(trimtab::Api<K>) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Daemon(client, _) => Box::pin(calls(client.api(namespace))).await,
            Self::Embedded(store, dead) => unless_dead(dead, Box::pin(calls(store.api(namespace)))).await,
            Self::Absent => Err(absent()),
        }
    }

    /// Gives none through a daemon, which has no transactions.
    pub async fn transact<T: Send + 'static>(
        &self,
        body: impl FnMut(&mut Transaction<'_, '_>) -> Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        match self {
            Self::Daemon(client, _) => client.revision().await.map(|_| None),
            Self::Embedded(store, dead) => unless_dead(dead, Box::pin(store.transact(body))).await.map(Some),
            Self::Absent => Err(absent()),
        }
    }

    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        match self {
            Self::Daemon(_, everyone) => everyone.watch(options).await,
            Self::Embedded(store, dead) => unless_dead(dead, store.watch(options)).await,
            Self::Absent => Err(absent()),
        }
    }
}
