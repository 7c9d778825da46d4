//! What the converger is to look at, and when. Repeated triggers are merged.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;
use trimtab_schemas::stored::Id;
use trimtab_schemas::{Change, Event, EventKind, Timestamp};

use super::CLOCK_CHECK_INTERVAL;
use crate::lrp::pass::Scope;

/// A changed desired LRP is settled by the call that changed it. We look after this long, in case that failed.
const FOLLOW_UP_GRACE: Duration = Duration::from_secs(1);
/// A look that can wait may come this much later, so that a stream of writes shares a few passes.
const SLACK: Duration = Duration::from_millis(250);

pub(super) const TRIGGERS: [EventKind; 10] = [
    EventKind::ActualChanged,
    EventKind::GameServerChanged,
    EventKind::GameServerRemoved,
    EventKind::CellAppeared,
    EventKind::CellDisappeared,
    EventKind::ActualRemoved,
    EventKind::ActualCrashed,
    EventKind::DesiredCreated,
    EventKind::DesiredChanged,
    EventKind::DesiredRemoved,
];

pub(super) struct Agenda {
    pub(super) full_pass: Instant,
    /// Those that have come or gone.
    cells: BTreeSet<Id>,
    /// Processes to look at now, and later by real time.
    due: BTreeSet<Id>,
    later: BTreeMap<Instant, BTreeSet<Id>>,
    /// Processes with a restart to come, by the store's clock.
    pub(super) restarts: HashMap<Id, Timestamp>,
}

impl Agenda {
    /// It starts with a full pass.
    pub(super) fn new() -> Self {
        let (cells, due, later, restarts) = Default::default();
        Self { full_pass: Instant::now(), cells, due, later, restarts }
    }

    pub(super) fn note(&mut self, event: &Event) {
        let can_wait = match &event.change {
            Change::CellAppeared { after: cell, .. } | Change::CellDisappeared { before: cell, .. } => {
                self.cells.insert(cell.cell_id.as_str().into());
                return;
            }
            // A fleet that has no room for a new server may give up an old one.
            Change::ActualChanged { after, .. } if after.placement_error.is_some() => true,
            Change::ActualChanged { .. } => return,
            Change::DesiredCreated { after, .. } | Change::DesiredChanged { after, .. } => {
                after.game_server.is_none() && after.scaler.is_none()
            }
            Change::DesiredRemoved { .. } => true,
            _ => false,
        };
        let guid = event.change.process_guid().map(Id::from);
        if can_wait { self.look_after(FOLLOW_UP_GRACE, guid) } else { self.due.extend(guid) }
    }

    pub(super) fn look_after(&mut self, pause: Duration, guids: impl IntoIterator<Item = Id>) {
        let earliest = Instant::now() + pause;
        let at = self.later.range(earliest..=earliest + SLACK).next().map_or(earliest + SLACK, |(at, _)| *at);
        for guid in guids {
            if !self.later.values().any(|pending| pending.contains(&guid)) {
                self.later.entry(at).or_default().insert(guid);
            }
        }
    }

    pub(super) fn next_wake(&self, now: Timestamp) -> Instant {
        let restart = self.restarts.values().min().map(|due| Instant::now() + due.since(now).min(CLOCK_CHECK_INTERVAL));
        self.later.keys().copied().take(1).chain(restart).fold(self.full_pass, Instant::min)
    }

    /// The passes to run now, in order.
    pub(super) fn take_due(&mut self, now: Timestamp) -> Vec<Scope> {
        let instant = Instant::now();
        let (cells, mut due) = (std::mem::take(&mut self.cells), std::mem::take(&mut self.due));
        due.extend(self.later.extract_if(..=instant, |_, _| true).flat_map(|(_, guids)| guids));
        if self.full_pass <= instant {
            self.restarts.clear();
            return vec![Scope::Everything];
        }
        due.extend(self.restarts.extract_if(|_, at| *at <= now).map(|(guid, _)| guid));
        let scopes =
            [(!cells.is_empty()).then_some(Scope::Cells(cells)), (!due.is_empty()).then_some(Scope::Processes(due))];
        scopes.into_iter().flatten().collect()
    }
}
