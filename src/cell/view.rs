//! What the store says of this cell, as its events have told it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use trimtab_schemas::stored::Key;

use super::mark::Tag;
use crate::{ActualLrp, ActualState, Change, DRAINING_TAINT, Epoch, Event, EventKind, GameServer, Task, WatchOptions};

/// What the store says of one instance.
#[derive(Clone, Default)]
pub(super) struct Orders {
    /// Which store that is. None until one has been heard from.
    pub(super) store: Option<Epoch>,
    pub(super) record: Option<Arc<ActualLrp>>,
    pub(super) server: Option<Arc<GameServer>>,
    /// The task, if the instance is an attempt at one. Its record is then made up from that.
    pub(super) task: Option<Arc<Task>>,
    /// The keys whose values the store cannot read. It says nothing of the instances that those were of.
    pub(super) unreadable: Arc<HashSet<Key>>,
    pub(super) is_draining: bool,
    /// The cell is ending, and its instances with it.
    pub(super) is_closing: bool,
}

impl Orders {
    pub(super) fn is_running(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.state == ActualState::Running)
    }
}

/// A task's attempt as the record of an instance, so that both have one life here.
fn as_record(task: &Task) -> Option<Arc<ActualLrp>> {
    let attempt = task.attempt()?;
    let mut record = ActualLrp::unclaimed(&task.task_guid, 0, &task.domain, Epoch::default(), attempt.placed_at);
    record.state = if attempt.started_at.is_some() { ActualState::Running } else { ActualState::Claimed };
    (record.instance_guid, record.cell_id) = (Some(attempt.instance_guid.clone()), Some(attempt.cell_id.clone()));
    (record.stopping, record.ending, record.tag) = (attempt.stopping, attempt.ending.clone().map(Box::new), task.tag?);
    Some(Arc::new(record))
}

/// The key of the value that lists an instance, or an attempt at the task `guid`.
pub(super) fn listing_key(guid: &str, index: u32, is_task: bool) -> Key {
    if is_task { Key::Task(guid.into()) } else { Key::Slot(guid.into(), index) }
}

/// The key of a value that has been removed or replaced, if it may have been unreadable.
fn now_readable(change: &Change) -> Option<Key> {
    match change {
        Change::Corrupt { key, removed: true, .. } => Some(Key::parse(key)),
        Change::ActualCreated { after, .. } => Some(Key::Slot(after.process_guid.as_str().into(), after.index)),
        Change::TaskCreated { after, .. } => Some(Key::Task(after.task_guid.as_str().into())),
        _ => None,
    }
}

#[derive(Default)]
pub(super) struct View {
    cell_id: String,
    /// None while a snapshot is arriving.
    store: Option<Epoch>,
    /// All by the tag of their instance, which is all that a process found by its mark tells.
    records: HashMap<Tag, Arc<ActualLrp>>,
    servers: HashMap<Tag, Arc<GameServer>>,
    tasks: HashMap<Tag, Arc<Task>>,
    unreadable: Arc<HashSet<Key>>,
    is_draining: bool,
}

impl View {
    pub(super) fn new(cell_id: &str) -> Self {
        Self { cell_id: cell_id.to_owned(), ..Self::default() }
    }

    pub(super) fn watch_options(&self) -> WatchOptions {
        use EventKind::*;
        let kinds =
            [ActualCreated, ActualChanged, ActualRemoved, GameServerCreated, GameServerChanged, GameServerRemoved];
        WatchOptions::new().snapshot(true).cell_id(&self.cell_id).kinds(kinds.into_iter().chain([
            TaskCreated,
            TaskChanged,
            TaskRemoved,
            CellTainted,
            CellForgotten,
            LogRequested,
        ]))
    }

    pub(super) fn is_synced(&self) -> bool {
        self.store.is_some()
    }

    pub(super) fn instances(&self) -> impl Iterator<Item = &Tag> {
        self.records.keys()
    }

    /// None while the view is not whole.
    pub(super) fn orders(&self, instance: Tag) -> Option<Orders> {
        let (record, server) = (self.records.get(&instance).cloned(), self.servers.get(&instance).cloned());
        self.is_synced().then_some(Orders {
            store: self.store,
            record,
            server,
            task: self.tasks.get(&instance).cloned(),
            unreadable: self.unreadable.clone(),
            is_draining: self.is_draining,
            is_closing: false,
        })
    }

    /// Returns the instances that the event concerns, or none if it concerns them all.
    pub(super) fn note(&mut self, event: &Event) -> Option<Vec<Tag>> {
        let mended = now_readable(&event.change).filter(|key| self.unreadable.contains(key));
        if let Some(key) = &mended {
            Arc::make_mut(&mut self.unreadable).remove(key);
        }
        self.apply(event).filter(|_| mended.is_none())
    }

    fn apply(&mut self, event: &Event) -> Option<Vec<Tag>> {
        match &event.change {
            Change::ActualCreated { after, .. } => return Some(self.swap(None, Some(after))),
            Change::ActualChanged { before, after, .. } => return Some(self.swap(Some(before), Some(after))),
            Change::ActualRemoved { before, .. } => return Some(self.swap(Some(before), None)),
            Change::GameServerCreated { after, .. } | Change::GameServerChanged { after, .. }
                if after.status.instance.is_some() =>
            {
                let instance = Tag::of_instance(&after.name);
                self.servers.insert(instance, after.clone());
                return Some(vec![instance]);
            }
            Change::GameServerRemoved { before, .. } if before.status.instance.is_some() => {
                self.servers.remove(&Tag::of_instance(&before.name));
                return Some(Vec::new());
            }
            Change::TaskCreated { after, .. } => return Some(self.swap_task(None, Some(after))),
            Change::TaskChanged { before, after, .. } => return Some(self.swap_task(Some(before), Some(after))),
            Change::TaskRemoved { before, .. } => return Some(self.swap_task(Some(before), None)),
            Change::Corrupt { key, removed: false, .. } => {
                Arc::make_mut(&mut self.unreadable).insert(Key::parse(key));
                return Some(Vec::new());
            }
            Change::Corrupt { key, removed: true, .. } => self.forget(&Key::parse(key)),
            Change::Reset { .. } => *self = Self::new(&self.cell_id),
            Change::Synced { .. } => self.store = Some(event.cursor.epoch.unwrap_or_default()),
            Change::CellTainted { taints, .. } => {
                self.is_draining = taints.iter().any(|taint| taint.key == DRAINING_TAINT)
            }
            Change::CellForgotten { .. } => self.is_draining = false,
            _ => return Some(Vec::new()),
        }
        None
    }

    /// Forgets what a value said before it became unreadable. No event names the records that went with it.
    fn forget(&mut self, key: &Key) {
        self.records.retain(|instance, record| {
            *key != listing_key(&record.process_guid, record.index, self.tasks.contains_key(instance))
        });
        self.tasks.retain(|instance, _| self.records.contains_key(instance));
    }

    fn swap_task(&mut self, before: Option<&Arc<Task>>, after: Option<&Arc<Task>>) -> Vec<Tag> {
        let [old, new] = [before, after].map(|task| task.and_then(|task| as_record(task)));
        let concerned = self.swap(old.as_ref(), new.as_ref());
        for instance in &concerned {
            match after.filter(|_| self.records.contains_key(instance)) {
                Some(task) => self.tasks.insert(*instance, task.clone()),
                None => self.tasks.remove(instance),
            };
        }
        concerned
    }

    fn swap(&mut self, before: Option<&Arc<ActualLrp>>, after: Option<&Arc<ActualLrp>>) -> Vec<Tag> {
        let ours = |record: Option<&Arc<ActualLrp>>| {
            record
                .filter(|record| record.cell_id.as_ref() == Some(&self.cell_id))?
                .instance_guid
                .as_deref()
                .map(Tag::of_instance)
        };
        let (old, new) = (ours(before), ours(after));
        old.as_ref().map(|instance| self.records.remove(instance));
        self.records.extend(new.zip(after.cloned()));
        old.into_iter().chain(new).collect()
    }
}
