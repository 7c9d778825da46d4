//! `trimtab watch`.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::Value;
use trimtab::describe::layout::{joined, printable};
use trimtab::{ActualLrp, Change, Event, GameServer, StreamExt, Unit, WatchOptions};

use super::arguments::{Format, Watch};
use super::failure::Outcome;
use super::output::{print, yaml};
use super::{Context, tables};

pub(super) async fn run(context: &Context, asked: Watch) -> Outcome {
    let mut options = WatchOptions::new().snapshot(asked.snapshot).kinds(asked.kinds);
    (options.after, options.process_guid) = (asked.after, asked.process_guid);
    (options.domain, options.cell_id) = (asked.filters.domain, asked.filters.cell);
    (options.namespace, options.name) = (context.namespace.get().map(str::to_owned), asked.name);

    (options.kind, options.labels) = (asked.object_kind, asked.selector);
    let mut events = context.client.watch(options).await?.take(asked.count.unwrap_or(usize::MAX));
    if context.format == Format::Table {
        print(&row("EVENT", "SUBJECT", "DETAIL"))?;
    }
    while let Some(event) = events.next().await {
        let event = event?;
        print(&match context.format {
            Format::Table => line(&event),
            Format::Json => event.json(),
            Format::Yaml => format!("---\n{}", yaml(&event)?),
        })?;
    }
    Ok(())
}

fn row(kind: &str, subject: &str, detail: &str) -> String {
    printable(format!("{kind:<20} {subject:<20} {detail}").trim_end())
}

fn line(event: &Event) -> String {
    let slot = |lrp: &ActualLrp| format!("{}/{}", lrp.process_guid, lrp.index);
    let (subject, detail) = match &event.change {
        Change::DesiredCreated { after, .. } => (after.process_guid.clone(), format!("instances: {}", after.instances)),
        Change::DesiredChanged { before, after, .. } => (after.process_guid.clone(), differences(before, after)),
        Change::DesiredRemoved { before, .. } => (before.process_guid.clone(), String::new()),
        Change::ActualCreated { after: lrp, .. } | Change::ActualRemoved { before: lrp, .. } => {
            (slot(lrp), standing(lrp))
        }
        Change::ActualChanged { before, after, .. } => {
            (slot(after), format!("{} -> {}", tables::state(before), standing(after)))
        }
        Change::ActualCrashed { process_guid, index, instance_guid, cell_id, crash_count, crash_reason, .. } => (
            format!("{process_guid}/{index}"),
            format!("{instance_guid}@{cell_id}, crash {crash_count}  {crash_reason}"),
        ),
        Change::InstanceEnded { end, .. } => (
            format!("{}/{}", end.instance.process_guid, end.instance.index),
            format!("{}, {}  {}", end.instance, end.ending.cause, end.ending),
        ),
        Change::StopRequested { request, .. } => {
            (format!("{}/{}", request.process_guid, request.index), request.instance_guid.clone())
        }
        Change::CellAppeared { after: cell, .. }
        | Change::CellChanged { after: cell, .. }
        | Change::CellDisappeared { before: cell, .. } => (cell.cell_id.clone(), String::new()),
        Change::CellTainted { cell_id, taints, .. } => (cell_id.clone(), joined(taints.iter().map(|taint| &taint.key))),
        Change::CellForgotten { cell_id, .. } => (cell_id.clone(), String::new()),
        Change::PortRangeCreated { after: range, .. }
        | Change::PortRangeChanged { after: range, .. }
        | Change::PortRangeRemoved { before: range, .. } => {
            (range.name.clone(), format!("{}-{}", range.min, range.max))
        }
        Change::PortHoldingCreated { after: held, .. }
        | Change::PortHoldingChanged { after: held, .. }
        | Change::PortHoldingRemoved { before: held, .. } => (
            format!("{}/{}/{}", held.cell_id, held.range, held.ref_id),
            format!("{}, held by {}", tables::runs(&held.ports), joined(&held.holders)),
        ),
        Change::GameServerCreated { after: server, .. } | Change::GameServerRemoved { before: server, .. } => {
            (server.to_string(), server_standing(server))
        }
        Change::GameServerChanged { before, after, .. } => {
            match [before, after].map(|server| server_standing(server)) {
                [old, new] if old == new => (after.to_string(), format!("{new}; {}", differences(before, after))),
                [old, new] => (after.to_string(), format!("{old} -> {new}")),
            }
        }
        Change::AllocationCreated { after: held, .. } | Change::AllocationRemoved { before: held, .. } => {
            (format!("{}/{}", held.namespace, held.name), held.request_key.clone())
        }
        Change::MemberCreated { after: member, .. }
        | Change::MemberChanged { after: member, .. }
        | Change::MemberRemoved { before: member, .. } => {
            (format!("{}/{}", member.namespace, member.name), tables::place(member))
        }
        Change::UnitChanged { before, after, .. } => {
            (after.key.to_string(), format!("{} -> {}  {}", unit_standing(before), unit_standing(after), after.reason))
        }
        Change::InterpreterCreated { after: one, .. }
        | Change::InterpreterChanged { after: one, .. }
        | Change::InterpreterRemoved { before: one, .. } => (one.name().to_owned(), one.target().1.to_owned()),
        Change::ObjectCreated { after: object, .. } | Change::ObjectRemoved { before: object, .. } => {
            (object.key.to_string(), String::new())
        }
        Change::ObjectChanged { before, after, .. } => (after.key.to_string(), differences(before, after)),
        Change::RouteCreated { after: route, .. }
        | Change::RouteChanged { after: route, .. }
        | Change::RouteRemoved { before: route, .. } => (route.to_string(), super::tables::backends(route)),
        Change::RolloutCreated { after: rollout, .. }
        | Change::RolloutChanged { after: rollout, .. }
        | Change::RolloutRemoved { before: rollout, .. } => {
            let status = &rollout.status;
            (rollout.to_string(), format!("{}, step {}, weight {}", status.phase, status.step, status.split.weight))
        }
        Change::Corrupt { key, cause, removed, .. } => {
            (key.clone(), if *removed { "removed".to_owned() } else { cause.clone() })
        }
        Change::Synced { revision, .. } => ("-".to_owned(), format!("revision {revision}")),
        Change::Reset { .. } => ("-".to_owned(), String::new()),
        other => (Vec::from_iter(other.names()).join("/"), String::new()),
    };
    row(event.kind().as_str(), &subject, &detail)
}

fn standing(lrp: &ActualLrp) -> String {
    let holder = lrp.holder().map(|holder| format!(" {holder}"));
    let error = lrp.placement_error.as_ref().map(|error| format!(": {error}"));
    format!("{}{}", tables::state(lrp), holder.or(error).unwrap_or_default())
}

fn server_standing(server: &GameServer) -> String {
    let why = server.status.reason.map(|reason| reason.to_string()).or(server.status.waiting.clone());
    let why = why.or_else(|| server.status.ending.as_ref().map(ToString::to_string));
    let why = why.map(|why| format!(" ({why})")).unwrap_or_default();
    format!("{} {}{why}", tables::server_state(server), server.status.availability)
}

fn unit_standing(unit: &Unit) -> String {
    let phase = unit.group.as_ref().and_then(|group| group.phase).map_or(unit.status.as_str(), |phase| phase.as_str());
    if unit.shortfall > 0 { format!("{phase} ({} short)", unit.shortfall) } else { phase.to_owned() }
}

/// Names the fields that differ, and those of a spec or status, with the values of those that are numbers.
fn differences(before: &impl Serialize, after: &impl Serialize) -> String {
    let (before, after) = (trimtab::json!(before), trimtab::json!(after));
    let names = [&before, &after].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let changed: BTreeSet<_> = names.filter(|name| *name != "tag" && before[name] != after[name]).collect();
    joined(changed.into_iter().map(|name| match &after[name] {
        Value::Number(new) => format!("{name}: {} -> {new}", before[name]),
        _ if name == "spec" || name == "status" => differences(&before[name], &after[name]),
        _ => name.clone(),
    }))
}
