//! A route, the instances that its requests reach, and why any would fail.

use serde::Serialize;
use trimtab::describe::layout::{Description, dash_if_empty, facts, joined, titled};
use trimtab::{ActualLrp, Query, Route, json};
use trimtab_schemas::Manifest;

use crate::cli::Context;
use crate::cli::failure::Outcome;

#[derive(Serialize)]
struct Described {
    route: Route,
    backends: Vec<Backend>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Backend {
    service: String,
    process_guid: String,
    weight: i32,
    /// The `host:port` of each instance that takes requests.
    endpoints: Vec<String>,
}

fn endpoint(route: &Route, instance: &ActualLrp) -> Option<String> {
    let (host, port) = route.endpoint_of(instance).filter(|_| instance.is_serving())?;
    Some(format!("{host}:{port}"))
}

pub(super) async fn run(context: &Context, namespace: &str, name: &str) -> Outcome {
    let client = &context.client;
    let (route, mut backends) = (client.get_route(namespace, name).await?, Vec::new());
    for backend in route.backends() {
        let process_guid = route.process_of(&backend.name).to_owned();
        // A service's name may be one that no process can have.
        let instances = client.get_all_actual_lrps(&Query::all().process_guid(&process_guid)).await;
        let endpoints =
            instances.iter().flat_map(|listing| &listing.items).filter_map(|it| endpoint(&route, it)).collect();
        backends.push(Backend { service: backend.name.clone(), process_guid, weight: backend.weight, endpoints });
    }
    let mut notes = Vec::from_iter(route.doubts().iter().map(ToString::to_string));
    // The store's own objections come with a dry run, which an older daemon or a cell's token lacks.
    let previews = client.dry_run(&[&Manifest::Route(Box::new(route.clone()))]).await.unwrap_or_default();
    notes.extend(previews.into_iter().flat_map(|preview| preview.warnings));
    if route.exposure().is_some() && backends.iter().all(|backend| backend.weight == 0 || backend.endpoints.is_empty())
    {
        notes.push("no instance takes its requests, so they get 503".to_owned());
    }
    notes.extend(trimtab::describe::process::blindness(client).await);
    context.format.show(&Described { route, backends, notes }, description)
}

fn description(Described { route, backends, notes }: &Described) -> Description {
    let summary = facts([
        ("Route", route.to_string()),
        ("Address", format!("{}{}", route.host, route.base_path())),
        ("Port", joined(route.target_port())),
        ("Served", trimtab::describe::tables::served_over(route).to_owned()),
        ("TLS", joined(route.tls.as_ref().map(|tls| json!(tls)))),
        ("Rollout", joined(&route.owner)),
        ("Rules", joined(route.rules.iter().map(|rule| rule.name()))),
    ]);
    let row = |it: &Backend| {
        [it.service.clone(), it.process_guid.clone(), it.weight.to_string(), dash_if_empty(joined(&it.endpoints))]
    };
    Description::new([summary, titled(["SERVICE", "PROCESS", "WEIGHT", "ENDPOINTS"], backends.iter().map(row))], notes)
}
