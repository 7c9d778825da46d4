//! Work that must cost about the same however much else the store holds, each at two sizes.

use std::time::{Duration, Instant};

use tokio::time::{interval, sleep, timeout};
use trimtab::{
    Client, DesiredLrp, GameServer, Gang, HealthCheck, Interpreter, Operation, PortPolicy, PortRange, Query,
    Scheduling, ServerPort, ServerSpec, json,
};

use crate::authority::Authority;
use crate::cells::tree::cpu_time;
use crate::etcd::Etcd;
use crate::load::{Sample, for_each, rounds};
use crate::program::Daemon;
use crate::report::Target::{AtMost, Unset};
use crate::report::{Report, Unit};
use crate::{Result, ours, placement};

const PATIENCE: Duration = Duration::from_secs(120);
/// By then the leader has looked at what was last written.
const SETTLE_TIME: Duration = Duration::from_secs(2);
/// So that one resync of every controller is counted.
const WAITING_TIME: Duration = Duration::from_secs(30);

struct Site {
    client: Client,
    daemon: Daemon,
    authority: Authority,
    etcd: Etcd,
}

fn process(guid: impl Into<String>, instances: u32) -> DesiredLrp {
    DesiredLrp::new(guid, "linux").action(json!({"run": {"path": "./server"}})).instances(instances).memory_mb(1)
}

fn server(name: String, spec: ServerSpec) -> GameServer {
    let game = ServerPort::new("game", PortPolicy::Dynamic).container_port(7777);
    GameServer::new("eu", name).spec(spec.ports([game]).health(HealthCheck::disabled()))
}

async fn until(holds: impl AsyncFn() -> Result<bool>) -> Result<()> {
    let poll = async {
        while !holds().await? {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    };
    timeout(PATIENCE, poll).await?
}

impl Site {
    /// Its cells exist only as records.
    async fn start(cells: u32) -> Result<Self> {
        let (etcd, authority) = (Etcd::start(), Authority::new());
        ours::open(&etcd.url, "/trimtab").await?.shutdown().await;
        let daemon = Daemon::start(&etcd.url, &authority)?;
        let client = daemon.client.clone();
        for_each((0..cells).map(placement::cell), async |cell| Ok(client.heartbeat_cell(&cell).await?)).await?;
        until(async || Ok(client.status().await?.is_leader)).await?;
        Ok(Self { client, daemon, authority, etcd })
    }

    async fn desire(&self, processes: impl IntoIterator<Item = DesiredLrp>) -> Result<()> {
        for_each(processes, async |lrp| Ok(self.client.desire_lrp(&lrp).await?)).await.map(drop)
    }

    async fn until_placed(&self) -> Result<()> {
        until(async || Ok(self.client.status().await?.actual_lrps.unclaimed == 0)).await
    }

    /// The daemon's CPU time for `work`, and for whatever that sets off.
    async fn cost(&self, work: impl Future<Output = Result<()>>) -> Result<Sample> {
        let before = cpu_time(self.daemon.pid())?;
        work.await?;
        sleep(SETTLE_TIME / 4).await;
        Ok(Sample::lasting(cpu_time(self.daemon.pid())? - before))
    }

    /// The daemon's share of a core, while a process that has no instances is rewritten ten times a second.
    async fn share_under_unrelated_writes(&self) -> Result<Sample> {
        sleep(SETTLE_TIME).await;
        let (before, started) = (cpu_time(self.daemon.pid())?, Instant::now());
        let mut ticks = interval(Duration::from_millis(100));
        while started.elapsed() < WAITING_TIME {
            let due = ticks.tick().await;
            self.desire([process("unrelated", 0).annotation(format!("{due:?}"))]).await?;
        }
        Ok(Sample::of(100.0 * (cpu_time(self.daemon.pid())? - before).div_duration_f64(started.elapsed())))
    }
}

/// Until all of a placed process of 10,000 is stopping and its members are gone, and until another is placed meanwhile.
async fn deletion(gang: Option<Gang>) -> Result<[Sample; 2]> {
    let site = Site::start(100).await?;
    site.desire([gang.into_iter().fold(process("large", 10_000), DesiredLrp::gang)]).await?;
    site.until_placed().await?;
    sleep(SETTLE_TIME).await;
    let delete = Sample::time(async {
        site.client.remove_desired_lrp("large").await?;
        until(async || Ok(site.client.list_members(&Query::all().limit(1)).await?.items.is_empty())).await
    });
    let place = async {
        sleep(Duration::from_millis(100)).await;
        Sample::time(async { site.desire([process("small", 1)]).await.and(site.until_placed().await) }).await
    };
    Ok(tokio::try_join!(delete, place)?.into())
}

async fn deletions(report: &mut Report) -> Result<()> {
    let mut waits = (Vec::new(), Vec::new());
    let round = async || {
        let (gang, plain) = (deletion(Some(Gang::new(10_000, PATIENCE))).await?, deletion(None).await?);
        waits.extend([(gang[1], plain[1])]);
        Ok((gang[0], plain[0]))
    };
    let times = rounds(round).await?;
    report.add("bounds: deleting a gang of 10,000", Unit::Median, "a plain process", AtMost(3.0), &times);
    report.add("bounds: placing another meanwhile", Unit::Median, "a plain process", Unset, &waits);
    Ok(())
}

/// Each of `count` objects needs a ConfigMap with a label of its own, and has it.
async fn with_dependents(count: u32) -> Result<Site> {
    let site = Site::start(0).await?;
    let script = "function GetDependencies(o) return {{apiVersion = 'v1', kind = 'ConfigMap',
                  labelSelector = {matchLabels = {app = 'shop', part = o.metadata.name}}}} end";
    let rules =
        Interpreter::new("rules", "bench.example/v1", "Part").with_script(Operation::InterpretDependency, script);
    site.client.put_interpreter(&rules).await?;
    for name in (0..count).map(|number| format!("part-{number}")) {
        site.client.put_object(&config_map(&name)).await?;
        site.client
            .put_object(&json!({"apiVersion": "bench.example/v1", "kind": "Part", "metadata": {"name": name}}))
            .await?;
    }
    Ok(site)
}

fn config_map(name: &str) -> trimtab::Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": {"app": "shop", "part": name}}})
}

async fn selectors(report: &mut Report) -> Result<()> {
    let (many, few, mut round) = (with_dependents(2_000).await?, with_dependents(200).await?, 0);
    let add = async |site: &Site, round: u32| {
        let put = async |number| Ok(site.client.put_object(&config_map(&format!("new-{round}-{number}"))).await?);
        site.cost(async { for_each(0..1_000, put).await.map(drop) }).await
    };
    let both = async || {
        round += 1;
        Ok((add(&many, round).await?, add(&few, round).await?))
    };
    report.add("bounds: CPU beside 2,000 selectors", Unit::Median, "200 selectors", AtMost(1.5), &rounds(both).await?);
    Ok(())
}

async fn least_allocated(report: &mut Report) -> Result<()> {
    let (many, few, mut round) = (Site::start(1_000).await?, Site::start(100).await?, 0);
    let add = async |site: &Site, round: u32| {
        for number in 0..500 {
            let spec = ServerSpec::new().scheduling(Scheduling::LeastAllocated);
            site.client.put_game_server(&server(format!("s-{round}-{number}"), spec)).await?;
        }
        Ok(())
    };
    let both = async || {
        round += 1;
        Ok((many.cost(add(&many, round)).await?, few.cost(add(&few, round)).await?))
    };
    report.add("bounds: CPU for servers on 1,000 cells", Unit::Median, "100 cells", AtMost(1.5), &rounds(both).await?);
    Ok(())
}

async fn waiting(report: &mut Report) -> Result<()> {
    let [servers, unplaceable, gangs] = [Site::start(1).await?, Site::start(100).await?, Site::start(100).await?];
    servers.client.put_port_range(&PortRange::new("default", 7_000, 7_000)).await?;
    let put =
        async |number| Ok(servers.client.put_game_server(&server(format!("s-{number}"), ServerSpec::new())).await?);
    for_each(0..=1_000, put).await?;
    unplaceable.desire((0..1_000).map(|number| process(format!("p-{number}"), 1).memory_mb(1 << 20))).await?;
    gangs.desire((0..1_000).map(|number| process(format!("g-{number}"), 2).gang(Gang::new(2, PATIENCE)))).await?;
    gangs.until_placed().await?;
    let run = async |copy| {
        let (instance, report) = crate::scale::report_of(&copy)?;
        Ok(gangs.client.report_actual_lrp_as_running(&instance, &report).await?)
    };
    for_each(gangs.client.get_all_actual_lrps(&Query::all()).await?.items, run).await?;
    for (name, site) in [
        ("bounds: 1,000 servers that wait", &servers),
        ("bounds: 1,000 unplaceable processes", &unplaceable),
        ("bounds: 1,000 settled gangs", &gangs),
    ] {
        let share = (vec![site.share_under_unrelated_writes().await?], vec![Sample::of(2.0)]);
        report.add(name, Unit::Percent, "the aim", AtMost(1.0), &share);
    }
    Ok(())
}

/// A second daemon's CPU time for 100 second pages of two records, with a write before each.
async fn second_pages(instances: u32) -> Result<Sample> {
    let site = Site::start(0).await?;
    site.desire((0..instances / 1_000).map(|number| process(format!("p-{number}"), 1_000))).await?;
    let other = Daemon::start(&site.etcd.url, &site.authority)?;
    site.client.place().await?;
    sleep(SETTLE_TIME).await;
    let (before, query) = (cpu_time(other.pid())?, Query::all().limit(2));
    for turn in 0..100 {
        let next = site.client.get_all_actual_lrps(&query).await?.next.ok_or("there is only one page")?;
        site.desire([process(format!("written-{turn}"), 0)]).await?;
        other.client.get_all_actual_lrps(&query.clone().next(next)).await?;
    }
    Ok(Sample::lasting(cpu_time(other.pid())? - before))
}

pub async fn measure(report: &mut Report, is_wanted: impl Fn(&str) -> bool) -> Result<()> {
    if is_wanted("bounds: pages") {
        let both = rounds(async || Ok((second_pages(40_000).await?, second_pages(4_000).await?))).await?;
        report.add("bounds: CPU for pages of 40,000", Unit::Median, "4,000 instances", AtMost(1.5), &both);
    }
    if is_wanted("bounds: deletions") {
        deletions(report).await?;
    }
    if is_wanted("bounds: selectors") {
        selectors(report).await?;
    }
    if is_wanted("bounds: servers") {
        least_allocated(report).await?;
    }
    if is_wanted("bounds: waiting") {
        waiting(report).await?;
    }
    Ok(())
}
