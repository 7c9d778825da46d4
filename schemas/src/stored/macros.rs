//! Generates keys, records and what depends on their kind from the table of kinds.

macro_rules! collections {
    (@kinds $how:ident()) => { &[] };
    (@kinds plain($($kind:ident),+)) => { &[$(EventKind::$kind),+] };
    (@kinds by($derive:path, $($kind:ident),+)) => { &[$(EventKind::$kind),+] };

    (@derive $before:ident $after:ident silent()) => { Vec::new() };
    (@derive $before:ident $after:ident plain($created:ident, $changed:ident, $removed:ident)) => {
        match derive::sides($before, $after) {
            (None, Some(after)) => vec![Change::$created { after }],
            (Some(before), Some(after)) if before != after => vec![Change::$changed { before, after }],
            (Some(before), None) => vec![Change::$removed { before }],
            _ => Vec::new(),
        }
    };
    (@derive $before:ident $after:ident by($derive:path, $($kind:ident),+)) => {
        $derive(derive::sides($before, $after)).into_iter().collect()
    };

    ($(
        $(#[$doc:meta])+ $variant:ident $(($($part:ident: $part_type:ty),+))? = $segment:literal,
        $record:ty, $first_id:ident, $backup:ident, $how:ident $events:tt;
    )+) => {
        /// The key of one record, below the store's prefix.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Key {
            $($(#[$doc])+ $variant $(($($part_type),+))?,)+
            /// Anything else: a malformed key, or one of a newer release.
            Stray(Id),
        }

        /// The keys that share a first segment.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Collection {
            $($(#[$doc])+ $variant,)+
        }

        /// The decoded value of a key.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Record {
            $($(#[$doc])+ $variant(Arc<$record>),)+
            /// A value that cannot be read, and why.
            Unreadable(Arc<String>),
        }

        impl serde::Serialize for Record {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Self::$variant(value) => value.serialize(serializer),)+
                    Self::Unreadable(_) => serializer.serialize_none(),
                }
            }
        }

        $(impl Stored for $record {
            const COLLECTION: Collection = Collection::$variant;

            fn into_record(self) -> Record {
                Record::$variant(Arc::new(self))
            }

            fn from_record(record: &Record) -> Option<&Arc<Self>> {
                if let Record::$variant(value) = record { Some(value) } else { None }
            }
        })+

        impl Collection {
            pub(crate) const ROWS: &[Row] = &[$(Row {
                collection: Self::$variant,
                segment: $segment,
                first_id: FirstId::$first_id,
                backups: Backups::$backup,
                events: collections!(@kinds $how $events),
                read: read::<$record>,
                #[cfg(test)]
                check_encoding: check_encoding::<$record>,
            }),+];

            /// The key that takes as many of these parts as it has.
            #[allow(unused_mut, reason = "some keys have no parts")]
            pub(crate) fn key_of(self, mut parts: Texts<'_>) -> Key {
                match self {
                    $(Self::$variant => Key::$variant $(($(<$part_type as Part>::take(&mut parts)),+))?,)+
                }
            }

            /// The changes that one write in this collection stands for, where `after` is readable.
            pub(crate) fn changes(self, before: Option<&Record>, after: Option<&Record>) -> Vec<Change> {
                match self {
                    $(Self::$variant => collections!(@derive before after $how $events),)+
                }
            }
        }

        impl Key {
            /// The collection that the key is in or, if it is malformed, seems meant for.
            pub fn collection(&self) -> Option<Collection> {
                match self {
                    $(Self::$variant { .. } => Some(Collection::$variant),)+
                    Self::Stray(text) => Collection::of(text),
                }
            }

            #[inline]
            pub(crate) fn parts(&self) -> Parts<'_> {
                let mut parts = Parts::default();
                match self {
                    $(Self::$variant $(($($part),+))? => { $($($part.add_to(&mut parts);)+)? })+
                    Self::Stray(_) => {}
                }
                parts
            }
        }
    };
}
pub(crate) use collections;
