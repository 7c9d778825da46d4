//! Rollouts that meet trouble, and going back from them.

use trimtab::ErrorCode::Conflict;
use trimtab::RolloutPhase::{Aborted, Paused, Progressing, Promoted};
use trimtab::Step::{Analysis, SetWeight};
use trimtab::{Instance, Judgement, Route};

use crate::support::shop::{Shop, pause, ten_then_fifty};
use crate::support::traffic::cart;
use crate::support::world::On;
use crate::support::{code, seconds};

on_both_backends!(
    a_newer_canary_takes_the_share_that_the_stable_process_cannot,
    a_canary_that_never_runs_is_aborted_at_its_deadline,
    a_promotion_that_names_its_step_passes_no_other,
    the_weight_follows_what_runs,
    a_promoted_service_works_on_a_new_route_and_can_be_undone,
    nothing_proceeds_until_a_named_router_has_fetched,
);

async fn a_newer_canary_takes_the_share_that_the_stable_process_cannot(on: On) {
    let shop = Shop::with(on, ten_then_fifty()).await;
    shop.run("cart-new", 0..1).await;
    shop.lose("cart-old", 6..7).await;
    shop.traffic.put_rollout(&ten_then_fifty().canary_process("cart-v3")).await.unwrap();
    assert_eq!((shop.count("cart-v3").await, shop.route().await.process_of("cart-new")), (1, "cart-new"));
    shop.run("cart-v3", 0..1).await;
    assert_eq!(
        (&*shop.split().await, shop.route().await.process_of("cart-new")),
        ("cart-old 90, cart-new 10", "cart-v3")
    );
    shop.wait(30).await;
    assert_eq!((shop.count("cart-new").await, shop.status().await.phase), (0, Paused));
    shop.is_at_rest().await;
}

async fn a_canary_that_never_runs_is_aborted_at_its_deadline(on: On) {
    let shop = Shop::with(on, ten_then_fifty().progress_deadline(seconds(60))).await;
    shop.world.pass().await;
    let instance = Instance::new("cart-new", 0, "k1", "ash");
    shop.world.lrps.report_actual_lrp_as_starting(&instance).await.unwrap();
    shop.world.lrps.crash_actual_lrp(&instance, "exited with status 1").await.unwrap();
    shop.wait(59).await;
    let short = "0 of 1 instance of cart-new is available; one exited with status 1";
    assert_eq!(shop.waiting().await, short);
    shop.wait(1).await;
    let status = shop.status().await;
    assert_eq!((status.phase, status.abort_reason), (Aborted, Some(format!("it made no progress in 1m: {short}"))));

    shop.traffic.retry_rollout("shop", "cart").await.unwrap();
    shop.run("cart-new", 0..1).await;
    shop.wait(600).await;
    assert_eq!(shop.status().await.phase, Paused, "a pause is no lack of progress");
}

async fn a_promotion_that_names_its_step_passes_no_other(on: On) {
    let shop = Shop::with(on, cart().steps([pause(), Analysis(Judgement::default())])).await;
    shop.traffic.promote_rollout_step("shop", "cart", 0, false).await.unwrap();
    assert_eq!(code(shop.traffic.promote_rollout_step("shop", "cart", 0, false).await), Conflict);
    assert_eq!((shop.status().await.step, &*shop.waiting().await), (1, "a verdict"));
}

async fn the_weight_follows_what_runs(on: On) {
    let shop = Shop::with(on, cart().instances(10).steps([SetWeight(80), pause()])).await;
    shop.run("cart-old", 7..10).await;
    shop.run("cart-new", 0..8).await;
    shop.lose("cart-new", 1..8).await;
    assert_eq!(shop.split().await, "cart-old 90, cart-new 10");
    shop.run("cart-new", 1..4).await;
    assert_eq!(shop.split().await, "cart-old 60, cart-new 40");
    shop.run("cart-new", 4..8).await;
    assert_eq!(shop.split().await, "cart-old 20, cart-new 80");
}

async fn a_promoted_service_works_on_a_new_route_and_can_be_undone(on: On) {
    let shop = Shop::with(on, ten_then_fifty()).await;
    shop.traffic.promote_rollout("shop", "cart", true).await.unwrap();
    shop.run("cart-new", 0..7).await;
    for name in ["soon", "later"] {
        let added = shop.traffic.put_route(&Route::new("shop", name, "api.example", "cart-old")).await.unwrap();
        assert_eq!(added.record.process_of("cart-old"), "cart-new");
        shop.traffic.delete_route("shop", name).await.unwrap();
        shop.wait(30).await;
    }
    shop.world.obey().await;

    shop.traffic.undo_rollout("shop", "cart").await.unwrap();
    assert_eq!((shop.count("cart-old").await, &*shop.split().await), (7, "cart-old 100"));
    assert_eq!(shop.route().await.process_of("cart-old"), "cart-new", "nothing of the old version runs yet");
    shop.run("cart-old", 0..7).await;
    assert_eq!((shop.status().await.phase, shop.route().await.process_of("cart-old")), (Promoted, "cart-old"));
    shop.wait(30).await;
    assert_eq!(shop.count("cart-new").await, 0);
}

async fn nothing_proceeds_until_a_named_router_has_fetched(on: On) {
    let shop = Shop::open(on, trimtab::Store::builder()).await;
    let poll = async || {
        shop.traffic.traefik_configuration_for("edge").await.unwrap();
        shop.world.pass().await;
    };
    poll().await;
    shop.traffic.put_rollout(&cart().steps([SetWeight(10), SetWeight(50)])).await.unwrap();
    shop.run("cart-new", 0..1).await;
    shop.wait(119).await;
    assert_eq!(
        (shop.status().await.phase, &*shop.waiting().await),
        (Progressing, "the router edge has not fetched the routes")
    );
    shop.wait(1).await;
    assert_eq!((shop.status().await.phase, shop.status().await.step), (Paused, 0));
    assert_eq!(code(shop.traffic.promote_rollout("shop", "cart", false).await), Conflict);
    assert!(shop.world.store.status().await.unwrap().warnings.iter().any(|warning| warning.contains("router edge")));
    shop.is_at_rest().await;

    poll().await;
    shop.run("cart-new", 1..4).await;
    poll().await;
    shop.run("cart-new", 4..7).await;
    poll().await;
    shop.wait(60).await;
    assert_eq!((shop.status().await.phase, shop.count("cart-old").await), (Promoted, 7));
    poll().await;
    shop.wait(3).await;
    assert_eq!((shop.count("cart-old").await, shop.world.stops().await.len()), (0, 7));
    shop.world.site.writes_nothing(poll()).await;
}
