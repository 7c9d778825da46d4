//! The table of built-in kinds: where each is stored, and which events it gives rise to.
//!
//! Keys, records, decoding, backups, events, filters, manifests, routes and commands are all generated from these rows.

use std::sync::Arc;

use crate::event::macros::changes;
use crate::event::{Subject, derive};
use crate::resource::resources;
use crate::stored::macros::collections;
use crate::stored::*;
use crate::*;

// A row gives the key's parts, its first segment, the record's type, what the key's first id names, whether backups
// hold the record, and its events. The order of the rows is the order of events within a revision, which cursors
// rely on: add a row at the end, and never move one.
collections! {
    /// `identity`: the store's epoch.
    Identity = "identity", Identity, Other, NotBackedUp, silent();
    /// `lane/<id>`: the last batch that one commit worker sent.
    Sequence(id: Id) = "lane", Sequence, Random, NotBackedUp, silent();
    /// `leader/<lease>`: a candidate for the built-in duties.
    Leader(lease: Id) = "leader", Candidate, Random, NotBackedUp, silent();
    /// `domain/<name>`
    Domain(name: Id) = "domain", Domain, Other, BackedUp, silent();
    /// `cell/<id>`
    Cell(id: Id) = "cell", CellRecord, Cell, BackedUp, by(derive::of_cell, CellTainted, CellForgotten);
    /// `presence/<id>`
    Presence(id: Id) = "presence", CellRegistration, Cell, BackedUp, plain(CellAppeared, CellChanged, CellDisappeared);
    /// `desired/<guid>`
    Desired(guid: Id) = "desired", DesiredLrp, Process, BackedUp, plain(DesiredCreated, DesiredChanged, DesiredRemoved);
    /// `tombstone/<guid>`
    Tombstone(guid: Id) = "tombstone", Tombstone, Process, BackedUp, silent();
    /// `actual/<guid>/<index>`
    Slot(guid: Id, index: u32) = "actual", Slot, Process, BackedUp,
        by(derive::of_slot, ActualCreated, ActualChanged, ActualRemoved, ActualCrashed);
    /// `stop/<guid>/<index>/<instance>`
    Stop(guid: Id, index: u32, instance: Id) = "stop", StopRequest, Process, BackedUp, by(derive::of_stop, StopRequested);
    /// `latch/<scope>/<id>`: a guard key, which changes with every write that adds to something spread over many keys.
    Guard(scope: Id, id: Id) = "latch", GuardValue, Other, BackedUp, silent();
    /// `port-range/<name>`
    Range(name: Id) = "port-range", PortRange, Name, BackedUp, plain(PortRangeCreated, PortRangeChanged, PortRangeRemoved);
    /// `port-holding/<cell>/<range>/<owner>`
    Holding(cell: Id, rest: TwoIds) = "port-holding", PortHolding, Cell, BackedUp,
        plain(PortHoldingCreated, PortHoldingChanged, PortHoldingRemoved);
    /// `game-server/<namespace>/<name>`
    Server(namespace: Id, name: Id) = "game-server", GameServer, Namespace, BackedUp,
        plain(GameServerCreated, GameServerChanged, GameServerRemoved);
    /// `shared-ports/<namespace>/<name>`
    SharedPorts(namespace: Id, name: Id) = "shared-ports", SharedPorts, Namespace, BackedUp, silent();
    /// `ping/<namespace>/<name>`: a game server's last sign of health.
    Ping(namespace: Id, name: Id) = "ping", Ping, Namespace, BackedUp, silent();
    /// `allocation/<namespace>/<request key>`
    Allocation(namespace: Id, request_key: Id) = "allocation", Allocation, Namespace, BackedUp,
        by(derive::of_allocation, AllocationCreated, AllocationRemoved);
    /// `member/<uid>`
    Member(uid: Id) = "member", MemberRecord, Other, BackedUp,
        by(derive::of_member, MemberCreated, MemberChanged, MemberRemoved);
    /// `unit/<namespace>/<name>/<group or single>`
    Unit(namespace: Id, rest: TwoIds) = "unit", UnitRecord, Namespace, BackedUp, by(derive::of_unit, UnitChanged);
    /// `interpreter/<name>`
    Interpreter(name: Id) = "interpreter", Interpreter, Name, BackedUp,
        plain(InterpreterCreated, InterpreterChanged, InterpreterRemoved);
    /// `object/<Kind.version.group>/<namespace>/<name>`
    Object(kind: Id, rest: TwoIds) = "object", Object, Type, BackedUp, plain(ObjectCreated, ObjectChanged, ObjectRemoved);
    /// `route/<namespace>/<name>`
    Route(namespace: Id, name: Id) = "route", Route, Namespace, BackedUp, plain(RouteCreated, RouteChanged, RouteRemoved);
    /// `rollout/<namespace>/<name>`
    Rollout(namespace: Id, name: Id) = "rollout", Rollout, Namespace, BackedUp,
        plain(RolloutCreated, RolloutChanged, RolloutRemoved);
    /// `import`: how far the last import got.
    Import = "import", ImportCheckpoint, Other, NotBackedUp, silent();
    /// `end/<guid>/<index>/<instance>`
    End(guid: Id, index: u32, instance: Id) = "end", InstanceEnd, Process, BackedUp, by(derive::of_end, InstanceEnded);
    /// `controller/<name>/<lease>`: a candidate in one of a user's elections.
    Controller(name: Id, lease: Id) = "controller", Contender, Other, NotBackedUp, silent();
    /// `version/<guid>/<number>`: an earlier definition of a process.
    Version(guid: Id, number: u32) = "version", ProcessVersion, Process, BackedUp, silent();
    /// `router/<name>`
    Router(name: Id) = "router", NamedRouter, Name, NotBackedUp, plain(RouterCreated, RouterChanged, RouterRemoved);
    /// `unrouted/<guid>`
    Unrouted(guid: Id) = "unrouted", Unrouted, Process, NotBackedUp, silent();
    /// `lost-routes`
    LostRoutes = "lost-routes", LostRoutes, Other, NotBackedUp, silent();
    /// `secret/<name>`
    Secret(name: Id) = "secret", EncryptedSecret, Name, BackedUp,
        by(derive::of_secret, SecretCreated, SecretChanged, SecretRemoved);
    /// `task/<guid>`
    Task(guid: Id) = "task", Task, Name, BackedUp, plain(TaskCreated, TaskChanged, TaskRemoved);
    /// `home/<guid>/<index>`
    Home(guid: Id, index: u32) = "home", Home, Process, BackedUp, silent();
    /// `log-request/<cell>/<feed>`
    LogRequest(cell: Id, feed: Id) = "log-request", LogRequest, Cell, NotBackedUp, by(derive::of_log_request, LogRequested);
    /// `compaction-refusal`
    CompactionRefusal = "compaction-refusal", CompactionRefusal, Other, NotBackedUp, silent();
}

// A `plain` row declares the three events of a record that is simply created, changed and removed. Any other row is
// one event, with its fields and whom it concerns before and after. Add rows at the end here too.
changes! {
    plain "A desired LRP" DesiredLrp:
        DesiredCreated = "desired_created", DesiredChanged = "desired_changed", DesiredRemoved = "desired_removed";
    plain "An actual LRP" ActualLrp:
        ActualCreated = "actual_created", ActualChanged = "actual_changed", ActualRemoved = "actual_removed";
    /// An instance crashed. An `actual_changed` follows.
    ActualCrashed = "actual_crashed" {
        /// The process.
        process_guid: String,
        /// Which of its instances.
        index: u32,
        /// The process's domain.
        domain: String,
        /// The instance that died.
        instance_guid: String,
        /// The cell that it ran on.
        cell_id: String,
        /// The count, this crash included.
        crash_count: u32,
        /// The reason that the cell gave.
        crash_reason: String,
    } => [Subject::process(process_guid, Some(domain), Some(cell_id)); 2];
    /// A stop request was written or renewed.
    StopRequested = "stop_requested" {
        /// The request.
        request: Arc<StopRequest>,
    } => [Subject::of(request); 2];
    /// A cell became present.
    CellAppeared = "cell_appeared" {
        /// What it says about itself.
        after: Arc<CellRegistration>,
    } => [Subject::cell(&after.cell_id); 2];
    /// A present cell said something new about itself.
    CellChanged = "cell_changed" {
        /// What it said before.
        before: Arc<CellRegistration>,
        /// What it says now.
        after: Arc<CellRegistration>,
    } => [Subject::cell(&after.cell_id); 2];
    /// A cell's presence ended.
    CellDisappeared = "cell_disappeared" {
        /// What it last said about itself.
        before: Arc<CellRegistration>,
    } => [Subject::cell(&before.cell_id); 2];
    /// A cell's taints changed.
    CellTainted = "cell_tainted" {
        /// The cell.
        cell_id: String,
        /// All that it has now, which may be none.
        taints: Vec<Taint>,
    } => [Subject::cell(cell_id); 2];
    /// A cell's record and taints were deleted.
    CellForgotten = "cell_forgotten" {
        /// The cell.
        cell_id: String,
    } => [Subject::cell(cell_id); 2];
    plain "A port range" PortRange: PortRangeCreated = "port_range_created",
        PortRangeChanged = "port_range_changed", PortRangeRemoved = "port_range_removed";
    plain "A holding of ports" PortHolding: PortHoldingCreated = "port_holding_created",
        PortHoldingChanged = "port_holding_changed", PortHoldingRemoved = "port_holding_removed";
    plain "A game server" GameServer: GameServerCreated = "game_server_created",
        GameServerChanged = "game_server_changed", GameServerRemoved = "game_server_removed";
    /// A request key took a server.
    AllocationCreated = "allocation_created" {
        /// The reply that it got.
        after: Arc<Allocation>,
    } => [Subject::of(after); 2];
    /// An allocation was released, or its server was removed.
    AllocationRemoved = "allocation_removed" {
        /// Its last value.
        before: Arc<Allocation>,
    } => [Subject::of(before); 2];
    plain "A member" Member:
        MemberCreated = "member_created", MemberChanged = "member_changed", MemberRemoved = "member_removed";
    /// A unit's status, shortfall or group changed. One of which nothing is known is `Unknown`, with no group.
    UnitChanged = "unit_changed" {
        /// The unit as it was.
        before: Arc<Unit>,
        /// The unit as it is.
        after: Arc<Unit>,
    } => [Subject::named(after.key.namespace(), after.key.name(), None); 2];
    plain "An interpreter" Interpreter: InterpreterCreated = "interpreter_created",
        InterpreterChanged = "interpreter_changed", InterpreterRemoved = "interpreter_removed";
    plain "An object" Object:
        ObjectCreated = "object_created", ObjectChanged = "object_changed", ObjectRemoved = "object_removed";
    plain "A route" Route: RouteCreated = "route_created", RouteChanged = "route_changed", RouteRemoved = "route_removed";
    plain "A rollout" Rollout:
        RolloutCreated = "rollout_created", RolloutChanged = "rollout_changed", RolloutRemoved = "rollout_removed";
    /// An unreadable value was written or removed. The stream goes on.
    Corrupt = "corrupt" {
        /// Its key, below the store's prefix.
        key: String,
        /// What is wrong with it.
        cause: String,
        /// The value is gone now.
        removed: bool,
    } => [Subject::of_unreadable(key); 2];
    /// In a snapshot stream: forget what you hold; the current records follow.
    Reset = "reset" {} => Default::default();
    /// In a snapshot stream: that was every current record; changes follow.
    Synced = "synced" {
        /// The revision of the snapshot.
        revision: u64,
    } => Default::default();
    /// A placed instance has ended, for whatever cause.
    InstanceEnded = "instance_ended" {
        /// Which one, and why.
        end: Arc<InstanceEnd>,
    } => [Subject::of(end); 2];
    plain "A named router" NamedRouter:
        RouterCreated = "router_created", RouterChanged = "router_changed", RouterRemoved = "router_removed";
    plain "A secret, shown without its values," Secret:
        SecretCreated = "secret_created", SecretChanged = "secret_changed", SecretRemoved = "secret_removed";
    plain "A task" Task: TaskCreated = "task_created", TaskChanged = "task_changed", TaskRemoved = "task_removed";
    /// A daemon has a reader for one of a cell's logs.
    LogRequested = "log_requested" {
        /// What the cell is to send, and where.
        request: Arc<LogRequest>,
    } => [Subject::cell(&request.cell_id); 2];
}

// The kinds that users write whole. A row gives the collection's name in paths and commands, its noun, the command
// line's other names for it, its ids, its rank, whether it has versions, and how a record looks in a manifest.
//
// Lower ranks are applied first. Ranges, groups and secrets come before what needs them, and processes before the objects that
// scale them, whose rank is 2. A rollout needs its routes, processes and judges. A fresh domain promises that all its
// processes are there.
resources! { $
    DesiredLrp = "desired-lrps" "desired LRP" ["desired", "lrps", "lrp", "process", "processes"], [process_guid], 1, tagged,
        DesiredLrp::as_given;
    Domain = "domains" "domain" [], [name], 4, untagged, Clone::clone;
    GameServer = "game-servers" "game server" ["gameservers", "gs"], [namespace, name], 1, tagged, GameServer::as_given;
    Group = "groups" "group" ["gang", "gangs"], [namespace, name], 0, untagged, Clone::clone;
    Member = "members" "member" [], [uid], 1, untagged, Clone::clone;
    PortRange = "port-ranges" "port range" ["ranges"], [name], 0, untagged, Clone::clone;
    Rollout = "rollouts" "rollout" [], [namespace, name], 3, tagged, Rollout::as_given;
    Route = "routes" "route" [], [namespace, name], 1, tagged, |route| Route { tag: None, ..route.clone() };
    Secret = "secrets" "secret" [], [name], 0, tagged, |secret| Secret { tag: None, ..secret.clone() };
    Task = "tasks" "task" [], [task_guid], 1, tagged, Task::as_given;
}
