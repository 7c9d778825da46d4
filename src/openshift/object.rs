//! A cluster's Route object as one of our routes, and a change to that as a merge patch.

use serde_json::{Value, json};
use trimtab_schemas::RouteRef;

use crate::{Error, Result, Route, RouteBackend};

const OWNER: &str = "trimtab/rollout";
/// A JSON list.
const ADDED: &str = "trimtab/added-backends";
/// A JSON object.
const HASHES: &str = "trimtab/hashes";

pub(super) struct RouteObject {
    /// Only its backends, and what its annotations hold.
    pub(super) route: Route,
    object: Value,
}

impl RouteObject {
    pub(super) fn read(name: &RouteRef, object: Value) -> Result<Self> {
        let bad = |field: &str, error: serde_json::Error| {
            Error::corrupt(format_args!("{field} of the Route {name}"), &error.to_string())
        };
        let backend = |value: &Value| {
            let mut known = value.clone();
            known.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
            serde_json::from_value::<RouteBackend>(known).map_err(|error| bad("a backend", error))
        };
        let annotation = |key: &str| object["metadata"]["annotations"][key].as_str();
        let mut route = Route::new(&name.namespace, &name.name, "", "").to(backend(&object["spec"]["to"])?);
        route.alternate_backends = alternates(&object).map(backend).collect::<Result<_>>()?;
        route.owner = annotation(OWNER).map(str::to_owned);
        route.added = serde_json::from_str(annotation(ADDED).unwrap_or("[]")).map_err(|error| bad(ADDED, error))?;
        route.hashes = serde_json::from_str(annotation(HASHES).unwrap_or("{}")).map_err(|error| bad(HASHES, error))?;
        Ok(Self { route, object })
    }

    /// It names only what is ours, and holds only for the version that was read. None, if there is nothing to change.
    pub(super) fn patch_to(&self, new: &Route) -> Option<Value> {
        if *new == self.route {
            return None;
        }
        let annotations = json!({
            OWNER: new.owner,
            ADDED: (!new.added.is_empty()).then(|| json!(new.added).to_string()),
            HASHES: (!new.hashes.is_empty()).then(|| json!(new.hashes).to_string()),
        });
        let version = &self.object["metadata"]["resourceVersion"];
        let mut patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        if !new.backends().eq(self.route.backends()) {
            // A merge patch replaces a whole list, so the backends that stay are sent back just as they came.
            let as_stored = |backend: &RouteBackend| {
                let mut stored = self.route.alternate_backends.iter().zip(alternates(&self.object));
                stored.find(|(known, _)| *known == backend).map_or_else(|| json!(backend), |(_, value)| value.clone())
            };
            let list: Vec<Value> = new.alternate_backends.iter().map(as_stored).collect();
            patch["spec"] =
                json!({"to": {"weight": new.to.weight}, "alternateBackends": (!list.is_empty()).then_some(list)});
        }
        Some(patch)
    }
}

fn alternates(object: &Value) -> impl Iterator<Item = &Value> {
    object["spec"]["alternateBackends"].as_array().into_iter().flatten()
}
