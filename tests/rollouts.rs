//! Rollouts with steps, on a clock that the tests move.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use trimtab::ErrorCode::*;
use trimtab::RolloutPhase::*;
use trimtab::Step::{Analysis, Experiment, Plugin, SetCanaryScale, SetHeaderRoute, SetMirrorRoute, SetWeight};
use trimtab::{
    CanaryScale, Destination, Effect, HeaderRule, Instance, Judgement, MirrorRule, Pause, PortMapping, Result, Rollout,
    RolloutStatus, Route, RouteBackend, Router, Step, Store, StoreBuilder, Timing, Traffic, Verdict, Verification,
};

use crate::support::traffic::{cart, front, qa, shadow, shown};
use crate::support::world::{On, Site, World};
use crate::support::{address, code, process, seconds, until};

on_both_backends!(
    the_weight_waits_for_instances_and_an_abort_takes_it_back,
    a_rollout_is_promoted_and_the_next_version_starts_over,
    every_kind_of_step_does_its_work,
    a_pause_keeps_its_deadline_through_a_restart,
    another_router_is_driven_in_order_and_holds_the_step_until_it_confirms,
);

fn pause() -> Step {
    Step::Pause(Pause::default())
}

fn ten_then_fifty() -> Rollout {
    cart().steps([SetWeight(10), pause(), SetWeight(50), pause()])
}

struct Shop {
    world: World,
    traffic: Traffic,
}

impl Shop {
    /// `cart-old` runs 7 instances, and `cart-new` none.
    async fn open(on: On, builder: StoreBuilder) -> Self {
        let world = World::at(Site::new(on), builder).await;
        let shop = Self { traffic: world.store.traffic(), world };
        shop.traffic.put_route(&front()).await.unwrap();
        for (guid, count) in [("cart-old", 7), ("cart-new", 0), ("cart-v3", 0)] {
            shop.world.lrps.desire_lrp(&process(guid, count)).await.unwrap();
        }
        shop.run("cart-old", 0..7).await;
        shop
    }

    async fn with(on: On, rollout: Rollout) -> Self {
        let shop = Self::open(on, Store::builder()).await;
        shop.traffic.put_rollout(&rollout).await.unwrap();
        shop
    }

    async fn run(&self, guid: &str, indices: std::ops::Range<u32>) {
        for index in indices {
            let instance = Instance::new(guid, index, format!("k{index}-{}", fastrand::u32(..)), "ash");
            let report = address().ports([PortMapping::new(8000 + index as u16)]);
            self.world.lrps.report_actual_lrp_as_running(&instance, &report).await.unwrap();
        }
        self.world.pass().await;
    }

    async fn lose(&self, guid: &str, indices: std::ops::Range<u32>) {
        for index in indices {
            let copy =
                self.world.lrps.get_actual_lrps_by_process_guid(guid, Some(index)).await.unwrap().items.remove(0);
            self.world.lrps.remove_actual_lrp_for_index(guid, index, &copy.instance_guid.unwrap()).await.unwrap();
        }
        self.world.pass().await;
    }

    async fn wait(&self, time: u64) {
        self.world.clock.advance(seconds(time));
        self.world.pass().await;
    }

    async fn route(&self) -> Route {
        self.traffic.get_route("shop", "front").await.unwrap()
    }

    async fn split(&self) -> String {
        shown(&self.route().await)
    }

    async fn status(&self) -> RolloutStatus {
        self.traffic.get_rollout("shop", "cart").await.unwrap().status
    }

    async fn waiting(&self) -> String {
        self.status().await.waiting.unwrap_or_default()
    }

    async fn count(&self, guid: &str) -> u32 {
        self.world.lrps.get_desired_lrp(guid).await.unwrap().instances
    }

    async fn promote(&self) {
        self.traffic.promote_rollout("shop", "cart", false).await.unwrap();
    }

    async fn abort(&self) {
        self.traffic.abort_rollout("shop", "cart").await.unwrap();
    }

    async fn judge(&self, verdict: Verdict) -> Result<RolloutStatus> {
        self.traffic.judge_rollout("shop", "cart", &verdict).await.map(|applied| applied.record.status)
    }

    async fn is_at_rest(&self) {
        self.world.pass().await;
        assert_eq!(self.world.site.writes_nothing(self.world.pass()).await.rules.rollouts, 0);
    }
}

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

/// Notes its calls, and shows a weight only while it is not stuck.
#[derive(Clone, Default)]
struct Mesh(Arc<Mutex<MeshState>>);

#[derive(Default)]
struct MeshState {
    calls: Vec<String>,
    weight: i32,
    is_stuck: bool,
    panics: bool,
}

impl Mesh {
    fn note(&self, call: String) -> Result<()> {
        self.0.lock().unwrap().calls.push(call);
        Ok(())
    }

    fn take_calls(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap().calls)
    }
}

#[async_trait]
impl Router for Mesh {
    fn type_name(&self) -> &str {
        "Mesh"
    }

    async fn init(&self) -> Result<()> {
        Ok(())
    }

    async fn set_weight(&self, _: &Rollout, weight: i32, _: &[Destination]) -> Result<()> {
        let mut state = self.0.lock().unwrap();
        state.calls.push(format!("weight {weight}"));
        state.weight = if state.is_stuck { state.weight } else { weight };
        Ok(())
    }

    async fn verify_weight(&self, _: &Rollout, weight: i32, _: &[Destination]) -> Result<Verification> {
        let panics = self.0.lock().unwrap().panics;
        assert!(!panics, "this panic is the test's own");
        Ok(if self.0.lock().unwrap().weight == weight { Verification::Verified } else { Verification::NotVerified })
    }

    async fn update_hash(&self, _: &Rollout, canary: &str, stable: &str, _: &[Destination]) -> Result<()> {
        self.note(format!("hashes {canary} {stable}"))
    }

    async fn set_header_route(&self, _: &Rollout, rule: &HeaderRule) -> Result<()> {
        self.note(format!("header {} {}", rule.name, rule.matches.len()))
    }

    async fn set_mirror_route(&self, _: &Rollout, rule: &MirrorRule) -> Result<()> {
        self.note(format!("mirror {}", rule.name))
    }

    async fn remove_managed_routes(&self, _: &Rollout) -> Result<()> {
        self.note("no rules".to_owned())
    }

    async fn release(&self, _: &Rollout, _: Option<&Rollout>) -> Result<()> {
        self.note("release".to_owned())
    }
}

async fn another_router_is_driven_in_order_and_holds_the_step_until_it_confirms(on: On) {
    let (mesh, timing) = (Mesh::default(), Timing::default().verify_interval(Duration::from_millis(50)));
    let shop = Shop::open(on, Store::builder().converge(true).timing(timing).router("mesh", mesh.clone())).await;
    let rollout = cart().router("mesh", true).steps([SetMirrorRoute(shadow()), SetWeight(10), pause()]);
    mesh.0.lock().unwrap().is_stuck = true;
    shop.traffic.put_rollout(&rollout).await.unwrap();
    shop.run("cart-new", 0..1).await;
    until("it waits", async || shop.waiting().await == "the router mesh: it does not show the weight yet").await;
    assert_eq!(shop.status().await.step, 1);
    mesh.0.lock().unwrap().is_stuck = false;
    until("it pauses", async || shop.status().await.phase == Paused).await;
    let calls = mesh.take_calls();
    assert_eq!(calls[calls.len() - 4..], ["header qa 0", "mirror shadow", "hashes cart-new cart-old", "weight 10"]);

    mesh.0.lock().unwrap().weight = 99;
    until("the drift is put right", async || mesh.0.lock().unwrap().weight == 10).await;

    // A router that fails keeps the old canary's instances, and its hash.
    mesh.0.lock().unwrap().panics = true;
    until("it fails", async || shop.waiting().await == "the router mesh: the router panicked").await;
    mesh.take_calls();
    shop.traffic.put_rollout(&rollout.canary_process("cart-v3")).await.unwrap();
    shop.wait(60).await;
    assert_eq!((shop.count("cart-new").await, shop.count("cart-v3").await), (1, 0));
    mesh.0.lock().unwrap().panics = false;
    until("the new version starts", async || shop.waiting().await.ends_with("of cart-v3 are available")).await;
    let calls = mesh.take_calls();
    let position = |call: &str| calls.iter().position(|made| made == call).unwrap();
    assert!(position("weight 0") < position("hashes cart-v3 cart-old"), "{calls:?}");

    shop.traffic.delete_rollout("shop", "cart").await.unwrap();
    assert_eq!(mesh.take_calls(), ["release"]);
}
