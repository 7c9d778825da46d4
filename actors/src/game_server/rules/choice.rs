//! Which candidate an allocation takes.
//!
//! The ranking is advice, and is not guarded: only the chosen server and its cell are. Servers that this
//! process is writing are passed over and counted as taken, so that callers neither collide nor pile up.

use trimtab_schemas::stored::{CellRecord, Id, Key};
use trimtab_schemas::{AllocationOrder, AllocationRequest, Availability, GameServer, ServerSelector};

use super::lifecycle::is_doomed;
use crate::game_server::matches::Search;
use crate::snapshot::Snapshot;
use crate::tx::Tx;

/// If no more cells than this have matches, they are sorted, and the ranking of all cells is not walked.
const FEW_CELLS: usize = 4;
/// Among so many equally good cells the server's name decides. More would make the cost grow with the cluster.
const TIES_MAX: usize = 32;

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
    window: usize,
) -> Option<Choice<'a>> {
    let snapshot = tx.world.snapshot;
    let search = Search::new(&snapshot.servers, request, selector);
    let namespace = request.namespace.as_str().into();
    let chooser = Chooser { snapshot, in_flight: tx.attempt.in_flight, request, selector, namespace, search };
    match &selector.name {
        Some(name) => chooser.if_fit(chooser.key(&name.as_str().into())),
        None => chooser.near_best(window, &mut tx.random).or_else(|| chooser.best()).or_else(|| chooser.any()),
    }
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
        let load = self.snapshot.servers.load(cell);
        let allocated = load.allocated + if self.selector.availability == Availability::Idle { taken } else { 0 };
        if self.request.order == AllocationOrder::Packed { (-allocated, -load.idle()) } else { (allocated, 0) }
    }

    /// Every cell that has a match, and perhaps others, best first.
    fn cells(&self) -> Box<dyn Iterator<Item = &'a Id> + 'a> {
        let mut few: Vec<&Id> = self.search.cells().take(FEW_CELLS + 1).collect();
        if few.len() > FEW_CELLS {
            return Box::new(self.snapshot.servers.ranked(self.selector.availability, self.request.order));
        }
        few.sort_by_key(|cell| self.score(cell, 0));
        Box::new(few.into_iter())
    }

    fn keys(&self) -> impl Iterator<Item = Key> {
        self.cells().flat_map(|cell| self.search.on(cell)).map(|name| self.key(name))
    }

    fn best(&self) -> Option<Choice<'a>> {
        let mut best: Option<(Score, Choice<'a>)> = None;
        let mut ties = 0;
        for cell in self.cells() {
            if let Some((to_beat, _)) = &best {
                let score = self.score(cell, 0);
                ties += usize::from(score == *to_beat);
                if score > *to_beat || ties >= TIES_MAX {
                    break;
                }
            }
            let mut taken = 0;
            for key in self.search.on(cell).map(|name| self.key(name)) {
                if (self.in_flight)(&key) {
                    taken += 1;
                    continue;
                }
                let score = self.score(cell, taken);
                if best.as_ref().is_some_and(|(to_beat, (holder, _))| (score, &key) > (*to_beat, holder)) {
                    break;
                }
                if let Some(choice) = self.if_fit(key) {
                    best = Some((score, choice));
                    break;
                }
            }
        }
        best.map(|(_, choice)| choice)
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
