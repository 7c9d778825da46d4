//! An orchestrator's processes, and what they cost.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{read_dir, read_to_string};
use std::time::{Duration, Instant};

use tokio::time::sleep;

use crate::Result;

const LOOK_INTERVAL: Duration = Duration::from_millis(5);
const PATIENCE: Duration = Duration::from_secs(300);
const CPU_WINDOW: Duration = Duration::from_secs(10);

/// Some processes and all their descendants. The instances among them are those named `sleep`.
pub struct Tree {
    members: BTreeSet<u32>,
    sleepers: BTreeSet<u32>,
    /// Those that need no second look, so that looking takes little from what is timed.
    settled: BTreeSet<u32>,
}

fn numbered(folder: &str) -> Result<BTreeSet<u32>> {
    Ok(read_dir(folder)?.flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect())
}

/// A process's user and system time. The kernel counts those in hundredths of a second.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let stat = read_to_string(format!("/proc/{pid}/stat"))?;
    let ticks = stat.rsplit_once(") ").ok_or("a process has no name")?.1.split(' ').skip(11).take(2);
    Ok(Duration::from_millis(10 * ticks.map(str::parse::<u64>).sum::<std::result::Result<u64, _>>()?))
}

/// A live process's name and parent.
fn stat(pid: u32) -> Option<(String, u32)> {
    let stat = read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ").filter(|(_, rest)| !rest.starts_with('Z'))?;
    Some((name.to_owned(), rest.split(' ').nth(1)?.parse().ok()?))
}

impl Tree {
    pub fn of(roots: impl IntoIterator<Item = u32>) -> Self {
        Self { members: roots.into_iter().collect(), sleepers: BTreeSet::new(), settled: BTreeSet::new() }
    }

    pub fn add_root(&mut self, root: u32) -> Result<()> {
        self.members.insert(root);
        self.settle()
    }

    fn look(&mut self) -> Result<()> {
        let alive = numbered("/proc")?;
        for known in [&mut self.members, &mut self.sleepers, &mut self.settled] {
            known.retain(|pid| alive.contains(pid));
        }
        let mut fresh =
            BTreeMap::from_iter((&alive - &self.settled).into_iter().filter_map(|pid| Some((pid, stat(pid)?))));
        loop {
            let found = Vec::from_iter(fresh.extract_if(.., |_, (_, parent)| self.members.contains(parent)));
            if found.is_empty() {
                return Ok(());
            }
            for (pid, (name, _)) in found {
                self.members.insert(pid);
                if name == "sleep" {
                    self.sleepers.insert(pid);
                    self.settled.insert(pid);
                }
            }
        }
    }

    fn settle(&mut self) -> Result<()> {
        self.look()?;
        self.settled = numbered("/proc")?;
        Ok(())
    }

    pub fn size(&mut self) -> Result<usize> {
        self.look().map(|()| self.members.len())
    }

    pub async fn until_sleepers(&mut self, count: usize) -> Result<()> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            let looking = Instant::now();
            self.look()?;
            if self.sleepers.len() == count {
                return Ok(());
            }
            sleep(LOOK_INTERVAL.max(looking.elapsed() * 4)).await;
        }
        Err(format!("{} instances run, and not {count}", self.sleepers.len()).into())
    }

    /// Gives an instance, which no longer counts.
    pub fn forget_a_sleeper(&mut self) -> Result<u32> {
        Ok(self.sleepers.pop_first().ok_or("no instance runs")?)
    }

    /// The sum over all but the instances themselves.
    fn total(&mut self, reading: fn(u32) -> Option<f64>) -> Result<f64> {
        self.settle()?;
        Ok(self.members.difference(&self.sleepers).filter_map(|pid| reading(*pid)).sum())
    }

    /// Proportional set size, in which a shared page counts once among those who share it.
    pub fn memory_kib(&mut self) -> Result<f64> {
        self.total(|pid| {
            let sizes = read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
            sizes.split_once("\nPss:")?.1.split_whitespace().next()?.parse().ok()
        })
    }

    /// Of one core, by the scheduler's clock, since the ticks of many processes that each do little would be rounded away.
    pub async fn fine_cpu_percent(&mut self) -> Result<f64> {
        let hundredths = |pid: u32| {
            let of_thread = |thread: &u32| {
                let figures = read_to_string(format!("/proc/{pid}/task/{thread}/schedstat")).ok()?;
                figures.split(' ').next()?.parse::<f64>().ok()
            };
            Some(numbered(&format!("/proc/{pid}/task")).ok()?.iter().filter_map(of_thread).sum::<f64>() / 1e7)
        };
        self.over_window(hundredths).await
    }

    /// Of one core, over the next ten seconds.
    pub async fn cpu_percent(&mut self) -> Result<f64> {
        self.over_window(|pid| Some(cpu_time(pid).ok()?.as_secs_f64() * 100.0)).await
    }

    async fn over_window(&mut self, ticks: fn(u32) -> Option<f64>) -> Result<f64> {
        let before = self.total(ticks)?;
        sleep(CPU_WINDOW).await;
        Ok((self.total(ticks)? - before) / CPU_WINDOW.as_secs_f64())
    }
}
