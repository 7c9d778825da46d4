//! The store's own routes: their rules, their writes, and the document for Traefik.

use futures_util::future::join_all;
use serde_json::json;
use trimtab::ErrorCode::*;
use trimtab::{
    Destination, Effect, HeaderRule, Instance, MirrorMatch, MirrorRule, PortMapping, Route, RouteBackend, RouteRule,
    Router, RunReport, Store, StringMatch, Traffic, Verification,
};

use crate::support::traffic::{cart, front, listed, qa, shadow, shown};
use crate::support::world::{On, World};
use crate::support::{code, process};

on_both_backends!(
    routes_change_at_one_revision_and_a_repeat_is_silent,
    rules_choose_backends_in_the_order_of_their_names,
    racing_writers_leave_routes_split_alike,
    a_rollout_with_no_steps_is_driven_by_hand,
);

async fn shop(on: On) -> (World, Traffic) {
    let mut world = World::new(on).await;
    let traffic = world.store.traffic();
    traffic.put_route(&front()).await.unwrap();
    traffic.put_route(&Route::new("edge", "api", "api.example", "cart-old")).await.unwrap();
    world.events().await;
    (world, traffic)
}

async fn stored(traffic: &Traffic) -> Route {
    traffic.get_route("shop", "front").await.unwrap()
}

/// Cases 2 and 11.
async fn routes_change_at_one_revision_and_a_repeat_is_silent(on: On) {
    let (mut world, traffic) = shop(on).await;
    let both = cart().routes(["front", "edge/api"]);
    traffic.set_weight(&both, 30, &[]).await.unwrap();
    assert_eq!(world.kinds().await, ["route_changed"; 2]);
    let revision = async |key: &str| world.site.get(key).await.unwrap().revision;
    assert_eq!(revision("route/shop/front").await, revision("route/edge/api").await);
    world.site.writes_nothing(traffic.set_weight(&both, 30, &[])).await.unwrap();
    assert!(world.events().await.is_empty());

    let names: Vec<String> = (0..33).map(|number| format!("r{number}")).collect();
    for name in &names {
        traffic.put_route(&Route::new("shop", name, "shop.example", "cart-old")).await.unwrap();
    }
    assert_eq!(code(traffic.set_weight(&cart().routes(&names), 1, &[]).await), InvalidConfig);
    traffic.set_weight(&cart().routes(&names[..32]), 1, &[]).await.unwrap();
}

/// Cases 15 to 17.
async fn rules_choose_backends_in_the_order_of_their_names(on: On) {
    let (world, traffic) = shop(on).await;
    traffic.set_weight(&cart(), 15, &[]).await.unwrap();
    traffic.set_mirror_route(&cart(), &shadow()).await.unwrap();
    traffic.set_header_route(&cart(), &qa()).await.unwrap();
    let route = stored(&traffic).await;
    assert_eq!(shown(&route), "cart-old 85, cart-new 15 +qa +shadow");
    let resolve = |method, path, headers: &[_]| {
        let resolved = route.resolve(method, path, headers);
        (listed(&resolved.backends), listed(&resolved.mirror))
    };
    let by_weight = |mirror: &str| ("cart-old 85, cart-new 15".to_owned(), mirror.to_owned());
    assert_eq!(resolve("GET", "/items/4", &[("x-build", "rc7")]), ("cart-new 100".to_owned(), String::new()));
    assert_eq!(resolve("GET", "/", &[("x-build", "RC7")]), by_weight(""));
    assert_eq!(resolve("GET", "/", &[("x-team", "blue2")]), by_weight(""));
    assert_eq!(resolve("GET", "/items/4", &[]), by_weight("cart-new 25"));
    assert_eq!(resolve("POST", "/items/4", &[]), by_weight(""));

    traffic.set_header_route(&cart(), &HeaderRule::new("qa")).await.unwrap();
    assert_eq!(shown(&stored(&traffic).await), "cart-old 85, cart-new 15 +shadow");
    traffic.set_header_route(&cart(), &qa()).await.unwrap();
    traffic.remove_managed_routes(&cart()).await.unwrap();
    assert_eq!(shown(&stored(&traffic).await), "cart-old 85, cart-new 15");
    world.site.writes_nothing(traffic.remove_managed_routes(&cart())).await.unwrap();
}

async fn racing_writers_leave_routes_split_alike(on: On) {
    let (world, traffic) = shop(on).await;
    let other = world.site.open(Store::builder()).await.0.traffic();
    let both = cart().routes(["front", "edge/api"]);
    let writes = (1..=20).map(|weight| [&traffic, &other][weight as usize % 2].set_weight(&both, weight, &[]));
    join_all(writes).await.into_iter().for_each(Result::unwrap);
    assert_eq!(shown(&stored(&traffic).await), shown(&traffic.get_route("edge", "api").await.unwrap()));
}

async fn a_rollout_with_no_steps_is_driven_by_hand(on: On) {
    let (world, traffic) = shop(on).await;
    traffic.put_rollout(&cart().canary_process("cart-v2")).await.unwrap();
    let trial = [Destination::new("trial", 5).hash("trial-v1")];
    traffic.set_rollout_rule("shop", "cart", &RouteRule::Header(qa())).await.unwrap();
    assert_eq!(stored(&traffic).await.process_of("cart-new"), "cart-v2");
    assert_eq!(traffic.set_rollout_weight("shop", "cart", 20, &trial).await.unwrap().record.status.split.weight, 20);
    let route = stored(&traffic).await;
    assert_eq!(
        (shown(&route).as_str(), route.process_of("trial")),
        ("cart-old 75, cart-new 20, trial 5 +qa", "trial-v1")
    );
    let again = world.site.writes_nothing(traffic.set_rollout_weight("shop", "cart", 20, &trial)).await;
    assert_eq!(again.unwrap().effect, Effect::Unchanged);

    // The user's weights stand, and the owner's rule stays.
    traffic.put_route(&front()).await.unwrap();
    world.site.writes_nothing(world.pass()).await;
    assert_eq!(shown(&stored(&traffic).await), "cart-old 100 +qa");
    assert!(traffic.get_rollout("shop", "cart").await.unwrap().status.waiting.unwrap().contains("shop/front"));
    assert_eq!(traffic.promote_rollout("shop", "cart", false).await.unwrap().record.status.waiting, None);
    assert_eq!(shown(&stored(&traffic).await), "cart-old 0, cart-new 100");
    traffic.abort_rollout("shop", "cart").await.unwrap();
    assert_eq!(shown(&stored(&traffic).await), "cart-old 100");
    assert_eq!(code(traffic.retry_rollout("shop", "cart").await), Conflict);

    traffic.put_rollout(&cart().routes(["edge/api"])).await.unwrap();
    assert_eq!(stored(&traffic).await.owner, None);
    traffic.set_rollout_rule("shop", "cart", &RouteRule::Header(qa())).await.unwrap();
    assert!(traffic.delete_rollout("shop", "cart").await.unwrap());
    let api = traffic.get_route("edge", "api").await.unwrap();
    assert_eq!((shown(&api).as_str(), api.owner), ("cart-old 100", None));
}

#[tokio::test]
async fn bad_rules_and_routes_name_their_field_and_change_nothing() {
    let (world, traffic) = shop(On::Local).await;
    let fault = |result: trimtab::Result<()>| {
        let error = result.unwrap_err();
        format!("{} {}", error.code(), error.fields()[0].field)
    };
    let mut both = StringMatch::exact("a");
    both.prefix = Some("b".to_owned());
    let header = |name: &str, test| HeaderRule::new("qa").header(name, test);
    let method = |test| MirrorRule::new("shadow").matching(MirrorMatch::default().method(test));
    let refusals = async {
        for (rule, field) in [
            (HeaderRule::new("other"), "name"),
            (header("X", both), "match[0].headerValue"),
            (header("X", StringMatch::regex("(")), "match[0].headerValue"),
            (header("X Y", StringMatch::exact("a")), "match[0].headerName"),
            (header("host", StringMatch::exact("a")), "match[0].headerName"),
            (header("X", StringMatch::exact("a".repeat(3000))), "match"),
        ] {
            assert_eq!(fault(traffic.set_header_route(&cart(), &rule).await), format!("InvalidRule {field}"));
        }
        for (rule, field) in [
            (shadow().percentage(101), "percentage"),
            (shadow().percentage(-1), "percentage"),
            (method(StringMatch::exact("get")), "match[0].method"),
            (method(StringMatch::prefix("X")), "match[0].method"),
        ] {
            assert_eq!(fault(traffic.set_mirror_route(&cart(), &rule).await), format!("InvalidRule {field}"));
        }
        let alternates =
            |names: &[&str]| front().alternate_backends(names.iter().map(|name| RouteBackend::new(*name, 1)));
        for (route, expected) in [
            (Route::new("shop", "front", "a`) || Host(`b", "x"), "Invalid host"),
            (front().path("cart"), "Invalid path"),
            (front().path("/a b"), "Invalid path"),
            (front().to(RouteBackend::new("", 1)), "Invalid to.name"),
            (front().to(RouteBackend::new("x", 257)), "InvalidWeight to.weight"),
            (alternates(&["a", "a"]), "Invalid alternateBackends[1].name"),
            (alternates(&["a", "b", "c", "d"]), "TooManyBackends alternateBackends"),
        ] {
            assert_eq!(fault(traffic.put_route(&route).await.map(drop)), expected);
        }
    };
    world.site.writes_nothing(refusals).await;
}

#[tokio::test]
async fn any_series_of_weights_keeps_foreign_backends_and_the_total() {
    let (_world, traffic) = shop(On::Local).await;
    traffic.put_route(&front().alternate_backends([RouteBackend::new("legacy", 7)])).await.unwrap();
    let (mut random, mut applied) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..200 {
        let names = ["a", "b", "legacy"].into_iter().filter(|_| random.u8(..3) == 0).collect::<Vec<_>>();
        let extras: Vec<_> = names.into_iter().map(|name| Destination::new(name, random.i32(-1..20))).collect();
        let (weight, before) = (random.i32(-5..110), stored(&traffic).await);
        let verdict = traffic.verify_weight(&cart(), weight, &extras).await;
        let (result, after) = (traffic.set_weight(&cart(), weight, &extras).await, stored(&traffic).await);
        assert_eq!(result.as_ref().err(), verdict.as_ref().err());
        assert_eq!(after != before, verdict == Ok(Verification::NotVerified));
        assert_eq!(after.alternate_backends[0], RouteBackend::new("legacy", 7));
        assert_eq!(after.backends().map(|backend| backend.weight).sum::<i32>(), 107);
        applied += u32::from(result.is_ok());
    }
    assert!(applied > 50);
}

#[tokio::test]
async fn traefik_gets_the_live_endpoints_of_what_each_service_stands_for() {
    let (world, traffic) = shop(On::Local).await;
    traffic.delete_route("edge", "api").await.unwrap();
    world.lrps.desire_lrp(&process("cart-v1", 5)).await.unwrap();
    let ports = [(8080, 31000), (9090, 31001)].map(|(inner, outer)| PortMapping::new(inner).host_port(outer));
    for (index, host) in ["10.0.0.1", "fd00::1", "evil/x?", "10.0.0.4"].into_iter().enumerate() {
        let instance = Instance::new("cart-v1", index as u32, format!("k{index}"), "ash");
        world.lrps.report_actual_lrp_as_running(&instance, &RunReport::new(host).ports(ports)).await.unwrap();
    }
    world.lrps.retire_actual_lrp("cart-v1", 3).await.unwrap();
    let mut route = front().path("/a\"`é/");
    route.port = json!({"targetPort": 9090}).as_object().cloned();
    traffic.put_route(&route).await.unwrap();
    traffic.update_hash(&cart(), "", "cart-v1", &[]).await.unwrap();
    traffic.set_weight(&cart(), 15, &[]).await.unwrap();

    let servers = json!([{"url": "http://10.0.0.1:31001"}, {"url": "http://[fd00::1]:31001"}]);
    let rule = r#"Host("shop.example") && (Path("/a\"`\U000000e9") || PathPrefix("/a\"`\U000000e9/"))"#;
    let expected = json!({"http": {
        "middlewares": {"retry": {"retry": {"attempts": 8}}},
        "routers": {"route~shop~front": {"rule": rule, "service": "route~shop~front", "priority": 448, "middlewares": ["retry"]}},
        "services": {
            // The canary has nobody to answer, so its share goes to the rest.
            "route~shop~front": {"weighted": {"services": [{"name": "process~cart-v1~9090", "weight": 85}]}},
            "process~cart-v1~9090": {"loadBalancer": {"passHostHeader": true, "servers": servers}},
            "process~cart-new~9090": {"loadBalancer": {"passHostHeader": true}},
        },
    }});
    assert_eq!(traffic.traefik_configuration().await.unwrap(), expected);
}
