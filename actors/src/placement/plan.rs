//! Plans placement: a pure function from a snapshot and a time to calls that any scheduler could make.

use std::time::Duration;

use trimtab_engine::World;
use trimtab_engine::election::is_led_by_first_release;
use trimtab_schemas::check::cut;
use trimtab_schemas::stored::{Id, Key, Slot};
use trimtab_schemas::{
    ActualLrp, ActualState, Binding, DesiredLrp, Group, Instance, Member, Presence, Timestamp, UnitKey, cut_reason,
};

use super::cluster::{CellNumber, Cluster, Need};
use super::gang::{self, Standing};
use super::requeue;
use crate::placement::PlacementIndex;
use crate::reads::Reads;

/// Cells lose their presence while no daemon can be reached. They get this long to come back before their instances are replaced.
const RETURN_GRACE: Duration = Duration::from_secs(3);

pub(super) enum Action {
    Place(Instance),
    Fail { process_guid: String, index: u32, reason: String },
    SetGroup(Group),
    DeleteGroup(UnitKey),
    AddMember(Member),
    DeleteMember(String),
    Bind(Binding),
    Retire { process_guid: String, index: u32 },
}

#[derive(Default)]
pub(super) struct Plan {
    pub(super) actions: Vec<Action>,
    /// Something was put off for a moment.
    pub(super) is_waiting: bool,
    /// When a gang will have been below its minimum for too long.
    pub(super) due: Option<Timestamp>,
}

pub(super) struct Planner<'a> {
    pub(super) world: World<'a>,
    pub(super) cluster: Cluster<'a>,
    pub(super) random: fastrand::Rng,
    pub(super) plan: Plan,
}

/// The waiting records of one process that are to run one version.
struct Batch<'a> {
    lrp: &'a DesiredLrp,
    version: u32,
    is_trial: bool,
    waiting: Vec<&'a ActualLrp>,
}

/// Room goes first to those who have just given it up: gangs that are scheduled, and then updates. Gangs that wait
/// come next, and then all else.
pub(super) fn plan(world: World<'_>, seed: u64) -> Plan {
    let (snapshot, random) = (world.snapshot, fastrand::Rng::with_seed(seed));
    let mut planner = Planner { world, cluster: Cluster::of(snapshot), random, plan: Plan::default() };
    let (scheduled, pending): (Vec<_>, Vec<_>) =
        gang::survey(&mut planner).into_iter().partition(Standing::is_scheduled);
    scheduled.iter().for_each(|gang| gang.fill_up(&mut planner));
    let (trials, others): (Vec<_>, Vec<_>) = planner.batches().into_iter().partition(|batch| batch.is_trial);
    trials.iter().for_each(|batch| planner.process(batch, &batch.waiting, true));
    let saver = gang::bind_in_order(&mut planner, &pending);
    requeue::plan(&mut planner, &scheduled, &pending);
    for batch in &others {
        let is_earlier = |record: &&ActualLrp| saver.is_none_or(|gang| gang.comes_after(snapshot, record));
        let (earlier, later): (Vec<_>, Vec<_>) = batch.waiting.iter().copied().partition(is_earlier);
        planner.process(batch, &earlier, true);
        planner.process(batch, &later, false);
    }
    planner.plan
}

impl<'a> Planner<'a> {
    fn batches(&mut self) -> Vec<Batch<'a>> {
        let (snapshot, mut batches) = (self.world.snapshot, Vec::new());
        let slots: Vec<&Key> = snapshot.index::<PlacementIndex>().unclaimed.iter().collect();
        for slots in slots.chunk_by(|a, b| a.id() == b.id()) {
            let desired =
                slots[0].id().and_then(|guid| snapshot.get::<DesiredLrp>(&Key::Desired(guid.clone())).ok()?);
            let Some(lrp) = desired.filter(|lrp| lrp.gang.is_none()) else { continue };
            let slots = slots.iter().filter_map(|key| snapshot.get::<Slot>(key).ok()?);
            let mut waiting: Vec<&ActualLrp> = slots.filter_map(|slot| self.unclaimed(lrp, slot)).collect();
            self.hold_back_spares(lrp, &mut waiting);
            waiting.sort_by_key(|record| record.trial);
            batches.extend(waiting.chunk_by(|a, b| a.trial == b.trial).map(|same| Batch {
                lrp,
                version: lrp.version_for(same[0]),
                is_trial: same[0].trial,
                waiting: same.to_vec(),
            }));
        }
        batches
    }

    /// The record of a slot that should be placed now.
    pub(super) fn unclaimed(&mut self, lrp: &DesiredLrp, slot: &'a Slot) -> Option<&'a ActualLrp> {
        let record = slot
            .get(Presence::Ordinary)
            .filter(|record| record.state == ActualState::Unclaimed && lrp.wants(record.index))?;
        // An update that stops the old instance first has no surge to spare for this one until that has gone.
        if record.trial && slot.get(Presence::Evacuating).is_some_and(|old| old.is_superseded() && old.stopping) {
            return None;
        }
        let Some(suspect) = slot.get(Presence::Suspect) else { return Some(record) };
        let is_back = suspect.cell_id.as_ref().is_some_and(|cell| self.world.snapshot.is_present(cell));
        self.plan.is_waiting |= self.cells_may_come_back();
        (!is_back && !self.cells_may_come_back()).then_some(record)
    }

    fn cells_may_come_back(&self) -> bool {
        self.world.now.since(self.world.in_touch_since) < RETURN_GRACE
    }

    /// A fleet makes up for an absent cell's servers at other indices, so no suspect record marks those as replacements.
    fn hold_back_spares(&mut self, lrp: &DesiredLrp, waiting: &mut Vec<&ActualLrp>) {
        if lrp.game_server.is_none() || !self.cells_may_come_back() {
            return;
        }
        let World { snapshot, in_touch_since, .. } = self.world;
        let serves = |record: &ActualLrp| {
            // A cell that has reported since the outage did not go missing because of it.
            let is_here = |cell: &String| snapshot.is_present(cell) || record.since < in_touch_since;
            record.cell_id.as_ref().is_some_and(|cell| is_here(cell) && !snapshot.is_draining(cell))
                && !lrp.outdates(record)
                && record.presence != Presence::Evacuating
                && !(record.stopping || record.draining)
        };
        let guid = Id::from(lrp.process_guid.as_str());
        let slots = snapshot.slots(&guid, 0).filter_map(|(_, entry)| entry.record_as::<Slot>());
        let placed = slots.filter(|slot| slot.records.iter().any(|record| serves(record))).count();
        let room = (lrp.instances as usize).saturating_sub(placed);
        self.plan.is_waiting |= waiting.len() > room;
        waiting.truncate(room);
    }

    fn process(&mut self, batch: &Batch<'a>, waiting: &[&ActualLrp], may_take_saved_room: bool) {
        if waiting.is_empty() {
            return;
        }
        let (cells, why) = match Need::of(self.world, batch.lrp, batch.version) {
            Ok(mut need) => {
                need.may_take_saved_room = may_take_saved_room;
                self.cluster.place(&need, waiting)
            }
            Err(error) => (Vec::new(), error.to_string()),
        };
        waiting.iter().zip(&cells).for_each(|(record, cell)| self.place(record, *cell));
        self.fail(&waiting[cells.len()..], &why);
    }

    pub(super) fn place(&mut self, record: &ActualLrp, cell: CellNumber) {
        let instance_guid = format!("{}-{:012x}", short_name(record), self.random.u64(..1 << 48));
        let instance = Instance::new(&record.process_guid, record.index, instance_guid, self.cluster.id(cell));
        self.plan.actions.push(Action::Place(instance));
    }

    pub(super) fn fail(&mut self, records: &[&ActualLrp], why: &str) {
        // A leader of the first release may word the same reason differently, and the two would rewrite it for ever.
        let may_reword = !is_led_by_first_release(self.world.snapshot);
        let is_due = |record: &&&ActualLrp| {
            record.placement_error.as_ref().is_none_or(|old| may_reword && old != cut_reason(why))
        };
        for record in records.iter().filter(is_due) {
            let (process_guid, reason) = (record.process_guid.clone(), why.to_owned());
            self.plan.actions.push(Action::Fail { process_guid, index: record.index, reason });
        }
    }
}

/// Like `web-3`, and short enough to be part of an id.
pub(super) fn short_name(record: &ActualLrp) -> String {
    format!("{}-{}", cut(&record.process_guid, 100), record.index)
}
