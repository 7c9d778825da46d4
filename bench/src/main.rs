//! Measures Trimtab beside plain etcd-client, on one etcd, in one run.
//!
//! Arguments pick rows by a part of their names. `docs/performance.md` describes the method.

mod fan_out;
mod load;
mod ours;
mod peer;
#[allow(dead_code, reason = "shared with the tests, which use all of it")]
#[path = "../../tests/support/etcd/process.rs"]
mod process;
mod report;

use load::{Sample, closed_loop};
use ours::Ours;
use peer::Peer;
use process::{Process, free_port};
use report::Row;

/// A benchmark stops at its first error.
type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The two sides take turns this often, and each figure is the median.
const ROUNDS: usize = 5;
const SUBSCRIBERS: usize = 1_000;
const FAN_OUT_WRITERS: usize = 8;

#[derive(Clone, Copy)]
enum Work {
    Write,
    Read,
    FanOut,
}

/// Each row's name, work, callers, and the ratio that we aim for.
const ROWS: [(&str, Work, usize, Option<f64>); 5] = [
    ("guarded writes, 256 callers", Work::Write, 256, Some(2.0)),
    ("guarded writes, 1 caller", Work::Write, 1, None),
    ("linearizable reads, 64 callers", Work::Read, 64, Some(6.0)),
    ("linearizable reads, 1 caller", Work::Read, 1, None),
    ("events to 1,000 subscribers", Work::FanOut, FAN_OUT_WRITERS, Some(10.0)),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let mut rows = Vec::new();
    report::print_heading();
    for (name, work, callers, target) in ROWS {
        if wanted.is_empty() || wanted.iter().any(|part| name.contains(part)) {
            let (ours, peer) = measure(work, callers).await?;
            let unit = if matches!(work, Work::FanOut) { "events/s" } else { "calls/s" };
            let row = Row::new(name, unit, target, &ours, &peer);
            row.print();
            rows.push(row);
        }
    }
    report::save(&rows)
}

/// Every round of a row, for us and for the peer, on a fresh etcd with default flags.
async fn measure(work: Work, callers: usize) -> Result<(Vec<Sample>, Vec<Sample>)> {
    let (url, peer_url) = (format!("http://127.0.0.1:{}", free_port()), format!("http://127.0.0.1:{}", free_port()));
    let _etcd = Process::start(&[
        format!("--listen-client-urls={url}"),
        format!("--advertise-client-urls={url}"),
        format!("--listen-peer-urls={peer_url}"),
    ]);
    let ours = Ours::new(&url, callers).await?;
    let peer = Peer::new(&url, callers, ours.value_bytes(&url).await?).await?;

    let (mut our_samples, mut peer_samples) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let (our_sample, peer_sample) = match work {
            Work::Write => (closed_loop(ours.writers()).await?, closed_loop(peer.writers().await?).await?),
            Work::Read => (closed_loop(ours.readers()).await?, closed_loop(peer.readers()).await?),
            Work::FanOut => (
                fan_out::measure(ours.subscribers(SUBSCRIBERS).await?, ours.writers()).await?,
                fan_out::measure(peer.subscribers(SUBSCRIBERS).await?, peer.writers().await?).await?,
            ),
        };
        our_samples.push(our_sample);
        peer_samples.push(peer_sample);
    }
    ours.store.shutdown().await;
    Ok((our_samples, peer_samples))
}
