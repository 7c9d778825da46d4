//! The built daemon, offered ten times the writes that it can serve, beside the same at its capacity.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};
use trimtab::{CellRegistration, Client, DesiredLrp, ErrorCode, json};

use crate::Result;
use crate::etcd::Etcd;
use crate::load::{Sample, Tally};
use crate::process::free_port;
use crate::program::Program;
use crate::report::{Report, Target, Unit};

const ROUNDS: usize = 3;
const LOAD_TIME: Duration = Duration::from_secs(15);
const CALLERS: usize = 64;
/// Each write is this much work, so that one thread can offer ten times as many as are served.
const INSTANCES: u32 = 50;
/// Each call under way holds a connection. This is far more than a daemon admits, and leaves us files to spare.
const CALLS_UNDER_WAY: usize = 4096;

/// One daemon's time under load.
struct Trial {
    served: Sample,
    refused: Option<Sample>,
    heartbeats: Sample,
    memory: Sample,
}

async fn create(client: &Client, name: String) -> trimtab::Result<()> {
    client.desire_lrp(&DesiredLrp::new(name, "linux").action(json!({})).instances(INSTANCES)).await.map(drop)
}

/// Repeats `call` for the load's time, and gives how long each took.
async fn keep_calling(pause: Duration, call: impl AsyncFn(usize) -> trimtab::Result<()>) -> Result<Vec<Duration>> {
    let (started, mut latencies) = (Instant::now(), Vec::new());
    while started.elapsed() < LOAD_TIME {
        let sent = Instant::now();
        call(latencies.len()).await?;
        latencies.push(sent.elapsed());
        if !pause.is_zero() {
            sleep(pause).await;
        }
    }
    Ok(latencies)
}

/// Sends at `rate` whatever the answers. A call's time counts from when it was due, even if it had to wait its turn.
async fn flood(client: &Client, rate: f64) -> Result<[Vec<Duration>; 2]> {
    let (started, mut calls) = (tokio::time::Instant::now(), JoinSet::new());
    let turns = Arc::new(Semaphore::new(CALLS_UNDER_WAY));
    for number in 0..(rate * LOAD_TIME.as_secs_f64()) as usize {
        let (client, due) = (client.clone(), started + Duration::from_secs_f64(number as f64 / rate));
        sleep_until(due).await;
        let turn = turns.clone().acquire_owned().await?;
        calls.spawn(async move {
            let _turn = turn;
            (create(&client, format!("p{number}")).await, due.elapsed())
        });
    }
    let (mut served, mut refused) = (Vec::new(), Vec::new());
    for (result, latency) in calls.join_all().await {
        match result {
            Ok(()) => served.push(latency),
            Err(error) if error.code() == ErrorCode::Overloaded => refused.push(latency),
            Err(error) => return Err(error.into()),
        }
    }
    Ok([served, refused])
}

/// With no `rate` it runs closed loops, which find the capacity. A failed heartbeat or a lost lease is an error.
async fn trial(rate: Option<f64>) -> Result<Trial> {
    let (etcd, address) = (Etcd::start(), format!("127.0.0.1:{}", free_port()));
    crate::ours::open(&etcd.url, "/trimtab").await?.shutdown().await;
    let daemon =
        Program::start(&["serve", "--listen", &address, "--etcd", &etcd.url, "--no-placement", "--leader-ttl=3s"])?;
    let (client, cells) = (Client::new([&address])?, Client::new([&address])?);
    while !client.status().await.is_ok_and(|status| status.is_leader) {
        sleep(Duration::from_millis(50)).await;
    }
    let beat = async |_| {
        cells.heartbeat_cell(&CellRegistration::new("ash", "linux").ttl(Duration::from_secs(3))).await.map(drop)
    };
    beat(0).await?;
    let (leases, started) = (leased_keys(&etcd.url).await?, Instant::now());

    let load = async {
        let Some(rate) = rate else {
            let caller = async |caller| {
                keep_calling(Duration::ZERO, async |turn| create(&client, format!("p{caller}-{turn}")).await).await
            };
            return Ok([try_join_all((0..CALLERS).map(caller)).await?.concat(), Vec::new()]);
        };
        flood(&client, rate).await
    };
    let watch_leases = async {
        let beats = keep_calling(Duration::from_millis(100), beat).await?;
        if leased_keys(&etcd.url).await? == leases { Ok(beats) } else { Err("a lease ran out under load".into()) }
    };
    let ([served, refused], heartbeats) = tokio::try_join!(load, watch_leases)?;
    let sample = |latencies, elapsed| Tally { latencies, elapsed }.sample();
    Ok(Trial {
        served: sample(served, started.elapsed()),
        refused: (!refused.is_empty()).then(|| sample(refused, LOAD_TIME)),
        heartbeats: sample(heartbeats, LOAD_TIME),
        memory: Sample::peak_kib(daemon.0.id())?,
    })
}

/// When the leader's key and the cell's were created.
async fn leased_keys(etcd: &str) -> Result<Vec<i64>> {
    let (mut etcd, mut created) = (etcd_client::Client::connect([etcd], None).await?, Vec::new());
    for prefix in ["/trimtab/leader/", "/trimtab/presence/"] {
        let found = etcd.get(prefix, Some(etcd_client::GetOptions::new().with_prefix())).await?;
        created.extend(found.kvs().iter().map(etcd_client::KeyValue::create_revision));
    }
    Ok(created)
}

pub async fn measure(report: &mut Report) -> Result<()> {
    let (mut flooded, mut at_capacity) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        at_capacity.push(trial(None).await?);
        flooded.push(trial(Some(at_capacity[round].served.figure * 10.0)).await?);
    }
    if flooded.iter().any(|trial| trial.refused.is_none()) {
        return Err("a flood was served whole, so it was none".into());
    }
    let mut add = |name, unit, figure: fn(&Trial) -> Sample| {
        let sides = [&flooded, &at_capacity].map(|trials| Vec::from_iter(trials.iter().map(figure)));
        report.add(name, unit, "at capacity", Target::Unset, &sides.into());
    };
    add("overload: writes served", Unit::Calls, |trial| trial.served);
    add("overload: writes refused", Unit::Calls, |trial| trial.refused.unwrap_or(trial.served));
    add("overload: heartbeats", Unit::P99, |trial| trial.heartbeats);
    add("overload: peak memory", Unit::KiB, |trial| trial.memory);
    Ok(())
}
