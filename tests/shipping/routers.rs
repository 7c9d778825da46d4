//! Planned stops that wait for routers, and what routers get when the store is lost.

use trimtab::ErrorCode::{Invalid, Unavailable};
use trimtab::{DRAINING_TAINT, Evacuation, Query, Route, StopRequest, Store, Taint, UpdatePolicy};

use super::{build, count, within};
use crate::support::world::{On, World};
use crate::support::{code, seconds, until};

on_both_backends!(
    every_planned_stop_leaves_the_routes_first,
    a_stop_follows_soon_after_every_named_router_has_fetched,
    a_blind_router_holds_stops_for_a_time_and_pauses_updates,
    a_stop_that_waiting_cannot_help_is_not_held,
    routers_keep_their_routes_when_the_store_is_emptied,
);

fn route() -> Route {
    Route::new("eu", "front", "lobby.example", "lobby")
}

async fn routed(on: On, instances: u32) -> World {
    let world = World::new(on).await;
    world.store.traffic().put_route(&route()).await.unwrap();
    world.ship(build(instances, "a")).await;
    world.settle().await;
    world
}

impl World {
    /// How many endpoints the router is given.
    async fn poll(&self, router: &str) -> usize {
        self.store.traffic().traefik_configuration_for(router).await.unwrap().to_string().matches("http://").count()
    }

    /// How many stops are requested after this many seconds more.
    async fn stops_after(&self, time: u64) -> usize {
        self.clock.advance(seconds(time));
        self.pass().await;
        self.stops().await.len()
    }

    pub async fn warns(&self, text: &str) -> bool {
        self.store.status().await.unwrap().warnings.iter().any(|warning| warning.contains(text))
    }
}

async fn every_planned_stop_leaves_the_routes_first(on: On) {
    for change in ["scale", "stop", "delete", "drain", "update", "unroute and delete"] {
        let world = routed(on, 2).await;
        let (lrps, last) = (&world.lrps, world.record(1).await.holder().unwrap());
        match change {
            "scale" => drop(lrps.scale_lrp("lobby", 1).await.unwrap()),
            "stop" => lrps.retire_actual_lrp("lobby", 1).await.unwrap(),
            "drain" => {
                world.store.cells().set_taint(&last.cell_id, &Taint::new(DRAINING_TAINT)).await.unwrap();
                lrps.evacuate_actual_lrp(&last).await.unwrap();
            }
            "update" => {
                drop(world.ship(build(2, "b").update(UpdatePolicy::default().max_surge(2).min_ready(seconds(0)))).await)
            }
            _ => {
                if change != "delete" {
                    world.store.traffic().delete_route("eu", "front").await.unwrap();
                }
                lrps.remove_desired_lrp("lobby").await.unwrap();
            }
        }
        world.settle().await;
        let leaving = world.copies("lobby").await.into_iter().find(|record| last.holds(record)).unwrap();
        let document = world.store.traffic().traefik_configuration().await.unwrap().to_string();
        let is_routed = document.contains(&format!(":{}", leaving.ports[0].host_port.unwrap()));
        assert_eq!((leaving.stopping, is_routed, world.stops_after(29).await), (true, false, 0), "{change}");
        assert_eq!(lrps.evacuate_actual_lrp(&last).await, Ok(Evacuation::Keep), "{change}");
        world.stops_after(1).await;
        assert!(world.stops().await.contains(&format!("1 {last}")), "{change}");
    }
}

async fn a_stop_follows_soon_after_every_named_router_has_fetched(on: On) {
    let world = routed(on, 3).await;
    assert_eq!((world.poll("east").await, world.poll("west").await), (3, 3));
    world.ship(crate::support::process("unrelated", 1)).await;
    world.site.writes_nothing(world.poll("east")).await;

    world.lrps.scale_lrp("lobby", 2).await.unwrap();
    assert_eq!((world.poll("east").await, world.stops_after(60).await), (2, 0));
    world.site.writes_nothing(world.poll("east")).await;
    assert_eq!((world.poll("west").await, world.stops_after(0).await), (2, 0));
    assert_eq!((world.stops_after(2).await, world.stops_after(1).await), (0, 1));
    world.site.writes_nothing(world.poll("west")).await;
    assert_eq!(code(world.store.traffic().traefik_configuration_for("a/b").await), Invalid);
}

async fn a_blind_router_holds_stops_for_a_time_and_pauses_updates(on: On) {
    for is_deleted in [false, true] {
        let (world, policy) =
            (routed(on, 3).await, UpdatePolicy::default().min_ready(seconds(0)).progress_deadline(seconds(10)));
        world.poll("edge").await;
        world.ship(build(3, "b").update(policy)).await;
        world.settle().await;
        assert_eq!((world.stops_after(119).await, world.warns("edge").await), (0, false));
        assert_eq!((world.stops_after(1).await, world.warns("the router edge has stopped fetching").await), (1, true));
        world.spend(15, within(3, 4)).await;
        assert_eq!(world.serving().await, [2, 1, 1]);

        let traffic = world.store.traffic();
        assert!(!is_deleted || traffic.delete_router("edge").await.unwrap());
        for _ in 0..8 {
            if !is_deleted {
                world.poll("edge").await;
            }
            world.settle().await;
            world.clock.advance(seconds(30));
        }
        assert_eq!((world.serving().await, world.warns("edge").await, world.phase().await), (vec![2; 3], false, None));
        assert_eq!(traffic.list_routers(&Query::all()).await.unwrap().items.is_empty(), is_deleted);
    }
}

async fn a_stop_that_waiting_cannot_help_is_not_held(on: On) {
    let world = routed(on, 2).await;
    for index in 0..2 {
        world.lrps.retire_actual_lrp("lobby", index).await.unwrap();
        assert!(world.record(index).await.stopping);
    }
    let records = world.copies("lobby").await;
    assert_eq!((count(&records, |record| record.unrouting.is_some()), world.stops().await.len()), (1, 1));
    let forced = StopRequest::new("lobby", 0, records[0].instance_guid.as_ref().unwrap());
    world.lrps.request_stop_lrp_instance(&forced).await.unwrap();
    assert_eq!((world.record(0).await.unrouting, world.stops().await.len()), (None, 2));
}

async fn routers_keep_their_routes_when_the_store_is_emptied(on: On) {
    for is_given_up in [false, true] {
        let (world, other) = (routed(on, 1).await, Route::new("eu", "back", "back.example", "lobby"));
        let traffic = world.store.traffic();
        traffic.put_route(&other).await.unwrap();

        world.site.empty().await;
        until("the loss is written down", async || world.site.get("lost-routes").await.is_some()).await;
        assert!(world.warns("Routes still missing: 2").await);
        // A daemon that did not live through the loss holds back too.
        let (later, _) = world.site.open(Store::builder()).await;
        traffic.put_route(&route()).await.unwrap();
        assert_eq!(code(later.traffic().traefik_configuration().await), Unavailable);
        assert!(world.warns("such as eu/back").await);

        if is_given_up {
            assert!(later.traffic().resume_routing().await.unwrap());
        } else {
            traffic.put_route(&other).await.unwrap();
        }
        traffic.traefik_configuration().await.unwrap();
        traffic.delete_route("eu", "front").await.unwrap();
        later.traffic().traefik_configuration().await.unwrap();
        assert!(!traffic.resume_routing().await.unwrap());
    }
}
