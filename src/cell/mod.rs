//! The cell: runs what is claimed for it as plain child processes, and reports on them.
//!
//! Each copy has a *runner* here and a *keeper*, a small process of its own that is the copy's parent.
//! Keepers outlive the cell, so a restarted cell finds each copy running, or learns how it ended.

mod command;
mod folder;
pub mod keeper;
pub mod logs;
pub mod machine;
mod probe;
mod process;
mod runner;
mod sdk;
mod view;

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use folder::Folder;
use runner::{Origin, Runner};
use tokio::sync::watch;
use tokio::task::JoinSet;
use trimtab::{CellRegistration, Client, ErrorCode, StreamExt};
use view::{Orders, View};

const PAUSE_FIRST: Duration = Duration::from_millis(50);
/// Short, so that a cell is back before a daemon that has just returned replaces its copies.
const PAUSE_MAX: Duration = Duration::from_millis(500);
const TTL_DEFAULT: Duration = Duration::from_secs(15);
/// How long a cell that is ending its copies waits, beyond their grace, to report that.
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Options {
    pub registration: CellRegistration,
    pub data_dir: PathBuf,
    /// How much output is kept of each index.
    pub log_bytes: u64,
    /// End every copy when the cell ends, instead of leaving them for its next start.
    pub stop_on_exit: bool,
}

/// What every runner shares.
struct Cell {
    client: Client,
    options: Options,
    folder: Folder,
}

/// Makes a call until the store gives an answer. A daemon that does not know our token yet has given none.
async fn persist<T, F: Future<Output = trimtab::Result<T>>>(call: impl Fn() -> F) -> trimtab::Result<T> {
    use ErrorCode::{Contention, Lagged, NoSpace, Overloaded, Unauthenticated, Unavailable};
    let mut pause = PAUSE_FIRST;
    loop {
        match call().await {
            Err(error)
                if matches!(
                    error.code(),
                    Unavailable | Overloaded | Lagged | NoSpace | Contention | Unauthenticated
                ) =>
            {
                tracing::debug!(%error, "trying again");
            }
            answer => return answer,
        }
        tokio::time::sleep(pause).await;
        pause = PAUSE_MAX.min(pause * 2);
    }
}

/// Runs until `stop`. `announce` is called once the cell is registered and knows its work.
pub async fn run(
    client: Client,
    options: Options,
    announce: impl FnOnce(),
    stop: impl Future<Output = ()>,
) -> std::io::Result<()> {
    let folder = Folder::open(&options.data_dir, &options.registration.cell_id)?;
    let cell = Arc::new(Cell { client, options, folder });
    let mut seats = Seats { cell: cell.clone(), orders: HashMap::new(), runners: JoinSet::new() };
    for launch in cell.folder.left_behind()? {
        seats.start(launch.instance.instance_guid.clone(), Origin::LeftBehind(Box::new(launch)), Orders::default());
    }
    let (registered, mut is_registered) = watch::channel(false);
    let work = async {
        // The sender lives as long as this future.
        let _ = is_registered.wait_for(|registered| *registered).await;
        seats.follow(announce).await
    };
    tokio::select! {
        refusal = beat(&cell, registered) => return Err(std::io::Error::other(refusal)),
        never = work => match never {},
        never = logs::sweep(cell.folder.logs()) => match never {},
        () = stop => {}
    }
    if cell.options.stop_on_exit {
        seats.orders.values().for_each(|orders| orders.send_modify(|orders| orders.is_closing = true));
        seats.runners.join_all().await;
        let _ =
            tokio::time::timeout(FAREWELL_TIMEOUT, cell.client.end_cell_presence(&cell.options.registration.cell_id))
                .await;
    }
    Ok(())
}

/// Ends only if the cell is shut out from its start, which waiting would hide and not mend.
async fn beat(cell: &Cell, registered: watch::Sender<bool>) -> trimtab::Error {
    let registration = &cell.options.registration;
    let interval = registration.ttl_ms.map_or(TTL_DEFAULT, Duration::from_millis) / 3;
    // A daemon that hangs must not use up the whole time to live before the next one is tried.
    let (client, mut is_failing) = (cell.client.clone().timeout(interval.max(Duration::from_secs(1))), false);
    loop {
        let answer = client.heartbeat_cell(registration).await;
        match (&answer, std::mem::replace(&mut is_failing, answer.is_err())) {
            (Err(error), _)
                if !*registered.borrow()
                    && matches!(error.code(), ErrorCode::Unauthenticated | ErrorCode::Forbidden) =>
            {
                return error.clone();
            }
            (Err(error), false) => {
                tracing::warn!(error = error.detail(), "cannot send heartbeats; what runs here keeps running")
            }
            (Ok(_), true) => tracing::info!("heartbeats get through again"),
            _ => {}
        }
        registered.send_modify(|registered| *registered |= !is_failing);
        tokio::time::sleep(if is_failing { PAUSE_MAX.min(interval) } else { interval }).await;
    }
}

/// One runner for each instance that is claimed here, or that runs here.
struct Seats {
    cell: Arc<Cell>,
    /// A seat is kept until both its runner and its record are gone, so that nothing is started twice.
    orders: HashMap<String, watch::Sender<Orders>>,
    runners: JoinSet<String>,
}

impl Seats {
    fn start(&mut self, instance_guid: String, origin: Origin, orders: Orders) {
        let (sender, orders) = watch::channel(orders);
        self.orders.insert(instance_guid.clone(), sender);
        let runner = Runner::new(self.cell.clone(), orders, origin);
        self.runners.spawn(async move {
            runner.run().await;
            instance_guid
        });
    }

    /// Tells an instance's runner what the store says now, or starts one.
    fn pass_on(&mut self, view: &View, instance_guid: &str) {
        let Some(orders) = view.orders(instance_guid) else { return };
        match (self.orders.get(instance_guid), orders.record.clone()) {
            (Some(seat), None) if seat.is_closed() => drop(self.orders.remove(instance_guid)),
            (Some(seat), _) => drop(seat.send_replace(orders)),
            (None, Some(record)) => self.start(instance_guid.to_owned(), Origin::Record(record), orders),
            (None, None) => {}
        }
    }

    async fn follow(&mut self, announce: impl FnOnce()) -> Infallible {
        let (cell, mut announce) = (self.cell.clone(), Some(announce));
        let mut view = View::new(&cell.options.registration.cell_id);
        loop {
            let mut events = match cell.client.watch(view.watch_options()).await {
                Ok(events) => events,
                Err(error) => {
                    tracing::debug!(%error, "cannot follow the store");
                    tokio::time::sleep(PAUSE_MAX).await;
                    continue;
                }
            };
            loop {
                let concerned = tokio::select! {
                    event = events.next() => match event {
                        Some(Ok(event)) => view.note(&event),
                        _ => break,
                    },
                    Some(Ok(ended)) = self.runners.join_next() => Some(vec![ended]),
                };
                let everyone = || self.orders.keys().chain(view.instances()).cloned().collect();
                concerned.unwrap_or_else(everyone).iter().for_each(|instance| self.pass_on(&view, instance));
                announce.take_if(|_| view.is_synced()).into_iter().for_each(|announce| announce());
            }
            tokio::time::sleep(PAUSE_FIRST).await;
        }
    }
}
