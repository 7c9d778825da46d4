//! Real processes: the built binary as a daemon on etcd, and as two cells.

use std::collections::HashMap;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use trimtab::{ActualState, Change, DesiredLrp, Epoch, PortMapping, Readiness, RestartPolicy, WatchOptions, json};

use crate::support::cell::{Platform, is_alive, shell};
use crate::support::daemon::{Daemon, run, trimtab};
use crate::support::etcd::process::signal;
use crate::support::{PATIENCE, eventually, next_item, seconds, until};

const SLEEP: &str = "exec sleep 600";

fn once() -> RestartPolicy {
    RestartPolicy::default().wait_from_count(1)
}

#[tokio::test]
async fn a_copy_gets_its_identity_and_none_of_the_cells_secrets() {
    let platform = Platform::start("", "").await;
    let script = r#"env; pwd; printf 'group %s\033[2J\n' "$(cut -d' ' -f5 /proc/$$/stat)"; exec sleep 600"#;
    let prepare = json!({"run": {"path": "echo", "args": ["preparing", "$(PORT_81)"]}});
    let serve = json!({"run": {"path": "sh", "args": ["-c", script], "env": {"MODE": "a b"}, "dir": "/"}});
    platform
        .desire(DesiredLrp::new("web", "linux").ports([80, 81].map(PortMapping::new)).action(prepare).action(serve))
        .await;
    let copy = platform.running("web", 1).await.remove(0);
    let [first, second] = [0, 1].map(|position| copy.ports[position].host_port.unwrap());
    let logs =
        eventually("it has spoken", async || Some(platform.logs("web").await).filter(|logs| logs.contains("group")))
            .await;
    for line in [
        format!("preparing {second}"),
        format!("PORT={first}"),
        format!("TRIMTAB_PORTS={first},{second}"),
        format!("TRIMTAB_INSTANCE_GUID={}", copy.instance_guid.as_ref().unwrap()),
        format!("group {}\\u001b[2J", platform.pid(&copy)),
    ]
    .into_iter()
    .chain(["TRIMTAB_PROCESS_GUID=web", "TRIMTAB_INDEX=0", "MODE=a b", "/"].map(str::to_owned))
    {
        assert!(logs.contains(&format!("0 | {line}\n")), "{line} is not in {logs}");
    }
    assert!(!logs.contains("secret") && copy.ports == copy.assigned_ports);
    platform.daemon.cli("logs nobody --data-dir /nonexistent").await.fails(3, "there is no log of nobody");
}

#[tokio::test]
async fn logs_name_their_cell_if_there_are_several() {
    let root = tempfile::TempDir::new().unwrap();
    for (cell, log, line) in [("ash", "web.0", "before"), ("oak", "web.0", "after"), ("oak", "web.1", "alone")] {
        let logs = root.path().join(cell).join("logs");
        std::fs::create_dir_all(&logs).unwrap();
        std::fs::write(logs.join(format!("{log}.log")), line).unwrap();
    }
    let logs = async |index: &[&str]| {
        run(trimtab(&["logs", "web"]).args(index).arg("--data-dir").arg(root.path()), "").await.ok()
    };
    assert_eq!(logs(&[]).await, "ash | 0 | before\noak | 0 | after\noak | 1 | alone\n");
    assert_eq!(logs(&["0"]).await, "ash | before\noak | after\n");
    assert_eq!(logs(&["1"]).await, "alone\n");
}

#[tokio::test]
async fn following_a_log_reads_every_file_that_is_left_and_warns_of_those_that_may_not_be() {
    let root = tempfile::TempDir::new().unwrap();
    let [current, older, warnings] = ["logs/web.0.log", "logs/web.0.log.1", "err"].map(|name| root.path().join(name));
    std::fs::create_dir(root.path().join("logs")).unwrap();
    std::fs::write(&current, "0\n").unwrap();
    let mut command = trimtab(&["logs", "web", "0", "-f", "--data-dir"]);
    let mut follower = command.arg(root.path()).stderr(std::fs::File::create(&warnings).unwrap()).spawn().unwrap();
    let (pid, mut lines) = (follower.id().unwrap(), BufReader::new(follower.stdout.take().unwrap()).lines());
    for (written, shown, gaps) in [("", "0", 0), ("1", "1", 0), ("23", "23", 1), ("456", "56", 2), ("7", "7", 2)] {
        signal(pid, "STOP");
        for line in written.chars() {
            std::fs::rename(&current, &older).unwrap();
            std::fs::write(&current, format!("{line}\n")).unwrap();
        }
        signal(pid, "CONT");
        for line in shown.chars() {
            assert_eq!(timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap(), Some(line.to_string()));
        }
        assert_eq!(std::fs::read_to_string(&warnings).unwrap().matches("lines may be missing").count(), gaps);
    }
}

#[tokio::test]
async fn a_killed_process_is_replaced_and_leaves_nothing_of_its_group() {
    let platform = Platform::start("", "").await;
    platform.desire(shell("web", 1, "sleep 600 & echo child $!; wait")).await;
    let first = platform.running("web", 1).await.remove(0);
    let child =
        eventually("it has a child", async || platform.logs("web").await.split("child ").nth(1)?.trim().parse().ok())
            .await;
    signal(platform.pid(&first), "KILL");
    let second = platform.running_as("web", 1, |copy| copy.crash_count == 1).await.remove(0);
    assert_eq!(second.crash_reason.as_deref(), Some("was killed by signal 9"));
    until("its child is gone", async || !is_alive(child)).await;

    // With its shim killed, an instance could not be watched, so it is ended and replaced.
    let (pid, stat) =
        (platform.pid(&second), std::fs::read_to_string(format!("/proc/{}/stat", platform.pid(&second))).unwrap());
    signal(stat.rsplit_once(')').unwrap().1.split(' ').nth(2).unwrap().parse().unwrap(), "KILL");
    platform.running_as("web", 1, |copy| copy.crash_count == 2).await;
    until("the orphan is gone", async || !is_alive(pid)).await;
}

#[tokio::test]
async fn what_cannot_run_shows_its_cause_and_disturbs_nothing() {
    let platform = Platform::start("", "--memory-mb 1000").await;
    platform.desire(shell("fine", 2, SLEEP)).await;
    let fine = platform.running("fine", 2).await;
    let with = |guid: &str, action| DesiredLrp::new(guid, "linux").action(action);
    let deaf = shell("deaf", 1, SLEEP)
        .ports([PortMapping::new(80)])
        .readiness(Readiness::tcp().timeout(Duration::from_millis(200)));
    let taken = std::net::TcpListener::bind((fine[0].host.clone().unwrap(), 0)).unwrap();
    let _also =
        std::net::TcpListener::bind((fine[1].host.clone().unwrap(), taken.local_addr().unwrap().port())).unwrap();
    let clash = shell("clash", 1, SLEEP).ports([PortMapping::new(80).host_port(taken.local_addr().unwrap().port())]);
    let scripts = tempfile::TempDir::new().unwrap();
    let write = format!(r"printf '#!/bin/sh\r\n' >{0}/run; chmod +x {0}/run", scripts.path().display());
    for (lrp, cause) in [
        (with("homeless", json!({"run": {"path": "true", "dir": "/no/such"}})), "that folder does not exist"),
        (
            shell("windows", 1, &write).action(json!({"run": {"path": "./run", "dir": scripts.path()}})),
            "its interpreter does not exist",
        ),
        (
            with("missing", json!({"run": {"path": "/no/such/program"}})),
            r#"cannot start "/no/such/program": No such file"#,
        ),
        (with("unknown", json!({"download": {"from": "x"}})), r#"the action "download" is unknown"#),
        (shell("failing", 1, "exit 3"), "exited with status 3"),
        (shell("unprepared", 1, "exit 4").action(json!({"run": {"path": "true"}})), "actions[0] exited with status 4"),
        (shell("huge", 1, SLEEP).memory_mb(2_000), "cannot be placed: every present cell lacks 2000 MB of free memory"),
        (deaf, "was not ready on port"),
        (clash, "something else on this machine is using port"),
    ] {
        platform.desire(lrp.clone().restart_policy(once())).await;
        until(cause, async || {
            platform.daemon.cli(&format!("describe {}", lrp.process_guid)).await.ok().contains(cause)
        })
        .await;
    }
    assert_eq!((platform.copies("fine").await, platform.processes().len()), (fine, 2));
}

#[tokio::test]
async fn a_stop_is_sigterm_and_then_sigkill_and_logs_are_capped() {
    let platform = Platform::start("", "--log-kb 16").await;
    let polite = shell("polite", 1, "trap 'echo goodbye; exit 0' TERM; seq 50000; echo listening; sleep 600 & wait");
    let stubborn = shell("stubborn", 1, "trap '' TERM; echo listening; sleep 600");
    let inner = "trap 'sleep 0.3; echo saved; exit 0' TERM; echo listening; sleep 600 & wait";
    let wrapped = shell("wrapped", 1, &format!("sh -c \"{inner}\"; echo never")).stop_grace(seconds(600));
    for lrp in [wrapped, polite.stop_grace(seconds(600)), stubborn.stop_grace(Duration::from_millis(200))] {
        let guid = lrp.process_guid.clone();
        platform.desire(lrp).await;
        until("it traps the signal", async || platform.logs(&guid).await.contains("listening")).await;
        platform.daemon.cli(&format!("delete {guid}")).await.ok();
        platform.daemon.cli(&format!("wait {guid} --for gone")).await.ok();
    }
    let (polite, stubborn) = (platform.logs("polite").await, platform.logs("stubborn").await);
    assert!(polite.contains("| 50000\n") && polite.contains("goodbye") && stubborn.contains("was killed by signal 9"));
    assert!(platform.logs("wrapped").await.contains("saved"), "the grace outlasts a wrapper that dies at once");
    let files = platform.cells.iter().flat_map(|cell| cell.folder.path().join("logs").read_dir().unwrap().flatten());
    assert!(files.map(|file| file.metadata().unwrap().len()).all(|bytes| bytes <= 8 * 1024));
    until("the requests are resolved", async || {
        platform.daemon.cli("get stops -o json").await.json()["items"] == json!([])
    })
    .await;
    assert_eq!(platform.processes(), []);
}

#[tokio::test]
async fn a_killed_cells_copies_move_and_its_next_start_ends_what_it_left() {
    let mut platform = Platform::start("", "--ttl 5s").await;
    platform.desire(shell("web", 4, SLEEP)).await;
    platform.running("web", 4).await;
    platform.cells[0].end("KILL").await;
    let moved = platform.running_as("web", 4, |copy| copy.cell_id.as_deref() == Some("birch")).await;
    assert_eq!(platform.cells[0].processes().len(), 2);
    platform.cells[0].restart().await;
    until("nothing runs twice", async || platform.processes().len() == 4).await;
    assert_eq!(platform.copies("web").await, moved);
}

#[tokio::test]
async fn a_restarted_cell_adopts_its_copies_and_learns_how_others_ended() {
    let mut platform = Platform::start("", "--ttl 10m").await;
    platform.desire(shell("web", 4, "while echo tick; do sleep 0.1; done")).await;
    let before = platform.running("web", 4).await;
    let (kept, lost) = (&before[0], before[1..].iter().find(|copy| copy.cell_id == before[0].cell_id).unwrap());
    let (kept_pid, lost_pid) = (platform.pid(kept), platform.pid(lost));
    let folder = platform.cell_of(kept).folder.path().to_str().unwrap().to_owned();
    run(&mut trimtab(&["cell", "--id", "twin", "--data-dir", &folder]), "").await.fails(7, "another cell is using it");

    platform.cell_of(kept).end("KILL").await;
    signal(lost_pid, "TERM");
    platform.cell_of(kept).restart().await;
    let after = platform.running_as("web", 4, |copy| copy.instance_guid != lost.instance_guid).await;
    assert_eq!(after[lost.index as usize].crash_reason.as_deref(), Some("was killed by signal 15"));
    assert_eq!((&after[0], platform.pid(kept), platform.processes().len()), (kept, kept_pid, 4));

    platform.daemon.cli("stop web 0").await.ok();
    until("the adopted copy stops", async || !is_alive(kept_pid)).await;
}

#[tokio::test]
async fn copies_run_on_while_the_daemon_is_away_and_a_new_store_hears_of_them() {
    let mut platform = Platform::start("--leader-ttl 2s", "--ttl 10m").await;
    platform.desire(shell("web", 3, SLEEP)).await;
    let before = platform.running("web", 3).await;
    platform.daemon.end("KILL").await;
    signal(platform.pid(&before[2]), "KILL");
    platform.restart_daemon().await;
    let after = platform.running_as("web", 3, |copy| copy.instance_guid != before[2].instance_guid).await;
    assert_eq!((&after[..2], after[2].crash_count), (&before[..2], 1));

    // Losing the whole store must not stop anything.
    let (processes, empty) = (platform.processes(), tempfile::TempDir::new().unwrap());
    platform.daemon.end("KILL").await;
    let flags =
        ["serve", "--listen", &platform.daemon.url["http://".len()..], "--data-dir", empty.path().to_str().unwrap()];
    platform.daemon = Daemon::spawn(trimtab(&flags).args(["--log-level", "error"])).await;
    until("they are listed", async || platform.copies("web").await.len() == 3).await;
    assert_eq!(platform.processes(), processes);
}

#[tokio::test]
async fn a_drain_never_leaves_an_index_with_nothing_running() {
    let platform = Platform::start("", "").await;
    // A slow start gives a gap the time to show.
    platform.desire(shell("web", 4, "sleep 0.3").action(json!({"run": {"path": "sleep", "args": [600]}}))).await;
    platform.running("web", 4).await;
    let mut events =
        platform.daemon.client.watch(WatchOptions::new().snapshot(true).process_guid("web")).await.unwrap();
    let mut running: HashMap<Epoch, u32> = HashMap::new();
    let follow = async {
        let (mut is_whole, mut removed) = (false, 0);
        while removed < 2 {
            match next_item(&mut events).await.unwrap().unwrap().change {
                Change::ActualCreated { after, .. } | Change::ActualChanged { after, .. } => {
                    running.remove(&after.tag.epoch);
                    running.extend(
                        (after.state == ActualState::Running && !after.stopping)
                            .then_some((after.tag.epoch, after.index)),
                    );
                }
                Change::ActualRemoved { before, .. } => {
                    running.remove(&before.tag.epoch);
                    removed += 1;
                }
                Change::Synced { .. } => is_whole = true,
                _ => {}
            }
            assert!(!is_whole || (0..4).all(|index| running.values().any(|other| *other == index)), "{running:?}");
        }
    };
    let watch_processes = until("ash is empty", async || {
        // Those that leave are read first: one that is gone by then must have its replacement in the second reading.
        let (leaving, staying) = (platform.cells[0].processes(), platform.cells[1].processes());
        let has = |index: u32| {
            leaving.iter().chain(&staying).any(|(instance, _)| instance.starts_with(&format!("web-{index}-")))
        };
        assert!((0..4).all(has), "{leaving:?} {staying:?}");
        leaving.is_empty()
    });
    let drain = async { (platform.daemon.cli("drain ash").await, platform.cells[0].processes()) };
    let ((drained, left), ..) = tokio::join!(drain, follow, watch_processes);
    assert_eq!(left, []);
    assert!(drained.ok().ends_with("ash is drained\n"));

    platform.daemon.cli("drain birch --timeout 1s").await.fails(1, "birch is still draining, with 4 left");
    assert_eq!(platform.processes().len(), 4);
    platform.daemon.cli("drain ash --undo").await.ok();
    platform.running_as("web", 4, |copy| copy.cell_id.as_deref() == Some("ash")).await;
}
