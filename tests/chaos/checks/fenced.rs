//! Whoever makes a change that only a leader makes has the oldest key of its election just before it.
//!
//! A batch's sequence key names its process, and so does the batch that made each candidate's key.

use std::collections::HashMap;

use trimtab::{ActualState, Change, Presence, SchedulingStatus};
use trimtab_schemas::stored::Key;

use super::Verdict;
use crate::replay::Replay;
use crate::work::Order;

/// No caller in these runs places a copy, and none converges until all is at rest.
pub(super) fn is_a_leaders(change: &Change) -> bool {
    match change {
        Change::ActualChanged { before, after, .. } => {
            let is_placed =
                after.placed && after.instance_guid.is_some() && after.instance_guid != before.instance_guid;
            let is_unplaceable = after.placement_error.is_some() && after.placement_error != before.placement_error;
            let is_suspected = after.presence == Presence::Suspect && before.presence != Presence::Suspect;
            // A call that brings a new version ends the back-off itself, and clears the count.
            let is_restarted =
                before.state == ActualState::Crashed && after.state == ActualState::Unclaimed && after.crash_count > 0;
            is_placed || is_unplaceable || is_suspected || is_restarted
        }
        Change::UnitChanged { before, after, .. } => {
            before.status != after.status && after.status == SchedulingStatus::Timeout
        }
        Change::DesiredChanged { before, after, .. } => after.buffer.is_some() && before.instances != after.instances,
        _ => false,
    }
}

/// Only the user's controller notes what it has seen of an order.
pub(super) fn is_a_clerks(change: &Change) -> bool {
    let Change::ObjectChanged { before, after, .. } = change else { return false };
    Order::of(before)
        .zip(Order::of(after))
        .is_some_and(|(before, after)| before.token == after.token && before.seen != after.seen)
}

pub fn fenced(replay: &Replay) -> Verdict {
    let calm_from = replay.history.first_callers_pass.unwrap_or(u64::MAX);
    let mut processes: HashMap<&Key, &Option<String>> = HashMap::new();
    for step in &replay.steps {
        let built_in = step.changes().find(|change| step.revision <= calm_from && is_a_leaders(change));
        let users = step.changes().find(|change| is_a_clerks(change));
        for (change, leader) in [(built_in, step.before.leader()), (users, step.before.clerk())] {
            // A key that is older than the history has no known process. A run ends those before its first fault.
            let leader = leader.map(|(key, _)| processes.get(key).copied().unwrap_or(&step.author));
            require!(
                change.is_none() || leader == Some(&step.author),
                "at revision {}, {leader:?} led and {:?} wrote {change:?}",
                step.revision,
                step.author
            );
        }
        let is_candidacy =
            |key: &&Key| matches!(key, Key::Leader(_) | Key::Controller(..)) && step.after.record(key).is_some();
        processes.extend(step.keys.iter().filter(is_candidacy).map(|key| (key, &step.author)));
    }
    Ok(())
}
