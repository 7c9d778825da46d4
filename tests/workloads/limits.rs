//! Plain processes under `--enforce-limits`, in this machine's own cgroups.

use std::os::unix::fs::PermissionsExt;

use trimtab::{EndCause, json};

use crate::support::cell::{Cell, Platform, shell};
use crate::support::docker::sh;
use crate::support::until;

const GREEDY: &str = "dd if=/dev/zero of=/dev/null bs=200M count=1";

#[tokio::test]
#[ignore = "needs root: make test-all"]
async fn a_process_is_held_to_its_memory_and_cpu() {
    let platform = Platform::start("", "--enforce-limits").await;
    platform.desire(shell("greedy", 1, GREEDY).memory_mb(64)).await;
    let ending = platform.first_end("greedy").await.ending;
    assert_eq!((ending.cause, &*ending.reason), (EndCause::OutOfMemory, "ran out of memory, at its limit of 64 MB"));
    platform.run_script("--memory-mb 300", GREEDY).await.ok();
    platform.daemon.cli("run --memory-mb 64 -- /no/such").await.fails(125, "cannot start \"/no/such\": No such file");

    platform.desire(shell("busy", 1, "while :; do :; done").cpu_millis(10)).await;
    let pid = platform.pid(&platform.running("busy", 1).await[0]).to_string();
    let find = r#"name=$(grep -o 'trimtab-[0-9-]*$' /proc/$1/cgroup | head -n 1); find /sys/fs/cgroup -name cpu.stat -path "*/$name/*""#;
    let statistics = sh(find, &[&pid]);
    until("the kernel throttles it", async || {
        !std::fs::read_to_string(&statistics).unwrap().contains("nr_throttled 0")
    })
    .await;
    platform.daemon.cli("delete busy").await.ok();
    platform.daemon.cli("wait busy --for gone").await.ok();
    assert!(!std::path::Path::new(&statistics).exists(), "its cgroup went with it");
}

#[tokio::test]
async fn without_the_flag_limits_are_only_counted_and_no_user_is_set() {
    let platform = Platform::start("", "--memory-mb 1000 --cpu-millis 2000").await;
    platform.run_script("--memory-mb 64", GREEDY).await.ok();
    platform.desire(shell("web", 2, "exec sleep 600").memory_mb(64).cpu_millis(1_500)).await;
    platform.running("web", 2).await;
    let free = platform.daemon.cli("describe cell ash -o json").await.json()["free"].take();
    assert_eq!((&free["memory_mb"], &free["cpu_millis"]), (&json!(936), &json!(500)));
    platform.until_shown("describe cell birch", "500 of 2000 millis").await;

    platform.apply("{kind: Task, task_guid: other, stack: linux, actions: [run: {path: id, user: nobody}]}").await;
    platform.until_shown("describe other", "cannot set a user, which takes root and --enforce-limits").await;
}

#[tokio::test]
#[ignore = "needs root: make test-all"]
async fn a_process_runs_as_its_user_with_folders_that_no_other_user_can_read() {
    let platform = Platform::start("", "--enforce-limits").await;
    assert_eq!(
        platform.run_script("--user nobody", "echo $(id -u) $USER $(id -G) >/dev/stdout").await.ok(),
        "65534 nobody 65534\n"
    );
    assert_eq!(platform.run_script("--user 4321:99 --memory-mb 64", "echo $(id -u) $(id -G)").await.ok(), "4321 99\n");
    platform.run_script("--user nobody-at-all", "true").await.fails(125, "this machine has no user \"nobody-at-all\"");

    let mut db = shell(
        "db",
        1,
        "cat $TRIMTAB_FILES_DIR/a/b >$TRIMTAB_STICKY_DIR/copy && echo has $TRIMTAB_STICKY_DIR/copy; exec sleep 600",
    );
    db.actions[0]["run"]["user"] = json!(4321);
    platform.desire(db.sticky(true).file("a/b", "private")).await;
    let shown = platform.until_shown("logs db", "has /").await;
    let copy = shown.split_once("has ").unwrap().1.trim();
    assert_eq!(std::fs::read_to_string(copy).unwrap(), "private");
    assert_eq!(std::fs::metadata(copy).unwrap().permissions().mode() & 0o004, 0o004, "only its folder guards it");
    let prying = platform.run_script("--user 1234", &format!("cat {copy} {copy}/../../../../logs/db.0.log")).await;
    assert_eq!(prying.out.matches("Permission denied").count(), 2, "{prying:?}");

    let _strict = Cell::start(&format!(
        "cell --id cedar --server {} --stack strict --enforce-limits --deny-root",
        platform.daemon.url
    ))
    .await;
    platform.apply("{kind: Task, task_guid: rooted, stack: strict, actions: [run: {path: id}]}").await;
    platform.until_shown("describe rooted", "runs no plain process as root, so the action needs a user").await;
    for flags in ["--stack strict --user root", "--stack strict --user 4321:0"] {
        platform.run_script(flags, "true").await.fails(125, "runs no plain process as root");
    }
    platform.run_script("--stack strict --user nobody:disk", "true").await.fails(125, "none of the machine's groups");
    let status = platform.run_script("--stack strict --user nobody", "cat /proc/self/status").await.ok();
    assert!(status.contains("NoNewPrivs:\t1"), "{status}");
}
