//! Answers for a daemon whose store is not open yet: it is alive, it is not ready, and this is what it waits for.

use std::convert::Infallible;
use std::io;
use std::net::TcpListener;
use std::rc::Rc;

use hyper::Request;
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::bodies::Probe;
use super::callers::authorization;
use super::connections::{ACCEPT_PAUSE, HANDSHAKE_TIMEOUT, ThisThread};
use super::guard::Guard;
use super::handlers::{Reply, ok};
use super::problem::Problem;
use super::{Options, Tokens, threads, tls};
use crate::Error;

/// Each is closed within the time that a handshake may take, so the others get their turn.
const CONNECTIONS_MAX: usize = 512;

struct Starting {
    guard: Guard,
    tokens: Option<watch::Receiver<Tokens>>,
    acceptor: Option<tls::Acceptor>,
    cause: watch::Receiver<String>,
}

impl Starting {
    fn answer(&self, request: &Request<Incoming>) -> Reply {
        self.guard.check(request.uri(), request.headers())?;
        match request.uri().path() {
            "/healthz" => ok(Probe { status: "ok" }),
            // Anyone may ask, so the answer names nothing of the backend.
            "/readyz" => Err(Error::unavailable("the daemon waits for its backend; `trimtab status` says why").into()),
            _ => {
                self.tokens
                    .iter()
                    .try_for_each(|all| all.borrow().caller(authorization(request.headers())).map(drop))?;
                Err(Error::unavailable(format!("the daemon is waiting to start: {}", *self.cause.borrow())).into())
            }
        }
    }

    async fn speak(self: Rc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + 'static) {
        let service = service_fn(|request| {
            std::future::ready(Ok::<_, Infallible>(self.answer(&request).unwrap_or_else(Problem::into_response)))
        });
        let mut builder = auto::Builder::new(ThisThread);
        builder.http1().keep_alive(false);
        // Whatever goes wrong with one connection is its client's to report.
        let _ = builder.serve_connection(TokioIo::new(stream), service).await;
    }

    async fn attend(self: Rc<Self>, stream: TcpStream) {
        match &self.acceptor {
            None => self.speak(stream).await,
            Some(acceptor) if let Ok(stream) = acceptor.accept(stream).await => self.speak(stream).await,
            Some(_) => {}
        }
    }
}

/// Answers on the listener until the future is dropped. `cause` says what the daemon waits for.
pub async fn answer_while_starting(
    listener: &TcpListener,
    options: &Options,
    cause: watch::Receiver<String>,
) -> io::Result<()> {
    let (listener, stop) = (listener.try_clone()?, CancellationToken::new());
    let _stop_when_dropped = stop.clone().drop_guard();
    let (guard, tokens) = (options.guard(listener.local_addr()?), options.tokens.clone());
    let acceptor = options.tls.clone().map(|identity| tls::Acceptor::new(identity, None));
    let accept = async move || {
        listener.set_nonblocking(true)?;
        let (listener, room) =
            (tokio::net::TcpListener::from_std(listener)?, std::sync::Arc::new(Semaphore::new(CONNECTIONS_MAX)));
        let starting = Rc::new(Starting { guard, tokens, acceptor, cause });
        loop {
            let (permit, Ok((stream, _))) = (room.clone().acquire_owned().await, listener.accept().await) else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let attending = timeout(HANDSHAKE_TIMEOUT, starting.clone().attend(stream));
            spawn_local(async move { drop((attending.await, permit)) });
        }
    };
    threads::run("trimtab-starting", stop, accept)?.await
}
