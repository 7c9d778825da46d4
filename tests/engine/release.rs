//! What the first release offered still works, and its binary works beside this one.

use std::collections::BTreeSet;

use trimtab::*;

use super::duties::{is_placed, leader_of};
use crate::support::daemon::{Daemon, first_release, run};
use crate::support::etcd::{SHARED, fresh_prefix};
use crate::support::http::send;
use crate::support::{kinds, process, take, until};

async fn old_daemon(prefix: &str, flags: &[&str]) -> Daemon {
    let place = ["--etcd", &SHARED.urls[0], "--prefix", prefix];
    let mut command = first_release(&["serve", "--listen", "127.0.0.1:0", "--log-level", "error", "--name", "old"]);
    Daemon::spawn(command.args(place).args(flags)).await
}

async fn new_daemon(prefix: &str, flags: &[&str]) -> Daemon {
    Daemon::start(&[&["--etcd", &SHARED.urls[0], "--prefix", prefix, "--name", "new"], flags].concat()).await
}

async fn is_led_by(connection: &impl Connection, name: &str) {
    until(name, async || connection.status().await.unwrap().leader.as_deref() == Some(name)).await;
}

#[tokio::test]
#[ignore = "builds the first release from the repository's history: make test-all"]
async fn each_release_takes_over_from_the_other_and_the_events_have_only_grown() {
    let prefix = fresh_prefix();
    let mut old = old_daemon(&prefix, &[]).await;
    is_led_by(&old.client, "old").await;
    let mut new = new_daemon(&prefix, &[]).await;
    let after = WatchOptions::new().after(new.client.revision().await.unwrap());
    is_placed(&new.client, "a").await;
    is_placed(&old.client, "b").await;
    assert_eq!(leader_of(&new.client, "convergence").await.as_deref(), Some("old"));
    let events = take(&mut old.client.watch(after.clone()).await.unwrap(), 7).await;
    let mut found = Vec::new();
    for (old, new) in events.iter().zip(take(&mut new.client.watch(after).await.unwrap(), 7).await) {
        losses("", &json!(old), &json!(new), &mut found);
    }
    assert!(found.is_empty(), "{found:#?}");
    assert_eq!(kinds(&events)[..4], ["cell_appeared", "desired_created", "actual_created", "actual_changed"]);

    old.end("TERM").await;
    is_led_by(&new.client, "new").await;
    is_placed(&new.client, "c").await;
    let old = old_daemon(&prefix, &[]).await;
    is_led_by(&old.client, "new").await;
    new.end("TERM").await;
    is_led_by(&old.client, "old").await;
    is_placed(&old.client, "d").await;
    assert!(old.client.converge().await.unwrap().unreadable.is_empty());
}

#[tokio::test]
#[ignore = "builds the first release from the repository's history: make test-all"]
async fn whichever_release_can_place_does() {
    let prefix = fresh_prefix();
    let old = old_daemon(&prefix, &["--no-placement"]).await;
    is_led_by(&old.client, "old").await;
    is_placed(&new_daemon(&prefix, &[]).await.client, "a").await;

    let prefix = fresh_prefix();
    let new = new_daemon(&prefix, &["--no-placement"]).await;
    is_led_by(&new.client, "new").await;
    let _old = old_daemon(&prefix, &[]).await;
    is_placed(&new.client, "a").await;
}

#[tokio::test]
#[ignore = "builds the first release from the repository's history: make test-all"]
async fn each_command_line_works_with_the_other_daemon() {
    let (old, new) = (old_daemon(&fresh_prefix(), &[]).await, new_daemon(&fresh_prefix(), &[]).await);
    let old_cli = async |line: &str| {
        run(first_release(&Vec::from_iter(line.split(' '))).env("TRIMTAB_SERVER", &new.url), "").await
    };
    for file in ["web", "fleet"].map(|name| format!("examples/{name}.yaml")) {
        let applied = old_cli(&format!("apply -f {file} -o json")).await.json();
        assert_eq!(old.cli(&format!("apply -f {file} -o json")).await.json(), applied);
        assert_eq!(old_cli(&format!("diff -f {file}")).await.ok(), "");
    }
    let diff = old.cli("diff -f examples/web.yaml").await;
    assert!(diff.code == 0 && diff.err.contains("this daemon has no dry run"), "{diff:?}");
    old.client.desire_lrp(&process("extra", 0)).await.unwrap();
    assert!(old.cli("get").await.ok().contains("extra") && old_cli("status").await.ok().contains("new"));
    assert_eq!(old.cli("delete -f examples/web.yaml").await.ok(), old_cli("delete -f examples/web.yaml").await.ok());
}

/// Notes each place where a program that was written against `old` could fail against `new`.
fn losses(path: &str, old: &Value, new: &Value, found: &mut Vec<String>) {
    let field = path.rsplit('/').next().unwrap_or_default();
    let is_prose = ["description", "summary", "title"].contains(&field) && (old.is_string() || old.is_null());
    let has_all = |old: &Value, new: &Value| {
        let mut lost = Vec::new();
        losses(path, old, new, &mut lost);
        lost.is_empty()
    };
    let texts = |list: &Value| BTreeSet::from_iter(list.as_array().into_iter().flatten().map(Value::to_string));
    match old {
        _ if is_prose => {}
        Value::Object(fields) => {
            fields.iter().for_each(|(name, old)| losses(&format!("{path}/{name}"), old, &new[name], found));
            // A request must need nothing more than it did.
            if path.contains("/requestBody/") && !texts(&new["required"]).is_subset(&texts(&old["required"])) {
                found.push(format!("{path}: more is required"));
            }
        }
        Value::Array(items) => {
            let is_kept = |old: &&Value| new.as_array().into_iter().flatten().any(|new| has_all(old, new));
            found.extend(items.iter().filter(|old| !is_kept(old)).map(|old| format!("{path}: {old}")));
        }
        _ => found.extend((old != new).then(|| format!("{path}: {old} is now {new}"))),
    }
}

#[test]
fn a_loss_from_the_api_is_noticed() {
    let old = json!({"requestBody": {"schema": {"required": ["a"], "enum": [1, 2], "description": "x"}}});
    let count = |schema: Value| {
        let mut found = Vec::new();
        losses("", &old, &json!({"requestBody": {"schema": schema}}), &mut found);
        found.len()
    };
    assert_eq!(count(json!({"required": ["a"], "enum": [3, 2, 1], "more": true})), 0);
    assert_eq!(count(json!({"required": ["a", "b"], "enum": [1]})), 2);
}

#[tokio::test]
#[ignore = "builds the first release from the repository's history: make test-all"]
async fn the_openapi_document_has_only_grown() {
    let (old, new) = (old_daemon(&fresh_prefix(), &[]).await, Daemon::local().await);
    let (old, new) = (send(&old, "GET /openapi.json", "").await.body, send(&new, "GET /openapi.json", "").await.body);
    assert!(old["paths"].as_object().unwrap().len() > 50);
    let mut found = Vec::new();
    losses("", &old, &new, &mut found);
    assert!(found.is_empty(), "{found:#?}");
}
