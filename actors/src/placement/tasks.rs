//! Plans for the tasks that wait for a cell.
//!
//! Tasks that need the same of a cell wait in one queue. Once its first finds no room, none behind it can, so a plan
//! costs about as much with ten thousand waiting as with ten.

use std::sync::Arc;

use imbl::OrdSet;
use trimtab_engine::{Index, Snapshot};
use trimtab_schemas::stored::{Decoded, Id, Key, Stored};
use trimtab_schemas::{Task, Timestamp, cut_reason};

use super::cluster::Need;
use super::plan::{Action, Planner};

/// How many tasks of one queue a plan places, or gives a reason for the first time.
const BATCH_MAX: usize = 512;
/// How many at the front of a queue have their reason kept up to date.
const REWORDED_MAX: usize = 16;

/// A task's queue, when it joined that, and its guid.
type Position = (Id, Timestamp, Id);

#[derive(Clone, Default)]
pub(super) struct TaskQueues {
    waiting: OrdSet<Position>,
    /// Those that have not been told why they wait.
    unexplained: OrdSet<Position>,
}

fn position(value: Option<&Decoded>) -> Option<(Position, bool)> {
    let task = Task::from_record(&value?.record).filter(|task| task.awaits_cell())?;
    let room = (task.memory_mb, task.disk_mb, task.cpu_millis);
    let needs = (task.capabilities(), task.as_process().runs_as_its_cell());
    let queue = format!("{:?}", (&task.stack, room, &task.constraints, task.strategy, needs));
    Some(((queue.into(), task.created_at.unwrap_or_default(), task.task_guid.as_str().into()), task.reason.is_none()))
}

impl Index for TaskQueues {
    fn name(&self) -> &str {
        "tasks"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Task(_))
    }

    fn update(&mut self, _: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        if let Some((old, _)) = position(before) {
            self.waiting.remove(&old);
            self.unexplained.remove(&old);
        }
        if let Some((new, is_unexplained)) = position(after) {
            self.unexplained.extend(is_unexplained.then(|| new.clone()));
            self.waiting.insert(new);
        }
    }
}

impl TaskQueues {
    pub(super) fn has_work(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// The first of each queue, from the one that has waited longest.
    fn firsts(&self) -> Vec<&Position> {
        let next_queue = |(queue, ..): &&Position| {
            self.waiting.range((Id::from(format!("{queue}\0")), Timestamp::default(), Id::from(""))..).next()
        };
        let mut firsts = Vec::from_iter(std::iter::successors(self.waiting.get_min(), next_queue));
        firsts.sort_by_key(|(_, since, _)| *since);
        firsts
    }
}

/// The tasks of `set` that are in the queue of `first`, from the front.
fn queue<'s>(
    snapshot: &'s Snapshot,
    set: &'s OrdSet<Position>,
    first: &'s Position,
) -> impl Iterator<Item = Arc<Task>> {
    let positions = set.range(first.clone()..).take_while(|(queue, ..)| *queue == first.0);
    positions.filter_map(|(_, _, guid)| snapshot.read::<Task>(&Key::Task(guid.clone())).ok()?)
}

pub(super) fn plan(planner: &mut Planner<'_>) {
    let snapshot = planner.world.snapshot;
    let queues = snapshot.index::<TaskQueues>();
    for first in queues.firsts() {
        let mut waiting = queue(snapshot, &queues.waiting, first).peekable();
        let Some(need) = waiting.peek().map(|task| Need::of_task(task)) else { continue };
        let mut asked = Vec::new();
        let (cells, why) = planner.cluster.place_each(
            &need,
            waiting
                .by_ref()
                .take(BATCH_MAX)
                .inspect(|task| asked.push(task.clone()))
                .map(|task| Some(task.attempts.last()?.cell_id.clone())),
        );
        let (placed, unplaced) = asked.split_at(cells.len());
        for (task, cell) in placed.iter().zip(cells) {
            let (task_guid, cell_id) = (task.task_guid.clone(), planner.cluster.id(cell).to_owned());
            planner.plan.actions.push(Action::PlaceTask { task_guid, cell_id });
        }
        // A queue that is moving explains itself.
        if placed.is_empty() {
            let reason = format!("cannot be placed: {}", cut_reason(&why));
            let front = unplaced.iter().cloned().chain(waiting).take(REWORDED_MAX);
            let outdated = front.filter(|task| task.reason.as_ref().is_some_and(|old| *old != reason));
            let all = outdated.chain(queue(snapshot, &queues.unexplained, first).take(BATCH_MAX));
            let fail = |task: Arc<Task>| Action::FailTask { task_guid: task.task_guid.clone(), reason: reason.clone() };
            planner.plan.actions.extend(all.map(fail));
        }
    }
}
