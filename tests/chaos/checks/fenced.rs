//! Whoever makes a change that only a leader makes has the oldest candidate's key just before it.
//!
//! A batch's lane mark names its process, and so does the batch that made each candidate's key.

use std::collections::HashMap;

use trimtab::{ActualState, Change, Presence, SchedulingStatus};
use trimtab_schemas::stored::{Collection, Key};

use super::Verdict;
use crate::replay::Replay;

/// No caller in these runs places a copy, and none converges until all is at rest.
pub(super) fn is_a_leaders(change: &Change) -> bool {
    match change {
        Change::ActualChanged { before, after, .. } => {
            let is_placed =
                after.placed && after.instance_guid.is_some() && after.instance_guid != before.instance_guid;
            let is_unplaceable = after.placement_error.is_some() && after.placement_error != before.placement_error;
            let is_suspected = after.presence == Presence::Suspect && before.presence != Presence::Suspect;
            let is_restarted = before.state == ActualState::Crashed && after.state == ActualState::Unclaimed;
            is_placed || is_unplaceable || is_suspected || is_restarted
        }
        Change::UnitChanged { before, after, .. } => {
            before.status != after.status && after.status == SchedulingStatus::Timeout
        }
        Change::DesiredChanged { before, after, .. } => after.buffer.is_some() && before.instances != after.instances,
        _ => false,
    }
}

pub fn fenced(replay: &Replay) -> Verdict {
    let calm_from = replay.history.first_callers_pass.unwrap_or(u64::MAX);
    let mut processes: HashMap<&Key, &Option<String>> = HashMap::new();
    for step in replay.steps.iter().take_while(|step| step.revision <= calm_from) {
        if let Some(change) = step.changes().find(|change| is_a_leaders(change)) {
            // A key that is older than the history has no known process. A run ends those before its first fault.
            let leader = step.before.leader().map(|(key, _)| processes.get(key).copied().unwrap_or(&step.author));
            require!(
                leader == Some(&step.author),
                "at revision {}, {leader:?} led and {:?} wrote {change:?}",
                step.revision,
                step.author
            );
        }
        let entered = step.keys.iter().filter(|key| key.is_in(Collection::Leader) && step.after.record(key).is_some());
        processes.extend(entered.map(|key| (key, &step.author)));
    }
    Ok(())
}
