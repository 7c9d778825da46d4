//! The guarantees that set what callers were told against what was stored.

use std::collections::BTreeMap;

use trimtab::ErrorCode;
use trimtab_schemas::stored::Record;

use super::Verdict;
use crate::history::{Call, Op, Token};
use crate::replay::{Replay, State};

pub fn durable(replay: &Replay) -> Verdict {
    for call in replay.history.calls.iter().filter(|call| call.error.is_none()) {
        require!(call.token().is_none_or(|token| replay.times_written(token) > 0), "this was never stored: {call:?}");
    }
    let (written, found) = (replay.at(u64::MAX), State::of(&replay.history.end));
    for key in written.0.keys().chain(found.0.keys()) {
        let [written, found] = [written, &found].map(|state| state.0.get(key).map(|stored| &stored.value));
        require!(written == found, "{key} does not hold what was last written to it");
    }
    for step in replay.steps.iter().filter(|step| step.author.is_some()) {
        let unread = step.keys.iter().find(|key| matches!(step.before.record(key), Some(Record::Unreadable(_))));
        require!(unread.is_none(), "revision {} replaced {unread:?}, which its writer could not read", step.revision);
    }
    Ok(())
}

pub fn honest(replay: &Replay) -> Verdict {
    let mut by_token: BTreeMap<&Token, Vec<&Call>> = BTreeMap::new();
    for call in &replay.history.calls {
        require!(call.code() != Some(ErrorCode::Internal), "this ended in a fault of ours: {call:?}");
        call.token().into_iter().for_each(|token| by_token.entry(token).or_default().push(call));
    }
    for (token, calls) in by_token {
        let (times, allowed) =
            (replay.times_written(token), calls.iter().filter(|call| call.error.is_none() || call.is_in_doubt()));
        require!(times <= allowed.count(), "{token} was written {times} times by {calls:?}");
    }
    Ok(())
}

/// Memory and the server's refusals are checked under overload, which a history does not show.
pub fn bounded(replay: &Replay) -> Verdict {
    for call in &replay.history.calls {
        require!(call.took <= replay.history.call_limit, "this took too long: {call:?}");
        match &call.op {
            Op::Heartbeat => require!(call.code() != Some(ErrorCode::Overloaded), "a heartbeat was refused: {call:?}"),
            Op::List { limit, pages, .. } => {
                require!(pages.iter().all(|(_, page)| page.len() <= *limit), "a page is too long: {call:?}")
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn available(replay: &Replay) -> Verdict {
    for spell in &replay.history.failed_over {
        let mut calls = replay.history.calls.iter().filter(|call| spell.contains(&call.began)).peekable();
        require!(calls.peek().is_some(), "no call began during {spell:?}");
        let is_no_answer = |code| matches!(code, ErrorCode::Unavailable | ErrorCode::Overloaded | ErrorCode::NoSpace);
        let failed = calls.find(|call| call.code().is_some_and(is_no_answer) || call.is_in_doubt());
        require!(failed.is_none(), "{failed:?}");
    }
    Ok(())
}
