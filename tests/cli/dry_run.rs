//! `apply` and `diff` have the daemon try the whole manifest first.

use serde_json::json;

use crate::support::daemon::Daemon;
use crate::support::http::send;

const RANGE: &str = "{kind: PortRange, name: games, min: 7000, max: 7010}";
const ROUTE: &str = "{kind: Route, namespace: shop, name: front, host: shop.example, to: {name: stable}}";
const ROLLOUT: &str = "{kind: Rollout, namespace: shop, name: cart, stable_service: stable, canary_service: canary, \
                       routes: [front], steps: [{setWeight: 10}]}";
const DOMAIN: &str = "{kind: Domain, name: eu, ttl_ms: 60000}";

#[tokio::test]
async fn each_document_is_tried_on_what_the_earlier_ones_leave_and_nothing_is_written() {
    let daemon = Daemon::local().await;
    let revision = daemon.client.revision().await.unwrap();
    let all = [DOMAIN, ROLLOUT, ROUTE, RANGE].join("\n---\n");
    let diff = daemon.cli_with("diff -f - -o json", &all).await;
    let changes: Vec<serde_json::Value> = serde_json::from_str(&diff.out).expect(&diff.err);
    assert_eq!(
        Vec::from_iter(changes.iter().map(|one| &one["after"]["kind"])),
        ["Domain", "Rollout", "Route", "PortRange"]
    );

    // The rollout comes last, and lacks its route.
    daemon.cli_with("apply -f -", &[RANGE, ROLLOUT].join("\n---\n")).await.fails(3, "<stdin>:3: ");
    assert_eq!(daemon.client.revision().await.unwrap(), revision);

    daemon.cli_with("apply -f -", &all).await.ok();
    assert_eq!(daemon.cli_with("diff -f -", &all).await.ok(), "");
}

#[tokio::test]
async fn the_route_answers_for_each_document_and_names_one_that_is_malformed() {
    let daemon = Daemon::local().await;
    let web = |domain: &str| json!({"kind": "DesiredLrp", "process_guid": "web", "domain": domain, "stack": "s", "instances": 1, "actions": [1]});
    let answers = send(&daemon, "POST /v1/dry-run", json!([web("eu"), web("us"), web("eu")])).await.body;
    assert_eq!((answers[0].get("before"), &answers[0]["after"]["domain"]), (None, &json!("eu")));
    assert_eq!((&answers[1]["error"]["code"], answers[1].get("after")), (&json!("Conflict"), None));
    assert_eq!([&answers[2]["before"], &answers[2]["after"]], [&answers[0]["after"]; 2]);
    assert_eq!(send(&daemon, "GET /v1/desired-lrps/web", "").await.status, 404);

    assert_eq!(
        send(&daemon, "POST /v1/dry-run", json!([web("eu"), web("e u")])).await.problem(),
        "400 Invalid [1].domain"
    );
    assert_eq!(send(&daemon, "POST /v1/dry-run", web("eu")).await.problem(), "400 Invalid body");
}
