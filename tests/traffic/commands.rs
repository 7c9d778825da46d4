//! Routes and rollouts over HTTP and on the command line.

use serde_json::json;

use crate::support::cell::Platform;
use crate::support::daemon::Daemon;
use crate::support::http::send;
use crate::support::until;

const EXAMPLE: &str = "examples/rollout.yaml";

#[tokio::test]
async fn the_example_is_shown_promoted_and_applied_again() {
    let platform = Platform::start("--retire-delay 100ms", "").await;
    let daemon = &platform.daemon;
    daemon.cli(&format!("apply -f {EXAMPLE}")).await.ok();
    platform.running("hello-v1", 2).await;
    until("it pauses", async || daemon.cli("get rollouts").await.ok().contains("Paused")).await;
    let status = daemon.cli("rollout status hello").await.ok();
    let lines: Vec<String> = status.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for line in [
        "Canary: hello-canary, weight 10 of 100, process hello-v2, 1 instance",
        "2 setWeight 10 done",
        "3 pause until promoted current",
        "default/hello hello.localhost hello (hello-v1) 90, hello-canary (hello-v2) 10 qa, shadow default/hello HTTP",
    ] {
        assert!(lines.iter().any(|shown| shown == line), "{line}\n{status}");
    }
    daemon.cli("rollout set-weight hello 5").await.fails(4, "has steps");
    daemon.cli("rollout judge hello --pass").await.fails(4, "waits for no such verdict");
    daemon.cli("rollout status absent").await.fails(3, "the rollout default/absent does not exist");

    for kind in ["routes", "rollouts"] {
        let printed = daemon.cli(&format!("get {kind} -o yaml")).await.ok();
        assert!(daemon.cli_with("apply -f -", &printed).await.ok().contains("unchanged"), "{printed}");
    }
    assert_eq!(daemon.cli("rollout promote hello --full -o json").await.json()["status"]["phase"], "Promoting");
    platform.running("hello-v1", 0).await;
    assert_eq!(daemon.cli(&format!("diff -f {EXAMPLE}")).await.ok(), "");
    assert_eq!(daemon.cli(&format!("apply -f {EXAMPLE}")).await.ok().matches("unchanged").count(), 4);
    assert_eq!(daemon.cli(&format!("delete -f {EXAMPLE}")).await.ok().matches("deleted").count(), 4);
}

#[tokio::test]
async fn bad_input_over_http_is_typed_and_changes_no_route() {
    let daemon = Daemon::local().await;
    let spec = json!({"host": "shop.example", "to": {"kind": "Service", "name": "old"}});
    assert_eq!(send(&daemon, "PUT /v1/routes/shop/front", &spec).await.status, 201);
    let put = async |fields: serde_json::Value| {
        let mut rollout = json!({"stable_service": "old", "canary_service": "new", "routes": ["front"]});
        rollout.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        send(&daemon, "PUT /v1/rollouts/shop/cart", rollout).await
    };
    let step = |step| json!({"steps": [step]});
    for (fields, problem) in [
        (json!({"canary_service": null}), "400 InvalidRollout canary_service"),
        (json!({"routes": ["a/b/c"]}), "400 InvalidConfig routes[0]"),
        (json!({"max_weight": 0}), "400 InvalidWeight max_weight"),
        (step(json!({"setWeight": 101})), "400 InvalidWeight steps[0].setWeight"),
        (step(json!({"setWeight": 1, "pause": {}})), "400 Invalid steps[0]"),
        (step(json!({"pause": {"duration": "soon"}})), "400 Invalid steps[0].pause.duration"),
        (step(json!({"pause": {"duration": "18446744073709551615s 1000ms"}})), "400 Invalid steps[0].pause.duration"),
        (step(json!({"setCanaryScale": {}})), "400 Invalid steps[0].setCanaryScale.replicas"),
        (step(json!({"setHeaderRoute": {"name": "qa"}})), "400 InvalidRule steps[0].setHeaderRoute.name"),
        (step(json!({"pause": {"for": 5}})), "400 Invalid steps[0].for"),
        (json!({"routes": ["gone"], "steps": [{"pause": {}}]}), "404 RouteNotFound"),
        (json!({"stable_service": "other", "steps": [{"pause": {}}]}), "409 BackendMismatch"),
    ] {
        assert_eq!(put(fields).await.problem(), problem);
    }
    assert_eq!(put(json!({"managed_routes": ["qa"]})).await.status, 201);
    let post = async |verb: &str, body| send(&daemon, &format!("POST /v1/rollouts/shop/cart/{verb}"), body).await;
    assert_eq!(post("weight", json!({"weight": -1})).await.problem(), "400 InvalidWeight weight");
    assert_eq!(post("weight", json!({})).await.problem(), "400 Invalid weight");
    assert_eq!(post("rule", json!({})).await.problem(), "400 Invalid body");
    daemon.cli("rollout set-weight shop/cart -1").await.fails(2, "weight: must be 0 to 100, not -1");
    let route = async || send(&daemon, "GET /v1/routes/shop/front", "").await.body;
    let foreign = "{apiVersion: route.openshift.io/v1, kind: Route, metadata: {name: front}}";
    assert!(daemon.cli_with("apply -f -", foreign).await.err.contains("moves no traffic"));
    daemon.cli_with("apply -f -", "{kind: Rollout, name: a, steps: [pause]}").await.fails(2, "as in {pause: {}}");
    assert_eq!(route().await["tag"]["counter"], 0);

    assert_eq!(post("weight", json!({"weight": 20, "extras": [{"service": "trial", "weight": 5}]})).await.status, 200);
    let rule = json!({"header": {"name": "qa", "match": [{"headerName": "X", "headerValue": {"exact": "1"}}]}});
    assert_eq!(post("rule", rule.clone()).await.status, 200);
    assert_eq!((&route().await["to"]["weight"], &route().await["rules"]), (&json!(75), &json!([rule])));
    assert_eq!(send(&daemon, "POST /v1/rollouts/shop/cart/abort", "").await.status, 200);
    assert_eq!(route().await["alternateBackends"], json!([]));
}
