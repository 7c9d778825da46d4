//! The keys whose records meet some test, so that a pass over them decodes no others.

use std::marker::PhantomData;
use std::sync::Arc;

use imbl::OrdSet;
use trimtab_engine::{Index, Snapshot};
use trimtab_schemas::stored::{Collection, Decoded, Key, Record, Stored};

/// A test of records. Its index is a [`Marked`].
pub(crate) trait Mark: Clone + Default + Send + Sync + 'static {
    const NAME: &str;
    const COLLECTIONS: &[Collection];

    fn applies(record: &Record) -> bool;

    /// The keys that pass, in order.
    fn keys(snapshot: &Snapshot) -> impl Iterator<Item = &Key> {
        snapshot.index::<Marked<Self>>().0.iter()
    }

    fn has(snapshot: &Snapshot, key: &Key) -> bool {
        snapshot.index::<Marked<Self>>().0.contains(key)
    }

    /// Their records, one at a time.
    fn records<T: Stored>(snapshot: &Snapshot) -> impl Iterator<Item = Arc<T>> {
        Self::keys(snapshot).filter_map(|key| snapshot.entry(key)?.read())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Marked<M>(OrdSet<Key>, PhantomData<M>);

impl<M: Mark> Index for Marked<M> {
    fn name(&self) -> &str {
        M::NAME
    }

    fn covers(&self, key: &Key) -> bool {
        M::COLLECTIONS.iter().any(|collection| key.is_in(*collection))
    }

    fn update(&mut self, key: &Key, _: Option<&Decoded>, after: Option<&Decoded>) {
        match (self.0.contains(key), after.is_some_and(|value| M::applies(&value.record))) {
            (false, true) => self.0.insert(key.clone()),
            (true, false) => self.0.remove(key),
            _ => None,
        };
    }
}

/// Declares marks of one collection each: the type, the index's name, the variant of the record, and the test.
macro_rules! marks {
    ($($(#[$doc:meta])+ $visibility:vis $mark:ident = $name:literal, |$it:ident: $variant:ident| $test:expr;)+) => {$(
        $(#[$doc])+
        #[derive(Clone, Default)]
        $visibility struct $mark;

        impl $crate::marks::Mark for $mark {
            const NAME: &str = $name;
            const COLLECTIONS: &[trimtab_schemas::stored::Collection] = &[trimtab_schemas::stored::Collection::$variant];

            fn applies(record: &trimtab_schemas::stored::Record) -> bool {
                matches!(record, trimtab_schemas::stored::Record::$variant($it) if $test)
            }
        }
    )+};
}
pub(crate) use marks;
