//! Updates and drains of fleets, over cells that exist only as records.

use std::collections::VecDeque;

use trimtab::UpdatePhase::{Proving, Reverted, Stalled};
use trimtab::{
    ActualLrp, Allocation, Availability, Condition, DRAINING_TAINT, DesiredLrp, GameServer, PortMapping, Query,
    ServerTemplate, ServerUpdate, Store, Taint, UpdatePolicy,
};

use super::{build, count};
use crate::support::seconds;
use crate::support::servers::request;
use crate::support::world::{On, Site, World};

on_both_backends!(
    the_old_build_keeps_the_buffer_full,
    open_lobbies_are_closed_only_as_new_servers_come,
    a_mark_ends_with_its_cause,
    a_server_on_trial_takes_no_match,
    a_server_whose_gate_is_shut_replaces_nothing,
    a_fleet_with_no_surge_stays_within_its_count,
    a_full_cluster_closes_one_lobby_so_that_it_empties,
    a_fleet_that_is_made_again_has_an_open_server,
    a_server_that_outlived_its_store_is_left_running,
);

fn arena(instances: u32, name: &str) -> DesiredLrp {
    build(instances, name).game_server(ServerTemplate::new("eu"))
}

async fn with(on: On, lrp: DesiredLrp) -> World {
    let world = World::new(on).await;
    world.ship(lrp).await;
    world.settle().await;
    world
}

impl World {
    /// The version of each server that can be joined, in order.
    async fn open_versions(&self) -> Vec<u32> {
        let mut open = Vec::new();
        for record in self.copies("lobby").await {
            let Some(name) = &record.instance_guid else { continue };
            open.extend(self.servers().get("eu", name).await.unwrap().is_candidate().then(|| record.version_number()));
        }
        open.sort_unstable();
        open
    }

    /// Like `outdated update`, for the two annotations that its SDK shows.
    async fn marks(&self, held: &Allocation) -> String {
        let server = self.servers().get("eu", &held.name).await.unwrap();
        assert_eq!(server.is_candidate(), !server.annotations.contains_key(GameServer::DRAINING));
        let outdated = server.annotations.get(GameServer::OUTDATED).map(|_| "outdated");
        Vec::from_iter(outdated.into_iter().chain(server.annotations.get(GameServer::DRAINING).map(String::as_str)))
            .join(" ")
    }

    async fn release(&self, held: &Allocation) {
        self.servers().release_server("eu", &held.name, &held.request_key).await.unwrap();
    }
}

async fn the_old_build_keeps_the_buffer_full(on: On) {
    let world = with(on, arena(0, "a").buffer(2)).await;
    world.ship(arena(0, "broken").buffer(2)).await;
    for round in 0..4 {
        let held = world.allocate(request(&format!("m{round}"))).await.unwrap();
        world.settle().await;
        assert_eq!((world.open_versions().await, world.marks(&held).await), (vec![1; 3], String::new()));
        world.release(&held).await;
        world.clock.advance(seconds(200));
        world.settle().await;
    }
    assert_eq!((world.phase().await, world.desired().await.version), (Some(Stalled), Some(2)));
    let (warnings, metrics) = (world.store.status().await.unwrap().warnings, world.store.metrics().await);
    assert!(
        warnings.iter().any(|warning| warning.contains("lobby is stalled") && warning.ends_with("exit 1")),
        "{warnings:?}"
    );
    for line in [
        r#"fleet_servers{fleet="lobby",state="ready"} 2"#,
        r#"fleet="lobby",state="outdated"} 2"#,
        r#"updates{phase="stalled"} 1"#,
    ] {
        assert!(metrics.contains(line), "{line}");
    }
    world.ship(arena(0, "c").buffer(2).max_instances(3)).await;
    world.settle().await;
    assert_eq!((world.open_versions().await, world.phase().await), (vec![3; 2], None));
    for key in ["x", "y"] {
        world.allocate(request(key)).await.unwrap();
    }
    world.settle().await;
    assert!(world.store.metrics().await.contains(r#"fleet_servers_at_cap{fleet="lobby"} 1"#));
}

async fn open_lobbies_are_closed_only_as_new_servers_come(on: On) {
    for lrp in [|name| arena(4, name), |name| arena(4, name).buffer(4).max_instances(4)] {
        let (world, mut lobbies) = (with(on, lrp("a")).await, Vec::new());
        for number in 0..4 {
            lobbies.push(world.allocate(request(&format!("m{number}"))).await.unwrap());
        }
        world.ship(lrp("b")).await;
        for left in (0..4).rev() {
            while world.step().await {
                assert!(world.open_versions().await.len() >= 4 && world.copies("lobby").await.len() <= 5);
            }
            assert_eq!(world.open_versions().await, [vec![1; left], vec![2; 4 - left]].concat());
            for (position, lobby) in lobbies.clone().iter().enumerate() {
                match &*world.marks(lobby).await {
                    "outdated update" => world.release(&lobbies.remove(position)).await,
                    marks => assert_eq!(marks, "outdated"),
                }
            }
        }
        world.settle().await;
        assert_eq!((world.serving().await, world.phase().await), (vec![2; 4], None));
    }
}

async fn a_mark_ends_with_its_cause(on: On) {
    for lrp in [|name| arena(3, name), |name| arena(0, name).buffer(2)] {
        let world = with(on, lrp("a")).await;
        let (held, cells) = (world.allocate(request("m1")).await.unwrap(), world.store.cells());
        let marks = async || {
            world.settle().await;
            world.marks(&held).await
        };
        world.ship(lrp("b")).await;
        assert_eq!(marks().await, "outdated update");
        world.lrps.undo_lrp("lobby", None).await.unwrap();
        assert_eq!((&*marks().await, world.open_versions().await, world.phase().await), ("", vec![1; 3], None));

        cells.set_taint(&held.cell_id, &Taint::new(DRAINING_TAINT)).await.unwrap();
        while world.step().await {
            assert!(world.open_versions().await.len() >= 2);
        }
        assert_eq!(marks().await, "drain");
        assert_eq!(count(&world.copies("lobby").await, |record| record.cell_id.as_ref() == Some(&held.cell_id)), 1);
        cells.remove_taint(&held.cell_id, DRAINING_TAINT).await.unwrap();
        assert_eq!((&*marks().await, world.open_versions().await), ("", vec![1; 3]));

        world.ship(arena(0, "a")).await;
        assert_eq!(marks().await, "scale");
        world.ship(lrp("a")).await;
        assert_eq!(marks().await, "");
    }
}

async fn a_server_on_trial_takes_no_match(on: On) {
    let policy = UpdatePolicy::default().progress_deadline(seconds(20));
    let world = with(on, arena(2, "a").update(policy)).await;
    world.ship(arena(2, "dies young").update(policy)).await;
    for _ in 0..6 {
        world.settle().await;
        assert_eq!(world.open_versions().await, [1, 1]);
        world.clock.advance(seconds(4));
        for trial in world.copies("lobby").await.iter().filter(|record| record.trial).filter_map(ActualLrp::holder) {
            world.lrps.crash_actual_lrp(&trial, "exit 1").await.unwrap();
        }
    }
    world.settle().await;
    assert_eq!((world.copies("lobby").await.len(), world.phase().await), (2, Some(Reverted)));
}

async fn a_server_whose_gate_is_shut_replaces_nothing(on: On) {
    let gated = |name| arena(1, name).game_server(ServerTemplate::new("eu").readiness_gates(["map"]));
    let world = with(on, gated("a")).await;
    let load_maps = async || {
        for name in world.copies("lobby").await.iter().filter_map(|record| record.instance_guid.as_ref()) {
            world.update(name, ServerUpdate::new().condition(Condition::new("map", true))).await;
        }
        world.settle().await;
    };
    load_maps().await;
    world.ship(gated("b")).await;
    world.settle().await;
    assert_eq!((world.open_versions().await, world.phase().await), (vec![1], Some(Proving)));
    load_maps().await;
    assert_eq!((world.open_versions().await, world.phase().await), (vec![2], None));
}

async fn a_fleet_with_no_surge_stays_within_its_count(on: On) {
    let policy = UpdatePolicy::default().max_surge(0).max_unavailable(2).min_ready(seconds(1));
    let world = with(on, arena(6, "a").update(policy)).await;
    world.ship(arena(6, "b").update(policy)).await;
    let bounds = |records: &[ActualLrp]| {
        assert!(
            count(records, |it| it.is_serving() && !it.trial) >= 4 && count(records, |it| !it.stopping) <= 6,
            "{records:#?}"
        );
    };
    world.spend(6, bounds).await;
    assert_eq!((world.open_versions().await, world.phase().await), (vec![2; 6], None));

    for number in 0..6 {
        world.allocate(request(&format!("m{number}"))).await.unwrap();
    }
    world.ship(arena(6, "c").update(policy)).await;
    world.spend(6, bounds).await;
    assert_eq!(world.open_versions().await, [2; 5]);
}

async fn a_full_cluster_closes_one_lobby_so_that_it_empties(on: On) {
    let fixed = |name| arena(3, name).ports([PortMapping::new(7777).host_port(7777)]);
    let policy = UpdatePolicy::default().min_ready(seconds(1)).progress_deadline(seconds(5));
    let world = with(on, fixed("a").update(policy)).await;
    let held = world.allocate(request("m1")).await.unwrap();
    world.ship(fixed("b").update(policy)).await;
    world.spend(12, |_| ()).await;
    assert_eq!((&*world.marks(&held).await, world.open_versions().await), ("outdated update", vec![2, 2]));
    world.release(&held).await;
    world.spend(2, |_| ()).await;
    assert_eq!((world.open_versions().await, world.phase().await), (vec![2; 3], None));
}

async fn a_fleet_that_is_made_again_has_an_open_server(on: On) {
    let world = with(on, arena(1, "a")).await;
    let held = world.allocate(request("m1")).await.unwrap();
    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    world.ship(arena(1, "a")).await;
    world.settle().await;
    assert_eq!((&*world.marks(&held).await, world.open_versions().await), ("outdated stop", vec![2]));
    world.release(&held).await;
    world.settle().await;
    assert_eq!((world.serving().await, world.phase().await), (vec![2], None));
}

async fn a_server_that_outlived_its_store_is_left_running(on: On) {
    let world = World::new(on).await;
    world.run(0, "k1@ash").await.unwrap();
    world.ship(arena(1, "a")).await;
    world.settle().await;
    assert_eq!((world.serving().await, world.phase().await), (vec![0, 1], None));
    assert!(world.store.status().await.unwrap().warnings.iter().any(|warning| warning.contains("outlived")));
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    world.settle().await;
    assert_eq!(world.serving().await, [1]);
}

/// Two matches at a time, on a fleet that has three servers to spare.
#[tokio::test]
async fn no_mix_of_changes_refuses_an_allocation_or_ends_a_match() {
    for seed in 0..12 {
        let (mut random, world) =
            (fastrand::Rng::with_seed(seed), World::at(Site::in_memory(), Store::builder()).await);
        let policy = UpdatePolicy::default().min_ready(seconds(seed % 3)).progress_deadline(seconds(10));
        let fleet = |name| if seed % 2 == 0 { arena(0, name).buffer(3) } else { arena(5, name) }.update(policy);
        world.ship(fleet("a")).await;
        world.settle().await;
        let (mut matches, cells) = (VecDeque::new(), world.store.cells());
        for round in 0..100 {
            match random.u8(..16) {
                0 | 1 => drop(world.ship(fleet(random.choice(["a", "b", "c", "broken", "hangs"]).unwrap())).await),
                2 => drop(world.lrps.restart_lrp("lobby").await.unwrap()),
                3 => drop(cells.set_taint("ash", &Taint::new(DRAINING_TAINT)).await.unwrap()),
                4 => drop(cells.remove_taint("ash", DRAINING_TAINT).await.unwrap()),
                5..10 if matches.len() < 2 => {
                    matches.push_back(
                        world
                            .allocate(request(&format!("m{round}")))
                            .await
                            .unwrap_or_else(|error| panic!("seed {seed}: {error}")),
                    );
                }
                5..10 => world.release(&matches.pop_front().unwrap()).await,
                _ => world.clock.advance(seconds(1)),
            }
            world.step().await;
            for held in &matches {
                assert!(!world.servers().get("eu", &held.name).await.unwrap().is_being_deleted(), "seed {seed}");
            }
        }
        for held in &matches {
            world.release(held).await;
        }
        let last = world.ship(fleet("last")).await.version.unwrap();
        world.spend(15, |_| ()).await;
        let idle = Query::all().availability(Availability::Idle);
        let ready =
            world.servers().list(&idle).await.unwrap().items.iter().filter(|server| server.is_candidate()).count();
        let wanted = world.desired().await.instances as usize;
        assert_eq!(
            (world.serving().await, ready, world.phase().await),
            (vec![last; wanted], wanted, None),
            "seed {seed}"
        );
    }
}
