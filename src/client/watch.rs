//! Follows `/v1/events`, and resumes from its cursor on any server when the connection breaks.

use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use sse_stream::{Sse, SseStream};
use tokio::time::{Instant, timeout};
use trimtab_engine::{Backoff, Delivery};
use trimtab_schemas::check::Validate;
use trimtab_schemas::event::streams;
use trimtab_schemas::stored::Collection;

use super::Client;
use super::transport::{Request, Transport, is_about_the_server};
use crate::{Error, ErrorCode, EventKind, Result, Watch, WatchOptions};

/// Three of the server's heartbeats.
pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(15);
/// Long enough for every daemon to be restarted.
pub(super) const RECONNECT_LIMIT: Duration = Duration::from_secs(120);
pub(super) const RECONNECTS: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_secs(1));

/// Declares each family's own watch.
macro_rules! watches {
    ($($name:ident: $collections:expr, $what:literal;)+) => {
        /// The families' streams.
        impl Client {$(
            #[doc = concat!("Follows ", $what, ".")]
            pub async fn $name(&self, options: WatchOptions) -> Result<Watch> {
                self.watch(options.within($collections)?).await
            }
        )+}
    };
}

watches! {
    watch_desired_lrp_changes: &[Collection::Desired], "desired LRPs";
    watch_actual_lrp_changes: &[Collection::Slot], "actual LRPs";
    watch_stop_lrp_instances: &[Collection::Stop], "stop requests";
    watch_cells: streams::CELLS, "cells";
    watch_tasks: streams::TASKS, "tasks";
    watch_ports: streams::PORTS, "port ranges and holdings";
    watch_game_servers: streams::GAME_SERVERS, "game servers and allocations";
    watch_units: streams::UNITS, "members and units";
    watch_objects: streams::OBJECTS, "interpreters and objects";
    watch_traffic: streams::TRAFFIC, "routes and rollouts";
}

/// One connection's events.
struct Messages {
    stream: BoxStream<'static, Result<Sse, sse_stream::Error>>,
    server: usize,
    /// A stream follows the client's other calls away from a server that hangs, without waiting for its own limit.
    server_hangs: BoxFuture<'static, ()>,
}

pub(super) async fn open(transport: Transport, mut options: WatchOptions) -> Result<Watch> {
    options.validate()?;
    let (mut messages, first) = match (connect(&transport, &options).await, &options.after) {
        (Ok(opened), _) => opened,
        // As with a store's own streams, lost history arrives in the stream.
        (Err(error), Some(after)) if error.code() == ErrorCode::Compacted => {
            return Ok(Watch::new(after.clone(), futures_util::stream::iter([Err(error)])));
        }
        (Err(error), _) => return Err(error),
    };
    let start = first.reached.clone();
    let deliveries = try_stream! {
        let mut delivery = first;
        loop {
            options.after = Some(delivery.reached.clone());
            yield delivery;
            delivery = match next(&mut messages).await {
                Err(error) if is_about_the_server(&error) => {
                    tracing::warn!("{error}; reconnecting");
                    transport.leave(messages.server);
                    let first;
                    (messages, first) = reconnect(&transport, &options).await?;
                    tracing::info!("the event stream has resumed");
                    first
                }
                other => other?,
            };
        }
    };
    Ok(Watch::new(start, deliveries))
}

/// A stream opens with a heartbeat, so even "from now" has a cursor to resume from.
async fn connect(transport: &Transport, options: &WatchOptions) -> Result<(Messages, Delivery)> {
    let kinds: Vec<&str> = options.kinds.iter().map(|kind| kind.as_str()).collect();
    let query = [
        ("after", options.after.as_ref().map(ToString::to_string)),
        ("snapshot", options.snapshot.then(|| "true".to_owned())),
        ("kinds", (!kinds.is_empty()).then(|| kinds.join(","))),
        ("process_guid", options.process_guid.clone()),
        ("domain", options.domain.clone()),
        ("cell_id", options.cell_id.clone()),
        ("namespace", options.namespace.clone()),
        ("name", options.name.clone()),
        ("api_version", options.api_version.clone()),
        ("kind", options.kind.clone()),
        ("labels", options.labels.as_ref().map(ToString::to_string)),
    ];
    let (server, response) = transport.open(&Request::get(&["events"]).query(&query)).await?;
    let stream = SseStream::new(response.into_body()).boxed();
    let mut messages = Messages { stream, server, server_hangs: Box::pin(transport.until_silent(server)) };
    let first = next(&mut messages).await.inspect_err(|_| transport.leave(server))?;
    Ok((messages, first))
}

async fn reconnect(transport: &Transport, options: &WatchOptions) -> Result<(Messages, Delivery)> {
    let (started, mut backoff) = (Instant::now(), RECONNECTS);
    loop {
        backoff.pause().await;
        match connect(transport, options).await {
            Err(error) if is_about_the_server(&error) && started.elapsed() < RECONNECT_LIMIT => {}
            result => return result,
        }
    }
}

async fn next(messages: &mut Messages) -> Result<Delivery> {
    loop {
        let heard = tokio::select! {
            biased;
            heard = timeout(SILENCE_LIMIT, messages.stream.next()) => heard,
            () = &mut messages.server_hangs => return Err(Error::unavailable("the event stream's server does not answer")),
        };
        let message = match heard {
            Ok(Some(Ok(message))) => message,
            Ok(Some(Err(error))) => return Err(Error::unavailable(format!("the event stream broke: {error}"))),
            Ok(None) => return Err(Error::unavailable("the server ended the event stream")),
            Err(_) => return Err(Error::unavailable("the event stream fell silent")),
        };
        let garbled = |cause: &dyn std::fmt::Display| {
            Error::new(ErrorCode::Internal, format!("the server sent an event that cannot be read: {cause}"))
        };
        let (name, data) = (message.event.unwrap_or_default(), message.data.unwrap_or_default());
        if name == "error" {
            return Err(serde_json::from_str(&data).unwrap_or_else(|error| garbled(&error)));
        }
        let Some(id) = message.id else { continue };
        // A heartbeat, or a kind that only a newer release knows, just moves the cursor.
        let event = name.parse::<EventKind>().ok().map(|_| serde_json::from_str(&data)).transpose();
        let events = event.map_err(|error| garbled(&error))?.map(Arc::new).into_iter().collect();
        return Ok(Delivery { events, reached: id.parse().map_err(|error| garbled(&error))? });
    }
}
