//! Prints the rows, and saves them as JSON.

use std::path::Path;

use serde::Serialize;

use crate::Result;
use crate::load::Sample;

#[derive(Serialize)]
pub struct Row {
    name: &'static str,
    ours: f64,
    peer: f64,
    /// What `peer` measures.
    beside: &'static str,
    unit: &'static str,
    ratio: f64,
    target: Option<f64>,
    met: Option<bool>,
    /// The median and the 99th percentile of a call's time.
    ours_latency_ms: [f64; 2],
    peer_latency_ms: [f64; 2],
}

fn median(samples: &[Sample], figure: fn(&Sample) -> f64) -> f64 {
    let mut figures: Vec<f64> = samples.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

impl Row {
    pub fn new(
        name: &'static str,
        unit: &'static str,
        beside: &'static str,
        target: Option<f64>,
        ours: &[Sample],
        peer: &[Sample],
    ) -> Self {
        let latency = |samples| [median(samples, |sample| sample.p50_ms), median(samples, |sample| sample.p99_ms)];
        let (ours_latency_ms, peer_latency_ms) = (latency(ours), latency(peer));
        let [ours, peer] = [ours, peer].map(|samples| median(samples, |sample| sample.per_second));
        let ratio = ours / peer;
        Self {
            name,
            ours,
            peer,
            beside,
            unit,
            ratio,
            target,
            met: target.map(|target| ratio >= target),
            ours_latency_ms,
            peer_latency_ms,
        }
    }

    pub fn print(&self) {
        let side = |rate: f64, [p50, p99]: [f64; 2]| format!("{rate:.1} ({p50:.2}, {p99:.2})");
        let target = self
            .target
            .zip(self.met)
            .map(|(target, met)| format!("{target:.3}x {}", if met { "met" } else { "MISSED" }));
        let (ours, peer) = (side(self.ours, self.ours_latency_ms), side(self.peer, self.peer_latency_ms));
        print_line([self.name, &ours, &peer, self.beside, &format!("{:.3}x", self.ratio), &target.unwrap_or_default()]);
    }
}

pub fn print_heading() {
    print_line(["per second (p50, p99 in ms)", "Trimtab", "beside", "", "ratio", "target"]);
}

fn print_line([name, ours, peer, beside, ratio, target]: [&str; 6]) {
    println!("{name:<32}{ours:>26}{peer:>26}  {beside:<20}{ratio:>9}  {target}");
}

pub fn save(rows: &[Row]) -> Result<()> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/bench");
    std::fs::create_dir_all(&folder)?;
    Ok(std::fs::write(folder.join("results.json"), serde_json::to_vec_pretty(rows)?)?)
}
