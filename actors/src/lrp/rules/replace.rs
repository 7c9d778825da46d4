//! The steps of an update or a drain within one index, and taking them back.

use trimtab_engine::Tx;
use trimtab_schemas::Presence::{Evacuating, Ordinary};
use trimtab_schemas::{ActualLrp, DesiredLrp, LeaveCause};

use super::converge::Order;
use super::slot::SlotEdit;
use super::stop::{is_on_draining_cell, is_reachable, retire};
use crate::game_server::fleet;

/// Puts an evacuating instance back in its place if the cause has ended, and says whether it did.
///
/// An instance that an update has set aside also goes back if its cell is lost or drained, since the last good version
/// must replace it then, and not one that may never run.
pub(super) fn call_off(tx: &mut Tx<'_>, slot: &mut SlotEdit, lrp: &DesiredLrp) -> bool {
    let Some(old) = slot.get(Evacuating).filter(|old| !old.stopping && old.leaving_for.is_some()) else { return false };
    let stays = is_reachable(tx, old) && !is_on_draining_cell(tx, old);
    let is_over = match old.leaving_for {
        Some(LeaveCause::Update) => {
            let is_replaced = slot.get(Ordinary).is_some_and(ActualLrp::is_serving);
            lrp.updating().is_none() || !lrp.outdates(old) || !(stays || is_replaced)
        }
        _ => stays,
    };
    if !is_over {
        return false;
    }
    for record in &mut slot.records {
        match record.presence {
            Evacuating => (record.presence, record.leaving_for) = (Ordinary, None),
            Ordinary => record.presence = Evacuating,
            _ => {}
        }
    }
    retire(tx, slot, |_, record| record.presence != Ordinary);
    true
}

/// Carries out the orders that change a record's part in an update or a fleet, and says whether it had one.
pub(super) fn obey(tx: &mut Tx<'_>, slot: &mut SlotEdit, lrp: &DesiredLrp, order: Order) -> bool {
    let is_alone = slot.records.len() == 1;
    let Some(record) = slot.get_mut(Ordinary) else { return false };
    record.trial &= lrp.updating().is_some();
    match order {
        Order::Keep | Order::Create | Order::Retire => return false,
        // Its cell may have gone since the plan was made.
        Order::Prove if !record.is_serving() => return false,
        Order::Try => record.trial = true,
        Order::EndTrial | Order::Prove => record.trial = false,
        Order::Surge | Order::Swap if is_alone => {
            (record.presence, record.leaving_for) = (Evacuating, Some(LeaveCause::Update));
            slot.fill(tx, &lrp.domain);
        }
        Order::Surge | Order::Swap => {}
        Order::Withdraw => _ = retire(tx, slot, |_, record| record.presence == Ordinary),
        Order::Close(cause) => {
            retire(tx, slot, |_, _| true);
            slot.records
                .iter_mut()
                .filter(|record| !record.stopping)
                .for_each(|record| record.leaving_for = Some(cause));
        }
        Order::Reopen => (record.draining, record.leaving_for) = (false, None),
        Order::Mark { is_outdated } => fleet::mark_outdated(tx, record, is_outdated),
    }
    if matches!(order, Order::Prove | Order::Swap) {
        retire(tx, slot, |_, record| record.is_superseded());
    }
    true
}
