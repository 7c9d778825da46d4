//! Which candidate an allocation takes.
//!
//! The ranking is advice, and is not guarded: only the chosen server and its cell are. Servers that this
//! process is writing are passed over and counted as taken, so that callers neither collide nor pile up.

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{CellRecord, Id, Key};
use trimtab_schemas::{AllocationOrder, AllocationRequest, Availability, GameServer, ServerSelector};

use super::lifecycle::is_doomed;
use crate::game_server::matches::Search;
use crate::game_server::{ServerIndex, Steering};

/// If no more cells than this have matches, the walk of all cells ends after as many, and goes on with those.
const FEW_CELLS: usize = 8;
/// Among so many equally good cells the server's name decides. More would make the cost grow with the cluster.
const TIES_MAX: usize = 16;

struct Chooser<'a, 'r> {
    snapshot: &'a Snapshot,
    in_flight: &'a dyn Fn(&Key) -> bool,
    request: &'r AllocationRequest,
    selector: &'r ServerSelector,
    namespace: Id,
    search: Search<'a>,
}

type Choice<'a> = (Key, &'a GameServer);
/// Lower is better.
type Score = (i32, i32);

/// If every candidate is being written, one of those is returned, and the command waits for it.
pub(super) fn choose<'a>(
    tx: &mut Tx<'a>,
    request: &AllocationRequest,
    selector: &ServerSelector,
    steering: &Steering,
) -> Option<Choice<'a>> {
    let snapshot = tx.unguarded();
    let search = Search::new(snapshot.index::<ServerIndex>(), request, selector);
    let namespace = request.namespace.as_str().into();
    let chooser = Chooser { snapshot, in_flight: tx.attempt.in_flight, request, selector, namespace, search };
    if let Some(name) = &selector.name {
        return chooser.if_fit(chooser.key(&name.as_str().into()));
    }
    chooser
        .near_best(steering.window(tx.attempt.losses), &mut tx.random)
        .or_else(|| chooser.best(&mut steering.last_cell(chooser.search.signature()).lock()))
        .or_else(|| chooser.any())
}

impl<'a> Chooser<'a, '_> {
    fn key(&self, name: &Id) -> Key {
        Key::Server(self.namespace.clone(), name.clone())
    }

    /// The reconciler may not have got to the servers of a cell that has just been lost or tainted.
    fn is_sound(&self, cell: &Id) -> bool {
        self.snapshot.entry(&Key::Presence(cell.clone())).is_some()
            && !self
                .snapshot
                .get::<CellRecord>(&Key::Cell(cell.clone()))
                .ok()
                .flatten()
                .is_some_and(|cell| is_doomed(cell))
    }

    fn if_fit(&self, key: Key) -> Option<Choice<'a>> {
        let server: &GameServer = self.snapshot.get::<GameServer>(&key).ok()??;
        let cell = Id::from(server.status.cell_id.as_deref()?);
        (self.request.fits(self.selector, server) && self.is_sound(&cell)).then_some((key, server))
    }

    /// `taken` of the cell's matches are being written.
    fn score(&self, cell: &str, taken: i32) -> Score {
        let load = self.snapshot.index::<ServerIndex>().load(cell);
        let allocated = load.allocated + if self.selector.availability == Availability::Idle { taken } else { 0 };
        if self.request.order == AllocationOrder::Packed { (-allocated, -load.idle()) } else { (allocated, 0) }
    }

    /// Every cell that has a match, and perhaps others, best first.
    fn cells(&self) -> impl Iterator<Item = &'a Id> {
        let ranked = || self.snapshot.index::<ServerIndex>().ranked(self.selector.availability, self.request.order);
        let rest = std::iter::once_with(move || -> Box<dyn Iterator<Item = &'a Id> + 'a> {
            let mut few: Vec<&Id> = self.search.cells().take(FEW_CELLS + 1).collect();
            if few.len() > FEW_CELLS {
                return Box::new(ranked().skip(FEW_CELLS));
            }
            few.retain(|cell| !ranked().take(FEW_CELLS).any(|walked| walked == *cell));
            few.sort_by_key(|cell| self.score(cell, 0));
            Box::new(few.into_iter())
        });
        ranked().take(FEW_CELLS).chain(rest.flatten())
    }

    fn keys(&self) -> impl Iterator<Item = Key> {
        self.cells().flat_map(|cell| self.search.on(cell)).map(|name| self.key(name))
    }

    /// Tries the `last` cell first. In a burst it usually wins, and the cells that tie behind it need no look.
    fn best(&self, last: &mut Option<Id>) -> Option<Choice<'a>> {
        let mut best = last.as_ref().and_then(|cell| self.first_on(cell, None));
        let (tried, mut ties) = (last.clone(), 0);
        for cell in self.cells().filter(|cell| Some(*cell) != tried.as_ref()) {
            if let Some((to_beat, _)) = &best {
                let score = self.score(cell, 0);
                ties += usize::from(score == *to_beat);
                if score > *to_beat || ties > TIES_MAX {
                    break;
                }
            }
            if let Some(better) = self.first_on(cell, best.as_ref()) {
                (best, *last) = (Some(better), Some(cell.clone()));
            }
        }
        best.map(|(_, choice)| choice)
    }

    /// A cell's first free candidate, unless `rival` is better.
    fn first_on(&self, cell: &Id, rival: Option<&(Score, Choice<'a>)>) -> Option<(Score, Choice<'a>)> {
        let mut taken = 0;
        for key in self.search.on(cell).map(|name| self.key(name)) {
            if (self.in_flight)(&key) {
                taken += 1;
                continue;
            }
            let score = self.score(cell, taken);
            if rival.is_some_and(|(to_beat, (holder, _))| (score, &key) > (*to_beat, holder)) {
                return None;
            }
            if let Some(choice) = self.if_fit(key) {
                return Some((score, choice));
            }
        }
        None
    }

    /// Other processes see the same best candidate as this one, but will not draw the same of many.
    fn near_best(&self, window: usize, random: &mut fastrand::Rng) -> Option<Choice<'a>> {
        if window < 2 {
            return None;
        }
        let mut keys: Vec<Key> = self.keys().filter(|key| !(self.in_flight)(key)).take(window).collect();
        let draws = std::iter::from_fn(|| (!keys.is_empty()).then(|| keys.swap_remove(random.usize(..keys.len()))));
        draws.into_iter().find_map(|key| self.if_fit(key))
    }

    fn any(&self) -> Option<Choice<'a>> {
        self.keys().filter(|key| (self.in_flight)(key)).find_map(|key| self.if_fit(key))
    }
}
