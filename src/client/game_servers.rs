//! Game servers and allocations.

use std::time::Duration;

use hyper::Method;
use serde_json::json;
use trimtab_schemas::check::checked_dotted_id;
use trimtab_schemas::whole_millis;

use super::transport::Repeat::{self, Harmless, Once};
use super::transport::Request;
use super::{Client, resources};
use crate::{Allocation, AllocationRequest, Epoch, GameServer, Listing, Query, Result, ServerUpdate, WorkloadReport};

fn about(repeat: Repeat, method: Method, namespace: &str, name: &str, rest: &[&str]) -> Result<Request> {
    resources::about::<GameServer>(repeat, method, &[namespace, name], rest)
}

/// Game servers and allocations.
impl Client {
    /// Changes labels, annotations, conditions, counters and the like, all or none.
    pub async fn update_game_server(&self, namespace: &str, name: &str, update: &ServerUpdate) -> Result<GameServer> {
        self.call(about(Once, Method::PATCH, namespace, name, &[])?.json(update)).await
    }

    /// Says how a server's workload is doing.
    pub async fn report_workload(&self, namespace: &str, name: &str, report: &WorkloadReport) -> Result<GameServer> {
        self.call(about(Once, Method::POST, namespace, name, &["workload"])?.json(report)).await
    }

    /// Says that a server is healthy. This is sent again even if its outcome is unknown.
    pub async fn ping_game_server(&self, namespace: &str, name: &str, uid: Option<Epoch>) -> Result<()> {
        self.call(about(Harmless, Method::POST, namespace, name, &["ping"])?.json(&json!({"uid": uid}))).await
    }

    /// Takes one server. A request with no key is given one first, so that trying another daemon cannot take two.
    /// A keyless one is sent only once.
    pub async fn allocate_server(&self, request: &AllocationRequest) -> Result<Allocation> {
        let mut request = request.clone();
        request.request_key = request.request_key.or_else(|| (!request.keyless).then(trimtab_engine::random_key));
        let repeat = if request.keyless { Once } else { Harmless };
        self.call(Request::new(repeat, Method::POST, &["allocations"]).json(&request)).await
    }

    /// Ends an allocation.
    pub async fn release_server(&self, namespace: &str, name: &str, request_key: &str) -> Result<()> {
        self.call(about(Once, Method::POST, namespace, name, &["release"])?.json(&json!({"request_key": request_key})))
            .await
    }

    /// Sets a server aside for `time`, or until further notice if that is zero.
    pub async fn reserve_game_server(&self, namespace: &str, name: &str, time: Duration) -> Result<GameServer> {
        let body = json!({"duration_ms": whole_millis(time)});
        self.call(about(Once, Method::POST, namespace, name, &["reserve"])?.json(&body)).await
    }

    /// Makes a Reserved server Idle now.
    pub async fn unreserve_game_server(&self, namespace: &str, name: &str) -> Result<GameServer> {
        self.call(about(Once, Method::POST, namespace, name, &["unreserve"])?).await
    }

    /// The allocation that a request key holds.
    pub async fn get_allocation(&self, namespace: &str, request_key: &str) -> Result<Allocation> {
        let (namespace, key) =
            (checked_dotted_id("namespace", namespace)?, checked_dotted_id("request_key", request_key)?);
        self.call(Request::get(&["allocations", namespace, key])).await
    }

    /// Allocations.
    pub async fn list_allocations(&self, query: &Query) -> Result<Listing<Allocation>> {
        self.call(Request::get(&["allocations"]).query(query)).await
    }
}
