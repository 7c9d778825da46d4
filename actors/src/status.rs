//! Gathers the store's account of itself.

use trimtab_schemas::stored::{Candidate, Collection, Key, Slot};
use trimtab_schemas::{CellRegistration, Result, Status};

use crate::backend::{Fault, Range};
use crate::core::Core;
use crate::daemon::{self, election};
use crate::snapshot::Snapshot;

/// How full a database may be before `status` warns.
const QUOTA_PERCENT_MAX: u64 = 80;

pub(crate) fn count_records(snapshot: &Snapshot, status: &mut Status) {
    status.desired_lrps = snapshot.scan(Collection::Desired).count() as u64;
    for slot in snapshot.all::<Slot>(Collection::Slot) {
        slot.records.iter().for_each(|record| status.actual_lrps.count(record.state));
    }
    status.game_servers = snapshot.scan(Collection::Server).count() as u64;
    status.game_servers_allocated = snapshot.servers.allocated();
    status.cells_present = snapshot.scan(Collection::Presence).count() as u64;
}

/// The present cells that can start nothing, each with its reason.
pub(crate) fn withdrawals(snapshot: &Snapshot) -> impl Iterator<Item = (&str, &str)> {
    let cells = snapshot.all::<CellRegistration>(Collection::Presence);
    cells.filter_map(|cell| Some((cell.cell_id.as_str(), cell.withdrawn.as_deref()?)))
}

impl Core {
    pub(crate) fn is_leader(&self, snapshot: &Snapshot) -> bool {
        election::leader(snapshot)
            .is_some_and(|(key, _)| self.term.lock().as_ref().is_some_and(|term| term.key == *key))
    }

    /// Not counting the leader's own streams.
    pub(crate) fn subscribers(&self, snapshot: &Snapshot) -> usize {
        let own = if self.is_leader(snapshot) { daemon::STREAMS + usize::from(self.settings.place) } else { 0 };
        self.log.subscribers().saturating_sub(own)
    }

    /// The state of the store, as this process sees it.
    pub async fn status(&self) -> Result<Status> {
        let snapshot = self.current_or_partial().await?;
        let backend = self.ask(|backend| async move { backend.describe().await }).await?;
        let leader = election::leader(&snapshot);
        let candidate = leader.and_then(|(_, entry)| entry.as_kind::<Candidate>());

        let mut status = Status::default();
        status.version = env!("CARGO_PKG_VERSION").to_owned();
        status.name = self.settings.name.clone();
        status.backend = backend.summary;
        status.database_bytes = backend.database_bytes;
        status.revision = snapshot.revision;
        status.leader = candidate.map(|candidate| candidate.name.clone());
        status.is_leader = self.is_leader(&snapshot);
        status.subscribers = self.subscribers(&snapshot) as u64;
        count_records(&snapshot, &mut status);
        status.last_pass = self.last_pass.lock().clone();

        let mut warnings = backend.warnings;
        if let Some((size, quota)) = backend.database_bytes.zip(backend.quota_bytes)
            && let percent @ QUOTA_PERCENT_MAX.. = size.saturating_mul(100) / quota.max(1)
        {
            warnings
                .push(format!("the database is at {percent}% of a quota of {quota} bytes; compact and defragment it"));
        }
        warnings.extend(snapshot.must_be_whole().err().map(|error| error.to_string()));
        if leader.is_none() {
            warnings.push("no process is converging".to_owned());
        }
        let compacting = candidate.is_some_and(|candidate| candidate.compacts)
            || (self.compacts() && self.backend.traits().exclusive);
        if !compacting && !self.ever_compacted().await? {
            warnings.push(
                "nobody has compacted history, so the database will fill: serve with --compact, or turn on \
                 etcd's auto-compaction"
                    .to_owned(),
            );
        }
        warnings.extend(withdrawals(&snapshot).map(|(cell, why)| format!("the cell {cell} has withdrawn: {why}")));
        if let count @ 1.. = snapshot.unreadable(|_| true).len() {
            warnings.push(format!("unreadable values: {count}; a dry run of convergence lists them"));
        }
        if let Some(pass) = status.last_pass.as_ref().filter(|pass| pass.held_back > 0) {
            let (count, domains) = (pass.held_back, pass.stale_domains.join(", "));
            warnings.push(format!("unwanted instances left running: {count}; these domains are not fresh: {domains}"));
        }
        status.warnings = warnings;
        Ok(status)
    }

    async fn ever_compacted(&self) -> Result<bool> {
        self.ask(|backend| async move {
            match backend.range(Range { revision: Some(1), ..Range::key(Key::Identity) }).await {
                Err(Fault::Compacted(_)) => Ok(true),
                read => read.map(|_| false),
            }
        })
        .await
    }
}
