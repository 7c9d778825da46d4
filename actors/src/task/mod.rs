//! The task family: work that runs to completion, and the schedules that make such work.

mod handle;
pub(crate) mod rules;
mod schedule;

pub use handle::Tasks;
pub(crate) use schedule::runs;
use trimtab_engine::controller::{Next, Spec, Triggers};
use trimtab_engine::election::Duty;
use trimtab_engine::reconcile::{Depth, Reconciler};
use trimtab_engine::{Blueprint, Entries, Snapshot, Tx};
use trimtab_schemas::stored::{Collection, Key, Record, Stored};
use trimtab_schemas::{Change, EventKind, Query, Result, Task, TaskState, Timing};

use crate::listing::{KeyedBy, Listed, passes};
use crate::marks::{Marked, marks};
use crate::reads::Reads;

trimtab_engine::owns!(Task);

pub(crate) fn add_to(blueprint: &mut Blueprint, timing: &Timing) {
    use EventKind::*;
    let triggers = [TaskCreated, TaskChanged, TaskRemoved, CellDisappeared, CellTainted];
    blueprint.index(Marked::<Schedules>::default());
    blueprint.controller(TaskFamily, Spec::new("tasks", Duty::convergence(), timing.pass_interval).triggers(&triggers));
}

marks! {
    /// The tasks that make others.
    pub(crate) Schedules = "schedules", |task: Task| task.schedule.is_some();
}

pub(crate) struct TaskFamily;

impl Reconciler for TaskFamily {
    const RULE: &str = "tasks";

    fn all(snapshot: &Snapshot) -> Vec<Key> {
        snapshot.scan(Collection::Task).map(|(key, _)| key.clone()).collect()
    }

    fn affected(&self, snapshot: &Snapshot, change: &Change, triggers: &mut Triggers<Key>) {
        match change {
            Change::TaskCreated { after: task, .. }
            | Change::TaskChanged { after: task, .. }
            | Change::TaskRemoved { before: task, .. } => {
                let key = rules::key_of(&task.task_guid);
                triggers.now(task.run_of.as_deref().filter(|_| task.is_finished()).map(rules::key_of));
                triggers.now(snapshot.referrers(key.clone(), Collection::Task).chain([key]));
            }
            _ => {
                let held =
                    change.cell_id().into_iter().flat_map(|cell| snapshot.on_cell(cell.into(), Collection::Task));
                triggers.now(held.map(|(key, _)| key.clone()));
            }
        }
    }

    fn reconcile(tx: &mut Tx<'_>, key: &Key, _: Depth) -> Result<Next> {
        Ok(match tx.get::<Task>(key) {
            Ok(Some(task)) if task.schedule.is_some() => schedule::reconcile(tx, &task),
            Ok(Some(task)) => rules::reconcile(tx, &task),
            _ => Next::Never,
        })
    }
}

impl Listed for Task {
    const COLLECTION: Collection = Collection::Task;
    const KEYED_BY: KeyedBy = KeyedBy::Other;
    const FILTERS: &[&str] = &["name", "domain", "cell_id", "state"];
    const STATES: &[&str] = TaskState::NAMES;

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = Self::from_record(record).filter(|task| {
            passes(query.name.as_ref(), &task.task_guid)
                && passes(query.domain.as_ref(), &task.domain)
                && query.wants_state(task.state.unwrap_or_default().as_str())
        });
        rows.extend(wanted.map(|task| (**task).clone()));
    }

    fn narrow<'a>(snapshot: &'a Snapshot, query: &'a Query, _: &Key) -> Option<Entries<'a>> {
        Some(Box::new(snapshot.key_and_entry(&rules::key_of(query.name.as_ref()?)).into_iter()))
    }

    fn may_hide(key: &Key, query: &Query) -> bool {
        passes(query.name.as_deref(), key.id().map(|id| &**id))
    }
}
