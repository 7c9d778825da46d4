//! Members: the things that get a place.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::UnitKey;
use crate::check::{Checks, NAME_BYTES_MAX, Validate};
use crate::game_server::default_namespace;
use crate::input::Input;
use crate::{ErrorCode, Timestamp, is_default, named_enum, setters};

named_enum! {
    /// How a member holds its place.
    Placement {
        /// Tentatively, until it is bound, forgotten or expires.
        Assumed = "assumed",
        /// For good.
        Bound = "bound",
    }
}

/// A place that a scheduler holds for a member before binding it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Assumption {
    /// The cell.
    pub cell: String,
    /// The scheduler process that holds it.
    pub scheduler_id: String,
    /// When convergence drops it, in Unix nanoseconds. The store sets it.
    pub expires: Timestamp,
}

/// One member of a group, or a lone one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Member {
    /// Tells it from every other member of the store. Like the names, it has the characters of a cell id.
    pub uid: String,
    /// Its namespace, and its group's.
    #[serde(default = "default_namespace")]
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its group's name. Empty means none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: String,
    /// The scheduler that it is for. Empty means any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub scheduler_name: String,
    /// Which of its group's minimums it counts toward.
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Option<String>,
    /// The cell that it is bound to.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cell: Option<String>,
    /// The place held for it, until it is bound.
    #[serde(default, skip_serializing_if = "is_default")]
    pub assumption: Option<Assumption>,
    /// Whether it counts as placed, and how. The store sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placement: Option<Placement>,
    /// Ties it to the first group of its group's name that it met. The store sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    #[doc(hidden)]
    pub generation: u64,
}

impl Member {
    /// A lone member with no place.
    pub fn new(uid: impl Into<String>, namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            uid: uid.into(),
            namespace: namespace.into(),
            name: name.into(),
            group: String::new(),
            scheduler_name: String::new(),
            role: None,
            cell: None,
            assumption: None,
            placement: None,
            generation: 0,
        }
    }

    setters! {
        /// Puts it in a group.
        group: impl Into<String> => group.into();
        /// Sets the scheduler that it is for.
        scheduler_name: impl Into<String> => scheduler_name.into();
        /// Sets its role.
        role: impl Into<String> => Some(role.into());
        /// Binds it to a cell.
        cell: impl Into<String> => Some(cell.into());
    }

    /// Holds a place for it on a cell.
    #[must_use]
    pub fn assumed_on(mut self, cell: impl Into<String>, scheduler_id: impl Into<String>) -> Self {
        self.assumption =
            Some(Assumption { cell: cell.into(), scheduler_id: scheduler_id.into(), ..Assumption::default() });
        self
    }

    /// The unit that it belongs to.
    pub fn unit_key(&self) -> UnitKey {
        match self.group.as_str() {
            "" => UnitKey::single(&self.namespace, &self.name),
            group => UnitKey::group(&self.namespace, group),
        }
    }

    /// The cell that it is bound to or assumed on, if it counts as placed.
    pub fn placed_on(&self) -> Option<&str> {
        self.placement.and(self.cell.as_deref().or(self.assumption.as_ref().map(|assumption| &*assumption.cell)))
    }

    /// The placed test, for a store whose scheduler has this name.
    #[doc(hidden)]
    pub fn placement_for(&self, scheduler_name: &str) -> Option<Placement> {
        let is_whole = |assumption: &Assumption| !assumption.cell.is_empty() && !assumption.scheduler_id.is_empty();
        let is_ours = ["", "default-scheduler", scheduler_name].contains(&self.scheduler_name.as_str());
        let assumed = is_ours && self.assumption.as_ref().is_some_and(is_whole);
        self.cell.as_ref().map(|_| Placement::Bound).or(assumed.then_some(Placement::Assumed))
    }
}

impl Validate for Member {
    fn check(&self, checks: &mut Checks) {
        let unless_empty = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        checks
            .typed(ErrorCode::InvalidMember)
            .dotted_id("uid", &self.uid)
            .dotted_id("namespace", &self.namespace)
            .dotted_id("name", &self.name)
            .optional_id("group", &unless_empty(&self.group))
            .bytes("scheduler_name", self.scheduler_name.len(), NAME_BYTES_MAX)
            .optional_id("role", &self.role)
            .optional_id("cell", &self.cell);
        if let Some(assumption) = &self.assumption {
            checks.optional_id("assumption.cell", &unless_empty(&assumption.cell));
            checks.bytes("assumption.scheduler_id", assumption.scheduler_id.len(), NAME_BYTES_MAX);
        }
    }
}

impl Input for Member {
    fn stand_in() -> Self {
        Self::new("x", "x", "x")
    }
}
