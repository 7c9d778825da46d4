//! Lists the whole store.

use std::time::Duration;

use trimtab_schemas::stored::{Identity, Key, Kind, encode};
use trimtab_schemas::{Epoch, Result};

use crate::backend::{Backend, Fault, Range, Txn, retry};
use crate::random_seed;
use crate::snapshot::{Entry, Snapshot, known_key};

/// etcd counts every remaining key for each page, so pages should be large; this keeps their bytes in bounds.
const PAGE_BYTES: usize = 16 * 1024 * 1024;
const PAGE_KEYS_FIRST: usize = 256;
const PAGE_KEYS_MAX: usize = 20_000;
/// A listing starts again when compaction overtakes it, or when the store had no identity yet.
const LISTINGS_MAX: usize = 8;

/// Lists the store as it is now. It gets a new epoch if it has none, or still has `retired`.
pub(crate) async fn current(backend: &dyn Backend, patience: Duration, retired: Option<Epoch>) -> Result<Snapshot> {
    for _ in 0..LISTINGS_MAX {
        let snapshot = match at(backend, None, patience).await {
            Err(Fault::Compacted(_)) => continue,
            listed => listed?,
        };
        if snapshot.get::<Identity>(&Key::Identity)?.is_some_and(|identity| Some(identity.epoch) != retired) {
            return Ok(snapshot);
        }
        let identity = Identity { epoch: random_seed().max(1).into() }.into_record();
        let value = encode(&identity, snapshot.entry(&Key::Identity).map(|entry| &entry.value));
        let batch = Txn::swap(Key::Identity, snapshot.revision_of(&Key::Identity), Some(value)).into();
        retry(patience, || backend.commit(&batch)).await?;
    }
    Err(Fault::Interrupted("history was compacted during every attempt to list the store".to_owned()).into())
}

/// Lists the store at `revision`, or else at the revision of the first page.
pub(crate) async fn at(backend: &dyn Backend, revision: Option<u64>, patience: Duration) -> Result<Snapshot, Fault> {
    let mut snapshot = Snapshot::default();
    let mut range = Range { start: Vec::new(), exact: false, revision, limit: PAGE_KEYS_FIRST };
    loop {
        let page = match retry(patience, || backend.range(range.clone())).await {
            Err(Fault::TooLarge(_)) if range.limit > 1 => {
                range.limit = range.limit.div_ceil(8);
                continue;
            }
            page => page?,
        };
        let mut bytes = 1;
        for (position, (key, value)) in page.items.iter().enumerate() {
            bytes += value.bytes.len();
            if let Some(key) = known_key(key) {
                snapshot.set(&key, Some(Entry::decode(&key, value)));
            }
            if position % 256 == 255 {
                tokio::task::yield_now().await;
            }
        }
        snapshot.revision = page.revision;
        let Some((last, _)) = page.items.last().filter(|_| page.more) else { return Ok(snapshot) };
        range.start = [last.as_slice(), &[0]].concat();
        range.revision = Some(page.revision);
        range.limit = (PAGE_BYTES / bytes.div_ceil(page.items.len())).clamp(1, PAGE_KEYS_MAX);
    }
}
