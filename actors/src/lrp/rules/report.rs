//! A cell's whole report on one instance.
//!
//! Its phase and its game server's calls land in one write, so a matchmaker never sees a state in between.

use trimtab_engine::Tx;
use trimtab_schemas::stored::Key;
use trimtab_schemas::{
    ActualLrp, ActualState, DesiredLrp, EndCause, Ending, Error, ErrorCode, Instance, InstancePhase, InstanceReport,
    ReportReceipt, Result, RunReport, StopRequest, cut_reason,
};

use super::failure::{SHORT_RUN, run_time};
use super::{actual, ends, stop};
use crate::game_server::{fleet, sdk};
use crate::reads::Caller as _;

pub(in crate::lrp) fn take(tx: &mut Tx<'_>, report: &InstanceReport) -> Result<ReportReceipt> {
    let caller = &report.instance;
    match (report.phase, &report.address) {
        (InstancePhase::Starting, _) => start(tx, caller, report.waiting.as_deref())?,
        (InstancePhase::Running, Some(address)) => run(tx, caller, address)?,
        _ => tx.may_act_on(Some(&caller.cell_id))?,
    }
    let receipt = sdk::carry_out(tx, report);
    if let Some(ending) = &report.ending {
        end(tx, caller, ending, report.phase == InstancePhase::Ended && !receipt.partial)?;
    }
    Ok(receipt)
}

/// A late word of waiting must not take back that the instance has been started.
fn start(tx: &mut Tx<'_>, caller: &Instance, waiting: Option<&str>) -> Result<()> {
    let mut slot = actual::open(tx, caller)?;
    if let Some(record) = slot.held_by(caller).filter(|record| record.state == ActualState::Claimed) {
        record.starting |= waiting.is_none();
        record.waiting = waiting.filter(|_| !record.starting).map(|what| cut_reason(what).to_owned());
    }
    slot.save(tx);
    Ok(())
}

/// A late report must not bring a record back. So an instance with none is listed anew only if its cell asks for
/// that, by naming its domain, and the store has not seen it end.
fn run(tx: &mut Tx<'_>, caller: &Instance, address: &RunReport) -> Result<()> {
    let is_relisted = actual::open(tx, caller)?.held_by(caller).is_none();
    if is_relisted {
        if address.domain.is_none() {
            return Ok(());
        } else if tx.exists(&ends::key_of(caller)) {
            return Err(Error::new(ErrorCode::Refused, format!("the instance {caller} has ended")));
        }
    }
    actual::run(tx, caller, address, is_relisted).map(drop)
}

/// A game server that leaves at once would otherwise be started again at once, for ever.
fn judge(tx: &mut Tx<'_>, record: &ActualLrp, reported: &Ending) -> Ending {
    let desired = tx.unguarded().get::<DesiredLrp>(&Key::Desired(record.process_guid.as_str().into()));
    let runs_once = desired.ok().flatten().is_some_and(|lrp| lrp.runs_once());
    let is_early = reported.cause == EndCause::Finished
        && !runs_once
        && !record.stopping
        && run_time(tx.unguarded_world(), record, reported) < SHORT_RUN
        && !fleet::has_hosted(tx, record);
    let ending = match is_early {
        true => Ending::new(
            EndCause::FinishedEarly,
            format!("{} within {SHORT_RUN:?} of its start, and no matchmaker had taken it", reported.reason),
        ),
        false => Ending::new(reported.cause, &reported.reason),
    };
    ending.completed_by(reported)
}

/// An instance with no record has nothing left to end.
fn end(tx: &mut Tx<'_>, caller: &Instance, reported: &Ending, is_gone: bool) -> Result<()> {
    let mut slot = actual::open(tx, caller)?;
    if let Some(record) = slot.held_by(caller) {
        let announced = record.ending.as_deref().cloned();
        let ending = announced.map_or_else(|| judge(tx, record, reported), |first| first.completed_by(reported));
        if is_gone {
            actual::depart(tx, &mut slot, caller, ending)?;
        } else if !record.stopping {
            (record.stopping, record.ending) = (true, Some(Box::new(ending)));
        }
        slot.save(tx);
    }
    if is_gone {
        // A request that names no cell is not the caller's to resolve, and expires by itself.
        let _ = stop::resolve(tx, &StopRequest::new(&caller.process_guid, caller.index, &caller.instance_guid));
    }
    Ok(())
}
