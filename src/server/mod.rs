//! The HTTP API and the live page.
//!
//! [`serve`] is `trimtab serve` as a call, so that the command line, the page and cells reach your program's store.
//!
//! ```no_run
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let store = trimtab::Store::builder().converge(true).place(true).open_local("data").await?;
//! let listener = std::net::TcpListener::bind("127.0.0.1:7460")?;
//! trimtab::server::serve(store, listener, trimtab::server::Options::default()).await?;
//! # Ok(()) }
//! ```

mod admission;
mod allocator;
mod bodies;
mod call;
mod callers;
mod dispatch;
mod events;
mod guard;
mod handlers;
mod intake;
mod metrics;
mod openapi;
mod options;
mod page;
mod problem;
mod routes;
#[doc(hidden)]
pub mod tls;
mod tokens;

use std::collections::BTreeMap;
use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use actix_web::dev::ServerHandle;
use actix_web::web::{self, Payload, ServiceConfig};
use actix_web::{App, HttpRequest, HttpServer, Resource};
use admission::Admission;
use allocator::Allocator;
#[doc(hidden)]
pub use allocator::{ClientAuthorities, client_authorities};
use guard::Guard;
use metrics::Metrics;
pub use options::Options;
use routes::Route;
#[doc(hidden)]
pub use tokens::Tokens;
use tokio::sync::watch;

use crate::Store;

const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(75);
/// By then the store has answered every call, so this only has to cover writing the replies.
const SHUTDOWN_TIMEOUT_S: u64 = 2;
/// For each HTTP/2 connection, so that replies which nobody reads cannot pile up.
const STREAMS_MAX: u32 = 250;
const HEADERS_BYTES_MAX: u32 = 64 * 1024;

/// What every request shares.
struct State {
    store: Store,
    guard: Guard,
    tokens: Option<watch::Receiver<Tokens>>,
    /// Where cells reach this server.
    advertised: Option<String>,
    admission: Admission,
    metrics: Metrics,
}

/// Serves the store until that is [shut down](Store::shutdown), and then finishes the replies in flight. Dropping the
/// future stops serving at once, and leaves the store open.
///
/// It starts a thread for each core, and handles no signal. It refuses a listener beyond loopback unless the options
/// have TLS and tokens, or allow that.
pub async fn serve(store: Store, listener: TcpListener, options: Options) -> io::Result<()> {
    let address = listener.local_addr()?;
    options.must_suit(address).map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
    let advertised = options.url_for_cells(address);
    let Options { allowed_hosts, tls, tokens, requests_max, allocator, client_authorities, .. } = options;
    let own_name = advertised.as_deref().and_then(|url| url.rsplit("://").next()?.split('/').next());
    let names = Vec::from_iter(allowed_hosts.iter().map(String::as_str).chain(own_name).map(str::to_owned));
    let guard_of = |address: std::net::SocketAddr| Guard::new(address.ip(), names.iter().map(String::as_str));
    let guard = guard_of(address);
    let (admission, metrics) = (Admission::new(requests_max), Metrics::new());
    let state = Arc::new(State { store: store.clone(), guard, tokens, advertised, admission, metrics });
    let (shared, identity) = (state.clone(), tls.clone());
    let allocating = async {
        let Some(listener) = allocator else { return Ok(()) };
        let guard = guard_of(listener.local_addr()?);
        Allocator { state: shared, guard, identity, authorities: client_authorities }.serve(listener.try_clone()?).await
    };
    let server = HttpServer::new(move || App::new().configure(|config| add_routes(config, &state)))
        .keep_alive(IDLE_CONNECTION_TIMEOUT)
        // A pool may open a connection and not use it at once. The default's 408 after 5 seconds could answer its first request.
        .client_request_timeout(IDLE_CONNECTION_TIMEOUT)
        .shutdown_timeout(SHUTDOWN_TIMEOUT_S)
        .tcp_nodelay(true)
        .h2_max_concurrent_streams(STREAMS_MAX)
        .h2_max_header_list_size(HEADERS_BYTES_MAX)
        .disable_signals();
    let server = match tls {
        Some(identity) => server.listen_rustls_0_23(listener, tls::config(identity, None))?.run(),
        None => server.listen(listener)?.run(),
    };
    let stopper = Stopper(server.handle());
    let mut running = tokio::spawn(server);
    let serving = async {
        tokio::select! {
            ended = &mut running => return ended?,
            // While the store closes, calls get a 503 that says they were not applied, and event streams end.
            () = store.core().until_closed() => stopper.0.stop(true).await,
        }
        running.await?
    };
    tokio::try_join!(serving, allocating).map(drop)
}

/// Stops the server's threads when it is dropped.
struct Stopper(ServerHandle);

impl Drop for Stopper {
    fn drop(&mut self) {
        // The order is sent at once. The future only tells when it has been carried out.
        drop(self.0.stop(false));
    }
}

fn add_routes(config: &mut ServiceConfig, state: &Arc<State>) {
    let service = |routes: &[Route]| {
        let (routes, state): (Arc<[Route]>, _) = (routes.into(), state.clone());
        web::to(move |request: HttpRequest, payload: Payload| {
            let (routes, state) = (routes.clone(), state.clone());
            async move { dispatch::respond(&routes, &state, request, payload).await }
        })
    };
    // Patterns are tried one by one, so a scope for each collection spares a request all the others'.
    let mut scopes: BTreeMap<&str, Vec<Resource>> = BTreeMap::new();
    for one_path in routes::ALL.chunk_by(|a, b| a.path == b.path) {
        let path = one_path[0].path;
        let depth = if path.starts_with("/v1/") { 2 } else { 1 };
        let (collection, rest) = path.split_at(path.match_indices('/').nth(depth).map_or(path.len(), |(at, _)| at));
        scopes.entry(collection).or_default().push(web::resource(rest).route(service(one_path)));
    }
    for (collection, resources) in scopes {
        config.service(web::scope(collection).service(resources).default_service(service(&[])));
    }
    config.default_service(service(&[]));
}
