//! How the family's records appear in listings.

use std::sync::Arc;

use trimtab_engine::{Entries, Snapshot};
use trimtab_schemas::stored::{Collection, Key, Record, Stored};
use trimtab_schemas::{Interpreter, Object, Query};

use super::scan::KeyFilter;
use crate::listing::{KeyedBy, Listed, passes};

impl Listed for Interpreter {
    const COLLECTION: Collection = Collection::Interpreter;
    const KEYED_BY: KeyedBy = KeyedBy::Other;
    const FILTERS: &[&str] = &["name", "labels", "api_version", "kind"];

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record).filter(|one| {
            passes(query.api_version.as_deref(), one.target().0)
                && passes(query.kind.as_deref(), one.target().1)
                && passes(query.name.as_deref(), one.name())
                && query.labels.as_ref().is_none_or(|selector| selector.matches(&one.labels()))
        });
        rows.extend(wanted.map(|one| (**one).clone()));
    }
}

impl Listed for Arc<Object> {
    const COLLECTION: Collection = Collection::Object;
    const KEYED_BY: KeyedBy = KeyedBy::Other;
    const FILTERS: &[&str] = &["api_version", "kind", "type", "namespace", "name", "labels", "process_guid"];

    fn narrow<'a>(snapshot: &'a Snapshot, query: &'a Query, start: &Key) -> Option<Entries<'a>> {
        Some(KeyFilter::of(query).scan(snapshot, start.clone()))
    }

    fn may_hide(key: &Key, query: &Query) -> bool {
        KeyFilter::of(query).admits(key)
    }

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Object::from_record(record).filter(|one| {
            passes(query.process_guid.as_ref(), one.process_guid.as_ref())
                && query.labels.as_ref().is_none_or(|selector| selector.matches(&one.labels()))
        });
        rows.extend(wanted.cloned());
    }
}
