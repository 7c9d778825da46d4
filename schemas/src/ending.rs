//! Why instances end, and what the store remembers of that.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Epoch, Instance, Timestamp, cut_reason, is_default, named_enum, setters, whole_millis};

named_enum! {
    /// What ended an instance.
    EndCause {
        /// The store or its cell's operator asked for it.
        Stopped = "stopped",
        /// A task exited with 0, or a game server that had been ready did so or shut down.
        Finished = "finished",
        /// A game server finished within seconds of its start, and had no match.
        FinishedEarly = "finished_early",
        /// It exited unasked, or something other than its cell killed it.
        Crashed = "crashed",
        /// A game server missed its pings, or an instance failed its liveness checks.
        Unhealthy = "unhealthy",
        /// It was not ready in time.
        NotReady = "not_ready",
        /// Its program, folder or port could not be had on that cell.
        StartFailed = "start_failed",
        /// Its cell could start nothing, for lack of disk, files, memory or processes.
        CellFault = "cell_fault",
        /// Its shim, container engine, machine or cell went away.
        Lost = "lost",
        /// It needed more memory than its limit, and was killed.
        OutOfMemory = "out_of_memory",
        /// An attempt at a task took longer than its time-out.
        TimedOut = "timed_out",
    }
}

impl EndCause {
    /// Whether something went wrong, so that the instance's index is tried again.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Stopped | Self::Finished)
    }
}

/// Why an instance ends, and once its process has gone, how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Ending {
    /// What ended it.
    pub cause: EndCause,
    /// The same in words; at most 1,024 bytes are kept.
    pub reason: String,
    /// The status with which its process exited.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exit_status: Option<u8>,
    /// The signal that killed its process.
    #[serde(default, skip_serializing_if = "is_default")]
    pub signal: Option<u8>,
    /// How long its cell had been running it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ran_ms: Option<u64>,
}

impl Ending {
    /// An ending with no word of the process.
    pub fn new(cause: EndCause, reason: impl AsRef<str>) -> Self {
        Self { cause, reason: cut_reason(reason.as_ref()).to_owned(), exit_status: None, signal: None, ran_ms: None }
    }

    setters! {
        /// Sets the exit status.
        exit_status: u8 => Some(exit_status);
        /// Sets the signal.
        signal: u8 => Some(signal);
    }

    /// Sets how long it ran.
    #[must_use]
    pub fn ran(mut self, time: Duration) -> Self {
        self.ran_ms = Some(whole_millis(time));
        self
    }

    /// The exit status or the signal, in words.
    #[doc(hidden)]
    pub fn exit(&self) -> Option<String> {
        let killed = self.signal.map(|signal| format!("was killed by signal {signal}"));
        killed.or(self.exit_status.map(|status| format!("exited with status {status}")))
    }

    /// This cause and reason, with what `later` knows of the process.
    #[doc(hidden)]
    #[must_use]
    pub fn completed_by(self, later: &Self) -> Self {
        let (exit_status, signal) = (later.exit_status.or(self.exit_status), later.signal.or(self.signal));
        Self { exit_status, signal, ran_ms: self.ran_ms.or(later.ran_ms), ..self }
    }
}

/// The reason, with the exit status or signal unless the reason has that.
impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.exit().filter(|exit| !self.reason.contains(exit)) {
            Some(exit) => write!(f, "{}, and {exit}", self.reason),
            None => f.write_str(&self.reason),
        }
    }
}

/// The end of one placed instance. A process keeps its last ten failures and its last ten other ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct InstanceEnd {
    /// The instance.
    pub instance: Instance,
    /// Its process's domain.
    pub domain: String,
    /// When the store learned of it, in Unix nanoseconds.
    pub at: Timestamp,
    /// Why and how it ended.
    pub ending: Ending,
    /// After a failed start, a fingerprint of the definition. Placement avoids the cell for that definition alone.
    #[serde(default, skip_serializing_if = "is_default")]
    pub definition: Option<Epoch>,
}

impl InstanceEnd {
    #[doc(hidden)]
    pub fn new(instance: Instance, domain: &str, at: Timestamp, ending: Ending) -> Self {
        Self { instance, domain: domain.to_owned(), at, ending, definition: None }
    }
}

/// What an index remembers of its failures, for its next attempt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Retry {
    /// A fingerprint of the definition that failed. Another definition ends the back-off.
    pub definition: Epoch,
    /// The cell on which the last instance failed within seconds. Placement prefers any other.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_cell: Option<String>,
    /// How many recent failures were not counted as crashes.
    #[serde(skip_serializing_if = "is_default")]
    pub excused: u32,
}
