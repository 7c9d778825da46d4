//! The built daemon beside kube-apiserver, on one etcd.

mod api;
mod kube;
mod records;
mod watchers;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use api::{Api, Side};
use hyper::Method;
use records::{Updater, process, stamp};
use trimtab::{Allocation, Client, Query, json};
use watchers::Watched;

use crate::Result;
use crate::allocation::Fleet;
use crate::authority::Authority;
use crate::etcd::Etcd;
use crate::load::{Sample, Tally, closed_loop, for_each, rounds};
use crate::program::Daemon;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Report, Unit};

const PEER: &str = "kube-apiserver";
const RECORDS: usize = 20_000;
const CALLERS: usize = 64;
const SERVERS: usize = 4_000;
const MATCHMAKERS: usize = 40;

pub async fn measure(report: &mut Report) -> Result<()> {
    let (etcd, authority) = (Etcd::start(), Authority::new());
    let (kube_process, kube) = kube::start(&etcd.url, &authority).await?;
    let daemon = Daemon::start(&etcd.url, &authority)?;
    let ours = Api::new(Side::Ours, daemon.url.clone(), &authority)?;

    for api in [&ours, &kube] {
        fill(api).await?;
    }
    let memory = (vec![Sample::resident_kib(daemon.pid())?], vec![Sample::resident_kib(kube_process.child.id())?]);
    report.add("http: memory at 20,000 records", Unit::KiB, PEER, AtMost(0.125), &memory);
    let read = rounds(async || Ok((reads(&ours).await?, reads(&kube).await?))).await?;
    report.add("http: consistent reads, 64 callers", Unit::Calls, PEER, AtLeast(10.0), &read);

    let (our_side, their_side) = (Watched::new(&ours).await?, Watched::new(&kube).await?);
    let delay = rounds(async || Ok((our_side.paced().await?, their_side.paced().await?))).await?;
    report.add("http: 1,000 watchers, p99 at 100 writes/s", Unit::P99, PEER, AtMost(0.1), &delay);
    let events = rounds(async || Ok((our_side.flat_out().await?, their_side.flat_out().await?))).await?;
    report.add("http: 1,000 watchers, events", Unit::Events, PEER, AtLeast(5.0), &events);

    Fleet::under(&etcd.url, "/trimtab", SERVERS).await?.store.shutdown().await;
    let server = json!(daemon.client.list_game_servers(&Query::all().limit(1)).await?.items[0]).to_string();
    let fields = move |stamp: &str| format!(r#"{{"server":{server},"match":"{stamp}"}}"#);
    let updater = Updater::new(&kube, "arena", SERVERS, fields).await?;
    let updates = async || closed_loop(vec![updater.clone(); MATCHMAKERS]).await;
    let allocated = rounds(async || Ok((allocations(&ours, &daemon.client).await?, updates().await?))).await?;
    report.add("http: allocations, 40 callers", Unit::Calls, PEER, AtLeast(10.0), &allocated);

    let next = Arc::new(AtomicUsize::new(RECORDS));
    let created =
        rounds(async || Ok((creates(&ours, &next, usize::MAX).await?, creates(&kube, &next, usize::MAX).await?)))
            .await?;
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

/// Bursts take every server, and releasing them is off the clock.
async fn allocations(api: &Arc<Api>, client: &Client) -> Result<Sample> {
    let api = api.clone();
    let allocate = move || {
        let (api, request) = (api.clone(), r#"{"namespace":"eu","selectors":[{"labels":"fleet=arena"}]}"#);
        async move { api.call(Method::POST, "/v1/allocations", None, request.to_owned()).await.map(drop) }
    };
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
