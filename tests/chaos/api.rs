//! The same calls on a daemon or on a store in this process.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use trimtab::*;
use trimtab_actors::Core;

#[derive(Clone)]
pub enum Api {
    /// The second client has the other daemons too, and resumes its watches on them.
    Daemon(Client, Client),
    /// The token is cancelled when the store's process dies, and its callers with it.
    Embedded(Core, CancellationToken),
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

/// Each line is the client's call, and the handle and call that an embedder would use.
macro_rules! calls {
    ($($name:ident($($argument:ident: $type:ty),*) -> $reply:ty = $handle:ident.$method:ident;)+) => {
        impl Api {$(
            pub async fn $name(&self, $($argument: $type),*) -> Result<$reply> {
                match self {
                    Self::Daemon(client, _) => Box::pin(client.$name($($argument),*)).await,
                    Self::Embedded(core, dead) => unless_dead(dead, Box::pin(core.$handle().$method($($argument),*))).await,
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
    heartbeat_cell(cell: &CellRegistration) -> Cell = cells.heartbeat;
    set_cell_taint(cell: &str, taint: &Taint) -> Cell = cells.set_taint;
    remove_cell_taint(cell: &str, key: &str) -> Cell = cells.remove_taint;
    upsert_domain(name: &str, ttl: Duration) -> Domain = domains.upsert;

    desire_lrp(lrp: &DesiredLrp) -> Applied<DesiredLrp> = lrps.desire_lrp;
    change_desired_lrp(old: Option<&DesiredLrp>, new: Option<&DesiredLrp>) -> Option<Applied<DesiredLrp>> = lrps.change_desired_lrp;
    remove_desired_lrp(guid: &str) -> bool = lrps.remove_desired_lrp;
    get_desired_lrp(guid: &str) -> DesiredLrp = lrps.get_desired_lrp;
    get_all_desired_lrps(query: &Query) -> Listing<DesiredLrp> = lrps.get_all_desired_lrps;
    get_all_actual_lrps(query: &Query) -> Listing<ActualLrp> = lrps.get_all_actual_lrps;
    report_actual_lrp_as_starting(who: &Instance) -> ActualLrp = lrps.report_actual_lrp_as_starting;
    report_actual_lrp_as_running(who: &Instance, report: &RunReport) -> ActualLrp = lrps.report_actual_lrp_as_running;
    crash_actual_lrp(who: &Instance, reason: &str) -> Option<ActualLrp> = lrps.crash_actual_lrp;
    evacuate_actual_lrp(who: &Instance) -> Evacuation = lrps.evacuate_actual_lrp;
    retire_actual_lrp(guid: &str, index: u32) -> () = lrps.retire_actual_lrp;
    remove_actual_lrp_for_index(guid: &str, index: u32, instance: &str) -> () = lrps.remove_actual_lrp_for_index;

    put_port_range(range: &PortRange) -> Applied<PortRange> = ports.put_range;
    allocate_ports(cell: &str, range: &str, owner: &str, id: &str, count: usize, block: bool) -> Vec<u16> = ports.allocate;
    release_ports(cell: &str, range: &str, owner: &str, id: &str) -> () = ports.release;
    list_port_holdings(query: &Query) -> Listing<PortHolding> = ports.list_holdings;

    allocate_server(request: &AllocationRequest) -> Allocation = game_servers.allocate_server;
    release_server(namespace: &str, name: &str, key: &str) -> () = game_servers.release_server;
    list_allocations(query: &Query) -> Listing<Allocation> = game_servers.list_allocations;

    add_group(group: &Group) -> Applied<Group> = units.add_group;
    delete_group(namespace: &str, name: &str) -> bool = units.delete_group;
    bind_gang(binding: &Binding) -> Unit = units.bind_gang;
    get_unit_status(key: &UnitKey) -> UnitStatus = units.get_unit_status;

    put_interpreter(interpreter: &Interpreter) -> Applied<Interpreter> = objects.put_interpreter;
    put_object_if(document: &Value, demand: Precondition) -> Applied<Object> = objects.put_if;
    delete_object_if(key: &ObjectKey, demand: Precondition) -> bool = objects.delete_if;
    get_object(key: &ObjectKey) -> Object = objects.get;

    put_route_if(route: &Route, demand: Precondition) -> Applied<Route> = traffic.put_route_if;
    delete_route_if(namespace: &str, name: &str, demand: Precondition) -> bool = traffic.delete_route_if;
    get_route(namespace: &str, name: &str) -> Route = traffic.get_route;
    put_rollout(rollout: &Rollout) -> Applied<Rollout> = traffic.put_rollout;
    abort_rollout(namespace: &str, name: &str) -> Applied<Rollout> = traffic.abort_rollout;
    set_rollout_weight(namespace: &str, name: &str, weight: i32, extras: &[Destination]) -> Applied<Rollout> = traffic.set_rollout_weight;
}

impl Api {
    pub async fn converge(&self) -> Result<ConvergenceReport> {
        match self {
            Self::Daemon(client, _) => client.converge().await,
            Self::Embedded(core, dead) => unless_dead(dead, Box::pin(core.converge(false))).await,
            Self::Absent => Err(absent()),
        }
    }

    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        match self {
            Self::Daemon(_, everyone) => everyone.watch(options).await,
            Self::Embedded(core, dead) => unless_dead(dead, core.watch(options)).await,
            Self::Absent => Err(absent()),
        }
    }
}
