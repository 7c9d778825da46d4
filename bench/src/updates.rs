//! What an update costs the leading daemon, over cells that exist only as records.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};
use trimtab::{
    ActualLrp, ActualState, Change, DesiredLrp, Epoch, Instance, PortMapping, Portion, Query, RunReport,
    ServerTemplate, StopRequest, Store, UpdatePolicy, WatchOptions, json,
};

use crate::authority::Authority;
use crate::cells::tree::cpu_time;
use crate::etcd::Etcd;
use crate::load::{Sample, for_each, rounds};
use crate::program::Daemon;
use crate::report::Target::AtMost;
use crate::report::{Report, Unit};
use crate::{Result, ours, placement};

const GUID: &str = "web";
const CELLS: u32 = 100;
const PATIENCE: Duration = Duration::from_secs(1_800);
/// It holds two full passes.
const REST: Duration = Duration::from_secs(60);

/// A daemon, and a store beside it through which the cells are played, so that the daemon does only the leader's work.
struct Site {
    daemon: Daemon,
    store: Store,
    _etcd: Etcd,
}

impl Site {
    async fn running(lrp: &DesiredLrp) -> Result<Self> {
        let etcd = Etcd::start();
        let store = ours::open(&etcd.url, "/trimtab").await?;
        let site = Self { daemon: Daemon::start(&etcd.url, &Authority::new())?, store, _etcd: etcd };
        let (cells, registrations) = (site.store.cells(), Vec::from_iter((0..CELLS).map(placement::cell)));
        try_join_all(registrations.iter().map(|cell| cells.heartbeat(cell))).await?;
        site.ship(lrp).await?;
        Ok(site)
    }

    /// Desires a process, and gives the processor time that the daemon takes until that runs as desired.
    async fn ship(&self, lrp: &DesiredLrp) -> Result<Duration> {
        let before = cpu_time(self.daemon.pid())?;
        let events = self.store.watch(WatchOptions::new().process_guid(GUID)).await?;
        self.store.lrps().desire_lrp(lrp).await?;
        tokio::select! {
            played = self.play_cells(events) => played?,
            done = timeout(PATIENCE, self.until_settled()) => done??,
        }
        Ok(cpu_time(self.daemon.pid())? - before)
    }

    async fn until_settled(&self) -> Result<()> {
        loop {
            sleep(Duration::from_millis(200)).await;
            let lrp = self.store.lrps().get_desired_lrp(GUID).await?;
            if lrp.update_status.is_none() {
                let records = self.store.lrps().get_all_actual_lrps(&Query::all()).await?.items;
                let is_current = |record: &ActualLrp| record.state == ActualState::Running && !lrp.outdates(record);
                if records.len() == lrp.instances as usize && records.iter().all(is_current) {
                    return Ok(());
                }
            }
        }
    }

    /// Starts what is claimed and ends what is stopping, at once.
    async fn play_cells(&self, mut events: trimtab::Watch) -> Result<()> {
        loop {
            let (mut due, mut next) = (HashMap::<Epoch, Arc<ActualLrp>>::new(), Some(events.next().await));
            while let Some(event) = next {
                if let Change::ActualChanged { after, .. } = &event.ok_or("the events ended")??.change {
                    due.insert(after.tag.epoch, after.clone());
                }
                next = events.next().now_or_never();
            }
            for_each(due.into_values(), async |record| self.obey(&record).await).await?;
        }
    }

    async fn obey(&self, record: &ActualLrp) -> Result<()> {
        let (Some(holder), lrps) = (record.holder(), self.store.lrps()) else { return Ok(()) };
        if record.stopping {
            let Instance { process_guid, index, instance_guid, .. } = holder;
            lrps.remove_actual_lrp(record).await?;
            lrps.resolve_stop_lrp_instance(&StopRequest::new(process_guid, index, instance_guid)).await?;
        } else if record.state == ActualState::Claimed {
            lrps.report_actual_lrp_as_running(
                &holder,
                &RunReport::new("10.0.0.7").ports(record.assigned_ports.clone()),
            )
            .await?;
        }
        Ok(())
    }

    /// The part of one core that the daemon takes at rest. It is an error if anything is written meanwhile.
    async fn rest(&self) -> Result<Sample> {
        sleep(Duration::from_secs(2)).await;
        let (revision, before) = (self.store.revision().await?, cpu_time(self.daemon.pid())?);
        let mut events = self.store.watch(WatchOptions::new().after(revision)).await?;
        if let Ok(event) = timeout(REST, events.next()).await {
            return Err(format!("this happened at rest: {event:?}").into());
        }
        Ok(Sample::of(100.0 * (cpu_time(self.daemon.pid())? - before).div_duration_f64(REST)))
    }
}

fn process(instances: u32, build: u32, surge: Portion, is_fleet: bool) -> DesiredLrp {
    let lrp = DesiredLrp::new(GUID, "linux").action(json!({"run": {"path": format!("./server-{build}")}}));
    let lrp = lrp.instances(instances).memory_mb(128).ports([PortMapping::new(8080)]);
    let lrp = lrp.update(UpdatePolicy::default().max_surge(surge).min_ready(Duration::ZERO));
    if is_fleet { lrp.game_server(ServerTemplate::default()) } else { lrp }
}

pub async fn measure(report: &mut Report) -> Result<()> {
    for (name, surge, is_fleet) in [
        ("CPU to update 10,000, surge 25%", Portion::Percent(25), false),
        ("CPU to update 10,000, surge 20", Portion::Count(20), false),
        ("CPU to update a fleet of 10,000", Portion::Percent(25), true),
    ] {
        let round = async |instances: u32| -> Result<Sample> {
            let site = Site::running(&process(instances, 1, surge, is_fleet)).await?;
            let time_ms = site.ship(&process(instances, 2, surge, is_fleet)).await?.as_secs_f64() * 1e3;
            Ok(Sample { figure: time_ms, p50_ms: time_ms, p99_ms: time_ms })
        };
        let measured = rounds(async || Ok((round(10_000).await?, round(1_000).await?))).await?;
        report.add(name, Unit::Median, "1,000 instances", AtMost(12.0), &measured);
    }
    let (lrp, mut plain) =
        (|build: u32| process(10_000, build, Portion::Percent(25), false), process(10_000, 1, 1.into(), false));
    plain.update = None;
    let (updated, untouched) = (Site::running(&lrp(1)).await?, Site::running(&plain).await?);
    updated.ship(&lrp(2)).await?;
    let (ours, peer) = tokio::try_join!(updated.rest(), untouched.rest())?;
    report.add(
        "idle CPU after an update of 10,000",
        Unit::Percent,
        "with no update",
        AtMost(1.5),
        &(vec![ours], vec![peer]),
    );
    Ok(())
}
