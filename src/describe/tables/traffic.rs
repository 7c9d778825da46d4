//! Routes and rollouts.

use trimtab_schemas::Exposure;

use crate::{NamedRouter, Rollout, Route, RouteBackend};

use crate::describe::layout::{Table, age, dash_if_empty, joined, or_dash, titled};

pub fn backends(route: &Route) -> String {
    let one = |RouteBackend { name, weight, .. }: &RouteBackend| match route.hashes.get(name) {
        Some(process) => format!("{name} ({process}) {weight}"),
        None => format!("{name} {weight}"),
    };
    joined(route.backends().map(one))
}

/// What Traefik is told to do with a route.
pub fn served_over(route: &Route) -> &'static str {
    match route.exposure() {
        None => "not published",
        Some(Exposure::Plain) => "HTTP",
        Some(Exposure::Both) => "HTTP and HTTPS",
        Some(Exposure::HttpsOnly) => "HTTPS only",
        Some(Exposure::Redirect) => "HTTPS, to which HTTP is redirected",
    }
}

pub fn routes(routes: &[Route]) -> Table {
    let row = |route: &Route| {
        [
            route.to_string(),
            format!("{}{}", route.host, route.base_path()),
            backends(route),
            dash_if_empty(joined(route.rules.iter().map(|rule| rule.name()))),
            or_dash(route.owner.as_ref()),
            served_over(route).to_owned(),
        ]
    };
    titled(["ROUTE", "ADDRESS", "BACKENDS", "RULES", "ROLLOUT", "SERVED"], routes.iter().map(row))
}

pub fn rollouts(rollouts: &[Rollout]) -> Table {
    let row = |rollout: &Rollout| {
        let status = &rollout.status;
        [
            rollout.to_string(),
            status.phase.to_string(),
            or_dash((!rollout.is_manual()).then(|| format!("{}/{}", status.step, rollout.steps.len()))),
            format!("{}/{}", status.split.weight, rollout.max_weight),
            or_dash(status.waiting.as_ref().or(status.abort_reason.as_ref())),
        ]
    };
    titled(["ROLLOUT", "PHASE", "DONE", "WEIGHT", "NOTE"], rollouts.iter().map(row))
}

pub fn routers(routers: &[NamedRouter]) -> Table {
    let row = |router: &NamedRouter| {
        let state = router.blind_since.map_or("following".to_owned(), |since| format!("blind for {}", age(since)));
        [router.name.clone(), state, format!("{} ago", age(router.fetched_at)), router.revision.to_string()]
    };
    titled(["ROUTER", "STATE", "LAST_CHANGE", "REVISION"], routers.iter().map(row))
}
