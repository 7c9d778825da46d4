//! Holds an instance's stop back until routers have let go of it.
//!
//! A routed instance is marked as stopping, which takes it out of the routes, and gets its stop request only later.
//! If routers have named themselves, that is soon after each has fetched the change. If not, it is after a delay.

use std::sync::Arc;
use std::time::Duration;

use trimtab_engine::{Lifetime, Snapshot, Tx, World};
use trimtab_schemas::stored::{Collection, Id, Key, Unrouted};
use trimtab_schemas::{
    ActualLrp, DesiredLrp, Epoch, Error, NamedRouter, Result, Route, ScaledBy, Timestamp, Timing, Unrouting,
};

use super::slot::SlotEdit;
use crate::lrp::Writes;
use crate::reads::Reads;

/// How long a router may take to act on what it has fetched. Traefik reloads at most every 2 seconds.
pub(crate) fn reload_time(timing: &Timing) -> Duration {
    timing.retire_delay.min(Duration::from_secs(3))
}

/// The routes that send requests to a process.
pub(crate) fn routes_to<'s>(snapshot: &'s Snapshot, guid: &'s str) -> impl Iterator<Item = &'s Arc<Route>> {
    let routes = snapshot.referrers(Key::Desired(guid.into()), Collection::Route);
    let routes = routes.filter_map(|key| snapshot.get::<Route>(&key).ok()?);
    routes.filter(move |route| route.processes().any(|process| process == guid))
}

pub(crate) fn any_is_named(snapshot: &Snapshot) -> bool {
    snapshot.all::<NamedRouter>().next().is_some()
}

/// The named routers that have not fetched what was written at `revision`.
pub(crate) fn behind(snapshot: &Snapshot, revision: u64) -> impl Iterator<Item = &Arc<NamedRouter>> {
    snapshot.all::<NamedRouter>().filter(move |router| router.revision < revision)
}

/// Whether a router that may send requests to the process has stopped fetching.
pub(super) fn is_any_blind_to(snapshot: &Snapshot, guid: &str) -> bool {
    snapshot.all::<NamedRouter>().any(|router| router.blind_since.is_some())
        && routes_to(snapshot, guid).next().is_some()
}

/// Until when a router that is behind is waited for. It cannot fetch while the store itself is away.
pub(crate) fn patience_ends(world: World<'_>, since: Timestamp) -> Timestamp {
    since.max(world.in_touch_since).plus(world.timing.router_limit)
}

/// When the process left its last route, if routers may not know yet. That is now, if it still has one.
pub(super) fn routed_until(world: World<'_>, guid: &str) -> Option<Timestamp> {
    if routes_to(world.snapshot, guid).next().is_some() {
        return Some(world.now);
    }
    let left = world.snapshot.get::<Unrouted>(&Key::Unrouted(guid.into())).ok()??.at;
    (any_is_named(world.snapshot) || world.now.since(left) < world.timing.retire_delay).then_some(left)
}

/// The wait that the stop of a serving record needs. `has_sibling` says whether another record of its slot serves.
/// The other slots are read unguarded, so two stops at the same moment may each wait for the other's sake.
pub(super) fn hold_for(world: World<'_>, record: &ActualLrp, has_sibling: bool) -> Option<Box<Unrouting>> {
    let since = routed_until(world, &record.process_guid).filter(|_| !record.ports.is_empty())?;
    let (snapshot, guid) = (world.snapshot, Id::from(record.process_guid.as_str()));
    let is_needless = match snapshot.get::<DesiredLrp>(&Key::Desired(guid.clone())).ok().flatten() {
        // With no other instance to take the requests, waiting would only put the replacement off.
        Some(lrp) if lrp.wants(record.index) => {
            let others = snapshot.records(&guid, record.index).chain(snapshot.records(&guid, 0));
            !has_sibling && !others.filter(|other| other.index != record.index).any(|other| other.is_serving())
        }
        // A rollout lowers a count only after the instances beyond it have left the routers.
        Some(lrp) => lrp.scaled_by == Some(ScaledBy::Rollout),
        None => false,
    };
    (!is_needless).then(|| Box::new(Unrouting::new(since)))
}

/// When something is next to be done about a wait, in a slot that was last written at `revision`.
pub(in crate::lrp) fn due(world: World<'_>, revision: u64, unrouting: &Unrouting) -> Timestamp {
    match unrouting.until {
        Some(until) => until,
        None if !any_is_named(world.snapshot) => {
            unrouting.since.max(world.in_touch_since).plus(world.timing.retire_delay)
        }
        None if behind(world.snapshot, revision).next().is_none() => world.now,
        None => patience_ends(world, unrouting.since),
    }
}

/// Moves on the waits that are due. It must see the slot as it is stored, since routers can have fetched only that.
pub(super) fn end_waits(tx: &Tx<'_>, slot: &mut SlotEdit) {
    let (world, key) = (tx.unguarded_world(), Key::Slot(slot.guid.clone(), slot.index));
    for record in &mut slot.records {
        let Some(unrouting) = &mut record.unrouting else { continue };
        let revision = world.snapshot.revision_of(&key);
        if due(world, revision, unrouting) > world.now {
            continue;
        }
        let is_fetched = any_is_named(world.snapshot) && behind(world.snapshot, revision).next().is_none();
        if is_fetched && unrouting.until.is_none() {
            unrouting.until = Some(world.now.plus(reload_time(world.timing)));
        } else {
            record.unrouting = None;
        }
    }
}

/// Notes that a router has kept something waiting for too long, unless it has fetched `revision` since.
pub(crate) fn give_up_on(tx: &mut Tx<'_>, name: &str, revision: u64) {
    let key = Key::Router(name.into());
    let stored = tx.get::<NamedRouter>(&key).ok().flatten();
    if let Some(router) = stored.filter(|router| router.revision < revision && router.blind_since.is_none()) {
        let mut router = (*router).clone();
        router.blind_since = Some(tx.now());
        tx.put(key, router);
    }
}

/// What a router has been given.
#[derive(Clone, Copy)]
pub struct Fetch {
    pub(crate) revision: u64,
    pub(crate) digest: Epoch,
    /// The newest revision up to that one which a stop or a rollout waits for.
    pub(crate) awaited: u64,
}

impl Fetch {
    pub(crate) fn is_news_for(&self, stored: Option<&NamedRouter>) -> bool {
        stored.is_none_or(|router| {
            let has_changed =
                router.digest != self.digest || router.revision < self.awaited || router.blind_since.is_some();
            has_changed && router.revision <= self.revision
        })
    }
}

/// A poll that brings nothing new writes nothing.
pub(crate) fn note_fetch(tx: &mut Tx<'_>, name: &str, fetch: Fetch) {
    let key = Key::Router(name.into());
    if fetch.is_news_for(tx.get::<NamedRouter>(&key).ok().flatten().as_deref()) {
        tx.put(key, NamedRouter::new(name, fetch.revision, fetch.digest, tx.now()));
    }
}

pub(crate) fn must_have_room_for(snapshot: &Snapshot, name: &str) -> Result<()> {
    let is_known = snapshot.entry(&Key::Router(name.into())).is_some();
    if !is_known && snapshot.scan(Collection::Router).count() >= NamedRouter::COUNT_MAX {
        let cause =
            format!("would be one more than the {} routers that a store keeps; delete some", NamedRouter::COUNT_MAX);
        return Err(Error::invalid("router", cause));
    }
    Ok(())
}

/// Says whether there was such a router.
pub(crate) fn forget(tx: &mut Tx<'_>, name: &str) -> bool {
    let key = Key::Router(name.into());
    let existed = tx.exists(&key);
    tx.delete(key);
    existed
}

/// Notes that a route has stopped naming a process, so that a stop which follows at once still waits for routers.
pub(crate) fn note_unrouted(tx: &mut Tx<'_>, guid: &str) {
    if tx.unguarded().entry(&Key::Desired(guid.into())).is_some() {
        let lifetime = Lifetime::AtLeast(tx.timing().retire_delay.max(tx.timing().router_limit));
        tx.put_for(Key::Unrouted(guid.into()), Unrouted { at: tx.now() }, lifetime);
    }
}
