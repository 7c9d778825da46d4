//! Scheduling units: groups whose members must be placed together, and lone members.

mod group;
mod key;
mod member;
mod status;

pub(crate) use group::default_timeout_ms;
pub use group::{Binding, Group, GroupPhase, Place};
pub use key::UnitKey;
pub use member::{Assumption, Member, Placement};
pub use status::{RoleCounts, SchedulingStatus, Unit, UnitStatus};
