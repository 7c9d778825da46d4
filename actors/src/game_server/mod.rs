//! The game-server family: servers, their reconciler, and allocation.

mod handle;
mod index;
mod matches;
mod rows;
mod rules;
mod steering;

use actix::Addr;
pub use handle::GameServers;
pub(crate) use index::ServerIndex;
pub(crate) use rules::allocation::has_ended;
pub(crate) use rules::{fleet, sdk};
pub(crate) use steering::Steering;
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{Change, EventKind, Result};

use crate::commit::owner::Owner;
use crate::core::Core;
use crate::reconcile::{Family, Next};
use crate::snapshot::Snapshot;
use crate::tx::Tx;

pub(crate) struct ServerFamily;

impl Family for ServerFamily {
    const RULE: &str = "game_servers";
    const TRIGGERS: &[EventKind] = &[
        EventKind::GameServerCreated,
        EventKind::GameServerChanged,
        EventKind::GameServerRemoved,
        EventKind::CellAppeared,
        EventKind::CellDisappeared,
        EventKind::CellTainted,
        EventKind::CellForgotten,
    ];

    fn owner(core: &Core) -> &Addr<Owner> {
        &core.owners.game_servers
    }

    fn all(snapshot: &Snapshot) -> Vec<Key> {
        snapshot.scan(Collection::Server).map(|(key, _)| key.clone()).collect()
    }

    fn affected(snapshot: &Snapshot, change: &Change, keys: &mut Vec<Key>) {
        match change {
            Change::GameServerCreated { after: server, .. }
            | Change::GameServerChanged { after: server, .. }
            | Change::GameServerRemoved { before: server, .. } => keys.push(rules::key_of(server)),
            _ => {
                let on_cell =
                    change.cell_id().into_iter().flat_map(|cell| snapshot.on_cell(cell.into(), Collection::Server));
                keys.extend(on_cell.map(|(key, _)| key.clone()));
            }
        }
    }

    fn reconcile(tx: &mut Tx<'_>, key: &Key, _full: bool) -> Result<Next> {
        rules::reconcile(tx, key)
    }
}
