//! Cells and domains.

use std::time::Duration;

use hyper::Method;
use trimtab_schemas::check::{Validate, checked_dotted_id};

use super::Client;
use super::transport::Repeat::{Harmless, Once, Read};
use super::transport::Request;
use crate::{Cell, CellRegistration, Census, Domain, Listing, Query, Result, Taint};

/// Cells and domains.
impl Client {
    /// Registers a cell, or keeps it present. This is sent again even if its outcome is unknown, so a
    /// late copy can keep the cell present for one more time to live.
    pub async fn heartbeat_cell(&self, registration: &CellRegistration) -> Result<Cell> {
        registration.validate()?;
        self.call(Request::new(Harmless, Method::PUT, &["cells", &registration.cell_id]).json(registration)).await
    }

    /// Says whether `census` is of exactly the instances that the store lists as running on the cell.
    pub async fn confirm_cell(&self, cell_id: &str, census: &Census) -> Result<bool> {
        #[derive(serde::Deserialize)]
        struct Answer {
            confirmed: bool,
        }
        let request = Request::new(Read, Method::POST, &["cells", checked_dotted_id("cell_id", cell_id)?, "confirm"]);
        Ok(self.call::<Answer>(request.json(census)).await?.confirmed)
    }

    /// Makes a cell absent now.
    pub async fn end_cell_presence(&self, cell_id: &str) -> Result<()> {
        self.call(Request::new(Once, Method::DELETE, &["cells", checked_dotted_id("cell_id", cell_id)?])).await
    }

    /// Makes a cell absent and deletes its record and taints, and says whether it had registered.
    pub async fn forget_cell(&self, cell_id: &str) -> Result<bool> {
        let request = Request::new(Once, Method::DELETE, &["cells", checked_dotted_id("cell_id", cell_id)?]);
        self.remove(request.query(&[("forget", true)])).await
    }

    /// Adds a taint to a cell, or replaces the one with its key.
    pub async fn set_cell_taint(&self, cell_id: &str, taint: &Taint) -> Result<Cell> {
        let path = ["cells", checked_dotted_id("cell_id", cell_id)?, "taints", checked_dotted_id("key", &taint.key)?];
        self.call(Request::new(Once, Method::PUT, &path).json(taint)).await
    }

    /// Removes a taint from a cell.
    pub async fn remove_cell_taint(&self, cell_id: &str, key: &str) -> Result<Cell> {
        let path = ["cells", checked_dotted_id("cell_id", cell_id)?, "taints", checked_dotted_id("key", key)?];
        self.call(Request::new(Once, Method::DELETE, &path)).await
    }

    /// One cell, present or not.
    pub async fn get_cell(&self, cell_id: &str) -> Result<Cell> {
        self.call(Request::get(&["cells", checked_dotted_id("cell_id", cell_id)?])).await
    }

    /// Every cell that has registered.
    pub async fn list_cells(&self, query: &Query) -> Result<Listing<Cell>> {
        self.call(Request::get(&["cells"]).query(query)).await
    }

    /// Makes a domain fresh for `ttl`, or for ever if that is zero.
    pub async fn upsert_domain(&self, name: &str, ttl: Duration) -> Result<Domain> {
        let request = Request::new(Once, Method::PUT, &["domains", checked_dotted_id("name", name)?]);
        self.call(request.json(&Domain::new(name, ttl))).await
    }
}
