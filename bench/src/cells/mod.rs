//! Real processes on one machine, beside Nomad. Both sides are called with `curl` and judged by the process table.

mod nomad;
mod ours;
pub mod pings;
pub mod tree;

use std::time::Duration;

use nomad::Nomad;
pub use nomad::check_needs;
use ours::Ours;
use tokio::time::sleep;
use tree::Tree;

use crate::Result;
use crate::load::Sample;
use crate::process::signal;
use crate::report::Target::{AtMost, Unset};
use crate::report::{Report, Unit};

const INSTANCES: usize = 100;
const MANY: usize = 2_000;
/// Each round has a new agent, so that its memory has not been used before.
const ROUNDS: usize = 3;
const SETTLING: Duration = Duration::from_secs(5);
const MEMORY_AIM_KIB: f64 = 0.3 * 1024.0;

/// An orchestrator that runs instances of `sleep`.
trait Side {
    fn tree(&self) -> Tree;
    fn start(&self, count: usize) -> Result<()>;
    fn stop(&self) -> Result<()>;
}

/// Times a call until so many instances run.
async fn time(tree: &mut Tree, count: usize, call: impl FnOnce() -> Result<()>) -> Result<Sample> {
    Sample::time(async {
        call()?;
        tree.until_sleepers(count).await
    })
    .await
}

/// Starts instances, and gives the time that took and the KiB that each costs.
async fn start(side: &impl Side, tree: &mut Tree, count: usize) -> Result<[Sample; 2]> {
    sleep(SETTLING).await;
    let empty = tree.memory_kib()?;
    let started = time(tree, count, || side.start(count)).await?;
    sleep(SETTLING).await;
    Ok([started, Sample::of((tree.memory_kib()? - empty) / count as f64)])
}

/// In the order of the table's rows.
async fn round(side: &impl Side, count: usize) -> Result<[Sample; 5]> {
    let mut tree = side.tree();
    let [started, memory] = start(side, &mut tree, count).await?;
    let idle = Sample::of(tree.cpu_percent().await?);
    let victim = tree.forget_a_sleeper()?;
    let kill = || {
        signal(victim, "KILL");
        Ok(())
    };
    let replaced = time(&mut tree, count, kill).await?;
    sleep(Duration::from_secs(1)).await;
    Ok([started, replaced, time(&mut tree, 0, || side.stop()).await?, idle, memory])
}

pub async fn measure(report: &mut Report) -> Result<()> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(round(&Ours::start(ours::PLAIN).await?, INSTANCES).await?);
        theirs.push(round(&Nomad::start().await?, INSTANCES).await?);
    }
    let column = |rounds: &[[Sample; 5]], row: usize| Vec::from_iter(rounds.iter().map(|round| round[row]));
    let rows = [
        ("starting 100 instances", "starting 2,000 instances", Unit::Median),
        ("replacing one of 100", "replacing one of 2,000", Unit::Median),
        ("stopping 100 instances", "stopping 2,000 instances", Unit::Median),
        ("idle CPU with 100 instances", "idle CPU with 2,000 instances", Unit::Percent),
        ("memory for each of 100 instances", "memory for each of 2,000 instances", Unit::KiB),
    ];
    for (row, (name, _, unit)) in rows.into_iter().enumerate() {
        report.add(name, unit, "Nomad", Unset, &(column(&ours, row), column(&theirs, row)));
    }
    let aim = || vec![Sample::of(MEMORY_AIM_KIB)];
    report.add("memory for each plain instance", Unit::KiB, "the aim", AtMost(1.0), &(column(&ours, 4), aim()));
    let games = Ours::start(ours::GAME).await?;
    let [_, memory] = start(&games, &mut games.tree(), INSTANCES).await?;
    report.add("memory for each game server", Unit::KiB, "the aim", AtMost(1.0), &(vec![memory], aim()));
    drop(games);

    let many = round(&Ours::start(ours::PLAIN).await?, MANY).await?;
    for (row, (_, name, unit)) in rows.into_iter().enumerate() {
        report.add(name, unit, "100 instances", Unset, &(vec![many[row]], column(&ours, row)));
    }
    measure_waiting(report).await
}

async fn measure_waiting(report: &mut Report) -> Result<()> {
    let mut add = |name: &'static str, percent: f64| {
        report.add(name, Unit::Percent, "the aim", AtMost(1.0), &(vec![Sample::of(percent)], vec![Sample::of(1.0)]));
    };
    let stubborn = Ours::start(ours::STUBBORN).await?;
    let mut tree = stubborn.tree();
    start(&stubborn, &mut tree, 30).await?;
    stubborn.stop()?;
    sleep(Duration::from_secs(1)).await;
    add("CPU with 30 instances in their grace", tree.cpu_percent().await?);
    drop(stubborn);

    let mut adopting = Ours::start(ours::PLAIN).await?;
    let mut tree = adopting.tree();
    start(&adopting, &mut tree, 300).await?;
    tree.add_root(adopting.restart_cell()?)?;
    sleep(SETTLING).await;
    add("idle CPU with 300 adopted instances", tree.cpu_percent().await?);
    tree.until_sleepers(300).await
}

/// Runs `curl`, behind whatever `command` already has, and fails unless the answer is a success.
fn curl(command: &mut std::process::Command, method: &str, url: &str, body: &str) -> Result<Vec<u8>> {
    let output = command.args(["-sS", "--fail-with-body", "--noproxy", "*", "-X", method, "-d", body, url]).output()?;
    if !output.status.success() {
        return Err(
            format!("{method} {url}: {}", String::from_utf8_lossy(&[output.stderr, output.stdout].concat())).into()
        );
    }
    Ok(output.stdout)
}

/// Waits for an agent that has just been started.
async fn until_up(what: &str, is_up: impl Fn() -> bool) -> Result<()> {
    for _ in 0..600 {
        if is_up() {
            return Ok(());
        }
        sleep(Duration::from_millis(100)).await;
    }
    Err(format!("{what} did not start").into())
}
