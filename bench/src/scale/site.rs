//! Daemons on an etcd of their own, with running instances on cells that this process plays.

use std::sync::Arc;
use std::time::{Duration, Instant};

use etcd_client::{EventType, GetOptions, WatchOptions};
use futures_util::future::join_all;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use trimtab::{Client, ErrorCode, Query};

use super::cells::{Cells, report_of};
use crate::api_server::TOKEN;
use crate::authority::Authority;
use crate::etcd::Etcd;
use crate::load::{Sample, closed_loop, for_each};
use crate::process::{free_port, signal};
use crate::program::Daemon;
use crate::{Result, placement};

pub const INSTANCES_OF_CELL: u32 = 250;
/// etcd lists no faster with larger pages.
const PAGE_KEYS: i64 = 10_000;
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Site {
    /// The one that leads, and serves the cells.
    daemon: Option<Daemon>,
    standby: Option<Daemon>,
    /// Those of the daemon and the standby.
    addresses: [String; 2],
    authority: Arc<Authority>,
    etcd: Etcd,
    cell_count: u32,
}

impl Site {
    pub async fn start(cell_count: u32) -> Result<Self> {
        let (etcd, authority) = (Etcd::roomy(), Arc::new(Authority::new()));
        let store = crate::ours::open(&etcd.url, "/trimtab").await?;
        placement::fill(&store, cell_count, cell_count * INSTANCES_OF_CELL).await?;
        let lrps = store.lrps();
        for cells in Vec::from_iter((0..cell_count).map(placement::cell)).chunks(100) {
            let mut reports = Vec::new();
            for cell in cells {
                reports.extend(lrps.get_all_actual_lrps(&Query::all().cell_id(&cell.cell_id)).await?.items);
            }
            let run = async |copy| {
                let (instance, report) = report_of(&copy)?;
                Ok(lrps.report_actual_lrp_as_running(&instance, &report).await.map(drop)?)
            };
            for_each(reports, run).await?;
        }
        store.shutdown().await;
        let addresses = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
        let mut site = Self { daemon: None, standby: None, addresses, authority, etcd, cell_count };
        site.cold_start().await?;
        site.change_leader("TERM").await?;
        Ok(site)
    }

    pub fn daemon(&self) -> &Daemon {
        self.daemon.as_ref().expect("a site starts with its daemon")
    }

    /// From starting the standby until it has answered a consistent read.
    pub async fn cold_start(&mut self) -> Result<Sample> {
        let (address, etcd, authority) = (self.addresses[1].clone(), self.etcd.url.clone(), self.authority.clone());
        Sample::time(async {
            let standby = spawn_blocking(move || Daemon::start_on(&address, &etcd, &authority)).await??;
            Ok(self.standby.insert(standby).client.get_desired_lrp("process-0000").await.map(drop)?)
        })
        .await
    }

    /// From sending the leader a signal until the standby leads, and has made a pass over everything.
    pub async fn change_leader(&mut self, name: &str) -> Result<Sample> {
        let old = std::mem::replace(&mut self.daemon, self.standby.take());
        self.addresses.reverse();
        old.iter().for_each(|old| signal(old.pid(), name));
        let has_passed = async {
            while !self.daemon().client.status().await.is_ok_and(|it| it.is_leader && it.last_pass.is_some()) {
                sleep(Duration::from_millis(50)).await;
            }
        };
        let sample = Sample::time(async { Ok(timeout(PATIENCE, has_passed).await?) }).await;
        spawn_blocking(move || drop(old)).await?;
        sample
    }

    pub async fn start_cells(&self) -> Result<Cells> {
        let urls = self.addresses.each_ref().map(|address| format!("https://{address}"));
        Cells::start(|| Ok(Client::new(&urls)?.ca_file(&self.authority.ca_file)?.token(TOKEN)?), self.cell_count).await
    }

    /// How often a cell has gone absent since `revision`, by etcd's own account.
    pub async fn absences_since(&self, revision: u64) -> Result<usize> {
        let mut etcd = etcd_client::Client::connect([&self.etcd.url], None).await?;
        let options = WatchOptions::new().with_prefix().with_start_revision(revision.cast_signed());
        let (mut watch, mut count) = (etcd.watch("/trimtab/presence/", Some(options)).await?, 0);
        while let Ok(message) = timeout(Duration::from_secs(2), watch.message()).await {
            let message = message?.ok_or("the watch ended")?;
            count += message.events().iter().filter(|event| event.event_type() == EventType::Delete).count();
        }
        Ok(count)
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

    /// One request for each instance, as cells of the first release's kind may make, by 64 callers.
    pub async fn reports(&self) -> Result<Sample> {
        let mut reporters = Vec::new();
        for cell in (0..64).map(placement::cell) {
            let client = self.daemon().client.clone();
            let copies = client.get_all_actual_lrps(&Query::all().cell_id(cell.cell_id)).await?.items;
            let mut reports = copies.iter().map(report_of).collect::<Result<Vec<_>>>()?.into_iter().cycle();
            reporters.push(move || {
                let (client, next) = (client.clone(), reports.next());
                async move {
                    let (instance, report) = next.ok_or("a cell runs nothing")?;
                    Ok(client.report_actual_lrp_as_running(&instance, &report).await.map(drop)?)
                }
            });
        }
        closed_loop(reporters).await
    }

    /// Asks for every instance in one page, 120 times at once, and goes on for `time` while any is being sent.
    pub async fn flood_with_listings(&self, time: Duration) -> Result<()> {
        let api = crate::http::plain_api(&self.daemon().url, &self.authority);
        let list = async |_| match api.drain("/v1/actual-lrps").await {
            Err(error) if !error.to_string().contains(ErrorCode::Overloaded.as_str()) => Err(error),
            _ => Ok(()),
        };
        let until = Instant::now() + time;
        let ended = timeout(time, join_all((0..120).map(list))).await;
        tokio::time::sleep_until(until.into()).await;
        ended.into_iter().flatten().collect()
    }

    pub async fn list_one_cell(&self) -> Result<Sample> {
        let (client, mut turn, count) = (self.daemon().client.clone(), 0, self.cell_count);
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
