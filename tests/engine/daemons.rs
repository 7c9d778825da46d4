//! Real daemons: two on one etcd, and killed outright.

use std::sync::Mutex;

use futures_util::future::join_all;
use tempfile::TempDir;
use trimtab::{Client, ErrorCode, Query, WatchOptions};

use crate::support::daemon::{Daemon, run, trimtab};
use crate::support::etcd::{SHARED, fresh_prefix};
use crate::support::world::On;
use crate::support::{holder, lobby, process, take, until};

on_both_backends!(every_acknowledged_write_survives_kill_9);

async fn pair(flags: &[&str]) -> [Daemon; 2] {
    let prefix = fresh_prefix();
    let flags =
        [&["--etcd", &SHARED.urls[0], "--prefix", &prefix, "--pass-interval", "1h", "--no-placement"], flags].concat();
    let first = Daemon::start(&flags).await;
    until("the first leads", async || first.client.status().await.unwrap().is_leader).await;
    [first, Daemon::start(&flags).await]
}

#[tokio::test]
async fn claims_that_race_through_two_daemons_have_one_winner() {
    let daemons = pair(&["--leader-ttl", "1h"]).await;
    daemons[0].client.desire_lrp(&lobby(30)).await.unwrap();
    let race = async |index: u32| {
        let claim = async |number: usize| {
            daemons[number % 2].client.report_actual_lrp_as_starting(&holder(index, &format!("k{number}@ash"))).await
        };
        let (won, lost): (Vec<_>, Vec<_>) = join_all((0..6).map(claim)).await.into_iter().partition(Result::is_ok);
        let [Ok(winner)] = &won[..] else { panic!("{won:?}") };
        for error in lost.into_iter().filter_map(Result::err) {
            assert_eq!((error.code(), error.current().unwrap().holder()), (ErrorCode::Refused, winner.holder()));
        }
        winner.holder()
    };
    let winners = join_all((0..30).map(race)).await;
    let stored = daemons[1].client.get_all_actual_lrps(&Query::all().cell_id("ash")).await.unwrap().items;
    assert_eq!(stored.iter().map(|record| record.holder()).collect::<Vec<_>>(), winners);
}

#[tokio::test]
async fn a_subscriber_resumes_on_the_other_daemon_with_no_gap_or_repeat() {
    let [mut first, second] = pair(&[]).await;
    let both = Client::new([&first.url, &second.url]).unwrap();
    let mut watch = both.watch(WatchOptions::new()).await.unwrap();
    let mut witness = second.client.watch(WatchOptions::new()).await.unwrap();

    second.client.desire_lrp(&lobby(200)).await.unwrap();
    let mut seen = take(&mut watch, 50).await;
    // Frozen, it cannot pass on what is written next, and what it has sent is in the socket.
    first.signal("STOP");
    second.client.scale_lrp("lobby", 400).await.unwrap();
    first.end("KILL").await;
    both.get_desired_lrp("lobby").await.unwrap();
    both.desire_lrp(&process("last", 0)).await.unwrap();

    seen.extend(take(&mut watch, 353).await);
    assert_eq!(seen[402].change.process_guid(), Some("last"));
    assert!(seen == take(&mut witness, 403).await);
}

async fn convergence_moves_over(signal: &str, leader_ttl: &str) -> std::process::ExitStatus {
    let [mut first, second] = pair(&["--leader-ttl", leader_ttl]).await;
    let client = &second.client;
    client.desire_lrp(&lobby(1)).await.unwrap();
    let _open_stream = first.client.watch(WatchOptions::new()).await.unwrap();
    let exit = first.end(signal).await;

    client.retire_actual_lrp("lobby", 0).await.unwrap();
    until("the index is filled again", async || client.instance_status("lobby").await.unwrap().items.len() == 1).await;
    assert!(client.status().await.unwrap().is_leader);
    exit
}

#[tokio::test]
async fn killing_the_leader_moves_convergence_over() {
    assert_eq!(convergence_moves_over("KILL", "3s").await.code(), None);
}

#[tokio::test]
async fn sigterm_exits_cleanly_and_hands_over_without_waiting_for_the_lease() {
    assert_eq!(convergence_moves_over("TERM", "1h").await.code(), Some(0));
}

async fn every_acknowledged_write_survives_kill_9(on: On) {
    let (folder, prefix) = (TempDir::new().unwrap(), fresh_prefix());
    let flags = match on {
        On::Local => vec!["--data-dir", folder.path().to_str().unwrap(), "--leader-ttl", "1h"],
        On::Etcd => vec!["--etcd", &SHARED.urls[0], "--prefix", &prefix, "--leader-ttl", "2s"],
    };
    let acknowledged = Mutex::new(Vec::new());
    for round in 1..=3 {
        let mut daemon = Daemon::start(&flags).await;
        let client = daemon.client.clone();
        let writer = async |writer: usize| {
            for number in 0..10_000 {
                let Ok(applied) = client.desire_lrp(&process(&format!("p{round}-{writer}-{number}"), 2)).await else {
                    break;
                };
                acknowledged.lock().unwrap().push(applied.record);
            }
        };
        let killer = async {
            until("some writes", async || acknowledged.lock().unwrap().len() >= round * 60).await;
            daemon.end("KILL").await;
        };
        tokio::join!(join_all((0..8).map(writer)), killer);
    }

    let daemon = Daemon::start(&flags).await;
    let stored = daemon.client.get_all_desired_lrps(&Query::all()).await.unwrap();
    assert_eq!(stored.unreadable, []);
    assert!(acknowledged.lock().unwrap().iter().all(|lrp| stored.items.contains(lrp)));
    until("convergence finishes what the kills cut short", async || {
        let status = daemon.client.status().await.unwrap();
        status.is_leader && status.actual_lrps.unclaimed == 2 * status.desired_lrps
    })
    .await;
}

#[tokio::test]
async fn a_daemon_that_cannot_start_says_why() {
    let folder = TempDir::new().unwrap();
    let serve = || {
        let mut command = trimtab(&["serve"]);
        command.current_dir(folder.path()).env("TRIMTAB_LISTEN", "127.0.0.1:0").env("TRIMTAB_LOG_LEVEL", "error");
        command
    };
    let empty = ["TRIMTAB_ETCD", "TRIMTAB_DATA_DIR", "TRIMTAB_COMPACT", "TRIMTAB_SERVER"].map(|name| (name, ""));
    let running = Daemon::spawn(serve().envs(empty)).await;
    assert!(folder.path().join("trimtab-data/trimtab.redb").exists());

    run(&mut serve(), "").await.fails(5, "trimtab-data: it is locked by another store");
    run(serve().args(["--listen", &running.url["http://".len()..]]), "").await.fails(7, "Address already in use");
    run(serve().args(["--listen", "nonsense"]), "").await.fails(2, "cannot listen on nonsense");
    run(serve().args(["--etcd", "ftp://127.0.0.1:1"]), "").await.fails(2, "etcd: \"ftp://127.0.0.1:1\" is not a URL");
    for (flag, value) in [("etcd-max-txn-ops", "8"), ("etcd-quota-bytes", "0"), ("leader-ttl", "9000h")] {
        let flags = ["--etcd", "http://127.0.0.1:1", &format!("--{flag}"), value];
        run(serve().args(flags), "").await.fails(2, &format!("error: {flag}: must"));
    }
    run(serve().args(["--prefix", "/x"]), "").await.fails(2, "--etcd");
}
