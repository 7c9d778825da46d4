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
mod connections;
mod corked;
mod dispatch;
mod events;
mod frames;
mod guard;
mod handlers;
mod intake;
mod lister;
mod listings;
mod metrics;
mod occupancy;
mod openapi;
mod options;
mod pace;
mod page;
mod problem;
mod response;
mod router;
mod routes;
mod stall;
mod starting;
mod threads;
mod throttle;
#[doc(hidden)]
pub mod tls;
mod tokens;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use admission::Admission;
use allocator::Allocator;
#[doc(hidden)]
pub use allocator::{ClientAuthorities, client_authorities};
use guard::Guard;
use lister::Lister;
use metrics::Metrics;
use occupancy::Occupancy;
pub use options::Options;
#[doc(hidden)]
pub use starting::answer_while_starting;
#[doc(hidden)]
pub use tokens::Tokens;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::Store;

/// What every request shares.
struct State {
    store: Store,
    guard: Guard,
    tokens: Option<watch::Receiver<Tokens>>,
    /// Where cells reach this server.
    advertised: Option<String>,
    occupancy: Arc<Occupancy>,
    admission: Admission,
    lister: Lister,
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
    let (guard, stop) = (options.guard(address), CancellationToken::new());
    let allocators_guard = options.allocator.as_ref().map(|it| it.local_addr()).transpose()?;
    let allocators_guard = allocators_guard.map(|own| options.guard_on(own.ip(), address));
    let Options { tls, tokens, requests_max, allocator, client_authorities, dropped_lines, .. } = options;
    let _stop_when_dropped = stop.clone().drop_guard();
    let (admission, lister, metrics) =
        (Admission::new(requests_max), Lister::start(stop.clone())?, Metrics::new(dropped_lines));
    let state = Arc::new(State {
        store: store.clone(),
        guard,
        tokens,
        advertised,
        occupancy: Arc::default(),
        admission,
        lister,
        metrics,
    });
    let (shared, identity) = (state.clone(), tls.clone());
    let allocating = async {
        let Some((listener, guard)) = allocator.zip(allocators_guard) else { return Ok(()) };
        Allocator { state: shared, guard, identity, authorities: client_authorities }.serve(listener.try_clone()?).await
    };
    let acceptor = tls.map(|identity| tls::Acceptor::new(identity, None));
    tokio::try_join!(connections::serve(&state, listener, acceptor, &stop), allocating).map(drop)
}
