//! What the store accepts in a document, although it is unlikely to do what the writer meant.

use std::time::SystemTime;

use trimtab::agones::manifests::AgonesKind;
use trimtab::cell::command;
use trimtab::{Autoscale, BufferPolicy, DesiredLrp, Error, FieldError, Portion, Priority, Value};
use trimtab_schemas::Manifest;
use trimtab_schemas::check::{Checks, quoted};
use trimtab_schemas::template;

/// A sticky instance is stopped for its next definition, and a changed task runs again. So for those, a fault within
/// an action that cells know is an error.
pub(super) fn startable(record: Manifest) -> trimtab::Result<Manifest> {
    let faults = match &record {
        Manifest::DesiredLrp(lrp) if lrp.sticky => command::faults(lrp),
        Manifest::Task(task) => command::faults(&task.as_process()),
        _ => return Ok(record),
    };
    let mut checks = Checks::default();
    for fault in faults.into_iter().filter(|fault| fault.field.contains('.')) {
        checks.fail(&fault.field, fault.cause);
    }
    checks.finish().map(|()| record)
}

/// The variables whose whole value is `${NAME}`, which Compose fills in from the shell.
fn placeholders(actions: &[Value]) -> impl Iterator<Item = FieldError> {
    let is_placeholder = |text: &str| {
        let inner = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        inner.is_some_and(|inner| inner.starts_with(|first: char| first.is_ascii_uppercase()) && !inner.contains('}'))
    };
    let bodies = actions.iter().enumerate().flat_map(|(at, it)| ["run", "container"].map(|key| (at, key, &it[key])));
    bodies.flat_map(move |(at, key, body)| {
        let variables = body["env"].as_object().into_iter().flatten();
        variables.filter(move |(_, value)| value.as_str().is_some_and(is_placeholder)).map(move |(name, _)| {
            let cause = "stays text, since nothing is filled in from a shell; give the value, or $(secret:NAME/KEY)";
            FieldError::new(format!("actions[{at}].{key}.env.{name}"), cause)
        })
    })
}

fn doubts_of_actions(lrp: &DesiredLrp) -> impl Iterator<Item = FieldError> {
    let misspelt = lrp.misspelt_references().map(|text| {
        let cause = "stays text; a reference is $(secret:NAME/KEY) or $(service:NAME)";
        FieldError::new("actions", format!("{} {cause}", quoted(&text)))
    });
    let sets_port = |action: &Value| action["run"]["env"].get("PORT").is_some_and(|port| port != "$(PORT)");
    let overridden = lrp.actions.iter().position(sets_port).filter(|_| !lrp.ports.is_empty()).map(|position| {
        let cause =
            "is replaced by the port that the instance gets; to choose that, give the first of ports a host_port";
        FieldError::new(format!("actions[{position}].run.env.PORT"), cause)
    });
    // A folder's name may well have a space.
    let is_line = |path: &str| path.split('/').take(1).chain(path.rsplit('/').take(1)).any(|part| part.contains(' '));
    let unsplit = lrp.actions.iter().position(|action| action["run"]["path"].as_str().is_some_and(is_line)).map(|at| {
        FieldError::new(
            format!("actions[{at}].run.path"),
            "is one program, since no shell splits it; put the rest in args",
        )
    });
    command::faults(lrp).into_iter().chain(misspelt).chain(placeholders(&lrp.actions)).chain(overridden).chain(unsplit)
}

/// A step counts within its own field, so `*/90` in the minutes is minute 0 of every hour.
fn doubt_of_cron(cron: &str) -> Option<FieldError> {
    let is_too_long = |(field, span): &(&str, u32)| {
        field.split_once('/').is_some_and(|(_, step)| step.parse().is_ok_and(|step: u32| step > *span))
    };
    let (field, _) = cron.split_whitespace().rev().zip([7, 12, 31, 24, 60, 60]).find(is_too_long)?;
    let cause =
        format!("has {}, whose step is longer than its field, so only that field's first value matches", quoted(field));
    Some(FieldError::new("schedule", cause))
}

/// Settings of a fleet's count that can never take effect.
fn doubts_of_size(lrp: &DesiredLrp) -> Vec<FieldError> {
    let (most, now) = (lrp.most_instances(), SystemTime::now().into());
    let never_full = |size: u32| (size > most).then(|| format!("can never be full, since max_instances is {most}"));
    let is_empty = lrp.buffer == Some(0) && lrp.within_bounds(0) == 0;
    let empty = is_empty.then(|| "is 0 with no min_instances, so no server is ever started".to_owned());
    let mut doubts = Vec::from_iter(lrp.buffer.and_then(never_full).or(empty).map(|it| FieldError::new("buffer", it)));
    for part in lrp.autoscale.iter().flat_map(|policy| policy.parts()) {
        let cause = match part {
            Autoscale::Buffer(BufferPolicy { size: Portion::Count(size), .. }) => {
                never_full(*size).map(|cause| format!("has a buffer that {cause}"))
            }
            Autoscale::Schedule(it) if it.has_ended(now) => Some("has a schedule whose end has passed".to_owned()),
            Autoscale::Schedule(it) if it.cron.is_none() && (it.duration_ms.is_some() || it.time_zone.is_some()) => {
                Some("has a schedule whose duration_ms and time_zone do nothing without a cron".to_owned())
            }
            _ => None,
        };
        doubts.extend(cause.map(|cause| FieldError::new("autoscale", cause)));
    }
    let is_counted = |it: &&Priority| {
        lrp.game_server
            .as_ref()
            .is_some_and(|template| it.kind.find(&it.name, &template.counters, &template.lists).is_some())
    };
    let unknown = lrp.priorities.iter().filter(|priority| !is_counted(priority));
    doubts.extend(
        unknown.map(|it| FieldError::new("priorities", format!("the template has no {} {}", it.kind, it.name))),
    );
    doubts
}

pub(super) fn doubts(record: &Manifest) -> Vec<FieldError> {
    match record {
        // Another agent may be able to run what `trimtab cell` cannot.
        Manifest::DesiredLrp(lrp) => {
            let is_blind = lrp.update.is_some()
                && lrp.game_server.is_none()
                && !lrp.ports.is_empty()
                && lrp.readiness.is_none()
                && lrp.liveness.is_none();
            let cause = "has no readiness to go by, so a new instance gets requests before it listens";
            let blind = is_blind.then(|| FieldError::new("update", cause));
            let services = template::services_in(template::action_texts(&lrp.actions));
            let is_circular = services.iter().any(|service| service.name == lrp.process_guid);
            let cause = "name the process's own service, so its first instance would wait for ever; use files for that";
            let circular = is_circular.then(|| FieldError::new("actions", cause));
            doubts_of_actions(lrp).chain(blind).chain(circular).chain(doubts_of_size(lrp)).collect()
        }
        Manifest::Task(task) => {
            let cron = task.schedule.as_ref().and_then(|schedule| doubt_of_cron(&schedule.cron));
            doubts_of_actions(&task.as_process()).chain(cron).collect()
        }
        Manifest::Route(route) => route.doubts(),
        Manifest::Object(object) if (object.key.api_version(), object.key.kind()) == ("v1", "Secret") => {
            let cause = "makes this an ordinary object, which is not encrypted and which no process can use; \
                         write kind: Secret with only name and data";
            vec![FieldError::new("apiVersion", cause)]
        }
        Manifest::Object(object)
            if object.key.api_version().contains("agones.dev/") && AgonesKind::of(&object.key).is_none() =>
        {
            let known =
                AgonesKind::ALL.map(AgonesKind::names).map(|(api_version, kind)| format!("{kind} of {api_version}"));
            vec![FieldError::new("kind", format!("is only stored; Agones's kinds here are {}", known.join(", ")))]
        }
        Manifest::Object(object) if object.document["metadata"]["finalizers"].get(0).is_some() => {
            let cause = "is stored as text, and holds no deletion back; a controller adds its own finalizers";
            Error::invalid("metadata.finalizers", cause).fields().to_vec()
        }
        _ => Vec::new(),
    }
}
