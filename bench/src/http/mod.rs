//! The built daemon beside kube-apiserver, on the same etcd.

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
use crate::load::{Caller, Rounds, Sample, Tally, closed_loop, for_each, rounds};
use crate::process::Process;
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

/// As many daemons as kube-apiservers, each on a member of its own.
struct Site {
    daemons: Vec<Daemon>,
    kubes: Vec<(Process, String)>,
    authority: Authority,
    etcd: Vec<Etcd>,
}

impl Site {
    async fn start(etcd: Vec<Etcd>, servers: usize) -> Result<Self> {
        let mut site = Self { daemons: Vec::new(), kubes: Vec::new(), authority: Authority::new(), etcd };
        for member in &site.etcd[..servers] {
            site.kubes.push(kube::start(&member.url, &site.authority).await?);
            site.daemons.push(Daemon::start(&member.url, &site.authority)?);
        }
        kube::define(&site.both(Protocol::Http1)[1]).await?;
        Ok(site)
    }

    fn both(&self, protocol: Protocol) -> [Arc<Api>; 2] {
        let ours = Vec::from_iter(self.daemons.iter().map(|daemon| daemon.url.clone()));
        let theirs = Vec::from_iter(self.kubes.iter().map(|(_, url)| url.clone()));
        [(Side::Ours, ours), (Side::Kube, theirs)].map(|(side, urls)| Api::new(side, &urls, &self.authority, protocol))
    }

    /// The peer goes first, and so has the longer to collect its garbage.
    async fn fill(&self) -> Result<()> {
        for api in self.both(Protocol::Http2).iter().rev() {
            fill(api).await?;
        }
        sleep(SETTLE_TIME).await;
        Ok(())
    }

    async fn reads(&self, protocol: Protocol) -> Result<Rounds> {
        let [ours, kube] = self.both(protocol);
        rounds(async || Ok((reads(&ours).await?, reads(&kube).await?))).await
    }

    /// The events of writers who run flat out, and the delays of paced ones.
    async fn watches(&self, protocol: Protocol, group: &'static str) -> Result<[Rounds; 2]> {
        let [ours, kube] = self.both(protocol);
        let (ours, kube) = (Watched::new(&ours, group).await?, Watched::new(&kube, group).await?);
        let delays = rounds(async || Ok((ours.paced().await?, kube.paced().await?))).await?;
        Ok([rounds(async || Ok((ours.flat_out().await?, kube.flat_out().await?))).await?, delays])
    }

    async fn allocations(&self) -> Result<Rounds> {
        let ([ours, kube], client) = (self.both(Protocol::Http2), &self.daemons[0].client);
        Fleet::under(&self.etcd[0].url, "/trimtab", SERVERS).await?.store.shutdown().await;
        let server = json!(client.list_game_servers(&Query::all().limit(1)).await?.items[0]).to_string();
        let fields = move |stamp: &str| format!(r#"{{"server":{server},"match":"{stamp}"}}"#);
        let updater = Updater::new(&kube, "arena", SERVERS, fields).await?;
        let updates = async || closed_loop(vec![updater.clone(); MATCHMAKERS]).await;
        rounds(async || Ok((allocations(over_http(&ours), client).await?, updates().await?))).await
    }

    async fn creates(&self) -> Result<Rounds> {
        let ([ours, kube], next) = (self.both(Protocol::Http2), Arc::new(AtomicUsize::new(RECORDS)));
        let round = async |api: &Arc<Api>| {
            sleep(SETTLE_TIME).await;
            creates(api, &next, usize::MAX).await
        };
        rounds(async || Ok((round(&ours).await?, round(&kube).await?))).await
    }
}

pub async fn measure(report: &mut Report, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    use Protocol::{Http1, Http2};
    let parts = ["http: memory and reads", "http: watchers", "http: allocations", "http: creates"].map(is_wanted);
    if !parts.contains(&true) {
        return Ok(());
    }
    let site = Site::start(vec![Etcd::start()], 1).await?;
    if parts[0] {
        site.fill().await?;
        let [ours, kube] = [site.daemons[0].pid(), site.kubes[0].0.child.id()].map(Sample::resident_kib);
        report.add("http: memory at 20,000 records", Unit::KiB, PEER, AtMost(0.08), &(vec![ours?], vec![kube?]));
        report.add("http: consistent reads, 64 callers", Unit::Calls, PEER, AtLeast(12.0), &site.reads(Http2).await?);
        report.add("http: consistent reads, HTTP/1.1", Unit::Calls, PEER, Unset, &site.reads(Http1).await?);
    }
    if parts[1] {
        let [events, delays] = site.watches(Http2, "near").await?;
        report.add("http: 1,000 watchers, p99 at 100/s", Unit::P99, PEER, AtMost(0.1), &delays);
        report.add("http: 1,000 watchers, events", Unit::Events, PEER, AtLeast(10.0), &events);
        let [events, delays] = site.watches(Http1, "far").await?;
        report.add("http: 1,000 watchers, HTTP/1.1, p99", Unit::P99, PEER, Unset, &delays);
        report.add("http: 1,000 watchers, HTTP/1.1", Unit::Events, PEER, AtLeast(10.0), &events);
    }
    if parts[2] {
        report.add("http: allocations, to its updates", Unit::Calls, PEER, AtLeast(10.0), &site.allocations().await?);
    }
    if parts[3] {
        report.add("http: creates, 64 callers", Unit::Calls, PEER, AtLeast(12.0), &site.creates().await?);
    }
    Ok(())
}

/// Two daemons beside two kube-apiservers, on three members.
pub async fn measure_cluster(report: &mut Report) -> Result<()> {
    let site = Site::start(Etcd::cluster().into(), 2).await?;
    site.fill().await?;
    report.add("cluster: consistent reads", Unit::Calls, PEER, Unset, &site.reads(Protocol::Http2).await?);
    let [events, delays] = site.watches(Protocol::Http2, "near").await?;
    report.add("cluster: 1,000 watchers, p99 at 100/s", Unit::P99, PEER, Unset, &delays);
    report.add("cluster: 1,000 watchers, events", Unit::Events, PEER, Unset, &events);
    report.add("cluster: creates", Unit::Calls, PEER, Unset, &site.creates().await?);
    Ok(())
}

/// A client of one daemon that decodes nothing.
pub fn plain_api(url: &str, authority: &Authority) -> Arc<Api> {
    Api::new(Side::Ours, &[url.to_owned()], authority, Protocol::Http1)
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
    let [grpc, http] = [&daemon.allocator_url, &daemon.url]
        .map(|url| Api::new(Side::Ours, std::slice::from_ref(url), &authority, Protocol::Http2));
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
