//! The REST form of the Agones SDK, on a loopback port for each game server.
//!
//! As in Agones, a call is answered at once and carried out in order afterwards, so a game server never waits for the
//! daemon. Pings go no further than the shim.

mod queue;
mod routes;
mod shapes;

use std::convert::Infallible;
use std::future::pending;
use std::os::fd::AsFd;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::Notify;
use tokio::time::sleep;
use trimtab_schemas::UNHEALTHY;

pub(super) use self::queue::first_number;
use super::Shim;
use crate::cell::timer::awake_for;
use crate::cell::{PAUSE_FIRST, handover};
use crate::{EndCause, Ending, HealthCheck};

const CONNECTIONS_MAX: usize = 64;

/// Serves one connection. A game that sends a call and closes its socket at once has still made the call, so only a
/// watch ends when its client hangs up.
async fn converse(shim: &Shim, stream: TcpStream) {
    let (same_socket, watching) = (stream.as_fd().try_clone_to_owned(), Notify::new());
    let hung_up = async {
        watching.notified().await;
        match same_socket.and_then(|socket| TcpStream::from_std(socket.into())) {
            Ok(socket) if !matches!(socket.peek(&mut [0]).await, Ok(1..)) => {}
            _ => pending().await,
        }
    };
    let service = service_fn(|request| routes::respond(shim, request, &watching));
    let connection = http1::Builder::new().half_close(true).serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        biased;
        _ = connection => {}
        () = hung_up => {}
    }
}

/// Serves the port that the cell opened, or else the one that each container hands over in turn.
pub(super) async fn serve(
    shim: &Shim,
    mut listener: Option<std::net::TcpListener>,
    handovers: Option<UnixListener>,
) -> Infallible {
    loop {
        let next = async {
            let Some(handovers) = &handovers else { return pending().await };
            handover::receive(handovers).await
        };
        listener = tokio::select! {
            never = serve_on(shim, listener) => match never {},
            next = next => Some(next),
        };
    }
}

async fn serve_on(shim: &Shim, listener: Option<std::net::TcpListener>) -> Infallible {
    let listener =
        listener.map(|listener| listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)));
    let Some(Ok(listener)) = listener else { return pending().await };
    let mut connections = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(()) = connections.next() => {}
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) if connections.len() < CONNECTIONS_MAX => connections.push(converse(shim, stream)),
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
