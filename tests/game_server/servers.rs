//! Game servers: health, ports and the reconciler.

use trimtab::ErrorCode::{
    AlreadyExists, Conflict, ContainerNotFound, NoServerAvailable, NoSpace, NotFound, Refused, UnknownCell,
    UnknownRange,
};
use trimtab::PortPolicy::{Dynamic, Passthrough, Static};
use trimtab::WorkloadPhase::{Failed, Gone, Pending, Running, Succeeded, Unknown};
use trimtab::{
    Availability, CellRegistration, Container, ContainerRestart, Counter, Effect, GameServer, HealthCheck, Ingress,
    PortMapping, Precondition, Query, Scheduling, ServerPort, ServerSpec, ServerState, ServerUpdate, Store,
    TO_BE_DELETED_TAINT, Taint, WorkloadReport,
};
use trimtab_engine::backend::Fault;

use crate::support::servers::{doom, host_ports, imaged, met, phase, request, server, spec, start};
use crate::support::world::{On, Site, World};
use crate::support::{address, bad_fields, code, holder, lobby, seconds, until};

on_both_backends!(
    a_ping_resets_the_count_and_is_no_event,
    silence_from_before_a_restart_fails_nobody,
    a_match_that_is_cut_off_becomes_unknown_and_not_unhealthy,
    a_full_database_fails_nobody_for_silence,
    a_store_that_is_behind_does_not_say_that_there_is_no_room,
    a_server_that_only_a_later_release_can_read_keeps_its_ports,
    each_phase_gives_its_state,
    a_server_waits_for_room_and_takes_all_its_ports_or_none,
    the_cell_is_chosen_as_the_scheduling_says,
    servers_that_share_ports_get_the_same_numbers_on_different_cells,
    a_runtime_places_a_server_that_needs_no_host_port,
    ports_are_freed_only_when_the_workload_is_gone,
    a_taint_spares_a_match_and_lifting_it_keeps_other_constraints,
    an_update_in_place_waits_for_the_gate_and_keeps_a_drain,
    a_lost_cell_makes_its_servers_unknown_until_it_returns_or_the_limit_passes,
    applying_again_keeps_what_the_store_and_matches_wrote,
    bad_servers_and_updates_name_their_fields_and_write_nothing,
    the_daemon_acts_on_cells_and_deadlines_by_itself,
);

async fn a_ping_resets_the_count_and_is_no_event(on: On) {
    let mut world = World::new(on).await;
    world.start("s1", spec("ash").health(HealthCheck::default())).await;
    world.events().await;
    world.clock.advance(seconds(19));
    world.servers().ping("eu", "s1", None).await.unwrap();
    assert_eq!(world.kinds().await, [""; 0]);
    for (wait, state) in [(14, "Running"), (1, "Failed unhealthy")] {
        world.clock.advance(seconds(wait));
        world.pass().await;
        assert_eq!(world.state("s1").await, state);
    }
    world.report("s1", Gone).await.unwrap();
    world.servers().delete("eu", "s1").await.unwrap();
    assert_eq!(world.site.keys("ping/").await, [""; 0]);
}

async fn silence_from_before_a_restart_fails_nobody(on: On) {
    let world = World::new(on).await;
    world.start("s1", spec("ash").health(HealthCheck::default())).await;
    world.clock.advance(seconds(600));
    let (restarted, _) = world.site.open(Store::builder().clock(world.clock.clone())).await;
    for (wait, state) in [(14, "Running"), (1, "Failed unhealthy")] {
        world.clock.advance(seconds(wait));
        restarted.converge().await.unwrap();
        assert_eq!(world.state("s1").await, state);
    }
}

async fn a_match_that_is_cut_off_becomes_unknown_and_not_unhealthy(on: On) {
    let world = World::new(on).await;
    for cell in ["ash", "birch"] {
        world.store.cells().heartbeat(&CellRegistration::new(cell, "linux").ttl(seconds(50))).await.unwrap();
        world.start(cell, spec(cell).health(HealthCheck::default())).await;
        world.allocate(request(cell)).await.unwrap();
        world.servers().ping("eu", cell, None).await.unwrap();
    }
    world.clock.advance(seconds(56));
    world.site.writes_nothing(world.pass()).await;
    world.disappear("ash").await;
    world.clock.advance(seconds(1));
    world.pass().await;
    assert_eq!([world.state("ash").await, world.state("birch").await], ["Unknown cell_lost", "Failed unhealthy"]);
    assert_eq!(code(world.servers().ping("eu", "ash", Some(7.into())).await), NotFound);
}

async fn a_full_database_fails_nobody_for_silence(on: On) {
    let world = World::new(on).await;
    world.start("s1", spec("ash").health(HealthCheck::default())).await;
    world.store.revision().await.unwrap();
    world.faulty.fail_next_commit(Fault::NoSpace);
    assert_eq!(code(world.servers().ping("eu", "s1", None).await), NoSpace);
    world.clock.advance(seconds(600));
    world.site.writes_nothing(world.pass()).await;
    world.appear("oak").await;
    world.store.revision().await.unwrap();
    for (wait, state) in [(14, "Running"), (1, "Failed unhealthy")] {
        world.clock.advance(seconds(wait));
        world.pass().await;
        assert_eq!(world.state("s1").await, state);
    }
}

async fn a_store_that_is_behind_does_not_say_that_there_is_no_room(on: On) {
    let world = World::with_pool(on, 4000).await;
    let ports = world.store.ports();
    for cell in ["ash", "birch"] {
        ports.set_used(cell, "default", "others", "o1", &[4000]).await.unwrap();
    }
    let (behind, faulty) = world.site.open(Store::builder()).await;
    faulty.set_deaf(true);
    for cell in ["ash", "birch"] {
        ports.release(cell, "default", "others", "o1").await.unwrap();
    }
    let report = address().ports([PortMapping::new(80).host_port(4000)]);
    let (placed, adopted, ()) = tokio::join!(
        async { behind.game_servers().put(&server("s1", spec("ash"))).await.unwrap().record },
        async { behind.lrps().report_actual_lrp_as_running(&holder(0, "k1@birch"), &report).await.unwrap() },
        faulty.hear_soon(),
    );
    assert_eq!((host_ports(&placed), adopted.assigned_ports), (vec![Some(4000)], report.ports));
}

async fn a_server_that_only_a_later_release_can_read_keeps_its_ports(on: On) {
    let world = World::with_pool(on, 4009).await;
    world.start("s1", spec("ash").ports([ServerPort::new("game", Passthrough).container_port_range(1..=2)])).await;
    world.lrps.desire_lrp(&lobby(1).ports([PortMapping::new(80)])).await.unwrap();
    world.claim(0, "k1@ash").await.unwrap();
    for (key, word) in [("game-server/eu/s1", "Running"), ("actual/lobby/0000000000", "claimed")] {
        let stored = String::from_utf8(world.site.get(key).await.unwrap().bytes).unwrap();
        world.site.set(key, Some(&stored.replace(word, "Paused"))).await;
    }
    assert_eq!(world.pass().await.unreadable.len(), 2);
    assert_eq!(host_ports(&world.put("s2", spec("ash")).await), [Some(4003)]);
}

async fn each_phase_gives_its_state(on: On) {
    let world = World::new(on).await;
    let ended = phase(Running).server_ended(true);
    for (number, (report, policy, state)) in [
        (phase(Pending), ContainerRestart::Never, "Starting"),
        (phase(Failed), ContainerRestart::Never, "Failed"),
        (phase(Succeeded), ContainerRestart::Never, "Exited"),
        (phase(Unknown), ContainerRestart::Never, "Unknown"),
        (ended.clone(), ContainerRestart::Never, "Exited"),
        (ended, ContainerRestart::Always, "Running"),
    ]
    .into_iter()
    .enumerate()
    {
        let name = format!("s{number}");
        assert_eq!(
            world.put(&name, spec("ash").restart_policy(policy)).await.status.state,
            Some(ServerState::Starting)
        );
        world.servers().report_workload("eu", &name, &report).await.unwrap();
        world.site.writes_nothing(world.servers().report_workload("eu", &name, &report)).await.unwrap();
        assert_eq!(world.state(&name).await, state);
    }
    world.site.writes_nothing(world.pass()).await;
    let exited = world.servers().list(&Query::all().state(ServerState::Exited)).await.unwrap();
    assert_eq!(exited.items.iter().map(|server| &server.name).collect::<Vec<_>>(), ["s2", "s4"]);

    world.store.cells().forget("ash").await.unwrap();
    world.pass().await;
    assert_eq!([world.state("s2").await, world.state("s5").await], ["Exited", "Failed cell_gone"]);
}

async fn a_server_waits_for_room_and_takes_all_its_ports_or_none(on: On) {
    let world = World::with_pool(on, 4001).await;
    world.put("s1", spec("ash")).await;
    let two = spec("ash").ports(["a", "b"].map(|name| ServerPort::new(name, Passthrough)));
    let waiting = world.put("s2", two).await.status;
    assert_eq!((waiting.state, waiting.waiting.as_deref(), waiting.workload), (None, Some("range full"), None));
    let clash = world.put("s3", spec("ash").ports([ServerPort::new("a", Static).host_port(4000)])).await;
    assert_eq!(clash.status.waiting.as_deref(), Some("port 4000 has another owner"));
    assert_eq!((world.held("ash").await, code(world.report("s2", Pending).await)), (vec![4000], Refused));
    world.site.writes_nothing(world.pass()).await;

    for name in ["s1", "s3"] {
        world.servers().delete("eu", name).await.unwrap();
    }
    world.pass().await;
    assert_eq!(host_ports(&world.server("s2").await), [Some(4000), Some(4001)]);
}

async fn the_cell_is_chosen_as_the_scheduling_says(on: On) {
    let world = World::with_pool(on, 4001).await;
    world.store.cells().set_taint("ash", &Taint::new("repairs")).await.unwrap();
    world.put("first", spec("cedar")).await;
    let mut cells = Vec::new();
    for scheduling in [Scheduling::LeastAllocated, Scheduling::MostAllocated, Scheduling::MostAllocated] {
        let mut anywhere = spec("").scheduling(scheduling);
        anywhere.cell_id = None;
        cells.push(world.put(&format!("s{}", cells.len()), anywhere).await.status.cell_id.unwrap());
    }
    assert_eq!(cells, ["birch", "birch", "cedar"]);
}

async fn servers_that_share_ports_get_the_same_numbers_on_different_cells(on: On) {
    let world = World::with_pool(on, 4009).await;
    world.put("other", spec("birch")).await;
    let mut shared = spec("").shared_ports("arena");
    shared.cell_id = None;
    let all = ["s1", "s2", "s3", "s4"];
    let mut placed = futures_util::future::join_all(all.map(|name| world.put(name, shared.clone()))).await;
    placed.sort_by_key(|server| server.status.cell_id.clone());
    assert_eq!(placed[0].status.waiting.as_deref(), Some("port 4001 has another owner"));
    assert_eq!(placed[1..].iter().map(host_ports).collect::<Vec<_>>(), [[Some(4001)]; 3]);
    let wider = shared.ports([ServerPort::new("game", Dynamic).container_port_range(1..=2)]);
    assert!(world.put("wider", wider).await.status.waiting.unwrap().contains("other entries"));

    for name in all {
        world.servers().delete("eu", name).await.unwrap();
    }
    assert_eq!(world.site.keys("shared-ports/").await, [""; 0]);
}

async fn a_runtime_places_a_server_that_needs_no_host_port(on: On) {
    let world = World::new(on).await;
    let servers = world.servers();
    let balanced =
        ServerSpec::new().ports([ServerPort::default().container_port(7777)]).health(HealthCheck::disabled());
    let uid = world.put("s1", balanced).await.uid;
    let report = async |report: WorkloadReport| servers.report_workload("eu", "s1", &report).await;
    assert_eq!(bad_fields(report(phase(Running)).await), ["cell_id"]);
    assert_eq!(bad_fields(report(WorkloadReport::new(Running).cell_id("ash")).await), ["address"]);
    assert_eq!(code(report(phase(Running).cell_id("oak")).await), UnknownCell);
    assert_eq!(code(report(phase(Running).cell_id("ash").uid(trimtab::Epoch::from(7))).await), NotFound);
    report(phase(Running).cell_id("ash").uid(uid)).await.unwrap();
    assert_eq!(code(report(phase(Running).cell_id("birch")).await), Refused);

    world.update("s1", ServerUpdate::new().ingress([Ingress::new("lb.example")])).await;
    let held = world.allocate(request("m1")).await.unwrap();
    assert_eq!((&*held.cell_id, &*held.address, held.ingress), ("ash", "10.0.0.7", vec![Ingress::new("lb.example")]));
    assert_eq!(world.start("s2", spec("ash")).await.status.ingress, [Ingress::new("10.0.0.7")]);
}

async fn ports_are_freed_only_when_the_workload_is_gone(on: On) {
    let mut world = World::with_pool(on, 4009).await;
    let servers = world.servers();
    start(&servers, &server("s1", spec("ash")).finalizer("billing")).await;
    world.allocate(request("m1")).await.unwrap();
    servers.delete("eu", "s1").await.unwrap();
    world.site.writes_nothing(async { (world.pass().await, servers.delete("eu", "s1").await.unwrap()) }).await;
    assert_eq!(world.held("ash").await, [4000]);
    assert_eq!(code(servers.put(&server("s1", spec("ash"))).await), Refused);

    world.events().await;
    assert_eq!(world.report("s1", Gone).await.unwrap().finalizers, ["billing"]);
    assert_eq!(world.kinds().await, ["game_server_changed", "allocation_removed"]);
    assert_eq!(host_ports(&world.put("s2", spec("ash")).await), [Some(4000)]);
    world.update("s1", ServerUpdate::new().remove_finalizer("billing")).await;
    assert_eq!((code(servers.get("eu", "s1").await), world.held("ash").await), (NotFound, vec![4000]));

    world.site.set("game-server/eu/s2", Some("{")).await;
    assert_eq!(world.pass().await.unreadable.len(), 1);
    assert_eq!([servers.delete("eu", "s2").await, servers.delete("eu", "s2").await], [Ok(true), Ok(false)]);
}

async fn a_taint_spares_a_match_and_lifting_it_keeps_other_constraints(on: On) {
    let world = World::new(on).await;
    for (name, key) in [("s1", "m1"), ("s2", "m2"), ("s3", "m3")] {
        world.start(name, spec("ash")).await;
        world.allocate(request(key)).await.unwrap();
    }
    let drained = world.update("s2", ServerUpdate::new().out_of_service(true)).await;
    doom(&world, "ash").await;
    assert_eq!(world.pass().await.rules.game_servers, 2);
    assert_eq!(world.state("s3").await, "Running");
    world.servers().release_server("eu", "s3", "m3").await.unwrap();
    assert_eq!(world.state("s3").await, "Exited drained");

    world.store.cells().remove_taint("ash", TO_BE_DELETED_TAINT).await.unwrap();
    world.pass().await;
    assert_eq!((world.server("s1").await.spec.constraints, world.server("s2").await), (vec![], drained));
}

async fn an_update_in_place_waits_for_the_gate_and_keeps_a_drain(on: On) {
    let world = World::new(on).await;
    let image = |server: &GameServer| server.status.workload.clone().unwrap().image.unwrap();
    let gated = |image: &str| imaged(image).deletable_gates(["empty"]);
    let ports = world.start("s1", gated("v1")).await.status.ports;
    world.allocate(request("m1")).await.unwrap();
    assert!(!world.put("s1", gated("v2")).await.is_in_place_updating(), "updates skip a match");
    world.servers().release_server("eu", "s1", "m1").await.unwrap();
    let waiting = world.server("s1").await;
    assert!(waiting.is_in_place_updating() && waiting.is_out_of_service() && image(&waiting) == "v1");
    assert!(world.put("s1", gated("v1")).await.is_candidate(), "changing it back calls the update off");

    world.put("s1", gated("v2")).await;
    let swapped = world.update("s1", met("empty", true).out_of_service(true)).await;
    assert_eq!((image(&swapped), &swapped.status.ports, &swapped.status.conditions), ("v2".into(), &ports, &vec![]));
    assert!(!swapped.is_in_place_updating() && swapped.spec.constraints.len() == 1 && swapped.is_out_of_service());
    for (runs, state) in [("v1", "Starting"), ("v2", "Running")] {
        world.servers().report_workload("eu", "s1", &phase(Running).image(runs)).await.unwrap();
        assert_eq!(world.state("s1").await, state);
    }
}

async fn a_lost_cell_makes_its_servers_unknown_until_it_returns_or_the_limit_passes(on: On) {
    let world = World::with_pool(on, 4009).await;
    for name in ["s1", "s2", "s3", "s4"] {
        world.start(name, imaged("v1").health(HealthCheck::default())).await;
    }
    for key in ["m1", "m2"] {
        world.allocate(request(key)).await.unwrap();
    }
    world.disappear("ash").await;
    assert_eq!(code(world.allocate(request("m3")).await), NoServerAvailable);
    world.pass().await;
    world.clock.advance(seconds(3_000));
    world.site.writes_nothing(world.pass()).await;
    assert_eq!(world.state("s1").await, "Unknown cell_lost");
    world.appear("ash").await;
    world.pass().await;
    assert_eq!(world.state("s1").await, "Running");

    world.disappear("ash").await;
    world.pass().await;
    let outdated = world.put("s4", imaged("v2")).await;
    assert_eq!(outdated.status.workload.unwrap().image.unwrap(), "v1", "it may be hosting a match out of sight");
    for name in ["s1", "s2", "s3"] {
        world.servers().delete("eu", name).await.unwrap();
    }
    assert_eq!(world.held("ash").await, [4000, 4001, 4003]);
    world.servers().release_server("eu", "s2", "m2").await.unwrap();
    for (wait, held, state) in [(3_599, &[4000, 4003][..], "Unknown cell_lost"), (1, &[4003], "Failed cell_lost")] {
        world.clock.advance(seconds(wait));
        world.pass().await;
        assert_eq!((&*world.held("ash").await, &*world.state("s4").await), (held, state));
    }
}

async fn applying_again_keeps_what_the_store_and_matches_wrote(on: On) {
    let world = World::new(on).await;
    let servers = world.servers();
    let given =
        server("s1", spec("ash").counter("players", Counter::new(0, 8))).label("fleet", "arena").label("beta", "1");
    let first = start(&servers, &given).await;
    world.allocate(request("m1").label("match", "m1").annotation("map", "dunes").counter("players", 5)).await.unwrap();
    doom(&world, "ash").await;
    world.pass().await;
    let stored = world.server("s1").await;
    for same in [&given, &stored, &first] {
        assert_eq!(world.site.writes_nothing(servers.put(same)).await.unwrap().effect, Effect::Unchanged);
    }
    assert_eq!(code(servers.put_if(&given, Precondition::Absent).await), AlreadyExists);
    assert_eq!(code(servers.put_if(&first, Precondition::Tag(first.tag.unwrap())).await), Conflict);
    for spec in
        [spec("birch"), given.spec.clone().ports([]), imaged("v1"), spec("ash").counter("players", Counter::new(0, 4))]
    {
        assert_eq!(code(servers.put(&server("s1", spec)).await), Conflict);
    }

    let mut edited = stored.spec(spec("ash").counter("players", Counter::new(0, 16)));
    edited.labels = [("fleet".into(), "duel".into())].into();
    let after = servers.put_if(&edited, Precondition::Tag(edited.tag.unwrap())).await.unwrap().record;
    assert_eq!(after.labels, [("fleet".into(), "duel".into()), ("match".into(), "m1".into())].into());
    assert_eq!(
        (after.status.counters["players"], after.status.availability),
        (Counter::new(5, 16), Availability::Allocated)
    );
}

async fn bad_servers_and_updates_name_their_fields_and_write_nothing(on: On) {
    let world = World::new(on).await;
    let servers = world.servers();
    world.start("s1", spec("ash").counter("players", Counter::new(0, 8))).await;
    #[allow(clippy::reversed_empty_ranges, reason = "that is the fault")]
    let ports = [
        ServerPort::new("a", Static),
        ServerPort::new("a", Dynamic).host_port(5),
        ServerPort::new("c", Passthrough).container_port_range(9..=8),
        ServerPort::new("d", Static).host_port_range(1..=3).container_port(1),
        ServerPort::new("e", Static).host_port(3),
    ];
    let bad = server("a/b", spec("ash").ports(ports).counter("rooms", Counter::new(2, 1))).label("fleet", "a b");
    let attempts = async {
        assert_eq!(
            bad_fields(servers.put(&bad).await),
            [
                "name",
                "labels",
                "spec.ports[0].host_port",
                "spec.ports[1].host_port",
                "spec.ports[1].container_port",
                "spec.ports[2].container_port_range.min",
                "spec.ports[3].host_port_range",
                "spec.ports[1].name",
                "spec.ports[4].host_port",
                "spec.counters.rooms.count",
            ]
        );
        let put = async |spec: ServerSpec| code(servers.put(&server("s2", spec)).await);
        assert_eq!(put(spec("oak")).await, UnknownCell);
        assert_eq!(put(spec("ash").ports([ServerPort::new("a", Passthrough).range("voice")])).await, UnknownRange);
        assert_eq!(put(spec("ash").containers([Container::new("game", "v1")])).await, ContainerNotFound);

        let update = async |update: ServerUpdate| servers.update("eu", "s1", &update.label("fine", "1")).await;
        let ours = ServerUpdate::new()
            .annotation("trimtab/dynamic-port-allocated", None)
            .remove_finalizer(GameServer::FINALIZER);
        assert_eq!(bad_fields(update(ours).await), ["annotations", "remove_finalizers"]);
        assert_eq!(bad_fields(update(ServerUpdate::new().count("rooms", 1)).await), ["counters.rooms"]);
        assert_eq!(code(update(ServerUpdate::new().count("players", 9)).await), Conflict);
        assert_eq!(bad_fields(servers.list(&Query::all().state("claimed").domain("eu")).await), ["domain", "state"]);
    };
    world.site.writes_nothing(attempts).await;
}

async fn the_daemon_acts_on_cells_and_deadlines_by_itself(on: On) {
    // Only triggers and deadlines can do this: there is no second full pass.
    let timing = trimtab::Timing::default().pass_interval(seconds(3_600));
    let world = World::at(Site::new(on), Store::builder().converge(true).timing(timing)).await;
    let reaches = async |name: &str, state: &str| until(state, async || world.state(name).await == state).await;
    let fixed = |cell: &str| spec(cell).ports([ServerPort::new("game", Static).host_port(7000)]);
    for cell in ["ash", "birch", "cedar"] {
        world.start(cell, fixed(cell)).await;
    }
    doom(&world, "ash").await;
    reaches("ash", "Exited drained").await;
    world.disappear("birch").await;
    reaches("birch", "Unknown cell_lost").await;
    world.store.cells().forget("birch").await.unwrap();
    reaches("birch", "Failed cell_gone").await;

    world.put("next", fixed("cedar").health(HealthCheck::default())).await;
    world.report("cedar", Succeeded).await.unwrap();
    world.servers().delete("eu", "cedar").await.unwrap();
    reaches("next", "Starting").await;
    world.report("next", Running).await.unwrap();
    world.servers().reserve("eu", "next", seconds(10)).await.unwrap();
    world.clock.advance(seconds(10));
    until("it is Idle", async || world.server("next").await.status.availability == Availability::Idle).await;
    world.clock.advance(seconds(10));
    reaches("next", "Failed unhealthy").await;
    until("only this test subscribes", async || world.store.status().await.unwrap().subscribers == 1).await;
}
