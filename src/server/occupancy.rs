//! How many connections a daemon may hold, over all its listeners, and when their callers must take turns.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper::header::{CONNECTION, HeaderValue};
use hyper::{HeaderMap, Version};
use tokio::sync::watch;

use super::throttle::Throttle;

const CONNECTIONS_MAX: u64 = 50_000;
/// For the store, its connections to etcd, and whatever else the program opens.
const SPARE_FILES_MAX: u64 = 2048;

/// It reads the limit each time, since the program or an operator may raise that while we serve.
fn capacity() -> u64 {
    #[cfg(unix)]
    let files = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
    #[cfg(not(unix))]
    let files = u64::MAX;
    (files - (files / 4).min(SPARE_FILES_MAX)).min(CONNECTIONS_MAX)
}

#[derive(Default)]
struct Count {
    open: u64,
    warnings: Throttle,
}

#[derive(Default)]
pub(super) struct Occupancy {
    count: watch::Sender<Count>,
    is_crowded: AtomicBool,
}

/// Counts one connection until it is dropped.
pub(super) struct Place(Arc<Occupancy>);

impl Occupancy {
    pub(super) async fn until_vacant(&self) {
        // We hold the sender, so this cannot fail.
        let _ = self.count.subscribe().wait_for(|count| count.open < capacity()).await;
    }

    pub(super) fn enter(self: &Arc<Self>) -> Place {
        self.recount(1);
        Place(self.clone())
    }

    fn recount(&self, change: i64) {
        let capacity = capacity();
        self.count.send_modify(|count| {
            count.open = count.open.saturating_add_signed(change);
            let is_crowded = count.open > capacity - capacity / 8;
            self.is_crowded.store(is_crowded, Ordering::Relaxed);
            if is_crowded && count.warnings.admits() {
                let remedy = match capacity {
                    CONNECTIONS_MAX => "add a daemon",
                    _ => "raise the limit on open files",
                };
                tracing::warn!(
                    open = count.open,
                    capacity,
                    "connections are running out, so callers take turns; {remedy}"
                );
            }
        });
    }

    /// Makes a reply its connection's last while few places are left. Otherwise busy clients would keep theirs for
    /// ever, and one that waits to connect, such as a cell, would get no answer at all.
    pub(super) fn close_if_crowded(&self, version: Version, reply: &mut HeaderMap) {
        if version < Version::HTTP_2 && self.is_crowded.load(Ordering::Relaxed) {
            reply.insert(CONNECTION, HeaderValue::from_static("close"));
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.0.recount(-1);
    }
}
