//! What every family checks of a record that an object owns.

use trimtab_engine::Tx;
use trimtab_schemas::{Error, ErrorCode, Object, Owner, Precondition, Result};

/// Whether that life of the object is still stored. An unreadable object might be it, so that is `Corrupt`.
pub(crate) fn is_alive(tx: &mut Tx<'_>, owner: &Owner) -> Result<bool> {
    Ok(tx
        .get::<Object>(&owner.key.stored())?
        .is_some_and(|object| object.tag.is_some_and(|tag| tag.epoch == owner.uid)))
}

/// The owner that `what` has after a write that names `given`.
///
/// Only a write that has seen the stored version can take a record from a living owner. One that names no owner
/// keeps the stored one, unless that is gone: the record would be deleted just after it was written.
pub(crate) fn after_write(
    tx: &mut Tx<'_>,
    stored: Option<&Owner>,
    given: Option<&Owner>,
    precondition: Precondition,
    what: impl FnOnce() -> String,
) -> Result<Option<Box<Owner>>> {
    let owner = match (stored, given) {
        _ if stored == given => stored,
        (_, None) => stored.filter(|stored| is_alive(tx, stored).unwrap_or(true)),
        (_, Some(given)) if !is_alive(tx, given)? => {
            let cause = format!("the object {} is not stored with the uid {}", given.key, given.uid);
            return Err(Error::invalid("owned_by", cause));
        }
        (Some(stored), _) if !matches!(precondition, Precondition::Tag(_)) && is_alive(tx, stored)? => {
            return Err(Error::new(ErrorCode::Conflict, format!("{} belongs to {}", what(), stored.key)));
        }
        _ => given,
    };
    Ok(owner.cloned().map(Box::new))
}
