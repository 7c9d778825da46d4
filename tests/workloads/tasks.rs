//! Tasks on real cells, and `trimtab run`.

use std::collections::BTreeSet;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use trimtab::{EndCause, Query, Task, TaskState, json};

use crate::support::cell::Platform;
use crate::support::daemon::text;
use crate::support::etcd::process::signal;
use crate::support::{eventually, until};

fn script(guid: &str, script: &str) -> Task {
    Task::new(guid, "linux").action(json!({"run": {"path": "sh", "args": ["-c", script]}}))
}

#[tokio::test]
async fn run_streams_a_tasks_output_and_exits_with_its_status() {
    let platform = Platform::start("", "").await;
    let ran =
        platform.run_script("--rm -e WHO=1.10", r"printf 'a\t%s\033[2J\n' $WHO; sleep 0.3; printf last; exit 42").await;
    assert_eq!((ran.code, &*ran.out, &*ran.err), (42, "a\t1.10\\u001b[2J\nlast\n", ""));
    assert_eq!(platform.daemon.client.list_tasks(&Query::all()).await.unwrap().items, []);

    platform.run_script("--timeout 300ms --name slow", "exec sleep 600").await.fails(143, "slow timed out after 300ms");
    platform.run_script("--name slow", "true").await.fails(4, "exists already");
    platform.run_script("", "kill -SEGV $$").await.fails(139, "was killed by signal 11");
    platform.daemon.cli("wait slow").await.fails(1, "slow has failed: it timed out");

    let folder = TempDir::new().unwrap();
    let flaky = format!("cd {}; echo >>tries; wc -l <tries; [ $(wc -l <tries) = 2 ]", text(folder.path()));
    let ran = platform.run_script("--retries 3 --name flaky", &flaky).await;
    assert!(ran.err.contains("flaky waits to try again: attempt 1 exited with status 1"), "{ran:?}");
    assert_eq!(ran.ok(), "1\n2\n");
    assert!(platform.daemon.cli("describe flaky").await.ok().contains("succeeded"));
    platform.daemon.cli("wait flaky --for succeeded").await.ok();
}

#[tokio::test]
async fn output_comes_while_the_task_runs_and_an_interrupt_cancels_it() {
    let platform = Platform::start("", "").await;
    let mut command = platform.daemon.command("run --name long -- sh -c");
    let mut run = command
        .arg("trap 'echo bye; exit 0' TERM; echo hello; sleep 600 & wait")
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "hello");
    signal(run.id().unwrap(), "INT");
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "bye");
    assert_eq!(run.wait().await.unwrap().code(), Some(125));
    let task = platform.daemon.client.get_task("long").await.unwrap();
    assert_eq!(
        (task.state, task.reason.as_deref(), platform.processes()),
        (Some(TaskState::Failed), Some("was cancelled"), vec![])
    );
}

#[tokio::test]
async fn an_attempt_outlasts_its_cell_and_the_daemon_and_never_runs_twice() {
    let (mut platform, folder) = (Platform::start("", "--ttl 3s").await, TempDir::new().unwrap());
    let place = text(folder.path());
    let starts = |guid: &str| std::fs::read_to_string(folder.path().join(guid)).unwrap_or_default().lines().count();
    let start = async |platform: &Platform, guid: &str| {
        let work = format!("echo >>{place}/{guid}; until [ -e {place}/{guid}.go ]; do sleep 0.05; done");
        platform.daemon.client.put_task(&script(guid, &work)).await.unwrap();
        until("it has started", async || starts(guid) == 1).await;
        usize::from(platform.daemon.client.get_task(guid).await.unwrap().attempts[0].cell_id == "birch")
    };

    let cell = start(&platform, "calm").await;
    platform.cells[cell].end("KILL").await;
    platform.daemon.end("KILL").await;
    std::fs::write(folder.path().join("calm.go"), "").unwrap();
    until("it has ended", async || platform.processes().is_empty()).await;
    platform.restart_daemon().await;
    platform.cells[cell].restart().await;
    assert_eq!(platform.task_when("calm", Task::is_finished).await.state, Some(TaskState::Succeeded));

    // A loss of power may leave no file that tells of the attempt.
    let cell = start(&platform, "cut").await;
    platform.cells[cell].kill_machine();
    until("it is dead", async || platform.processes().is_empty()).await;
    std::fs::remove_dir_all(platform.cells[cell].folder.path().join("instances")).unwrap();
    platform.cells[cell].restart().await;
    assert_eq!(
        platform.task_when("cut", Task::is_finished).await.attempts[0].ending.as_ref().unwrap().cause,
        EndCause::Lost
    );

    let cell = start(&platform, "away").await;
    platform.cells[cell].signal("STOP");
    let reason = platform.task_when("away", Task::is_finished).await.reason.unwrap();
    assert_eq!(reason, format!("was lost: its cell {} was absent", ["ash", "birch"][cell]));
    platform.cells[cell].signal("CONT");
    until("its cell stops it", async || platform.processes().is_empty()).await;
    assert_eq!(["calm", "cut", "away"].map(starts), [1; 3]);
}

/// A restored store may hold the task as pending, and cannot be told of the attempt.
#[tokio::test]
async fn an_attempt_that_a_new_store_does_not_list_is_stopped() {
    let mut platform = Platform::start("", "").await;
    platform.daemon.client.put_task(&script("long", "exec sleep 600")).await.unwrap();
    until("it runs", async || platform.processes().len() == 1).await;
    platform.daemon.end("KILL").await;
    platform.site.empty().await;
    platform.restart_daemon().await;
    until("its cell stops it", async || platform.processes().is_empty()).await;
}

#[tokio::test]
async fn a_schedule_fires_each_time_once_across_changes_of_leader() {
    let (mut platform, folder) = (Platform::start("--leader-ttl 2s", "").await, TempDir::new().unwrap());
    let (_second, log) = (platform.second_daemon().await, folder.path().join("fired"));
    let bad = "{kind: Task, task_guid: tick, stack: linux, actions: [run: {path: date}],\n schedule: '0 25 * * *'}";
    platform
        .daemon
        .cli_with("apply -f -", bad)
        .await
        .fails(2, "<stdin>:2: schedule.cron: \"0 25 * * *\" is not a cron line");

    let task = script("tick", &format!("echo $TRIMTAB_PROCESS_GUID >>{}", text(&log)));
    platform.daemon.client.put_task(&task.schedule(trimtab::Schedule::new("* * * * * *").overlap(true))).await.unwrap();
    let fired = async |count: usize| {
        let read = async || std::fs::read_to_string(&log).ok().filter(|fired| fired.lines().count() >= count);
        eventually("it has fired", read).await
    };
    fired(2).await;
    platform.daemon.end("KILL").await;
    platform.restart_daemon().await;
    let names = fired(8).await;
    assert_eq!(BTreeSet::from_iter(names.lines()).len(), names.lines().count(), "{names}");
    assert!(platform.daemon.cli("get tasks").await.ok().contains("scheduled"));
}
