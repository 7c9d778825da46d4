//! The whole store at a glance, for the live page. Its size is bounded, however large the site is.

mod fleets;
mod processes;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use trimtab_engine::Snapshot;
use trimtab_schemas::check::cut;
use trimtab_schemas::{
    Cell, Query, Result, Rollout, RolloutPhase, SchedulingStatus, StateCounts, Task, TaskState, Unit,
};

use crate::Families;
use crate::lrp::index::StateIndex;
use crate::ports::{PortIndex, ranges};
use crate::room::UsageIndex;

/// Of each section.
const ENTRIES_MAX: usize = 200;
/// In one section. Past that a card has only its counts.
const SQUARES_MAX: usize = 10_000;
const NOTE_BYTES_MAX: usize = 400;

/// What the page's first view shows.
#[derive(Serialize)]
pub struct Overview {
    revision: u64,
    totals: StateCounts,
    processes: Section<Card>,
    fleets: Section<Card>,
    tasks: Section<Card>,
    gangs: Section<Unit>,
    rollouts: Section<Arc<Rollout>>,
    cells: Section<CellUsage>,
}

#[derive(Serialize)]
struct Section<T> {
    /// How many entries there are, whether or not they match the search.
    all: usize,
    shown: Vec<T>,
}

/// A process, a fleet or a task.
#[derive(Default, Serialize)]
struct Card {
    name: String,
    /// The process that a fleet's servers belong to.
    process: Option<String>,
    figure: String,
    /// The state and the description of each instance or server, unless there are too many.
    squares: Option<Vec<(&'static str, String)>>,
    /// How many are in each state.
    tally: BTreeMap<&'static str, usize>,
    about: String,
    trouble: Option<String>,
}

#[derive(Serialize)]
struct CellUsage {
    cell: Cell,
    instances: i64,
    /// The memory, disk and CPU that its instances and tasks have reserved.
    reserved: [u64; 3],
    /// Each range's name, and how many of its ports are held and exist.
    pools: Vec<(String, usize, usize)>,
}

/// What was typed in the page's search field, in lower case.
struct Search(String);

impl Search {
    fn is_in(&self, text: &str) -> bool {
        self.0.is_empty() || text.to_lowercase().contains(&self.0)
    }

    /// The names of instances, servers and attempts start with their owner's.
    fn finds(&self, name: &str) -> bool {
        self.is_in(name) || self.0.strip_prefix(&name.to_lowercase()).is_some_and(has_instance_suffix)
    }
}

fn has_instance_suffix(rest: &str) -> bool {
    matches!(Vec::from_iter(rest.split('-'))[..], ["", index, _] if index.parse::<u32>().is_ok())
}

/// Of too many entries that match, those in trouble are kept.
fn section<E, T>(
    entries: impl IntoIterator<Item = E>,
    matches: impl Fn(&E) -> bool,
    is_troubled: impl Fn(&E) -> bool,
    show: impl FnMut(E) -> T,
) -> Section<T> {
    let (mut all, mut troubled, mut calm) = (0, Vec::new(), Vec::new());
    for entry in entries {
        all += 1;
        if troubled.len() < ENTRIES_MAX && matches(&entry) {
            let list = if is_troubled(&entry) { &mut troubled } else { &mut calm };
            list.extend((list.len() < ENTRIES_MAX).then_some(entry));
        }
    }
    Section { all, shown: troubled.into_iter().chain(calm).take(ENTRIES_MAX).map(show).collect() }
}

/// Gives a card its squares, while its section has some left.
fn squares<T>(left: &mut usize, count: usize, all: impl Iterator<Item = T>) -> Option<Vec<T>> {
    *left = left.checked_sub(count)?;
    Some(all.collect())
}

/// Joins the parts that are not empty.
fn phrase<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty()).map(|part| cut(part, NOTE_BYTES_MAX))).join(" · ")
}

fn tasks(snapshot: &Snapshot, search: &Search) -> Section<Card> {
    let has_failed = |task: &Task| task.state == Some(TaskState::Failed) && !task.cancelled;
    let card = |task: Arc<Task>| {
        let (cron, cell) = (task.schedule.as_ref().map(|it| &*it.cron), task.attempts.last().map(|it| &*it.cell_id));
        let reason = task.reason.as_deref().unwrap_or_default();
        Card {
            name: task.task_guid.clone(),
            figure: cron.map_or(task.state.unwrap_or_default().as_str(), |_| "scheduled").to_owned(),
            about: phrase(cron.into_iter().chain(cell).chain((!has_failed(&task)).then_some(reason))),
            trouble: has_failed(&task).then(|| phrase([reason])),
            ..Card::default()
        }
    };
    let is_open = |task: &Arc<Task>| has_failed(task) || !task.is_finished();
    section(snapshot.each::<Task>(), |task| search.finds(&task.task_guid), is_open, card)
}

fn cells(snapshot: &Snapshot, all: Vec<Cell>, search: &Search) -> Section<CellUsage> {
    let matches = |Cell { registration: it, .. }: &Cell| {
        let mut labels = it.labels.iter().map(|(key, value)| format!("{key}={value}"));
        [&it.cell_id].into_iter().chain(&it.zone).chain(&it.host).any(|text| search.is_in(text))
            || labels.any(|label| search.is_in(&label))
    };
    let is_troubled = |cell: &Cell| !cell.present || cell.registration.withdrawn.is_some() || !cell.taints.is_empty();
    let ranges = ranges(snapshot);
    section(all, matches, is_troubled, |cell| {
        let (id, ports) = (&cell.registration.cell_id, snapshot.index::<PortIndex>());
        let pools =
            ranges.iter().map(|it| (it.name.clone(), ports.held(id, it.min..=it.max).count(), (it.min..=it.max).len()));
        let pools = pools.filter(|(name, held, _)| *held > 0 || name == trimtab_schemas::DEFAULT_RANGE).collect();
        let usage = snapshot.index::<UsageIndex>().of(id);
        CellUsage { instances: usage.instances, reserved: usage.size(), pools, cell }
    })
}

impl Families {
    /// The entries that have `search` in their names, in any case.
    pub async fn overview(&self, search: &str) -> Result<Overview> {
        let (search, snapshot) = (Search(search.trim().to_lowercase()), self.core.current().await?);
        let (all_cells, units) =
            (self.cells().list(&Query::all()).await?, self.units().list_units(&Query::all()).await?);
        let read = move |snapshot: &Snapshot| Overview {
            revision: snapshot.revision,
            totals: snapshot.index::<StateIndex>().0,
            processes: processes::cards(snapshot, &search),
            fleets: fleets::cards(snapshot, &search),
            tasks: tasks(snapshot, &search),
            gangs: section(
                units.items.into_iter().filter(|unit| unit.group.is_some()),
                |unit| search.is_in(&format!("{}/{}", unit.key.namespace(), unit.key.name())),
                |unit| unit.status != SchedulingStatus::Scheduled || unit.shortfall > 0,
                |unit| unit,
            ),
            rollouts: section(
                snapshot.each::<Rollout>(),
                |rollout| search.is_in(&rollout.to_string()),
                |rollout| rollout.status.phase != RolloutPhase::Promoted,
                |rollout| rollout,
            ),
            cells: cells(snapshot, all_cells.items, &search),
        };
        self.core.off_thread(snapshot, move |world| read(world.snapshot)).await
    }
}
