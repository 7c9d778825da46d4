//! `trimtab history`, `undo` and `restart`, and what other commands say of versions.

use trimtab::{ActualLrp, Applied, DesiredLrp, Effect, ProcessVersion, Query, UpdatePhase};

use super::Context;
use super::failure::Outcome;
use super::output::{age, complain, joined, or_dash, titled};

pub(super) async fn history(context: &Context, process_guid: &str) -> Outcome {
    let versions = context.client.list_lrp_versions(process_guid).await?;
    let actual = context.client.get_all_actual_lrps(&Query::all().process_guid(process_guid)).await?.items;
    context.format.show(&versions, |versions| {
        let mut versions = Vec::from_iter(&versions.items);
        versions.sort_by_key(|version| version.version);
        let rows = versions.iter().enumerate().map(|(position, version)| row(version, &versions[..position], &actual));
        titled(["VERSION", "STATE", "INSTANCES", "CHANGED", "FAILURE"], rows)
    })
}

fn row(version: &ProcessVersion, before: &[&ProcessVersion], actual: &[ActualLrp]) -> [String; 5] {
    let runs = |record: &&ActualLrp| record.instance_guid.is_some() && record.version_number() == version.version;
    let same = before.iter().rfind(|earlier| earlier.process.changed_fields(&version.process).is_empty());
    let changed = match same {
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

pub(super) async fn undo(context: &Context, process_guid: &str, to: Option<u32>) -> Outcome {
    super::agones::must_be_unmanaged(context, process_guid).await?;
    let Applied { record, effect, .. } = context.client.undo_lrp(process_guid, to).await?;
    warn_if_left_outdated(context, &record).await;
    show(context, &record, if effect == Effect::Unchanged { "already at" } else { "back at" })
}

pub(super) async fn restart(context: &Context, process_guid: &str) -> Outcome {
    show(context, &context.client.restart_lrp(process_guid).await?.record, "restarting as")
}

fn show(context: &Context, lrp: &DesiredLrp, verb: &str) -> Outcome {
    let warning = lrp.updating().and_then(|status| status.warning.as_ref());
    warning.into_iter().for_each(|warning| complain("warning", &format!("{}: {warning}", lrp.process_guid)));
    context.format.show(lrp, |lrp| format!("DesiredLrp  {}  {verb} version {}", lrp.process_guid, lrp.version_number()))
}

/// What to do about instances that nothing is going to replace.
pub(super) fn left_outdated<'a>(lrp: &DesiredLrp, actual: impl IntoIterator<Item = &'a ActualLrp>) -> Option<String> {
    let count = actual.into_iter().filter(|record| !record.stopping && lrp.outdates(record)).count();
    (count > 0 && !lrp.rolls() && lrp.updating().is_none()).then(|| {
        let guid = &lrp.process_guid;
        format!("outdated instances of {guid} go on running: {count}; `trimtab restart {guid}` replaces them, and `update: {{}}` does at each change")
    })
}

/// The command's own work is done, so a listing that fails must not fail it.
pub(super) async fn warn_if_left_outdated(context: &Context, lrp: &DesiredLrp) {
    if !lrp.rolls()
        && let Ok(actual) = context.client.get_all_actual_lrps(&Query::all().process_guid(&lrp.process_guid)).await
    {
        left_outdated(lrp, &actual.items).into_iter().for_each(|warning| complain("warning", &warning));
    }
}

/// How a process's update stands, if it has one.
pub(super) fn progress(lrp: &DesiredLrp) -> Option<String> {
    let (status, number) = (lrp.update_status.as_ref()?, lrp.version_number());
    let fallback =
        status.good_version.map(|good| format!("; version {good} replaces what is lost")).unwrap_or_default();
    Some(match (status.phase, &status.failure) {
        (UpdatePhase::Proving, _) => format!("version {number} has yet to prove itself{fallback}"),
        (UpdatePhase::Stalled, Some(failure)) => format!("stalled, since {failure}{fallback}"),
        (phase, Some(failure)) => format!("{phase} to version {number}, since {failure}"),
        _ => format!("rolling to version {number}"),
    })
}
