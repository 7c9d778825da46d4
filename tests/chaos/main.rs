//! The guarantees under faults. Work is recorded while faults are injected, and its history is judged afterwards.
//!
//! These are the short forms. `make chaos` runs the same tests for longer, as docs/guarantees.md describes.

/// Ends a checker with this evidence unless the condition holds.
macro_rules! require {
    ($condition:expr, $($evidence:tt)+) => {
        if !$condition {
            return Err(format!($($evidence)+));
        }
    };
}

mod api;
mod cells;
mod checks;
mod cluster;
#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../support/daemon.rs"]
mod daemon;
mod disk;
#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../support/docker.rs"]
mod docker;
#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../support/etcd/mod.rs"]
mod etcd;
mod history;
mod ledger;
mod replay;
mod run;
mod seeds;
mod simulation;
#[path = "../support/disk.rs"]
mod small_disk;
#[allow(dead_code, reason = "the other test binary uses the rest")]
#[path = "../support/table.rs"]
mod table;
mod tally;
mod work;

use std::fmt::Debug;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Only a broken run waits this long. Nothing is asserted about speed.
const PATIENCE: Duration = Duration::from_secs(120);

/// Repeats a call until it works.
async fn insist<T, E: Debug>(what: &str, mut call: impl AsyncFnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match call().await {
            Ok(done) => return done,
            Err(error) => assert!(started.elapsed() < PATIENCE, "{what} never worked: {error:?}"),
        }
        sleep(Duration::from_millis(50)).await;
    }
}

/// The number in `TRIMTAB_CHAOS_<name>`.
fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(format!("TRIMTAB_CHAOS_{name}")).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("TRIMTAB_CHAOS_{name} must be a number, not {text}")))
}
