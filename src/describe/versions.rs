//! A process's versions, and how its update stands.

use std::time::Duration;

use trimtab_schemas::words::counted;

use super::layout::{Table, age, joined, or_dash, titled};
use crate::{ActualLrp, DesiredLrp, ProcessVersion, UpdatePhase};

/// The oldest comes first.
pub fn history(versions: &[ProcessVersion], actual: &[ActualLrp]) -> Table {
    let mut versions = Vec::from_iter(versions);
    versions.sort_by_key(|version| version.version);
    let rows = versions.iter().enumerate().map(|(position, version)| row(version, &versions[..position], actual));
    titled(["VERSION", "STATE", "INSTANCES", "CHANGED", "FAILURE"], rows)
}

fn row(version: &ProcessVersion, before: &[&ProcessVersion], actual: &[ActualLrp]) -> [String; 5] {
    let runs = |record: &&ActualLrp| record.instance_guid.is_some() && record.version_number() == version.version;
    let same = before.iter().rfind(|earlier| earlier.process.changed_fields(&version.process).is_empty());
    let has_new_secret = |last: &&ProcessVersion| last.process.secret_versions != version.process.secret_versions;
    let changed = match same {
        Some(same) if has_new_secret(same) => Some(format!("{} with a changed secret", same.version)),
        Some(same) => Some(format!("a restart of {}", same.version)),
        None => before.last().map(|last| joined(last.process.changed_fields(&version.process))),
    };
    [
        version.version.to_string(),
        version.replaced_at.map_or("current".to_owned(), |at| format!("replaced {} ago", age(at))),
        actual.iter().filter(runs).count().to_string(),
        or_dash(changed),
        or_dash(version.failure.as_ref()),
    ]
}

/// What to do about instances that nothing is going to replace.
pub fn left_outdated<'a>(lrp: &DesiredLrp, actual: impl IntoIterator<Item = &'a ActualLrp>) -> Option<String> {
    let count = actual.into_iter().filter(|record| !record.stopping && lrp.outdates(record)).count();
    (count > 0 && !lrp.rolls() && lrp.updating().is_none()).then(|| {
        let guid = &lrp.process_guid;
        let outdated = counted(count, "outdated instance");
        format!("{guid} keeps running {outdated}; use `trimtab restart {guid}` now, or add `update: {{}}` to replace instances at each change")
    })
}

/// How a process's update stands, if it has one.
pub fn progress(lrp: &DesiredLrp) -> Option<String> {
    let (status, number) = (lrp.update_status.as_ref()?, lrp.version_number());
    let fallback = status.good_version.map(|good| format!("; version {good} fills any gap")).unwrap_or_default();
    Some(match (status.phase, &status.failure) {
        (UpdatePhase::Proving, _) => {
            let limit = humantime::format_duration(Duration::from_millis(lrp.policy().progress_deadline_ms));
            format!(
                "version {number} has yet to prove itself{fallback}; it fails after {limit} with no progress, and `trimtab undo` gives it up now"
            )
        }
        (UpdatePhase::Stalled, Some(failure)) => format!("stalled, since {failure}{fallback}"),
        (phase, Some(failure)) => format!("{phase} to version {number}, since {failure}"),
        _ => format!("rolling to version {number}"),
    })
}
