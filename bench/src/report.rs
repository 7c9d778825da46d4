//! Prints the rows, and after each saves them all as JSON and as a chart.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::load::{Rounds, Sample};
use crate::{Result, chart};

/// What a row compares.
#[derive(Clone, Copy)]
pub enum Unit {
    Calls,
    Events,
    KiB,
    Count,
    /// Of one core.
    Percent,
    /// Of a call's time.
    Median,
    P99,
}

/// For the ratio of our figure to the peer's.
#[derive(Clone, Copy)]
pub enum Target {
    Unset,
    AtLeast(f64),
    AtMost(f64),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub ours: f64,
    pub peer: f64,
    /// What `peer` measures.
    pub beside: String,
    pub unit: String,
    pub ratio: f64,
    pub target: Option<f64>,
    pub met: Option<bool>,
    /// So the target is a ceiling.
    pub lower_is_better: bool,
    /// The median and the 99th percentile of a call's time.
    ours_latency_ms: [f64; 2],
    peer_latency_ms: [f64; 2],
}

fn median(samples: &[Sample], figure: fn(&Sample) -> f64) -> f64 {
    let mut figures: Vec<f64> = samples.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn print_line([name, ours, peer, unit, beside, ratio, target]: [&str; 7]) {
    println!("{name:<40}{ours:>30}{peer:>30}  {unit:<9}{beside:<20}{ratio:>9}  {target}");
}

/// Where results go.
pub fn folder() -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/bench");
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}

pub struct Report(Vec<Row>);

impl Report {
    pub fn start() -> Self {
        print_line(["figure (p50, p99 in ms)", "Trimtab", "beside", "", "", "ratio", "target"]);
        Self(Vec::new())
    }

    pub fn add(&mut self, name: &'static str, unit: Unit, beside: &'static str, target: Target, rounds: &Rounds) {
        let lower_is_better = !matches!(unit, Unit::Calls | Unit::Events);
        let (unit, figure): (&str, fn(&Sample) -> f64) = match unit {
            Unit::Calls => ("calls/s", |sample| sample.figure),
            Unit::Events => ("events/s", |sample| sample.figure),
            Unit::KiB => ("KiB", |sample| sample.figure),
            Unit::Count => ("in all", |sample| sample.figure),
            Unit::Percent => ("%", |sample| sample.figure),
            Unit::Median => ("ms", |sample| sample.p50_ms),
            Unit::P99 => ("ms", |sample| sample.p99_ms),
        };
        let latency = |samples| [median(samples, |sample| sample.p50_ms), median(samples, |sample| sample.p99_ms)];
        let (ours_latency_ms, peer_latency_ms) = (latency(&rounds.0), latency(&rounds.1));
        let (ours, peer) = (median(&rounds.0, figure), median(&rounds.1, figure));
        let ratio = ours / peer;
        let judged = match target {
            Target::Unset => None,
            Target::AtLeast(floor) => Some(("at least", floor, ratio >= floor)),
            Target::AtMost(ceiling) => Some(("at most", ceiling, ratio <= ceiling)),
        };
        let side = |figure: f64, [p50, p99]: [f64; 2]| format!("{figure:.2} ({p50:.2}, {p99:.2})");
        let verdict =
            judged.map(|(bound, target, met)| format!("{bound} {target}: {}", if met { "met" } else { "MISSED" }));
        let sides = [side(ours, ours_latency_ms), side(peer, peer_latency_ms)];
        print_line([name, &sides[0], &sides[1], unit, beside, &format!("{ratio:.3}"), &verdict.unwrap_or_default()]);
        let (target, met) = judged.map(|(_, target, met)| (target, met)).unzip();
        self.0.push(Row {
            name: name.to_owned(),
            ours,
            peer,
            beside: beside.to_owned(),
            unit: unit.to_owned(),
            ratio,
            target,
            met,
            lower_is_better,
            ours_latency_ms,
            peer_latency_ms,
        });
        // The row has been printed, so the rest are still worth measuring.
        self.save().unwrap_or_else(|error| eprintln!("cannot save the results: {error}"));
    }

    fn save(&self) -> Result<()> {
        let folder = folder()?;
        std::fs::write(folder.join("results.json"), serde_json::to_vec_pretty(&self.0)?)?;
        Ok(std::fs::write(folder.join("chart.svg"), chart::draw(&self.0))?)
    }
}
