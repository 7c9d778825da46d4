//! Keeps an emptied backend from emptying the routers.
//!
//! The instances still run then, and a router that gets no document keeps the one that it has. So a daemon that lives
//! through the loss writes down which routes it knew, and no daemon gives out a document until they are back.

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use trimtab_engine::{Core, Snapshot, Tx};
use trimtab_schemas::stored::{Collection, Key, LostRoutes};
use trimtab_schemas::{Result, Route};

use super::{TrafficFamily, Writes};

/// The names must fit in one value. Any beyond these are not waited for.
const NAMES_MAX: usize = 4_000;

/// The routes that this process has seen vanish, until it has written that down.
#[derive(Default)]
pub(crate) struct Memory(Mutex<Vec<String>>);

impl Memory {
    /// What it returns writes the loss down, for the daemons that did not see it. If that fails, the next poll does.
    pub(crate) fn note_relisting(&self, core: Core, old: &Snapshot, new: &Snapshot) -> BoxFuture<'static, ()> {
        if old.epoch() != new.epoch() && new.scan(Collection::Route).next().is_none() {
            let known = old.all::<Route>().map(|route| route.to_string()).chain(missing(old));
            let mut lost = self.0.lock();
            lost.extend(known);
            lost.truncate(NAMES_MAX);
        }
        Box::pin(async move { drop(reason(&core, &core.cache.latest()).await) })
    }
}

fn is_stored(snapshot: &Snapshot, route: &str) -> bool {
    route
        .split_once('/')
        .is_some_and(|(namespace, name)| snapshot.entry(&Collection::Route.named(namespace, name)).is_some())
}

fn listed(snapshot: &Snapshot) -> Option<&[String]> {
    Some(&snapshot.get::<LostRoutes>(&Key::LostRoutes).ok()??.routes)
}

/// Importing a backup settles which routes there are.
fn still_missing<'r>(snapshot: &Snapshot, lost: &'r [String]) -> impl Iterator<Item = &'r String> {
    lost.iter().filter(|route| snapshot.entry(&Key::Import).is_none() && !is_stored(snapshot, route))
}

fn missing(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    still_missing(snapshot, listed(snapshot).unwrap_or_default()).cloned()
}

/// Why routers get no document now, if they do not.
pub(super) async fn reason(core: &Core, snapshot: &Snapshot) -> Option<String> {
    let memory = &core.controller::<TrafficFamily>().memory.0;
    let (stored, remembered) = (listed(snapshot), memory.lock().clone());
    let lost = stored.unwrap_or(&remembered);
    let mut missing = still_missing(snapshot, lost).peekable();
    // The record stays when it is empty, so that a daemon which remembers the same loss later does not bring it up again.
    let routes = if missing.peek().is_some() { lost.to_vec() } else { Vec::new() };
    if stored.map_or(!remembered.is_empty(), |stored| stored != routes) {
        let revision = snapshot.revision_of(&Key::LostRoutes);
        let write = move |tx: &mut Tx<'_>| {
            if tx.unguarded().revision_of(&Key::LostRoutes) == revision {
                tx.put(Key::LostRoutes, LostRoutes { routes: routes.clone() });
            }
            Ok(())
        };
        if let Err(error) = core.decide::<TrafficFamily, _>(write).await {
            tracing::warn!(%error, "cannot write down which routes were lost");
        }
    } else if stored.is_some() {
        memory.lock().clear();
    }
    let (first, count) = (missing.next()?, 1 + missing.count());
    Some(format!(
        "the store was emptied, so routers get no routes and keep those that they have. Routes still missing: {count}, such \
         as {first}. Apply them again, move to a store that a backup was imported into, or give them up with `trimtab resume-routing`"
    ))
}

/// Says whether any route was still missing.
pub(super) async fn give_up(core: &Core) -> Result<bool> {
    let was_held = reason(core, &*core.current().await?).await.is_some();
    let clear = |tx: &mut Tx<'_>| {
        tx.put(Key::LostRoutes, LostRoutes::default());
        Ok(())
    };
    if was_held {
        core.decide::<TrafficFamily, _>(clear).await?;
    }
    Ok(was_held)
}
