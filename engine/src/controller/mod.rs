//! The one runtime on which every background loop runs, built in or a user's.
//!
//! A [`Controller`] says which keys a change concerns, and what to do about keys. Its actor does the rest: it takes
//! the controller's commands, waits to lead, follows events, queues and merges keys, keeps timers, retries with
//! back-off, and recovers from panics. Passes are spawned, so commands never wait behind them.

mod actor;
mod queue;
mod registry;
mod signals;

use std::time::Duration;

pub(crate) use registry::{Actors, Registration, register};
use trimtab_schemas::{Change, Error, EventKind, Result, Timestamp};

use crate::core::Core;
use crate::election::Duty;
use crate::snapshot::Snapshot;

pub trait Controller: Send + Sync + Sized + 'static {
    /// What it works on. No two passes have the same key at once.
    type Key: Clone + Ord + Send + Unpin + 'static;
    /// What a caller who asks for a pass is told.
    type Report: Clone + Default + Send + 'static;

    /// Says which keys a change concerns. It runs on the store's thread, and `snapshot` holds the change.
    fn affected(&self, _snapshot: &Snapshot, _change: &Change, _triggers: &mut Triggers<Self::Key>) {}

    /// Makes one pass. Unless a caller asked for it, every write through `core` is fenced.
    ///
    /// The future is dropped if the term ends. After an error or a panic, all of `work` is tried again.
    fn run(&self, core: &Core, work: Work<Self::Key>) -> impl Future<Output = Result<Outcome<Self>>> + Send;

    /// A term begins.
    fn elected(&self) {}

    /// Changes may have been missed, so the next resync is more than a precaution.
    fn missed_changes(&self) {}
}

/// How a controller is run.
#[derive(Clone)]
pub struct Spec {
    pub(crate) name: String,
    pub(crate) duty: Duty,
    kind: Option<String>,
    resync_interval: Duration,
    /// None for no events; empty for all.
    triggers: Option<Vec<EventKind>>,
    /// None if one pass at a time takes every key that is due.
    workers: Option<Workers>,
    runtime: Option<tokio::runtime::Handle>,
    /// Of a duty's controllers, this is the one that logs when a term begins and ends.
    speaks_for_duty: bool,
}

/// How many passes, of one key each, may run at once.
#[derive(Clone, Copy)]
pub struct Workers {
    pub in_all: usize,
    /// A key that only a resync has brought up starts only while fewer than this many passes run.
    pub for_rechecks: usize,
}

impl Spec {
    /// It starts each term with a resync, and makes another `resync_interval` after the end of each.
    pub fn new(name: impl Into<String>, duty: Duty, resync_interval: Duration) -> Self {
        Self {
            name: name.into(),
            duty,
            kind: None,
            resync_interval,
            triggers: None,
            workers: None,
            runtime: None,
            speaks_for_duty: false,
        }
    }

    /// Has it hear of these kinds of event; of every kind, if there are none.
    pub fn triggers(self, kinds: &[EventKind]) -> Self {
        Self { triggers: Some(kinds.to_vec()), ..self }
    }

    /// Tells other processes, through its candidacy in a user's election, which of the users' kinds it reconciles.
    pub fn serves(self, kind: impl Into<String>) -> Self {
        Self { kind: Some(kind.into()), ..self }
    }

    /// Gives each key a pass of its own, so that a slow key holds up no other.
    pub fn workers(self, workers: Workers) -> Self {
        Self { workers: Some(workers), ..self }
    }

    /// Spawns its passes on the caller's runtime, and not on the store's thread.
    pub fn on_this_runtime(self) -> Self {
        Self {
            runtime: tokio::runtime::Handle::try_current().ok().filter(|_| !crate::simulation::is_running()),
            ..self
        }
    }
}

/// What a pass is to look at.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Work<K> {
    /// Keys that a change, a timer or a retry has brought up.
    Keys(Vec<K>),
    /// A key that a resync answered with [`Next::Recheck`].
    Recheck(K),
    /// Everything, in case something was missed. With workers, it should only list the keys to recheck.
    Resync,
    /// Everything, for callers who wait for the report.
    Requested,
    /// The same, writing nothing.
    DryRun,
}

impl<K> Work<K> {
    /// None if it is about everything.
    pub fn into_keys(self) -> Option<Vec<K>> {
        match self {
            Self::Keys(keys) => Some(keys),
            Self::Recheck(key) => Some(vec![key]),
            Self::Resync | Self::Requested | Self::DryRun => None,
        }
    }
}

/// When a key must be looked at again, even if nothing changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Never,
    /// At once.
    Now,
    /// When no other key is waiting.
    Recheck,
    /// By the store's clock.
    At(Timestamp),
    /// By real time, or a little later, so that a stream of these shares a few passes.
    After(Duration),
}

/// The keys that some changes concern.
pub struct Triggers<K>(Vec<(K, Next)>);

impl<K> Triggers<K> {
    pub fn add(&mut self, key: K, next: Next) {
        self.0.push((key, next));
    }

    pub fn now(&mut self, keys: impl IntoIterator<Item = K>) {
        self.0.extend(keys.into_iter().map(|key| (key, Next::Now)));
    }
}

/// What came of a pass. A key of the pass that is in neither list is at rest.
pub struct Outcome<C: Controller> {
    pub next: Vec<(C::Key, Next)>,
    /// Each is logged, counted and tried again with back-off.
    pub failures: Vec<(C::Key, Error)>,
    pub report: C::Report,
}

impl<C: Controller> Default for Outcome<C> {
    fn default() -> Self {
        Self { next: Vec::new(), failures: Vec::new(), report: C::Report::default() }
    }
}

impl<C: Controller> Outcome<C> {
    /// A resync's answer for a controller with workers.
    pub fn recheck(keys: impl IntoIterator<Item = C::Key>) -> Self {
        Self { next: keys.into_iter().map(|key| (key, Next::Recheck)).collect(), ..Self::default() }
    }
}
