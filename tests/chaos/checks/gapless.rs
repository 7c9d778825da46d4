//! Each subscriber is held to the events of the backend's own history, cursor by cursor.

use trimtab::{Change, Event, EventKind};
use trimtab_schemas::cursor::Position;
use trimtab_schemas::event::derive;
use trimtab_schemas::stored::{Key, MemberRecord, Stored, UnitRecord};

use super::Verdict;
use crate::history::Seen;
use crate::replay::{Replay, State};

type Expected<'r> = [&'r (Position, Change)];

enum Place {
    /// It must start again, by opening or with a snapshot.
    Nowhere,
    /// It may still be reading what a restore has undone.
    InLostHistory,
    InSnapshot(Vec<Change>),
    /// Before this one of the expected events.
    Before(usize),
}

pub fn gapless(replay: &Replay) -> Verdict {
    let renamed = replay.steps.iter().rfind(|step| step.keys.contains(&Key::Identity)).map(|step| step.revision);
    // The first store to open names it.
    let is_expected =
        replay.history.follows_restore || renamed.is_none_or(|at| replay.at(at - 1).record(&Key::Identity).is_none());
    require!(is_expected, "revision {renamed:?} voided every cursor, with no restore");
    let horizon = renamed.unwrap_or(0).max(replay.history.compacted).max(replay.history.start.revision);
    let expected = Vec::from_iter(replay.steps.iter().flat_map(|step| &step.events));
    for (number, stream) in replay.history.streams.iter().enumerate() {
        follow(replay, &expected, stream, horizon).map_err(|cause| format!("subscriber {number} {cause}"))?;
    }
    Ok(())
}

/// A cursor past `horizon` has lost nothing.
fn follow(replay: &Replay, expected: &Expected, stream: &[Seen], horizon: u64) -> Verdict {
    let after = |position: &Position| Place::Before(expected.partition_point(|(at, _)| at <= position));
    let is = |event: &Event, (at, change): &(Position, Change)| event.cursor.position == *at && event.change == *change;
    let mut place = if replay.history.follows_restore { Place::InLostHistory } else { Place::Nowhere };
    let (start, mut reached) = (replay.history.start.revision, 0);
    for seen in stream {
        let is_loss =
            matches!(seen, Seen::Lost) || matches!(seen, Seen::Event(event) if event.kind() == EventKind::Reset);
        let had_a_place = matches!(place, Place::Before(_)) && reached > horizon;
        require!(!(is_loss && had_a_place), "was told of a loss after revision {reached}, which had no cause");
        let event = match seen {
            Seen::Event(event) => event,
            Seen::Opened(cursor) => {
                (place, reached) = (after(&cursor.position), cursor.position.revision);
                continue;
            }
            Seen::Lost => {
                place = Place::Nowhere;
                continue;
            }
        };
        reached = event.cursor.position.revision;
        match (&mut place, &event.change) {
            (_, Change::Reset { .. }) => place = Place::InSnapshot(Vec::new()),
            (Place::InSnapshot(records), Change::Synced { revision, .. }) => {
                require!(
                    *revision < start || *records == as_created(replay.at(*revision)),
                    "got a snapshot that is not revision {revision}"
                );
                place = after(&Position::end_of(*revision));
            }
            (Place::InSnapshot(records), change) => records.push(change.clone()),
            // It began before the ledger did.
            (Place::Before(0), _) if reached <= start => {}
            (Place::Before(next), _) => {
                let due = expected.get(*next);
                require!(due.is_some_and(|due| is(event, due)), "got {event:?} in place of {due:?}");
                *next += 1;
            }
            (Place::InLostHistory, _) => {
                require!(!expected.iter().any(|new| is(event, new)), "crossed a restore unwarned, to {event:?}");
            }
            (Place::Nowhere, _) => return Err(format!("got {event:?} with no start")),
        }
    }
    let is_done = |next: usize| expected.get(next).is_none_or(|(at, _)| at.revision > replay.history.delivered_through);
    // One that has just been told of a loss has missed nothing in silence.
    require!(
        match place {
            Place::Before(next) => is_done(next),
            _ => !matches!(place, Place::InLostHistory) && !stream.is_empty(),
        },
        "never got to revision {}",
        replay.history.delivered_through
    );
    Ok(())
}

/// Every record as a snapshot gives it.
fn as_created(state: &State) -> Vec<Change> {
    let created = state.0.iter().flat_map(|(key, stored)| {
        let seen = MemberRecord::from_record(&stored.decoded.record).map(|record| {
            let unit = record.either().and_then(|member| state.get::<UnitRecord>(&member.unit_key().stored()));
            let member = unit.map_or(record.member.clone(), |unit| record.seen_through(unit));
            MemberRecord { member, ..MemberRecord::default() }.into_record()
        });
        derive(key, None, Some(seen.as_ref().unwrap_or(&stored.decoded.record)))
    });
    created.collect()
}
