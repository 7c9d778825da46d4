//! The cell's heartbeats, and its right to act under its id.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{Cell, PAUSE_MAX};
use crate::{Capability, CellRegistration, Connection, ErrorCode};

/// How long a returning cell holds its heartbeat back for undelivered calls. A daemon waits 3 seconds for its cells.
const DELIVERY_TIMEOUT: Duration = Duration::from_millis(1_500);

/// What the last heartbeat that got through has earned.
#[derive(Clone, Copy)]
struct Lease {
    /// It has not lapsed since then.
    since: Instant,
    until: Instant,
    is_withdrawn: bool,
    offers_containers: bool,
}

/// Keeps a returning cell absent for a moment, so that its servers are no candidates before their calls have landed.
pub(super) type Undelivered = watch::Receiver<()>;

#[derive(Default)]
pub(super) struct Presence {
    lease: watch::Sender<Option<Lease>>,
    undelivered: watch::Sender<()>,
}

fn is_current(lease: &Option<Lease>) -> bool {
    lease.is_some_and(|lease| Instant::now() < lease.until)
}

impl Presence {
    /// Whether no other agent can have the cell's id now.
    pub(super) fn is_held(&self) -> bool {
        is_current(&self.lease.borrow())
    }

    /// Since when the id has been held with no break, if it is held now.
    pub(super) fn held_since(&self) -> Option<Instant> {
        Some(*self.lease.borrow()).filter(is_current)?.map(|lease| lease.since)
    }

    pub(super) async fn until_held(&self) {
        self.until_held_anew(None).await;
    }

    /// Waits until the id is held since another time than `known`, and returns that time.
    pub(super) async fn until_held_anew(&self, known: Option<Instant>) -> Option<Instant> {
        let is_new = |lease: &Option<Lease>| is_current(lease) && lease.map(|lease| lease.since) != known;
        self.lease.subscribe().wait_for(is_new).await.ok()?.map(|lease| lease.since)
    }

    /// Waits until the store knows that the cell has withdrawn.
    pub(super) async fn until_withdrawn(&self) {
        let _ = self.lease.subscribe().wait_for(|lease| lease.is_some_and(|lease| lease.is_withdrawn)).await;
    }

    /// Whether the store may still place containers here.
    pub(super) fn may_offer_containers(&self) -> bool {
        self.lease.borrow().is_none_or(|lease| lease.offers_containers)
    }

    pub(super) fn undelivered(&self) -> Undelivered {
        self.undelivered.subscribe()
    }
}

async fn beat(cell: &Cell, client: &impl Connection, registration: &CellRegistration) -> crate::Result<()> {
    let Presence { undelivered, .. } = &cell.presence;
    if !cell.presence.is_held() && !undelivered.is_closed() {
        // The calls get their time only once a daemon answers.
        match client.get_cell(cell.id()).await {
            Err(error) if error.code() == ErrorCode::Unavailable => return Err(error),
            _ => drop(timeout(DELIVERY_TIMEOUT, undelivered.closed()).await),
        }
    }
    client.heartbeat_cell(registration).await.map(drop)
}

/// Ends only if the cell is shut out from its start, which waiting would hide and not mend.
pub(super) async fn keep(cell: &Cell) -> crate::Error {
    let (mut registration, mut faults) = (cell.options.registration.clone(), cell.fitness.faults());
    registration.needs_user = cell.options.deny_root && rustix::process::geteuid().is_root();
    let mut has_engine = cell.engine.is_up.subscribe();
    let ttl = cell.ttl();
    let interval = ttl / 3;
    // A daemon that hangs must not use up the whole time to live before the next one is tried.
    let client = cell.client.clone().with_timeout(interval.clamp(Duration::from_secs(1), Duration::from_secs(10)));
    let (mut trouble, mut is_new) = (None, true);
    loop {
        registration.withdrawn.clone_from(&faults.borrow_and_update());
        registration = registration.capabilities(cell.capabilities(*has_engine.borrow_and_update()));
        registration.engine_error = cell.engine.loss.borrow().clone();
        let (sent, answer) = (Instant::now(), beat(cell, &client, &registration).await);
        let code = answer.as_ref().err().map(crate::Error::code);
        match (answer, code) {
            (Ok(()), _) => {
                trouble.inspect(|_| tracing::info!("heartbeats get through again"));
                let since = cell.presence.held_since().unwrap_or(sent);
                let (is_withdrawn, offers_containers) =
                    (registration.withdrawn.is_some(), registration.can(Capability::Containers));
                let lease = Lease { since, until: sent + ttl, is_withdrawn, offers_containers };
                cell.presence.lease.send_replace(Some(lease));
                is_new = false;
            }
            (Err(error), Some(ErrorCode::Unauthenticated | ErrorCode::Forbidden)) if is_new => return error,
            _ if code == trouble => {}
            (Err(error), Some(ErrorCode::Conflict)) => {
                cell.presence.lease.send_replace(None);
                tracing::error!(error = error.detail(), "refused; starting nothing until that presence has lapsed");
            }
            (Err(error), Some(ErrorCode::Invalid)) => {
                tracing::error!(error = error.detail(), "cannot send heartbeats; upgrade the daemons before the cells");
            }
            (Err(error), _) => {
                tracing::warn!(error = error.detail(), "cannot send heartbeats; what runs here keeps running");
            }
        }
        trouble = code;
        tokio::select! {
            () = sleep(if trouble.is_some() { PAUSE_MAX.min(interval) } else { interval }) => {}
            _ = faults.changed() => {}
            _ = has_engine.changed() => {}
        }
    }
}
