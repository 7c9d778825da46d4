//! Logs through daemons.

use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use trimtab::{Client, ErrorCode, LogLine, LogQuery, LogStream, StreamExt, json};

use crate::support::cell::{Cell, Platform, shell};
use crate::support::daemon::{Daemon, text};
use crate::support::game::fleet;
use crate::support::http::{open, send_with};
use crate::support::{PATIENCE, code, eventually, until};

/// The next line that a process wrote, or a warning.
async fn next_line(lines: &mut LogStream) -> LogLine {
    loop {
        let line = timeout(PATIENCE, lines.next()).await.expect("no line came").expect("the log ended").unwrap();
        if !line.text.starts_with("[trimtab]") {
            return line;
        }
    }
}

fn own_lines(output: &str) -> Vec<&str> {
    output.lines().filter(|line| !line.contains("[trimtab]")).collect()
}

#[tokio::test]
async fn any_daemon_has_every_cells_lines_in_order_and_etcd_has_none() {
    let platform = Platform::start("", "").await;
    // No cell has been told of this one.
    let second = platform.second_daemon().await;
    platform.desire(shell("web", 2, r"echo z$((6*7)) $TRIMTAB_CELL_ID; printf 'b \377\n'; exec sleep 600")).await;
    let records = platform.running("web", 2).await;
    let [zero, one] = [0, 1].map(|index| records[index].cell_id.clone().unwrap());
    let whole = async |count: usize| {
        let read = async || Some(second.cli("logs web").await.ok()).filter(|out| own_lines(out).len() == count);
        eventually("the lines are there", read).await
    };
    assert_eq!(
        own_lines(&whole(4).await),
        [&format!("0 | z42 {zero}"), "0 | b \u{fffd}", &format!("1 | z42 {one}"), "1 | b \u{fffd}"]
    );
    assert_eq!(second.cli("logs web 1 --tail 1").await.ok(), "b \u{fffd}\n");
    second.cli("logs nothing").await.fails(3, "a process, task or instance named nothing");

    second.cli(&format!("drain {zero}")).await.ok();
    whole(6).await;
    assert_eq!(
        own_lines(&second.cli("logs web 0").await.ok()),
        [&format!("z42 {zero}"), "b \u{fffd}", &format!("z42 {one}"), "b \u{fffd}"]
    );
    let first = records[0].instance_guid.as_ref().unwrap();
    assert_eq!(own_lines(&second.cli(&format!("logs {first}")).await.ok()).len(), 2);
    let answer = open(&second, &format!("GET /v1/logs/web?index=0&instance={first}&tail=2"), &[], String::new()).await;
    let line: LogLine =
        serde_json::from_slice(answer.bytes().await.unwrap().split(|byte| *byte == b'\n').next().unwrap()).unwrap();
    assert_eq!((line.instance.as_ref(), &line.cell_id, line.time.is_some()), (Some(first), &zero, true));

    platform.desire(fleet("arena", 1, "exec sleep 600")).await;
    let game = platform.games("arena", 1).await.remove(0);
    assert!(second.cli(&format!("logs eu/{}", game.name)).await.ok().contains(&format!("sdk {}", game.name)));
    assert!(platform.site.dump().await.iter().all(|(_, value)| !String::from_utf8_lossy(&value.bytes).contains("z42")));
}

#[tokio::test]
async fn following_loses_and_repeats_nothing_when_a_cell_or_the_daemon_restarts() {
    let mut platform = Platform::start("", "--ttl 60s").await;
    platform.desire(shell("count", 1, "i=0; while sleep 0.01; do echo $((i+=1)); done")).await;
    let record = platform.running("count", 1).await.remove(0);
    let (mut lines, mut expected) =
        (platform.daemon.client.read_logs("count", &LogQuery::all().follow(true)).await.unwrap(), 1_u32..);
    let mut read_on = async |platform: &Platform| {
        let written: u32 = eventually("a line", async || {
            own_lines(&platform.logs("count").await).last()?.rsplit(' ').next()?.parse().ok()
        })
        .await;
        for number in expected.by_ref() {
            let mut line = next_line(&mut lines).await;
            while line.warning {
                line = next_line(&mut lines).await;
            }
            assert_eq!(line.text, number.to_string());
            if number > written + 5 {
                break;
            }
        }
    };
    read_on(&platform).await;
    platform.cell_of(&record).end("KILL").await;
    platform.cell_of(&record).restart().await;
    read_on(&platform).await;
    platform.daemon.end("KILL").await;
    platform.restart_daemon().await;
    read_on(&platform).await;
}

#[tokio::test]
async fn following_takes_in_new_cells_and_an_absent_one_is_named() {
    let mut platform = Platform::start("", "--ttl 2s").await;
    platform.desire(shell("web", 0, "echo on $TRIMTAB_CELL_ID; exec sleep 600")).await;
    let mut follower = platform.daemon.command("logs web -f").stderr(Stdio::null()).spawn().unwrap();
    let (mut lines, mut seen) = (BufReader::new(follower.stdout.take().unwrap()).lines(), String::new());
    for count in 1..=2 {
        platform.daemon.cli(&format!("scale web {count}")).await.ok();
        while seen.matches("| on ").count() < count {
            seen += &timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap();
        }
    }
    platform.cells[1].end("KILL").await;
    until("birch is absent", async || !platform.daemon.client.get_cell("birch").await.unwrap().present).await;
    platform.running("web", 2).await;
    let partial = platform.daemon.cli("logs web").await;
    assert!(
        partial.err.contains("the cell birch is absent, so its lines are missing") && partial.ok().contains("on ash")
    );
}

#[tokio::test]
async fn a_reader_that_reads_nothing_stalls_nobody() {
    let platform = Platform::start("", "").await;
    platform
        .desire(shell(
            "loud",
            1,
            "echo first; sleep 1; yes $(printf %01000d 0) | head -n 60000; echo done; exec sleep 600",
        ))
        .await;
    platform.running("loud", 1).await;
    let mut stalled = Vec::new();
    for _ in 0..2 {
        stalled.push(open(&platform.daemon, "GET /v1/logs/loud?follow=true", &[], String::new()).await);
    }
    platform.until_shown("logs loud --tail 1", "done").await;
    assert_eq!(platform.run_script("", "echo still here").await.ok(), "still here\n");
}

#[tokio::test]
async fn only_some_roles_read_logs_and_a_cell_supplies_only_its_own() {
    let folder = TempDir::new().unwrap();
    let roles = ["admin", "deploy", "logs", "read", "allocator", "router", "cell:birch"];
    std::fs::write(
        folder.path().join("tokens"),
        roles.map(|role| format!("{role} for-{role}\n")).concat() + "cell:ash secret",
    )
    .unwrap();
    let daemon =
        Daemon::start(&["--data-dir", text(folder.path()), "--token-file", text(&folder.path().join("tokens"))]).await;
    let cell = Cell::start(&format!("cell --id ash --server {}", daemon.url)).await;
    let client = |role: &str| Client::new([&daemon.url]).unwrap().token(&format!("for-{role}")).unwrap();
    client("deploy").desire_lrp(&shell("web", 1, "echo real; exec sleep 600")).await.unwrap();
    for role in roles {
        match client(role).read_logs("web", &LogQuery::all().follow(true)).await {
            Ok(mut lines) => assert!(next_line(&mut lines).await.text == "real" && roles[..3].contains(&role)),
            Err(error) => assert!(error.code() == ErrorCode::Forbidden && !roles[..3].contains(&role)),
        }
    }
    assert_eq!(
        [code(client("logs").get_desired_lrp("web").await), code(client("deploy").export().await)],
        [ErrorCode::Forbidden; 2]
    );

    // Another cell can learn the name of a feed, and can still put nothing into it.
    cell.signal("STOP");
    let mut requests = client("cell:birch")
        .watch(trimtab::WatchOptions::new().kinds([trimtab::EventKind::LogRequested]))
        .await
        .unwrap();
    let mut lines = client("logs").read_logs("web", &LogQuery::all()).await.unwrap();
    let feed = json!(crate::support::take(&mut requests, 1).await[0])["request"]["feed"].take();
    let forged = json!({"number": 1, "lines": [{"text": "forged", "cell_id": "ash"}], "caught_up": true});
    for (cell_id, status) in [("ash", 403), ("birch", 404)] {
        let line = format!("POST /v1/log-feeds/{cell_id}/{}", feed.as_str().unwrap());
        assert_eq!(
            send_with(&daemon, &line, &[("authorization", "Bearer for-cell:birch")], &forged).await.status,
            status
        );
    }
    cell.signal("CONT");
    assert_eq!(next_line(&mut lines).await.text, "real");
}
