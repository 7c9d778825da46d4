//! An object, its reports, and what holds it back.

use trimtab::describe::layout::{Description, facts, joined, or_dash, titled};
use trimtab::{Object, StatusItem};

use crate::cli::failure::Outcome;
use crate::cli::{Context, objects};

pub(super) async fn run(context: &Context, name: &str) -> Outcome {
    context.format.show(&objects::find(context, name).await?, description)
}

fn description(object: &Object) -> Description {
    let summary = facts([
        ("Object", object.key.to_string()),
        ("Labels", joined(object.labels().iter().map(|(key, value)| format!("{key}={value}")))),
        ("Owned by", joined(object.owned_by.iter().map(|owner| &owner.key))),
        ("Finalizers", joined(&object.finalizers)),
        ("Interpreters", joined(object.interpreted_by.keys())),
        ("Replicas", joined(object.replicas)),
        ("Process", joined(&object.process_guid)),
        ("Dependencies", joined(&object.dependencies)),
        ("Health", object.health.to_string()),
        ("Status", joined(object.document.get("status"))),
    ]);
    let row = |item: &StatusItem| {
        let applied = if item.applied { "yes".to_owned() } else { format!("no: {}", item.applied_message) };
        [item.cluster_name.clone(), applied, or_dash(item.health), or_dash(item.status.as_ref())]
    };
    let reports = titled(["REPORTER", "APPLIED", "HEALTH", "STATUS"], object.reports.iter().map(row));
    Description::new([summary, reports], &explain(object))
}

fn explain(object: &Object) -> Vec<String> {
    let unknown = crate::cli::agones::summary(object).or_else(|| {
        object
            .interpreted_by
            .is_empty()
            .then(|| "its kind has no interpreter, so only a controller can act on it".to_owned())
    });
    let waiting = object.waiting.iter().map(|why| format!("the process's count does not follow it: {why}"));
    let missing = object.missing_dependencies.iter().map(|dependency| format!("missing: {dependency}"));
    let deleted = object
        .deletion_time
        .map(|_| "it is deleted, and waits for its finalizers; `trimtab delete --force` does not".to_owned());
    deleted
        .into_iter()
        .chain(unknown)
        .chain(object.errors.iter().map(ToString::to_string))
        .chain(waiting)
        .chain(missing)
        .collect()
}
