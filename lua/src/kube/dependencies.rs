//! The objects that a pod template refers to.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::items;
use crate::shape::Shape::{self, List, Struct, Text};

const NAMED: Shape = Struct(&[("name", Text)]);
const WITH_SECRET_REF: Shape = Struct(&[("secretRef", NAMED)]);
const WITH_SECRET_NAME: Shape = Struct(&[("secretName", Text)]);
const VALUE_FROM: Shape = Struct(&[("configMapKeyRef", NAMED), ("secretKeyRef", NAMED)]);
const CONTAINERS: Shape = List(&Struct(&[
    ("name", Text),
    ("image", Text),
    ("envFrom", List(&Struct(&[("configMapRef", NAMED), ("secretRef", NAMED)]))),
    ("env", List(&Struct(&[("name", Text), ("value", Text), ("valueFrom", VALUE_FROM)]))),
]));
const VOLUME: Shape = Struct(&[
    ("configMap", NAMED),
    ("projected", Struct(&[("sources", List(&Struct(&[("configMap", NAMED), ("secret", NAMED)])))])),
    ("secret", WITH_SECRET_NAME),
    ("azureFile", WITH_SECRET_NAME),
    ("csi", Struct(&[("nodePublishSecretRef", NAMED)])),
    ("cephfs", WITH_SECRET_REF),
    ("cinder", WITH_SECRET_REF),
    ("flexVolume", WITH_SECRET_REF),
    ("iscsi", WITH_SECRET_REF),
    ("rbd", WITH_SECRET_REF),
    ("scaleIO", WITH_SECRET_REF),
    ("storageos", WITH_SECRET_REF),
    ("persistentVolumeClaim", Struct(&[("claimName", Text)])),
]);

pub(super) const TEMPLATE: Shape = Struct(&[(
    "spec",
    Struct(&[
        ("containers", CONTAINERS),
        ("initContainers", CONTAINERS),
        ("ephemeralContainers", CONTAINERS),
        ("volumes", List(&VOLUME)),
        ("imagePullSecrets", List(&NAMED)),
        ("serviceAccountName", Text),
    ]),
)]);

/// Where each kind's names stand in a pod's spec. A step goes through every item of a list, and `*` is any field.
const PLACES: [(&str, &[&str]); 4] = [
    (
        "ConfigMap",
        &[
            "*.envFrom.configMapRef.name",
            "*.env.valueFrom.configMapKeyRef.name",
            "volumes.configMap.name",
            "volumes.projected.sources.configMap.name",
        ],
    ),
    (
        "Secret",
        &[
            "imagePullSecrets.name",
            "*.envFrom.secretRef.name",
            "*.env.valueFrom.secretKeyRef.name",
            "volumes.*.secretName",
            "volumes.*.secretRef.name",
            "volumes.projected.sources.secret.name",
            "volumes.csi.nodePublishSecretRef.name",
        ],
    ),
    ("ServiceAccount", &["serviceAccountName"]),
    ("PersistentVolumeClaim", &["volumes.persistentVolumeClaim.claimName"]),
];

fn names<'a>(spec: &'a Value, path: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let step = |values: Vec<&'a Value>, wanted: &str| -> Vec<&'a Value> {
        let fields = values.into_iter().filter_map(Value::as_object).flatten();
        let chosen = fields.filter(|(name, _)| wanted == "*" || *name == wanted).map(|(_, field)| field);
        chosen.flat_map(|field| items(field).chain([field])).collect()
    };
    path.split('.').fold(vec![spec], step).into_iter().filter_map(Value::as_str)
}

/// Null if there are none. The spec must have been read as [`TEMPLATE`] has it.
pub(super) fn of(spec: &Value, namespace: &str) -> Value {
    let mut all = Vec::new();
    for (kind, paths) in PLACES {
        let found: BTreeSet<&str> = paths.iter().flat_map(|path| names(spec, path)).collect();
        let wanted = found.into_iter().filter(|name| (kind, *name) != ("ServiceAccount", "default"));
        all.extend(wanted.map(|name| json!({"apiVersion": "v1", "kind": kind, "namespace": namespace, "name": name})));
    }
    if all.is_empty() { Value::Null } else { all.into() }
}
