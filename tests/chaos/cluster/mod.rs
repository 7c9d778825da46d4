//! Three daemons on three etcd members. A round starts them afresh, and injects every fault once, in a shuffled order.

mod daemons;
mod faults;
mod members;
mod network;

use std::sync::Arc;
use std::time::{Duration, Instant};

use daemons::Daemons;
use faults::FAULTS;
use members::Members;
use network::Network;
use tokio::net::TcpStream;
use tokio::task::LocalSet;
use trimtab::{Store, Timing};
use trimtab_engine::backend::etcd::EtcdBackend;

use crate::api::{Api, Apis};
use crate::history::History;
use crate::run::{LEADER_TTL, Run};
use crate::setting;
use crate::tally::Tally;
use crate::work::{Clerk, Scale, Subscribers};

struct Cluster {
    subscribers: Subscribers,
    daemons: Daemons,
    members: Members,
    network: Network,
    apis: Apis,
    random: fastrand::Rng,
    unread: Vec<TcpStream>,
    /// Of the runs that a restore has ended.
    histories: Vec<History>,
}

impl Cluster {
    async fn start(name: &str, seed: u64) -> Self {
        let network = Network::default();
        let members = Members::start(&network).await;
        let daemons = Daemons::start(name, &members, &network).await;
        let (apis, random) = (daemons.apis(), fastrand::Rng::with_seed(seed));
        // Two programs run a user's controller and transactions beside the stock daemons.
        for name in ["embedder-0", "embedder-1"] {
            let builder =
                Store::builder().name(name).timing(Timing::default().leader_ttl(LEADER_TTL)).controller(Clerk);
            let store = builder.open_etcd(members.direct()).await.unwrap();
            apis.borrow_mut().push(Api::Embedded(store, Default::default()));
        }
        let subscribers = Subscribers::start(&apis, seed);
        Self { subscribers, daemons, members, network, apis, random, unread: Vec::new(), histories: Vec::new() }
    }

    async fn start_run(&mut self) -> Run {
        let backend = Arc::new(EtcdBackend::new(self.members.direct()).unwrap());
        Run::start(&self.apis, backend, Scale::REAL, self.histories.len() as u32, self.random.u64(..)).await
    }
}

async fn round(name: &str, seed: u64, tally: &mut Tally) -> Vec<History> {
    let (mut cluster, mut faults) = (Cluster::start(name, seed).await, FAULTS);
    cluster.random.shuffle(&mut faults);
    let mut run = cluster.start_run().await;
    for fault in faults {
        let started = Instant::now();
        tokio::time::sleep(Duration::from_millis(cluster.random.u64(..500))).await;
        let began = run.work.tick();
        run = cluster.inject(fault, run).await;
        println!("{name}: {fault:?} from tick {began}, for {:.1?}", started.elapsed());
        tally.add("faults", 1);
    }
    cluster.histories.push(run.finish(&cluster.subscribers).await);
    cluster.daemons.stop().await;
    cluster.histories
}

#[test]
fn a_real_cluster_keeps_the_guarantees() {
    let (mut tally, mut broken, first) = (Tally::default(), Vec::new(), setting("SEED").unwrap_or(0));
    for seed in first..first + setting("FAULTS").unwrap_or(1).div_ceil(FAULTS.len() as u64) {
        // The proxies have the worker to themselves.
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let name = format!("round-{seed}");
        let histories = LocalSet::new().block_on(&runtime, round(&name, seed, &mut tally));
        for (era, history) in histories.iter().enumerate() {
            broken
                .extend(tally.judge(&format!("{name}-{era}"), history).inspect_err(|cause| eprintln!("{cause}")).err());
        }
    }
    println!("\nThe cluster:\n{tally}");
    assert!(broken.is_empty(), "{} histories broke a guarantee", broken.len());
}
