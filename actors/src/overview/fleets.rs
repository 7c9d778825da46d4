//! A card for each set of game servers that share a namespace and a `fleet` label.

use std::collections::BTreeMap;

use trimtab_engine::Snapshot;
use trimtab_schemas::{Availability, GameServer, ServerState};

use super::{Card, SQUARES_MAX, Search, Section, phrase, section, squares};

/// Its namespace and its label, and its servers.
type Fleet<'s> = ((&'s str, &'s str), Vec<&'s GameServer>);

const IDLE: &str = "idle";

fn state(server: &GameServer) -> &'static str {
    match (server.status.state, server.status.availability) {
        (None, _) => "waiting",
        (Some(ServerState::Running), Availability::Allocated) => "allocated",
        (Some(ServerState::Running), Availability::Reserved) => "reserved",
        (Some(ServerState::Running), _) if server.deletion_time.is_some() || server.is_out_of_service() => "draining",
        (Some(ServerState::Running), _) if server.is_ready() => IDLE,
        (Some(ServerState::Running), _) => "unready",
        (Some(ServerState::Starting), _) => "starting",
        (Some(ServerState::Exited), _) => "exited",
        (Some(ServerState::Failed), _) => "failed",
        _ => "unknown",
    }
}

pub(super) fn cards(snapshot: &Snapshot, search: &Search) -> Section<Card> {
    let mut fleets: BTreeMap<_, Vec<&GameServer>> = BTreeMap::new();
    for server in snapshot.all::<GameServer>() {
        let label = server.labels.get("fleet").map_or("", String::as_str);
        fleets.entry((server.namespace.as_str(), label)).or_default().push(server);
    }
    let matches = |((namespace, label), servers): &Fleet<'_>| {
        search.is_in(&format!("{namespace}/{label}")) || servers.iter().any(|server| search.is_in(&server.name))
    };
    let is_full = |(_, servers): &Fleet<'_>| servers.iter().all(|server| state(server) != IDLE);
    let mut left = SQUARES_MAX;
    section(fleets, matches, is_full, |((namespace, label), servers)| {
        let mut tally = BTreeMap::new();
        servers.iter().for_each(|server| *tally.entry(state(server)).or_default() += 1);
        let square = |it: &&GameServer| {
            (state(it), phrase([&*it.name, state(it)].into_iter().chain(it.status.cell_id.as_deref())))
        };
        Card {
            name: format!("{namespace}/{label}"),
            process: servers.iter().find_map(|server| Some(server.status.instance.as_ref()?.process_guid.clone())),
            figure: format!("{} free", tally.get(IDLE).unwrap_or(&0)),
            squares: squares(&mut left, servers.len(), servers.iter().map(square)),
            tally,
            about: String::new(),
            trouble: servers.iter().find_map(|server| Some(phrase([server.status.waiting.as_deref()?]))),
        }
    })
}
