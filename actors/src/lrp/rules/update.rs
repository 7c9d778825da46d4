//! The phases of an update, which are the same for plain processes and fleets.
//!
//! ```text
//!            an instance proves itself            nothing outdated is left
//! Proving ──────────────────────────────> Rolling ────────────────────────> (no status)
//!    │                                     │   ^
//!    └──────────────── it fails ───────────┤   │ an instance proves itself after all
//!                                          ├─> Stalled
//!                                          └─> Reverting ──> Reverted       (with auto_revert)
//! ```
//!
//! All else is read from the records on each pass, so a new leader goes on where the last one stopped.

use std::sync::Arc;
use std::time::Duration;

use trimtab_engine::{Snapshot, Tx, World};
use trimtab_schemas::UpdatePhase::{Proving, Reverted, Reverting, Rolling, Stalled};
use trimtab_schemas::stored::Id;
use trimtab_schemas::{ActualLrp, ActualState, AutoscaleStatus, DesiredLrp, Timestamp, UpdateStatus, cut_reason};

use super::{desired, version};
use crate::reads::Reads;
use crate::room;

/// What every update of a sticky process costs.
pub(crate) const STICKY_GAP: &str = "it is sticky, so each old instance is stopped before its replacement starts";

/// The update that takes a process to `new`, if it needs one. `old` is what that replaces in this same write.
pub(super) fn begin(world: World<'_>, old: Option<&DesiredLrp>, new: &DesiredLrp) -> Option<Box<UpdateStatus>> {
    let guid = Id::from(new.process_guid.as_str());
    let live = || world.snapshot.each_record(&guid, 0).filter(|record| !record.stopping && new.wants(record.index));
    let serving = || live().filter(|record| record.is_serving() && !record.trial).map(|record| record.version_number());
    let latest = old.unwrap_or(new);
    let unproved = latest.updating().filter(|status| !status.is_proved());
    let good = unproved
        .and_then(|status| status.good_version)
        .or_else(|| serving().find(|number| *number == latest.version_number()))
        .or_else(|| serving().filter(|number| version::find(world.snapshot, latest, *number).is_some()).max());
    let needs_proof = good.is_some_and(|good| good != new.version_number());
    if !needs_proof && !live().any(|record| new.outdates(&record)) {
        return None;
    }
    let mut status = UpdateStatus::new(if needs_proof { Proving } else { Rolling }, world.now);
    status.good_version = good.filter(|_| needs_proof);
    status.warning = cost(world, new, live().filter(|record| record.placed && new.outdates(record)));
    Some(Box::new(status))
}

/// What stickiness or a lack of room will do to an update.
fn cost(world: World<'_>, lrp: &DesiredLrp, outdated: impl Iterator<Item = Arc<ActualLrp>>) -> Option<String> {
    let (mut outdated, policy) = (outdated.peekable(), lrp.policy());
    if lrp.sticky && outdated.peek().is_some() {
        let effect = match outdated.find(|record| !room::fits_instead_of(world.snapshot, lrp, record)) {
            Some(record) => format!(", and index {} stays as it is until the new one fits its cell", record.index),
            None => String::new(),
        };
        return Some(format!("{STICKY_GAP}{effect}"));
    }
    if outdated.peek().is_none() || policy.surge(lrp.instances) == 0 || room::fits_anywhere(world.snapshot, lrp) {
        return None;
    }
    let effect = match outdated.any(|record| room::fits_instead_of(world.snapshot, lrp, &record)) {
        false => "nor in place of one, so the update will wait for room until its deadline",
        true if policy.may_make_room() => "so each old instance is stopped before its replacement starts",
        true => "and max_unavailable is 0, so the update will wait for room until its deadline",
    };
    Some(format!("no cell has room for a new instance beside the old ones, {effect}"))
}

/// When a record that runs will have proved itself. That it did not hang in that time is known only later.
pub(super) fn proved_at(lrp: &DesiredLrp, record: &ActualLrp) -> Timestamp {
    let detection = lrp.liveness.as_ref().map(|liveness| liveness.detection_time()).unwrap_or_default();
    record.since.plus(Duration::from_millis(lrp.policy().min_ready_ms)).plus(detection)
}

/// Whether a record is starting a version that is neither the one which it should run nor the last good one.
pub(super) fn is_obsolete(snapshot: &Snapshot, lrp: &DesiredLrp, record: &ActualLrp) -> bool {
    let good = lrp.updating().and_then(|status| status.good_version);
    let next = || version::defined_at(snapshot, lrp, lrp.version_for(record)).version_number();
    record.state == ActualState::Claimed
        && good != Some(record.version_number())
        && (lrp.outdates(record) || next() != record.version_number())
}

/// What a planner has found of an update.
#[derive(Default)]
pub(in crate::lrp) struct Findings<'s> {
    /// Some instance runs another version, if only until it has stopped.
    pub(super) has_outdated: bool,
    /// Some instance of the current version has run for long enough.
    pub(super) has_proof: bool,
    /// One that was on trial has, just now.
    pub(super) has_fresh_proof: bool,
    /// The records that are still on trial.
    pub(super) trials: Vec<&'s ActualLrp>,
    /// One that keeps crashing while the process lacks an instance for its sake.
    pub(super) costly: Option<&'s ActualLrp>,
    /// An index with no instance, which uses up the unavailability that the update needs.
    pub(super) obstacle: Option<&'s ActualLrp>,
    /// Something is under way that is no fault of the new version, so the deadline does not run.
    pub(super) is_moving: bool,
    /// When an instance that it replaced last stopped.
    pub(super) last_stop: Option<Timestamp>,
}

/// A change of phase.
pub(in crate::lrp) enum Move {
    To(Option<Box<UpdateStatus>>),
    Fail(String),
}

fn trouble(record: &ActualLrp) -> String {
    match (&record.crash_reason, &record.placement_error) {
        (Some(reason), _) => format!("{} of its instances crashed, the last of which {reason}", record.crash_count),
        (_, Some(error)) => format!("it cannot be placed: {error}"),
        _ if let Some(what) = &record.waiting => format!("its instance waits: {what}"),
        _ if record.state == ActualState::Unclaimed => "no scheduler has claimed its instance".to_owned(),
        _ => "its instance is not ready".to_owned(),
    }
}

impl Findings<'_> {
    /// When the update fails unless it makes progress. Time in which the store was away does not count.
    fn deadline(&self, world: World<'_>, lrp: &DesiredLrp, status: &UpdateStatus) -> Option<Timestamp> {
        let is_proving =
            |record: &&ActualLrp| record.is_serving() && record.crash_count == 0 && proved_at(lrp, record) > world.now;
        if !matches!(status.phase, Proving | Rolling) || self.is_moving || self.trials.iter().any(is_proving) {
            return None;
        }
        // A trial may have waited long for its room, so its first claim is progress.
        let start = |record: &&ActualLrp| match (record.state, record.crash_count) {
            (ActualState::Claimed, 0) => record.since,
            _ => record.presence_since,
        };
        let last_start = self.trials.iter().map(start).chain(self.obstacle.map(|it| it.since)).max()?;
        let progress =
            [status.since, world.in_touch_since].into_iter().chain(self.last_stop).fold(last_start, Ord::max);
        Some(progress.plus(Duration::from_millis(lrp.policy().progress_deadline_ms)))
    }

    /// When to look again, even if nothing changes.
    pub(in crate::lrp) fn next_look(&self, world: World<'_>, lrp: &DesiredLrp) -> Option<Timestamp> {
        let proofs = self.trials.iter().filter(|record| record.is_serving()).map(|record| proved_at(lrp, record));
        proofs.chain(self.deadline(world, lrp, lrp.updating()?)).filter(|due| *due > world.now).min()
    }

    pub(in crate::lrp) fn next_move(&self, world: World<'_>, lrp: &DesiredLrp) -> Option<Move> {
        // An instance may have been claimed just as the definition changed, or `update` may have been added since.
        let Some(status) = lrp.updating() else {
            let begun = (self.has_outdated && lrp.rolls()).then(|| begin(world, None, lrp)).flatten();
            return begun.map(|status| Move::To(Some(status)));
        };
        let enter = |phase, failure| {
            let mut next = status.clone();
            (next.phase, next.since, next.failure) = (phase, world.now, failure);
            Some(Move::To(Some(Box::new(next))))
        };
        let is_over = !self.has_outdated && self.trials.is_empty() && !self.has_fresh_proof;
        let number = lrp.version_number();
        match status.phase {
            Reverting if is_over => enter(Reverted, status.failure.clone()),
            Reverting => None,
            _ if is_over && (status.is_proved() || status.good_version.is_none() || lrp.instances == 0) => {
                Some(Move::To(None))
            }
            Proving if self.has_proof => enter(Rolling, None),
            Stalled if self.has_fresh_proof => enter(Rolling, None),
            Stalled => None,
            _ if let Some(record) = self.costly => {
                Some(Move::Fail(format!("version {number} failed: {}", trouble(record))))
            }
            _ => {
                self.deadline(world, lrp, status).filter(|due| *due <= world.now)?;
                let worst = self.trials.iter().copied().chain(self.obstacle).max_by_key(|record| record.crash_count)?;
                let limit = humantime::format_duration(Duration::from_millis(lrp.policy().progress_deadline_ms));
                Some(Move::Fail(format!("version {number} made no progress in {limit}: {}", trouble(worst))))
            }
        }
    }
}

/// A process's count, and what its policy says of that.
pub(in crate::lrp) type Size = (u32, Option<Box<AutoscaleStatus>>);

/// Writes a change of phase, and the count that a fleet's buffer or policy asks for. The transaction must see `old` as stored.
pub(in crate::lrp) fn advance(tx: &mut Tx<'_>, old: &DesiredLrp, next: Option<Move>, size: Size) {
    let mut new = old.clone();
    (new.instances, new.autoscale_status) = size;
    match next {
        None => {}
        Some(Move::To(status)) => new.update_status = status,
        Some(Move::Fail(failure)) => {
            let (failure, good) = (cut_reason(&failure), old.updating().and_then(|status| status.good_version));
            let back =
                good.filter(|_| old.policy().auto_revert).and_then(|good| version::find(tx.unguarded(), old, good));
            let mut status = UpdateStatus::new(if back.is_some() { Reverting } else { Stalled }, tx.now());
            (status.failure, status.good_version) = (Some(failure.to_owned()), good.filter(|_| back.is_none()));
            new.update_status = Some(Box::new(status));
            if let Some(back) = back {
                new = new.defined_as(&back.process);
                version::keep(tx, old, &new, Some(failure));
            }
        }
    }
    desired::save(tx, Some(old), new, old.instances);
}
