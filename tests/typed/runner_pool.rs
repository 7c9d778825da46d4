//! The runner pool of `examples/`, beside a stock daemon and real cells.

#[allow(dead_code, reason = "the tests stand in for its main")]
#[path = "../../examples/runner_pool.rs"]
mod example;

use std::collections::BTreeSet;

use example::{CI, Job, Phase, Pool, guid, runner, submit};
use tempfile::TempDir;
use tokio::process::Command;
use trimtab::*;

use crate::support::cell::{Platform, is_alive};
use crate::support::daemon::{Daemon, first_release, run, text, trimtab};
use crate::support::etcd::{SHARED, fresh_prefix};
use crate::support::{code, until};

fn pool(size: usize) -> Resource<Pool> {
    Resource::new("runners", Pool { size, gateway: "ash".to_owned(), running: BTreeSet::new() })
}

async fn reaches(store: &Store, name: &str, phase: Phase) {
    let now = async || store.api::<Job>(CI).get(name).await.unwrap().status.phase;
    until(&format!("{name} is {phase:?}"), async || now().await == phase).await;
}

#[test]
fn it_is_short_and_uses_only_the_public_interface() {
    let source = include_str!("../../examples/runner_pool.rs");
    assert!(source.lines().count() < 250 && !source.contains("trimtab_"));
}

#[tokio::test]
async fn jobs_run_in_turn_and_leave_nothing_behind_though_their_controller_changes_hands() {
    let (platform, folder) = (Platform::start("--name stock", "").await, TempDir::new().unwrap());
    let first = runner().name("first").open_etcd(platform.etcd()).await.unwrap();
    let store = Store::builder().open_etcd(platform.etcd()).await.unwrap();
    assert_eq!(code(submit(&store, "early", "shop", "true").await), ErrorCode::NotFound);
    assert_eq!(platform.site.keys("object/").await, [""; 0]);
    store.api(CI).create(&pool(1)).await.unwrap();

    let long = submit(&store, "long", "shop", "exec sleep 600").await.unwrap();
    reaches(&store, "long", Phase::Running).await;
    let pid = platform.pid(&platform.running(&guid(&long), 1).await[0]);
    let command = format!("echo $REPO $DEBUG_PORT >> {}/out", text(folder.path()));
    let good = submit(&store, "good", "shop", &command).await.unwrap();
    submit(&store, "bad", "docs", "exit 3").await.unwrap();
    assert_ne!(good.status.debug_port, long.status.debug_port);
    assert_eq!(first.api::<Job>(CI).find("repo", "shop").await.unwrap().len(), 2);
    assert_eq!(first.api::<Job>(CI).find("phase", "Queued").await.unwrap().len(), 2);
    let status = platform.daemon.client.status().await.unwrap();
    assert_eq!(
        [status.leader.as_deref(), status.duties["controller/ci-runner"].as_deref()],
        [Some("stock"), Some("first")]
    );

    let _second = runner().open_etcd(platform.etcd()).await.unwrap();
    first.shutdown().await;
    platform.daemon.cli("delete object job/long").await.ok();
    reaches(&store, "good", Phase::Passed).await;
    reaches(&store, "bad", Phase::Failed).await;
    let ran = std::fs::read_to_string(folder.path().join("out")).unwrap();
    assert_eq!(ran, format!("shop {}\n", good.status.debug_port.unwrap()));
    until("the deleted job's process has ended", async || !is_alive(pid)).await;
    assert_eq!([platform.site.keys("desired/").await, platform.site.keys("port-holding/").await].concat(), [""; 0]);
}

/// Gets, watches, exports and imports jobs with one binary, which is also the daemon.
async fn jobs_are_ordinary_objects_to(binary: fn(&[&str]) -> Command) {
    let serve = async |prefix: &str| {
        let flags =
            ["serve", "--listen", "127.0.0.1:0", "--log-level", "error", "--etcd", &SHARED.urls[0], "--prefix", prefix];
        Daemon::spawn(&mut binary(&flags)).await
    };
    let cli = async |daemon: &Daemon, line: &str, input: &str| {
        let mut command = binary(&Vec::from_iter(line.split(' ')));
        run(command.env("TRIMTAB_SERVER", &daemon.url), input).await
    };
    let (here, there) = (fresh_prefix(), fresh_prefix());
    let (daemon, store) = (serve(&here).await, runner().open_etcd(SHARED.config(&here)).await.unwrap());
    store.cells().heartbeat(&CellRegistration::new("ash", "linux").ttl(crate::support::seconds(600))).await.unwrap();
    store.api(CI).create(&pool(1)).await.unwrap();
    let before = store.revision().await.unwrap();
    let job = submit(&store, "build-1", "shop", "make").await.unwrap();
    reaches(&store, "build-1", Phase::Running).await;
    let is_claimed = async || store.lrps().instance_status(&guid(&job)).await.unwrap().items[0].cell_id.is_some();
    until("the daemon has placed it", is_claimed).await;

    assert_eq!(
        cli(&daemon, "get objects job/build-1 -o json", "").await.json()["document"]["status"]["phase"],
        "Running"
    );
    let event = cli(&daemon, &format!("watch --after {before} --kinds object_created --count 1"), "").await.ok();
    assert!(event.contains("Job.v1.ci.example/default/build-1"), "{event}");
    let backup = cli(&daemon, "export", "").await.ok();
    let restored = serve(&there).await;
    cli(&restored, "import -", &backup).await.ok();

    // The copy has the same job, which still holds its seat and owns its process and its port.
    let copy = runner().open_etcd(SHARED.config(&there)).await.unwrap();
    assert_eq!(
        copy.api::<Job>(CI).get("build-1").await.unwrap().metadata,
        store.api::<Job>(CI).get("build-1").await.unwrap().metadata
    );
    cli(&restored, "delete object job/build-1", "").await.ok();
    until("its process and its port have gone", async || {
        copy.lrps().get_desired_lrp(&guid(&job)).await.is_err()
            && copy.ports().list_holdings(&Query::all()).await.unwrap().items.is_empty()
    })
    .await;
}

#[tokio::test]
async fn the_stock_binary_gets_watches_exports_and_imports_jobs() {
    jobs_are_ordinary_objects_to(trimtab).await;
}

#[tokio::test]
#[ignore = "builds the first release from the repository's history: make test-all"]
async fn so_does_the_first_release() {
    jobs_are_ordinary_objects_to(first_release).await;
}
