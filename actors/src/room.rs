//! Whether one more instance fits on a cell. The planner asks, and the claim that it then makes asks again.

use std::collections::BTreeSet;

use imbl::OrdMap;
use trimtab_engine::{Index, Snapshot, Tx};
use trimtab_schemas::stored::{CellRecord, Decoded, Id, Key, Slot, Stored};
use trimtab_schemas::{DesiredLrp, Error, ErrorCode, Result};

use crate::ports::{PortIndex, known_cell};
use crate::reads::Reads;

/// What a cell's holders have of it. The sums are wide, so that no sizes overflow them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) instances: i64,
    memory_mb: i128,
    disk_mb: i128,
}

impl Usage {
    /// Adds a holder, or with a `sign` of -1 takes it out.
    pub(crate) fn add(&mut self, memory_mb: u64, disk_mb: u64, sign: i8) {
        self.instances += i64::from(sign);
        self.memory_mb += i128::from(sign) * i128::from(memory_mb);
        self.disk_mb += i128::from(sign) * i128::from(disk_mb);
    }
}

#[derive(Clone, Default)]
pub(crate) struct UsageIndex(OrdMap<Id, Usage>);

fn holders(value: Option<&Decoded>) -> impl Iterator<Item = (&str, u64, u64)> {
    let records = value.and_then(|value| Slot::from_record(&value.record)).into_iter().flat_map(|slot| &slot.records);
    records.filter_map(|record| Some((record.cell_id.as_deref()?, record.memory_mb, record.disk_mb)))
}

impl Index for UsageIndex {
    fn name(&self) -> &str {
        "usage"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Slot(..))
    }

    fn update(&mut self, _: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        if holders(before).eq(holders(after)) {
            return;
        }
        for ((cell, memory_mb, disk_mb), sign) in
            holders(after).map(|held| (held, 1)).chain(holders(before).map(|held| (held, -1)))
        {
            let usage = self.0.entry(cell.into()).or_default();
            usage.add(memory_mb, disk_mb, sign);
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
    Taint,
    Withdrawn,
    Memory,
    Disk,
    Ports,
}

impl Misfit {
    fn describe(self, lrp: &DesiredLrp) -> String {
        match self {
            Self::Absent => "is absent".to_owned(),
            Self::Stack => format!("has another stack than {}", lrp.stack),
            Self::Taint => "is tainted".to_owned(),
            Self::Withdrawn => "has withdrawn, since it can start nothing".to_owned(),
            Self::Memory => format!("lacks {} MB of free memory", lrp.memory_mb),
            Self::Disk => format!("lacks {} MB of free disk", lrp.disk_mb),
            Self::Ports => "lacks free ports".to_owned(),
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

/// All but presence and ports.
pub(crate) fn misfit(cell: &CellRecord, usage: Usage, lrp: &DesiredLrp) -> Option<Misfit> {
    let lacks = |offered: u64, used: i128, wanted: u64| wanted > 0 && used + i128::from(wanted) > i128::from(offered);
    let offer = &cell.registration;
    [
        (offer.stack != lrp.stack, Misfit::Stack),
        (!cell.taints.is_empty(), Misfit::Taint),
        (offer.withdrawn.is_some(), Misfit::Withdrawn),
        (lacks(offer.memory_mb, usage.memory_mb, lrp.memory_mb), Misfit::Memory),
        (lacks(offer.disk_mb, usage.disk_mb, lrp.disk_mb), Misfit::Disk),
    ]
    .into_iter()
    .find_map(|(applies, misfit)| applies.then_some(misfit))
}

/// The present cells on which one more instance would fit, ports aside. Nothing guards this.
pub(crate) fn cells_with_room<'s>(snapshot: &'s Snapshot, lrp: &'s DesiredLrp) -> impl Iterator<Item = &'s str> {
    let fits = |cell: &CellRecord, id: &str| {
        snapshot.is_present(id) && misfit(cell, snapshot.index::<UsageIndex>().of(id), lrp).is_none()
    };
    snapshot
        .all::<CellRecord>()
        .filter_map(move |cell| Some(cell.registration.cell_id.as_str()).filter(|id| fits(cell, id)))
}

/// The cell's usage is covered by its guard key, which the claim rewrites.
pub(crate) fn must_fit(tx: &mut Tx<'_>, lrp: &DesiredLrp, cell: &str) -> Result<()> {
    known_cell(tx, "cell_id", cell)?;
    let record = tx.get::<CellRecord>(&Key::Cell(cell.into()))?.filter(|_| tx.exists(&Key::Presence(cell.into())));
    match record
        .map_or(Some(Misfit::Absent), |record| misfit(&record, tx.unguarded().index::<UsageIndex>().of(cell), lrp))
    {
        Some(misfit) => Err(Error::new(ErrorCode::NoRoom, format!("the cell {cell} {}", misfit.describe(lrp)))),
        None => Ok(()),
    }
}
