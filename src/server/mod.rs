//! The HTTP API.

mod admission;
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
mod page;
mod problem;
mod routes;
pub mod tls;
mod tokens;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use actix_web::web::{self, Payload, ServiceConfig};
use actix_web::{App, HttpRequest, HttpServer, Resource};
use admission::Admission;
pub use guard::Guard;
use metrics::Metrics;
use routes::Route;
pub use tokens::Tokens;
use tokio::sync::watch;
use trimtab::Store;

const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(75);
/// By then the store has answered every call, so this only has to cover writing the replies.
const SHUTDOWN_TIMEOUT_S: u64 = 2;
/// For each HTTP/2 connection, so that replies which nobody reads cannot pile up.
const STREAMS_MAX: u32 = 250;
const HEADERS_BYTES_MAX: u32 = 64 * 1024;

/// How a listener is reached, and by whom.
pub struct Options {
    pub guard: Guard,
    pub tls: Option<watch::Receiver<tls::Identity>>,
    /// With none, every caller is an admin.
    pub tokens: Option<watch::Receiver<Tokens>>,
    pub requests_max: usize,
}

/// What every request shares.
struct State {
    store: Store,
    guard: Guard,
    tokens: Option<watch::Receiver<Tokens>>,
    admission: Admission,
    metrics: Metrics,
}

/// Serves until `stop`, then finishes the writes in flight and shuts the store down.
pub async fn serve(
    store: Store,
    listener: TcpListener,
    Options { guard, tls, tokens, requests_max }: Options,
    stop: impl Future<Output = ()>,
) -> std::io::Result<()> {
    let (admission, metrics) = (Admission::new(requests_max), Metrics::new());
    let state = Arc::new(State { store: store.clone(), guard, tokens, admission, metrics });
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
        Some(identity) => server.listen_rustls_0_23(listener, tls::config(identity))?.run(),
        None => server.listen(listener)?.run(),
    };
    let handle = server.handle();
    let mut running = tokio::spawn(server);
    let ended = tokio::select! {
        ended = &mut running => Some(ended),
        () = stop => None,
    };
    // From here calls get a 503 that says they were not applied, and event streams end.
    store.shutdown().await;
    handle.stop(true).await;
    match ended {
        Some(ended) => ended?,
        None => running.await?,
    }
}

fn add_routes(config: &mut ServiceConfig, state: &Arc<State>) {
    let routes = routes::all();
    let service = |routes: &[Route]| {
        let (routes, state): (Arc<[Route]>, _) = (routes.into(), state.clone());
        web::to(move |request: HttpRequest, payload: Payload| {
            let (routes, state) = (routes.clone(), state.clone());
            async move { dispatch::respond(&routes, &state, request, payload).await }
        })
    };
    // Patterns are tried one by one, so a scope for each collection spares a request all the others'.
    let mut scopes: BTreeMap<&str, Vec<Resource>> = BTreeMap::new();
    for one_path in routes.chunk_by(|a, b| a.path == b.path) {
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
