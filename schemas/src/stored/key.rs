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
    /// `latch/<scope>/<id>`: changes with every write that adds to something spread over many keys.
    Latch(Id, Id),
    /// `port-range/<name>`
    Range(Id),
    /// `port-holding/<cell>/<range>/<owner>`. The last two are boxed so that no key is larger for this one's sake.
    Holding(Id, Arc<(Id, Id)>),
    /// `game-server/<namespace>/<name>`
    Server(Id, Id),
    /// `shared-ports/<namespace>/<name>`
    SharedPorts(Id, Id),
    /// `ping/<namespace>/<name>`: a game server's last sign of health.
    Ping(Id, Id),
    /// `allocation/<namespace>/<request key>`
    Allocation(Id, Id),
    /// `member/<uid>`
    Member(Id),
    /// `unit/<namespace>/<name>/<group or single>`
    Unit(Id, Arc<(Id, Id)>),
    /// `interpreter/<name>`
    Interpreter(Id),
    /// `object/<Kind.version.group>/<namespace>/<name>`
    Object(Id, Arc<(Id, Id)>),
    /// `route/<namespace>/<name>`
    Route(Id, Id),
    /// `rollout/<namespace>/<name>`
    Rollout(Id, Id),
    /// `import`: how far the last import got.
    Import,
    /// `end/<guid>/<index>/<instance>`
    End(Id, u32, Id),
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
    Latch,
    Range,
    Holding,
    Server,
    SharedPorts,
    Ping,
    Allocation,
    Member,
    Unit,
    Interpreter,
    Object,
    Route,
    Rollout,
    Import,
    End,
}

const SEGMENTS: &[(Collection, &str)] = &[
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
    (Collection::Latch, "latch"),
    (Collection::Range, "port-range"),
    (Collection::Holding, "port-holding"),
    (Collection::Server, "game-server"),
    (Collection::SharedPorts, "shared-ports"),
    (Collection::Ping, "ping"),
    (Collection::Allocation, "allocation"),
    (Collection::Member, "member"),
    (Collection::Unit, "unit"),
    (Collection::Interpreter, "interpreter"),
    (Collection::Object, "object"),
    (Collection::Route, "route"),
    (Collection::Rollout, "rollout"),
    (Collection::Import, "import"),
    (Collection::End, "end"),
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
        self.key([id, "", ""], 0)
    }

    /// The key with as many of these ids as it has, and this index if it has one.
    fn key(self, [first, second, third]: [&str; 3], index: u32) -> Key {
        let id = Id::from(first);
        match self {
            Self::Identity => Key::Identity,
            Self::Import => Key::Import,
            Self::Lane => Key::Lane(id),
            Self::Leader => Key::Leader(id),
            Self::Domain => Key::Domain(id),
            Self::Cell => Key::Cell(id),
            Self::Presence => Key::Presence(id),
            Self::Desired => Key::Desired(id),
            Self::Tombstone => Key::Tombstone(id),
            Self::Slot => Key::Slot(id, index),
            Self::Stop => Key::Stop(id, index, second.into()),
            Self::End => Key::End(id, index, second.into()),
            Self::Latch => Key::Latch(id, second.into()),
            Self::Range => Key::Range(id),
            Self::Holding => Key::Holding(id, Arc::new((second.into(), third.into()))),
            Self::Server => Key::Server(id, second.into()),
            Self::SharedPorts => Key::SharedPorts(id, second.into()),
            Self::Ping => Key::Ping(id, second.into()),
            Self::Allocation => Key::Allocation(id, second.into()),
            Self::Member => Key::Member(id),
            Self::Unit => Key::Unit(id, Arc::new((second.into(), third.into()))),
            Self::Interpreter => Key::Interpreter(id),
            Self::Object => Key::Object(id, Arc::new((second.into(), third.into()))),
            Self::Route => Key::Route(id, second.into()),
            Self::Rollout => Key::Rollout(id, second.into()),
        }
    }

    /// The key of a record that has a namespace and a name.
    pub fn named(self, namespace: &str, name: &str) -> Key {
        self.key([namespace, name, ""], 0)
    }
}

impl Key {
    /// Reads a key. Only the exact text that a key prints as gives that key; all else is `Stray`.
    pub fn parse(text: &str) -> Self {
        Self::parse_known(text).unwrap_or_else(|| Self::Stray(text.into()))
    }

    fn parse_known(text: &str) -> Option<Self> {
        use Collection::{Desired, End, Lane, Leader, Slot, Stop, Tombstone};
        let collection = Collection::of(text)?;
        let dots = !matches!(collection, Lane | Leader | Desired | Tombstone | Slot | Stop | End);
        let mut parts = text.split('/').skip(1);
        let first = parts.next();
        let index = if matches!(collection, Slot | Stop | End) {
            parts.next().filter(|digits| digits.len() == 10 && !digits.starts_with('+'))?.parse().ok()?
        } else {
            0
        };
        let given = [first, parts.next(), parts.next()];
        let key = collection.key(given.map(Option::unwrap_or_default), index);
        let sound = key.ids().iter().zip(given).all(|(id, given)| id.map_or(given.is_none(), |id| is_id(id, dots)));
        (sound && parts.next().is_none()).then_some(key)
    }

    /// The collection that the key is in or, if it is malformed, seems meant for.
    pub fn collection(&self) -> Option<Collection> {
        Some(match self {
            Self::Identity => Collection::Identity,
            Self::Import => Collection::Import,
            Self::Lane(_) => Collection::Lane,
            Self::Leader(_) => Collection::Leader,
            Self::Domain(_) => Collection::Domain,
            Self::Cell(_) => Collection::Cell,
            Self::Presence(_) => Collection::Presence,
            Self::Desired(_) => Collection::Desired,
            Self::Tombstone(_) => Collection::Tombstone,
            Self::Slot(..) => Collection::Slot,
            Self::Stop(..) => Collection::Stop,
            Self::End(..) => Collection::End,
            Self::Latch(..) => Collection::Latch,
            Self::Range(_) => Collection::Range,
            Self::Holding(..) => Collection::Holding,
            Self::Server(..) => Collection::Server,
            Self::SharedPorts(..) => Collection::SharedPorts,
            Self::Ping(..) => Collection::Ping,
            Self::Allocation(..) => Collection::Allocation,
            Self::Member(_) => Collection::Member,
            Self::Unit(..) => Collection::Unit,
            Self::Interpreter(_) => Collection::Interpreter,
            Self::Object(..) => Collection::Object,
            Self::Route(..) => Collection::Route,
            Self::Rollout(..) => Collection::Rollout,
            Self::Stray(text) => return Collection::of(text),
        })
    }

    /// Whether this is a well-formed key of `collection`.
    pub fn is_in(&self, collection: Collection) -> bool {
        !matches!(self, Self::Stray(_)) && self.collection() == Some(collection)
    }

    /// The ids in the key, in order.
    pub fn ids(&self) -> [Option<&Id>; 3] {
        match self {
            Self::Identity | Self::Import | Self::Stray(_) => [None; 3],
            Self::Lane(id)
            | Self::Leader(id)
            | Self::Domain(id)
            | Self::Cell(id)
            | Self::Presence(id)
            | Self::Desired(id)
            | Self::Tombstone(id)
            | Self::Slot(id, _)
            | Self::Range(id)
            | Self::Interpreter(id)
            | Self::Member(id) => [Some(id), None, None],
            Self::Stop(first, _, second)
            | Self::End(first, _, second)
            | Self::Latch(first, second)
            | Self::Server(first, second)
            | Self::SharedPorts(first, second)
            | Self::Ping(first, second)
            | Self::Route(first, second)
            | Self::Rollout(first, second)
            | Self::Allocation(first, second) => [Some(first), Some(second), None],
            Self::Holding(first, rest) | Self::Unit(first, rest) | Self::Object(first, rest) => {
                [Some(first), Some(&rest.0), Some(&rest.1)]
            }
        }
    }

    /// The first id in the key: the guid, cell id, name or namespace.
    pub fn id(&self) -> Option<&Id> {
        self.ids()[0]
    }

    /// The key as the backend has it. Every write needs this, so it avoids the cost of `format!`.
    pub fn to_bytes(&self) -> Vec<u8> {
        if let Self::Stray(text) = self {
            return text.as_bytes().to_vec();
        }
        let index = if let Self::Slot(_, index) | Self::Stop(_, index, _) | Self::End(_, index, _) = self {
            Some(*index)
        } else {
            None
        };
        let digits = index.map(|index| {
            std::array::from_fn::<u8, 10, _>(|place| b'0' + (index / 10_u32.pow(9 - place as u32) % 10) as u8)
        });
        let [first, second, third] = self.ids().map(|id| id.map(|id| id.as_bytes()));
        let parts = [first, digits.as_ref().map(|digits| &digits[..]), second, third];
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
            (Key::Import, "import"),
            (Key::Lane("p-0".into()), "lane/p-0"),
            (Key::Leader("1f".into()), "leader/1f"),
            (Key::Domain("eu.west".into()), "domain/eu.west"),
            (Key::Cell("ash".into()), "cell/ash"),
            (Key::Presence("ash".into()), "presence/ash"),
            (Key::Desired("web".into()), "desired/web"),
            (Key::Tombstone("web".into()), "tombstone/web"),
            (Key::Slot("web".into(), 12), "actual/web/0000000012"),
            (Key::Stop("web".into(), 12, "k1".into()), "stop/web/0000000012/k1"),
            (Key::End("web".into(), 12, "k1".into()), "end/web/0000000012/k1"),
            (Key::Latch("cell".into(), "ash".into()), "latch/cell/ash"),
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
