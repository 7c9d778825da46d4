//! Nothing that an instance started outlives its record, and no instance runs unlisted.

use std::fs::File;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::sleep;
use trimtab::{AllocationRequest, Availability, DesiredLrp, EndCause, json};

use crate::support::cell::{Cell, Platform, fresh_host, is_alive, shell};
use crate::support::daemon::{text, trimtab};
use crate::support::etcd::process::signal;
use crate::support::game::fleet;
use crate::support::table::{self, shim_of};
use crate::support::{eventually, seconds, until};

/// A number of seconds to sleep that no other test uses, by which the processes are found.
fn marker() -> String {
    format!("600.{}", fastrand::u64(1 << 50..))
}

fn sleepers(marker: &str) -> usize {
    table::with_argument(marker).iter().filter(|row| row.name == "sleep").count()
}

/// Four sleepers: in another group, in another session, with no environment or parent, and deaf to SIGTERM.
fn escapers(guid: &str, marker: &str) -> DesiredLrp {
    let script = format!(
        "setsid sleep {marker} & (env -i setsid sleep {marker} >/dev/null 2>&1 &); (trap '' TERM; setsid sleep {marker} &)
         timeout 700 sleep {marker}; echo done"
    );
    shell(guid, 1, &script).stop_grace(Duration::from_millis(300))
}

#[tokio::test]
async fn nothing_outlives_its_record_whichever_of_the_cell_the_shim_and_the_instance_died() {
    let mut platform = Platform::start("", "--ttl 10m").await;
    for case in 0..16 {
        let [cell_dies, shim_dies, instance_dies, folder_goes] = [1, 2, 4, 8].map(|bit| case & bit != 0);
        let (guid, marker) = (format!("web{case}"), marker());
        platform.desire(escapers(&guid, &marker)).await;
        let copy = platform.running(&guid, 1).await.remove(0);
        until("all four have escaped", async || sleepers(&marker) == 4).await;
        let (pid, first) = (platform.pid(&copy), table::with_argument(&marker));
        let shim = shim_of(pid).unwrap();
        if cell_dies {
            platform.cell_of(&copy).end("KILL").await;
        }
        if folder_goes {
            platform.cell_of(&copy).delete_folder();
        }
        for (dies, pid) in [(shim_dies, shim), (instance_dies, pid)] {
            dies.then(|| table::try_signal(pid, "KILL"));
        }
        platform.daemon.cli(&format!("delete {guid}")).await.ok();
        if cell_dies {
            platform.cell_of(&copy).restart().await;
        }
        let is_listed = async || platform.copies(&guid).await.iter().any(|now| now.instance_guid == copy.instance_guid);
        until("its record has gone", async || !is_listed().await).await;
        let left = Vec::from_iter(first.iter().filter(|row| is_alive(row.pid)));
        assert!(left.is_empty(), "case {case}: {left:?}");
        platform.daemon.cli(&format!("wait {guid} --for gone")).await.ok();
        assert_eq!(table::with_argument(&marker), [], "case {case}");
        until("the shim has gone", async || !is_alive(shim)).await;
    }
}

#[tokio::test]
async fn what_a_cell_started_is_found_with_no_record_folder_or_shim() {
    let (mut platform, marker) = (Platform::start("", "--ttl 2s").await, marker());
    platform.desire(escapers("web", &marker)).await;
    let copy = platform.running("web", 1).await.remove(0);
    until("all four have escaped", async || sleepers(&marker) == 4).await;
    let shim = shim_of(platform.pid(&copy)).unwrap();
    platform.cell_of(&copy).end("KILL").await;
    signal(shim, "KILL");
    platform.cell_of(&copy).delete_folder();
    platform.daemon.cli("delete web").await.ok();
    platform.daemon.cli("wait web --for gone").await.ok();
    assert_eq!(sleepers(&marker), 4);
    platform.cell_of(&copy).restart().await;
    until("nothing is left", async || table::with_argument(&marker).is_empty()).await;
}

#[tokio::test]
async fn a_deleted_folder_ends_no_match_and_a_frozen_shim_blocks_no_stop() {
    let (mut platform, marker) = (Platform::start("", "--ttl 10m").await, marker());
    platform.desire(fleet("arena", 1, &format!("sdk ready; exec sleep {marker}")).stop_grace(seconds(0))).await;
    let (game, copy) = (platform.games("arena", 1).await.remove(0), platform.running("arena", 1).await.remove(0));
    let pid = platform.pid(&copy);
    platform.cell_of(&copy).end("KILL").await;
    platform.cell_of(&copy).delete_folder();
    platform.cell_of(&copy).restart().await;
    assert_eq!(game.label("map", "dunes").await, 200);
    until("it is heard", async || platform.server(&game).await.labels.contains_key("agones.dev/sdk-map")).await;
    assert_eq!(platform.copies("arena").await, [copy]);

    signal(shim_of(pid).unwrap(), "STOP");
    platform.daemon.cli("delete arena").await.ok();
    platform.daemon.cli("wait arena --for gone").await.ok();
    assert_eq!(table::with_argument(&marker), []);
    let reason = "was stopped; its shim did not answer, so how and when it exited is not known";
    assert_eq!(platform.ends("arena").await[0].ending.reason, reason);
}

#[tokio::test]
async fn a_cell_with_another_folder_takes_over_what_ran_under_its_id_but_not_another_stores() {
    let (mut platform, mut other) = tokio::join!(Platform::start("", "--ttl 2s"), Platform::start("", "--ttl 2s"));
    let [replaced, playing, foreign] = [marker(), marker(), marker()];
    for platform in [&mut platform, &mut other] {
        platform.cells[1].end("TERM").await;
        platform.daemon.client.forget_cell("birch").await.unwrap();
    }
    other.desire(shell("web", 1, &format!("exec sleep {foreign}"))).await;
    platform.desire(escapers("web", &replaced)).await;
    platform.desire(fleet("arena", 1, &format!("sdk ready; exec sleep {playing}"))).await;
    let (game, copy) = (platform.games("arena", 1).await.remove(0), platform.running("arena", 1).await.remove(0));
    platform.daemon.client.allocate_server(&AllocationRequest::new("eu")).await.unwrap();
    until("all run", async || (sleepers(&replaced), sleepers(&foreign)) == (4, 1)).await;
    other.cells[0].end("TERM").await;
    platform.cells[0].end("TERM").await;
    platform.daemon.cli("delete web").await.ok();
    platform.daemon.cli("wait web --for gone").await.ok();

    let _moved = Cell::start(&format!("cell --id ash --server {}", platform.daemon.url)).await;
    until("what is not listed has gone", async || table::with_argument(&replaced).is_empty()).await;
    assert_eq!(game.label("map", "dunes").await, 200);
    until("it is heard", async || platform.server(&game).await.labels.contains_key("agones.dev/sdk-map")).await;
    assert_eq!(platform.running("arena", 1).await[0].instance_guid, copy.instance_guid);
    game.post("/shutdown").await;
    until("the match has ended", async || !platform.processes().iter().any(|(name, _)| *name == game.name)).await;
    assert_eq!((sleepers(&foreign), platform.copies("web").await), (1, vec![]));
}

#[tokio::test]
async fn an_instance_keeps_its_own_grace_when_its_shim_and_its_files_are_gone() {
    let (mut platform, saves) = (Platform::start("", "--ttl 10m").await, TempDir::new().unwrap());
    let save = saves.path().join("save");
    // It takes longer over its save than the default grace allows.
    let script = format!("trap 'sleep 11; echo saved >{}; exit 0' TERM; echo listening; sleep 600 & wait", text(&save));
    platform.desire(shell("web", 1, &script).stop_grace(seconds(600))).await;
    let copy = platform.running("web", 1).await.remove(0);
    until("it traps the signal", async || platform.logs("web").await.contains("listening")).await;
    let shim = shim_of(platform.pid(&copy)).unwrap();
    platform.cell_of(&copy).end("KILL").await;
    signal(shim, "KILL");
    platform.cell_of(&copy).delete_folder();
    platform.cell_of(&copy).restart().await;
    platform.running_as("web", 1, |copy| copy.crash_count == 1).await;
    assert_eq!(std::fs::read_to_string(save).unwrap(), "saved\n");
    assert_eq!(platform.ends("web").await[0].ending.reason, "was lost: its shim and its files are gone");
}

#[tokio::test]
async fn a_cell_raises_its_limit_on_files_and_withdraws_at_the_hard_one() {
    let (mut platform, marker) = (Platform::start("", "--stack none").await, marker());
    let flags = format!("cell --id oak --ttl 10m --server {}", platform.daemon.url);
    let mut oak = Cell::start_under("prlimit --nofile=100:384", &flags).await;
    let mut servers = fleet("arena", 300, &format!("ulimit -n; exec sleep {marker}"));
    servers.ports.clear();
    platform.desire(servers).await;
    until("all 300 run", async || sleepers(&marker) == 300).await;
    oak.end("KILL").await;
    oak.restart().await;

    platform.daemon.cli("scale arena 330").await.ok();
    until("it withdraws", async || platform.daemon.cli("status").await.ok().contains("limit of 384 open files")).await;
    let is_full = async || {
        let copies = platform.copies("arena").await;
        copies.iter().filter(|copy| copy.placement_error.is_some()).count() == 10 && sleepers(&marker) == 320
    };
    until("it runs all that it can", is_full).await;
    assert!(platform.copies("arena").await.iter().all(|copy| copy.crash_count == 0));
    std::mem::swap(&mut platform.cells[0], &mut oak);
    assert!(platform.logs("arena").await.contains("| 100\n"), "instances get the limit that the cell was given");

    platform.cells[0].delete_folder();
    platform.daemon.cli("delete arena").await.ok();
    platform.daemon.cli("wait arena --for gone").await.ok();
    assert_eq!(table::with_argument(&marker), []);
    until("it is back", async || !platform.daemon.cli("status").await.ok().contains("withdrawn")).await;
}

/// Holds the next cell on `folder` at the point of its start where it reads `file`, by a pipe in that file's place.
/// `meanwhile` is given the cell's process id, which is returned once the cell has been let go.
fn hold_start(folder: &Path, file: &str, meanwhile: impl FnOnce(u32) + Send + 'static) -> JoinHandle<u32> {
    let (file, kept, folder) = (folder.join(file), folder.join("kept"), folder.to_owned());
    std::fs::rename(&file, &kept).unwrap();
    assert!(Command::new("mkfifo").arg(&file).status().unwrap().success());
    spawn_blocking(move || {
        let mut pipe = File::options().write(true).open(&file).unwrap();
        let cell = table::with_argument(text(&folder)).remove(0).pid;
        meanwhile(cell);
        std::fs::rename(&kept, &file).unwrap();
        std::io::copy(&mut File::open(&file).unwrap(), &mut pipe).unwrap();
        cell
    })
}

#[tokio::test]
async fn a_cell_that_is_stopped_while_it_starts_ends_its_instances_or_says_that_it_could_not() {
    let mut platform = Platform::start("", "--ttl 10m").await;
    platform.desire(shell("web", 1, "exec sleep 600")).await;
    let copy = platform.running("web", 1).await.remove(0);
    let (pid, folder) = (platform.pid(&copy), platform.cell_of(&copy).folder.path().to_owned());
    platform.cell_of(&copy).end("KILL").await;
    let line = format!("cell --stop-on-exit --id {} --data-dir {}", copy.cell_id.unwrap(), text(&folder));
    let stopped_with = async |file: &str, files: u32| {
        let held = hold_start(&folder, file, move |cell| {
            table::limit_files(cell, files);
            signal(cell, "TERM");
        });
        tokio::join!(platform.daemon.cli(&line), held).0
    };
    for file in ["id.json", "seed.json"] {
        stopped_with(file, 3).await.fails(7, "has stopped no instance");
        assert!(is_alive(pid));
    }
    stopped_with("id.json", 1_024).await.ok();
    assert!(!is_alive(pid));
}

#[tokio::test]
async fn a_cell_that_runs_out_of_files_while_it_starts_waits_for_them() {
    let mut platform = Platform::start("", "--ttl 10m").await;
    platform.desire(shell("web", 1, "exec sleep 600")).await;
    let copy = platform.running("web", 1).await.remove(0);
    let (pid, folder) = (platform.pid(&copy), platform.cell_of(&copy).folder.path().to_owned());
    // After the first of these the cell has more to open in its folder, and after the second it looks for its instances.
    for file in ["id.json", "seed.json"] {
        platform.cell_of(&copy).end("KILL").await;
        let held = hold_start(&folder, file, |cell| table::limit_files(cell, 3));
        let starve = async {
            let cell = held.await.unwrap();
            sleep(Duration::from_millis(300)).await;
            table::limit_files(cell, 1_024);
        };
        tokio::join!(platform.cell_of(&copy).restart(), starve);
        assert_eq!((platform.copies("web").await, platform.pid(&copy)), (vec![copy.clone()], pid));
    }
    platform.daemon.cli("delete web").await.ok();
    platform.daemon.cli("wait web --for gone").await.ok();
    assert!(!is_alive(pid));
}

#[tokio::test]
async fn a_shim_that_runs_out_of_files_between_two_actions_blames_the_cell() {
    let (platform, marker) = (Platform::start("", "").await, marker());
    platform.desire(shell("web", 1, &format!("sleep {marker}; true")).action(json!({"run": {"path": "true"}}))).await;
    until("its first action runs", async || sleepers(&marker) == 1).await;
    let sleeper = table::with_argument(&marker).into_iter().find(|row| row.name == "sleep").unwrap().pid;
    table::limit_files(shim_of(sleeper).unwrap(), 3);
    signal(sleeper, "TERM");
    until("it has ended", async || !platform.ends("web").await.is_empty()).await;
    let ending = platform.ends("web").await.remove(0).ending;
    assert_eq!((ending.cause, ending.exit_status), (EndCause::CellFault, None), "{ending:?}");
}

#[tokio::test]
async fn an_instance_gets_its_grace_when_its_shim_is_signalled_or_killed() {
    let (platform, saves) = (Platform::start("", "").await, TempDir::new().unwrap());
    for (guid, to_shim) in [("shutdown", "TERM"), ("wrapped", "TERM"), ("killed", "KILL")] {
        let save = saves.path().join(guid);
        let handler = format!("sleep 0.3; echo saving; echo saved >{}; exit 0", text(&save));
        let script = format!("trap '{handler}' TERM; echo listening; sleep 600 & wait");
        let script = if guid == "wrapped" { format!("sh -c \"{script}\"; echo never") } else { script };
        platform.desire(shell(guid, 1, &script).stop_grace(seconds(600))).await;
        let pid = platform.pid(&platform.running(guid, 1).await[0]);
        until("it traps the signal", async || platform.logs(guid).await.contains("listening")).await;
        signal(shim_of(pid).unwrap(), to_shim);
        (to_shim == "TERM").then(|| table::try_signal(format!("-{pid}"), "TERM"));
        platform.running_as(guid, 1, |copy| copy.crash_count == 1).await;
        assert_eq!(std::fs::read_to_string(save).unwrap(), "saved\n");
        assert_eq!(platform.logs(guid).await.contains("saving"), to_shim == "TERM");
    }
    assert_eq!(platform.ends("killed").await[0].ending.reason, "was lost: its shim was killed");
}

#[tokio::test]
async fn an_instance_is_stopped_when_its_unreadable_record_is_cleared() {
    // So long a time to live leaves it to the event, since the cell confirms nothing before the test's patience ends.
    let platform = Platform::start("", "--ttl 10m").await;
    platform.desire(shell("web", 2, "exec sleep 600")).await;
    let pids = Vec::from_iter(platform.running("web", 2).await.iter().map(|copy| platform.pid(copy)));
    platform.site.set("actual/web/0000000001", Some("damaged")).await;
    platform.daemon.cli("stop web 1").await.ok();
    until("it has been stopped", async || !is_alive(pids[1])).await;
    assert_eq!(platform.pid(&platform.running("web", 2).await[0]), pids[0]);
}

#[tokio::test]
async fn a_second_agent_with_a_live_id_is_refused_until_the_first_has_lapsed() {
    let (mut platform, marker) = (Platform::start("", "--ttl 5s").await, marker());
    platform.cells[1].end("TERM").await;
    platform.daemon.client.forget_cell("birch").await.unwrap();
    platform.desire(fleet("arena", 2, &format!("sdk ready; exec sleep {marker}"))).await;
    platform.running("arena", 2).await;
    platform.daemon.client.allocate_server(&AllocationRequest::new("eu")).await.unwrap();

    let folder = TempDir::new().unwrap();
    let (log, flags) = (folder.path().join("log"), ["--server", &platform.daemon.url, "--host", &fresh_host()]);
    let mut twin = trimtab(&["cell", "--id", "ash", "--stop-on-exit", "--data-dir", text(&folder.path().join("twin"))]);
    twin.args(flags).envs(std::env::vars().filter(|(name, _)| name == "PATH")).stdout(Stdio::null());
    let mut twin = twin.stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
    until("it is refused", async || std::fs::read_to_string(&log).unwrap().contains("another agent at 127.")).await;
    let before = platform.copies("arena").await;
    platform.daemon.cli("scale arena 3").await.ok();
    assert_eq!(platform.running("arena", 3).await[..2], before);
    until("each runs once", async || sleepers(&marker) == 3).await;
    assert_eq!((platform.ends("arena").await, platform.processes().len()), (vec![], 3));

    // Once the first has been away for too long it is the one that is refused, and it stops what was replaced.
    platform.cells[0].signal("STOP");
    platform.running_as("arena", 3, |copy| copy.host.as_deref() == Some(flags[3])).await;
    platform.cells[0].signal("CONT");
    until("each runs once", async || platform.processes().is_empty() && sleepers(&marker) == 3).await;
    signal(twin.id().unwrap(), "TERM");
    assert!(twin.wait().await.unwrap().success());
}

#[tokio::test]
async fn waiting_wakes_nobody() {
    let mut platform = Platform::start("", "--ttl 10m").await;
    platform.desire(shell("idle", 20, "exec sleep 600")).await;
    platform
        .desire(shell("slow", 10, "(trap '' TERM; echo deaf; sleep 600); echo never").stop_grace(seconds(600)))
        .await;
    platform.running("idle", 20).await;
    until("they ignore SIGTERM", async || platform.logs("slow").await.matches("deaf").count() == 10).await;
    let mut watched = Vec::from_iter(platform.processes().iter().map(|(_, pid)| shim_of(*pid).unwrap()));
    for cell in &mut platform.cells {
        cell.end("KILL").await;
        cell.restart().await;
        watched.push(cell.pid());
    }
    platform.daemon.cli("delete slow").await.ok();
    until("their wrappers have gone", async || platform.processes().len() == 20).await;
    let wakings = || -> u64 {
        let status = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let count =
            |status: String| status.split("\nvoluntary_ctxt_switches:").nth(1)?.split_whitespace().next()?.parse().ok();
        watched.iter().map(|pid| -> u64 { count(status(pid)).unwrap() }).sum()
    };
    let is_quiet = async || {
        let before = wakings();
        sleep(seconds(1)).await;
        wakings() - before < 5
    };
    until("a second passes in which they hardly wake", is_quiet).await;
    assert_eq!(platform.copies("slow").await.len(), 10);
}

#[tokio::test]
#[ignore = "builds the first release from the repository's history: make test-all"]
async fn a_cell_adopts_what_the_first_release_started() {
    let (mut platform, marker) = (Platform::start("", "--stack none").await, marker());
    let flags = format!("cell --id oak --ttl 10m --server {}", platform.daemon.url);
    platform.cells[0] = Cell::start_as(&[text(&crate::support::daemon::FIRST_RELEASE)], &flags).await;
    platform.desire(fleet("arena", 1, "sdk ready; exec sleep 600")).await;
    platform.desire(shell("web", 3, "echo old; exec sleep 600")).await;
    // The first release left no mark, so a process with no environment and no parent cannot be told from others.
    let script = format!("setsid sleep {marker} & timeout 700 env -i sleep {marker}; echo done");
    platform.desire(shell("leaky", 1, &script)).await;
    let (game, web) = (platform.games("arena", 1).await.remove(0), platform.running("web", 3).await);
    platform.running("arena", 1).await;
    until("both have escaped", async || sleepers(&marker) == 2).await;
    let pids = [0, 1, 2].map(|index| platform.pid(&web[index]));

    platform.cells[0].end("TERM").await;
    signal(pids[1], "SEGV");
    platform.cells[0].upgrade().await;
    platform.running_as("web", 3, |copy| copy.instance_guid != web[1].instance_guid).await;
    assert_eq!(platform.ends("web").await[0].ending.signal, Some(11));
    platform.cells[0].end("KILL").await;
    platform.cells[0].restart().await;
    signal(pids[2], "KILL");
    let after = platform.running_as("web", 3, |copy| copy.instance_guid != web[2].instance_guid).await;
    assert_eq!((&after[0], after[2].crash_reason.as_deref()), (&web[0], Some("was killed by signal 9")));
    assert!(is_alive(pids[0]) && platform.logs("web").await.contains("0 | old\n"));

    game.post("/reserve").await;
    until("it is Reserved", async || platform.server(&game).await.status.availability == Availability::Reserved).await;
    game.post("/ready").await;
    until("it is Idle", async || platform.daemon.client.allocate_server(&AllocationRequest::new("eu")).await.is_ok())
        .await;
    game.post("/shutdown").await;
    let end = eventually("it has ended", async || platform.ends("arena").await.pop()).await;
    assert_eq!((end.ending.cause, end.ending.signal), (EndCause::Finished, Some(15)));

    for guid in ["leaky", "web", "arena"] {
        platform.daemon.cli(&format!("delete {guid}")).await.ok();
        platform.daemon.cli(&format!("wait {guid} --for gone")).await.ok();
    }
    assert_eq!((table::with_argument(&marker), is_alive(pids[0])), (vec![], false));
}
