//! Whether one more instance fits on a cell. The planner asks, and the claim that it then makes asks again.

use std::collections::BTreeSet;

use imbl::OrdMap;
use trimtab_engine::{Index, Snapshot, Tx};
use trimtab_schemas::stored::{CellRecord, Decoded, Id, Key, Slot, Stored};
use trimtab_schemas::{
    ActualLrp, Capability, DEFAULT_RANGE, DesiredLrp, Error, ErrorCode, PortMapping, PortRange, Result, Task,
};

use crate::ports::{PortIndex, known_cell, ranges};
use crate::reads::Reads;

/// What a cell's holders have of it. The sums are wide, so that no sizes overflow them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) instances: i64,
    memory_mb: i128,
    disk_mb: i128,
    cpu_millis: i128,
}

/// The memory, disk and CPU of one holder.
pub(crate) type Size = [u64; 3];

pub(crate) fn size_of(lrp: &DesiredLrp) -> Size {
    [lrp.memory_mb, lrp.disk_mb, lrp.cpu_millis]
}

fn size_held(record: &ActualLrp) -> Size {
    [record.memory_mb, record.disk_mb, record.cpu_millis]
}

impl Usage {
    /// The memory, disk and CPU that are taken.
    pub(crate) fn size(self) -> Size {
        [self.memory_mb, self.disk_mb, self.cpu_millis].map(|sum| u64::try_from(sum).unwrap_or(u64::MAX))
    }

    /// Adds a holder, or with a `sign` of -1 takes it out.
    pub(crate) fn add(&mut self, [memory_mb, disk_mb, cpu_millis]: Size, sign: i8) {
        self.instances += i64::from(sign);
        self.memory_mb += i128::from(sign) * i128::from(memory_mb);
        self.disk_mb += i128::from(sign) * i128::from(disk_mb);
        self.cpu_millis += i128::from(sign) * i128::from(cpu_millis);
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            instances: self.instances + other.instances,
            memory_mb: self.memory_mb + other.memory_mb,
            disk_mb: self.disk_mb + other.disk_mb,
            cpu_millis: self.cpu_millis + other.cpu_millis,
        }
    }

    /// How many more instances a cell has room for, in thousandths. It is negative if the cell is over-committed.
    pub(crate) fn room_for(self, cell: &CellRecord, lrp: &DesiredLrp) -> Option<i128> {
        let room =
            |offered: u64, used: i128, wanted: u64| ((i128::from(offered) - used) * 1_000).checked_div(wanted.into());
        let offer = &cell.registration;
        room(offer.memory_mb, self.memory_mb, lrp.memory_mb)
            .into_iter()
            .chain(room(offer.disk_mb, self.disk_mb, lrp.disk_mb))
            .chain(room(offer.cpu_millis, self.cpu_millis, lrp.cpu_millis))
            .min()
    }
}

#[derive(Clone, Default)]
pub(crate) struct UsageIndex(OrdMap<Id, Usage>);

fn holders(value: Option<&Decoded>) -> impl Iterator<Item = (&str, Size)> {
    let records = value.and_then(|value| Slot::from_record(&value.record)).into_iter().flat_map(|slot| &slot.records);
    let task = value.and_then(|value| Task::from_record(&value.record));
    let attempt =
        task.and_then(|task| Some((&*task.attempt()?.cell_id, [task.memory_mb, task.disk_mb, task.cpu_millis])));
    records.filter_map(|record| Some((record.cell_id.as_deref()?, size_held(record)))).chain(attempt)
}

impl Index for UsageIndex {
    fn name(&self) -> &str {
        "usage"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Slot(..) | Key::Task(_))
    }

    fn update(&mut self, _: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        if holders(before).eq(holders(after)) {
            return;
        }
        for ((cell, size), sign) in holders(after).map(|held| (held, 1)).chain(holders(before).map(|held| (held, -1))) {
            let usage = self.0.entry(cell.into()).or_default();
            usage.add(size, sign);
            if usage.instances == 0 {
                self.0.remove(cell);
            }
        }
    }
}

impl UsageIndex {
    pub(crate) fn of(&self, cell: &str) -> Usage {
        self.0.get(cell).copied().unwrap_or_default()
    }
}

/// Whether a cell is forgotten, and nothing is held on it. A rule that saw its guard key absent is then right again.
pub(crate) fn is_vacated(snapshot: &Snapshot, cell: &Id) -> bool {
    snapshot.entry(&Key::Cell(cell.clone())).is_none()
        && snapshot.index::<UsageIndex>().of(cell).instances == 0
        && snapshot.index::<PortIndex>().held(cell, 0..=u16::MAX).next().is_none()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Misfit {
    Absent,
    Stack,
    Labels,
    Lacks(Capability),
    Root,
    Taint,
    Withdrawn,
    Memory,
    Disk,
    Cpu,
    Ports,
    /// It has the room, but a gang has waited longer for it.
    Saved,
}

impl Misfit {
    pub(crate) fn describe(self, lrp: &DesiredLrp) -> String {
        match self {
            Self::Absent => "is absent".to_owned(),
            Self::Stack => format!("has another stack than {}", lrp.stack),
            Self::Labels => format!("fails the constraints {}", lrp.constraints.clone().unwrap_or_default()),
            Self::Lacks(Capability::Containers) => "has no container engine that answers".to_owned(),
            Self::Lacks(Capability::Users) => "cannot set a user, which takes root and --enforce-limits".to_owned(),
            Self::Lacks(capability) => format!("lacks the capability {capability}, and may need an upgrade"),
            Self::Root => "runs no plain process as root, so the action needs a user".to_owned(),
            Self::Cpu => format!("lacks {} of free cpu_millis", lrp.cpu_millis),
            Self::Taint => "is tainted".to_owned(),
            Self::Withdrawn => "has withdrawn, since it can start nothing".to_owned(),
            Self::Memory => format!("lacks {} MB of free memory", lrp.memory_mb),
            Self::Disk => format!("lacks {} MB of free disk", lrp.disk_mb),
            Self::Ports => "lacks free ports".to_owned(),
            Self::Saved => "has its room saved for a gang that has waited longer".to_owned(),
        }
    }
}

/// Why no cell will do. It holds no counts, so that it is not rewritten whenever a cell comes or goes.
pub(crate) fn explain(misfits: &BTreeSet<Misfit>, lrp: &DesiredLrp) -> String {
    let causes: Vec<String> = misfits.iter().map(|misfit| misfit.describe(lrp)).collect();
    if causes.is_empty() {
        "no cell is present".to_owned()
    } else {
        format!("every present cell {}", causes.join(", or "))
    }
}

/// What a cell needs to be given one version of a process. A cell of release 0.1.0, which has no capabilities, would
/// start the `current` one instead.
pub(crate) fn needs(current: &DesiredLrp, version: &DesiredLrp) -> Vec<Capability> {
    let needs = version.capabilities();
    let shuts_out = needs.is_empty() && current.version != version.version && !current.capabilities().is_empty();
    if shuts_out { vec![Capability::Templates] } else { needs }
}

/// All but presence and ports. `needs` are the capabilities of `lrp`, which take too long to find for each cell.
pub(crate) fn misfit(cell: &CellRecord, usage: Usage, lrp: &DesiredLrp, needs: &[Capability]) -> Option<Misfit> {
    let lacks = |offered: u64, used: i128, wanted: u64| wanted > 0 && used + i128::from(wanted) > i128::from(offered);
    let offer = &cell.registration;
    let lacking = needs.iter().copied().find(|capability| !offer.can(*capability));
    [
        (offer.stack != lrp.stack, Misfit::Stack),
        (lrp.constraints.as_ref().is_some_and(|wanted| !wanted.matches(&offer.labels)), Misfit::Labels),
        (lacking.is_some(), Misfit::Lacks(lacking.unwrap_or(Capability::Tasks))),
        (offer.needs_user && lrp.runs_as_its_cell(), Misfit::Root),
        (!cell.taints.is_empty(), Misfit::Taint),
        (offer.withdrawn.is_some(), Misfit::Withdrawn),
        (lacks(offer.memory_mb, usage.memory_mb, lrp.memory_mb), Misfit::Memory),
        (lacks(offer.disk_mb, usage.disk_mb, lrp.disk_mb), Misfit::Disk),
        (lacks(offer.cpu_millis, usage.cpu_millis, lrp.cpu_millis), Misfit::Cpu),
    ]
    .into_iter()
    .find_map(|(applies, misfit)| applies.then_some(misfit))
}

/// The present cells on which one more instance would fit, ports aside. Nothing guards this.
pub(crate) fn cells_with_room<'s>(snapshot: &'s Snapshot, lrp: &'s DesiredLrp) -> impl Iterator<Item = &'s str> {
    let needs = lrp.capabilities();
    let fits = move |cell: &CellRecord, id: &str| {
        snapshot.is_present(id) && misfit(cell, snapshot.index::<UsageIndex>().of(id), lrp, &needs).is_none()
    };
    snapshot
        .all::<CellRecord>()
        .filter_map(move |cell| Some(cell.registration.cell_id.as_str()).filter(|id| fits(cell, id)))
}

/// Whether the host ports of one more instance are free on a cell, if those in `freed` are given up.
fn has_ports(snapshot: &Snapshot, lrp: &DesiredLrp, cell: &str, freed: &[PortMapping]) -> bool {
    let is_freed = |port: u16| freed.iter().any(|mapping| mapping.host_port == Some(port));
    let held = |ports| snapshot.index::<PortIndex>().held(cell, ports).filter(|port| !is_freed(*port)).count();
    let named = Vec::from_iter(lrp.ports.iter().filter_map(|port| port.host_port));
    let can_pick = |range: PortRange| {
        let (ports, picked) = (range.min..=range.max, lrp.ports.len() - named.len());
        range.name == lrp.port_range.as_deref().unwrap_or(DEFAULT_RANGE)
            && picked + named.iter().filter(|port| ports.contains(port)).count() + held(ports.clone()) <= ports.len()
    };
    named.iter().all(|&port| held(port..=port) == 0)
        && (named.len() == lrp.ports.len() || ranges(snapshot).into_iter().any(can_pick))
}

pub(crate) fn fits_anywhere(snapshot: &Snapshot, lrp: &DesiredLrp) -> bool {
    cells_with_room(snapshot, lrp).any(|cell| has_ports(snapshot, lrp, cell, &[]))
}

/// Whether one more instance would fit on the cell of `holder`, once that had gone.
pub(crate) fn fits_instead_of(snapshot: &Snapshot, lrp: &DesiredLrp, holder: &ActualLrp) -> bool {
    let Some(cell) = holder.cell_id.as_deref() else { return false };
    let mut usage = snapshot.index::<UsageIndex>().of(cell);
    usage.add(size_held(holder), -1);
    let record = snapshot.get::<CellRecord>(&Key::Cell(cell.into())).ok().flatten();
    record.is_some_and(|record| misfit(record, usage, lrp, &lrp.capabilities()).is_none())
        && has_ports(snapshot, lrp, cell, &holder.assigned_ports)
}

/// The cell's usage is covered by its guard key, which the claim rewrites.
pub(crate) fn must_fit(tx: &mut Tx<'_>, lrp: &DesiredLrp, needs: &[Capability], cell: &str) -> Result<()> {
    known_cell(tx, "cell_id", cell)?;
    let record = tx.get::<CellRecord>(&Key::Cell(cell.into()))?.filter(|_| tx.exists(&Key::Presence(cell.into())));
    match record.map_or(Some(Misfit::Absent), |record| {
        misfit(&record, tx.unguarded().index::<UsageIndex>().of(cell), lrp, needs)
    }) {
        Some(misfit) => Err(Error::new(ErrorCode::NoRoom, format!("the cell {cell} {}", misfit.describe(lrp)))),
        None => Ok(()),
    }
}
