//! Who leads each duty: pure functions of a snapshot.

use std::collections::BTreeMap;

use trimtab_schemas::stored::{Candidate, Collection, Contender, Id, Key};

use crate::entry::Entry;
use crate::snapshot::Snapshot;

/// The duty that every candidate can do.
pub const CONVERGENCE: &str = "convergence";

/// What a process of the first release does about a duty. Such a process works only while it is the oldest
/// candidate of all, and does not say which duties it can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FirstRelease {
    /// It is taken to lead the duty, because two leaders would undo each other's work.
    Leads,
    /// It may be doing the duty. Another process leads it all the same, which does no harm.
    MayDo,
    Lacks,
}

/// Work that one process does for all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Duty {
    /// One that candidates under `leader/` offer.
    BuiltIn { name: String, is_able: bool, first_release: FirstRelease },
    /// A user's election, under `controller/<name>/`. Under `leader/`, it would depose the first release's leaders.
    Users(Id),
    /// No election: this process always does it, and nothing fences it.
    Always,
    /// Its controller only takes commands and requests.
    Never,
}

type Candidates<'s> = Box<dyn Iterator<Item = (&'s Key, &'s Entry)> + 's>;

/// A key with no lease would lead for ever, so it does not count.
fn oldest_of<'s>(keys: impl Iterator<Item = (&'s Key, &'s Entry)>) -> Option<(&'s Key, &'s Entry)> {
    keys.filter(|(_, entry)| entry.lease().is_some()).min_by_key(|(_, entry)| entry.revision)
}

/// The oldest candidate under `leader/`, who leads convergence.
pub(crate) fn oldest(snapshot: &Snapshot) -> Option<(&Key, &Entry)> {
    oldest_of(snapshot.scan(Collection::Leader))
}

/// None for a candidate of the first release.
fn offers(entry: &Entry) -> Option<&[String]> {
    entry.record_as::<Candidate>()?.duties.as_deref()
}

pub fn is_led_by_first_release(snapshot: &Snapshot) -> bool {
    oldest(snapshot).is_some_and(|(_, entry)| offers(entry).is_none())
}

pub(super) fn contenders<'s>(snapshot: &'s Snapshot, name: &Id) -> Candidates<'s> {
    let (name, keys) = (name.clone(), snapshot.from(Collection::Controller.first_key(name)));
    Box::new(keys.take_while(move |(key, _)| key.is_in(Collection::Controller) && key.id() == Some(&name)))
}

impl Duty {
    pub fn convergence() -> Self {
        Self::built_in(CONVERGENCE).first_release(FirstRelease::Leads)
    }

    /// One that this process can do, and the first release lacks.
    pub fn built_in(name: impl Into<String>) -> Self {
        Self::BuiltIn { name: name.into(), is_able: true, first_release: FirstRelease::Lacks }
    }

    /// Says whether this process can do it.
    pub fn able(mut self, able: bool) -> Self {
        if let Self::BuiltIn { is_able, .. } = &mut self {
            *is_able = able;
        }
        self
    }

    pub fn first_release(mut self, what: FirstRelease) -> Self {
        if let Self::BuiltIn { first_release, .. } = &mut self {
            *first_release = what;
        }
        self
    }

    /// Its name in `status`.
    pub fn name(&self) -> String {
        match self {
            Self::BuiltIn { name, .. } => name.clone(),
            Self::Users(name) => format!("controller/{name}"),
            Self::Always | Self::Never => String::new(),
        }
    }

    pub(crate) fn leader<'s>(&self, snapshot: &'s Snapshot) -> Option<(&'s Key, &'s Entry)> {
        match self {
            Self::BuiltIn { first_release: FirstRelease::Leads, .. } if is_led_by_first_release(snapshot) => {
                oldest(snapshot)
            }
            Self::BuiltIn { name, .. } => {
                let candidates = snapshot.scan(Collection::Leader);
                oldest_of(candidates.filter(|(_, entry)| offers(entry).is_some_and(|duties| duties.contains(name))))
            }
            Self::Users(name) => oldest_of(contenders(snapshot, name)),
            Self::Always | Self::Never => None,
        }
    }

    fn may_be_done_by_first_release(&self) -> bool {
        matches!(self, Self::BuiltIn { first_release: FirstRelease::MayDo, .. })
    }
}

/// Whether the candidate at `key` should stand again, behind a waiting candidate of the first release. That one may
/// be able to do a duty which nobody leads, and will try only once it is the oldest.
pub(super) fn should_give_way(snapshot: &Snapshot, key: &Key, duties: &[Duty]) -> bool {
    let is_of_first_release = |entry: &Entry| {
        entry.lease().is_some() && entry.record_as::<Candidate>().is_some_and(|candidate| candidate.duties.is_none())
    };
    oldest(snapshot).is_some_and(|(oldest, _)| oldest == key)
        && snapshot.scan(Collection::Leader).any(|(_, entry)| is_of_first_release(entry))
        && duties.iter().any(|duty| duty.may_be_done_by_first_release() && duty.leader(snapshot).is_none())
}

/// The name of each duty's leader: for the `known` duties, and for any other that has a candidate.
pub(crate) fn leaders<'d>(
    snapshot: &Snapshot,
    known: impl Iterator<Item = &'d Duty>,
) -> BTreeMap<String, Option<String>> {
    let offered =
        snapshot.scan(Collection::Leader).filter_map(|(_, entry)| offers(entry)).flatten().map(Duty::built_in);
    let users = snapshot.scan(Collection::Controller).filter_map(|(key, _)| key.id().cloned()).map(Duty::Users);
    let known = known.filter(|duty| !matches!(duty, Duty::Always | Duty::Never)).cloned();
    let leader_of = |duty: Duty| {
        let presumed =
            || oldest(snapshot).filter(|_| duty.may_be_done_by_first_release() && is_led_by_first_release(snapshot));
        let name = duty.leader(snapshot).or_else(presumed).and_then(|(_, entry)| {
            let contender = entry.record_as::<Contender>().map(|contender| contender.name.clone());
            contender.or_else(|| entry.record_as::<Candidate>().map(|candidate| candidate.name.clone()))
        });
        (duty.name(), name)
    };
    offered.chain(users).chain(known).map(leader_of).collect()
}
