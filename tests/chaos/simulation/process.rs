//! A store with tasks of its own, which can all be paused or dropped at once.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use trimtab::{Clock, StoreBuilder, Timestamp};

use super::link::{Link, Weather};
use crate::api::{Api, Apis};

/// tokio's time, from a start that differs a little between processes.
pub struct SkewedClock {
    pub began: Instant,
    pub skew: Duration,
}

impl Clock for SkewedClock {
    fn now(&self) -> Timestamp {
        Timestamp::from_unix_nanos(1_800_000_000_000_000_000).plus(self.began.elapsed() + self.skew)
    }
}

pub struct Process {
    pub link: Arc<Link>,
    pub paused: watch::Sender<bool>,
    dead: CancellationToken,
}

impl Process {
    /// Takes its place among `apis` once its store has opened.
    pub fn start(apis: &Apis, number: usize, link: Arc<Link>, builder: StoreBuilder) -> Self {
        let process = Self { link: link.clone(), paused: watch::Sender::new(false), dead: CancellationToken::new() };
        let (apis, dead, mut tasks) = (apis.clone(), process.dead.clone(), LocalSet::new());
        apis.borrow_mut()[number] = Api::Absent;
        tasks.spawn_local(async move {
            loop {
                match builder.clone().open_backend(link.clone()).await {
                    Ok(store) => return apis.borrow_mut()[number] = Api::Embedded(store, dead),
                    Err(_) => sleep(Duration::from_millis(100)).await,
                }
            }
        });
        let (mut paused, dead) = (process.paused.subscribe(), process.dead.clone());
        spawn_local(async move {
            loop {
                let is_paused = *paused.borrow_and_update();
                tokio::select! {
                    biased;
                    () = dead.cancelled() => return,
                    _ = paused.changed() => {}
                    () = &mut tasks, if !is_paused => return,
                }
            }
        });
        process
    }

    pub fn kill(&self) {
        self.link.weather.send_replace(Weather::Down);
        self.dead.cancel();
    }
}
