//! Services, secrets and files, as real processes get them.

use std::path::PathBuf;

use tempfile::TempDir;
use trimtab::{ActualLrp, PortMapping, Secret, json};

use super::WITH_KEY;
use crate::support::cell::{Platform, shell};
use crate::support::{eventually, until};

fn addresses(records: &[ActualLrp], position: usize) -> String {
    let address =
        |record: &ActualLrp| format!("{}:{}", record.host.as_ref().unwrap(), record.ports[position].host_port.unwrap());
    Vec::from_iter(records.iter().map(address)).join(",")
}

async fn files_of(platform: &Platform, guid: &str) -> PathBuf {
    platform
        .until_shown(&format!("logs {guid}"), "files in ")
        .await
        .split_once("files in ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap()
        .into()
}

async fn until_holds(file: PathBuf, text: &str) {
    until(&format!("{} holds {text}", file.display()), async || {
        std::fs::read_to_string(&file).is_ok_and(|found| found == text)
    })
    .await;
}

#[tokio::test]
async fn an_instance_waits_for_what_it_names_and_says_so() {
    let platform = Platform::start(&WITH_KEY, "").await;
    let mut web = shell("web", 1, "echo got $DB $PASSWORD '$$(secret:db/password)'; exec sleep 600");
    web.actions[0]["run"]["env"] = json!({"DB": "$(service:db)", "PASSWORD": "$(secret:db/password)"});
    let applied = platform.daemon.cli_with("apply -f -", &json!({"kind": "DesiredLrp", "process_guid": "web", "stack": "linux", "instances": 1, "actions": web.actions}).to_string()).await;
    assert!(
        applied.err.contains("the secret db/password is not set, so nothing will start until it is"),
        "{applied:?}"
    );
    platform.until_shown("describe web", "the service db has no running instance with a port").await;
    platform.desire(shell("db", 2, "exec sleep 600").ports([PortMapping::new(5432)]).instances(1)).await;
    platform.until_shown("describe web", "the secret db/password is not set").await;
    platform.daemon.cli("wait web --timeout 0s").await.fails(1, "the secret db/password is not set");

    platform.daemon.cli_with("secret set db password", "$(service:db)$(PORT)\r\n").await.ok();
    let db = addresses(&platform.running("db", 1).await, 0);
    platform.until_shown("logs web", &format!("got {db} $(service:db)$(PORT) $(secret:db/password)\n")).await;
    assert_eq!((platform.running("web", 1).await[0].crash_count, platform.ends("web").await), (0, vec![]));
}

#[tokio::test]
async fn apply_warns_of_references_that_lead_nowhere_and_refuses_a_task_that_cannot_start() {
    let platform = Platform::start("", "").await;
    let task = |action: &str| {
        let db = "{kind: DesiredLrp, process_guid: db, stack: linux, instances: 0, ports: [container_port: 5432], actions: [run: {path: db}]}";
        format!("{{kind: Task, task_guid: a, stack: linux, actions: [{action}]}}\n---\n{db}")
    };
    let apply = async |action: &str| platform.daemon.cli_with("apply -f -", &task(action)).await;
    apply("container: {imgae: x}").await.fails(2, "actions[0].container.imgae: is not a known field");
    let warned = apply("run: {path: x, args: [$(service:dbb), $(service:db/5433), $(secrets:db/password)]}").await.err;
    for warning in ["dbb will have no address", "no container port 5433", "\"$(secrets:db/password)\" stays text"] {
        assert!(warned.contains(warning), "{warned}");
    }
    for (action, warning) in [
        ("run: {path: x, args: [$(secert:db/password)]}", "\"$(secert:db/password)\" stays text"),
        ("run: {path: x, args: ['--to=${service:db}']}", "\"${service:db}\" stays text"),
        ("container: {image: x, env: {KEY: '${DB_KEY}'}}", "container.env.KEY: stays text"),
        ("container: {image: x, args: [$(service:db)]}", "a container cannot reach the service db at a loopback"),
    ] {
        let warned = apply(action).await.err;
        assert!(warned.contains(warning) && warned.lines().count() == 1, "{warned}");
    }
    let sound = "run: {path: x, args: [$(service:db/5432), $(service nginx status), '${HOME}', '${secret:-none}']}";
    assert_eq!(apply(sound).await.err, "");
}

#[tokio::test]
async fn references_that_come_to_too_much_fail_the_start() {
    let platform = Platform::start(&WITH_KEY, "").await;
    platform.daemon.client.put_secret(&Secret::new("a").value("b", "x".repeat(200_000))).await.unwrap();
    platform.desire(shell("web", 1, "true").file("large", "$(secret:a/b)".repeat(50_000))).await;
    assert_eq!(platform.first_end("web").await.ending.reason, "cannot start: its references come to more than 4 MiB");
}

#[tokio::test]
async fn a_waiting_instance_outlasts_its_cells_restart_and_can_be_stopped() {
    let mut platform = Platform::start("", "").await;
    platform.desire(shell("web", 1, "exec sleep 600 $(service:db)")).await;
    let waiting =
        eventually("it waits", async || platform.copies("web").await.pop().filter(|record| record.waiting.is_some()))
            .await;
    platform.cell_of(&waiting).end("KILL").await;
    platform.cell_of(&waiting).restart().await;
    platform.daemon.cli(&format!("drain {}", waiting.cell_id.unwrap())).await.ok();
    assert!(platform.ends("web").await.iter().all(|end| !end.ending.cause.is_failure()));
    platform.daemon.cli("delete web").await.ok();
    platform.daemon.cli("wait web --for gone").await.ok();
}

#[tokio::test]
async fn files_follow_services_and_secrets_even_after_a_restart_of_the_cell() {
    let mut platform = Platform::start(&WITH_KEY, "").await;
    let set = async |platform: &Platform, value: &str| {
        platform.daemon.client.put_secret(&Secret::new("db").value("password", value)).await.unwrap()
    };
    set(&platform, "first").await;
    platform.daemon.client.put_secret(&Secret::new("brief").value("key", "kept")).await.unwrap();
    let web = shell("web", 1, "echo files in $TRIMTAB_FILES_DIR; exec sleep 600")
        .file("brief", "$(secret:brief/key)")
        .file("conf/db", "$(service:db) $(service:db/81)");
    platform.desire(web.file("password", "$(secret:db/password) for $(TRIMTAB_INDEX)")).await;
    let (files, first) = (files_of(&platform, "web").await, platform.running("web", 1).await.remove(0));
    assert_eq!(
        ["conf/db", "password"].map(|name| std::fs::read_to_string(files.join(name)).unwrap()),
        [" ", "first for 0"]
    );

    // One secret that is missing holds no other file back.
    assert!(platform.daemon.cli("delete secret brief").await.err.contains("no new instance starts of web"));
    for (count, password) in [(3, "second"), (1, "third")] {
        platform.desire(shell("db", count, "exec sleep 600").ports([80, 81].map(PortMapping::new))).await;
        let db = platform.running("db", count as usize).await;
        until_holds(files.join("conf/db"), &format!("{} {}", addresses(&db, 0), addresses(&db, 1))).await;
        set(&platform, password).await;
        until_holds(files.join("password"), &format!("{password} for 0")).await;
        platform.cell_of(&first).end("KILL").await;
        platform.cell_of(&first).restart().await;
    }
    until_holds(files.join("brief"), "kept").await;
    platform.until_shown("describe web", "1 outdated").await;
    assert_eq!(platform.running("web", 1).await[0].instance_guid, first.instance_guid);
    platform.daemon.cli("delete web").await.ok();
    until("its files go with it", async || !files.exists()).await;
}

#[tokio::test]
async fn a_link_that_an_instance_plants_among_its_files_is_not_followed() {
    let (platform, outside) = (Platform::start("", "").await, TempDir::new().unwrap());
    std::fs::write(outside.path().join("victim"), "untouched").unwrap();
    let place = outside.path().display();
    let script = format!(
        "cd $TRIMTAB_FILES_DIR; ln -sf {place}/victim a; ln -s {place}/victim .trimtab-draft; rm -r z; ln -s {place} z; echo files in $PWD; exec sleep 600"
    );
    platform.desire(shell("web", 1, &script).file("a", "$(service:db)").file("z/victim", "$(service:db)")).await;
    let files = files_of(&platform, "web").await;
    platform.desire(shell("db", 1, "exec sleep 600").ports([PortMapping::new(80)])).await;
    until_holds(files.join("a"), &addresses(&platform.running("db", 1).await, 0)).await;
    platform.daemon.cli("delete web").await.ok();
    until("its files go with it", async || !files.exists()).await;
    assert_eq!(std::fs::read_to_string(outside.path().join("victim")).unwrap(), "untouched");
}
