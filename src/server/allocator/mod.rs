//! Agones's allocator service, over gRPC and REST on one listener.
//!
//! It has a server of its own because it takes HTTP/2 without TLS, and client certificates in place of tokens.

mod certificates;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

pub use certificates::{ClientAuthorities, client_authorities};
use futures_util::FutureExt;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Method, Request};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use tonic::{Code, Status};
use trimtab_schemas::check::quoted;

use super::admission::Class;
use super::callers::authorization;
use super::connections::{
    ACCEPT_PAUSE, HANDSHAKE_TIMEOUT, HEADERS_BYTES_MAX, IDLE_TIMEOUT, SHUTDOWN_TIMEOUT, STREAMS_MAX,
};
use super::guard::Guard;
use super::tokens::{Caller, Role};
use super::{State, intake, tls};
use crate::agones::allocation::{Reader, response};
use crate::agones::wire::{Form, Response, allocation as wire, http_status, must_be_uncompressed, status_of, too_long};

const ROUTE: &str = "agones_allocate";
/// A list and annotations at their limits fit.
const BODY_BYTES_MAX: usize = 320 * 1024;
const CONNECTIONS_MAX: usize = 10_000;

pub(super) struct Allocator {
    pub(super) state: Arc<State>,
    pub(super) guard: Guard,
    pub(super) identity: Option<watch::Receiver<tls::Identity>>,
    pub(super) authorities: Option<watch::Receiver<ClientAuthorities>>,
}

#[derive(Clone, Copy)]
struct Peer {
    address: SocketAddr,
    /// It has shown a certificate that stands in for a token.
    is_certified: bool,
}

/// Ends once the authorities have been replaced.
async fn replaced(authorities: &mut Option<watch::Receiver<ClientAuthorities>>) {
    let Some(authorities) = authorities else { return std::future::pending().await };
    if authorities.changed().await.is_err() {
        std::future::pending().await
    }
}

impl Allocator {
    /// Serves until the store is closed, and then finishes the replies in flight.
    pub(super) async fn serve(self, listener: std::net::TcpListener) -> io::Result<()> {
        listener.set_nonblocking(true)?;
        let (listener, this, mut connections) = (TcpListener::from_std(listener)?, Arc::new(self), JoinSet::new());
        let mut authorities = this.authorities.clone();
        let mut acceptor = this.acceptor();
        loop {
            tokio::select! {
                biased;
                () = this.state.store.core().until_closed() => break,
                // A new acceptor also forgets the sessions that the old authorities let in.
                () = replaced(&mut authorities) => acceptor = this.acceptor(),
                Some(_) = connections.join_next() => {}
                accepted = this.state.occupancy.until_vacant().then(|()| listener.accept()), if connections.len() < CONNECTIONS_MAX => match accepted {
                    Ok((stream, address)) => {
                        let place = this.state.occupancy.enter();
                        let served = this.clone().connect(stream, address, acceptor.clone(), authorities.clone());
                        connections.spawn(served.map(move |()| drop(place)));
                    }
                    Err(_) => sleep(ACCEPT_PAUSE).await,
                },
            }
        }
        let _ = timeout(SHUTDOWN_TIMEOUT, connections.join_all()).await;
        Ok(())
    }

    fn acceptor(&self) -> Option<tls::Acceptor> {
        let verifier = self.authorities.as_ref().map(|authorities| authorities.borrow().0.clone());
        Some(tls::Acceptor::new(self.identity.clone()?, verifier))
    }

    async fn connect(
        self: Arc<Self>,
        stream: TcpStream,
        address: SocketAddr,
        acceptor: Option<tls::Acceptor>,
        authorities: Option<watch::Receiver<ClientAuthorities>>,
    ) {
        if stream.set_nodelay(true).is_err() {
            return;
        }
        let Some(acceptor) = acceptor else {
            return self.converse(stream, Peer { address, is_certified: false }, None).await;
        };
        match timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream)).await.unwrap_or(Err(io::ErrorKind::TimedOut.into())) {
            Ok(stream) => {
                let is_certified = stream.get_ref().1.peer_certificates().is_some();
                self.converse(stream, Peer { address, is_certified }, authorities.filter(|_| is_certified)).await;
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                tracing::info!(peer = %address, %error, "refused a handshake with the allocator");
            }
            Err(_) => {}
        }
    }

    /// A connection that `authorities` let in ends when they are replaced, so that its client must be let in again.
    async fn converse(
        self: Arc<Self>,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
        mut authorities: Option<watch::Receiver<ClientAuthorities>>,
    ) {
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT);
        builder.http2().timer(TokioTimer::new()).keep_alive_interval(IDLE_TIMEOUT);
        builder.http2().max_concurrent_streams(STREAMS_MAX).max_header_list_size(HEADERS_BYTES_MAX);
        let (this, admitted) = (self.clone(), Notify::new());
        let service = service_fn(|request| {
            let (this, admission) = (this.clone(), this.admit(&request, peer).inspect(|()| admitted.notify_one()));
            async move { Ok::<_, Infallible>(this.respond(request, admission, peer).await) }
        });
        // A stranger must not hold a connection for ever.
        let stranger = async {
            if timeout(IDLE_TIMEOUT, admitted.notified()).await.is_ok() {
                std::future::pending().await
            }
        };
        let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
        tokio::select! {
            _ = &mut connection => return,
            () = self.state.store.core().until_closed() => {}
            () = replaced(&mut authorities) => {}
            () = stranger => {}
        }
        connection.as_mut().graceful_shutdown();
        let _ = timeout(HANDSHAKE_TIMEOUT, connection).await;
    }

    async fn respond(&self, request: Request<Incoming>, admission: Result<(), Status>, peer: Peer) -> Response {
        let (form, version, started) = (Form::of(request.headers()), request.version(), Instant::now());
        let answer = async { admission.map(|()| self.allocate(form, request))?.await }.await;
        let (code, error) = answer.as_ref().err().map_or((Code::Ok, None), |it| (it.code(), Some(it.message())));
        let status = http_status(code).as_u16();
        self.state.metrics.note(ROUTE, http_status(code), started.elapsed());
        // Other refusals may quote the request.
        match status {
            500 => tracing::error!(route = ROUTE, peer = %peer.address, status, error, "failed"),
            401 | 403 | 503 => tracing::info!(route = ROUTE, peer = %peer.address, status, error, "refused"),
            _ => tracing::debug!(route = ROUTE, peer = %peer.address, status, "answered"),
        }
        let mut response = answer.map_or_else(|status| form.refuse(status), |reply| form.reply(reply));
        self.state.occupancy.close_if_crowded(version, response.headers_mut());
        response
    }

    fn admit(&self, request: &Request<Incoming>, peer: Peer) -> Result<(), Status> {
        self.guard.check(request.uri(), request.headers()).map_err(status_of)?;
        let caller = match (&self.state.tokens, &self.authorities) {
            _ if peer.is_certified => return Ok(()),
            (Some(tokens), _) => tokens.borrow().caller(authorization(request.headers())).map_err(status_of)?,
            (None, Some(_)) => return Err(Status::unauthenticated("this server needs a client certificate")),
            (None, None) => Caller::ADMIN,
        };
        caller.role.must_be_among(&[Role::Admin, Role::Allocator]).map_err(status_of)
    }

    async fn allocate(&self, form: Form, request: Request<Incoming>) -> Result<wire::AllocationResponse, Status> {
        let (path, unknown) = match form {
            Form::Grpc => ("/allocation.AllocationService/Allocate", Code::Unimplemented),
            Form::Rest => ("/gameserverallocation", Code::NotFound),
        };
        if request.uri().path() != path || request.method() != Method::POST {
            return Err(Status::new(
                unknown,
                format!("the only call here is a POST to {path}, not {}", quoted(request.uri().path())),
            ));
        }
        must_be_uncompressed(request.headers())?;
        // The body comes first, so that a slow sender holds no permit.
        let mut charge = self.state.admission.new_body();
        let body = intake::collect(&mut request.into_body(), BODY_BYTES_MAX, &mut charge).await.map_err(|problem| {
            match problem.status() {
                413 => too_long(BODY_BYTES_MAX),
                _ => status_of(problem.error().clone()),
            }
        })?;
        let _permit = self.state.admission.permit(Class::Write).map_err(status_of)?;
        let mut reader = Reader::default();
        let request = reader.request(form.read(body.into()).await?).map_err(status_of)?;
        if request.namespace.is_empty() {
            return Err(Status::resource_exhausted("no game server fits a request with no namespace; try \"default\""));
        }
        let held = self.state.store.game_servers().allocate_server(&request).await.map_err(status_of)?;
        for warning in reader.warnings.iter().chain(&held.warnings) {
            tracing::warn!(
                namespace = held.namespace,
                server = held.name,
                "an allocation's action fell short: {warning}"
            );
        }
        Ok(response(held))
    }
}
