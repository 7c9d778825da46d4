//! `trimtab get`.

use std::collections::BTreeSet;
use std::slice;

use clap::ValueEnum;
use serde::Serialize;
use trimtab::agones::manifests::AgonesKind;
use trimtab::describe::process::counts;
use trimtab::{ActualLrp, Client, DesiredLrp, Error, Listing, Query, ServerTemplate, UnitKey, json};
use trimtab_schemas::{Described, ResourceKind, with_type};

use super::arguments::{Format, Get, namespaced};
use super::failure::{Exit, Outcome};
use super::kind::Kind;
use super::output::complain;
use super::tables::Tabular;
use super::target::{Target, is_fleet, own_kind};
use super::{Context, objects, suggest, tables};

/// Up to so many processes are asked for one by one, since a listing of all may be far longer.
const LOOKUPS_MAX: usize = 32;

/// Narrows a query to the records that go by `name`.
fn narrow(query: &mut Query, kind: Kind, name: &str) {
    let ids: &[&str] = match kind {
        Kind::Described(ResourceKind::Domain) => &["domain"],
        // Members go by their unit's name.
        Kind::Described(ResourceKind::Member) | Kind::Allocations | Kind::Units => &["namespace", "name"],
        Kind::Described(kind) => kind.descriptor().ids,
        Kind::Cells | Kind::PortHoldings => &["cell_id"],
        Kind::ActualLrps | Kind::StopRequests | Kind::InstanceEnds | Kind::Homes => &["process_guid"],
        Kind::Interpreters | Kind::Routers => &["name"],
        Kind::Objects => return,
    };
    match ids {
        ["domain"] => query.domain = Some(name.to_owned()),
        ["cell_id"] => query.cell_id = Some(name.to_owned()),
        ["process_guid"] => query.process_guid = Some(name.to_owned()),
        [_] => query.name = Some(name.to_owned()),
        _ => {
            let name =
                name.parse::<UnitKey>().map_or(name.to_owned(), |key| format!("{}/{}", key.namespace(), key.name()));
            let in_flag =
                query.namespace.as_deref().filter(|_| !name.contains('/')).map(|namespace| (namespace, &*name));
            let (namespace, name) = in_flag.unwrap_or_else(|| namespaced(&name));
            (query.namespace, query.name) = (Some(namespace.to_owned()), Some(name.to_owned()));
        }
    }
}

pub(super) async fn run(context: &Context, Get { kind, name, filters, state, selector, availability }: Get) -> Outcome {
    let mut query = Query::all();
    (query.domain, query.cell_id, query.state) = (filters.domain, filters.cell, state);
    (query.labels, query.availability) = (selector, availability);
    let (word, name) = match kind.split_once('/') {
        Some((word, name_in_word)) if name.is_none() => (word, Some(name_in_word)),
        _ => (&*kind, name.as_deref()),
    };
    let (kind, name) = match (Kind::from_str(word, true), name) {
        (Ok(kind), None) => (kind, None),
        (Err(_), None) if is_fleet(word) => return fleets(context, query).await,
        (Err(_), None) => match own_kind(context, word).await {
            Err(unknown) if unknown.exit == Exit::BadInput && context.client.get_desired_lrp(word).await.is_ok() => {
                Target::new(context, Kind::PROCESSES, word).await.map(|it| (it.kind, Some(it.name)))?
            }
            own => (Kind::Objects, Some(own?)),
        },
        // Members are listed by the name of their group.
        (Ok(kind @ Kind::Described(ResourceKind::Member)), name) => (kind, name.map(str::to_owned)),
        (_, Some(name)) => Target::of_kind(context, word, name).await.map(|it| (it.kind, Some(it.name)))?,
    };
    query.namespace = kind.has_namespaces().then(|| context.namespace.get().map(str::to_owned)).flatten();
    let listed = list(context, kind, name.clone(), query).await;
    suggest::after(context, kind, name.as_deref().unwrap_or_default(), listed).await
}

/// The processes that are fleets. As data, Agones's Fleets stand for their processes.
async fn fleets(context: &Context, query: Query) -> Outcome {
    let (client, namespace) = (&context.client, context.namespace.get());
    let mut listing = client.get_all_desired_lrps(&query).await?;
    let is_wanted = |template: &ServerTemplate| namespace.is_none_or(|namespace| template.namespace == namespace);
    listing.items.retain(|lrp| lrp.game_server.as_ref().is_some_and(|template| is_wanted(template)));
    let (mut actual, mut documents) = (Vec::new(), Vec::new());
    for lrp in &listing.items {
        match &lrp.owned_by {
            _ if context.format == Format::Table => {
                actual.extend(client.get_all_actual_lrps(&Query::all().process_guid(&lrp.process_guid)).await?.items)
            }
            Some(owner) if AgonesKind::of(&owner.key).is_some() => {
                documents.push(client.get_object(&owner.key).await?.document)
            }
            _ => documents.push(json!(lrp.clone().into_manifest())),
        }
    }
    let table = tables::fleets(&listing.items, &counts(client, &listing.items, &actual).await?);
    show(context, &Listing::new(listing.revision, documents, listing.unreadable, None), |_| table)
}

async fn list(context: &Context, kind: Kind, name: Option<String>, mut query: Query) -> Outcome {
    let client = &context.client;
    name.iter().for_each(|name| narrow(&mut query, kind, name));
    match kind {
        Kind::Described(kind) => {
            use trimtab::*;
            with_type!(kind, T => described::<T>(context, &query, name).await)
        }
        Kind::Interpreters => {
            let wanted = name.map(|name| format!("the interpreter {name}"));
            show_named(context, client.list_interpreters(&query).await?, wanted, Clone::clone, tables::interpreters)
        }
        Kind::Objects => match name {
            Some(name) if name.contains('/') => {
                let object = objects::find(context, &name).await?;
                context.format.show(&object, |one| tables::objects(slice::from_ref(one)))
            }
            kind => show(context, &objects::of_kind(context, kind.as_deref(), query).await?, tables::objects),
        },
        Kind::Routers => {
            let wanted = name.map(|name| format!("the router {name}"));
            show_named(context, client.list_routers(&query).await?, wanted, Clone::clone, tables::routers)
        }
        Kind::Units => show(context, &client.list_units(&query).await?, tables::units),
        Kind::ActualLrps => {
            let actual = client.get_all_actual_lrps(&query).await?;
            let is_table = context.format == Format::Table;
            let desired = if is_table { processes_of(client, &actual.items, query.domain).await? } else { Vec::new() };
            show(context, &actual, |actual| tables::actual(actual, &desired))
        }
        Kind::InstanceEnds => show(context, &client.list_instance_ends(&query).await?, tables::ends),
        Kind::Homes => show(context, &client.list_homes(&query).await?, tables::homes),
        Kind::StopRequests => show(context, &client.get_all_stop_lrp_instances(&query).await?, tables::stops),
        Kind::Cells => {
            let wanted = name.map(|name| format!("the cell {name}"));
            show_named(context, client.list_cells(&query).await?, wanted, Clone::clone, tables::cells)
        }
        Kind::Allocations => match query.namespace.as_ref().zip(query.name.as_ref()) {
            Some((namespace, key)) => context
                .format
                .show(&client.get_allocation(namespace, key).await?, |one| tables::allocations(slice::from_ref(one))),
            None => show(context, &client.list_allocations(&query).await?, tables::allocations),
        },
        Kind::PortHoldings => show(context, &client.list_port_holdings(&query).await?, tables::holdings),
    }
}

/// It may also give others of the domain.
async fn processes_of(
    client: &Client,
    actual: &[ActualLrp],
    domain: Option<String>,
) -> trimtab::Result<Vec<DesiredLrp>> {
    let guids = BTreeSet::from_iter(actual.iter().map(|record| record.process_guid.clone()));
    let wanted = if guids.len() <= LOOKUPS_MAX { Vec::from_iter(guids.into_iter().map(Some)) } else { vec![None] };
    let mut processes = Vec::new();
    for guid in wanted {
        let mut query = Query::all();
        (query.process_guid, query.domain) = (guid, domain.clone());
        processes.extend(client.get_all_desired_lrps(&query).await?.items);
    }
    Ok(processes)
}

async fn described<T: Described + Tabular>(context: &Context, query: &Query, name: Option<String>) -> Outcome {
    let listing: Listing<T> = context.client.list_records(query).await?;
    let is_table = context.format == Format::Table;
    let table = if is_table { T::table(&listing.items, &context.client, query).await? } else { String::new() };
    let full_name =
        query.namespace.as_ref().zip(query.name.as_ref()).map(|(namespace, name)| format!("{namespace}/{name}"));
    let wanted = full_name.or(name).and_then(|name| match T::KIND {
        ResourceKind::Member => None,
        ResourceKind::DesiredLrp => Some(format!("the process {name}")),
        ResourceKind::Domain => Some(format!("a domain {name} that is marked as complete")),
        _ => Some(format!("the {} {name}", T::IS.noun)),
    });
    show_named(context, listing, wanted, |record| record.clone().into_manifest(), |_| table)
}

fn show<T: Serialize, S: ToString>(context: &Context, listing: &Listing<T>, table: impl FnOnce(&[T]) -> S) -> Outcome {
    for value in &listing.unreadable {
        complain("warning", Error::corrupt(&value.key, &value.cause).detail());
    }
    context.format.show(listing, |listing| table(&listing.items))
}

/// Records print in the form that `apply` takes. One asked for by name must exist, and prints alone.
fn show_named<T: Serialize, U: Serialize, S: ToString>(
    context: &Context,
    listing: Listing<T>,
    wanted: Option<String>,
    as_manifest: impl Fn(&T) -> U,
    table: impl FnOnce(&[T]) -> S,
) -> Outcome {
    match (wanted, listing.items.first(), listing.unreadable.first()) {
        (None, ..) => {
            let items = listing.items.iter().map(&as_manifest).collect();
            show(context, &Listing::new(listing.revision, items, listing.unreadable.clone(), None), |_| {
                table(&listing.items)
            })
        }
        (_, Some(record), _) => context.format.show(&as_manifest(record), |_| table(&listing.items)),
        (_, None, Some(value)) => Err(Error::corrupt(&value.key, &value.cause).into()),
        (Some(wanted), None, None) => Err(Error::not_found(wanted).into()),
    }
}
