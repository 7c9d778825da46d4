//! The family's rules. The live store and a scheduler's private snapshot both run them.

pub(super) mod bind;
mod edit;
pub(crate) mod groups;
pub(crate) mod members;
pub(super) mod upkeep;

pub(super) use edit::unfinished_unit;
use trimtab_schemas::check::Checks;
use trimtab_schemas::stored::Key;
use trimtab_schemas::{Error, ErrorCode, Result, UnitKey};

/// A member's key, or `InvalidMember`.
pub(super) fn member_key(uid: &str) -> Result<Key> {
    Checks::default().typed(ErrorCode::InvalidMember).dotted_id("uid", uid).finish().map(|()| Key::Member(uid.into()))
}

fn timed_out(unit: &UnitKey) -> Error {
    Error::new(ErrorCode::UnitTimedOut, format!("{unit} has timed out; make the group again under a new uid"))
}

fn already_placed(uid: &str, cell: &str) -> Error {
    Error::new(ErrorCode::AlreadyPlaced, format!("the member {uid} is placed on {cell} already"))
}
