//! Accepts connections, deals them out to a thread for each core, and speaks HTTP on them.

use std::cell::Cell;
use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::occupancy::Place;
use super::throttle::Throttle;
use super::{State, corked, dispatch, threads, tls};

/// It also covers a request's head. A pool may open a connection and not use it at once.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(75);
pub(super) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// By then the store has answered every call, so this only has to cover writing the replies.
pub(super) const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);
/// Lets files come free after an `accept` that failed for lack of them.
pub(super) const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// For each HTTP/2 connection, so that replies which nobody reads cannot pile up.
pub(super) const STREAMS_MAX: u32 = 250;
pub(super) const HEADERS_BYTES_MAX: u32 = 64 * 1024;
/// Of one HTTP/2 stream, beyond the piece that is being sent.
const UNSENT_BYTES_MAX: usize = 32 * 1024;
/// Closing on a client who is still sending could lose our refusal, so what it sends is thrown away for this long.
pub(super) const LINGER: Duration = Duration::from_secs(1);

type Accepted = (std::net::TcpStream, SocketAddr, Place);

#[derive(Clone, Copy)]
pub(super) struct ThisThread;

impl<F: Future + 'static> hyper::rt::Executor<F> for ThisThread {
    fn execute(&self, task: F) {
        spawn_local(task);
    }
}

/// Serves until the store is closed, and then finishes the replies in flight; or until `stop`.
pub(super) async fn serve(
    state: &Arc<State>,
    listener: std::net::TcpListener,
    acceptor: Option<tls::Acceptor>,
    stop: &CancellationToken,
) -> io::Result<()> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (senders, receivers): (Vec<_>, Vec<_>) = (0..cores).map(|_| mpsc::unbounded_channel()).unzip();
    // The first thread also accepts.
    let mut accepting = Some((listener, senders));
    let start = |accepted| {
        let (state, acceptor, accepting) = (state.clone(), acceptor.clone(), accepting.take());
        threads::run("trimtab-http", stop.clone(), async move || {
            tokio::try_join!(accept(&state, accepting), attend(&state, acceptor, accepted)).map(drop)
        })
    };
    try_join_all(receivers.into_iter().map(start).collect::<io::Result<Vec<_>>>()?).await.map(drop)
}

async fn accept(
    state: &State,
    accepting: Option<(std::net::TcpListener, Vec<mpsc::UnboundedSender<Accepted>>)>,
) -> io::Result<()> {
    let Some((listener, threads)) = accepting else { return Ok(()) };
    listener.set_nonblocking(true)?;
    // Every cell of a site may connect at once, when another daemon has gone.
    socket2::SockRef::from(&listener).listen(4096)?;
    // Connections inherit this, so one whose client has stopped reading is closed after its reply has been dropped.
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&listener).set_tcp_user_timeout(Some(2 * super::stall::STALL_LIMIT))?;
    let listener = TcpListener::from_std(listener)?;
    let deal_out = async {
        let mut errors = Throttle::default();
        for thread in threads.iter().cycle() {
            state.occupancy.until_vacant().await;
            match listener.accept().await.and_then(|(stream, peer)| Ok((stream.into_std()?, peer))) {
                Ok((stream, peer)) => drop(thread.send((stream, peer, state.occupancy.enter()))),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if errors.admits() {
                        tracing::error!(%error, "cannot accept a connection");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    };
    tokio::select! {
        () = deal_out => {}
        // Until then calls get a 503 that says they were not applied.
        () = state.store.core().until_closed() => {}
    }
    Ok(())
}

async fn attend(
    state: &Arc<State>,
    acceptor: Option<tls::Acceptor>,
    mut accepted: mpsc::UnboundedReceiver<Accepted>,
) -> io::Result<()> {
    let connections = TaskTracker::new();
    while let Some((stream, peer, place)) = accepted.recv().await {
        let (state, acceptor) = (state.clone(), acceptor.clone());
        connections.spawn_local(async move {
            // Whatever goes wrong with one connection is its client's to report.
            let _ = connect(&state, stream, peer, acceptor).await;
            drop(place);
        });
    }
    connections.close();
    let _ = timeout(SHUTDOWN_TIMEOUT, connections.wait()).await;
    Ok(())
}

/// Each step is boxed, so that a connection holds only the state of the protocol that it speaks.
async fn connect(
    state: &Arc<State>,
    stream: std::net::TcpStream,
    peer: SocketAddr,
    acceptor: Option<tls::Acceptor>,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let stream = TcpStream::from_std(stream)?;
    let Some(acceptor) = acceptor else { return Box::pin(speak_http1(state, stream, peer)).await };
    let stream = Box::new(Box::pin(timeout(HANDSHAKE_TIMEOUT, acceptor.accept(stream))).await??);
    match stream.get_ref().1.alpn_protocol() {
        Some(b"h2") => Box::pin(speak_http2(state, stream, peer)).await,
        _ => Box::pin(speak_http1(state, stream, peer)).await,
    }
}

async fn until_ended<C: Future>(state: &State, mut connection: Pin<&mut C>, wind_down: fn(Pin<&mut C>)) {
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = state.store.core().until_closed() => wind_down(connection.as_mut()),
    }
    connection.await;
}

async fn speak_http1(
    state: &Arc<State>,
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    peer: SocketAddr,
) -> io::Result<()> {
    let service = service_fn(|request| {
        let state = state.clone();
        async move { Ok::<_, Infallible>(dispatch::respond(&state, request, peer).await) }
    });
    let mut builder = http1::Builder::new();
    // A write goes on, and is logged, even if its client has closed its side.
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).half_close(true);
    builder.max_buf_size(2 * HEADERS_BYTES_MAX as usize);
    let connection = builder.serve_connection(TokioIo::new(&mut stream), service);
    until_ended(state, pin!(connection), http1::Connection::graceful_shutdown).await;
    tokio::select! {
        _ = timeout(LINGER, async { tokio::io::copy(&mut stream, &mut tokio::io::sink()).await }) => {}
        () = state.store.core().until_closed() => {}
    }
    Ok(())
}

async fn speak_http2(
    state: &Arc<State>,
    stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
    peer: SocketAddr,
) -> io::Result<()> {
    let (shared, has_asked) = (state.clone(), Cell::new(false));
    let service = service_fn(|request: hyper::Request<Incoming>| {
        has_asked.set(true);
        let (state, is_read) = (shared.clone(), request.method().is_safe());
        let reply = Box::pin(async move { dispatch::respond(&state, request, peer).await });
        // A write goes on, and is logged, even if its client cancels the stream.
        async move { if is_read { Ok(reply.await) } else { spawn_local(reply).await } }
    });
    let mut builder = http2::Builder::new(ThisThread);
    builder.timer(TokioTimer::new()).keep_alive_interval(IDLE_TIMEOUT).keep_alive_timeout(IDLE_TIMEOUT);
    builder
        .max_concurrent_streams(STREAMS_MAX)
        .max_header_list_size(HEADERS_BYTES_MAX)
        .max_send_buf_size(UNSENT_BYTES_MAX);
    // A client may give up all its requests at once.
    builder.max_pending_accept_reset_streams(STREAMS_MAX as usize);
    corked::drive(stream, async |stream| {
        let connection = builder.serve_connection(TokioIo::new(stream), service);
        let mut connection = pin!(connection);
        let mut ended = pin!(until_ended(state, connection.as_mut(), http2::Connection::graceful_shutdown));
        // Pings, which find a client that has gone, begin only after its preface.
        if timeout(IDLE_TIMEOUT, &mut ended).await.is_err() && has_asked.get() {
            ended.await;
        }
    })
    .await
}
