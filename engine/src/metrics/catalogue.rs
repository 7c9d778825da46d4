//! Names metrics, and writes them in Prometheus's text format.

use prometheus::core::Collector;
use prometheus::{
    GaugeVec, Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, Opts, Registry, TextEncoder,
};

const NAMESPACE: &str = "trimtab";
const OWN_NAMES: &str = "our metrics' names are well formed and distinct";

/// The buckets for durations.
pub const SECONDS: &[f64] = &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// A set of metrics.
#[derive(Default)]
pub struct Catalogue(Registry);

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace(NAMESPACE)
}

impl Catalogue {
    fn add<M: Collector + Clone + 'static>(&self, metric: prometheus::Result<M>) -> M {
        let metric = metric.expect(OWN_NAMES);
        self.0.register(Box::new(metric.clone())).expect(OWN_NAMES);
        metric
    }

    /// A counter for each value of its labels.
    pub fn counters(&self, name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
        self.add(IntCounterVec::new(options(name, help), labels))
    }

    /// A histogram for each value of its labels.
    pub fn histograms(&self, name: &str, help: &str, labels: &[&str], buckets: &[f64]) -> HistogramVec {
        self.add(HistogramVec::new(HistogramOpts::from(options(name, help)).buckets(buckets.to_vec()), labels))
    }

    pub(super) fn counter(&self, name: &str, help: &str) -> IntCounter {
        self.counters(name, help, &[]).with_label_values::<&str>(&[])
    }

    pub(super) fn histogram(&self, name: &str, help: &str, buckets: &[f64]) -> Histogram {
        self.histograms(name, help, &[], buckets).with_label_values::<&str>(&[])
    }

    /// Adds readings, each with the values of `labels`.
    pub fn gauges<'v, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        readings: impl IntoIterator<Item = ([&'v str; N], f64)>,
    ) {
        let gauges = self.add(GaugeVec::new(options(name, help), &labels));
        readings.into_iter().for_each(|(values, reading)| gauges.with_label_values(&values).set(reading));
    }

    /// Adds one reading, if it is known.
    pub fn gauge(&self, name: &str, help: &str, reading: impl Into<Option<f64>>) {
        self.gauges(name, help, [], reading.into().map(|reading| ([], reading)));
    }

    /// Every metric that has a value. The texts of several catalogues may be joined.
    pub fn text(&self) -> String {
        TextEncoder::new().encode_to_string(&self.0.gather()).expect(OWN_NAMES)
    }
}
