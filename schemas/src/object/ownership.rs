//! Owners and finalizers.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Object, ObjectKey};
use crate::check::{Checks, Validate};
use crate::input::Input;
use crate::{Epoch, Result, is_default};

const FINALIZERS_MAX: usize = 32;

/// One life of an object. What it owns is deleted with it, and does not pass to a later object of the same name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Owner {
    /// The object.
    pub key: ObjectKey,
    /// The epoch of its tag.
    pub uid: Epoch,
}

impl Owner {
    #[doc(hidden)]
    pub fn new(key: ObjectKey, uid: Epoch) -> Self {
        Self { key, uid }
    }
}

impl From<&Object> for Owner {
    fn from(object: &Object) -> Self {
        Self::new(object.key.clone(), object.tag.unwrap_or_default().epoch)
    }
}

/// The parts of an object that its users set.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ObjectWrite {
    /// The document, which is stored as it is.
    pub document: Value,
    /// The object that it is deleted with.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owned_by: Option<Owner>,
    /// The names of those who must clean up before it is removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub finalizers: BTreeSet<String>,
}

impl ObjectWrite {
    /// Validates it, and makes it a record that no script has seen.
    pub fn into_object(self) -> Result<Object> {
        self.validate()?;
        Ok(Object { owned_by: self.owned_by.map(Box::new), finalizers: self.finalizers, ..Object::new(self.document)? })
    }
}

impl Validate for ObjectWrite {
    fn check(&self, checks: &mut Checks) {
        checks.count("finalizers", self.finalizers.len(), FINALIZERS_MAX);
        for finalizer in self.finalizers.iter().take(FINALIZERS_MAX) {
            checks.name("finalizers", finalizer);
        }
        if let Some(owner) = &self.owned_by {
            checks.nested("owned_by", &owner.key);
        }
    }
}

impl Input for ObjectWrite {
    fn stand_in() -> Self {
        Self { document: Value::Null, owned_by: None, finalizers: BTreeSet::new() }
    }
}
