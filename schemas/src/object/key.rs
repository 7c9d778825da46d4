//! What names an object.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde_json::Value;

use crate::check::{Checks, ID_BYTES_MAX, Validate, is_id, quoted};
use crate::stored::Key;
use crate::{DEFAULT_NAMESPACE, Error, Result, serde_as_text};

/// An object's `apiVersion`, `kind`, namespace and name. As text it is like `Kiln.v1.pottery.example/eu/k1`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    api_version: String,
    kind: String,
    namespace: String,
    name: String,
}

/// An `apiVersion` and a `kind` as one id: `Kind.version.group`, or `Kind.version` if there is no group.
#[doc(hidden)]
pub fn type_id(api_version: &str, kind: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("{kind}.{version}.{group}"),
        None => format!("{kind}.{api_version}"),
    }
}

/// Checks that no other pair has the same [`type_id`].
pub(super) fn check_type(checks: &mut Checks, parent: &str, api_version: &str, kind: &str) {
    let (group, version) = api_version.split_once('/').unwrap_or(("x", api_version));
    if !is_id(group, true) || !is_id(version, false) {
        let cause = format!("must be like v1 or pottery.example/v1, not {}", quoted(api_version));
        checks.fail(format_args!("{parent}apiVersion"), cause);
    }
    checks.id(&format!("{parent}kind"), kind);
    if api_version.len() + kind.len() >= ID_BYTES_MAX {
        checks.fail(format_args!("{parent}kind"), format!("must be under {ID_BYTES_MAX} bytes, with the apiVersion"));
    }
}

impl ObjectKey {
    /// Names an object. The calls that take the key validate it.
    pub fn new(
        api_version: impl Into<String>,
        kind: impl Into<String>,
        namespace: impl Into<String>,
        name: impl Into<String>,
    ) -> Self {
        Self { api_version: api_version.into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
    }

    /// The key that a document gives itself. One with no namespace is in `default`.
    pub fn of(document: &Value) -> Result<Self> {
        let mut checks = Checks::default();
        let mut text = |field: &str, value: &Value, fallback: Option<&str>| {
            let given = value.as_str().filter(|text| !text.is_empty());
            checks.require(
                value.is_null() || value.is_string(),
                field,
                "must be text (in quotes, if it looks like something else)",
            );
            checks.require(
                given.or(fallback).is_some() || !(value.is_null() || value.is_string()),
                field,
                "is required",
            );
            given.or(fallback).unwrap_or("x").to_owned()
        };
        let key = Self {
            api_version: text("apiVersion", &document["apiVersion"], None),
            kind: text("kind", &document["kind"], None),
            namespace: text("metadata.namespace", &document["metadata"]["namespace"], Some(DEFAULT_NAMESPACE)),
            name: text("metadata.name", &document["metadata"]["name"], None),
        };
        checks.include(&key).finish().map(|()| key)
    }

    /// The `apiVersion`.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// The `kind`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// The namespace.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The inverse of [`stored`](Self::stored).
    #[doc(hidden)]
    pub fn of_stored(key: &Key) -> Option<Self> {
        let Key::Object(id, rest) = key else { return None };
        Self::of_type(id, &rest.0, &rest.1)
    }

    fn of_type(id: &str, namespace: &str, name: &str) -> Option<Self> {
        let (kind, rest) = id.split_once('.')?;
        let api_version = rest.split_once('.').map_or(rest.to_owned(), |(version, group)| format!("{group}/{version}"));
        Some(Self::new(api_version, kind, namespace, name))
    }

    #[doc(hidden)]
    pub fn stored(&self) -> Key {
        let rest = Arc::new((self.namespace.as_str().into(), self.name.as_str().into()));
        Key::Object(type_id(&self.api_version, &self.kind).into(), rest)
    }
}

impl Validate for ObjectKey {
    fn check(&self, checks: &mut Checks) {
        check_type(checks, "", &self.api_version, &self.kind);
        checks.dotted_id("metadata.namespace", &self.namespace).dotted_id("metadata.name", &self.name);
    }
}

#[doc(hidden)]
impl ObjectKey {
    /// The warning for an object of a kind that nothing acts on.
    pub fn only_stored(&self) -> String {
        let (api_version, kind) = (self.api_version(), self.kind());
        let advice = match (api_version, kind) {
            ("apps/v1", _) | ("v1", "Pod") => "; to run a process, write a DesiredLrp",
            ("batch/v1", _) => "; to run a job, write a Task",
            ("networking.k8s.io/v1", "Ingress") => "; to send requests to a process, write a Route",
            ("argoproj.io/v1alpha1", "Rollout") | ("route.openshift.io/v1", "Route") => {
                ", and it moves no traffic; Trimtab's own has its fields beside its kind, with no apiVersion, metadata or spec"
            }
            _ => "",
        };
        format!(
            "this {kind} is only stored, since no interpreter or running controller serves {kind} of {api_version}{advice}"
        )
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", type_id(&self.api_version, &self.kind), self.namespace, self.name)
    }
}

impl FromStr for ObjectKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = || {
            Error::invalid("object", format!("must be like Kind.version.group/namespace/name, not {}", quoted(text)))
        };
        let [id, namespace, name] = text.split('/').collect::<Vec<_>>()[..] else { return Err(bad()) };
        let key = Self::of_type(id, namespace, name).ok_or_else(bad)?;
        key.validate().map(|()| key)
    }
}

serde_as_text!(ObjectKey, "An object's key, like `Kiln.v1.pottery.example/eu/k1`.");

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_valid_key_is_the_only_one_with_its_text(api_version in "[a./]{0,5}", kind in "[K./]{0,3}", name in "[n./]{0,2}") {
            let key = ObjectKey::new(api_version, kind, "eu", name);
            prop_assert_eq!(key.validate().is_ok(), key.to_string().parse() == Ok(key.clone()));
        }
    }
}
