//! Containers on a real engine.

use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use trimtab::{
    ActualLrp, Capability, DesiredLrp, EndCause, PortMapping, Query, Readiness, Secret, ServerTemplate, Value, json,
};

use super::WITH_KEY;
use crate::support::cell::{Cell, Platform};
use crate::support::daemon::text;
use crate::support::docker::{self, PASSWORD, Registry, USERNAME, sh};
use crate::support::etcd::process::signal;
use crate::support::table::limit_files;
use crate::support::{eventually, seconds, until};

const SERVES: &str = "trap 'echo saving; exit 0' TERM; echo up; httpd -f -p 8080 -h / & wait";

fn boxed(guid: &str, image: &str, script: &str, more: Value) -> DesiredLrp {
    let mut container = json!({"image": image, "command": ["sh", "-c", script]});
    container.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    DesiredLrp::new(guid, "linux").action(json!({"container": container}))
}

fn server(guid: &str, image: &str) -> DesiredLrp {
    boxed(guid, image, SERVES, json!({})).ports([PortMapping::new(8080)]).readiness(Readiness::tcp())
}

async fn fetch(record: &ActualLrp, path: &str) -> String {
    let url = format!("http://{}:{}{path}", record.host.as_ref().unwrap(), record.ports[0].host_port.unwrap());
    let reply = reqwest::Client::builder().no_proxy().build().unwrap().get(url).send().await.unwrap();
    String::from_utf8(reply.bytes().await.unwrap().to_vec()).unwrap()
}

fn shim_of(cell: &Cell, record: &ActualLrp) -> u32 {
    let started = std::fs::read(
        cell.folder.path().join("instances").join(record.instance_guid.as_ref().unwrap()).join("started.json"),
    );
    serde_json::from_slice::<Value>(&started.unwrap()).unwrap()["shim"].as_u64().unwrap() as u32
}

#[tokio::test]
#[ignore = "needs Docker: make test-all"]
async fn a_container_is_adopted_stopped_with_its_grace_and_never_outlives_its_record() {
    let registry = Registry::start(false);
    let (image, mut platform) = (registry.publish("web"), Platform::start("", "").await);
    // The engine's proxy accepts connections from the start, which must not count as ready.
    let slow = boxed("web", &image, &format!("sleep 1; {SERVES}"), json!({})).ports([PortMapping::new(8080)]);
    platform.desire(slow.readiness(Readiness::tcp())).await;
    let first = platform.running("web", 1).await.remove(0);
    assert_eq!(fetch(&first, "/image").await.trim(), image);

    let containers = registry.containers("{{.ID}}");
    platform.cell_of(&first).end("KILL").await;
    platform.cell_of(&first).restart().await;
    platform.daemon.cli("stop web 0").await.ok();
    let end = platform.first_end("web").await;
    assert_eq!((end.ending.cause, end.ending.exit_status), (EndCause::Stopped, Some(0)));
    assert!(!registry.containers("{{.ID}}").contains(&containers[0]));
    let logs = platform.daemon.cli(&format!("logs {}", end.instance.instance_guid)).await.ok();
    assert_eq!(Vec::from_iter(logs.lines().filter(|line| !line.starts_with("[trimtab]"))), ["up", "saving"]);

    // With its shim, its cell and its files gone, only its labels tell of it.
    for deletes_folder in [false, true] {
        let (record, containers) = (platform.running("web", 1).await.remove(0), registry.containers("{{.ID}}"));
        let cell = platform.cell_of(&record);
        let shim = shim_of(cell, &record);
        cell.end("KILL").await;
        signal(shim, "KILL");
        if deletes_folder {
            cell.delete_folder();
        }
        cell.restart().await;
        platform.running_as("web", 1, |next| next.instance_guid != record.instance_guid).await;
        assert!(!registry.containers("{{.ID}}").contains(&containers[0]));
        assert_eq!(platform.ends("web").await.pop().unwrap().ending.cause, EndCause::Lost);
    }
}

#[tokio::test]
#[ignore = "needs Docker: make test-all"]
async fn a_container_has_its_limits_its_user_its_steps_and_its_real_end() {
    let registry = Registry::start(false);
    let (image, platform) = (registry.publish("tool:1"), Platform::start("", "").await);
    let in_image =
        async |flags: &str, script: &str| platform.run_script(format!("--image {image} {flags}").trim(), script).await;
    assert_eq!(platform.daemon.cli(&format!("run --image {image}")).await.ok().trim(), image);
    assert_eq!(in_image("--user 1234:5678", "echo $(id -u) $(id -g)").await.ok(), "1234 5678\n");
    let quota = "cat /sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us 2>/dev/null; true";
    assert!(in_image("--cpu-millis 500", quota).await.ok().starts_with("50000"));
    in_image("--memory-mb 32", "exec dd if=/dev/zero of=/dev/null bs=200M count=1")
        .await
        .fails(137, "ran out of memory, at its limit of 32 MB");

    let ran = in_image("", "seq 20000; printf 'no end' >&2; exit 7").await;
    // The engine keeps no order between the two streams.
    assert_eq!((ran.code, ran.out.matches("no end").count()), (7, 1));
    assert!(
        ran.out
            .replace("no end", "")
            .lines()
            .filter(|line| !line.is_empty())
            .eq((1..=20_000).map(|number| number.to_string()))
    );

    let failing = json!({"container": {"image": image, "command": "false"}});
    platform.desire(boxed("steps", &image, "true", json!({})).action(failing.clone()).action(failing)).await;
    assert_eq!(platform.first_end("steps").await.ending.reason, "actions[1] exited with status 1");
    platform.daemon.cli("delete steps").await.ok();
    platform.daemon.cli("wait steps --for gone").await.ok();
    assert_eq!(registry.containers("{{.Names}}"), [""; 0]);
}

#[tokio::test]
#[ignore = "needs Docker: make test-all"]
async fn a_pull_takes_its_password_from_a_secret_and_a_failed_one_says_why() {
    let registry = Registry::start(true);
    let (image, platform) = (registry.publish("private:1"), Platform::start(&WITH_KEY, "").await);
    let login = async |password: &str| {
        let secret = Secret::new("registry").value("username", USERNAME).value("password", password);
        platform.daemon.client.put_secret(&secret).await.unwrap();
    };
    let run = async |image: &str, flags: &str| platform.daemon.cli(format!("run --image {image} {flags}").trim()).await;
    run(&image, "").await.fails(125, &format!("cannot pull the image {image}: Head"));
    login("wrong-one").await;
    run(&image, "--pull-secret registry").await.fails(125, "unauthorized");
    login(PASSWORD).await;
    run(&format!("{}/absent", registry.address), "--pull-secret registry").await.fails(125, "manifest unknown");
    assert_eq!(run(&image, "--pull-secret registry").await.ok().trim(), image);

    // The engine's complaint repeats the command line.
    let leaky = run(&image, "-- $(secret:registry/password)").await;
    assert!(leaky.err.contains("cannot start its container") && !leaky.err.contains(PASSWORD), "{leaky:?}");

    // An update to an image that is missing leaves the old instance serving.
    let web = |image: &str| {
        let mut lrp = server("web", image)
            .update(trimtab::UpdatePolicy::default().min_ready(seconds(0)).progress_deadline(seconds(3)));
        lrp.actions[0]["container"]["pull_secret"] = json!("registry");
        lrp
    };
    platform.desire(web(&image)).await;
    let first = platform.running("web", 1).await;
    platform.desire(web(&format!("{}/private:2", registry.address))).await;
    platform.daemon.cli("wait web --for updated").await.fails(1, "cannot pull the image");
    assert_eq!(platform.running("web", 1).await[0].instance_guid, first[0].instance_guid);
}

#[tokio::test]
#[ignore = "needs Docker: make test-all"]
async fn a_container_mounts_only_what_the_operator_allows() {
    let (registry, place) = (Registry::start(false), TempDir::new().unwrap());
    let (image, platform, root) =
        (registry.publish("tool:1"), Platform::start("", "--stack other").await, text(place.path()));
    sh(
        "cd $1; mkdir -p open/assets closed; echo logo >open/assets/a; ln -s ../closed open/link; ln -s /var/run open/run",
        &[root],
    );
    let flags = format!("--data-dir {root}/open/state/cell --allow-mount {root}/open,/var/run");
    let _cell = Cell::start(&format!("cell --id cedar --server {} {flags}", platform.daemon.url)).await;
    let mounting = async |number: usize, source: &str, stack: &str| {
        let script = "cat /in/a; touch /in/b || echo read-only";
        let lrp =
            boxed("x", &image, script, json!({"mounts": [{"source": source, "target": "/in", "read_only": true}]}));
        let task = trimtab::Task::new(format!("mount-{number}"), stack).action(lrp.actions[0].clone());
        platform.daemon.client.put_task(&task).await.unwrap();
        platform.task_when(&task.task_guid, |task| task.is_finished()).await.reason.unwrap()
    };
    assert_eq!(mounting(0, &format!("{root}/open/assets"), "linux").await, "exited with status 0");
    let logs = platform.daemon.cli("logs mount-0").await.ok();
    assert!(logs.contains("logo\n") && logs.contains("read-only\n"), "{logs}");
    let refusals = [
        (format!("{root}/open/assets"), "other", "--allow-mount does not cover it"),
        (format!("{root}/closed"), "linux", "--allow-mount does not cover it"),
        (format!("{root}/open/../closed"), "linux", "must hold no .."),
        (format!("{root}/open/link"), "linux", "is a link to a place"),
        (format!("{root}/open"), "linux", "the cell's own folder"),
        (format!("{root}/open/state/cell/logs"), "linux", "the cell's own folder"),
        (format!("{root}/open/run/docker.sock"), "linux", "engine's socket"),
        ("/var/run".to_owned(), "linux", "engine's socket"),
    ];
    for (number, (source, stack, cause)) in (1..).zip(refusals) {
        let reason = mounting(number, &source, stack).await;
        assert!(reason.contains(cause), "{source}: {reason}");
    }

    // A link that a container leaves in its own folder leads nowhere either.
    let mounts = json!({"mounts": [{"source": "$(TRIMTAB_STICKY_DIR)/data", "target": "/data"}]});
    platform
        .desire(boxed("db", &image, "cd $TRIMTAB_STICKY_DIR; mv data old; ln -s /etc data", mounts).sticky(true))
        .await;
    platform.until_shown("describe db", "\"data\" is a link or a file, and no folder").await;
}

#[tokio::test]
#[ignore = "needs Docker: make test-all"]
async fn a_game_server_in_a_container_has_its_own_sdk_on_localhost() {
    let registry = Registry::start(false);
    let (image, platform) = (registry.publish("game:1"), Platform::start("", "").await);
    let script = r#"sdk() { wget -qO- "$@"; }; url=http://localhost:$AGONES_SDK_HTTP_PORT; trap 'exit 0' TERM
        sdk $url/gameserver >/tmp/own; netstat -ltn >/tmp/ports; httpd -p $PORT -h /tmp; sdk --post-data '{}' $url/ready
        while sleep 0.5; do sdk --post-data '{}' $url/health; done"#;
    let template = ServerTemplate::new("eu").ports([trimtab::PortName::new("game", trimtab::Protocol::Tcp)]);
    let fleet = boxed("arena", &image, script, json!({"user": "1000"})).instances(3).ports([PortMapping::new(7777)]);
    platform.desire(fleet.game_server(template)).await;
    for record in platform.running("arena", 3).await {
        let own: Value = serde_json::from_str(&fetch(&record, "/own").await).unwrap();
        assert_eq!(own["object_meta"]["name"].as_str(), record.instance_guid.as_deref());
        let listening = fetch(&record, "/ports").await;
        let local = ["127.0.0.1:9357", "127.0.0.1:9358"].iter().all(|address| listening.contains(address));
        assert!(local && listening.matches("LISTEN").count() == 2, "{listening}");
    }
    platform.daemon.cli("allocate -n eu").await.ok();
}

/// A Docker engine of the test's own, in its own network and mount namespaces, so that it can be restarted.
struct OwnEngine {
    folder: TempDir,
    daemon: Option<Child>,
}

impl OwnEngine {
    fn socket(&self) -> String {
        format!("{}/docker.sock", text(self.folder.path()))
    }

    fn docker(&self) -> String {
        format!("docker -H unix://{}", self.socket())
    }

    async fn start(&mut self) {
        let script = r#"echo {} >settings.json; exec dockerd --config-file settings.json --data-root "$PWD/data" \
            --exec-root "$PWD/run" --pidfile "$PWD/pid" -H "unix://$PWD/docker.sock" --storage-driver vfs --iptables=false"#;
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "sh", "-c", script]).current_dir(self.folder.path());
        self.daemon = Some(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        until("the engine answers", async || {
            !sh("$1 version >/dev/null 2>&1 && echo up; true", &[&self.docker()]).is_empty()
        })
        .await;
    }

    fn stop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            signal(daemon.id(), "TERM");
            daemon.wait().unwrap();
        }
    }
}

impl Drop for OwnEngine {
    fn drop(&mut self) {
        self.stop();
    }
}

#[tokio::test]
#[ignore = "needs root, to run a Docker engine: make test-all"]
async fn an_engine_that_restarts_costs_its_containers_and_nothing_else() {
    let mut engine = OwnEngine { folder: TempDir::new().unwrap(), daemon: None };
    let platform = Platform::start("", &format!("--container-socket {}", engine.socket())).await;
    let script = "trap 'exit 0' TERM; echo start >>$TRIMTAB_STICKY_DIR/starts; echo starts: $(wc -l <$TRIMTAB_STICKY_DIR/starts); sleep 600 & wait";
    platform.desire(boxed("db", "own:1", script, json!({})).sticky(true).instances(0)).await;
    platform.desire(boxed("early", "own:1", "true", json!({}))).await;
    platform.until_shown("describe early", "every present cell has no container engine that answers").await;
    platform.daemon.cli("delete early").await.ok();

    engine.start().await;
    docker::import(&engine.docker(), "own:1", "own");
    platform.daemon.cli("scale db 1").await.ok();
    platform.desire(crate::support::cell::shell("plain", 1, "exec sleep 600")).await;
    let plain = platform.running("plain", 1).await;
    platform.until_shown("logs db", "starts: 1").await;

    // The container exits with 0 as the engine shuts down, which is no end of its own.
    engine.stop();
    let end = platform.first_end("db").await;
    assert_eq!((end.ending.cause, &*end.ending.reason), (EndCause::Lost, "was lost: its container engine stopped"));
    until("no cell offers containers", async || {
        let cells = platform.daemon.client.list_cells(&Query::all()).await.unwrap().items;
        cells.iter().all(|cell| cell.present && !cell.registration.can(Capability::Containers))
    })
    .await;
    platform.until_shown("describe db", "container engine").await;
    platform
        .until_shown("status", &format!("on ash, the container engine at {} does not answer", engine.socket()))
        .await;

    engine.start().await;
    platform.until_shown("logs db", "starts: 2").await;
    let names = async || {
        Some(sh("$1 ps -a --format {{.Names}}", &[&engine.docker()])).filter(|names| names.lines().count() == 1)
    };
    assert!(
        eventually("the dead container is removed", names)
            .await
            .contains(platform.running("db", 1).await[0].instance_guid.as_ref().unwrap())
    );
    assert_eq!(platform.running("plain", 1).await, plain);
    assert_eq!(platform.ends("db").await.iter().filter(|end| end.ending.cause.is_failure()).count(), 1);

    // Any other container goes to a cell that still has an engine, though its own has room again first.
    let registry = Registry::start(false);
    let image = registry.publish("web:1");
    docker::import(&engine.docker(), &image, "own");
    let _other = Cell::start(&format!("cell --id cedar --server {}", platform.daemon.url)).await;
    platform.desire(boxed("web", &image, "trap exit TERM; sleep 600 & wait", json!({})).instances(3)).await;
    platform.running("web", 3).await;
    engine.stop();
    platform.running_as("web", 3, |record| record.cell_id.as_deref() == Some("cedar")).await;
}

#[tokio::test]
#[ignore = "needs a Docker engine"]
async fn a_cell_that_is_out_of_files_does_not_take_its_engine_for_gone() {
    let (registry, platform) = (Registry::start(false), Platform::start("", "--ttl 10m").await);
    let image = registry.publish("web");
    platform.cells.iter().for_each(|cell| limit_files(cell.pid(), 3));
    platform.desire(boxed("web", &image, SERVES, json!({}))).await;
    // Two pings of the engine fail meanwhile.
    tokio::time::sleep(seconds(5)).await;
    let cells = platform.daemon.client.list_cells(&Query::all()).await.unwrap();
    assert!(!format!("{cells:?}").contains("does not answer"), "{cells:?}");
    platform.cells.iter().for_each(|cell| limit_files(cell.pid(), 1_024));
    platform.running("web", 1).await;
    assert!(platform.ends("web").await.iter().all(|end| end.ending.cause == EndCause::CellFault));
}
