//! Gangs that wait for room, keep it, and give it up.

use trimtab::{DesiredLrp, Gang, SchedulingStatus, UnitKey};

use crate::support::world::{On, World};
use crate::support::{process, seconds};

on_both_backends!(
    a_gang_below_its_minimum_gives_way_only_with_requeue,
    a_gang_keeps_the_room_of_a_member_that_is_replaced,
    room_is_saved_for_a_gang_that_could_fit,
    a_gang_that_can_never_fit_says_how_many_do_and_holds_nobody_up,
);

fn gang(guid: &str, size: u32, memory_mb: u64) -> DesiredLrp {
    process(guid, size).memory_mb(memory_mb).gang(Gang::new(size, seconds(60)))
}

async fn offering(on: On, memory_mb: [u64; 3]) -> World {
    let world = World::new(on).await;
    for (cell, memory_mb) in ["ash", "birch", "cedar"].into_iter().zip(memory_mb) {
        world.offer(cell, memory_mb).await;
    }
    world
}

impl World {
    async fn submit(&self, lrp: DesiredLrp) {
        self.lrps.desire_lrp(&lrp).await.unwrap();
        self.after(1).await;
    }

    async fn after(&self, time: u64) {
        self.settle().await;
        self.clock.advance(seconds(time));
        self.settle().await;
    }

    async fn why_not(&self, guid: &str) -> String {
        self.copies(guid).await.into_iter().find_map(|record| record.placement_error).unwrap()
    }
}

async fn a_gang_below_its_minimum_gives_way_only_with_requeue(on: On) {
    for requeue in [false, true] {
        let world = offering(on, [400, 400, 0]).await;
        for guid in ["first", "second"] {
            world.submit(gang(guid, 4, 100).gang(Gang::new(4, seconds(60)).requeue(requeue))).await;
        }
        let uid = async || world.store.units().get_group("eu", "second").await.unwrap().uid;
        let before = uid().await;
        world.disappear("birch").await;
        world.submit(process("other", 1).memory_mb(100)).await;
        world.after(58).await;
        assert_eq!([world.spread("first").await, world.spread("second").await], ["ash 2, birch 2"; 2]);
        world.after(1).await;
        if !requeue {
            assert_eq!((&*world.spread("second").await, uid().await), ("ash 2, birch 2", before));
            continue;
        }
        let spreads = async || [world.spread("first").await, world.spread("second").await, world.spread("other").await];
        assert_eq!(spreads().await, ["ash 4", "", ""]);
        assert_ne!(uid().await, before);
        world.after(61).await;
        let status = world.store.units().get_unit_scheduling_status(&UnitKey::group("eu", "second")).await;
        assert_eq!(status, Ok(SchedulingStatus::Pending), "it queues again after each time-out");
        world.offer("birch", 400).await;
        world.settle().await;
        assert_eq!(spreads().await, ["ash 4", "birch 4", ""]);
    }
}

async fn a_gang_keeps_the_room_of_a_member_that_is_replaced(on: On) {
    let world = offering(on, [200, 0, 0]).await;
    world.submit(gang("render", 2, 100)).await;
    world.submit(process("other", 1).memory_mb(100)).await;
    world.lrps.retire_actual_lrp("render", 0).await.unwrap();
    world.obey().await;
    assert_eq!(world.place().await, 0, "the index has not been filled again yet");
    for _ in 0..3 {
        world.settle().await;
        world.lrps.crash_actual_lrp(&world.copies("render").await[1].holder().unwrap(), "exit 1").await.unwrap();
    }
    world.after(30).await;
    assert_eq!([world.spread("render").await, world.spread("other").await], ["ash 2", ""]);
}

async fn room_is_saved_for_a_gang_that_could_fit(on: On) {
    let world = offering(on, [400, 400, 100]).await;
    let small = |number: u32| process(&format!("small-{number}"), 1).memory_mb(100);
    for number in 0..9 {
        world.submit(small(number)).await;
    }
    world.submit(gang("render", 2, 300)).await;
    world.lrps.retire_actual_lrp("small-8", 0).await.unwrap();
    world.settle().await;
    assert_ne!(world.spread("small-8").await, "", "what was there before is still replaced");
    for number in 0..9 {
        world.lrps.remove_desired_lrp(&format!("small-{number}")).await.unwrap();
        world.submit(small(100 + number)).await;
        if number == 4 {
            assert!(world.why_not("small-104").await.contains("saved for a gang that has waited longer"));
        }
    }
    assert_eq!(world.spread("render").await, "ash 1, birch 1");
}

async fn a_gang_that_can_never_fit_says_how_many_do_and_holds_nobody_up(on: On) {
    let world = offering(on, [2_048; 3]).await;
    world.submit(gang("render", 4, 1_500)).await;
    assert_eq!(world.why_not("render").await, "the gang needs room for 4 at once, and only 3 of 4 fit");
    world.submit(process("other", 3).memory_mb(2_000)).await;
    assert_eq!(world.spread("other").await, "ash 1, birch 1, cedar 1");
}
