//! Why no server fits a request: how many each condition ruled out.

use std::collections::{BTreeMap, BTreeSet};

use trimtab_engine::Snapshot;
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{AllocationRequest, DesiredLrp, GameServer, Misfit, ServerSelector};

use super::allocation::selectors;
use super::choice::misfit;

const FLEETS_NAMED_MAX: usize = 3;
const CONDITIONS_NAMED_MAX: usize = 12;

pub(crate) fn in_namespace<'s>(snapshot: &'s Snapshot, namespace: &str) -> impl Iterator<Item = &'s GameServer> {
    let is_its = move |key: &Key| matches!(key, Key::Server(theirs, _) if **theirs == *namespace);
    let entries = snapshot.from(Collection::Server.first_key(namespace)).take_while(move |(key, _)| is_its(key));
    entries.filter_map(|(_, entry)| Some(&**entry.record_as::<GameServer>()?))
}

/// Why a fleet whose servers are in use will not get more.
fn cap_of(snapshot: &Snapshot, guid: &str) -> Option<String> {
    let fleet = snapshot.get::<DesiredLrp>(&Key::Desired(guid.into())).ok()??;
    let is_at_cap = fleet.autoscale_status.as_ref().is_some_and(|status| status.at_cap);
    match fleet.is_autoscaled() {
        true if is_at_cap || fleet.instances >= fleet.most_instances() => {
            Some(format!("the fleet {guid} is at its cap of {}", fleet.instances))
        }
        true => None,
        false => Some(format!("the fleet {guid} has a fixed count of {}", fleet.instances)),
    }
}

pub(in crate::game_server) fn headline(namespace: &str) -> String {
    format!("no game server in {namespace} fits the request")
}

/// The words, and how many servers it took a look at. Each counts under the first condition that it fails.
pub(in crate::game_server) fn explain(snapshot: &Snapshot, request: &AllocationRequest) -> (String, usize) {
    let servers = Vec::from_iter(in_namespace(snapshot, &request.namespace));
    let (selectors, mut fleets_in_use) = (selectors(request), BTreeSet::new());
    let of_selector = |(position, selector): (usize, &ServerSelector)| {
        let mut counts: BTreeMap<Misfit<'_>, usize> = BTreeMap::new();
        for server in &servers {
            let Some(misfit) = misfit(snapshot, request, selector, server) else { continue };
            *counts.entry(misfit).or_default() += 1;
            let is_in_use = matches!(misfit, Misfit::Is(_)) && !server.status.request_keys.is_empty();
            fleets_in_use.extend(server.status.instance.as_ref().filter(|_| is_in_use).map(|it| &it.process_guid));
        }
        let parts = counts.iter().take(CONDITIONS_NAMED_MAX).map(|(misfit, count)| format!("{count} {misfit}"));
        let parts = Vec::from_iter(parts).join(", ");
        if selectors.len() > 1 { format!("for selectors[{position}], {parts}") } else { parts }
    };
    let mut causes = Vec::from_iter(selectors.iter().enumerate().map(of_selector));
    causes.extend(fleets_in_use.into_iter().filter_map(|guid| cap_of(snapshot, guid)).take(FLEETS_NAMED_MAX));
    let causes = match servers.len() {
        0 => "the namespace has none".to_owned(),
        count => format!("of {count}, {}", causes.join("; ")),
    };
    (format!("{}: {causes}", headline(&request.namespace)), servers.len())
}
