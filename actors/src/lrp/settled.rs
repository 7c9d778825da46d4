//! The slots that need no attention, so that a pass over a large process looks only at the others.

use std::ops::RangeInclusive;
use std::sync::Arc;

use imbl::OrdMap;
use trimtab_engine::{Entry, Index, Snapshot};
use trimtab_schemas::stored::{Decoded, Id, Key, Slot, Stored};
use trimtab_schemas::{DesiredLrp, Presence};

use crate::game_server::fleet::server_key;
use crate::reads::Reads;

/// The longest runs of settled slots that have one version, each under its process and first index.
#[derive(Clone, Default)]
pub(crate) struct SettledIndex(OrdMap<(Id, u32), Run>);

#[derive(Clone, Copy)]
struct Run {
    last: u32,
    version: u32,
}

/// The version that a slot runs, if it is settled: its one record serves, has no game server, and is going nowhere.
fn settled_at(value: Option<&Decoded>) -> Option<u32> {
    let [only] = &Slot::from_record(&value?.record)?.records[..] else { return None };
    let stays = only.presence == Presence::Ordinary && !(only.draining || only.trial) && only.unrouting.is_none();
    (stays && only.is_serving() && only.instance_guid.is_some() && server_key(only).is_none())
        .then(|| only.version_number())
}

impl Index for SettledIndex {
    fn name(&self) -> &str {
        "settled"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Slot(..))
    }

    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        let version = settled_at(after);
        if let Key::Slot(guid, index) = key
            && version != settled_at(before)
        {
            self.set(guid, *index, version);
        }
    }
}

impl SettledIndex {
    /// The run that holds an index, and where it starts.
    fn run_at(&self, guid: &Id, index: u32) -> Option<(u32, Run)> {
        let ((owner, first), run) = self.0.get_prev(&(guid.clone(), index))?;
        (owner == guid && index <= run.last).then_some((*first, *run))
    }

    fn set(&mut self, guid: &Id, index: u32, version: Option<u32>) {
        if let Some((first, run)) = self.run_at(guid, index) {
            self.0.remove(&(guid.clone(), first));
            self.0.extend((first < index).then(|| ((guid.clone(), first), Run { last: index - 1, ..run })));
            self.0.extend((index < run.last).then(|| ((guid.clone(), index + 1), run)));
        }
        let Some(version) = version else { return };
        let neighbour = |index: Option<u32>| self.run_at(guid, index?).filter(|(_, run)| run.version == version);
        let (before, after) = (neighbour(index.checked_sub(1)), neighbour(index.checked_add(1)));
        if let Some((first, _)) = after {
            self.0.remove(&(guid.clone(), first));
        }
        let (first, last) = (before.map_or(index, |(first, _)| first), after.map_or(index, |(_, run)| run.last));
        self.0.insert((guid.clone(), first), Run { last, version });
    }
}

/// A part of a process's slots.
pub(crate) enum Stretch<'s> {
    Settled { indices: RangeInclusive<u32>, version: u32 },
    One(u32, &'s Entry),
}

/// A process's slots in order, with the settled ones below `limit` taken together.
pub(crate) fn stretches<'s>(snapshot: &'s Snapshot, guid: &Id, limit: u32) -> impl Iterator<Item = Stretch<'s>> {
    let runs = snapshot.index::<SettledIndex>().0.range((guid.clone(), 0)..(guid.clone(), limit));
    let (mut runs, mut slots) = (runs.peekable(), snapshot.slots(guid, 0));
    std::iter::from_fn(move || {
        let (index, entry) = slots.next()?;
        let Some((_, run)) = runs.next_if(|((_, first), _)| *first == index) else {
            return Some(Stretch::One(index, entry));
        };
        let last = run.last.min(limit - 1);
        slots = snapshot.slots(guid, last + 1);
        Some(Stretch::Settled { indices: index..=last, version: run.version })
    })
}

/// How many of a process's instances that are not stopping run another version than `lrp`, which is no fleet.
pub(crate) fn outdated(snapshot: &Snapshot, guid: &Id, lrp: &DesiredLrp) -> u64 {
    let count = |stretch: Stretch<'_>| match stretch {
        Stretch::Settled { indices, version } if version != lrp.version_number() => indices.count(),
        Stretch::Settled { .. } => 0,
        Stretch::One(_, entry) => {
            let count = |slot: Arc<Slot>| slot.records.iter().filter(|it| !it.stopping && lrp.outdates(it)).count();
            entry.read().map_or(0, count)
        }
    };
    stretches(snapshot, guid, u32::MAX).map(count).sum::<usize>() as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runs_are_the_longest_that_the_slots_allow() {
        for seed in 0..50 {
            let (mut random, guids) = (fastrand::Rng::with_seed(seed), [Id::from("a"), Id::from("b")]);
            let (mut index, mut model) = (SettledIndex::default(), [[None; 8]; 2]);
            let base = if random.bool() { 0 } else { u32::MAX - 7 };
            for _ in 0..200 {
                let (process, slot, version) = (random.usize(..2), random.u32(..8), random.u32(..3).checked_sub(1));
                model[process][slot as usize] = version;
                index.set(&guids[process], base + slot, version);

                let mut expected = Vec::new();
                for (guid, versions) in guids.iter().zip(model) {
                    let slots = Vec::from_iter((base..=base + 7).zip(versions));
                    for run in slots.chunk_by(|a, b| a.1 == b.1) {
                        expected.extend(run[0].1.map(|version| (guid, run[0].0, run[run.len() - 1].0, version)));
                    }
                }
                let runs = index.0.iter().map(|((guid, first), run)| (guid, *first, run.last, run.version));
                assert_eq!(Vec::from_iter(runs), expected, "seed {seed}");
            }
        }
    }
}
