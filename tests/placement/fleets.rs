//! Fleets, over cells that exist only as records.

use futures_util::future::join_all;
use trimtab::ErrorCode::{Conflict, NoServerAvailable, Refused};
use trimtab::{
    ActualLrp, Allocation, Condition, DesiredLrp, Effect, Evacuation, GameServer, PortMapping, Precondition, Query,
    ScaledBy, ServerTemplate, ServerUpdate, StopRequest, Store, Timing, WorkloadPhase, json,
};

use crate::support::servers::request;
use crate::support::world::{On, Site, World};
use crate::support::{code, lobby, seconds, until};

on_both_backends!(
    each_holder_is_one_game_server,
    a_buffer_owns_the_count_within_its_bounds,
    scaling_down_picks_the_least_useful_and_drains_matches,
    a_changed_template_replaces_a_few_at_a_time_and_spares_a_match,
    a_full_cluster_gives_up_one_old_server_at_a_time,
    only_a_forced_stop_ends_a_match,
    a_gate_protects_as_a_match_does,
    a_server_ends_with_its_record_however_that_goes,
    a_match_on_a_lost_cell_keeps_its_record_and_ports,
    servers_that_go_missing_in_an_outage_get_time_to_return,
    no_server_is_both_allocated_and_stopped,
    the_daemon_refills_a_buffer_on_events,
);

fn arena(instances: u32) -> DesiredLrp {
    lobby(instances).ports([PortMapping::new(7777)]).game_server(ServerTemplate::new("eu"))
}

fn version(lrp: DesiredLrp, version: u32) -> DesiredLrp {
    lrp.action(json!({"version": version}))
}

async fn with(on: On, lrp: DesiredLrp) -> World {
    let world = World::new(on).await;
    world.desire(lrp).await;
    world
}

impl World {
    async fn desire(&self, lrp: DesiredLrp) {
        self.lrps.desire_lrp(&lrp).await.unwrap();
        self.settle().await;
    }

    async fn live(&self) -> Vec<GameServer> {
        self.servers()
            .list(&Query::all())
            .await
            .unwrap()
            .items
            .into_iter()
            .filter(|server| !server.is_being_deleted())
            .collect()
    }

    /// Like `Allocated draining, Idle`.
    async fn fleet(&self) -> String {
        let word = |server: &GameServer| {
            let mark = if server.is_before_running() {
                " unknown"
            } else if server.is_out_of_service() {
                " draining"
            } else {
                ""
            };
            format!("{}{mark}", server.status.availability)
        };
        let mut words: Vec<String> = self.live().await.iter().map(word).collect();
        words.sort();
        words.join(", ")
    }

    async fn copy_of(&self, held: &Allocation) -> ActualLrp {
        self.copies("lobby").await.into_iter().find(|copy| copy.instance_guid.as_ref() == Some(&held.name)).unwrap()
    }

    async fn end_match(&self, held: &Allocation) {
        self.servers().release_server("eu", &held.name, &held.request_key).await.unwrap();
        self.settle().await;
    }
}

async fn each_holder_is_one_game_server(on: On) {
    let world = World::new(on).await;
    world.lrps.desire_lrp(&arena(1)).await.unwrap();
    world.pass().await;
    assert_eq!(code(world.run(0, "k1@ash").await), Refused);
    let port = world.claim(0, "k1@ash").await.unwrap().assigned_ports[0].host_port;
    assert_eq!(
        (world.state("k1").await, code(world.report("k1", WorkloadPhase::Running).await)),
        ("Starting".into(), Refused)
    );
    world.run(0, "k1@ash").await.unwrap();
    let held =
        world.allocate(request("m1").selector("fleet=lobby".parse::<trimtab::Selector>().unwrap())).await.unwrap();
    assert_eq!(
        (&*held.name, &*held.address, &*held.ports[0].name, held.ports[0].host_port),
        ("k1", "10.0.0.7", "default", port)
    );
    world.clock.advance(seconds(600));
    world.site.writes_nothing(world.pass()).await;

    world.lrps.crash_actual_lrp(&world.record(0).await.holder().unwrap(), "unhealthy: no pings").await.unwrap();
    assert_eq!((world.state("k1").await, world.held("ash").await), ("Failed unhealthy".into(), vec![]));
    world.claim(0, "k2@ash").await.unwrap();
    world.run(0, "k2@ash").await.unwrap();
    world.lrps.remove_actual_lrp_for_index("lobby", 0, "k2").await.unwrap();
    assert_eq!(world.state("k2").await, "Exited");
    world.clock.advance(seconds(30));
    world.settle().await;
    assert_eq!((world.site.keys("game-server/").await.len(), world.site.keys("allocation/").await.len()), (1, 0));
    assert_eq!(world.record(0).await.crash_count, 0);

    world.servers().delete("eu", &world.live().await[0].name).await.unwrap();
    world.settle().await;
    assert_eq!((&*world.fleet().await, world.site.keys("game-server/").await.len()), ("Idle", 1));
}

async fn a_buffer_owns_the_count_within_its_bounds(on: On) {
    let buffered = arena(0).buffer(2).min_instances(3).max_instances(4);
    let world = with(on, buffered.clone()).await;
    let mut matches = Vec::new();
    for count in [3, 3, 4, 4] {
        let stored = world.lrps.get_desired_lrp("lobby").await.unwrap();
        assert_eq!(
            (stored.instances, stored.scaled_by, world.live().await.len()),
            (count, Some(ScaledBy::Buffer), count as usize)
        );
        matches.push(world.allocate(request(&format!("m{}", matches.len()))).await.unwrap());
        world.settle().await;
    }
    assert_eq!(code(world.allocate(request("one-more")).await), NoServerAvailable);
    assert_eq!(world.lrps.desire_lrp(&buffered).await.unwrap().effect, Effect::Unchanged);
    assert_eq!(code(world.lrps.scale_lrp("lobby", 9).await), Conflict);
    for held in &matches[1..] {
        world.end_match(held).await;
    }
    assert_eq!(world.fleet().await, "Allocated, Idle, Idle");
    let owned = Precondition::Tag(world.lrps.get_desired_lrp("lobby").await.unwrap().tag.unwrap());
    assert_eq!(code(world.lrps.scale_lrp_if("lobby", 9, owned).await), Conflict);
    world.desire(arena(1)).await;
    assert_eq!(code(world.lrps.scale_lrp_if("lobby", 9, owned).await), Conflict, "the version is gone with the buffer");
    assert_eq!(world.fleet().await, "Allocated");
}

async fn scaling_down_picks_the_least_useful_and_drains_matches(on: On) {
    let world = with(on, arena(4)).await;
    let held = world.allocate(request("m1")).await.unwrap();
    world.servers().reserve("eu", &world.live().await[3].name, seconds(60)).await.unwrap();
    let before = world.live().await;
    world.lrps.scale_lrp("lobby", 6).await.unwrap();
    world.pass().await;
    world.place().await;
    world.lrps.scale_lrp("lobby", 4).await.unwrap();
    world.settle().await;
    assert_eq!(world.live().await, before, "those that were not running yet went first");

    world.desire(arena(2)).await;
    assert_eq!(world.fleet().await, "Allocated, Reserved");
    assert_eq!(world.copies("lobby").await.iter().map(|copy| copy.index).collect::<Vec<_>>(), [0, 3]);
    world.desire(arena(0)).await;
    assert_eq!(world.fleet().await, "Allocated draining, Reserved draining");
    world.clock.advance(seconds(60));
    world.end_match(&held).await;
    assert_eq!(world.copies("lobby").await, []);
}

async fn a_changed_template_replaces_a_few_at_a_time_and_spares_a_match(on: On) {
    let world = with(on, arena(8)).await;
    let held = world.allocate(request("m1")).await.unwrap();
    let before = world.live().await;
    world.desire(arena(8).annotation("no part of the template")).await;
    assert_eq!(world.live().await, before);

    let new = world.lrps.desire_lrp(&version(arena(8), 2)).await.unwrap().record.template_id;
    while world.step().await {
        assert!((8..=10).contains(&world.live().await.len()), "{}", world.fleet().await);
    }
    let old = async || {
        world
            .copies("lobby")
            .await
            .into_iter()
            .filter(|copy| copy.template_id != new)
            .filter_map(|copy| copy.instance_guid)
    };
    assert!(old().await.eq([held.name.clone()]) && world.fleet().await.starts_with("Allocated draining, Idle"));
    world.end_match(&held).await;
    assert_eq!((old().await.count(), world.live().await.len()), (0, 8));
}

async fn a_full_cluster_gives_up_one_old_server_at_a_time(on: On) {
    let world = World::new(on).await;
    world.offer("ash", 400).await;
    world.desire(arena(4).memory_mb(100)).await;
    world.desire(version(arena(4).memory_mb(100), 2)).await;
    let new = world.lrps.get_desired_lrp("lobby").await.unwrap().template_id;
    assert_eq!(world.copies("lobby").await.iter().map(|copy| copy.template_id).collect::<Vec<_>>(), [new; 4]);

    world.desire(arena(4).memory_mb(9_000)).await;
    assert_eq!(world.fleet().await, ["Idle"; 4].join(", "), "a template that fits nowhere costs nothing");
}

async fn a_server_ends_with_its_record_however_that_goes(on: On) {
    let world = with(on, arena(3)).await;
    let held = world.allocate(request("m1")).await.unwrap();
    let (busy, mut idle) = (world.copy_of(&held).await, world.copies("lobby").await);
    idle.retain(|copy| copy.index != busy.index);
    let key = |copy: &ActualLrp| format!("actual/lobby/{:010}", copy.index);
    let state = async |copy: &ActualLrp| world.state(copy.instance_guid.as_ref().unwrap()).await;

    world.site.set(&key(&idle[0]), None).await;
    world.site.set(&key(&idle[1]), Some("damaged")).await;
    world.site.set(&key(&busy), Some("damaged")).await;
    world.pass().await;
    assert_eq!([state(&idle[0]).await, state(&idle[1]).await], ["Failed workload_vanished", "Running"]);
    let refusal = world.allocate(request("m2")).await.unwrap_err();
    assert!(refusal.detail().contains("1 with an instance whose record is unreadable"), "{refusal}");
    world.lrps.retire_actual_lrp("lobby", idle[1].index).await.unwrap();
    assert_eq!(state(&idle[1]).await, "Failed workload_vanished");

    assert_eq!(code(world.site.writes_nothing(world.lrps.retire_actual_lrp("lobby", busy.index)).await), Refused);
    world.servers().release_server("eu", &held.name, &held.request_key).await.unwrap();
    world.lrps.retire_actual_lrp("lobby", busy.index).await.unwrap();
    assert_eq!(code(world.allocate(request("m2")).await), NoServerAvailable);
}

async fn only_a_forced_stop_ends_a_match(on: On) {
    let world = with(on, arena(4)).await;
    let matches = join_all(["m1", "m2", "m3"].map(async |key| world.allocate(request(key)).await.unwrap())).await;
    let copies = join_all(matches.iter().map(|held| world.copy_of(held))).await;
    world.lrps.retire_actual_lrp("lobby", copies[0].index).await.unwrap();
    assert_eq!(world.lrps.evacuate_actual_lrp(&copies[1].holder().unwrap()).await, Ok(Evacuation::Keep));
    world.clock.advance(seconds(86_400));
    world.settle().await;
    assert_eq!(world.fleet().await, "Allocated, Allocated draining, Allocated draining, Idle");

    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    world.settle().await;
    assert_eq!(world.fleet().await, ["Allocated draining"; 3].join(", "));
    world.lrps.request_stop_lrp_instance(&StopRequest::new("lobby", copies[0].index, &matches[0].name)).await.unwrap();
    world.end_match(&matches[1]).await;
    world.desire(arena(2)).await;
    assert_eq!(world.fleet().await, "Allocated draining, Idle");
}

async fn a_gate_protects_as_a_match_does(on: On) {
    let gated = |instances| arena(instances).game_server(ServerTemplate::new("eu").deletable_gates(["empty"]));
    let world = with(on, gated(1)).await;
    world.desire(gated(0)).await;
    assert_eq!(world.fleet().await, "Idle draining");
    world.update(&world.live().await[0].name, ServerUpdate::new().condition(Condition::new("empty", true))).await;
    world.settle().await;
    assert_eq!(world.copies("lobby").await, []);

    world.desire(gated(1)).await;
    world.site.set("actual/lobby/0000000000", Some("damaged")).await;
    assert_eq!(code(world.lrps.retire_actual_lrp("lobby", 0).await), Refused);
    assert_eq!(world.live().await.len(), 1);
}

async fn a_match_on_a_lost_cell_keeps_its_record_and_ports(on: On) {
    let world = with(on, arena(6)).await;
    let held = world.allocate(request("m1")).await.unwrap();
    world.disappear(&held.cell_id).await;
    world.pass().await;
    assert_eq!(world.held(&held.cell_id).await.len(), 2, "the free one stays until it is made up for");
    world.settle().await;
    assert_eq!(world.fleet().await, format!("Allocated unknown, {}", ["Idle"; 6].join(", ")));
    assert_eq!(world.held(&held.cell_id).await, [held.ports[0].host_port.unwrap()]);

    world.appear(&held.cell_id).await;
    world.settle().await;
    assert_eq!(world.fleet().await, format!("Allocated, {}", ["Idle"; 5].join(", ")));
    world.disappear(&held.cell_id).await;
    world.settle().await;
    world.clock.advance(seconds(3_600));
    world.settle().await;
    assert_eq!((world.fleet().await, world.held(&held.cell_id).await), (["Idle"; 6].join(", "), vec![]));
}

async fn servers_that_go_missing_in_an_outage_get_time_to_return(on: On) {
    let world = with(on, arena(6)).await;
    world.clock.advance(seconds(60));
    let restarted = world.site.open(Store::builder().clock(world.clock.clone())).await.0;
    world.disappear("ash").await;
    world.pass().await;
    assert_eq!(restarted.place().await.unwrap(), 0);
    world.appear("ash").await;
    assert_eq!(restarted.place().await.unwrap(), 0, "they are back, though no pass has seen that yet");
    world.disappear("ash").await;
    world.lrps.scale_lrp("lobby", 7).await.unwrap();
    world.pass().await;
    assert_eq!(restarted.place().await.unwrap(), 1, "growth does not wait");
    world.clock.advance(seconds(3));
    assert_eq!(restarted.place().await.unwrap(), 2);
}

async fn no_server_is_both_allocated_and_stopped(on: On) {
    let world = with(on, arena(40)).await;
    let matchmaker = world.site.open(Store::builder()).await.0.game_servers();
    world.lrps.scale_lrp("lobby", 0).await.unwrap();
    let allocate = async {
        let mut matches = Vec::new();
        while let Ok(held) = matchmaker.allocate_server(&request(&format!("m{}", matches.len()))).await {
            matches.push(held);
        }
        matches
    };
    let (matches, _) = tokio::join!(allocate, world.pass());
    world.settle().await;
    assert_eq!(world.fleet().await, vec!["Allocated draining"; matches.len()].join(", "));
}

async fn the_daemon_refills_a_buffer_on_events(on: On) {
    let builder = Store::builder().converge(true).place(true).timing(Timing::default().pass_interval(seconds(3_600)));
    let world = World::at(Site::new(on), builder).await;
    let reaches = async |fleet: &str| until(fleet, async || !world.obey().await && world.fleet().await == fleet).await;
    world.lrps.desire_lrp(&arena(0).buffer(1)).await.unwrap();
    reaches("Idle").await;
    let held = world.allocate(request("m1")).await.unwrap();
    reaches("Allocated, Idle").await;
    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    reaches("Allocated draining").await;
    world.servers().release_server("eu", &held.name, "m1").await.unwrap();
    until("it is gone", async || !world.obey().await && world.copies("lobby").await.is_empty()).await;
    world.clock.advance(seconds(30));
    until("ended servers are deleted", async || world.site.keys("game-server/").await.is_empty()).await;
}
