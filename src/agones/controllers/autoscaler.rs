//! Shows each FleetAutoscaler what its policy has made of its Fleet. The Fleet's controller puts the policy in place.

use super::{BY_FLEET, Fleet, FleetAutoscaler, fleet_id, joined, objects_of, scalers_of, set_status, source_of};
use crate::agones::manifests::AgonesKind;
use crate::*;

pub(super) struct Autoscalers;

/// The status, or why the policy is not in place.
async fn standing(scaler: &Resource<FleetAutoscaler>, store: &Store) -> Result<Value> {
    let (source, namespace) = (source_of(scaler), &scaler.metadata.namespace);
    let plan = source.autoscaler()?;
    let fleet = store.api::<Fleet>(namespace).get(&plan.value.fleet_name).await?;
    if let Some(first) =
        scalers_of(store, namespace, &fleet.metadata.name).await?.first().filter(|it| it.key() != scaler.key())
    {
        return Err(Error::invalid(
            "spec.fleetName",
            format!("names a Fleet that {} scales already", first.metadata.name),
        ));
    }
    let guid = fleet.status["process"].as_str().ok_or_else(|| Error::not_found("the Fleet's process"))?;
    let process = store.lrps().get_desired_lrp(guid).await?;
    if plan.value.apply_to(&process)? != process {
        let cause = fleet.status["error"].as_str().unwrap_or("it has yet to take the policy up");
        return Err(Error::invalid("spec.fleetName", format!("names a Fleet that is not scaled so: {cause}")));
    }
    let scaling = process.autoscale_status.unwrap_or_default();
    let status = json!({
        "currentReplicas": fleet.status["replicas"],
        "desiredReplicas": process.instances,
        "ableToScale": scaling.policy.is_some() || scaling.error.is_none(),
        "scalingLimited": scaling.limited,
        "lastAppliedPolicy": scaling.policy.unwrap_or_default(),
    });
    let time = scaling.last_scaled.map(Timestamp::rfc3339);
    Ok(joined(status, json!({"lastScaleTime": time, "error": scaling.error, "warnings": plan.warnings})))
}

impl Controller for Autoscalers {
    type Kind = FleetAutoscaler;

    fn name(&self) -> &str {
        "agones-autoscalers"
    }

    async fn reconcile(&self, scaler: Resource<FleetAutoscaler>, store: &Store) -> Result<Requeue, BoxError> {
        let status = match standing(&scaler, store).await {
            Err(error) if matches!(error.code(), ErrorCode::Invalid | ErrorCode::NotFound) => {
                json!({"ableToScale": false, "scalingLimited": false, "error": error.to_string()})
            }
            status => status?,
        };
        if status != scaler.status {
            set_status(store, &scaler, status).await?;
        }
        Ok(Requeue::OnChange)
    }

    fn related(&self, change: &Change, view: View<'_>) -> Vec<ObjectKey> {
        let owner = if let Change::DesiredChanged { after, .. } = change { after.owned_by.as_ref() } else { None };
        let fleets =
            objects_of(change, AgonesKind::Fleet).into_iter().map(|fleet| &fleet.key).chain(owner.map(|it| &it.key));
        let rivals = objects_of(change, AgonesKind::FleetAutoscaler).into_iter();
        let named =
            rivals.filter_map(|it| Some(fleet_id(it.key.namespace(), it.document["spec"]["fleetName"].as_str()?)));
        let ids = fleets.map(|key| fleet_id(key.namespace(), key.name())).chain(named);
        ids.flat_map(|id| view.find::<FleetAutoscaler>(BY_FLEET, &id).unwrap_or_default()).map(|it| it.key()).collect()
    }
}
