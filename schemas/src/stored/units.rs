//! Units and members as they are stored.
//!
//! A change to more members than one transaction holds takes effect by one write of their unit.
//! Until each member's record has caught up, it is read through that unit.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Epoch, Member, Placement, Timestamp, Unit, UnitKey, is_default};

/// Every write of one of a unit's members rewrites this too, so it guards them all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct UnitRecord {
    /// What readers see.
    pub unit: Unit,
    /// The generation that new members get. It rises when a group is deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generation: u64,
    /// Members of lower generations belong to an earlier group, and are neither counted nor listed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub counted_from: u64,
    /// The uid of the group that was last deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_group: Option<String>,
    /// The large bind that is under way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub staging: Option<Staging>,
    /// The group has timed out, and some members' records still have their assumptions.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dropping_assumptions: bool,
}

/// One attempt at a large bind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Staging {
    /// A hash of the binding, so that a retry carries on where the first try stopped.
    pub attempt: Epoch,
    /// When it began, or was published.
    pub since: Timestamp,
    /// It has taken effect.
    pub published: bool,
}

impl UnitRecord {
    /// The record of a unit of which nothing is known.
    pub fn blank(key: UnitKey) -> Self {
        let unit = Unit::blank(key);
        Self { unit, generation: 0, counted_from: 0, last_group: None, staging: None, dropping_assumptions: false }
    }

    /// Whether one of the unit's members belongs to its present group, or to none yet.
    pub fn counts(&self, member: &Member) -> bool {
        member.generation >= self.counted_from
    }

    /// The attempt that has taken effect, while its members' records catch up.
    pub fn published(&self) -> Option<Epoch> {
        self.staging.filter(|staging| staging.published).map(|staging| staging.attempt)
    }

    /// Whether some members' records may be behind.
    pub fn is_unfinished(&self) -> bool {
        self.published().is_some() || self.dropping_assumptions
    }
}

/// A member, and what a large bind would make of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct MemberRecord {
    /// None if it exists only as staged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub member: Option<Arc<Member>>,
    /// It counts once its unit has published this attempt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub staged: Option<Staged>,
    /// The last write only caught up with a publication, whose events have told of it already.
    #[serde(default, skip_serializing_if = "is_default")]
    pub caught_up: bool,
}

/// A member as one attempt would leave it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Staged {
    /// The attempt.
    pub attempt: Epoch,
    /// The member, bound.
    pub member: Arc<Member>,
}

impl From<Member> for MemberRecord {
    fn from(member: Member) -> Self {
        Self { member: Some(Arc::new(member)), ..Self::default() }
    }
}

impl MemberRecord {
    /// The member, or else the staged one. Both are of one unit.
    pub fn either(&self) -> Option<&Arc<Member>> {
        self.member.as_ref().or(self.staged.as_ref().map(|staged| &staged.member))
    }

    /// What this attempt has staged here.
    pub fn staged_by(&self, attempt: Option<Epoch>) -> Option<&Arc<Member>> {
        self.staged.as_ref().filter(|staged| Some(staged.attempt) == attempt).map(|staged| &staged.member)
    }

    /// The member as readers see it.
    pub fn seen_through(&self, unit: &UnitRecord) -> Option<Arc<Member>> {
        let member = self.staged_by(unit.published()).or(self.member.as_ref())?;
        let dropped = unit.dropping_assumptions && member.placement == Some(Placement::Assumed) && unit.counts(member);
        Some(if dropped {
            Arc::new(Member { assumption: None, placement: None, ..(**member).clone() })
        } else {
            member.clone()
        })
    }
}
