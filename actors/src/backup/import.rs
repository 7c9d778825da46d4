//! Writes a backup into an empty store.
//!
//! Each transaction also moves the import's checkpoint, and is guarded by it. So a step can be repeated, by any
//! process, and while the checkpoint is unfinished every process refuses to act on the half that is there.

use std::time::Duration;

use futures_util::future::try_join_all;
use trimtab_engine::Snapshot;
use trimtab_engine::backend::{Batch, Range, Txn, Write};
use trimtab_schemas::backup::{BackupId, ImportStep, StoredValue, leading};
use trimtab_schemas::check::Validate;
use trimtab_schemas::stored::{ImportCheckpoint, Key, Record, Stored, decode, encode};
use trimtab_schemas::{Error, ErrorCode, Result, Timing};

use crate::Families;

/// How long an imported key lasts.
enum Life {
    Durable,
    For(Duration),
    Over,
}

/// A cell gets its whole time to come back. A domain's owner must make a timed promise again, since the
/// desired LRPs of an old backup are just what freshness guards against.
fn life(key: &Key, record: impl FnOnce() -> Record, timing: &Timing) -> Life {
    match key {
        Key::Stop(..) => Life::For(timing.stop_request_ttl),
        Key::Presence(_) | Key::Domain(_) => match record() {
            Record::Presence(cell) => Life::For(cell.ttl_ms.map_or(timing.cell_ttl, Duration::from_millis)),
            Record::Domain(domain) if domain.ttl_ms == 0 => Life::Durable,
            _ => Life::Over,
        },
        _ => Life::Durable,
    }
}

/// A store counts as empty with cells that have only said that they are there, and with the ends of deleted processes.
fn must_be_empty(snapshot: &Snapshot, note: &str) -> Result<()> {
    let is_record = |key: &&Key| match key {
        Key::Cell(_) | Key::Presence(_) | Key::Guard(..) | Key::End(..) => false,
        key => trimtab_schemas::backup::is_backed_up(key),
    };
    match snapshot.from(Key::Identity).map(|(key, _)| key).find(is_record) {
        Some(key) => Err(conflict(format!("the store is not empty: it holds {key}{note}"))),
        None => Ok(()),
    }
}

fn conflict(cause: impl Into<String>) -> Error {
    Error::new(ErrorCode::Conflict, cause)
}

fn move_checkpoint(from_revision: u64, backup: &BackupId, imported: u64) -> Txn {
    let checkpoint = ImportCheckpoint { backup: backup.clone(), imported };
    Txn::swap(Key::Import, from_revision, Some(encode(&checkpoint.into_record(), None)))
}

impl Families {
    /// Takes one step of an import, and says how many records are in.
    pub async fn import_step(&self, step: &ImportStep) -> Result<u64> {
        step.validate()?;
        let _permit = self.core.admit()?;
        if step.records.is_empty() { self.begin(&step.backup).await } else { self.go_on(step).await }
    }

    async fn begin(&self, backup: &BackupId) -> Result<u64> {
        // The store is looked at again once the checkpoint is there, as a write may have come in between.
        loop {
            let snapshot = self.core.current_or_partial().await?;
            let revision = snapshot.revision_of(&Key::Import);
            match &snapshot.unfinished_import {
                Some(checkpoint) if checkpoint.imported > 0 && checkpoint.backup == *backup => {
                    return Ok(checkpoint.imported);
                }
                Some(checkpoint) if checkpoint.imported > 0 => {
                    return Err(conflict(format!(
                        "another backup, with the checksum {}, is partly imported; finish that, or use a new store",
                        checkpoint.backup.sha256
                    )));
                }
                _ => {}
            }
            let last = snapshot
                .get::<ImportCheckpoint>(&Key::Import)
                .ok()
                .flatten()
                .filter(|checkpoint| checkpoint.backup == *backup);
            let is_done = last.is_some_and(|checkpoint| !checkpoint.is_unfinished());
            let txn =
                match must_be_empty(&snapshot, if is_done { "; this backup was imported into it whole" } else { "" }) {
                    Err(_) if snapshot.unfinished_import.is_some() => Txn::swap(Key::Import, revision, None),
                    Err(error) => return Err(error),
                    Ok(()) if backup.records == 0 || (last.is_some() && !is_done) => return Ok(0),
                    Ok(()) => move_checkpoint(revision, backup, 0),
                };
            self.commit_own(txn).await?;
        }
    }

    async fn go_on(&self, step: &ImportStep) -> Result<u64> {
        loop {
            let stored =
                self.core.ask(|backend| async move { backend.range(Range::key(Key::Import)).await }).await?.items.pop();
            let (record, revision) =
                stored.map(|(_, value)| (decode(&Key::Import, &value.bytes).record, value.revision)).unzip();
            let checkpoint = record
                .as_ref()
                .and_then(ImportCheckpoint::from_record)
                .filter(|checkpoint| checkpoint.backup == step.backup);
            let imported = checkpoint.ok_or_else(|| conflict("no import of this backup has begun"))?.imported;
            let done = imported.checked_sub(step.offset).and_then(|done| usize::try_from(done).ok());
            let some =
                leading(done.and_then(|done| step.records.get(done..)).unwrap_or_default(), self.core.step_keys());
            if some.is_empty() {
                return Ok(imported);
            }
            let mut txn = move_checkpoint(revision.unwrap_or_default(), &step.backup, imported + some.len() as u64);
            let writes = try_join_all(some.iter().map(|value| self.write_of(value))).await?;
            txn.writes.extend(writes.into_iter().flatten());
            self.commit_own(txn).await?;
        }
    }

    /// No two keys share a lease, or one cell's heartbeats would keep another present.
    async fn write_of(&self, value: &StoredValue) -> Result<Option<Write>> {
        let key = value.key();
        let lease = match life(&key, || decode(&key, value.bytes()).record, &self.core.settings.timing) {
            Life::Durable => None,
            Life::For(ttl) => Some(self.core.ask(move |backend| async move { backend.grant(ttl).await }).await?.id),
            Life::Over => return Ok(None),
        };
        Ok(Some(Write { key: key.to_bytes(), value: Some(value.bytes().to_vec()), lease }))
    }

    /// Whether it was applied shows in the checkpoint.
    async fn commit_own(&self, mut txn: Txn) -> Result<()> {
        if let Some(term) = self.core.term() {
            term.must_last_in(&self.core.cache.latest())?;
            txn.guards.push(term.guard());
        }
        let batch = std::sync::Arc::new(Batch::from(txn));
        let commit = self.core.ask(move |backend| {
            let batch = batch.clone();
            async move { backend.commit(&batch).await }
        });
        commit.await.map(drop).map_err(|error| error.with_unknown_outcome(true))
    }
}
