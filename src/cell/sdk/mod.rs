//! The REST form of the Agones SDK, on a loopback port for each game server.
//!
//! As in Agones, a call is answered at once and carried out in order afterwards, so a game
//! server never waits for the daemon. Pings go no further than this process.

mod routes;
mod shapes;

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use trimtab::{
    ActualState, AllocationRequest, Availability, Client, ErrorCode, ServerSelector, ServerUpdate, Timestamp,
};
use trimtab_schemas::UNHEALTHY;

use super::folder::Game;
use super::runner::Ending;
use super::view::Orders;
use super::{PAUSE_MAX, persist};

const WISHES_MAX: usize = 256;
const CONNECTIONS_MAX: usize = 64;
/// After an outage a server is no candidate until its cell is seen to be back, so it asks for about 30 seconds.
const ALLOCATE_RETRIES: usize = 60;

/// What a game server has asked for.
enum Wish {
    Ready,
    Allocate,
    Reserve(Duration),
    Update(Box<ServerUpdate>),
}

/// What the routes share with the runner.
struct Shared {
    orders: watch::Receiver<Orders>,
    wishes: mpsc::Sender<Wish>,
    is_ready: watch::Sender<bool>,
    wants_shutdown: watch::Sender<bool>,
    last_ping: watch::Sender<Option<Instant>>,
}

/// Serves until it is dropped.
pub(super) struct Sdk {
    port: u16,
    shared: Arc<Shared>,
    wishes: Mutex<mpsc::Receiver<Wish>>,
    _server: JoinSet<()>,
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(super::PAUSE_FIRST).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < CONNECTIONS_MAX {
            let shared = shared.clone();
            let service = service_fn(move |request| routes::respond(shared.clone(), request));
            connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    }
}

impl Sdk {
    /// Port 0 picks a free one.
    pub(super) fn serve(port: u16, orders: watch::Receiver<Orders>) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
        listener.set_nonblocking(true)?;
        let (port, (sender, wishes)) = (listener.local_addr()?.port(), mpsc::channel(WISHES_MAX));
        let (is_ready, wants_shutdown) = (watch::Sender::new(false), watch::Sender::new(false));
        let shared =
            Arc::new(Shared { orders, wishes: sender, is_ready, wants_shutdown, last_ping: watch::Sender::new(None) });
        let mut server = JoinSet::new();
        server.spawn(accept(TcpListener::from_std(listener)?, shared.clone()));
        Ok(Self { port, shared, wishes: Mutex::new(wishes), _server: server })
    }

    pub(super) fn port(&self) -> u16 {
        self.port
    }

    pub(super) fn is_ready(&self) -> bool {
        *self.shared.is_ready.borrow()
    }

    pub(super) async fn until_ready(&self) {
        // The sender is ours, so this cannot fail.
        let _ = self.shared.is_ready.subscribe().wait_for(|is_ready| *is_ready).await;
    }

    /// Carries out the server's wishes and judges its health, until it must end.
    pub(super) async fn act(&self, client: &Client, game: &Game, name: &str) -> Ending {
        let shutdown = async { self.shared.wants_shutdown.subscribe().wait_for(|wanted| *wanted).await.is_ok() };
        tokio::select! {
            _ = shutdown => match self.is_ready() || self.is_reported() {
                true => Ending::Stopped,
                false => Ending::Crashed("asked to shut down before it was ready".to_owned()),
            },
            () = self.until_unhealthy(game) => {
                Ending::Crashed(format!("{UNHEALTHY}: it missed {} pings in a row", game.health.failure_threshold))
            }
            never = self.grant_wishes(client, &game.namespace, name) => match never {},
        }
    }

    fn is_reported(&self) -> bool {
        self.shared.orders.borrow().record.as_ref().is_some_and(|record| record.state == ActualState::Running)
    }

    async fn until_reported(&self) {
        let mut orders = self.shared.orders.clone();
        while !self.is_reported() {
            if orders.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// The time goes by a clock that nobody can set, counted from when the server is both ready and ours.
    async fn until_unhealthy(&self, game: &Game) {
        self.until_reported().await;
        let (start, origin) = (Instant::now(), Timestamp::from(SystemTime::UNIX_EPOCH));
        loop {
            let last_ping = self.shared.last_ping.borrow().map(|at| origin.plus(at.saturating_duration_since(start)));
            match game.health.deadline(origin, last_ping).map(|deadline| start + deadline.since(origin)) {
                Some(deadline) if deadline <= Instant::now() => return,
                Some(deadline) => tokio::time::sleep_until(deadline).await,
                None => return std::future::pending().await,
            }
        }
    }

    async fn grant_wishes(&self, client: &Client, namespace: &str, name: &str) -> std::convert::Infallible {
        let mut wishes = self.wishes.lock().await;
        loop {
            let Some(wish) = wishes.recv().await else { return std::future::pending().await };
            if !matches!(wish, Wish::Update(_)) {
                self.until_reported().await;
            }
            if let Err(error) = grant(client, namespace, name, &wish).await {
                tracing::warn!(server = name, %error, "cannot do what a game server asked");
            }
        }
    }
}

async fn grant(client: &Client, namespace: &str, name: &str, wish: &Wish) -> trimtab::Result<()> {
    match wish {
        Wish::Update(update) => persist(|| client.update_game_server(namespace, name, update)).await.map(drop),
        Wish::Reserve(time) => persist(|| client.reserve_game_server(namespace, name, *time)).await.map(drop),
        Wish::Allocate => {
            let itself = |availability| ServerSelector::default().name(name).availability(availability);
            let mut request = AllocationRequest::new(namespace).request_key(name);
            request.selectors =
                [Availability::Idle, Availability::Reserved, Availability::Allocated].map(itself).into();
            for _ in 0..ALLOCATE_RETRIES {
                match persist(|| client.allocate_server(&request)).await {
                    Err(error) if error.code() == ErrorCode::NoServerAvailable => tokio::time::sleep(PAUSE_MAX).await,
                    answer => return answer.map(drop),
                }
            }
            persist(|| client.allocate_server(&request)).await.map(drop)
        }
        Wish::Ready => {
            // The keys are read once, before anything frees the server: a later reading could name its next match.
            for key in persist(|| client.get_game_server(namespace, name)).await?.status.request_keys {
                match persist(|| client.release_server(namespace, name, &key)).await {
                    Err(error) if error.code() != ErrorCode::StaleAllocation => return Err(error),
                    _ => {}
                }
            }
            persist(|| client.unreserve_game_server(namespace, name)).await.map(drop)
        }
    }
}
