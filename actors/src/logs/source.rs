//! Which log a name stands for, and which cells have parts of it.

use std::collections::BTreeSet;

use trimtab_engine::Snapshot;
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{LogQuery, Task};

use crate::lrp::rules::ends;
use crate::reads::Reads;
use crate::task::rules::key_of;
use crate::task::runs;

#[derive(Clone)]
pub(super) struct Source {
    /// The name under which cells keep the log.
    pub(super) name: String,
    pub(super) query: LogQuery,
    pub(super) cells: BTreeSet<String>,
    /// It is a task's, and nothing more will be written.
    pub(super) is_over: bool,
    pub(super) is_task: bool,
}

fn of_process(snapshot: &Snapshot, name: &str, query: LogQuery) -> Option<Source> {
    let guid = Id::from(name);
    let running = snapshot.each_record(&guid, query.index.unwrap_or(0)).filter_map(|record| record.holder());
    let instances =
        Vec::from_iter(running.chain(ends::of_process(snapshot, name).map(|(_, end)| end.instance.clone())));
    let is_known = !instances.is_empty() || snapshot.entry(&Key::Desired(guid.clone())).is_some();
    let wanted = || instances.iter().filter(|instance| query.index.is_none_or(|index| index == instance.index));
    // An instance whose end is no longer kept may have run on any cell of its index.
    let is_named = wanted().any(|instance| query.wants(Some(&instance.instance_guid)));
    let cells = wanted().filter(|it| !is_named || query.wants(Some(&it.instance_guid))).map(|it| it.cell_id.clone());
    let cells = cells.collect();
    is_known.then(|| Source { name: name.to_owned(), query, cells, is_over: false, is_task: false })
}

fn of_task(snapshot: &Snapshot, name: &str, mut query: LogQuery) -> Option<Source> {
    let task = snapshot.get::<Task>(&key_of(name)).ok()??;
    query.index.get_or_insert(0);
    query.instance = query.instance.or_else(|| task.schedule.is_none().then(|| task.attempt_stem()));
    let attempts = runs(snapshot, name).chain([task]).flat_map(|task| &task.attempts);
    let cells = attempts.filter(|it| it.started_at.is_some()).map(|attempt| attempt.cell_id.clone()).collect();
    Some(Source { name: task.log_name().to_owned(), query, cells, is_over: task.is_finished(), is_task: true })
}

/// `name` is a process's, a task's, or that of one instance or attempt, which starts with one of those.
pub(super) fn find(snapshot: &Snapshot, name: &str, query: &LogQuery) -> Option<Source> {
    let of_instance = || {
        let (guid, middle) = name.rsplit_once('-')?.0.rsplit_once('-')?;
        let query = query.clone().instance(name);
        let in_process = middle.parse().ok().and_then(|index| of_process(snapshot, guid, query.clone().index(index)));
        in_process.or_else(|| of_task(snapshot, guid, query))
    };
    let task = || of_task(snapshot, name, query.clone());
    // The ends of a deleted process must not hide a task that has taken its name.
    let is_process = snapshot.entry(&Key::Desired(name.into())).is_some();
    (!is_process).then(task).flatten().or_else(|| of_process(snapshot, name, query.clone())).or_else(of_instance)
}
