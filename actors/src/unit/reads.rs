//! What readers see of units and members, on any snapshot.

use std::borrow::Cow;
use std::sync::Arc;

use trimtab_engine::Snapshot;
use trimtab_schemas::check::Validate;
use trimtab_schemas::event::{of_published, publishes};
use trimtab_schemas::stored::{Collection, Key, MemberRecord, Record, Stored, UnitRecord};
use trimtab_schemas::{Change, Error, Group, Member, Query, Result, SchedulingStatus, Unit, UnitKey, UnitStatus};

use super::rules::member_key;
use crate::listing::{KeyedBy, Listed, passes};
use crate::unit::MemberIndex;

/// The records of a unit's members, in order of uid.
pub(crate) fn records<'a>(
    snapshot: &'a Snapshot,
    unit: &'a Key,
) -> impl Iterator<Item = (&'a Key, &'a Arc<MemberRecord>)> {
    snapshot.index::<MemberIndex>().of(unit).filter_map(|key| Some((key, snapshot.entry(key)?.record_as()?)))
}

fn unit_record<'a>(snapshot: &'a Snapshot, key: &UnitKey) -> Result<Cow<'a, UnitRecord>> {
    key.validate()?;
    let stored = snapshot.get::<UnitRecord>(&key.stored())?;
    Ok(stored.map_or_else(|| Cow::Owned(UnitRecord::blank(key.clone())), |record| Cow::Borrowed(&**record)))
}

fn seen(snapshot: &Snapshot, record: &MemberRecord) -> Option<Arc<Member>> {
    let unit = unit_record(snapshot, &record.either()?.unit_key());
    unit.map_or_else(|_unreadable| record.member.clone(), |unit| record.seen_through(&unit))
}

/// A member's record with what its unit has published made plain. Any other record stays as it is.
pub(crate) fn as_seen(snapshot: &Snapshot, record: &Record) -> Record {
    match MemberRecord::from_record(record) {
        Some(member) => MemberRecord { member: seen(snapshot, member), ..MemberRecord::default() }.into_record(),
        None => record.clone(),
    }
}

/// The changes of members that this write of their unit makes visible.
pub(crate) fn published(
    snapshot: &Snapshot,
    key: &Key,
    before: Option<&Record>,
    after: Option<&Record>,
) -> Vec<Change> {
    let Some(unit) = publishes(before, after) else { return Vec::new() };
    snapshot
        .index::<MemberIndex>()
        .of(key)
        .filter_map(|member| of_published(unit, snapshot.entry(member)?.record()))
        .collect()
}

pub(super) fn unit(snapshot: &Snapshot, key: &UnitKey) -> Result<Unit> {
    Ok(unit_record(snapshot, key)?.unit.clone())
}

pub(super) fn group(snapshot: &Snapshot, key: &UnitKey) -> Result<Group> {
    unit(snapshot, key)?
        .group
        .ok_or_else(|| Error::not_found(format_args!("the group {}/{}", key.namespace(), key.name())))
}

pub(super) fn member(snapshot: &Snapshot, uid: &str) -> Result<Member> {
    let member = snapshot.get::<MemberRecord>(&member_key(uid)?)?.and_then(|record| seen(snapshot, record));
    member.map(Arc::unwrap_or_clone).ok_or_else(|| Error::not_found(format_args!("the member {uid}")))
}

/// The members that a unit counts and that are `wanted`, by name and then uid.
pub(super) fn members(snapshot: &Snapshot, key: &UnitKey, wanted: fn(&Member) -> bool) -> Result<Vec<Member>> {
    let (unit, stored) = (unit_record(snapshot, key)?, key.stored());
    let seen = records(snapshot, &stored).filter_map(|(_, record)| record.seen_through(&unit));
    let mut members: Vec<Member> =
        seen.filter(|member| unit.counts(member) && wanted(member)).map(Arc::unwrap_or_clone).collect();
    members.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(members)
}

pub(super) fn status(snapshot: &Snapshot, key: &UnitKey) -> Result<UnitStatus> {
    let placed = members(snapshot, key, |member| member.placement.is_some())?;
    Ok(UnitStatus::new(unit(snapshot, key)?, placed, snapshot.revision))
}

impl Listed for Unit {
    const COLLECTION: Collection = Collection::Unit;
    const KEYED_BY: KeyedBy = KeyedBy::Namespace;
    const FILTERS: &[&str] = &["namespace", "name", "state"];
    const STATES: &[&str] = SchedulingStatus::NAMES;

    fn rows(_: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let unit = UnitRecord::from_record(record).map(|record| &record.unit);
        rows.extend(
            unit.filter(|unit| {
                passes(query.name.as_deref(), unit.key.name()) && query.wants_state(unit.status.as_str())
            })
            .cloned(),
        );
    }
}

impl Listed for Group {
    const COLLECTION: Collection = Collection::Unit;
    const KEYED_BY: KeyedBy = KeyedBy::Namespace;
    const FILTERS: &[&str] = Unit::FILTERS;
    const STATES: &[&str] = Unit::STATES;

    fn rows(snapshot: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let mut units = Vec::new();
        Unit::rows(snapshot, record, query, &mut units);
        rows.extend(units.into_iter().filter_map(|unit| unit.group));
    }
}

impl Listed for Member {
    const COLLECTION: Collection = Collection::Member;
    const KEYED_BY: KeyedBy = KeyedBy::Other;
    const FILTERS: &[&str] = &["namespace", "name", "cell_id"];

    fn rows(snapshot: &Snapshot, record: &Record, query: &Query, rows: &mut Vec<Self>) {
        let wanted = MemberRecord::from_record(record).and_then(|record| seen(snapshot, record)).filter(|member| {
            passes(query.namespace.as_ref(), &member.namespace)
                && passes(query.name.as_deref(), member.unit_key().name())
                && passes(query.cell_id.as_deref(), member.placed_on())
        });
        rows.extend(wanted.map(Arc::unwrap_or_clone));
    }
}
