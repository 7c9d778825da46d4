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

/// What the index can tell of a selector: a candidate must be on one shelf of each group.
#[derive(Clone)]
pub(super) struct Search<'a> {
    index: &'a ServerIndex,
    groups: Vec<Vec<Shelf>>,
}

impl<'a> Search<'a> {
    pub(super) fn new(index: &'a ServerIndex, request: &AllocationRequest, selector: &ServerSelector) -> Self {
        let shelf = |common: Trait<'_>| shelf(&request.namespace, selector.availability, common);
        let values =
            selector.lists.iter().filter_map(|(name, bounds)| Some(Trait::Value(name, bounds.contains.as_ref()?)));
        let labels = selector.labels.required_values();
        let labels = labels.map(|(key, values)| values.iter().map(|value| shelf(Trait::Label(key, value))).collect());
        let added = request.counters.keys().filter(|name| !selector.counters.contains_key(*name));
        let tallies = selector.bounds().map(|(kind, name, _)| (kind, name));
        let with_room = tallies.chain(added.map(|name| (TallyKind::Counter, &**name))).filter_map(|(kind, name)| {
            let span = rooms(request, selector, kind, name);
            let (least, has_most) = (span.start().1, span.end().1 < u64::MAX);
            let exact = has_most.then(|| Vec::from_iter(index.stocked(span, false).take(ROOM_LEVELS.len() + 1)));
            exact.filter(|exact| exact.len() <= ROOM_LEVELS.len()).or_else(|| {
                Some(
                    (room_level(least)?..ROOM_LEVELS.len())
                        .map(|level| shelf(Trait::Level(kind, name, level)))
                        .collect(),
                )
            })
        });
        let mut groups =
            Vec::from_iter(values.map(|value| vec![shelf(value)]).chain(labels).chain(with_room).take(GROUPS_MAX));
        if groups.is_empty() {
            groups.push(vec![shelf(Trait::Nothing)]);
        }
        Self { index, groups }
    }

    /// Those of its matches that are on `shelf` too.
    pub(super) fn within(&self, shelf: Shelf) -> Self {
        Self { index: self.index, groups: [vec![vec![shelf]], self.groups.clone()].concat() }
    }

    /// The same for searches that walk the same shelves.
    pub(super) fn signature(&self) -> u64 {
        self.groups.iter().flatten().fold(0, |all, (hash, _)| all ^ hash)
    }

    /// The names of all matches, in order of cell.
    pub(super) fn all(&self) -> impl Iterator<Item = &'a Id> + use<'a> {
        self.walk(Id::default(), false).map(|(_, name)| name)
    }

    /// The matches from `cell` on, and if `only` that cell's, in order of cell and name.
    fn walk(&self, cell: Id, only: bool) -> impl Iterator<Item = Place<'a>> + use<'a> {
        let finger = |shelf: &Shelf| Finger::new(&self.index.shelves, *shelf, (&cell, &Id::default()));
        let mut groups: Vec<Vec<Finger<'a>>> =
            self.groups.iter().map(|group| group.iter().map(finger).collect()).collect();
        let first = |group: &[Finger<'a>]| group.iter().filter_map(|finger| finger.at).min();
        std::iter::from_fn(move || {
            loop {
                let furthest =
                    groups.iter().try_fold(None, |furthest, group| Some(furthest.max(Some(first(group)?))))??;
                if only && *furthest.0 != cell {
                    return None;
                }
                if groups.iter().all(|group| first(group) == Some(furthest)) {
                    groups.iter_mut().flatten().filter(|finger| finger.at == Some(furthest)).for_each(Finger::step);
                    return Some(furthest);
                }
                groups.iter_mut().flatten().for_each(|finger| finger.skip_to(furthest));
            }
        })
    }

    /// The names of one cell's matches, in order.
    pub(super) fn on(&self, cell: &Id) -> impl Iterator<Item = &'a Id> + use<'a> {
        self.walk(cell.clone(), true).map(|(_, name)| name)
    }

    /// The cells that have matches, in order of id.
    pub(super) fn cells(&self) -> impl Iterator<Item = &'a Id> {
        let first_from = |cell: Id| self.walk(cell, false).next().map(|(cell, _)| cell);
        std::iter::successors(first_from(Id::default()), move |cell| first_from(format!("{cell}\0").into()))
    }
}
