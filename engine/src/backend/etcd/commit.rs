//! Sends a batch as one etcd transaction: flat if that works, else nested.
//!
//! Nested transactions let each command fail alone, but etcd applies a flat one faster. If every
//! guard holds the two do the same, and a flat one that fails has written nothing.

use std::sync::atomic::Ordering;

use etcd_client::{Compare, CompareOp, PutOptions, TxnOp, TxnOpResponse};
use foldhash::{HashSet, HashSetExt};

use super::{EtcdBackend, revision_of, signed};
use crate::backend::{Batch, Committed, Expect, Fault, Guard, Txn, Write};

/// After a lost race this many batches go nested at once, since a flat one that fails is a wasted trip.
const NESTED_AFTER_CONFLICT: u32 = 16;

impl EtcdBackend {
    pub(super) async fn commit_batch(&self, batch: &Batch) -> Result<Committed, Fault> {
        let member = self.members.current().await?;
        let send = async |txn| member.call(self.timeout, member.kv.clone().txn(txn)).await;
        let contended = self.nested_for.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        if contended.is_err()
            && let Some(flat) = self.flat(batch)
        {
            let reply = send(flat).await?;
            if reply.succeeded() {
                return Ok(Committed {
                    revision: revision_of(reply.header()),
                    applied: Some(vec![true; batch.inner.len()]),
                });
            }
        }

        let reply = send(self.nested(&batch.outer, &batch.inner)).await?;
        let inner_result = |response: TxnOpResponse| match response {
            TxnOpResponse::Txn(inner) => Some(inner.succeeded()),
            _ => None,
        };
        let applied: Option<Vec<bool>> =
            reply.succeeded().then(|| reply.op_responses().into_iter().filter_map(inner_result).collect());
        if applied.as_ref().is_some_and(|applied| applied.contains(&false)) {
            self.nested_for.store(NESTED_AFTER_CONFLICT, Ordering::Relaxed);
        }
        Ok(Committed { revision: revision_of(reply.header()), applied })
    }

    /// The batch as all or nothing, if that fits and differs from the nested form.
    fn flat(&self, batch: &Batch) -> Option<etcd_client::Txn> {
        let all = || [&batch.outer].into_iter().chain(&batch.inner);
        let mut seen: HashSet<&Guard> = HashSet::with_capacity(batch.inner.len() + 1);
        let guards: Vec<&Guard> = all().flat_map(|txn| &txn.guards).filter(|guard| seen.insert(guard)).collect();
        let writes = || all().flat_map(|txn| &txn.writes);
        let fits = guards.len().max(writes().count()) <= self.members.config.max_txn_ops;
        (fits && !batch.inner.is_empty()).then(|| self.txn(guards, writes().map(|write| self.op(write))))
    }

    fn nested(&self, outer: &Txn, inner: &[Txn]) -> etcd_client::Txn {
        let writes = outer.writes.iter().map(|write| self.op(write));
        self.txn(
            &outer.guards,
            writes.chain(inner.iter().map(|txn| TxnOp::txn(self.nested(txn, &[])))).collect::<Vec<_>>(),
        )
    }

    fn txn<'a>(
        &self,
        guards: impl IntoIterator<Item = &'a Guard>,
        ops: impl IntoIterator<Item = TxnOp>,
    ) -> etcd_client::Txn {
        let compares = guards.into_iter().map(|guard| match guard.expect {
            Expect::Revision(revision) => {
                Compare::mod_revision(self.full_key(&guard.key), CompareOp::Equal, signed(revision))
            }
            Expect::Present => Compare::create_revision(self.full_key(&guard.key), CompareOp::Greater, 0),
        });
        etcd_client::Txn::new().when(Vec::from_iter(compares)).and_then(Vec::from_iter(ops))
    }

    fn op(&self, write: &Write) -> TxnOp {
        let key = self.full_key(&write.key);
        match &write.value {
            Some(value) => TxnOp::put(key, value.clone(), write.lease.map(|id| PutOptions::new().with_lease(id))),
            None => TxnOp::delete(key, None),
        }
    }
}
