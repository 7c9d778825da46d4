//! What an instance of a sticky process waits for before it is given its index's folder.

use super::Cell;
use crate::{Connection, Instance, Query};

/// The error says what the instance must wait for.
pub(super) async fn must_be_usable(cell: &Cell, instance: &Instance) -> Result<(), String> {
    let unreadable = |error| format!("its folder cannot be read: {error}");
    // The store may have given up on an instance while this cell was away.
    if let Some(last) = cell.folder.sticky_holder(instance).map_err(unreadable)? {
        return Err(format!("the last instance of its index, {last}, has not ended"));
    }
    let folder = cell.folder.sticky_of(instance).0;
    if folder.try_exists().map_err(unreadable)? || !has_had_data(cell, instance).await? {
        return Ok(());
    }
    // A database that started empty would look healthy.
    Err(format!(
        "its data is missing; give the cell the --data-dir that it had, or put the data back, or to start empty make \
         the folder {}",
        folder.display()
    ))
}

async fn has_had_data(cell: &Cell, instance: &Instance) -> Result<bool, String> {
    let homes = cell.call(cell.client.list_homes(&Query::all().process_guid(&instance.process_guid))).await;
    let homes = homes.map_err(|error| format!("its home cannot be read: {}", error.detail()))?.items;
    Ok(homes.iter().any(|it| it.index == instance.index && it.cell_id.as_deref() == Some(cell.id()) && it.has_data))
}
