//! Desired LRPs: what should run.

use std::collections::BTreeSet;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::check::{Checks, NAME_BYTES_MAX, NESTING_MAX, Validate, nests_deeper_than};
use crate::input::Input;
use crate::{Error, ErrorCode, Tag, is_default, named_enum, setters};

/// The domain of a record that names none.
pub const DEFAULT_DOMAIN: &str = "default";

const ANNOTATION_BYTES_MAX: usize = 10 * 1024;
const ROUTES_BYTES_MAX: usize = 128 * 1024;
const RECORD_BYTES_MAX: usize = 1024 * 1024;
const PORTS_MAX: u64 = 1024;

/// A request for `instances` copies of a process, at indices 0 to `instances - 1`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DesiredLrp {
    /// Names the process: 1 to 128 ASCII letters, digits, `_` or `-`.
    pub process_guid: String,
    /// The group whose freshness lets convergence stop unwanted copies. It cannot change.
    #[serde(default = "default_domain")]
    pub domain: String,
    /// The kind of cell that the process needs.
    pub stack: String,
    /// What a cell does to run one copy. The store does not look inside.
    #[schemars(length(min = 1))]
    pub actions: Vec<Value>,
    /// How many copies should run.
    #[schemars(range(max = DesiredLrp::INSTANCES_MAX))]
    pub instances: u32,
    /// Memory for each copy.
    #[serde(default)]
    pub memory_mb: u64,
    /// Disk for each copy.
    #[serde(default)]
    pub disk_mb: u64,
    /// The ports that each copy listens on. A claim takes the host ports that are named, and picks the others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<PortMapping>,
    /// The named range to pick host ports from; `default` if unset.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub port_range: Option<String>,
    /// Text for the user's router, such as host names; at most 128 KiB in all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub routes: Vec<String>,
    /// How the copies' output is labelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<LogConfig>,
    /// Free text; at most 10 KiB.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub annotation: String,
    /// Replaces the default crash back-off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restart_policy: Option<RestartPolicy>,
    /// The stored version. The store sets it, whatever the caller sends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<Tag>,
}

fn default_domain() -> String {
    DEFAULT_DOMAIN.to_owned()
}

impl DesiredLrp {
    /// The most copies that one process may have.
    pub const INSTANCES_MAX: u32 = 10_000;

    /// One copy in the default domain. It needs at least one [`action`](Self::action) to be valid.
    pub fn new(process_guid: impl Into<String>, stack: impl Into<String>) -> Self {
        Self {
            process_guid: process_guid.into(),
            domain: default_domain(),
            stack: stack.into(),
            actions: Vec::new(),
            instances: 1,
            memory_mb: 0,
            disk_mb: 0,
            ports: Vec::new(),
            port_range: None,
            routes: Vec::new(),
            log: None,
            annotation: String::new(),
            restart_policy: None,
            tag: None,
        }
    }

    /// Adds an action.
    #[must_use]
    pub fn action(mut self, action: Value) -> Self {
        self.actions.push(action);
        self
    }

    setters! {
        /// Sets the domain.
        domain: impl Into<String> => domain.into();
        /// Sets how many copies should run.
        instances: u32 => instances;
        /// Sets the memory for each copy.
        memory_mb: u64 => memory_mb;
        /// Sets the disk for each copy.
        disk_mb: u64 => disk_mb;
        /// Sets the ports.
        ports: impl IntoIterator<Item = PortMapping> => ports.into_iter().collect();
        /// Sets the named range to pick host ports from.
        port_range: impl Into<String> => Some(port_range.into());
        /// Sets the routes.
        routes: impl IntoIterator<Item = impl Into<String>> => routes.into_iter().map(Into::into).collect();
        /// Sets how output is labelled.
        log: LogConfig => Some(log);
        /// Sets the annotation.
        annotation: impl Into<String> => annotation.into();
        /// Sets the crash back-off.
        restart_policy: RestartPolicy => Some(restart_policy);
    }

    /// Fails with `Conflict` unless this stored record has the fields of `expected`, and its tag if it has one.
    #[doc(hidden)]
    pub fn must_match(&self, expected: &Self) -> crate::Result<()> {
        if expected.tag.is_none_or(|tag| self.tag == Some(tag)) && self.same_fields(expected) {
            return Ok(());
        }
        Err(Error::new(
            ErrorCode::Conflict,
            format!("the desired LRP {} has changed; read it again", self.process_guid),
        ))
    }

    /// Fails with `Conflict` if `new` would move this stored record to another domain.
    #[doc(hidden)]
    pub fn must_keep_domain(&self, new: &Self) -> crate::Result<()> {
        if self.domain == new.domain {
            return Ok(());
        }
        let cause =
            format!("{} is in domain {}, not {}; remove it to move it", self.process_guid, self.domain, new.domain);
        Err(Error::new(ErrorCode::Conflict, cause))
    }

    /// Whether the two are equal in all but their tags.
    pub fn same_fields(&self, other: &Self) -> bool {
        if self.tag == other.tag { self == other } else { *self == Self { tag: self.tag, ..other.clone() } }
    }
}

impl Validate for DesiredLrp {
    fn check(&self, checks: &mut Checks) {
        checks
            .id("process_guid", &self.process_guid)
            .dotted_id("domain", &self.domain)
            .name("stack", &self.stack)
            .require(!self.actions.is_empty(), "actions", "must hold at least one action")
            .range("instances", self.instances, 0..=Self::INSTANCES_MAX.into())
            .include(self.ports.as_slice())
            .optional_id("port_range", &self.port_range)
            .bytes("routes", self.routes.iter().map(String::len).sum(), ROUTES_BYTES_MAX)
            .bytes("annotation", self.annotation.len(), ANNOTATION_BYTES_MAX);
        let mut named = BTreeSet::new();
        for (position, port) in self.ports.iter().enumerate() {
            let first = port.host_port.is_none_or(|host_port| named.insert(host_port));
            checks.require(first, format_args!("ports[{position}].host_port"), "is an earlier entry's too");
        }
        if let Some(log) = &self.log {
            checks.nested("log", log);
        }
        if let Some(policy) = &self.restart_policy {
            checks.nested("restart_policy", policy);
        }
        // The record and its list of actions are the first two levels.
        if self.actions.iter().any(|action| nests_deeper_than(action, NESTING_MAX - 2)) {
            checks.fail("actions", format!("make the record nest more than {NESTING_MAX} levels deep"));
        } else if let bytes = serde_json::to_vec(self).map_or(0, |encoded| encoded.len())
            && bytes > RECORD_BYTES_MAX
        {
            checks.fail("actions", format!("make the record {bytes} bytes long; the limit is {RECORD_BYTES_MAX}"));
        }
    }
}

/// Validates the two sides of a compare-and-swap.
pub fn validate_change(before: Option<&DesiredLrp>, after: Option<&DesiredLrp>) -> crate::Result<()> {
    let mut checks = Checks::default();
    match (before, after) {
        (None, None) => &mut checks,
        (Some(before), None) => checks.id("process_guid", &before.process_guid),
        (None, Some(after)) => checks.include(after),
        (Some(before), Some(after)) => checks
            .include(after)
            .require(before.process_guid == after.process_guid, "process_guid", "must be the same on both sides")
            .require(before.domain == after.domain, "domain", "must be the same on both sides"),
    }
    .finish()
}

impl Input for DesiredLrp {
    fn stand_in() -> Self {
        Self::new("x", "x").action(Value::Null)
    }
}

/// A port inside a copy, and the port on its host that leads there.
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

/// When a crashed copy is tried again. The first wait is 30 seconds, and each further crash doubles it.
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
    /// The crash count at which the copy stays crashed.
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
        /// Sets the crash count at which the copy stays crashed.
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn bad_fields(lrp: &DesiredLrp) -> Vec<String> {
        lrp.validate().err().iter().flat_map(|error| error.fields()).map(|bad| bad.field.clone()).collect()
    }

    #[test]
    fn each_limit_admits_its_bound_and_refuses_one_more() {
        let nested = |levels: usize| (0..levels).fold(json!(1), |inner, _| json!([inner]));
        let sized = |extra: usize| {
            DesiredLrp::stand_in()
                .instances(10_000 + extra as u32)
                .annotation("a".repeat(10 * 1024 + extra))
                .routes(["r".repeat(64 * 1024), "r".repeat(64 * 1024 + extra)])
                .ports([PortMapping::new(1).host_port(1 - extra as u16)])
                .restart_policy(RestartPolicy::default().longest_wait(Duration::from_millis(30_000 - extra as u64)))
                .action(nested(30 + extra))
        };
        assert_eq!(bad_fields(&sized(0)), [""; 0]);
        assert_eq!(
            bad_fields(&sized(1)),
            ["instances", "ports[0].host_port", "routes", "annotation", "restart_policy.longest_wait_ms", "actions"]
        );
        assert_eq!(bad_fields(&DesiredLrp::stand_in().action(json!("a".repeat(1024 * 1024)))), ["actions"]);
    }
}
