//! Named ranges of host ports, and who holds what on a cell.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ErrorCode;
use crate::check::{Checks, Validate};
use crate::input::Input;

/// The range of whatever names none.
pub const DEFAULT_RANGE: &str = "default";

/// Host ports that every cell may hand out, both ends included. No two ranges overlap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PortRange {
    /// Names the range, with the characters of a cell id.
    pub name: String,
    /// The lowest port.
    #[schemars(range(min = 1))]
    pub min: u16,
    /// The highest port.
    pub max: u16,
}

impl PortRange {
    /// The ports from `min` to `max`.
    pub fn new(name: impl Into<String>, min: u16, max: u16) -> Self {
        Self { name: name.into(), min, max }
    }

    /// Whether `port` is in the range.
    pub fn contains(&self, port: u16) -> bool {
        (self.min..=self.max).contains(&port)
    }
}

/// The range named `default`, until it is set: 10000 to 20000.
impl Default for PortRange {
    fn default() -> Self {
        Self::new(DEFAULT_RANGE, 10_000, 20_000)
    }
}

impl Validate for PortRange {
    fn check(&self, checks: &mut Checks) {
        checks.typed(ErrorCode::InvalidRange).dotted_id("name", &self.name);
        check_ends(checks, self.min, self.max);
    }
}

pub(crate) fn check_ends(checks: &mut Checks, min: u16, max: u16) {
    if min == 0 || min > max {
        checks.fail("min", format!("must be 1 to max ({max}), not {min}"));
    }
}

impl Input for PortRange {
    fn stand_in() -> Self {
        Self::new("x", 1, u16::MAX)
    }
}

/// Ports that were asked of a cell's pool directly, and who keeps them taken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PortHolding {
    /// The pool's cell.
    pub cell_id: String,
    /// The pool's range.
    pub range: String,
    /// The owner.
    pub ref_id: String,
    /// The owner's ports, ascending.
    pub ports: Vec<u16>,
    /// The ports are freed when the last of these leaves.
    pub holders: BTreeSet<String>,
    /// The object that the ports are freed with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owned_by: Option<Box<crate::Owner>>,
}

impl PortHolding {
    #[doc(hidden)]
    pub fn new(cell_id: &str, range: &str, ref_id: &str, ports: Vec<u16>) -> Self {
        Self {
            cell_id: cell_id.into(),
            range: range.into(),
            ref_id: ref_id.into(),
            ports,
            holders: BTreeSet::new(),
            owned_by: None,
        }
    }
}

/// One range on one cell, at one revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct PortPool {
    /// The cell.
    pub cell_id: String,
    /// The range.
    pub range: PortRange,
    /// How many of its ports are free on the cell.
    pub free: u32,
    /// The cell's held ports, ascending: those in this range, and those in no range.
    pub held: Vec<HeldPort>,
}

impl PortPool {
    #[doc(hidden)]
    pub fn new(cell_id: &str, range: PortRange, free: u32, held: Vec<HeldPort>) -> Self {
        Self { cell_id: cell_id.to_owned(), range, free, held }
    }
}

/// A port, and the record that holds it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HeldPort {
    /// The host port.
    pub port: u16,
    /// The key of the record: an actual LRP, a game server or a holding.
    pub key: String,
}

impl HeldPort {
    #[doc(hidden)]
    pub fn new(port: u16, key: impl ToString) -> Self {
        Self { port, key: key.to_string() }
    }
}
