//! Pools of ports.

use hyper::Method;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_schemas::check::checked_dotted_id;

use super::Client;
use super::transport::Repeat::Once;
use super::transport::Request;
use crate::{Listing, PortHolding, PortPool, Query, Result};

/// Pools of ports.
impl Client {
    async fn ask_pool(&self, cell_id: &str, range: &str, verb: &str, body: Value) -> Result<Vec<u16>> {
        #[derive(Deserialize)]
        struct Answer {
            ports: Vec<u16>,
        }
        let path = ["port-pools", checked_dotted_id("cell_id", cell_id)?, checked_dotted_id("range", range)?, verb];
        Ok(self.call::<Answer>(Request::new(Once, Method::POST, &path).json(&body)).await?.ports)
    }

    /// Gives an owner ports from a cell's pool, or adds a holder to those that it has.
    pub async fn allocate_ports(
        &self,
        cell_id: &str,
        range: &str,
        ref_id: &str,
        id: &str,
        count: usize,
        contiguous: bool,
    ) -> Result<Vec<u16>> {
        let body = json!({"ref_id": ref_id, "id": id, "count": count, "contiguous": contiguous});
        self.ask_pool(cell_id, range, "allocate", body).await
    }

    /// Records ports that were chosen elsewhere.
    pub async fn set_ports_used(
        &self,
        cell_id: &str,
        range: &str,
        ref_id: &str,
        id: &str,
        ports: &[u16],
    ) -> Result<Vec<u16>> {
        self.ask_pool(cell_id, range, "set-used", json!({"ref_id": ref_id, "id": id, "ports": ports})).await
    }

    /// Drops a holder, and with the last one frees the owner's ports.
    pub async fn release_ports(&self, cell_id: &str, range: &str, ref_id: &str, id: &str) -> Result<()> {
        self.ask_pool(cell_id, range, "release", json!({"ref_id": ref_id, "id": id})).await.map(drop)
    }

    /// What is free in one pool, and which record holds each of the rest.
    pub async fn get_port_pool(&self, cell_id: &str, range: &str) -> Result<PortPool> {
        self.call(Request::get(&[
            "port-pools",
            checked_dotted_id("cell_id", cell_id)?,
            checked_dotted_id("range", range)?,
        ]))
        .await
    }

    /// The owners that asked pools directly.
    pub async fn list_port_holdings(&self, query: &Query) -> Result<Listing<PortHolding>> {
        self.call(Request::get(&["port-holdings"]).query(query)).await
    }
}
