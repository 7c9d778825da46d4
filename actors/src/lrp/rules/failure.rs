//! What a failure costs an index: whether it is a crash, and what its next attempt avoids.

use std::time::Duration;

use trimtab_engine::{Snapshot, World};
use trimtab_schemas::ActualState::{Crashed, Running, Unclaimed};
use trimtab_schemas::{ActualLrp, DesiredLrp, EndCause, Ending, Retry};

use super::backoff::{Restart, policy_of, restart};
use super::ends::failed_cells;
use super::slot::vacate;
use super::version::definition_of;
use crate::room::cells_with_room;

/// An instance that ends sooner than this has not shown that it can run on its cell.
pub(super) const SHORT_RUN: Duration = Duration::from_secs(10);
/// Excused failures are retried at once, so they need a bound.
const EXCUSES_MAX: u32 = 3;

/// A cell knows how long it ran an instance even if the store never heard that it was ready.
pub(super) fn run_time(world: World<'_>, record: &ActualLrp, ending: &Ending) -> Duration {
    let by_record = if record.state == Running { world.now.since(record.since) } else { Duration::ZERO };
    ending.ran_ms.map_or(by_record, Duration::from_millis)
}

/// Whether a cell that has not just failed could take the process.
fn has_untried_cell(world: World<'_>, record: &ActualLrp, lrp: &DesiredLrp) -> bool {
    let failed = failed_cells(world, lrp);
    cells_with_room(world.snapshot, lrp).any(|cell| record.cell_id.as_deref() != Some(cell) && !failed.contains(cell))
}

fn first_retry(lrp: Option<&DesiredLrp>) -> Box<Retry> {
    let mut retry = Box::<Retry>::default();
    retry.definition = lrp.map(DesiredLrp::fingerprint).unwrap_or_default();
    retry
}

/// Takes a failed holder off its record, which is then unclaimed or waits out its back-off.
pub(super) fn count(world: World<'_>, record: &mut ActualLrp, ending: &Ending, lrp: Option<&DesiredLrp>) {
    let ran = lrp.map(|lrp| definition_of(world.snapshot, lrp, record));
    let lrp = ran.as_deref();
    let is_short = run_time(world, record, ending) < SHORT_RUN;
    let mut retry = record.retry.take().unwrap_or_else(|| first_retry(lrp));
    let blames_cell = match ending.cause {
        EndCause::Lost => false,
        EndCause::NotReady => true,
        _ => is_short,
    };
    retry.failed_cell = record.cell_id.clone().filter(|_| blames_cell);
    if !is_short {
        retry.excused = 0;
    }
    let may_excuse = match ending.cause {
        EndCause::FinishedEarly => true,
        EndCause::StartFailed => lrp.is_some_and(|lrp| has_untried_cell(world, record, lrp)),
        _ => false,
    };
    // A cell at fault withdraws, so that cannot repeat without bound.
    let state = if ending.cause == EndCause::CellFault {
        Unclaimed
    } else if may_excuse && retry.excused < EXCUSES_MAX {
        retry.excused += 1;
        Unclaimed
    } else {
        let ran_long = record.state == Running && world.now.since(record.since) > world.timing.crash_reset_after;
        record.crash_count = if ran_long { 1 } else { record.crash_count.saturating_add(1) };
        record.crash_reason = Some(ending.reason.clone());
        record.last_crashed_instance.clone_from(&record.instance_guid);
        if restart(record.crash_count, policy_of(lrp), world.timing) == Restart::AtOnce { Unclaimed } else { Crashed }
    };
    record.retry = Some(retry);
    vacate(record, state);
}

/// Starts a record with no holder afresh if its failures were those of another definition. Says whether it did.
pub(super) fn forgive(snapshot: &Snapshot, record: &mut ActualLrp, lrp: &DesiredLrp) -> bool {
    let lrp = &*definition_of(snapshot, lrp, record);
    // A crash that release 0.1.0 counted is taken to be the current definition's.
    if record.state == Crashed && record.retry.is_none() {
        record.retry = Some(first_retry(Some(lrp)));
    }
    let is_corrected = record.retry.take_if(|retry| retry.definition != lrp.fingerprint()).is_some();
    if is_corrected {
        (record.state, record.crash_count, record.crash_reason) = (Unclaimed, 0, None);
    }
    is_corrected
}
