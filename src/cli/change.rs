//! The commands that change one thing: `scale`, `stop`, `taint` and `delete`.

use serde::Serialize;
use trimtab::describe::layout::table;
use trimtab::{Error, Query, StopRequest, Taint};
use trimtab_schemas::{ResourceKind, with_type};

use super::arguments::namespaced;
use super::failure::{Exit, Failure, Outcome};
use super::kind::Kind;
use super::output::complain;
use super::target::Target;
use super::{Context, found, objects, routers, suggest, tables};

/// What a command did to one record.
#[derive(Serialize)]
pub(super) struct Done {
    kind: &'static str,
    name: String,
    effect: String,
    /// The answer to a manifest that is a question.
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<trimtab::Value>,
}

impl Done {
    pub(super) fn new(kind: &'static str, name: impl ToString, effect: impl ToString) -> Self {
        Self { kind, name: name.to_string(), effect: effect.to_string(), status: None }
    }

    pub(super) fn with_status(self, status: trimtab::Value) -> Self {
        Self { status: Some(status), ..self }
    }
}

pub(super) fn show(context: &Context, done: Vec<Done>) -> Outcome {
    let row = |done: &Done| [done.kind.to_owned(), done.name.clone(), done.effect.clone()];
    context.format.show(&done, |done| table(done.iter().map(row)))
}

/// Writes each item until one fails, and reports those that were written either way.
pub(super) async fn each<T>(context: &Context, items: &[T], write: impl AsyncFn(&T) -> Outcome<Done>) -> Outcome {
    let mut done = Vec::new();
    for item in items {
        match write(item).await {
            Ok(written) => done.push(written),
            Err(mut failure) if !done.is_empty() => {
                failure.messages.push(format!("stopped after {} of {}", done.len(), items.len()));
                // The failure matters more than a failure to print.
                let _ = show(context, done);
                return Err(failure);
            }
            Err(failure) => return Err(failure),
        }
    }
    show(context, done)
}

/// `name` is a process, or `KIND/NAME`. No built-in kind but a process has a count, so an object's kind may have such a name.
pub(super) async fn scale(context: &Context, name: &str, instances: u32) -> Outcome {
    let Some((kind, rest)) = name.split_once('/') else { return scale_process(context, name, instances).await };
    match Target::of_kind(context, kind, rest).await {
        Ok(Target { kind: Kind::PROCESSES, name }) => scale_process(context, &name, instances).await,
        Ok(Target { kind: Kind::Objects, name }) => objects::scale(context, &name, instances).await,
        _ => objects::scale(context, name, instances).await,
    }
}

async fn scale_process(context: &Context, process_guid: &str, instances: u32) -> Outcome {
    super::agones::must_be_unmanaged(context, process_guid).await?;
    let lrp = context.client.scale_lrp(process_guid, instances).await?.record;
    if instances == 0 {
        routers::warn_of_routes_to(context, &[process_guid], "has no instances now").await;
    }
    context.format.show(&lrp, |lrp| format!("DesiredLrp  {}  scaled to {}", lrp.process_guid, lrp.instances))
}

pub(super) async fn stop(
    context: &Context,
    process_guid: &str,
    mut indices: Vec<u32>,
    all: bool,
    force: bool,
) -> Outcome {
    let listing = context.client.instance_status(process_guid).await?;
    let present: Vec<u32> = listing.items.iter().map(|lrp| lrp.index).collect();
    if all && present.is_empty() {
        return Err(Failure::new(Exit::NotFound, format_args!("{process_guid} has no instance")));
    }
    // An unreadable slot is not listed, yet stopping it is how to delete it.
    if let Some(index) = indices.iter().find(|index| listing.unreadable.is_empty() && !present.contains(index)) {
        return Err(Error::not_found(format_args!("the instance {process_guid}/{index}")).into());
    }
    if all {
        indices = present;
    }
    indices.sort_unstable();
    indices.dedup();
    if !force && listing.items.iter().all(|lrp| !lrp.is_serving() || indices.binary_search(&lrp.index).is_ok()) {
        let gap = "will have no instance until replacements run, unlike after `trimtab restart`";
        routers::warn_of_routes_to(context, &[process_guid], gap).await;
    }
    let retire = async |index: &u32| {
        let (client, query) = (&context.client, Query::all().process_guid(process_guid).index(*index));
        let retired = found(client.retire_actual_lrp(process_guid, *index).await)?;
        let records = client.get_all_actual_lrps(&query).await?.items;
        let is_unrouting = records.iter().any(|lrp| lrp.unrouting.is_some());
        let waiting = records.iter().filter(|lrp| lrp.unrouting.is_some() || (lrp.draining && !lrp.stopping));
        let requests: Vec<StopRequest> = waiting
            .filter_map(|lrp| lrp.instance_guid.as_ref())
            .map(|instance| StopRequest::new(process_guid, *index, instance))
            .collect();
        let effect = match requests.is_empty() {
            true => retired.map_or("absent", |()| "retired"),
            false if force => client.request_stop_lrp_instances(&requests).await.map(|()| "retired")?,
            false if is_unrouting => "retired",
            false => "draining; --force stops it now",
        };
        Ok(Done::new("ActualLrp", format_args!("{process_guid}/{index}"), effect))
    };
    each(context, &indices, retire).await
}

pub(super) async fn cancel(context: &Context, task_guid: &str) -> Outcome {
    let applied = context.client.cancel_task(task_guid).await?;
    let effect = match (applied.record.cancelled, applied.record.is_finished()) {
        (true, false) => "stopping",
        (true, true) => "cancelled",
        (false, _) => "had finished",
    };
    show(context, vec![Done::new("Task", task_guid, effect)])
}

pub(super) async fn relocate(context: &Context, process_guid: &str, index: u32, to: Option<&str>) -> Outcome {
    let client = &context.client;
    let home = client.move_lrp(process_guid, index, to).await?;
    if let Some(from) = &home.moved_from {
        complain(
            "warning",
            &format!("its folder stays on {from}, as sticky/{process_guid}.{index} in that cell's own"),
        );
        if !found(client.get_cell(from).await)?.is_some_and(|cell| cell.present) {
            complain(
                "warning",
                &format!("{from} is absent, so its instance runs on there until it is stopped or the cell returns"),
            );
        }
    }
    context.format.show(&home, |_| format!("{process_guid}/{index} goes to {}", to.unwrap_or("any cell that fits")))
}

/// With no `value`, takes the taint off.
pub(super) async fn taint(context: &Context, cell_id: &str, key: &str, value: Option<String>) -> Outcome {
    let cell = match value {
        Some(value) => context.client.set_cell_taint(cell_id, &Taint::new(key).value(value)).await,
        None => context.client.remove_cell_taint(cell_id, key).await,
    }?;
    context.format.show(&cell, |cell| tables::cells(std::slice::from_ref(cell)))
}

pub(super) async fn delete(context: &Context, words: &[String], force: bool) -> Outcome {
    let Target { kind, name } = &Target::read(context, words).await?;
    let (kind, name) = (*kind, name.as_str());
    if force && kind != Kind::Objects {
        complain("warning", "--force is only for objects, and does nothing here");
    }
    let done = remove(context, kind, name, force).await?;
    if done.effect == "absent" {
        let meant = suggest::for_name(context, kind, name).await;
        (!meant.is_empty()).then(|| complain("warning", &format!("nothing is named {name}{meant}")));
    }
    if kind == Kind::PROCESSES {
        routers::warn_of_routes_to(context, &[name], "is deleted").await;
        if done.effect == "absent" && context.client.get_task(name).await.is_ok() {
            complain("warning", &format!("{name} is a task; `trimtab delete task {name}` deletes that"));
        }
    }
    show(context, vec![done])
}

pub(super) async fn remove(context: &Context, kind: Kind, name: &str, force: bool) -> Outcome<Done> {
    let client = &context.client;
    let instead = |advice: &str| {
        Err(Failure::new(Exit::BadInput, format_args!("that cannot be deleted; use `trimtab {advice}`")))
    };
    let (kind, existed) = match kind {
        Kind::Described(kind) => {
            let (namespace, short) = namespaced(name);
            let ids: &[&str] = if kind.descriptor().ids.len() == 2 { &[namespace, short] } else { &[name] };
            if kind == ResourceKind::DesiredLrp {
                super::agones::must_be_unmanaged(context, name).await?;
            }
            let existed = {
                use trimtab::*;
                with_type!(kind, T => client.delete_record::<T>(ids, Precondition::None).await?)
            };
            let is_a_server = kind == ResourceKind::GameServer;
            if existed && is_a_server && found(client.get_game_server(namespace, short).await)?.is_some() {
                return Ok(Done::new("GameServer", name, "deleting"));
            }
            if existed && kind == ResourceKind::Secret {
                super::secrets::warn_of_users(context, name).await;
            }
            if existed && kind == ResourceKind::Task && found(client.get_task(name).await)?.is_some() {
                return Ok(Done::new("Task", name, "deleting"));
            }
            (kind.descriptor().name, existed)
        }
        Kind::Cells => ("Cell", client.forget_cell(name).await?),
        Kind::Routers => ("Router", client.delete_router(name).await?),
        Kind::Interpreters => ("Interpreter", client.delete_interpreter(name).await?),
        Kind::Objects => return Ok(Done::new("Object", name, objects::delete(context, name, force).await?)),
        Kind::Units => return instead("delete group` and `trimtab delete member"),
        Kind::ActualLrps | Kind::StopRequests => return instead("stop"),
        Kind::InstanceEnds => {
            return Err(Failure::new(Exit::BadInput, "ends are history, which the store trims itself"));
        }
        Kind::Homes => return instead("move"),
        Kind::Allocations => return instead("release"),
        Kind::PortHoldings => return instead("ports release"),
    };
    Ok(Done::new(kind, name, if existed { "deleted" } else { "absent" }))
}
