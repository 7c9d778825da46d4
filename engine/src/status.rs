//! The engine's part of the store's account of itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use trimtab_schemas::stored::{Candidate, Key};
use trimtab_schemas::{ControllerStatus, Result, Status};

use crate::backend::{Fault, Range};
use crate::core::Core;
use crate::election::{self, CONVERGENCE};
use crate::housekeeping::{self, COMPACTION};
use crate::metrics::Catalogue;
use crate::snapshot::Snapshot;
use crate::time::Timeout;

/// How full a database may be before `status` warns.
const QUOTA_PERCENT_MAX: u64 = 80;
/// After that a scrape goes without the database's size.
static DESCRIBE_TIMEOUT: Timeout = Timeout::new(Duration::from_secs(1));

fn warning_of(controller: &ControllerStatus) -> Option<String> {
    let (name, error) = (&controller.name, controller.error.as_ref()?);
    Some(match controller.failing {
        0 | 1 => format!("the controller {name} fails, and keeps trying: {error}"),
        count => format!("the controller {name} fails for {count} keys, and keeps trying: {error}"),
    })
}

/// A refusal that no process is trying to get past any more is of no account.
fn compaction_refusal<'s>(snapshot: &'s Snapshot, duties: &BTreeMap<String, Option<String>>) -> Option<&'s str> {
    housekeeping::refusal(snapshot).filter(|_| duties.get(COMPACTION).is_some_and(Option::is_some))
}

impl Core {
    /// The state of the engine as this process sees it, and the snapshot that it was read from.
    pub async fn status(&self) -> Result<(Status, Arc<Snapshot>)> {
        let snapshot = self.current_or_partial().await?;
        let backend = self.ask(|backend| async move { backend.describe().await }).await?;

        let mut status = Status::default();
        status.version = env!("CARGO_PKG_VERSION").to_owned();
        status.name = self.settings.name.clone();
        status.backend = backend.summary;
        status.database_bytes = backend.database_bytes;
        status.revision = snapshot.revision;
        status.duties = election::leaders(&snapshot, self.actors.duties());
        status.leader = status.duties.get(CONVERGENCE).cloned().flatten();
        status.is_leader = self.actors.leads(CONVERGENCE, &snapshot);
        status.controllers = self.actors.statuses();
        status.subscribers = self.log.subscribers() as u64;

        let mut warnings = backend.warnings;
        if let Some((size, quota)) = backend.database_bytes.zip(backend.quota_bytes)
            && let percent @ QUOTA_PERCENT_MAX.. = size.saturating_mul(100) / quota.max(1)
        {
            warnings
                .push(format!("the database is at {percent}% of a quota of {quota} bytes; compact and defragment it"));
        }
        warnings.extend(snapshot.must_be_whole().err().map(|error| error.to_string()));
        if election::oldest(&snapshot).is_none() {
            warnings.push("no process is converging".to_owned());
        }
        let leader = election::oldest(&snapshot).and_then(|(_, entry)| entry.record_as::<Candidate>());
        let is_compacted = leader.is_some_and(|leader| leader.compacts)
            || status.duties.get(COMPACTION).is_some_and(Option::is_some)
            || (self.settings.compacts(&*self.backend) && self.backend.traits().exclusive);
        if let Some(cause) = compaction_refusal(&snapshot, &status.duties) {
            warnings.push(format!(
                "--compact is refused ({cause}), so the database may fill; etcd lets only root compact, so serve \
                 without the flag and turn on etcd's auto-compaction"
            ));
        } else if !is_compacted && !self.ever_compacted().await? {
            warnings.push(
                "nobody has compacted history, so the database will fill: serve with --compact, or turn on \
                 etcd's auto-compaction"
                    .to_owned(),
            );
        }
        if let count @ 1.. = snapshot.unreadable(|_| true).len() {
            warnings.push(format!("unreadable values: {count}; a dry run of convergence lists them"));
        }
        warnings.extend(snapshot.index_faults().map(ToString::to_string));
        warnings.extend(self.health.recent_panics());
        warnings.extend(status.controllers.iter().filter_map(warning_of));
        status.warnings = warnings;
        Ok((status, snapshot))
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

    /// The engine's metrics, in Prometheus's text format. The gauges come from memory, since they matter most
    /// while the backend does not answer.
    pub async fn metrics_text(&self) -> String {
        let (snapshot, all) = (self.cache.latest(), Catalogue::default());
        all.gauges("build_info", "The release", ["version"], [([env!("CARGO_PKG_VERSION")], 1.0)]);
        all.gauge("leader", "Whether this process leads convergence", f64::from(self.leads_convergence()));
        all.gauge("subscribers", "Event streams that this process serves", self.log.subscribers() as f64);
        let writes = self.settings.limits.calls_max - self.calls.available_permits();
        all.gauge("writes_in_flight", "Writing calls under way", writes as f64);
        all.gauge("mirror_revision", "The revision that the cache holds", snapshot.revision as f64);
        all.gauge("mirror_lag_revisions", "Known revisions that the cache lacks", self.cache.lag() as f64);
        let age = self.metrics.current_at.lock().elapsed().as_secs_f64();
        all.gauge("mirror_age_seconds", "Time since the cache was shown to be current", age);
        all.gauge("history_bytes", "Memory that recent events hold", self.log.weight() as f64);
        all.gauge("decoded_bytes", "Memory of packed records that are decoded too", snapshot.ledger.weight() as f64);
        all.gauge("unreadable_values", "Stored values that cannot be read", snapshot.unreadable(|_| true).len() as f64);

        let (duties, controllers) = (election::leaders(&snapshot, self.actors.duties()), self.actors.statuses());
        let led = duties.iter().map(|(duty, leader)| ([duty.as_str()], f64::from(leader.is_some())));
        all.gauges("duty_has_leader", "Whether some process leads the duty", ["duty"], led);
        let is_refused = compaction_refusal(&snapshot, &duties).is_some();
        all.gauge("compaction_refused", "Whether etcd refused the leader's last try to compact", f64::from(is_refused));
        let failing = controllers.iter().map(|one| ([one.name.as_str()], one.failing as f64));
        all.gauges("controller_failing_keys", "Keys that failed, and will be tried again", ["controller"], failing);

        let backend = self.backend.clone();
        let describe = self.on_store_thread(async move { Ok(backend.describe().await?) });
        let backend = DESCRIBE_TIMEOUT.run(describe).await.and_then(Result::ok);
        all.gauge("backend_up", "Whether the backend answered this scrape", f64::from(backend.is_some()));
        let [size, quota] = backend.map_or([None; 2], |backend| [backend.database_bytes, backend.quota_bytes]);
        all.gauge("database_size_bytes", "Size of the backend's database", size.map(|bytes| bytes as f64));
        all.gauge("database_quota_bytes", "Size at which etcd refuses writes", quota.map(|bytes| bytes as f64));
        self.metrics.catalogue.text() + &all.text()
    }

    pub fn leads_convergence(&self) -> bool {
        self.actors.leads(CONVERGENCE, &self.cache.latest())
    }
}
