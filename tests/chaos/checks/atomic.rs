//! What one command writes to several keys is there whole at every revision.

use std::collections::{BTreeMap, BTreeSet};

use trimtab::{Allocation, Change, GameServer, Rollout, Route};
use trimtab_schemas::stored::{Collection, Slot};

use super::Verdict;
use crate::history::Op;
use crate::replay::{Replay, State, Step};
use crate::work::gang_size;

pub fn atomic(replay: &Replay) -> Verdict {
    for step in &replay.steps {
        let mut verdict = gangs_bind_whole(step);
        if step.touches(&[Collection::Server, Collection::Allocation, Collection::Slot]) {
            verdict = verdict.and(allocations_match_servers(&step.after)).and(claims_come_whole(&step.after));
        }
        if step.touches(&[Collection::Route, Collection::Rollout]) {
            verdict = verdict.and(routes_move_together(&step.after));
        }
        verdict.map_err(|cause| format!("at revision {} {cause}", step.revision))?;
    }
    let is_partial = |op: &Op| matches!(op, Op::Count { bound, size } if *bound > 0 && bound != size);
    let partial = replay.history.calls.iter().find(|call| is_partial(&call.op));
    require!(partial.is_none(), "a reader saw part of a gang: {partial:?}");
    Ok(())
}

fn gangs_bind_whole(step: &Step) -> Verdict {
    let mut bound: BTreeMap<&str, usize> = BTreeMap::new();
    for change in step.changes() {
        if let Change::MemberCreated { after, .. } = change {
            *bound.entry(&after.group).or_default() += 1;
        }
    }
    let partial = bound.into_iter().find(|(gang, count)| gang_size(gang).is_some_and(|size| size != *count));
    require!(partial.is_none(), "part of a gang was bound: {partial:?}");
    Ok(())
}

fn allocations_match_servers(state: &State) -> Verdict {
    let recorded = BTreeSet::from_iter(
        state.all::<Allocation>(Collection::Allocation).map(|held| (&held.name, &held.request_key)),
    );
    let servers = state.all::<GameServer>(Collection::Server);
    let marked = BTreeSet::from_iter(
        servers.flat_map(|server| server.status.request_keys.iter().map(|key| (&server.name, key))),
    );
    require!(recorded == marked, "the allocations are {recorded:?}, but the servers say {marked:?}");
    Ok(())
}

/// Every process that has memory here has a port too, and a fleet's copy has its server.
fn claims_come_whole(state: &State) -> Verdict {
    for copy in state.all::<Slot>(Collection::Slot).flat_map(|slot| &slot.records).filter(|copy| copy.placed) {
        require!(copy.memory_mb == 0 || !copy.assigned_ports.is_empty(), "this has no port: {copy:?}");
        let server = copy.server_namespace.as_ref().zip(copy.instance_guid.as_ref());
        let key = server.map(|(namespace, name)| Collection::Server.named(namespace, name));
        require!(key.is_none_or(|key| state.record(&key).is_some()), "this has no game server: {copy:?}");
    }
    Ok(())
}

fn routes_move_together(state: &State) -> Verdict {
    for rollout in state.all::<Rollout>(Collection::Rollout) {
        let routes = rollout.store_routes();
        let weights = routes.iter().filter_map(|route| state.get::<Route>(&route.key())).map(|route| {
            route.backends().find(|backend| backend.name == rollout.canary_service).map_or(0, |backend| backend.weight)
        });
        let weights = BTreeSet::from_iter(weights.chain([rollout.status.split.weight]));
        require!(weights.len() == 1, "the rollout {} and its routes have the weights {weights:?}", rollout.name);
    }
    Ok(())
}
