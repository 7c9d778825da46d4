//! Walks the candidates that are on all of several shelves, skipping ahead past those that are not.

use imbl::OrdSet;
use trimtab_schemas::stored::Id;
use trimtab_schemas::{AllocationRequest, ServerSelector};

use super::index::{Filed, ROOM_LEVELS, ServerIndex, Trait, room_level, shelf};

/// Further conditions are only checked on the servers that these find.
const GROUPS_MAX: usize = 8;

/// A cell and a name.
type Place<'a> = (&'a Id, &'a Id);

/// A position on one shelf.
struct Finger<'a> {
    all: &'a OrdSet<Filed>,
    shelf: u64,
    rest: Box<dyn Iterator<Item = &'a Filed> + 'a>,
    at: Option<Place<'a>>,
}

impl<'a> Finger<'a> {
    fn new(all: &'a OrdSet<Filed>, shelf: u64, (cell, name): Place<'_>) -> Self {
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

/// What the index can tell of a selector: a candidate must be on one shelf of each group.
pub(super) struct Search<'a> {
    index: &'a ServerIndex,
    groups: Vec<Vec<u64>>,
}

impl<'a> Search<'a> {
    pub(super) fn new(index: &'a ServerIndex, request: &AllocationRequest, selector: &ServerSelector) -> Self {
        let shelf = |common: Trait<'_>| shelf(&request.namespace, selector.availability, common);
        let labels = selector.labels.required_values();
        let labels = labels.map(|(key, values)| values.iter().map(|value| shelf(Trait::Label(key, value))).collect());
        let rooms = request.counters.iter().filter_map(|(name, change)| {
            let enough = room_level(u64::try_from(*change).ok()?)?..ROOM_LEVELS.len();
            Some(enough.map(|level| shelf(Trait::Room(name, level))).collect())
        });
        let mut groups: Vec<Vec<u64>> = labels.chain(rooms).take(GROUPS_MAX).collect();
        if groups.is_empty() {
            groups.push(vec![shelf(Trait::Nothing)]);
        }
        Self { index, groups }
    }

    /// The same for searches that walk the same shelves.
    pub(super) fn signature(&self) -> u64 {
        self.groups.iter().flatten().fold(0, |all, shelf| all ^ shelf)
    }

    /// The matches from `cell` on, and if `only` that cell's, in order of cell and name.
    fn walk(&self, cell: Id, only: bool) -> impl Iterator<Item = Place<'a>> + use<'a> {
        let finger = |shelf: &u64| Finger::new(&self.index.shelves, *shelf, (&cell, &Id::default()));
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
