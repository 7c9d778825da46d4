//! Searches for an order of each register's calls that explains every reply, with todc-utils' checker.

use std::collections::{BTreeMap, HashSet};

use todc_utils::{Action, History, Specification, WGLChecker};
use trimtab::{DesiredLrp, ErrorCode};
use trimtab_schemas::stored::Collection;

use super::Verdict;
use crate::history::{Call, Op, Tick, Token};
use crate::replay::Replay;
use crate::work::token_change;

/// A call, by what it demands of the register and what it leaves there.
#[derive(Clone, Debug)]
enum Effect {
    Is(Option<Token>),
    IsNot(Option<Token>),
    Swap(Option<Token>, Option<Token>),
    /// With whether the register was empty, if a reply said so.
    Put(Token, Option<bool>),
}

struct Register;

impl Specification for Register {
    type State = Option<Token>;
    type Operation = Effect;

    fn init() -> Self::State {
        None
    }

    fn apply(effect: &Effect, state: &Self::State) -> (bool, Self::State) {
        match effect {
            Effect::Is(value) => (value == state, state.clone()),
            Effect::IsNot(value) => (value != state, state.clone()),
            Effect::Swap(from, to) => (from == state, to.clone()),
            Effect::Put(token, was_empty) => {
                (was_empty.is_none_or(|empty| empty == state.is_none()), Some(token.clone()))
            }
        }
    }
}

pub fn linearizable(replay: &Replay) -> Verdict {
    let mut registers: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (number, (register, effect, call)) in effects(replay).into_iter().enumerate() {
        // A write that is in doubt may land at any later time.
        let ended = if call.is_in_doubt() { Tick::MAX } else { call.ended };
        let sides = [(call.began, number, Action::Call(effect.clone())), (ended, number, Action::Response(effect))];
        registers.entry(register).or_default().extend(sides);
    }
    for (register, mut actions) in registers {
        actions.sort_by_key(|(tick, ..)| *tick);
        let history = History::from_actions(actions.into_iter().map(|(_, number, action)| (number, action)).collect());
        require!(WGLChecker::<Register>::is_linearizable(history), "no order explains the calls on {register}");
    }
    replay.history.calls.iter().try_for_each(|call| is_a_true_listing(replay, call))
}

/// The calls that say something. Of those in doubt, the backend's history shows which landed, which keeps the search small.
fn effects<'h>(replay: &Replay<'h>) -> Vec<(&'h str, Effect, &'h Call)> {
    let changes = replay.steps.iter().flat_map(|step| step.changes()).map(token_change);
    let mut unexplained_deletes: HashSet<Token> =
        changes.filter(|(_, new)| new.is_none()).filter_map(|(old, _)| old).collect();
    let mut calls = Vec::from_iter(&replay.history.calls);
    calls.sort_by_key(|call| (call.is_in_doubt(), call.began));

    let mut effects = Vec::new();
    for call in calls {
        let is_done = call.error.is_none();
        let has_landed = |token: &Token| call.is_in_doubt() && replay.times_written(token) > 0;
        let is_refused = !call.is_in_doubt()
            && matches!(call.code(), Some(ErrorCode::Conflict | ErrorCode::AlreadyExists | ErrorCode::NotFound));
        let (register, effect) = match &call.op {
            Op::Read { register, saw } if is_done => (register, Effect::Is(saw.clone())),
            Op::Put { register, token, created } if is_done || has_landed(token) => {
                (register, Effect::Put(token.clone(), is_done.then_some(*created)))
            }
            Op::Swap { register, from, .. } if is_refused => (register, Effect::IsNot(from.clone())),
            Op::Swap { register, from: Some(from), to: None } if is_done || call.is_in_doubt() => {
                if !unexplained_deletes.remove(from) && !is_done {
                    continue;
                }
                (register, Effect::Swap(Some(from.clone()), None))
            }
            Op::Swap { register, from, to } if is_done || call.token().is_some_and(has_landed) => {
                (register, Effect::Swap(from.clone(), to.clone()))
            }
            _ => continue,
        };
        effects.push((register.as_str(), effect, call));
    }
    effects
}

fn is_a_true_listing(replay: &Replay, call: &Call) -> Verdict {
    let Op::List { floor, pages, .. } = &call.op else { return Ok(()) };
    let revision = pages[0].0;
    require!(revision >= *floor, "a listing begun at revision {floor} is of revision {revision}");
    let is_true = pages.iter().all(|(of, _)| *of == revision)
        && pages.iter().flat_map(|(_, page)| page).eq(replay.at(revision).all::<DesiredLrp>(Collection::Desired));
    require!(is_true, "this listing is not the store at revision {revision}: {call:?}");
    Ok(())
}
