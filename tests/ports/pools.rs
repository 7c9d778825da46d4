//! Durable pools: the allocator's worked cases through a store, named ranges, and the ports of claims.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use trimtab::ErrorCode::{
    Corrupt, InvalidRange, InvalidRequest, PortInUse, RangeFull, ShapeMismatch, UnknownCell, UnknownRange,
};
use trimtab::{Allocator, Effect, MinMaxAllocator, PortMapping, PortRange, Query, Result, Store, WatchOptions};

use crate::support::world::{On, World};
use crate::support::{address, bad_fields, code, holder, kinds, lobby, take};

on_both_backends!(
    cases_01_and_02_holders_share_ports_until_the_last_leaves,
    case_03_loose_ports_step_over_used_ones,
    case_04_a_run_may_end_at_the_top_of_the_range,
    case_05_free_ports_with_no_run_are_a_full_range,
    case_06_a_request_that_does_not_fit_holds_nothing,
    case_07_a_repeated_release_frees_nobody_elses_port,
    case_08_ports_outside_the_range_use_none_of_it,
    case_09_a_mismatched_request_makes_no_holder,
    a_durable_pool_answers_as_the_one_in_memory_does,
    bad_input_is_typed_and_holds_nothing,
    a_number_is_held_in_every_pool_of_its_cell,
    ranges_are_listed_with_the_default_and_never_overlap,
    stores_that_race_never_share_a_port_or_overlap_ranges,
    calls_on_one_cell_share_writes_and_lose_no_event,
    a_claim_takes_its_ports_until_its_holder_is_gone,
    a_claim_that_cannot_have_its_ports_changes_nothing,
    a_run_with_no_claim_holds_the_ports_that_it_reports,
    an_unreadable_holding_stops_its_cell_until_it_is_released,
);

impl World {
    async fn take(&self, owner: &str, holder: &str, count: usize, contiguous: bool) -> Result<Vec<u16>> {
        self.store.ports().allocate("ash", "default", owner, holder, count, contiguous).await
    }

    async fn free(&self, owner: &str, holder: &str) {
        self.store.ports().release("ash", "default", owner, holder).await.unwrap();
    }
}

async fn pool(on: On, max: u16, used: &[u16]) -> World {
    let world = World::with_pool(on, max).await;
    world.store.ports().set_used("ash", "default", "others", "o1", used).await.unwrap();
    world
}

async fn cases_01_and_02_holders_share_ports_until_the_last_leaves(on: On) {
    let mut world = pool(on, 4009, &[]).await;
    assert_eq!(world.take("red", "r1", 2, false).await, Ok(vec![4000, 4001]));
    assert_eq!(world.take("red", "r2", 2, false).await, Ok(vec![4000, 4001]));
    assert_eq!(world.take("blue", "b1", 1, false).await, Ok(vec![4002]));
    assert_eq!(world.kinds().await, ["port_holding_created", "port_holding_changed", "port_holding_created"]);
    assert_eq!(world.site.writes_nothing(world.take("red", "r2", 2, false)).await, Ok(vec![4000, 4001]));

    world.free("red", "r1").await;
    assert_eq!(world.take("teal", "t1", 1, false).await, Ok(vec![4003]));
    world.free("red", "r2").await;
    assert_eq!(world.take("gold", "g1", 1, false).await, Ok(vec![4000]));
}

async fn case_03_loose_ports_step_over_used_ones(on: On) {
    assert_eq!(pool(on, 4009, &[4001]).await.take("red", "r1", 3, false).await, Ok(vec![4000, 4002, 4003]));
}

async fn case_04_a_run_may_end_at_the_top_of_the_range(on: On) {
    assert_eq!(pool(on, 4004, &[4001]).await.take("red", "r1", 3, true).await, Ok(vec![4002, 4003, 4004]));
}

async fn case_05_free_ports_with_no_run_are_a_full_range(on: On) {
    let world = pool(on, 4004, &[4001, 4003, 4004]).await;
    let full = world.take("red", "r1", 2, true).await.unwrap_err();
    assert_eq!((full.code(), full.detail()), (RangeFull, "range full"));
    assert_eq!(world.store.ports().get_pool("ash", "default").await.unwrap().free, 2);
}

async fn case_06_a_request_that_does_not_fit_holds_nothing(on: On) {
    let world = pool(on, 4009, &[]).await;
    assert_eq!(code(world.take("red", "r1", 11, false).await), RangeFull);
    assert_eq!(world.take("red", "r1", 10, false).await, Ok((4000..=4009).collect()));
}

async fn case_07_a_repeated_release_frees_nobody_elses_port(on: On) {
    let world = pool(on, 4009, &[]).await;
    world.take("red", "r1", 1, false).await.unwrap();
    world.free("red", "r1").await;
    assert_eq!(world.take("blue", "b1", 1, false).await, Ok(vec![4000]));
    world.free("red", "r1").await;
    assert_eq!(world.take("teal", "t1", 1, false).await, Ok(vec![4001]));
}

async fn case_08_ports_outside_the_range_use_none_of_it(on: On) {
    assert_eq!(pool(on, 4009, &[80, 443]).await.take("red", "r1", 10, false).await, Ok((4000..=4009).collect()));
}

async fn case_09_a_mismatched_request_makes_no_holder(on: On) {
    let world = pool(on, 4009, &[]).await;
    world.take("red", "r1", 2, false).await.unwrap();
    assert_eq!(code(world.take("red", "r9", 3, false).await), ShapeMismatch);
    world.free("red", "r1").await;
    assert_eq!(world.held("ash").await, [0; 0]);
}

async fn a_durable_pool_answers_as_the_one_in_memory_does(on: On) {
    let (world, model) = (pool(on, 4011, &[]).await, MinMaxAllocator::new(4000, 4011).unwrap());
    let (ports, mut random) = (world.store.ports(), fastrand::Rng::with_seed(3));
    for step in 0..400 {
        let (owner, holder) = (format!("o{}", random.u8(..6)), format!("h{}", random.u8(..2)));
        match random.u8(..4) {
            0 => {
                let (count, contiguous) = (random.usize(..5), random.bool());
                let expected = model.allocate(&owner, &holder, count, contiguous);
                assert_eq!(world.take(&owner, &holder, count, contiguous).await, expected, "step {step}");
            }
            1 => {
                let used: Vec<u16> = (0..random.u8(..3)).map(|_| random.u16(3998..4014)).collect();
                let ours = ports.set_used("ash", "default", &owner, &holder, &used).await;
                assert_eq!(ours.map(drop), model.set_used(&owner, &holder, &used), "step {step}");
            }
            _ => {
                world.free(&owner, &holder).await;
                model.release(&owner, &holder, &[]).unwrap();
            }
        }
        assert_eq!(ports.get_pool("ash", "default").await.unwrap().free as usize, model.free(), "step {step}");
    }
}

async fn bad_input_is_typed_and_holds_nothing(on: On) {
    let world = pool(on, 4009, &[]).await;
    let ports = world.store.ports();
    let attempts = async {
        [
            ports.allocate("ash", "default", "red", "r1", 0, false).await.map(drop),
            ports.allocate("ash", "default", "../red", "r1", 1, false).await.map(drop),
            ports.allocate("ash", "default", "red", "", 1, false).await.map(drop),
            ports.set_used("ash", "default", "red", "r1", &[4000, 0]).await.map(drop),
            ports.allocate("ash", "voice", "red", "r1", 1, false).await.map(drop),
            ports.allocate("oak", "default", "red", "r1", 1, false).await.map(drop),
            ports.release("oak", "default", "red", "r1").await,
            ports.put_range(&PortRange::new("voice", 9, 8)).await.map(drop),
            ports.put_range(&PortRange::new("voice", 0, 8)).await.map(drop),
            ports.put_range(&PortRange::new("voice", 3000, 4000)).await.map(drop),
            world.lrps.desire_lrp(&lobby(1).port_range("voice")).await.map(drop),
        ]
    };
    let errors = world.site.writes_nothing(attempts).await.map(Result::unwrap_err);
    assert_eq!(
        errors.each_ref().map(|error| (error.code(), error.fields()[0].field.as_str())),
        [
            (InvalidRequest, "count"),
            (InvalidRequest, "ref_id"),
            (InvalidRequest, "id"),
            (InvalidRequest, "ports"),
            (UnknownRange, "range"),
            (UnknownCell, "cell_id"),
            (UnknownCell, "cell_id"),
            (InvalidRange, "min"),
            (InvalidRange, "min"),
            (InvalidRange, "max"),
            (UnknownRange, "port_range"),
        ]
    );
    let twice = lobby(1).ports([80, 81].map(|port| PortMapping::new(port).host_port(80)));
    assert_eq!(bad_fields(world.lrps.desire_lrp(&twice).await), ["ports[1].host_port"]);
}

async fn a_number_is_held_in_every_pool_of_its_cell(on: On) {
    let world = pool(on, 4009, &[5000]).await;
    let ports = world.store.ports();
    world.take("red", "r1", 10, true).await.unwrap();
    ports.put_range(&PortRange::new("default", 4000, 4004)).await.unwrap();
    ports.put_range(&PortRange::new("voice", 4005, 5001)).await.unwrap();
    assert_eq!(ports.allocate("ash", "voice", "red", "r1", 1, false).await, Ok(vec![4010]));
    assert_eq!(code(ports.set_used("ash", "voice", "blue", "b1", &[5000]).await), PortInUse);
    assert_eq!(ports.allocate("birch", "voice", "red", "r1", 1, false).await, Ok(vec![4005]));

    assert_eq!(ports.delete_range("voice").await, Ok(true));
    world.store.cells().forget("birch").await.unwrap();
    ports.release("birch", "voice", "red", "r1").await.unwrap();
    assert_eq!(ports.list_holdings(&Query::all().cell_id("birch")).await.unwrap().items, []);
    assert_eq!(ports.list_holdings(&Query::all().cell_id("ash")).await.unwrap().items.len(), 3);
}

async fn ranges_are_listed_with_the_default_and_never_overlap(on: On) {
    let mut world = World::new(on).await;
    let (ports, voice) = (world.store.ports(), PortRange::new("voice", 20_000, 21_000));
    assert_eq!(ports.list_ranges(&Query::all()).await.unwrap().items, [PortRange::new("default", 10_000, 20_000)]);
    assert_eq!(code(ports.put_range(&voice).await), InvalidRange);
    assert_eq!(ports.put_range(&PortRange::new("default", 1, 9)).await.unwrap().effect, Effect::Changed);
    assert_eq!(ports.put_range(&voice).await.unwrap().effect, Effect::Created);
    assert_eq!(ports.put_range(&voice).await.unwrap().effect, Effect::Unchanged);
    assert_eq!(code(ports.delete_range("default").await), InvalidRange);

    let first = ports.list_ranges(&Query::all().limit(1)).await.unwrap();
    let second = ports.list_ranges(&Query::all().limit(1).next(first.next.unwrap())).await.unwrap();
    assert_eq!((first.items[0].max, second.items, second.next), (9, vec![voice], None));
    assert_eq!([ports.delete_range("voice").await, ports.delete_range("voice").await], [Ok(true), Ok(false)]);
    assert_eq!(world.kinds().await, ["port_range_created", "port_range_created", "port_range_removed"]);
}

async fn stores_that_race_never_share_a_port_or_overlap_ranges(on: On) {
    let world = pool(on, 4199, &[]).await;
    let all = [world.store.ports(), world.site.open(Store::builder()).await.0.ports()];
    let ask =
        async |n: usize| all[n % 2].allocate("ash", "default", &format!("o{n}"), "h", 2, n.is_multiple_of(3)).await;
    let results = join_all((0..110).map(ask)).await;
    let given: Vec<u16> = results.iter().flatten().flatten().copied().collect();
    assert_eq!((given.len(), BTreeSet::from_iter(&given).len()), (200, 200));
    assert!(results.iter().filter_map(|result| result.as_ref().err()).all(|error| error.code() == RangeFull));

    let define = async |n: usize| all[n % 2].put_range(&PortRange::new(format!("r{n}"), 100 + n as u16, 200)).await;
    assert_eq!(join_all((0..10).map(define)).await.iter().flatten().count(), 1);
}

async fn calls_on_one_cell_share_writes_and_lose_no_event(on: On) {
    let world = pool(on, 4199, &[]).await;
    let mut events = world.store.ports().watch(WatchOptions::new()).await.unwrap();
    let before = world.store.revision().await.unwrap();
    // Each owner is asked for twice, and the second holder cannot share the first one's write.
    let ask = async |n: usize| world.take(&format!("o{}", n / 2), &format!("h{n}"), 1, false).await.unwrap()[0];
    assert_eq!(BTreeSet::from_iter(join_all((0..200).map(ask)).await), (4000..4100).collect());

    let events = take(&mut events, 200).await;
    let created = events.iter().filter(|event| kinds(std::slice::from_ref(event)) == ["port_holding_created"]);
    let revisions: Vec<u64> = created.map(|event| event.cursor.position.revision).collect();
    assert!(revisions.len() == 100 && revisions[0] > before);
    assert!(BTreeSet::from_iter(&revisions).len() < 100, "every call had a write of its own");
}

async fn a_claim_takes_its_ports_until_its_holder_is_gone(on: On) {
    let mut world = World::with_pool(on, 4009).await;
    let wanted = [PortMapping::new(80), PortMapping::new(81).host_port(4000), PortMapping::new(82)];
    world.lrps.desire_lrp(&lobby(1).ports(wanted)).await.unwrap();
    world.events().await;
    let claimed = world.claim(0, "k1@ash").await.unwrap();
    assert_eq!(
        claimed.assigned_ports.iter().map(|port| port.host_port.unwrap()).collect::<Vec<_>>(),
        [4001, 4000, 4002]
    );
    assert_eq!(world.kinds().await, ["actual_changed"]);
    assert_eq!(world.claim(0, "k1@ash").await.unwrap(), claimed);

    world.crash(0, "k1@ash").await.unwrap();
    assert_eq!(world.held("ash").await, [0; 0]);
    world.claim(0, "k2@ash").await.unwrap();
    world.run(0, "k2@ash").await.unwrap();
    world.disappear("ash").await;
    world.pass().await;
    world.claim(0, "k3@birch").await.unwrap();
    assert_eq!([world.held("ash").await, world.held("birch").await], [[4000, 4001, 4002]; 2]);
    world.run(0, "k3@birch").await.unwrap();
    assert_eq!(world.held("ash").await, [0; 0]);

    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    assert_eq!(world.held("birch").await.len(), 3, "it is only stopping");
    world.lrps.remove_actual_lrp_for_index("lobby", 0, "k3").await.unwrap();
    assert_eq!(world.held("birch").await, [0; 0]);
}

async fn a_claim_that_cannot_have_its_ports_changes_nothing(on: On) {
    let world = pool(on, 4001, &[4001]).await;
    world.lrps.desire_lrp(&lobby(2).ports([PortMapping::new(80), PortMapping::new(81).host_port(81)])).await.unwrap();
    world.claim(0, "k1@ash").await.unwrap();
    assert_eq!(code(world.site.writes_nothing(world.claim(1, "k2@ash")).await), PortInUse);
    world.lrps.desire_lrp(&lobby(2).ports([PortMapping::new(80)])).await.unwrap();
    assert_eq!(code(world.site.writes_nothing(world.claim(1, "k2@ash")).await), RangeFull);

    world.store.ports().put_range(&PortRange::new("web", 8000, 8009)).await.unwrap();
    world.lrps.desire_lrp(&lobby(2).ports([PortMapping::new(80)]).port_range("web")).await.unwrap();
    assert_eq!(world.claim(1, "k2@ash").await.unwrap().assigned_ports, [PortMapping::new(80).host_port(8000)]);
}

async fn a_run_with_no_claim_holds_the_ports_that_it_reports(on: On) {
    let world = pool(on, 4009, &[4005]).await;
    world.lrps.desire_lrp(&lobby(1).ports([PortMapping::new(80), PortMapping::new(81)])).await.unwrap();
    world.claim(0, "k1@ash").await.unwrap();
    let report = address().ports([4001, 4005, 4007].map(|port| PortMapping::new(80).host_port(port)));
    let running = world.lrps.report_actual_lrp_as_running(&holder(0, "k2@ash"), &report).await.unwrap();
    assert_eq!(running.assigned_ports, [report.ports[0], report.ports[2]]);
    assert_eq!(world.held("ash").await, [4001, 4005, 4007]);
}

async fn an_unreadable_holding_stops_its_cell_until_it_is_released(on: On) {
    let world = pool(on, 4009, &[4000]).await;
    world.site.set("port-holding/ash/default/others", Some("{")).await;
    world.store.revision().await.unwrap();
    assert_eq!(code(world.take("red", "r1", 1, false).await), Corrupt);
    world.free("others", "o1").await;
    assert_eq!(world.take("red", "r1", 1, false).await, Ok(vec![4000]));
}
