//! Walks the candidates that are on all of several shelves, skipping ahead past those that are not.

use std::ops::RangeInclusive;

use imbl::OrdSet;
use trimtab_schemas::stored::Id;
use trimtab_schemas::{AllocationRequest, ServerSelector, TallyKind};

use super::index::{Filed, ROOM_LEVELS, ServerIndex, Shelf, Trait, room_level, shelf};

/// Further conditions are only checked on the servers that these find.
const GROUPS_MAX: usize = 8;

/// A cell and a name.
type Place<'a> = (&'a Id, &'a Id);

/// A position on one shelf.
struct Finger<'a> {
    all: &'a OrdSet<Filed>,
    shelf: Shelf,
    rest: Box<dyn Iterator<Item = &'a Filed> + 'a>,
    at: Option<Place<'a>>,
}

impl<'a> Finger<'a> {
    fn new(all: &'a OrdSet<Filed>, shelf: Shelf, (cell, name): Place<'_>) -> Self {
        let rest = Box::new(all.range((shelf, cell.clone(), name.clone())..));
        let mut finger = Self { all, shelf, rest, at: None };
        finger.step();
        finger
    }

    fn step(&mut self) {
        self.at = self.rest.next().filter(|(shelf, ..)| *shelf == self.shelf).map(|(_, cell, name)| (cell, name));
    }

    fn skip_to(&mut self, place: Place<'_>) {
        if self.at.is_some_and(|at| at < place) {
            *self = Self::new(self.all, self.shelf, place);
        }
    }
}

/// The shelves for each amount of room that a selector and its request leave a counter or a list.
pub(super) fn rooms(
    request: &AllocationRequest,
    selector: &ServerSelector,
    kind: TallyKind,
    name: &str,
) -> RangeInclusive<Shelf> {
    let bounds = if kind == TallyKind::Counter { &selector.counters } else { &selector.lists }.get(name);
    let added = request.counters.get(name).filter(|_| kind == TallyKind::Counter);
    let least = bounds.map_or(0, |it| it.min_available).max(added.map_or(0, |change| (*change).max(0).unsigned_abs()));
    let most = bounds.and_then(|it| it.max_available).unwrap_or(u64::MAX);
    let of = |room: u64| shelf(&request.namespace, selector.availability, Trait::Room(kind, name, room));
    of(least)..=of(most)
}

/// One condition, which a candidate meets by being on any of these shelves.
#[derive(Clone)]
struct Group {
    shelves: Vec<Shelf>,
    /// If it asks for room, the hash of the shelves for each amount of that room.
    room: Option<u64>,
}

impl Group {
    fn of(shelves: impl IntoIterator<Item = Shelf>) -> Self {
        Self { shelves: Vec::from_iter(shelves), room: None }
    }
}

/// What the index can tell of a selector: a candidate must be on one shelf of each group.
#[derive(Clone)]
pub(super) struct Search<'a> {
    index: &'a ServerIndex,
    groups: Vec<Group>,
}

impl<'a> Search<'a> {
    pub(super) fn new(index: &'a ServerIndex, request: &AllocationRequest, selector: &ServerSelector) -> Self {
        let shelf = |common: Trait<'_>| shelf(&request.namespace, selector.availability, common);
        let values =
            selector.lists.iter().filter_map(|(name, bounds)| Some(Trait::Value(name, bounds.contains.as_ref()?)));
        let labels = selector.labels.required_values();
        let labels = labels.map(|(key, values)| Group::of(values.iter().map(|value| shelf(Trait::Label(key, value)))));
        let added = request.counters.keys().filter(|name| !selector.counters.contains_key(*name));
        let tallies = selector.bounds().map(|(kind, name, _)| (kind, name));
        let with_room = tallies.chain(added.map(|name| (TallyKind::Counter, &**name))).filter_map(|(kind, name)| {
            let span = rooms(request, selector, kind, name);
            let ((room, least), has_most) = (*span.start(), span.end().1 < u64::MAX);
            let exact = has_most.then(|| Vec::from_iter(index.stocked(span, false).take(ROOM_LEVELS.len() + 1)));
            let at = |level: u64| shelf(Trait::Level(kind, name, level));
            let coarse = || Some(index.stocked(at(room_level(least)?)..=at(u64::MAX), false).collect());
            let shelves = exact.filter(|exact| exact.len() <= ROOM_LEVELS.len()).or_else(coarse)?;
            Some(Group { shelves, room: Some(room) })
        });
        let values = values.map(|value| Group::of([shelf(value)]));
        let mut groups = Vec::from_iter(values.chain(labels).chain(with_room).take(GROUPS_MAX));
        if groups.is_empty() {
            groups.push(Group::of([shelf(Trait::Nothing)]));
        }
        Self { index, groups }
    }

    /// Those of its matches that are on `shelf`, which is one of their `rooms`.
    pub(super) fn within(&self, shelf: Shelf) -> Self {
        let others = self.groups.iter().filter(|group| group.room != Some(shelf.0)).cloned();
        Self { index: self.index, groups: std::iter::once(Group::of([shelf])).chain(others).collect() }
    }

    /// The same for searches that ask for the same things.
    pub(super) fn signature(&self) -> u64 {
        let of_shelves = |group: &Group| group.shelves.iter().fold(0, |all, (hash, _)| all ^ hash);
        self.groups.iter().fold(0, |all, group| all ^ group.room.unwrap_or_else(|| of_shelves(group)))
    }

    /// The `wanted` matches from a cell on, in order of cell.
    pub(super) fn from<F: Fn(&Id) -> bool>(&self, cell: Id, wanted: F) -> impl Iterator<Item = Place<'a>> + use<'a, F> {
        self.walk(cell, false, wanted)
    }

    /// The matches from `cell` on, and if `only` that cell's, in order of cell and name.
    ///
    /// A name that is not `wanted` is passed over before it costs a seek on the other shelves.
    fn walk<F: Fn(&Id) -> bool>(
        &self,
        cell: Id,
        only: bool,
        wanted: F,
    ) -> impl Iterator<Item = Place<'a>> + use<'a, F> {
        let no_name = Id::default();
        let finger = |shelf: &Shelf| Finger::new(&self.index.shelves, *shelf, (&cell, &no_name));
        let first = |group: &[Finger<'a>]| group.iter().filter_map(|finger| finger.at).min();
        let open = |group: &Group| {
            let fingers = Vec::from_iter(group.shelves.iter().map(finger));
            first(&fingers).is_some_and(|at| !only || *at.0 == cell).then_some(fingers)
        };
        // Once a group has nothing, the others need no look.
        let mut groups = self.groups.iter().map(open).collect::<Option<Vec<_>>>().unwrap_or_default();
        std::iter::from_fn(move || {
            loop {
                let furthest =
                    groups.iter().try_fold(None, |furthest, group| Some(furthest.max(Some(first(group)?))))??;
                if only && *furthest.0 != cell {
                    return None;
                }
                let is_wanted = wanted(furthest.1);
                if is_wanted && groups.iter().any(|group| first(group) != Some(furthest)) {
                    groups.iter_mut().flatten().for_each(|finger| finger.skip_to(furthest));
                    continue;
                }
                groups.iter_mut().flatten().filter(|finger| finger.at == Some(furthest)).for_each(Finger::step);
                if is_wanted {
                    return Some(furthest);
                }
            }
        })
    }

    /// The names of one cell's matches, in order.
    pub(super) fn on(&self, cell: &Id) -> impl Iterator<Item = &'a Id> + use<'a> {
        self.walk(cell.clone(), true, |_| true).map(|(_, name)| name)
    }

    /// The cells that have matches, in order of id.
    pub(super) fn cells(&self) -> impl Iterator<Item = &'a Id> {
        let first_from = |cell: Id| self.walk(cell, false, |_| true).next().map(|(cell, _)| cell);
        std::iter::successors(first_from(Id::default()), move |cell| first_from(format!("{cell}\0").into()))
    }
}
