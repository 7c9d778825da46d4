//! What the command line says and does about versions, with real cells.

use trimtab::{EndCause, json};

use crate::support::cell::Platform;
use crate::support::daemon::Ran;
use crate::support::etcd::process::signal;
use crate::support::http::send;
use crate::support::until;

const EXAMPLE: &str = include_str!("../../examples/update.yaml");

#[track_caller]
fn warns(ran: Ran, warning: &str) -> String {
    assert!(ran.err.contains(warning), "expected {warning:?}: {ran:?}");
    ran.ok()
}

#[tokio::test]
async fn an_edit_is_shown_as_outdated_until_a_restart_takes_it_up() {
    let platform = Platform::start("--retire-delay 100ms", "").await;
    let daemon = &platform.daemon;
    let plain = EXAMPLE.replace("update: {", "# {").replace("instances: 4", "instances: 1");
    daemon.cli_with("apply -f -", &plain).await.ok();
    daemon.cli("wait shop --for updated").await.ok();
    daemon.cli("undo shop").await.fails(4, "no earlier version");
    warns(daemon.cli_with("apply -f -", &plain.replace("v1", "v2")).await, "shop keeps running 1 outdated instance;");
    assert_eq!(warns(daemon.cli("wait shop").await, "`trimtab restart shop`"), "shop is running\n");
    daemon.cli("wait shop --for updated --timeout 0s").await.fails(1, "1 outdated instance");
    let words = async |line: &str| daemon.cli(line).await.ok().split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words("get").await.ends_with("VERSION OUTDATED UPDATE shop default linux 1/1 0 0 2 1 -"));
    assert!(words("get instances").await.contains(" 1,outdated "));
    assert!(words("describe shop").await.contains("1 wanted, 1 running, 1 outdated Version: 2"));

    assert_eq!(words("restart shop").await, "DesiredLrp shop restarting as version 3");
    assert_eq!(words("wait shop --for updated").await, "shop is updated");
    assert!(words("history shop").await.ends_with("ago 0 actions - 3 current 1 a restart of 2 -"));
    assert_eq!(warns(daemon.cli("undo shop").await, "keeps running"), "DesiredLrp  shop  back at version 1\n");
    daemon.cli("undo shop --to 9").await.fails(3, "version 9 of shop");
    assert_eq!(send(daemon, "GET /v1/desired-lrps/shop/versions/x", "").await.problem(), "400 Invalid version");
    assert_eq!(send(daemon, "POST /v1/desired-lrps/shop/undo", json!({"to": 2})).await.body["version"], 2);

    warns(daemon.cli("stop shop 0").await, "will have no instance until replacements run");
    warns(daemon.cli("scale shop 0").await, "these routes still send requests to it: default/shop");
    assert_eq!(words("wait shop").await, "shop runs nothing, since none is wanted");
    warns(daemon.cli("delete shop").await, "shop is deleted, and these routes still send requests to it: default/shop");
    assert!(words("status").await.contains("default/shop goes to shop"));
}

#[tokio::test]
async fn a_lack_of_room_is_told_beforehand_and_a_failure_ends_the_wait() {
    let platform = Platform::start("--retire-delay 100ms", "--memory-mb 100").await;
    let (daemon, full) = (&platform.daemon, EXAMPLE.replace("instances: 4", "instances: 2\nmemory_mb: 100"));
    daemon.cli_with("apply -f -", &full).await.ok();
    daemon.cli("wait shop").await.ok();
    let (broken, told) = (full.replace("python3", "\"false\""), "each old instance is stopped before its replacement");
    daemon.cli_with("diff -f -", &broken).await.fails(1, told);
    daemon.cli_with("apply --strict -f -", &broken).await.fails(2, told);
    warns(daemon.cli_with("apply -f -", &broken).await, told);
    daemon.cli("wait shop --for updated").await.fails(1, "to version 1, since version 2 failed");
    platform.running_as("shop", 2, |record| record.version == Some(1)).await;
    assert!(daemon.cli("history shop").await.ok().contains("exited with status 1"));
    daemon.cli("drain ash --timeout 0s").await.fails(1, "the other cells lack the room");

    let stuck = EXAMPLE.replace("max_surge: 50%", "max_surge: 0");
    daemon.cli_with("apply -f -", &stuck).await.fails(2, "update.max_unavailable: must be above 0 when max_surge is 0");
    daemon
        .cli_with("apply -f -", &EXAMPLE.replace("50%", "half"))
        .await
        .fails(2, "update.max_surge: must be a whole number");
    daemon
        .cli_with("apply --strict -f -", &EXAMPLE.replace("readiness:", "#").replace("liveness:", "#"))
        .await
        .fails(2, "update: has no readiness");
}

#[tokio::test]
async fn a_hung_instance_is_unrouted_and_replaced() {
    let platform = Platform::start("", "").await;
    let quick = "liveness: {http_path: /, period_ms: 100, timeout_ms: 1000}\nstop_grace_ms: 100";
    let manifest = EXAMPLE
        .replace("liveness: {http_path: /, period_ms: 1000, timeout_ms: 1000}", quick)
        .replace("instances: 4", "instances: 1");
    platform.daemon.cli_with("apply -f -", &manifest).await.ok();
    let hung = platform.running("shop", 1).await.remove(0);
    signal(platform.pid(&hung), "STOP");
    platform.running_as("shop", 1, |record| record.instance_guid != hung.instance_guid).await;
    let ending = platform.ends("shop").await.remove(0).ending;
    assert_eq!(ending.cause, EndCause::Unhealthy);
    assert!(
        ending.reason.starts_with("failed 3 liveness checks in a row") && ending.reason.ends_with("no answer"),
        "{ending}"
    );
}

#[tokio::test]
async fn a_version_whose_liveness_check_is_wrong_never_runs() {
    let platform = Platform::start("", "").await;
    let wrong =
        "ports: [{container_port: 8080}, {container_port: 9}]\nliveness: {port: 9}\nreadiness: {timeout_ms: 3000}";
    let manifest = format!("kind: DesiredLrp\nprocess_guid: web\nstack: linux\ninstances: 1\n{wrong}\n");
    let action = "actions: [{run: {path: python3, args: [examples/hello.py]}}]";
    platform.daemon.cli_with("apply -f -", &(manifest + action)).await.ok();
    until("it has failed", async || !platform.ends("web").await.is_empty()).await;
    assert_eq!(platform.ends("web").await[0].ending.cause, EndCause::NotReady);
}

#[tokio::test]
async fn a_fleets_counts_and_marks_are_shown() {
    let platform = Platform::start("", "").await;
    let (daemon, fleet) =
        (&platform.daemon, include_str!("../../examples/fleet.yaml").replace("max_instances: 10", "max_instances: 3"));
    daemon.cli_with("apply -f -", &fleet).await.ok();
    daemon.cli("wait arena").await.ok();
    let name = daemon.cli("allocate -l fleet=arena -o json").await.json()["name"].as_str().unwrap().to_owned();
    daemon.cli_with("apply -f -", &fleet.replace("\"1\"", "\"2\"")).await.ok();
    daemon.cli("wait arena --for updated").await.ok();
    warns(
        daemon.cli(&format!("gs set {name} --out-of-service false")).await,
        "stays out of service, since its fleet is replacing it",
    );
    daemon.cli("allocate -l fleet=arena").await.ok();
    let words = async |line: &str| daemon.cli(line).await.ok().split_whitespace().collect::<Vec<_>>().join(" ");
    until("the counts settle", async || words("get").await.ends_with("OUTDATED AT_CAP arena 2 2 0 1 1")).await;
    assert!(
        words("describe arena")
            .await
            .contains("2 ready, 2 allocated, 0 reserved, 1 outdated, max_instances holds back 1 more server")
    );
}
