//! Keeps the backend from growing: compacts old history, and sweeps dead processes' lane marks and forgotten cells' latches.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::Instant;
use trimtab_schemas::stored::{Collection, LaneMark};

use super::election::Term;
use crate::backend::{Fault, Txn};
use crate::core::Core;
use crate::ports::is_idle_latch;

/// History outlives its retention by up to one such part of it.
const ROUNDS_PER_RETENTION: u32 = 10;
/// Far longer than any request can be on its way. A live lane whose mark is swept just writes it again.
const MARK_IDLE_LIMIT: Duration = Duration::from_secs(60 * 60);

pub(super) async fn run(core: &Core, term: Option<&Term>) -> Infallible {
    let retention = core.settings.timing.history_retention;
    let mut seen: VecDeque<(Instant, u64)> = VecDeque::new();
    let mut compacted = 0;
    loop {
        seen.push_back((Instant::now(), core.mirror.latest().revision));
        let old = std::iter::from_fn(|| seen.pop_front_if(|(at, _)| at.elapsed() >= retention)).last();
        if let Some((_, revision)) = old.filter(|(_, revision)| core.compacts() && *revision != compacted) {
            match core.compact(revision).await {
                Ok(()) => compacted = revision,
                Err(error) => tracing::warn!(%error, "cannot compact history"),
            }
        }
        if let Err(error) = sweep(core, term).await {
            tracing::warn!(%error, "cannot sweep old keys");
        }
        tokio::time::sleep(retention / ROUNDS_PER_RETENTION).await;
    }
}

/// Bypasses the committer, whose own marks may be among them.
async fn sweep(core: &Core, term: Option<&Term>) -> Result<(), Fault> {
    let (snapshot, now) = (core.mirror.latest(), core.settings.clock.now());
    for (key, entry) in snapshot.scan(Collection::Lane).chain(snapshot.scan(Collection::Latch)) {
        if entry.as_kind::<LaneMark>().is_some_and(|mark| now.since(mark.at) > MARK_IDLE_LIMIT)
            || is_idle_latch(&snapshot, key)
        {
            let mut sweep = Txn::swap(key, entry.revision, None);
            sweep.guards.extend(term.map(Term::guard));
            core.backend.commit(&sweep.into()).await?;
        }
    }
    Ok(())
}
