//! The typed results of scripts. They keep Karmada's spelling in JSON.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::stored::Key;
use crate::{DEFAULT_NAMESPACE, Labels, ObjectKey, is_default};

/// What one replica needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Requirements {
    /// Quantities in their canonical form, by resource.
    #[serde(skip_serializing_if = "is_default")]
    pub resource_request: BTreeMap<String, String>,
    /// Where it may run.
    #[serde(skip_serializing_if = "is_default")]
    pub node_claim: Option<NodeClaim>,
    /// Its namespace. A component's requirements have none.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Its priority class.
    #[serde(skip_serializing_if = "is_default")]
    pub priority_class_name: Option<String>,
}

/// Where a replica may run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeClaim {
    /// Labels that its node must have.
    #[serde(skip_serializing_if = "is_default")]
    pub node_selector: Labels,
    /// Kubernetes Tolerations.
    #[serde(skip_serializing_if = "is_default")]
    pub tolerations: Vec<Value>,
    /// A Kubernetes NodeSelector.
    #[serde(skip_serializing_if = "is_default")]
    pub hard_node_affinity: Option<Value>,
}

/// One part of a workload that has several.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Component {
    /// Its name.
    pub name: String,
    /// How many replicas it has.
    pub replicas: i32,
    /// What each needs.
    #[serde(skip_serializing_if = "is_default")]
    pub replica_requirements: Option<Requirements>,
}

/// An object, or any that a selector matches, that another needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Dependency {
    /// Its `apiVersion`.
    pub api_version: String,
    /// Its `kind`.
    pub kind: String,
    /// Its namespace. Without one it is looked for beside the object that needs it, and in `default`.
    #[serde(skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Its name. With one, the selector is not used.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// A Kubernetes LabelSelector.
    #[serde(skip_serializing_if = "is_default")]
    pub label_selector: Option<Value>,
}

#[doc(hidden)]
impl Dependency {
    /// The keys that would meet it, for an object in `namespace`. An empty name stands for any.
    pub fn places(&self, namespace: &str) -> Vec<Key> {
        let namespaces = self.namespace.as_deref().map_or(vec![namespace, DEFAULT_NAMESPACE], |own| vec![own]);
        let name = self.name.as_deref().unwrap_or_default();
        namespaces
            .into_iter()
            .map(|namespace| ObjectKey::new(&self.api_version, &self.kind, namespace, name).stored())
            .collect()
    }

    /// Whether `labels` meet the selector.
    pub fn selects(&self, labels: &Labels) -> bool {
        let Some(selector) = &self.label_selector else { return false };
        let mut equalities = selector["matchLabels"].as_object().into_iter().flatten();
        let mut expressions = selector["matchExpressions"].as_array().into_iter().flatten();
        equalities.all(|(key, wanted)| labels.get(key).is_some_and(|value| wanted == value))
            && expressions.all(|expression| {
                let value = expression["key"].as_str().and_then(|key| labels.get(key));
                let mut listed = expression["values"].as_array().into_iter().flatten();
                match expression["operator"].as_str() {
                    Some("Exists") => value.is_some(),
                    Some("DoesNotExist") => value.is_none(),
                    operator => value.is_some_and(|value| listed.any(|one| one == value)) == (operator == Some("In")),
                }
            })
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let namespace = self.namespace.as_ref().map(|namespace| format!("{namespace}/")).unwrap_or_default();
        match (&self.name, &self.label_selector) {
            (None, Some(selector)) => write!(f, "{} {namespace}{selector}", self.kind),
            (name, _) => write!(f, "{} {namespace}{}", self.kind, name.as_deref().unwrap_or_default()),
        }
    }
}
