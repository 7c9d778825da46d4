//! Keys that last only while their owner keeps renewing them.

use std::time::Duration;

use trimtab_engine::backend::{Fault, LeaseId};
use trimtab_engine::{Core, Lifetime, Tx};
use trimtab_schemas::Result;
use trimtab_schemas::stored::Key;

use crate::lrp::{LrpFamily, Owned, Writes};

/// Puts `record` for `ttl` from now, or for ever without one, together with whatever `also` writes.
///
/// An unchanged record only has its lease renewed, which writes nothing. `same_ttl` says whether a
/// stored record's lease is of the length wanted, and `may_replace` whether it may give way to `record`.
pub(super) async fn renew<R: Owned + Clone + PartialEq + Send + 'static, T: Send + 'static>(
    core: &Core,
    key: Key,
    record: R,
    ttl: Option<Duration>,
    same_ttl: impl Fn(&R) -> bool,
    may_replace: fn(&R, &R) -> Result<()>,
    mut also: impl FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let permit = core.admit_renewal()?;
    let mut current = None;
    let lease = match ttl.filter(|_| !core.is_dry_run()) {
        Some(ttl) => {
            let snapshot = core.current().await?;
            core.must_lead_in(&snapshot)?;
            let stored = snapshot.entry(&key).and_then(|entry| Some((entry.record_as::<R>()?.clone(), entry.lease())));
            current = Some(snapshot);
            // A caller who is refused must not keep the lease alive.
            stored.iter().try_for_each(|(stored, _)| may_replace(stored, &record))?;
            let held = stored.and_then(|(stored, lease)| lease.filter(|_| same_ttl(&stored)));
            Some(live_lease(core, held, ttl).await?)
        }
        None => None,
    };
    let mut rule = move |tx: &mut Tx<'_>| {
        let stored = tx.get::<R>(&key).ok().flatten();
        stored.iter().try_for_each(|stored| may_replace(stored, &record))?;
        let unchanged = stored.as_deref() == Some(&record);
        if !unchanged || tx.unguarded().entry(&key).is_some_and(|entry| entry.lease() != lease) {
            tx.put_for(key.clone(), record.clone(), lease.map_or(Lifetime::Durable, Lifetime::Lease));
        }
        also(tx)
    };
    // Most renewals say nothing new, and a snapshot that was current during this call is proof enough of that.
    if let Some(reply) = current.and_then(|snapshot| core.answer_on(&snapshot, &mut rule)) {
        return Ok(reply);
    }
    Ok(core.submit::<LrpFamily, _>(permit, rule).await?.reply)
}

/// Renews `held`, or grants a new lease if there is none or it has ended.
async fn live_lease(core: &Core, held: Option<LeaseId>, ttl: Duration) -> Result<LeaseId> {
    core.ask(move |backend| async move {
        if let Some(lease) = held {
            match backend.keep_alive(lease).await {
                Err(Fault::LeaseGone) => {}
                renewed => return renewed.map(|()| lease),
            }
        }
        Ok(backend.grant(ttl).await?.id)
    })
    .await
}
