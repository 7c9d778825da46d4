//! Every request's way to its handler: who may make it, whether there is room, and what is logged of it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use hyper::body::{Body, Incoming};
use hyper::header::CONNECTION;
use hyper::http::request::Parts;
use hyper::{Method, Request, Version};
use tracing::field::Empty;
use tracing::{Instrument, Level, Span};
use trimtab_schemas::check::{cut, may_act_on};

use super::admission::Class;
use super::call::Call;
use super::callers::authorization;
use super::problem::Problem;
use super::response::{Build, Response};
use super::router::{self, Segments};
use super::routes::Route;
use super::tokens::Caller;
use super::{State, bodies, intake};
use crate::Error;

const PATH_BYTES_LOGGED: usize = 512;

fn is_read(request: &Parts) -> bool {
    matches!(request.method, Method::GET | Method::HEAD)
}

/// It has no header and no query, where a token may be.
fn span_of(method: &Method, path: &str, peer: SocketAddr, route: &str) -> Span {
    static COUNT: AtomicU64 = AtomicU64::new(1);
    tracing::info_span!(
        "request",
        id = COUNT.fetch_add(1, Ordering::Relaxed),
        route,
        method = cut(method.as_str(), 16),
        path = cut(path, PATH_BYTES_LOGGED),
        peer = %peer,
        role = Empty,
        cell_id = Empty,
        token_name = Empty,
    )
}

pub(super) async fn respond(state: &Arc<State>, request: Request<Incoming>, peer: SocketAddr) -> Response {
    let (request, payload) = request.into_parts();
    let (method, uri, version) = (request.method.clone(), request.uri.clone(), request.version);
    let mut unread = Some(payload).filter(|payload| !payload.is_end_stream());
    let (routes, segments) = router::find(uri.path());
    let route = routes.iter().find(|route| route.method == if is_read(&request) { &Method::GET } else { &method });
    let (started, name) = (Instant::now(), route.map_or("none", |route| route.name));
    // A span costs a good part of a read, so a request that is logged only if it fails gets one only then.
    let (is_logged, span) = (route.is_some_and(Route::is_logged), || span_of(&method, uri.path(), peer, name));
    let early = (is_logged || tracing::enabled!(Level::DEBUG)).then(span);
    let mut caller = None;
    let handling = handle(route.ok_or(routes), state, (request, segments, &mut unread), &mut caller);
    let reply = handling.instrument(early.clone().unwrap_or_else(Span::none)).await;

    let error = reply.as_ref().err().map(|problem| problem.error().clone());
    let (mut response, took) = (reply.unwrap_or_else(Problem::into_response), started.elapsed());
    match unread {
        // Some clients lose a reply that comes before they have sent all.
        Some(payload) if version == Version::HTTP_2 => intake::discard(payload).await,
        // The connection is of no more use, and a client that is not told would lose its next request on it.
        Some(_) => response = response.with(CONNECTION, "close"),
        None => {}
    }
    if !route.is_some_and(|route| matches!(route.class, Class::Vital)) {
        state.occupancy.close_if_crowded(version, response.headers_mut());
    }
    state.metrics.note(name, response.status(), took);
    let status = response.status().as_u16();
    let is_notable = matches!(status, 401 | 403 | 500 | 503 | 507);
    if let Some(span) = early.or_else(|| is_notable.then(span)) {
        span.record("role", caller.as_ref().map(|caller| caller.role.name()));
        span.record("cell_id", caller.as_ref().and_then(|caller| caller.cell_id.as_deref()));
        span.record("token_name", caller.as_ref().and_then(|caller| caller.name.as_deref()));
        let duration_ms = took.as_micros() as f64 / 1e3;
        // Other refusals' details may quote the body.
        let (code, error) = error.as_ref().map(|error| (error.code().as_str(), error.detail())).unzip();
        span.in_scope(|| match status {
            500 | 507 => tracing::error!(status, duration_ms, code, error, route = name, "failed"),
            _ if is_notable => tracing::info!(status, duration_ms, code, error, "refused"),
            400.. => tracing::debug!(status, duration_ms, code, "refused"),
            _ if is_logged => tracing::info!(status, duration_ms, "served"),
            _ => tracing::debug!(status, duration_ms, "served"),
        });
    }
    if method == Method::HEAD { response.without_body() } else { response }
}

/// Notes whose token it was in `known`. With no route it is given those of the request's other methods.
async fn handle(
    route: Result<&Route, &[Route]>,
    state: &Arc<State>,
    (request, segments, unread): (Parts, Segments, &mut Option<Incoming>),
    known: &mut Option<Caller>,
) -> Result<Response, Problem> {
    state.guard.check(&request.uri, &request.headers)?;
    // A stranger is refused before any body is read or any permit taken.
    let caller = match state.tokens.as_ref().filter(|_| !route.is_ok_and(|route| route.is_open)) {
        Some(tokens) => known.insert(tokens.borrow().caller(authorization(&request.headers))?).clone(),
        None => Caller::ADMIN,
    };
    let route = route.map_err(|others| Problem::no_route(request.uri.path(), others))?;
    caller.role.must_be_among(&route.roles)?;
    let is_read = is_read(&request);
    if let Some((_, cell_id)) = segments.iter().find(|(name, _)| !is_read && *name == "cell_id") {
        may_act_on(caller.cell_id.as_deref(), Some(cell_id))?;
    }
    // A condition that went unheeded would be worse than none.
    let mut conditions =
        ["If-Match", "If-None-Match"].into_iter().filter(|name| !is_read && request.headers.contains_key(*name));
    if let Some(name) = conditions.find(|name| !route.headers.contains(name)) {
        return Err(Error::invalid(name, "is not heeded by this route").into());
    }
    // The body comes first, so that a slow sender holds no permit.
    let mut charge = state.admission.new_body();
    let body = match unread.as_mut().filter(|_| !is_read) {
        Some(payload) => intake::read(&request, payload, route.body_bytes_max, &mut charge).await?,
        None => Vec::new(),
    };
    unread.take_if(|_| !is_read);
    let _decoding = state.admission.decoding(&body)?;
    let own_store = caller.cell_id.clone().map(|cell_id| state.store.as_cell(cell_id));
    let call = Call {
        permit: state.admission.permit(route.class)?,
        state: state.clone(),
        caller,
        own_store,
        request,
        segments,
        body,
    };
    if route.query.is_none() && call.request.uri.query().is_some() {
        call.query::<bodies::Nothing>()?;
    }
    Ok(state.admission.deliver((route.handler)(call).await?, is_read)?)
}
