//! `trimtab status` and `trimtab converge`.

use std::collections::BTreeMap;

use trimtab::describe::layout::{facts, joined};
use trimtab::{ControllerStatus, ConvergenceReport, StateCounts, Status};

use super::Context;
use super::failure::Outcome;

const NAMES_SHOWN_MAX: usize = 10;

pub(super) async fn status(context: &Context) -> Outcome {
    context.format.show(&context.client.status().await?, |status| {
        let leader =
            status.leader.as_ref().map(|name| format!("{name}{}", if status.is_leader { ", this server" } else { "" }));
        let last_pass = status.last_pass.as_ref().map(|pass| format!("{}, in {} ms", changes(pass), pass.duration_ms));
        let all = [
            ("Server", format!("{}, version {}", status.name, status.version)),
            ("Backend", status.backend.clone()),
            (
                "Database",
                status.database_bytes.map(|bytes| format!("{:.1} MB", bytes as f64 / 1e6)).unwrap_or_default(),
            ),
            ("Revision", status.revision.to_string()),
            ("Leader", leader.unwrap_or_else(|| "none".to_owned())),
            ("Duties", duties(status)),
            ("Controllers", joined(status.controllers.iter().filter(|one| one.is_leading).map(controller))),
            ("Desired LRPs", status.desired_lrps.to_string()),
            ("Actual LRPs", totals(status.actual_lrps)),
            ("Game servers", format!("{}, {} Allocated", status.game_servers, status.game_servers_allocated)),
            ("Cells present", status.cells_present.to_string()),
            ("Subscribers", status.subscribers.to_string()),
            ("Last pass", last_pass.unwrap_or_default()),
        ];
        facts(all.into_iter().chain(status.warnings.iter().map(|warning| ("Warning", warning.clone()))))
    })
}

/// Like `convergence, scripts led by ash; placement led by nobody`.
fn duties(status: &Status) -> String {
    let mut by_leader: BTreeMap<Option<&str>, Vec<&str>> = BTreeMap::new();
    status.duties.iter().for_each(|(duty, leader)| by_leader.entry(leader.as_deref()).or_default().push(duty));
    let groups = by_leader
        .into_iter()
        .rev()
        .map(|(leader, duties)| format!("{} led by {}", joined(duties), leader.unwrap_or("nobody")));
    Vec::from_iter(groups).join("; ")
}

fn controller(ControllerStatus { name, queued, failing, .. }: &ControllerStatus) -> String {
    if queued + failing == 0 { name.clone() } else { format!("{name} ({queued} queued, {failing} failing)") }
}

pub(super) async fn converge(context: &Context, dry_run: bool) -> Outcome {
    let client = &context.client;
    let report = if dry_run { client.converge_dry_run().await } else { client.converge().await }?;
    context.format.show(&report, |report| {
        let unless_zero = |count: u64, text: String| if count == 0 { String::new() } else { format!("{count}{text}") };
        let waiting = report.unclaimed_too_long.iter().map(|slot| format!("{}/{}", slot.process_guid, slot.index));
        let all = [
            (if dry_run { "Would change" } else { "Changed" }, changes(report)),
            ("Skipped", unless_zero(report.skipped, ", left for the next pass".to_owned())),
            (
                "Held back",
                unless_zero(
                    report.held_back,
                    format!(", since these domains are not marked as complete: {}", joined(&report.stale_domains)),
                ),
            ),
            ("Long unclaimed", some_of(waiting.collect())),
            ("Absent cells", some_of(report.absent_cells.clone())),
            ("Read", format!("{}, at revision {}", totals(report.totals), report.revision)),
            ("Took", format!("{} ms", report.duration_ms)),
        ];
        let unreadable =
            report.unreadable.iter().map(|value| ("Unreadable", format!("{}: {}", value.key, value.cause)));
        facts(all.into_iter().chain(unreadable))
    })
}

fn some_of(names: Vec<String>) -> String {
    match names.len().saturating_sub(NAMES_SHOWN_MAX) {
        0 => joined(names),
        more => format!("{} and {more} more", joined(&names[..NAMES_SHOWN_MAX])),
    }
}

fn totals(StateCounts { running, claimed, unclaimed, crashed, .. }: StateCounts) -> String {
    format!("{running} running, {claimed} claimed, {unclaimed} unclaimed, {crashed} crashed")
}

fn changes(report: &ConvergenceReport) -> String {
    let rules = report.rules;
    let counts = [
        (rules.created, "created"),
        (rules.restarted, "restarted"),
        (rules.retired, "retired"),
        (rules.suspected, "suspected"),
        (rules.restored, "restored"),
        (rules.released, "released"),
        (rules.lost, "lost with their cells"),
        (rules.evacuations_expired, "evacuated too long"),
        (rules.stops_requested, "stops requested"),
        (rules.claims_expired, "did not run in time"),
        (rules.scaled, "fleets scaled"),
        (rules.updated, "steps of updates"),
        (rules.game_servers, "game servers reconciled"),
        (rules.units, "units reconciled"),
        (rules.objects, "objects reconciled"),
        (rules.rollouts, "rollouts reconciled"),
    ];
    let done = joined(counts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}")));
    if done.is_empty() { "nothing".to_owned() } else { done }
}
