//! Trimtab's side: the public library, with default settings.

use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{Stream, StreamExt};
use trimtab::{DesiredLrp, Etcd, Instance, Lrps, PortMapping, RunReport, Store, Timing, WatchOptions, json};

use crate::Result;
use crate::load::Caller;

/// A store with one running process for each caller.
pub struct Ours {
    pub store: Store,
    instances: Vec<Instance>,
}

fn running_on(port: u16) -> RunReport {
    RunReport::new("10.20.30.40").ports([PortMapping::new(8080).host_port(port)])
}

/// This also waits for etcd to start.
pub async fn open(url: &str, prefix: &str) -> Result<Store> {
    let timing = Timing::default().open_timeout(Duration::from_secs(30));
    Ok(Store::builder().timing(timing).open_etcd(Etcd::new([url]).prefix(prefix)).await?)
}

impl Ours {
    pub async fn new(url: &str, callers: usize) -> Result<Self> {
        let store = open(url, "/trimtab").await?;
        let name = |caller: usize| {
            Instance::new(format!("process-{caller:04}"), 0, format!("instance-{caller:016}"), "cell-0001")
        };
        let instances: Vec<Instance> = (0..callers).map(name).collect();
        for instance in &instances {
            let action = json!({"run": {"path": "/srv/app/bin/server", "args": ["--port", "8080"], "dir": "/srv/app"}});
            let lrp = DesiredLrp::new(&instance.process_guid, "linux").action(action).annotation("x".repeat(100));
            store.lrps().desire_lrp(&lrp).await?;
            store.lrps().report_actual_lrp_as_running(instance, &running_on(1)).await?;
        }
        Ok(Self { store, instances })
    }

    /// The size of the values that our writers write, for the peer to match.
    pub async fn value_bytes(&self, url: &str) -> Result<usize> {
        let key = format!("/trimtab/actual/{}/0000000000", self.instances[0].process_guid);
        let reply = etcd_client::Client::connect([url], None).await?.get(key, None).await?;
        Ok(reply.kvs().first().ok_or("the first slot is missing")?.value().len())
    }

    pub fn writers(&self) -> Vec<Writer> {
        let writer =
            |instance: &Instance| Writer { lrps: self.store.lrps(), instance: instance.clone(), counter: None };
        self.instances.iter().map(writer).collect()
    }

    pub fn readers(&self) -> Vec<Reader> {
        self.instances
            .iter()
            .map(|instance| Reader { lrps: self.store.lrps(), guid: instance.process_guid.clone() })
            .collect()
    }

    pub async fn subscribers(&self, count: usize) -> Result<Vec<impl Stream<Item = Result<usize>> + use<>>> {
        let watches =
            futures_util::future::try_join_all((0..count).map(|_| self.store.watch(WatchOptions::new()))).await?;
        Ok(watches.into_iter().map(|watch| watch.map(|event| Ok(event.map(|_| 1)?))).collect())
    }
}

/// Reports a new port each time, so that every call is a durable change and an event.
pub struct Writer {
    lrps: Lrps,
    instance: Instance,
    counter: Option<u64>,
}

impl Caller for Writer {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let port = self.counter.map_or(9_999, |counter| 10_000 + (counter % 50_000) as u16);
            let counter = self.lrps.report_actual_lrp_as_running(&self.instance, &running_on(port)).await?.tag.counter;
            match self.counter.replace(counter) {
                Some(before) if counter != before + 1 => Err("a write changed nothing".into()),
                _ => Ok(()),
            }
        })
    }
}

pub struct Reader {
    lrps: Lrps,
    guid: String,
}

impl Caller for Reader {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(self.lrps.get_desired_lrp(&self.guid).await.map(drop)?) })
    }
}
