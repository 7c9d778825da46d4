//! A daemon on an etcd of its own, with running instances on cells that this process plays.

use std::sync::Arc;
use std::time::{Duration, Instant};

use etcd_client::GetOptions;
use tokio::task::JoinSet;
use tokio::time::{sleep, sleep_until};
use trimtab::Query;

use super::cells::{Cells, Report, report_of, send};
use crate::authority::Authority;
use crate::etcd::Etcd;
use crate::load::{Sample, Tally, closed_loop, for_each};
use crate::program::Daemon;
use crate::{Result, placement};

pub const INSTANCES_OF_CELL: u32 = 250;
/// etcd lists no faster with larger pages.
const PAGE_KEYS: i64 = 10_000;

pub struct Site {
    daemon: Option<Daemon>,
    authority: Authority,
    etcd: Etcd,
    /// What runs on each cell, until one is lost.
    cells: Vec<Arc<[Report]>>,
}

impl Site {
    pub async fn start(cell_count: u32) -> Result<Self> {
        let (etcd, authority) = (Etcd::start(), Authority::new());
        let store = crate::ours::open(&etcd.url, "/trimtab").await?;
        placement::fill(&store, cell_count, cell_count * INSTANCES_OF_CELL).await?;
        let (lrps, mut cells) = (store.lrps(), Vec::new());
        for cell in (0..cell_count).map(placement::cell) {
            let copies = lrps.get_all_actual_lrps(&Query::all().cell_id(cell.cell_id)).await?.items;
            cells.push(copies.iter().map(report_of).collect::<Result<Arc<[Report]>>>()?);
        }
        let run = async |(instance, report): &Report| {
            Ok(lrps.report_actual_lrp_as_running(instance, report).await.map(drop)?)
        };
        for_each(cells.iter().flat_map(|cell| cell.iter()), run).await?;
        store.shutdown().await;
        let mut site = Self { daemon: None, authority, etcd, cells };
        site.cold_start().await?;
        Ok(site)
    }

    pub fn daemon(&self) -> &Daemon {
        self.daemon.as_ref().expect("a site starts with its daemon")
    }

    /// From starting the program until it has answered a consistent read. Its first pass is off the clock.
    pub async fn cold_start(&mut self) -> Result<Sample> {
        self.daemon = None;
        let start = async {
            let daemon = self.daemon.insert(Daemon::start(&self.etcd.url, &self.authority)?);
            Ok(daemon.client.get_desired_lrp("process-0000").await.map(drop)?)
        };
        let sample = Sample::time(start).await?;
        while !self.daemon().client.status().await?.is_leader {
            sleep(Duration::from_millis(50)).await;
        }
        self.pass().await.and(Ok(sample))
    }

    pub async fn start_cells(&self) -> Result<Cells> {
        Cells::start(&self.daemon().client, self.cells.len() as u32).await
    }

    /// Fetches every key and value from etcd at one revision, and decodes none.
    pub async fn list_keys(&self) -> Result<Sample> {
        let etcd = etcd_client::Client::connect([&self.etcd.url], None).await?;
        let (mut kv, mut start, mut revision) =
            (etcd.kv_client().max_decoding_message_size(usize::MAX), b"/trimtab/".to_vec(), 0);
        Sample::time(async {
            loop {
                let options = GetOptions::new().with_range("/trimtab0").with_limit(PAGE_KEYS).with_revision(revision);
                let page = kv.get(start, Some(options)).await?;
                let Some(last) = page.kvs().last().filter(|_| page.more()) else { return Ok(()) };
                start = [last.key(), &[0]].concat();
                revision = if revision == 0 { page.header().ok_or("no header")?.revision() } else { revision };
            }
        })
        .await
    }

    pub async fn revision(&self) -> Result<u64> {
        Ok(self.daemon().client.status().await?.revision)
    }

    pub async fn pass(&self) -> Result<Sample> {
        Sample::time(async { Ok(self.daemon().client.converge().await.map(drop)?) }).await
    }

    /// Every cell reports each of its instances once, evenly over `period`.
    ///
    /// A report's time counts from when it was due.
    pub async fn report_all(&self, period: Duration) -> Result<Sample> {
        let (started, mut reporters) = (Instant::now(), JoinSet::new());
        for (number, reports) in self.cells.iter().cloned().enumerate() {
            let (client, offset) = (self.daemon().client.clone(), number as f64 / self.cells.len() as f64);
            reporters.spawn(async move {
                let mut latencies = Vec::new();
                for (turn, report) in reports.iter().enumerate() {
                    let due = started + period.mul_f64((turn as f64 + offset) / reports.len() as f64);
                    sleep_until(due.into()).await;
                    send(&client, report).await?;
                    latencies.push(due.elapsed());
                }
                Ok(latencies)
            });
        }
        let latencies = reporters.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat();
        Ok(Tally { latencies, elapsed: started.elapsed() }.sample())
    }

    pub async fn list_one_cell(&self) -> Result<Sample> {
        let (client, mut turn, count) = (self.daemon().client.clone(), 0, self.cells.len() as u32);
        let list = move || {
            turn = (turn + 1) % count;
            let (client, query) = (client.clone(), Query::all().cell_id(placement::cell(turn).cell_id));
            async move { Ok(client.get_all_actual_lrps(&query).await.map(drop)?) }
        };
        closed_loop(vec![list]).await
    }

    /// From ending a cell's presence until other cells have reported each of its instances as running.
    pub async fn lose_a_cell(&self, cells: &mut Cells) -> Result<Sample> {
        // What the last loss set off is over by then.
        sleep(Duration::from_secs(1)).await;
        let (client, cell) = (&self.daemon().client, cells.lose_one());
        let count = client.get_all_actual_lrps(&Query::all().cell_id(&cell)).await?.items.len();
        Sample::time(async {
            client.end_cell_presence(&cell).await?;
            cells.until_started(count).await
        })
        .await
    }
}
