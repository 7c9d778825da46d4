//! What the HTTP server counts of its requests.

use std::time::Duration;

use hyper::StatusCode;
use prometheus::{HistogramVec, IntCounterVec};
use trimtab_engine::metrics::{Catalogue, SECONDS};

pub(super) struct Metrics {
    catalogue: Catalogue,
    requests: IntCounterVec,
    durations: HistogramVec,
    dropped_lines: Option<fn() -> u64>,
}

impl Metrics {
    pub(super) fn new(dropped_lines: Option<fn() -> u64>) -> Self {
        let catalogue = Catalogue::default();
        Self {
            requests: catalogue.counters("http_requests_total", "Requests answered", &["route", "status"]),
            durations: catalogue.histograms(
                "http_request_duration_seconds",
                "Time until a reply's head is ready",
                &["route"],
                SECONDS,
            ),
            catalogue,
            dropped_lines,
        }
    }

    /// `route` is one of our own names, so callers cannot add series without end.
    pub(super) fn note(&self, route: &'static str, status: StatusCode, took: Duration) {
        self.requests.with_label_values(&[route, status.as_str()]).inc();
        self.durations.with_label_values(&[route]).observe(took.as_secs_f64());
    }

    pub(super) fn text(&self) -> String {
        let read = Catalogue::default();
        let dropped = read.counters("log_lines_dropped_total", "Lines that standard error did not take in time", &[]);
        self.dropped_lines.iter().for_each(|count| dropped.with_label_values::<&str>(&[]).inc_by(count()));
        self.catalogue.text() + &read.text()
    }
}
