//! A write of a desired LRP, and the follow-up that settles its indices before the call returns.

use futures_util::StreamExt;
use trimtab_engine::{Core, Done, Permit, Snapshot, Tx, even_when_full};
use trimtab_schemas::stored::{Id, Key, Slot, Tombstone};
use trimtab_schemas::{ActualState, Applied, DesiredLrp, ErrorCode, Presence, Result};

use super::LrpFamily;
use super::rules::desired::{self, Expected};
use super::rules::version;
use crate::reads::Reads;

pub(super) async fn write(
    core: &Core,
    guid: Id,
    rule: impl FnMut(&mut Tx<'_>) -> Result<Applied<DesiredLrp>> + Send + 'static,
) -> Result<Applied<DesiredLrp>> {
    let permit = core.admit()?;
    let done = core.submit::<LrpFamily, _>(permit.clone(), rule).await?;
    follow_up(core, &permit, &guid, &done, false).await;
    Ok(done.reply)
}

/// Says whether there was a record.
pub(super) async fn remove(core: &Core, guid: Id, precondition: Expected) -> Result<bool> {
    let permit = core.admit()?;
    let attempt = |leave_tombstone: bool| {
        let (guid, precondition) = (guid.clone(), precondition.clone());
        core.submit::<LrpFamily, _>(permit.clone(), move |tx| {
            desired::remove(tx, &guid, &precondition, leave_tombstone)
        })
    };
    let done = even_when_full(attempt).await?;
    follow_up(core, &permit, &guid, &done, true).await;
    Ok(done.reply)
}

/// The processes whose desired LRPs a transaction writes, each with whether it removes that.
pub(crate) fn written(tx: &Tx<'_>) -> Vec<(Id, bool)> {
    let writes = tx.decision().writes.iter();
    writes
        .filter_map(|(key, put)| if let Key::Desired(guid) = key { Some((guid.clone(), put.is_none())) } else { None })
        .collect()
}

/// The desired write stands whatever happens here: convergence finishes what is left.
pub(crate) async fn follow_up<T>(core: &Core, permit: &Permit, guid: &Id, done: &Done<T>, removed: bool) {
    if !core.is_dry_run()
        && let Err(error) = settle(core, permit, guid, done, removed).await
    {
        tracing::warn!(%guid, %error, "left some indices for convergence to settle");
    }
}

async fn settle<T>(core: &Core, permit: &Permit, guid: &Id, done: &Done<T>, removed: bool) -> Result<()> {
    let snapshot = core.after(done).await?;
    let tombstone = snapshot.get::<Tombstone>(&Key::Tombstone(guid.clone())).ok().flatten().map(|found| **found);
    let may_retire = |index: u32| removed || tombstone.is_some_and(|tombstone| tombstone.covers(index));
    let rules = unsettled(&snapshot, guid, may_retire).into_iter().map(|index| {
        let (guid, may_retire) = (guid.clone(), may_retire(index));
        ((), move |tx: &mut Tx<'_>| desired::settle(tx, &guid, index, may_retire))
    });
    let mut results = core.submit_each::<LrpFamily, _, _>(permit, rules.collect());
    let has_versions_to_tidy = {
        let mut tx = Tx::new(core.world(&snapshot), 0);
        version::tidy(&mut tx, guid);
        tx.has_writes()
    };
    drop(snapshot);
    let mut outcome = Ok(());
    while let Some(((), result)) = results.next().await {
        match result {
            // The rest would only wait out their own deadlines.
            Err(error) if error.code() == ErrorCode::Unavailable => return Err(error),
            result => outcome = outcome.and(result),
        }
    }
    if tombstone.is_some() || has_versions_to_tidy {
        let guid = guid.clone();
        let collect = move |tx: &mut Tx<'_>| {
            desired::drop_spent_tombstone(tx, &guid);
            version::tidy(tx, &guid);
            Ok(())
        };
        core.submit::<LrpFamily, _>(permit.clone(), collect).await?;
    }
    outcome
}

/// The wanted indices with no ordinary record or a crashed one, and the readable unwanted ones that may be retired.
fn unsettled(snapshot: &Snapshot, guid: &Id, may_retire: impl Fn(u32) -> bool) -> Vec<u32> {
    let Ok(desired) = snapshot.read::<DesiredLrp>(&Key::Desired(guid.clone())) else { return Vec::new() };
    if desired.as_ref().is_some_and(|desired| desired.game_server.is_some()) {
        return Vec::new();
    }
    let wanted = desired.map_or(0, |desired| desired.instances);
    let (mut indices, mut unseen) = (Vec::new(), 0);
    for (index, entry) in snapshot.slots(guid, 0) {
        indices.extend(unseen..index.min(wanted));
        unseen = index.saturating_add(1);
        let needs_work = |slot: &Slot| match index < wanted {
            true => slot.get(Presence::Ordinary).is_none_or(|record| record.state == ActualState::Crashed),
            false => may_retire(index) && slot.records.iter().any(|record| !record.stopping),
        };
        indices.extend(entry.read::<Slot>().is_some_and(|slot| needs_work(&slot)).then_some(index));
    }
    indices.extend(unseen..wanted);
    indices
}
