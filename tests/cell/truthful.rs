//! The store learns of an end before the signal, every end has its cause, and acknowledged SDK calls take effect.

use std::time::Duration;

use tempfile::TempDir;
use tokio::time::sleep;
use trimtab::{
    AllocationRequest, Availability, Change, EndCause, ErrorCode, EventKind, PortMapping, Readiness, ServerState,
    StreamExt, WatchOptions, json,
};

use crate::support::cell::{Cell, Platform, is_alive, shell};
use crate::support::daemon::{Daemon, text};
use crate::support::disk::SmallDisk;
use crate::support::etcd::process::signal;
use crate::support::game::{fleet, pinging_fleet};
use crate::support::http::open;
use crate::support::table::{shim_of, try_signal};
use crate::support::{code, eventually, seconds, take, until};

const STUBBORN: &str = "trap 'echo signalled' TERM; sdk ready; while :; do sleep 600 & wait; done";

fn any() -> AllocationRequest {
    AllocationRequest::new("eu")
}

async fn metrics(daemon: &Daemon) -> String {
    open(daemon, "GET /metrics", &[], String::new()).await.text().await.unwrap()
}

#[tokio::test]
async fn the_store_hears_of_a_shutdown_before_the_signal_is_sent() {
    let platform = Platform::start("", "--ttl 10m").await;
    platform.desire(fleet("arena", 1, STUBBORN).stop_grace(seconds(600))).await;
    let (game, copy) = (platform.games("arena", 1).await.remove(0), platform.running("arena", 1).await.remove(0));
    let mut watch = game.open("GET /watch/gameserver", json!({})).await.bytes_stream();

    platform.daemon.signal("STOP");
    game.post("/shutdown").await;
    while !String::from_utf8_lossy(&watch.next().await.unwrap().unwrap()).contains(r#""state":"Shutdown""#) {}
    assert!(!platform.logs("arena").await.contains("signalled"));
    assert_eq!(game.open("POST /allocate", json!({})).await.status(), 400);
    platform.daemon.signal("CONT");

    until("it is signalled", async || platform.logs("arena").await.contains("signalled")).await;
    assert_eq!(code(platform.daemon.client.allocate_server(&any()).await), ErrorCode::NoServerAvailable);
    let (ending, server) = (platform.copies("arena").await.remove(0), platform.server(&game).await);
    assert!(ending.stopping && ending.assigned_ports == copy.assigned_ports && is_alive(platform.pid(&copy)));
    assert_eq!(server.status.state, Some(ServerState::Exited));
}

#[tokio::test]
async fn a_silent_or_late_instance_leaves_the_store_before_it_is_signalled() {
    let platform = Platform::start("", "").await;
    let ask = format!(
        "curl -s --noproxy \"*\" {}/v1/actual-lrps?process_guid=$TRIMTAB_PROCESS_GUID; echo",
        platform.daemon.url
    );
    let script = format!("trap '{ask}' TERM; sdk ready; while :; do sleep 600 & wait; done");
    let late = shell("late", 1, &format!("sdk() {{ :; }}; {script}")).ports([PortMapping::new(80)]);
    for (lrp, cause) in [
        (pinging_fleet("mute", 1, &script, Duration::from_millis(200)), "unhealthy"),
        (late.readiness(Readiness::tcp().timeout(seconds(2))), "not_ready"),
    ] {
        platform.desire(lrp.clone().stop_grace(seconds(600))).await;
        let seen = async || Some(platform.logs(&lrp.process_guid).await).filter(|logs| logs.contains("items"));
        let seen = eventually("it has looked at its own record", seen).await;
        assert!(seen.contains(&format!(r#""stopping":true,"ending":{{"cause":"{cause}""#)), "{seen}");

        let copy = platform.copies(&lrp.process_guid).await.remove(0);
        try_signal(format!("-{}", platform.pid(&copy)), "KILL");
        let end = eventually("it has ended", async || platform.ends(&lrp.process_guid).await.pop()).await;
        assert_eq!((end.ending.cause.as_str(), end.ending.signal), (cause, Some(9)));
        assert_eq!(platform.copies(&lrp.process_guid).await[0].crash_count, 1);
    }
}

#[tokio::test]
async fn with_no_daemon_and_no_cell_an_end_is_signalled_anyway_and_reported_later() {
    let mut platform = Platform::start("--leader-ttl 2s", "--ttl 10m").await;
    platform.desire(fleet("arena", 1, "sdk ready; exec sleep 600")).await;
    let (game, copy) = (platform.games("arena", 1).await.remove(0), platform.running("arena", 1).await.remove(0));
    platform.daemon.client.allocate_server(&any()).await.unwrap();
    let shim = shim_of(platform.pid(&copy)).unwrap();
    platform.daemon.end("KILL").await;
    platform.cell_of(&copy).end("KILL").await;
    assert_eq!((game.label("score", "1").await, game.label("score", "2").await), (200, 200));
    game.post("/shutdown").await;
    until("even its shim has gone", async || !is_alive(shim)).await;

    platform.restart_daemon().await;
    platform.cell_of(&copy).restart().await;
    let end = eventually("it is reported", async || platform.ends("arena").await.pop()).await;
    assert_eq!(
        (end.ending.cause, end.ending.to_string()),
        (EndCause::Finished, "shut down, and was killed by signal 15".into())
    );
    assert_eq!(platform.server(&game).await.labels["agones.dev/sdk-score"], "2");
    assert!(end.ending.ran_ms.is_some());
}

#[tokio::test]
async fn a_server_whose_first_call_takes_it_is_never_a_candidate_and_a_last_label_is_kept() {
    let platform = Platform::start("", "").await;
    let kinds = [EventKind::GameServerChanged];
    let mut events = platform.daemon.client.watch(WatchOptions::new().kinds(kinds)).await.unwrap();
    let label = r#"curl -s --noproxy '*' -X PUT -d '{"key": "last", "value": "word"}' 127.0.0.1:$AGONES_SDK_HTTP_PORT/metadata/label"#;
    platform.desire(fleet("held", 10, "sdk reserve; exec sleep 600")).await;
    platform.desire(fleet("brief", 5, &format!("sdk allocate; {label}; sdk shutdown; exit 0"))).await;
    let (mut reserved, mut ended) = (std::collections::HashSet::new(), 0);
    while reserved.len() < 10 || ended < 5 {
        let Change::GameServerChanged { before, after, .. } = take(&mut events, 1).await.remove(0).change else {
            continue;
        };
        assert!(!after.is_candidate() || after.status.availability != Availability::Idle, "{after:?}");
        reserved.extend((after.status.availability == Availability::Reserved).then(|| after.name.clone()));
        if after.is_stopped() && !before.is_stopped() {
            assert_eq!(after.labels["agones.dev/sdk-last"], "word");
            ended += 1;
        }
    }
}

#[tokio::test]
async fn a_server_that_allocates_itself_in_an_outage_is_never_handed_to_a_second_match() {
    let mut platform = Platform::start("--leader-ttl 2s", "--ttl 2s").await;
    platform.desire(fleet("arena", 1, "sdk ready; exec sleep 600")).await;
    let (game, copy) = (platform.games("arena", 1).await.remove(0), platform.running("arena", 1).await.remove(0));
    platform.daemon.end("KILL").await;
    game.post("/allocate").await;
    platform.cell_of(&copy).end("KILL").await;
    until("the cells are absent", async || platform.site.keys("presence/").await.is_empty()).await;
    let revision = platform.site.raw.revision().await.unwrap();
    platform.restart_daemon().await;
    // Or its replacement would run, and it would be retired as an idle server of a lost cell.
    platform.cells[usize::from(copy.cell_id.as_deref() == Some("ash"))].end("KILL").await;
    let options = WatchOptions::new().after(revision).cell_id(copy.cell_id.clone().unwrap());
    let mut events = platform
        .daemon
        .client
        .watch(options.kinds([EventKind::AllocationCreated, EventKind::CellAppeared]))
        .await
        .unwrap();
    platform.cell_of(&copy).restart().await;
    assert_eq!(crate::support::kinds(&take(&mut events, 2).await), ["allocation_created", "cell_appeared"]);
    assert_eq!(platform.server(&game).await.status.request_keys, [game.name].into());
}

#[tokio::test]
async fn a_call_that_could_not_take_effect_is_refused() {
    let mut platform = Platform::start("--leader-ttl 2s", "--ttl 10m").await;
    platform.desire(fleet("arena", 1, "sdk ready; exec sleep 600")).await;
    let (game, copy) = (platform.games("arena", 1).await.remove(0), platform.running("arena", 1).await.remove(0));
    platform.daemon.client.allocate_server(&any().request_key("m-1")).await.unwrap();
    let mut watch = game.open("GET /watch/gameserver", json!({})).await.bytes_stream();
    while !String::from_utf8_lossy(&watch.next().await.unwrap().unwrap()).contains("Allocated") {}
    game.post("/ready").await;
    // Watches that were given up must not use up its connections.
    for _ in 0..100 {
        assert_eq!(game.open("GET /watch/gameserver", json!({})).await.status(), 200);
    }
    platform.daemon.end("KILL").await;
    for number in 1..64 {
        assert_eq!(game.label(&format!("k{number}"), "v").await, 200);
    }
    assert_eq!(game.label("k64", "v").await, 400, "a server has at most 64 labels");

    let folder = platform.cell_of(&copy).folder.path().join("instances").join(&game.name);
    std::fs::remove_dir_all(&folder).unwrap();
    std::fs::write(&folder, "in the way").unwrap();
    assert_eq!(game.open("POST /allocate", json!({})).await.status(), 503);
    std::fs::remove_file(&folder).unwrap();

    let mut last = 0;
    while game.label("k1", &(last + 1).to_string()).await == 200 {
        last += 1;
    }
    assert_eq!(game.label("k1", "more").await, 429);
    let saved = folder
        .read_dir()
        .unwrap()
        .filter(|file| file.as_ref().unwrap().file_name().to_string_lossy().starts_with("call-"));
    assert_eq!(saved.count(), 256, "the calls that were deleted with the folder are saved again");
    platform.restart_daemon().await;
    let server = async || Some(platform.server(&game).await).filter(|server| server.labels.len() == 64);
    let server = eventually("the calls land", server).await;
    assert_eq!(
        (&server.labels["agones.dev/sdk-k1"], server.status.availability),
        (&last.to_string(), Availability::Idle)
    );
}

#[tokio::test]
async fn a_pause_of_the_cell_or_of_a_shim_ends_no_match_and_a_restart_breaks_no_stream() {
    let mut platform = Platform::start("", "--ttl 4s").await;
    let script = "sdk allocate; while :; do sdk health; sleep 0.3; done";
    platform.desire(pinging_fleet("arena", 6, script, seconds(1))).await;
    let (game, before) = (platform.games("arena", 1).await.remove(0), platform.running("arena", 6).await);
    let mut watch = game.open("GET /watch/gameserver", json!({})).await.bytes_stream();
    let pids = Vec::from_iter(before.iter().map(|copy| platform.pid(copy)));
    let shims = pids.iter().step_by(2).map(|pid| shim_of(*pid).unwrap());
    let paused = Vec::from_iter(platform.cells.iter().map(Cell::pid).chain(shims));
    paused.iter().for_each(|pid| signal(*pid, "STOP"));
    sleep(seconds(6)).await;
    paused.iter().for_each(|pid| signal(*pid, "CONT"));
    for cell in &mut platform.cells {
        cell.end("KILL").await;
        cell.restart().await;
    }
    assert_eq!(game.label("still", "here").await, 200);
    while !String::from_utf8_lossy(&watch.next().await.unwrap().unwrap()).contains("sdk-still") {}
    // Their cells were absent for a moment, so others were started in their stead. Those may be in matches too.
    for (copy, pid) in before.iter().zip(pids) {
        let server =
            async || platform.daemon.client.get_game_server("eu", copy.instance_guid.as_ref().unwrap()).await.unwrap();
        until("its match goes on", async || server().await.status.state == Some(ServerState::Running)).await;
        assert!(is_alive(pid) && server().await.status.availability == Availability::Allocated);
    }
}

#[tokio::test]
async fn a_crashed_match_keeps_its_cause_and_does_not_look_alive() {
    let platform = Platform::start("", "").await;
    let (client, request) = (&platform.daemon.client, any().request_key("m-1"));
    let mut events = client.watch(WatchOptions::new().kinds([EventKind::InstanceEnded])).await.unwrap();
    platform.desire(fleet("arena", 1, "sdk ready; exec sleep 600").buffer(1)).await;
    let copy = platform.running("arena", 1).await.remove(0);
    let held = client.allocate_server(&request).await.unwrap();
    platform.running("arena", 2).await;
    client.allocate_server(&any().request_key("m-2")).await.unwrap();
    platform.running("arena", 3).await;
    signal(platform.pid(&copy), "SEGV");

    let Change::InstanceEnded { end, .. } = take(&mut events, 1).await.remove(0).change else { panic!() };
    assert_eq!(
        (&end.instance.instance_guid, end.ending.cause, end.ending.signal),
        (&held.name, EndCause::Crashed, Some(11))
    );
    platform.running("arena", 2).await;
    for command in ["describe arena", &format!("describe gs eu/{}", held.name), "get ends arena"] {
        assert!(platform.daemon.cli(command).await.ok().contains("was killed by signal 11"), "{command}");
    }
    let again = client.allocate_server(&request).await.unwrap();
    assert_eq!((held.ended, again.ended, &again.address), (false, true, &held.address));
    assert_eq!(client.get_allocation("eu", "m-1").await.unwrap(), again);
    let table = platform.daemon.cli("get allocations").await.ok();
    assert_eq!(
        Vec::from_iter(table.lines().filter_map(|line| line.split(' ').next_back())),
        ["STATE", "ended", "live"]
    );
    let metrics = metrics(&platform.daemon).await;
    for line in [
        r#"instance_ends_total{cause="crashed",signal="11",status=""} 1"#,
        r#"allocations{state="ended"} 1"#,
        r#"allocations{state="live"} 1"#,
        "game_servers_live 2",
    ] {
        assert!(metrics.contains(&format!("trimtab_{line}\n")), "{line} is not in {metrics}");
    }
}

#[tokio::test]
async fn matches_that_die_with_their_machine_are_lost_and_no_clean_exits() {
    let mut platform = Platform::start("", "--ttl 2s").await;
    platform.cells[1].end("TERM").await;
    platform.daemon.client.forget_cell("birch").await.unwrap();
    platform.desire(fleet("arena", 4, "sdk allocate; exec sleep 600")).await;
    let games = platform.games("arena", 4).await;
    platform.running("arena", 4).await;
    platform.cells[0].kill_machine();
    until("it is absent", async || platform.server(&games[0]).await.status.state == Some(ServerState::Unknown)).await;
    platform.cells[0].restart().await;
    until("all four are reported", async || platform.ends("arena").await.len() == 4).await;
    for game in &games {
        let status = platform.server(game).await.status;
        assert_eq!((status.state, status.ending.unwrap().cause), (Some(ServerState::Failed), EndCause::Lost));
    }
}

#[tokio::test]
async fn orders_follow_the_heartbeats_to_a_second_daemon() {
    let (platform, logs) = (Platform::start("--no-converge", "--stack none").await, TempDir::new().unwrap());
    let second = platform.second_daemon().await;
    let (log, servers) = (logs.path().join("log"), format!("{},{}", platform.daemon.url, second.url));
    let logged = format!("exec \"$0\" \"$@\" 2>{}", text(&log));
    let program = ["sh", "-c", &logged, env!("CARGO_BIN_EXE_trimtab")];
    let oak = Cell::start_as(&program, &format!("cell --id oak --ttl 3s --server {servers}")).await;
    platform.daemon.signal("STOP");
    second.client.desire_lrp(&shell("web", 1, "exec sleep 600")).await.unwrap();
    until("it runs", async || oak.processes().len() == 1).await;
    platform.daemon.signal("CONT");
    let log = std::fs::read_to_string(log).unwrap();
    assert!(log.contains("the event stream's server does not answer") && !log.contains("fell silent"), "{log}");
}

#[tokio::test]
#[ignore = "needs Linux with user namespaces: make test-all"]
async fn a_cell_with_a_full_disk_withdraws_and_still_reports_and_stops_what_it_runs() {
    let (platform, disk) = (Platform::start("", "--stack none").await, SmallDisk::mount(1));
    let flags = format!("cell --id oak --server {} --data-dir {}/oak", platform.daemon.url, SmallDisk::PLACE);
    let _oak = Cell::start_under(&disk.within(), &flags).await;
    let go = TempDir::new().unwrap();
    platform
        .desire(shell("web", 1, &format!("while [ -d {} ]; do echo tick; sleep 0.1; done; exit 7", text(go.path()))))
        .await;
    platform.running("web", 1).await;
    disk.fill();
    drop(go);
    let end = eventually("it is reported", async || platform.ends("web").await.into_iter().next()).await;
    assert_eq!(end.ending.exit_status, Some(7));
    platform.daemon.cli("delete web").await.ok();

    // What that freed is filled again.
    platform.daemon.cli("wait web --for gone").await.ok();
    until("it withdraws", async || {
        disk.fill();
        let status = platform.daemon.cli("status").await.ok();
        status.contains("the cell oak has withdrawn: it cannot write to /mnt/oak: No space left")
    })
    .await;
    platform.desire(shell("api", 1, "exec sleep 600")).await;
    until("it waits", async || platform.daemon.cli("describe api").await.ok().contains("has withdrawn")).await;
    assert!(metrics(&platform.daemon).await.contains("trimtab_cells_withdrawn 1\n"));
    disk.free();
    assert_eq!(platform.running("api", 1).await[0].crash_count, 0);
    platform.daemon.cli("delete api").await.ok();
    platform.daemon.cli("wait api --for gone").await.ok();
}
