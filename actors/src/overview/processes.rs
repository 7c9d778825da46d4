//! A card for each process. Instances that simply run are counted from an index, and read only to be drawn.

use std::collections::BTreeSet;
use std::sync::Arc;

use trimtab_engine::Snapshot;
use trimtab_schemas::stored::{Collection, Id, Key, Slot};
use trimtab_schemas::words::counted;
use trimtab_schemas::{ActualLrp, ActualState, DesiredLrp, Presence};

use super::{Card, SQUARES_MAX, Search, Section, phrase, section, squares};
use crate::lrp::settled::{Stretch, stretches};
use crate::reads::Reads;

fn state(lrp: &ActualLrp) -> &'static str {
    match lrp.presence {
        _ if lrp.stopping => "stopping",
        _ if lrp.is_superseded() => "superseded",
        Presence::Ordinary if lrp.draining => "draining",
        Presence::Ordinary => lrp.state.as_str(),
        presence => presence.as_str(),
    }
}

fn square(lrp: Arc<ActualLrp>) -> (&'static str, String) {
    let version = lrp.version.filter(|number| *number > 0).map(|number| format!("version {number}"));
    let crashes = (lrp.crash_count > 0).then(|| format!("crashed {}", counted(lrp.crash_count, "time")));
    let more = lrp.cell_id.iter().chain(&version).chain(&crashes).map(String::as_str);
    (state(&lrp), phrase([&*lrp.index.to_string(), state(&lrp)].into_iter().chain(more)))
}

fn trouble(lrp: &ActualLrp) -> Option<String> {
    let crash = || (lrp.state == ActualState::Crashed).then(|| lrp.crash_reason.as_deref().unwrap_or("crashed"));
    let why = lrp.placement_error.as_deref().or(lrp.waiting.as_deref()).or_else(crash)?;
    Some(format!("{}: {}", lrp.index, phrase([why])))
}

/// The card without its squares, and how many instances run.
fn counted_card(snapshot: &Snapshot, guid: &Id) -> (Card, usize) {
    let (mut card, mut running) = (Card::default(), 0);
    for stretch in stretches(snapshot, guid, u32::MAX) {
        match stretch {
            Stretch::Settled { indices, .. } => {
                let count = indices.count();
                *card.tally.entry(ActualState::Running.as_str()).or_default() += count;
                running += count;
            }
            Stretch::One(_, entry) => {
                for lrp in entry.read::<Slot>().iter().flat_map(|slot| &slot.records) {
                    *card.tally.entry(state(lrp)).or_default() += 1;
                    running += usize::from(lrp.state == ActualState::Running && !lrp.stopping);
                    card.trouble = card.trouble.or_else(|| trouble(lrp));
                }
            }
        }
    }
    (card, running)
}

/// The processes that are stored, and those of which only instances are left.
fn guids(snapshot: &Snapshot) -> BTreeSet<&Id> {
    let first_from = |start: Key| snapshot.from(start).next().filter(|(key, _)| key.is_in(Collection::Slot))?.0.id();
    let first = snapshot.scan(Collection::Slot).next().and_then(|(key, _)| key.id());
    let with_instances = std::iter::successors(first, |last| {
        first_from(Key::Slot((*last).clone(), u32::MAX)).filter(|next| next != last)
    });
    snapshot.scan(Collection::Desired).filter_map(|(key, _)| key.id()).chain(with_instances).collect()
}

pub(super) fn cards(snapshot: &Snapshot, search: &Search) -> Section<Card> {
    let desired = |guid: &Id| snapshot.read::<DesiredLrp>(&Key::Desired(guid.clone())).ok().flatten();
    let is_troubled =
        |guid: &&Id| desired(guid).is_none_or(|it| it.instances as usize != counted_card(snapshot, guid).1);
    let mut left = SQUARES_MAX;
    section(
        guids(snapshot),
        |guid| search.finds(guid),
        is_troubled,
        |guid| {
            let ((card, running), desired) = (counted_card(snapshot, guid), desired(guid));
            let about = desired.as_ref().map_or("deleted, or never applied".to_owned(), |lrp| {
                let update = lrp.update_status.as_ref().map(|status| format!("update {}", status.phase));
                phrase([&*lrp.domain, &lrp.stack, &update.unwrap_or_default(), &lrp.annotation])
            });
            Card {
                name: guid.to_string(),
                figure: format!("{running} / {}", desired.map_or(0, |lrp| lrp.instances)),
                squares: squares(&mut left, card.tally.values().sum(), snapshot.each_record(guid, 0).map(square)),
                about,
                ..card
            }
        },
    )
}
