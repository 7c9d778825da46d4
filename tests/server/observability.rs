//! Metrics, logs and readiness.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;
use trimtab::{ErrorCode, Instance, PortRange, Store, Timing, WatchOptions, json};
use trimtab_engine::backend::Fault;

use crate::support::daemon::{Daemon, run, text, trimtab};
use crate::support::etcd::Cluster;
use crate::support::http::{open, send};
use crate::support::world::{On, Site, World};
use crate::support::{address, code, eventually, lobby, process, until};

fn readings(text: &str) -> BTreeMap<String, f64> {
    let samples = text.lines().filter_map(|line| line.strip_prefix("trimtab_")?.rsplit_once(' '));
    samples.map(|(series, value)| (series.to_owned(), value.parse().unwrap())).collect()
}

async fn read(store: &Store) -> BTreeMap<String, f64> {
    readings(&store.metrics().await)
}

async fn scrape(daemon: &Daemon) -> String {
    let response = open(daemon, "GET /metrics", &[], String::new()).await;
    assert_eq!(response.headers()["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    response.text().await.unwrap()
}

#[tokio::test]
async fn commits_conflicts_and_failures_are_counted() {
    let site = Site::new(On::Etcd);
    let ((ours, faulty), (theirs, _)) = (site.open(Store::builder()).await, site.open(Store::builder()).await);
    let lrps = ours.lrps();
    lrps.desire_lrp(&lobby(0)).await.unwrap();
    let one = read(&ours).await;
    assert_eq!(
        [one["commit_duration_seconds_count"], one["commit_batch_size_sum"], one["commit_conflicts_total"]],
        [1.0, 1.0, 0.0]
    );

    let (mut held, annotated) = (faulty.hold_next_commit(), lobby(0).annotation("ours"));
    let overtake = async move {
        held.arrived().await;
        theirs.lrps().desire_lrp(&lobby(0).annotation("theirs")).await.unwrap();
    };
    tokio::join!(lrps.desire_lrp(&annotated), overtake).0.unwrap();
    faulty.fail_next_commit(Fault::Rejected("no".to_owned()));
    assert_eq!(code(lrps.desire_lrp(&lobby(0)).await), ErrorCode::Unavailable);

    let all = read(&ours).await;
    assert_eq!([all["commit_batch_size_count"], all["commit_conflicts_total"]], [4.0, 1.0]);
    assert_eq!(
        ["not_applied", "unknown"].map(|outcome| all[&format!("commit_failures_total{{outcome=\"{outcome}\"}}")]),
        [1.0, 0.0]
    );
}

#[tokio::test]
async fn gauges_show_records_pools_subscribers_and_what_is_held_back() {
    let timing = Timing::default().pass_interval(Duration::from_millis(50));
    let world = World::at(Site::new(On::Local), Store::builder().converge(true).timing(timing)).await;
    let (store, ports) = (&world.store, world.store.ports());
    ports.put_range(&PortRange::new("game", 7000, 7009)).await.unwrap();
    ports.allocate("ash", "game", "a", "a", 4, false).await.unwrap();
    ports.allocate("birch", "game", "b", "b", 1, false).await.unwrap();
    world.disappear("cedar").await;
    world.lrps.desire_lrp(&lobby(2)).await.unwrap();
    let orphan = Instance::new("orphan", 0, "k1", "ash");
    world.lrps.report_actual_lrp_as_running(&orphan, &address().domain("stale")).await.unwrap();
    world.site.set("desired/broken", Some("?")).await;
    world.site.set("actual/lobby/0000000001", None).await;
    let _second = store.watch(WatchOptions::new()).await.unwrap();

    let expected = [
        ("held_back_instances", 1.0),
        ("leader", 1.0),
        ("subscribers", 2.0),
        ("unreadable_values", 1.0),
        (r#"convergence_changes_total{rule="created"}"#, 1.0),
        (r#"actual_lrps{state="unclaimed"}"#, 2.0),
        (r#"actual_lrps{state="running"}"#, 1.0),
        (r#"cells{state="present"}"#, 2.0),
        (r#"cells{state="absent"}"#, 1.0),
        (r#"port_pool_ports{range="game"}"#, 20.0),
        (r#"port_pool_held_ports{range="game"}"#, 5.0),
        (r#"port_pool_fullest_ratio{range="game"}"#, 0.4),
    ];
    until("the gauges agree with the store", async || {
        let all = read(store).await;
        // A pass may have filled the first two indices before the call did.
        expected.iter().all(|(series, value)| {
            all.get(*series).is_some_and(|read| read == value || (series.contains("_total") && read > value))
        })
    })
    .await;
}

#[tokio::test]
async fn a_mirror_that_stops_hearing_shows_its_lag_and_is_not_current() {
    let hasty = Timing::default().call_timeout(Duration::from_secs(1));
    let site = Site::new(On::Etcd);
    let (store, faulty) = site.open(Store::builder().timing(hasty)).await;
    faulty.set_deaf(true);
    site.set("domain/eu", Some("?")).await;
    // This is the call that `/readyz` makes.
    assert_eq!(code(store.revision().await), ErrorCode::Unavailable);
    let stale =
        eventually("the lag shows", async || Some(read(&store).await).filter(|all| all["mirror_lag_revisions"] > 0.0))
            .await;
    assert!(stale["mirror_age_seconds"] >= 1.0, "{stale:?}");

    faulty.set_deaf(false);
    until("it catches up", async || {
        store.revision().await.is_ok() && read(&store).await["mirror_lag_revisions"] == 0.0
    })
    .await;
}

#[tokio::test]
async fn a_daemon_cut_off_from_etcd_is_unready_alive_and_still_scraped() {
    let cluster = Cluster::single(&[]);
    let daemon = Daemon::start(&["--etcd", &cluster.urls[0], "--etcd-quota-bytes", "10000"]).await;
    let is_ready = async || send(&daemon, "GET /readyz", "").await.status == 200;
    until("it is ready", is_ready).await;
    daemon.cli("apply -f examples/fleet.yaml").await.ok();
    let whole = eventually("a whole scrape after a pass", async || {
        Some(scrape(&daemon).await).filter(|text| text.contains("held_back_instances") && text.contains("backend_up 1"))
    })
    .await;
    let all = readings(&whole);
    assert!(all["database_size_bytes"] > 10_000.0 && all["database_quota_bytes"] == 10_000.0, "{all:?}");
    assert!(all[r#"http_requests_total{route="ready",status="200"}"#] == 1.0, "{all:?}");
    assert!(daemon.cli("status").await.ok().contains("% of a quota of 10000 bytes"));

    let served =
        BTreeSet::from_iter(whole.lines().filter_map(|line| line.strip_prefix("# TYPE trimtab_")?.split(' ').next()));
    let rows = include_str!("../../docs/monitoring.md").lines().filter_map(|line| line.strip_prefix("| `trimtab_"));
    assert_eq!(BTreeSet::from_iter(rows.filter_map(|row| row.split(['`', '{']).next())), served);

    cluster.signal(0, "STOP");
    let unready = send(&daemon, "GET /readyz", "").await;
    assert!(unready.problem() == "503 Unavailable" && !unready.body.to_string().contains("etcd"));
    assert_eq!(send(&daemon, "GET /healthz", "").await.status, 200);
    let cut_off = readings(&scrape(&daemon).await);
    assert!(cut_off["backend_up"] == 0.0 && cut_off["mirror_age_seconds"] >= 2.0, "{cut_off:?}");
    cluster.signal(0, "CONT");
    until("it is ready again", is_ready).await;
}

#[tokio::test]
async fn logs_are_lines_of_json_and_a_request_has_its_span() {
    let folder = TempDir::new().unwrap();
    let (log, data) = (folder.path().join("log"), ["--data-dir", text(folder.path()), "--log-format", "json"]);
    let mut daemon = Daemon::logging_to(&log, &data).await;
    daemon.client.desire_lrp(&process("web", 0)).await.unwrap();
    daemon.client.get_desired_lrp("web").await.unwrap();
    open(&daemon, "GET /v1/cells?token=hush", &[("origin", "\"}\t")], String::new()).await;

    let second = run(trimtab(&["serve", "--listen", "127.0.0.1:0"]).args(data), "").await;
    let failure: Value = serde_json::from_str(&second.err).unwrap();
    assert!(failure["level"] == "ERROR" && failure["message"].as_str().unwrap().contains("is locked"), "{failure}");

    assert!(daemon.end("TERM").await.success());
    let log = std::fs::read_to_string(log).unwrap();
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let requests = lines.filter(|line| line["span"]["name"] == "request");
    let brief = |line: Value| {
        json!([line["span"]["id"], line["span"]["route"], line["span"]["path"], line["status"], line["code"]])
    };
    let expected = [
        json!([1, "desire_lrp", "/v1/desired-lrps/web", 201, null]),
        json!([2, "list_cells", "/v1/cells", 403, "Forbidden"]),
    ];
    assert_eq!(Vec::from_iter(requests.map(brief)), expected);
    assert!(!log.contains("hush"));
}
