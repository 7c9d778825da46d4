//! The candidates for allocation, filed so that choosing one takes no scan.
//!
//! A *shelf* holds the candidates of one namespace and availability that have one label, in order of
//! cell and name. Shelves go by a hash, so whatever is found on one must still be checked.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

use foldhash::quality::RandomState;
use imbl::{OrdMap, OrdSet};
use trimtab_engine::Index;
use trimtab_schemas::stored::{Decoded, Id, Key, Stored};
use trimtab_schemas::{AllocationOrder, Availability, GameServer, TallyKind};

const AVAILABILITIES: [Availability; 3] = [Availability::Idle, Availability::Reserved, Availability::Allocated];

/// What the candidates on a shelf have in common, beyond namespace and availability.
#[derive(Hash)]
pub(super) enum Trait<'a> {
    Nothing,
    Label(&'a str, &'a str),
    /// This counter or list has room, at this level.
    Level(TallyKind, &'a str, u64),
    /// It has exactly this much room.
    Room(TallyKind, &'a str, u64),
    /// This list holds this value.
    Value(&'a str, &'a str),
}

/// A hash, and the room or its level if the trait is that. So the shelves of one counter or list stand in order of room.
pub(super) type Shelf = (u64, u64);

pub(super) fn shelf(namespace: &str, availability: Availability, common: Trait<'_>) -> Shelf {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    let (common, room) = match common {
        Trait::Room(kind, name, room) => (Trait::Room(kind, name, 0), room),
        Trait::Level(kind, name, level) => (Trait::Level(kind, name, 0), level),
        other => (other, 0),
    };
    (HASHER.hash_one((namespace, availability, common)), room)
}

/// A search for at least some room need visit only these few shelves: exactly for the sizes that parties have, and coarsely above.
pub(super) const ROOM_LEVELS: [u64; 7] = [1, 2, 3, 4, 5, 8, 16];

/// The highest level that `room` reaches.
pub(super) fn room_level(room: u64) -> Option<u64> {
    ROOM_LEVELS.into_iter().rfind(|level| *level <= room)
}

/// A shelf, and a candidate's cell and name.
pub(super) type Filed = (Shelf, Id, Id);

/// One cell's servers that are not being deleted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Load {
    pub(super) servers: i32,
    pub(super) allocated: i32,
    /// By availability.
    candidates: [i32; 3],
}

impl Load {
    pub(super) fn idle(self) -> i32 {
        self.candidates[Availability::Idle as usize]
    }

    /// The cell's places in the ranking: one for each availability of which it has candidates.
    fn ranks(self, cell: &Id) -> impl Iterator<Item = (Availability, i32, i32, Id)> {
        let stocked =
            AVAILABILITIES.into_iter().filter(move |availability| self.candidates[*availability as usize] > 0);
        stocked.map(move |availability| (availability, self.allocated, self.idle(), cell.clone()))
    }
}

/// All that the index keeps of one server.
#[derive(PartialEq)]
struct Card<'a> {
    cell: &'a str,
    availability: Availability,
    /// In order. None unless it is a candidate.
    shelves: Vec<Shelf>,
}

impl<'a> Card<'a> {
    fn of(value: Option<&'a Decoded>) -> Option<Self> {
        let server = GameServer::from_record(&value?.record).filter(|server| !server.is_being_deleted())?;
        let (cell, availability) = (server.status.cell_id.as_deref()?, server.status.availability);
        let labels = server.labels.iter().map(|(key, value)| Trait::Label(key, value));
        let rooms = server.status.tallies().flat_map(|(kind, name, live)| {
            let level = room_level(live.available()).map(|level| Trait::Level(kind, name, level));
            level.into_iter().chain([Trait::Room(kind, name, live.available())])
        });
        let lists = server.status.lists.iter();
        let values = lists.flat_map(|(name, list)| list.values.iter().map(|value| Trait::Value(name, value)));
        let traits = server.is_candidate().then(|| labels.chain(rooms).chain(values).chain([Trait::Nothing]));
        let mut shelves =
            Vec::from_iter(traits.into_iter().flatten().map(|common| shelf(&server.namespace, availability, common)));
        shelves.sort_unstable();
        Some(Self { cell, availability, shelves })
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct ServerIndex {
    pub(super) shelves: OrdSet<Filed>,
    loads: OrdMap<Id, Load>,
    /// Cells by availability, then by how many servers are Allocated, then by how many candidates are Idle.
    ranking: OrdSet<(Availability, i32, i32, Id)>,
    /// The present cells, by how many servers they have.
    by_servers: OrdSet<(i32, Id)>,
}

impl Index for ServerIndex {
    fn name(&self) -> &str {
        "game-servers"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Server(..) | Key::Presence(_))
    }

    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        if let Key::Presence(cell) = key {
            let rank = (self.load(cell).servers, cell.clone());
            return drop(if after.is_some() { self.by_servers.insert(rank) } else { self.by_servers.remove(&rank) });
        }
        let Key::Server(_, name) = key else { return };
        let (before, after) = (Card::of(before), Card::of(after));
        if before == after {
            return;
        }
        match (&before, &after) {
            (Some(old), Some(new)) if old.cell == new.cell => self.file(name, old.cell, [Some(old), Some(new)]),
            _ => {
                before.iter().for_each(|old| self.file(name, old.cell, [Some(old), None]));
                after.iter().for_each(|new| self.file(name, new.cell, [None, Some(new)]));
            }
        }
    }
}

impl ServerIndex {
    /// Replaces one card of a server on `cell` with another.
    fn file(&mut self, name: &Id, cell: &str, [before, after]: [Option<&Card<'_>>; 2]) {
        let known = self.loads.get_key_value(cell).map(|(cell, load)| (cell.clone(), *load));
        let (cell, old) = known.unwrap_or_else(|| (cell.into(), Load::default()));
        let [was_on, is_on] = [before, after].map(|card| card.map_or(&[][..], |card| &card.shelves));
        for shelf in was_on.iter().filter(|shelf| is_on.binary_search(shelf).is_err()) {
            self.shelves.remove(&(*shelf, cell.clone(), name.clone()));
        }
        let added = is_on.iter().filter(|shelf| was_on.binary_search(shelf).is_err());
        self.shelves.extend(added.map(|shelf| (*shelf, cell.clone(), name.clone())));
        let mut new = old;
        for (card, sign) in before.map(|card| (card, -1)).into_iter().chain(after.map(|card| (card, 1))) {
            new.servers += sign;
            new.allocated += sign * i32::from(card.availability == Availability::Allocated);
            new.candidates[card.availability as usize] += sign * i32::from(!card.shelves.is_empty());
        }
        if new == old {
            return;
        }
        for rank in old.ranks(&cell) {
            self.ranking.remove(&rank);
        }
        self.ranking.extend(new.ranks(&cell));
        if new.servers != old.servers && self.by_servers.remove(&(old.servers, cell.clone())).is_some() {
            self.by_servers.insert((new.servers, cell.clone()));
        }
        if new.servers > 0 {
            self.loads.insert(cell, new)
        } else {
            self.loads.remove(&cell)
        };
    }

    /// The present cells, from the one with the fewest servers or else the most, and then by id.
    pub(super) fn by_servers(&self, from_most: bool) -> impl Iterator<Item = &Id> {
        let bound = |servers: i32| (servers, Id::default());
        let below =
            move |servers: i32| self.by_servers.range(..bound(servers)).next_back().map(|(servers, _)| *servers);
        let above = move |servers: i32| self.by_servers.get_next(&bound(servers + 1)).map(|(servers, _)| *servers);
        let step = move |servers: &i32| if from_most { below(*servers) } else { above(*servers) };
        let counts = std::iter::successors(step(if from_most { &i32::MAX } else { &-1 }), step);
        counts.flat_map(move |servers| self.by_servers.range(bound(servers)..bound(servers + 1))).map(|(_, cell)| cell)
    }

    pub(super) fn load(&self, cell: &str) -> Load {
        self.loads.get(cell).copied().unwrap_or_default()
    }

    /// How many of a cell's servers are live, and how many of those are Allocated.
    pub(crate) fn occupancy(&self, cell: &str) -> (i32, i32) {
        (self.load(cell).servers, self.load(cell).allocated)
    }

    /// The shelves within `span` that hold anything, from its start or else from its end.
    pub(super) fn stocked(&self, span: RangeInclusive<Shelf>, from_end: bool) -> impl Iterator<Item = Shelf> + use<'_> {
        let (first, last, bound) = (*span.start(), *span.end(), |shelf| (shelf, Id::default(), Id::default()));
        let after = |(hash, room): Shelf| room.checked_add(1).map_or((hash.saturating_add(1), 0), |room| (hash, room));
        let step = move |edge: Shelf| {
            let found = if from_end {
                self.shelves.range(..bound(edge)).next_back()
            } else {
                self.shelves.get_next(&bound(edge))
            };
            found.map(|(shelf, ..)| *shelf).filter(|shelf| span.contains(shelf))
        };
        let start = step(if from_end { after(last) } else { first });
        std::iter::successors(start, move |shelf| step(if from_end { *shelf } else { after(*shelf) }))
    }

    /// How many live servers are Allocated.
    pub(crate) fn allocated(&self) -> u64 {
        self.loads.values().map(|load| u64::from(load.allocated.unsigned_abs())).sum()
    }

    /// The cells that have candidates of an availability, best first.
    pub(super) fn ranked(
        &self,
        availability: Availability,
        order: AllocationOrder,
    ) -> impl Iterator<Item = &Id> + use<'_> {
        let bound = |allocated: i32| (availability, allocated, 0, Id::default());
        let mut cells = self.ranking.range(bound(0)..bound(i32::MAX)).map(|(.., cell)| cell);
        std::iter::from_fn(move || if order == AllocationOrder::Packed { cells.next_back() } else { cells.next() })
    }
}
