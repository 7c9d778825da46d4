//! Whether one more copy fits on a cell. The planner asks, and the claim that it then makes asks again.

use std::collections::BTreeSet;

use trimtab_schemas::stored::{CellRecord, Collection, Key};
use trimtab_schemas::{DesiredLrp, Error, ErrorCode, Result};

use super::index::Usage;
use crate::ports::known_cell;
use crate::snapshot::Snapshot;
use crate::tx::Tx;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Misfit {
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
pub(super) fn explain(misfits: &BTreeSet<Misfit>, lrp: &DesiredLrp) -> String {
    let causes: Vec<String> = misfits.iter().map(|misfit| misfit.describe(lrp)).collect();
    if causes.is_empty() {
        "no cell is present".to_owned()
    } else {
        format!("every present cell {}", causes.join(", or "))
    }
}

/// All but presence and ports.
pub(super) fn misfit(cell: &CellRecord, usage: Usage, lrp: &DesiredLrp) -> Option<Misfit> {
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

/// The present cells on which one more copy would fit, ports aside. Nothing guards this.
pub(crate) fn cells_with_room<'s>(snapshot: &'s Snapshot, lrp: &'s DesiredLrp) -> impl Iterator<Item = &'s str> {
    let fits = |cell: &CellRecord, id: &str| {
        snapshot.is_present(id) && misfit(cell, snapshot.placement.usage(id), lrp).is_none()
    };
    snapshot
        .all::<CellRecord>(Collection::Cell)
        .filter_map(move |cell| Some(cell.registration.cell_id.as_str()).filter(|id| fits(cell, id)))
}

/// The cell's usage is guarded by its latch, which the claim rewrites.
pub(crate) fn must_fit(tx: &mut Tx<'_>, lrp: &DesiredLrp, cell: &str) -> Result<()> {
    known_cell(tx, "cell_id", cell)?;
    let record = tx.get::<CellRecord>(&Key::Cell(cell.into()))?.filter(|_| tx.exists(&Key::Presence(cell.into())));
    match record.map_or(Some(Misfit::Absent), |record| misfit(&record, tx.world.snapshot.placement.usage(cell), lrp)) {
        Some(misfit) => Err(Error::new(ErrorCode::NoRoom, format!("the cell {cell} {}", misfit.describe(lrp)))),
        None => Ok(()),
    }
}
