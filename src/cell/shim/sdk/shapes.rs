//! A game server as Agones's SDKs read it.

use futures_util::Stream;

use crate::agones::view::{self, signed};
use crate::agones::wire::sdk as wire;
use crate::cell::shim::Shim;
use crate::{EndCause, GameServer, Timestamp};

/// Shows a game the sessions that it can end one by one.
const REQUEST_KEYS: &str = "trimtab/request-keys";

/// The store has an address only once the server is ready, and until then `host` stands for it.
fn shape(server: &GameServer, end: Option<EndCause>, host: &str) -> wire::GameServer {
    let (status, health, tag) = (&server.status, server.spec.health, server.tag.unwrap_or_default());
    let unix_seconds = |time: Option<Timestamp>| signed(time.unwrap_or_default().unix_nanos() / 1_000_000_000);
    let seconds = |millis: u64| i32::try_from(millis.div_ceil(1000)).unwrap_or(i32::MAX);
    let address = status.address.as_deref().unwrap_or(host);
    let addresses = view::addresses(address, status.cell_id.as_deref().unwrap_or_default());
    let counters = status.counters.iter().map(|(name, live)| {
        (name.clone(), wire::CounterStatus { count: signed(live.count), capacity: signed(live.capacity) })
    });
    let lists = status.lists.iter().map(|(name, list)| {
        (name.clone(), wire::ListStatus { capacity: signed(list.capacity), values: list.values.clone() })
    });
    let mut annotations = view::annotations(&server.annotations, status.last_allocated);
    let keys = Vec::from_iter(status.request_keys.iter().map(String::as_str)).join(",");
    annotations.extend((!keys.is_empty()).then(|| (REQUEST_KEYS.to_owned(), keys)));
    let object_meta = wire::ObjectMeta {
        name: view::name(&server.name, &server.labels).to_owned(),
        namespace: server.namespace.clone(),
        uid: tag.epoch.to_string(),
        resource_version: tag.counter.to_string(),
        generation: signed(tag.counter + 1),
        creation_timestamp: unix_seconds(server.creation_time),
        deletion_timestamp: unix_seconds(server.deletion_time),
        annotations,
        labels: server.labels.clone(),
    };
    let health = wire::Health {
        disabled: health.disabled,
        period_seconds: seconds(health.period_ms),
        failure_threshold: i32::try_from(health.failure_threshold).unwrap_or(i32::MAX),
        initial_delay_seconds: seconds(health.start_delay_ms),
    };
    let status = wire::Status {
        state: view::state(server, end).to_owned(),
        address: address.to_owned(),
        ports: view::ports(&status.ports, &server.labels)
            .into_iter()
            .map(|(name, port)| wire::Port { name, port })
            .collect(),
        players: None,
        counters: counters.collect(),
        lists: lists.collect(),
        addresses: addresses.map(|(r#type, address)| wire::Address { r#type, address }).into(),
    };
    wire::GameServer {
        object_meta: Some(object_meta),
        spec: Some(wire::Spec { health: Some(health) }),
        status: Some(status),
    }
}

/// The server as it is, and again whenever it has changed. An end shows at once, even if the store has not heard of it.
pub(super) fn views(shim: &Shim) -> impl Stream<Item = wire::GameServer> + Send + use<> {
    let (mut directive, mut status, host) =
        (shim.directive.subscribe(), shim.status.subscribe(), shim.launch.host.clone());
    async_stream::stream! {
        let mut last = None;
        loop {
            let server = directive.borrow_and_update().server.clone();
            let cause = status.borrow_and_update().stage.ending().map(|ending| ending.cause);
            if let Some(server) = server.filter(|server| last.replace((server.tag, cause)) != Some((server.tag, cause))) {
                yield shape(&server, cause, &host);
            }
            tokio::select! {
                Ok(()) = directive.changed() => {}
                Ok(()) = status.changed() => {}
                else => break,
            }
        }
    }
}
