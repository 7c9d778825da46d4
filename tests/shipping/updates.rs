//! Versions and rolling updates of plain processes, over cells that exist only as records.

use trimtab::ErrorCode::{Conflict, NotFound};
use trimtab::UpdatePhase::{Proving, Reverted, Rolling, Stalled};
use trimtab::{
    ActualLrp, CellRegistration, DRAINING_TAINT, Effect, EndCause, Ending, Gang, InstancePhase, InstanceReport,
    Liveness, PortMapping, Portion, Presence, ServerTemplate, StopRequest, Store, Taint, UpdatePolicy, json,
};

use super::{build, count, within};
use crate::support::world::{On, Site, World};
use crate::support::{address, bad_fields, code, holder, seconds};

on_both_backends!(
    a_process_keeps_its_last_ten_definitions,
    the_largest_definitions_can_replace_each_other,
    without_update_nothing_restarts_until_it_is_asked_for,
    an_update_keeps_to_its_bounds,
    a_broken_version_costs_nothing_and_is_reverted,
    the_last_good_version_replaces_what_is_lost,
    a_third_version_takes_over_midway,
    undo_passes_over_a_version_that_never_proved_itself,
    a_fixed_port_or_a_full_cluster_goes_one_at_a_time,
    undoing_a_drain_keeps_what_has_not_moved_yet,
    a_replacement_that_gets_ready_while_it_is_being_stopped_replaces_nothing,
    a_trial_never_takes_the_room_of_what_works,
    an_index_whose_old_instance_announces_its_end_gets_the_good_version,
    a_trial_whose_cell_is_lost_proves_nothing,
    a_replacement_stays_listed_until_it_has_stopped_even_in_a_full_index,
    an_instance_whose_cell_returns_is_not_stopped_in_place_of_its_replacement,
    a_trial_lasts_until_a_hang_would_have_shown,
    an_instance_that_another_store_started_is_outdated,
    a_version_that_still_runs_is_kept_and_a_restart_ends_a_back_off,
    an_update_that_an_empty_index_blocks_has_a_deadline_too,
);

fn policy() -> UpdatePolicy {
    UpdatePolicy::default().min_ready(seconds(2)).progress_deadline(seconds(20))
}

async fn with(on: On, instances: u32, policy: UpdatePolicy) -> World {
    let world = World::new(on).await;
    world.ship(build(instances, "a").update(policy)).await;
    world.settle().await;
    world
}

async fn numbers(world: &World) -> Vec<u32> {
    world.lrps.list_lrp_versions("lobby").await.unwrap().items.iter().map(|version| version.version).collect()
}

async fn a_process_keeps_its_last_ten_definitions(on: On) {
    let world = World::new(on).await;
    world.ship(build(0, "1")).await;
    assert_eq!(code(world.lrps.undo_lrp("lobby", None).await), Conflict);
    assert_eq!(
        (world.ship(build(2, "1").annotation("no part of it")).await.version, world.site.keys("version/").await.len()),
        (Some(1), 0)
    );
    for number in 2..=12 {
        assert_eq!(world.ship(build(2, &number.to_string())).await.version, Some(number));
    }
    assert_eq!((numbers(&world).await, world.site.keys("version/").await.len()), (Vec::from_iter((3..=12).rev()), 9));
    assert_eq!(code(world.lrps.undo_lrp("lobby", Some(2)).await), NotFound);

    let back = world.lrps.undo_lrp("lobby", None).await.unwrap().record;
    assert_eq!((back.version, &back.actions, back.instances), (Some(11), &build(2, "11").actions, 2));
    assert_eq!(world.ship(build(2, "5")).await.version, Some(5), "a definition that comes back has its number again");
    assert_eq!(world.lrps.undo_lrp("lobby", Some(5)).await.unwrap().effect, Effect::Unchanged);
    assert_eq!(world.ship(build(2, "new")).await.version, Some(13));
    assert_eq!(numbers(&world).await, [13, 5, 11, 12, 10, 9, 8, 7, 6, 4]);
    let by_hand = world.lrps.change_desired_lrp(Some(&build(2, "new")), Some(&build(3, "new"))).await;
    assert_eq!(by_hand.unwrap().unwrap().record.version, Some(13), "a caller need not know the number");

    world.settle().await;
    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    assert_eq!(world.site.keys("version/").await, [""; 0]);
    world.ship(build(3, "another")).await;
    assert_eq!(numbers(&world).await, [14], "the instances that are still stopping are not its own");
}

async fn the_largest_definitions_can_replace_each_other(on: On) {
    let world = World::new(on).await;
    for name in ["a", "b", "c"] {
        world.ship(build(0, &name.repeat(1_000_000))).await;
    }
    assert_eq!(world.lrps.undo_lrp("lobby", None).await.unwrap().record.version, Some(2));
    assert_eq!(numbers(&world).await, [2, 3, 1]);
}

async fn without_update_nothing_restarts_until_it_is_asked_for(on: On) {
    let world = World::new(on).await;
    world.ship(build(3, "a")).await;
    world.settle().await;
    let changed = world.ship(build(3, "b")).await;
    world.site.writes_nothing(world.spend(10, |_| ())).await;
    assert_eq!(count(&world.copies("lobby").await, |record| changed.outdates(record)), 3);

    world.lrps.restart_lrp("lobby").await.unwrap();
    assert_eq!(world.lrps.desire_lrp(&build(3, "b")).await.unwrap().effect, Effect::Unchanged);
    world.spend(20, within(3, 4)).await;
    assert_eq!((world.serving().await, world.phase().await), (vec![3; 3], None));

    assert_eq!(world.lrps.undo_lrp("lobby", None).await.unwrap().record.version, Some(1), "2 is no different from 3");
    world.settle().await;
    assert_eq!(world.serving().await, [3; 3]);
    world.ship(build(3, "a").update(policy())).await;
    world.spend(10, within(3, 4)).await;
    assert_eq!(world.serving().await, [1; 3]);
}

async fn an_update_keeps_to_its_bounds(on: On) {
    for (policy, least, most) in [
        (policy(), 8, 10),
        (policy().max_surge(0).max_unavailable(Portion::Percent(40)), 5, 8),
        (policy().max_surge(1).max_unavailable(2), 6, 9),
    ] {
        let world = with(on, 8, policy).await;
        world.ship(build(8, "b").update(policy)).await;
        world.spend(1, within(least.max(7), most)).await;
        assert_eq!(world.phase().await, Some(Proving));
        // The rest is another process's work.
        let (next, _) = world.site.open(Store::builder().clock(world.clock.clone())).await;
        world.clock.advance(seconds(1));
        next.converge().await.unwrap();
        world.spend(12, within(least, most)).await;
        assert_eq!((world.serving().await, world.phase().await), (vec![2; 8], None));
        assert!(world.copies("lobby").await.iter().all(|record| !record.trial));
    }
}

async fn a_broken_version_costs_nothing_and_is_reverted(on: On) {
    for (name, says) in [("broken", "exit 1"), ("hangs", "its instance is not ready")] {
        let policy = policy().max_unavailable(2);
        let world = with(on, 4, policy).await;
        let before = world.copies("lobby").await;
        world.ship(build(4, name).update(policy)).await;
        world.spend(19, within(4, 5)).await;
        assert_eq!(world.phase().await, Some(Proving));
        world.spend(1, within(4, 5)).await;

        let desired = world.desired().await;
        let status = desired.update_status.unwrap();
        assert_eq!((status.phase, desired.version, desired.actions), (Reverted, Some(1), build(4, "a").actions));
        assert!(status.failure.as_ref().unwrap().ends_with(says), "{status:?}");
        assert!(world.copies("lobby").await.iter().map(ActualLrp::holder).eq(before.iter().map(ActualLrp::holder)));
        assert_eq!(world.lrps.get_lrp_version("lobby", 2).await.unwrap().failure, status.failure);
        assert!(world.store.status().await.unwrap().warnings.iter().any(|it| it.contains("lobby is reverted")));
        assert_eq!(code(world.lrps.undo_lrp("lobby", None).await), Conflict, "the other version has failed");
        assert_eq!(world.ship(build(4, "a").update(policy)).await.update_status, None);
    }
}

async fn the_last_good_version_replaces_what_is_lost(on: On) {
    let policy = policy().auto_revert(false);
    let world = with(on, 6, policy).await;
    world.ship(build(6, "hangs").update(policy)).await;
    for phase in [Proving, Stalled] {
        world.settle().await;
        assert_eq!(world.phase().await, Some(phase));
        for is_superseded in [true, false] {
            let records = world.copies("lobby").await;
            let victim = records
                .iter()
                .find(|it| it.is_serving() && it.is_superseded() == is_superseded && it.crash_count == 0)
                .unwrap();
            world.lrps.crash_actual_lrp(&victim.holder().unwrap(), "exit 1").await.unwrap();
            world.settle().await;
            assert_eq!(world.serving().await, [1; 6]);
        }
        let records = world.copies("lobby").await;
        let cell = records.iter().find(|record| record.is_superseded()).unwrap().cell_id.clone().unwrap();
        world.disappear(&cell).await;
        world.clock.advance(seconds(3));
        world.settle().await;
        let records = world.copies("lobby").await;
        assert_eq!(
            count(&records, |it| it.is_serving() && it.cell_id.as_ref() != Some(&cell) && it.version == Some(1)),
            6
        );
        world.appear(&cell).await;
        world.spend(25, |_| ()).await;
    }
    world.lrps.scale_lrp("lobby", 7).await.unwrap();
    world.settle().await;
    assert_eq!(world.serving().await, [1; 7]);
    world.lrps.undo_lrp("lobby", None).await.unwrap();
    world.settle().await;
    assert_eq!((world.copies("lobby").await.len(), world.phase().await), (7, None));
}

async fn undo_passes_over_a_version_that_never_proved_itself(on: On) {
    let world = with(on, 2, policy()).await;
    let undo = async || {
        let version = world.lrps.undo_lrp("lobby", None).await.unwrap().record.version_number();
        world.spend(15, |_| ()).await;
        version
    };
    world.ship(build(2, "b").update(policy())).await;
    world.spend(15, |_| ()).await;
    world.ship(build(2, "undone").update(policy())).await;
    assert_eq!([undo().await, undo().await], [2, 1]);

    world.ship(build(2, "overtaken").update(policy())).await;
    world.ship(build(2, "c").update(policy())).await;
    world.spend(15, |_| ()).await;
    assert_eq!((world.serving().await, undo().await), (vec![5; 2], 1));
}

async fn a_third_version_takes_over_midway(on: On) {
    let world = with(on, 4, policy()).await;
    world.ship(build(4, "b").update(policy())).await;
    world.spend(3, within(4, 5)).await;
    assert_eq!((world.serving().await, world.phase().await), (vec![2, 2, 1, 1, 1], Some(Rolling)));
    let broken = world.ship(build(4, "broken").update(policy())).await;
    assert_eq!(broken.update_status.unwrap().good_version, Some(2));
    world.spend(2, within(4, 5)).await;
    let fourth = world.ship(build(4, "d").update(policy())).await;
    assert_eq!(fourth.update_status.unwrap().good_version, Some(2));
    world.spend(10, within(4, 5)).await;
    assert_eq!((world.serving().await, world.phase().await), (vec![4; 4], None));
}

async fn a_fixed_port_or_a_full_cluster_goes_one_at_a_time(on: On) {
    let fixed = |name: &str| build(3, name).ports([PortMapping::new(80).host_port(80)]);
    let large = |name: &str| build(3, name).memory_mb(100);
    let gang = |name: &str| large(name).gang(Gang::new(3, seconds(60)));
    for make in [&fixed as &dyn Fn(&str) -> _, &large, &gang] {
        let world = World::new(on).await;
        for cell in ["ash", "birch", "cedar"] {
            world.offer(cell, 100).await;
        }
        let warning = async |lrp| world.ship(lrp).await.update_status.unwrap().warning.unwrap();
        world.ship(make("a").update(policy())).await;
        world.settle().await;
        assert!(warning(make("b").update(policy())).await.ends_with("stopped before its replacement starts"));
        world.spend(8, within(2, 3)).await;
        assert_eq!((world.serving().await, world.phase().await), (vec![2; 3], None));

        world.ship(make("broken").update(policy())).await;
        world.spend(3, within(2, 3)).await;
        assert_eq!(
            (world.serving().await, world.phase().await),
            (vec![2; 3], Some(Reverted)),
            "that needs no deadline"
        );

        assert!(warning(make("d").update(policy().max_unavailable(0))).await.contains("max_unavailable is 0"));
        world.spend(21, within(3, 3)).await;
        assert!(warning(make("e").memory_mb(101).update(policy())).await.contains("nor in place of one"));
        world.spend(21, within(3, 3)).await;
        let failure = world.desired().await.update_status.unwrap().failure.unwrap();
        assert!(failure.contains("cannot be placed") && world.serving().await == [2; 3], "{failure}");
    }
}

async fn undoing_a_drain_keeps_what_has_not_moved_yet(on: On) {
    let world = with(on, 3, policy()).await;
    let before = world.copies("lobby").await;
    let holder = before[0].holder().unwrap();
    for (is_placed, is_lost) in [(false, false), (true, false), (true, true)] {
        world.store.cells().set_taint(&holder.cell_id, &Taint::new(DRAINING_TAINT)).await.unwrap();
        world.lrps.evacuate_actual_lrp(&holder).await.unwrap();
        if is_placed {
            world.place().await;
        }
        if is_lost {
            let cell = world.record(0).await.cell_id.unwrap();
            world.disappear(&cell).await;
            world.pass().await;
            world.store.cells().remove_taint(&holder.cell_id, DRAINING_TAINT).await.unwrap();
            world.pass().await;
            world.appear(&cell).await;
        }
        world.store.cells().remove_taint(&holder.cell_id, DRAINING_TAINT).await.unwrap();
        world.settle().await;
        assert!(world.copies("lobby").await.iter().map(ActualLrp::holder).eq(before.iter().map(ActualLrp::holder)));
    }
}

async fn a_replacement_that_gets_ready_while_it_is_being_stopped_replaces_nothing(on: On) {
    for is_lost in [false, true] {
        let world = with(on, 1, policy()).await;
        let old = world.record(0).await.holder().unwrap();
        if is_lost {
            world.disappear(&old.cell_id).await;
            world.pass().await;
            world.clock.advance(seconds(3));
        } else {
            world.lrps.evacuate_actual_lrp(&old).await.unwrap();
        }
        world.place().await;
        let new = world.record(0).await.holder().unwrap();
        world.lrps.request_stop_lrp_instance(&StopRequest::new("lobby", 0, &new.instance_guid)).await.unwrap();
        world.lrps.report_actual_lrp_as_running(&new, &address()).await.unwrap();
        let records = world.copies("lobby").await;
        assert!(records.iter().any(|record| old.holds(record) && !record.stopping), "{records:#?}");
    }
}

async fn a_trial_never_takes_the_room_of_what_works(on: On) {
    let (world, policy) = (World::new(on).await, policy().max_unavailable(0));
    world.offer("ash", 400).await;
    world.ship(build(4, "a").memory_mb(100).update(policy)).await;
    world.settle().await;
    world.ship(build(4, "hangs").memory_mb(100).update(policy)).await;
    world.settle().await;
    world.lrps.crash_actual_lrp(&world.record(3).await.holder().unwrap(), "exit 1").await.unwrap();
    world.lrps.retire_actual_lrp("lobby", 2).await.unwrap();
    world.obey().await;
    world.settle().await;
    assert_eq!(world.serving().await, [1; 4]);
}

async fn an_index_whose_old_instance_announces_its_end_gets_the_good_version(on: On) {
    for is_forced in [false, true] {
        let world = with(on, 1, policy()).await;
        let old = world.record(0).await.holder().unwrap();
        world.ship(build(1, "hangs").update(policy())).await;
        world.settle().await;
        if is_forced {
            world.lrps.request_stop_lrp_instance(&StopRequest::new("lobby", 0, old.instance_guid)).await.unwrap();
        } else {
            let report =
                InstanceReport::new(old, InstancePhase::Ending).ending(Ending::new(EndCause::Unhealthy, "hung"));
            world.lrps.report_instance(&report).await.unwrap();
        }
        world.settle().await;
        assert_eq!(world.serving().await, [1]);
    }
}

async fn a_trial_lasts_until_a_hang_would_have_shown(on: On) {
    let world = with(on, 1, policy()).await;
    world.ship(build(1, "b").liveness(Liveness::http("/")).update(policy())).await;
    world.spend(18, |_| ()).await;
    assert_eq!(world.serving().await, [2, 1]);
    world.spend(1, |_| ()).await;
    assert_eq!(world.serving().await, [2]);
}

async fn an_instance_that_another_store_started_is_outdated(on: On) {
    let world = World::new(on).await;
    world.run(0, "k1@ash").await.unwrap();
    world.ship(build(2, "a").update(policy())).await;
    let relisted = InstanceReport::new(holder(1, "k2@ash"), InstancePhase::Running).address(address());
    world.lrps.report_instance(&relisted).await.unwrap();
    assert_eq!(world.serving().await, [0, 0]);
    world.spend(6, within(2, 3)).await;
    assert_eq!(world.serving().await, [1, 1]);
}

async fn a_trial_whose_cell_is_lost_proves_nothing(on: On) {
    let world = with(on, 1, policy()).await;
    world.ship(build(1, "b").update(policy())).await;
    world.settle().await;
    world.disappear(world.record(0).await.cell_id.as_ref().unwrap()).await;
    world.clock.advance(seconds(2));
    world.pass().await;
    assert_eq!((world.serving().await, world.phase().await), (vec![1], Some(Proving)));
}

async fn an_instance_whose_cell_returns_is_not_stopped_in_place_of_its_replacement(on: On) {
    let world = World::new(on).await;
    world.ship(build(1, "a")).await;
    world.settle().await;
    let cell = world.record(0).await.cell_id.unwrap();
    world.ship(build(1, "hangs")).await;
    world.disappear(&cell).await;
    world.pass().await;
    world.clock.advance(seconds(3));
    world.settle().await;
    assert_eq!(world.record(0).await.version, Some(2));

    world.ship(build(1, "a")).await;
    world.ship(build(1, "b").update(policy())).await;
    world.appear(&cell).await;
    world.pass().await;
    assert_eq!(world.serving().await, [1]);
    world.spend(4, within(1, 2)).await;
    assert_eq!(world.serving().await, [3]);
}

async fn a_replacement_stays_listed_until_it_has_stopped_even_in_a_full_index(on: On) {
    let world = with(on, 1, policy()).await;
    let cell = world.record(0).await.cell_id.unwrap();
    world.ship(build(1, "hangs").update(policy())).await;
    world.settle().await;
    world.disappear(&cell).await;
    world.pass().await;
    world.clock.advance(seconds(3));
    world.place().await;
    let before = world.copies("lobby").await;
    assert_eq!(count(&before, |record| record.placed), 3, "{before:#?}");

    world.appear(&cell).await;
    world.pass().await;
    let after = world.copies("lobby").await;
    assert_eq!((after.len(), count(&after, |record| record.stopping)), (3, 2));
    world.settle().await;
    assert_eq!(world.serving().await, [1]);
    assert_eq!(count(&world.copies("lobby").await, |record| record.presence == Presence::Suspect), 0);
}

async fn a_version_that_still_runs_is_kept_and_a_restart_ends_a_back_off(on: On) {
    let world = World::new(on).await;
    world.ship(build(2, "first")).await;
    world.settle().await;
    for number in 2..=12 {
        world.ship(build(2, &number.to_string())).await;
    }
    assert_eq!(numbers(&world).await, [12, 11, 10, 9, 8, 7, 6, 5, 4, 1]);
    for _ in 0..3 {
        world.lrps.crash_actual_lrp(&world.record(1).await.holder().unwrap(), "exit 1").await.unwrap();
        world.settle().await;
    }
    world.lrps.restart_lrp("lobby").await.unwrap();
    world.spend(12, |_| ()).await;
    assert_eq!(world.serving().await, [13, 13]);
}

async fn an_update_that_an_empty_index_blocks_has_a_deadline_too(on: On) {
    let (world, policy) = (World::new(on).await, policy().max_surge(0).max_unavailable(1).auto_revert(false));
    world.offer("ash", 300).await;
    world.ship(build(3, "a").memory_mb(100).update(policy)).await;
    world.settle().await;
    world.ship(build(3, "b").memory_mb(100).update(policy)).await;
    world.spend(2, |_| ()).await;
    world.lrps.scale_lrp("lobby", 4).await.unwrap();
    world.spend(22, |_| ()).await;
    let status = world.desired().await.update_status.unwrap();
    assert!(status.phase == Stalled && status.failure.as_ref().unwrap().contains("cannot be placed"), "{status:?}");
}

/// Whatever is shipped and whatever is lost, no planned step stops the only instance of an index, and the end is the
/// last version that works.
#[tokio::test]
async fn any_mix_of_changes_and_losses_ends_on_a_good_version() {
    for seed in 0..12 {
        let (mut random, world) =
            (fastrand::Rng::with_seed(seed), World::at(Site::in_memory(), Store::builder()).await);
        let (policy, mut instances) = (policy().max_surge(random.u32(1..4)), 5);
        world.ship(build(instances, "a").update(policy)).await;
        world.settle().await;
        for _ in 0..150 {
            let (records, cell) = (world.copies("lobby").await, random.choice(["ash", "birch"]).unwrap());
            match random.u8(..30) {
                0..3 => drop(
                    world
                        .ship(
                            build(instances, random.choice(["a", "b", "c", "broken", "hangs"]).unwrap()).update(policy),
                        )
                        .await,
                ),
                3 => drop(world.lrps.restart_lrp("lobby").await.unwrap()),
                4 => instances = world.lrps.scale_lrp("lobby", random.u32(3..8)).await.unwrap().record.instances,
                5 => world.disappear(cell).await,
                6 | 7 => world.offer_as(CellRegistration::new(cell, "linux")).await,
                8 => {
                    let Some(victim) = random.choice(&records).and_then(ActualLrp::holder) else { continue };
                    world.lrps.crash_actual_lrp(&victim, "exit 1").await.unwrap();
                }
                9..14 => world.clock.advance(seconds(1)),
                14..18 => _ = world.place().await,
                18..23 => _ = world.obey().await,
                _ => {
                    world.pass().await;
                    let after = world.copies("lobby").await;
                    for was in records.iter().filter(|record| record.is_serving() && record.index < instances) {
                        let is_lost = !world.store.cells().get(was.cell_id.as_ref().unwrap()).await.unwrap().present;
                        let is_served = after.iter().any(|record| record.index == was.index && record.is_serving());
                        assert!(is_lost || is_served, "seed {seed}: {records:#?} became {after:#?}");
                    }
                }
            }
        }
        world.ship(build(instances, "last").update(policy)).await;
        world.spend(25, |_| ()).await;
        let last = world.desired().await;
        assert_eq!(
            (world.serving().await, last.update_status),
            (vec![last.version.unwrap(); instances as usize], None),
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn bad_settings_are_refused_by_field() {
    let store = Store::builder().open_in_memory().await.unwrap();
    let (lrp, default) = (|| build(1, "a"), UpdatePolicy::default());
    for (lrp, fields) in [
        (lrp().update(default.max_surge(0)), &["update.max_unavailable"][..]),
        (lrp().update(default.max_surge(Portion::Percent(0)).max_unavailable(0)), &["update.max_unavailable"]),
        (
            lrp().update(default.max_surge(10_001).max_unavailable(Portion::Percent(101))),
            &["update.max_surge", "update.max_unavailable"],
        ),
        (lrp().update(default.progress_deadline(seconds(5))), &["update.progress_deadline_ms"]),
        (lrp().update(default.progress_deadline(seconds(0))), &["update.progress_deadline_ms"]),
        (
            lrp().liveness(Liveness::http("x").period(seconds(0)).failure_threshold(0)),
            &["liveness.http_path", "liveness.period_ms", "liveness.failure_threshold"],
        ),
        (lrp().liveness(Liveness::default().port(9)), &["liveness.port"]),
        (lrp().liveness(Liveness::default()).game_server(ServerTemplate::default()), &["liveness"]),
        (lrp().gang(Gang::new(1, seconds(0)).requeue(true)), &["gang.requeue"]),
    ] {
        assert_eq!(bad_fields(store.lrps().desire_lrp(&lrp).await), fields);
    }
    let read = |value| serde_json::from_value::<Portion>(value).ok();
    assert_eq!(
        [json!(2), json!("2"), json!("25 %")].map(read),
        [Portion::Count(2), Portion::Count(2), Portion::Percent(25)].map(Some)
    );
    assert_eq!([json!(-1), json!(0.25), json!("a quarter"), json!("12.5%")].map(read), [None; 4]);
}
