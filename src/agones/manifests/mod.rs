//! Agones's manifests as the store's own records. These are pure functions, which both dry runs and controllers use.
//!
//! Each type here names only the fields that carry over or must be refused. Any other field gets a warning.

mod allocation;
mod autoscaler;
mod fleet;
mod pod;
pub(crate) mod review;
mod server;

use serde::de::DeserializeOwned;
use trimtab_schemas::check::{Validate, quoted};
use trimtab_schemas::{DEFAULT_NAMESPACE, input};

use super::allocation::Reader;
use crate::{DesiredLrp, Error, Labels, Object, ObjectKey, Result, Status, Value, json};

/// The election of the controller for Fleets.
pub(super) const FLEET_CONTROLLER: &str = "agones-fleets";
const NAME_BYTES_MAX: usize = 63;
const IGNORED: &str = "is ignored, since it is misspelt or does not carry over";
const WARNINGS_MAX: usize = 50;

/// The kinds that Agones's users write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgonesKind {
    Fleet,
    FleetAutoscaler,
    GameServer,
    GameServerAllocation,
}

impl AgonesKind {
    pub const ALL: [Self; 4] = [Self::Fleet, Self::FleetAutoscaler, Self::GameServer, Self::GameServerAllocation];

    /// Its `apiVersion` and `kind`.
    pub const fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Fleet => ("agones.dev/v1", "Fleet"),
            Self::FleetAutoscaler => ("autoscaling.agones.dev/v1", "FleetAutoscaler"),
            Self::GameServer => ("agones.dev/v1", "GameServer"),
            Self::GameServerAllocation => ("allocation.agones.dev/v1", "GameServerAllocation"),
        }
    }

    pub fn of(key: &ObjectKey) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.names() == (key.api_version(), key.kind()))
    }

    pub(super) fn key(self, namespace: &str, name: &str) -> ObjectKey {
        ObjectKey::new(self.names().0, self.names().1, namespace, name)
    }
}

/// Whether some process of the store has the controllers.
pub fn are_carried_out(status: &Status) -> bool {
    status.duties.keys().any(|duty| duty.ends_with(FLEET_CONTROLLER))
}

/// The process of a Fleet. Kubernetes's names have no `_`, so no two Fleets that it would take have one process.
pub(super) fn process_guid(namespace: &str, name: &str) -> String {
    let name = name.replace('.', "__");
    if namespace == DEFAULT_NAMESPACE { name } else { format!("{}_{name}", namespace.replace('.', "__")) }
}

/// What a manifest stands for, and what of it is left out.
pub(super) struct Translated<T> {
    pub(super) value: T,
    pub(super) warnings: Vec<String>,
}

/// The parts of a manifest that its author writes.
pub(super) struct Source {
    pub(super) namespace: String,
    pub(super) name: String,
    pub(super) labels: Labels,
    pub(super) annotations: Labels,
    pub(super) spec: Value,
}

impl Source {
    fn of(object: &Object) -> Self {
        Self {
            namespace: object.key.namespace().to_owned(),
            name: object.key.name().to_owned(),
            labels: object.labels(),
            annotations: object.annotations(),
            spec: object.document["spec"].clone(),
        }
    }

    /// Decodes the spec, and has `translate` make the record. Fields are named from the top of the manifest.
    fn translate<S: DeserializeOwned, T>(&self, translate: impl FnOnce(&mut Reader, S) -> T) -> Result<Translated<T>> {
        let spec = if self.spec.is_null() { json!({}) } else { self.spec.clone() };
        if !spec.is_object() {
            return Err(Error::invalid("spec", "must be an object"));
        }
        let (spec, unknown) = input::decode_foreign(spec).map_err(|error| error.under("spec"))?;
        let mut reader = Reader::default();
        reader.warnings.extend(unknown.iter().map(|field| format!("{field}: {IGNORED}")));
        let value = translate(&mut reader, spec);
        reader.checks.finish().map_err(|error| error.under("spec"))?;
        let warnings = reader.warnings.iter().take(WARNINGS_MAX).map(|warning| format!("spec.{warning}")).collect();
        Ok(Translated { value, warnings })
    }

    /// Checks the name that becomes a label, and the process against the store's own limits.
    fn must_run(&self, process: &DesiredLrp) -> Result<()> {
        if self.name.len() > NAME_BYTES_MAX {
            return Err(Error::invalid(
                "metadata.name",
                format!("{} is over {NAME_BYTES_MAX} bytes", quoted(&self.name)),
            ));
        }
        process
            .validate()
            .map_err(|error| Error::invalid("spec", format!("makes a process that is not valid: {error}")))
    }
}

impl Reader {
    /// Puts what `read` notes under `field`.
    fn under<T>(&mut self, field: impl std::fmt::Display, read: impl FnOnce(&mut Self) -> T) -> T {
        let mut inner = Self::default();
        let value = read(&mut inner);
        self.warnings.extend(inner.warnings.iter().map(|warning| format!("{field}.{warning}")));
        for bad in inner.checks.finish().err().iter().flat_map(Error::fields) {
            self.checks.fail(format_args!("{field}.{}", bad.field), &bad.cause);
        }
        value
    }

    fn warn(&mut self, applies: bool, field: impl std::fmt::Display, cause: &str) {
        self.warnings.extend(applies.then(|| format!("{field}: {cause}")));
    }

    /// Refuses a field that is set, since the server would not work as meant without it.
    fn refuse(&mut self, field: &str, value: &Value, advice: &str) {
        let is_unset = value.is_null() || *value == false || *value == "" || *value == json!([]) || *value == json!({});
        self.checks.require(is_unset, field, &format!("cannot carry over, and ignoring it would be wrong: {advice}"));
    }
}
