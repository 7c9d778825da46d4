//! Finds the objects of some kinds without reading those of any other.

use trimtab_engine::{Entries, Snapshot};
use trimtab_schemas::stored::{Collection, Id, Key};
use trimtab_schemas::{ObjectKey, Query, WatchOptions};

use crate::listing::passes;

/// The filters that an object's key alone decides.
#[derive(Clone, Copy, Default)]
pub(crate) struct KeyFilter<'a> {
    pub(super) api_version: Option<&'a str>,
    pub(super) kind: Option<&'a str>,
    /// A kind in any case, or a whole `Kind.version.group`.
    pub(super) object_type: Option<&'a str>,
    pub(super) namespace: Option<&'a str>,
    pub(super) name: Option<&'a str>,
}

impl<'a> KeyFilter<'a> {
    pub(super) fn of(query: &'a Query) -> Self {
        let [api_version, kind, object_type, namespace, name] =
            [&query.api_version, &query.kind, &query.object_type, &query.namespace, &query.name].map(Option::as_deref);
        Self { api_version, kind, object_type, namespace, name }
    }

    fn admits_type_of(&self, key: &Key) -> bool {
        ObjectKey::of_stored(key).is_none_or(|object| {
            let is_called =
                |name: &str| name.eq_ignore_ascii_case(object.kind()) || key.id().is_some_and(|id| **id == *name);
            passes(self.api_version, object.api_version())
                && passes(self.kind, object.kind())
                && self.object_type.is_none_or(is_called)
        })
    }

    /// A malformed key passes, since it might have been meant for any object.
    pub(super) fn admits(&self, key: &Key) -> bool {
        self.admits_type_of(key) && self.admits_names_of(key)
    }

    fn admits_names_of(&self, key: &Key) -> bool {
        let Key::Object(_, names) = key else { return true };
        passes(self.namespace, &*names.0) && passes(self.name, &*names.1)
    }

    /// The objects from `start` on that pass, in order.
    pub(super) fn scan(self, snapshot: &'a Snapshot, start: Key) -> Entries<'a> {
        let types = types(snapshot, start.clone()).filter(move |(_, first)| self.admits_type_of(first));
        Box::new(types.flat_map(move |(id, _)| {
            let name = self.namespace.and(self.name);
            let lowest = Collection::Object.key([id, self.namespace.unwrap_or(""), name.unwrap_or("")]);
            let in_range = move |key: &Key| {
                matches!(key, Key::Object(other, names) if other == id && passes(self.namespace, &*names.0) && passes(name, &*names.1))
            };
            let entries = snapshot.from(lowest.max(start.clone())).take_while(move |(key, _)| in_range(key));
            entries.filter(move |(key, _)| self.admits_names_of(key))
        }))
    }
}

/// Each `Kind.version.group` that has objects from `start` on, with its first key.
pub(super) fn types(snapshot: &Snapshot, start: Key) -> impl Iterator<Item = (&Id, &Key)> {
    let first_from = |start: Key| match snapshot.from(start).next()? {
        (key @ Key::Object(id, _), _) => Some((id, key)),
        _ => None,
    };
    let first = first_from(start.max(Collection::Object.first_key("")));
    std::iter::successors(first, move |(id, _)| first_from(Collection::Object.first_key(&format!("{id}\0"))))
}

/// The keys from `start` on that can pass a watch, if it names a kind of object.
pub(crate) fn for_watch<'s>(snapshot: &'s Snapshot, options: &'s WatchOptions, start: &Key) -> Option<Entries<'s>> {
    let [api_version, kind, namespace] =
        [&options.api_version, &options.kind, &options.namespace].map(Option::as_deref);
    api_version.or(kind)?;
    let from = |lowest: Key| snapshot.from(lowest.max(start.clone()));
    let interpreters =
        from(Collection::Interpreter.first_key("")).take_while(|(key, _)| key.is_in(Collection::Interpreter));
    let objects = KeyFilter { api_version, kind, namespace, ..KeyFilter::default() }.scan(snapshot, start.clone());
    Some(Box::new(interpreters.chain(objects).chain(from(Key::Stray("".into())))))
}
