//! Answers each GameServerAllocation once, in its status, and deletes it soon after.

use std::time::Duration;

use super::{GameServerAllocation, joined, set_status, source_of};
use crate::agones::allocation::response;
use crate::agones::view;
use crate::*;

/// How long the answer can be read.
const KEPT_FOR: Duration = Duration::from_secs(60);
const ANSWERED: &str = "answeredAt";

pub(super) struct Allocations;

/// The key is this life of the object, so a call that is made again takes no second server.
async fn answer(asked: &Resource<GameServerAllocation>, store: &Store) -> Result<Value> {
    let request = source_of(asked).allocation()?;
    let key = format!("gsa-{}", asked.metadata.tag.unwrap_or_default().epoch);
    let held = store.game_servers().allocate_server(&request.value.request_key(key)).await?;
    let lists = store.game_servers().get(&held.namespace, &held.name).await.map(|server| server.status.lists);
    let more = json!({
        "state": "Allocated",
        "counters": held.counts,
        "lists": view::lists(&lists.unwrap_or_default()),
        "warnings": ([request.warnings, held.warnings.clone()].concat()),
    });
    Ok(joined(json!(response(held)), more))
}

impl Controller for Allocations {
    type Kind = GameServerAllocation;

    fn name(&self) -> &str {
        "agones-allocations"
    }

    async fn reconcile(&self, asked: Resource<GameServerAllocation>, store: &Store) -> Result<Requeue, BoxError> {
        let now = store.transact(|tx| Ok(tx.now())).await?;
        if let Some(answered) = asked.status[ANSWERED].as_u64().map(Timestamp::from_unix_nanos) {
            let Some(rest) = KEPT_FOR.checked_sub(now.since(answered)).filter(|rest| !rest.is_zero()) else {
                let Metadata { namespace, name, tag, .. } = &asked.metadata;
                let same = Precondition::Tag(tag.unwrap_or_default());
                store.api::<GameServerAllocation>(namespace).delete_if(name, same).await?;
                return Ok(Requeue::OnChange);
            };
            return Ok(Requeue::After(rest));
        }
        let status = answer(&asked, store).await.or_else(|error| {
            let state = match error.code() {
                ErrorCode::NoServerAvailable => "UnAllocated",
                ErrorCode::Contention => "Contention",
                ErrorCode::Invalid => "Error",
                _ => return Err(error),
            };
            Ok(json!({"state": state, "error": error.to_string()}))
        })?;
        set_status(store, &asked, joined(status, json!({ANSWERED: now}))).await?;
        Ok(Requeue::OnChange)
    }
}
