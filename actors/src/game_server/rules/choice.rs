//! Which candidate an allocation takes.
//!
//! The ranking is advice, and is not guarded: only the chosen server and its cell are. Servers that this
//! process is writing are passed over and counted as taken, so that callers neither collide nor pile up.

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::stored::{CellRecord, Id, Key};
use trimtab_schemas::{AllocationOrder, AllocationRequest, Availability, GameServer, Misfit, Priority, ServerSelector};

use super::fleet::follows_unreadable;
use super::lifecycle::is_doomed;
use crate::game_server::matches::{Search, rooms};
use crate::game_server::{ServerIndex, Steering};

/// If no more cells than this have matches, the walk of all cells ends after as many, and goes on with those.
const FEW_CELLS: usize = 8;
/// Among so many equally good cells the priorities and the server's name decide. More would make the cost grow with the cluster.
const TIES_MAX: usize = 16;

#[derive(Clone)]
struct Chooser<'a, 'r> {
    snapshot: &'a Snapshot,
    in_flight: &'a dyn Fn(&Key) -> bool,
    request: &'r AllocationRequest,
    selector: &'r ServerSelector,
    namespace: Id,
    search: Search<'a>,
    /// The priorities that the search has not settled.
    priorities: &'r [Priority],
    /// If it has settled them, the first cell by id that has a free match.
    first_free: Option<&'a Id>,
}

type Choice<'a> = (Key, &'a GameServer);
/// A cell's. Lower is better.
type Score = (i32, i32);

/// A choice, with how it compares.
struct Ranked<'a> {
    score: Score,
    rank: Vec<i128>,
    choice: Choice<'a>,
}

impl Ranked<'_> {
    fn order(&self) -> (Score, &[i128], &Key) {
        (self.score, &self.rank, &self.choice.0)
    }
}

/// If every candidate is being written, one of those is returned, and the command waits for it.
///
/// With a `window` of two or more, it draws from that many of the best.
pub(super) fn choose<'a>(
    tx: &mut Tx<'a>,
    request: &AllocationRequest,
    selector: &ServerSelector,
    (steering, window): (&Steering, usize),
) -> Option<Choice<'a>> {
    let (snapshot, priorities) = (tx.unguarded(), &request.priorities[..]);
    let search = Search::new(snapshot.index::<ServerIndex>(), request, selector);
    // A match that is being joined may still be the best, and joins that wait for it are coalesced.
    let waits = selector.availability == Availability::Allocated && !priorities.is_empty();
    let in_flight = if waits { &|_: &Key| false } else { tx.attempt.in_flight };
    let namespace = request.namespace.as_str().into();
    let chooser = Chooser { snapshot, in_flight, request, selector, namespace, search, priorities, first_free: None };
    if let Some(name) = &selector.name {
        return chooser.if_fit(chooser.key(&name.as_str().into()));
    }
    let narrowed = if request.order == AllocationOrder::Distributed { chooser.narrowed() } else { None };
    let likeliest = narrowed.as_ref().unwrap_or(&chooser);
    likeliest
        .near_best(window, &mut tx.random)
        .or_else(|| likeliest.best(&mut steering.last_cell(likeliest.search.signature()).lock()))
        .or_else(|| chooser.any())
}

/// The first condition that rules a server out. The reconciler may not have got to those of a cell that has just been
/// lost or tainted.
pub(super) fn misfit<'a>(
    snapshot: &Snapshot,
    request: &'a AllocationRequest,
    selector: &'a ServerSelector,
    server: &'a GameServer,
) -> Option<Misfit<'a>> {
    let is_sound = |cell: Id| {
        snapshot.entry(&Key::Presence(cell.clone())).is_some()
            && !snapshot.get::<CellRecord>(&Key::Cell(cell)).ok().flatten().is_some_and(|cell| is_doomed(cell))
    };
    let of_cell = || (!server.status.cell_id.as_deref().map(Id::from).is_some_and(is_sound)).then_some(Misfit::Cell);
    request
        .misfit(selector, server)
        .or_else(of_cell)
        .or_else(|| follows_unreadable(snapshot, server).then_some(Misfit::Unreadable))
}

impl<'a> Chooser<'a, '_> {
    fn key(&self, name: &Id) -> Key {
        Key::Server(self.namespace.clone(), name.clone())
    }

    fn is_free(&self, name: &Id) -> bool {
        !(self.in_flight)(&self.key(name))
    }

    fn if_fit(&self, key: Key) -> Option<Choice<'a>> {
        let server: &GameServer = self.snapshot.get::<GameServer>(&key).ok()??;
        misfit(self.snapshot, self.request, self.selector, server).is_none().then_some((key, server))
    }

    /// Keeps only the free candidates that the priorities rank first, by asking the index for each amount of room in turn.
    fn narrowed(&self) -> Option<Self> {
        let narrow = |wide: Self, priority: &Priority| {
            let span = rooms(self.request, self.selector, priority.kind, &priority.name);
            let shelves = self.snapshot.index::<ServerIndex>().stocked(span, priority.emptiest_first);
            let fits = |name: &Id| self.if_fit(self.key(name)).is_some();
            let narrow = shelves.map(|shelf| wide.search.within(shelf)).find_map(|search| {
                let (cell, _) = search.from(Id::default(), |name| self.is_free(name)).find(|(_, name)| fits(name))?;
                Some(Self { search, first_free: Some(cell), ..wide.clone() })
            });
            narrow.unwrap_or(wide)
        };
        (!self.priorities.is_empty())
            .then(|| self.priorities.iter().fold(Self { priorities: &[], ..self.clone() }, narrow))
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
            if self.first_free.is_some() || ranked().nth(FEW_CELLS).is_none() {
                return Box::new(ranked().skip(FEW_CELLS));
            }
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
    ///
    /// What the priorities rank first may be free on few of many cells. The walk then gives up, and a few of those are compared.
    fn best(&self, last: &mut Option<Id>) -> Option<Choice<'a>> {
        let (tried, mut best) = (last.clone(), None);
        let mut is_miss = |cell: &Id, best: &mut Option<Ranked<'a>>| {
            let mut is_miss = self.first_free.is_some();
            let names = self.search.on(cell).inspect(|name| is_miss = is_miss && !self.is_free(name));
            if let Some(better) = self.first_on(cell, names, best.as_ref()) {
                (*best, *last) = (Some(better), Some(cell.clone()));
            }
            is_miss
        };
        let (mut ties, mut misses) = (0, usize::from(tried.as_ref().is_some_and(|cell| is_miss(cell, &mut best))));
        for cell in self.cells().filter(|cell| Some(*cell) != tried.as_ref()) {
            if let Some(Ranked { score: to_beat, .. }) = &best {
                let score = self.score(cell, 0);
                ties += usize::from(score == *to_beat);
                if score > *to_beat || ties > TIES_MAX {
                    break;
                }
            }
            misses += usize::from(is_miss(cell, &mut best));
            if let Some(first) = self.first_free.filter(|_| misses == FEW_CELLS) {
                best = best.into_iter().chain(self.best_of_few(first)).min_by(|a, b| a.order().cmp(&b.order()));
                break;
            }
        }
        best.map(|best| best.choice)
    }

    /// The best free candidate on the few cells, from `first` on, that have free matches.
    fn best_of_few(&self, first: &Id) -> Option<Ranked<'a>> {
        let (mut cells, mut previous) = (0, None);
        let few = self.search.from(first.clone(), |name| self.is_free(name)).take_while(|(cell, _)| {
            cells += usize::from(previous.replace(*cell) != Some(*cell));
            cells <= FEW_CELLS
        });
        let mut scored = Vec::from_iter(few.map(|(cell, name)| (self.score(cell, 0), self.key(name))));
        scored.sort_unstable();
        scored.into_iter().find_map(|(score, key)| Some(Ranked { score, rank: Vec::new(), choice: self.if_fit(key)? }))
    }

    /// The best free candidate among a cell's matches, unless `rival` is better.
    fn first_on(
        &self,
        cell: &Id,
        names: impl Iterator<Item = &'a Id>,
        rival: Option<&Ranked<'a>>,
    ) -> Option<Ranked<'a>> {
        let (mut taken, mut ranked) = (0, Vec::new());
        for key in names.map(|name| self.key(name)) {
            if (self.in_flight)(&key) {
                taken += 1;
            } else if !self.priorities.is_empty() {
                let server = self.snapshot.get::<GameServer>(&key).ok().flatten();
                ranked.push((Priority::rank(self.priorities, server.map(|server| &**server)), key));
            } else if rival.is_some_and(|rival| (self.score(cell, taken), &[][..], &key) > rival.order()) {
                return None;
            } else if let Some(choice) = self.if_fit(key) {
                return Some(Ranked { score: self.score(cell, taken), rank: Vec::new(), choice });
            }
        }
        ranked.sort_unstable();
        let score = self.score(cell, taken);
        let mut better =
            ranked.into_iter().take_while(|(rank, key)| rival.is_none_or(|it| (score, &rank[..], key) < it.order()));
        better.find_map(|(rank, key)| Some(Ranked { score, rank, choice: self.if_fit(key)? }))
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
