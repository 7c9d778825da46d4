//! What the family counts as it works.

use std::time::Duration;

use prometheus::{HistogramVec, IntCounterVec};
use trimtab_engine::metrics::{Catalogue, SECONDS};
use trimtab_schemas::{Change, EndCause};

pub(crate) struct Metrics {
    pub(super) catalogue: Catalogue,
    pass_duration: HistogramVec,
    ends: IntCounterVec,
}

impl Metrics {
    pub(super) fn new() -> Self {
        let all = Catalogue::default();
        let ends = all.counters("instance_ends_total", "Placed instances that ended", &["cause", "status", "signal"]);
        // So that a sum by cause exists before the first such end.
        EndCause::NAMES.iter().for_each(|cause| ends.with_label_values(&[cause, "", ""]).reset());
        let help = "Time that a pass over processes takes";
        Self {
            pass_duration: all.histograms("convergence_pass_duration_seconds", help, &["scope"], SECONDS),
            ends,
            catalogue: all,
        }
    }

    pub(super) fn note_pass(&self, scope: &str, took: Duration) {
        self.pass_duration.with_label_values(&[scope]).observe(took.as_secs_f64());
    }

    pub(crate) fn observe(&self, change: &Change) {
        if let Change::InstanceEnded { end, .. } = change {
            let [status, signal] = [end.ending.exit_status, end.ending.signal]
                .map(|number| number.map(|number| number.to_string()).unwrap_or_default());
            self.ends.with_label_values(&[end.ending.cause.as_str(), &status, &signal]).inc();
        }
    }
}
