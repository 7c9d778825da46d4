//! The parts of a desired LRP that say how its instances are placed and run.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checks, NAME_BYTES_MAX, TTL_MS_MAX, Validate};
use crate::game_server::default_namespace;
use crate::{
    Counter, GameServer, HealthCheck, Labels, PortMapping, PortPolicy, Protocol, ServerPort, ServerSpec, ValueList,
    is_default, named_enum, setters, whole_millis,
};

named_enum! {
    /// How the planner chooses among the cells that have room.
    #[derive(Default)]
    Strategy {
        /// The zone, and then the cell, with the fewest instances of this process. The default.
        #[default]
        Spread = "spread",
        /// The cell that runs the most already.
        Pack = "pack",
    }
}

named_enum! {
    /// Who owns a process's count, if the user does not.
    ScaledBy {
        /// The fleet's buffer, or its `autoscale` policy.
        Buffer = "buffer",
        /// An object that names the process.
        Object = "object",
        /// A rollout with steps that names the process.
        Rollout = "rollout",
    }
}

/// What a cell waits for before it reports an instance as running.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Readiness {
    /// The container port to try. The default is the first.
    #[serde(skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    /// A path that must answer a GET with a status from 200 to 399. Without it, accepting a connection is enough.
    #[serde(skip_serializing_if = "is_default")]
    pub http_path: Option<String>,
    /// After this long the instance counts as crashed; 60 seconds by default.
    pub timeout_ms: u64,
}

impl Default for Readiness {
    fn default() -> Self {
        Self { port: None, http_path: None, timeout_ms: 60_000 }
    }
}

impl Readiness {
    /// The first port must accept a connection.
    pub fn tcp() -> Self {
        Self::default()
    }

    /// The first port must answer a GET of this path.
    pub fn http(path: impl Into<String>) -> Self {
        Self { http_path: Some(path.into()), ..Self::default() }
    }

    setters! {
        /// Sets the container port to try.
        port: u16 => Some(port);
    }

    /// Sets how long the instance may take.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout_ms = whole_millis(timeout);
        self
    }

    /// The one of `ports` that is tried.
    pub fn port_among<'p>(&self, ports: &'p [PortMapping]) -> Option<&'p PortMapping> {
        probed_port(self.port, ports)
    }
}

fn probed_port(wanted: Option<u16>, ports: &[PortMapping]) -> Option<&PortMapping> {
    ports.iter().find(|port| wanted.is_none_or(|wanted| wanted == port.container_port))
}

fn check_probe(http_path: Option<&str>, timeout_ms: u64, checks: &mut Checks) {
    let path = http_path.unwrap_or("/");
    let is_path = path.starts_with('/') && path.bytes().all(|byte| byte.is_ascii_graphic());
    checks.require(is_path, "http_path", "must start with /, and hold only printable ASCII with no spaces");
    checks.bytes("http_path", path.len(), NAME_BYTES_MAX).range("timeout_ms", timeout_ms, 1..=TTL_MS_MAX);
}

impl Validate for Readiness {
    fn check(&self, checks: &mut Checks) {
        check_probe(self.http_path.as_deref(), self.timeout_ms, checks);
    }
}

/// What a cell keeps checking once an instance runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, expecting = "an object such as {http_path: /healthz}")]
#[non_exhaustive]
pub struct Liveness {
    /// The container port to try. The default is the first.
    #[serde(skip_serializing_if = "is_default")]
    pub port: Option<u16>,
    /// A path that must answer a GET with a status from 200 to 399. Without it, accepting a connection is enough.
    #[serde(skip_serializing_if = "is_default")]
    pub http_path: Option<String>,
    /// The time between two checks; 5 seconds by default.
    pub period_ms: u64,
    /// How long one check waits for its answer; 2 seconds by default.
    pub timeout_ms: u64,
    /// How many checks in a row must fail; 3 by default.
    pub failure_threshold: u32,
}

impl Default for Liveness {
    fn default() -> Self {
        Self { port: None, http_path: None, period_ms: 5_000, timeout_ms: 2_000, failure_threshold: 3 }
    }
}

impl Liveness {
    /// The first port must answer a GET of this path.
    pub fn http(path: impl Into<String>) -> Self {
        Self { http_path: Some(path.into()), ..Self::default() }
    }

    setters! {
        /// Sets the container port to try.
        port: u16 => Some(port);
        /// Sets how many checks in a row must fail.
        failure_threshold: u32 => failure_threshold;
    }

    /// Sets the time between two checks.
    #[must_use]
    pub fn period(mut self, period: Duration) -> Self {
        self.period_ms = whole_millis(period);
        self
    }

    /// Sets how long one check waits for its answer.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout_ms = whole_millis(timeout);
        self
    }

    /// The longest that an instance can hang before its cell ends it.
    #[doc(hidden)]
    pub fn detection_time(&self) -> Duration {
        let between = self.period_ms.max(self.timeout_ms).saturating_mul(self.failure_threshold.into());
        Duration::from_millis(between.saturating_add(self.timeout_ms))
    }

    #[doc(hidden)]
    pub fn port_among<'p>(&self, ports: &'p [PortMapping]) -> Option<&'p PortMapping> {
        probed_port(self.port, ports)
    }
}

impl Validate for Liveness {
    fn check(&self, checks: &mut Checks) {
        check_probe(self.http_path.as_deref(), self.timeout_ms, checks);
        checks.range("period_ms", self.period_ms, 100..=TTL_MS_MAX);
        checks.range("failure_threshold", self.failure_threshold, 1..=1_000);
    }
}

/// Makes a process a gang: no instance is placed until there is room for `min_member` of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Gang {
    /// How many instances must be placed together.
    #[schemars(range(min = 1))]
    pub min_member: u32,
    /// How long it waits for room; 5 minutes by default. 0 means for ever.
    #[serde(default = "crate::unit::default_timeout_ms")]
    pub timeout_ms: u64,
    /// Whether it gives up its room and queues again once it has been below its minimum for `timeout_ms`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requeue: bool,
}

impl Gang {
    /// A gang that waits up to `timeout` for room. Zero means for ever.
    pub fn new(min_member: u32, timeout: Duration) -> Self {
        Self { min_member, timeout_ms: whole_millis(timeout), requeue: false }
    }

    setters! {
        /// Sets whether it gives up its room and queues again when it stays below its minimum.
        requeue: bool => requeue;
    }
}

/// What players' clients are told of one of a fleet's ports.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PortName {
    /// Its name.
    pub name: String,
    /// What it carries; UDP by default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: Option<Protocol>,
    /// `Passthrough` makes the container port the same number as the host port, and `Static` needs a `host_port`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub policy: Option<PortPolicy>,
}

impl PortName {
    /// Names a port.
    pub fn new(name: impl Into<String>, protocol: Protocol) -> Self {
        Self { name: name.into(), protocol: Some(protocol), policy: None }
    }

    setters! {
        /// Sets the policy.
        policy: PortPolicy => Some(policy);
    }
}

/// Makes a process a fleet: each instance is one game server, made from this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ServerTemplate {
    /// The servers' namespace.
    pub namespace: String,
    /// Their labels. `fleet` is the process's guid, unless it is given here.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    /// Their annotations.
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: Labels,
    /// Names the process's ports, in order. The first is `default` unless it is named here.
    #[serde(skip_serializing_if = "is_default")]
    pub ports: Vec<PortName>,
    /// The conditions that must be `True` before a server is allocated.
    #[serde(skip_serializing_if = "is_default")]
    pub readiness_gates: Vec<String>,
    /// The conditions that must be `True` before a running server is stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub deletable_gates: Vec<String>,
    /// How often a server must ping its cell.
    #[serde(skip_serializing_if = "is_default")]
    pub health: HealthCheck,
    /// The counters that each server starts with.
    #[serde(skip_serializing_if = "is_default")]
    pub counters: BTreeMap<String, Counter>,
    /// The lists that each server starts with.
    #[serde(skip_serializing_if = "is_default")]
    pub lists: BTreeMap<String, ValueList>,
    /// Matches can still be joined while an update or a lower count waits for them to end.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_open: bool,
    /// For a fleet of one: no server is started while a process of this name has had one.
    #[serde(skip_serializing_if = "is_default")]
    pub once: bool,
}

impl Default for ServerTemplate {
    fn default() -> Self {
        Self::new(default_namespace())
    }
}

impl ServerTemplate {
    /// Plain servers in a namespace.
    pub fn new(namespace: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            labels: Labels::new(),
            annotations: Labels::new(),
            ports: Vec::new(),
            readiness_gates: Vec::new(),
            deletable_gates: Vec::new(),
            health: HealthCheck::default(),
            counters: BTreeMap::new(),
            lists: BTreeMap::new(),
            keep_open: false,
            once: false,
        }
    }

    setters! {
        /// Sets the labels.
        labels: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)> => labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        /// Names the ports.
        ports: impl IntoIterator<Item = PortName> => ports.into_iter().collect();
        /// Sets the readiness gates.
        readiness_gates: impl IntoIterator<Item = impl Into<String>> => readiness_gates.into_iter().map(Into::into).collect();
        /// Sets the deletable gates.
        deletable_gates: impl IntoIterator<Item = impl Into<String>> => deletable_gates.into_iter().map(Into::into).collect();
        /// Sets how often a server must ping.
        health: HealthCheck => health;
        /// Sets the counters.
        counters: impl IntoIterator<Item = (impl Into<String>, Counter)> => counters.into_iter().map(|(name, counter)| (name.into(), counter)).collect();
        /// Sets the lists.
        lists: impl IntoIterator<Item = (impl Into<String>, ValueList)> => lists.into_iter().map(|(name, list)| (name.into(), list)).collect();
        /// Sets whether matches can be joined while they are waited for.
        keep_open: bool => keep_open;
        /// Sets whether servers go unreplaced.
        once: bool => once;
    }

    /// One of a fleet's servers, as if a user had written it.
    #[doc(hidden)]
    pub fn server(&self, fleet: &str, name: &str, ports: &[PortMapping]) -> GameServer {
        let entry = |(position, port): (usize, &PortMapping)| {
            let named = self.ports.get(position);
            let name = named.map_or(if position == 0 { "default" } else { "" }, |named| &named.name);
            let policy = named.and_then(|named| named.policy).unwrap_or(PortPolicy::Dynamic);
            let mut entry = ServerPort::new(name, policy).container_port(port.container_port);
            entry.host_port = port.host_port.filter(|_| policy == PortPolicy::Static);
            entry.protocol = named.and_then(|named| named.protocol);
            entry
        };
        let mut spec = ServerSpec::new().ports(ports.iter().enumerate().map(entry)).health(self.health);
        spec = spec.readiness_gates(&self.readiness_gates).deletable_gates(&self.deletable_gates);
        (spec.counters, spec.lists, spec.keep_open) = (self.counters.clone(), self.lists.clone(), self.keep_open);
        let mut server = GameServer::new(&self.namespace, name).label("fleet", fleet).spec(spec);
        server.labels.extend(self.labels.clone());
        server.annotations.clone_from(&self.annotations);
        server
    }

    pub(crate) fn check_with(&self, ports: &[PortMapping], checks: &mut Checks) {
        checks.require(self.ports.len() <= ports.len(), "game_server.ports", "names more ports than the process has");
        for (position, port) in self.ports.iter().enumerate() {
            let has_host_port = !matches!(port.policy, Some(PortPolicy::LoadBalancer | PortPolicy::None));
            let field = format_args!("game_server.ports[{position}].policy");
            checks.require(has_host_port, field, "must be Dynamic, Passthrough or Static");
        }
        for bad in self.server("x", "x", ports).validate().err().iter().flat_map(|error| error.fields()) {
            checks.fail(format_args!("game_server.{}", bad.field.trim_start_matches("spec.")), &bad.cause);
        }
    }
}
