//! The REST form of the Agones SDK, on a loopback port for each game server.
//!
//! As in Agones, a call is answered at once and carried out in order afterwards, so a game server never waits for the
//! daemon. Pings go no further than the shim.

mod queue;
mod routes;
mod shapes;

use std::convert::Infallible;
use std::future::pending;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::sleep;
use trimtab::{EndCause, Ending, HealthCheck};
use trimtab_schemas::UNHEALTHY;

pub(super) use self::queue::first_number;
use super::Shim;
use crate::cell::PAUSE_FIRST;
use crate::cell::timer::awake_for;

const CONNECTIONS_MAX: usize = 64;

pub(super) async fn serve(shim: &Shim, listener: Option<std::net::TcpListener>) -> Infallible {
    let listener =
        listener.map(|listener| listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)));
    let Some(Ok(listener)) = listener else { return pending().await };
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(_) = connections.next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) if connections.len() < CONNECTIONS_MAX => {
                    let service = service_fn(|request| routes::respond(shim, request));
                    // A game that sends `/shutdown` and closes its socket at once has still made the call.
                    let mut builder = http1::Builder::new();
                    connections.push(builder.half_close(true).serve_connection(TokioIo::new(stream), service));
                }
                Ok(_) => {}
                Err(_) => {
                    // The connection that we have no file for may hold a ping.
                    shim.pings.notify_one();
                    sleep(PAUSE_FIRST).await;
                }
            },
        }
    }
}

/// Waits for a server that is ready to miss its pings.
pub(super) async fn until_unhealthy(shim: &Shim, health: HealthCheck) -> Ending {
    let silence = Duration::from_millis(health.period_ms).saturating_mul(health.failure_threshold);
    sleep(Duration::from_millis(health.start_delay_ms)).await;
    loop {
        tokio::select! {
            biased;
            () = shim.pings.notified() => {}
            () = awake_for(silence) => break,
        }
    }
    Ending::new(EndCause::Unhealthy, format!("{UNHEALTHY}: it missed {} pings in a row", health.failure_threshold))
}
