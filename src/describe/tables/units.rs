//! Members, groups and their units.

use crate::{Group, Member, Unit};

use crate::describe::layout::{Table, age, dash_if_empty, joined, millis, or_dash, titled};

pub fn groups(groups: &[Group]) -> Table {
    let row = |group: &Group| {
        [
            format!("{}/{}", group.namespace, group.name),
            group.uid.clone(),
            or_dash(group.phase),
            group.min_member.to_string(),
            dash_if_empty(joined(group.min_roles.iter().map(|(role, count)| format!("{count} {role}")))),
            if group.timeout_ms == 0 { "never".to_owned() } else { millis(group.timeout_ms) },
            or_dash(group.creation_time.map(age)),
        ]
    };
    titled(["GROUP", "UID", "PHASE", "MINIMUM", "ROLES", "TIMEOUT", "AGE"], groups.iter().map(row))
}

/// Like `bound on ash`.
pub fn place(member: &Member) -> String {
    member.placement.zip(member.placed_on()).map_or("unplaced".to_owned(), |(how, cell)| format!("{how} on {cell}"))
}

pub fn members(members: &[Member]) -> Table {
    let row = |member: &Member| {
        let name = format!("{}/{}", member.namespace, member.name);
        [name, member.uid.clone(), dash_if_empty(&member.group), or_dash(member.role.as_ref()), place(member)]
    };
    titled(["MEMBER", "UID", "GROUP", "ROLE", "PLACE"], members.iter().map(row))
}

pub fn units(units: &[Unit]) -> Table {
    let row = |unit: &Unit| {
        let [created, assumed, bound, shortfall] =
            [unit.created, unit.assumed, unit.bound, unit.shortfall].map(|count| count.to_string());
        let minimum = or_dash(unit.group.as_ref().map(|group| group.min_member));
        [unit.key.to_string(), unit.status.to_string(), minimum, created, assumed, bound, shortfall]
    };
    titled(["UNIT", "STATUS", "MINIMUM", "CREATED", "ASSUMED", "BOUND", "SHORTFALL"], units.iter().map(row))
}
