//! The planner's model of the present cells, with what it has promised on each so far.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use trimtab_engine::{Snapshot, Tx, World};
use trimtab_schemas::stored::{CellRecord, Collection, Id, Key};
use trimtab_schemas::{ActualLrp, Capability, DesiredLrp, PortRange, Result, Strategy, Task};

use super::spread::count_by_cell;
use crate::lrp::rules::ends::failed_cells;
use crate::lrp::rules::sticky::home_of;
use crate::lrp::rules::version::defined_at;
use crate::ports::{HeldPorts, PortIndex, range_named};
use crate::room::{self, Misfit, Usage, UsageIndex};

/// A cell's position in the model.
pub(super) type CellNumber = usize;

/// What is held on a cell. Two are equal only if nothing has changed there.
pub(super) struct CellState(Usage, Option<HeldPorts>);

impl PartialEq for CellState {
    fn eq(&self, other: &Self) -> bool {
        let has_same_ports = match (&self.1, &other.1) {
            (Some(ours), Some(theirs)) => ours.ptr_eq(theirs),
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        };
        self.0 == other.0 && has_same_ports
    }
}

#[derive(Clone)]
struct Cell<'a> {
    record: &'a CellRecord,
    usage: Usage,
    /// What a waiting gang is to have here, as soon as that is free.
    saved: Usage,
    /// Promised: host ports that were named, and how many to pick from each range, by its lowest port.
    named_ports: BTreeSet<u16>,
    picked_ports: BTreeMap<u16, usize>,
}

/// What each instance of one process takes.
pub(super) struct Need<'a> {
    /// The process, under the version that is to be placed.
    pub(super) lrp: Cow<'a, DesiredLrp>,
    /// It replaces something, or was asked for before the gang that room is saved for.
    pub(super) may_take_saved_room: bool,
    capabilities: Vec<Capability>,
    range: PortRange,
    named_ports: Vec<u16>,
    picked_ports: usize,
    /// The cells that have lately failed to start the process. They come last.
    failed_cells: BTreeSet<&'a str>,
}

impl<'a> Need<'a> {
    pub(super) fn of(world: World<'a>, lrp: &'a DesiredLrp, version: u32) -> Result<Self> {
        let (current, lrp) = (lrp, defined_at(world.snapshot, lrp, version));
        let named_ports: Vec<u16> = lrp.ports.iter().filter_map(|port| port.host_port).collect();
        let picked_ports = lrp.ports.len() - named_ports.len();
        let name = lrp.port_range.as_deref().filter(|_| picked_ports > 0);
        let range = range_named(&mut Tx::new(world, 0), "port_range", name)?;
        Ok(Self {
            failed_cells: failed_cells(world, &lrp),
            capabilities: room::needs(current, &lrp),
            lrp,
            may_take_saved_room: false,
            range,
            named_ports,
            picked_ports,
        })
    }

    /// Only what decides whether a cell has room, which is small whatever the size of the definition.
    pub(super) fn outline(&self) -> Need<'static> {
        let mut lrp = DesiredLrp::new("", &self.lrp.stack);
        [lrp.memory_mb, lrp.disk_mb, lrp.cpu_millis] = room::size_of(&self.lrp);
        lrp.constraints.clone_from(&self.lrp.constraints);
        lrp.actions.extend(self.lrp.runs_as_its_cell().then(|| serde_json::json!({"run": {}})));
        Need {
            lrp: Cow::Owned(lrp),
            may_take_saved_room: true,
            capabilities: self.capabilities.clone(),
            range: self.range.clone(),
            named_ports: self.named_ports.clone(),
            picked_ports: self.picked_ports,
            failed_cells: BTreeSet::new(),
        }
    }

    pub(super) fn of_task(task: &Task) -> Self {
        Self {
            lrp: Cow::Owned(task.as_process()),
            may_take_saved_room: false,
            capabilities: task.capabilities(),
            range: PortRange::new("", 1, 1),
            named_ports: Vec::new(),
            picked_ports: 0,
            failed_cells: BTreeSet::new(),
        }
    }
}

#[derive(Clone)]
pub(super) struct Cluster<'a> {
    snapshot: &'a Snapshot,
    /// By id.
    cells: Vec<Cell<'a>>,
}

/// Whether a cell runs the process or has not lately failed to start it, and then what the strategy makes of it.
type Merit = (bool, (i64, i64));

/// The cells of one zone that may still have room, best on top, and how many instances of the process the zone has.
#[derive(Default)]
struct Zone {
    instances: usize,
    cells: BinaryHeap<(Merit, Reverse<CellNumber>)>,
}

/// Takes the best cell out of the zones.
fn pop_best<'z>(zones: &mut BTreeMap<Option<&'z str>, Zone>) -> Option<(Option<&'z str>, Merit, CellNumber)> {
    let rank = |zone: &Zone| zone.cells.peek().map(|best| (best.0.0, Reverse(zone.instances), *best));
    let (name, zone) = zones.iter_mut().max_by_key(|(_, zone)| rank(zone))?;
    zone.cells.pop().map(|(merit, Reverse(number))| (*name, merit, number))
}

impl<'a> Cluster<'a> {
    pub(super) fn of(snapshot: &'a Snapshot) -> Self {
        let cell = |id: &Id| {
            let record = snapshot.get::<CellRecord>(&Key::Cell(id.clone())).ok()??;
            Some(Cell {
                record,
                usage: snapshot.index::<UsageIndex>().of(id),
                saved: Usage::default(),
                named_ports: BTreeSet::new(),
                picked_ports: BTreeMap::new(),
            })
        };
        Self { snapshot, cells: snapshot.scan(Collection::Presence).filter_map(|(key, _)| cell(key.id()?)).collect() }
    }

    pub(super) fn id(&self, cell: CellNumber) -> &'a str {
        &self.cells[cell].record.registration.cell_id
    }

    pub(super) fn find(&self, id: &str) -> Option<CellNumber> {
        self.cells.binary_search_by_key(&id, |cell| &cell.record.registration.cell_id).ok()
    }

    pub(super) fn states(&self) -> Vec<CellState> {
        let ports = self.snapshot.index::<PortIndex>();
        self.cells.iter().map(|cell| CellState(cell.usage, ports.of(&cell.record.registration.cell_id))).collect()
    }

    pub(super) fn has_room_for(&self, need: &Need<'_>) -> bool {
        (0..self.cells.len()).any(|cell| self.misfit(cell, need).is_none())
    }

    pub(super) fn misfit(&self, number: CellNumber, need: &Need<'_>) -> Option<Misfit> {
        let (cell, range) = (&self.cells[number], need.range.min..=need.range.max);
        let held = |ports| self.snapshot.index::<PortIndex>().held(self.id(number), ports);
        let is_saved = || {
            let heeds = cell.saved.instances > 0 && !need.may_take_saved_room;
            heeds && room::misfit(cell.record, cell.usage.plus(cell.saved), &need.lrp, &need.capabilities).is_some()
        };
        room::misfit(cell.record, cell.usage, &need.lrp, &need.capabilities).or_else(|| {
            let clashes = need
                .named_ports
                .iter()
                .any(|&port| cell.named_ports.contains(&port) || held(port..=port).next().is_some());
            let lacks = need.picked_ports > 0 && {
                let named =
                    cell.named_ports.iter().chain(&need.named_ports).filter(|port| range.contains(port)).count();
                let promised = named + cell.picked_ports.get(&need.range.min).unwrap_or(&0) + need.picked_ports;
                promised + held(range.clone()).count() > range.len()
            };
            (clashes || lacks).then_some(Misfit::Ports).or_else(|| is_saved().then_some(Misfit::Saved))
        })
    }

    /// Promises an instance its place on a cell, or says why not.
    pub(super) fn promise(&mut self, number: CellNumber, need: &Need<'_>) -> Result<(), Misfit> {
        self.misfit(number, need).map_or(Ok(()), Err)?;
        let cell = &mut self.cells[number];
        cell.usage.add(room::size_of(&need.lrp), 1);
        cell.named_ports.extend(&need.named_ports);
        *cell.picked_ports.entry(need.range.min).or_default() += need.picked_ports;
        Ok(())
    }

    pub(super) fn take_back(&mut self, number: CellNumber, need: &Need<'_>) {
        let cell = &mut self.cells[number];
        cell.usage.add(room::size_of(&need.lrp), -1);
        cell.named_ports.retain(|port| !need.named_ports.contains(port));
        *cell.picked_ports.entry(need.range.min).or_default() -= need.picked_ports;
    }

    /// Keeps later work off the cells that are nearest to having room for `count` instances. It saves nothing, and
    /// says so, if they would not fit even on empty cells.
    pub(super) fn save_room(&mut self, need: &Need<'_>, count: usize) -> bool {
        let lrp = &*need.lrp;
        let candidate = |cell: &Cell<'_>, number: CellNumber| {
            let has_clash = cell.saved.instances > 0 && !need.named_ports.is_empty();
            let could_fit = !has_clash && room::misfit(cell.record, cell.saved, lrp, &need.capabilities).is_none();
            Some((cell.usage.plus(cell.saved).room_for(cell.record, lrp).filter(|_| could_fit)?, Reverse(number)))
        };
        let mut best =
            BinaryHeap::from_iter(self.cells.iter().zip(0..).filter_map(|(cell, number)| candidate(cell, number)));
        for _ in 0..count {
            let Some((_, Reverse(number))) = best.pop() else {
                self.cells.iter_mut().for_each(|cell| cell.saved = Usage::default());
                return false;
            };
            self.cells[number].saved.add(room::size_of(lrp), 1);
            best.extend(candidate(&self.cells[number], number));
        }
        true
    }

    /// Promises places to the `waiting` instances, in order. If some get none, the text says why.
    pub(super) fn place(&mut self, need: &Need<'_>, waiting: &[&ActualLrp]) -> (Vec<CellNumber>, String) {
        let snapshot = self.snapshot;
        let avoided = waiting.iter().map(|record| match need.lrp.sticky {
            true => home_of(snapshot, record).ok()??.moved_from.as_deref(),
            false => record.retry.as_ref()?.failed_cell.as_deref(),
        });
        self.place_each(need, avoided)
    }

    /// The same for one instance for each item, which is the cell on which that has just failed. It takes no item
    /// after the first that gets no place.
    pub(super) fn place_each(
        &mut self,
        need: &Need<'_>,
        failed_cells: impl IntoIterator<Item = Option<impl AsRef<str>>>,
    ) -> (Vec<CellNumber>, String) {
        let (spreads, mut instances) = (need.lrp.strategy != Strategy::Pack, vec![0; self.cells.len()]);
        let guid = Id::from(need.lrp.process_guid.as_str());
        count_by_cell(self.snapshot, &guid, |cell, count| {
            self.find(cell).into_iter().for_each(|cell| instances[cell] += count);
        });
        let merit = |cell: &Cell<'_>, instances: i64| {
            let load = if spreads { (-instances, -cell.usage.instances) } else { (cell.usage.instances, instances) };
            (instances > 0 || !need.failed_cells.contains(&*cell.record.registration.cell_id), load)
        };
        let mut zones: BTreeMap<Option<&str>, Zone> = BTreeMap::new();
        for (number, cell) in self.cells.iter().enumerate() {
            let zone = zones.entry(cell.record.registration.zone.as_deref().filter(|_| spreads)).or_default();
            zone.instances += instances[number] as usize;
            zone.cells.push((merit(cell, instances[number]), Reverse(number)));
        }

        let (mut chosen, mut misfits, mut passed_over) = (Vec::new(), BTreeSet::new(), None);
        let mut failed_cells = failed_cells.into_iter().peekable();
        while let Some(failed_cell) = failed_cells.peek() {
            let failed_cell = failed_cell.as_ref().and_then(|cell| self.find(cell.as_ref()));
            let (name, _, number) = match pop_best(&mut zones) {
                Some(best) if failed_cell == Some(best.2) => {
                    passed_over = Some(best);
                    continue;
                }
                best => match best.or_else(|| passed_over.take()) {
                    Some(best) => best,
                    None => break,
                },
            };
            if let Err(misfit) = self.promise(number, need) {
                misfits.insert(misfit);
                continue;
            }
            chosen.push(number);
            failed_cells.next();
            instances[number] += 1;
            zones.entry(name).or_default().instances += 1;
            let again = (name, merit(&self.cells[number], instances[number]), number);
            for (name, merit, number) in passed_over.take().into_iter().chain([again]) {
                zones.entry(name).or_default().cells.push((merit, Reverse(number)));
            }
        }
        (chosen, room::explain(&misfits, &need.lrp))
    }
}
