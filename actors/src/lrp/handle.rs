//! The handle for desired and actual LRPs and stop requests.

use std::sync::Arc;

use futures_util::StreamExt;
use trimtab_engine::{Core, Snapshot, Tx, Watch};
use trimtab_schemas::check::{Checks, Validate, checked_guid};
use trimtab_schemas::stored::{Collection, Id, Key};
use trimtab_schemas::{
    ActualLrp, Applied, ConvergenceReport, DesiredLrp, Evacuation, Home, Instance, InstanceEnd, InstanceReport,
    Listing, Precondition, ProcessVersion, Query, ReportReceipt, Result, RunReport, StopRequest, WatchOptions,
};

use super::rows::Representative;
use super::rules::desired::{self, Expected};
use super::rules::{actual, report, sticky, stop, version};
use super::{LrpFamily, desire};
use crate::listing::list;

/// Long-running processes: what should run, what does, and what should stop.
///
/// Every call validates its input first and acts on current state. One that changes nothing writes
/// nothing and emits no event. Dropping a call's future leaves its outcome unknown.
#[derive(Clone)]
pub struct Lrps {
    pub(crate) core: Core,
}

/// What should run. Before each write returns, missing indices are filled and those that it made
/// unwanted are retired; if that is interrupted, the call still succeeds and convergence finishes it.
impl Lrps {
    /// Creates or overwrites a desired LRP. Only a fleet, or a process with `update`, replaces the instances that run.
    /// Another domain is a `Conflict`.
    pub async fn desire_lrp(&self, lrp: &DesiredLrp) -> Result<Applied<DesiredLrp>> {
        self.desire_lrp_if(lrp, Precondition::None).await
    }

    /// The same, if the stored record meets the precondition.
    pub async fn desire_lrp_if(&self, lrp: &DesiredLrp, precondition: Precondition) -> Result<Applied<DesiredLrp>> {
        lrp.validate()?;
        self.put(lrp, Expected::Meets(precondition)).await
    }

    /// Swaps, creates (no `before`) or removes (no `after`) a desired LRP, if the stored one is `before`.
    ///
    /// The fields must match, and the tag too if `before` has one. Fails with `Conflict`, `NotFound` or
    /// `AlreadyExists` otherwise. Returns the stored record if there is an `after`.
    pub async fn change_desired_lrp(
        &self,
        before: Option<&DesiredLrp>,
        after: Option<&DesiredLrp>,
    ) -> Result<Option<Applied<DesiredLrp>>> {
        trimtab_schemas::validate_change(before, after)?;
        let precondition =
            before.map_or(Expected::Meets(Precondition::Absent), |before| Expected::Equal(Arc::new(before.clone())));
        match (before, after) {
            (_, Some(after)) => self.put(after, precondition).await.map(Some),
            (Some(before), None) => {
                desire::remove(&self.core, before.process_guid.as_str().into(), precondition).await.map(|_| None)
            }
            (None, None) => Ok(None),
        }
    }

    async fn put(&self, lrp: &DesiredLrp, precondition: Expected) -> Result<Applied<DesiredLrp>> {
        let lrp = lrp.clone();
        desire::write(&self.core, lrp.process_guid.as_str().into(), move |tx| desired::put(tx, &lrp, &precondition))
            .await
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
        let guid = desired::checked_scale(process_guid, instances)?;
        desire::write(&self.core, guid.clone(), move |tx| desired::scale(tx, &guid, instances, precondition)).await
    }

    /// Removes a desired LRP, readable or not, and retires its instances. Says whether there was one.
    pub async fn remove_desired_lrp(&self, process_guid: &str) -> Result<bool> {
        self.remove_desired_lrp_if(process_guid, Precondition::None).await
    }

    /// The same, if the stored record meets the precondition.
    pub async fn remove_desired_lrp_if(&self, process_guid: &str, precondition: Precondition) -> Result<bool> {
        desire::remove(&self.core, Id::from(checked_guid(process_guid)?), Expected::Meets(precondition)).await
    }

    /// One desired LRP, or `NotFound` or `Corrupt`.
    pub async fn get_desired_lrp(&self, process_guid: &str) -> Result<DesiredLrp> {
        let key = Key::Desired(Id::from(checked_guid(process_guid)?));
        self.core.read(&key, || desired::missing(process_guid)).await
    }

    /// Desired LRPs. Filters: `process_guid` and `domain`.
    pub async fn get_all_desired_lrps(&self, query: &Query) -> Result<Listing<DesiredLrp>> {
        list(&self.core, query).await
    }
}

/// Versions.
impl Lrps {
    /// A process's last ten definitions: the current one, and then the others from the one that was replaced last.
    pub async fn list_lrp_versions(&self, process_guid: &str) -> Result<Listing<ProcessVersion>> {
        self.list_versions_as(process_guid, |version| version).await
    }

    /// One of them, or `NotFound`. A cell starts each instance from the version that its record names.
    pub async fn get_lrp_version(&self, process_guid: &str, version: u32) -> Result<ProcessVersion> {
        let (snapshot, lrp) = self.with_snapshot(process_guid).await?;
        if version == lrp.version_number() {
            return Ok(ProcessVersion::of(&lrp));
        }
        version::find(&snapshot, &lrp, version).map(Arc::unwrap_or_clone).ok_or_else(|| version::missing(&lrp, version))
    }

    /// Goes back to the definition of version `to`, or else to the last one that was different and did not fail.
    ///
    /// The count and the policies stay. Instances are replaced as they would be if that definition were desired again.
    pub async fn undo_lrp(&self, process_guid: &str, to: Option<u32>) -> Result<Applied<DesiredLrp>> {
        let guid = Id::from(checked_guid(process_guid)?);
        desire::write(&self.core, guid.clone(), move |tx| desired::undo(tx, &guid, to)).await
    }

    /// Replaces every instance as an update does, even if the process has no `update`. That takes a new version number.
    pub async fn restart_lrp(&self, process_guid: &str) -> Result<Applied<DesiredLrp>> {
        let guid = Id::from(checked_guid(process_guid)?);
        desire::write(&self.core, guid.clone(), move |tx| desired::restart(tx, &guid)).await
    }

    async fn with_snapshot(&self, process_guid: &str) -> Result<(Arc<Snapshot>, Arc<DesiredLrp>)> {
        let (key, snapshot) = (Key::Desired(checked_guid(process_guid)?.into()), self.core.current().await?);
        let lrp = snapshot.read::<DesiredLrp>(&key)?.ok_or_else(|| desired::missing(process_guid))?;
        Ok((snapshot, lrp))
    }
}

/// Sticky processes.
impl Lrps {
    /// The cells that sticky indices stay on. Filters: `process_guid`, `index` and `cell_id`.
    pub async fn list_homes(&self, query: &Query) -> Result<Listing<Home>> {
        list(&self.core, query).await
    }

    /// Stops a sticky index, and has it start on the cell `to`, or on any that fits. Its folder stays behind.
    ///
    /// If its cell is absent, the caller vouches that its last instance no longer runs there.
    pub async fn move_lrp(&self, process_guid: &str, index: u32, to: Option<&str>) -> Result<Home> {
        let (guid, to) = (Id::from(process_guid), to.map(str::to_owned));
        Checks::default().id("process_guid", process_guid).optional_id("to", &to).finish()?;
        self.core.decide::<LrpFamily, _>(move |tx| sticky::relocate(tx, &guid, index, to.as_deref())).await
    }
}

/// What does run. A report that the record's state does not allow is `Refused`, and the caller must
/// then destroy its instance.
impl Lrps {
    /// Claims an unclaimed index for an instance. Of several who race, one wins.
    ///
    /// The claim takes the process's host ports on the cell too, or fails with `RangeFull` or `PortInUse`.
    pub async fn report_actual_lrp_as_starting(&self, instance: &Instance) -> Result<ActualLrp> {
        instance.validate()?;
        let instance = instance.clone();
        self.core.decide::<LrpFamily, _>(move |tx| actual::claim(tx, &instance, false)).await
    }

    /// Claims an index as the planner does: only if the cell is present, untainted, of the process's stack and
    /// has room, else `NoRoom`. Nobody can take such a claim over, and it ends unless the instance runs in time.
    pub async fn place_actual_lrp(&self, instance: &Instance) -> Result<ActualLrp> {
        instance.validate()?;
        let instance = instance.clone();
        self.core.decide::<LrpFamily, _>(move |tx| actual::claim(tx, &instance, true)).await
    }

    /// Says that an instance runs. It takes the index over from a mere claim, and creates the record if there is none.
    pub async fn report_actual_lrp_as_running(&self, instance: &Instance, report: &RunReport) -> Result<ActualLrp> {
        Checks::default().include(instance).include(report).finish()?;
        let (instance, report) = (instance.clone(), report.clone());
        self.core.decide::<LrpFamily, _>(move |tx| actual::run(tx, &instance, &report, false)).await
    }

    /// Says that an instance died. Returns the record with the crash counted, or none if the
    /// instance was stopping, suspect or evacuating, and so was only deleted.
    pub async fn crash_actual_lrp(&self, instance: &Instance, reason: &str) -> Result<Option<ActualLrp>> {
        instance.validate()?;
        let (instance, reason) = (instance.clone(), reason.to_owned());
        self.core.decide::<LrpFamily, _>(move |tx| actual::crash(tx, &instance, &reason)).await
    }

    /// Takes all that a cell has to say of an instance, in one write. It is safe to repeat.
    pub async fn report_instance(&self, report: &InstanceReport) -> Result<ReportReceipt> {
        report.validate()?;
        let report = report.clone();
        self.core.decide::<LrpFamily, _>(move |tx| report::take(tx, &report)).await
    }

    /// How placed instances last ended. Filters: `process_guid`, `index`, `domain` and `cell_id`.
    pub async fn list_instance_ends(&self, query: &Query) -> Result<Listing<InstanceEnd>> {
        list(&self.core, query).await
    }

    /// Notes on an unclaimed record why no cell was found for it. Returns none if there is no record.
    pub async fn fail_placement(&self, process_guid: &str, index: u32, reason: &str) -> Result<Option<ActualLrp>> {
        let (guid, reason) = (Id::from(checked_guid(process_guid)?), reason.to_owned());
        self.core.decide::<LrpFamily, _>(move |tx| actual::fail_placement(tx, &guid, index, &reason)).await
    }

    /// Asks for a replacement for an instance on a draining cell. Ask every 10 seconds until told to destroy it.
    pub async fn evacuate_actual_lrp(&self, instance: &Instance) -> Result<Evacuation> {
        instance.validate()?;
        let instance = instance.clone();
        self.core.decide::<LrpFamily, _>(move |tx| actual::evacuate(tx, &instance)).await
    }

    /// Stops or deletes every record of an index. If the index is wanted it is filled again, so this restarts one instance.
    ///
    /// A routed instance leaves the routers first, and a fleet's server that is spoken for only drains. A stop request
    /// ends either at once.
    pub async fn retire_actual_lrp(&self, process_guid: &str, index: u32) -> Result<()> {
        let guid = Id::from(checked_guid(process_guid)?);
        self.core.decide::<LrpFamily, _>(move |tx| stop::retire_slot(tx, &guid, index)).await
    }

    /// Deletes a record that has a holder. One that is gone already is fine.
    pub async fn remove_actual_lrp(&self, lrp: &ActualLrp) -> Result<()> {
        self.remove_actual_lrp_for_index(&lrp.process_guid, lrp.index, lrp.removable_instance()?).await
    }

    /// Deletes the record that an instance holds, whatever its presence. No such record is fine.
    pub async fn remove_actual_lrp_for_index(&self, process_guid: &str, index: u32, instance_guid: &str) -> Result<()> {
        Checks::default().id("process_guid", process_guid).id("instance_guid", instance_guid).finish()?;
        let (guid, instance_guid) = (Id::from(process_guid), instance_guid.to_owned());
        self.core.decide::<LrpFamily, _>(move |tx| actual::remove(tx, &guid, index, &instance_guid)).await
    }

    /// Actual LRPs of every presence. All of a query's filters apply.
    pub async fn get_all_actual_lrps(&self, query: &Query) -> Result<Listing<ActualLrp>> {
        list(&self.core, query).await
    }

    /// One process's actual LRPs, or only those at one index. An unknown process has none.
    pub async fn get_actual_lrps_by_process_guid(
        &self,
        process_guid: &str,
        index: Option<u32>,
    ) -> Result<Listing<ActualLrp>> {
        let mut query = Query::all().process_guid(process_guid);
        query.index = index;
        list(&self.core, &query).await
    }

    /// Running actual LRPs, suspect and evacuating ones included.
    pub async fn get_running_actual_lrps(&self, query: &Query) -> Result<Listing<ActualLrp>> {
        list(&self.core, &query.only_running()?).await
    }

    /// One process's running actual LRPs.
    pub async fn get_running_actual_lrps_by_process_guid(&self, process_guid: &str) -> Result<Listing<ActualLrp>> {
        self.get_running_actual_lrps(&Query::all().process_guid(process_guid)).await
    }

    /// One record for each index: the running one if there is one, else the ordinary one, else the suspect.
    pub async fn instance_status(&self, process_guid: &str) -> Result<Listing<ActualLrp>> {
        self.list_representatives(&Query::all().process_guid(process_guid)).await
    }
}

/// What should stop.
impl Lrps {
    /// Asks an instance's cell to stop it, and marks its record as stopping. A repeat renews the request and notifies again.
    pub async fn request_stop_lrp_instance(&self, request: &StopRequest) -> Result<()> {
        request.validate()?;
        let request = request.clone();
        self.core.decide::<LrpFamily, _>(move |tx| stop::request(tx, &request)).await
    }

    /// Validates every request, then writes each. This is not atomic: after an error with an unknown
    /// outcome some may have been written, and it is safe to repeat them all.
    pub async fn request_stop_lrp_instances(&self, requests: &[StopRequest]) -> Result<()> {
        Checks::default().each("", requests).finish()?;
        let permit = self.core.admit()?;
        let rules = requests.iter().cloned().map(|request| ((), move |tx: &mut Tx<'_>| stop::request(tx, &request)));
        let mut results = self.core.submit_each::<LrpFamily, _, _>(&permit, rules.collect());
        while let Some(((), result)) = results.next().await {
            result.map_err(|error| error.with_unknown_outcome(requests.len() > 1))?;
        }
        Ok(())
    }

    /// Deletes a request. A cell removes the actual LRP first. An absent request is fine.
    pub async fn resolve_stop_lrp_instance(&self, request: &StopRequest) -> Result<()> {
        request.validate()?;
        let request = request.clone();
        self.core.decide::<LrpFamily, _>(move |tx| stop::resolve(tx, &request)).await
    }

    /// Requests that have not expired. Filters: `process_guid`, `index`, `domain` and `cell_id`.
    pub async fn get_all_stop_lrp_instances(&self, query: &Query) -> Result<Listing<StopRequest>> {
        list(&self.core, query).await
    }
}

/// Following and converging.
impl Lrps {
    /// Follows desired LRPs as they are created, changed and removed.
    pub async fn watch_desired_lrp_changes(&self, options: WatchOptions) -> Result<Watch> {
        self.core.watch(options.within(&[Collection::Desired])?).await
    }

    /// Follows actual LRPs as they are created, change, crash and are removed.
    pub async fn watch_actual_lrp_changes(&self, options: WatchOptions) -> Result<Watch> {
        self.core.watch(options.within(&[Collection::Slot])?).await
    }

    /// Follows stop requests as they are written or renewed. Resolving and expiry are silent.
    pub async fn watch_stop_lrp_instances(&self, options: WatchOptions) -> Result<Watch> {
        self.core.watch(options.within(&[Collection::Stop])?).await
    }

    /// Runs one convergence pass over LRPs now. It is safe beside the daemon's, since every write is conditional.
    pub async fn converge_lrps(&self) -> Result<ConvergenceReport> {
        self.core.request::<LrpFamily>(false).await
    }

    /// Reports what a pass would do now, and writes nothing.
    pub async fn converge_lrps_dry_run(&self) -> Result<ConvergenceReport> {
        self.core.request::<LrpFamily>(true).await
    }
}

#[doc(hidden)]
impl Lrps {
    pub async fn list_representatives(&self, query: &Query) -> Result<Listing<ActualLrp>> {
        Ok(list::<Representative>(&self.core, query).await?.map(|row| row.0))
    }

    /// Converts each version before it decodes the next.
    pub async fn list_versions_as<T>(&self, guid: &str, convert: fn(ProcessVersion) -> T) -> Result<Listing<T>> {
        let (snapshot, lrp) = self.with_snapshot(guid).await?;
        let earlier = version::earlier(&snapshot, &lrp).into_iter();
        let earlier = earlier.filter_map(|it| version::find(&snapshot, &lrp, it.version)).map(Arc::unwrap_or_clone);
        let items = std::iter::once(ProcessVersion::of(&lrp)).chain(earlier).map(convert).collect();
        let is_its = |key: &Key| matches!(key, Key::Version(owner, _) if **owner == *guid);
        Ok(Listing::new(snapshot.revision, items, snapshot.unreadable(is_its), None))
    }
}
