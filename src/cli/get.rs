//! `trimtab get`.

use std::collections::HashMap;
use std::slice;

use serde::Serialize;
use trimtab::{ActualState, DesiredLrp, Error, GameServer, Listing, Query, Rollout, Route, UnitKey};

use super::arguments::{Format, Get, Kind, namespaced};
use super::failure::Outcome;
use super::manifest::Record;
use super::output::complain;
use super::{Context, objects, tables};

pub(super) async fn run(context: &Context, Get { kind, name, filters, state, selector, availability }: Get) -> Outcome {
    let client = &context.client;
    let mut query = Query::all();
    (query.domain, query.cell_id, query.state) = (filters.domain, filters.cell, state);
    (query.namespace, query.labels, query.availability) = (filters.namespace, selector, availability);
    match kind {
        Kind::GameServers
        | Kind::Allocations
        | Kind::Groups
        | Kind::Members
        | Kind::Units
        | Kind::Routes
        | Kind::Rollouts => {
            if let Some(name) = &name {
                let name =
                    name.parse::<UnitKey>().map_or(name.clone(), |key| format!("{}/{}", key.namespace(), key.name()));
                let in_flag =
                    query.namespace.as_deref().filter(|_| !name.contains('/')).map(|namespace| (namespace, &*name));
                let (namespace, name) = in_flag.unwrap_or_else(|| namespaced(&name));
                (query.namespace, query.name) = (Some(namespace.to_owned()), Some(name.to_owned()));
            }
        }
        Kind::PortRanges | Kind::Interpreters => query.name.clone_from(&name),
        Kind::Objects => {}
        Kind::Cells | Kind::PortHoldings => query.cell_id = name.clone().or(query.cell_id),
        Kind::Domains => query.domain = name.clone().or(query.domain),
        _ => query.process_guid.clone_from(&name),
    }
    let namespaced_name =
        query.namespace.as_ref().zip(query.name.as_ref()).map(|(namespace, name)| format!("{namespace}/{name}"));
    match kind {
        Kind::Groups => {
            let (wanted, as_manifest) = (namespaced_name.map(|name| format!("the group {name}")), |group: &_| {
                Record::Group(Clone::clone(group))
            });
            show_named(context, client.list_groups(&query).await?, wanted, as_manifest, tables::groups)
        }
        Kind::Members => show_named(
            context,
            client.list_members(&query).await?,
            None,
            |member| Record::Member(member.clone()),
            tables::members,
        ),
        Kind::Interpreters => {
            let wanted = name.map(|name| format!("the interpreter {name}"));
            show_named(context, client.list_interpreters(&query).await?, wanted, Clone::clone, tables::interpreters)
        }
        Kind::Objects => match name {
            Some(name) if name.contains('/') => {
                let object = objects::find(context, &name, query.namespace.as_deref()).await?;
                context.format.show(&object, |one| tables::objects(slice::from_ref(one)))
            }
            kind => show(context, &objects::of_kind(context, kind.as_deref(), query).await?, tables::objects),
        },
        Kind::Routes => {
            let wanted = namespaced_name.map(|name| format!("the route {name}"));
            let as_manifest = |route: &Route| Record::Route(Box::new(route.clone()));
            show_named(context, client.list_routes(&query).await?, wanted, as_manifest, tables::routes)
        }
        Kind::Rollouts => {
            let wanted = namespaced_name.map(|name| format!("the rollout {name}"));
            let as_manifest = |rollout: &Rollout| Record::Rollout(Box::new(rollout.clone()));
            show_named(context, client.list_rollouts(&query).await?, wanted, as_manifest, tables::rollouts)
        }
        Kind::Units => show(context, &client.list_units(&query).await?, tables::units),
        Kind::DesiredLrps => {
            let listing = client.get_all_desired_lrps(&query).await?;
            let running = running_counts(context, &query).await?;
            let running = |lrp: &DesiredLrp| running.get(&lrp.process_guid).copied().unwrap_or(0);
            let as_manifest = |lrp: &DesiredLrp| Record::DesiredLrp(Box::new(lrp.clone()));
            show_named(context, listing, name.map(|name| format!("the desired LRP {name}")), as_manifest, |lrps| {
                tables::desired(lrps, running)
            })
        }
        Kind::ActualLrps => show(context, &client.get_all_actual_lrps(&query).await?, tables::actual),
        Kind::InstanceEnds => show(context, &client.list_instance_ends(&query).await?, tables::ends),
        Kind::StopRequests => show(context, &client.get_all_stop_lrp_instances(&query).await?, tables::stops),
        Kind::Cells => {
            let wanted = name.map(|name| format!("the cell {name}"));
            show_named(context, client.list_cells(&query).await?, wanted, Clone::clone, tables::cells)
        }
        Kind::GameServers => {
            let wanted = namespaced_name.map(|name| format!("the game server {name}"));
            let as_manifest = |server: &GameServer| Record::GameServer(Box::new(server.clone()));
            show_named(context, client.list_game_servers(&query).await?, wanted, as_manifest, tables::servers)
        }
        Kind::Allocations => match query.namespace.as_ref().zip(query.name.as_ref()) {
            Some((namespace, key)) => context
                .format
                .show(&client.get_allocation(namespace, key).await?, |one| tables::allocations(slice::from_ref(one))),
            None => show(context, &client.list_allocations(&query).await?, tables::allocations),
        },
        Kind::PortRanges => {
            let (wanted, as_manifest) =
                (name.map(|name| format!("the port range {name}")), |range: &_| Record::PortRange(Clone::clone(range)));
            show_named(context, client.list_port_ranges(&query).await?, wanted, as_manifest, tables::ranges)
        }
        Kind::PortHoldings => show(context, &client.list_port_holdings(&query).await?, tables::holdings),
        Kind::Domains => {
            let (wanted, as_manifest) =
                (name.map(|name| format!("a fresh domain {name}")), |domain: &_| Record::Domain(Clone::clone(domain)));
            show_named(context, client.list_domains(&query).await?, wanted, as_manifest, tables::domains)
        }
    }
}

/// How many copies of each process run and are not stopping. Only tables show that.
async fn running_counts(context: &Context, query: &Query) -> Outcome<HashMap<String, usize>> {
    let mut counts = HashMap::new();
    if context.format == Format::Table {
        let running = context.client.get_all_actual_lrps(&query.clone().state(ActualState::Running)).await?;
        for lrp in running.items.into_iter().filter(|lrp| !lrp.stopping) {
            *counts.entry(lrp.process_guid).or_default() += 1;
        }
    }
    Ok(counts)
}

fn show<T: Serialize>(context: &Context, listing: &Listing<T>, table: impl FnOnce(&[T]) -> String) -> Outcome {
    for value in &listing.unreadable {
        complain("warning", Error::corrupt(&value.key, &value.cause).detail());
    }
    context.format.show(listing, |listing| table(&listing.items))
}

/// Records print in the form that `apply` takes. One asked for by name must exist, and prints alone.
fn show_named<T: Serialize, U: Serialize>(
    context: &Context,
    listing: Listing<T>,
    wanted: Option<String>,
    as_manifest: impl Fn(&T) -> U,
    table: impl FnOnce(&[T]) -> String,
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
