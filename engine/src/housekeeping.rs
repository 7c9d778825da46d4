//! Keeps the backend from growing: compacts old history, and deletes keys that serve no purpose any more.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_schemas::Result;
use trimtab_schemas::stored::{Collection, CompactionRefusal, Key, Sequence, Stored};

use crate::backend::{Backend, Txn};
use crate::blueprint::Blueprint;
use crate::controller::{Controller, Outcome, Spec, Work};
use crate::core::Core;
use crate::election::{Duty, Term};
use crate::settings::Settings;
use crate::snapshot::Snapshot;
use crate::tx::{Lifetime, Tx};

pub(crate) const COMPACTION: &str = "compaction";
/// History outlives its retention by up to one such part of it.
const ROUNDS_PER_RETENTION: u32 = 10;
/// Far longer than any request can be on its way. A live worker whose sequence key is deleted just writes it again.
const SEQUENCE_IDLE_LIMIT: Duration = Duration::from_secs(60 * 60);

pub(crate) fn add_to(blueprint: &mut Blueprint, settings: &Settings, backend: &dyn Backend) {
    let (compacts, interval) = (settings.compacts(backend), settings.timing.history_retention / ROUNDS_PER_RETENTION);
    // A process that has the backend to itself needs no election to keep house.
    let (collecting, compacting) = match backend.traits().exclusive {
        true => (Duty::Always, compacts.then_some(Duty::Always)),
        false => (Duty::convergence(), Some(Duty::built_in(COMPACTION).able(compacts))),
    };
    blueprint.controller(Collector, Spec::new("housekeeping", collecting, interval));
    compacting.map(|duty| blueprint.controller(Compactor::default(), Spec::new(COMPACTION, duty, interval)));
}

#[derive(Default)]
struct Compactor {
    /// The revision at each round, back to the newest that is older than the retention.
    seen: Mutex<VecDeque<(Instant, u64)>>,
    compacted: Mutex<u64>,
}

impl Compactor {
    /// The newest revision that is older than the retention.
    fn due(&self, retention: Duration, newest: u64) -> Option<u64> {
        let mut seen = self.seen.lock();
        seen.push_back((Instant::now(), newest));
        while seen.get(1).is_some_and(|(at, _)| at.elapsed() >= retention) {
            seen.pop_front();
        }
        seen.front().filter(|(at, _)| at.elapsed() >= retention).map(|(_, revision)| *revision)
    }
}

/// Why the backend does not let the leader compact, if it does not.
pub(crate) fn refusal(snapshot: &Snapshot) -> Option<&str> {
    Some(&snapshot.get::<CompactionRefusal>(&Key::CompactionRefusal).ok()??.cause)
}

impl Controller for Compactor {
    type Key = ();
    type Report = ();

    async fn run(&self, core: &Core, _: Work<()>) -> Result<Outcome<Self>> {
        let newest = core.cache.revision();
        // Compacting up to the first revision drops nothing, and shows at once whether a shared backend allows it.
        let trial = (!core.backend.traits().exclusive).then_some(1);
        let due = self.due(core.settings.timing.history_retention, newest).or(trial);
        // A restore may have taken the store back to before that revision.
        let Some(revision) = due.filter(|revision| *revision <= newest && *revision != *self.compacted.lock()) else {
            return Ok(Outcome::default());
        };
        let cause = core.compact_unless_refused(revision).await?.err();
        match &cause {
            Some(cause) => tracing::warn!(cause, "cannot compact history"),
            None => *self.compacted.lock() = revision,
        }
        if cause.as_deref() != refusal(&core.cache.latest()) {
            let put = cause.map(|cause| (CompactionRefusal { cause }.into_record(), Lifetime::Durable));
            let record = move |tx: &mut Tx<'_>| {
                tx.write(Key::CompactionRefusal, put.clone());
                Ok(())
            };
            core.submit::<Collector, ()>(core.admit()?, record).await?;
        }
        Ok(Outcome::default())
    }
}

/// Its actor also takes the engine's own commands.
pub(crate) struct Collector;

impl Controller for Collector {
    type Key = ();
    type Report = ();

    /// Bypasses the commit workers, whose own sequence keys may be among those deleted.
    async fn run(&self, core: &Core, _: Work<()>) -> Result<Outcome<Self>> {
        let (snapshot, now) = (core.cache.latest(), core.settings.clock.now());
        for (key, entry) in snapshot.scan(Collection::Sequence).chain(snapshot.scan(Collection::Guard)) {
            if entry.record_as::<Sequence>().is_some_and(|sequence| now.since(sequence.at) > SEQUENCE_IDLE_LIMIT)
                || core.hooks.is_garbage(&snapshot, key)
            {
                let mut delete = Txn::swap(key, entry.revision, None);
                delete.guards.extend(core.term().map(Term::guard));
                core.backend.commit(&delete.into()).await?;
            }
        }
        Ok(Outcome::default())
    }
}
