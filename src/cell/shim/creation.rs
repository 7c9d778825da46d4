//! What the container engine is asked to create for one action.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs, UdpSocket};

use bollard::models::{
    ContainerCreateBody, HostConfig, HostConfigLogConfig, ImageConfig, Mount, MountType, PortBinding, PortMap,
};

use crate::Protocol;
use crate::cell::cgroup::PERIOD_MICROS;
use crate::cell::engine;
use crate::cell::launch::Launch;
use crate::cell::work::{Bind, Container};

/// The engine's own copy of the output only has to cover a time in which the shim cannot read it.
const ENGINE_LOG_SIZE: &str = "10m";

/// The cell's host, if that is one of this machine's addresses. One behind NAT is not, and then all of them are used.
pub(super) fn own_address(host: &str) -> Option<IpAddr> {
    (host, 0).to_socket_addrs().ok()?.find(|address| UdpSocket::bind(address).is_ok()).map(|address| address.ip())
}

/// A fleet names each port's protocol. Any other process may use both, as it could on the host.
fn published(launch: &Launch) -> PortMap {
    let (mut ports, host_ip) = (PortMap::new(), own_address(&launch.host).map(|address| address.to_string()));
    for (position, port) in launch.ports.iter().enumerate() {
        let protocols: &[&str] = match launch.game.as_ref().map(|game| game.protocols.get(position).copied().flatten())
        {
            Some(Some(Protocol::Tcp)) => &["tcp"],
            Some(Some(Protocol::Udp) | None) => &["udp"],
            _ => &["tcp", "udp"],
        };
        for protocol in protocols {
            let binding =
                PortBinding { host_ip: host_ip.clone(), host_port: port.host_port.map(|port| port.to_string()) };
            ports
                .entry(format!("{}/{protocol}", port.container_port))
                .or_default()
                .get_or_insert_default()
                .push(binding);
        }
    }
    ports
}

fn mount(bind: Bind) -> Mount {
    let (source, target) = (Some(bind.source.display().to_string()), Some(bind.target));
    Mount { typ: Some(MountType::BIND), source, target, read_only: Some(bind.read_only), ..Mount::default() }
}

/// As in Kubernetes, a `command` replaces the image's entry point and its arguments, and `args` only the arguments.
fn command_line(step: &Container, image: &ImageConfig) -> Vec<String> {
    let of_image = |words: &Option<Vec<String>>| words.clone().unwrap_or_default();
    match (step.entrypoint.is_empty(), step.args.is_empty()) {
        (false, _) => [step.entrypoint.clone(), step.args.clone()].concat(),
        (true, false) => [of_image(&image.entrypoint), step.args.clone()].concat(),
        (true, true) => [of_image(&image.entrypoint), of_image(&image.cmd)].concat(),
    }
}

/// None if neither the action nor the image says what to run.
pub(super) fn describe(launch: &Launch, step: &Container, image: &ImageConfig) -> Option<ContainerCreateBody> {
    let (helper, instance) = (launch.game.as_ref().and_then(|game| game.helper.as_ref()), &launch.instance);
    let command = Some(command_line(step, image)).filter(|words| !words.is_empty())?;
    let binds = step.binds.iter().cloned().chain(helper.into_iter().flat_map(|helper| helper.binds(&launch.folder)));
    let signed = |number: Option<u64>| number.map(|number| i64::try_from(number).unwrap_or(i64::MAX));
    let (memory, quota, ports) =
        (signed(launch.limits.memory_bytes()), signed(launch.limits.quota_micros()), published(launch));
    let names =
        [("cell", &instance.cell_id), ("process", &instance.process_guid), ("instance", &instance.instance_guid)];
    let labels = names.into_iter().map(|(name, value)| (format!("trimtab.{name}"), value.clone()));
    let log_settings =
        [("max-size", ENGINE_LOG_SIZE), ("max-file", "2")].map(|(name, value)| (name.to_owned(), value.to_owned()));
    Some(ContainerCreateBody {
        image: Some(step.image.clone()),
        entrypoint: Some(helper.into_iter().flat_map(|helper| helper.entrypoint()).chain(command).collect()),
        env: Some(step.env.iter().map(|(name, value)| format!("{name}={value}")).collect()),
        user: step.user.clone(),
        labels: Some(labels.chain(launch.mark.into_iter().flat_map(engine::labels)).collect()),
        exposed_ports: Some(ports.keys().cloned().collect()),
        host_config: Some(HostConfig {
            port_bindings: Some(ports),
            mounts: Some(binds.map(mount).collect()),
            memory,
            memory_swap: memory,
            cpu_period: quota.and(signed(Some(PERIOD_MICROS))),
            cpu_quota: quota,
            log_config: Some(HostConfigLogConfig {
                typ: Some("json-file".to_owned()),
                config: Some(HashMap::from(log_settings)),
            }),
            ..HostConfig::default()
        }),
        ..ContainerCreateBody::default()
    })
}
