//! Leader election: each candidate writes a key under a lease, and the oldest key leads.
//!
//! A leader that is paused cannot know that it was replaced, so leading proves nothing by itself.
//! Each of its writes is guarded by its key, through [`Term::fence`].

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use trimtab_schemas::stored::{Candidate, Collection, Key};
use trimtab_schemas::{Error, Result};

use crate::backend::{Expect, Guard, Lease, LeaseId, retry};
use crate::core::Core;
use crate::lifecycle::COURTESY_TIMEOUT;
use crate::snapshot::{Entry, Snapshot};
use crate::tx::{Lifetime, Tx};

const PAUSE_BETWEEN_CAMPAIGNS: Duration = Duration::from_secs(1);

/// One spell as leader.
#[derive(Clone, Debug)]
pub(crate) struct Term {
    pub(crate) key: Key,
    /// When the key was created. It is never rewritten.
    revision: u64,
}

impl Term {
    /// Makes a rule's writes depend on this term still lasting.
    pub(crate) fn fence(&self, tx: &mut Tx<'_>) -> Result<()> {
        if tx.check(&self.key, Expect::Revision(self.revision)) { Ok(()) } else { Err(deposed()) }
    }

    /// The same, for a transaction that is not a rule's.
    pub(crate) fn guard(&self) -> Guard {
        Guard { key: self.key.to_bytes(), expect: Expect::Revision(self.revision) }
    }
}

/// A rule whose writes depend on `term` still lasting, if there is one.
pub(crate) fn fenced<T, R: FnMut(&mut Tx<'_>) -> Result<T>>(
    term: Option<&Term>,
    mut rule: R,
) -> impl FnMut(&mut Tx<'_>) -> Result<T> + use<T, R> {
    let term = term.cloned();
    move |tx| {
        term.iter().try_for_each(|term| term.fence(tx))?;
        rule(tx)
    }
}

fn deposed() -> Error {
    Error::unavailable("this process's lease as a candidate has ended")
}

/// The leading candidate. A key with no lease would lead for ever, so it does not count.
pub(crate) fn leader(snapshot: &Snapshot) -> Option<(&Key, &Entry)> {
    snapshot.scan(Collection::Leader).filter(|(_, entry)| entry.lease.is_some()).min_by_key(|(_, entry)| entry.revision)
}

/// Stands for election until the store starts to close, running `lead` during each term.
pub(super) async fn run(core: &Core, lead: impl AsyncFn(Term) -> Infallible) {
    loop {
        let mut lease: Option<LeaseId> = None;
        let ended = core.closing.run_until_cancelled(campaign(core, &mut lease, &lead)).await;
        if core.term.lock().take().is_some() {
            tracing::info!("no longer leading convergence");
        }
        if let Some(lease) = lease {
            // If this fails the lease runs out by itself.
            let _ = timeout(COURTESY_TIMEOUT, retry(COURTESY_TIMEOUT, || core.backend.revoke(lease))).await;
        }
        let Some(Err(error)) = ended else { return };
        tracing::warn!(%error, "standing for election again");
        core.closing.run_until_cancelled(tokio::time::sleep(PAUSE_BETWEEN_CAMPAIGNS)).await;
    }
}

async fn campaign(
    core: &Core,
    granted: &mut Option<LeaseId>,
    lead: &impl AsyncFn(Term) -> Infallible,
) -> Result<Infallible> {
    let timing = &core.settings.timing;
    core.mirror.until(|snapshot| snapshot.unfinished_import.is_none()).await;
    if core.backend.traits().exclusive {
        // Any candidate on a backend that only we can open is a dead process.
        let dead: Vec<_> = core.mirror.latest().scan(Collection::Leader).filter_map(|(_, entry)| entry.lease).collect();
        for lease in dead {
            core.backend.revoke(lease).await?;
        }
    }
    let (lease, asked) = retry(timing.call_timeout, || async {
        let asked = Instant::now();
        Ok((core.backend.grant(timing.leader_ttl).await?, asked))
    })
    .await?;
    *granted = Some(lease.id);

    tokio::select! {
        error = renew(core, lease, asked) => Err(error),
        _ = core.mirror.until(|snapshot| snapshot.unfinished_import.is_some()) => {
            Err(Error::unavailable("an import has begun, so nobody leads until it is done"))
        }
        result = stand(core, lease.id, lead) => result,
    }
}

async fn stand(core: &Core, lease: LeaseId, lead: &impl AsyncFn(Term) -> Infallible) -> Result<Infallible> {
    let key = Key::Leader(format!("{lease:x}").into());
    let candidate = Candidate { name: core.settings.name.clone(), compacts: core.compacts() };
    let ours = key.clone();
    let enter = move |tx: &mut Tx<'_>| {
        tx.put_for(ours.clone(), candidate.clone(), Lifetime::Lease(lease));
        Ok(())
    };
    let done = core.submit(&core.owners.lrps, Core::admit_own(), enter).await?;
    core.after(&done).await?;
    let term = Term { key, revision: done.revision };

    // A snapshot that has our key has every older one, so being first in it is being first.
    let is_over = |snapshot: &Snapshot| snapshot.revision_of(&term.key) != term.revision;
    let is_first = |snapshot: &Snapshot| leader(snapshot).is_some_and(|(key, _)| *key == term.key);
    if is_over(&*core.mirror.until(|snapshot| is_over(snapshot) || is_first(snapshot)).await) {
        return Err(deposed());
    }
    tracing::info!("leading convergence");
    core.last_pass.lock().take();
    *core.metrics.full_pass_at.lock() = Instant::now();
    *core.term.lock() = Some(term.clone());
    tokio::select! {
        _ = core.mirror.until(is_over) => Err(deposed()),
        never = lead(term.clone()) => Ok(never),
    }
}

/// Renews the lease until that fails. Its time counts from when a renewal was sent, not from the reply.
async fn renew(core: &Core, lease: Lease, mut renewed: Instant) -> Error {
    loop {
        sleep_until(renewed + lease.ttl / 3).await;
        let sent = Instant::now();
        match timeout_at(renewed + lease.ttl, retry(lease.ttl, || core.backend.keep_alive(lease.id))).await {
            Ok(Ok(())) => renewed = sent,
            Ok(Err(fault)) if fault.is_transient() => return fault.into(),
            _ => return deposed(),
        }
    }
}
