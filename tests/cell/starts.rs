//! Starting real processes: what they are given, how long they may take, and what a failed start teaches.

use std::os::unix::fs::symlink;
use std::time::Duration;

use tempfile::TempDir;
use tokio::time::sleep;
use trimtab::{ActualState, DesiredLrp, EndCause, PortMapping, Query, Readiness, RestartPolicy, Store, Timing, json};

use crate::support::cell::{Cell, Platform, shell};
use crate::support::daemon::text;
use crate::support::etcd::process::signal;
use crate::support::game::fleet;
use crate::support::table::{row, shim_of, try_signal};
use crate::support::{eventually, seconds, until};

async fn until_backed_off(platform: &Platform, guid: &str) -> trimtab::ActualLrp {
    let waiting = async || platform.copies(guid).await.into_iter().find(|copy| copy.state == ActualState::Crashed);
    eventually("it backs off", waiting).await
}

#[tokio::test]
async fn a_slow_start_is_ruled_by_its_own_timeout_and_not_by_the_claims() {
    let (platform, gate) = (Platform::start("--no-converge", "").await, TempDir::new().unwrap());
    let timing = Timing::default().claim_limit(seconds(4)).pass_interval(Duration::from_millis(200));
    let leader = Store::builder().converge(true).place(true).timing(timing).open_etcd(platform.etcd()).await.unwrap();
    let wait = format!("while [ -d {} ]; do sleep 0.1; done", text(gate.path()));
    let serve = format!("{wait}; exec python3 -m http.server --bind $TRIMTAB_HOST $PORT");
    let long = Readiness::tcp().timeout(seconds(600));
    platform.desire(shell("web", 1, &serve).ports([PortMapping::new(80)]).readiness(long)).await;
    platform.desire(shell("steps", 1, &wait).action(json!({"run": {"path": "sleep", "args": [600]}}))).await;
    platform.desire(fleet("arena", 1, &format!("{wait}; sdk ready; exec sleep 600"))).await;
    let brief = Readiness::default().timeout(Duration::from_millis(300));
    platform.desire(fleet("never", 1, "exec sleep 600").readiness(brief)).await;
    until("it is said to be starting", async || {
        platform
            .daemon
            .cli("describe web")
            .await
            .ok()
            .contains("not ready yet; its container_port 80 must accept a connection within 10m")
    })
    .await;
    sleep(seconds(5)).await;
    drop(gate);
    for guid in ["web", "steps", "arena"] {
        platform.running(guid, 1).await;
        assert_eq!(platform.ends(guid).await, [], "{guid}");
    }
    let never = until_backed_off(&platform, "never").await;
    assert_eq!(never.crash_count, 3);
    assert_eq!(never.crash_reason.unwrap(), "did not call /ready within 300ms; see readiness.timeout_ms");
    leader.shutdown().await;
}

#[tokio::test]
async fn a_start_that_the_end_of_its_cell_cuts_short_says_so_and_is_made_again() {
    let mut platform = Platform::start("", "").await;
    platform.daemon.cli("drain birch").await.ok();
    platform.desire(shell("first", 1, "sleep 600")).await;
    let shim = shim_of(platform.pid(&platform.running("first", 1).await[0])).unwrap();
    let spawner = row(shim).unwrap().parent;
    signal(spawner, "STOP");

    platform.desire(shell("web", 1, "sleep 600")).await;
    let claimed = eventually("it is placed", async || platform.copies("web").await.pop()?.instance_guid).await;
    let launch = platform.cells[0].folder.path().join("instances").join(&claimed).join("launch.json");
    until("its start has begun", async || launch.exists()).await;
    platform.cells[0].end("KILL").await;
    try_signal(spawner, "CONT");
    platform.cells[0].restart().await;

    platform.running_as("web", 1, |copy| copy.instance_guid.as_ref() != Some(&claimed)).await;
    let ending = platform.ends("web").await.remove(0).ending;
    let reason = "was lost: its cell ended while starting it, or its shim was killed";
    assert_eq!((ending.cause, &*ending.reason), (EndCause::Lost, reason));
    assert_eq!(platform.logs("web").await.matches(" starts").count(), 1);
}

#[tokio::test]
async fn a_retry_avoids_the_cell_that_lacks_the_program() {
    let (platform, bin) = (Platform::start("", "--stack none").await, TempDir::new().unwrap());
    symlink("/bin/sleep", bin.path().join("game")).unwrap();
    let cell = async |id: &str, path: &str| {
        Cell::start_under(&format!("env PATH={path}"), &format!("cell --id {id} --server {}", platform.daemon.url))
            .await
    };
    let _cells =
        [cell("alder", "/nowhere").await, cell("elm", text(bin.path())).await, cell("oak", text(bin.path())).await];
    let direct =
        DesiredLrp::new("direct", "linux").instances(3).action(json!({"run": {"path": "game", "args": [600]}}));
    platform.desire(direct.restart_policy(RestartPolicy::default().wait_from_count(1))).await;
    for _ in 0..5 {
        let copies = platform.running("direct", 3).await;
        assert!(copies.iter().all(|copy| copy.crash_count == 0 && copy.cell_id.as_deref() != Some("alder")));
        platform.daemon.cli("stop direct 0").await.ok();
    }
    let on_alder = platform.daemon.client.list_instance_ends(&Query::all().cell_id("alder")).await.unwrap().items;
    assert_eq!(Vec::from_iter(on_alder.iter().map(|end| end.ending.cause)), [EndCause::StartFailed]);

    // Behind a shell, a missing program is an exit like any other.
    platform
        .desire(
            DesiredLrp::new("wrapped", "linux")
                .action(json!({"run": {"path": "/bin/sh", "args": ["-c", "exec game 600"]}})),
        )
        .await;
    let copy = platform.running_as("wrapped", 1, |copy| copy.cell_id.as_deref() != Some("alder")).await.remove(0);
    assert_eq!((copy.crash_count, copy.crash_reason.as_deref()), (1, Some("exited with status 127")));
}

#[tokio::test]
async fn servers_that_leave_at_once_back_off_and_a_corrected_definition_starts_at_once() {
    let platform = Platform::start("", "").await;
    for lrp in [
        fleet("exits", 1, "sdk ready"),
        fleet("quits", 1, "sdk ready; sdk shutdown; exec sleep 600"),
        fleet("greedy", 1, "sdk allocate; exit 1").buffer(1),
    ] {
        platform.desire(lrp.clone()).await;
        assert_eq!(until_backed_off(&platform, &lrp.process_guid).await.crash_count, 3);
    }
    assert_eq!(platform.logs("exits").await.matches("| sdk ").count(), 6);
    let notes = platform.daemon.cli("describe exits").await.ok();
    assert!(notes.contains("exited with status 0 within 10s of its start, and no matchmaker had taken it"), "{notes}");

    let never = RestartPolicy::default().give_up_count(1);
    platform.desire(shell("web", 1, "exit 1").restart_policy(never)).await;
    until_backed_off(&platform, "web").await;
    platform.desire(shell("web", 1, "exit 1").restart_policy(never).annotation("no correction")).await;
    assert_eq!(platform.copies("web").await[0].state, ActualState::Crashed);
    platform.desire(shell("web", 1, "exec sleep 600").restart_policy(never)).await;
    assert_ne!(platform.copies("web").await[0].state, ActualState::Crashed);
    assert_eq!(platform.running("web", 1).await[0].crash_count, 0);
    platform.desire(fleet("exits", 1, "sdk ready; exec sleep 600")).await;
    platform.running("exits", 1).await;
}

const HEAD: &str = "kind: DesiredLrp\nprocess_guid: web\nstack: linux\ninstances: 1\nactions:\n";

#[tokio::test]
async fn a_process_gets_its_arguments_and_variables_as_they_were_typed() {
    let platform = Platform::start("", "").await;
    let typed =
        "3.10 1e3 0x1F 0o17 +1 1_000 .5 1. -0 007 True null ~ .inf 1e999 123456789012345678901234567890 8080 1.5 true";
    let manifest = format!(
        "{HEAD}- run:\n    path: sh\n    args: [-c, 'echo \"got $* $V $W <$E>\"; exec sleep 600', sh, {}]\n    \
         env:\n      V: &version 1.10\n      E:\n      W: *version\n",
        typed.replace(' ', ", ")
    );
    platform.daemon.cli_with("apply --strict -f -", &manifest).await.ok();
    let logs =
        eventually("it has spoken", async || Some(platform.logs("web").await).filter(|logs| logs.contains("got")))
            .await;
    assert!(logs.contains(&format!("| got {typed} 1.10 1.10 <>\n")), "{logs}");

    let stored = platform.daemon.client.get_desired_lrp("web").await.unwrap().actions.remove(0);
    assert!(stored["run"]["args"].as_array().unwrap().ends_with(&[json!(8080), json!(1.5), json!(true)]));
    let printed = platform.daemon.cli("get lrp web -o yaml").await.ok();
    for again in [manifest, printed] {
        assert_eq!(platform.daemon.cli_with("diff -f -", &again).await.ok(), "");
    }
}

#[tokio::test]
async fn apply_and_diff_warn_of_what_a_cell_would_refuse() {
    let daemon = crate::support::daemon::Daemon::local().await;
    let manifest = format!(
        "{HEAD}- run:\n    path: x\n    envs: {{}}\n- run: {{path: x, env: [A=b]}}\n- download: {{}}\n- run: ls\n"
    );
    let faults = [
        "<stdin>:8: actions[0].run.envs: is not a known field; did you mean env?",
        "<stdin>:9: actions[1].run.env: must be an object, not a list",
        r#"<stdin>:10: actions[2]: the action "download" is unknown; a cell knows only run and container"#,
        "<stdin>:11: actions[3].run: must be an object such as {path: ./web, args: [--port, 80]}",
    ];
    for (command, code, label) in
        [("apply --strict", 2, "error"), ("diff --strict", 2, "error"), ("diff", 1, "warning"), ("apply", 0, "warning")]
    {
        daemon.cli("get lrp web").await.fails(3, "does not exist");
        let ran = daemon.cli_with(&format!("{command} -f -"), &manifest).await;
        assert_eq!((ran.code, ran.err), (code, faults.map(|fault| format!("{label}: {fault}\n")).concat()));
    }
}

#[tokio::test]
async fn logs_keep_whole_lines_with_their_times_and_instances() {
    let platform = Platform::start("", "--log-kb 4").await;
    let script =
        "seq -f 'line %g of a rather long count' 500; printf 'slow '; sleep 0.5; echo line; printf prompt; sleep 600";
    platform.desire(shell("web", 1, script)).await;
    let logs =
        eventually("it prompts", async || Some(platform.logs("web").await).filter(|logs| logs.contains("prompt")))
            .await;
    let lines = Vec::from_iter(logs.lines());
    let first = 503 - lines.len();
    let counted = (first..=500).map(|number| format!("line {number} of a rather long count"));
    let expected = counted.chain(["slow line", "prompt"].map(str::to_owned)).map(|line| format!("0 | {line}"));
    assert!(first > 1 && first < 490 && expected.eq(lines), "{logs}");

    platform.desire(fleet("arena", 1, "exit 1")).await;
    let games = platform.games("arena", 3).await;
    for game in games {
        let shown = platform.logs(&format!("eu/{} --timestamps --instances", game.name)).await;
        let line = shown.lines().find(|line| line.contains("sdk")).unwrap();
        let [time, instance, _] = line.split(" | ").collect::<Vec<_>>()[..] else { panic!("{line}") };
        assert!(time.starts_with("20") && time.ends_with('Z') && instance == game.name, "{line}");
        assert_eq!(shown.matches("| sdk").count(), 1, "{shown}");
    }
}
