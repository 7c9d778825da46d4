//! Listings: filtering by index, and pages that all come from one revision.

use trimtab_engine::{Core, Entries, Entry, Snapshot};
use trimtab_schemas::cursor::{Position, Within};
use trimtab_schemas::stored::{Collection, Id, Key, Record};
use trimtab_schemas::{Cursor, Epoch, Error, Listing, Progress, Query, Result};

use crate::reads::{CellIndex, Reads};

/// How much a piece of a page looks at: about a millisecond's work, or all of one cell's instances.
const PIECE_WEIGHT_MAX: usize = 1024 * 1024;

/// What the leading ids of a collection's keys are, so that a query which names them reads no other keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyedBy {
    Process,
    Namespace,
    NamespaceAndName,
    /// Nothing that narrows a query: the rows apply every filter.
    Other,
}

/// A type that can be listed.
pub(crate) trait Listed: Sized {
    const COLLECTION: Collection;
    const KEYED_BY: KeyedBy;
    /// The query fields that apply.
    const FILTERS: &[&str];
    /// The values of the `state` filter.
    const STATES: &[&str] = &[];
    /// The keys that give rows, if those are not the collection's own.
    const SOURCE: Collection = Self::COLLECTION;

    /// Adds the items of one record that pass the query's filters, always in the same order.
    fn rows(snapshot: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>);

    /// The keys from `start` on that can pass the query, if the type has its own way to find them.
    fn narrow<'a>(_snapshot: &'a Snapshot, _query: &'a Query, _start: &Key) -> Option<Entries<'a>> {
        None
    }

    /// Whether an unreadable value might have passed the query. Only its key can say that it would not.
    fn may_hide(key: &Key, query: &Query) -> bool {
        let fits = |(id, wanted): (Option<&Id>, Option<&str>)| id.is_none_or(|id| passes(wanted, &**id));
        key.ids().into_iter().zip(ids_of(query, Self::KEYED_BY)).all(fits)
    }
}

/// Whether `value` passes a filter, which is so if none is set.
pub(crate) fn passes<T: PartialEq>(filter: Option<T>, value: impl Into<Option<T>>) -> bool {
    filter.is_none() || filter == value.into()
}

pub(crate) async fn list<T: Listed>(core: &Core, query: &Query) -> Result<Listing<T>> {
    query.validate_for(T::FILTERS, T::STATES)?;
    let resume = query.next.as_deref().map(|token| Token::parse(token, T::SOURCE)).transpose()?;
    let Progress { records, rest } =
        query.pieces.as_ref().map(|pieces| std::mem::take(&mut *pieces.progress())).unwrap_or_default();
    let snapshot = match (rest.and_then(|rest| rest.downcast().ok()), &resume) {
        (Some(snapshot), _) => snapshot,
        (_, Some(token)) => core.pinned(token.epoch, token.revision).await?,
        _ if query.stale => core.cache.latest(),
        _ => core.current().await?,
    };

    let limit = query.limit.map_or(usize::MAX, |limit| (limit as usize).saturating_sub(records));
    let (mut items, mut next, mut weight) = (Vec::new(), None, 0);
    for (key, entry) in candidates::<T>(&snapshot, query, resume.as_ref().map(|token| &token.key)) {
        let (first, spent) = (items.len(), query.pieces.as_ref().filter(|_| weight > PIECE_WEIGHT_MAX));
        let done = resume.as_ref().filter(|token| token.key == *key).map_or(0, |token| token.rows_done);
        if let Some(pieces) = spent {
            *pieces.progress() = Progress { records: records + items.len(), rest: Some(snapshot.clone()) };
        } else {
            weight += entry.weight as usize;
            T::rows(&snapshot, &entry.value().record, query, &mut items);
            items.drain(first..(first + done).min(items.len()));
            if items.len() <= limit {
                continue;
            }
            items.truncate(limit);
            core.pin(&snapshot);
        }
        let within = Within::At(key.clone(), u16::try_from(done + items.len() - first).unwrap_or(u16::MAX));
        next = Some(Cursor::new(snapshot.epoch(), Position { revision: snapshot.revision, within }).to_string());
        break;
    }
    let unreadable = snapshot
        .unreadable(|key| resume.is_none() && key.collection() == Some(T::COLLECTION) && T::may_hide(key, query));
    Ok(Listing::new(snapshot.revision, items, unreadable, next))
}

/// The leading ids that a query requires of a collection's keys.
fn ids_of(query: &Query, keyed_by: KeyedBy) -> [Option<&str>; 2] {
    match keyed_by {
        KeyedBy::Process => [query.process_guid.as_deref(), None],
        KeyedBy::Namespace => [query.namespace.as_deref(), None],
        KeyedBy::NamespaceAndName => [query.namespace.as_deref(), query.name.as_deref()],
        KeyedBy::Other => [None; 2],
    }
}

/// The keys that can pass the query, found without a full scan where it names a process, a namespace or a cell.
fn candidates<'a, T: Listed>(snapshot: &'a Snapshot, query: &'a Query, resume: Option<&Key>) -> Entries<'a> {
    let (collection, [first, name]) = (T::SOURCE, ids_of(query, T::KEYED_BY));
    let only = match (first, query.index, name) {
        (Some(guid), Some(index), _) if collection == Collection::Slot => Some(Key::Slot(guid.into(), index)),
        (Some(namespace), _, Some(name)) => Some(collection.named(namespace, name)),
        _ => None,
    };
    let lowest = only.clone().unwrap_or_else(|| collection.first_key(first.unwrap_or("")));
    let start = resume.map_or(lowest.clone(), |key| key.clone().max(lowest));
    let in_scope = move |(key, _): &(&Key, &Entry)| key.is_in(collection) && passes(first, key.id().map(|id| &**id));
    match query.cell_id.as_deref().filter(|_| CellIndex::COLLECTIONS.contains(&collection)) {
        _ if only.is_some() => Box::new(snapshot.from(start).take(1).filter(in_scope)),
        Some(cell) => Box::new(snapshot.of_cell(cell.into(), start).take_while(in_scope)),
        None => {
            T::narrow(snapshot, query, &start).unwrap_or_else(|| Box::new(snapshot.from(start).take_while(in_scope)))
        }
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
