//! A process, its instances, and why any of them is not running.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use serde::Serialize;
use trimtab_schemas::ProcessCounts;
use trimtab_schemas::template;
use trimtab_schemas::words::counted;

use super::layout::{Description, facts, joined};
use super::{found, if_served, tables, versions};
use crate::{
    ActualLrp, ActualState, Connection, DesiredLrp, Error, Home, InstanceEnd, LeaveCause, Presence, Query, Result,
    StopRequest,
};

#[derive(Serialize)]
pub struct Process {
    #[serde(skip)]
    guid: String,
    pub desired: Option<DesiredLrp>,
    pub actual: Vec<ActualLrp>,
    stop_requests: Vec<StopRequest>,
    ends: Vec<InstanceEnd>,
    homes: Vec<Home>,
    domain_fresh: bool,
    counts: Option<ProcessCounts>,
    notes: Vec<String>,
}

pub async fn read(client: &impl Connection, guid: &str) -> Result<Process> {
    let query = Query::all().process_guid(guid);
    let desired = found(client.get_desired_lrp(guid).await)?;
    let listing = client.get_all_actual_lrps(&query).await?;
    let domain = desired.as_ref().map(|lrp| &lrp.domain).or(listing.items.first().map(|lrp| &lrp.domain));
    let domain = domain.ok_or_else(|| Error::not_found(format_args!("the process {guid}")))?;
    let domain_fresh = !client.list_domains(&Query::all().domain(domain)).await?.items.is_empty();

    let unreadable = listing.unreadable.iter().map(|value| Error::corrupt(&value.key, &value.cause).to_string());
    let mut notes: Vec<String> = unreadable.collect();
    notes.extend(desired.as_ref().and_then(|lrp| versions::left_outdated(lrp, &listing.items)));
    notes.extend(desired.as_ref().and_then(|lrp| lrp.updating()?.warning.clone()));
    if desired.as_ref().is_some_and(|lrp| lrp.updating().is_some())
        || listing.items.iter().any(|lrp| lrp.unrouting.is_some())
    {
        notes.extend(blindness(client).await);
    }
    if let Some(lrp) = &desired {
        notes.extend(moved_services(client, lrp, &listing.items).await?);
    }
    let stuck = listing.items.iter().filter_map(|lrp| Some((lrp.index, explain(lrp, desired.as_ref(), domain_fresh)?)));
    notes.extend(stuck.map(|(index, why)| format!("{index}: {why}")));
    let stop_requests = client.get_all_stop_lrp_instances(&query).await?.items;
    let (ends, homes) =
        (if_served(client.list_instance_ends(&query).await)?, if_served(client.list_homes(&query).await)?);
    if desired.as_ref().is_some_and(DesiredLrp::runs_once) && listing.items.is_empty() && !ends.is_empty() {
        notes.push("its server has run, and `once` starts no other; give the next run a new name".to_owned());
    }
    let counts = counts(client, desired.as_slice(), &listing.items).await?.pop();
    Ok(Process {
        guid: guid.to_owned(),
        desired,
        actual: listing.items,
        stop_requests,
        ends,
        homes,
        domain_fresh,
        counts,
        notes,
    })
}

/// A note for each service in the arguments or variables that has started an instance since some of these started.
async fn moved_services(client: &impl Connection, lrp: &DesiredLrp, actual: &[ActualLrp]) -> Result<Vec<String>> {
    let services = template::services_in(template::action_texts(&lrp.actions));
    let named = services.into_iter().map(|service| service.name).filter(|name| *name != lrp.process_guid);
    let starts = |all: &[ActualLrp]| Vec::from_iter(all.iter().filter(|it| it.is_serving()).map(|it| it.since));
    let (ours, mut notes) = (starts(actual), Vec::new());
    for name in BTreeSet::from_iter(named) {
        let theirs = client.get_all_actual_lrps(&Query::all().process_guid(&name)).await?.items;
        let latest = starts(&theirs).into_iter().max();
        if let older @ 1.. = ours.iter().filter(|since| Some(**since) < latest).count()
            && !has_kept_its_place(client, &name, &theirs).await?
        {
            notes.push(format!(
                "{} may hold an old address of {name}, which has started an instance since; `trimtab restart` \
                 renews arguments and variables, and only files stay current",
                counted(older, "instance")
            ));
        }
    }
    Ok(notes)
}

/// A sticky index gets its ports again, so it keeps its address for as long as it keeps its cell.
async fn has_kept_its_place(client: &impl Connection, guid: &str, actual: &[ActualLrp]) -> Result<bool> {
    if !found(client.get_desired_lrp(guid).await)?.is_some_and(|lrp| lrp.sticky) {
        return Ok(false);
    }
    let ends = client.list_instance_ends(&Query::all().process_guid(guid)).await?.items;
    let is_back = |InstanceEnd { instance: old, ending, .. }: &InstanceEnd| {
        !ending.reason.contains(Home::PORT_TAKEN)
            && actual.iter().any(|new| new.index == old.index && new.cell_id.as_ref() == Some(&old.cell_id))
    };
    Ok(actual.iter().all(|new| ends.iter().any(|end| end.instance.index == new.index)) && ends.iter().all(is_back))
}

/// How the instances of each process stand. `actual` holds their records, in order of process.
pub async fn counts(client: &impl Connection, lrps: &[DesiredLrp], actual: &[ActualLrp]) -> Result<Vec<ProcessCounts>> {
    let mut servers = Vec::new();
    for namespace in BTreeSet::from_iter(actual.iter().filter_map(|record| record.server_namespace.as_ref())) {
        servers.extend(client.list_game_servers(&Query::all().namespace(namespace)).await?.items);
    }
    let servers: HashMap<_, _> = servers.iter().map(|server| ((&server.namespace, &server.name), server)).collect();
    let server_of =
        |record: &ActualLrp| servers.get(&(record.server_namespace.as_ref()?, record.instance_guid.as_ref()?)).copied();
    let by_process = actual.chunk_by(|a, b| a.process_guid == b.process_guid).map(|same| (&same[0].process_guid, same));
    let by_process: HashMap<_, _> = by_process.collect();
    let count = |lrp: &DesiredLrp| {
        let records = by_process.get(&lrp.process_guid).copied().unwrap_or_default();
        ProcessCounts::of(lrp, records.iter().map(|record| (record, server_of(record))))
    };
    Ok(lrps.iter().map(count).collect())
}

/// Says what waits for a blind router, if there is one.
pub async fn blindness(from: &impl Connection) -> Option<String> {
    let routers = from.list_routers(&Query::all()).await.ok()?.items;
    let name = routers.into_iter().find(|router| router.blind_since.is_some())?.name;
    Some(format!(
        "the router {name} has stopped fetching routes, which pauses updates and delays stops; see `trimtab status`"
    ))
}

/// Why a record is not simply running, and what it waits for.
pub fn explain(lrp: &ActualLrp, desired: Option<&DesiredLrp>, domain_fresh: bool) -> Option<String> {
    let cell = lrp.cell_id.as_deref().unwrap_or_default();
    let crash = lrp.crash_reason.as_deref().filter(|reason| !reason.is_empty()).unwrap_or("no reason given");
    let policy = desired.and_then(|desired| desired.restart_policy).unwrap_or_default();
    let unwanted = desired.is_none_or(|desired| !desired.wants(lrp.index));
    Some(match (lrp.state, lrp.presence, &lrp.placement_error) {
        _ if lrp.unrouting.is_some() => {
            "it has left its routes, and is stopped once the routers have let go".to_owned()
        }
        _ if lrp.stopping => match &lrp.ending {
            Some(ending) => format!("{cell} is stopping it: {ending}"),
            None => format!("waiting for {cell} to stop it"),
        },
        _ if lrp.draining => format!(
            "draining{}: its game server is spoken for, and it is stopped once that is free",
            match lrp.leaving_for {
                Some(LeaveCause::Update) => " for an update",
                Some(LeaveCause::Drain) => " with its cell",
                _ => "",
            }
        ),
        _ if desired.is_some_and(|fleet| fleet.has_lost_server_of(lrp)) => {
            "its game server was lost with the store; it takes no match, and runs until it exits or `trimtab stop` ends it".to_owned()
        }
        _ if unwanted && domain_fresh => "no longer wanted, and about to be stopped".to_owned(),
        _ if unwanted => format!("no process asks for it, but it is left running since the domain {} is not marked as complete; `trimtab stop` ends it", lrp.domain),
        (_, Presence::Suspect, _) => format!("{cell} is absent; this stays until it returns or a replacement runs"),
        _ if lrp.is_superseded() => "outdated; this stays until its replacement has proved itself".to_owned(),
        (ActualState::Running, ..) if lrp.trial => "running, and has yet to prove itself".to_owned(),
        (_, Presence::Evacuating, _) => format!("{cell} is draining; this stays until a replacement runs"),
        (ActualState::Crashed, ..) if lrp.crash_count >= policy.give_up_count => {
            format!("crash {} was the last try; `trimtab stop` starts afresh: {crash}", lrp.crash_count)
        }
        (ActualState::Crashed, ..) => format!("waiting to restart after crash {}: {crash}", lrp.crash_count),
        (ActualState::Unclaimed, _, Some(error)) => format!("cannot be placed: {error}"),
        (ActualState::Claimed, ..) if let Some(what) = &lrp.waiting => format!("waits on {cell}: {what}"),
        (ActualState::Unclaimed, ..) if lrp.trial && desired.is_some_and(|desired| desired.sticky) => {
            "it is sticky, so it starts once the old instance has gone".to_owned()
        }
        (ActualState::Unclaimed, ..) if lrp.crash_count > 0 => {
            format!("waiting for a scheduler to claim it, after crash {}: {crash}", lrp.crash_count)
        }
        (ActualState::Unclaimed, ..) => "waiting for a scheduler to claim it".to_owned(),
        (ActualState::Claimed, ..) if lrp.crash_count > 0 => {
            format!("starting on {cell}, after crash {}: {crash}", lrp.crash_count)
        }
        (ActualState::Claimed, ..) if lrp.server_namespace.is_some() => {
            format!("waiting for it to start on {cell}, and call /ready")
        }
        (ActualState::Claimed, ..) if lrp.starting => {
            let check = desired.filter(|it| !it.outdates(lrp)).and_then(first_check).unwrap_or_default();
            format!("started on {cell}, and not ready yet{check}")
        }
        (ActualState::Claimed, ..) => format!("waiting for {cell} to start it"),
        _ => return None,
    })
}

/// The readiness check, as the end of a note.
fn first_check(lrp: &DesiredLrp) -> Option<String> {
    let check = lrp.readiness.as_ref()?;
    let (port, limit) = (check.port_among(&lrp.ports)?.container_port, Duration::from_millis(check.timeout_ms));
    let act = check
        .http_path
        .as_ref()
        .map_or("accept a connection".to_owned(), |path| format!("answer GET {path} with 200 to 399"));
    Some(format!("; its container_port {port} must {act} within {}", humantime::format_duration(limit)))
}

pub(super) fn size(lrp: &DesiredLrp) -> String {
    let cpu = (lrp.cpu_millis > 0).then(|| format!("{} CPU millis", lrp.cpu_millis));
    joined([format!("{} MB memory, {} MB disk", lrp.memory_mb, lrp.disk_mb)].into_iter().chain(cpu))
}

fn autoscale(lrp: &DesiredLrp) -> String {
    let (Some(policy), status) = (&lrp.autoscale, lrp.autoscale_status.clone().unwrap_or_default()) else {
        return String::new();
    };
    let source = status.policy.map_or("no policy gives a count now".to_owned(), |it| format!("the count is by {it}"));
    let facts = [Some(source), status.limited.then(|| "held at a bound".to_owned()), status.error];
    format!("set to {}; {}", crate::json!(policy), joined(facts.into_iter().flatten()))
}

pub fn description(process: &Process) -> Description {
    let guid = &process.guid;
    let ProcessCounts { running, outdated, ready, allocated, reserved, at_cap } = process.counts.unwrap_or_default();
    let servers = format!("{ready} ready, {allocated} allocated, {reserved} reserved, {outdated} outdated");
    let held_back = (at_cap > 0).then(|| format!("max_instances holds back {}", counted(at_cap, "more server")));
    let servers = joined([servers].into_iter().chain(held_back));
    let outdated = if outdated > 0 { format!(", {outdated} outdated") } else { String::new() };
    let homes = process.homes.iter().filter_map(|home| Some(format!("{} on {}", home.index, home.cell_id.as_ref()?)));
    let summary = match &process.desired {
        None => facts([("Process", format!("{guid} (deleted, or never applied; only these instances remain)"))]),
        Some(lrp) => facts([
            ("Process", lrp.process_guid.clone()),
            ("Owned by", lrp.owned_by.as_ref().map(|owner| owner.key.to_string()).unwrap_or_default()),
            ("Domain", lrp.domain.clone()),
            ("Stack", lrp.stack.clone()),
            ("Instances", format!("{} wanted, {running} running{outdated}", lrp.instances)),
            ("Servers", joined(lrp.game_server.as_ref().map(|_| servers))),
            ("Version", lrp.version_number().to_string()),
            ("Update", joined(versions::progress(lrp))),
            (
                "Buffer",
                joined(lrp.buffer.map(|buffer| format!("set to {buffer}, which decides the count; {ready} ready now"))),
            ),
            ("Autoscale", autoscale(lrp)),
            (
                "Gang",
                lrp.gang
                    .map(|gang| format!("{} at once; see group {}/{guid}", gang.min_member, lrp.domain))
                    .unwrap_or_default(),
            ),
            ("Each", size(lrp)),
            ("Constraints", joined(&lrp.constraints)),
            ("Sticky", joined(homes.filter(|_| lrp.sticky))),
            ("Ports", tables::wanted_ports(lrp)),
            ("Routes", joined(&lrp.routes)),
            ("Actions", joined(&lrp.actions)),
            ("Files", joined(lrp.files.keys())),
            ("Secrets", joined(lrp.secret_versions.keys())),
            ("Annotation", lrp.annotation.clone()),
            ("Tag", lrp.tag.unwrap_or_default().to_string()),
        ]),
    };
    let actual = tables::actual(&process.actual, process.desired.as_slice());
    Description::new([summary, actual, tables::ends(&process.ends).under("Last ends")], &process.notes)
}
