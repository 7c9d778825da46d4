//! A rollout: its steps, its split, and what it waits for.

use std::time::{Duration, SystemTime};

use trimtab_schemas::words::counted;

use super::layout::{Description, facts, joined, titled};
use super::tables;
use crate::{Connection, Rollout, RolloutPhase, Route, Step, Timestamp};

/// The rollout's routes, less any that cannot be read.
pub async fn routes(client: &impl Connection, rollout: &Rollout) -> Vec<Route> {
    let mut routes = Vec::new();
    for name in rollout.store_routes() {
        routes.extend(client.get_route(&name.namespace, &name.name).await.ok());
    }
    routes
}

fn time_to(due: Timestamp) -> String {
    let left = due.since(SystemTime::now().into()).as_secs_f64().ceil();
    if left == 0.0 {
        return "now".to_owned();
    }
    format!("in {}", humantime::format_duration(Duration::from_secs_f64(left)))
}

pub fn description(rollout: &Rollout, routes: &[Route]) -> Description {
    let (status, split) = (&rollout.status, &rollout.status.split);
    let side = |service: &str, process: &str, weight: i32| {
        let size = status.sizes.get(process).map(|size| counted(size.instances, "instance"));
        let process = Some(format!("process {process}")).filter(|_| !process.is_empty());
        joined([format!("{service}, weight {weight} of {}", rollout.max_weight)].into_iter().chain(process).chain(size))
    };
    let given_up = split.weight + split.extras.iter().map(|extra| extra.weight).sum::<i32>();
    let retiring = status.sizes.iter().filter_map(|(process, size)| {
        Some(format!("{process} to {} {}", counted(size.instances, "instance"), time_to(size.retire_at?)))
    });
    let summary = facts([
        ("Rollout", rollout.to_string()),
        ("Phase", status.phase.to_string()),
        ("Reason", joined(&status.abort_reason)),
        ("Waiting for", joined(&status.waiting)),
        ("Deadline", joined(status.deadline.filter(|due| *due > SystemTime::now().into()).map(time_to))),
        ("Stable", side(&rollout.stable_service, &split.stable_process, rollout.max_weight - given_up)),
        ("Canary", side(&rollout.canary_service, &split.canary_process, split.weight)),
        ("Extras", joined(split.extras.iter().map(|extra| format!("{} {}", extra.service, extra.weight)))),
        ("Rules", joined(split.rules.iter().map(|rule| rule.name()))),
        ("Retiring", joined(retiring)),
        ("Routers", joined(rollout.routers.keys())),
    ]);
    let row = |(position, step): (usize, &Step)| {
        [position.to_string(), step.kind().to_owned(), detail(step), state(rollout, position).to_owned()]
    };
    let steps = titled(["STEP", "KIND", "DETAIL", "STATE"], rollout.steps.iter().enumerate().map(row));
    let is_held =
        matches!(rollout.steps.get(status.step as usize), Some(Step::Pause(pause)) if pause.duration.is_none());
    let held = (is_held && status.phase == RolloutPhase::Paused)
        .then(|| format!("it waits for you: `trimtab rollout promote {rollout}` goes on, and `abort` goes back"));
    Description::new([summary, steps, tables::routes(routes)], held.as_slice())
}

fn state(rollout: &Rollout, position: usize) -> &'static str {
    match (position.cmp(&(rollout.status.step as usize)), rollout.status.phase) {
        (std::cmp::Ordering::Less, _) => "done",
        (_, RolloutPhase::Promoting | RolloutPhase::Promoted) => "skipped",
        (std::cmp::Ordering::Equal, RolloutPhase::Aborted) => "aborted",
        (std::cmp::Ordering::Equal, _) => "current",
        _ => "-",
    }
}

fn detail(step: &Step) -> String {
    match (step, step.rule(), step.judgement()) {
        (Step::SetWeight(weight), ..) => weight.to_string(),
        (Step::Pause(pause), ..) => pause.duration.map_or("until promoted".to_owned(), |duration| duration.to_string()),
        (Step::SetCanaryScale(scale), ..) => match (scale.replicas, scale.weight) {
            (Some(replicas), _) => counted(replicas, "instance"),
            (_, Some(weight)) => format!("as for weight {weight}"),
            _ => "as the weight needs".to_owned(),
        },
        (_, Some(rule), _) => format!("{}{}", if rule.is_removal() { "remove " } else { "" }, rule.name()),
        (.., Some(judged)) => {
            let judge = judged.object.as_ref().map_or("by verdict".to_owned(), |object| format!("by {object}"));
            joined(judged.name.iter().cloned().chain([judge]).chain(judged.duration.map(|time| time.to_string())))
        }
        _ => String::new(),
    }
}
