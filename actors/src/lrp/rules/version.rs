//! A process's versions: numbering and keeping them, and going back to one.
//!
//! The current definition is the desired LRP itself. An earlier one gets a key of its own when it is replaced, so a
//! process that never changes costs nothing more.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use trimtab_engine::{Snapshot, Tx};
use trimtab_schemas::check::json_bytes;
use trimtab_schemas::stored::{Id, Key};
use trimtab_schemas::{ActualLrp, DesiredLrp, Error, ErrorCode, ProcessVersion, Result, Tag};

use crate::lrp::Writes;
use crate::lrp::versions::{Outline, VersionIndex, digest_of};
use crate::reads::Reads;

/// The current one included.
const KEPT_MAX: usize = 10;
/// etcd takes 1.5 MiB in one write, and a definition may have 1 MiB. So one that is larger than this is not kept in
/// the write that replaces it, but beforehand.
const LARGE_BYTES: usize = 256 * 1024;

fn key_of(lrp: &DesiredLrp, number: u32) -> Key {
    Key::Version(lrp.process_guid.as_str().into(), number)
}

/// A process that was deleted and made again does not inherit the first one's versions.
fn belongs_to(tag: Option<Tag>, lrp: &DesiredLrp) -> bool {
    tag.map(|tag| tag.epoch) == lrp.tag.map(|tag| tag.epoch)
}

/// The versions that are kept besides the current one, from the one that was replaced last.
///
/// They change only together with the desired LRP, so a guard on that covers them.
pub(in crate::lrp) fn earlier(snapshot: &Snapshot, lrp: &DesiredLrp) -> Vec<Outline> {
    let all = snapshot.index::<VersionIndex>().of(&lrp.process_guid.as_str().into());
    let mut versions = Vec::from_iter(all.filter(|it| belongs_to(it.tag, lrp) && it.version != lrp.version_number()));
    versions.sort_by_key(|it| Reverse((it.tag.map(|tag| tag.counter), it.version)));
    versions
}

pub(in crate::lrp) fn find(snapshot: &Snapshot, lrp: &DesiredLrp, number: u32) -> Option<Arc<ProcessVersion>> {
    let version = snapshot.read::<ProcessVersion>(&key_of(lrp, number)).ok()??;
    belongs_to(version.process.tag, lrp).then_some(version)
}

/// The process under one of its versions, or as it is if that one is not kept.
pub(crate) fn defined_at<'l>(snapshot: &Snapshot, lrp: &'l DesiredLrp, number: u32) -> Cow<'l, DesiredLrp> {
    let earlier = (number != lrp.version_number()).then(|| find(snapshot, lrp, number)).flatten();
    earlier.map_or(Cow::Borrowed(lrp), |earlier| Cow::Owned(lrp.defined_as(&earlier.process)))
}

/// The process as the holder of `record` runs it or, if there is none, as the next will.
pub(crate) fn definition_of<'l>(snapshot: &Snapshot, lrp: &'l DesiredLrp, record: &ActualLrp) -> Cow<'l, DesiredLrp> {
    defined_at(snapshot, lrp, record.version.unwrap_or_else(|| lrp.version_for(record)))
}

/// A number that no kept version has.
pub(super) fn next_number(snapshot: &Snapshot, lrp: &DesiredLrp) -> u32 {
    let numbers = earlier(snapshot, lrp).into_iter().map(|version| version.version);
    numbers.fold(lrp.version_number(), u32::max).saturating_add(1)
}

/// Gives `new` the number of its definition, which is an earlier one's if they and their secrets are equal.
pub(super) fn number(snapshot: &Snapshot, old: Option<&DesiredLrp>, new: &mut DesiredLrp) {
    let Some(old) = old else {
        // Instances of a deleted process of this name must not pass for the new one's.
        let guid = Id::from(new.process_guid.as_str());
        let last = snapshot.each_record(&guid, 0).filter_map(|record| record.version).max();
        new.version = Some(last.map_or(1, |last| last.saturating_add(1)));
        return;
    };
    let is_same = |it: &DesiredLrp| it.changed_fields(new).is_empty() && it.secret_versions == new.secret_versions;
    let same = || {
        let digest = digest_of(new);
        let alike = earlier(snapshot, old).into_iter().filter(|it| it.digest == digest);
        alike.filter_map(|it| find(snapshot, old, it.version)).find(|it| is_same(&it.process))
    };
    if old.changed_fields(new).is_empty() {
        new.version = old.version;
    } else if let Some(same) = same() {
        (new.version, new.template_id) = (Some(same.version), same.process.template_id);
    } else {
        new.version = Some(next_number(snapshot, old));
    }
}

/// Keeps the version that `new` replaces, and lets go of the oldest beyond the limit, sparing those that still run.
pub(super) fn keep(tx: &mut Tx<'_>, old: &DesiredLrp, new: &DesiredLrp, failure: Option<&str>) {
    if json_bytes(old) <= LARGE_BYTES {
        let mut version = ProcessVersion::of(old);
        (version.replaced_at, version.failure) = (Some(tx.now()), failure.map(str::to_owned).or(version.failure));
        tx.put(key_of(old, version.version), version);
    }
    let mut others = earlier(tx.unguarded(), old);
    others.retain(|version| version.version != new.version_number());
    let surplus = others.len().saturating_sub(KEPT_MAX - 2);
    // The highest number must not be given out again, and the last good version may yet be needed.
    let highest = others.iter().map(|version| version.version).max().filter(|it| *it > new.version_number());
    let needed = [highest, new.updating().and_then(|status| status.good_version)];
    others.retain(|version| surplus > 0 && !needed.contains(&Some(version.version)));
    let guid = Id::from(old.process_guid.as_str());
    let is_run =
        |number: u32| tx.unguarded().each_record(&guid, 0).any(|it| it.is_serving() && it.version_number() == number);
    others.reverse();
    others.sort_by_cached_key(|version| is_run(version.version));
    others.iter().take(surplus).for_each(|version| tx.delete(key_of(old, version.version)));
}

/// Keeps a large definition while it is still current, and deletes the versions of a process that is gone.
pub(in crate::lrp) fn tidy(tx: &mut Tx<'_>, guid: &Id) {
    let (snapshot, key) = (tx.unguarded(), Key::Desired(guid.clone()));
    let is_large = snapshot.entry(&key).is_some_and(|entry| entry.bytes as usize > LARGE_BYTES);
    let keys = snapshot.from(Key::Version(guid.clone(), 0)).map(|(key, _)| key);
    let mut keys = keys.take_while(|key| matches!(key, Key::Version(owner, _) if owner == guid)).peekable();
    if !is_large && keys.peek().is_none() {
        return;
    }
    let Ok(lrp) = tx.get::<DesiredLrp>(&key) else { return };
    let outlines = Vec::from_iter(snapshot.index::<VersionIndex>().of(guid));
    let is_ours = |lrp: &DesiredLrp, number: Option<u32>| {
        outlines.iter().find(|it| Some(it.version) == number).map(|it| belongs_to(it.tag, lrp))
    };
    for key in keys.filter(|key| lrp.as_ref().is_none_or(|lrp| is_ours(lrp, key.index()) == Some(false))) {
        tx.delete(key.clone());
    }
    if let Some(lrp) = lrp.filter(|lrp| is_large && is_ours(lrp, Some(lrp.version_number())) != Some(true)) {
        let mut version = ProcessVersion::of(&lrp);
        version.replaced_at = Some(tx.now());
        tx.put(key_of(&lrp, version.version), version);
    }
}

pub(in crate::lrp) fn missing(lrp: &DesiredLrp, number: u32) -> Error {
    let cause = format!("version {number} of {} is not among its last {KEPT_MAX}", lrp.process_guid);
    Error::new(ErrorCode::NotFound, cause)
}

/// The version to go back to: the last good one, or else the last that was different and did not fail.
pub(super) fn previous(snapshot: &Snapshot, lrp: &DesiredLrp) -> Result<Arc<ProcessVersion>> {
    let good = lrp.updating().and_then(|status| find(snapshot, lrp, status.good_version?));
    let is_other = |it: &Arc<ProcessVersion>| !it.process.changed_fields(lrp).is_empty();
    let sound = earlier(snapshot, lrp).into_iter().filter(|it| !it.has_failed);
    good.or_else(|| sound.filter_map(|it| find(snapshot, lrp, it.version)).find(is_other)).ok_or_else(|| {
        let cause = format!("{} has no earlier version that is different and has not failed", lrp.process_guid);
        Error::new(ErrorCode::Conflict, cause)
    })
}
