//! The examples, fleets and gangs, on real cells.

#[allow(dead_code, reason = "the test stands in for its main")]
#[path = "../../examples/scheduler.rs"]
mod scheduler;
#[allow(dead_code, reason = "the test stands in for its main")]
#[path = "../../examples/subscriber.rs"]
mod subscriber;

use std::cell::RefCell;
use std::time::Duration;

use serde_json::Value;
use tokio::net::UdpSocket;
use trimtab::{
    Allocation, AllocationRequest, Availability, Client, DesiredLrp, EventKind, Gang, HealthCheck, PortMapping, Query,
    RestartPolicy, ServerTemplate, StateReason, StreamExt, WatchOptions, json,
};

use crate::support::cell::{Cell, Platform, fresh_host, is_alive, shell};
use crate::support::daemon::{run, trimtab};
use crate::support::etcd::process::{free_port, signal};
use crate::support::{PATIENCE, eventually, seconds, take, until};

const FLEET: &str = include_str!("../../examples/fleet.yaml");

fn http() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

/// What the server at an allocation's address answers.
async fn ask(held: &Allocation, message: &str) -> String {
    let (socket, mut answer) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), [0; 256]);
    socket.send_to(message.as_bytes(), (held.address.as_str(), held.ports[0].host_port.unwrap())).await.unwrap();
    let length = tokio::time::timeout(PATIENCE, socket.recv(&mut answer)).await.expect("no answer").unwrap();
    String::from_utf8_lossy(&answer[..length]).into_owned()
}

/// The port that `arena` has printed.
async fn sdk_port(platform: &Platform) -> u16 {
    eventually("it has an SDK", async || platform.logs("arena").await.split("sdk ").nth(1)?.trim().parse().ok()).await
}

#[tokio::test]
async fn dev_serves_the_web_example_and_stops_it_when_it_ends() {
    let address = format!("{}:{}", fresh_host(), free_port());
    let mut dev = Cell::start(&format!("dev --listen {address}")).await;
    let mut apply = trimtab(&["apply", "-f", "-", "--server", &address]);
    run(&mut apply, include_str!("../../examples/web.yaml")).await.ok();

    let (client, addresses) = (Client::new([&address]).unwrap(), RefCell::new(Vec::new()));
    tokio::select! {
        ended = subscriber::follow(&client, "web", |all| drop(addresses.replace(all.to_vec()))) => panic!("{ended:?}"),
        () = until("three are up", async || addresses.borrow().len() == 3) => {}
    }
    for address in addresses.take() {
        assert!(
            http()
                .get(format!("http://{address}/web.yaml"))
                .send()
                .await
                .unwrap()
                .text()
                .await
                .unwrap()
                .contains("DesiredLrp")
        );
    }
    let processes = dev.processes();
    dev.end("INT").await;
    assert!(processes.len() == 3 && !processes.iter().any(|(_, pid)| is_alive(*pid)));
    dev.restart().await;
    until("they are back", async || dev.processes().len() == 3).await;
}

#[tokio::test]
async fn the_example_scheduler_stands_in_for_the_planner() {
    let platform = Platform::start("--no-placement", "--memory-mb 200").await;
    platform.desire(shell("web", 5, "exec sleep 600").memory_mb(100)).await;
    let is_done = async || {
        let copies = platform.copies("web").await;
        platform.processes().len() == 4
            && copies[4].placement_error.as_deref().is_some_and(|error| error.contains("lacks 100 MB"))
    };
    tokio::select! {
        ended = scheduler::schedule(&platform.daemon.client) => panic!("{ended:?}"),
        () = until("four run", is_done) => {}
    }
    let cells: Vec<String> = platform.copies("web").await.into_iter().filter_map(|copy| copy.cell_id).collect();
    assert_eq!(cells, ["ash", "birch", "ash", "birch"]);
}

#[tokio::test]
async fn a_match_survives_scaling_a_new_template_and_restarts() {
    let mut platform = Platform::start("--leader-ttl 2s", "--ttl 10m").await;
    platform.daemon.cli_with("apply -f -", FLEET).await.ok();
    platform.running("arena", 2).await;
    let held: Allocation =
        serde_json::from_value(platform.daemon.cli("allocate -l fleet=arena -o json").await.json()).unwrap();
    let greeting = format!("{} v1: hello", held.name);
    assert_eq!((ask(&held, "hello").await, &*held.ports[0].name), (greeting.clone(), "game"));
    platform.running("arena", 3).await;
    assert_eq!(platform.daemon.cli_with("diff -f -", FLEET).await.ok(), "");

    platform.daemon.cli_with("apply -f -", &FLEET.replace(r#""1""#, r#""2""#)).await.ok();
    let new = platform.daemon.client.get_desired_lrp("arena").await.unwrap().template_id;
    let copies = platform.running_as("arena", 3, |copy| copy.template_id == new || copy.draining).await;
    let ours = copies.into_iter().find(|copy| copy.draining).unwrap();
    let second = platform.daemon.client.allocate_server(&AllocationRequest::new("default")).await.unwrap();
    assert!(ask(&second, "EXIT").await.contains(" v2: "));

    let none = FLEET.replace("instances: 2\nbuffer: 2\nmax_instances: 10", "instances: 0");
    platform.daemon.cli_with("apply -f -", &none).await.ok();
    platform.running_as("arena", 1, |copy| copy.draining).await;
    assert!(platform.daemon.cli(&format!("stop arena {}", ours.index)).await.ok().contains("draining"));
    platform.daemon.end("KILL").await;
    assert_eq!(ask(&held, "hello").await, greeting);
    platform.restart_daemon().await;
    platform.cell_of(&ours).end("KILL").await;
    platform.cell_of(&ours).restart().await;
    until("a daemon leads", async || platform.daemon.client.status().await.unwrap().last_pass.is_some()).await;
    assert_eq!(ask(&held, "hello").await, greeting);
    assert_eq!(platform.daemon.client.get_allocation("default", &held.request_key).await.unwrap(), held);

    // It ends its match through the SDK, which the restarted cell serves on the same port.
    ask(&held, "EXIT").await;
    platform.running("arena", 0).await;
    assert_eq!(platform.processes(), []);
}

#[tokio::test]
async fn the_sdk_has_agoness_calls_and_shapes() {
    let platform = Platform::start("", "--ttl 10m").await;
    let client = &platform.daemon.client;
    let fleet = shell("arena", 1, "echo sdk $AGONES_SDK_HTTP_PORT; exec sleep 600").ports([PortMapping::new(7777)]);
    platform
        .desire(fleet.game_server(ServerTemplate::new("eu").health(HealthCheck::new(seconds(0), seconds(600), 2))))
        .await;
    let port = sdk_port(&platform).await;
    let send = |line: &str, body: Value| {
        let (method, path) = line.split_once(' ').unwrap();
        http().request(method.parse().unwrap(), format!("http://127.0.0.1:{port}{path}")).body(body.to_string())
    };
    let call = async |line: &str, body: Value| {
        let reply = send(line, body).send().await.unwrap();
        (reply.status().as_u16(), serde_json::from_slice::<Value>(&reply.bytes().await.unwrap()).unwrap())
    };
    let mut lines = send("GET /watch/gameserver", json!({})).send().await.unwrap().bytes_stream();
    let first: Value =
        serde_json::from_slice(lines.next().await.unwrap().unwrap().strip_suffix(b"\n").unwrap()).unwrap();
    assert_eq!(first["result"]["status"]["state"], "Scheduled");

    for (line, body, state) in [
        ("POST /ready", json!({}), "Ready"),
        ("POST /reserve", json!({"seconds": "600"}), "Reserved"),
        ("POST /allocate", json!({}), "Allocated"),
        ("POST /ready", json!({}), "Ready"),
    ] {
        assert_eq!(call(line, body).await, (200, json!({})));
        until(state, async || call("GET /gameserver", json!({})).await.1["status"]["state"] == state).await;
    }
    call("PUT /metadata/label", json!({"key": "map", "value": "dunes"})).await;
    call("PUT /metadata/annotation", json!({"key": "note", "value": "a b"})).await;
    let mut seen = Vec::new();
    while !String::from_utf8_lossy(&seen).contains("agones.dev/sdk-note") {
        seen.extend(lines.next().await.unwrap().unwrap());
    }
    let (server, copy) = (call("GET /gameserver", json!({})).await.1, platform.running("arena", 1).await.remove(0));
    assert_eq!(server["object_meta"]["labels"], json!({"agones.dev/sdk-map": "dunes", "fleet": "arena"}));
    assert_eq!(
        json!([server["object_meta"]["name"], server["status"]["address"]]),
        json!([copy.instance_guid, copy.host])
    );
    assert_eq!(server["status"]["ports"], json!([{"name": "default", "port": copy.ports[0].host_port}]));
    assert!(
        server["object_meta"]["creation_timestamp"].is_string() && server["spec"]["health"]["period_seconds"] == 600
    );

    platform.site.writes_nothing(async { assert_eq!(call("POST /health", json!({})).await.0, 200) }).await;
    assert_eq!(call("PUT /metadata/label", json!({"key": "map", "value": "a b"})).await.1["code"], 3);
    assert_eq!(
        (call("POST /reserve", json!({"seconds": "soon"})).await.0, call("GET /nothing", json!({})).await.0),
        (400, 404)
    );
    assert_eq!(
        send("POST /shutdown", json!({})).header("origin", "http://example.test").send().await.unwrap().status(),
        403
    );

    call("POST /allocate", json!({})).await;
    until("it is Allocated", async || {
        !client.list_game_servers(&Query::all().availability(Availability::Allocated)).await.unwrap().items.is_empty()
    })
    .await;
    platform.daemon.cli("stop arena 0 --force").await.ok();
    until("it is replaced", async || {
        platform.copies("arena").await.iter().any(|new| new.tag.epoch != copy.tag.epoch && new.crash_count == 0)
    })
    .await;
}

#[tokio::test]
async fn a_server_that_allocates_itself_during_an_outage_is_allocated_afterwards() {
    let mut platform = Platform::start("--leader-ttl 2s", "--ttl 2s").await;
    let script = "echo sdk $AGONES_SDK_HTTP_PORT; exec sleep 600";
    let health = HealthCheck::new(seconds(0), seconds(600), 2);
    platform.desire(shell("arena", 1, script).game_server(ServerTemplate::new("eu").health(health))).await;
    let port = sdk_port(&platform).await;
    let post = async |path: &str| http().post(format!("http://127.0.0.1:{port}{path}")).send().await.unwrap().status();
    assert_eq!(post("/ready").await, 200);
    platform.running("arena", 1).await;
    platform.daemon.end("KILL").await;
    assert_eq!(post("/allocate").await, 200);
    until("the cells are absent", async || platform.site.keys("presence/").await.is_empty()).await;
    platform.restart_daemon().await;
    let allocated = Query::all().availability(Availability::Allocated);
    until("it is Allocated", async || {
        platform.daemon.client.list_game_servers(&allocated).await.unwrap().items.len() == 1
    })
    .await;
}

#[tokio::test]
async fn the_cell_fails_a_game_server_that_stops_pinging() {
    let platform = Platform::start("", "").await;
    let script = [
        "import os, time, http.client",
        "sdk = http.client.HTTPConnection('127.0.0.1', os.environ['AGONES_SDK_HTTP_PORT'])",
        "sdk.request('POST', '/ready')",
        "time.sleep(600)",
    ];
    let mute =
        DesiredLrp::new("mute", "linux").action(json!({"run": {"path": "python3", "args": ["-c", script.join("\n")]}}));
    let template = ServerTemplate::new("eu").health(HealthCheck::new(seconds(0), Duration::from_millis(100), 3));
    for fleet in [mute, shell("hasty", 1, "exit 0")] {
        platform
            .desire(fleet.game_server(template.clone()).restart_policy(RestartPolicy::default().wait_from_count(1)))
            .await;
    }
    for (guid, reason) in [("mute", "unhealthy: it missed 3 pings in a row"), ("hasty", "exited with status 0")] {
        until(reason, async || {
            platform.copies(guid).await.iter().any(|copy| copy.crash_reason.as_deref() == Some(reason))
        })
        .await;
    }
    let failed =
        platform.daemon.client.list_game_servers(&Query::all().labels("fleet=mute".parse().unwrap())).await.unwrap();
    assert_eq!((failed.items[0].status.reason, platform.processes()), (Some(StateReason::Unhealthy), vec![]));
}

#[tokio::test]
async fn two_gangs_never_both_start_in_part_and_the_second_runs_when_the_first_is_removed() {
    let platform = Platform::start("", "--memory-mb 768").await;
    let mut events = platform.daemon.client.watch(WatchOptions::new().kinds([EventKind::ActualChanged])).await.unwrap();
    let example = include_str!("../../examples/gang.yaml");
    let apply = async |guid: &str| platform.daemon.cli_with("apply -f -", &example.replace("render", guid)).await.ok();
    tokio::join!(apply("one"), apply("two"));
    let first =
        eventually("one starts", async || platform.processes().first().map(|(instance, _)| instance[..3].to_owned()))
            .await;
    let second = if first == "one" { "two" } else { "one" };
    let copies = platform.running(&first, 4).await;
    let describe = async || platform.daemon.cli(&format!("describe {second}")).await.ok();
    until("the other says why it waits", async || describe().await.contains("the gang needs room for 4 at once")).await;
    platform.daemon.cli(&format!("gang retry {second}")).await.fails(4, "has not timed out");

    signal(platform.pid(&copies[0]), "KILL");
    platform.running_as(&first, 4, |copy| copy.instance_guid != copies[0].instance_guid).await;
    assert!(platform.processes().iter().all(|(instance, _)| instance.starts_with(&first)));
    let removed_after = platform.daemon.client.status().await.unwrap().revision;
    platform.daemon.cli(&format!("delete {first}")).await.ok();
    platform.running(second, 4).await;
    until("all four have spoken", async || platform.logs(second).await.matches("| worker").count() == 4).await;
    loop {
        let event = take(&mut events, 1).await.remove(0);
        if event.change.process_guid() == Some(second) && event.change.cell_id().is_some() {
            break assert!(event.cursor.position.revision > removed_after);
        }
    }

    platform
        .desire(shell("late", 3, "exec sleep 600").memory_mb(256).gang(Gang::new(3, Duration::from_millis(1))))
        .await;
    until("it times out", async || platform.daemon.cli("describe late").await.ok().contains("trimtab gang retry"))
        .await;
    assert!(platform.daemon.cli("gang retry late").await.ok().contains("retried"));
}
