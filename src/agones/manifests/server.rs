//! A GameServer's spec as a fleet, which both a Fleet's template and a lone GameServer become.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use trimtab_schemas::DEFAULT_RANGE;
use trimtab_schemas::check::quoted;

use super::pod::{Identity, PodTemplate};
use super::{Source, Translated};
use crate::agones::allocation::Reader;
use crate::agones::view::NAME_LABEL;
use crate::*;

const CAPACITY_DEFAULT: u64 = 1_000;
const DEV_ADDRESS: &str = "agones.dev/dev-address";
/// Stands for a Passthrough port's number until one is chosen.
const PASSTHROUGH_STAND_IN: u16 = 7000;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ServerManifest {
    container: String,
    ports: Vec<Port>,
    health: Pings,
    scheduling: Spread,
    sdk_server: SdkPorts,
    counters: BTreeMap<String, Tally>,
    lists: BTreeMap<String, List>,
    players: Value,
    eviction: Eviction,
    template: PodTemplate,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub(super) enum Spread {
    #[default]
    Packed,
    Distributed,
}

impl From<Spread> for Strategy {
    fn from(spread: Spread) -> Self {
        match spread {
            Spread::Packed => Self::Pack,
            Spread::Distributed => Self::Spread,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    name: String,
    container: String,
    port_policy: Option<PortPolicy>,
    container_port: u16,
    host_port: u16,
    protocol: Option<Protocol>,
    range: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Pings {
    disabled: bool,
    initial_delay_seconds: u32,
    period_seconds: u32,
    failure_threshold: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SdkPorts {
    grpc_port: u16,
    http_port: u16,
}

#[derive(Deserialize)]
struct Tally {
    #[serde(default)]
    count: u64,
    capacity: Option<u64>,
}

#[derive(Deserialize)]
struct List {
    #[serde(default)]
    values: Vec<String>,
    capacity: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Eviction {
    safe: Option<String>,
}

impl Reader {
    fn port(&mut self, given: &Port, main: &str) -> (PortMapping, PortName) {
        let policy = given.port_policy.unwrap_or(PortPolicy::Dynamic);
        let (is_static, is_passed) = (policy == PortPolicy::Static, policy == PortPolicy::Passthrough);
        let cause = "must be Dynamic, Static or Passthrough, since players reach a container only through a host port";
        self.checks
            .require(is_static || is_passed || policy == PortPolicy::Dynamic, "portPolicy", cause)
            .require(is_passed || given.container_port > 0, "containerPort", "is required")
            .require(!is_passed || given.container_port == 0, "containerPort", "must be left out when Passthrough")
            .require(!is_static || given.host_port > 0, "hostPort", "is required when Static")
            .require(is_static || given.host_port == 0, "hostPort", "must be left out unless Static")
            .require(
                given.container.is_empty() || main.is_empty() || given.container == main,
                "container",
                "must be the game's",
            );
        let mut mapping = PortMapping::new(if is_passed { PASSTHROUGH_STAND_IN } else { given.container_port });
        mapping.host_port = is_static.then_some(given.host_port);
        (mapping, PortName::new(&given.name, given.protocol.unwrap_or(Protocol::Udp)).policy(policy))
    }

    /// The servers have `labels` and `annotations`.
    pub(super) fn server(
        &mut self,
        given: &ServerManifest,
        identity: Identity<'_>,
        (labels, annotations): (Labels, Labels),
    ) -> DesiredLrp {
        self.refuse("players", &given.players, "use a list in place of alpha player tracking");
        let may_be_evicted = given.eviction.safe.as_ref().is_some_and(|safe| safe != "Never");
        self.warn(may_be_evicted, "eviction.safe", "is ignored: a drain always waits for a match to end");
        let mut process = self.under("template.spec", |it| it.pod(&given.template, &given.container, identity));
        for (name, port) in
            [("AGONES_SDK_GRPC_PORT", given.sdk_server.grpc_port), ("AGONES_SDK_HTTP_PORT", given.sdk_server.http_port)]
        {
            let action = process.actions.first_mut().filter(|_| port > 0);
            action.into_iter().for_each(|action| action["container"]["env"][name] = json!(port.to_string()));
        }

        let port = |(at, port)| self.under(format_args!("ports[{at}]"), |reader| reader.port(port, &given.container));
        let (mappings, names): (Vec<_>, Vec<_>) = given.ports.iter().enumerate().map(port).unzip();
        let chosen = given.ports.iter().filter(|port| port.port_policy != Some(PortPolicy::Static));
        let mut ranges = chosen.map(|port| port.range.as_deref().unwrap_or(DEFAULT_RANGE));
        let range = ranges.next().unwrap_or(DEFAULT_RANGE);
        if let Some(other) = ranges.find(|other| *other != range) {
            self.checks
                .fail("ports", format!("must all be from one range, not {} and {}", quoted(range), quoted(other)));
        }
        process.port_range = (range != DEFAULT_RANGE).then(|| range.to_owned());

        let or = |given: u32, usual: u32| if given == 0 { usual } else { given };
        let Pings { disabled, initial_delay_seconds, period_seconds, failure_threshold } = given.health;
        let [delay, period] = [initial_delay_seconds, period_seconds].map(|it| Duration::from_secs(or(it, 5).into()));
        let mut health = HealthCheck::new(delay, period, or(failure_threshold, 3));
        health.disabled = disabled;
        let counter = |it: &Tally| Counter::new(it.count, it.capacity.unwrap_or(CAPACITY_DEFAULT));
        let list = |it: &List| ValueList::new(it.capacity.unwrap_or(CAPACITY_DEFAULT)).values(&it.values);
        let mut template = ServerTemplate::new(identity.namespace)
            .ports(names)
            .health(health)
            .counters(given.counters.iter().map(|(name, it)| (name, counter(it))))
            .lists(given.lists.iter().map(|(name, it)| (name, list(it))))
            .keep_open(true);
        template
            .counters
            .iter()
            .for_each(|(name, it)| _ = self.checks.nested(format_args!("counters.{}", name.escape_debug()), it));
        template
            .lists
            .iter()
            .for_each(|(name, it)| _ = self.checks.nested(format_args!("lists.{}", name.escape_debug()), it));
        (template.labels, template.annotations) = (labels, annotations);
        process.ports(mappings).game_server(template).strategy(given.scheduling.into())
    }
}

impl Source {
    /// A lone GameServer is a fleet of one, which is never replaced.
    pub(in crate::agones) fn game_server(&self, guid: &str) -> Result<Translated<DesiredLrp>> {
        if self.annotations.contains_key(DEV_ADDRESS) {
            let cause = "cannot carry over; run the game as a fleet of plain processes under `trimtab dev`";
            return Err(Error::invalid(format!("metadata.annotations.{DEV_ADDRESS}"), cause));
        }
        let (mut labels, mut annotations) = (self.labels.clone(), self.annotations.clone());
        labels.insert(NAME_LABEL.to_owned(), self.name.clone());
        // It repeats the whole manifest.
        annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        let translated = self.translate(|reader, spec: ServerManifest| {
            let identity = Identity { guid, namespace: &self.namespace, name: Some(&self.name) };
            let mut process = reader.server(&spec, identity, (labels, annotations));
            process.game_server.iter_mut().for_each(|template| template.once = true);
            process.restart_policy(RestartPolicy::default().wait_from_count(1).give_up_count(1))
        })?;
        self.must_run(&translated.value).map(|()| translated)
    }
}
