//! Exports and imports.

use std::time::Duration;

use futures_util::TryStreamExt;
use tempfile::TempDir;
use trimtab::{Backup, ErrorCode, Store, StreamExt, Timing, WatchOptions, json};
use trimtab_engine::backend::Fault;

use crate::support::backup::{exported, records};
use crate::support::daemon::{Daemon, run, text, trimtab};
use crate::support::etcd::{SHARED, fresh_prefix};
use crate::support::http::send;
use crate::support::world::{On, Site, World};
use crate::support::{code, lobby, process, seconds, until};

on_both_backends!(
    every_value_comes_back_byte_for_byte,
    an_export_is_of_one_revision_whatever_is_written_meanwhile,
    an_interrupted_import_shuts_every_process_out_and_is_resumed,
    a_process_that_has_not_heard_of_an_import_cannot_write_into_it,
    only_an_empty_store_takes_an_import,
    leases_start_again_but_a_timed_domain_stays_stale,
);

/// Enough for several steps.
async fn large_backup() -> (Vec<u8>, Backup) {
    let store = Store::builder().open_in_memory().await.unwrap();
    store.lrps().desire_lrp(&lobby(2_100)).await.unwrap();
    let file = exported(&store).await;
    let backup = Backup::read(&file[..]).unwrap();
    (file, backup)
}

async fn every_value_comes_back_byte_for_byte(on: On) {
    let old = World::running(On::Local).await;
    for guid in ["big", "bigger"] {
        old.lrps.desire_lrp(&process(guid, 0).action(json!("x".repeat(1_000_000)))).await.unwrap();
    }
    let of_a_later_release = r#"{"format":1,"record":{"name":"a","min":1,"max":2,"weight":1.50},"by":"\u0076"}"#;
    old.site.set("port-range/a", Some(of_a_later_release)).await;
    old.site.set("desired/broken", Some("{\n\0 no")).await;
    old.site.set("staging/desired/neighbour", Some("{}")).await;

    let site = Site::new(on);
    let (new, faulty) = site.open(Store::builder()).await;
    let backup = Backup::read(&exported(&old.store).await[..]).unwrap();
    faulty.lose_next_reply();
    new.import(&backup, |_| faulty.lose_next_reply()).await.unwrap();

    let values = async |site: &Site| {
        let is_record = |key: &str| !["identity", "lane/", "import", "staging/"].iter().any(|own| key.starts_with(own));
        let all = site.dump().await.into_iter().filter(|(key, _)| is_record(key));
        Vec::from_iter(all.map(|(key, value)| (key, value.bytes, value.lease.is_some())))
    };
    assert!(values(&site).await == values(&old.site).await);
    assert_eq!(values(&site).await.len() as u64, backup.records());
    assert_eq!(site.keys("staging/").await, [""; 0]);
    let cursor = old.store.watch(WatchOptions::new()).await.unwrap().cursor().clone();
    let mut resumed = new.watch(WatchOptions::new().after(cursor)).await.unwrap();
    assert_eq!(code(resumed.next().await.unwrap()), ErrorCode::Compacted);
}

async fn an_export_is_of_one_revision_whatever_is_written_meanwhile(on: On) {
    let world = World::new(on).await;
    world.lrps.desire_lrp(&lobby(600)).await.unwrap();
    let (before, mut export) = (exported(&world.store).await, world.store.export().await.unwrap());
    let mut file = export.next().await.unwrap().unwrap();
    assert!(records(&file).len() < 600);
    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    file.extend(export.try_concat().await.unwrap());
    assert!(records(&file) == records(&before));
}

async fn an_interrupted_import_shuts_every_process_out_and_is_resumed(on: On) {
    let ((file, backup), site) = (large_backup().await, Site::new(on));
    let (first, faulty) = site.open(Store::builder()).await;
    let eager = Timing::default().pass_interval(Duration::from_millis(10));
    let (leader, _) = site.open(Store::builder().converge(true).timing(eager)).await;
    until("it leads", async || leader.status().await.unwrap().is_leader).await;

    let interrupt = |imported: u64| {
        if imported == 1_000 {
            faulty.fail_next_commit(Fault::Rejected("cut off".to_owned()));
        }
    };
    assert!(first.import(&backup, interrupt).await.unwrap_err().outcome_unknown());
    let says = "an import has written 1000 of 2101 records; if it has stopped, run it again";
    assert_eq!(leader.lrps().get_desired_lrp("lobby").await.unwrap_err().detail(), says);
    assert_eq!(leader.lrps().desire_lrp(&process("chat", 1)).await.unwrap_err().detail(), says);
    assert_eq!([code(leader.converge().await), code(leader.export().await)], [ErrorCode::Unavailable; 2]);
    assert!(leader.status().await.unwrap().warnings.contains(&says.to_owned()));
    until("nobody leads", async || leader.status().await.unwrap().leader.is_none()).await;
    let another = first.import(&large_backup().await.1, drop).await.unwrap_err();
    assert!(another.code() == ErrorCode::Conflict && another.detail().contains("another backup"), "{another}");

    // Two may even resume it at once.
    let mut heard = Vec::new();
    let (one, other) =
        tokio::join!(leader.import(&backup, |imported| heard.push(imported)), first.import(&backup, drop));
    assert_eq!((one, other), (Ok(()), Ok(())));
    assert!(heard[0] >= 1_000 && heard.last() == Some(&2_101), "{heard:?}");
    until("it leads again", async || leader.status().await.unwrap().is_leader).await;
    assert!(records(&exported(&leader).await) == records(&file));
}

async fn a_process_that_has_not_heard_of_an_import_cannot_write_into_it(on: On) {
    let ((_, backup), site) = (large_backup().await, Site::new(on));
    let ((importer, _), (late, faulty)) = (site.open(Store::builder()).await, site.open(Store::builder()).await);
    let (mut held, lrps, chat) = (faulty.hold_next_commit(), late.lrps(), process("chat", 0));
    let begin = async move {
        held.arrived().await;
        importer.import_step(backup.step(None).unwrap()).await.unwrap();
    };
    let refusal = tokio::join!(lrps.desire_lrp(&chat), begin).0.unwrap_err();
    assert!(refusal.detail().starts_with("an import has written 0 of") && !refusal.outcome_unknown(), "{refusal}");
    assert_eq!(site.keys("desired/").await, [""; 0]);
}

async fn only_an_empty_store_takes_an_import(on: On) {
    let backup = Backup::read(&exported(&World::unclaimed(On::Local).await.store).await[..]).unwrap();
    let world = World::new(on).await;
    let refusal = async || world.site.writes_nothing(world.store.import(&backup, drop)).await.unwrap_err();
    assert_eq!(
        (refusal().await.code(), refusal().await.detail()),
        (ErrorCode::Conflict, "the store is not empty: it holds domain/eu")
    );

    world.store.domains().delete("eu").await.unwrap();
    world.store.import(&backup, drop).await.unwrap();
    assert!(refusal().await.detail().ends_with("this backup was imported into it whole"));
    world.claim(0, "k1@ash").await.unwrap();
}

async fn leases_start_again_but_a_timed_domain_stays_stale(on: On) {
    let old = World::running(On::Local).await;
    old.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    old.store.domains().upsert("timed", seconds(900)).await.unwrap();
    let site = Site::new(on);
    let (new, _) = site.open(Store::builder()).await;
    new.import(&Backup::read(&exported(&old.store).await[..]).unwrap(), drop).await.unwrap();

    assert_eq!(site.keys("domain/").await, ["domain/eu"]);
    for key in ["presence/ash", "stop/lobby/0000000000/k1"] {
        site.expire(key).await;
    }
    assert_eq!(site.keys("presence/").await, ["presence/birch", "presence/cedar"]);
    assert_eq!(site.keys("stop/").await, [""; 0]);
}

#[tokio::test]
async fn the_commands_move_a_local_store_to_etcd() {
    let (folder, parent) = (TempDir::new().unwrap(), fresh_prefix());
    let prefix = format!("{parent}/ours");
    let (data, file) = (folder.path().join("data"), folder.path().join("backup"));
    let (local, etcd) = (["--data-dir", text(&data)], ["--etcd", &SHARED.urls[0], "--prefix", &prefix]);
    run(trimtab(&["export"]).args(local), "").await.fails(3, "does not exist");
    run(trimtab(&["export"]).args(etcd), "").await.fails(3, "does not exist");
    assert!(!data.exists());

    let mut old = Daemon::start(&[&local[..], &["--no-converge"]].concat()).await;
    old.cli("apply -f examples/web.yaml -f examples/own-kind.yaml -f examples/group.yaml").await.ok();
    // The daemon's variable does not take the command past its server.
    let served = run(old.command("export").env("TRIMTAB_DATA_DIR", folder.path()), "").await.ok();
    run(old.command("export --prefix /other").env("TRIMTAB_ETCD", etcd[1]), "").await.fails(2, "--etcd");
    run(old.command(&format!("export --server {}", old.url)).args(local), "").await.fails(2, "not both");
    old.end("TERM").await;
    let backup = run(trimtab(&["export"]).args(local).env("TRIMTAB_ETCD", etcd[1]), "").await.ok();
    assert_eq!(records(backup.as_bytes()), records(served.as_bytes()));

    for (spoilt, says) in
        [(&backup[..backup.len() - 40], "is cut short"), (&backup.replace("8080", "8081"), "is damaged")]
    {
        run(trimtab(&["import", "-"]).args(etcd), spoilt).await.fails(2, says);
    }
    std::fs::write(&file, &backup).unwrap();
    assert!(run(trimtab(&["import", "--dry-run", text(&file)]).args(etcd), "").await.ok().starts_with("checked"));
    assert_eq!(Site::under(&SHARED, &prefix).dump().await, []);

    let imported = run(trimtab(&["import", text(&file), "-o", "json"]).args(etcd), "").await.json();
    assert_eq!(imported["records"], records(backup.as_bytes()).len());
    let new = Daemon::start(&[&etcd[..], &["--no-converge"]].concat()).await;
    assert_eq!(records(new.cli("export").await.ok().as_bytes()), records(backup.as_bytes()));
    new.cli_with("import -", &backup).await.fails(4, "the store is not empty");
    new.cli("describe process web").await.ok();
    new.cli("scale crew/night 4").await.ok();
    run(&mut trimtab(&["export", "--etcd", etcd[1], "--prefix", &parent]), "").await.fails(3, "does not exist");
}

#[tokio::test]
async fn an_import_through_a_daemon_is_resumed_after_that_is_killed() {
    let ((file, backup), folder) = (large_backup().await, TempDir::new().unwrap());
    let flags = ["--data-dir", text(folder.path())];
    let mut daemon = Daemon::start(&flags).await;
    let kill = |imported: u64| {
        if imported == 1_000 {
            daemon.signal("KILL");
        }
    };
    assert!(daemon.client.import(&backup, kill).await.unwrap_err().outcome_unknown());
    daemon.end("KILL").await;

    let daemon = Daemon::start(&flags).await;
    let unready = send(&daemon, "GET /readyz", "").await;
    assert_eq!((unready.status, &unready.body["detail"]), (503, &json!("an import has not finished")));
    daemon.cli("get").await.fails(5, "an import has written 1000 of 2101 records");
    let resumed = daemon.cli_with("import -", std::str::from_utf8(&file).unwrap()).await;
    assert_eq!(resumed.err, "note: resuming after 1000 of 2101 records\n");
    assert!(resumed.ok().starts_with("imported 2101 records"));
    assert!(records(daemon.cli("export").await.ok().as_bytes()) == records(&file));
}

#[tokio::test]
async fn a_step_that_no_import_would_send_is_refused() {
    let daemon = Daemon::local().await;
    let step = async |offset: u64, keys: &[&str]| {
        let records = Vec::from_iter(keys.iter().map(|key| json!({"key": key, "value": {}})));
        let step =
            json!({"backup": {"sha256": "ab", "records": 2, "taken_at": 1}, "offset": offset, "records": records});
        send(&daemon, "POST /v1/import", step).await.problem()
    };
    assert_eq!(step(0, &["desired/web"]).await, "409 Conflict");
    assert_eq!(step(0, &["identity"]).await, "400 Invalid records[0].key");
    assert_eq!(step(0, &["cell/a", "cell/a"]).await, "400 Invalid records");
    assert_eq!(step(u64::MAX, &["cell/a"]).await, "400 Invalid records");
    assert_eq!(send(&daemon, "POST /v1/import", "[]").await.problem(), "400 Invalid body");
}
