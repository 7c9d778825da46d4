//! The worked cases on weights, which every router must pass.

use serde_json::{Value, json};
use trimtab::ErrorCode::*;
use trimtab::{Destination, OpenshiftTrafficRouting, Rollout, Route, RouteBackend, Router, Traffic, Verification};

use crate::support::code;
use crate::support::routers::Kube;
use crate::support::traffic::{cart, listed};
use crate::support::world::{On, World};

on_both_backends!(the_store_passes_the_cases);

async fn the_store_passes_the_cases(on: On) {
    let world = World::new(on).await;
    let traffic = world.store.traffic();
    assert_eq!((traffic.type_name(), traffic.init().await), ("Store", Ok(())));
    all_cases(&traffic, &Place::Store(&traffic)).await;
}

/// Where a router's routes are.
pub enum Place<'a> {
    Store(&'a Traffic),
    Cluster(&'a Kube),
}

impl Place<'_> {
    pub fn cart(&self, routes: &[&str]) -> Rollout {
        match self {
            Self::Store(_) => cart().routes(routes.to_vec()),
            Self::Cluster(_) => {
                let config = OpenshiftTrafficRouting::new(routes.to_vec());
                cart().routes([""; 0]).router(OpenshiftTrafficRouting::KEY, config)
            }
        }
    }

    /// Makes a route anew from backends like `cart-old 85, cart-new`.
    pub async fn put(&self, route: &str, backends: &str) {
        let mut backends = backends.split(", ").map(|backend| match backend.split_once(' ') {
            Some((name, weight)) => json!({"kind": "Service", "name": name, "weight": weight.parse::<i32>().unwrap()}),
            None => json!({"kind": "Service", "name": backend}),
        });
        let mut spec = json!({
            "host": "shop.example", "path": "/cart", "port": {"targetPort": 8080}, "tls": {"termination": "edge"},
            "to": backends.next(), "alternateBackends": backends.collect::<Value>(),
        });
        match self {
            Self::Cluster(kube) => kube.put(route, spec).await,
            Self::Store(traffic) => {
                let (namespace, name) = route.split_once('/').unwrap();
                (spec["namespace"], spec["name"]) = (namespace.into(), name.into());
                traffic.delete_route(namespace, name).await.unwrap();
                traffic.put_route(&serde_json::from_value::<Route>(spec).unwrap()).await.unwrap();
            }
        }
    }

    /// The route's spec, and its version.
    async fn read(&self, route: &str) -> (Value, Value) {
        match self {
            Self::Cluster(kube) => {
                let object = kube.get(route).await;
                (object["spec"].clone(), object["metadata"]["resourceVersion"].clone())
            }
            Self::Store(traffic) => {
                let (namespace, name) = route.split_once('/').unwrap();
                let route = traffic.get_route(namespace, name).await.unwrap();
                (json!(route), json!(route.tag))
            }
        }
    }

    /// Also checks that the fields which are not a rollout's have stayed.
    pub async fn split(&self, route: &str) -> String {
        let (spec, _) = self.read(route).await;
        let kept = json!([spec["host"], spec["path"], spec["port"], spec["tls"]]);
        assert_eq!(kept, json!(["shop.example", "/cart", {"targetPort": 8080}, {"termination": "edge"}]));
        let backends = [&spec["to"]].into_iter().chain(spec["alternateBackends"].as_array().into_iter().flatten());
        listed(&backends.map(|one| serde_json::from_value(one.clone()).unwrap()).collect::<Vec<RouteBackend>>())
    }

    pub async fn leaves_front<T>(&self, work: impl Future<Output = T>) -> T {
        let (before, result) = (self.read("shop/front").await, work.await);
        assert_eq!(self.read("shop/front").await, before);
        result
    }
}

pub async fn all_cases(router: &dyn Router, place: &Place<'_>) {
    let cart = place.cart(&["front"]);
    let start = async |backends: &str| place.put("shop/front", backends).await;
    let set = async |rollout: &Rollout, weight: i32, extras: &[Destination]| {
        router.set_weight(rollout, weight, extras).await.unwrap();
        assert_eq!(router.verify_weight(rollout, weight, extras).await, Ok(Verification::Verified));
        place.split("shop/front").await
    };
    let refused = async |rollout: &Rollout, weight: i32, extras: &[Destination]| {
        let error = place.leaves_front(router.set_weight(rollout, weight, extras)).await.unwrap_err();
        assert_eq!(router.verify_weight(rollout, weight, extras).await, Err(error.clone()));
        error
    };
    let trials = [Destination::new("trial-a", 5), Destination::new("trial-b", 10)];

    // Cases 1 to 3.
    start("cart-old 100").await;
    assert_eq!(set(&cart, 15, &[]).await, "cart-old 85, cart-new 15");
    place.leaves_front(set(&cart, 15, &[])).await;
    assert_eq!(set(&cart, 100, &[]).await, "cart-old 0, cart-new 100");
    assert_eq!(set(&cart, 0, &[]).await, "cart-old 100");

    // Case 4, with a primary that has no weight either.
    start("cart-old, cart-new").await;
    assert_eq!(set(&cart, 0, &[]).await, "cart-old 100");

    // Case 5.
    start("cart-old 85, cart-new 60").await;
    assert_eq!(place.leaves_front(router.verify_weight(&cart, 15, &[])).await, Ok(Verification::NotVerified));
    assert_eq!(set(&cart, 15, &[]).await, "cart-old 85, cart-new 15");

    // Cases 6 and 7.
    for (weight, extras) in [
        (101, &[][..]),
        (-1, &[]),
        (i32::MAX, &trials),
        (-1, &trials),
        (86, &trials),
        (1, &[Destination::new("trial-a", -1)]),
        (1, &[Destination::new("cart-old", 1)]),
        (1, &[trials[0].clone(), trials[0].clone()]),
    ] {
        assert_eq!(refused(&cart, weight, extras).await.code(), InvalidWeight, "{weight} {extras:?}");
    }
    for max_weight in [0, 257] {
        assert_eq!(refused(&cart.clone().max_weight(max_weight), 0, &[]).await.code(), InvalidWeight);
    }
    assert_eq!(set(&cart.clone().max_weight(200), 1, &[]).await, "cart-old 199, cart-new 1");

    // Case 8. Extras are the rollout's own, so they go when they are no longer given.
    assert_eq!(set(&cart, 20, &trials).await, "cart-old 65, cart-new 20, trial-a 5, trial-b 10");
    assert_eq!(set(&cart, 20, &[]).await, "cart-old 80, cart-new 20");

    // Cases 9 and 10.
    start("cart-old 100, legacy 7").await;
    assert_eq!(set(&cart, 40, &[]).await, "cart-old 60, legacy 7, cart-new 40");
    assert_eq!(set(&cart, 0, &[]).await, "cart-old 100, legacy 7");
    assert_eq!(refused(&cart, 20, &trials).await.code(), TooManyBackends);
    assert_eq!(refused(&cart, 20, &[Destination::new("legacy", 1)]).await.code(), InvalidWeight);

    // Case 11.
    start("cart-old 100").await;
    place.put("edge/api", "cart-old 100").await;
    assert_eq!(set(&place.cart(&["front", "edge/api", "shop/front"]), 30, &[]).await, "cart-old 70, cart-new 30");
    assert_eq!(place.split("edge/api").await, "cart-old 70, cart-new 30");

    // Cases 12 to 14.
    let missing = refused(&place.cart(&["front", "missing"]), 50, &[]).await;
    assert_eq!((missing.code(), missing.detail()), (RouteNotFound, "the route shop/missing does not exist"));
    for routes in [&["a/b/c"][..], &["/front"], &["front", "shop/"], &["../front"], &[]] {
        assert_eq!(refused(&place.cart(routes), 50, &[]).await.code(), InvalidConfig, "{routes:?}");
    }
    place.put("edge/api", "billing 100").await;
    let mismatch = refused(&place.cart(&["front", "edge/api"]), 50, &[]).await;
    assert!(mismatch.code() == BackendMismatch && mismatch.detail().contains("edge/api"), "{mismatch}");

    for canary in ["", "cart-old"] {
        let mut bad = cart.clone();
        bad.canary_service = canary.to_owned();
        assert_eq!(refused(&bad, 5, &[]).await.code(), InvalidRollout);
    }

    // The first write made `cart` the owner, until it lets go. Hashes move no weight.
    let mut rival = cart.clone();
    rival.name = "rival".to_owned();
    assert_eq!(refused(&rival, 5, &[]).await.code(), RouteOwned);
    assert_eq!(code(router.remove_managed_routes(&rival).await), RouteOwned);
    router.update_hash(&cart, "v2", "v1", &[]).await.unwrap();
    place.leaves_front(router.update_hash(&cart, "v2", "v1", &[])).await.unwrap();
    place.leaves_front(router.release(&rival, None)).await.unwrap();
    place.leaves_front(router.release(&cart, Some(&cart))).await.unwrap();
    router.release(&cart, None).await.unwrap();
    assert_eq!(place.split("shop/front").await, "cart-old 70, cart-new 30");
    assert_eq!(set(&rival, 5, &[]).await, "cart-old 95, cart-new 5");
}
