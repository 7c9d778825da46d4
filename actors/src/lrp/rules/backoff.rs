//! How long a crashed instance waits.

use std::time::Duration;

use trimtab_schemas::{ActualLrp, DesiredLrp, RestartPolicy, Timestamp, Timing};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Restart {
    AtOnce,
    After(Duration),
    Never,
}

pub(super) fn policy_of(desired: Option<&DesiredLrp>) -> RestartPolicy {
    desired.and_then(|desired| desired.restart_policy).unwrap_or_default()
}

pub(super) fn restart(crash_count: u32, policy: RestartPolicy, timing: &Timing) -> Restart {
    if crash_count >= policy.give_up_count {
        return Restart::Never;
    }
    let Some(doublings) = crash_count.checked_sub(policy.wait_from_count) else { return Restart::AtOnce };
    let wait = timing.first_crash_wait.saturating_mul(2_u32.saturating_pow(doublings));
    Restart::After(wait.min(Duration::from_millis(policy.longest_wait_ms)))
}

/// When a record in state crashed becomes unclaimed, if ever.
pub(in crate::lrp) fn restart_due(record: &ActualLrp, desired: &DesiredLrp, timing: &Timing) -> Option<Timestamp> {
    match restart(record.crash_count, policy_of(Some(desired)), timing) {
        Restart::AtOnce => Some(record.since),
        Restart::After(wait) => Some(record.since.plus(wait)),
        Restart::Never => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(seconds: u64) -> Restart {
        Restart::After(Duration::from_secs(seconds))
    }

    #[test]
    fn the_default_waits_double_up_to_sixteen_minutes() {
        let waits = [1, 2, 3, 4, 5, 6, 7, 8, 9, 199, 200, u32::MAX]
            .map(|count| restart(count, RestartPolicy::default(), &Timing::default()));
        use Restart::{AtOnce, Never};
        let (a, cap) = (after, || after(960));
        assert_eq!(waits, [AtOnce, AtOnce, a(30), a(60), a(120), a(240), a(480), cap(), cap(), cap(), Never, Never]);
    }

    #[test]
    fn a_policy_replaces_all_three_numbers() {
        let policy = RestartPolicy::default().wait_from_count(1).longest_wait(Duration::from_secs(45)).give_up_count(4);
        let waits = [1, 2, 3, 4].map(|count| restart(count, policy, &Timing::default()));
        assert_eq!(waits, [after(30), after(45), after(45), Restart::Never]);
    }
}
