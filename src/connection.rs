//! One set of calls over a store and a client.

use std::time::Duration;

use crate::*;

/// A store or a client, for code that holds either.
#[derive(Clone, Debug)]
pub enum Endpoint {
    Store(Store),
    #[cfg(feature = "client")]
    Client(Client),
}

impl Endpoint {
    /// Sets how long each of a client's servers may take to answer.
    #[cfg(feature = "cell")]
    pub(crate) fn with_timeout(self, timeout: Duration) -> Self {
        match self {
            Self::Client(client) => Self::Client(client.timeout(timeout)),
            store => store,
        }
    }

    /// Each place that may have the reader of a log, alone. `daemon` is the URL that the reader's daemon gave.
    #[cfg(feature = "cell")]
    pub(crate) fn each_server(&self, daemon: Option<&str>) -> Vec<Self> {
        match self {
            Self::Client(client) => client.each_server(daemon).into_iter().map(Self::Client).collect(),
            store => vec![store.clone()],
        }
    }

    /// Says whether the reader had room for the batch.
    #[cfg(feature = "cell")]
    pub(crate) async fn feed_logs(&self, cell_id: &str, feed: &str, batch: &trimtab_schemas::LogBatch) -> Result<bool> {
        match self {
            Self::Client(client) => client.feed_logs(cell_id, feed, batch).await,
            Self::Store(store) => store.logs().feed(cell_id, feed, batch.clone()),
        }
    }

    pub(crate) fn store(&self) -> Option<&Store> {
        match self {
            Self::Store(store) => Some(store),
            #[cfg(feature = "client")]
            Self::Client(_) => None,
        }
    }
}

/// Nobody else can name this trait, so `Connection` can gain calls.
pub trait Sealed {
    fn endpoint(&self) -> Endpoint;
}

impl Sealed for Store {
    fn endpoint(&self) -> Endpoint {
        Endpoint::Store(self.clone())
    }
}

#[cfg(feature = "client")]
impl Sealed for Client {
    fn endpoint(&self) -> Endpoint {
        Endpoint::Client(self.clone())
    }
}

impl Sealed for Endpoint {
    fn endpoint(&self) -> Endpoint {
        self.clone()
    }
}

/// Each group names a handle, and how a store gives it. Each row is the client's call, then the handle's if that has
/// another name. A row whose call is missing on either side does not compile.
macro_rules! calls {
    (@method $receiver:expr, $name:ident, $arguments:tt) => { $receiver.$name $arguments };
    (@method $receiver:expr, $name:ident $own:ident, $arguments:tt) => { $receiver.$own $arguments };
    (@doc $handle:ident $name:ident) => { calls!(@doc $handle $name $name) };
    (@doc $handle:ident $name:ident $own:ident) => {
        concat!("Does what [`", stringify!($handle), "::", stringify!($own), "`] does.")
    };
    ($($handle:ident = $of:path { $($name:ident($($argument:ident: $type:ty),*) -> $reply:ty $(= $own:ident)?;)+ })+) => {
        /// Every call that works both on a [`Store`] and through a client, under the client's names. Write a function
        /// over `&impl Connection`, and it can be tested on a store in memory and run against a daemon.
        ///
        /// Only a store has transactions, elections, indexes, snapshots of units, `compact`, `metrics` and `shutdown`.
        pub trait Connection: Sealed + Clone + Send + Sync + 'static {
            /// The resources of one of your own kinds in a namespace.
            fn api<K: Kind>(&self, namespace: impl Into<String>) -> Api<K> {
                Api::new(self.endpoint(), namespace.into())
            }

            $($(
                #[doc = calls!(@doc $handle $name $($own)?)]
                fn $name(&self, $($argument: $type),*) -> impl Future<Output = Result<$reply>> + Send;
            )+)+
        }

        impl Connection for Store {$($(
            async fn $name(&self, $($argument: $type),*) -> Result<$reply> {
                calls!(@method $of(self), $name $($own)?, ($($argument),*)).await
            }
        )+)+}

        #[cfg(feature = "client")]
        impl Connection for Client {$($(
            async fn $name(&self, $($argument: $type),*) -> Result<$reply> {
                Client::$name(self, $($argument),*).await
            }
        )+)+}

        impl Connection for Endpoint {$($(
            async fn $name(&self, $($argument: $type),*) -> Result<$reply> {
                match self {
                    Self::Store(store) => Box::pin(Connection::$name(store, $($argument),*)).await,
                    #[cfg(feature = "client")]
                    Self::Client(client) => Box::pin(client.$name($($argument),*)).await,
                }
            }
        )+)+}
    };
}

calls! {
    Store = std::convert::identity {
        revision() -> u64;
        status() -> Status;
        watch(options: WatchOptions) -> Watch;
        converge() -> ConvergenceReport;
        converge_dry_run() -> ConvergenceReport;
        place() -> u64;
        export() -> Export;
        import(backup: &Backup, progress: impl FnMut(u64) + Send) -> ();
    }
    Lrps = Store::lrps {
        desire_lrp(lrp: &DesiredLrp) -> Applied<DesiredLrp>;
        desire_lrp_if(lrp: &DesiredLrp, precondition: Precondition) -> Applied<DesiredLrp>;
        change_desired_lrp(before: Option<&DesiredLrp>, after: Option<&DesiredLrp>) -> Option<Applied<DesiredLrp>>;
        scale_lrp(process_guid: &str, instances: u32) -> Applied<DesiredLrp>;
        scale_lrp_if(process_guid: &str, instances: u32, precondition: Precondition) -> Applied<DesiredLrp>;
        remove_desired_lrp(process_guid: &str) -> bool;
        remove_desired_lrp_if(process_guid: &str, precondition: Precondition) -> bool;
        get_desired_lrp(process_guid: &str) -> DesiredLrp;
        list_lrp_versions(process_guid: &str) -> Listing<ProcessVersion>;
        get_lrp_version(process_guid: &str, version: u32) -> ProcessVersion;
        undo_lrp(process_guid: &str, to: Option<u32>) -> Applied<DesiredLrp>;
        restart_lrp(process_guid: &str) -> Applied<DesiredLrp>;
        list_homes(query: &Query) -> Listing<Home>;
        move_lrp(process_guid: &str, index: u32, to: Option<&str>) -> Home;
        get_all_desired_lrps(query: &Query) -> Listing<DesiredLrp>;
        report_actual_lrp_as_starting(instance: &Instance) -> ActualLrp;
        place_actual_lrp(instance: &Instance) -> ActualLrp;
        report_actual_lrp_as_running(instance: &Instance, report: &RunReport) -> ActualLrp;
        crash_actual_lrp(instance: &Instance, reason: &str) -> Option<ActualLrp>;
        report_instance(report: &InstanceReport) -> ReportReceipt;
        list_instance_ends(query: &Query) -> Listing<InstanceEnd>;
        fail_placement(process_guid: &str, index: u32, reason: &str) -> Option<ActualLrp>;
        evacuate_actual_lrp(instance: &Instance) -> Evacuation;
        retire_actual_lrp(process_guid: &str, index: u32) -> ();
        remove_actual_lrp(lrp: &ActualLrp) -> ();
        remove_actual_lrp_for_index(process_guid: &str, index: u32, instance_guid: &str) -> ();
        get_all_actual_lrps(query: &Query) -> Listing<ActualLrp>;
        get_actual_lrps_by_process_guid(process_guid: &str, index: Option<u32>) -> Listing<ActualLrp>;
        get_running_actual_lrps(query: &Query) -> Listing<ActualLrp>;
        get_running_actual_lrps_by_process_guid(process_guid: &str) -> Listing<ActualLrp>;
        instance_status(process_guid: &str) -> Listing<ActualLrp>;
        request_stop_lrp_instance(request: &StopRequest) -> ();
        request_stop_lrp_instances(requests: &[StopRequest]) -> ();
        resolve_stop_lrp_instance(request: &StopRequest) -> ();
        get_all_stop_lrp_instances(query: &Query) -> Listing<StopRequest>;
        watch_desired_lrp_changes(options: WatchOptions) -> Watch;
        watch_actual_lrp_changes(options: WatchOptions) -> Watch;
        watch_stop_lrp_instances(options: WatchOptions) -> Watch;
        converge_lrps() -> ConvergenceReport;
        converge_lrps_dry_run() -> ConvergenceReport;
    }
    Cells = Store::cells {
        heartbeat_cell(registration: &CellRegistration) -> Cell = heartbeat;
        confirm_cell(cell_id: &str, census: &Census) -> bool = confirm;
        end_cell_presence(cell_id: &str) -> () = end_presence;
        forget_cell(cell_id: &str) -> bool = forget;
        set_cell_taint(cell_id: &str, taint: &Taint) -> Cell = set_taint;
        remove_cell_taint(cell_id: &str, key: &str) -> Cell = remove_taint;
        get_cell(cell_id: &str) -> Cell = get;
        list_cells(query: &Query) -> Listing<Cell> = list;
        watch_cells(options: WatchOptions) -> Watch = watch;
    }
    Tasks = Store::tasks {
        put_task(task: &Task) -> Applied<Task> = put;
        put_task_if(task: &Task, precondition: Precondition) -> Applied<Task> = put_if;
        cancel_task(task_guid: &str) -> Applied<Task> = cancel;
        delete_task(task_guid: &str) -> bool = delete;
        delete_task_if(task_guid: &str, precondition: Precondition) -> bool = delete_if;
        get_task(task_guid: &str) -> Task = get;
        list_tasks(query: &Query) -> Listing<Task> = list;
        watch_tasks(options: WatchOptions) -> Watch = watch;
        place_task(task_guid: &str, cell_id: &str) -> Task = place;
        start_task(start: &TaskStart) -> () = start;
        report_task(report: &InstanceReport) -> () = report;
    }
    Secrets = Store::secrets {
        put_secret(secret: &Secret) -> Applied<Secret> = put;
        put_secret_if(secret: &Secret, precondition: Precondition) -> Applied<Secret> = put_if;
        update_secret(secret: &Secret) -> Applied<Secret> = update;
        delete_secret(name: &str) -> bool = delete;
        delete_secret_if(name: &str, precondition: Precondition) -> bool = delete_if;
        get_secret(name: &str) -> Secret = get;
        list_secrets(query: &Query) -> Listing<Secret> = list;
        rotate_secrets() -> u64 = rotate;
    }
    Logs = Store::logs {
        read_logs(name: &str, query: &LogQuery) -> LogStream = read;
    }
    Domains = Store::domains {
        upsert_domain(name: &str, ttl: Duration) -> Domain = upsert;
        delete_domain(name: &str) -> bool = delete;
        list_domains(query: &Query) -> Listing<Domain> = list;
    }
    Ports = Store::ports {
        put_port_range(range: &PortRange) -> Applied<PortRange> = put_range;
        delete_port_range(name: &str) -> bool = delete_range;
        get_port_range(name: &str) -> PortRange = get_range;
        list_port_ranges(query: &Query) -> Listing<PortRange> = list_ranges;
        allocate_ports(cell_id: &str, range: &str, ref_id: &str, id: &str, count: usize, contiguous: bool) -> Vec<u16> = allocate;
        set_ports_used(cell_id: &str, range: &str, ref_id: &str, id: &str, ports: &[u16]) -> Vec<u16> = set_used;
        release_ports(cell_id: &str, range: &str, ref_id: &str, id: &str) -> () = release;
        get_port_pool(cell_id: &str, range: &str) -> PortPool = get_pool;
        list_port_holdings(query: &Query) -> Listing<PortHolding> = list_holdings;
        watch_ports(options: WatchOptions) -> Watch = watch;
    }
    GameServers = Store::game_servers {
        put_game_server(server: &GameServer) -> Applied<GameServer> = put;
        put_game_server_if(server: &GameServer, precondition: Precondition) -> Applied<GameServer> = put_if;
        update_game_server(namespace: &str, name: &str, update: &ServerUpdate) -> GameServer = update;
        delete_game_server(namespace: &str, name: &str) -> bool = delete;
        delete_game_server_if(namespace: &str, name: &str, precondition: Precondition) -> bool = delete_if;
        report_workload(namespace: &str, name: &str, report: &WorkloadReport) -> GameServer;
        ping_game_server(namespace: &str, name: &str, uid: Option<Epoch>) -> () = ping;
        get_game_server(namespace: &str, name: &str) -> GameServer = get;
        list_game_servers(query: &Query) -> Listing<GameServer> = list;
        watch_game_servers(options: WatchOptions) -> Watch = watch;
        allocate_server(request: &AllocationRequest) -> Allocation;
        release_server(namespace: &str, name: &str, request_key: &str) -> ();
        reserve_game_server(namespace: &str, name: &str, time: Duration) -> GameServer = reserve;
        unreserve_game_server(namespace: &str, name: &str) -> GameServer = unreserve;
        get_allocation(namespace: &str, request_key: &str) -> Allocation;
        list_allocations(query: &Query) -> Listing<Allocation>;
    }
    Units = Store::units {
        add_member(member: &Member) -> Applied<Member>;
        update_member(old: &Member, new: &Member) -> Applied<Member>;
        delete_member(uid: &str) -> bool;
        assume_member(member: &Member) -> Member;
        forget_member(uid: &str) -> ();
        get_member(uid: &str) -> Member;
        list_members(query: &Query) -> Listing<Member>;
        add_group(group: &Group) -> Applied<Group>;
        update_group(old: &Group, new: &Group) -> Applied<Group>;
        delete_group(namespace: &str, name: &str) -> bool;
        get_group(namespace: &str, name: &str) -> Group;
        list_groups(query: &Query) -> Listing<Group>;
        bind_gang(binding: &Binding) -> Unit;
        set_unit_scheduling_status(key: &UnitKey, status: SchedulingStatus) -> Unit;
        get_unit_scheduling_status(key: &UnitKey) -> SchedulingStatus;
        get_unit_status(key: &UnitKey) -> UnitStatus;
        list_units(query: &Query) -> Listing<Unit>;
        watch_units(options: WatchOptions) -> Watch = watch;
    }
    Objects = Store::objects {
        put_interpreter(interpreter: &Interpreter) -> Applied<Interpreter>;
        put_interpreter_if(interpreter: &Interpreter, precondition: Precondition) -> Applied<Interpreter>;
        delete_interpreter(name: &str) -> bool;
        delete_interpreter_if(name: &str, precondition: Precondition) -> bool;
        get_interpreter(name: &str) -> Interpreter;
        list_interpreters(query: &Query) -> Listing<Interpreter>;
        interpret(request: &InterpretRequest) -> Interpretation;
        put_object(document: &Value) -> Applied<Object> = put;
        put_object_if(document: &Value, precondition: Precondition) -> Applied<Object> = put_if;
        scale_object(key: &ObjectKey, replicas: u32) -> Applied<Object> = scale;
        report_object(key: &ObjectKey, observation: &Observation) -> Applied<Object> = report;
        withdraw_object_report(key: &ObjectKey, reporter: &str) -> Applied<Object> = withdraw_report;
        delete_object(key: &ObjectKey) -> bool = delete;
        delete_object_if(key: &ObjectKey, precondition: Precondition) -> bool = delete_if;
        get_object(key: &ObjectKey) -> Object = get;
        list_objects(query: &Query) -> Listing<Object> = list;
        watch_objects(options: WatchOptions) -> Watch = watch;
    }
    Traffic = Store::traffic {
        put_route(route: &Route) -> Applied<Route>;
        put_route_if(route: &Route, precondition: Precondition) -> Applied<Route>;
        delete_route(namespace: &str, name: &str) -> bool;
        delete_route_if(namespace: &str, name: &str, precondition: Precondition) -> bool;
        get_route(namespace: &str, name: &str) -> Route;
        list_routes(query: &Query) -> Listing<Route>;
        traefik_configuration() -> Value;
        traefik_configuration_for(router: &str) -> Value;
        list_routers(query: &Query) -> Listing<NamedRouter>;
        delete_router(name: &str) -> bool;
        resume_routing() -> bool;
        put_rollout(rollout: &Rollout) -> Applied<Rollout>;
        put_rollout_if(rollout: &Rollout, precondition: Precondition) -> Applied<Rollout>;
        delete_rollout(namespace: &str, name: &str) -> bool;
        delete_rollout_if(namespace: &str, name: &str, precondition: Precondition) -> bool;
        get_rollout(namespace: &str, name: &str) -> Rollout;
        list_rollouts(query: &Query) -> Listing<Rollout>;
        set_rollout_weight(namespace: &str, name: &str, weight: i32, extras: &[Destination]) -> Applied<Rollout>;
        set_rollout_rule(namespace: &str, name: &str, rule: &RouteRule) -> Applied<Rollout>;
        promote_rollout(namespace: &str, name: &str, full: bool) -> Applied<Rollout>;
        promote_rollout_step(namespace: &str, name: &str, step: u32, full: bool) -> Applied<Rollout>;
        undo_rollout(namespace: &str, name: &str) -> Applied<Rollout>;
        abort_rollout(namespace: &str, name: &str) -> Applied<Rollout>;
        retry_rollout(namespace: &str, name: &str) -> Applied<Rollout>;
        judge_rollout(namespace: &str, name: &str, verdict: &Verdict) -> Applied<Rollout>;
        watch_traffic(options: WatchOptions) -> Watch = watch;
    }
}
