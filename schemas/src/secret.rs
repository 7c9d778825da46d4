//! Secrets: named sets of values that are stored encrypted.

use std::collections::BTreeMap;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::check::{Checks, Validate, is_id};
use crate::input::Input;
use crate::{Epoch, Tag, is_default};

/// Passwords and the like, which a process names as `$(secret:NAME/KEY)`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Secret {
    /// Names the secret: 1 to 128 ASCII letters, digits, `_`, `-` or `.`.
    pub name: String,
    /// Its values, by key. Only the reply to reading one secret has them; listings, events and writes' replies do not.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "texts")]
    #[schemars(with = "BTreeMap<String, String>")]
    pub data: BTreeMap<String, String>,
    /// For each key, a random number that changes whenever its value does. The store sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub versions: BTreeMap<String, Epoch>,
    /// The stored version. The store sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tag: Option<Tag>,
}

/// serde's own complaint about a wrong type would quote the value.
fn texts<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    let text = |value: Value| match value {
        Value::String(text) => Some(text),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    };
    let texts = match Value::deserialize(deserializer)? {
        Value::Object(fields) => fields.into_iter().map(|(key, value)| Some((key, text(value)?))).collect(),
        _ => None,
    };
    texts.ok_or_else(|| {
        serde::de::Error::custom("must give each key a text; in YAML, one that starts with # or & needs quotes")
    })
}

impl Secret {
    /// The most keys that one secret may have.
    pub const KEYS_MAX: usize = 64;
    /// The most bytes that its values may have in all.
    pub const BYTES_MAX: usize = 256 * 1024;

    /// A secret with no values yet.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), data: BTreeMap::new(), versions: BTreeMap::new(), tag: None }
    }

    /// Adds a value.
    #[must_use]
    pub fn value(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.data.insert(key.into(), value.into());
        self
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = std::collections::BTreeSet::from_iter(self.data.keys().chain(self.versions.keys()));
        f.debug_struct("Secret").field("name", &self.name).field("keys", &keys).finish_non_exhaustive()
    }
}

impl Validate for Secret {
    fn check(&self, checks: &mut Checks) {
        // A bad key is not quoted, since it may be a value in the wrong place.
        let key_rule = "must have keys of 1 to 128 ASCII letters, digits, '_', '-' or '.'";
        checks
            .dotted_id("name", &self.name)
            .require(!self.data.is_empty(), "data", "must hold at least one value")
            .require(self.data.keys().all(|key| is_id(key, true)), "data", key_rule)
            .require(self.data.values().all(|value| !value.contains('\0')), "data", "must hold no NUL")
            .count("data", self.data.len(), Self::KEYS_MAX)
            .bytes("data", self.data.values().map(String::len).sum(), Self::BYTES_MAX);
    }
}

impl Input for Secret {
    fn stand_in() -> Self {
        Self::new("x").value("x", "x")
    }
}

/// A secret as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(JsonSchema))]
pub struct EncryptedSecret {
    /// Its name.
    pub name: String,
    /// Its values, by key.
    pub values: BTreeMap<String, EncryptedValue>,
    /// The stored version.
    pub tag: Option<Tag>,
}

/// One value of a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(JsonSchema))]
pub struct EncryptedValue {
    /// Changes with the value, and stays when that is only encrypted again.
    pub version: Epoch,
    /// Names the key that it is encrypted with.
    pub key_id: String,
    /// The nonce and the ciphertext, in base64.
    pub ciphertext: String,
}

impl EncryptedSecret {
    /// All that may be shown of it.
    pub fn outline(&self) -> Secret {
        let versions = self.values.iter().map(|(key, value)| (key.clone(), value.version)).collect();
        Secret { versions, tag: self.tag, ..Secret::new(&self.name) }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::input::decode;

    #[test]
    fn no_complaint_quotes_a_value() {
        for data in [json!("hunter2"), json!({"a": ["hunter2"]}), json!({"hunter2 !": ""}), json!({"a": "hunter2\0"})] {
            let error = decode::<Secret>(json!({"name": "db", "data": data})).unwrap_err();
            assert!(error.fields()[0].field == "data" && !format!("{error:?}").contains("hunter2"), "{error}");
        }
        assert!(!format!("{:?}", Secret::new("db").value("a", "hunter2")).contains("hunter2"));
    }
}
