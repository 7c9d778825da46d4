//! After the faults, what runs is what is wanted, nothing is left half done, and a pass writes nothing.

use std::collections::BTreeMap;

use trimtab::{
    ActualState, DesiredLrp, GameServer, Interpreter, Object, Operation, Owner, Presence, Rollout, RolloutPhase,
};
use trimtab_schemas::stored::{Collection, Key, MemberRecord, Slot, UnitRecord};

use super::Verdict;
use crate::replay::{Replay, State};
use crate::work::Order;

pub fn convergent(replay: &Replay) -> Verdict {
    let Some(rest) = &replay.history.rest else { return Ok(()) };
    unsettled(replay.at(rest.start))?;
    let mut at_rest = replay.steps.iter().filter(|step| rest.start < step.revision && step.revision <= rest.end);
    let written = at_rest.find(|step| step.author.is_some()).map(|step| &step.keys);
    require!(written.is_none(), "at rest, a pass wrote {written:?}");
    Ok(())
}

/// Says what has not settled yet, if anything.
pub fn unsettled(state: &State) -> Verdict {
    let mut running: BTreeMap<&str, u32> = BTreeMap::new();
    for copy in state.all::<Slot>(Collection::Slot).flat_map(|slot| &slot.records) {
        let is_plain = copy.presence == Presence::Ordinary && !copy.stopping && !copy.draining && !copy.trial;
        require!(copy.state == ActualState::Running && is_plain, "this has not settled: {copy:?}");
        let wanted = state.get::<DesiredLrp>(&Key::Desired(copy.process_guid.as_str().into()));
        require!(wanted.is_some_and(|lrp| !(lrp.rolls() && lrp.outdates(copy))), "this is not wanted: {copy:?}");
        *running.entry(&copy.process_guid).or_default() += 1;
    }
    for lrp in state.all::<DesiredLrp>(Collection::Desired) {
        let (guid, count) = (&lrp.process_guid, running.get(lrp.process_guid.as_str()).copied().unwrap_or(0));
        require!(count == lrp.instances, "{guid} runs {count} of {} instances", lrp.instances);
        require!(lrp.updating().is_none(), "the update of {guid} has not ended: {:?}", lrp.update_status);
        let ready = state.all::<GameServer>(Collection::Server).filter(|server| server.is_candidate()).count();
        require!(
            lrp.buffer.is_none_or(|buffer| (buffer, buffer) == (count, ready as u32)),
            "{guid} has {ready} of {count} ready"
        );
    }
    let tombstone = state.scan(Collection::Tombstone).next().map(|(key, _)| key);
    require!(tombstone.is_none(), "{tombstone:?} is left");
    gangs(state)?;
    orders(state)?;
    for rollout in state.all::<Rollout>(Collection::Rollout).filter(|rollout| !rollout.is_manual()) {
        let is_over = matches!(rollout.status.phase, RolloutPhase::Promoted | RolloutPhase::Aborted);
        require!(is_over && rollout.status.split.weight == 0, "this rollout has not ended: {:?}", rollout.status);
    }
    crews(state)
}

fn orders(state: &State) -> Verdict {
    let unseen = state.all::<Object>(Collection::Object).filter_map(Order::of).find(|order| order.seen != order.asked);
    require!(unseen.is_none(), "the controller has not seen {unseen:?}");
    for (key, owner) in state.0.iter().filter_map(|(key, held)| Some((key, held.decoded.record.owned_by()?))) {
        require!(
            state.get::<Object>(&owner.key.stored()).map(Owner::from).as_ref() == Some(owner),
            "{key} has outlived its owner"
        );
    }
    Ok(())
}

fn gangs(state: &State) -> Verdict {
    let is_open = |record: &&UnitRecord| {
        record.staging.is_some()
            || record.is_unfinished()
            || (record.unit.group.is_some() && !record.unit.status.is_final())
    };
    let open = state.all::<UnitRecord>(Collection::Unit).find(is_open);
    require!(open.is_none(), "this unit is neither bound nor timed out: {open:?}");
    let staged = state.all::<MemberRecord>(Collection::Member).find(|record| record.staged.is_some());
    require!(staged.is_none(), "this is still staged: {staged:?}");
    Ok(())
}

/// The script adds the number before its `end` to the crew's size.
fn crews(state: &State) -> Verdict {
    for crew in state.all::<Object>(Collection::Object) {
        let Some(guid) = &crew.process_guid else { continue };
        let script = state
            .all::<Interpreter>(Collection::Interpreter)
            .find_map(|rules| rules.script(Operation::InterpretReplica));
        let extra = script.and_then(|script| script.split(' ').nth_back(1)?.parse::<u64>().ok());
        let wanted = crew.document["spec"]["size"].as_u64().zip(extra).map(|(size, extra)| size + extra);
        let count = state.get::<DesiredLrp>(&Key::Desired(guid.as_str().into())).map(|lrp| u64::from(lrp.instances));
        require!(count == wanted, "{guid} has {count:?} instances, and its object asks for {wanted:?}");
    }
    Ok(())
}
