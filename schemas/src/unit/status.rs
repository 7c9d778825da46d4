//! How far a unit's scheduling has got.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Group, GroupPhase, Member, Placement, UnitKey};
use crate::check::quoted;
use crate::{Error, ErrorCode, Result, Timestamp, is_default, named_enum};

named_enum! {
    /// How far a unit's scheduling has got. `Scheduled` and `Timeout` are final.
    #[derive(Default)]
    SchedulingStatus {
        /// Nothing is known. Number 0.
        #[default]
        Unknown = "Unknown",
        /// It waits. Number 1.
        Pending = "Pending",
        /// It once reached its minimum, however it is doing now. Number 2.
        Scheduled = "Scheduled",
        /// Its deadline passed first. Number 3.
        Timeout = "Timeout",
    }
}

impl SchedulingStatus {
    const ALL: [Self; 4] = [Self::Unknown, Self::Pending, Self::Scheduled, Self::Timeout];

    /// Its number, from 0 to 3.
    pub fn number(self) -> u8 {
        self as u8
    }

    /// Its long name, such as `PendingStatus`.
    pub fn text(self) -> &'static str {
        ["UnknownStatus", "PendingStatus", "ScheduledStatus", "TimeoutStatus"][self as usize]
    }

    /// Reads a name, a long name or a number, or fails with `InvalidStatus`.
    pub fn decode(text: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|status| {
            [status.as_str(), status.text(), &status.number().to_string()]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(text))
        });
        found.ok_or_else(|| {
            let cause = format!("must be 0 to 3, or one of {}, not {}", Self::NAMES.join(", "), quoted(text));
            Error::invalid("status", cause).with_code(ErrorCode::InvalidStatus)
        })
    }

    /// The status of a group in the phase of this name. An unset or unknown one gives `Unknown`.
    pub fn of_group_phase(phase: &str) -> Self {
        phase.parse::<GroupPhase>().map_or(Self::Unknown, Self::from)
    }

    /// The status of a lone member in the phase of this name, in any case. The store never applies it by itself.
    pub fn of_member_phase(phase: &str) -> Self {
        match phase.to_ascii_lowercase().as_str() {
            "pending" => Self::Pending,
            "running" | "succeeded" | "failed" => Self::Scheduled,
            _ => Self::Unknown,
        }
    }

    /// Whether it can no longer change.
    pub fn is_final(self) -> bool {
        matches!(self, Self::Scheduled | Self::Timeout)
    }
}

impl TryFrom<i64> for SchedulingStatus {
    type Error = Error;

    fn try_from(number: i64) -> Result<Self> {
        Self::decode(&number.to_string())
    }
}

/// The members of one role.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct RoleCounts {
    /// How many exist.
    pub created: u32,
    /// How many are bound.
    pub bound: u32,
}

/// A unit's status, and what explains it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Unit {
    /// Its name.
    pub key: UnitKey,
    /// How far it has got.
    pub status: SchedulingStatus,
    /// Its group, with the phase.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<Group>,
    /// How many members exist, placed or not.
    pub created: u32,
    /// How many are assumed.
    pub assumed: u32,
    /// How many are bound.
    pub bound: u32,
    /// The counts of each role that has a minimum.
    #[serde(default, skip_serializing_if = "is_default")]
    pub roles: BTreeMap<String, RoleCounts>,
    /// How many more members a Scheduled group needs bound to meet its minimums again.
    pub shortfall: u32,
    /// When its group times out, unless it is Scheduled by then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deadline: Option<Timestamp>,
    /// When its status, shortfall or group last changed, in Unix nanoseconds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Option<Timestamp>,
    /// What caused that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
}

impl Unit {
    /// What its group lacks in members that exist, such as `2 members, among them 1 lead`. None if enough do.
    #[doc(hidden)]
    pub fn lacks_created(&self) -> Option<String> {
        self.lacks(self.created, |role| role.created)
    }

    /// The same for members that are bound.
    #[doc(hidden)]
    pub fn lacks_bound(&self) -> Option<String> {
        self.lacks(self.bound, |role| role.bound)
    }

    /// How many are missing in all, and of each role.
    fn missing(&self, total: u32, of: fn(&RoleCounts) -> u32) -> (u32, Vec<(&str, u32)>) {
        let Some(group) = &self.group else { return (0, Vec::new()) };
        let short =
            group.min_roles.iter().map(|(role, min)| (&**role, min.saturating_sub(self.roles.get(role).map_or(0, of))));
        let roles: Vec<(&str, u32)> = short.filter(|(_, missing)| *missing > 0).collect();
        let by_role = roles.iter().fold(0, |sum: u32, (_, missing)| sum.saturating_add(*missing));
        (group.min_member.saturating_sub(total).max(by_role), roles)
    }

    fn lacks(&self, total: u32, of: fn(&RoleCounts) -> u32) -> Option<String> {
        let (missing, roles) = self.missing(total, of);
        let roles: Vec<String> = roles.into_iter().map(|(role, missing)| format!("{missing} {role}")).collect();
        let among = if roles.is_empty() { String::new() } else { format!(", among them {}", roles.join(" and ")) };
        (missing > 0).then(|| format!("{missing} {}{among}", if missing == 1 { "member" } else { "members" }))
    }
}

#[doc(hidden)]
impl Unit {
    /// A unit of which nothing is known.
    pub fn blank(key: UnitKey) -> Self {
        Self {
            key,
            status: SchedulingStatus::Unknown,
            group: None,
            created: 0,
            assumed: 0,
            bound: 0,
            roles: BTreeMap::new(),
            shortfall: 0,
            deadline: None,
            since: None,
            reason: String::new(),
        }
    }

    /// Whether the two differ in more than their counts. Such a change is an event.
    pub fn differs_from(&self, other: &Self) -> bool {
        (self.status, self.shortfall, &self.group) != (other.status, other.shortfall, &other.group)
    }

    pub fn missing_bound(&self) -> u32 {
        self.missing(self.bound, |role| role.bound).0
    }

    /// Adds a member to the counts, or with a `sign` of -1 takes it out.
    pub fn count(&mut self, member: &Member, sign: i32) {
        let add = |count: &mut u32, applies: bool| *count = count.saturating_add_signed(sign * i32::from(applies));
        let is_bound = member.placement == Some(Placement::Bound);
        add(&mut self.created, true);
        add(&mut self.assumed, member.placement == Some(Placement::Assumed));
        add(&mut self.bound, is_bound);
        if let Some(role) = member.role.as_ref().and_then(|role| self.roles.get_mut(role)) {
            add(&mut role.created, true);
            add(&mut role.bound, is_bound);
        }
    }
}

/// A unit and its placed members, at one revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct UnitStatus {
    /// The status, and what explains it.
    #[serde(flatten)]
    pub unit: Unit,
    /// The bound and assumed members, by name and then uid.
    pub members: Vec<Member>,
    /// The revision that was read.
    pub revision: u64,
}

impl UnitStatus {
    #[doc(hidden)]
    pub fn new(unit: Unit, members: Vec<Member>, revision: u64) -> Self {
        Self { unit, members, revision }
    }
}
