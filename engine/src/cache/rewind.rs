//! Makes the snapshot of an earlier revision out of a later one, by undoing the writes in between.
//!
//! The two share every record that has not changed, so this costs as much as those writes, however large the store.

use foldhash::HashSet;
use trimtab_schemas::stored::Key;

use super::echoes;
use crate::backend::{Fault, Value, retry};
use crate::core::Shared;
use crate::events::catch_up::next_or_progress;
use crate::snapshot::{Snapshot, known_key};

/// The entries that it brings back have the revision asked for, and no lease, since history has only their bytes.
pub(crate) async fn to(shared: &Shared, later: &Snapshot, revision: u64) -> Result<Snapshot, Fault> {
    let timeout = shared.settings.timing.call_timeout;
    let attempt = || async {
        let (mut snapshot, mut undone, mut through) = (later.clone(), HashSet::<Key>::default(), revision);
        let mut feed = shared.backend.watch(revision, true).await?;
        while through < later.revision {
            let update = next_or_progress(&mut feed, timeout).await?;
            through = update.through;
            for change in update.changes.into_iter().filter(|change| change.revision <= later.revision) {
                // Only a key's first write replaced the value that it had then.
                if let Some(key) = known_key(&change.key).filter(|key| undone.insert(key.clone())) {
                    let stored = change.before.map(|bytes| Value { bytes, revision, lease: None });
                    snapshot.set(&key, stored.as_ref().map(|value| (echoes::read(&key, &value.bytes), value)));
                }
                tokio::task::coop::consume_budget().await;
            }
        }
        snapshot.revision = revision;
        Ok(snapshot)
    };
    retry(timeout, attempt).await
}
