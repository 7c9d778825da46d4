//! The rows that call the library, beside etcd-client or beside themselves at another size.

use crate::allocation::Fleet;
use crate::etcd::Etcd;
use crate::gangs::Gangs;
use crate::load::{Rounds, closed_loop, rounds};
use crate::ours::{Ours, open};
use crate::peer::Peer;
use crate::replacement::Platform;
use crate::report::Target::{AtLeast, AtMost, Unset};
use crate::report::{Report, Target, Unit};
use crate::traefik::Routes;
use crate::typed::Jobs;
use crate::{Result, batcher, fan_out, lua, placement, replacement};

const SUBSCRIBERS: usize = 1_000;
const FAN_OUT_WRITERS: usize = 8;

#[derive(Clone, Copy)]
enum Work {
    Write,
    /// Beside raw transactions that are shared as ours are.
    WriteBatched,
    Read,
    FanOut,
    /// Of a user's typed kind, beside a built-in kind's.
    TypedWrite,
    TypedRead,
    /// One pool beside 20,000 jobs, against the same beside 500.
    ListOneKind,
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
    /// 100,000 instances, beside 10,000.
    Place,
    /// Pooled, beside a fresh interpreter and compile.
    Script,
    /// After 100,000 calls, beside the same after 10,000.
    ScriptMemory,
    /// For 1,000 routes, beside 100.
    Traefik,
}

/// Each row's name, work and callers, what it compares, and the ratio that we aim for.
const ROWS: &[(&str, Work, usize, Unit, Target)] = &[
    // First, since what other rows have freed would hide growth.
    ("Lua memory after 100,000 calls", Work::ScriptMemory, 1, Unit::KiB, AtMost(1.05)),
    ("guarded writes, 256 callers", Work::Write, 256, Unit::Calls, AtLeast(2.5)),
    ("guarded writes, at the limit", Work::WriteBatched, 256, Unit::Calls, AtLeast(0.8)),
    ("guarded writes, 1 caller", Work::Write, 1, Unit::Median, AtMost(1.3)),
    ("linearizable reads, 64 callers", Work::Read, 64, Unit::Calls, AtLeast(8.0)),
    ("linearizable reads, 1 caller", Work::Read, 1, Unit::Median, Unset),
    ("events to 1,000 subscribers", Work::FanOut, FAN_OUT_WRITERS, Unit::Events, AtLeast(15.0)),
    ("typed writes, 256 callers", Work::TypedWrite, 256, Unit::Calls, AtLeast(0.67)),
    ("typed reads, 64 callers", Work::TypedRead, 64, Unit::Calls, AtLeast(0.67)),
    ("typed listings beside 20,000 objects", Work::ListOneKind, 1, Unit::Calls, AtLeast(0.8)),
    ("allocations, 256 callers", Work::Allocate, 256, Unit::Calls, AtLeast(0.5)),
    ("allocations, 50 callers", Work::Allocate, 50, Unit::Calls, AtLeast(0.5)),
    ("allocations, 10,000 servers", Work::AllocateAmongMany, 50, Unit::Calls, AtLeast(0.9)),
    ("binds of 1,000 members", Work::Bind, 1, Unit::Median, AtMost(12.0)),
    ("snapshots of 50,000 members", Work::Snapshot, 1, Unit::Calls, AtLeast(0.9)),
    ("replacing a killed process", Work::Replace, 1, Unit::Median, AtMost(1.0)),
    ("placing 100,000 instances", Work::Place, 1, Unit::Median, AtMost(12.0)),
    ("Lua calls, 1 caller", Work::Script, 1, Unit::Calls, AtLeast(10.0)),
    ("Lua calls, 8 callers", Work::Script, 8, Unit::Calls, AtLeast(10.0)),
    ("Traefik documents, 1,000 routes", Work::Traefik, 1, Unit::Median, AtMost(12.0)),
];

impl Work {
    fn peer(self) -> &'static str {
        match self {
            Self::Write | Self::Read | Self::FanOut => "etcd-client",
            Self::WriteBatched => "raw batches",
            Self::TypedWrite | Self::TypedRead => "a built-in kind",
            Self::ListOneKind => "beside 500",
            Self::Allocate => "our guarded writes",
            Self::AllocateAmongMany => "1,000 servers",
            Self::Bind | Self::Snapshot => "100 members",
            Self::Replace => "the aim, 200 ms",
            Self::Place => "10,000 instances",
            Self::Script => "a fresh interpreter",
            Self::ScriptMemory => "after 10,000",
            Self::Traefik => "100 routes",
        }
    }
}

pub async fn measure(report: &mut Report, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    for &(name, work, callers, unit, target) in ROWS.iter().filter(|row| is_wanted(row.0)) {
        report.add(name, unit, work.peer(), target, &row(work, callers).await?);
    }
    Ok(())
}

/// Each row has a fresh etcd with default flags.
async fn row(work: Work, callers: usize) -> Result<Rounds> {
    let etcd = Etcd::start();
    let url = etcd.url.clone();
    let ours = Ours::new(&url, callers).await?;
    let peer = Peer::new(&url, callers, ours.value_bytes(&url).await?).await?;
    let mut stores = vec![ours.store.clone()];
    let measured = match work {
        Work::Write => {
            rounds(async || Ok((closed_loop(ours.writers()).await?, closed_loop(peer.writers().await?).await?))).await
        }
        Work::WriteBatched => {
            rounds(async || {
                Ok((closed_loop(ours.writers()).await?, closed_loop(batcher::share(peer.writers().await?)).await?))
            })
            .await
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
        Work::TypedWrite => {
            let jobs = Jobs::new(&ours.store, callers).await?;
            rounds(async || Ok((jobs.writes().await?, closed_loop(ours.writers()).await?))).await
        }
        Work::TypedRead => {
            let jobs = Jobs::new(&ours.store, callers).await?;
            rounds(async || Ok((jobs.reads().await?, closed_loop(ours.readers()).await?))).await
        }
        Work::ListOneKind => {
            stores.push(open(&url, "/few").await?);
            let (many, few) = (Jobs::new(&stores[0], 20_000).await?, Jobs::new(&stores[1], 500).await?);
            rounds(async || Ok((many.pool_listings().await?, few.pool_listings().await?))).await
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
