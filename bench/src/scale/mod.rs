//! A million instances on 4,000 cells, through the built daemon.

mod cells;
mod site;

use std::convert::Infallible;
use std::time::{Duration, Instant};

pub use cells::report_of;
use cells::{CONFIRM_INTERVAL, Cells};
use site::{INSTANCES_OF_CELL, Site};
use trimtab::{DesiredLrp, json};

use crate::Result;
use crate::cells::tree::cpu_time;
use crate::load::{Rounds, Sample, Tally, closed_loop, rounds};
use crate::report::Target::{AtMost, Unset};
use crate::report::{Report, Unit};

const CELLS: u32 = 4_000;
const INSTANCES: f64 = (CELLS * INSTANCES_OF_CELL) as f64;
const WRITERS: usize = 8;
/// A daemon that answers calls this soon after they are due keeps up.
const LATENESS_MAX: Duration = Duration::from_millis(250);
const FLOOD_TIME: Duration = Duration::from_secs(20);
/// Longer than a cell's presence lasts with no heartbeat.
const AFTERMATH: Duration = Duration::from_secs(20);
const LISTING: &str = "listing the keys";
const SMALL: &str = "100,000 instances";

fn once(ours: f64, peer: f64) -> Rounds {
    (vec![Sample::of(ours)], vec![Sample::of(peer)])
}

fn beside_the_aim(latencies: Vec<Duration>) -> Rounds {
    (vec![Tally { latencies, elapsed: CONFIRM_INTERVAL }.sample()], vec![Sample::lasting(LATENESS_MAX)])
}

pub async fn measure(report: &mut Report) -> Result<()> {
    let mut large = Site::start(CELLS).await?;
    let mut many = large.start_cells().await?;
    let start = large.revision().await?;
    at_rest(report, &large, &mut many).await?;
    changes_of_leader(report, &mut large, &mut many).await?;

    let (flooded, lateness) = tokio::join!(large.flood_with_listings(FLOOD_TIME), many.observe(FLOOD_TIME));
    let heartbeats = flooded.and(lateness)?.heartbeats;
    report.add("scale: heartbeats under 120 listings", Unit::P99, "the aim", Unset, &beside_the_aim(heartbeats));
    let absent = once(large.absences_since(start).await? as f64, CELLS.into());
    report.add("scale: cells that went absent", Unit::Count, "all cells", AtMost(0.0), &absent);
    growth(report, &large, &mut many).await
}

async fn at_rest(report: &mut Report, site: &Site, cells: &mut Cells) -> Result<()> {
    let (pid, time) = (site.daemon().pid(), 2 * CONFIRM_INTERVAL);
    let (revision, busy) = (site.revision().await?, cpu_time(pid)?);
    let lateness = cells.observe(time).await?;
    let (share, calls) = ((cpu_time(pid)? - busy).div_duration_f64(time), lateness.confirmations.len() as f64);
    if lateness.failures > 0 || calls < 1.9 * f64::from(CELLS) {
        return Err(format!("{} calls failed, and {calls} confirmed", lateness.failures).into());
    }
    let [confirmations, heartbeats] = [lateness.confirmations, lateness.heartbeats].map(beside_the_aim);
    report.add("scale: confirming every 30 s", Unit::P99, "the aim", AtMost(1.0), &confirmations);
    report.add("scale: heartbeats", Unit::P99, "the aim", AtMost(1.0), &heartbeats);
    report.add("scale: the daemon's CPU", Unit::Percent, "two cores", Unset, &once(100.0 * share, 200.0));
    let written = once((site.revision().await? - revision) as f64, calls);
    report.add("scale: etcd writes at rest", Unit::Count, "confirmations", AtMost(0.0), &written);
    let memory = once(Sample::resident_kib(pid)?.figure / INSTANCES, 0.8);
    report.add("scale: memory for each instance", Unit::KiB, "the aim", AtMost(1.0), &memory);
    Ok(())
}

/// All while the cells go on. The last leader is killed, so that its successor must wait for its lease to end.
async fn changes_of_leader(report: &mut Report, site: &mut Site, cells: &mut Cells) -> Result<()> {
    let mut changes = Vec::new();
    let round = async || {
        let (listed, started) = (site.list_keys().await?, site.cold_start().await?);
        changes.push(site.change_leader("TERM").await?);
        cells.observe(AFTERMATH).await?;
        Ok((started, listed))
    };
    let starts = rounds(round).await?;
    report.add("scale: cold start", Unit::Median, LISTING, AtMost(1.2), &starts);
    report.add("scale: change of leader", Unit::Median, LISTING, AtMost(1.2), &(changes, starts.1));
    site.cold_start().await?;
    let killed = (vec![site.change_leader("KILL").await?], vec![Sample::lasting(Duration::from_secs(15))]);
    report.add("scale: change of a killed leader", Unit::Median, "its lease", Unset, &killed);
    cells.observe(AFTERMATH).await.map(drop)
}

async fn growth(report: &mut Report, large: &Site, many: &mut Cells) -> Result<()> {
    let small = Site::start(CELLS / 10).await?;
    let mut few = small.start_cells().await?;
    let passes = rounds(async || Ok((large.pass().await?, small.pass().await?))).await?;
    report.add("scale: full pass", Unit::Median, SMALL, AtMost(12.0), &passes);
    let written = rounds(async || Ok((writes_during_passes(large).await?, writes(large).await?))).await?;
    report.add("scale: writes during passes", Unit::Calls, "with no pass", Unset, &written);
    let reports = rounds(async || Ok((large.reports().await?, small.reports().await?))).await?;
    report.add("scale: single reports", Unit::Calls, SMALL, Unset, &reports);
    let listings = rounds(async || Ok((large.list_one_cell().await?, small.list_one_cell().await?))).await?;
    report.add("scale: one cell's listing", Unit::Median, SMALL, AtMost(2.0), &listings);
    let losses = rounds(async || Ok((large.lose_a_cell(many).await?, small.lose_a_cell(&mut few).await?))).await?;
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
