//! Whole matches, played by `examples/agones_game.rs` on Agones's own SDK, as plain processes and in containers.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use tokio::net::UdpSocket;
use tokio::time::timeout;
use trimtab::*;

use super::fleet;
use super::wire::{self, AllocationResponse, allocate};
use crate::support::cell::Platform;
use crate::support::daemon::text;
use crate::support::docker::{self, sh};
use crate::support::etcd::process::{Reaper, free_port};
use crate::support::{PATIENCE, eventually, seconds, until};

/// `cargo test` has built it, unless it was told to build only the tests.
static GAME: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = Path::new(env!("CARGO_BIN_EXE_trimtab")).with_file_name("examples").join("agones_game");
    sh(r#"[ -x "$1" ] || "$2" build --locked --example agones_game"#, &[text(&path), env!("CARGO")]);
    path
});

/// An image of the game and its libraries, which is removed with its containers when the reaper is dropped.
fn image() -> (String, Reaper) {
    let name = format!("trimtab-test-game:{}", free_port());
    let script = r#"root=$(mktemp -d); trap 'rm -r "$root"' EXIT; chmod 755 "$root"; cp "$1" "$root/game"
        cp -L --parents $(ldd "$1" | grep -o '/[^ ]*') "$root"
        tar -C "$root" -c . | docker import -c "LABEL trimtab.test=$2" -c 'ENTRYPOINT ["/game"]' - "$2""#;
    let reaper = docker::reaper(&name);
    sh(script, &[text(&GAME), &name]);
    (name, reaper)
}

async fn start() -> (Platform, String) {
    let address = format!("127.0.0.1:{}", free_port());
    let flags = format!("--agones --agones-allocator {address} --leader-ttl 2s");
    (Platform::start(&flags, "--ttl 10m").await, format!("http://{address}"))
}

/// Sends one datagram, and gives the answer less the server's name.
async fn say(server: &AllocationResponse, command: &str) -> String {
    let (socket, mut answer) = (UdpSocket::bind("127.0.0.1:0").await.unwrap(), Vec::with_capacity(2_048));
    socket.send_to(command.as_bytes(), (&*server.address, server.ports[0].port as u16)).await.unwrap();
    if !matches!(command, "CRASH" | "EXIT") {
        timeout(PATIENCE, socket.recv_buf_from(&mut answer)).await.expect("the game did not answer").unwrap();
    }
    String::from_utf8(answer).unwrap().trim_start_matches(&server.name).trim().to_owned()
}

async fn take(allocator: &str, request: &wire::AllocationRequest) -> AllocationResponse {
    eventually("a server is allocated", async || allocate(allocator, request).await.ok()).await
}

/// Plays a match on a server of `arena`, which has 4 rooms and 8 seats, and restarts everything else in the middle.
///
/// `servers` is the fleet's size once one is allocated.
async fn play(platform: &mut Platform, allocator: &str, label: &str, servers: usize) -> AllocationResponse {
    let mut request = wire::AllocationRequest::of("default", label, "arena");
    request.lists.insert("players".into(), wire::ListAction { add: vec!["kim".into()], ..Default::default() });
    let game = take(allocator, &request).await;
    until("the game sees its player", async || say(&game, "WHO").await == "rooms=0 players=kim").await;
    for (command, answer) in [
        ("OPEN", "rooms=1 players=kim"),
        ("JOIN lee", "rooms=1 players=kim,lee"),
        ("JOIN lee", "AlreadyExists"),
        ("SEATS 2", "rooms=1 players=kim,lee"),
        ("JOIN max", "OutOfRange"),
        ("TRACK", "Unimplemented"),
        ("NOTE score 1:0", "rooms=1"),
    ] {
        let said = say(&game, command).await;
        assert!(said.contains(answer), "{command}: {said}");
    }

    // A start that the end of its cell cuts short is a failure, and the match is to have none.
    platform.running("arena", servers).await;
    platform.daemon.end("KILL").await;
    for cell in &mut platform.cells {
        cell.end("KILL").await;
    }
    assert_eq!(say(&game, "LEAVE kim").await, "rooms=1 players=lee");
    say(&game, "LABEL phase late").await;
    platform.restart_daemon().await;
    for cell in &mut platform.cells {
        cell.restart().await;
    }
    let mut rejoin = wire::AllocationRequest::of("default", "agones.dev/sdk-phase", "late");
    rejoin.selectors[0].state = 1;
    let again = take(allocator, &rejoin).await;
    assert_eq!(
        (&again.name, &again.lists["players"].values[..], again.counters["rooms"].count),
        (&game.name, &["lee".to_owned()][..], Some(1))
    );
    let stamp = &again.metadata.as_ref().unwrap().annotations["agones.dev/last-allocated"];
    until("its watch shows the second allocation", async || platform.logs("arena").await.contains(stamp)).await;

    let stored = async || platform.daemon.client.get_game_server("default", &game.name).await.unwrap().status;
    for (command, availability) in
        [("RESERVE 600", Availability::Reserved), ("READY", Availability::Idle), ("ALLOCATE", Availability::Allocated)]
    {
        say(&game, command).await;
        until(command, async || stored().await.availability == availability).await;
    }
    game
}

async fn finish(platform: &Platform, game: &AllocationResponse) {
    say(game, "EXIT").await;
    let its_end = async || platform.ends("arena").await.into_iter().find(|end| end.instance.instance_guid == game.name);
    assert_eq!(eventually("the match ends", its_end).await.ending.cause, EndCause::Finished);
    let ends = platform.ends("arena").await;
    assert!(ends.iter().all(|end| !end.ending.cause.is_failure()), "{ends:#?}");
}

#[tokio::test]
async fn a_plain_process_plays_a_whole_match_and_fails_if_its_pings_stop() {
    let (mut platform, allocator) = start().await;
    let template =
        ServerTemplate::default().counters([("rooms", Counter::new(0, 4))]).lists([("players", ValueList::new(8))]);
    let run = json!({"run": {"path": *GAME, "args": ["-port=$(AGONES_SDK_HTTP_PORT)"], "env": {"GAME_HOST": "$(TRIMTAB_HOST)"}}});
    let template = template.health(HealthCheck::new(seconds(0), seconds(3), 3));
    platform
        .desire(
            DesiredLrp::new("arena", "linux")
                .action(run)
                .ports([PortMapping::new(7654)])
                .game_server(template)
                .stop_grace(seconds(1)),
        )
        .await;
    let game = play(&mut platform, &allocator, "fleet", 1).await;
    assert_eq!(say(&game, "ARGS").await, format!("-port={}", say(&game, "ENV AGONES_SDK_HTTP_PORT").await));
    finish(&platform, &game).await;

    let next = take(&allocator, &wire::AllocationRequest::of("default", "fleet", "arena")).await;
    crate::support::etcd::process::signal(
        platform.processes().into_iter().find(|(name, _)| *name == next.name).unwrap().1,
        "STOP",
    );
    until("it is unhealthy", async || {
        platform.ends("arena").await.iter().any(|end| end.ending.cause == EndCause::Unhealthy)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a Docker engine"]
async fn the_example_fleet_and_its_autoscaler_run_containers_that_play_a_whole_match() {
    let ((image, _reaper), (mut platform, allocator)) = (image(), start().await);
    let manifest = include_str!("../../examples/agones.yaml").replace("registry.example/arena:1", &image);
    let applied = platform.daemon.cli_with("apply --strict -f -", &manifest).await.ok();
    assert_eq!(applied.matches("created").count(), 2);
    platform.daemon.status_with("fleet/arena", json!({"readyReplicas": 2})).await;
    let game = play(&mut platform, &allocator, "agones.dev/fleet", 3).await;
    platform
        .daemon
        .status_with("fleet/arena", json!({"replicas": 3, "readyReplicas": 2, "allocatedReplicas": 1}))
        .await;
    platform.daemon.status_with("fleetautoscaler/arena", json!({"currentReplicas": 3, "desiredReplicas": 3})).await;
    for (command, answer) in
        [("ENV AGONES_SDK_GRPC_PORT", "9357"), ("ENV AGONES_SDK_HTTP_PORT", "9358"), ("ARGS", "--port=7654")]
    {
        assert_eq!(say(&game, command).await, answer);
    }
    let limits = r#"docker inspect -f '{{.HostConfig.Memory}} {{.HostConfig.CpuQuota}}' $(docker ps -q -f "label=trimtab.instance=$1")"#;
    assert_eq!(sh(limits, &[&game.name]), format!("{} 0", 256 << 20), "a request is no limit");

    platform.daemon.cli_with("delete -f -", &manifest).await.ok();
    until("only the match is left", async || docker::containers(&image, "{{.ID}}").len() == 1).await;
    assert_eq!(say(&game, "CLOSE").await, "rooms=0 players=lee");
    finish(&platform, &game).await;
}

#[tokio::test]
#[ignore = "needs a Docker engine"]
async fn a_lone_server_runs_once_whether_it_shuts_down_or_fails() {
    let ((image, _reaper), (platform, allocator)) = (image(), start().await);
    let daemon = &platform.daemon;
    let mut spec = fleet("", 0, |_| ())["spec"]["template"]["spec"].take();
    spec["template"]["spec"]["containers"][0]["image"] = json!(image);
    (spec["ports"], spec["sdkServer"]) =
        (json!([{"name": "game", "portPolicy": "Passthrough"}]), json!({"grpcPort": 9400}));
    (spec["counters"], spec["lists"]) = (json!({"rooms": {}}), json!({"players": {}}));
    for ending in ["EXIT", "CRASH"] {
        let metadata = json!({"generateName": "duel-", "labels": {"ending": ending}});
        let lone = json!({"apiVersion": "agones.dev/v1", "kind": "GameServer", "metadata": metadata, "spec": spec});
        daemon.apply_json(&lone).await;
        let game = take(&allocator, &wire::AllocationRequest::of("default", "ending", ending)).await;
        assert!(game.name.starts_with("duel-") && say(&game, "OPEN").await == "rooms=1 players=");
        let (object, ports) =
            (format!("gameserver/{}", game.name), json!([{"name": "game", "port": game.ports[0].port}]));
        let shown = json!({"state": "Allocated", "address": game.address, "ports": ports, "counters": {"rooms": {"count": 1, "capacity": 1000}}});
        let guid = daemon.status_with(&object, shown).await["process"].as_str().unwrap().to_owned();
        say(&game, ending).await;
        if ending == "EXIT" {
            until("the object is deleted", async || daemon.cli(&format!("get objects {object}")).await.code == 3).await;
        } else {
            assert!(
                daemon.status_with(&object, json!({"state": "Unhealthy"})).await["error"]
                    .as_str()
                    .unwrap()
                    .contains('3')
            );
        }
        until("its container has gone", async || docker::containers(&image, "{{.ID}}").is_empty()).await;
        daemon.cli("converge").await.ok();
        assert!(platform.copies(&guid).await.iter().all(|record| record.state == ActualState::Crashed));
        assert_eq!(platform.logs(&guid).await.matches(" starts").count(), 1);
    }
}
