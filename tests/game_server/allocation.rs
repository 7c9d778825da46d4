//! Allocating, reserving and releasing game servers.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use trimtab::AllocationOrder::{Distributed, Packed};
use trimtab::Availability::{Allocated, Idle, Reserved};
use trimtab::ErrorCode::{NoServerAvailable, NotFound, Refused, StaleAllocation};
use trimtab::{
    AllocationRequest, Availability, Counter, GameServer, Query, Selector, ServerSelector, ServerUpdate, Store,
    TO_BE_DELETED_TAINT, Taint, WorkloadPhase,
};

use crate::support::servers::{phase, request, server, spec, start, start_all};
use crate::support::world::{On, World};
use crate::support::{bad_fields, code, seconds};

on_both_backends!(
    case_17_five_candidates_serve_five_of_eight_requests,
    case_18_a_repeated_key_gets_the_first_reply,
    the_first_selector_with_a_candidate_wins,
    counters_bound_a_match_and_release_undoes_them,
    a_reservation_keeps_a_server_until_it_ends,
    a_burst_is_packed_or_distributed_as_single_calls_would_be,
    a_write_that_the_mirror_shows_is_not_steered_round,
    the_choice_is_that_of_a_full_scan,
    a_deleted_server_takes_its_many_allocations_with_it,
    bad_requests_name_their_fields,
);

fn labels(text: &str) -> ServerSelector {
    text.parse::<Selector>().unwrap().into()
}

/// Servers `s0000` and on, dealt round these cells.
fn dealt<'a>(count: usize, cells: &'a [impl AsRef<str>]) -> impl Iterator<Item = GameServer> + 'a {
    (0..count).map(|n| server(&format!("s{n:04}"), spec(cells[n % cells.len()].as_ref())).label("fleet", "arena"))
}

async fn case_17_five_candidates_serve_five_of_eight_requests(on: On) {
    let world = World::new(on).await;
    start_all(&world.servers(), dealt(5, &["ash", "birch"])).await;
    let results = join_all((0..8).map(|n| world.allocate(request(&format!("m{n}"))))).await;
    assert_eq!(BTreeSet::from_iter(results.iter().flatten().map(|held| &held.name)).len(), 5);
    let refusals: Vec<_> = results.into_iter().filter_map(Result::err).map(|error| error.code()).collect();
    assert_eq!(refusals, [NoServerAvailable; 3]);
}

async fn case_18_a_repeated_key_gets_the_first_reply(on: On) {
    let mut world = World::new(on).await;
    let servers = world.servers();
    start_all(&servers, dealt(2, &["ash"])).await;
    world.events().await;
    let (first, second) = tokio::join!(world.allocate(request("m-41")), world.allocate(request("m-41")));
    let first = first.unwrap();
    assert_eq!(second.unwrap(), first);
    assert_eq!(world.site.writes_nothing(world.allocate(request("m-41"))).await.unwrap(), first);
    assert_eq!((&*first.name, &*first.cell_id, &*first.address), ("s0000", "ash", "10.0.0.7"));
    assert_eq!(first.ports, world.server("s0000").await.status.ports);
    assert_eq!(servers.list(&Query::all().availability(Allocated)).await.unwrap().items.len(), 1);
    assert_eq!(servers.get_allocation("eu", "m-41").await.unwrap(), first);
    assert_eq!(world.kinds().await, ["game_server_changed", "allocation_created"]);

    for (name, key) in [("s0000", "m-42"), ("s0001", "m-41"), ("nobody", "m-41")] {
        assert_eq!(code(servers.release_server("eu", name, key).await), StaleAllocation);
    }
    servers.release_server("eu", "s0000", "m-41").await.unwrap();
    assert_eq!(world.kinds().await, ["game_server_changed", "allocation_removed"]);
    assert_eq!(code(servers.release_server("eu", "s0000", "m-41").await), StaleAllocation);
    let keyless = [AllocationRequest::new("eu"), AllocationRequest::new("eu")].map(|request| world.allocate(request));
    assert_eq!(BTreeSet::from_iter(join_all(keyless).await.into_iter().map(|held| held.unwrap().name)).len(), 2);
}

async fn the_first_selector_with_a_candidate_wins(on: On) {
    let world = World::new(on).await;
    for (name, version) in [("a", "1"), ("b", "2")] {
        start(&world.servers(), &server(name, spec("ash")).label("version", version)).await;
    }
    start(&world.servers(), &GameServer::new("us", "c").spec(spec("ash")).label("version", "3")).await;
    let ask = |key| {
        request(key).selector(labels("version=3")).selector(labels("version in (2,4)")).selector(labels("version"))
    };
    assert_eq!(world.allocate(ask("m1")).await.unwrap().name, "b");
    assert_eq!(world.allocate(ask("m2")).await.unwrap().name, "a");
    assert_eq!(code(world.allocate(ask("m3")).await), NoServerAvailable);

    // A store whose mirror is behind must not pass over a selector, or overlook a taint.
    let (behind, faulty) = world.site.open(Store::builder()).await;
    world.servers().release_server("eu", "a", "m2").await.unwrap();
    behind.revision().await.unwrap();
    faulty.set_deaf(true);
    world.servers().release_server("eu", "b", "m1").await.unwrap();
    let behind = behind.game_servers();
    assert_eq!(
        tokio::join!(async { behind.allocate_server(&ask("m4")).await }, faulty.hear_soon()).0.unwrap().name,
        "b"
    );
    behind.get("eu", "a").await.unwrap();
    faulty.set_deaf(true);
    world.store.cells().set_taint("ash", &Taint::new(TO_BE_DELETED_TAINT)).await.unwrap();
    assert_eq!(
        code(tokio::join!(async { behind.allocate_server(&request("m5")).await }, faulty.hear_soon()).0),
        NoServerAvailable
    );
}

async fn counters_bound_a_match_and_release_undoes_them(on: On) {
    let world = World::new(on).await;
    let servers = world.servers();
    world.start("plain", spec("ash")).await;
    for name in ["s1", "s2"] {
        world.start(name, spec("ash").counter("players", Counter::new(0, 8))).await;
    }
    let join = async |key: &str, players: i64| {
        let request = request(key).selector(labels("").availability(Allocated)).selector(labels("")).label("last", key);
        world.allocate(request.counter("players", players)).await.map(|held| held.name)
    };
    assert_eq!(code(world.site.writes_nothing(join("m0", 9)).await), NoServerAvailable);
    assert_eq!(code(join("m0", -1).await), NoServerAvailable);
    for (key, players, name) in [("m1", 5, "s1"), ("m2", 3, "s1"), ("m3", 1, "s2")] {
        assert_eq!(join(key, players).await.unwrap(), name);
    }
    let standing = async || world.server("s1").await.status;
    servers.release_server("eu", "s1", "m1").await.unwrap();
    assert_eq!((standing().await.availability, standing().await.counters["players"].count), (Allocated, 3));
    world.update("s1", ServerUpdate::new().count("players", 2)).await;
    servers.release_server("eu", "s1", "m2").await.unwrap();
    assert_eq!((standing().await.availability, standing().await.counters["players"].count), (Idle, 0));
    assert_eq!(world.server("s1").await.labels["last"], "m2");

    let crowd = join_all((0..20).map(async |n| join(&format!("p{n}"), 1).await)).await;
    assert_eq!(crowd.iter().flatten().count(), 15);
}

async fn a_reservation_keeps_a_server_until_it_ends(on: On) {
    let world = World::new(on).await;
    let servers = world.servers();
    world.start("s1", spec("ash")).await;
    for (time, wait, availability) in [(30, 29, Reserved), (30, 30, Idle), (0, 86_400, Reserved)] {
        servers.reserve("eu", "s1", seconds(time)).await.unwrap();
        assert_eq!(code(world.allocate(request("m1")).await), NoServerAvailable);
        world.clock.advance(seconds(wait));
        world.pass().await;
        assert_eq!(world.server("s1").await.status.availability, availability);
    }
    assert_eq!(servers.unreserve("eu", "s1").await.unwrap().status.availability, Idle);
    servers.reserve("eu", "s1", seconds(30)).await.unwrap();
    world.allocate(request("m1").selector(labels("").availability(Reserved).name("s1"))).await.unwrap();
    world.clock.advance(seconds(60));
    world.site.writes_nothing(world.pass()).await;
    assert_eq!(code(servers.reserve("eu", "s1", seconds(1)).await), Refused);
    assert_eq!(code(servers.reserve("eu", "s2", seconds(1)).await), NotFound);
}

async fn a_burst_is_packed_or_distributed_as_single_calls_would_be(on: On) {
    for (order, expected) in [(Packed, &[20, 10][..]), (Distributed, &[10; 3])] {
        let world = World::new(on).await;
        start_all(&world.servers(), dealt(60, &["ash", "birch", "cedar"])).await;
        // An allocation waits only a second for a mirror that is behind, and then chooses from what it has.
        world.store.revision().await.unwrap();
        let mut by_cell: BTreeMap<String, usize> = BTreeMap::new();
        for held in join_all((0..30).map(|n| world.allocate(request(&format!("m{n}")).order(order)))).await {
            *by_cell.entry(held.unwrap().cell_id).or_default() += 1;
        }
        assert_eq!(by_cell.into_values().collect::<Vec<_>>(), expected, "{order}");
    }
}

/// One update of the mirror ends many flights here, and the calls that it wakes race those endings.
async fn a_write_that_the_mirror_shows_is_not_steered_round(on: On) {
    for _ in 0..5 {
        let world = World::new(on).await;
        let (servers, all) = (world.servers(), Vec::from_iter(dealt(120, &["ash"])));
        join_all(all.iter().map(|server| servers.put(server))).await;
        world.store.revision().await.unwrap();
        world.faulty.set_deaf(true);
        for server in all.iter().rev() {
            servers.report_workload("eu", &server.name, &phase(WorkloadPhase::Running)).await.unwrap();
        }
        world.faulty.set_deaf(false);
        world.store.revision().await.unwrap();
        assert_eq!(world.allocate(request("m")).await.unwrap().name, all[0].name);
    }
}

/// The order as documented, over every server.
fn scan(all: &[GameServer], request: &AllocationRequest) -> Option<String> {
    let count = |cell: &Option<String>, availability: Availability, counts: fn(&GameServer) -> bool| {
        let here =
            all.iter().filter(|other| other.status.cell_id == *cell && other.status.availability == availability);
        here.filter(|other| counts(other)).count()
    };
    let ServerSelector { labels, availability, .. } = &request.selectors[0];
    let candidates = all.iter().filter(|server| {
        server.is_candidate()
            && server.status.availability == *availability
            && labels.matches(&server.labels)
            && server.status.counters["players"].after(request.counters["players"]).is_some()
    });
    let best = candidates.min_by_key(|server| {
        let allocated = count(&server.status.cell_id, Allocated, |other| !other.is_being_deleted());
        let idle = count(&server.status.cell_id, Idle, GameServer::is_candidate);
        let packed = request.order == Packed;
        (packed.then_some(Reverse((allocated, idle))), allocated, &server.name)
    });
    best.map(|server| server.name.clone())
}

async fn the_choice_is_that_of_a_full_scan(on: On) {
    let world = World::new(on).await;
    let (servers, mut random) = (world.servers(), fastrand::Rng::with_seed(17));
    let cells: Vec<String> = (0..14).map(|n| format!("c{n}")).collect();
    join_all(cells.iter().map(|cell| world.appear(cell))).await;
    let mut draw = |n: usize| {
        let spec = spec(&cells[random.usize(..cells.len())]).counter("players", Counter::new(0, 3));
        server(&format!("s{n:02}"), spec)
            .label("fleet", random.u8(..3).to_string())
            .label("map", random.u8(..9).to_string())
    };
    start_all(&servers, (0..80).map(&mut draw)).await;

    let selectors = ["", "fleet=0", "fleet=1,map=2", "map in (1,5),fleet in (0,2)", "fleet!=0,map=3", "!map", "map=7"];
    let mut held = Vec::new();
    for step in 0..500 {
        let all = servers.list(&Query::all()).await.unwrap().items;
        let some = &all[random.usize(..all.len())].name;
        match random.u8(..20) {
            0 => drop(world.report(some, WorkloadPhase::Failed).await),
            1 => drop(world.update(some, ServerUpdate::new().label("map", random.bool().then_some("7"))).await),
            2 => drop(servers.reserve("eu", some, Duration::ZERO).await),
            3..9 if !held.is_empty() => {
                let (name, key): (String, String) = held.swap_remove(random.usize(..held.len()));
                servers.release_server("eu", &name, &key).await.unwrap();
            }
            _ => {
                let selector = labels(selectors[random.usize(..selectors.len())])
                    .availability([Idle, Idle, Allocated][random.usize(..3)]);
                let request = request(&format!("m{step}")).selector(selector).counter("players", random.i64(0..3));
                let request = request.order([Packed, Distributed][random.usize(..2)]);
                let taken = servers.allocate_server(&request).await.ok();
                assert_eq!(
                    taken.as_ref().map(|taken| taken.name.clone()),
                    scan(&all, &request),
                    "step {step}: {request:?}"
                );
                held.extend(taken.map(|taken| (taken.name, taken.request_key)));
            }
        }
    }
    assert!(held.len() > 20);
}

async fn a_deleted_server_takes_its_many_allocations_with_it(on: On) {
    let world = World::new(on).await;
    world.start("s1", spec("ash")).await;
    for n in 0..150 {
        world
            .allocate(request(&format!("p{n}")).selector(labels("").availability(Allocated)).selector(labels("")))
            .await
            .unwrap();
    }
    world.report("s1", WorkloadPhase::Succeeded).await.unwrap();
    world.servers().delete("eu", "s1").await.unwrap();
    world.pass().await;
    assert_eq!([world.site.keys("allocation/").await, world.site.keys("game-server/").await], [[""; 0]; 2]);
}

async fn bad_requests_name_their_fields(on: On) {
    let world = World::new(on).await;
    world.start("s1", spec("ash")).await;
    let bad = request("m/1").selector(labels("").availability(Reserved)).label("a b", "").annotation("trimtab/x", "");
    let fields = bad_fields(world.site.writes_nothing(world.allocate(bad)).await);
    assert_eq!(fields, ["selectors[0].name", "labels", "request_key", "annotations"]);
}

/// A world, two more stores on its etcd, and this many ready servers on 40 cells.
async fn three_stores(count: usize) -> (World, Vec<Store>) {
    let world = World::new(On::Etcd).await;
    let cells: Vec<String> = (0..40).map(|n| format!("c{n}")).collect();
    join_all(cells.iter().map(|cell| world.appear(cell))).await;
    start_all(&world.servers(), dealt(count, &cells)).await;
    let mut stores = vec![world.store.clone()];
    for _ in 0..2 {
        stores.push(world.site.open(Store::builder()).await.0);
    }
    (world, stores)
}

#[tokio::test]
async fn three_stores_and_50_callers_give_4000_distinct_allocations() {
    let ((world, stores), next) = (three_stores(4_000).await, AtomicUsize::new(0));
    let caller = async |number: usize| {
        let (servers, mut taken) = (stores[number % 3].game_servers(), Vec::new());
        while let key @ ..4_000 = next.fetch_add(1, Ordering::Relaxed) {
            taken.push(
                servers.allocate_server(&request(&format!("m{key}")).selector(labels("fleet=arena"))).await.unwrap(),
            );
        }
        taken
    };
    let all = join_all((0..50).map(caller)).await.concat();
    assert_eq!(BTreeSet::from_iter(all.iter().map(|held| &held.name)).len(), 4_000);
    assert_eq!(BTreeSet::from_iter(all.iter().map(|held| (&held.cell_id, held.ports[0].host_port))).len(), 4_000);
    assert_eq!(world.store.status().await.unwrap().game_servers_allocated, 4_000);
    assert_eq!(code(world.allocate(request("one-more")).await), NoServerAvailable);
}

#[tokio::test]
async fn one_key_sent_to_two_stores_at_once_takes_one_server() {
    let (world, stores) = three_stores(100).await;
    let [a, b] = [1, 2].map(|n| stores[n].game_servers());
    // With the orders apart, the two choose different servers, and only the key's own record stands between them.
    for (key, order) in (0..100).zip([Packed, Distributed].into_iter().cycle()) {
        let (ours, theirs) = (request(&format!("m{key}")), request(&format!("m{key}")).order(order));
        let (first, second) = tokio::join!(a.allocate_server(&ours), b.allocate_server(&theirs));
        assert_eq!(first.unwrap(), second.unwrap());
        assert_eq!(world.store.status().await.unwrap().game_servers_allocated, key + 1);
    }
}

#[tokio::test]
async fn a_lost_reply_takes_one_server() {
    let (world, _) = three_stores(2).await;
    world.faulty.lose_next_reply();
    world.allocate(AllocationRequest::new("eu")).await.unwrap();
    assert_eq!(world.store.status().await.unwrap().game_servers_allocated, 1);
}
