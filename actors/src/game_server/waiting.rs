//! The servers that wait for a cell or for ports, and the changes that may end their wait.
//!
//! Servers that ask for the same stand in one queue. If its first finds no room, none behind it can, so a change wakes
//! only the front. Each server that leaves a queue wakes the front again.

use imbl::{OrdMap, OrdSet};
use serde_json::json;
use trimtab_engine::Index;
use trimtab_schemas::stored::{Decoded, Id, Key, Stored};
use trimtab_schemas::{ActualLrp, Change, GameServer};

/// How many of one queue are woken at a time.
const FRONT: usize = 32;

/// The cell that its servers name, and all else that they ask for.
type Queue = (Option<Id>, Id);

fn queue_of(server: &GameServer) -> Option<Queue> {
    let waits = server.status.workload.is_none() && server.deletion_time.is_none() && !server.is_stopped();
    let (spec, shared) = (&server.spec, server.spec.shared_ports.as_ref().map(|name| (&server.namespace, name)));
    waits.then(|| (spec.cell_id.as_deref().map(Id::from), json!([spec.ports, shared]).to_string().into()))
}

#[derive(Clone, Default)]
pub(super) struct WaitingIndex(OrdMap<Queue, OrdSet<Key>>);

impl Index for WaitingIndex {
    fn name(&self) -> &str {
        "waiting-servers"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Server(..))
    }

    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        let [before, after] = [before, after].map(|value| queue_of(GameServer::from_record(&value?.record)?));
        if let Some(queue) = before
            && self.0.get_mut(&queue).is_some_and(|keys| keys.remove(key).is_some() && keys.is_empty())
        {
            self.0.remove(&queue);
        }
        after.map(|queue| self.0.entry(queue).or_default().insert(key.clone()));
    }
}

impl WaitingIndex {
    /// The servers that may find room after `change`.
    pub(super) fn woken_by(&self, change: &Change) -> Vec<Key> {
        let ports_of = |record: &ActualLrp| (record.cell_id.clone(), record.assigned_ports.clone());
        let shares = |server: &GameServer| server.spec.shared_ports.is_some();
        let may_free_ports = match change {
            _ if self.0.is_empty() => return Vec::new(),
            Change::ActualChanged { before, after, .. } => {
                !before.assigned_ports.is_empty() && ports_of(before) != ports_of(after)
            }
            Change::ActualRemoved { before, .. } => !before.assigned_ports.is_empty(),
            // Those that share its ports may now take its numbers.
            Change::GameServerCreated { after, .. } => shares(after) && !after.status.ports.is_empty(),
            Change::GameServerChanged { before, after, .. } => {
                (shares(after) || !before.status.ports.is_empty()) && before.status.ports != after.status.ports
            }
            Change::GameServerRemoved { before, .. } => !before.status.ports.is_empty(),
            _ => true,
        };
        let left = match change {
            Change::GameServerChanged { before, after, .. } => {
                queue_of(before).filter(|it| queue_of(after).as_ref() != Some(it))
            }
            Change::GameServerRemoved { before, .. } => queue_of(before),
            _ => None,
        };
        let freed_on = match change {
            Change::ActualChanged { before, .. } => before.cell_id.as_deref(),
            // Its numbers bound those that share them, on every cell.
            Change::GameServerCreated { after: server, .. }
            | Change::GameServerChanged { before: server, .. }
            | Change::GameServerRemoved { before: server, .. }
                if shares(server) =>
            {
                None
            }
            _ => change.cell_id(),
        };
        let is_concerned =
            |(cell, _): &Queue| cell.as_deref().zip(freed_on).is_none_or(|(named, freed)| named == freed);
        let concerned = self.0.iter().take_while(|_| may_free_ports).filter(|(queue, _)| is_concerned(queue));
        let queues = concerned.map(|(_, keys)| keys).chain(left.and_then(|queue| self.0.get(&queue)));
        queues.flat_map(|keys| keys.iter().take(FRONT)).cloned().collect()
    }
}
