//! Sends a batch at most once, whatever happens to its replies.
//!
//! Each batch is guarded by its worker's sequence key, which it also rewrites with its own number. So it can be sent
//! again after a time-out: only one copy can land, and the key then says that one did. The next batch rewrites the
//! key as well, which fences a copy that is still on its way. The key is also the top-level put without which etcd
//! before 3.5.33 does not count a batch against its quota.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::time::Instant;
use trimtab_schemas::stored::{Id, Key, Sequence, Stored, decode, encode};

use crate::backend::{Batch, Committed, Expect, Fault, Guard, Range, Txn, retry};
use crate::backoff::Backoff;
use crate::core::Shared;

/// How a batch is sent.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Sequenced,
    /// Without the put of the sequence key, which a full database would refuse.
    DeletesOnly,
}

/// What became of a batch.
pub(super) enum Outcome {
    /// It was applied at this revision, and these of its transactions succeeded.
    Landed(u64, Vec<bool>),
    /// It was not applied, and never will be.
    Failed(Fault),
    /// It may have been applied, or may be yet.
    Unknown(Fault),
}

pub(super) struct Sender {
    shared: Arc<Shared>,
    key: Key,
    /// When the key was last written, as far as we know; 0 if it is absent.
    key_revision: u64,
    number: u64,
    /// A copy of a batch may still be on its way, guarded by the key as it is now.
    unfenced: bool,
    /// A copy may be on its way that is guarded by the key's absence, which removing it would bring back.
    must_stay: bool,
}

impl Sender {
    pub(super) fn new(shared: Arc<Shared>, worker: Id) -> Self {
        Self { shared, key: Key::Sequence(worker), key_revision: 0, number: 0, unfenced: false, must_stay: false }
    }

    /// Fills in the batch's outer transaction.
    pub(super) async fn send(&mut self, batch: &mut Batch) -> Outcome {
        self.number += 1;
        let mut in_doubt = false;
        let outcome = match self.send_until_known(batch, &mut in_doubt).await {
            Ok((revision, applied)) => {
                (self.key_revision, self.unfenced) = (revision, false);
                self.shared.health.clear();
                return Outcome::Landed(revision, applied);
            }
            Err(fault) if in_doubt => Outcome::Unknown(fault),
            Err(fault) => Outcome::Failed(fault),
        };
        self.unfenced |= in_doubt;
        outcome
    }

    async fn send_until_known(&mut self, batch: &mut Batch, in_doubt: &mut bool) -> Result<(u64, Vec<bool>), Fault> {
        let deadline = Instant::now() + self.shared.settings.timing.call_timeout;
        let value = encode(&Sequence { batch: self.number, at: self.shared.settings.clock.now() }.into_record(), None);
        let mut backoff = Backoff::default();
        loop {
            batch.outer = Txn::swap(&self.key, self.key_revision, Some(value.clone()));
            batch.outer.guards.push(self.no_import()?);
            let fault = match self.shared.backend.commit(batch).await {
                Ok(Committed { revision, applied: Some(applied) }) => return Ok((revision, applied)),
                // An import has begun, or the key has moved: a copy of this batch landed, or an older batch did, or it was collected.
                Ok(Committed { applied: None, .. }) => match self.find_landed(batch, *in_doubt).await? {
                    Some(landed) => return Ok(landed),
                    None => Fault::Unreachable(
                        "the worker's sequence key, or an import's checkpoint, keeps changing".to_owned(),
                    ),
                },
                // etcd may apply the write that fills it, and still report an error.
                Err(Fault::NoSpace) => {
                    let earlier = std::mem::replace(in_doubt, true);
                    let landed = self.find_landed(batch, earlier).await.map_err(|_| Fault::NoSpace)?;
                    *in_doubt = earlier;
                    return landed.ok_or(Fault::NoSpace);
                }
                Err(fault @ Fault::Interrupted(_)) => {
                    *in_doubt = true;
                    self.must_stay |= self.key_revision == 0;
                    self.shared.health.note(&fault);
                    fault
                }
                Err(fault @ Fault::Unreachable(_)) if *in_doubt => fault,
                Err(fault) => return Err(fault),
            };
            if Instant::now() >= deadline {
                return Err(fault);
            }
            backoff.pause().await;
        }
    }

    /// A process whose cache is behind must not write into an import, which would overwrite what it had acknowledged.
    fn no_import(&self) -> Result<Guard, Fault> {
        let snapshot = self.shared.cache.latest();
        snapshot.must_be_whole().map_err(|error| Fault::Rejected(error.detail().to_owned()))?;
        Ok(Guard { key: Key::Import.to_bytes(), expect: Expect::Revision(snapshot.revision_of(&Key::Import)) })
    }

    /// Reads the key. If it has this batch's number, history shows which transactions were applied.
    async fn find_landed(&mut self, batch: &Batch, in_doubt: bool) -> Result<Option<(u64, Vec<bool>)>, Fault> {
        let (backend, timeout) = (&self.shared.backend, self.shared.settings.timing.call_timeout);
        let stored = retry(timeout, || backend.range(Range::key(&self.key))).await?.items.pop();
        let Some((_, value)) = stored else {
            let was_collected = std::mem::take(&mut self.key_revision) > 0;
            return if was_collected && in_doubt { Err(Fault::Compacted(0)) } else { Ok(None) };
        };
        self.key_revision = value.revision;
        let record = decode(&self.key, &value.bytes).record;
        if Sequence::from_record(&record).is_none_or(|sequence| sequence.batch != self.number) {
            return Ok(None);
        }
        let update = retry(timeout, || async {
            let mut feed = backend.watch(value.revision - 1, false).await?;
            let silent = |_| Err(Fault::Interrupted("the backend sent no history in time".to_owned()));
            tokio::time::timeout(timeout, feed.next()).await.unwrap_or_else(silent)
        });
        let changes = update.await?.changes;
        let written: HashSet<&[u8]> =
            changes.iter().filter(|change| change.revision == value.revision).map(|change| &change.key[..]).collect();
        let applied = |txn: &Txn| txn.writes.iter().any(|write| written.contains(&write.key[..]));
        Ok(Some((value.revision, batch.inner.iter().map(applied).collect())))
    }

    /// Sends deletes with no sequence key. A lost reply then leaves their outcome unknown.
    pub(super) async fn send_deletes(&self, batch: &Batch) -> Outcome {
        match self.shared.backend.commit(batch).await {
            Ok(Committed { revision, applied }) => Outcome::Landed(revision, applied.unwrap_or_default()),
            Err(fault @ (Fault::Interrupted(_) | Fault::NoSpace)) => Outcome::Unknown(fault),
            Err(fault) => Outcome::Failed(fault),
        }
    }

    /// Removes the key at shutdown, unless it still has a batch to fence. The leader deletes what is left.
    pub(super) async fn retire(&self) {
        if self.key_revision > 0
            && !(self.unfenced || self.must_stay)
            && let Err(fault) = self.shared.backend.commit(&Txn::swap(&self.key, self.key_revision, None).into()).await
        {
            tracing::debug!(%fault, "left a sequence key behind");
        }
    }
}
