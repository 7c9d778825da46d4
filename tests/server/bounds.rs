//! Ordinary use that must not take a daemon's memory, or its time.

use std::io::Write;
use std::process::Stdio;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use trimtab::{Query, Timestamp, WatchOptions};
use trimtab_schemas::backup::Writer;
use trimtab_schemas::stored::Key;

use super::overload::{capped, capped_daemon};
use crate::support::daemon::{Daemon, run, text, trimtab};
use crate::support::http::{open, send};
use crate::support::{PATIENCE, next_item, process, until};

/// 100 KB of text, and 9 MB as a tree of values.
fn small_objects(turn: usize) -> Value {
    json!([turn, vec![json!({"": 0}); 14_000]])
}

#[tokio::test]
async fn documents_and_their_history_take_little_more_than_their_text() {
    let folder = TempDir::new().unwrap();
    let daemon = capped_daemon(&["--data-dir", text(folder.path())]).await;
    let start = daemon.client.revision().await.unwrap();
    // Each of the three would pass the cap if it were kept decoded.
    for turn in 0..24 {
        for name in ["edited".to_owned(), format!("kept-{turn}")] {
            let document =
                json!({"apiVersion": "v1", "kind": "Big", "metadata": {"name": name}, "spec": small_objects(turn)});
            daemon.client.put_object(&document).await.unwrap();
        }
    }
    for turn in 0..12 {
        daemon.client.desire_lrp(&process("web", 0).action(small_objects(turn))).await.unwrap();
    }
    assert_eq!(
        send(&daemon, "GET /v1/desired-lrps/web/versions", "").await.body["items"].as_array().unwrap().len(),
        10
    );
    assert_eq!(open(&daemon, "GET /v1/objects", &[], String::new()).await.bytes().await.unwrap().len() / 100_000, 24);
    daemon.client.converge().await.unwrap();
    let mut history = daemon.client.watch(WatchOptions::new().after(start).name("edited")).await.unwrap();
    for turn in 0..3 {
        assert_eq!(json!(next_item(&mut history).await.unwrap().unwrap())["after"]["document"]["spec"][0], turn);
    }
    assert_small(&daemon);
}

#[track_caller]
fn assert_small(daemon: &Daemon) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", daemon.pid())).unwrap();
    let peak_kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()).unwrap();
    assert!(peak_kib.parse::<u32>().unwrap() < 300 * 1024, "{peak_kib} KiB");
}

#[tokio::test]
async fn streams_and_listings_that_wait_for_their_clients_keep_no_document_decoded() {
    let folder = TempDir::new().unwrap();
    let daemon = capped_daemon(&["--data-dir", text(folder.path())]).await;
    for name in ["a", "b"] {
        let document = json!({"apiVersion": "v1", "kind": "Big", "metadata": {"name": name}, "spec": small_objects(0)});
        daemon.client.put_object(&document).await.unwrap();
    }
    let read = async |line: &str, bytes: usize| {
        let (mut reply, mut count) = (open(&daemon, line, &[], String::new()).await, 0);
        while count < bytes {
            count += reply.chunk().await.unwrap().unwrap().len();
        }
        reply
    };
    let _streams = join_all((0..40).map(|_| read("GET /v1/events?snapshot=true", 190_000))).await;
    join_all((0..30).map(|_| read("GET /v1/objects", 190_000))).await;
    assert_small(&daemon);
}

#[tokio::test]
async fn a_listing_that_is_sent_in_pieces_is_the_same_as_its_pages() {
    let daemon = Daemon::local().await;
    for (guid, domain, instances) in [("a", "eu", 1_500), ("b", "us", 3), ("c", "eu", 1_500)] {
        daemon.client.desire_lrp(&process(guid, instances).domain(domain)).await.unwrap();
    }
    let list = async |query: Query| daemon.client.get_all_actual_lrps(&query).await.unwrap();
    let reply = open(&daemon, "GET /v1/actual-lrps", &[], String::new()).await;
    assert_eq!(reply.headers()["transfer-encoding"], "chunked");
    let all = list(Query::all()).await;
    assert_eq!((all.items.len(), &all.next), (3_003, &None));
    assert_eq!(list(Query::all().domain("us")).await.items, all.items[1_500..1_503]);
    assert_eq!(list(Query::all().domain("none")).await.items, []);
    assert_eq!(list(Query::all().domain("us").limit(3)).await.next, None);
    assert_eq!(daemon.client.instance_status("c").await.unwrap().items, all.items[1_503..]);
    for limit in [200, 1_501, 3_003] {
        let mut page = list(Query::all().limit(limit)).await;
        let mut pages = vec![page.items];
        while let Some(next) = page.next {
            page = list(Query::all().limit(limit).next(next)).await;
            pages.push(page.items);
        }
        assert!(pages.iter().map(Vec::as_slice).eq(all.items.chunks(limit as usize)), "{limit}");
    }
}

#[tokio::test]
async fn a_daemon_whose_log_nobody_reads_serves_and_counts_what_it_drops() {
    let (folder, (log, sink)) = (TempDir::new().unwrap(), std::io::pipe().unwrap());
    let flags = ["serve", "--listen=127.0.0.1:0", "--log-level=debug", "--data-dir", text(folder.path())];
    let mut daemon = Daemon::spawn(trimtab(&flags).stderr(Stdio::from(sink))).await;
    let (client, url) = (reqwest::Client::builder().no_proxy().build().unwrap(), format!("{}/healthz", daemon.url));
    let fill_the_log = async || {
        for _ in 0..6_000 {
            assert_eq!(client.get(&url).timeout(PATIENCE).send().await.unwrap().status(), 200);
        }
    };
    fill_the_log().await;
    daemon.client.desire_lrp(&process("web", 1)).await.unwrap();
    until("it has counted them", async || {
        let metrics = open(&daemon, "GET /metrics", &[], String::new()).await.text().await.unwrap();
        metrics.lines().find_map(|line| line.strip_prefix("trimtab_log_lines_dropped_total ")).unwrap() != "0"
    })
    .await;

    let mut lines = BufReader::new(tokio::net::unix::pipe::Receiver::from_owned_fd(log.into()).unwrap()).lines();
    let notice = async { while !lines.next_line().await.unwrap().unwrap().contains("dropped some of the log") {} };
    tokio::time::timeout(PATIENCE, notice).await.unwrap();

    fill_the_log().await;
    assert!(daemon.end("TERM").await.success());
}

#[tokio::test]
async fn a_refusal_that_leaves_a_body_unread_says_that_its_connection_closes() {
    let daemon = Daemon::local().await;
    let unread = send(&daemon, "POST /v1/objects", "x".repeat(100_000)).await;
    assert_eq!((unread.status, &unread.headers["connection"]), (405, &"close".parse().unwrap()));
    let read = send(&daemon, "PUT /v1/desired-lrps/web", "x".repeat(100_000)).await;
    assert_eq!((read.status, read.headers.get("connection")), (400, None));
}

#[tokio::test]
async fn a_backup_may_be_larger_than_memory() {
    let (mut file, mut writer) = (tempfile::NamedTempFile::new().unwrap(), Writer::new(1, Timestamp::default()));
    let value = json!({"format": 1, "record": {"junk": "x".repeat(1_000_000)}}).to_string();
    for number in 0..110 {
        writer.add(&Key::parse(&format!("desired/p{number:03}")), value.as_bytes());
        file.write_all(&writer.take()).unwrap();
    }
    file.write_all(&writer.finish()).unwrap();
    let check = || capped(100, &["import", "--dry-run", text(file.path())]);
    assert!(run(&mut check(), "").await.ok().contains("110 records"));
    let refused = run(check().env("TMPDIR", "/absent"), "").await;
    assert!(refused.code != 0 && refused.err.contains("cannot keep the backup in /absent"), "{refused:?}");
}
