//! Keys, below the store's prefix.

use std::fmt;
use std::sync::Arc;

use crate::check::is_id;

/// A validated id inside a key.
pub type Id = Arc<str>;

/// The key of one record.
///
/// The order of the variants is the order of events within a revision, which cursors rely on:
/// add new ones just before `Stray`, and never move one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// `identity`: the store's epoch.
    Identity,
    /// `lane/<id>`: the last batch that one lane of one process committed.
    Lane(Id),
    /// `leader/<id>`: a candidate to lead convergence.
    Leader(Id),
    /// `domain/<name>`
    Domain(Id),
    /// `cell/<id>`
    Cell(Id),
    /// `presence/<id>`
    Presence(Id),
    /// `desired/<guid>`
    Desired(Id),
    /// `tombstone/<guid>`
    Tombstone(Id),
    /// `actual/<guid>/<index>`
    Slot(Id, u32),
    /// `stop/<guid>/<index>/<instance>`
    Stop(Id, u32, Id),
    /// Anything else: a malformed key, or one of a newer release.
    Stray(Id),
}

/// The keys that share a first segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each is the `Key` variant of the same name")]
pub enum Collection {
    Identity,
    Lane,
    Leader,
    Domain,
    Cell,
    Presence,
    Desired,
    Tombstone,
    Slot,
    Stop,
}

const SEGMENTS: [(Collection, &str); 10] = [
    (Collection::Identity, "identity"),
    (Collection::Lane, "lane"),
    (Collection::Leader, "leader"),
    (Collection::Domain, "domain"),
    (Collection::Cell, "cell"),
    (Collection::Presence, "presence"),
    (Collection::Desired, "desired"),
    (Collection::Tombstone, "tombstone"),
    (Collection::Slot, "actual"),
    (Collection::Stop, "stop"),
];

impl Collection {
    fn of(text: &str) -> Option<Self> {
        let first = text.split('/').next()?;
        SEGMENTS.iter().find(|(_, segment)| *segment == first).map(|(collection, _)| *collection)
    }

    fn segment(self) -> &'static str {
        SEGMENTS[self as usize].1
    }

    /// The lowest key that this collection could hold for `id`; for an empty id, the lowest of all.
    pub fn first_key(self, id: &str) -> Key {
        match self {
            Self::Identity => Key::Identity,
            Self::Lane => Key::Lane(id.into()),
            Self::Leader => Key::Leader(id.into()),
            Self::Domain => Key::Domain(id.into()),
            Self::Cell => Key::Cell(id.into()),
            Self::Presence => Key::Presence(id.into()),
            Self::Desired => Key::Desired(id.into()),
            Self::Tombstone => Key::Tombstone(id.into()),
            Self::Slot => Key::Slot(id.into(), 0),
            Self::Stop => Key::Stop(id.into(), 0, "".into()),
        }
    }
}

impl Key {
    /// Reads a key. Only the exact text that a key prints as gives that key; all else is `Stray`.
    pub fn parse(text: &str) -> Self {
        Self::parse_known(text).unwrap_or_else(|| Self::Stray(text.into()))
    }

    fn parse_known(text: &str) -> Option<Self> {
        let collection = Collection::of(text)?;
        let dots = matches!(collection, Collection::Domain | Collection::Cell | Collection::Presence);
        let mut parts = text.split('/').skip(1);
        let id = |part: Option<&str>| part.filter(|id| is_id(id, dots)).map(Id::from);
        let index = |part: Option<&str>| {
            part.filter(|digits| digits.len() == 10 && !digits.starts_with('+')).and_then(|digits| digits.parse().ok())
        };
        let key = match collection {
            Collection::Identity => Self::Identity,
            Collection::Slot => Self::Slot(id(parts.next())?, index(parts.next())?),
            Collection::Stop => Self::Stop(id(parts.next())?, index(parts.next())?, id(parts.next())?),
            _ => collection.first_key(parts.next().filter(|id| is_id(id, dots))?),
        };
        parts.next().is_none().then_some(key)
    }

    /// The collection that the key is in or, if it is malformed, seems meant for.
    pub fn collection(&self) -> Option<Collection> {
        Some(match self {
            Self::Identity => Collection::Identity,
            Self::Lane(_) => Collection::Lane,
            Self::Leader(_) => Collection::Leader,
            Self::Domain(_) => Collection::Domain,
            Self::Cell(_) => Collection::Cell,
            Self::Presence(_) => Collection::Presence,
            Self::Desired(_) => Collection::Desired,
            Self::Tombstone(_) => Collection::Tombstone,
            Self::Slot(..) => Collection::Slot,
            Self::Stop(..) => Collection::Stop,
            Self::Stray(text) => return Collection::of(text),
        })
    }

    /// Whether this is a well-formed key of `collection`.
    pub fn is_in(&self, collection: Collection) -> bool {
        !matches!(self, Self::Stray(_)) && self.collection() == Some(collection)
    }

    /// The first id in the key: the guid, cell id or name.
    pub fn id(&self) -> Option<&Id> {
        match self {
            Self::Identity | Self::Stray(_) => None,
            Self::Lane(id) | Self::Leader(id) | Self::Domain(id) | Self::Cell(id) | Self::Presence(id) => Some(id),
            Self::Desired(id) | Self::Tombstone(id) | Self::Slot(id, _) | Self::Stop(id, ..) => Some(id),
        }
    }

    /// The key as the backend has it. Every write needs this, so it avoids the cost of `format!`.
    pub fn to_bytes(&self) -> Vec<u8> {
        if let Self::Stray(text) = self {
            return text.as_bytes().to_vec();
        }
        let (index, instance) = match self {
            Self::Slot(_, index) => (Some(*index), None),
            Self::Stop(_, index, instance) => (Some(*index), Some(instance)),
            _ => (None, None),
        };
        let digits = index.map(|index| {
            std::array::from_fn::<u8, 10, _>(|place| b'0' + (index / 10_u32.pow(9 - place as u32) % 10) as u8)
        });
        let parts = [
            self.id().map(|id| id.as_bytes()),
            digits.as_ref().map(|digits| &digits[..]),
            instance.map(|id| id.as_bytes()),
        ];
        let mut bytes = Vec::with_capacity(64);
        bytes.extend_from_slice(self.collection().map_or("", Collection::segment).as_bytes());
        for part in parts.into_iter().flatten() {
            bytes.push(b'/');
            bytes.extend_from_slice(part);
        }
        bytes
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.to_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn keys_have_their_documented_form() {
        for (key, text) in [
            (Key::Identity, "identity"),
            (Key::Lane("p-0".into()), "lane/p-0"),
            (Key::Leader("1f".into()), "leader/1f"),
            (Key::Domain("eu.west".into()), "domain/eu.west"),
            (Key::Cell("ash".into()), "cell/ash"),
            (Key::Presence("ash".into()), "presence/ash"),
            (Key::Desired("web".into()), "desired/web"),
            (Key::Tombstone("web".into()), "tombstone/web"),
            (Key::Slot("web".into(), 12), "actual/web/0000000012"),
            (Key::Stop("web".into(), 12, "k1".into()), "stop/web/0000000012/k1"),
        ] {
            assert_eq!(key.to_string(), text);
            assert_eq!(Key::parse(text), key);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_two_texts_are_one_key(text in "(actual|desired|stop|identity|x)(/(a|a.b|1|[+0]000000001|9999999999|)){0,4}") {
            prop_assert_eq!(Key::parse(&text).to_string(), text);
        }
    }
}
