//! A part that fails or panics does so alone, is tried again, and shows in `status`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use trimtab::*;

use crate::support::servers::spec;
use crate::support::traffic::{cart, front};
use crate::support::world::{On, Site, World};
use crate::support::{kinds, lobby, process, seconds, take, until};

on_both_backends!(
    a_record_that_reads_back_differently_is_not_taken_for_a_restore,
    a_controller_that_keeps_failing_holds_up_no_other,
    a_commit_worker_that_panics_is_started_again,
    a_leader_goes_on_after_a_panic_in_its_loops,
    a_rule_that_fails_in_a_pass_is_counted_and_retried,
);

/// Only triggers, deadlines and retries make it act: there is no second full pass.
fn daemon() -> StoreBuilder {
    let timing = Timing::default().pass_interval(seconds(3600)).leader_ttl(seconds(3600));
    Store::builder().converge(true).place(true).timing(timing)
}

async fn warns(store: &Store, text: &str) -> bool {
    store.status().await.unwrap().warnings.iter().any(|warning| warning.contains(text))
}

async fn a_record_that_reads_back_differently_is_not_taken_for_a_restore(on: On) {
    let world = World::new(on).await;
    let traffic = world.store.traffic();
    traffic.put_route(&front()).await.unwrap();
    let rollout = cart().steps([Step::Analysis(Judgement::default().config(Value::Null))]);
    let stored = traffic.put_rollout(&rollout).await.unwrap().record;
    let mut watch = world.store.watch(WatchOptions::new()).await.unwrap();

    world.faulty.set_down(false);
    world.lrps.desire_lrp(&lobby(0)).await.unwrap();
    assert_eq!(kinds(&take(&mut watch, 1).await), ["desired_created"]);

    let (other, _) = world.site.open(Store::builder()).await;
    assert_eq!(other.traffic().get_rollout("shop", "cart").await.unwrap(), stored);
    assert_eq!(traffic.put_rollout(&rollout).await.unwrap().effect, Effect::Unchanged);
}

async fn a_controller_that_keeps_failing_holds_up_no_other(on: On) {
    let world = World::at(Site::new(on), daemon()).await;
    world.lrps.desire_lrp(&lobby(1)).await.unwrap();
    until("it is placed", async || world.obey().await).await;
    let lost = world.record(0).await.cell_id.unwrap();
    let stays = if lost == "ash" { "birch" } else { "ash" };
    world.start("mute", spec(stays).health(HealthCheck::new(seconds(0), seconds(2), 3))).await;
    world.store.units().add_group(&Group::new("g1", "lab", "render", 2).timeout(seconds(1))).await.unwrap();

    // The group's time-out can never be written.
    world.faulty.forbid(Some("unit/"));
    world.clock.advance(seconds(1));
    world.disappear(&lost).await;
    until("the lost instance is replaced, and the silent server has failed", async || {
        world.clock.advance(Duration::from_millis(40));
        let is_replaced = world.copies("lobby").await.iter().any(|copy| copy.state == ActualState::Claimed);
        is_replaced && world.state("mute").await == "Failed unhealthy"
    })
    .await;
    until("status names it", async || warns(&world.store, "the controller units").await).await;

    world.faulty.forbid(None);
    until("it recovers", async || !warns(&world.store, "the controller units").await).await;
    let status = world.store.units().get_unit_scheduling_status(&UnitKey::group("lab", "render")).await;
    assert_eq!(status.unwrap(), SchedulingStatus::Timeout);
}

async fn a_commit_worker_that_panics_is_started_again(on: On) {
    let world = World::new(on).await;
    for round in 0..4 {
        world.faulty.panic_before_next_commit();
        world.lrps.desire_lrp(&process(&format!("p{round}"), 0)).await.unwrap();
    }
    assert!(warns(&world.store, "the commit worker has panicked 4 times").await);
}

/// Panics on the store's own threads while it is broken.
struct BrittleClock(Arc<AtomicBool>, std::thread::ThreadId);

impl Clock for BrittleClock {
    fn now(&self) -> Timestamp {
        assert!(!self.0.load(Ordering::SeqCst) || std::thread::current().id() == self.1, "the clock broke");
        SystemTime::now().into()
    }
}

async fn a_leader_goes_on_after_a_panic_in_its_loops(on: On) {
    let (world, is_broken) = (World::unclaimed(on).await, Arc::new(AtomicBool::new(false)));
    let clock = BrittleClock(is_broken.clone(), std::thread::current().id());
    let (leader, _) = world.site.open(daemon().place(false).clock(clock)).await;
    until("a first pass", async || leader.status().await.unwrap().last_pass.is_some()).await;

    is_broken.store(true, Ordering::SeqCst);
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    until("status tells of it", async || warns(&leader, "the clock broke").await).await;
    is_broken.store(false, Ordering::SeqCst);
    until("the index is filled again", async || world.actuals().await == ["0 unclaimed"]).await;
    assert_eq!(world.site.keys("leader/").await.len(), 1);
}

async fn a_rule_that_fails_in_a_pass_is_counted_and_retried(on: On) {
    let world = World::at(Site::new(on), daemon()).await;
    let units = world.store.units();
    units.add_group(&Group::new("g1", "lab", "render", 2).timeout(seconds(60))).await.unwrap();
    let (key, unit) = ("unit/lab/render/group", UnitKey::group("lab", "render"));
    world.site.set(key, Some("garbage")).await;
    assert_eq!(world.pass().await.skipped, 1);

    world.clock.advance(seconds(60));
    until("status names the key", async || warns(&world.store, &format!("the value at {key}")).await).await;
    let failures = async || {
        let text = world.store.metrics().await;
        let line =
            text.lines().find_map(|line| line.strip_prefix("trimtab_controller_failures_total{controller=\"units\"} "));
        line.unwrap().parse::<u32>().unwrap()
    };
    let before = failures().await;
    until("it is tried again", async || failures().await > before).await;

    world.site.set(key, None).await;
    until("it is forgotten", async || !warns(&world.store, "the controller units").await).await;
    assert_eq!(units.get_unit_scheduling_status(&unit).await.unwrap(), SchedulingStatus::Unknown);
}

#[tokio::test(start_paused = true)]
async fn calls_work_and_take_no_time_on_a_paused_clock() {
    let (store, started) = (daemon().open_in_memory().await.unwrap(), tokio::time::Instant::now());
    store.cells().heartbeat(&CellRegistration::new("ash", "linux")).await.unwrap();
    for number in 0..50 {
        let guid = format!("p{number}");
        store.lrps().desire_lrp(&process(&guid, 2)).await.unwrap();
        assert_eq!(store.lrps().get_desired_lrp(&guid).await.unwrap().instances, 2);
        store.game_servers().put(&GameServer::new("eu", guid).spec(spec("ash"))).await.unwrap();
    }
    store.converge().await.unwrap();
    assert!(store.metrics().await.contains("trimtab_backend_up 1"));
    store.shutdown().await;
    assert_eq!(started.elapsed(), Duration::ZERO);
}
