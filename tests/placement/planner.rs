//! The planner, over cells that exist only as records.

use futures_util::future::join_all;
use trimtab::ErrorCode::{Conflict, NoRoom, Refused, UnknownCell};
use trimtab::SchedulingStatus::{Pending, Scheduled, Timeout};
use trimtab::{
    ActualState, CellRegistration, DesiredLrp, Gang, Group, PortMapping, PortRange, Query, Readiness, ServerTemplate,
    Store, Strategy, Taint, Timing, Unit, UnitKey,
};

use crate::support::world::{On, Site, World};
use crate::support::{address, bad_fields, code, holder, lobby, process, seconds, until};

on_both_backends!(
    a_replacement_cannot_have_the_guid_of_the_copy_that_evacuates,
    copies_spread_over_zones_and_then_cells_or_are_packed,
    a_large_process_spreads_as_a_small_one_does,
    what_fits_nowhere_says_why_and_disturbs_nothing,
    ports_limit_a_cell_as_memory_does,
    stores_that_race_never_over_commit_a_cell,
    a_placed_claim_cannot_be_taken_over_but_must_run_in_time,
    a_lost_cells_copies_are_replaced_once_it_has_had_time_to_return,
    a_placed_copy_evacuates_until_it_is_replaced_and_is_listed_until_it_has_stopped,
    two_gangs_never_each_hold_half,
    a_gang_is_healed_one_member_at_a_time,
    a_timed_out_gang_waits_to_be_changed_or_retried,
    a_large_gang_is_bound_before_any_of_it_is_claimed,
    any_mix_of_processes_fits_or_says_why,
    the_daemon_places_on_events,
    bad_ways_to_run_are_named,
);

fn gang(guid: &str, size: u32) -> DesiredLrp {
    process(guid, size).memory_mb(100).gang(Gang::new(size, seconds(60)))
}

async fn unit(world: &World, guid: &str) -> Unit {
    world.units().get_unit_status(&UnitKey::group("eu", guid)).await.unwrap().unit
}

async fn error(world: &World, guid: &str) -> String {
    world.copies(guid).await.into_iter().find_map(|copy| copy.placement_error).unwrap()
}

async fn copies_spread_over_zones_and_then_cells_or_are_packed(on: On) {
    let world = World::new(on).await;
    for (cell, zone) in [("ash", "a"), ("birch", "a"), ("cedar", "b")] {
        world.offer_as(CellRegistration::new(cell, "linux").zone(zone).memory_mb(1_000)).await;
    }
    for (instances, spread) in [(4, "ash 1, birch 1, cedar 2"), (8, "ash 2, birch 2, cedar 4")] {
        world.lrps.desire_lrp(&lobby(instances).memory_mb(100)).await.unwrap();
        assert_eq!((world.place().await, &*world.spread("lobby").await), (4, spread));
    }
    world.lrps.desire_lrp(&process("batch", 8).memory_mb(100).strategy(Strategy::Pack)).await.unwrap();
    world.place().await;
    assert_eq!(world.spread("batch").await, "ash 2, cedar 6");
}

async fn a_large_process_spreads_as_a_small_one_does(on: On) {
    let world = World::new(on).await;
    for (cell, instances, spread) in [("ash", 300, "ash 300"), ("birch", 610, "ash 305, birch 305")] {
        world.offer(cell, 1_000).await;
        world.lrps.desire_lrp(&lobby(instances).memory_mb(1)).await.unwrap();
        world.place().await;
        assert_eq!(world.spread("lobby").await, spread);
    }
    for (instances, spread) in [(280, "ash 280"), (570, "ash 285, birch 285")] {
        world.lrps.desire_lrp(&lobby(instances).memory_mb(1)).await.unwrap();
        world.settle().await;
        assert_eq!(world.spread("lobby").await, spread);
    }
}

async fn what_fits_nowhere_says_why_and_disturbs_nothing(on: On) {
    let world = World::new(on).await;
    world.offer("ash", 100).await;
    world.offer_as(CellRegistration::new("birch", "windows").memory_mb(u64::MAX)).await;
    world.store.cells().set_taint("cedar", &Taint::new("repairs")).await.unwrap();
    for lrp in [process("big", 1).memory_mb(u64::MAX), process("deep", 1).disk_mb(5), lobby(1).memory_mb(100)] {
        world.lrps.desire_lrp(&lrp).await.unwrap();
    }
    assert_eq!(world.place().await, 1);
    assert_eq!(
        error(&world, "deep").await,
        "every present cell has another stack than linux, or is tainted, or lacks 5 MB of free disk"
    );
    assert!(error(&world, "big").await.ends_with("MB of free memory"));
    world.site.writes_nothing(world.place()).await;

    world.offer_as(CellRegistration::new("oak", "linux").disk_mb(5)).await;
    assert_eq!((world.place().await, world.copies("deep").await.remove(0).placement_error), (1, None));
    join_all(["ash", "birch", "cedar", "oak"].map(|cell| world.disappear(cell))).await;
    world.place().await;
    assert_eq!(error(&world, "big").await, "no cell is present");
}

async fn ports_limit_a_cell_as_memory_does(on: On) {
    let world = World::with_pool(on, 4004).await;
    world.lrps.desire_lrp(&lobby(7).ports([80, 81].map(PortMapping::new))).await.unwrap();
    world.lrps.desire_lrp(&process("proxy", 4).ports([PortMapping::new(443).host_port(443)])).await.unwrap();
    assert_eq!(world.place().await, 9);
    assert_eq!(
        [world.spread("lobby").await, world.spread("proxy").await],
        ["ash 2, birch 2, cedar 2", "ash 1, birch 1, cedar 1"]
    );
    assert_eq!(
        [error(&world, "lobby").await, error(&world, "proxy").await],
        ["every present cell lacks free ports"; 2]
    );
    world.store.ports().put_range(&PortRange::new("default", 4000, 4005)).await.unwrap();
    assert_eq!(world.place().await, 1);
}

async fn stores_that_race_never_over_commit_a_cell(on: On) {
    let world = World::new(on).await;
    world.offer("ash", 2_000).await;
    world.lrps.desire_lrp(&lobby(60).memory_mb(100)).await.unwrap();
    let stores = [world.store.clone(), world.site.open(Store::builder()).await.0];
    let place = async |index: u32| stores[index as usize % 2].lrps().place_actual_lrp(&holder(index, "k1@ash")).await;
    let (results, ..) = tokio::join!(join_all((0..30).map(place)), stores[0].place(), stores[1].place());
    assert!(
        results
            .iter()
            .filter_map(|result| result.as_ref().err())
            .all(|error| [NoRoom, Refused].contains(&error.code()))
    );
    assert_eq!(world.spread("lobby").await, "ash 20");
    let free = world.copies("lobby").await.into_iter().find(|copy| copy.cell_id.is_none()).unwrap().index;
    assert_eq!(code(world.lrps.place_actual_lrp(&holder(free, "k1@oak")).await), UnknownCell);
}

async fn a_placed_claim_cannot_be_taken_over_but_must_run_in_time(on: On) {
    let world = World::unclaimed(on).await;
    world.place().await;
    let first = world.record(0).await;
    assert_eq!(code(world.run(0, "rival@birch").await), Refused);
    world.clock.advance(seconds(119));
    world.site.writes_nothing(world.pass()).await;
    world.clock.advance(seconds(1));
    assert_eq!((world.pass().await.rules.claims_expired, world.place().await), (1, 1));
    assert_ne!(world.record(0).await.instance_guid, first.instance_guid);
}

async fn a_lost_cells_copies_are_replaced_once_it_has_had_time_to_return(on: On) {
    let world = World::running(on).await;
    world.disappear("ash").await;
    world.pass().await;
    assert_eq!(world.place().await, 0, "this store has only just opened");
    world.clock.advance(seconds(3));
    world.settle().await;
    assert_eq!(world.spread("lobby").await, "birch 1");
}

async fn a_placed_copy_evacuates_until_it_is_replaced_and_is_listed_until_it_has_stopped(on: On) {
    let world = World::new(on).await;
    world.offer("elm", 100).await;
    world.lrps.desire_lrp(&process("web", 1).memory_mb(100)).await.unwrap();
    world.settle().await;
    let old = world.copies("web").await[0].holder().unwrap();
    world.lrps.evacuate_actual_lrp(&old).await.unwrap();
    world.clock.advance(seconds(3_000));
    world.pass().await;
    world.disappear("elm").await;
    world.pass().await;
    world.offer("elm", 100).await;
    let standing =
        async || -> Vec<_> { world.copies("web").await.into_iter().map(|copy| (copy.state, copy.stopping)).collect() };
    assert_eq!(standing().await, [(ActualState::Unclaimed, false), (ActualState::Running, false)]);

    world.offer("oak", 100).await;
    assert_eq!(world.place().await, 1);
    let new = world.copies("web").await[0].holder().unwrap();
    for _ in 0..2 {
        world.lrps.report_actual_lrp_as_running(&new, &address()).await.unwrap();
        assert_eq!(standing().await, [(ActualState::Running, false), (ActualState::Running, true)]);
    }
    assert_eq!(world.stops().await.len(), 1);
    world.lrps.evacuate_actual_lrp(&new).await.unwrap();
    assert_eq!(standing().await, [(ActualState::Unclaimed, false), (ActualState::Running, false)]);
}

async fn two_gangs_never_each_hold_half(on: On) {
    let world = World::new(on).await;
    join_all(["ash", "birch"].map(|cell| world.offer(cell, 300))).await;
    for guid in ["first", "second"] {
        world.lrps.desire_lrp(&gang(guid, 4)).await.unwrap();
    }
    world.settle().await;
    assert_eq!([world.spread("first").await, world.spread("second").await], ["ash 2, birch 2", ""]);
    assert_eq!(error(&world, "second").await, "the gang needs room for 4 at once, and only 2 of 4 fit");
    let waiting = unit(&world, "second").await;
    assert_eq!((waiting.status, waiting.created, waiting.bound), (Pending, 4, 0));

    // A member that waits out its back-off keeps its place. With no gang waiting, other work gets the rest.
    world.lrps.remove_desired_lrp("second").await.unwrap();
    world.settle().await;
    for _ in 0..3 {
        world.place().await;
        world.lrps.crash_actual_lrp(&world.copies("first").await[0].holder().unwrap(), "exit 1").await.unwrap();
    }
    world.lrps.desire_lrp(&process("small", 3).memory_mb(100)).await.unwrap();
    assert_eq!(world.place().await, 2);

    world.lrps.desire_lrp(&gang("second", 4)).await.unwrap();
    for guid in ["small", "first"] {
        world.lrps.remove_desired_lrp(guid).await.unwrap();
    }
    assert_eq!(world.place().await, 0, "those that are stopping still have their memory");
    world.settle().await;
    assert_eq!((&*world.spread("second").await, unit(&world, "second").await.status), ("ash 2, birch 2", Scheduled));
    assert_eq!((world.site.keys("unit/").await.len(), world.site.keys("member/").await.len()), (1, 4));
}

async fn a_gang_is_healed_one_member_at_a_time(on: On) {
    let world = World::new(on).await;
    join_all(["ash", "birch"].map(|cell| world.offer(cell, 200))).await;
    world.lrps.desire_lrp(&gang("render", 4)).await.unwrap();
    world.settle().await;
    world.clock.advance(seconds(600));
    world.disappear("birch").await;
    world.offer("cedar", 100).await;
    world.settle().await;
    let short = unit(&world, "render").await;
    assert_eq!(
        (short.status, short.shortfall, &*world.spread("render").await),
        (Scheduled, 1, "ash 2, birch 1, cedar 1")
    );

    world.offer("birch", 200).await;
    world.settle().await;
    assert_eq!(unit(&world, "render").await.shortfall, 0);
    world.store.cells().set_taint("cedar", &Taint::new("draining")).await.unwrap();
    let leaving = world.lrps.get_all_actual_lrps(&Query::all().cell_id("cedar")).await.unwrap().items.remove(0);
    world.lrps.evacuate_actual_lrp(&leaving.holder().unwrap()).await.unwrap();
    world.settle().await;
    assert_eq!((unit(&world, "render").await.bound, &*world.spread("render").await), (4, "ash 2, birch 2"));
}

async fn a_timed_out_gang_waits_to_be_changed_or_retried(on: On) {
    let world = World::new(on).await;
    world.units().add_group(&Group::new("mine", "eu", "taken", 1)).await.unwrap();
    for guid in ["changed", "retried", "taken"] {
        world.lrps.desire_lrp(&gang(guid, 2)).await.unwrap();
    }
    world.settle().await;
    world.clock.advance(seconds(61));
    world.pass().await;
    world.offer("ash", 1_000).await;
    world.settle().await;
    assert!(unit(&world, "changed").await.status == Timeout && error(&world, "changed").await.contains("timed out"));
    assert_eq!(error(&world, "taken").await, "another group is named eu/taken");

    world.lrps.desire_lrp(&gang("changed", 2).annotation("again")).await.unwrap();
    world.units().delete_group("eu", "retried").await.unwrap();
    world.settle().await;
    assert_eq!([world.spread("changed").await, world.spread("retried").await], ["ash 2"; 2]);
}

async fn a_large_gang_is_bound_before_any_of_it_is_claimed(on: On) {
    let mut world = World::new(on).await;
    world.offer("ash", 20_000).await;
    world.lrps.desire_lrp(&gang("render", 150)).await.unwrap();
    assert_eq!(world.place().await, 150);
    let kinds = world.kinds().await;
    assert!(
        kinds.iter().rposition(|kind| *kind == "unit_changed")
            < kinds.iter().position(|kind| *kind == "actual_changed")
    );
}

async fn any_mix_of_processes_fits_or_says_why(on: On) {
    let (world, mut random) = (World::new(on).await, fastrand::Rng::with_seed(5));
    let cells = [("ash", 700), ("birch", 400), ("cedar", 250)];
    join_all(cells.map(|(cell, memory_mb)| world.offer(cell, memory_mb))).await;
    for step in 0..25 {
        let (number, size) = (random.u32(..5), random.u32(1..5));
        let lrp = process(&format!("p{number}"), size).memory_mb(50 + 50 * u64::from(number));
        match (random.u8(..4), number % 2) {
            (0, _) => drop(world.lrps.remove_desired_lrp(&lrp.process_guid).await.unwrap()),
            (_, 0) => drop(world.lrps.desire_lrp(&lrp).await.unwrap()),
            _ => drop(world.lrps.desire_lrp(&lrp.instances(3).gang(Gang::new(3, seconds(0)))).await.unwrap()),
        }
        world.settle().await;
        let all = world.lrps.get_all_actual_lrps(&Query::all()).await.unwrap().items;
        let used = |cell: &str| {
            all.iter().filter(|copy| copy.cell_id.as_deref() == Some(cell)).map(|copy| copy.memory_mb).sum::<u64>()
        };
        let room = cells.map(|(cell, memory_mb)| memory_mb.checked_sub(used(cell)).expect("a cell is over-committed"));
        for lrp in world.lrps.get_all_desired_lrps(&Query::all()).await.unwrap().items {
            let waiting: Vec<_> = all
                .iter()
                .filter(|copy| copy.process_guid == lrp.process_guid && copy.state != ActualState::Running)
                .collect();
            let (fit, needed) = (room.iter().map(|room| room / lrp.memory_mb).sum::<u64>(), lrp.gang.map_or(1, |_| 3));
            assert!(waiting.is_empty() || (fit < needed && waiting.len() as u64 >= needed), "step {step}: {waiting:?}");
            assert!(waiting.iter().all(|copy| copy.placement_error.is_some()), "step {step}");
        }
    }
}

async fn the_daemon_places_on_events(on: On) {
    // There is no second pass on the timer.
    let builder = Store::builder().converge(true).place(true).timing(Timing::default().pass_interval(seconds(3_600)));
    let world = World::at(Site::new(on), builder).await;
    let reaches = async |guid: &str, spread: &str| until(spread, async || world.spread(guid).await == spread).await;
    world.lrps.desire_lrp(&lobby(1).memory_mb(100)).await.unwrap();
    until("it fits nowhere", async || world.record(0).await.placement_error.is_some()).await;
    world.offer("birch", 200).await;
    reaches("lobby", "birch 1").await;
    world.lrps.desire_lrp(&gang("render", 2)).await.unwrap();
    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    world.obey().await;
    reaches("render", "birch 2").await;
    assert_eq!(bad_fields(Store::builder().place(true).open_in_memory().await), ["place"]);
}

async fn bad_ways_to_run_are_named(on: On) {
    let world = World::unclaimed(on).await;
    let desire = async |lrp: DesiredLrp| world.lrps.desire_lrp(&lrp).await;
    let fleet = || process("arena", 1).game_server(ServerTemplate::new("eu"));
    for (lrp, fields) in [
        (lobby(1).readiness(Readiness::http("no slash")), &["readiness.http_path", "readiness.port"][..]),
        (lobby(1).gang(Gang::new(2, seconds(1))).buffer(1), &["gang.min_member", "buffer"]),
        (fleet().gang(Gang::new(1, seconds(1))).max_instances(3), &["gang", "max_instances"]),
        (fleet().buffer(1).min_instances(4).max_instances(3), &["min_instances"]),
        (
            fleet().game_server(ServerTemplate::new("a/b").labels([("a", "b c")])),
            &["game_server.namespace", "game_server.labels"],
        ),
    ] {
        assert_eq!(bad_fields(world.site.writes_nothing(desire(lrp)).await), fields);
    }
    assert_eq!(code(desire(lobby(1).game_server(ServerTemplate::new("eu"))).await), Conflict);
    desire(gang("render", 2)).await.unwrap();
    assert_eq!(bad_fields(world.lrps.scale_lrp("render", 1).await), ["instances"]);
}

async fn a_replacement_cannot_have_the_guid_of_the_copy_that_evacuates(on: On) {
    let world = World::unclaimed(on).await;
    let first = crate::support::holder(0, "k1@ash");
    world.lrps.place_actual_lrp(&first).await.unwrap();
    world.run(0, "k1@ash").await.unwrap();
    world.lrps.evacuate_actual_lrp(&first).await.unwrap();
    assert_eq!(
        world.site.writes_nothing(world.run(0, "k1@birch")).await.unwrap_err().code(),
        trimtab::ErrorCode::Refused
    );
}
