//! Groups, and the lists that bind them.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{SchedulingStatus, UnitKey};
use crate::check::{Checks, TTL_MS_MAX, Validate, is_id};
use crate::game_server::default_namespace;
use crate::input::Input;
use crate::{ErrorCode, Timestamp, is_default, named_enum, setters, whole_millis};

const ROLES_MAX: usize = 64;

named_enum! {
    /// How far a group has got. The store moves it among the first four; the rest are for its users to set.
    GroupPhase {
        /// Too few members exist.
        Pending = "Pending",
        /// Enough members exist, so it may be tried.
        PreScheduling = "PreScheduling",
        /// Enough members were bound, once.
        Scheduled = "Scheduled",
        /// Its deadline passed first.
        Timeout = "Timeout",
        /// Scheduled, and running.
        Running = "Running",
        /// Scheduled, and finished.
        Finished = "Finished",
        /// Scheduled, and failed.
        Failed = "Failed",
        /// Any other text.
        #[serde(other)]
        Unknown = "Unknown",
    }
}

impl From<GroupPhase> for SchedulingStatus {
    fn from(phase: GroupPhase) -> Self {
        match phase {
            GroupPhase::Pending | GroupPhase::PreScheduling => Self::Pending,
            GroupPhase::Scheduled | GroupPhase::Running | GroupPhase::Finished | GroupPhase::Failed => Self::Scheduled,
            GroupPhase::Timeout => Self::Timeout,
            GroupPhase::Unknown => Self::Unknown,
        }
    }
}

/// Members that must be placed together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Group {
    /// Tells it from earlier groups of its name. Like the names, it has the characters of a cell id.
    pub uid: String,
    /// Its namespace.
    #[serde(default = "default_namespace")]
    pub namespace: String,
    /// The name that its members give.
    pub name: String,
    /// How many members must be bound together.
    #[schemars(range(min = 1, max = Group::MEMBERS_MAX))]
    pub min_member: u32,
    /// How many of those must have each role.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min_roles: BTreeMap<String, u32>,
    /// How long after its creation it times out; 5 minutes by default. 0 means never.
    #[serde(default = "default_timeout_ms")]
    pub timeout_ms: u64,
    /// When it was created, in Unix nanoseconds. The default is now, and it cannot change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub creation_time: Option<Timestamp>,
    /// How far it has got. Leave it out, unless you mirror groups that are kept elsewhere.
    #[serde(default, skip_serializing_if = "is_default")]
    pub phase: Option<GroupPhase>,
}

pub(crate) fn default_timeout_ms() -> u64 {
    300_000
}

impl Group {
    /// The largest gang: the most members that a unit may have, need, or bind in one call.
    pub const MEMBERS_MAX: u32 = 10_000;

    /// A group that needs `min_member` members within 5 minutes.
    pub fn new(uid: impl Into<String>, namespace: impl Into<String>, name: impl Into<String>, min_member: u32) -> Self {
        Self {
            uid: uid.into(),
            namespace: namespace.into(),
            name: name.into(),
            min_member,
            min_roles: BTreeMap::new(),
            timeout_ms: default_timeout_ms(),
            creation_time: None,
            phase: None,
        }
    }

    setters! {
        /// Sets the creation time.
        creation_time: impl Into<Timestamp> => Some(creation_time.into());
        /// Sets the phase.
        phase: GroupPhase => Some(phase);
    }

    /// Sets how long it may wait. Zero means for ever.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout_ms = whole_millis(timeout);
        self
    }

    /// Sets the minimum for one role.
    #[must_use]
    pub fn min_role(mut self, role: impl Into<String>, count: u32) -> Self {
        self.min_roles.insert(role.into(), count);
        self
    }

    /// Its unit.
    pub fn unit_key(&self) -> UnitKey {
        UnitKey::group(&self.namespace, &self.name)
    }

    /// When a stored group times out, if it does.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.creation_time
            .filter(|_| self.timeout_ms > 0)
            .map(|created| created.plus(Duration::from_millis(self.timeout_ms)))
    }
}

impl Validate for Group {
    fn check(&self, checks: &mut Checks) {
        checks
            .include(&self.unit_key())
            .dotted_id("uid", &self.uid)
            .range("min_member", self.min_member, 1..=Self::MEMBERS_MAX.into())
            .range("timeout_ms", self.timeout_ms, 0..=TTL_MS_MAX)
            .count("min_roles", self.min_roles.len(), ROLES_MAX);
        for role in self.min_roles.keys() {
            checks.dotted_id("min_roles", role);
        }
        let sum: u64 = self.min_roles.values().copied().map(u64::from).sum();
        if sum > self.min_member.into() {
            checks.fail("min_roles", format!("add up to {sum}, which is more than min_member"));
        }
    }
}

impl Input for Group {
    fn stand_in() -> Self {
        Self::new("x", "x", "x", Self::MEMBERS_MAX)
    }
}

/// One member of a binding, and its cell.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Place {
    /// The member's uid. An absent member is created.
    pub uid: String,
    /// The cell to bind it to.
    pub cell: String,
    /// The name of a member that is created. The default is its uid.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Its role, if that is to be set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<String>,
}

impl Place {
    /// A member on a cell.
    pub fn new(uid: impl Into<String>, cell: impl Into<String>) -> Self {
        Self { uid: uid.into(), cell: cell.into(), name: None, role: None }
    }

    setters! {
        /// Sets the name of a member that is created.
        name: impl Into<String> => Some(name.into());
        /// Sets the role.
        role: impl Into<String> => Some(role.into());
    }
}

impl Validate for Place {
    fn check(&self, checks: &mut Checks) {
        checks.dotted_id("uid", &self.uid).dotted_id("cell", &self.cell);
        checks.optional_id("name", &self.name).optional_id("role", &self.role);
    }
}

/// Members of one group, to be bound all or none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Binding {
    /// The group's namespace.
    pub namespace: String,
    /// The group's name.
    pub name: String,
    /// The group's uid.
    pub uid: String,
    /// The members and their cells.
    pub members: Vec<Place>,
}

impl Binding {
    /// These places, in this group.
    pub fn new(group: &Group, members: impl IntoIterator<Item = Place>) -> Self {
        let Group { namespace, name, uid, .. } = group.clone();
        Self { namespace, name, uid, members: members.into_iter().collect() }
    }

    /// The group's unit.
    pub fn unit_key(&self) -> UnitKey {
        UnitKey::group(&self.namespace, &self.name)
    }
}

impl Validate for Binding {
    fn check(&self, checks: &mut Checks) {
        let fits = self.members.len() <= Group::MEMBERS_MAX as usize;
        checks.include(&self.unit_key()).dotted_id("uid", &self.uid).count(
            "members",
            self.members.len(),
            Group::MEMBERS_MAX as usize,
        );
        if !fits || ![&self.namespace, &self.name, &self.uid].iter().all(|id| is_id(id, true)) {
            return;
        }
        checks.typed(ErrorCode::InvalidMember).each("members", &self.members);
        let mut seen = HashSet::new();
        for (position, place) in self.members.iter().enumerate() {
            checks.require(
                seen.insert(&place.uid),
                format_args!("members[{position}].uid"),
                "is an earlier member's too",
            );
        }
    }
}

impl Input for Binding {
    fn stand_in() -> Self {
        Self::new(&Group::stand_in(), [])
    }
}
