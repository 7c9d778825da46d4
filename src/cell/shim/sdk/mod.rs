//! The Agones SDK, on loopback for each game server. Every port speaks gRPC, REST and the WebSocket watch.
//!
//! As in Agones, a call is answered at once and carried out in order afterwards, so a game server does not depend on the
//! daemon. Pings go no further than the shim.

mod calls;
mod grpc;
mod queue;
mod rest;
mod shapes;
mod tallies;
mod websocket;

use std::cell::Cell;
use std::convert::Infallible;
use std::future::pending;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::select_all;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::Request;
use hyper::body::{Bytes, Incoming};
use hyper::header::{HOST, ORIGIN};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tonic::Status;
use trimtab_schemas::UNHEALTHY;
use trimtab_schemas::words::counted;

pub(super) use self::queue::first_number;
use super::Shim;
use crate::agones::wire::{Form, Response, must_be_uncompressed, too_long};
use crate::cell::timer::awake_in_slices;
use crate::cell::{PAUSE_FIRST, handover};
use crate::{EndCause, Ending, HealthCheck};

const CONNECTIONS_MAX: usize = 64;
/// For each HTTP/2 connection. A client makes further calls wait.
const STREAMS_MAX: u32 = 128;
/// A list at its limits fits.
const BODY_BYTES_MAX: usize = 320 * 1024;

async fn whole_body(body: Incoming) -> Result<Bytes, Status> {
    match Limited::new(body, BODY_BYTES_MAX).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_long(BODY_BYTES_MAX)),
        Err(error) => Err(Status::invalid_argument(format!("the request was cut short: {error}"))),
    }
}

fn no_player_tracking() -> Status {
    Status::unimplemented("alpha player tracking is not offered; use counters and lists")
}

/// Whether a web page may have sent this. WebSocket libraries name the loopback that they connect to as their origin.
fn is_from_a_page(request: &Request<Incoming>) -> bool {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let is_ours = |origin: &str| {
        let authority = origin.rsplit("://").next().unwrap_or_default();
        let name =
            authority.rsplit_once(':').filter(|_| Some(authority) == header(HOST)).map_or(authority, |(name, _)| name);
        websocket::is_asked_for(request) && ["localhost", "127.0.0.1"].contains(&name)
    };
    header(ORIGIN).is_some_and(|origin| !is_ours(origin))
}

/// What the requests of one connection tell it.
#[derive(Default)]
struct Conversation {
    /// A reply is one that never ends.
    watching: Notify,
    upgrade: Cell<Option<OnUpgrade>>,
}

async fn respond(shim: &Shim, request: Request<Incoming>, conversation: &Conversation) -> Response {
    let form = Form::of(request.headers());
    let route = async {
        if is_from_a_page(&request) {
            return Err(Status::permission_denied("this is not for web pages"));
        }
        must_be_uncompressed(request.headers())?;
        match form {
            Form::Grpc => grpc::route(shim, request).await,
            Form::Rest if websocket::is_asked_for(&request) => websocket::accept(request).map(|(response, upgrade)| {
                conversation.upgrade.set(Some(upgrade));
                response
            }),
            Form::Rest => rest::route(shim, request, &conversation.watching).await,
        }
    };
    route.await.unwrap_or_else(|status| form.refuse(status))
}

/// Runs the calls of an HTTP/2 connection on the shim's one thread.
#[derive(Clone)]
struct OnThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for OnThisThread {
    fn execute(&self, call: F) {
        tokio::task::spawn_local(call);
    }
}

/// Serves one connection. A game that sends a REST call and closes its socket at once has still made the call, so only
/// a watch ends when its client hangs up.
async fn converse(shim: &'static Shim, stream: TcpStream) {
    // HTTP/2 opens with `PRI`, and clients send its whole preface at once.
    let mut opening = [0; 3];
    if stream.set_nodelay(true).and(stream.peek(&mut opening).await).is_err() {
        return;
    }
    let conversation = Rc::new(Conversation::default());
    let shared = conversation.clone();
    let service = service_fn(move |request| {
        let conversation = shared.clone();
        Box::pin(async move { Ok::<_, Infallible>(respond(shim, request, &conversation).await) })
    });
    if opening == *b"PRI" {
        let mut builder = http2::Builder::new(OnThisThread);
        let _ =
            Box::pin(builder.max_concurrent_streams(STREAMS_MAX).serve_connection(TokioIo::new(stream), service)).await;
        return;
    }
    let same_socket = stream.as_fd().try_clone_to_owned();
    let hung_up = async {
        conversation.watching.notified().await;
        match same_socket.and_then(|socket| TcpStream::from_std(socket.into())) {
            Ok(socket) if !matches!(socket.peek(&mut [0]).await, Ok(1..)) => {}
            _ => pending().await,
        }
    };
    let connection =
        http1::Builder::new().half_close(true).auto_date_header(false).serve_connection(TokioIo::new(stream), service);
    tokio::select! {
        biased;
        _ = connection.with_upgrades() => {}
        () = hung_up => {}
    }
    if let Some(upgrade) = conversation.upgrade.take() {
        Box::pin(websocket::watch(shim, upgrade)).await;
    }
}

/// Serves the port that the cell opened, or else those that each container hands over in turn.
pub(super) async fn serve(
    shim: &'static Shim,
    mut listeners: Vec<std::net::TcpListener>,
    handovers: Option<UnixListener>,
) -> Infallible {
    loop {
        let next = async {
            let Some(handovers) = &handovers else { return pending().await };
            handover::receive(handovers).await
        };
        listeners = tokio::select! {
            never = serve_on(shim, listeners) => match never {},
            next = next => next,
        };
    }
}

async fn serve_on(shim: &'static Shim, listeners: Vec<std::net::TcpListener>) -> Infallible {
    let adopt = |it: std::net::TcpListener| it.set_nonblocking(true).and_then(|()| TcpListener::from_std(it)).ok();
    let listeners = Vec::from_iter(listeners.into_iter().filter_map(adopt));
    if listeners.is_empty() {
        return pending().await;
    }
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            (accepted, ..) = select_all(listeners.iter().map(|listener| Box::pin(listener.accept()))) => match accepted {
                Ok((stream, _)) if connections.len() < CONNECTIONS_MAX => drop(connections.spawn_local(converse(shim, stream))),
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
pub(super) async fn until_unhealthy(shim: &'static Shim, health: HealthCheck) -> Ending {
    let period = Duration::from_millis(health.period_ms);
    let silence = period.saturating_mul(health.failure_threshold);
    // A ping that is on time comes well before the timer wakes the shim, and a game that was paused still has a period.
    let slice = period.saturating_mul(2).min(silence.saturating_sub(period));
    sleep(Duration::from_millis(health.start_delay_ms)).await;
    // This and each connection are tasks of their own, so that a ping wakes nothing else of the shim.
    let mut waiting = JoinSet::new();
    waiting.spawn_local(async move {
        loop {
            tokio::select! {
                biased;
                () = shim.pings.notified() => {}
                () = awake_in_slices(silence, slice) => break,
            }
        }
    });
    waiting.join_all().await;
    Ending::new(
        EndCause::Unhealthy,
        format!("{UNHEALTHY}: it missed {} in a row", counted(health.failure_threshold, "ping")),
    )
}
