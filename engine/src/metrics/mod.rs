//! What a store counts as it works. Each store has its own, so that a process may hold several.

mod catalogue;

pub use catalogue::{Catalogue, SECONDS};
use parking_lot::Mutex;
use prometheus::{Histogram, IntCounter, IntCounterVec};
use tokio::time::Instant;

const BATCH_SIZES: &[f64] = &[1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0];

pub struct Metrics {
    pub(crate) catalogue: Catalogue,
    pub(crate) commit_duration: Histogram,
    pub(crate) batch_size: Histogram,
    pub(crate) conflicts: IntCounter,
    pub(crate) failed_commits: IntCounter,
    pub(crate) unknown_commits: IntCounter,
    pub(crate) relists: IntCounter,
    changes: IntCounterVec,
    failures: IntCounterVec,
    /// When the cache was last shown to hold all that the backend did.
    pub(crate) current_at: Mutex<Instant>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let all = Catalogue::default();
        let failures = all.counters("commit_failures_total", "Batches that ended in an error", &["outcome"]);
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
            relists: all.counter("mirror_relists_total", "Times that the cache listed the store again"),
            changes: all.counters("convergence_changes_total", "Times that a convergence rule took effect", &["rule"]),
            failures: all.counters(
                "controller_failures_total",
                "Keys and resyncs that failed in a pass",
                &["controller"],
            ),
            current_at: Mutex::new(Instant::now()),
            catalogue: all,
        }
    }

    /// `rule` is a field of a convergence report's counts.
    pub fn note_changes(&self, rule: &str, count: u64) {
        self.changes.with_label_values(&[rule]).inc_by(count);
    }

    pub(crate) fn note_failures(&self, controller: &str, count: u64) {
        self.failures.with_label_values(&[controller]).inc_by(count);
    }
}
