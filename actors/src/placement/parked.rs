//! What one plan leaves to the next: the processes that it had nothing to do for, and what would change that.
//!
//! All of it is checked against each plan's own snapshot. So a plan is the same as if it had looked at every process,
//! however late events come, but for the wording of a reason, which the next resync brings up to date.

use foldhash::HashMap;
use trimtab_schemas::stored::Id;

use super::cluster::{CellState, Cluster, Need};
use super::index::{Pending, PlacementIndex};

#[derive(Default)]
pub(super) struct Parked {
    cluster_stamp: u64,
    cells: Vec<CellState>,
    /// Each with its stamp, and the needs of its instances that fit on no cell.
    processes: HashMap<Id, (u64, Vec<Need<'static>>)>,
}

impl Parked {
    /// The processes to plan for, in order. Nothing may have been promised on `cluster` yet.
    pub(super) fn wake<'a>(&mut self, index: &'a PlacementIndex, cluster: &Cluster<'_>) -> Vec<(&'a Id, &'a Pending)> {
        let before = std::mem::replace(&mut self.cells, cluster.states());
        let is_same_cluster = std::mem::replace(&mut self.cluster_stamp, index.cluster_stamp) == index.cluster_stamp;
        if !is_same_cluster || before.len() != self.cells.len() {
            self.processes.clear();
        }
        let changed = Vec::from_iter((0..before.len()).filter(|cell| self.cells.get(*cell) != before.get(*cell)));
        let mut woken = Vec::new();
        for (guid, pending) in &index.processes {
            let fits = |need: &Need<'_>| changed.iter().any(|cell| cluster.misfit(*cell, need).is_none());
            if self.processes.get(guid).is_none_or(|(stamp, needs)| *stamp != pending.stamp || needs.iter().any(fits)) {
                self.processes.remove(guid);
                woken.push((guid, pending));
            }
        }
        if self.processes.len() + woken.len() > index.processes.len() {
            self.processes.retain(|guid, _| index.processes.contains_key(guid));
        }
        woken
    }

    pub(super) fn park(&mut self, guid: &Id, pending: &Pending, needs: Vec<Need<'static>>) {
        self.processes.insert(guid.clone(), (pending.stamp, needs));
    }
}
