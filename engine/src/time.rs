//! Time-outs on real time, for work that callers wait for.
//!
//! A caller's runtime may have its clock paused, as tests do. Its timers would then all fire at once, because the
//! store works on another thread and the runtime looks idle. So these use none of that runtime's timers.

use std::time::{Duration, Instant};

use futures_timer::Delay;
use futures_util::FutureExt;
use futures_util::future::Shared;
use parking_lot::Mutex;

use crate::simulation;

/// Calls that begin within this time of each other share a timer, and so may run over by as much.
const SHARING_MAX: Duration = Duration::from_millis(50);

/// One length of time-out, for any number of calls.
pub struct Timeout {
    length: Duration,
    /// The newest timer, and until when it may be shared.
    newest: Mutex<Option<(Instant, Shared<Delay>)>>,
}

impl Timeout {
    pub const fn new(length: Duration) -> Self {
        Self { length, newest: Mutex::new(None) }
    }

    /// Gives none if `work` outlasts the time.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            done = work => Some(done),
            () = self.elapse() => None,
        }
    }

    async fn elapse(&self) {
        if simulation::is_running() { Box::pin(tokio::time::sleep(self.length)).await } else { self.timer().await }
    }

    fn timer(&self) -> Shared<Delay> {
        let (now, mut newest) = (Instant::now(), self.newest.lock());
        newest.take_if(|(until, _)| *until <= now);
        let sharing = SHARING_MAX.min(self.length / 32);
        newest.get_or_insert_with(|| (now + sharing, Delay::new(self.length + sharing).shared())).1.clone()
    }
}
