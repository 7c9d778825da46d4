//! Keys as text, and the parts that they are made of.

use std::fmt;
use std::sync::Arc;

use super::{Collection, Decoded, Key};
use crate::EventKind;
use crate::check::is_id;

/// A validated id inside a key.
pub type Id = Arc<str>;

/// A key's second and third ids. They are boxed so that the keys with fewer are no larger for their sake.
pub type TwoIds = Arc<(Id, Id)>;

/// What the first id of a collection's keys names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FirstId {
    Process,
    Cell,
    Namespace,
    Name,
    /// An object's kind, version and group.
    Type,
    /// A number that the store drew.
    Random,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backups {
    BackedUp,
    /// It is history, or about one store and the processes that had it open.
    NotBackedUp,
}

/// What the table of kinds says of one collection.
pub(crate) struct Row {
    pub(crate) collection: Collection,
    pub(crate) segment: &'static str,
    pub(crate) first_id: FirstId,
    pub(crate) backups: Backups,
    pub(crate) events: &'static [EventKind],
    pub(crate) read: fn(&Key, &[u8]) -> Result<Decoded, String>,
    #[cfg(test)]
    pub(crate) check_encoding: fn(),
}

/// A key, taken apart. An index always follows the first id.
#[derive(Default)]
pub(crate) struct Parts<'a> {
    ids: [Option<&'a Id>; 3],
    index: Option<u32>,
}

/// What a key is built from.
pub(crate) struct Texts<'a> {
    ids: std::array::IntoIter<&'a str, 3>,
    index: u32,
}

/// One field of a key.
pub(crate) trait Part {
    fn take(texts: &mut Texts<'_>) -> Self;
    fn add_to<'a>(&'a self, parts: &mut Parts<'a>);
}

impl Part for Id {
    fn take(texts: &mut Texts<'_>) -> Self {
        texts.ids.next().unwrap_or_default().into()
    }

    #[inline]
    fn add_to<'a>(&'a self, parts: &mut Parts<'a>) {
        parts.ids[parts.ids.iter().flatten().count()] = Some(self);
    }
}

impl Part for TwoIds {
    fn take(texts: &mut Texts<'_>) -> Self {
        Arc::new((Id::take(texts), Id::take(texts)))
    }

    #[inline]
    fn add_to<'a>(&'a self, parts: &mut Parts<'a>) {
        self.0.add_to(parts);
        self.1.add_to(parts);
    }
}

impl Part for u32 {
    fn take(texts: &mut Texts<'_>) -> Self {
        texts.index
    }

    #[inline]
    fn add_to(&self, parts: &mut Parts<'_>) {
        parts.index = Some(*self);
    }
}

impl Collection {
    pub(crate) fn of(text: &str) -> Option<Self> {
        let first = text.split('/').next()?;
        Self::ROWS.iter().find(|row| row.segment == first).map(|row| row.collection)
    }

    pub(crate) fn row(self) -> &'static Row {
        &Self::ROWS[self as usize]
    }

    /// The kinds of event that its keys give rise to.
    pub fn events(self) -> &'static [EventKind] {
        self.row().events
    }

    /// The key with as many of these ids as it has, and an index of 0 if it has one.
    pub fn key(self, ids: [&str; 3]) -> Key {
        self.key_of(Texts { ids: ids.into_iter(), index: 0 })
    }

    /// The lowest key that this collection could hold for `id`; for an empty id, the lowest of all.
    pub fn first_key(self, id: &str) -> Key {
        self.key([id, "", ""])
    }

    /// The key of a record that has a namespace and a name.
    pub fn named(self, namespace: &str, name: &str) -> Key {
        self.key([namespace, name, ""])
    }
}

impl Key {
    /// Reads a key. Only the exact text that a key prints as gives that key; all else is `Stray`.
    pub fn parse(text: &str) -> Self {
        Self::parse_known(text).unwrap_or_else(|| Self::Stray(text.into()))
    }

    fn parse_known(text: &str) -> Option<Self> {
        let collection = Collection::of(text)?;
        let first_id = collection.row().first_id;
        let mut parts = text.split('/').skip(1).peekable();
        let first = parts.next();
        // Only a process's keys have an index.
        let digits = parts.next_if(|_| first_id == FirstId::Process);
        let index = digits.map(|digits| digits.parse().ok().filter(|_| digits.len() == 10 && !digits.starts_with('+')));
        let given = [first, parts.next(), parts.next()];
        let ids = given.map(Option::unwrap_or_default).into_iter();
        let key = collection.key_of(Texts { ids, index: index.unwrap_or(Some(0))? });

        let (taken, dots) = (key.parts(), !matches!(first_id, FirstId::Process | FirstId::Random));
        let sound = taken.ids.iter().zip(given).all(|(id, given)| id.map_or(given.is_none(), |id| is_id(id, dots)));
        (sound && taken.index.is_some() == digits.is_some() && parts.next().is_none()).then_some(key)
    }

    /// Whether this is a well-formed key of `collection`.
    pub fn is_in(&self, collection: Collection) -> bool {
        !matches!(self, Self::Stray(_)) && self.collection() == Some(collection)
    }

    /// An equal key, which shares the text of its process's guid with `neighbour` if it can.
    #[must_use]
    pub fn sharing_with(&self, neighbour: &Self) -> Self {
        match (self, neighbour) {
            (Self::Slot(guid, index), Self::Slot(same, _)) if guid == same => Self::Slot(same.clone(), *index),
            _ => self.clone(),
        }
    }

    /// The ids in the key, in order.
    pub fn ids(&self) -> [Option<&Id>; 3] {
        self.parts().ids
    }

    /// The first id in the key: the guid, cell id, name or namespace.
    pub fn id(&self) -> Option<&Id> {
        self.ids()[0]
    }

    /// The index of an instance's key.
    pub fn index(&self) -> Option<u32> {
        self.parts().index
    }

    /// The key as the backend has it. Every write needs this, so it avoids the cost of `format!`.
    pub fn to_bytes(&self) -> Vec<u8> {
        if let Self::Stray(text) = self {
            return text.as_bytes().to_vec();
        }
        let Parts { ids, index } = self.parts();
        let digits = index.map(|index| {
            std::array::from_fn::<u8, 10, _>(|place| b'0' + (index / 10_u32.pow(9 - place as u32) % 10) as u8)
        });
        let [first, second, third] = ids.map(|id| id.map(|id| id.as_bytes()));
        let parts = [first, digits.as_ref().map(|digits| &digits[..]), second, third];
        let mut bytes = Vec::with_capacity(64);
        bytes.extend_from_slice(self.collection().map_or("", |collection| collection.row().segment).as_bytes());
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
            (Key::Import, "import"),
            (Key::Sequence("p-0".into()), "lane/p-0"),
            (Key::Leader("1f".into()), "leader/1f"),
            (Key::Controller("ci".into(), "1f".into()), "controller/ci/1f"),
            (Key::Domain("eu.west".into()), "domain/eu.west"),
            (Key::Cell("ash".into()), "cell/ash"),
            (Key::Presence("ash".into()), "presence/ash"),
            (Key::Desired("web".into()), "desired/web"),
            (Key::Tombstone("web".into()), "tombstone/web"),
            (Key::Slot("web".into(), 12), "actual/web/0000000012"),
            (Key::Stop("web".into(), 12, "k1".into()), "stop/web/0000000012/k1"),
            (Key::End("web".into(), 12, "k1".into()), "end/web/0000000012/k1"),
            (Key::Guard("cell".into(), "ash".into()), "latch/cell/ash"),
            (Key::Range("game".into()), "port-range/game"),
            (Key::Holding("ash".into(), Arc::new(("game".into(), "red".into()))), "port-holding/ash/game/red"),
            (Key::Server("eu".into(), "s.1".into()), "game-server/eu/s.1"),
            (Key::SharedPorts("eu".into(), "arena".into()), "shared-ports/eu/arena"),
            (Key::Ping("eu".into(), "s1".into()), "ping/eu/s1"),
            (Key::Allocation("eu".into(), "m-41".into()), "allocation/eu/m-41"),
            (Key::Member("w1".into()), "member/w1"),
            (Key::Route("shop".into(), "front".into()), "route/shop/front"),
            (Key::Rollout("shop".into(), "cart".into()), "rollout/shop/cart"),
            (crate::UnitKey::group("lab", "render").stored(), "unit/lab/render/group"),
            (Key::Interpreter("kiln-rules".into()), "interpreter/kiln-rules"),
            (
                crate::ObjectKey::new("pottery.example/v1", "Kiln", "eu", "k1").stored(),
                "object/Kiln.v1.pottery.example/eu/k1",
            ),
        ] {
            assert_eq!(key.to_string(), text);
            assert_eq!(Key::parse(text), key);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_two_texts_are_one_key(text in "(actual|desired|stop|identity|ping|port-holding|x)(/(a|a.b|1|[+0]000000001|9999999999|)){0,4}") {
            prop_assert_eq!(Key::parse(&text).to_string(), text);
        }
    }
}
