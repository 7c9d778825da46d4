//! The pauses between attempts at anything.

use std::time::Duration;

/// Pauses that double up to a limit. Each is cut by up to half at random, so that processes do not retry in step.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    next: Duration,
    longest: Duration,
}

/// From 10 ms to half a second, which suits a backend that is about to answer again.
impl Default for Backoff {
    fn default() -> Self {
        Self::new(Duration::from_millis(10), Duration::from_millis(500))
    }
}

impl Backoff {
    pub const fn new(first: Duration, longest: Duration) -> Self {
        Self { next: first, longest }
    }

    /// The length of the next pause.
    pub fn step(&mut self) -> Duration {
        let pause = self.next;
        self.next = self.longest.min(pause.saturating_mul(2));
        pause.mul_f64(0.5 + fastrand::f64() / 2.0)
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.step()).await;
    }
}
