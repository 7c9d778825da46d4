//! The time that rules see.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use trimtab_schemas::Timestamp;

/// Tells the time for records and back-offs. Leases, time-outs and the daemon's timer always run on real time.
pub trait Clock: Send + Sync + 'static {
    /// The time now.
    fn now(&self) -> Timestamp;
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        SystemTime::now().into()
    }
}

/// A clock for tests, which moves only when told. Clones share one time.
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<AtomicU64>);

impl ManualClock {
    /// A clock stopped at `start`.
    pub fn new(start: impl Into<Timestamp>) -> Self {
        Self(Arc::new(AtomicU64::new(start.into().unix_nanos())))
    }

    /// Moves the time forward.
    pub fn advance(&self, by: Duration) {
        let later = |nanos: u64| Timestamp::from_unix_nanos(nanos).plus(by).unix_nanos();
        self.0.update(Ordering::SeqCst, Ordering::SeqCst, later);
    }
}

impl Clock for ManualClock {
    fn now(&self) -> Timestamp {
        Timestamp::from_unix_nanos(self.0.load(Ordering::SeqCst))
    }
}
