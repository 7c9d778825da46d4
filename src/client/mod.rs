//! A client for a daemon's HTTP API.

mod transport;
mod watch;

use std::time::Duration;

use reqwest::Method;
use reqwest::header::{IF_MATCH, IF_NONE_MATCH};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use transport::Repeat::{Harmless, Once, Read};
use transport::{Reply, Request, Transport};
use trimtab_schemas::check::{Checks, Validate, checked_dotted_id, checked_guid};

use crate::{
    ActualLrp, Applied, Cell, CellRegistration, ConvergenceReport, DesiredLrp, Domain, Effect, Evacuation, Instance,
    Listing, Query, Result, RunReport, Status, StopRequest, Taint, Watch, WatchOptions,
};

/// Talks to one or more daemons of one store. Clones share connections.
///
/// Each call does what the method of [`Lrps`](crate::Lrps), [`Cells`](crate::Cells) or
/// [`Domains`](crate::Domains) does. It goes to the server that last answered, then to the others.
/// A write whose outcome is unknown is sent again only if the store would recognise the repeat.
///
/// ```no_run
/// # #[tokio::main]
/// # async fn main() -> trimtab::Result<()> {
/// let client = trimtab::Client::new(["http://127.0.0.1:7460", "http://127.0.0.1:7461"])?;
/// client.scale_lrp("web", 5).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    transport: Transport,
}

fn effect(reply: &Reply) -> Effect {
    let header = reply.headers.get("trimtab-effect").and_then(|value| value.to_str().ok());
    header.and_then(|text| text.parse().ok()).unwrap_or(Effect::Changed)
}

fn holder(instance: &Instance) -> Result<Value> {
    instance.validate().map(|()| json!({"instance_guid": instance.instance_guid, "cell_id": instance.cell_id}))
}

impl Client {
    /// A client of these servers, such as `http://127.0.0.1:7460`. Nothing is contacted yet.
    pub fn new(servers: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Ok(Self { transport: Transport::new(servers, Duration::from_secs(20))? })
    }

    /// Sets how long each server may take to answer; 20 seconds by default.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.transport.timeout = timeout;
        self
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.transport.call(request).await?.json()
    }

    async fn apply(&self, request: Request) -> Result<Applied<DesiredLrp>> {
        let reply = self.transport.call(request).await?;
        Ok(Applied::new(reply.json()?, effect(&reply)))
    }

    async fn report<T: DeserializeOwned>(&self, process_guid: &str, index: u32, verb: &str, body: Value) -> Result<T> {
        let path = ["actual-lrps", checked_guid(process_guid)?, &index.to_string(), verb];
        // Only these two do nothing once their instance is gone. A late copy of any other could fall on its successor.
        let repeat = if matches!(verb, "crash" | "evacuate") { Harmless } else { Once };
        self.call(Request::new(repeat, Method::POST, &path).json(&body)).await
    }

    async fn delete_instance(
        &self,
        collection: &str,
        process_guid: &str,
        index: u32,
        instance_guid: &str,
    ) -> Result<()> {
        Checks::default().id("process_guid", process_guid).id("instance_guid", instance_guid).finish()?;
        let path = [collection, process_guid, &index.to_string(), instance_guid];
        self.call(Request::new(Harmless, Method::DELETE, &path)).await
    }

    /// Follows changes. The stream resumes by itself on any server, with no gap or repeat, and fails
    /// if none answers for two minutes. Kinds of event that this release does not know are passed over.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        watch::open(self.transport.clone(), options).await
    }

    /// The state of the store, as the server that answers sees it.
    pub async fn status(&self) -> Result<Status> {
        self.call(Request::get(&["status"])).await
    }

    /// Runs one convergence pass now.
    pub async fn converge_lrps(&self) -> Result<ConvergenceReport> {
        self.call(Request::new(Harmless, Method::POST, &["converge"])).await
    }

    /// Reports what a pass would do now.
    pub async fn converge_lrps_dry_run(&self) -> Result<ConvergenceReport> {
        self.call(Request::new(Read, Method::POST, &["converge"]).query(&[("dry_run", true)])).await
    }
}

/// Desired LRPs.
impl Client {
    fn put(lrp: &DesiredLrp) -> Result<Request> {
        lrp.validate().map(|()| Request::new(Once, Method::PUT, &["desired-lrps", &lrp.process_guid]).json(lrp))
    }

    /// Creates or overwrites a desired LRP.
    pub async fn desire_lrp(&self, lrp: &DesiredLrp) -> Result<Applied<DesiredLrp>> {
        self.apply(Self::put(lrp)?).await
    }

    /// Swaps, creates (no `before`) or removes (no `after`) a desired LRP, if the stored one is `before`.
    pub async fn change_desired_lrp(
        &self,
        before: Option<&DesiredLrp>,
        after: Option<&DesiredLrp>,
    ) -> Result<Option<Applied<DesiredLrp>>> {
        trimtab_schemas::validate_change(before, after)?;
        let Some(before) = before else {
            let Some(after) = after else { return Ok(None) };
            return self.apply(Self::put(after)?.header(IF_NONE_MATCH, "*".to_owned())).await.map(Some);
        };
        // The server compares tags only, so the fields are compared here, on the version that the tag names.
        let stored = self.get_desired_lrp(&before.process_guid).await?;
        stored.must_match(before)?;
        let etag = format!("\"{}\"", stored.tag.unwrap_or_default());
        match after {
            Some(after) => self.apply(Self::put(after)?.header(IF_MATCH, etag)).await.map(Some),
            None => {
                let request = Request::new(Once, Method::DELETE, &["desired-lrps", &before.process_guid]);
                self.call::<()>(request.header(IF_MATCH, etag)).await.map(|()| None)
            }
        }
    }

    /// Changes only how many copies should run.
    pub async fn scale_lrp(&self, process_guid: &str, instances: u32) -> Result<Applied<DesiredLrp>> {
        let request = Request::new(Once, Method::POST, &["desired-lrps", checked_guid(process_guid)?, "scale"]);
        self.apply(request.json(&json!({"instances": instances}))).await
    }

    /// Removes a desired LRP and retires its copies. Says whether there was one.
    pub async fn remove_desired_lrp(&self, process_guid: &str) -> Result<bool> {
        let reply = self
            .transport
            .call(Request::new(Once, Method::DELETE, &["desired-lrps", checked_guid(process_guid)?]))
            .await?;
        Ok(effect(&reply) != Effect::Unchanged)
    }

    /// One desired LRP.
    pub async fn get_desired_lrp(&self, process_guid: &str) -> Result<DesiredLrp> {
        self.call(Request::get(&["desired-lrps", checked_guid(process_guid)?])).await
    }

    /// Desired LRPs.
    pub async fn get_all_desired_lrps(&self, query: &Query) -> Result<Listing<DesiredLrp>> {
        self.call(Request::get(&["desired-lrps"]).query(query)).await
    }
}

/// Actual LRPs and stop requests.
impl Client {
    /// Claims an unclaimed index for an instance.
    pub async fn report_actual_lrp_as_starting(&self, instance: &Instance) -> Result<ActualLrp> {
        self.report(&instance.process_guid, instance.index, "claim", holder(instance)?).await
    }

    /// Says that an instance runs.
    pub async fn report_actual_lrp_as_running(&self, instance: &Instance, report: &RunReport) -> Result<ActualLrp> {
        let mut body = holder(instance)?;
        (body["host"], body["ports"], body["domain"]) = (json!(report.host), json!(report.ports), json!(report.domain));
        self.report(&instance.process_guid, instance.index, "run", body).await
    }

    /// Says that an instance died. Returns none if its record was only deleted.
    pub async fn crash_actual_lrp(&self, instance: &Instance, reason: &str) -> Result<Option<ActualLrp>> {
        let mut body = holder(instance)?;
        body["reason"] = json!(trimtab_schemas::cut_reason(reason));
        self.report(&instance.process_guid, instance.index, "crash", body).await
    }

    /// Notes on an unclaimed record why no cell was found for it.
    pub async fn fail_placement(&self, process_guid: &str, index: u32, reason: &str) -> Result<Option<ActualLrp>> {
        self.report(process_guid, index, "fail-placement", json!({"reason": trimtab_schemas::cut_reason(reason)})).await
    }

    /// Asks for a replacement for an instance on a draining cell.
    pub async fn evacuate_actual_lrp(&self, instance: &Instance) -> Result<Evacuation> {
        #[derive(serde::Deserialize)]
        struct Answer {
            answer: Evacuation,
        }
        Ok(self.report::<Answer>(&instance.process_guid, instance.index, "evacuate", holder(instance)?).await?.answer)
    }

    /// Stops or deletes every record of an index.
    pub async fn retire_actual_lrp(&self, process_guid: &str, index: u32) -> Result<()> {
        self.report(process_guid, index, "retire", json!({})).await
    }

    /// Deletes the record that an instance holds.
    pub async fn remove_actual_lrp_for_index(&self, process_guid: &str, index: u32, instance_guid: &str) -> Result<()> {
        self.delete_instance("actual-lrps", process_guid, index, instance_guid).await
    }

    /// Actual LRPs of every presence.
    pub async fn get_all_actual_lrps(&self, query: &Query) -> Result<Listing<ActualLrp>> {
        self.call(Request::get(&["actual-lrps"]).query(query)).await
    }

    /// One record for each index of a process.
    pub async fn instance_status(&self, process_guid: &str) -> Result<Listing<ActualLrp>> {
        self.call(Request::get(&["desired-lrps", checked_guid(process_guid)?, "instances"])).await
    }

    /// Asks cells to stop these instances.
    pub async fn request_stop_lrp_instances(&self, requests: &[StopRequest]) -> Result<()> {
        self.call(Request::new(Harmless, Method::POST, &["stop-requests"]).json(requests)).await
    }

    /// Deletes a stop request.
    pub async fn resolve_stop_lrp_instance(&self, request: &StopRequest) -> Result<()> {
        self.delete_instance("stop-requests", &request.process_guid, request.index, &request.instance_guid).await
    }

    /// Stop requests that have not expired.
    pub async fn get_all_stop_lrp_instances(&self, query: &Query) -> Result<Listing<StopRequest>> {
        self.call(Request::get(&["stop-requests"]).query(query)).await
    }
}

/// Cells and domains.
impl Client {
    /// Registers a cell, or keeps it present. This is sent again even if its outcome is unknown, so a
    /// late copy can keep the cell present for one more time to live.
    pub async fn heartbeat_cell(&self, registration: &CellRegistration) -> Result<Cell> {
        registration.validate()?;
        self.call(Request::new(Harmless, Method::PUT, &["cells", &registration.cell_id]).json(registration)).await
    }

    /// Makes a cell absent now.
    pub async fn end_cell_presence(&self, cell_id: &str) -> Result<()> {
        self.call(Request::new(Once, Method::DELETE, &["cells", checked_dotted_id("cell_id", cell_id)?])).await
    }

    /// Makes a cell absent and deletes its record and taints.
    pub async fn forget_cell(&self, cell_id: &str) -> Result<()> {
        let request = Request::new(Once, Method::DELETE, &["cells", checked_dotted_id("cell_id", cell_id)?]);
        self.call(request.query(&[("forget", true)])).await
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

    /// Ends a domain's freshness now.
    pub async fn remove_domain(&self, name: &str) -> Result<()> {
        self.call(Request::new(Once, Method::DELETE, &["domains", checked_dotted_id("name", name)?])).await
    }

    /// The fresh domains.
    pub async fn list_domains(&self, query: &Query) -> Result<Listing<Domain>> {
        self.call(Request::get(&["domains"]).query(query)).await
    }
}
