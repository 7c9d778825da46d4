//! Cells that obey the store, and operators who keep changing what it should run.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;
use trimtab::*;

use super::Work;
use crate::api::Api;
use crate::history::Op;
use crate::insist;

pub(super) const CELLS: [&str; 3] = ["ash", "birch", "cedar"];
const CELL_TTL: Duration = Duration::from_secs(4);
const VERSIONS: [&str; 3] = ["cart-a", "cart-b", "cart-c"];

pub(super) fn process(guid: &str, instances: u32) -> DesiredLrp {
    DesiredLrp::new(guid, "linux").domain("eu").instances(instances).action(json!({"version": 0}))
}

/// A cell has room for eight of these. Everything fits on three cells, and often not on two.
fn sized(guid: &str, instances: u32) -> DesiredLrp {
    process(guid, instances).memory_mb(100).ports([PortMapping::new(8080)])
}

/// Every instance of it crashes as it starts.
const BROKEN: usize = 2;

fn policy() -> UpdatePolicy {
    UpdatePolicy::default().min_ready(Duration::from_millis(500)).progress_deadline(Duration::from_secs(4))
}

fn fleet(version: usize) -> DesiredLrp {
    let fleet = sized("arena", 0).game_server(ServerTemplate::new("eu")).action(json!({"version": version}));
    fleet.buffer(3).min_instances(3).max_instances(8).update(policy())
}

/// It is routed, and always has room for an update.
fn shop(version: usize, instances: u32) -> DesiredLrp {
    let shop = process("shop", instances).ports([PortMapping::new(8080)]).port_range("shop");
    shop.action(json!({"version": version})).update(policy().max_surge(2).max_unavailable(0))
}

fn gang(instances: u32) -> DesiredLrp {
    sized("job", instances).gang(Gang::new(3, Duration::ZERO))
}

fn crew_rules(version: usize) -> Interpreter {
    let script = format!("function GetReplicas(crew) return crew.spec.size + {version} end");
    Interpreter::new("crew", "works.example/v1", "Crew").with_script(Operation::InterpretReplica, script)
}

fn crew(size: usize) -> Value {
    let metadata = json!({"name": "night", "annotations": {"trimtab/process": "hands"}});
    json!({"apiVersion": "works.example/v1", "kind": "Crew", "metadata": metadata, "spec": {"size": size}})
}

fn release(version: &str) -> Rollout {
    let pause = Step::Pause(Pause::default().duration(Duration::from_secs(1)));
    let rollout = Rollout::new("shop", "cart", VERSIONS[0], "cart-new").canary_process(version).instances(2);
    rollout.routes(["front", "back"]).steps([Step::SetWeight(20), pause, Step::SetWeight(60)])
}

/// It may be repeated.
pub async fn set_up(work: &Work) {
    let everything = async |api: Api| {
        api.upsert_domain("eu", Duration::ZERO).await?;
        api.put_port_range(&PortRange::new("default", 4000, 4011)).await?;
        api.put_port_range(&PortRange::new("shop", 6000, 6099)).await?;
        api.put_port_range(&PortRange::new(super::orders::RANGE, 5000, 5003)).await?;
        for lrp in [
            sized("web", 3),
            fleet(0),
            shop(0, 3),
            gang(3),
            process("hands", 0),
            process("victim", 1).ports([PortMapping::new(1)]),
        ] {
            api.desire_lrp(&lrp).await?;
        }
        for (version, instances) in VERSIONS.into_iter().zip([2, 0, 0]) {
            api.desire_lrp(&process(version, instances)).await?;
        }
        for (name, service) in
            [("front", VERSIONS[0]), ("back", VERSIONS[0]), ("left", "old"), ("right", "old"), ("till", "shop")]
        {
            if api.get_route("shop", name).await.is_err() {
                api.put_route_if(&Route::new("shop", name, format!("{name}.example"), service), Precondition::Absent)
                    .await?;
            }
        }
        api.put_rollout(&Rollout::new("shop", "by-hand", "old", "new").routes(["left", "right"])).await?;
        api.put_interpreter(&crew_rules(0)).await?;
        api.put_object_if(&crew(1), Precondition::None).await
    };
    insist("setting up", async || everything(work.any_api()).await).await;
}

/// Ends whatever a caller has left that would rightly keep the store from settling.
pub async fn tidy_up(api: &Api) -> Result<()> {
    for held in api.list_allocations(&Query::all()).await?.items {
        api.release_server(&held.namespace, &held.name, &held.request_key).await?;
    }
    for held in api.list_port_holdings(&Query::all()).await?.items {
        api.release_ports(&held.cell_id, &held.range, &held.ref_id, "only").await?;
    }
    api.remove_cell_taint(CELLS[2], DRAINING_TAINT).await?;
    api.resume_routing().await?;
    // An update that has nothing to go back to stays stalled.
    for sound in [shop(0, 3), fleet(0)] {
        let lrp = api.get_desired_lrp(&sound.process_guid).await?;
        if is_broken(&lrp) && lrp.updating().is_none_or(|status| status.good_version.is_none()) {
            api.desire_lrp(&sound).await?;
        }
    }
    api.remove_desired_lrp("unplaced").await.map(drop)
}

pub(super) async fn meddle(work: &Work) {
    let (choice, count) = (work.below(23), work.below(7));
    let change = async |api: Api| match choice {
        0..=2 => api.desire_lrp(&sized("web", count as u32)).await.map(drop),
        3 => api.remove_desired_lrp(["web", "job"][count % 2]).await.map(drop),
        4 => api.retire_actual_lrp("web", count as u32 % 3).await,
        5 => api.desire_lrp(&fleet(count % 3)).await.map(drop),
        6 | 7 => api.desire_lrp(&gang(3 + count as u32 % 2)).await.map(drop),
        8 => api.put_object_if(&crew(count % 3), Precondition::None).await.map(drop),
        9 => api.put_interpreter(&crew_rules(count % 2)).await.map(drop),
        10 => api.put_rollout(&release(VERSIONS[count % 3])).await.map(drop),
        11 if count < 2 => api.abort_rollout("shop", "cart").await.map(drop),
        11 | 12 => api.set_rollout_weight("shop", "by-hand", count as i32 * 10, &[]).await.map(drop),
        13 if count < 2 => api.set_cell_taint(CELLS[2], &Taint::new(DRAINING_TAINT)).await.map(drop),
        13 => api.remove_cell_taint(CELLS[2], DRAINING_TAINT).await.map(drop),
        20 | 21 => api.desire_lrp(&shop(count % 3, 2 + count as u32 % 2)).await.map(drop),
        22 if count < 3 => api.undo_lrp("shop", None).await.map(drop),
        22 => api.restart_lrp(["shop", "arena"][count % 2]).await.map(drop),
        14 => api
            .desire_lrp(&DesiredLrp::new("unplaced", "other").domain("eu").instances(2).action(json!({})))
            .await
            .map(drop),
        _ => {
            let rival = Instance::new("unplaced", count as u32 % 2, work.token(), CELLS[count % 3]);
            api.report_actual_lrp_as_starting(&rival).await.map(drop)
        }
    };
    work.attempt("meddle", change).await;
}

fn is_broken(lrp: &DesiredLrp) -> bool {
    lrp.actions.last().is_some_and(|action| action["version"] == BROKEN)
}

/// A named router, which now and then falls behind.
pub(super) async fn poll(work: Rc<Work>) {
    while !work.is_over.get() {
        work.attempt("poll the routes", async |api| api.traefik_configuration_for("edge").await).await;
        sleep(Duration::from_millis(if !work.is_calm.get() && work.one_in(10) { 3_000 } else { 300 })).await;
    }
}

/// Now and then a cell is silent for long enough to be lost.
pub(super) async fn beat(work: Rc<Work>, cell: &'static str) {
    let registration = CellRegistration::new(cell, "linux").memory_mb(800).ttl(CELL_TTL);
    while !work.is_over.get() {
        let beat = work.call(async |api| api.heartbeat_cell(&registration).await, |_| Op::Heartbeat).await;
        let is_lost = !work.is_calm.get() && work.one_in(40);
        sleep(if is_lost { CELL_TTL * 3 / 2 } else { CELL_TTL / if beat.is_ok() { 5 } else { 40 } }).await;
    }
}

pub(super) async fn obey(work: Rc<Work>, cell: &'static str) {
    let (query, report) = (Query::all().cell_id(cell), RunReport::new("10.0.0.7").domain("eu"));
    while !work.is_over.get() {
        let listing = work.attempt("list copies", async |api| api.get_all_actual_lrps(&query).await).await;
        for copy in listing.into_iter().flat_map(|listing| listing.items) {
            let Some(who) = copy.holder().filter(|_| copy.unrouting.is_none()) else { continue };
            let mishap = !work.is_calm.get() && copy.crash_count < work.scale.crashes_max && work.one_in(40);
            let act = async |api: Api| match (copy.stopping, mishap) {
                (true, _) => api.remove_actual_lrp_for_index(&who.process_guid, who.index, &who.instance_guid).await,
                (_, true) if work.one_in(3) => api.evacuate_actual_lrp(&who).await.map(drop),
                (_, true) => api.crash_actual_lrp(&who, "exit 1").await.map(drop),
                _ if is_broken(&api.get_lrp_version(&who.process_guid, copy.version_number()).await?.process) => {
                    api.crash_actual_lrp(&who, "exit 2").await.map(drop)
                }
                _ => api
                    .report_actual_lrp_as_running(&who, &report.clone().ports(copy.assigned_ports.clone()))
                    .await
                    .map(drop),
            };
            if copy.stopping || mishap || copy.state == ActualState::Claimed {
                work.attempt("report", act).await;
            }
        }
        sleep(work.scale.pace).await;
    }
}
