//! The OpenShift router against a real kube-apiserver.

use futures_util::future::join;
use serde_json::json;
use trimtab::ErrorCode::*;
use trimtab::{
    HeaderRule, Instance, Openshift, OpenshiftTrafficRouting, Pause, RolloutPhase, Router, Step, Store, Verification,
};

use super::weights::{Place, all_cases};
use crate::support::daemon::{Daemon, trimtab};
use crate::support::routers::Kube;
use crate::support::traffic::{cart, qa, shadow};
use crate::support::{address, code, process, until};

const OUR_DEFINITION: &str = include_str!("../support/route-crd.yaml");

#[tokio::test]
async fn bad_settings_and_rules_are_refused_before_the_cluster_is_asked() {
    let router = Openshift::from_kubeconfig("/no/such/kubeconfig");
    assert_eq!((router.type_name(), code(router.init().await)), ("Openshift", Unavailable));
    let with = |config| cart().router(OpenshiftTrafficRouting::KEY, config);
    assert_eq!(code(router.set_weight(&cart(), 5, &[]).await), InvalidConfig);
    for config in [json!(7), json!({}), json!({"routes": "front"}), json!({"routes": ["front"], "namespace": "edge"})] {
        assert_eq!(code(router.set_weight(&with(config), 5, &[]).await), InvalidConfig);
    }
    let rollout = with(json!({"routes": ["front"]}));
    assert_eq!(code(router.set_header_route(&rollout, &qa()).await), Unsupported);
    assert_eq!(code(router.set_mirror_route(&rollout, &shadow()).await), Unsupported);
    let store = Store::builder().router(OpenshiftTrafficRouting::KEY, router).open_in_memory().await.unwrap();
    assert_eq!(code(store.traffic().put_rollout(&rollout.steps([Step::SetHeaderRoute(qa())])).await), Unsupported);
}

/// With our own definition of Routes, and also with the one in the file that `TRIMTAB_TEST_ROUTE_CRD` names.
#[tokio::test]
#[ignore = "needs kube-apiserver: make test-all"]
async fn a_cluster_passes_the_cases() {
    let named = std::env::var_os("TRIMTAB_TEST_ROUTE_CRD").map(|path| std::fs::read_to_string(path).unwrap());
    for definition in [OUR_DEFINITION].into_iter().chain(named.as_deref()) {
        let kube = Kube::start().await;
        let (router, place) = (Openshift::from_kubeconfig(&kube.kubeconfig), Place::Cluster(&kube));
        assert_eq!(code(router.init().await), Unsupported);
        kube.define_routes(definition).await;
        router.init().await.unwrap();
        all_cases(&router, &place).await;

        // Another writer's labels are never lost to ours, however the two interleave.
        let cart = place.cart(&["front"]);
        place.put("shop/front", "cart-old 100").await;
        kube.patch("shop/front", json!({"metadata": {"annotations": {"team": "blue"}}})).await;
        for weight in 1..=10 {
            let label = json!({"metadata": {"labels": {format!("l{weight}"): "x"}}});
            join(router.set_weight(&cart, weight, &[]), kube.patch("shop/front", label)).await.0.unwrap();
        }
        router.update_hash(&cart, "v2", "", &[]).await.unwrap();
        place.leaves_front(router.set_header_route(&cart, &HeaderRule::new("qa"))).await.unwrap();
        assert_eq!(router.verify_weight(&cart, 10, &[]).await, Ok(Verification::Verified));
        let metadata = kube.get("shop/front").await["metadata"].clone();
        assert_eq!(metadata["labels"].as_object().unwrap().len(), 10);
        let annotations = json!({
            "team": "blue", "trimtab/rollout": "shop/cart",
            "trimtab/added-backends": r#"["cart-new"]"#, "trimtab/hashes": r#"{"cart-new":"v2"}"#,
        });
        assert_eq!(metadata["annotations"], annotations);
    }
}

#[tokio::test]
#[ignore = "needs kube-apiserver: make test-all"]
async fn the_daemon_steers_a_cluster_and_repairs_it() {
    let (kube, folder) = (Kube::start().await, tempfile::TempDir::new().unwrap());
    kube.define_routes(OUR_DEFINITION).await;
    let mut serve = trimtab(&[
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--openshift",
        "--no-placement",
        "--log-level=error",
        "--data-dir",
    ]);
    let daemon = Daemon::spawn(serve.arg(folder.path()).env("KUBECONFIG", &kube.kubeconfig)).await;
    let (client, place) = (&daemon.client, Place::Cluster(&kube));
    client
        .heartbeat_cell(&trimtab::CellRegistration::new("ash", "linux").ttl(crate::support::seconds(3600)))
        .await
        .unwrap();
    for guid in ["cart-old", "cart-new"] {
        client.desire_lrp(&process(guid, 1)).await.unwrap();
        client.report_actual_lrp_as_running(&Instance::new(guid, 0, guid, "ash"), &address()).await.unwrap();
    }
    let by_hand = place.cart(&["front", "edge/api"]);
    let stepped = by_hand.clone().steps([Step::SetWeight(10), Step::Pause(Pause::default())]);
    place.put("shop/front", "cart-old 100").await;
    assert_eq!(code(client.put_rollout(&stepped).await), RouteNotFound);
    place.put("edge/api", "cart-old 100, legacy 7").await;

    client.put_rollout(&by_hand).await.unwrap();
    daemon.cli("rollout set-weight shop/cart 30").await.ok();
    assert_eq!(place.split("edge/api").await, "cart-old 70, legacy 7, cart-new 30");

    client.put_rollout(&stepped).await.unwrap();
    let phase = async || client.get_rollout("shop", "cart").await.unwrap().status.phase;
    until("it pauses", async || phase().await == RolloutPhase::Paused).await;
    assert_eq!(place.split("edge/api").await, "cart-old 90, legacy 7, cart-new 10");
    kube.patch("shop/front", json!({"spec": {"to": {"weight": 1}}})).await;
    until("it is repaired", async || place.split("shop/front").await == "cart-old 90, cart-new 10").await;

    kube.patch("edge/api", json!({"spec": {"to": {"name": "billing"}}})).await;
    daemon.cli("rollout abort shop/cart").await.ok();
    until("the sound Route follows", async || place.split("shop/front").await == "cart-old 100").await;
    until("it says why", async || daemon.cli("rollout status shop/cart").await.ok().contains("goes to \"billing\""))
        .await;
    kube.delete("edge/api").await;
    until("it is confirmed", async || client.get_rollout("shop", "cart").await.unwrap().status.unverified.is_empty())
        .await;
    daemon.cli("delete rollout shop/cart").await.ok();
    assert!(kube.get("shop/front").await["metadata"]["annotations"]["trimtab/rollout"].is_null());
}

#[tokio::test]
#[ignore = "needs kube-apiserver: make test-all"]
async fn a_new_token_in_the_kubeconfig_is_read() {
    let kube = Kube::start().await;
    kube.define_routes(OUR_DEFINITION).await;
    let good = std::fs::read_to_string(&kube.kubeconfig).unwrap();
    std::fs::write(&kube.kubeconfig, good.replace(crate::support::api_server::TOKEN, "expired")).unwrap();
    let router = Openshift::from_kubeconfig(&kube.kubeconfig);
    assert_eq!(code(router.init().await), Forbidden);
    std::fs::write(&kube.kubeconfig, good).unwrap();
    router.init().await.unwrap();
}
