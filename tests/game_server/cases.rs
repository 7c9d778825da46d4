//! Game servers' predicates, and the worked cases on their ports and lives.

use trimtab::ErrorCode::{ContainerNotFound, NoServerAvailable, Refused};
use trimtab::PortPolicy::{Dynamic, LoadBalancer, Passthrough, Static};
use trimtab::WorkloadPhase::{Gone, Pending, Running};
use trimtab::{
    Condition, Constraint, GameServer, HealthCheck, PORT_RANGE_TYPE, PORT_TYPE, PortPolicy, Protocol, Scheduling,
    ServerPort, ServerSpec, ServerState, Timestamp,
};

use crate::support::servers::{doom, host_ports, imaged, met, now, request, server, spec};
use crate::support::world::{On, World};
use crate::support::{code, seconds};

on_both_backends!(
    case_10_each_entry_is_served_by_its_own_policy,
    case_11_a_range_maps_onto_one_block,
    case_12_each_server_is_its_own_owner_on_its_cell,
    case_13_every_readiness_gate_must_be_true,
    case_14_defaults_are_applied_once,
    case_15_a_taint_drains_a_server_when_its_gate_allows,
    case_16_a_vanished_workload_fails_its_server_and_keeps_its_port,
    case_19_a_server_that_never_pings_fails_at_20_seconds,
);

#[test]
fn the_state_predicates_follow_their_table() {
    use ServerState::*;
    for (state, before_running, stopped) in [
        (None, true, false),
        (Some(Starting), true, false),
        (Some(Unknown), true, false),
        (Some(Running), false, false),
        (Some(Exited), false, true),
        (Some(Failed), false, true),
    ] {
        let mut server = GameServer::new("eu", "s1");
        server.status.state = state;
        let answers =
            |s: &GameServer| [s.is_before_running(), s.is_stopped(), s.is_being_deleted(), s.can_in_place_updating()];
        assert_eq!(answers(&server), [before_running, stopped, stopped, before_running], "{state:?}");
        server.deletion_time = Some(now());
        assert_eq!(answers(&server), [before_running, stopped, true, false], "{state:?}");
        assert!(server.is_ready() && !server.is_readiness_exist());
    }
}

#[test]
fn the_gate_predicates_follow_their_table() {
    for (flag, gate, expected) in [
        ("false", None, [true, false, false]),
        ("True", Some(true), [true, true, false]),
        ("true", None, [false, false, true]),
        ("true", Some(true), [false, false, true]),
        ("true", Some(false), [false; 3]),
        ("", Some(false), [false; 3]),
    ] {
        let mut server = server("s1", ServerSpec::new().deletable_gates(gate.map(|_| "empty")));
        server.status.state = Some(ServerState::Running);
        // Of two conditions with one name, the last counts.
        server
            .status
            .conditions
            .extend(gate.into_iter().flat_map(|holds| [!holds, holds]).map(|holds| Condition::new("empty", holds)));
        server.set_in_place_updating_status(flag);
        assert_eq!([server.is_deletable(), server.is_deletable_with_gates(), server.can_in_place_updating()], expected);
        assert_eq!((server.is_deletable_exist(), server.is_in_place_updating()), (gate.is_some(), flag == "true"));
    }
}

#[test]
fn the_helpers_touch_only_what_they_name() {
    let mut server = server("s1", imaged("v1").ports([ServerPort::default()]));
    assert_eq!((server.is_load_balancer_port_exist(), server.port_type()), (false, None));
    server.spec.ports.push(ServerPort::new("voice", Dynamic).container_port_range(1..=2));
    server.spec.ports.push(ServerPort::new("game", Dynamic).container_port(7));
    assert_eq!(server.port_type(), Some(PORT_RANGE_TYPE));
    server.spec.ports.reverse();
    assert_eq!(server.port_type(), Some(PORT_TYPE));

    assert_eq!(server.find_container("server").unwrap().0, 0);
    let missing = server.find_container("sidecar").unwrap_err();
    assert!(missing.code() == ContainerNotFound && missing.detail().contains("sidecar"));

    let mut blank = Constraint::not_in_service_constraint(Timestamp::default());
    blank.effective = None;
    server.spec.constraints = vec![blank.clone(), blank.clone()];
    assert!(!server.is_out_of_service());
    let at = now();
    server.add_not_in_service_constraint(at);
    assert_eq!(server.spec.constraints, [Constraint::not_in_service_constraint(at), blank]);
    assert!(server.is_out_of_service() && !server.is_dynamic_port_allocated());
}

async fn case_10_each_entry_is_served_by_its_own_policy(on: On) {
    let world = World::with_pool(on, 4009).await;
    let mut entries = [
        ServerPort::new("admin", Static).host_port(4000),
        ServerPort::new("web", LoadBalancer).container_port(80),
        ServerPort::new("game", Dynamic).container_port(7777),
    ];
    let placed = world.put("s1", spec("ash").ports(entries.clone())).await;
    assert_eq!(host_ports(&placed), [Some(4000), None, Some(4001)]);
    assert!(placed.is_dynamic_port_allocated());

    entries.reverse();
    assert_eq!(host_ports(&world.put("s2", spec("birch").ports(entries)).await), [Some(4001), None, Some(4000)]);
    let agones = [ServerPort::new("game", Passthrough), ServerPort::new("debug", PortPolicy::None).container_port(9)];
    let placed = world.put("s3", spec("ash").ports(agones)).await;
    assert_eq!((host_ports(&placed), placed.status.ports[0].container_port), (vec![Some(4002), None], Some(4002)));
}

async fn case_11_a_range_maps_onto_one_block(on: On) {
    let world = World::with_pool(on, 4009).await;
    world.store.ports().set_used("ash", "default", "others", "o1", &[4000, 4005]).await.unwrap();
    let blocks = [("game", 9100..=9102), ("voice", 9200..=9201)];
    let blocks = blocks.map(|(name, ports)| ServerPort::new(name, Dynamic).container_port_range(ports));
    let ports = world.put("s1", spec("ash").ports(blocks)).await.status.ports;
    assert_eq!(
        [9099, 9100, 9101, 9102, 9103].map(|port| ports[0].host_port_for(port)),
        [None, Some(4001), Some(4002), Some(4003), None]
    );
    assert_eq!(ports[1].host_ports(), Some(4006..=4007));
}

async fn case_12_each_server_is_its_own_owner_on_its_cell(on: On) {
    let world = World::with_pool(on, 4009).await;
    for (name, cell, port) in [("s1", "ash", 4000), ("s2", "ash", 4001), ("s3", "birch", 4000)] {
        let placed = world.servers().put(&server(name, spec(cell)).label("fleet", "arena")).await.unwrap().record;
        assert_eq!(host_ports(&placed), [Some(port)]);
    }
}

async fn case_13_every_readiness_gate_must_be_true(on: On) {
    let world = World::new(on).await;
    world.start("s1", spec("ash").readiness_gates(["map", "auth"])).await;
    assert!(!world.update("s1", met("map", true)).await.is_ready());
    assert_eq!(code(world.allocate(request("m1")).await), NoServerAvailable);
    assert!(world.update("s1", met("auth", true)).await.is_ready());
    assert_eq!(world.allocate(request("m1")).await.unwrap().name, "s1");
}

async fn case_14_defaults_are_applied_once(on: On) {
    let given = server("s1", ServerSpec::new().ports([ServerPort::default()]));
    let mut twice = given.clone();
    twice.apply_defaults();
    twice.apply_defaults();
    let stored = World::new(on).await.servers().put(&twice).await.unwrap().record;
    for server in [twice, stored] {
        assert_eq!(server.finalizers, [GameServer::FINALIZER]);
        assert_eq!(server.spec.ports, [ServerPort::new("", LoadBalancer).protocol(Protocol::Udp)]);
        assert_eq!(server.spec.scheduling, Some(Scheduling::MostAllocated));
        assert_eq!(server.annotations["trimtab/schema-version"], "1");
    }
}

async fn case_15_a_taint_drains_a_server_when_its_gate_allows(on: On) {
    let mut world = World::new(on).await;
    world.start("s1", spec("ash").deletable_gates(["empty"])).await;
    world.update("s1", met("empty", false)).await;
    world.events().await;
    doom(&world, "ash").await;
    assert_eq!(code(world.allocate(request("m1")).await), NoServerAvailable, "even before it is reconciled");
    assert_eq!(world.store.converge_dry_run().await.unwrap().rules.game_servers, 1);
    assert_eq!(world.pass().await.rules.game_servers, 1);
    assert_eq!(world.kinds().await, ["cell_tainted", "game_server_changed"]);
    assert!(world.server("s1").await.is_out_of_service());
    world.site.writes_nothing(world.pass()).await;
    assert_eq!(world.state("s1").await, "Running");

    world.update("s1", met("empty", true)).await;
    assert_eq!(world.state("s1").await, "Exited drained");
    assert!(world.put("late", spec("ash")).await.is_out_of_service());
}

async fn case_16_a_vanished_workload_fails_its_server_and_keeps_its_port(on: On) {
    let world = World::with_pool(on, 4009).await;
    world.put("s1", spec("ash")).await;
    assert_eq!(world.report("s1", Gone).await.unwrap().status.state, Some(ServerState::Starting), "it was never seen");
    world.report("s1", Running).await.unwrap();
    let failed = world.report("s1", Gone).await.unwrap();
    assert_eq!(world.state("s1").await, "Failed workload_vanished");
    assert_eq!(failed.status.conditions[0].message, "the workload vanished");

    world.site.writes_nothing(world.pass()).await;
    assert_eq!(code(world.report("s1", Pending).await), Refused);
    assert_eq!(world.held("ash").await, [4000]);
    assert_eq!(world.servers().delete("eu", "s1").await, Ok(true));
    assert_eq!((world.held("ash").await, world.site.keys("game-server/").await), (vec![], vec![]));
}

async fn case_19_a_server_that_never_pings_fails_at_20_seconds(on: On) {
    let world = World::new(on).await;
    world.start("s1", spec("ash").health(HealthCheck::default())).await;
    world.allocate(request("m1")).await.unwrap();
    for (wait, state) in [(19, "Running"), (1, "Failed unhealthy")] {
        world.clock.advance(seconds(wait));
        world.pass().await;
        assert_eq!(world.state("s1").await, state);
    }
    assert_eq!(code(world.servers().ping("eu", "s1", None).await), Refused);
}
