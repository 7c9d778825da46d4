//! Keeps the backend from growing: compacts old history, and deletes keys that serve no purpose any more.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_schemas::Result;
use trimtab_schemas::stored::{Collection, Sequence};

use crate::backend::{Backend, Txn};
use crate::blueprint::Blueprint;
use crate::controller::{Controller, Outcome, Spec, Work};
use crate::core::Core;
use crate::election::{Duty, Term};
use crate::settings::Settings;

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
    /// The revision at each round, back to the start of the retention.
    seen: Mutex<VecDeque<(Instant, u64)>>,
    compacted: Mutex<u64>,
}

impl Controller for Compactor {
    type Key = ();
    type Report = ();

    async fn run(&self, core: &Core, _: Work<()>) -> Result<Outcome<Self>> {
        let (retention, newest) = (core.settings.timing.history_retention, core.cache.revision());
        let old = {
            let mut seen = self.seen.lock();
            seen.push_back((Instant::now(), newest));
            std::iter::from_fn(|| seen.pop_front_if(|(at, _)| at.elapsed() >= retention)).last()
        };
        // A restore may have taken the store back to before that revision.
        if let Some((_, revision)) =
            old.filter(|(_, revision)| *revision <= newest && *revision != *self.compacted.lock())
        {
            core.compact(revision).await?;
            *self.compacted.lock() = revision;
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
