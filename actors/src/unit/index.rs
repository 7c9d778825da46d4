//! The members of each unit.

use imbl::OrdSet;
use trimtab_engine::Index;
use trimtab_schemas::Member;
use trimtab_schemas::stored::{Decoded, Key, MemberRecord, Stored};

/// Pairs of a unit's key and a member's. Members that exist only as staged are here too.
#[derive(Clone, Debug, Default)]
pub(crate) struct MemberIndex(OrdSet<(Key, Key)>);

fn member_of(value: Option<&Decoded>) -> Option<&Member> {
    MemberRecord::from_record(&value?.record)?.either().map(|member| &**member)
}

impl Index for MemberIndex {
    fn name(&self) -> &str {
        "members"
    }

    fn covers(&self, key: &Key) -> bool {
        matches!(key, Key::Member(_))
    }

    fn update(&mut self, key: &Key, before: Option<&Decoded>, after: Option<&Decoded>) {
        let [before, after] = [before, after].map(|value| member_of(value).map(Member::unit_key));
        if before != after {
            before.map(|unit| self.0.remove(&(unit.stored(), key.clone())));
            self.0.extend(after.map(|unit| (unit.stored(), key.clone())));
        }
    }
}

impl MemberIndex {
    /// The keys of a unit's members, in order of uid.
    pub(crate) fn of<'a>(&'a self, unit: &'a Key) -> impl Iterator<Item = &'a Key> {
        let pairs = self.0.range((unit.clone(), Key::Identity)..);
        pairs.take_while(move |(owner, _)| owner == unit).map(|(_, member)| member)
    }

    /// The keys of the units that have members.
    pub(super) fn units(&self) -> impl Iterator<Item = &Key> {
        let after = |unit: &&Key| self.0.range(((*unit).clone(), Key::Stray("".into()))..).next().map(|(unit, _)| unit);
        std::iter::successors(self.0.get_min().map(|(unit, _)| unit), after)
    }
}
