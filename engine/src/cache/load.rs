//! Lists the whole store.

use std::time::Duration;

use trimtab_schemas::stored::{Identity, Key, Stored, decode, encode, foreign_format};
use trimtab_schemas::{Epoch, Error, Result};

use crate::backend::{Backend, Fault, Page, Range, Txn, retry};
use crate::core::Shared;
use crate::random_seed;
use crate::snapshot::{Snapshot, known_key};

/// etcd counts every remaining key for each page, so pages should be large; this keeps their bytes in bounds.
const PAGE_BYTES: usize = 16 * 1024 * 1024;
const PAGE_KEYS_FIRST: usize = 256;
const PAGE_KEYS_MAX: usize = 20_000;
/// Other tasks get the thread after this many keys.
const KEYS_PER_TURN: usize = 256;
/// A listing starts again when compaction overtakes it, or the store's identity changes under it.
const LISTINGS_MAX: usize = 8;

/// Lists the store as it is now. It gets a new epoch if it has none, or still has `retired`.
pub(crate) async fn current(
    backend: &dyn Backend,
    blank: &Snapshot,
    timeout: Duration,
    retired: Option<Epoch>,
) -> Result<Snapshot> {
    for _ in 0..LISTINGS_MAX {
        let Some(epoch) = identify(backend, timeout, retired).await? else { continue };
        match list(backend, blank.clone(), b"", None, timeout).await {
            Ok(snapshot) if snapshot.epoch() == epoch => return Ok(snapshot),
            Ok(_) | Err(Fault::Compacted(_)) => {}
            Err(fault) => return Err(fault.into()),
        }
    }
    Err(Error::unavailable("the store was compacted or replaced during every attempt to list it"))
}

pub(crate) async fn must_exist(backend: &dyn Backend, timeout: Duration) -> Result<()> {
    let identity = retry(timeout, || backend.range(Range::key(Key::Identity))).await?;
    if identity.items.is_empty() { Err(Error::not_found("a store under that prefix")) } else { Ok(()) }
}

/// The store's epoch, or none if it needed a new one: whose write won shows on the next try.
///
/// A new epoch only voids cursors, so garbage is replaced. Another format means that we must not touch this store.
async fn identify(backend: &dyn Backend, timeout: Duration, retired: Option<Epoch>) -> Result<Option<Epoch>> {
    let stored = retry(timeout, || backend.range(Range::key(Key::Identity))).await?.items.pop().map(|(_, value)| value);
    if let Some(format) = stored.as_ref().and_then(|value| foreign_format(&value.bytes)) {
        return Err(Error::corrupt(
            Key::Identity,
            &format!("the store has format {format}, which needs a newer release"),
        ));
    }
    let decoded = stored.as_ref().map(|value| decode(&Key::Identity, &value.bytes));
    let epoch =
        decoded.as_ref().and_then(|decoded| Identity::from_record(&decoded.record)).map(|identity| identity.epoch);
    if epoch.is_some() && epoch != retired {
        return Ok(epoch);
    }
    let value = encode(&Identity { epoch: random_seed().max(1).into() }.into_record(), decoded.as_ref());
    let batch = Txn::swap(Key::Identity, stored.map_or(0, |value| value.revision), Some(value)).into();
    retry(timeout, || backend.commit(&batch)).await?;
    Ok(None)
}

/// Lists the store at `revision`. It may leave out the keys that do not start with `prefix`.
pub(crate) async fn at(shared: &Shared, prefix: &[u8], revision: u64) -> Result<Snapshot, Fault> {
    let timeout = shared.settings.timing.call_timeout;
    list(&*shared.backend, shared.cache.blank.clone(), prefix, Some(revision), timeout).await
}

/// Fills `snapshot` at `revision`, or else at the revision of the first page.
async fn list(
    backend: &dyn Backend,
    mut snapshot: Snapshot,
    prefix: &[u8],
    revision: Option<u64>,
    timeout: Duration,
) -> Result<Snapshot, Fault> {
    let mut page = fetch(backend, first_page(prefix, revision), timeout).await?;
    // The backend gathers each page while we decode the one before.
    while let Some(next) = after(&page, prefix) {
        page = futures_util::future::join(fetch(backend, next, timeout), absorb(&mut snapshot, page)).await.0?;
    }
    absorb(&mut snapshot, page).await;
    Ok(snapshot)
}

pub fn first_page(prefix: &[u8], revision: Option<u64>) -> Range {
    Range { start: prefix.to_vec(), exact: false, revision, limit: PAGE_KEYS_FIRST }
}

pub async fn fetch(backend: &dyn Backend, mut range: Range, timeout: Duration) -> Result<Page, Fault> {
    loop {
        match retry(timeout, || backend.range(range.clone())).await {
            Err(Fault::TooLarge(_)) if range.limit > 1 => range.limit = range.limit.div_ceil(8),
            page => return page,
        }
    }
}

/// The next page, if it may have keys under `prefix`.
pub fn after(page: &Page, prefix: &[u8]) -> Option<Range> {
    let (last, _) = page.items.last().filter(|(last, _)| page.more && last.starts_with(prefix))?;
    let bytes = 1 + page.items.iter().map(|(_, value)| value.bytes.len()).sum::<usize>();
    let limit = (PAGE_BYTES / bytes.div_ceil(page.items.len())).clamp(1, PAGE_KEYS_MAX);
    Some(Range { start: [last.as_slice(), &[0]].concat(), exact: false, revision: Some(page.revision), limit })
}

async fn absorb(snapshot: &mut Snapshot, page: Page) {
    for turn in page.items.chunks(KEYS_PER_TURN) {
        // Keys that come in order would leave every node of the tree half empty. So every other one comes late, and fills it.
        for (key, value) in turn.iter().step_by(2).chain(turn.iter().skip(1).step_by(2)) {
            if let Some(key) = known_key(key) {
                snapshot.set(&key, Some((super::echoes::read(&key, &value.bytes), value)));
            }
        }
        if turn.len() == KEYS_PER_TURN {
            tokio::task::yield_now().await;
        }
    }
    snapshot.revision = page.revision;
}
