//! No planned change stops an instance that routers may still use, takes working capacity away, or ends a match.
//!
//! A stop is planned unless the instance's cell announced it, or the test forced it.

use std::collections::{BTreeSet, HashMap};

use trimtab::{ActualLrp, ActualState, Availability, Change, DesiredLrp, GameServer, NamedRouter, Portion, Route};
use trimtab_engine::backend::KeyChange;
use trimtab_schemas::stored::{Collection, Key, Slot};

use super::Verdict;
use crate::replay::{Replay, State, Step};

pub const PROMISE: &str = "no planned change fails a request or ends a match";

pub fn graceful(replay: &Replay) -> Verdict {
    judge_steps(&replay.steps, &BTreeSet::new())
}

/// `forced` names the instances that the test asked to be stopped at once.
pub fn judge_steps(steps: &[Step], forced: &BTreeSet<String>) -> Verdict {
    let mut unrouted_at = HashMap::new();
    for step in steps {
        for change in step.changes() {
            let Change::ActualChanged { before, after, .. } = change else { continue };
            if before.instance_guid.is_none() && after.instance_guid.is_some() {
                starts_a_good_version(step, after).map_err(|cause| at(step, after, cause))?;
            }
            if after.ending.is_some() || after.instance_guid.as_ref().is_none_or(|name| forced.contains(name)) {
                continue;
            }
            if !before.stopping && after.stopping {
                unrouted_at.insert(after.tag.epoch, step);
                spares_a_match(step, before)
                    .and(leaves_in_good_order(step, before, after))
                    .map_err(|cause| at(step, after, cause))?;
            }
            if let Some(unrouted) = unrouted_at.get(&after.tag.epoch).filter(|_| before.unrouting.is_some()) {
                routers_have_let_go(step, unrouted, after).map_err(|cause| at(step, after, cause))?;
            }
        }
    }
    Ok(())
}

fn at(step: &Step, record: &ActualLrp, cause: String) -> String {
    format!("at revision {}, {} {cause}", step.revision, record.instance_guid.as_deref().unwrap_or_default())
}

fn process_of<'s>(state: &'s State, record: &ActualLrp) -> Option<&'s DesiredLrp> {
    state.get(&Key::Desired(record.process_guid.as_str().into()))
}

fn starts_a_good_version(step: &Step, record: &ActualLrp) -> Verdict {
    let unproved = process_of(&step.before, record).and_then(DesiredLrp::updating).filter(|status| !status.is_proved());
    let good = unproved.and_then(|status| status.good_version).filter(|_| !record.trial);
    require!(good.is_none() || good == record.version, "replaced a loss with a version that had not proved itself");
    Ok(())
}

fn spares_a_match(step: &Step, record: &ActualLrp) -> Verdict {
    let key = record.server_namespace.as_ref().zip(record.instance_guid.as_ref());
    let Some(key) = key.map(|(namespace, name)| Collection::Server.named(namespace, name)) else { return Ok(()) };
    let is_taken = |server: &GameServer| server.status.availability != Availability::Idle;
    let is_in_use = step.before.get::<GameServer>(&key).is_some_and(|it| is_taken(it) && !it.is_being_deleted());
    // A release, and the stop that it allows, may land at one revision.
    let is_released = step.after.get::<GameServer>(&key).is_some_and(|it| !is_taken(it));
    require!(!is_in_use || is_released, "was stopped in a match");
    Ok(())
}

/// This holds for a plain process that allows no unavailability, and whose instances nobody stops by hand.
fn leaves_in_good_order(step: &Step, before: &ActualLrp, after: &ActualLrp) -> Verdict {
    let is_strict =
        |lrp: &&DesiredLrp| lrp.game_server.is_none() && lrp.policy().max_unavailable == Some(Portion::Count(0));
    let Some(lrp) = process_of(&step.before, before).filter(is_strict).filter(|_| before.is_serving()) else {
        return Ok(());
    };
    let slot = step.after.get::<Slot>(&Key::Slot(before.process_guid.as_str().into(), before.index));
    let others = || slot.into_iter().flat_map(|slot| &slot.records);
    // A cell that asks to evacuate an instance once more is told to give up on a replacement that keeps crashing.
    let has_given_up = !before.is_superseded() && others().any(|other| other.state == ActualState::Crashed);
    let is_replaced = others().any(|other| other.is_serving());
    require!(
        is_replaced || has_given_up || !lrp.wants(before.index),
        "was stopped, and its index had no other instance"
    );
    let is_routed =
        step.before.all::<Route>(Collection::Route).any(|route| route.processes().any(|it| it == lrp.process_guid));
    require!(!is_routed || has_given_up || after.unrouting.is_some(), "was stopped without leaving its routes first");
    Ok(())
}

fn routers_have_let_go(step: &Step, unrouted: &Step, record: &ActualLrp) -> Verdict {
    let is_over = record.unrouting.as_ref().is_none_or(|unrouting| unrouting.until.is_some());
    for known in unrouted.before.all::<NamedRouter>(Collection::Router).filter(|_| is_over) {
        let router = step.before.get::<NamedRouter>(&Key::Router(known.name.as_str().into()));
        require!(
            router.is_none_or(|it| it.revision >= unrouted.revision),
            "was stopped before {} had let go of it",
            known.name
        );
    }
    Ok(())
}

/// Ways to spoil a history's writes: the evidence that each must leave, the keys, and the text to replace in their values.
pub const SPOILERS: [[&str; 4]; 5] = [
    ["without leaving its routes", "actual/", r#""unrouting""#, r#""was""#],
    ["had let go of it", "router/", r#""revision":"#, r#""revision":0,"was":"#],
    ["had no other instance", "desired/", r#""instances":"#, r#""instances":99,"was":"#],
    ["had not proved itself", "actual/", r#""trial":true"#, r#""trial":false"#],
    ["in a match", "game-server/", r#""availability":"Idle""#, r#""availability":"Reserved""#],
];

pub fn spoil(changes: &mut [KeyChange], [_, prefix, old, new]: [&str; 4]) {
    let changes = changes.iter_mut().filter(|change| change.key.starts_with(prefix.as_bytes()));
    for value in changes.filter_map(|change| change.after.as_mut()) {
        value.bytes = String::from_utf8_lossy(&value.bytes).replace(old, new).into_bytes();
    }
}
