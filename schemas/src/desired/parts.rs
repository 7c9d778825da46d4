//! The small parts of a desired LRP, and what writing a record did.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checks, NAME_BYTES_MAX, Validate};
use crate::{is_default, named_enum, setters};

const PORTS_MAX: u64 = 1024;

/// A port inside an instance, and the port on its host that leads there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(expecting = "an object such as {container_port: 8080}")]
#[non_exhaustive]
pub struct PortMapping {
    /// The port that the process listens on.
    #[schemars(range(min = 1))]
    pub container_port: u16,
    /// The port that others connect to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub host_port: Option<u16>,
}

impl PortMapping {
    /// A port with no host port.
    pub fn new(container_port: u16) -> Self {
        Self { container_port, host_port: None }
    }

    setters! {
        /// Sets the host port.
        host_port: u16 => Some(host_port);
    }
}

impl Validate for PortMapping {
    fn check(&self, checks: &mut Checks) {
        checks.range("container_port", self.container_port, 1..=65_535);
        checks.range("host_port", self.host_port.unwrap_or(1), 1..=65_535);
    }
}

/// A record's `ports` field.
impl Validate for [PortMapping] {
    fn check(&self, checks: &mut Checks) {
        if self.len() as u64 > PORTS_MAX {
            checks.fail("ports", format!("must hold at most {PORTS_MAX} ports, not {}", self.len()));
        }
        checks.each("ports", self);
    }
}

/// The labels on a process's output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LogConfig {
    /// Names the log stream.
    #[serde(default, skip_serializing_if = "is_default")]
    pub guid: String,
    /// Names the source within that stream.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source_name: String,
}

impl LogConfig {
    /// Labels output with a stream and a source.
    pub fn new(guid: impl Into<String>, source_name: impl Into<String>) -> Self {
        Self { guid: guid.into(), source_name: source_name.into() }
    }
}

impl Validate for LogConfig {
    fn check(&self, checks: &mut Checks) {
        checks.bytes("guid", self.guid.len(), NAME_BYTES_MAX);
        checks.bytes("source_name", self.source_name.len(), NAME_BYTES_MAX);
    }
}

/// When a crashed instance is tried again. The first wait is 30 seconds, and each further crash doubles it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct RestartPolicy {
    /// The first crash count that waits. Earlier crashes restart at once.
    #[schemars(range(min = 1))]
    pub wait_from_count: u32,
    /// The longest wait.
    #[schemars(range(min = 30_000))]
    pub longest_wait_ms: u64,
    /// The crash count at which the instance stays crashed.
    #[schemars(range(min = 1))]
    pub give_up_count: u32,
}

impl Default for RestartPolicy {
    fn default() -> Self {
        Self { wait_from_count: 3, longest_wait_ms: 16 * 60 * 1000, give_up_count: 200 }
    }
}

impl RestartPolicy {
    setters! {
        /// Sets the first crash count that waits.
        wait_from_count: u32 => wait_from_count;
        /// Sets the crash count at which the instance stays crashed.
        give_up_count: u32 => give_up_count;
    }

    /// Sets the longest wait.
    #[must_use]
    pub fn longest_wait(mut self, wait: Duration) -> Self {
        self.longest_wait_ms = u64::try_from(wait.as_millis()).unwrap_or(u64::MAX);
        self
    }
}

impl Validate for RestartPolicy {
    fn check(&self, checks: &mut Checks) {
        checks
            .require(self.wait_from_count >= 1, "wait_from_count", "must be at least 1")
            .require(self.longest_wait_ms >= 30_000, "longest_wait_ms", "must be at least 30000")
            .require(self.give_up_count >= 1, "give_up_count", "must be at least 1");
    }
}

named_enum! {
    /// What a write did to a record.
    Effect {
        /// There was no such record before.
        Created = "created",
        /// The record was different before.
        Changed = "changed",
        /// The record was already so, and nothing was written.
        Unchanged = "unchanged",
    }
}

/// A record as stored, and what storing it did.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Applied<T> {
    /// The stored record, with its tag.
    pub record: T,
    /// What the write did.
    pub effect: Effect,
}

impl<T> Applied<T> {
    #[doc(hidden)]
    pub fn new(record: T, effect: Effect) -> Self {
        Self { record, effect }
    }
}
