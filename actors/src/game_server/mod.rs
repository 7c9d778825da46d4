//! The game-server family: servers, their reconciler, and allocation.

mod handle;
mod index;
mod matches;
mod refusals;
mod rows;
mod rules;
mod steering;
mod turns;
mod waiting;

pub use handle::GameServers;
pub(crate) use index::ServerIndex;
pub(crate) use rules::allocation::has_ended;
pub(crate) use rules::{fleet, sdk};
use steering::Steering;
use trimtab_engine::controller::{Next, Spec, Triggers};
use trimtab_engine::election::Duty;
use trimtab_engine::reconcile::{Depth, Reconciler};
use trimtab_engine::{Blueprint, Snapshot, Tx};
use trimtab_schemas::stored::{Collection, GuardValue, Key, Ping, SharedPorts};
use trimtab_schemas::{Allocation, Change, EventKind, GameServer, Result, Timing};
use waiting::WaitingIndex;

use crate::reads::Reads;

trimtab_engine::owns!(GameServer, Allocation, Ping, SharedPorts, GuardValue);

pub(crate) fn add_to(blueprint: &mut Blueprint, timing: &Timing) {
    use EventKind::*;
    let triggers = [
        GameServerCreated,
        GameServerChanged,
        GameServerRemoved,
        CellAppeared,
        CellDisappeared,
        CellTainted,
        CellForgotten,
        ActualRemoved,
        Corrupt,
        // These matter only to servers that wait.
        CellChanged,
        ActualChanged,
        PortRangeCreated,
        PortRangeChanged,
        PortRangeRemoved,
        PortHoldingChanged,
        PortHoldingRemoved,
    ];
    let spec = Spec::new("game-servers", Duty::convergence(), timing.pass_interval).triggers(&triggers);
    blueprint.index(ServerIndex::default()).index(WaitingIndex::default()).controller(ServerFamily::default(), spec);
}

/// Whether `key` is the guard key of a namespace that has no servers.
pub(crate) fn is_spent_guard(snapshot: &Snapshot, key: &Key) -> bool {
    let namespace = rules::allocation::guarded_namespace(key);
    namespace.is_some_and(|namespace| rules::refusal::in_namespace(snapshot, namespace).next().is_none())
}

#[derive(Default)]
pub(crate) struct ServerFamily {
    steering: Steering,
    refusals: refusals::Refusals,
    turns: turns::Turns,
}

impl Reconciler for ServerFamily {
    const RULE: &str = "game_servers";

    fn all(snapshot: &Snapshot) -> Vec<Key> {
        snapshot.scan(Collection::Server).map(|(key, _)| key.clone()).collect()
    }

    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Key>) {
        triggers.now(snapshot.index::<WaitingIndex>().woken_by(change));
        match change {
            Change::GameServerCreated { after: server, .. }
            | Change::GameServerChanged { after: server, .. }
            | Change::GameServerRemoved { before: server, .. } => triggers.now([rules::key_of(server)]),
            Change::CellAppeared { .. }
            | Change::CellDisappeared { .. }
            | Change::CellTainted { .. }
            | Change::CellForgotten { .. } => {
                let on_cell =
                    change.cell_id().into_iter().flat_map(|cell| snapshot.on_cell(cell.into(), Collection::Server));
                triggers.now(on_cell.map(|(key, _)| key.clone()));
            }
            Change::ActualRemoved { before, .. } => triggers.now(fleet::server_key(before)),
            Change::Corrupt { key, removed: true, .. } => {
                if let slot @ Key::Slot(..) = Key::parse(key) {
                    triggers.now(fleet::following(snapshot, &slot).map(|(key, _)| key.clone()));
                }
            }
            _ => {}
        }
    }

    fn reconcile(tx: &mut Tx<'_>, key: &Key, _: Depth) -> Result<Next> {
        rules::reconcile(tx, key)
    }
}
