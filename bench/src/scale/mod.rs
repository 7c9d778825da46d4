//! 250,000 instances on 1,000 cells, through the built daemon.

mod cells;
mod site;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use site::{INSTANCES_OF_CELL, Site};
use trimtab::{DesiredLrp, json};

use crate::Result;
use crate::load::{Sample, closed_loop, rounds};
use crate::report::Target::{AtLeast, AtMost, Unset};
use crate::report::{Report, Unit};

const CELLS: u32 = 1_000;
const INSTANCES: f64 = (CELLS * INSTANCES_OF_CELL) as f64;
const REPORT_PERIOD: Duration = Duration::from_secs(30);
const WRITERS: usize = 8;
/// A daemon that answers reports this soon after they are due keeps up.
const LATENESS_MS_MAX: f64 = 1_000.0;
const LISTING: &str = "listing the keys";
const SMALL: &str = "25,000 instances";

pub async fn measure(report: &mut Report) -> Result<()> {
    let (mut large, small) = (Site::start(CELLS).await?, Site::start(CELLS / 10).await?);
    let starts = rounds(async || Ok((large.cold_start().await?, large.list_keys().await?))).await?;
    report.add("scale: cold start", Unit::Median, LISTING, AtMost(3.0), &starts);

    let (mut many, mut few) = (large.start_cells().await?, small.start_cells().await?);
    let once = |ours: Sample, peer: f64| (vec![ours], vec![Sample::of(peer)]);
    let (before, needed) = (large.revision().await?, INSTANCES / REPORT_PERIOD.as_secs_f64());
    let flat_out = once(large.report_all(Duration::ZERO).await?, needed);
    report.add("scale: reports flat out", Unit::Calls, "one every 30 s", AtLeast(1.0), &flat_out);
    let aim = Sample { p99_ms: LATENESS_MS_MAX, ..Sample::of(0.0) };
    let paced = (vec![large.report_all(REPORT_PERIOD).await?], vec![aim]);
    report.add("scale: p99 of reports every 30 s", Unit::P99, "the aim", AtMost(1.0), &paced);
    many.check()?;
    let written = once(Sample::of((large.revision().await? - before) as f64), INSTANCES * 2.0);
    report.add("scale: etcd writes at rest", Unit::Writes, "one for each report", AtMost(0.0), &written);
    let memory = once(Sample::of(Sample::resident_kib(large.daemon().pid())?.figure / INSTANCES), 2.0);
    report.add("scale: memory for each instance", Unit::KiB, "the aim", AtMost(1.0), &memory);

    let passes = rounds(async || Ok((large.pass().await?, large.list_keys().await?))).await?;
    report.add("scale: full pass", Unit::Median, LISTING, AtMost(0.2), &passes);
    let passes = rounds(async || Ok((large.pass().await?, small.pass().await?))).await?;
    report.add("scale: full pass, growth", Unit::Median, SMALL, AtMost(12.0), &passes);
    let written = rounds(async || Ok((writes_during_passes(&large).await?, writes(&large).await?))).await?;
    report.add("scale: writes during passes", Unit::Calls, "with no pass", Unset, &written);

    let listings = rounds(async || Ok((large.list_one_cell().await?, small.list_one_cell().await?))).await?;
    report.add("scale: one cell's listing", Unit::Median, SMALL, AtMost(2.0), &listings);
    let losses = rounds(async || Ok((large.lose_a_cell(&mut many).await?, small.lose_a_cell(&mut few).await?))).await?;
    report.add("scale: replacing a lost cell", Unit::Median, SMALL, AtMost(2.0), &losses);
    Ok(())
}

async fn writes(site: &Site) -> Result<Sample> {
    let writer = |number: usize| {
        let client = site.daemon().client.clone();
        move || {
            let lrp = DesiredLrp::new(format!("written-{number}"), "linux").instances(0).action(json!({}));
            let (client, lrp) = (client.clone(), lrp.annotation(format!("{:?}", Instant::now())));
            async move { Ok(client.desire_lrp(&lrp).await.map(drop)?) }
        }
    };
    closed_loop((0..WRITERS).map(writer).collect()).await
}

/// One full pass follows another for the whole round.
async fn writes_during_passes(site: &Site) -> Result<Sample> {
    async fn passes(site: &Site) -> Result<Infallible> {
        loop {
            site.pass().await?;
        }
    }
    let written = tokio::select! {
        Err(error) = passes(site) => Err(error),
        written = writes(site) => written,
    };
    // This one queues behind the last, so none runs on into the next round.
    site.pass().await.and(written)
}
