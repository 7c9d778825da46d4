//! Measures Trimtab beside plain etcd-client, or beside itself, on one etcd, in one run.
//!
//! Arguments pick rows by a part of their names. `docs/performance.md` describes the method.

mod allocation;
mod etcd;
mod fan_out;
mod gangs;
mod load;
mod lua;
mod ours;
mod overload;
mod peer;
mod placement;
#[allow(dead_code, reason = "shared with the tests, which use all of it")]
#[path = "../../tests/support/etcd/process.rs"]
mod process;
mod program;
mod replacement;
mod report;
mod traefik;

use allocation::Fleet;
use etcd::Etcd;
use gangs::Gangs;
use load::{Sample, closed_loop};
use ours::Ours;
use peer::Peer;
use replacement::Platform;
use report::Row;
use traefik::Routes;

/// A benchmark stops at its first error.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The two sides take turns this often, and each figure is the median.
const ROUNDS: usize = 5;
const SUBSCRIBERS: usize = 1_000;
const FAN_OUT_WRITERS: usize = 8;

#[derive(Clone, Copy)]
enum Work {
    Write,
    Read,
    FanOut,
    /// Beside our own guarded writes.
    Allocate,
    /// Among 10,000 servers, beside the same among 1,000.
    AllocateAmongMany,
    /// 1,000 members, beside 100.
    Bind,
    /// Of 50,000 members, beside 100.
    Snapshot,
    /// A killed process.
    Replace,
    /// 100,000 copies, beside 10,000.
    Place,
    /// Pooled, beside a fresh interpreter and compile.
    Script,
    /// After 10,000 calls, beside the same after 100,000.
    ScriptMemory,
    /// For 1,000 routes, beside 100.
    Traefik,
}

/// Each row's name, work, callers, and the ratio that we aim for.
const ROWS: &[(&str, Work, usize, Option<f64>)] = &[
    // First, since what other rows have freed would hide growth.
    ("Lua memory after 10,000 calls", Work::ScriptMemory, 1, Some(0.95)),
    ("guarded writes, 256 callers", Work::Write, 256, Some(2.0)),
    ("guarded writes, 1 caller", Work::Write, 1, None),
    ("linearizable reads, 64 callers", Work::Read, 64, Some(6.0)),
    ("linearizable reads, 1 caller", Work::Read, 1, None),
    ("events to 1,000 subscribers", Work::FanOut, FAN_OUT_WRITERS, Some(10.0)),
    ("allocations, 256 callers", Work::Allocate, 256, Some(0.5)),
    ("allocations, 50 callers", Work::Allocate, 50, Some(0.5)),
    ("allocations, 10,000 servers", Work::AllocateAmongMany, 50, Some(0.9)),
    ("binds of 1,000 members", Work::Bind, 1, Some(1.0 / 12.0)),
    ("snapshots of 50,000 members", Work::Snapshot, 1, Some(0.9)),
    ("replacing a killed process", Work::Replace, 1, Some(1.0)),
    ("placing 100,000 copies", Work::Place, 1, Some(1.0 / 12.0)),
    ("Lua calls, 1 caller", Work::Script, 1, Some(10.0)),
    ("Lua calls, 8 callers", Work::Script, 8, Some(10.0)),
    ("Traefik documents, 1,000 routes", Work::Traefik, 1, Some(1.0 / 12.0)),
];

impl Work {
    fn unit(self) -> &'static str {
        match self {
            Self::FanOut => "events/s",
            Self::ScriptMemory => "KiB",
            _ => "calls/s",
        }
    }

    fn peer(self) -> &'static str {
        match self {
            Self::Write | Self::Read | Self::FanOut => "etcd-client",
            Self::Allocate => "our guarded writes",
            Self::AllocateAmongMany => "1,000 servers",
            Self::Bind | Self::Snapshot => "100 members",
            Self::Replace => "the aim, 200 ms",
            Self::Place => "10,000 copies",
            Self::Script => "a fresh interpreter",
            Self::ScriptMemory => "after 100,000",
            Self::Traefik => "100 routes",
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let is_wanted = |name: &str| wanted.is_empty() || wanted.iter().any(|part| name.contains(part));
    let mut rows = Vec::new();
    report::print_heading();
    for &(name, work, callers, target) in ROWS {
        if is_wanted(name) {
            let (ours, peer) = measure(work, callers).await?;
            let row = Row::new(name, work.unit(), work.peer(), target, &ours, &peer);
            row.print();
            rows.push(row);
        }
    }
    if is_wanted("overload") {
        rows.extend(overload::rows().await?.into_iter().inspect(Row::print));
    }
    report::save(&rows)
}

/// Every round of a row, for us and for the peer.
type Rounds = (Vec<Sample>, Vec<Sample>);

async fn rounds(mut round: impl AsyncFnMut() -> Result<(Sample, Sample)>) -> Result<Rounds> {
    let mut all = Rounds::default();
    for _ in 0..ROUNDS {
        all.extend([round().await?]);
    }
    Ok(all)
}

/// Each row has a fresh etcd with default flags.
async fn measure(work: Work, callers: usize) -> Result<Rounds> {
    let etcd = Etcd::start();
    let url = etcd.url.clone();
    let ours = Ours::new(&url, callers).await?;
    let peer = Peer::new(&url, callers, ours.value_bytes(&url).await?).await?;
    let mut stores = vec![ours.store.clone()];
    let measured = match work {
        Work::Write => {
            rounds(async || Ok((closed_loop(ours.writers()).await?, closed_loop(peer.writers().await?).await?))).await
        }
        Work::Read => {
            rounds(async || Ok((closed_loop(ours.readers()).await?, closed_loop(peer.readers()).await?))).await
        }
        Work::FanOut => {
            rounds(async || {
                let our_round = fan_out::measure(ours.subscribers(SUBSCRIBERS).await?, ours.writers()).await?;
                Ok((our_round, fan_out::measure(peer.subscribers(SUBSCRIBERS).await?, peer.writers().await?).await?))
            })
            .await
        }
        Work::Allocate => {
            let mut fleet = Fleet::new(&url, 4_000).await?;
            stores.push(fleet.store.clone());
            rounds(async || Ok((fleet.round(callers, 4_000).await?, closed_loop(ours.writers()).await?))).await
        }
        Work::AllocateAmongMany => {
            let (mut many, mut few) = (Fleet::new(&url, 10_000).await?, Fleet::new(&url, 1_000).await?);
            stores.extend([many.store.clone(), few.store.clone()]);
            rounds(async || Ok((many.round(callers, 1_000).await?, few.round(callers, 1_000).await?))).await
        }
        Work::Bind => {
            let mut gangs = Gangs::new(&url, "/gangs").await?;
            stores.push(gangs.store.clone());
            rounds(async || Ok((gangs.binds(1_000).await?, gangs.binds(100).await?))).await
        }
        Work::Snapshot => {
            let (mut many, mut few) = (Gangs::new(&url, "/many").await?, Gangs::new(&url, "/few").await?);
            stores.extend([many.store.clone(), few.store.clone()]);
            many.fill(5, 10_000).await?;
            few.fill(1, 100).await?;
            rounds(async || Ok((many.snapshots().await?, few.snapshots().await?))).await
        }
        Work::Replace => {
            let platform = Platform::start(&url).await?;
            stores.push(platform.store.clone());
            rounds(async || Ok((platform.round().await?, replacement::AIM))).await
        }
        Work::Script => {
            let pool = trimtab::LuaPool::default();
            rounds(async || Ok((lua::calls(Some(pool.clone()), callers).await?, lua::calls(None, callers).await?)))
                .await
        }
        Work::ScriptMemory => rounds(lua::memory).await,
        Work::Traefik => {
            let (many, few) = (Routes::new(&url, 1_000).await?, Routes::new(&url, 100).await?);
            stores.extend([many.store.clone(), few.store.clone()]);
            rounds(async || Ok((many.round().await?, few.round().await?))).await
        }
        Work::Place => rounds(async || Ok((placement::round(100_000).await?, placement::round(10_000).await?))).await,
    };
    for store in stores {
        store.shutdown().await;
    }
    measured
}
