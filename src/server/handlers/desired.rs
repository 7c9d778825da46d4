//! Desired LRPs.

use trimtab::{Applied, DesiredLrp};

use super::conditional::{self, Condition, applied, current, failed_precondition, removed};
use super::{Reply, ok};
use crate::server::bodies::Scale;
use crate::server::call::Call;

const GUID: &str = "process_guid";

/// Swaps the stored record for what `change` makes of it, if `tags` covers it.
async fn swap(call: &Call, tags: &str, change: impl Fn(&DesiredLrp) -> Option<DesiredLrp>) -> Reply {
    let lrps = call.store().lrps();
    let write = async |stored: DesiredLrp| {
        let after = change(&stored);
        after.iter().try_for_each(|after| after.applied_over(Some(&stored)).map(drop))?;
        Ok(lrps.change_desired_lrp(Some(&stored), after.as_ref()).await)
    };
    written(conditional::swap(tags, async || lrps.get_desired_lrp(call.segment(GUID)).await, write).await?)
}

fn written(result: Option<Applied<DesiredLrp>>) -> Reply {
    result.map_or_else(|| removed(true), applied)
}

pub(in crate::server) async fn list(call: Call) -> Reply {
    ok(call.store().lrps().get_all_desired_lrps(&call.query()?).await?)
}

pub(in crate::server) async fn get(call: Call) -> Reply {
    current(&call, &call.store().lrps().get_desired_lrp(call.segment(GUID)).await?)
}

pub(in crate::server) async fn put(call: Call) -> Reply {
    let lrp: DesiredLrp = call.record()?;
    let lrps = call.store().lrps();
    match Condition::of(&call)? {
        Condition::None => applied(lrps.desire_lrp(&lrp).await?),
        Condition::Absent => written(lrps.change_desired_lrp(None, Some(&lrp)).await.map_err(failed_precondition)?),
        Condition::Matches(tags) => swap(&call, &tags, |_| Some(lrp.clone())).await,
    }
}

pub(in crate::server) async fn delete(call: Call) -> Reply {
    match Condition::of(&call)? {
        Condition::Matches(tags) => swap(&call, &tags, |_| None).await,
        _ => removed(call.store().lrps().remove_desired_lrp(call.segment(GUID)).await?),
    }
}

pub(in crate::server) async fn scale(call: Call) -> Reply {
    let Scale { instances } = call.body()?;
    match Condition::of(&call)? {
        // A count that is not the user's gets the same refusal either way.
        Condition::Matches(tags)
            if call
                .store()
                .lrps()
                .get_desired_lrp(call.segment(GUID))
                .await
                .ok()
                .is_none_or(|lrp| lrp.scaled_by.is_none()) =>
        {
            swap(&call, &tags, |stored| Some(stored.clone().instances(instances))).await
        }
        _ => applied(call.store().lrps().scale_lrp(call.segment(GUID), instances).await?),
    }
}

pub(in crate::server) async fn instances(call: Call) -> Reply {
    ok(call.store().lrps().instance_status(call.segment(GUID)).await?)
}
