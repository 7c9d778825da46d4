//! The commands that take manifests: `apply`, `diff` and `delete -f`.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;
use similar::TextDiff;
use trimtab::{DesiredLrp, Effect, ErrorCode, GameServer, Group, Member, Query, Route, SchedulingStatus};

use super::arguments::{Files, Kind, namespaced};
use super::change::{self, Done};
use super::failure::{Exit, Failure, Outcome};
use super::manifest::{self, Document, Record};
use super::output::{complain, yaml};
use super::{Context, found, objects};

/// A document beside what is stored under its name.
#[derive(Serialize)]
struct Comparison {
    before: Option<Record>,
    /// What `given` becomes, with defaults and with what the store keeps of `before`.
    after: Record,
    #[serde(skip)]
    given: Record,
    #[serde(skip)]
    place: String,
}

impl Comparison {
    fn effect(&self) -> Effect {
        match &self.before {
            None => Effect::Created,
            Some(before) if *before == self.after => Effect::Unchanged,
            Some(_) => Effect::Changed,
        }
    }
}

/// A group with what the store would keep of the one that it has.
fn group_over(stored: &Group, given: &Group) -> Group {
    let mut group = given.clone();
    if stored.uid == given.uid {
        let is_final = stored.phase.is_some_and(|phase| SchedulingStatus::from(phase).is_final());
        let same_status = given.phase.map(SchedulingStatus::from) == stored.phase.map(SchedulingStatus::from);
        group.phase = given.phase.filter(|_| !is_final || same_status).or(stored.phase);
        group.creation_time = stored.creation_time;
    }
    group
}

/// The same for a member. One that names no place leaves a placed one as it is.
fn member_over(stored: &Member, given: &Member) -> Member {
    let mut member = if given.cell.is_none()
        && (stored.cell.is_some() || (stored.placement.is_some() && given.assumption.is_none()))
    {
        stored
    } else {
        given
    }
    .clone();
    (member.placement, member.generation) = (stored.placement, stored.generation);
    member.assumption.iter_mut().zip(&stored.assumption).for_each(|(new, held)| new.expires = held.expires);
    member
}

/// The same for a route, whose owner keeps its split if it has steps.
async fn route_over(context: &Context, stored: Option<&Route>, given: &Route) -> trimtab::Result<Route> {
    let new = given.applied_over(stored);
    let Some((namespace, name)) = new.owner.as_deref().map(namespaced) else { return Ok(new) };
    match replaceable(context.client.get_rollout(namespace, name).await)?.filter(|owner| !owner.is_manual()) {
        Some(owner) => new.edited(&owner, &owner.status.split.edits()),
        None => Ok(new),
    }
}

/// Applying replaces an unreadable value, so that counts as none.
fn replaceable<T>(stored: trimtab::Result<T>) -> trimtab::Result<Option<T>> {
    match found(stored) {
        Err(error) if error.code() == ErrorCode::Corrupt => Ok(None),
        stored => stored,
    }
}

/// Reads and checks every file, against the store too, before anything is written. A `preview` runs `Retain` too.
async fn compare(context: &Context, files: &Files, preview: bool) -> Outcome<Vec<Comparison>> {
    let documents = manifest::load(&files.files)?;
    let warnings = Vec::from_iter(documents.iter().flat_map(|document| document.warnings.clone()));
    if files.strict && !warnings.is_empty() {
        return Err(Failure { exit: Exit::BadInput, messages: warnings });
    }
    warnings.iter().for_each(|warning| complain("warning", warning));
    let mut comparisons = Vec::new();
    for Document { record: given, place, .. } in documents {
        let mut shown = None;
        let before = match &given {
            Record::DesiredLrp(lrp) => {
                let stored = replaceable(context.client.get_desired_lrp(&lrp.process_guid).await)?;
                let new = lrp.applied_over(stored.as_ref()).map_err(|error| Failure::from(error).at(&place))?;
                let as_manifest = |mut lrp: DesiredLrp| {
                    (lrp.tag, lrp.template_id) = (None, None);
                    Record::DesiredLrp(Box::new(lrp))
                };
                shown = Some(as_manifest(new));
                stored.map(as_manifest)
            }
            Record::Domain(domain) => {
                context.client.list_domains(&Query::all().domain(&domain.name)).await?.items.pop().map(Record::Domain)
            }
            Record::PortRange(range) => context
                .client
                .list_port_ranges(&Query::all().name(&range.name))
                .await?
                .items
                .pop()
                .map(Record::PortRange),
            Record::Group(group) => {
                let stored = found(context.client.get_group(&group.namespace, &group.name).await)?;
                shown = stored.as_ref().map(|stored| Record::Group(group_over(stored, group)));
                stored.map(Record::Group)
            }
            Record::Member(member) => {
                let stored = found(context.client.get_member(&member.uid).await)?;
                shown = stored.as_ref().map(|stored| Record::Member(member_over(stored, member)));
                stored.map(Record::Member)
            }
            Record::Interpreter(interpreter) => {
                objects::check_scripts(interpreter, &place).await?;
                replaceable(context.client.get_interpreter(interpreter.name()).await)?.map(|mut stored| {
                    stored.tag = None;
                    Record::Interpreter(Box::new(stored))
                })
            }
            Record::Object(object) => {
                let stored = replaceable(context.client.get_object(&object.key).await)?;
                if let Some(stored) = stored.as_ref().filter(|_| preview) {
                    shown = Some(Record::Object(Box::new(objects::applied_over(context, stored, object).await?)));
                }
                stored.map(Box::new).map(Record::Object)
            }
            Record::Rollout(rollout) => {
                let stored = replaceable(context.client.get_rollout(&rollout.namespace, &rollout.name).await)?;
                stored.map(|stored| Record::Rollout(Box::new(stored.as_given())))
            }
            Record::Route(route) => {
                let stored = replaceable(context.client.get_route(&route.namespace, &route.name).await)?;
                let new = route_over(context, stored.as_ref(), route)
                    .await
                    .map_err(|error| Failure::from(error).at(&place))?;
                shown = Some(Record::Route(Box::new(new)));
                stored.map(|stored| Record::Route(Box::new(stored.applied_over(Some(&stored)))))
            }
            Record::GameServer(server) => {
                let stored = found(context.client.get_game_server(&server.namespace, &server.name).await)?;
                let new = server.applied_over(stored.as_ref()).map_err(|error| Failure::from(error).at(&place))?;
                let as_manifest = |server: &GameServer| Record::GameServer(Box::new(server.as_given()));
                shown = Some(as_manifest(&new));
                stored.as_ref().map(as_manifest)
            }
        };
        comparisons.push(Comparison { before, after: shown.unwrap_or_else(|| given.clone()), given, place });
    }
    Ok(comparisons)
}

pub(super) async fn apply(context: &Context, files: &Files) -> Outcome {
    let mut comparisons = compare(context, files, false).await?;
    comparisons.sort_by_key(|comparison| comparison.given.rank());
    let write = async |comparison: &Comparison| {
        let effect = match &comparison.given {
            Record::DesiredLrp(lrp) => context.client.desire_lrp(lrp).await.map(|applied| applied.effect),
            Record::PortRange(range) => context.client.put_port_range(range).await.map(|applied| applied.effect),
            Record::GameServer(server) => context.client.put_game_server(server).await.map(|applied| applied.effect),
            Record::Rollout(rollout) => context.client.put_rollout(rollout).await.map(|applied| applied.effect),
            Record::Route(route) => context.client.put_route(route).await.map(|applied| applied.effect),
            Record::Group(group) => context.client.add_group(group).await.map(|applied| applied.effect),
            Record::Member(member) => context.client.add_member(member).await.map(|applied| applied.effect),
            Record::Interpreter(interpreter) => {
                context.client.put_interpreter(interpreter).await.map(|applied| applied.effect)
            }
            Record::Object(object) => context.client.put_object(&object.document).await.map(objects::warn_of_errors),
            Record::Domain(domain) => {
                let renewed = context.client.upsert_domain(&domain.name, Duration::from_millis(domain.ttl_ms)).await;
                renewed.map(|_| comparison.effect())
            }
        };
        let effect = effect.map_err(|error| Failure::from(error).at(&comparison.place))?;
        Ok(Done::new(comparison.after.kind(), comparison.after.name(), effect))
    };
    change::each(context, &comparisons, write).await
}

pub(super) async fn diff(context: &Context, files: &Files) -> Outcome {
    let mut changes = compare(context, files, true).await?;
    changes.retain(|comparison| comparison.effect() != Effect::Unchanged);
    let mut text = String::new();
    for Comparison { before, after, place, .. } in &changes {
        let (old, new) = (before.as_ref().map(yaml).transpose()?.unwrap_or_default(), yaml(after)?);
        let stored = format!("stored {} {}", after.kind(), after.name());
        text += &TextDiff::from_lines(&old, &new).unified_diff().header(&stored, place).to_string();
    }
    context.format.show(&changes, |_| text)?;
    if changes.is_empty() { Ok(()) } else { Err(Failure::silent(Exit::No)) }
}

pub(super) async fn delete(context: &Context, files: &[PathBuf], force: bool) -> Outcome {
    let mut documents = manifest::load(files)?;
    documents.sort_by_key(|document| Reverse(document.record.rank()));
    let remove = async |Document { record, place, .. }: &Document| {
        let kind = Kind::from_str(record.kind(), true).map_err(|cause| Failure::new(Exit::Other, cause))?;
        change::remove(context, kind, &record.name(), force).await.map_err(|failure| failure.at(place))
    };
    change::each(context, &documents, remove).await
}
