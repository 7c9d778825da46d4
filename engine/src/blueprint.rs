//! What is built on the engine: indexes, controllers, and a few hooks.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use trimtab_schemas::stored::{Collection, Key, Record};
use trimtab_schemas::{Change, WatchOptions};

use crate::controller::{self, Controller, Registration, Spec};
use crate::core::Core;
use crate::index::Index;
use crate::snapshot::{Entries, Snapshot};

/// The places where the engine needs to know what records mean. Each must be quick.
pub trait Hooks: Send + Sync + 'static {
    /// The collection that [`published`](Self::published) reads.
    fn staged_collection(&self) -> Collection;

    /// The changes of staged records that this write makes visible. `staged` is the store at that revision.
    fn published(&self, key: &Key, before: Option<&Record>, after: Option<&Record>, staged: &Snapshot) -> Vec<Change>;

    /// A record as readers see it, with whatever has been published for it.
    fn as_seen(&self, snapshot: &Snapshot, record: &Record) -> Record;

    /// At least the first `count` keys from `start` on that can pass `options`, if an index narrows those down.
    fn narrow<'s>(
        &self,
        snapshot: &'s Snapshot,
        options: &'s WatchOptions,
        start: &Key,
        count: usize,
    ) -> Option<Entries<'s>>;

    /// Hears of each change once, as the cache applies it.
    fn observe(&self, change: &Change);

    /// Hears that the store has been listed again, before any reader sees `new`. What it returns is run afterwards.
    fn relisted(&self, core: Core, old: &Snapshot, new: &Snapshot) -> BoxFuture<'static, ()>;

    /// Whether a key with no events serves no purpose any more, so that the leader should delete it.
    fn is_garbage(&self, snapshot: &Snapshot, key: &Key) -> bool;
}

/// Everything that a store runs beside the engine. It is started in the order that it was added, so a seed replays.
pub struct Blueprint {
    pub(crate) hooks: Arc<dyn Hooks>,
    /// Holds no record, and every index.
    pub(crate) blank: Snapshot,
    pub(crate) controllers: Vec<Registration>,
}

impl Blueprint {
    pub fn new(hooks: impl Hooks) -> Self {
        Self { hooks: Arc::new(hooks), blank: Snapshot::default(), controllers: Vec::new() }
    }

    pub fn index(&mut self, index: impl Index) -> &mut Self {
        self.blank.add_index(index);
        self
    }

    /// Gives a controller an actor of its own.
    pub fn controller<C: Controller>(&mut self, controller: impl Into<Arc<C>>, spec: Spec) -> &mut Self {
        self.controllers.push(controller::register(controller.into(), spec));
        self
    }
}
