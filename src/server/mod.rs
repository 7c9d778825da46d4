//! The HTTP API.

mod admission;
mod bodies;
mod call;
mod events;
mod guard;
mod handlers;
mod intake;
mod openapi;
mod problem;
mod routes;
pub mod tls;
mod tokens;

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use actix_web::http::Method;
use actix_web::http::header::{AUTHORIZATION, HeaderValue};
use actix_web::web::{self, Payload, ServiceConfig};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, Resource};
use admission::Admission;
use call::Call;
pub use guard::Guard;
use problem::Problem;
use routes::Route;
use tokens::Role;
pub use tokens::Tokens;
use trimtab::{Error, Store};

const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(75);
/// By then the store has answered every call, so this only has to cover writing the replies.
const SHUTDOWN_TIMEOUT_S: u64 = 2;
/// For each HTTP/2 connection, so that replies which nobody reads cannot pile up.
const STREAMS_MAX: u32 = 250;
const HEADERS_BYTES_MAX: u32 = 64 * 1024;

/// How a listener is reached, and by whom.
pub struct Options {
    pub guard: Guard,
    pub tls: Option<rustls::ServerConfig>,
    /// With none, every caller is an admin.
    pub tokens: Option<Tokens>,
    pub requests_max: usize,
}

/// What every request shares.
struct State {
    store: Store,
    guard: Guard,
    tokens: Option<Tokens>,
    admission: Admission,
}

/// Serves until `stop`, then finishes the writes in flight and shuts the store down.
pub async fn serve(
    store: Store,
    listener: TcpListener,
    Options { guard, tls, tokens, requests_max }: Options,
    stop: impl Future<Output = ()>,
) -> std::io::Result<()> {
    let state = Arc::new(State { store: store.clone(), guard, tokens, admission: Admission::new(requests_max) });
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
        Some(tls) => server.listen_rustls_0_23(listener, tls)?.run(),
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
            async move { respond(&routes, state, request, payload).await.unwrap_or_else(Problem::into_response) }
        })
    };
    // Patterns are tried one by one, so a scope for each collection spares a request all the others'.
    let mut scopes: BTreeMap<&str, Vec<Resource>> = BTreeMap::new();
    for one_path in routes.chunk_by(|a, b| a.path == b.path) {
        let path = one_path[0].path;
        let (collection, rest) = path.split_at(path.match_indices('/').nth(2).map_or(path.len(), |(at, _)| at));
        scopes.entry(collection).or_default().push(web::resource(rest).route(service(one_path)));
    }
    for (collection, resources) in scopes {
        config.service(web::scope(collection).service(resources).default_service(service(&[])));
    }
    config.default_service(service(&[]));
}

/// Every request comes through here, with the routes of its path.
async fn respond(
    routes: &[Route],
    state: Arc<State>,
    request: HttpRequest,
    payload: Payload,
) -> Result<HttpResponse, Problem> {
    state.guard.check(&request)?;
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    let method = if is_read { &Method::GET } else { request.method() };
    let route = routes.iter().find(|route| route.method == method);
    // A stranger is refused before any body is read or any place taken.
    let role = match state.tokens.as_ref().filter(|_| !route.is_some_and(|route| route.is_open)) {
        Some(tokens) => tokens.role_of(request.headers().get(AUTHORIZATION).map(HeaderValue::as_bytes))?,
        None => Role::Admin,
    };
    let route = route.ok_or_else(|| Problem::no_route(&request, routes))?;
    role.must_be_among(&route.roles)?;
    // A condition that went unheeded would be worse than none.
    let mut conditions = ["If-Match", "If-None-Match"].into_iter().filter(|name| request.headers().contains_key(*name));
    if let Some(name) = conditions.find(|name| !is_read && !route.headers.contains(name)) {
        return Err(Error::invalid(name, "is not heeded by this route").into());
    }
    // The body comes first, so that a slow sender holds no place.
    let mut charge = state.admission.new_body();
    let body =
        if is_read { Vec::new() } else { intake::read(&request, payload, route.body_bytes_max, &mut charge).await? };
    let call = Call { place: state.admission.place(route.class)?, state: state.clone(), role, request, body };
    if route.query.is_none() {
        call.query::<bodies::Nothing>()?;
    }
    Ok(state.admission.deliver((route.handler)(call).await?, is_read)?)
}
