//! What one command writes to several keys is there whole at every revision.

use std::collections::{BTreeMap, BTreeSet};

use trimtab::{Allocation, Change, DesiredLrp, GameServer, Object, Owner, PortHolding, Rollout, Route};
use trimtab_schemas::stored::{Collection, Slot};

use super::Verdict;
use crate::history::Op;
use crate::replay::{Replay, State, Step};
use crate::work::{Order, gang_size};

pub fn atomic(replay: &Replay) -> Verdict {
    for step in &replay.steps {
        let mut verdict = gangs_bind_whole(step);
        if step.touches(&[Collection::Server, Collection::Allocation, Collection::Slot]) {
            verdict = verdict.and(allocations_match_servers(&step.after)).and(claims_come_whole(&step.after));
        }
        if step.touches(&[Collection::Route, Collection::Rollout]) {
            verdict = verdict.and(routes_move_together(&step.after));
        }
        if step.touches(&[Collection::Object, Collection::Desired, Collection::Holding]) {
            verdict = verdict.and(orders_come_whole(&step.after)).and(nothing_precedes_its_order(step));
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

/// A user's transaction gives each order its process and its ports.
fn orders_come_whole(state: &State) -> Verdict {
    for object in state.all::<Object>(Collection::Object) {
        let (Some(Order { token, .. }), owner) = (Order::of(object), Some(Box::new(Owner::from(object)))) else {
            continue;
        };
        let has_process =
            state.all::<DesiredLrp>(Collection::Desired).any(|lrp| lrp.annotation == token && lrp.owned_by == owner);
        let has_ports =
            state.all::<PortHolding>(Collection::Holding).any(|held| held.ref_id == token && held.owned_by == owner);
        require!(has_process && has_ports, "the order {token} lacks its process or its ports");
    }
    Ok(())
}

/// What an order owns appears only together with it.
fn nothing_precedes_its_order(step: &Step) -> Verdict {
    for owner in step
        .keys
        .iter()
        .filter(|key| step.before.record(key).is_none())
        .filter_map(|key| step.after.record(key)?.owned_by())
    {
        require!(
            step.after.get::<Object>(&owner.key.stored()).map(Owner::from).as_ref() == Some(owner),
            "{owner:?} owns a record, and is not stored"
        );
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
