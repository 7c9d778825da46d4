//! The cell: runs what is claimed for it as plain processes or containers, and reports on them.
//!
//! [`run`] is `trimtab cell` as a call, on a [`Store`](crate::Store) or through a client.
//!
//! ```no_run
//! use trimtab::cell::{self, Options, Shims};
//! use trimtab::{CellRegistration, Store};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     let shims = Shims::this_program()?;
//!     tokio::runtime::Runtime::new()?.block_on(async {
//!         let store = Store::builder().converge(true).place(true).open_local("data").await?;
//!         let options = Options::new(CellRegistration::new("ash", "linux").memory_mb(4096), "data/cell", shims);
//!         Ok(cell::run(&store, options, async { drop(tokio::signal::ctrl_c().await) }).await?)
//!     })
//! }
//! ```

// Each instance has a shim, a small process that is its parent, serves its SDK and outlives the cell. Here it has a
// runner, which carries the shim's word to the store and the store's to the shim. `stage` names the states of its life.
mod audit;
mod cgroup;
#[doc(hidden)]
pub mod command;
mod custody;
mod engine;
mod fitness;
mod folder;
mod handover;
mod inputs;
mod launch;
mod life;
mod link;
#[doc(hidden)]
pub mod logs;
#[doc(hidden)]
pub mod machine;
mod mark;
mod options;
mod orphans;
mod presence;
mod probe;
mod runner;
mod seats;
mod services;
mod shim;
mod stage;
mod start;
mod sticky;
mod strays;
mod timer;
mod users;
mod view;
mod volumes;
mod work;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cgroup::Cgroup;
use engine::Engine;
use fitness::Fitness;
use folder::Folder;
use futures_util::{FutureExt, TryFutureExt};
use handover::Helper;
use mark::{Mark, Tag};
pub use options::{Options, Shims};
use presence::Presence;
use seats::Seats;
use services::Services;
#[doc(hidden)]
pub use shim::COMPACT_HEAP;
use shim::Spawner;
use strays::ProcessTable;
use tokio::sync::Semaphore;
use trimtab_engine::Backoff;
use trimtab_schemas::check::Validate;

use crate::connection::Endpoint;
use crate::{Capability, Connection};

const TTL_DEFAULT: Duration = Duration::from_secs(15);
const PAUSE_FIRST: Duration = Duration::from_millis(50);
/// Short, so that a cell is back before a daemon that has just returned replaces its instances.
const PAUSE_MAX: Duration = Duration::from_millis(500);
const RETRIES: Backoff = Backoff::new(PAUSE_FIRST, PAUSE_MAX);
/// How long a cell that is ending its instances waits for each answer from the store.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);
/// Short enough that a second daemon hears of an ending before a shim stops waiting for that.
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
/// Each call takes a connection and each start a few files, so thousands of instances take turns.
const CALLS_MAX: usize = 16;
const STARTS_MAX: usize = 8;
/// How many logs it sends at once.
const FEEDS_MAX: usize = 32;

/// What every runner shares.
struct Cell {
    client: Endpoint,
    options: Options,
    folder: Folder,
    presence: Presence,
    fitness: Fitness,
    spawner: Spawner,
    processes: ProcessTable,
    calls: Semaphore,
    starts: Semaphore,
    feeds: Semaphore,
    engine: Engine,
    services: Services,
    /// Where plain processes' cgroups go, if it enforces limits.
    cgroup: Option<Cgroup>,
    /// Held while the helper for containers is installed.
    installation: tokio::sync::Mutex<()>,
}

impl Cell {
    fn id(&self) -> &str {
        &self.options.registration.cell_id
    }

    fn host(&self) -> &str {
        self.options.registration.host.as_deref().unwrap_or_default()
    }

    /// How long its presence lasts with no heartbeat.
    fn ttl(&self) -> Duration {
        self.options.registration.ttl_ms.map_or(TTL_DEFAULT, Duration::from_millis)
    }

    fn capabilities(&self, has_engine: bool) -> impl Iterator<Item = Capability> + use<> {
        use Capability::*;
        let optional =
            [(Containers, has_engine), (Limits, self.cgroup.is_some()), (Users, users::may_switch(&self.options))];
        [Logs, Sticky, Tasks, Templates]
            .into_iter()
            .chain(optional.into_iter().filter_map(|(it, is_able)| is_able.then_some(it)))
    }

    async fn helper(&self) -> io::Result<Helper> {
        let (_turn, program, folder) =
            (self.installation.lock().await, self.options.shims.clone(), self.folder.helper());
        tokio::task::spawn_blocking(move || Helper::install(&program, &folder)).await?
    }

    async fn call<T>(&self, call: impl Future<Output = crate::Result<T>>) -> crate::Result<T> {
        let _turn = self.calls.acquire().await;
        call.await
    }

    /// Makes a call until the store gives an answer.
    async fn persist<T, F: Future<Output = crate::Result<T>>>(&self, call: impl Fn() -> F) -> crate::Result<T> {
        let mut backoff = RETRIES;
        loop {
            match self.call(call()).await {
                Err(error) if is_transient(&error) => tracing::debug!(%error, "trying again"),
                answer => return answer,
            }
            backoff.pause().await;
        }
    }
}

/// Whether an error is no answer from the store. A daemon that does not know our token yet has given none.
fn is_transient(error: &crate::Error) -> bool {
    use crate::ErrorCode::{Contention, Lagged, NoSpace, Overloaded, Unauthenticated, Unavailable};
    matches!(error.code(), Unavailable | Overloaded | Lagged | NoSpace | Contention | Unauthenticated)
}

/// Does one step of a cell's start. It waits out a shortage unless the cell has been told to stop, since a cell that
/// gave up could not stop what its last run started.
async fn start_step<T, F: Future<Output = io::Result<T>>>(
    step: impl Fn() -> F,
    is_stopped: impl Fn() -> bool,
) -> io::Result<T> {
    let give_up_if_stopped = |error| match machine::is_shortage(&error) && is_stopped() {
        true => io::Error::other(format!("{error}; the cell was told to stop meanwhile, and has stopped no instance")),
        false => error,
    };
    let warn = |error| tracing::warn!(%error, "cannot start yet; trying again");
    machine::despite_shortages(|| step().map_err(give_up_if_stopped), warn).await
}

async fn start(
    client: Endpoint,
    mut options: Options,
    is_stopped: impl Fn() -> bool,
) -> io::Result<(Arc<Cell>, Seats)> {
    let (fitness, root) = (Fitness::new(), &options.data_dir);
    let folder = start_step(|| async { Folder::open(root, &options.registration.cell_id) }, &is_stopped)
        .await
        .map_err(|error| io::Error::new(error.kind(), format!("cannot use the folder {}: {error}", root.display())))?;
    options.registration.agent = Some(folder.agent(options.registration.host.as_deref().unwrap_or_default()));
    let cgroup =
        options.enforce_limits.then(|| Cgroup::parent(Mark { cell: folder.tag, instance: Tag::of_instance("") }));
    let cgroup = cgroup.transpose().map_err(|error| {
        io::Error::new(error.kind(), format!("cannot enforce limits, which takes root or a delegated cgroup: {error}"))
    })?;
    for missing in options.allowed_mounts.iter().filter(|path| !path.exists()) {
        tracing::warn!(path = %missing.display(), "--allow-mount names a path that does not exist");
    }
    let engine = Engine::new(options.container_socket.clone());
    if let Err(why) = engine.reach().await {
        tracing::info!(why, "no containers are placed here");
    }
    let cell = Arc::new(Cell {
        engine,
        cgroup,
        services: Services::default(),
        installation: tokio::sync::Mutex::default(),
        feeds: Semaphore::new(FEEDS_MAX),
        client: client.with_timeout(CALL_TIMEOUT),
        spawner: Spawner::new(options.shims.clone()),
        options,
        folder,
        presence: Presence::default(),
        fitness,

        processes: ProcessTable::default(),
        calls: Semaphore::new(CALLS_MAX),
        starts: Semaphore::new(STARTS_MAX),
    });
    let seats = start_step(|| Seats::recover(cell.clone()), is_stopped).await?;
    Ok((cell, seats))
}

/// Runs a cell until `stop`. It fails if its options or its folder cannot be used, or the daemon refuses its token.
///
/// It raises the process's limit on open files, and needs a runtime with I/O and timers.
pub async fn run(connection: &impl Connection, options: Options, stop: impl Future<Output = ()>) -> io::Result<()> {
    run_announcing(connection, options, || (), stop).await
}

/// `announce` is called once the cell is registered and knows its work.
#[doc(hidden)]
pub async fn run_announcing(
    connection: &impl Connection,
    options: Options,
    announce: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    options.validate().map_err(|error| io::Error::new(io::ErrorKind::InvalidInput, error))?;
    let stop = stop.shared();
    // A start that is under way gets to finish, however slow, so that the cell can still end its instances.
    let (cell, mut seats) = start(connection.endpoint(), options, || stop.clone().now_or_never().is_some()).await?;
    let mut heartbeats = std::pin::pin!(presence::keep(&cell));
    tokio::select! {
        // A cell that starts on a full disk says so in its first heartbeat.
        biased;
        never = fitness::keep(&cell) => match never {},
        refusal = &mut heartbeats => return Err(io::Error::other(refusal)),
        never = seats.follow(announce) => match never {},
        never = logs::collect_garbage(cell.folder.logs()) => match never {},
        never = cell.engine.keep_watch() => match never {},
        () = stop => {}
    }
    if cell.options.stop_on_exit {
        let mut closed = std::pin::pin!(async {
            // First, so that the replacements go elsewhere, and that heartbeat cannot land after the presence has ended.
            cell.fitness.withdraw("it is shutting down");
            if cell.presence.is_held() {
                let _ = tokio::time::timeout(FAREWELL_TIMEOUT, cell.presence.until_withdrawn()).await;
            }
            seats.close().await;
        });
        tokio::select! {
            () = &mut closed => {}
            _ = heartbeats => closed.await,
        }
        // The id may be another agent's.
        if cell.presence.is_held() {
            let _ = tokio::time::timeout(FAREWELL_TIMEOUT, cell.client.end_cell_presence(cell.id())).await;
        }
    }
    Ok(())
}
