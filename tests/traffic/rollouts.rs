//! Rollouts with steps, on a clock that the tests move.

use trimtab::ErrorCode::*;
use trimtab::RolloutPhase::*;
use trimtab::Step::{Analysis, Experiment, Plugin, SetCanaryScale, SetHeaderRoute, SetMirrorRoute, SetWeight};
use trimtab::{
    CanaryScale, Destination, Effect, HeaderRule, Judgement, Pause, Route, RouteBackend, Router, Step, Store, Verdict,
};

use crate::support::shop::{Shop, pause, ten_then_fifty};
use crate::support::traffic::{cart, front, qa, shadow, shown};
use crate::support::world::On;
use crate::support::{code, process, seconds, until};

on_both_backends!(
    the_weight_waits_for_instances_and_an_abort_takes_it_back,
    a_rollout_is_promoted_and_the_next_version_starts_over,
    every_kind_of_step_does_its_work,
    a_pause_keeps_its_deadline_through_a_restart,
);

/// Cases 18 and 19.
async fn the_weight_waits_for_instances_and_an_abort_takes_it_back(on: On) {
    let shop = Shop::with(on, cart().steps([SetHeaderRoute(qa()), SetWeight(10), pause(), SetWeight(50)])).await;
    assert_eq!((shop.split().await.as_str(), shop.count("cart-new").await), ("cart-old 100", 1));
    assert_eq!(code(shop.traffic.promote_rollout("shop", "cart", false).await), Conflict);
    shop.run("cart-new", 0..1).await;
    assert_eq!((shop.split().await.as_str(), shop.status().await.phase), ("cart-old 90, cart-new 10 +qa", Paused));
    shop.is_at_rest().await;

    shop.promote().await;
    shop.run("cart-new", 1..3).await;
    assert_eq!((shop.split().await.as_str(), shop.count("cart-new").await), ("cart-old 90, cart-new 10 +qa", 4));
    assert_eq!(shop.waiting().await, "3 of 4 instances of cart-new are available");
    shop.is_at_rest().await;

    shop.abort().await;
    assert_eq!((shop.split().await.as_str(), shop.status().await.phase), ("cart-old 100", Aborted));
    shop.wait(29).await;
    assert_eq!(shop.count("cart-new").await, 4);
    shop.wait(1).await;
    assert_eq!((shop.count("cart-new").await, shop.count("cart-old").await), (0, 7));
    shop.is_at_rest().await;

    assert_eq!(code(shop.traffic.promote_rollout("shop", "cart", true).await), Conflict);
    shop.traffic.retry_rollout("shop", "cart").await.unwrap();
    assert_eq!((shop.status().await.step, shop.count("cart-new").await), (0, 1));
}

async fn a_rollout_is_promoted_and_the_next_version_starts_over(on: On) {
    let shop = Shop::with(on, ten_then_fifty()).await;
    shop.run("cart-new", 0..1).await;
    shop.promote().await;
    shop.run("cart-new", 1..4).await;
    shop.promote().await;
    assert_eq!((shop.split().await.as_str(), shop.status().await.phase), ("cart-old 50, cart-new 50", Promoting));
    shop.run("cart-new", 4..7).await;
    assert_eq!((shop.split().await.as_str(), shop.status().await.phase), ("cart-old 100", Promoted));
    assert_eq!((shop.route().await.process_of("cart-old"), shop.count("cart-old").await), ("cart-new", 7));
    shop.wait(30).await;
    assert_eq!((shop.count("cart-old").await, shop.count("cart-new").await), (0, 7));
    assert_eq!(code(shop.traffic.abort_rollout("shop", "cart").await), Conflict);

    // The manifests of the release before change nothing.
    shop.is_at_rest().await;
    assert_eq!(shop.traffic.put_rollout(&ten_then_fifty()).await.unwrap().effect, Effect::Unchanged);
    assert_eq!(shop.traffic.put_route(&front()).await.unwrap().effect, Effect::Unchanged);
    assert_eq!(shop.world.lrps.desire_lrp(&process("cart-old", 7)).await.unwrap().effect, Effect::Unchanged);

    shop.traffic.put_rollout(&ten_then_fifty().canary_process("cart-v3")).await.unwrap();
    shop.run("cart-v3", 0..1).await;
    let route = shop.route().await;
    assert_eq!(shown(&route), "cart-old 90, cart-new 10");
    assert_eq!((route.process_of("cart-old"), route.process_of("cart-new")), ("cart-new", "cart-v3"));

    // Naming the stable version as the canary takes the release back.
    shop.traffic.put_rollout(&ten_then_fifty()).await.unwrap();
    assert_eq!((shop.split().await.as_str(), shop.status().await.phase), ("cart-old 100", Promoted));

    shop.traffic.delete_rollout("shop", "cart").await.unwrap();
    assert_eq!((shop.route().await.process_of("cart-old"), shop.route().await.owner), ("cart-new", None));
    shop.world.lrps.scale_lrp("cart-new", 9).await.unwrap();
    assert_eq!(code(shop.traffic.put_rollout(&ten_then_fifty().stable_process("cart-old")).await), Conflict);
    assert_eq!(code(shop.traffic.put_rollout(&cart().stable_process("cart-old")).await), Conflict);
    shop.traffic.put_rollout(&ten_then_fifty().canary_process("cart-v3")).await.unwrap();
    let status = shop.status().await;
    assert_eq!((status.split.stable_process.as_str(), status.instances), ("cart-new", Some(9)));
}

async fn every_kind_of_step_does_its_work(on: On) {
    let trial = Judgement::default().destinations([Destination::new("trial", 5).hash("cart-v3")]);
    let steps = [
        SetCanaryScale(CanaryScale::replicas(3)),
        SetMirrorRoute(shadow()),
        SetHeaderRoute(qa()),
        SetWeight(10),
        Experiment(trial),
        SetHeaderRoute(HeaderRule::new("qa")),
        SetCanaryScale(CanaryScale::weight(20)),
        Plugin(Judgement::default().name("migrate")),
        SetCanaryScale(CanaryScale::match_traffic_weight()),
        Analysis(Judgement::default()),
    ];
    let shop = Shop::with(on, cart().steps(steps)).await;
    shop.run("cart-new", 0..2).await;
    assert_eq!((shop.split().await.as_str(), shop.status().await.step), ("cart-old 100", 0));
    assert_eq!(code(shop.judge(Verdict::new(true)).await), Conflict);
    shop.run("cart-new", 2..3).await;
    assert_eq!(shop.split().await, "cart-old 85, cart-new 10, trial 5 +qa +shadow");
    assert_eq!((shop.route().await.process_of("trial"), shop.waiting().await.as_str()), ("cart-v3", "a verdict"));
    shop.is_at_rest().await;

    assert_eq!(shop.judge(Verdict::new(true).step(4)).await.unwrap().step, 7);
    assert_eq!(code(shop.judge(Verdict::new(true).step(4)).await), Conflict);
    assert_eq!(code(shop.judge(Verdict::new(true).canary_process("cart-v3")).await), Conflict);
    assert_eq!(shop.split().await, "cart-old 90, cart-new 10 +shadow");
    // The third instance leaves the router first, and is stopped later.
    let document = shop.traffic.traefik_configuration().await.unwrap();
    let servers = document["http"]["services"]["process~cart-new"]["loadBalancer"]["servers"].as_array().unwrap().len();
    assert_eq!((servers, shop.count("cart-new").await), (2, 3));
    shop.wait(30).await;
    assert_eq!(shop.count("cart-new").await, 2);

    assert_eq!(shop.judge(Verdict::new(true)).await.unwrap().sizes["cart-new"].instances, 1);
    let failed = shop.judge(Verdict::new(false).reason("too slow")).await.unwrap();
    assert_eq!((failed.phase, failed.abort_reason.as_deref()), (Aborted, Some("too slow")));
    assert_eq!(shop.split().await, "cart-old 100");
}

async fn a_pause_keeps_its_deadline_through_a_restart(on: On) {
    let timed = Step::Pause(Pause::default().duration(seconds(600)));
    let shop = Shop::with(on, cart().steps([SetWeight(5), timed, SetWeight(10), pause()])).await;
    shop.run("cart-new", 0..1).await;
    shop.wait(599).await;
    assert_eq!(shop.split().await, "cart-old 95, cart-new 5");
    shop.world.store.shutdown().await;

    let (next, _) = shop.world.site.open(Store::builder().converge(true).clock(shop.world.clock.clone())).await;
    shop.world.clock.advance(seconds(1));
    let split = async || shown(&next.traffic().get_route("shop", "front").await.unwrap());
    until("the pause ends", async || split().await == "cart-old 90, cart-new 10").await;
}

#[tokio::test]
async fn weight_and_rules_leave_with_the_last_canary_and_come_back_with_it() {
    let shop = Shop::with(On::Local, cart().steps([SetHeaderRoute(qa()), SetWeight(10), pause()])).await;
    shop.run("cart-new", 0..1).await;
    shop.lose("cart-new", 0..1).await;
    assert_eq!(shop.split().await, "cart-old 100");
    shop.run("cart-new", 0..1).await;
    assert_eq!(shop.split().await, "cart-old 90, cart-new 10 +qa");
}

#[tokio::test]
async fn traffic_goes_back_only_as_far_as_the_stable_service_can_carry_it() {
    let shop = Shop::with(On::Local, cart().steps([SetWeight(80), pause()])).await;
    shop.run("cart-new", 0..6).await;
    shop.lose("cart-old", 4..7).await;
    assert_eq!(shop.split().await, "cart-old 20, cart-new 80");
    shop.abort().await;
    shop.wait(60).await;
    assert_eq!((shop.split().await.as_str(), shop.count("cart-new").await), ("cart-old 57, cart-new 43", 6));
    assert_eq!(shop.waiting().await, "cart-old cannot take more traffic with 4 of 7 instances available");
    shop.run("cart-old", 4..7).await;
    assert_eq!(shop.split().await, "cart-old 100");
}

#[tokio::test]
async fn a_full_promotion_gives_the_canary_no_weight_that_it_has_not_the_instances_for() {
    let shop = Shop::with(On::Local, ten_then_fifty()).await;
    shop.run("cart-new", 0..1).await;
    shop.traffic.promote_rollout("shop", "cart", true).await.unwrap();
    assert_eq!((shop.split().await.as_str(), shop.count("cart-new").await), ("cart-old 90, cart-new 10", 7));
    shop.run("cart-new", 1..7).await;
    assert_eq!(shop.status().await.phase, Promoted);
}

#[tokio::test]
async fn adding_steps_does_not_strand_what_the_canary_carries() {
    let shop = Shop::with(On::Local, cart()).await;
    shop.world.lrps.scale_lrp("cart-new", 7).await.unwrap();
    shop.run("cart-new", 0..7).await;
    shop.promote().await;
    shop.lose("cart-old", 0..7).await;
    shop.traffic.put_rollout(&cart().steps([pause()])).await.unwrap();
    shop.wait(60).await;
    assert_eq!((shop.split().await.as_str(), shop.count("cart-new").await), ("cart-old 0, cart-new 100", 7));
    shop.run("cart-old", 0..7).await;
    assert_eq!(shop.split().await, "cart-old 100");
}

#[tokio::test]
async fn a_version_is_kept_while_another_route_goes_to_it() {
    let shop = Shop::with(On::Local, cart().steps([SetWeight(100)])).await;
    shop.traffic.put_route(&Route::new("shop", "api", "api.example", "cart-old")).await.unwrap();
    shop.run("cart-new", 0..7).await;
    shop.wait(60).await;
    assert_eq!((shop.status().await.phase, shop.count("cart-old").await), (Promoted, 7));
    assert_eq!(shop.waiting().await, "cart-old is kept, since the route shop/api still goes to it");
    shop.traffic.put_rollout(&cart().steps([SetWeight(100)]).routes(["front", "api"])).await.unwrap();
    shop.wait(30).await;
    assert_eq!(shop.count("cart-old").await, 0);
}

#[tokio::test]
async fn the_retire_delay_starts_again_when_a_router_stops_confirming() {
    let shop = Shop::with(On::Local, ten_then_fifty()).await;
    shop.run("cart-new", 0..1).await;
    shop.abort().await;
    let sound = String::from_utf8(shop.world.site.get("route/shop/front").await.unwrap().bytes).unwrap();
    shop.world.site.set("route/shop/front", Some("damaged")).await;
    shop.wait(60).await;
    shop.world.site.set("route/shop/front", Some(&sound)).await;
    shop.wait(0).await;
    assert_eq!(shop.count("cart-new").await, 1);
    shop.wait(30).await;
    assert_eq!(shop.count("cart-new").await, 0);
}

#[tokio::test]
async fn an_experiment_does_not_inherit_the_process_of_the_one_before() {
    let trials = [Destination::new("trial", 5).hash("cart-v3"), Destination::new("trial", 5)];
    let shop =
        Shop::with(On::Local, cart().steps(trials.map(|one| Experiment(Judgement::default().destinations([one])))))
            .await;
    assert_eq!(shop.route().await.process_of("trial"), "cart-v3");
    shop.promote().await;
    assert_eq!(shop.route().await.process_of("trial"), "trial");

    let deep = (0..130).fold(trimtab::json!(1), |inner, _| trimtab::json!([inner]));
    let unreadable = cart().steps([Plugin(Judgement::default().config(deep))]);
    assert_eq!(crate::support::bad_fields(shop.traffic.put_rollout(&unreadable).await), ["steps[0].plugin.config"]);
}

#[tokio::test]
async fn a_missing_route_holds_the_steps_but_not_an_abort() {
    let shop = Shop::open(On::Local, Store::builder()).await;
    let (both, api) = (ten_then_fifty().routes(["front", "api"]), Route::new("shop", "api", "api.example", "cart-old"));
    assert_eq!(code(shop.world.site.writes_nothing(shop.traffic.put_rollout(&both)).await), RouteNotFound);
    shop.traffic.put_route(&api).await.unwrap();
    shop.traffic.put_rollout(&both).await.unwrap();
    shop.run("cart-new", 0..1).await;
    shop.traffic.delete_route("shop", "api").await.unwrap();
    assert_eq!(shown(&shop.traffic.put_route(&api).await.unwrap().record), "cart-old 90, cart-new 10");

    shop.traffic.delete_route("shop", "api").await.unwrap();
    shop.promote().await;
    shop.run("cart-new", 1..4).await;
    assert_eq!(shop.split().await, "cart-old 90, cart-new 10");
    assert_eq!(shop.waiting().await, "the router store: the route shop/api does not exist");
    shop.is_at_rest().await;
    shop.abort().await;
    assert_eq!((shop.split().await.as_str(), shop.waiting().await.as_str()), ("cart-old 100", ""));
}

#[tokio::test]
async fn what_a_rollout_owns_is_not_for_others_to_change() {
    let shop = Shop::with(On::Local, ten_then_fifty()).await;
    let (traffic, mut rival) = (&shop.traffic, ten_then_fifty());
    rival.name = "rival".to_owned();
    shop.world.pass().await;
    let refusals = async {
        assert_eq!(code(traffic.put_rollout(&rival).await), RouteOwned);
        assert_eq!(code(traffic.put_route(&front().to(RouteBackend::new("billing", 1))).await), BackendMismatch);
        assert_eq!(code(traffic.set_rollout_weight("shop", "cart", 5, &[]).await), Conflict);
        assert_eq!(code(traffic.set_weight(&cart(), 5, &[]).await), Conflict);
        assert_eq!(code(traffic.put_rollout(&ten_then_fifty().stable_process("cart-v3")).await), Conflict);
        assert_eq!(code(traffic.put_rollout(&ten_then_fifty().router("absent", 1)).await), InvalidConfig);
        assert_eq!(code(shop.world.lrps.scale_lrp("cart-new", 3).await), Conflict);
    };
    shop.world.site.writes_nothing(refusals).await;

    traffic.put_route(&Route::new("shop", "api", "api.example", "cart-old")).await.unwrap();
    let waiting = traffic.put_rollout(&rival.routes(["api"])).await.unwrap().record.status.waiting;
    assert_eq!(waiting.as_deref(), Some("cart-old is scaled by the rollout shop/cart"));
    traffic.delete_rollout("shop", "rival").await.unwrap();

    // As when a full database let only the record go.
    shop.world.site.set("rollout/shop/cart", None).await;
    shop.world.pass().await;
    shop.world.lrps.scale_lrp("cart-new", 3).await.unwrap();
    assert!(!traffic.delete_rollout("shop", "cart").await.unwrap());
    assert_eq!(shop.route().await.owner, None);
}

#[tokio::test]
async fn whatever_happens_traffic_goes_only_where_it_is_served_and_the_rollout_comes_to_rest() {
    for seed in 0..8 {
        let (shop, mut random) = (Shop::with(On::Local, ten_then_fifty()).await, fastrand::Rng::with_seed(seed));
        for _ in 0..40 {
            let guid = ["cart-old", "cart-new", "cart-v3"][random.usize(..3)];
            let copies = shop.world.lrps.get_actual_lrps_by_process_guid(guid, None).await.unwrap().items;
            let order = match random.u8(..10) {
                0 => shop.traffic.abort_rollout("shop", "cart").await.map(drop),
                1 => shop.traffic.retry_rollout("shop", "cart").await.map(drop),
                2 | 3 => shop.traffic.promote_rollout("shop", "cart", random.u8(..4) == 0).await.map(drop),
                4 => shop.traffic.put_rollout(&ten_then_fifty().canary_process(guid)).await.map(drop),
                _ => Ok(()),
            };
            assert!(order.as_ref().err().is_none_or(|error| error.code() == Conflict), "seed {seed}: {order:?}");
            for copy in copies {
                let only = copy.index..copy.index + 1;
                if copy.stopping {
                    shop.lose(guid, only).await;
                } else if copy.host.is_none() && random.u8(..8) > 0 {
                    shop.run(guid, only).await;
                }
            }
            shop.wait(random.u64(..25)).await;

            let route = shop.route().await;
            for backend in route.backends().filter(|backend| backend.weight > 0) {
                let copies =
                    shop.world.lrps.get_actual_lrps_by_process_guid(route.process_of(&backend.name), None).await;
                let serving = copies.unwrap().items.iter().filter(|copy| copy.host.is_some() && !copy.stopping).count();
                assert!(serving as i32 * 100 >= backend.weight * 7, "seed {seed}: {serving} serve {}", shown(&route));
            }
        }
        shop.is_at_rest().await;
    }
}
