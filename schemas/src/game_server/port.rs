//! A game server's ports.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::{Checks, ID_BYTES_MAX, Validate};
use crate::ports::check_ends;
use crate::{is_default, named_enum, setters};

/// The first Dynamic entry is a single port. See [`GameServer::port_type`](super::GameServer::port_type).
pub const PORT_TYPE: &str = "Port";
/// The first Dynamic entry is a range, which needs one unbroken block.
pub const PORT_RANGE_TYPE: &str = "PortRange";

const ENTRIES_MAX: usize = 64;
const HOST_PORTS_MAX: usize = 4096;

named_enum! {
    /// What a port carries. A held number is held for every protocol.
    Protocol {
        /// The default.
        Udp = "UDP",
        /// TCP.
        Tcp = "TCP",
        /// Both, on one number.
        TcpUdp = "TCPUDP",
    }
}

named_enum! {
    /// Who picks the host port.
    PortPolicy {
        /// The caller names it.
        Static = "Static",
        /// The store picks it.
        Dynamic = "Dynamic",
        /// The store picks it, and the container port is the same number.
        Passthrough = "Passthrough",
        /// It is picked outside, and takes nothing from the cell. The default.
        LoadBalancer = "LoadBalancer",
        /// There is none.
        None = "None",
    }
}

/// Adjacent ports, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PortSpan {
    /// The lowest port.
    pub min: u16,
    /// The highest port.
    pub max: u16,
}

impl From<RangeInclusive<u16>> for PortSpan {
    fn from(ports: RangeInclusive<u16>) -> Self {
        Self { min: *ports.start(), max: *ports.end() }
    }
}

impl Validate for PortSpan {
    fn check(&self, checks: &mut Checks) {
        check_ends(checks, self.min, self.max);
    }
}

/// One port of a game server, or one block of adjacent ports.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct ServerPort {
    /// Tells players' clients which port is which.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// What it carries.
    #[serde(skip_serializing_if = "is_default")]
    pub protocol: Option<Protocol>,
    /// Who picks the host port.
    #[serde(skip_serializing_if = "is_default")]
    pub policy: Option<PortPolicy>,
    /// The port that the process listens on.
    #[serde(skip_serializing_if = "is_default")]
    pub container_port: Option<u16>,
    /// A block of them, instead.
    #[serde(skip_serializing_if = "is_default")]
    pub container_port_range: Option<PortSpan>,
    /// The port that players connect to.
    #[serde(skip_serializing_if = "is_default")]
    pub host_port: Option<u16>,
    /// A block of them, instead.
    #[serde(skip_serializing_if = "is_default")]
    pub host_port_range: Option<PortSpan>,
    /// The named range to pick from; `default` if unset.
    #[serde(skip_serializing_if = "is_default")]
    pub range: Option<String>,
}

fn side(port: Option<u16>, span: Option<PortSpan>) -> Option<RangeInclusive<u16>> {
    port.map(|port| port..=port).or(span.map(|span| span.min..=span.max))
}

impl ServerPort {
    /// An entry with no ports yet.
    pub fn new(name: impl Into<String>, policy: PortPolicy) -> Self {
        Self { name: name.into(), policy: Some(policy), ..Self::default() }
    }

    setters! {
        /// Sets the protocol.
        protocol: Protocol => Some(protocol);
        /// Sets the port that the process listens on.
        container_port: u16 => Some(container_port);
        /// Sets a block of ports that the process listens on.
        container_port_range: RangeInclusive<u16> => Some(container_port_range.into());
        /// Sets the host port.
        host_port: u16 => Some(host_port);
        /// Sets a block of host ports.
        host_port_range: RangeInclusive<u16> => Some(host_port_range.into());
        /// Sets the named range to pick from.
        range: impl Into<String> => Some(range.into());
    }

    /// The container port or ports.
    pub fn container_ports(&self) -> Option<RangeInclusive<u16>> {
        side(self.container_port, self.container_port_range)
    }

    /// The host port or ports.
    pub fn host_ports(&self) -> Option<RangeInclusive<u16>> {
        side(self.host_port, self.host_port_range)
    }

    /// The host port that leads to one of this entry's container ports.
    pub fn host_port_for(&self, container_port: u16) -> Option<u16> {
        self.host_ports()?.nth(self.container_ports()?.position(|port| port == container_port)?)
    }

    /// Whether the entry takes host ports from its cell.
    pub fn needs_host_ports(&self) -> bool {
        matches!(self.policy, Some(PortPolicy::Static | PortPolicy::Dynamic | PortPolicy::Passthrough))
    }

    /// How many ports the entry stands for.
    #[doc(hidden)]
    pub fn width(&self) -> usize {
        self.host_ports().or(self.container_ports()).map_or(1, |ports| ports.len())
    }

    /// The entry once it has these host ports.
    #[doc(hidden)]
    pub fn served_by(&self, host: RangeInclusive<u16>) -> Self {
        let is_block = self.container_port_range.or(self.host_port_range).is_some();
        let sides = if is_block { (None, Some(host.into())) } else { (Some(*host.start()), None) };
        let mut served = Self { host_port: sides.0, host_port_range: sides.1, ..self.clone() };
        if self.policy == Some(PortPolicy::Passthrough) || self.container_ports().is_none() {
            (served.container_port, served.container_port_range) = sides;
        }
        served
    }
}

impl Validate for ServerPort {
    fn check(&self, checks: &mut Checks) {
        checks.bytes("name", self.name.len(), ID_BYTES_MAX).optional_id("range", &self.range);
        for (field, port, span) in [
            ("container_port", self.container_port, self.container_port_range),
            ("host_port", self.host_port, self.host_port_range),
        ] {
            checks.range(field, port.unwrap_or(1), 1..=65_535);
            checks.require(port.is_none() || span.is_none(), field, "must not be given beside its range");
            span.map(|span| checks.nested(format_args!("{field}_range"), &span));
        }
        let (container, host) = (self.container_ports(), self.host_ports());
        let alike = container.as_ref().zip(host.as_ref()).is_none_or(|(container, host)| container.len() == host.len());
        checks.require(alike, "host_port_range", "must hold as many ports as the container's side");
        match self.policy {
            Some(PortPolicy::Static) => checks.require(host.is_some(), "host_port", "is required when Static"),
            Some(PortPolicy::LoadBalancer) | None => checks,
            Some(policy) => checks
                .require(host.is_none(), "host_port", "must be left out unless Static or LoadBalancer")
                .require(container.is_some() || policy == PortPolicy::Passthrough, "container_port", "is required"),
        };
    }
}

/// A spec's `ports` field.
impl Validate for [ServerPort] {
    fn check(&self, checks: &mut Checks) {
        checks.count("ports", self.len(), ENTRIES_MAX).each("ports", self);
        let wanted: usize = self.iter().filter(|port| port.needs_host_ports()).map(ServerPort::width).sum();
        if wanted > HOST_PORTS_MAX {
            checks.fail("ports", format!("must need at most {HOST_PORTS_MAX} host ports, not {wanted}"));
        }
        let fixed = |port: &ServerPort| port.host_ports().filter(|_| port.needs_host_ports());
        for (position, port) in self.iter().enumerate().take(ENTRIES_MAX) {
            let overlaps = |earlier: &ServerPort| {
                fixed(earlier).zip(fixed(port)).is_some_and(|(a, b)| a.start() <= b.end() && b.start() <= a.end())
            };
            let namesake = !port.name.is_empty() && self[..position].iter().any(|earlier| earlier.name == port.name);
            checks.require(!namesake, format_args!("ports[{position}].name"), "is an earlier entry's too").require(
                !self[..position].iter().any(overlaps),
                format_args!("ports[{position}].host_port"),
                "is an earlier entry's too; for two protocols on one number use TCPUDP",
            );
        }
    }
}
