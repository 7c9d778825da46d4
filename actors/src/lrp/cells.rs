//! The handle for cells.

use std::time::Duration;

use trimtab_engine::{Core, Tx, Watch};
use trimtab_schemas::check::{Checks, Validate, checked_dotted_id};
use trimtab_schemas::event::streams;
use trimtab_schemas::stored::{CellRecord, Id, Key};
use trimtab_schemas::{Cell, CellRegistration, Census, Listing, Query, Result, Taint, WatchOptions};

use super::rules::cell;
use super::{LrpFamily, leased};
use crate::listing::list;
use crate::reads::Reads;

/// The machines that run instances.
#[derive(Clone)]
pub struct Cells {
    pub(crate) core: Core,
}

impl Cells {
    /// Registers a cell, or keeps it present. A heartbeat that says nothing new writes nothing.
    ///
    /// While a cell that named its `agent` is present, a heartbeat from any other is a `Conflict`.
    pub async fn heartbeat(&self, registration: &CellRegistration) -> Result<Cell> {
        registration.validate()?;
        let ttl = registration.ttl_ms.map_or(self.core.settings.timing.cell_ttl, Duration::from_millis);
        let (key, ours) = (Key::Presence(registration.cell_id.as_str().into()), registration.clone());
        let same_ttl = |stored: &CellRegistration| stored.ttl_ms == registration.ttl_ms;
        let rule = move |tx: &mut Tx<'_>| cell::record(tx, &ours);
        leased::renew(&self.core, key, registration.clone(), Some(ttl), same_ttl, cell::must_be_same_agent, rule).await
    }

    /// Says whether `census` is of exactly the instances that the store lists as running on the cell. It writes
    /// nothing, and costs the same however many they are. If they differ, list the cell's instances and report on them.
    pub async fn confirm(&self, cell_id: &str, census: &Census) -> Result<bool> {
        let cell_id = checked_dotted_id("cell_id", cell_id)?;
        Ok(self.core.current().await?.census(cell_id) == *census)
    }

    /// Makes a cell absent now, without waiting for its last heartbeat to run out. Its taints stay.
    pub async fn end_presence(&self, cell_id: &str) -> Result<()> {
        let id = Id::from(checked_dotted_id("cell_id", cell_id)?);
        self.core.decide::<LrpFamily, _>(move |tx| cell::end_presence(tx, &id)).await
    }

    /// Makes a cell absent and deletes its record and taints, and says whether it had registered.
    /// A later heartbeat registers it anew.
    pub async fn forget(&self, cell_id: &str) -> Result<bool> {
        let id = Id::from(checked_dotted_id("cell_id", cell_id)?);
        self.core.decide::<LrpFamily, _>(move |tx| cell::forget(tx, &id)).await
    }

    /// Adds a taint, or replaces the one with its key.
    pub async fn set_taint(&self, cell_id: &str, taint: &Taint) -> Result<Cell> {
        Checks::default().dotted_id("cell_id", cell_id).include(taint).finish()?;
        let (id, taint) = (Id::from(cell_id), taint.clone());
        self.core.decide::<LrpFamily, _>(move |tx| cell::set_taint(tx, &id, &taint.key, Some(&taint))).await
    }

    /// Removes a taint. An absent one is fine.
    pub async fn remove_taint(&self, cell_id: &str, key: &str) -> Result<Cell> {
        Checks::default().dotted_id("cell_id", cell_id).dotted_id("key", key).finish()?;
        let (id, key) = (Id::from(cell_id), key.to_owned());
        self.core.decide::<LrpFamily, _>(move |tx| cell::set_taint(tx, &id, &key, None)).await
    }

    /// One cell, present or not.
    pub async fn get(&self, cell_id: &str) -> Result<Cell> {
        let id = Id::from(checked_dotted_id("cell_id", cell_id)?);
        let snapshot = self.core.current().await?;
        let record = snapshot.get::<CellRecord>(&Key::Cell(id.clone()))?.ok_or_else(|| cell::missing(cell_id))?;
        Ok(Cell::new(record, snapshot.entry(&Key::Presence(id)).is_some()))
    }

    /// Every cell that has registered, present or not. Filter: `cell_id`.
    pub async fn list(&self, query: &Query) -> Result<Listing<Cell>> {
        list(&self.core, query).await
    }

    /// Follows cells as they appear, change, are tainted, disappear and are forgotten.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        self.core.watch(options.within(streams::CELLS)?).await
    }
}
