//! Plans placement: a pure function from a snapshot and a time to calls that any scheduler could make.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use trimtab_engine::World;
use trimtab_engine::election::is_led_by_first_release;
use trimtab_schemas::check::cut;
use trimtab_schemas::stored::{Id, Key, Slot};
use trimtab_schemas::{
    ActualLrp, ActualState, Binding, DesiredLrp, Group, Instance, Member, Presence, Timestamp, UnitKey, UpdatePhase,
    cut_reason,
};

use super::cluster::{CellNumber, Cluster, Need};
use super::gang::{self, Standing};
use super::index::Pending;
use super::parked::Parked;
use super::{requeue, tasks};
use crate::lrp::rules::sticky::home_of;
use crate::placement::PlacementIndex;
use crate::reads::Reads;
use crate::room::Misfit;

/// Cells lose their presence while no daemon can be reached. They get this long to come back before their instances are replaced.
const RETURN_GRACE: Duration = Duration::from_secs(3);

pub(super) enum Action {
    Place(Instance),
    Fail { process_guid: String, index: u32, reason: String },
    SetGroup(Group),
    DeleteGroup(UnitKey),
    AddMember(Member),
    DeleteMembers(Vec<String>),
    Bind(Binding),
    Retire { process_guid: String, index: u32 },
    PlaceTask { task_guid: String, cell_id: String },
    FailTask { task_guid: String, reason: String },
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
    /// The cluster before anything was promised.
    unpromised: Cluster<'a>,
    /// The processes that it looks at.
    pub(super) woken: Vec<(&'a Id, &'a Pending)>,
    /// Those of them that the next plan must look at too, whatever changes.
    pub(super) restless: HashSet<&'a str>,
    /// What the others' instances need, which no cell has.
    unmet: HashMap<&'a str, Vec<Need<'static>>>,
}

/// The order in which room is given out, after scheduled gangs. Gangs that wait come after the first two of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// It is sticky, so no other cell's room is of use to it.
    Homebound,
    /// On trial at an index that has no other instance, since an update may have just stopped that to make room.
    Swapped,
    /// It replaces an instance that has failed, or is on an absent or draining cell.
    Replacement,
    /// A fleet's first trial, for which it may have stopped a server.
    FirstTrial,
    Other,
    /// On trial beyond the count. It must not take the room of anything that is known to work.
    Surge,
}

/// The waiting records of one process that have one turn, and so are to run one version.
struct Batch<'a> {
    guid: &'a Id,
    version: u32,
    turn: Turn,
    waiting: Vec<&'a ActualLrp>,
}

pub(super) fn plan(world: World<'_>, parked: &mut Parked, seed: u64) -> Plan {
    let (snapshot, random) = (world.snapshot, fastrand::Rng::with_seed(seed));
    let (cluster, (plan, restless, unmet)) = (Cluster::of(snapshot), Default::default());
    let woken = parked.wake(snapshot.index::<PlacementIndex>(), &cluster);
    let mut planner = Planner { world, unpromised: cluster.clone(), cluster, random, plan, woken, restless, unmet };
    let (scheduled, pending): (Vec<_>, Vec<_>) =
        gang::survey(&mut planner).into_iter().partition(Standing::is_scheduled);
    scheduled.iter().for_each(|gang| gang.fill_up(&mut planner));
    let (swapped, others): (Vec<_>, Vec<_>) =
        planner.batches().into_iter().partition(|batch| batch.turn <= Turn::Swapped);
    swapped.iter().for_each(|batch| planner.process(batch, true));
    let saver = gang::bind_in_order(&mut planner, &pending);
    requeue::plan(&mut planner, &scheduled, &pending);
    let asked_at = |guid: &str| snapshot.revision_of(&Key::Desired(guid.into()));
    for batch in &others {
        let is_later = |gang: &Standing<'_>| asked_at(batch.guid) > asked_at(&gang.lrp.process_guid);
        planner.process(batch, batch.turn != Turn::Other || !saver.is_some_and(is_later));
    }
    tasks::plan(&mut planner);
    for (guid, pending) in planner.woken.into_iter().filter(|_| !planner.plan.is_waiting) {
        if !planner.restless.contains(&**guid) {
            parked.park(guid, pending, planner.unmet.remove(&**guid).unwrap_or_default());
        }
    }
    planner.plan
}

impl<'a> Planner<'a> {
    fn batches(&mut self) -> Vec<Batch<'a>> {
        let (snapshot, mut batches) = (self.world.snapshot, Vec::new());
        for (guid, pending) in self.woken.clone() {
            let desired = snapshot.read::<DesiredLrp>(&Key::Desired(guid.clone())).ok().flatten();
            let Some(lrp) = &desired.filter(|lrp| lrp.gang.is_none()) else { continue };
            let slots = pending.keys.iter().filter_map(|key| snapshot.entry(key)?.record_as::<Slot>());
            let mut waiting: Vec<_> =
                slots.filter_map(|slot| Some((self.unclaimed(lrp, slot)?, slot.records.len() > 1))).collect();
            self.hold_back_spares(lrp, &mut waiting);
            let mut has_first = lrp.updating().is_none_or(|status| status.phase == UpdatePhase::Stalled);
            let mut turns = BTreeMap::<Turn, Vec<&ActualLrp>>::new();
            for (record, has_sibling) in waiting {
                let turn = match (record.trial, lrp.game_server.is_some()) {
                    _ if lrp.sticky
                        && !record.trial
                        && home_of(snapshot, record).is_ok_and(|home| home.is_some_and(|it| it.cell_id.is_some())) =>
                    {
                        Turn::Homebound
                    }
                    (false, _) if has_sibling || record.retry.is_some() => Turn::Replacement,
                    (false, _) => Turn::Other,
                    (true, false) if !has_sibling => Turn::Swapped,
                    (true, true) if record.retry.is_none() && !std::mem::replace(&mut has_first, true) => {
                        Turn::FirstTrial
                    }
                    (true, _) => Turn::Surge,
                };
                turns.entry(turn).or_default().push(record);
            }
            batches.extend(turns.into_iter().map(|(turn, waiting)| Batch {
                guid,
                version: lrp.version_for(waiting[0]),
                turn,
                waiting,
            }));
        }
        batches.sort_by_key(|batch| batch.turn);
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
        if lrp.sticky && slot.get(Presence::Evacuating).is_some() {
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
    fn hold_back_spares<T>(&mut self, lrp: &DesiredLrp, waiting: &mut Vec<T>) {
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

    fn process(&mut self, batch: &Batch<'a>, may_take_saved_room: bool) {
        let (guid, actions) = (&**batch.guid, self.plan.actions.len());
        // A definition may be large, so the batches do not hold theirs.
        let Ok(Some(lrp)) = self.world.snapshot.read::<DesiredLrp>(&Key::Desired(batch.guid.clone())) else { return };
        let mut need = match Need::of(self.world, &lrp, batch.version) {
            Ok(need) => need,
            Err(error) => {
                self.fail(&batch.waiting, &error.to_string());
                return self.restless.extend((self.plan.actions.len() > actions).then_some(guid));
            }
        };
        need.may_take_saved_room = may_take_saved_room;
        let mut waiting = batch.waiting.clone();
        waiting.retain(|record| !(lrp.sticky && self.place_at_home(record, &need)));
        let (cells, why) = self.cluster.place(&need, &waiting);
        waiting.iter().zip(&cells).for_each(|(record, cell)| self.place(record, *cell));
        self.fail(&waiting[cells.len()..], &why);
        // Room that was only promised or saved may come free with no change on any cell.
        if self.plan.actions.len() > actions || self.unpromised.has_room_for(&need) {
            self.restless.insert(guid);
        } else {
            self.unmet.entry(guid).or_default().push(need.outline());
        }
    }

    /// Places a sticky index on its home cell, or says why not. It is false if the index is free to go anywhere.
    fn place_at_home(&mut self, record: &ActualLrp, need: &Need<'_>) -> bool {
        let snapshot = self.world.snapshot;
        let slot = snapshot.get::<Slot>(&Key::Slot(record.process_guid.as_str().into(), record.index)).ok().flatten();
        let last = slot.and_then(|slot| slot.get(Presence::Suspect)?.cell_id.as_deref());
        let stored = match home_of(snapshot, record) {
            Ok(stored) => stored,
            Err(error) => {
                self.fail(&[record], &error.to_string());
                return true;
            }
        };
        let Some(home) = last.or_else(|| stored?.cell_id.as_deref()) else { return false };
        let (guid, index) = (&record.process_guid, record.index);
        if stored.is_some_and(|it| it.unconfirmed) && !need.lrp.secrets_needed().is_empty() {
            let remedy = format!("`trimtab move {guid} {index} --to {home}` trusts that cell with its secrets");
            self.fail(&[record], &format!("only {home} itself says that it has its folder; {remedy}"));
            return true;
        }
        let cell = self.cluster.find(home).ok_or(Misfit::Absent);
        match cell.and_then(|cell| self.cluster.promise(cell, need).map(|()| cell)) {
            Ok(cell) => self.place(record, cell),
            Err(misfit) => {
                let misfit = misfit.describe(&need.lrp);
                let why = match stored.and_then(|it| it.moved_from.as_ref()) {
                    Some(from) => format!(
                        "it was moved to {home}, which {misfit}; `trimtab move {guid} {index} --to {from}` takes it back to its folder"
                    ),
                    None => format!(
                        "its folder is on {home}, which {misfit}; `trimtab move {guid} {index}` leaves that behind"
                    ),
                };
                self.fail(&[record], &why);
            }
        }
        true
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
