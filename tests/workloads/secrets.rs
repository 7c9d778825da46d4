//! Secrets: who can reach a value, what a change does, and their keys.

use std::time::Duration;

use tempfile::TempDir;
use trimtab::{
    Client, Effect, ErrorCode, Instance, Query, RunReport, Secret, SecretKeys, Store, UpdatePhase, UpdatePolicy,
};

use super::{KEY, WITH_KEY, able_cell};
use crate::support::cell::{Cell, Platform, shell};
use crate::support::daemon::{Daemon, run, text};
use crate::support::docker::sh;
use crate::support::etcd::{SHARED, fresh_prefix};
use crate::support::http::{open, send_with};
use crate::support::world::{On, Site, World};
use crate::support::{address, code, seconds, until};

const VALUE: &str = "hunter2-7f3a9c";
const ROLES: [&str; 7] = ["admin", "deploy", "logs", "read", "allocator", "router", "cell:idle"];

on_both_backends!(a_changed_value_makes_its_users_outdated_and_no_others, a_cell_reads_only_what_was_placed_on_it);

async fn world(on: On) -> World {
    let world = World::at(Site::new(on), Store::builder().secret_keys(SecretKeys::parse(KEY).unwrap())).await;
    world.store.cells().heartbeat(&able_cell("ash")).await.unwrap();
    world.store.secrets().put(&Secret::new("db").value("password", VALUE).value("other", "x")).await.unwrap();
    world
}

async fn a_changed_value_makes_its_users_outdated_and_no_others(on: On) {
    let world = world(on).await;
    let (secrets, web) =
        (world.store.secrets(), shell("web", 1, "serve $(secret:db/password)").update(UpdatePolicy::default()));
    let version = async || {
        world.pass().await;
        world.lrps.get_desired_lrp("web").await.unwrap().version.unwrap()
    };
    world.lrps.desire_lrp(&web).await.unwrap();
    let first = Instance::new("web", 0, "k1", "ash");
    world.lrps.place_actual_lrp(&first).await.unwrap();
    world.lrps.report_actual_lrp_as_running(&first, &address()).await.unwrap();

    assert_eq!(secrets.update(&Secret::new("db").value("password", VALUE)).await.unwrap().effect, Effect::Unchanged);
    secrets.update(&Secret::new("db").value("other", "y")).await.unwrap();
    secrets.delete("db").await.unwrap();
    assert_eq!(version().await, 1);
    secrets.put(&Secret::new("db").value("password", "new")).await.unwrap();
    assert_eq!(world.lrps.desire_lrp(&web).await.unwrap().effect, Effect::Unchanged);
    assert_eq!(version().await, 2);

    // Going back cannot bring the old value back, and must not start the update over.
    for _ in 0..5 {
        world.pass().await;
        world.clock.advance(seconds(601));
    }
    assert_eq!(version().await, 1);
    assert_eq!(world.lrps.get_desired_lrp("web").await.unwrap().update_status.unwrap().phase, UpdatePhase::Reverted);
    world.site.writes_nothing(world.pass()).await;

    // The instance of version 1 has an old value, so an undo to that definition does not make it current.
    world.lrps.desire_lrp(&shell("web", 1, "other $(secret:db/password)")).await.unwrap();
    secrets.put(&Secret::new("db").value("password", "newest")).await.unwrap();
    let before = version().await;
    let undone = world.lrps.undo_lrp("web", Some(1)).await.unwrap().record;
    assert_eq!((undone.actions, undone.version), (web.actions, Some(before + 1)));
}

async fn a_cell_reads_only_what_was_placed_on_it(on: On) {
    let world = world(on).await;
    let ash = world.store.as_cell("ash".into());
    let read = async || ash.secrets().get("db").await.map(|secret| Vec::from_iter(secret.data.into_keys()));
    world.lrps.desire_lrp(&shell("web", 3, "serve $(secret:db/password)")).await.unwrap();
    let instance = |index: u32, cell: &str| Instance::new("web", index, format!("k{index}"), cell);

    ash.lrps().report_actual_lrp_as_starting(&instance(0, "ash")).await.unwrap();
    ash.lrps().report_actual_lrp_as_running(&instance(1, "ash"), &RunReport::new("h")).await.unwrap();
    ash.lrps().report_actual_lrp_as_running(&instance(7, "ash"), &RunReport::new("h")).await.unwrap();
    assert_eq!([code(read().await), code(ash.secrets().get("absent").await)], [ErrorCode::Forbidden; 2]);

    world.lrps.place_actual_lrp(&instance(2, "ash")).await.unwrap();
    world.lrps.desire_lrp(&shell("web", 3, "serve $(secret:db/other)")).await.unwrap();
    assert_eq!(read().await.unwrap(), ["password"]);
    // Nor does it keep the right by crashing and claiming the index again.
    ash.lrps().crash_actual_lrp(&instance(2, "ash"), "").await.unwrap();
    ash.lrps().report_actual_lrp_as_starting(&Instance::new("web", 2, "k3", "ash")).await.unwrap();
    assert_eq!(code(read().await), ErrorCode::Forbidden);

    // Nor by making itself the home of a sticky index.
    world.lrps.desire_lrp(&shell("db", 1, "serve $(secret:db/password)").sticky(true)).await.unwrap();
    ash.lrps().report_actual_lrp_as_starting(&Instance::new("db", 0, "k4", "ash")).await.unwrap();
    ash.lrps().crash_actual_lrp(&Instance::new("db", 0, "k4", "ash"), "").await.unwrap();
    world.lrps.remove_desired_lrp("web").await.unwrap();
    world.store.place().await.unwrap();
    assert_eq!(code(read().await), ErrorCode::Forbidden);
    let waiting = world.lrps.get_actual_lrps_by_process_guid("db", None).await.unwrap().items.remove(0);
    assert!(waiting.placement_error.unwrap().contains("`trimtab move db 0 --to ash` trusts"));
    world.lrps.move_lrp("db", 0, Some("ash")).await.unwrap();
    world.store.place().await.unwrap();
    assert_eq!(read().await.unwrap(), ["password"]);
}

/// What a route gives a role within a moment, which for a stream is its start.
async fn reach(daemon: &Daemon, role: &str, path: &str) -> String {
    let mut response =
        open(daemon, &format!("GET {path}"), &[("authorization", &format!("Bearer for-{role}"))], String::new()).await;
    let mut all = format!("{:?}", response.headers());
    let is_stream = response.content_length().is_none() && path.contains("events");
    while let Ok(Ok(Some(piece))) =
        tokio::time::timeout(Duration::from_millis(if is_stream { 300 } else { 60_000 }), response.chunk()).await
    {
        all += &String::from_utf8_lossy(&piece);
    }
    all
}

#[tokio::test]
async fn a_value_is_nowhere_that_any_role_can_reach_nor_in_etcd_nor_in_a_log() {
    let (folder, prefix) = (TempDir::new().unwrap(), fresh_prefix());
    let (place, site) = (text(folder.path()), Site::under(&SHARED, &prefix));
    let tokens: String =
        ROLES.iter().map(|role| format!("{role} for-{role} name=the-{}\n", role.replace(':', "-"))).collect();
    std::fs::write(folder.path().join("tokens"), tokens + "cell:ash secret").unwrap();
    let flags = format!(
        "--etcd {} --prefix {prefix} --token-file {place}/tokens --log-level debug {}",
        SHARED.urls[0], *WITH_KEY
    );
    let daemon = Daemon::logging_to(&folder.path().join("daemon.log"), &Vec::from_iter(flags.split(' '))).await;
    std::fs::write(folder.path().join("logged"), format!("exec \"$@\" 2>>{place}/cell.log")).unwrap();
    let cell = Cell::start_under(
        &format!("sh {place}/logged"),
        &format!("cell --id ash --server {} --log-level debug", daemon.url),
    )
    .await;
    let cli = async |role: &str, line: &str, input: &str| {
        run(daemon.command(line).env("TRIMTAB_TOKEN", format!("for-{role}")), input).await
    };
    let admin = Client::new([&daemon.url]).unwrap().token("for-admin").unwrap();
    let start = admin.revision().await.unwrap();

    let manifest = format!(
        r#"{{kind: Secret, name: db, data: {{password: {VALUE}}}}}
---
{{kind: DesiredLrp, process_guid: db, stack: linux, instances: 1, actions: [run: {{path: sh, args: [-c, 'echo ${{#0}} ${{#P}}; sleep 600', $(secret:db/password)], env: {{P: $(secret:db/password)}}}}]}}
---
{{kind: DesiredLrp, process_guid: broken, stack: linux, instances: 1, actions: [run: {{path: /no/such, args: [$(secret:db/password)]}}]}}
---
{{kind: Task, task_guid: job, stack: linux, actions: [run: {{path: "false", args: [$(secret:db/password)]}}]}}"#
    );
    let mut seen = String::new();
    for (role, line, input) in [
        ("deploy", "diff -f -", &*manifest),
        ("deploy", "apply -f - -o json", &manifest),
        ("read", "diff -f -", &manifest),
    ] {
        seen += &format!("{:?}", cli(role, line, input).await);
    }
    seen += &format!("{:?}", cli("deploy", "diff -f - -o json", &manifest.replace(VALUE, &format!("{VALUE}-2"))).await);
    seen +=
        &format!("{:?}", cli("deploy", "apply -f -", &format!("{{kind: Secret, name: db, data: [{VALUE}]}}")).await);
    seen += &format!("{:?}", cli("deploy", &format!("secret set db password {VALUE}"), "").await);
    assert!(seen.contains("may not try a Secret") && seen.contains("give the value on standard input"), "{seen}");
    until("the process has had the value", async || cli("logs", "logs db", "").await.out.contains("| 14 14\n")).await;
    until("the others have failed", async || {
        admin.get_task("job").await.unwrap().is_finished()
            && !admin.list_instance_ends(&Query::all()).await.unwrap().items.is_empty()
    })
    .await;
    for line in [
        "get secrets -o yaml",
        "get secret db -o json",
        "describe db -o json",
        "describe broken",
        "describe job",
        "export",
    ] {
        seen += &cli("admin", line, "").await.ok();
    }

    let api = send_with(&daemon, "GET /openapi.json", &[("authorization", "Bearer for-admin")], "").await.body;
    let routes = api["paths"].as_object().unwrap().iter().filter(|(_, item)| item["get"].is_object());
    let fill = |path: &str, name: &str| {
        let part = |part: &str| match part {
            "{index}" | "{version}" => "1".to_owned(),
            "{file}" => "main.js".to_owned(),
            part if part.starts_with('{') => name.to_owned(),
            part => part.to_owned(),
        };
        Vec::from_iter(path.split('/').map(part)).join("/")
    };
    let mut paths = std::collections::BTreeSet::from_iter(
        routes.flat_map(|(path, _)| ["db", "broken", "job", "ash"].map(|name| fill(path, name))),
    );
    paths.extend([format!("/v1/events?after={start}"), "/v1/events?snapshot=true".to_owned()]);
    let mut found = Vec::new();
    for role in ROLES {
        for (path, answer) in
            futures_util::future::join_all(paths.iter().map(async |path| (path, reach(&daemon, role, path).await)))
                .await
        {
            found.extend(answer.contains(VALUE).then(|| format!("{role} {path}")));
            let knows_secrets = ["admin", "deploy"].contains(&role);
            assert!(knows_secrets || !answer.contains("event: secret_"), "{role} {path}");
            assert!(
                !(knows_secrets && path.contains("events?")) || answer.contains("event: secret_created"),
                "{role} {path}"
            );
        }
    }
    assert_eq!(found, ["admin /v1/secrets/db"]);

    let stored: String =
        site.dump().await.iter().map(|(_, value)| String::from_utf8_lossy(&value.bytes).into_owned()).collect();
    assert!(stored.contains("ciphertext") && seen.contains("ciphertext"));
    assert!(!stored.contains(VALUE) && !seen.contains(VALUE), "{seen}");
    assert_eq!(sh(r#"grep -rl -- "$1" "$2" "$3" || [ $? = 1 ]"#, &[VALUE, place, text(cell.folder.path())]), "");
    let log = std::fs::read_to_string(folder.path().join("daemon.log")).unwrap();
    assert!(
        log.lines().any(|line| line.contains("INFO") && line.contains("put_secret") && line.contains("the-deploy")),
        "{log}"
    );
}

#[tokio::test]
async fn keys_rotate_with_no_restart_and_a_wrong_one_loses_nothing() {
    let folder = TempDir::new().unwrap();
    let (file, new_key) = (folder.path().join("keys"), "2".repeat(64));
    std::fs::write(&file, KEY).unwrap();
    let platform = Platform::start(&format!("--secret-key-file {}", text(&file)), "").await;
    let daemon = &platform.daemon;
    platform
        .second_daemon()
        .await
        .cli_with("secret set db password", VALUE)
        .await
        .fails(2, "give every daemon --secret-key-file");
    daemon.cli_with("secret set db password", VALUE).await.ok();
    daemon.cli_with("secret set db password", "\n").await.fails(2, "is empty");
    let install = async |keys: String, warning: &str| {
        std::fs::write(&file, keys).unwrap();
        daemon.signal("HUP");
        platform.until_shown("status", warning).await;
    };

    install(new_key.clone(), "a key that this daemon's --secret-key-file lacks: 1").await;
    platform
        .desire(shell("web", 1, "echo got $(secret:db/password); exec sleep 600").update(UpdatePolicy::default()))
        .await;
    platform.until_shown("describe web", "which this daemon's --secret-key-file lacks").await;
    daemon.cli("secret rotate").await.fails(5, "the secret db/password is encrypted with the key");
    daemon.cli_with("secret set db other", "kept apart").await.ok();

    install(format!("{new_key}\r\n{KEY} # the old one\r\n"), "a key other than the first").await;
    platform.until_shown("logs web", &format!("got {VALUE}")).await;
    let running = platform.running("web", 1).await;
    assert_eq!(daemon.cli("secret rotate -o json").await.json()["rotated"], 1);
    daemon.cli("converge").await.ok();
    assert_eq!(platform.copies("web").await, running);

    // A backup holds ciphertext, which the new key alone opens.
    std::fs::write(&file, new_key).unwrap();
    let restored =
        Daemon::start(&["--data-dir", text(&folder.path().join("store")), "--secret-key-file", text(&file)]).await;
    restored.cli_with("import -", &daemon.cli("export").await.ok()).await.ok();
    assert_eq!(restored.client.get_secret("db").await.unwrap().data["password"], VALUE);
    assert!(!restored.cli("status").await.out.contains("secrets encrypted"));
}
