//! The command line, against a real daemon.

use serde_json::json;
use tempfile::TempDir;
use trimtab::{CellRegistration, DesiredLrp, Instance, RunReport};

use crate::support::daemon::{Daemon, run, trimtab};
use crate::support::etcd::process::free_port;
use crate::support::{seconds, until};

const EXAMPLE: &str = include_str!("../../examples/web.yaml");

async fn with_the_example() -> Daemon {
    let daemon = Daemon::local().await;
    assert_eq!(
        daemon.cli("apply -f examples/web.yaml").await.ok(),
        "DesiredLrp  web      created\nDomain      default  created\n"
    );
    daemon.client.heartbeat_cell(&CellRegistration::new("ash", "linux").ttl(seconds(600))).await.unwrap();
    daemon
}

async fn start(daemon: &Daemon, index: u32) {
    let instance = Instance::new("web", index, format!("k{index}"), "ash");
    daemon.client.report_actual_lrp_as_running(&instance, &RunReport::new("10.0.0.7")).await.unwrap();
}

fn words(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn apply_diff_get_and_delete_agree() {
    let daemon = with_the_example().await;
    assert_eq!(daemon.cli("diff -f examples/web.yaml").await.ok(), "");
    let bigger = EXAMPLE.replace("instances: 3", "instances: 4");
    let diff = daemon.cli_with("diff -f -", &bigger).await;
    assert!(diff.code == 1 && diff.out.contains("-instances: 3\n+instances: 4\n"), "{diff:?}");
    assert_eq!(
        daemon.cli_with("apply -f - -o json", &bigger).await.json(),
        json!([{"kind": "DesiredLrp", "name": "web", "effect": "changed"}, {"kind": "Domain", "name": "default", "effect": "unchanged"}])
    );

    start(&daemon, 0).await;
    assert_eq!(
        daemon.cli("get").await.ok(),
        "PROCESS  DOMAIN   STACK  RUNNING  MEMORY_MB  DISK_MB  VERSION  OUTDATED  UPDATE\nweb      default  linux  1/4      128        0        1        0         -\n"
    );
    assert_eq!(daemon.cli("get actual web --state running -o json").await.json()["items"][0]["instance_guid"], "k0");
    assert_eq!(words(daemon.cli("get cells").await.ok().lines().nth(1).unwrap()), "ash present linux - - 0 0 0 - -");
    assert!(daemon.cli("describe cell ash").await.ok().contains("k0"));

    assert_eq!(
        words(&daemon.cli("delete -f examples/web.yaml").await.ok()),
        "Domain default deleted DesiredLrp web deleted"
    );
    assert_eq!(words(&daemon.cli("delete web").await.ok()), "DesiredLrp web absent");
    assert_eq!(words(daemon.cli("get stop-requests").await.ok().lines().nth(1).unwrap()), "web 0 k0 ash");
    assert_eq!(words(&daemon.cli("delete cell ash").await.ok()), "Cell ash deleted");
}

#[tokio::test]
async fn what_get_prints_applies_unchanged_and_cannot_steer_a_terminal() {
    let daemon = Daemon::local().await;
    let hostile = "\u{1b}[2J\u{9b}31m\u{7f}\r\nline\ttab \u{202e}gnp.exe \u{2028}: # ' \" \\u0041 ";
    let tricky = json!(["no", "007", "1.10", "1e3", "null", "~", "", " x", "0x1f", "2001-01-01", "<<", 1.5, -3, null, {"<<": 1}, "a\u{202e}b"]);
    let lrp = DesiredLrp::new("123", hostile).annotation(hostile).routes([hostile]).action(json!({hostile: tricky}));
    daemon.client.desire_lrp(&lrp).await.unwrap();
    daemon.client.fail_placement("123", 0, hostile).await.unwrap();

    for line in [
        "get",
        "describe 123",
        "watch --after 1 --count 3",
        "get desired 123 -o json",
        "get desired -o yaml",
        "get desired 123 -o yaml",
    ] {
        let out = daemon.cli(line).await.ok();
        assert!(
            !out.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}') && !out.contains("\nline"),
            "{out:?}"
        );
        if line.contains("-o") {
            assert_eq!(words(&daemon.cli_with("apply -f -", &out).await.ok()), "DesiredLrp 123 unchanged", "{out}");
        }
    }
}

#[tokio::test]
async fn nothing_is_applied_unless_every_file_is_good() {
    let daemon = with_the_example().await;
    let revision = daemon.client.status().await.unwrap().revision;
    let folder = TempDir::new().unwrap();
    let bad =
        EXAMPLE.replace("instances: 3", "instances: three").replace(": web", ": api").replace(": default", ": eu");
    std::fs::write(folder.path().join("bad.yaml"), bad).unwrap();
    let apply = async |line: &str, input: &str| run(daemon.command(line).current_dir(folder.path()), input).await;

    let new = EXAMPLE.replace(": web", ": new");
    apply("apply -f - -f bad.yaml", &new).await.fails(2, "error: bad.yaml:5: instances: must be a whole number");
    apply("apply -f - -f missing.yaml", &new).await.fails(2, "missing.yaml: cannot be read");
    let moved =
        format!("{new}---\n{{kind: DesiredLrp, process_guid: web, domain: us, stack: s, instances: 1, actions: [x]}}");
    let line = moved.lines().count();
    apply("apply -f -", &moved).await.fails(4, &format!("<stdin>:{line}: web is in domain default, not us"));
    assert_eq!(daemon.client.status().await.unwrap().revision, revision);
}

#[tokio::test]
async fn scale_stop_converge_and_describe_explain_themselves() {
    let daemon = with_the_example().await;
    start(&daemon, 0).await;
    assert_eq!(daemon.cli("scale web 4").await.ok(), "DesiredLrp  web  scaled to 4\n");
    daemon.client.fail_placement("web", 1, "no room").await.unwrap();
    assert_eq!(words(&daemon.cli("stop web 0 3").await.ok()), "ActualLrp web/0 retired ActualLrp web/3 retired");

    let described = daemon.cli("describe web").await.ok();
    let notes = "Notes:\n  0: waiting for ash to stop it\n  1: cannot be placed: no room\n  2: waiting for a scheduler to claim it\n";
    assert!(described.ends_with(notes) && described.contains("4 wanted, 0 running"), "{described}");

    assert!(words(&daemon.cli("converge --dry-run").await.ok()).starts_with("Would change: 1 created"));
    assert_eq!(daemon.cli("converge -o json").await.json()["rules"]["created"], 1);
    let status = words(&daemon.cli("status").await.ok());
    assert!(
        status.contains("1 running, 0 claimed, 3 unclaimed") && status.contains("Warning: no process is converging"),
        "{status}"
    );
}

#[tokio::test]
async fn watch_prints_events_and_wait_follows_them() {
    let daemon = with_the_example().await;
    let table = daemon.cli("watch web --after 1 --count 2").await.ok();
    assert_eq!(words(&table), "EVENT SUBJECT DETAIL desired_created web instances: 3 actual_created web/0 unclaimed");
    assert_eq!(
        daemon
            .cli("watch --snapshot --kinds cell_appeared --count 3 -o json")
            .await
            .ok()
            .lines()
            .map(|line| { serde_json::from_str::<serde_json::Value>(line).unwrap()["kind"].to_string() })
            .collect::<String>(),
        r#""reset""cell_appeared""synced""#
    );

    let gave_up = daemon.cli("wait web --timeout 0").await;
    assert!(gave_up.err.contains("2: waiting for a scheduler"), "{gave_up:?}");
    gave_up.fails(1, "it has 0 of 3 instances running");

    let cells = async {
        until("wait is listening", async || daemon.client.status().await.unwrap().subscribers > 0).await;
        for index in 0..3 {
            start(&daemon, index).await;
        }
    };
    assert_eq!(tokio::join!(daemon.cli("wait web"), cells).0.ok(), "web is running\n");
    daemon.cli("delete web").await.ok();
    daemon.cli("wait web --for gone --timeout 0").await.fails(1, "it still has 3 instances");
    assert_eq!(daemon.cli("wait other --for gone").await.ok(), "other is gone\n");
}

#[tokio::test]
async fn exit_codes_tell_failures_apart() {
    let daemon = with_the_example().await;
    for (line, code, says) in [
        ("frobnicate", 2, "unrecognized subcommand"),
        ("scale web 10001", 2, "instances: must be 0 to 10000"),
        ("describe a/b", 2, "put the kind before \"a/b\""),
        ("get domains --state running", 2, "state: is not a filter"),
        ("--server ftp://127.0.0.1:1 status", 2, "server: "),
        ("delete cell", 2, "cell is a kind, so give a name too"),
        (&format!("--server {}/v1 diff -f examples/web.yaml", daemon.url), 2, "is no route"),
        ("get desired ghost", 3, "the process ghost does not exist"),
        ("describe ghost", 3, "the process ghost does not exist"),
        ("scale ghost 1", 3, "does not exist"),
        ("stop web 0 9", 3, "web/9 does not exist"),
    ] {
        daemon.cli(line).await.fails(code, says);
    }
    assert_eq!(daemon.client.instance_status("web").await.unwrap().items.len(), 3);

    let nobody = format!("127.0.0.1:{}", free_port());
    run(&mut trimtab(&["scale", "web", "1", "--server", &nobody]), "").await.fails(5, "cannot connect");
    run(trimtab(&["status"]).env("TRIMTAB_SERVER", format!("{nobody}, {},", daemon.url)), "").await.ok();

    daemon.signal("STOP");
    daemon.cli("wait web --timeout 1s").await.fails(5, "answered in time");
}
