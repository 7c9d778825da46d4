//! Desired and actual LRPs, and stop requests.

use hyper::Method;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_schemas::check::{Checks, Validate, checked_guid};

use super::Client;
use super::transport::Repeat::{Harmless, Once};
use super::transport::Request;
use crate::{
    ActualLrp, Applied, DesiredLrp, Evacuation, Home, Instance, InstanceEnd, InstanceReport, Listing, Precondition,
    ProcessVersion, Query, ReportReceipt, Result, RunReport, StopRequest,
};

fn holder(instance: &Instance) -> Result<Value> {
    instance.validate().map(|()| json!({"instance_guid": instance.instance_guid, "cell_id": instance.cell_id}))
}

/// Desired LRPs.
impl Client {
    /// Swaps, creates (no `before`) or removes (no `after`) a desired LRP, if the stored one is `before`.
    pub async fn change_desired_lrp(
        &self,
        before: Option<&DesiredLrp>,
        after: Option<&DesiredLrp>,
    ) -> Result<Option<Applied<DesiredLrp>>> {
        trimtab_schemas::validate_change(before, after)?;
        let Some(before) = before else {
            let Some(after) = after else { return Ok(None) };
            return self.desire_lrp_if(after, Precondition::Absent).await.map(Some);
        };
        // The server compares tags only, so the fields are compared here, on the version that the tag names.
        let stored = self.get_desired_lrp(&before.process_guid).await?;
        stored.must_match(before)?;
        let precondition = Precondition::Tag(stored.tag.unwrap_or_default());
        match after {
            Some(after) => self.desire_lrp_if(after, precondition).await.map(Some),
            None => self.remove_desired_lrp_if(&before.process_guid, precondition).await.map(|_| None),
        }
    }

    /// Changes only how many instances should run.
    pub async fn scale_lrp(&self, process_guid: &str, instances: u32) -> Result<Applied<DesiredLrp>> {
        self.scale_lrp_if(process_guid, instances, Precondition::None).await
    }

    /// The same, if the stored record meets the precondition.
    pub async fn scale_lrp_if(
        &self,
        process_guid: &str,
        instances: u32,
        precondition: Precondition,
    ) -> Result<Applied<DesiredLrp>> {
        let request = Request::new(Once, Method::POST, &["desired-lrps", checked_guid(process_guid)?, "scale"]);
        self.apply(request.json(&json!({"instances": instances})).only_if(precondition)).await
    }

    /// A process's last ten definitions, from the current one.
    pub async fn list_lrp_versions(&self, process_guid: &str) -> Result<Listing<ProcessVersion>> {
        self.call(Request::get(&["desired-lrps", checked_guid(process_guid)?, "versions"])).await
    }

    /// One of them, or `NotFound`.
    pub async fn get_lrp_version(&self, process_guid: &str, version: u32) -> Result<ProcessVersion> {
        self.call(Request::get(&["desired-lrps", checked_guid(process_guid)?, "versions", &version.to_string()])).await
    }

    /// Goes back to the definition of version `to`, or else to the last one that was different and did not fail.
    pub async fn undo_lrp(&self, process_guid: &str, to: Option<u32>) -> Result<Applied<DesiredLrp>> {
        let request = Request::new(Once, Method::POST, &["desired-lrps", checked_guid(process_guid)?, "undo"]);
        self.apply(request.json(&json!({"to": to}))).await
    }

    /// Replaces every instance as an update does, even if the process has no `update`.
    pub async fn restart_lrp(&self, process_guid: &str) -> Result<Applied<DesiredLrp>> {
        self.apply(Request::new(Once, Method::POST, &["desired-lrps", checked_guid(process_guid)?, "restart"])).await
    }
}

/// Actual LRPs and stop requests.
impl Client {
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

    /// Claims an unclaimed index for an instance.
    pub async fn report_actual_lrp_as_starting(&self, instance: &Instance) -> Result<ActualLrp> {
        self.report(&instance.process_guid, instance.index, "claim", holder(instance)?).await
    }

    /// Claims an index as the planner does: only if the cell has room.
    pub async fn place_actual_lrp(&self, instance: &Instance) -> Result<ActualLrp> {
        self.report(&instance.process_guid, instance.index, "place", holder(instance)?).await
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

    /// Says all that a cell has to say of an instance. This is sent again even if its outcome is unknown.
    pub async fn report_instance(&self, report: &InstanceReport) -> Result<ReportReceipt> {
        report.validate()?;
        self.call(Request::new(Harmless, Method::POST, &["instance-reports"]).json(report)).await
    }

    /// How placed instances last ended.
    pub async fn list_instance_ends(&self, query: &Query) -> Result<Listing<InstanceEnd>> {
        self.call(Request::get(&["instance-ends"]).query(query)).await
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

    /// Deletes a record that has a holder.
    pub async fn remove_actual_lrp(&self, lrp: &ActualLrp) -> Result<()> {
        self.remove_actual_lrp_for_index(&lrp.process_guid, lrp.index, lrp.removable_instance()?).await
    }

    /// Deletes the record that an instance holds.
    pub async fn remove_actual_lrp_for_index(&self, process_guid: &str, index: u32, instance_guid: &str) -> Result<()> {
        self.delete_instance("actual-lrps", process_guid, index, instance_guid).await
    }

    /// Actual LRPs of every presence.
    pub async fn get_all_actual_lrps(&self, query: &Query) -> Result<Listing<ActualLrp>> {
        self.call(Request::get(&["actual-lrps"]).query(query)).await
    }

    /// One process's actual LRPs, or only those at one index.
    pub async fn get_actual_lrps_by_process_guid(
        &self,
        process_guid: &str,
        index: Option<u32>,
    ) -> Result<Listing<ActualLrp>> {
        self.get_all_actual_lrps(
            &index.into_iter().fold(Query::all().process_guid(checked_guid(process_guid)?), Query::index),
        )
        .await
    }

    /// Running actual LRPs, suspect and evacuating ones included.
    pub async fn get_running_actual_lrps(&self, query: &Query) -> Result<Listing<ActualLrp>> {
        self.get_all_actual_lrps(&query.only_running()?).await
    }

    /// One process's running actual LRPs.
    pub async fn get_running_actual_lrps_by_process_guid(&self, process_guid: &str) -> Result<Listing<ActualLrp>> {
        self.get_running_actual_lrps(&Query::all().process_guid(checked_guid(process_guid)?)).await
    }

    /// One record for each index of a process.
    pub async fn instance_status(&self, process_guid: &str) -> Result<Listing<ActualLrp>> {
        self.call(Request::get(&["desired-lrps", checked_guid(process_guid)?, "instances"])).await
    }

    /// Asks an instance's cell to stop it.
    pub async fn request_stop_lrp_instance(&self, request: &StopRequest) -> Result<()> {
        request.validate()?;
        self.request_stop_lrp_instances(std::slice::from_ref(request)).await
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

/// Sticky processes.
impl Client {
    /// The cells that sticky indices stay on.
    pub async fn list_homes(&self, query: &Query) -> Result<Listing<Home>> {
        self.call(Request::get(&["homes"]).query(query)).await
    }

    /// Stops a sticky index, and has it start on the cell `to`, or on any that fits. Its folder stays behind.
    pub async fn move_lrp(&self, process_guid: &str, index: u32, to: Option<&str>) -> Result<Home> {
        let request =
            Request::new(Once, Method::POST, &["homes", checked_guid(process_guid)?, &index.to_string(), "move"]);
        self.call(request.json(&json!({"to": to}))).await
    }
}
