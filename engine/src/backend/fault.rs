//! How a backend call fails, and how the failures that pass are retried.

use std::fmt;
use std::time::Duration;

use tokio::time::Instant;
use trimtab_schemas::{Error, ErrorCode};

use crate::backoff::Backoff;

/// Why a backend call failed. A write was not applied unless the variant says that it may have been.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The request was not sent, or was turned away before it ran. Trying again may help.
    Unreachable(String),
    /// No answer came. A write may have been applied, or may be yet.
    Interrupted(String),
    /// Trying again will not help until someone changes the set-up.
    Rejected(String),
    /// History before this revision is gone; 0 if the backend did not say where.
    Compacted(u64),
    /// The database is full. The write that filled it may have been applied.
    NoSpace,
    /// A lease that the call named has ended.
    LeaseGone,
    /// The request or its reply is over a size limit.
    TooLarge(String),
}

impl Fault {
    /// Whether the same call may work in a moment.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Interrupted(_))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreachable(cause) | Self::Interrupted(cause) | Self::Rejected(cause) => f.write_str(cause),
            Self::Compacted(_) => f.write_str("that history is gone; list again"),
            Self::NoSpace => f.write_str(
                "the database is full; remove records or free disk space, and on etcd then compact, defragment \
                 and disarm the alarm",
            ),
            Self::LeaseGone => f.write_str("the lease ended before the write"),
            Self::TooLarge(cause) => write!(f, "over the backend's size limit: {cause}"),
        }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let code = match fault {
            Fault::Compacted(_) => ErrorCode::Compacted,
            Fault::NoSpace => ErrorCode::NoSpace,
            Fault::TooLarge(_) => return Self::invalid("body", format!("is {fault}")),
            _ => ErrorCode::Unavailable,
        };
        Self::new(code, fault.to_string())
    }
}

/// Repeats a call that is safe to repeat while its faults are transient, starting no attempt after `timeout`.
pub(crate) async fn retry<T, F: Future<Output = Result<T, Fault>>>(
    timeout: Duration,
    mut call: impl FnMut() -> F,
) -> Result<T, Fault> {
    let started = Instant::now();
    let mut backoff = Backoff::default();
    loop {
        match call().await {
            Err(fault) if fault.is_transient() && started.elapsed() < timeout => backoff.pause().await,
            result => return result,
        }
    }
}
