//! What every family checks of a record that an object owns.

use std::sync::Arc;

use trimtab_engine::Tx;
use trimtab_schemas::{Error, ErrorCode, Object, Owner, Precondition, Result};

/// Whether `stored`, which is what the owner's key holds, is the life of the object that `owner` names.
pub(crate) fn is_life_of(owner: &Owner, stored: Option<&Arc<Object>>) -> bool {
    stored.and_then(|object| object.tag).is_some_and(|tag| tag.epoch == owner.uid)
}

/// Whether that life of the object is still stored. An unreadable object might be it, so that is `Corrupt`.
pub(crate) fn is_alive(tx: &mut Tx<'_>, owner: &Owner) -> Result<bool> {
    Ok(is_life_of(owner, tx.get(&owner.key.stored())?.as_ref()))
}

/// The owner that `what` has after a write that names `given`. `stored` is its owner now, if it is stored.
///
/// Only a write that has seen the stored version can take a record from a living owner, or adopt one that has no
/// owner: two things may have been given one name by chance. One that names no owner
/// keeps the stored one, unless that is gone: the record would be deleted just after it was written.
pub(crate) fn after_write(
    tx: &mut Tx<'_>,
    stored: Option<Option<&Owner>>,
    given: Option<&Owner>,
    precondition: Precondition,
    what: impl FnOnce() -> String,
) -> Result<Option<Box<Owner>>> {
    let (is_blind, stored) = (stored.is_some() && !matches!(precondition, Precondition::Tag(_)), stored.flatten());
    let owner = match (stored, given) {
        _ if stored == given => stored,
        (_, None) => stored.filter(|stored| is_alive(tx, stored).unwrap_or(true)),
        (_, Some(given)) if !is_alive(tx, given)? => {
            let cause = format!("the object {} is not stored with the uid {}", given.key, given.uid);
            return Err(Error::invalid("owned_by", cause).with_code(ErrorCode::Conflict));
        }
        (None, _) if is_blind => {
            return Err(Error::new(ErrorCode::Conflict, format!("{} exists already, and has no owner", what())));
        }
        (Some(stored), _) if is_blind && is_alive(tx, stored)? => {
            return Err(Error::new(ErrorCode::Conflict, format!("{} belongs to {}", what(), stored.key)));
        }
        _ => given,
    };
    Ok(owner.cloned().map(Box::new))
}
