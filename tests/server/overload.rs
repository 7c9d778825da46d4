//! More work than a daemon takes, and input that is built to be costly.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::process::Command;
use trimtab::{CellRegistration, ErrorCode, Query};

use crate::support::daemon::{Daemon, run};
use crate::support::etcd::{SHARED, fresh_prefix};
use crate::support::http::{open, send};
use crate::support::table::limit_files;
use crate::support::world::Site;
use crate::support::{PATIENCE, code, process, seconds, until};

/// The built binary, which dies if it takes more memory or processor time than this.
pub fn capped(memory_mb: u32, arguments: &[&str]) -> Command {
    let mut command = Command::new("sh");
    // A daemon raises its own limit on open files.
    let script = format!(r#"ulimit -d {}; ulimit -t 120; ulimit -Sn 200; exec "$@""#, memory_mb * 1024);
    command.args(["-c", &script, "sh", env!("CARGO_BIN_EXE_trimtab")]).args(arguments);
    // The cap is on address space, of which the allocator would reserve far more than it uses.
    command.env("MIMALLOC_ARENA_RESERVE", "32MiB");
    command.kill_on_drop(true).stdout(std::process::Stdio::piped());
    command
}

pub async fn capped_daemon(flags: &[&str]) -> Daemon {
    let flags = [&["serve", "--listen=127.0.0.1:0", "--log-level=error"], flags].concat();
    // Each core has a thread or two, and each thread a stack and a heap.
    let cores = std::thread::available_parallelism().unwrap().get() as u32;
    Daemon::spawn(&mut capped(400 + 16 * cores, &flags)).await
}

/// Sends the start of a request on a connection that has next to no room for the reply.
async fn begin(daemon: &Daemon, request: &[u8]) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(4096).unwrap();
    let mut stream = socket.connect(daemon.url.trim_start_matches("http://").parse().unwrap()).await.unwrap();
    stream.write_all(request).await.unwrap();
    stream
}

async fn status_of(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).await.unwrap();
    String::from_utf8_lossy(&start[9..]).into_owned()
}

#[tokio::test]
async fn a_flood_is_refused_cleanly_while_heartbeats_reads_and_leadership_get_through() {
    let prefix = fresh_prefix();
    let daemon = capped_daemon(&["--etcd", &SHARED.urls[0], "--prefix", &prefix, "--max-requests=4"]).await;
    let site = Site::under(&SHARED, &prefix);
    until("it leads", async || daemon.client.status().await.unwrap().is_leader).await;
    let term = site.keys("leader/").await;

    let write = async |caller: usize| {
        let mut stored = Vec::new();
        for guid in (0..10).map(|turn| format!("p{caller}-{turn}")) {
            let reply =
                open(&daemon, &format!("PUT /v1/desired-lrps/{guid}"), &[], json!(process(&guid, 5)).to_string()).await;
            match reply.status().as_u16() {
                201 => stored.push(guid),
                status => assert_eq!((status, reply.headers()["retry-after"].as_bytes()), (429, &b"1"[..])),
            }
        }
        stored
    };
    let beat = async |cell: usize| {
        for _ in 0..10 {
            daemon.client.heartbeat_cell(&CellRegistration::new(format!("c{cell}"), "other")).await.unwrap();
            assert_eq!(send(&daemon, "GET /healthz", json!(null)).await.status, 200);
        }
    };
    let read = async {
        for _ in 0..10 {
            assert_eq!(code(daemon.client.get_desired_lrp("absent").await), ErrorCode::NotFound);
        }
    };
    let (stored, ..) = tokio::join!(join_all((0..40).map(write)), join_all((0..10).map(beat)), read);

    let stored = BTreeSet::from_iter(stored.concat());
    let listed = daemon.client.get_all_desired_lrps(&Query::all()).await.unwrap().items;
    assert_eq!(BTreeSet::from_iter(listed.into_iter().map(|lrp| lrp.process_guid)), stored);
    assert!((4..400).contains(&stored.len()), "{} were stored", stored.len());
    assert_eq!(site.keys("leader/").await, term);
}

#[tokio::test]
async fn bodies_that_never_end_are_held_in_bounded_memory() {
    let folder = TempDir::new().unwrap();
    let daemon = capped_daemon(&["--data-dir", folder.path().to_str().unwrap()]).await;
    let request = format!(
        "PUT /v1/desired-lrps/web HTTP/1.1\r\nHost: localhost\r\nContent-Length: 2000001\r\n\r\n{}",
        " ".repeat(2_000_000)
    );
    let mut unfinished = Vec::new();
    for _ in 0..300 {
        unfinished.push(begin(&daemon, request.as_bytes()).await);
    }
    daemon.client.heartbeat_cell(&CellRegistration::new("ash", "linux").ttl(seconds(60))).await.unwrap();
    daemon.client.desire_lrp(&process("small", 1)).await.unwrap();

    let mut statuses = BTreeSet::new();
    for stream in unfinished.iter_mut().rev() {
        stream.write_all(b" ").await.unwrap();
        statuses.insert(status_of(stream).await);
    }
    // On a slow machine the oldest may have timed out.
    assert!(
        statuses.contains("429") && statuses.iter().all(|status| ["400", "408", "429"].contains(&&**status)),
        "{statuses:?}"
    );
    daemon.client.desire_lrp(&process("large", 0).action(json!("x".repeat(900_000)))).await.unwrap();
}

#[tokio::test]
async fn replies_that_nobody_reads_are_held_in_bounded_memory() {
    let folder = TempDir::new().unwrap();
    let daemon = capped_daemon(&["--data-dir", folder.path().to_str().unwrap()]).await;
    for number in 0..10 {
        daemon
            .client
            .desire_lrp(&process(&format!("p{number}"), 0).action(json!("x".repeat(1_000_000))))
            .await
            .unwrap();
    }
    let ask = async |_| {
        let mut stream = begin(&daemon, b"GET /v1/desired-lrps HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
        (status_of(&mut stream).await, stream)
    };
    let unread = join_all((0..40).map(ask)).await;
    assert_eq!(BTreeSet::from_iter(unread.iter().map(|(status, _)| status.as_str())), ["200", "429"].into());
    daemon.client.status().await.unwrap();
    drop(unread);
    let listed =
        async || daemon.client.get_all_desired_lrps(&Query::all()).await.is_ok_and(|all| all.items.len() == 10);
    until("their memory is freed", listed).await;
}

#[tokio::test]
async fn a_head_of_the_event_stream_keeps_no_subscriber() {
    let daemon = Daemon::local().await;
    let reply = open(&daemon, "HEAD /v1/events", &[], String::new()).await;
    assert_eq!((reply.status().as_u16(), reply.headers()["content-type"].as_bytes()), (200, &b"text/event-stream"[..]));
    until("it has left", async || daemon.client.status().await.unwrap().subscribers == 0).await;
}

#[tokio::test]
async fn costly_bodies_are_refused_within_the_caps() {
    let folder = TempDir::new().unwrap();
    let daemon = capped_daemon(&["--data-dir", folder.path().to_str().unwrap()]).await;
    let actions = |text: String| format!(r#"{{"stack": "linux", "instances": 1, "actions": [{text}]}}"#);
    for (body, status) in [
        ("[".repeat(2_000_000), 400),
        (r#"{"a":"#.repeat(400_000), 400),
        (actions(format!("{}{}", "[".repeat(900_000), "]".repeat(900_000))), 400),
        (actions(vec!["[]"; 600_000].join(",")), 400),
        (actions("9".repeat(2_000_000)), 400),
        (format!("{{{}}}", Vec::from_iter((0..150_000).map(|number| format!(r#""f{number}":0"#))).join(",")), 400),
    ] {
        let reply = open(&daemon, "PUT /v1/desired-lrps/web", &[], body.clone()).await;
        assert_eq!(reply.status(), status, "{}", &body[..80]);
        assert!(reply.bytes().await.unwrap().len() < 64 * 1024, "{}", &body[..80]);
    }
    assert_eq!(daemon.client.status().await.unwrap().desired_lrps, 0);
}

#[tokio::test]
async fn aliases_and_values_in_a_row_are_refused_within_the_caps() {
    let aliases = |anchor: &str, count: usize| format!("[{}]", vec![format!("*{anchor}"); count].join(","));
    let nested = |levels: usize| {
        let rest =
            (1..levels).map(|level| format!("a{level}: &a{level} {}\n", aliases(&format!("a{}", level - 1), 10)));
        "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n".to_owned() + &rest.collect::<String>()
    };
    let long = "x".repeat(1_000_000);
    let merges =
        (1..40).map(|level| format!("m{level}: &m{level} {{<<: {}}}\n", aliases(&format!("m{}", level - 1), 4)));
    for bomb in [
        nested(12),
        format!("a: &a {long}\nb: {}", aliases("a", 20_000)),
        format!("a: &a {{? {long} : 1}}\nb: {}", aliases("a", 20_000)),
        vec![nested(5); 2_000].join("---\n"),
        "m0: &m0 {a: 1}\n".to_owned() + &merges.collect::<String>(),
        "[".repeat(4_000_000),
        "1 ".repeat(8_000_000),
        "{}".repeat(8_000_000),
    ] {
        // Nothing listens there, and nothing may be sent.
        let ran = run(&mut capped(600, &["apply", "-f", "-", "--server", "127.0.0.1:1"]), &bomb).await;
        assert!(ran.err.contains("limit") && ran.code == 2, "{}: {ran:?}", &bomb[..30]);
    }
}

#[tokio::test]
async fn a_connection_that_a_pool_opened_early_still_serves() {
    let daemon = Daemon::local().await;
    let mut stream = begin(&daemon, b"").await;
    tokio::time::sleep(seconds(7)).await;
    stream.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
    assert_eq!(status_of(&mut stream).await, "200");
}

#[tokio::test]
async fn more_callers_than_a_daemon_has_files_for_take_turns() {
    let folder = TempDir::new().unwrap();
    let (log, data) = (folder.path().join("log"), folder.path().join("data"));
    let daemon = Daemon::logging_to(&log, &["--data-dir", data.to_str().unwrap()]).await;
    limit_files(daemon.pid(), 320);
    // Each keeps its connection unless it is told that it may not.
    let call = async |_| {
        let mut stream = begin(&daemon, b"HEAD /v1/desired-lrps/absent HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
        assert_eq!(status_of(&mut stream).await, "404");
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(stream.read_u8().await.unwrap());
        }
        (!String::from_utf8(head).unwrap().contains("connection: close")).then_some(stream)
    };
    let callers = tokio::time::timeout(PATIENCE, join_all((0..400).map(call))).await.expect("some got no answer");
    assert!(callers.iter().flatten().count() <= 210);
    daemon.client.heartbeat_cell(&CellRegistration::new("ash", "linux")).await.unwrap();
    until("it warns", async || std::fs::read_to_string(&log).unwrap().contains("raise the limit on open files")).await;

    drop(callers);
    until("connections are kept again", async || call(0).await.is_some()).await;
}
