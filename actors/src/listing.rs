//! Listings: filtering by index, and pages that all come from one revision.

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use tokio::time::Instant;
use trimtab_schemas::cursor::{Position, Within};
use trimtab_schemas::stored::{Collection, Id, Key, Record};
use trimtab_schemas::{Cursor, Epoch, Error, ErrorCode, Listing, Query, Result};

use crate::core::Core;
use crate::mirror::load;
use crate::snapshot::{Entry, Snapshot};

/// A pinned snapshot keeps alive every record that has changed since, so pins are few and brief.
const PINS_MAX: usize = 64;
const PIN_IDLE_LIMIT: Duration = Duration::from_secs(60);

/// The snapshots that unfinished listings are reading.
#[derive(Default)]
pub(crate) struct Pins {
    snapshots: DashMap<(Epoch, u64), (Arc<Snapshot>, Instant)>,
    /// Held while an old revision is listed from the backend, which costs as much as opening the store.
    loading: tokio::sync::Mutex<()>,
}

impl Pins {
    fn keep(&self, snapshot: &Arc<Snapshot>) {
        self.snapshots.insert((snapshot.epoch(), snapshot.revision), (snapshot.clone(), Instant::now()));
        if self.snapshots.len() > PINS_MAX {
            let oldest = self.snapshots.iter().map(|pin| (pin.value().1, *pin.key())).min_by_key(|(used, _)| *used);
            oldest.and_then(|(_, key)| self.snapshots.remove(&key));
        }
    }

    fn get(&self, epoch: Epoch, revision: u64) -> Option<Arc<Snapshot>> {
        self.snapshots.get(&(epoch, revision)).map(|pin| pin.0.clone())
    }

    pub(crate) fn expire(&self) {
        self.snapshots.retain(|_, (_, used)| used.elapsed() < PIN_IDLE_LIMIT);
    }
}

/// A type that can be listed.
pub(crate) trait Listed: Sized {
    const COLLECTION: Collection;
    /// The query fields that apply.
    const FILTERS: &[&str];
    /// The values of the `state` filter.
    const STATES: &[&str] = &[];
    /// The keys that give rows, if those are not the collection's own.
    const SOURCE: Collection = Self::COLLECTION;

    /// Adds the items of one record that pass the query's filters, always in the same order.
    fn rows(snapshot: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>);
}

/// Whether `value` passes a filter, which is so if none is set.
pub(crate) fn passes<T: PartialEq>(filter: Option<T>, value: impl Into<Option<T>>) -> bool {
    filter.is_none() || filter == value.into()
}

pub(crate) async fn list<T: Listed>(core: &Core, query: &Query) -> Result<Listing<T>> {
    query.validate_for(T::FILTERS, T::STATES)?;
    let resume = query.next.as_deref().map(|token| Token::parse(token, T::SOURCE)).transpose()?;
    let snapshot = match &resume {
        Some(token) => pinned(core, token).await?,
        None if query.stale => core.mirror.latest(),
        None => core.current().await?,
    };

    let limit = query.limit.map_or(usize::MAX, |limit| limit as usize);
    let (mut items, mut next) = (Vec::new(), None);
    for (key, entry) in candidates(&snapshot, T::SOURCE, query, resume.as_ref().map(|token| &token.key)) {
        let first = items.len();
        T::rows(&snapshot, entry.record(), query, &mut items);
        let done = resume.as_ref().filter(|token| token.key == *key).map_or(0, |token| token.rows_done);
        items.drain(first..(first + done).min(items.len()));
        if items.len() > limit {
            items.truncate(limit);
            core.pins.keep(&snapshot);
            let within = Within::At(key.clone(), u16::try_from(done + limit - first).unwrap_or(u16::MAX));
            next = Some(Cursor::new(snapshot.epoch(), Position { revision: snapshot.revision, within }).to_string());
            break;
        }
    }
    // An unreadable value might have passed any filter, unless its key says otherwise.
    let unreadable = snapshot.unreadable(|key| {
        let fits = |(id, wanted): (Option<&Id>, Option<&str>)| id.is_none_or(|id| passes(wanted, &**id));
        resume.is_none()
            && key.collection() == Some(T::COLLECTION)
            && key.ids().into_iter().zip(ids_of(query, T::COLLECTION)).all(fits)
    });
    Ok(Listing::new(snapshot.revision, items, unreadable, next))
}

/// The leading ids that a query demands of a collection's keys.
fn ids_of(query: &Query, collection: Collection) -> [Option<&str>; 2] {
    if collection == Collection::Object {
        return [None; 2];
    }
    let name = query
        .name
        .as_deref()
        .filter(|_| matches!(collection, Collection::Server | Collection::Route | Collection::Rollout));
    let namespace = query.namespace.as_deref().filter(|_| collection != Collection::Member);
    [query.process_guid.as_deref().or(namespace), name]
}

/// The keys that can pass the query, found without a full scan where it names a process, a namespace or a cell.
fn candidates<'a>(
    snapshot: &'a Snapshot,
    collection: Collection,
    query: &'a Query,
    resume: Option<&Key>,
) -> Box<dyn Iterator<Item = (&'a Key, &'a Entry)> + 'a> {
    use Collection::{Holding, Server, Slot, Stop};
    let [first, name] = ids_of(query, collection);
    let only = match (first, query.index, name) {
        (Some(guid), Some(index), _) if collection == Slot => Some(Key::Slot(guid.into(), index)),
        (Some(namespace), _, Some(name)) => Some(collection.named(namespace, name)),
        _ => None,
    };
    let lowest = only.clone().unwrap_or_else(|| collection.first_key(first.unwrap_or("")));
    let start = resume.map_or(lowest.clone(), |key| key.clone().max(lowest));
    let in_scope = move |(key, _): &(&Key, &Entry)| key.is_in(collection) && passes(first, key.id().map(|id| &**id));
    match query.cell_id.as_deref().filter(|_| matches!(collection, Slot | Stop | Holding | Server)) {
        _ if only.is_some() => Box::new(snapshot.from(start).take(1).filter(in_scope)),
        Some(cell) => Box::new(snapshot.of_cell(cell.into(), start).take_while(in_scope)),
        None => Box::new(snapshot.from(start).take_while(in_scope)),
    }
}

/// Where the next page starts. On the wire it has the form of a cursor.
struct Token {
    epoch: Epoch,
    revision: u64,
    key: Key,
    rows_done: usize,
}

impl Token {
    fn parse(text: &str, collection: Collection) -> Result<Self> {
        match text.parse() {
            Ok(Cursor { epoch: Some(epoch), position: Position { revision, within: Within::At(key, done) } })
                if key.is_in(collection) && revision > 0 =>
            {
                Ok(Self { epoch, revision, key, rows_done: done.into() })
            }
            _ => Err(Error::invalid("next", "is not a token from a page of this collection")),
        }
    }
}

/// The snapshot of a listing's first page. If another process served that, or long ago, it is listed again.
async fn pinned(core: &Core, token: &Token) -> Result<Arc<Snapshot>> {
    let Token { epoch, revision, .. } = *token;
    if let Some(snapshot) = core.pins.get(epoch, revision) {
        return Ok(snapshot);
    }
    let shared = (**core).clone();
    // The task holds the lock and keeps the result, so a caller who gives up and asks again starts no second listing.
    let reload = async move {
        let _loading = shared.within_deadline(async { Ok(shared.pins.loading.lock().await) }).await?;
        let snapshot = match shared.pins.get(epoch, revision).unwrap_or_else(|| shared.mirror.latest()) {
            known if known.revision == revision => known,
            _ => Arc::new(load::at(&*shared.backend, Some(revision), shared.settings.timing.call_timeout).await?),
        };
        if snapshot.epoch() != epoch {
            return Err(Error::new(
                ErrorCode::Compacted,
                "that listing was of another store, or before a restore; list again",
            ));
        }
        shared.pins.keep(&snapshot);
        Ok(snapshot)
    };
    core.on_store_thread(reload).await
}
