//! Stored data keeps opening. The fixtures were written by the first release, and must never be written again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tempfile::TempDir;
use trimtab_actors::backend::local::LocalBackend;
use trimtab_actors::backend::{Backend, Range};
use trimtab_schemas::stored::{Key, Record, decode, encode};

use crate::support::daemon::{Daemon, text};
use crate::support::etcd::{SHARED, fresh_prefix};
use crate::support::http::send;

const KINDS: &str = "actual allocation cell desired domain game-server identity import interpreter lane latch leader \
                     member object ping port-holding port-range presence rollout route shared-ports stop tombstone unit";

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1").join(name)
}

/// The file of a daemon that was killed.
fn local_store() -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::copy(fixture("trimtab.redb"), folder.path().join("trimtab.redb")).unwrap();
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

async fn serves_what_the_first_release_did(daemon: &Daemon) {
    let listings: Value = serde_json::from_slice(&std::fs::read(fixture("listings.json")).unwrap()).unwrap();
    for (collection, then) in listings.as_object().unwrap() {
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

#[tokio::test]
async fn every_kind_of_format_1_is_read_and_loses_nothing_when_written_again() {
    let folder = local_store();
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
    assert_eq!(Vec::from_iter(kinds).join(" "), KINDS);
}

#[tokio::test]
async fn a_local_store_of_format_1_opens() {
    let folder = local_store();
    serves_what_the_first_release_did(&Daemon::start(&["--data-dir", text(folder.path()), "--no-converge"]).await)
        .await;
}

#[tokio::test]
async fn a_backup_of_format_1_is_imported_into_etcd() {
    let daemon = Daemon::start(&["--etcd", &SHARED.urls[0], "--prefix", &fresh_prefix(), "--no-converge"]).await;
    daemon.cli_with("import -", &std::fs::read_to_string(fixture("backup.jsonl")).unwrap()).await.ok();
    serves_what_the_first_release_did(&daemon).await;
}
