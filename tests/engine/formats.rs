//! Stored data keeps opening. The fixtures were written by the built binary of their day, and must never be written again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;
use trimtab::{EndCause, Query};
use trimtab_engine::backend::local::LocalBackend;
use trimtab_engine::backend::{Backend, Range};
use trimtab_schemas::stored::{Key, Record, decode, encode};

use crate::support::cell::Cell;
use crate::support::daemon::{Daemon, text};
use crate::support::etcd::{SHARED, fresh_prefix};
use crate::support::eventually;
use crate::support::http::send;

const KINDS: &str = "actual allocation cell desired domain game-server identity import interpreter lane latch leader \
                     member object ping port-holding port-range presence rollout route shared-ports stop tombstone unit";

/// Each has the file of a daemon that was killed.
const FIRST: &str = "format-1";
const WITH_CELL: &str = "format-1-cell";
const WORKLOADS: &str = "format-1-workloads";
const AGONES: &str = "format-1-agones";

fn fixture(set: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(set)
}

fn copy_of(set: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    assert!(Command::new("cp").arg("-R").arg(fixture(set).join(".")).arg(folder.path()).status().unwrap().success());
    folder
}

/// Whether `now` says all that `then` did. It may have new fields.
fn covers(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(_), Value::Object(then)) => then.iter().all(|(name, then)| covers(&now[name], then)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(a, b)| covers(a, b))
        }
        _ => now == then,
    }
}

fn listings(set: &str) -> serde_json::Map<String, Value> {
    serde_json::from_slice(&std::fs::read(fixture(set).join("listings.json")).unwrap()).unwrap()
}

async fn lists_all_of(set: &str, daemon: &Daemon) {
    for (collection, then) in &listings(set) {
        let now = send(daemon, &format!("GET /v1/{collection}"), "").await.body["items"].take();
        let is_kept = |then: &Value| now.as_array().unwrap().iter().any(|now| covers(now, then));
        assert!(then[0].is_object() && then.as_array().unwrap().iter().all(is_kept), "{collection}: {now:#}");
    }
}

async fn serves_what_the_first_release_did(daemon: &Daemon) {
    for (collection, then) in &listings(FIRST) {
        let now = send(daemon, &format!("GET /v1/{collection}"), "").await.body;
        assert!(then[0].is_object() && covers(&now["items"], then), "{collection}: {now:#}");
    }
    // What it held is still held, and the records can be written again.
    assert_eq!(daemon.cli("allocate --key m-41 -o json").await.json()["name"], "arena-1");
    daemon.cli("release m-41").await.ok();
    daemon.cli("scale crew/night 4").await.ok();
    daemon.cli("rollout abort hello").await.ok();
    assert_eq!(daemon.cli("converge -o json").await.json()["unreadable"], Value::Array(Vec::new()));
}

/// Checks that each record is read and loses nothing when written again, and gives their kinds.
async fn kinds_kept_in(set: &str) -> Vec<String> {
    let folder = copy_of(set);
    let page =
        LocalBackend::new(Some(folder.path().to_owned())).range(Range { limit: 1_000, ..Range::default() }).await;
    let mut kinds = BTreeSet::new();
    for (key, value) in page.unwrap().items {
        let key = String::from_utf8(key).unwrap();
        let read = decode(&Key::parse(&key), &value.bytes);
        assert!(!matches!(read.record, Record::Unreadable(_)) && !read.has_unknown_fields(), "{key}: {read:?}");
        let [now, then] =
            [encode(&read.record, None), value.bytes].map(|bytes| serde_json::from_slice(&bytes).unwrap());
        assert!(covers(&now, &then), "{key}: {now}");
        kinds.insert(key.split('/').next().unwrap().to_owned());
    }
    Vec::from_iter(kinds)
}

#[tokio::test]
async fn every_kind_of_format_1_is_read_and_loses_nothing_when_written_again() {
    assert_eq!(kinds_kept_in(FIRST).await.join(" "), KINDS);
    assert!(kinds_kept_in(WITH_CELL).await.contains(&"end".to_owned()));
    assert!(kinds_kept_in(AGONES).await.contains(&"allocation".to_owned()));
    let kinds = kinds_kept_in(WORKLOADS).await;
    assert!(
        ["home", "log-request", "secret", "task"].iter().all(|kind| kinds.contains(&kind.to_string())),
        "{kinds:?}"
    );
}

#[tokio::test]
async fn a_local_store_of_format_1_opens() {
    let folder = copy_of(FIRST);
    serves_what_the_first_release_did(&Daemon::start(&["--data-dir", text(folder.path()), "--no-converge"]).await)
        .await;
}

#[tokio::test]
async fn a_backup_of_format_1_is_imported_into_etcd() {
    let daemon = Daemon::start(&["--etcd", &SHARED.urls[0], "--prefix", &fresh_prefix(), "--no-converge"]).await;
    daemon.cli_with("import -", &std::fs::read_to_string(fixture(FIRST).join("backup.jsonl")).unwrap()).await.ok();
    serves_what_the_first_release_did(&daemon).await;
}

#[tokio::test]
async fn tasks_secrets_and_homes_of_format_1_open_from_a_local_store_and_from_a_backup() {
    let (folder, prefix) = (copy_of(WORKLOADS), fresh_prefix());
    let start = async |backend: &[&str]| {
        let key = folder.path().join("secret.key");
        Daemon::start(&[backend, &["--secret-key-file", text(&key), "--no-converge"]].concat()).await
    };
    let restored = start(&["--etcd", &SHARED.urls[0], "--prefix", &prefix]).await;
    restored.cli(&format!("import {}", text(&folder.path().join("backup.jsonl")))).await.ok();
    for daemon in [restored, start(&["--data-dir", text(folder.path())]).await] {
        lists_all_of(WORKLOADS, &daemon).await;
        assert_eq!(daemon.client.get_secret("db").await.unwrap().data["password"], "fixture-only");
        assert_eq!(daemon.client.get_task("tick").await.unwrap().schedule.unwrap().cron, "*/5 * * * * *");
        assert_eq!(daemon.cli("converge -o json").await.json()["unreadable"], Value::Array(Vec::new()));
    }
}

/// With their daemon and their cell down, two game servers made calls. One then crashed, and the other's shim was killed.
#[tokio::test]
async fn a_cells_folder_of_format_1_gives_up_its_calls_ends_and_logs() {
    let folder = copy_of(WITH_CELL);
    let (daemon, cell_folder) =
        (Daemon::start(&["--data-dir", text(folder.path()), "--no-converge"]).await, folder.path().join("cell"));
    let _cell = Cell::start(&format!("cell --id ash --server {} --data-dir {}", daemon.url, text(&cell_folder))).await;
    let both = async || {
        let ends = daemon.client.list_instance_ends(&Query::all().process_guid("arena")).await.unwrap().items;
        Some(ends).filter(|ends| ends.len() == 2)
    };
    let ends = eventually("both ends are reported", both).await;
    let causes = Vec::from_iter(ends.iter().map(|end| (end.ending.cause, end.ending.signal)));
    assert_eq!(causes, [(EndCause::Crashed, Some(11)), (EndCause::Lost, None)]);
    for end in ends {
        let server = daemon.client.get_game_server("eu", &end.instance.instance_guid).await.unwrap();
        assert_eq!(server.labels["agones.dev/sdk-map"], "dunes");
        assert_eq!(server.annotations["agones.dev/sdk-score"], "3:1");
    }
    let logs = daemon.cli(&format!("logs arena --timestamps --instances --data-dir {}", text(&cell_folder))).await.ok();
    assert!(logs.contains("2026-12-29T03:26:29.949Z | arena-0-cc68b73c5fd2 | {}\n"), "{logs}");
}

/// With its daemon and its cell down, an allocated server changed a list and a counter. Its shim was then killed.
#[tokio::test]
async fn lists_policies_and_agones_manifests_of_format_1_open_and_their_waiting_calls_land() {
    let (folder, prefix) = (copy_of(AGONES), fresh_prefix());
    let restored = Daemon::start(&["--etcd", &SHARED.urls[0], "--prefix", &prefix, "--no-converge"]).await;
    restored.cli(&format!("import {}", text(&folder.path().join("backup.jsonl")))).await.ok();
    lists_all_of(AGONES, &restored).await;
    let daemon = Daemon::start(&["--data-dir", text(folder.path()), "--no-converge"]).await;
    lists_all_of(AGONES, &daemon).await;

    let cell_folder = folder.path().join("cell");
    let _cell = Cell::start(&format!("cell --id ash --server {} --data-dir {}", daemon.url, text(&cell_folder))).await;
    let ended = async || daemon.client.list_instance_ends(&Query::all()).await.unwrap().items.pop();
    let name = eventually("the end is reported", ended).await.instance.instance_guid;
    let live = daemon.client.get_game_server("default", &name).await.unwrap().status;
    assert_eq!((&live.lists["players"].values[..], live.counters["rooms"].count), (&["ann".to_owned()][..], 3));
}
