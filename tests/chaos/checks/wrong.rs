//! Evidence that the checkers can fail: a sound history is spoiled in one way at a time, and the right one must object.

use std::sync::LazyLock;
use std::time::Duration;

use trimtab::{Change, Error, ErrorCode, PortHolding};
use trimtab_engine::backend::{KeyChange, Value};
use trimtab_schemas::stored::{Collection, Stored, encode};

use super::fenced::{is_a_clerks, is_a_leaders};
use super::{graceful, judge};
use crate::history::{Call, History, Hold, Op, Seen};
use crate::replay::Replay;
use crate::simulation::simulate;

/// The first that has no restore, and has all that the cases below spoil.
static SOUND: LazyLock<History> = LazyLock::new(|| {
    let mut histories = (0..50).map(|seed| simulate(seed).0.pop().unwrap());
    let has = |history: &History, key: &str, text: &str| stored(history, key, text).is_some();
    let is_rich = |history: &History| {
        has(history, "allocation/", "")
            && has(history, "route/shop/left", r#""new""#)
            && has(history, "desired/lrp-", "")
            && has(history, "object/Order", r#""seen":1"#)
    };
    let history = histories.find(|history| !history.follows_restore && is_rich(history)).unwrap();
    assert_eq!(judge(&history), [""; 0]);
    history
});

#[track_caller]
fn rejects(guarantee: &str, evidence: &str, spoil: impl FnOnce(&mut History)) {
    let mut history = SOUND.clone();
    spoil(&mut history);
    let broken = judge(&history);
    assert!(broken.iter().any(|line| line.starts_with(guarantee) && line.contains(evidence)), "{broken:#?}");
}

/// The first value of such a key that has this text.
fn stored(history: &History, prefix: &str, text: &str) -> Option<(String, Vec<u8>)> {
    let mut puts = history.changes.iter().filter_map(|change| Some((&change.key, &change.after.as_ref()?.bytes)));
    let (key, bytes) =
        puts.find(|(key, bytes)| key.starts_with(prefix.as_bytes()) && String::from_utf8_lossy(bytes).contains(text))?;
    Some((String::from_utf8_lossy(key).into_owned(), bytes.clone()))
}

/// Adds a revision at the end, with a store as its author.
fn write(history: &mut History, (key, bytes): (String, Vec<u8>)) {
    history.end.revision += 1;
    let revision = history.end.revision;
    for (key, bytes) in [stored(history, "lane/", "").unwrap(), (key, bytes)] {
        let (key, value) = (key.into_bytes(), Value { bytes, revision, lease: None });
        history.end.values.retain(|(other, _)| *other != key);
        history.end.values.push((key.clone(), value.clone()));
        history.changes.push(KeyChange { key, revision, before: None, after: Some(value) });
    }
}

/// Adds a call after all others.
fn call(history: &mut History, op: Op, error: Option<Error>) {
    let began = history.calls.iter().map(|call| call.ended).max().unwrap() + 1;
    history.calls.push(Call { began, ended: began + 1, took: Duration::ZERO, op, error });
}

fn first(history: &mut History, is: impl Fn(&Op) -> bool) -> &mut Call {
    history.calls.iter_mut().find(|call| call.error.is_none() && is(&call.op)).unwrap()
}

fn put(op: &Op) -> bool {
    matches!(op, Op::Put { .. })
}

#[test]
fn durable_rejects_what_was_lost() {
    rejects("durable", "never stored", |history| call(history, Op::Take("lost".into()), None));
    rejects("durable", "last written", |history| drop(history.end.values.pop()));
    rejects("durable", "could not read", |history| {
        write(history, ("desired/web".into(), br#"{"format":2}"#.into()));
        write(history, stored(history, "desired/web", "").unwrap());
    });
}

#[test]
fn linearizable_rejects_old_state_and_two_winners() {
    let register = || "fresh".to_owned();
    let create = |token: &str| Op::Swap { register: register(), from: None, to: Some(token.into()) };
    let conflict = || Some(Error::new(ErrorCode::Conflict, "no"));
    let overwrite = Op::Put { register: register(), token: "b".into(), created: false };
    for (second, third, error) in [
        (overwrite.clone(), Op::Read { register: register(), saw: Some("a".into()) }, None),
        (overwrite.clone(), Op::Swap { register: register(), from: Some("a".into()), to: Some("a".into()) }, None),
        (overwrite.clone(), Op::Swap { register: register(), from: Some("b".into()), to: None }, conflict()),
        (overwrite, create("c"), None),
    ] {
        rejects("linearizable", "fresh", |history| {
            call(history, create("a"), None);
            call(history, second, None);
            call(history, third, error);
        });
    }
    for (evidence, floor_ahead, rows_lost) in [("begun at", 1, 0), ("not the store", 0, 1)] {
        rejects("linearizable", evidence, |history| {
            let Op::List { floor, pages, .. } = &mut first(history, |op| matches!(op, Op::List { .. })).op else {
                unreachable!()
            };
            *floor = pages[0].0 + floor_ahead;
            pages[0].1.drain(..rows_lost);
        });
    }
}

#[test]
fn atomic_rejects_half_a_command() {
    rejects("atomic", "the servers say", |history| write(history, stored(history, "allocation/", "").unwrap()));
    for (lost, evidence) in
        [("desired/order-", "lacks its process"), ("port-holding/", "or its ports"), ("object/Order", "is not stored")]
    {
        rejects("atomic", evidence, |history| {
            history.changes.retain(|change| !change.key.starts_with(lost.as_bytes()))
        });
    }
    rejects("atomic", "a reader saw", |history| call(history, Op::Count { bound: 2, size: 3 }, None));
    rejects("atomic", "have the weights", |history| {
        let (key, route) = stored(history, "route/shop/left", r#""new""#).unwrap();
        let mut route: trimtab::Value = serde_json::from_slice(&route).unwrap();
        route["record"]["alternateBackends"][0]["weight"] = 99.into();
        write(history, (key, route.to_string().into()));
    });
    rejects("atomic", "part of a gang was bound", |history| {
        let (key, _) = stored(history, "member/", "-of-3").unwrap();
        history.changes.retain(|change| change.key != key.as_bytes());
    });
}

#[test]
fn honest_rejects_a_refused_write_that_landed_and_a_repeated_one() {
    rejects("honest", "written 1 times", |history| first(history, put).error = Some(Error::unavailable("not applied")));
    rejects("honest", "written 2 times", |history| {
        let (key, bytes) = stored(history, "desired/lrp-", "").unwrap();
        let other = String::from_utf8_lossy(&bytes).replace(r#""annotation":""#, r#""annotation":"x"#);
        write(history, (key.clone(), other.into()));
        write(history, (key, bytes));
    });
}

#[test]
fn gapless_rejects_a_gap_a_repeat_a_swap_and_silence() {
    let in_a_row = |stream: &[Seen]| {
        stream.windows(3).position(|seen| seen.iter().all(|seen| matches!(seen, Seen::Event(_)))).unwrap()
    };
    let edits: [fn(&mut Vec<Seen>, usize); 3] = [
        |stream, at| drop(stream.remove(at)),
        |stream, at| stream.insert(at, stream[at].clone()),
        |stream, at| stream.swap(at, at + 1),
    ];
    for edit in edits {
        rejects("gapless", "in place of", |history| {
            let at = in_a_row(&history.streams[0]);
            edit(&mut history.streams[0], at);
        });
    }
    rejects("gapless", "never got to", |history| {
        let at = in_a_row(&history.streams[0]);
        history.streams[0].truncate(at + 1);
    });
    rejects("gapless", "a snapshot that is not", |history| {
        let is_synced =
            |seen: &Seen| matches!(seen, Seen::Event(event) if matches!(event.change, Change::Synced { .. }));
        let at = history.streams[1].iter().position(is_synced).unwrap();
        let extra = history.streams[0][in_a_row(&history.streams[0])].clone();
        history.streams[1].insert(at, extra);
    });
    rejects("gapless", "no cause", |history| history.streams[0].push(Seen::Lost));
    rejects("gapless", "with no restore", |history| write(history, ("identity".into(), b"another".into())));
    rejects("gapless", "unwarned", |history| {
        history.follows_restore = true;
        history.streams[0].retain(|seen| matches!(seen, Seen::Event(_)));
    });
}

#[test]
fn exclusive_rejects_a_second_holder() {
    rejects("exclusive", "is held by", |history| {
        let state = Replay::of(history).at(u64::MAX).clone();
        let (cell, port) = state.scan(Collection::Slot).find_map(|(_, slot)| slot.decoded.held_ports().pop()).unwrap();
        let holding =
            trimtab::json!({"cell_id": cell, "range": "default", "ref_id": "x", "ports": [port], "holders": ["only"]});
        let holding: PortHolding = serde_json::from_value(holding).unwrap();
        write(history, (format!("port-holding/{cell}/default/x"), encode(&holding.into_record(), None)));
    });
    rejects("exclusive", "bound elsewhere", |history| {
        let (key, member) = stored(history, "member/", "-of-3").unwrap();
        write(history, (key, String::from_utf8_lossy(&member).replace(r#""cell":""#, r#""cell":"x"#).into()));
    });
    rejects("exclusive", "given the same", |history| {
        history.holds.push(Hold { by: "another".into(), ..history.holds[0].clone() })
    });
}

#[test]
fn fenced_rejects_a_leaders_or_a_controllers_write_by_another_process() {
    for is_fenced in [is_a_leaders, is_a_clerks] {
        rejects("fenced", "usurper", |history| {
            let replay = Replay::of(history);
            let revision = replay.steps.iter().rev().find(|step| step.changes().any(is_fenced)).unwrap().revision;
            let sequence = history
                .changes
                .iter_mut()
                .find(|change| change.revision == revision && change.key.starts_with(b"lane/"));
            (sequence.unwrap().key, history.first_callers_pass) = (b"lane/usurper-0".into(), None);
        });
    }
}

#[test]
fn convergent_rejects_a_missing_copy_and_a_restless_pass() {
    rejects("convergent", "victim runs 0 of 1", |history| {
        history.changes.retain(|change| !change.key.starts_with(b"actual/victim"))
    });
    rejects("convergent", "has not seen", |history| {
        write(history, stored(history, "object/Order", r#""seen":0"#).unwrap());
        history.rest = Some(history.end.revision..history.end.revision);
    });
    rejects("convergent", "a pass wrote", |history| history.rest.as_mut().unwrap().end = u64::MAX);
}

/// Not every history has each kind of step, so each case takes the first that has.
#[test]
fn graceful_rejects_a_hasty_stop_and_an_untried_replacement() {
    let mut left = Vec::from(graceful::SPOILERS);
    for sound in (0..50).flat_map(|seed| simulate(seed).0) {
        assert_eq!(graceful::graceful(&Replay::of(&sound)), Ok(()));
        left.retain(|spoiler| {
            let mut history = sound.clone();
            graceful::spoil(&mut history.changes, *spoiler);
            !graceful::graceful(&Replay::of(&history)).is_err_and(|evidence| evidence.contains(spoiler[0]))
        });
        if left.is_empty() {
            return;
        }
    }
    panic!("never rejected: {left:?}");
}

#[test]
fn bounded_rejects_a_slow_call_and_a_refused_heartbeat() {
    rejects("bounded", "too long", |history| history.calls[0].took = Duration::from_secs(600));
    rejects("bounded", "was refused", |history| {
        call(history, Op::Heartbeat, Some(Error::new(ErrorCode::Overloaded, "no")))
    });
}

#[test]
fn available_rejects_a_failure_after_fail_over() {
    rejects("available", "Heartbeat", |history| {
        call(history, Op::Heartbeat, Some(Error::unavailable("down")));
        history.failed_over.push(history.calls.last().unwrap().began..u64::MAX);
    });
}
