//! Lists, bounds, priorities and actions; joining shared servers; and what a refusal says.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use trimtab::AllocationOrder::{Distributed, Packed};
use trimtab::Availability::{Allocated, Idle};
use trimtab::*;

use crate::support::servers::{met, request, server, spec, start, start_all};
use crate::support::world::{On, World};
use crate::support::{bad_fields, code, kinds, lobby};

on_both_backends!(
    a_list_is_live_state_like_a_counter,
    bounds_include_their_ends_and_need_their_counter_or_list,
    actions_are_clamped_and_never_rule_a_server_out,
    the_choice_by_bounds_and_priorities_is_that_of_a_full_scan,
    priorities_find_the_best_servers_on_the_busiest_few_of_many_cells,
    keyless_requests_share_one_key,
    coalesced_joins_lose_no_allocation_and_no_annotation,
    a_refusal_counts_the_servers_that_each_condition_ruled_out,
    a_refusal_names_a_fleet_at_its_cap_and_a_match_that_drains,
);

fn any() -> ServerSelector {
    ServerSelector::default()
}

fn within() -> TallyBounds {
    TallyBounds::default()
}

fn seats(capacity: u64) -> ServerSpec {
    spec("ash").list("players", ValueList::new(capacity))
}

/// Joins a match that has a seat, or else opens one.
fn join(key: &str) -> AllocationRequest {
    let seated = TallyActions::default().list("players", ListAction::default().add([key]));
    let with_seat = any().availability(Allocated).list("players", within().min_available(1));
    request(key).selector(with_seat).selector(any()).actions(seated)
}

async fn a_list_is_live_state_like_a_counter(on: On) {
    let world = World::new(on).await;
    let (servers, change) = (world.servers(), |action| ServerUpdate::new().list("players", action));
    world.start("s1", seats(3)).await;
    world.update("s1", change(ListAction::default().add(["kim", "lee", "kim"]))).await;
    assert_eq!(
        code(servers.update("eu", "s1", &change(ListAction::default().add(["a", "b"]))).await),
        ErrorCode::Conflict
    );
    let unknown = ServerUpdate::new().list("playrs", ListAction::default());
    assert_eq!(bad_fields(servers.update("eu", "s1", &unknown).await), ["lists.playrs"]);
    assert_eq!(world.put("s1", seats(2)).await.status.lists["players"], ValueList::new(2).values(["kim", "lee"]));
    assert_eq!(code(servers.put(&server("s1", seats(1))).await), ErrorCode::Conflict);
    let bad = spec("ash").list("a", ValueList::new(1_001)).list("b", ValueList::new(9).values(["x", "x", "\n"]));
    let fields = bad_fields(servers.put(&server("s2", bad)).await);
    assert_eq!(fields, ["spec.lists.a.capacity", "spec.lists.b.values", "spec.lists.b.values"]);
}

async fn bounds_include_their_ends_and_need_their_counter_or_list(on: On) {
    let world = World::new(on).await;
    let both = spec("ash").counter("rooms", Counter::new(3, 10)).list("players", ValueList::new(4).values(["kim"]));
    world.start("s1", both).await;
    for (selector, fits) in [
        (any().counter("rooms", within().min_count(3).max_count(3).min_available(7).max_available(7)), true),
        (any().counter("rooms", within().min_count(4)), false),
        (any().counter("rooms", within().max_count(2)), false),
        (any().counter("rooms", within().min_available(8)), false),
        (any().counter("rooms", within().max_available(6)), false),
        (any().counter("players", within()), false),
        (any().list("players", within().contains("kim").min_available(3).max_available(3)), true),
        (any().list("players", within().contains("lee")), false),
        (any().list("players", within().min_available(4)), false),
        (any().list("rooms", within()), false),
    ] {
        assert_eq!(world.allocate(request("m").selector(selector.clone())).await.is_ok(), fits, "{selector:?}");
        assert_eq!(world.servers().release_server("eu", "s1", "m").await.is_ok(), fits);
    }
    let bad = request("m").selector(any().counter("rooms", within().min_count(2).max_count(1).contains("x")));
    let fields = bad_fields(world.allocate(bad.priorities([Priority::new(TallyKind::List, "")]).keyless(true)).await);
    let of_selector = ["selectors[0].counters.rooms.max_count", "selectors[0].counters.rooms.contains"];
    assert_eq!(fields, [&of_selector[..], &["priorities[0].name", "request_key"]].concat());
}

async fn actions_are_clamped_and_never_rule_a_server_out(on: On) {
    let world = World::new(on).await;
    let both =
        spec("ash").counter("rooms", Counter::new(5, 10)).list("players", ValueList::new(4).values(["a", "b", "c"]));
    start(&world.servers(), &server("s1", both).label("fleet", "arena").annotation("map", "dunes")).await;
    let actions = TallyActions::default()
        .counter("rooms", CounterAction::default().capacity(4).add(-1))
        .counter("romos", CounterAction::default().add(1))
        .list("players", ListAction::default().add(["a", "d", "e"]).remove(["b", "z"]));
    let asked = request("m1").actions(actions).label("mode", "duel");
    let held = world.allocate(asked.clone()).await.unwrap();
    assert_eq!((held.counts["rooms"], held.list_counts["players"]), (Counter::new(3, 4), Counter::new(3, 4)));
    assert_eq!(held.warnings, ["the server has no counter romos", "the list players had no room for 1 of its values"]);
    assert_eq!(json!([held.labels, held.annotations]), json!([{"fleet": "arena", "mode": "duel"}, {"map": "dunes"}]));

    let more = TallyActions::default().counter("rooms", CounterAction::default().add(i64::MAX));
    let more = more.list("players", ListAction::default().capacity(2));
    world.allocate(request("m2").selector(any().availability(Allocated)).actions(more)).await.unwrap();
    assert_eq!(world.allocate(asked).await.unwrap(), held, "a repeat gets the first reply, and acts no more");
    for key in ["m1", "m2"] {
        world.servers().release_server("eu", "s1", key).await.unwrap();
    }
    let status = world.server("s1").await.status;
    assert_eq!(
        (status.counters["rooms"], &status.lists["players"]),
        (Counter::new(4, 4), &ValueList::new(2).values(["a", "c"]))
    );
}

/// The order as documented, over every server.
fn scan(all: &[GameServer], request: &AllocationRequest) -> Option<String> {
    let on_cell = |server: &GameServer, availability| {
        all.iter()
            .filter(|it| it.status.cell_id == server.status.cell_id && it.status.availability == availability)
            .count()
    };
    let tally = |server: &GameServer, kind, name: &str| match kind {
        TallyKind::Counter => server.status.counters.get(name).copied(),
        _ => server.status.lists.get(name).map(ValueList::as_counter),
    };
    let selector = &request.selectors[0];
    let meets = |server: &GameServer| {
        selector.counters.iter().all(|(name, bounds)| {
            let room = tally(server, TallyKind::Counter, name).map(Counter::available);
            room.is_some_and(|room| (bounds.min_available..=bounds.max_available.unwrap_or(u64::MAX)).contains(&room))
        })
    };
    let candidates = all.iter().filter(|it| {
        it.status.availability == selector.availability && selector.labels.matches(&it.labels) && meets(it)
    });
    let best = candidates.min_by_key(|server| {
        let rank = Vec::from_iter(request.priorities.iter().map(|priority| {
            let room = tally(server, priority.kind, &priority.name).map(|it| it.available() as i64);
            (room.is_none(), room.map(|room| if priority.emptiest_first { -room } else { room }))
        }));
        let (allocated, idle) = (on_cell(server, Allocated), on_cell(server, Idle));
        ((request.order == Packed).then_some(Reverse((allocated, idle))), rank, allocated, &server.name)
    });
    best.map(|server| server.name.clone())
}

async fn the_choice_by_bounds_and_priorities_is_that_of_a_full_scan(on: On) {
    let world = World::new(on).await;
    let (servers, mut random) = (world.servers(), fastrand::Rng::with_seed(19));
    let cells: Vec<String> = (0..12).map(|n| format!("c{n}")).collect();
    join_all(cells.iter().map(|cell| world.appear(cell))).await;
    let mut draw = |n: usize| {
        let mut spec = spec(&cells[random.usize(..cells.len())]);
        spec.counters.extend((n % 7 != 1).then(|| ("rooms".to_owned(), Counter::new(random.u64(..20), 20))));
        spec.lists.extend((n % 5 != 1).then(|| ("players".to_owned(), ValueList::new(random.u64(..4)))));
        server(&format!("s{n:02}"), spec).label("fleet", random.u8(..2).to_string())
    };
    start_all(&servers, (0..90).map(&mut draw)).await;
    let mut taken = 0;
    for step in 0..300 {
        let labels: Selector = ["", "fleet=0", "fleet!=0"][random.usize(..3)].parse().unwrap();
        let mut selector =
            ServerSelector::new(labels).availability([Idle, Allocated, Allocated, Allocated][random.usize(..4)]);
        let least = random.u64(..12);
        let bounds = within().min_available(least).max_available(random.bool().then(|| least + random.u64(..12)));
        selector.counters.extend(random.bool().then(|| ("rooms".to_owned(), bounds)));
        let mut priorities = [Priority::new(TallyKind::Counter, "rooms"), Priority::new(TallyKind::List, "players")]
            .map(|priority| priority.emptiest_first(random.bool()));
        random.shuffle(&mut priorities);
        let key = format!("m{step}");
        let actions = TallyActions::default().counter("rooms", CounterAction::default().add(random.i64(-3..4)));
        let request = request(&key).selector(selector).order([Packed, Distributed][random.usize(..2)]);
        let request = request.priorities(priorities.into_iter().take(random.usize(..3)));
        let request = request.actions(actions.list("players", ListAction::default().add([key])));
        let expected = scan(&servers.list(&Query::all()).await.unwrap().items, &request);
        taken += usize::from(expected.is_some());
        assert_eq!(
            servers.allocate_server(&request).await.ok().map(|it| it.name),
            expected,
            "step {step}: {request:?}"
        );
    }
    assert!(taken > 200);
}

async fn priorities_find_the_best_servers_on_the_busiest_few_of_many_cells(on: On) {
    let world = World::new(on).await;
    let cells: Vec<String> = (0..60).map(|n| format!("c{n:02}")).collect();
    join_all(cells.iter().map(|cell| world.appear(cell))).await;
    let with = |name: String, n: usize, count| server(&name, spec(&cells[n]).counter("rooms", Counter::new(count, 9)));
    let best = (0..60).step_by(5).flat_map(|n| ["a", "b"].map(|twin| with(format!("best-{n}{twin}"), n, 7)));
    start_all(&world.servers(), (0..60).map(|n| with(format!("s{n}"), n, 0)).chain(best)).await;
    let fullest = |n: usize| {
        let request = request(&format!("m{n}")).order(Distributed);
        world.allocate(request.priorities([Priority::new(TallyKind::Counter, "rooms")]))
    };
    let mut held = join_all((0..16).map(fullest)).await;
    for n in 16..25 {
        held.push(fullest(n).await);
    }
    let counts = Vec::from_iter(held.iter().map(|held| held.as_ref().unwrap().counts["rooms"].count));
    assert_eq!(counts, [&[7; 24][..], &[0]].concat());
}

async fn keyless_requests_share_one_key(on: On) {
    let world = World::new(on).await;
    world.start("s1", seats(2)).await;
    let keyless = |player: &str| {
        let mut request = join(player).keyless(true);
        request.request_key = None;
        request.selectors[0].lists.clear();
        world.allocate(request)
    };
    let (first, second) = (keyless("kim").await.unwrap(), keyless("lee").await.unwrap());
    assert!(second.since > first.since && second.request_key == first.request_key);
    assert_eq!(second.list_values["players"], ["kim", "lee"]);
    assert!(
        join_all((0..1_100).map(|_| keyless("kim"))).await.iter().all(Result::is_ok),
        "more than its limit on keys"
    );
    assert_eq!(world.site.keys("allocation/").await.len(), 1);
    world.servers().release_server("eu", "s1", &first.request_key).await.unwrap();
    assert_eq!(world.server("s1").await.status.availability, Idle);
}

async fn coalesced_joins_lose_no_allocation_and_no_annotation(on: On) {
    let mut world = World::new(on).await;
    world.start("s1", seats(100)).await;
    world.allocate(join("first")).await.unwrap();
    world.events().await;
    let held = join_all((0..40).map(|n| world.allocate(join(&format!("p{n}"))))).await;
    let seats = BTreeSet::from_iter(held.iter().map(|held| held.as_ref().unwrap().list_counts["players"].count));
    assert_eq!(seats, BTreeSet::from_iter(2..42));
    let kinds = kinds(&world.events().await);
    assert_eq!(kinds.iter().filter(|kind| **kind == "allocation_created").count(), 40);
    assert!(kinds.len() < 80, "some of them shared a write");

    join_all((0..20).map(|n| world.allocate(join(&format!("q{n}")).annotation("session", n.to_string())))).await;
    let sessions = world.events().await.into_iter().filter_map(|event| match event.change {
        Change::GameServerChanged { after, .. } => Some(after.annotations["session"].clone()),
        _ => None,
    });
    assert_eq!(BTreeSet::from_iter(sessions).len(), 20);
}

#[tokio::test]
async fn a_crowd_opens_no_more_servers_than_it_needs_through_any_number_of_stores() {
    let by_counter =
        |key: &str| request(key).selector(any().availability(Allocated)).selector(any()).counter("players", 1);
    let by_label = |key: &str| {
        let in_the_match = ServerSelector::new("match=m1".parse().unwrap()).availability(Allocated);
        request(key).selector(in_the_match).selector(any()).label("match", "m1").order(Distributed)
    };
    let fullest = |key: &str| join(key).priorities([Priority::new(TallyKind::List, "players")]);
    type Ask<'a> = &'a dyn Fn(&str) -> AllocationRequest;
    let cases: [(Ask<'_>, usize, usize, &[usize]); 5] = [
        (&by_counter, 1, 30, &[30]),
        (&by_counter, 3, 30, &[30]),
        (&by_label, 3, 30, &[30]),
        (&join, 3, 250, &[50, 100, 100]),
        (&fullest, 4, 250, &[50, 100, 100]),
    ];
    for (ask, store_count, players, expected) in cases {
        let world = World::new(On::Etcd).await;
        let place =
            |n: usize| seats(100).cell_id(["ash", "birch", "cedar"][n % 3]).counter("players", Counter::new(0, 100));
        start_all(&world.servers(), (0..60).map(|n| server(&format!("s{n}"), place(n)))).await;
        let stores =
            join_all((0..store_count).map(async |_| world.site.open(Store::builder()).await.0.game_servers())).await;
        let mut matches: BTreeMap<String, usize> = BTreeMap::new();
        for held in
            join_all((0..players).map(async |n| stores[n % store_count].allocate_server(&ask(&format!("p{n}"))).await))
                .await
        {
            *matches.entry(held.unwrap().name).or_default() += 1;
        }
        let mut sizes = Vec::from_iter(matches.into_values());
        sizes.sort_unstable();
        assert_eq!(sizes, expected, "through {store_count} stores");
    }
}

#[tokio::test]
async fn a_store_that_is_far_from_etcd_gets_its_turn_at_a_busy_match() {
    let world = World::new(On::Etcd).await;
    world.start("s1", spec("ash")).await;
    let [(near, _), (far, link)] = [world.site.open(Store::builder()).await, world.site.open(Store::builder()).await];
    *link.distance.lock().unwrap() = std::time::Duration::from_millis(15);
    let join = AllocationRequest::new("eu").selector(any().availability(Allocated)).selector(any()).keyless(true);
    let (near, far) = (near.game_servers(), far.game_servers());
    let without_pause = async |_| while near.allocate_server(&join).await.is_ok() {};
    let five = async {
        for _ in 0..5 {
            far.allocate_server(&join).await.unwrap();
        }
    };
    tokio::select! {
        _ = join_all((0..8).map(without_pause)) => panic!("the near store was refused"),
        () = five => {}
    }
}

async fn refusal(world: &World, request: AllocationRequest) -> String {
    let error = world.allocate(request).await.unwrap_err();
    assert_eq!(error.code(), ErrorCode::NoServerAvailable);
    error.detail().split_once("fits the request: ").unwrap().1.to_owned()
}

async fn a_refusal_counts_the_servers_that_each_condition_ruled_out(on: On) {
    let world = World::new(on).await;
    assert_eq!(refusal(&world, request("m")).await, "the namespace has none");
    let with_rooms = || spec("ash").counter("rooms", Counter::new(0, 40));
    for (name, spec) in [("gated", with_rooms().readiness_gates(["map"])), ("open", with_rooms())] {
        start(&world.servers(), &server(name, spec).label("fleet", "arena")).await;
    }
    world.update("gated", met("map", false)).await;
    world.put("late", spec("ash")).await;
    let of = |labels: &str| ServerSelector::new(labels.parse().unwrap());
    assert_eq!(refusal(&world, request("m").selector(of("fleet=arnea"))).await, "of 3, 3 not matching fleet=arnea");
    assert_eq!(
        refusal(&world, request("m").counter("romos", 1)).await,
        "of 3, 1 not running, 1 failing the gate map, 1 with no counter romos"
    );
    assert!(
        refusal(&world, request("m").counter("rooms", 41))
            .await
            .ends_with("1 with too little room in the counter rooms")
    );

    let session = |n: usize| {
        let request = request(&format!("m{n}")).selector(of("fleet").availability(Allocated)).selector(of("fleet"));
        request.annotation(format!("session-{n:02}"), "x".repeat(1_000))
    };
    for n in 0..32 {
        world.allocate(session(n)).await.unwrap();
    }
    assert_eq!(
        refusal(&world, session(32)).await,
        "of 3, for selectors[0], 1 not matching fleet, 1 Idle, 1 at the limit on annotations; \
         for selectors[1], 1 not matching fleet, 1 Allocated, 1 failing the gate map"
    );

    world.servers().report_workload("eu", "open", &WorkloadReport::new(WorkloadPhase::Succeeded)).await.unwrap();
    assert_eq!(refusal(&world, request("m")).await, "of 3, 1 ended, 1 not running, 1 failing the gate map");
}

async fn a_refusal_names_a_fleet_at_its_cap_and_a_match_that_drains(on: On) {
    let world = World::new(on).await;
    world.lrps.desire_lrp(&lobby(0).game_server(ServerTemplate::new("eu")).buffer(1).max_instances(2)).await.unwrap();
    for key in ["m1", "m2"] {
        world.settle().await;
        world.allocate(request(key)).await.unwrap();
    }
    world.settle().await;
    assert_eq!(refusal(&world, request("m3")).await, "of 2, 2 Allocated; the fleet lobby is at its cap of 2");
    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    world.settle().await;
    assert_eq!(refusal(&world, request("m3").selector(any().availability(Allocated))).await, "of 2, 2 draining");
}
