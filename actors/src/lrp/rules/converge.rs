//! The convergence rules for one slot, applied in order as one write.

use std::time::Duration;

use trimtab_engine::{Tx, World};
use trimtab_schemas::ActualState::{Claimed, Crashed, Unclaimed};
use trimtab_schemas::Presence::{Evacuating, Ordinary, Suspect};
use trimtab_schemas::stored::{Id, Key, Slot};
use trimtab_schemas::{ActualLrp, DesiredLrp, EndCause, Ending, LeaveCause, Result, RuleCounts, Timestamp};

use super::backoff::restart_due;
use super::desired::tombstone;
use super::slot::{SlotEdit, has_superseded, vacate};
use super::stop::{is_reachable, request_stops, retire};
use super::{failure, replace, routers};
use crate::game_server::fleet::{self, Usage};

/// After an outage, a cell gets this long to say that it has started what it was given.
const REPORT_GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(in crate::lrp) struct Converged {
    pub(in crate::lrp) rules: RuleCounts,
    /// The stale domain that keeps an unwanted record here from being retired.
    pub(in crate::lrp) held_back_by: Option<String>,
}

/// What the plan of a fleet or an update wants of one index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::lrp) enum Order {
    Keep,
    Create,
    Retire,
    /// Put its record on trial, and create that if there is none.
    Try,
    /// Set its instance aside, beside a replacement that is on trial.
    Surge,
    /// The same, but stop the old instance at once.
    Swap,
    /// End its trial, and stop the instance that it replaces.
    Prove,
    /// End its trial, so that it is treated like any other index.
    EndTrial,
    /// Stop its ordinary instance, and leave any that is set aside.
    Withdraw,
    /// Stop its game server, or close that to joins for as long as the cause lasts.
    Close(LeaveCause),
    Reopen,
    /// Tell its game server whether it is outdated.
    Mark {
        is_outdated: bool,
    },
}

/// Whether [`slot`] is sure to do nothing to a wanted slot that is kept. Nearly all are so, and this needs no transaction.
pub(in crate::lrp) fn is_at_rest(world: World<'_>, slot: &Slot, is_present: impl Fn(&str) -> bool) -> bool {
    matches!(&slot.records[..], [only] if only.presence == Ordinary
        && only.state != Crashed
        && !(only.stopping || only.draining || only.trial)
        && claim_due(only, world).is_none_or(|due| due > world.now)
        && fleet::usage_on(world.snapshot, only) != Usage::Ended
        && only.cell_id.as_deref().is_none_or(is_present))
}

/// By when its cell must have started a placed instance. From then on the cell times it.
pub(in crate::lrp) fn claim_due(record: &ActualLrp, world: World<'_>) -> Option<Timestamp> {
    let waits = record.placed
        && record.state == Claimed
        && record.presence == Ordinary
        && record.waiting.is_none()
        && !(record.starting || record.stopping || record.draining);
    let limit = world.timing.claim_limit;
    waits.then(|| record.since.plus(limit).max(world.in_touch_since.plus(REPORT_GRACE.min(limit))))
}

pub(in crate::lrp) fn slot(tx: &mut Tx<'_>, guid: &Id, index: u32, order: Order) -> Result<Converged> {
    let desired = tx.get::<DesiredLrp>(&Key::Desired(guid.clone()))?;
    let mut slot = SlotEdit::open(tx, guid, index)?;
    let mut done = Converged::default();

    let wanted = desired.filter(|desired| desired.wants(index));
    routers::end_waits(tx, &mut slot);
    end_departures(tx, &mut slot, &mut done.rules);
    let is_called_off = wanted.as_ref().is_some_and(|desired| replace::call_off(tx, &mut slot, desired));
    done.rules.updated = is_called_off.into();
    let had_ordinary = slot.get(Ordinary).is_some();
    follow_cells(tx, &mut slot, &mut done.rules);
    // An order is meant for the ordinary record that the plan saw, and not for one that has since taken its place.
    let is_displaced = is_called_off || (had_ordinary && done.rules.restored > 0);
    let order = if is_displaced { Order::Keep } else { order };
    match &wanted {
        Some(desired) => keep_wanted(tx, &mut slot, desired, order, &mut done.rules),
        None => retire_unwanted(tx, &mut slot, &mut done),
    }
    done.rules.retired += retire(tx, &mut slot, |tx, record| {
        let is_condemned = record.draining && (record.leaving_for.is_none() || wanted.is_none());
        order == Order::Retire || is_condemned || fleet::usage(tx, record) == Usage::Ended
    });
    done.rules.stops_requested = request_stops(tx, &slot);
    slot.save(tx);
    Ok(done)
}

/// A record on its way out does not wait for a cell that is absent, nor evacuate for ever.
/// A placed instance does evacuate until its replacement runs, since it may be all that its index has.
fn end_departures(tx: &mut Tx<'_>, slot: &mut SlotEdit, rules: &mut RuleCounts) {
    let may_expire = |record: &ActualLrp| record.presence == Evacuating && !record.placed && !record.is_superseded();
    let is_replaced = slot.get(Ordinary).is_some_and(ActualLrp::is_serving);
    let is_leaving =
        |record: &ActualLrp| record.stopping || may_expire(record) || (record.is_superseded() && is_replaced);
    rules.lost = slot.remove(|record| is_leaving(record) && !is_reachable(tx, record));
    rules.evacuations_expired = retire(tx, slot, |tx, record| {
        may_expire(record) && tx.now().since(record.presence_since) > tx.timing().evacuation_limit
    });
}

/// An absent cell may only be cut off, so its record is set aside and not deleted.
fn follow_cells(tx: &mut Tx<'_>, slot: &mut SlotEdit, rules: &mut RuleCounts) {
    if slot.get(Suspect).is_some_and(|suspect| !suspect.stopping && is_reachable(tx, suspect)) {
        // A placed replacement may have started, so it stays listed until its cell has stopped it.
        let has_room = slot.get(Evacuating).is_none();
        if let Some(replacement) = slot.get_mut(Ordinary).filter(|record| record.placed) {
            replacement.stopping = true;
            if has_room {
                replacement.presence = Evacuating;
            } else if is_reachable(tx, replacement) {
                return;
            }
        }
        slot.remove(|record| record.presence == Ordinary);
        slot.get_mut(Suspect).into_iter().for_each(|suspect| suspect.presence = Ordinary);
        rules.restored = 1;
    }
    let has_stand_in = slot.get(Suspect).is_some() || has_superseded(&slot.records);
    let Some(record) = slot.get_mut(Ordinary).filter(|record| record.cell_id.is_some()) else { return };
    if is_reachable(tx, record) {
        return;
    }
    if has_stand_in {
        vacate(record, Unclaimed);
        rules.released = 1;
    } else {
        record.presence = Suspect;
        rules.suspected = 1;
    }
}

/// A fleet's lost server keeps its index to itself, since a replacement that ran there would end its match.
fn keep_wanted(tx: &mut Tx<'_>, slot: &mut SlotEdit, desired: &DesiredLrp, order: Order, rules: &mut RuleCounts) {
    let is_due = desired.game_server.is_none() || matches!(order, Order::Create | Order::Try);
    rules.created = (is_due && slot.fill(tx, &desired.domain)).into();
    let has_obeyed = replace::obey(tx, slot, desired, order);
    *if matches!(order, Order::Close(_)) { &mut rules.retired } else { &mut rules.updated } += u64::from(has_obeyed);
    if let Some(record) = slot.get_mut(Ordinary)
        && claim_due(record, tx.unguarded_world()).is_some_and(|due| due <= tx.now())
    {
        let (cell, limit) = (record.cell_id.as_deref().unwrap_or_default(), tx.timing().claim_limit);
        let ending = Ending::new(EndCause::NotReady, format!("its cell {cell} did not report it within {limit:?}"));
        let instance = record.instance_guid.clone();
        failure::count(tx.unguarded_world(), record, &ending, Some(desired));
        slot.departure = instance.map(|instance| (instance, ending));
        rules.claims_expired = 1;
    } else if let Some(record) = slot.get_mut(Ordinary).filter(|record| record.state == Crashed)
        && (failure::forgive(tx.unguarded(), record, desired)
            || restart_due(record, desired, tx.timing()).is_some_and(|due| due <= tx.now()))
    {
        record.state = Unclaimed;
        rules.restarted = 1;
    }
}

/// Without a fresh domain or an explicit call, a missing desired record may only have been lost.
fn retire_unwanted(tx: &mut Tx<'_>, slot: &mut SlotEdit, done: &mut Converged) {
    let explicit = tombstone(tx, &slot.guid).is_some_and(|tombstone| tombstone.covers(slot.index));
    let may_retire = |tx: &mut Tx<'_>, record: &ActualLrp| {
        let allowed = explicit || tx.exists_readable(&Key::Domain(record.domain.as_str().into()));
        if !allowed && !record.stopping {
            done.held_back_by = Some(record.domain.clone());
        }
        allowed
    };
    done.rules.retired = retire(tx, slot, may_retire);
}
