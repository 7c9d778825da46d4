//! The built daemon beside kube-apiserver, on one etcd.

mod api;
mod kube;
mod records;
mod watchers;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use api::{Api, Protocol, Side};
use hyper::Method;
use records::{Updater, process, stamp};
use tokio::time::sleep;
use trimtab::{Allocation, Client, Query, json};
use watchers::Watched;

use crate::Result;
use crate::allocation::Fleet;
use crate::authority::Authority;
use crate::etcd::Etcd;
use crate::load::{Caller, Sample, Tally, closed_loop, for_each, rounds};
use crate::program::Daemon;
use crate::report::Target::{AtLeast, AtMost, Unset};
use crate::report::{Report, Unit};

const PEER: &str = "kube-apiserver";
const RECORDS: usize = 20_000;
const CALLERS: usize = 64;
const SERVERS: usize = 4_000;
const MATCHMAKERS: usize = 40;
/// Our leader looks at each new record a second later, which must not slow the peer's round.
const SETTLE_TIME: Duration = Duration::from_millis(1_500);

pub async fn measure(report: &mut Report) -> Result<()> {
    let (etcd, authority) = (Etcd::start(), Authority::new());
    let (kube_process, kube_url) = kube::start(&etcd.url, &authority).await?;
    let daemon = Daemon::start(&etcd.url, &authority)?;
    let both = |protocol| {
        [(Side::Ours, &daemon.url), (Side::Kube, &kube_url)]
            .map(|(side, url)| Api::new(side, url.clone(), &authority, protocol))
    };
    let ([ours, kube], [ours_1, kube_1]) = (both(Protocol::Http2), both(Protocol::Http1));

    // The peer goes first, and so has the longer to collect its garbage.
    for api in [&kube, &ours] {
        fill(api).await?;
    }
    sleep(SETTLE_TIME).await;
    let memory = (vec![Sample::resident_kib(daemon.pid())?], vec![Sample::resident_kib(kube_process.child.id())?]);
    report.add("http: memory at 20,000 records", Unit::KiB, PEER, AtMost(0.125), &memory);
    let read = rounds(async || Ok((reads(&ours).await?, reads(&kube).await?))).await?;
    report.add("http: consistent reads, 64 callers", Unit::Calls, PEER, AtLeast(10.0), &read);
    let read = rounds(async || Ok((reads(&ours_1).await?, reads(&kube_1).await?))).await?;
    report.add("http: consistent reads, HTTP/1.1", Unit::Calls, PEER, Unset, &read);

    let (our_side, their_side) = (Watched::new(&ours, "near").await?, Watched::new(&kube, "near").await?);
    let delay = rounds(async || Ok((our_side.paced().await?, their_side.paced().await?))).await?;
    report.add("http: 1,000 watchers, p99 at 100/s", Unit::P99, PEER, AtMost(0.1), &delay);
    let events = rounds(async || Ok((our_side.flat_out().await?, their_side.flat_out().await?))).await?;
    report.add("http: 1,000 watchers, events", Unit::Events, PEER, AtLeast(5.0), &events);
    let (our_side, their_side) = (Watched::new(&ours_1, "far").await?, Watched::new(&kube_1, "far").await?);
    let events = rounds(async || Ok((our_side.flat_out().await?, their_side.flat_out().await?))).await?;
    report.add("http: 1,000 watchers, HTTP/1.1", Unit::Events, PEER, Unset, &events);

    Fleet::under(&etcd.url, "/trimtab", SERVERS).await?.store.shutdown().await;
    let server = json!(daemon.client.list_game_servers(&Query::all().limit(1)).await?.items[0]).to_string();
    let fields = move |stamp: &str| format!(r#"{{"server":{server},"match":"{stamp}"}}"#);
    let updater = Updater::new(&kube, "arena", SERVERS, fields).await?;
    let updates = async || closed_loop(vec![updater.clone(); MATCHMAKERS]).await;
    let allocated =
        rounds(async || Ok((allocations(over_http(&ours), &daemon.client).await?, updates().await?))).await?;
    report.add("http: allocations, to its updates", Unit::Calls, PEER, AtLeast(10.0), &allocated);

    let next = Arc::new(AtomicUsize::new(RECORDS));
    let round = async |api: &Arc<Api>| {
        sleep(SETTLE_TIME).await;
        creates(api, &next, usize::MAX).await
    };
    let created = rounds(async || Ok((round(&ours).await?, round(&kube).await?))).await?;
    report.add("http: creates, 64 callers", Unit::Calls, PEER, AtLeast(10.0), &created);
    Ok(())
}

async fn fill(api: &Arc<Api>) -> Result<()> {
    let next = Arc::new(AtomicUsize::new(0));
    while let left @ 1.. = RECORDS - next.load(Ordering::Relaxed) {
        creates(api, &next, left).await?;
    }
    Ok(())
}

/// One round, or fewer if `calls` are made first. Each record takes its name from `next`.
async fn creates(api: &Arc<Api>, next: &Arc<AtomicUsize>, calls: usize) -> Result<Sample> {
    let (api, next) = (api.clone(), next.clone());
    let create = move || {
        let (api, name) = (api.clone(), next.fetch_add(1, Ordering::Relaxed));
        async move { api.put("plain", name, &process("plain", &stamp(Instant::now())), None).await.map(drop) }
    };
    let mut tally = Tally::default();
    tally.add(vec![create; CALLERS], calls).await?;
    Ok(tally.sample())
}

/// Each caller strides through all the records.
async fn reads(api: &Arc<Api>) -> Result<Sample> {
    let reader = |mut name: usize| {
        let api = api.clone();
        move || {
            name = (name + 7_919) % RECORDS;
            let (api, name) = (api.clone(), name);
            async move { api.get(&api.path("plain", name)).await.map(drop) }
        }
    };
    closed_loop((0..CALLERS).map(reader).collect()).await
}

/// Agones's allocator over gRPC, beside our own call, on one daemon.
pub async fn measure_allocator(report: &mut Report) -> Result<()> {
    /// The namespace `eu`, and one selector of the label `fleet=arena`.
    const REQUEST: &[u8] = b"\0\0\0\0\x16\x0a\x02eu\x42\x10\x0a\x0e\x0a\x05fleet\x12\x05arena";
    let (etcd, authority) = (Etcd::start(), Authority::new());
    Fleet::under(&etcd.url, "/trimtab", SERVERS).await?.store.shutdown().await;
    let daemon = Daemon::start(&etcd.url, &authority)?;
    let [grpc, http] =
        [&daemon.allocator_url, &daemon.url].map(|url| Api::new(Side::Ours, url.clone(), &authority, Protocol::Http2));
    let over_grpc = move || {
        let api = grpc.clone();
        async move { api.grpc("/allocation.AllocationService/Allocate", REQUEST).await }
    };
    let client = &daemon.client;
    let both = rounds(async || {
        Ok((allocations(over_grpc.clone(), client).await?, allocations(over_http(&http), client).await?))
    })
    .await?;
    report.add("agones: allocations over gRPC", Unit::Calls, "our HTTP call", AtLeast(0.8), &both);
    Ok(())
}

fn over_http(api: &Arc<Api>) -> impl Caller + Clone {
    let api = api.clone();
    move || {
        let (api, request) = (api.clone(), r#"{"namespace":"eu","selectors":[{"labels":"fleet=arena"}]}"#);
        async move { api.call(Method::POST, "/v1/allocations", None, request.to_owned()).await.map(drop) }
    }
}

/// Bursts take every server, and releasing them is off the clock.
async fn allocations(allocate: impl Caller + Clone, client: &Client) -> Result<Sample> {
    let mut tally = Tally::default();
    while !tally.is_full() {
        let before = tally.latencies.len();
        tally.add(vec![allocate.clone(); MATCHMAKERS], SERVERS).await?;
        let all = client.list_allocations(&Query::all()).await?.items;
        if HashSet::<&String>::from_iter(all.iter().map(|held| &held.name)).len() != tally.latencies.len() - before {
            return Err("two allocations took one server".into());
        }
        for_each(all, async |held: Allocation| Ok(client.release_server("eu", &held.name, &held.request_key).await?))
            .await?;
    }
    Ok(tally.sample())
}
