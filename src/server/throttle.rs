//! Keeps a lasting trouble from filling the log.

use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Throttle {
    logged_at: Option<Instant>,
}

impl Throttle {
    /// Whether to log the trouble now. If so, the next interval begins.
    pub(super) fn admits(&mut self) -> bool {
        let is_due = self.logged_at.is_none_or(|then| then.elapsed() > INTERVAL);
        if is_due {
            self.logged_at = Some(Instant::now());
        }
        is_due
    }
}
