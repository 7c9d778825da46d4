//! What a store counts as it works. Each store has its own, so that a process may hold several.

mod catalogue;
mod readings;

use std::time::Duration;

pub use catalogue::{Catalogue, SECONDS};
use parking_lot::Mutex;
use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec};
use tokio::time::Instant;
use trimtab_schemas::{EndCause, Ending, RuleCounts};

const BATCH_SIZES: &[f64] = &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0];

pub(crate) struct Metrics {
    catalogue: Catalogue,
    pub(crate) commit_duration: Histogram,
    pub(crate) batch_size: Histogram,
    pub(crate) conflicts: IntCounter,
    pub(crate) failed_commits: IntCounter,
    pub(crate) unknown_commits: IntCounter,
    pub(crate) relists: IntCounter,
    pass_duration: HistogramVec,
    changes: IntCounterVec,
    ends: IntCounterVec,
    /// When the mirror was last shown to hold all that the backend did.
    pub(crate) current_at: Mutex<Instant>,
    /// Or when this process began to lead, if that is later.
    pub(crate) full_pass_at: Mutex<Instant>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let all = Catalogue::default();
        let failures = all.counters("commit_failures_total", "Batches that ended in an error", &["outcome"]);
        let ends = all.counters("instance_ends_total", "Placed instances that ended", &["cause", "status", "signal"]);
        // So that a sum by cause exists before the first such end.
        EndCause::NAMES.iter().for_each(|cause| ends.with_label_values(&[cause, "", ""]).reset());
        Self {
            commit_duration: all.histogram(
                "commit_duration_seconds",
                "Time that the backend takes over a batch",
                SECONDS,
            ),
            batch_size: all.histogram("commit_batch_size", "Commands in a batch", BATCH_SIZES),
            conflicts: all.counter("commit_conflicts_total", "Commands that lost a race, and were decided again"),
            failed_commits: failures.with_label_values(&["not_applied"]),
            unknown_commits: failures.with_label_values(&["unknown"]),
            relists: all.counter("mirror_relists_total", "Times that the mirror listed the store again"),
            pass_duration: all.histograms(
                "convergence_pass_duration_seconds",
                "Time that a pass over processes takes",
                &["scope"],
                SECONDS,
            ),
            changes: all.counters("convergence_changes_total", "Times that a convergence rule took effect", &["rule"]),
            ends,
            current_at: Mutex::new(Instant::now()),
            full_pass_at: Mutex::new(Instant::now()),
            catalogue: all,
        }
    }

    pub(crate) fn note_pass(&self, is_full: bool, took: Duration) {
        self.pass_duration.with_label_values(&[if is_full { "full" } else { "partial" }]).observe(took.as_secs_f64());
        if is_full {
            *self.full_pass_at.lock() = Instant::now();
        }
    }

    pub(crate) fn note_end(&self, ending: &Ending) {
        let [status, signal] = [ending.exit_status, ending.signal]
            .map(|number| number.map(|number| number.to_string()).unwrap_or_default());
        self.ends.with_label_values(&[ending.cause.as_str(), &status, &signal]).inc();
    }

    pub(crate) fn note_changes(&self, rules: RuleCounts) {
        for (rule, count) in serde_json::json!(rules).as_object().into_iter().flatten() {
            self.note_rule(rule, count.as_u64().unwrap_or_default());
        }
    }

    /// `rule` is a field of [`RuleCounts`].
    pub(crate) fn note_rule(&self, rule: &str, count: u64) {
        self.changes.with_label_values(&[rule]).inc_by(count);
    }
}
