//! The worked cases of the LRP rules, in order.

use std::time::Duration;

use trimtab::ErrorCode::{AlreadyExists, Compacted, Conflict, Refused};
use trimtab::{Change, Effect, Evacuation, Presence, Query, RuleCounts, SlotId, StopRequest, Store, WatchOptions};

use crate::support::world::{On, Site, World, summary};
use crate::support::{bad_fields, code, holder, lobby, next_item, process, seconds, take};

on_both_backends!(
    case_01_desiring_fills_every_index_and_a_repeat_is_silent,
    case_02_one_error_names_every_bad_field,
    case_03_a_change_from_an_old_version_conflicts,
    case_04_changes_that_cannot_or_need_not_happen_are_silent,
    case_05_racing_claims_have_one_winner,
    case_06_running_takes_over_a_claim,
    case_07_repeated_and_late_reports_change_nothing,
    case_08_removing_another_instance_leaves_the_record,
    case_09_a_placement_error_lasts_until_a_claim,
    case_10_an_early_crash_restarts_at_once,
    case_11_the_third_crash_waits_thirty_seconds,
    case_12_a_long_run_resets_the_count_and_the_crash_is_still_announced,
    case_13_exactly_five_minutes_is_not_a_long_run,
    case_14_the_two_hundredth_crash_is_final_until_retired,
    case_15_a_missing_index_is_not_hidden_by_an_extra_one,
    case_16_a_stale_domain_holds_back_stops,
    case_17_scaling_down_needs_no_fresh_domain,
    case_18_an_expired_stop_request_is_written_again,
    case_19_an_absent_cell_makes_a_suspect_and_a_replacement,
    case_20_a_running_replacement_ends_the_suspect,
    case_21_a_returning_cell_wins_over_a_mere_claim,
    case_22_an_evacuating_copy_stays_until_its_replacement_runs,
    case_23_an_unwanted_copy_on_an_absent_cell_is_deleted,
    case_24_an_unreadable_process_is_left_alone_and_harms_no_other,
    case_25_an_overtaken_plan_is_skipped,
    case_26_a_watch_resumes_after_a_listing_until_compaction,
);

const NOTHING: [&str; 0] = [];

async fn case_01_desiring_fills_every_index_and_a_repeat_is_silent(on: On) {
    let mut world = World::new(on).await;
    assert_eq!(world.lrps.desire_lrp(&lobby(3)).await.unwrap().effect, Effect::Created);
    assert_eq!(world.actuals().await, ["0 unclaimed", "1 unclaimed", "2 unclaimed"]);
    assert_eq!(world.kinds().await, ["desired_created", "actual_created", "actual_created", "actual_created"]);

    let repeat = world.site.writes_nothing(world.lrps.desire_lrp(&lobby(3))).await.unwrap();
    assert_eq!((repeat.effect, repeat.record.tag.unwrap().counter), (Effect::Unchanged, 0));
    assert_eq!(world.kinds().await, NOTHING);
}

async fn case_02_one_error_names_every_bad_field(on: On) {
    let world = World::new(on).await;
    let mut bad = process("a/b", 1);
    bad.stack.clear();
    assert_eq!(bad_fields(world.site.writes_nothing(world.lrps.desire_lrp(&bad)).await), ["process_guid", "stack"]);
}

async fn case_03_a_change_from_an_old_version_conflicts(on: On) {
    let world = World::new(on).await;
    world.lrps.desire_lrp(&lobby(2)).await.unwrap();
    world.lrps.change_desired_lrp(Some(&lobby(2)), Some(&lobby(5))).await.unwrap();
    assert_eq!(code(world.lrps.change_desired_lrp(Some(&lobby(2)), Some(&lobby(4))).await), Conflict);
    assert_eq!(world.lrps.get_desired_lrp("lobby").await.unwrap().instances, 5);
}

async fn case_04_changes_that_cannot_or_need_not_happen_are_silent(on: On) {
    let mut world = World::new(on).await;
    world.lrps.desire_lrp(&lobby(2)).await.unwrap();
    world.events().await;
    let calls = async {
        assert_eq!(code(world.lrps.change_desired_lrp(None, Some(&lobby(2))).await), AlreadyExists);
        assert_eq!(world.lrps.change_desired_lrp(None, None).await, Ok(None));
        assert_eq!(world.lrps.remove_desired_lrp("ghost").await, Ok(false));
    };
    world.site.writes_nothing(calls).await;
    assert_eq!(world.kinds().await, NOTHING);
}

async fn case_05_racing_claims_have_one_winner(on: On) {
    let world = World::unclaimed(on).await;
    let (winner, loser) = match tokio::join!(world.claim(0, "k1@ash"), world.claim(0, "k2@birch")) {
        (Ok(winner), Err(loser)) | (Err(loser), Ok(winner)) => (winner, loser),
        both => panic!("{both:?}"),
    };
    assert_eq!((loser.code(), loser.current()), (Refused, Some(&winner)));
    assert_eq!(world.record(0).await, winner);
}

async fn case_06_running_takes_over_a_claim(on: On) {
    let world = World::unclaimed(on).await;
    world.claim(0, "k1@ash").await.unwrap();
    world.run(0, "k2@birch").await.unwrap();
    assert_eq!(code(world.run(0, "k1@ash").await), Refused);
    assert_eq!(world.actuals().await, ["0 running k2@birch"]);
}

async fn case_07_repeated_and_late_reports_change_nothing(on: On) {
    let mut world = World::running(on).await;
    let before = world.record(0).await;
    world.clock.advance(seconds(1));
    assert_eq!(world.site.writes_nothing(world.run(0, "k1@ash")).await.as_ref(), Ok(&before));
    assert_eq!(world.site.writes_nothing(world.claim(0, "k1@ash")).await.as_ref(), Ok(&before));
    assert_eq!(world.kinds().await, NOTHING);
}

async fn case_08_removing_another_instance_leaves_the_record(on: On) {
    let world = World::unclaimed(on).await;
    world.run(0, "k2@birch").await.unwrap();
    world.lrps.remove_actual_lrp_for_index("lobby", 0, "k1").await.unwrap();
    assert_eq!(world.actuals().await, ["0 running k2@birch"]);
}

async fn case_09_a_placement_error_lasts_until_a_claim(on: On) {
    let world = World::unclaimed(on).await;
    world.clock.advance(seconds(30));
    assert_eq!(world.pass().await.unclaimed_too_long, []);
    world.clock.advance(seconds(1));
    world.lrps.fail_placement("lobby", 0, "no room").await.unwrap();
    assert_eq!(world.record(0).await.placement_error.as_deref(), Some("no room"));
    assert_eq!(world.site.writes_nothing(world.pass()).await.unclaimed_too_long, [SlotId::new("lobby", 0)]);
    assert_eq!(world.claim(0, "k1@ash").await.unwrap().placement_error, None);
}

/// Index 0 has this crash count, and has been running as `k1@ash` for this long.
async fn running_for(on: On, time: Duration, count: u32) -> World {
    let mut world = World::unclaimed(on).await;
    world.crash_up_to(0, count).await;
    world.run(0, "k1@ash").await.unwrap();
    world.clock.advance(time);
    world.events().await;
    world
}

async fn state_and_count(world: &World) -> (String, u32) {
    let record = world.record(0).await;
    (summary(&record), record.crash_count)
}

async fn case_10_an_early_crash_restarts_at_once(on: On) {
    let mut world = running_for(on, seconds(10), 1).await;
    world.crash(0, "k1@ash").await.unwrap();
    assert_eq!(state_and_count(&world).await, ("0 unclaimed".into(), 2));

    let events = world.events().await;
    assert_eq!(crate::support::kinds(&events), ["actual_crashed", "actual_changed"]);
    let Change::ActualCrashed { instance_guid, cell_id, crash_count, crash_reason, .. } = &events[0].change else {
        panic!()
    };
    assert_eq!((&**instance_guid, &**cell_id, *crash_count, &**crash_reason), ("k1", "ash", 2, "exit 1"));
}

async fn case_11_the_third_crash_waits_thirty_seconds(on: On) {
    let world = running_for(on, seconds(10), 2).await;
    world.crash(0, "k1@ash").await.unwrap();
    assert_eq!(state_and_count(&world).await, ("0 crashed".into(), 3));
    world.clock.advance(seconds(29));
    world.site.writes_nothing(world.pass()).await;
    world.clock.advance(seconds(1));
    assert_eq!(world.pass().await.rules.restarted, 1);
    assert_eq!(state_and_count(&world).await, ("0 unclaimed".into(), 3));
}

async fn case_12_a_long_run_resets_the_count_and_the_crash_is_still_announced(on: On) {
    let mut world = running_for(on, seconds(301), 1).await;
    world.crash(0, "k1@ash").await.unwrap();
    assert_eq!(state_and_count(&world).await, ("0 unclaimed".into(), 1));
    assert_eq!(world.kinds().await, ["actual_crashed", "actual_changed"]);
}

async fn case_13_exactly_five_minutes_is_not_a_long_run(on: On) {
    let world = running_for(on, seconds(300), 6).await;
    world.crash(0, "k1@ash").await.unwrap();
    assert_eq!(state_and_count(&world).await, ("0 crashed".into(), 7));
    world.clock.advance(seconds(8 * 60) - Duration::from_nanos(1));
    world.site.writes_nothing(world.pass()).await;
    world.clock.advance(Duration::from_nanos(1));
    assert_eq!(world.pass().await.rules.restarted, 1);
}

async fn case_14_the_two_hundredth_crash_is_final_until_retired(on: On) {
    let world = World::unclaimed(on).await;
    world.crash_up_to(0, 199).await;
    world.claim(0, "k1@ash").await.unwrap();
    world.crash(0, "k1@ash").await.unwrap();
    assert_eq!(state_and_count(&world).await, ("0 crashed".into(), 200));
    world.clock.advance(seconds(24 * 60 * 60));
    world.site.writes_nothing(world.pass()).await;
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    assert_eq!(world.actuals().await, NOTHING);
    world.pass().await;
    assert_eq!(state_and_count(&world).await, ("0 unclaimed".into(), 0));
}

async fn case_15_a_missing_index_is_not_hidden_by_an_extra_one(on: On) {
    let world = World::new(on).await;
    world.lrps.desire_lrp(&lobby(2)).await.unwrap();
    world.lrps.retire_actual_lrp("lobby", 1).await.unwrap();
    world.run(0, "k0@ash").await.unwrap();
    world.run(2, "k2@ash").await.unwrap();
    let rules = world.pass().await.rules;
    assert_eq!((rules.created, rules.retired, rules.stops_requested), (1, 1, 1));
    assert_eq!(world.actuals().await, ["0 running k0@ash", "1 unclaimed", "2 running k2@ash stopping"]);
    assert_eq!(world.stops().await, ["2 k2@ash"]);
}

async fn case_16_a_stale_domain_holds_back_stops(on: On) {
    let world = World::new(on).await;
    world.store.domains().delete("eu").await.unwrap();
    world.run(0, "k1@ash").await.unwrap();
    let report = world.site.writes_nothing(world.pass()).await;
    assert_eq!((report.held_back, report.stale_domains), (1, vec!["eu".to_owned()]));

    world.store.domains().upsert("eu", seconds(600)).await.unwrap();
    assert_eq!(world.pass().await.held_back, 0);
    assert_eq!(world.actuals().await, ["0 running k1@ash stopping"]);
    assert_eq!(world.stops().await, ["0 k1@ash"]);
}

async fn case_17_scaling_down_needs_no_fresh_domain(on: On) {
    let world = World::new(on).await;
    world.store.domains().delete("eu").await.unwrap();
    world.lrps.desire_lrp(&lobby(3)).await.unwrap();
    world.run(1, "k1@ash").await.unwrap();
    world.crash_up_to(2, 2).await;
    world.claim(2, "k2@ash").await.unwrap();
    world.crash(2, "k2@ash").await.unwrap();
    assert_eq!(world.actuals().await, ["0 unclaimed", "1 running k1@ash", "2 crashed"]);

    world.lrps.desire_lrp(&lobby(1)).await.unwrap();
    assert_eq!(world.actuals().await, ["0 unclaimed", "1 running k1@ash stopping"]);
    assert_eq!(world.stops().await, ["1 k1@ash"]);
}

async fn case_18_an_expired_stop_request_is_written_again(on: On) {
    let mut world = World::running(on).await;
    let request = StopRequest::new("lobby", 0, "k1");
    world.lrps.request_stop_lrp_instance(&request).await.unwrap();
    assert_eq!(world.kinds().await, ["actual_changed", "stop_requested"]);
    world.site.expire("stop/lobby/0000000000/k1").await;
    assert_eq!((world.stops().await, world.kinds().await), (vec![], vec![]));

    world.pass().await;
    assert_eq!(world.kinds().await, ["stop_requested"]);
    world.lrps.remove_actual_lrp(&world.record(0).await).await.unwrap();
    assert_eq!(world.kinds().await, ["actual_removed"]);
    world.lrps.resolve_stop_lrp_instance(&request).await.unwrap();
    world.site.writes_nothing(world.lrps.resolve_stop_lrp_instance(&request)).await.unwrap();
    assert_eq!((world.stops().await, world.kinds().await), (vec![], vec![]));
}

/// `k1@ash` is suspect, beside its unclaimed replacement.
async fn suspected(on: On) -> World {
    let mut world = World::running(on).await;
    world.disappear("ash").await;
    assert_eq!(world.pass().await.absent_cells, ["ash"]);
    world.events().await;
    world
}

async fn case_19_an_absent_cell_makes_a_suspect_and_a_replacement(on: On) {
    let world = suspected(on).await;
    assert_eq!(world.actuals().await, ["0 unclaimed", "0 running k1@ash suspect"]);
    let running = world.lrps.get_running_actual_lrps(&Query::all()).await.unwrap().items;
    assert_eq!(running.iter().map(summary).collect::<Vec<_>>(), ["0 running k1@ash suspect"]);
    world.site.writes_nothing(world.pass()).await;
}

async fn case_20_a_running_replacement_ends_the_suspect(on: On) {
    let mut world = suspected(on).await;
    assert_eq!(world.site.writes_nothing(world.claim(0, "k1@ash")).await.unwrap().presence, Presence::Suspect);
    world.run(0, "k2@birch").await.unwrap();
    let events = world.events().await;
    let [Change::ActualChanged { after, .. }, Change::ActualRemoved { before, .. }] =
        events.iter().map(|event| &event.change).collect::<Vec<_>>()[..]
    else {
        panic!("{events:?}")
    };
    assert_eq!([summary(after), summary(before)], ["0 running k2@birch", "0 running k1@ash suspect"]);
    assert_eq!(code(world.run(0, "k1@ash").await), Refused);
}

async fn case_21_a_returning_cell_wins_over_a_mere_claim(on: On) {
    let world = suspected(on).await;
    world.claim(0, "k2@birch").await.unwrap();
    world.appear("ash").await;
    assert_eq!(world.pass().await.rules.restored, 1);
    assert_eq!(world.actuals().await, ["0 running k1@ash"]);
    assert_eq!(code(world.run(0, "k2@birch").await), Refused);
}

async fn case_22_an_evacuating_copy_stays_until_its_replacement_runs(on: On) {
    let world = World::running(on).await;
    let k1 = holder(0, "k1@ash");
    assert_eq!(world.lrps.evacuate_actual_lrp(&k1).await, Ok(Evacuation::Keep));
    world.lrps.fail_placement("lobby", 0, "no room").await.unwrap();
    assert_eq!(world.lrps.evacuate_actual_lrp(&k1).await, Ok(Evacuation::Keep));
    assert_eq!(world.actuals().await, ["0 unclaimed", "0 running k1@ash evacuating"]);
    world.run(0, "k3@cedar").await.unwrap();
    assert_eq!(world.actuals().await, ["0 running k3@cedar"]);
    assert_eq!(world.lrps.evacuate_actual_lrp(&k1).await, Ok(Evacuation::Destroy));
}

async fn case_23_an_unwanted_copy_on_an_absent_cell_is_deleted(on: On) {
    let world = World::new(on).await;
    world.run(0, "k1@ash").await.unwrap();
    world.disappear("ash").await;
    world.pass().await;
    assert_eq!((world.actuals().await, world.stops().await), (vec![], vec![]));
}

async fn case_24_an_unreadable_process_is_left_alone_and_harms_no_other(on: On) {
    let world = World::running(on).await;
    world.lrps.desire_lrp(&process("chat", 1)).await.unwrap();
    world.lrps.retire_actual_lrp("chat", 0).await.unwrap();
    world.site.set("desired/lobby", Some("garbage")).await;
    let before = world.record(0).await;

    let listing = world.lrps.get_all_desired_lrps(&Query::all()).await.unwrap();
    assert_eq!(listing.items.iter().map(|lrp| &lrp.process_guid).collect::<Vec<_>>(), ["chat"]);
    assert_eq!(listing.unreadable.iter().map(|value| &value.key).collect::<Vec<_>>(), ["desired/lobby"]);

    assert_eq!(world.pass().await.unreadable, listing.unreadable);
    assert_eq!(world.record(0).await, before);
    assert_eq!(world.site.get("desired/lobby").await.unwrap().bytes, b"garbage");
    assert_eq!(world.lrps.get_actual_lrps_by_process_guid("chat", Some(0)).await.unwrap().items.len(), 1);
}

async fn case_25_an_overtaken_plan_is_skipped(on: On) {
    let world = running_for(on, seconds(10), 2).await;
    world.crash(0, "k1@ash").await.unwrap();
    world.clock.advance(seconds(30));

    let (slow, faulty) = world.site.open(Store::builder().clock(world.clock.clone())).await;
    let mut held = faulty.hold_next_commit();
    let first_pass = tokio::spawn(async move { slow.lrps().converge_lrps().await });
    held.arrived().await;
    assert_eq!(world.pass().await.rules.restarted, 1);
    world.claim(0, "k4@ash").await.unwrap();
    drop(held);

    let report = first_pass.await.unwrap().unwrap();
    assert_eq!((report.skipped, report.rules), (1, RuleCounts::default()));
    assert_eq!(world.actuals().await, ["0 claimed k4@ash"]);
}

async fn case_26_a_watch_resumes_after_a_listing_until_compaction(on: On) {
    let world = World::at(Site::private(on), Store::builder()).await;
    world.lrps.desire_lrp(&lobby(1)).await.unwrap();
    let after = WatchOptions::new().after(world.lrps.get_all_desired_lrps(&Query::all()).await.unwrap().revision);
    for annotation in ["first", "second"] {
        world.lrps.desire_lrp(&lobby(1).annotation(annotation)).await.unwrap();
    }
    let mut watch = world.lrps.watch_desired_lrp_changes(after.clone()).await.unwrap();
    world.lrps.desire_lrp(&lobby(1).annotation("end")).await.unwrap();
    let annotation = |event: trimtab::Event| match event.change {
        Change::DesiredChanged { after, .. } => after.annotation.clone(),
        other => panic!("{other:?}"),
    };
    assert_eq!(take(&mut watch, 3).await.into_iter().map(annotation).collect::<Vec<_>>(), ["first", "second", "end"]);

    world.store.compact(world.store.revision().await.unwrap()).await.unwrap();
    // The other store never had that history in memory, so it hears of the loss from the backend.
    let (other, _) = world.site.open(Store::builder()).await;
    for lrps in [&world.lrps, &other.lrps()] {
        let mut watch = lrps.watch_desired_lrp_changes(after.clone()).await.unwrap();
        assert_eq!(code(next_item(&mut watch).await.unwrap()), Compacted);
        assert!(next_item(&mut watch).await.is_none());
    }
}
