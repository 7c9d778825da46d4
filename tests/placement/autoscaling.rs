//! Fleets' policies, and the order in which they scale down, over cells that exist only as records.

use std::time::{Duration, SystemTime};

use trimtab::Availability::{Allocated, Idle};
use trimtab::Portion::Percent;
use trimtab::*;

use crate::support::backup::exported;
use crate::support::servers::request;
use crate::support::world::{On, Site, World};
use crate::support::{bad_fields, code, lobby, seconds};

on_both_backends!(
    a_buffer_is_a_number_or_a_share_and_reserved_servers_are_part_of_it,
    room_is_kept_in_a_counter_or_a_list,
    capacity_is_first_brought_within_its_bounds,
    a_policy_that_fails_or_is_inactive_passes_to_the_next,
    a_schedule_leads_its_cron_and_keeps_within_its_dates,
    an_update_replaces_matches_that_still_have_room,
    a_packed_fleet_empties_cells_and_priorities_decide_within_one,
    a_match_that_is_kept_open_can_be_joined_until_it_ends,
    room_that_an_unproved_version_would_bring_is_not_chased,
    a_match_that_has_shut_itself_has_no_room,
    a_server_that_runs_once_is_not_replaced_however_soon_it_leaves,
    a_server_that_has_run_once_does_not_run_again_after_a_restore,
    bad_policies_name_their_fields,
);

/// Each server has 10 rooms, and 10 seats of which one is taken.
fn arena(instances: u32) -> DesiredLrp {
    let template = ServerTemplate::new("eu").counters([("rooms", Counter::new(0, 10)), ("full", Counter::new(1, 1))]);
    lobby(instances).game_server(template.lists([("players", ValueList::new(10).values(["host"]))]))
}

fn buffer(size: u32) -> Autoscale {
    Autoscale::Buffer(BufferPolicy::new(size))
}

fn join(key: &str) -> AllocationRequest {
    request(key).selector(ServerSelector::default().availability(Allocated)).selector(ServerSelector::default())
}

impl World {
    /// The count once everything has settled, with a `!` if a bound holds it.
    async fn size(&self) -> String {
        self.settle().await;
        let fleet = self.lrps.get_desired_lrp("lobby").await.unwrap();
        assert_eq!(self.copies("lobby").await.len(), fleet.instances as usize);
        format!("{}{}", fleet.instances, if fleet.autoscale_status.is_some_and(|it| it.limited) { "!" } else { "" })
    }

    async fn size_under(&self, policy: Autoscale) -> String {
        self.lrps.desire_lrp(&arena(0).autoscale(policy)).await.unwrap();
        self.size().await
    }

    async fn size_after(&self, request: AllocationRequest) -> String {
        self.allocate(request).await.unwrap();
        self.size().await
    }

    async fn scaling(&self) -> AutoscaleStatus {
        *self.lrps.get_desired_lrp("lobby").await.unwrap().autoscale_status.unwrap()
    }

    async fn servers_that_are(&self, availability: Availability) -> Vec<GameServer> {
        let all = self.servers().list(&Query::all().availability(availability)).await.unwrap().items;
        all.into_iter().filter(|server| !server.is_being_deleted()).collect()
    }
}

async fn a_buffer_is_a_number_or_a_share_and_reserved_servers_are_part_of_it(on: On) {
    let world = World::new(on).await;
    let bounded = Autoscale::Buffer(BufferPolicy::new(2).min_instances(3).max_instances(5));
    assert_eq!(world.size_under(bounded.clone()).await, "3!");
    for (key, size) in [("m1", "3"), ("m2", "4"), ("m3", "5"), ("m4", "5!")] {
        assert_eq!(world.size_after(request(key)).await, size);
    }
    assert_eq!(world.lrps.desire_lrp(&arena(0).autoscale(bounded)).await.unwrap().effect, Effect::Unchanged);
    assert_eq!(code(world.lrps.scale_lrp("lobby", 9).await), ErrorCode::Conflict);
    assert_eq!(world.size_under(Autoscale::Buffer(BufferPolicy::new(Percent(30)).min_instances(1))).await, "6");
    for server in world.servers_that_are(Idle).await {
        world.servers().reserve("eu", &server.name, Duration::ZERO).await.unwrap();
    }
    assert_eq!(world.size().await, "6");
    assert_eq!(world.size_under(buffer(1)).await, "6", "no reservation is closed");
    assert_eq!(world.scaling().await.policy.unwrap(), "Buffer");
}

async fn room_is_kept_in_a_counter_or_a_list(on: On) {
    let world = World::new(on).await;
    assert_eq!(world.size_under(Autoscale::Counter(RoomPolicy::new("rooms", 15).max_capacity(45))).await, "2");
    for (key, rooms, size) in [("m1", 5, "2"), ("m2", 1, "3"), ("m3", 10, "4"), ("m4", 10, "4!")] {
        assert_eq!(world.size_after(join(key).counter("rooms", rooms)).await, size, "{key}");
    }
    let share = Autoscale::Counter(RoomPolicy::new("rooms", Percent(50)).min_capacity(1));
    assert_eq!(world.size_under(share).await, "6", "26 are in use, so 26 are to be free");
    for held in world.servers().list_allocations(&Query::all()).await.unwrap().items {
        world.servers().release_server("eu", &held.name, &held.request_key).await.unwrap();
    }
    assert_eq!(world.size().await, "1", "a share of nothing still leaves one");
    assert_eq!(
        world.size_under(Autoscale::List(RoomPolicy::new("players", 19))).await,
        "3",
        "a new server has room for 9"
    );
    assert_eq!(world.size_under(Autoscale::List(RoomPolicy::new("players", 18))).await, "2");
}

async fn capacity_is_first_brought_within_its_bounds(on: On) {
    let world = World::new(on).await;
    let rooms = |size: u32, least, most| {
        Autoscale::Counter(RoomPolicy::new("rooms", size).min_capacity(least).max_capacity(most))
    };
    for (policy, size) in [
        (rooms(1, 55, 100), "6!"),
        (rooms(1, 35, 100), "4!"),
        (rooms(25, 0, 25), "2!"),
        (rooms(1, 12, 14), "2!"),
        (rooms(1, 0, 5), "1"),
    ] {
        assert_eq!(world.size_under(policy.clone()).await, size, "{policy:?}");
    }
}

async fn a_policy_that_fails_or_is_inactive_passes_to_the_next(on: On) {
    let world = World::new(on).await;
    let never = Autoscale::Schedule(Box::new(ScheduledPolicy::new(buffer(9)).start("2999-01-01T00:00:00Z")));
    let failing = Autoscale::Counter(RoomPolicy::new("full", 1));
    let chain = |policies: &[&Autoscale]| {
        Autoscale::Chain(
            (0..).zip(policies).map(|(id, policy)| ChainEntry::new(format!("e{id}"), (*policy).clone())).collect(),
        )
    };
    assert_eq!(world.size_under(chain(&[&never, &failing, &buffer(3), &buffer(7)])).await, "3");
    let status = world.scaling().await;
    assert_eq!(status.policy.unwrap(), "Chain:e2:Buffer");
    assert_eq!(status.error.unwrap(), "a new server would have no room in its counter full");
    for policy in [chain(&[&never, &failing]), never, failing] {
        assert_eq!((world.size_under(policy).await, world.scaling().await.policy), ("3".to_owned(), None));
    }
}

async fn a_schedule_leads_its_cron_and_keeps_within_its_dates(on: On) {
    let world = World::new(on).await;
    let go_to = async |time: &str| {
        let wait = humantime::parse_rfc3339(time).unwrap().duration_since(SystemTime::from(world.clock.now()));
        world.clock.advance(wait.unwrap());
        world.size().await
    };
    let evenings = ScheduledPolicy::new(buffer(4)).cron("0 18 * * *").time_zone("Asia/Tokyo").duration(seconds(5_400));
    let evenings = evenings.start("2200-01-02T00:00:00+09:00").end("2200-01-03T09:30:00Z");
    let endless = ScheduledPolicy::new(buffer(2)).cron("0 0 5 * *").start("2200-01-01T00:00:00Z");
    let entries = [Autoscale::Schedule(Box::new(evenings)), Autoscale::Schedule(Box::new(endless)), buffer(1)];
    world
        .size_under(Autoscale::Chain(
            (0..).zip(entries).map(|(id, it)| ChainEntry::new(format!("e{id}"), it)).collect(),
        ))
        .await;
    for (time, size) in [
        ("2200-01-01T09:30:00Z", "1"),
        ("2200-01-02T08:58:29Z", "1"),
        ("2200-01-02T08:58:30Z", "4"),
        ("2200-01-02T10:29:59Z", "4"),
        ("2200-01-02T10:30:00Z", "1"),
        ("2200-01-03T09:29:59Z", "4"),
        ("2200-01-03T09:30:00Z", "1"),
        ("2200-01-05T00:00:00Z", "2"),
        ("2200-03-20T00:00:00Z", "2"),
    ] {
        assert_eq!(go_to(time).await, size, "{time}");
    }
}

async fn an_update_replaces_matches_that_still_have_room(on: On) {
    let world = World::new(on).await;
    let policy = Autoscale::Counter(RoomPolicy::new("rooms", 5));
    world.size_under(policy.clone()).await;
    let old = world.allocate(join("m1").counter("rooms", 1)).await.unwrap();
    assert_eq!(world.size().await, "1");
    world.lrps.desire_lrp(&arena(0).autoscale(policy).action(json!({"build": "next"}))).await.unwrap();
    assert_eq!(world.size().await, "2");
    assert_ne!(world.allocate(join("m2").counter("rooms", 1)).await.unwrap().name, old.name);
    world.servers().release_server("eu", &old.name, "m1").await.unwrap();
    assert_eq!(world.size().await, "1");
    assert_eq!(world.lrps.get_desired_lrp("lobby").await.unwrap().update_status, None);
}

async fn a_packed_fleet_empties_cells_and_priorities_decide_within_one(on: On) {
    let world = World::new(on).await;
    world.lrps.desire_lrp(&arena(9)).await.unwrap();
    world.settle().await;
    let on_cell = async |cell: &str| {
        world
            .servers_that_are(Idle)
            .await
            .into_iter()
            .filter(|it| it.status.cell_id.as_deref() == Some(cell))
            .collect::<Vec<_>>()
    };
    world.allocate(request("m").selector(ServerSelector::default().name(&on_cell("ash").await[0].name))).await.unwrap();
    let cedar = on_cell("cedar").await;
    world.update(&cedar[2].name, ServerUpdate::new().count("rooms", 1)).await;
    let packed = |count| {
        arena(count)
            .strategy(Strategy::Pack)
            .priorities([Priority::new(TallyKind::Counter, "rooms").emptiest_first(true)])
    };
    for (count, spread) in [(8, "ash 3, birch 2, cedar 3"), (6, "ash 3, cedar 3"), (4, "ash 3, cedar 1")] {
        world.lrps.desire_lrp(&packed(count)).await.unwrap();
        world.settle().await;
        assert_eq!(world.spread("lobby").await, spread);
    }
    assert_eq!(on_cell("cedar").await[0].name, cedar[2].name);
}

async fn a_match_that_is_kept_open_can_be_joined_until_it_ends(on: On) {
    let world = World::new(on).await;
    let open = |count| lobby(count).game_server(ServerTemplate::new("eu").keep_open(true));
    let joins = async |key: &str| {
        world.allocate(request(key).selector(ServerSelector::default().availability(Allocated))).await.is_ok()
    };
    world.lrps.desire_lrp(&open(1)).await.unwrap();
    world.settle().await;
    let held = world.allocate(request("m1")).await.unwrap();
    world.lrps.desire_lrp(&open(0)).await.unwrap();
    world.settle().await;
    assert!(world.server(&held.name).await.is_out_of_service() && joins("m2").await);
    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    world.settle().await;
    assert!(!joins("m3").await, "a deleted fleet takes no more players");
    for key in ["m1", "m2"] {
        world.servers().release_server("eu", &held.name, key).await.unwrap();
    }
    world.settle().await;
    assert_eq!(world.copies("lobby").await, []);
}

async fn room_that_an_unproved_version_would_bring_is_not_chased(on: On) {
    let world = World::new(on).await;
    world.lrps.desire_lrp(&lobby(2).game_server(ServerTemplate::new("eu"))).await.unwrap();
    world.settle().await;
    let counted = |build: &str| {
        arena(0).autoscale(Autoscale::Counter(RoomPolicy::new("rooms", 25))).action(json!({"build": build}))
    };
    world.lrps.desire_lrp(&counted("hangs")).await.unwrap();
    world.settle().await;
    assert_eq!(world.lrps.get_desired_lrp("lobby").await.unwrap().instances, 2);
    world.lrps.desire_lrp(&counted("sound")).await.unwrap();
    assert_eq!(world.size().await, "3");
}

async fn a_match_that_has_shut_itself_has_no_room(on: On) {
    let world = World::new(on).await;
    world.size_under(Autoscale::Counter(RoomPolicy::new("rooms", 5))).await;
    let held = world.allocate(join("m1")).await.unwrap();
    assert_eq!(world.size().await, "1");
    world.update(&held.name, ServerUpdate::new().out_of_service(true)).await;
    assert_eq!(world.size().await, "2");
}

async fn a_server_that_runs_once_is_not_replaced_however_soon_it_leaves(on: On) {
    let world = World::new(on).await;
    let once = |count| lobby(count).game_server(ServerTemplate::new("eu").once(true));
    assert_eq!(bad_fields(world.lrps.desire_lrp(&once(2)).await), ["game_server.once"]);
    world.lrps.desire_lrp(&once(1)).await.unwrap();
    world.settle().await;
    let ended = InstanceReport::new(world.copies("lobby").await[0].holder().unwrap(), InstancePhase::Ended);
    world.lrps.report_instance(&ended.ending(Ending::new(EndCause::Finished, "shut down"))).await.unwrap();
    world.settle().await;
    assert_eq!(world.copies("lobby").await, []);

    let mut next = once(1);
    next.process_guid = "next".into();
    world.lrps.desire_lrp(&next).await.unwrap();
    world.settle().await;
    let cell = world.copies("next").await.remove(0).cell_id.unwrap();
    world.store.cells().set_taint(&cell, &Taint::new(DRAINING_TAINT)).await.unwrap();
    world.settle().await;
    assert_eq!(world.copies("next").await, [], "a drain does not wait for a replacement");
}

async fn a_server_that_has_run_once_does_not_run_again_after_a_restore(on: On) {
    let old = World::new(on).await;
    for (guid, once) in [("final", true), ("lobby", false)] {
        let mut fleet = lobby(1).game_server(ServerTemplate::new("eu").once(once));
        fleet.process_guid = guid.into();
        old.lrps.desire_lrp(&fleet).await.unwrap();
        old.settle().await;
        let ended = InstanceReport::new(old.copies(guid).await[0].holder().unwrap(), InstancePhase::Ended);
        old.lrps.report_instance(&ended.ending(Ending::new(EndCause::Finished, "shut down"))).await.unwrap();
    }
    old.settle().await;
    assert_eq!(old.site.keys("end/").await.len(), 2);

    let site = Site::new(on);
    let (store, _) = site.open(Store::builder()).await;
    store.import(&Backup::read(&exported(&old.store).await[..]).unwrap(), drop).await.unwrap();
    store.shutdown().await;
    let new = World::at(site, Store::builder()).await;
    new.settle().await;
    assert_eq!(new.copies("final").await, []);
    assert_eq!(new.site.keys("end/").await, old.site.keys("end/final/").await);
    let shown = json!(describe::process::read(&new.store, "final").await.unwrap());
    assert_eq!(shown["notes"], json!(["its server has run, and `once` starts no other; give the next run a new name"]));
}

async fn bad_policies_name_their_fields(on: On) {
    let world = World::new(on).await;
    let sized = |size: Portion, least| Autoscale::Buffer(BufferPolicy::new(size).min_instances(least).max_instances(5));
    let scheduled = |schedule: ScheduledPolicy| Autoscale::Schedule(Box::new(schedule));
    let entry = |policy| ChainEntry::new("a", policy);
    for (policy, fields) in [
        (sized(0.into(), 0), "buffer.size"),
        (sized(6.into(), 0), "buffer.size"),
        (sized(3.into(), 2), "buffer.min_instances"),
        (sized(3.into(), 6), "buffer.min_instances"),
        (sized(Percent(100), 0), "buffer.size buffer.min_instances"),
        (Autoscale::List(RoomPolicy::new("rooms", Percent(5))), "list.name list.min_capacity"),
        (Autoscale::Webhook(WebhookPolicy::new("http://a@b/").period(Duration::ZERO)), "webhook.url webhook.period_ms"),
        (
            scheduled(ScheduledPolicy::new(buffer(1)).start("noon").cron("often").time_zone("Mars")),
            "schedule.start schedule.cron schedule.time_zone",
        ),
        (
            scheduled(ScheduledPolicy::new(buffer(1)).start("2030-01-01T00:00:00Z").end("2030-01-01T00:00:00Z")),
            "schedule.end",
        ),
        (scheduled(ScheduledPolicy::new(Autoscale::Chain(vec![entry(buffer(1))]))), "schedule.policy"),
        (
            Autoscale::Chain(vec![entry(buffer(1)), entry(Autoscale::Chain(Vec::new()))]),
            "chain[1].id chain[1].policy chain[1].policy.chain",
        ),
    ] {
        assert_eq!(
            bad_fields(world.lrps.desire_lrp(&arena(0).autoscale(policy)).await).join(" ").replace("autoscale.", ""),
            fields
        );
    }
    assert_eq!(bad_fields(world.lrps.desire_lrp(&lobby(1).autoscale(buffer(1))).await), ["autoscale"]);
    assert_eq!(bad_fields(world.lrps.desire_lrp(&arena(1).buffer(1).autoscale(buffer(1))).await), ["buffer"]);
}
