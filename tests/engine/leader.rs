//! The embedded daemon: its triggers, election, fencing and housekeeping.

use std::time::Duration;

use trimtab::{ErrorCode, Store, StoreBuilder, Timing, WatchOptions};

use crate::support::world::{On, Site, World};
use crate::support::{code, lobby, next_item, seconds, until};

on_both_backends!(
    events_and_due_restarts_trigger_it_without_the_timer,
    the_timer_catches_what_no_event_shows_and_a_pass_at_rest_writes_nothing,
    one_leads_and_resigning_hands_over,
    a_leader_cut_off_from_the_backend_is_replaced_and_comes_back_as_a_follower,
    a_deposed_leader_writes_nothing,
    the_leader_compacts_and_sweeps_and_status_warns_until_then,
);

/// Its timer and its lease are too long to play any part.
fn daemon(name: &str) -> StoreBuilder {
    Store::builder()
        .name(name)
        .converge(true)
        .timing(Timing::default().pass_interval(seconds(3600)).leader_ttl(seconds(3600)))
}

async fn leads(store: &Store) {
    until("a first pass as leader", async || {
        store.status().await.is_ok_and(|status| status.is_leader && status.last_pass.is_some())
    })
    .await;
}

async fn becomes(world: &World, expected: &[&str]) {
    until(&format!("{expected:?}"), async || world.actuals().await == expected).await;
}

async fn events_and_due_restarts_trigger_it_without_the_timer(on: On) {
    let world = World::at(Site::new(on), daemon("one")).await;
    leads(&world.store).await;
    world.lrps.desire_lrp(&lobby(1)).await.unwrap();
    world.run(0, "k1@ash").await.unwrap();

    world.disappear("ash").await;
    becomes(&world, &["0 unclaimed", "0 running k1@ash suspect"]).await;
    world.appear("ash").await;
    becomes(&world, &["0 running k1@ash"]).await;
    world.lrps.remove_actual_lrp_for_index("lobby", 0, "k1").await.unwrap();
    becomes(&world, &["0 unclaimed"]).await;

    for who in ["a@ash", "b@ash", "c@ash"] {
        world.claim(0, who).await.unwrap();
        world.crash(0, who).await.unwrap();
    }
    assert_eq!(world.actuals().await, ["0 crashed"]);
    world.clock.advance(seconds(30));
    becomes(&world, &["0 unclaimed"]).await;

    world.site.set("actual/lobby/0000000000", Some("garbage")).await;
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    becomes(&world, &["0 unclaimed"]).await;

    // A writer that died between its write and its follow-up.
    let stored = String::from_utf8(world.site.get("desired/lobby").await.unwrap().bytes).unwrap();
    world.site.set("desired/lobby", Some(&stored.replace(r#""instances":1"#, r#""instances":2"#))).await;
    becomes(&world, &["0 unclaimed", "1 unclaimed"]).await;
}

async fn the_timer_catches_what_no_event_shows_and_a_pass_at_rest_writes_nothing(on: On) {
    let timing = Timing::default().pass_interval(Duration::from_millis(50));
    let world = World::at(Site::new(on), daemon("one").timing(timing)).await;
    leads(&world.store).await;
    world.run(0, "orphan@ash").await.unwrap();
    becomes(&world, &["0 running orphan@ash stopping"]).await;

    let at_rest = async {
        let revision = world.store.revision().await.unwrap();
        let last_pass = async || world.store.status().await.unwrap().last_pass.unwrap();
        until("another pass", async || last_pass().await.revision >= revision).await;
    };
    world.site.writes_nothing(at_rest).await;
}

async fn one_leads_and_resigning_hands_over(on: On) {
    let world = World::unclaimed(on).await;
    let (first, _) = world.site.open(daemon("first")).await;
    leads(&first).await;
    let (second, _) = world.site.open(daemon("second")).await;
    until("two candidates", async || world.site.keys("leader/").await.len() == 2).await;
    let status = second.status().await.unwrap();
    assert_eq!((status.leader.as_deref(), status.is_leader, status.last_pass), (Some("first"), false, None));

    first.shutdown().await;
    leads(&second).await;
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    becomes(&world, &["0 unclaimed"]).await;

    // Dropping the last handle resigns too.
    drop(second);
    until("no leader", async || world.store.status().await.unwrap().leader.is_none()).await;
}

async fn a_leader_cut_off_from_the_backend_is_replaced_and_comes_back_as_a_follower(on: On) {
    let site = Site::new(on);
    let (first, link) = site.open(daemon("first").timing(Timing::default().leader_ttl(seconds(2)))).await;
    leads(&first).await;
    let (second, _) = site.open(daemon("second")).await;
    link.set_down(true);
    leads(&second).await;
    link.set_down(false);
    until("it stands again", async || site.keys("leader/").await.len() == 2).await;
    let status = first.status().await.unwrap();
    assert_eq!((status.leader.as_deref(), status.is_leader), (Some("second"), false));
}

async fn a_deposed_leader_writes_nothing(on: On) {
    let world = World::unclaimed(on).await;
    let (leader, link) = world.site.open(daemon("paused")).await;
    leads(&leader).await;

    // Its write is on the way when its lease ends, and it does not hear of that.
    let delayed = link.delay_next_commit();
    let mut retry = link.hold_next_commit();
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    let write = delayed.await.unwrap();
    retry.arrived().await;
    assert!(write.inner[0].writes[0].key == b"actual/lobby/0000000000");
    link.set_deaf(true);
    world.site.expire(&world.site.keys("leader/").await[0]).await;

    assert_eq!(world.site.raw.commit(&write).await.unwrap().applied, Some(vec![false]));
    assert_eq!(world.actuals().await, [""; 0]);
}

async fn the_leader_compacts_and_sweeps_and_status_warns_until_then(on: On) {
    let world = World::at(Site::private(on), Store::builder()).await;
    let warns =
        async |about: &str| world.store.status().await.unwrap().warnings.iter().any(|warning| warning.contains(about));
    assert!(warns("no process is converging").await && warns("nobody has compacted").await);
    let old_marks = world.site.keys("lane/").await;
    assert!(!old_marks.is_empty());

    world.clock.advance(seconds(2 * 3600));
    let timing = Timing::default().history_retention(Duration::from_millis(300));
    let (leader, _) = world.site.open(daemon("one").clock(world.clock.clone()).compact(true).timing(timing)).await;
    until("the sweep", async || !world.site.keys("lane/").await.iter().any(|mark| old_marks.contains(mark))).await;
    let from_the_start =
        async || next_item(&mut leader.watch(WatchOptions::new().after(2)).await.unwrap()).await.unwrap();
    until("compaction", async || from_the_start().await.is_err()).await;
    assert_eq!(code(from_the_start().await), ErrorCode::Compacted);
    assert!(!warns("no process is converging").await && !warns("nobody has compacted").await);

    // A live lane whose mark was swept carries on.
    world.lrps.desire_lrp(&lobby(2)).await.unwrap();
    assert_eq!(world.actuals().await.len(), 2);
}
