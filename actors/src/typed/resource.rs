//! A user's typed record, and how it maps to an object's document.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde::de::value::MapDeserializer;
use serde_json::{Map, Value};
use trimtab_schemas::check::{Validate, cut};
use trimtab_schemas::{
    DEFAULT_NAMESPACE, Error, Labels, Object, ObjectKey, ObjectWrite, Owner, Precondition, Result, Tag, Timestamp,
};

use super::merge::merge;

/// The fields that every document has, beside its kind's own.
const ENVELOPE: [&str; 3] = ["apiVersion", "kind", "metadata"];

/// A type of your own that the store keeps. It holds a document's fields other than `apiVersion`, `kind` and
/// `metadata`, such as `spec` and `status`.
///
/// Equal values must give equal JSON, or every write counts as a change. So use a `BTreeSet`, and not a `HashSet`.
pub trait Kind: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// A group and a version, such as `ci.example/v1`.
    const API_VERSION: &'static str;
    /// A name such as `Job`.
    const KIND: &'static str;
}

/// The validated key of an object of kind `K`.
pub fn key_of<K: Kind>(namespace: &str, name: &str) -> Result<ObjectKey> {
    let key = ObjectKey::new(K::API_VERSION, K::KIND, namespace, name);
    key.validate().map(|()| key)
}

/// What every resource has beside its own fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Metadata {
    /// If it is empty, a write uses its `Api`'s namespace, or `default` in a transaction.
    pub namespace: String,
    /// Names it within its kind and namespace.
    pub name: String,
    /// What selectors match.
    pub labels: Labels,
    /// Any other text.
    pub annotations: Labels,
    /// The object that it is deleted with.
    pub owned_by: Option<Owner>,
    /// The names of those who must clean up before it is removed.
    pub finalizers: BTreeSet<String>,
    /// When it was deleted; set by the store. It is removed once it has no finalizers.
    pub deletion_time: Option<Timestamp>,
    /// The version that was read; set by the store. A write with a tag fails unless that is still the stored one.
    pub tag: Option<Tag>,
}

/// One record of a [`Kind`]. It dereferences to the kind's own fields.
#[derive(Clone)]
pub struct Resource<K> {
    /// Its name, labels, version and so on.
    pub metadata: Metadata,
    fields: K,
    /// What it was read from, so that a write keeps the fields that `K` does not know.
    source: Option<Arc<Object>>,
}

impl<K> Deref for Resource<K> {
    type Target = K;

    fn deref(&self) -> &K {
        &self.fields
    }
}

impl<K> DerefMut for Resource<K> {
    fn deref_mut(&mut self) -> &mut K {
        &mut self.fields
    }
}

impl<K: PartialEq> PartialEq for Resource<K> {
    fn eq(&self, other: &Self) -> bool {
        self.metadata == other.metadata && self.fields == other.fields
    }
}

impl<K: std::fmt::Debug> std::fmt::Debug for Resource<K> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Resource").field(&self.metadata).field(&self.fields).finish()
    }
}

/// It must be one that the store returned, since an owner is one life of an object.
impl<K: Kind> From<&Resource<K>> for Owner {
    fn from(resource: &Resource<K>) -> Self {
        Self::new(resource.key(), resource.metadata.tag.unwrap_or_default().epoch)
    }
}

impl<K: Kind> Resource<K> {
    /// A resource that is not stored yet.
    pub fn new(name: impl Into<String>, fields: K) -> Self {
        Self { metadata: Metadata { name: name.into(), ..Metadata::default() }, fields, source: None }
    }

    /// Sets the namespace.
    #[must_use]
    pub fn in_namespace(mut self, namespace: impl Into<String>) -> Self {
        self.metadata.namespace = namespace.into();
        self
    }

    /// Adds a label.
    #[must_use]
    pub fn with_label(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.metadata.labels.insert(key.into(), value.into());
        self
    }

    /// Adds a finalizer.
    #[must_use]
    pub fn with_finalizer(mut self, name: impl Into<String>) -> Self {
        self.metadata.finalizers.insert(name.into());
        self
    }

    /// Has it deleted when that object is.
    #[must_use]
    pub fn owned_by(mut self, owner: impl Into<Owner>) -> Self {
        self.metadata.owned_by = Some(owner.into());
        self
    }

    /// Its key as an object.
    pub fn key(&self) -> ObjectKey {
        let namespace = Some(&*self.metadata.namespace).filter(|namespace| !namespace.is_empty());
        ObjectKey::new(K::API_VERSION, K::KIND, namespace.unwrap_or(DEFAULT_NAMESPACE), &self.metadata.name)
    }

    /// The kind's own fields.
    pub fn into_inner(self) -> K {
        self.fields
    }
}

/// Reads `K` from a document. The error names the field at fault.
fn decode<K: Kind>(document: &Value) -> Result<K, String> {
    let fields = || {
        let all = document.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
        MapDeserializer::<_, serde_json::Error>::new(all.filter(|(name, _)| !ENVELOPE.contains(name)))
    };
    // Tracking the path costs as much as decoding, so only a failure pays for it.
    K::deserialize(fields()).map_err(|error| {
        let cause = serde_path_to_error::deserialize::<_, K>(fields())
            .err()
            .map_or(error.to_string(), |error| error.to_string());
        cut(&cause, 512).to_owned()
    })
}

fn encode<K: Kind>(fields: &K, metadata: &Metadata, namespace: &str) -> Result<Value> {
    let mut document = match serde_json::to_value(fields) {
        Ok(Value::Object(document)) => document,
        Ok(_) => return Err(Error::invalid(K::KIND, "must be a struct with named fields")),
        Err(error) => return Err(Error::invalid(K::KIND, format!("cannot be written as JSON: {error}"))),
    };
    let mut about =
        Map::from_iter([("name".into(), metadata.name.as_str().into()), ("namespace".into(), namespace.into())]);
    for (field, texts) in [("labels", &metadata.labels), ("annotations", &metadata.annotations)] {
        about.extend((!texts.is_empty()).then(|| (field.to_owned(), Value::from_iter(texts.clone()))));
    }
    for (field, value) in ENVELOPE.into_iter().zip([K::API_VERSION.into(), K::KIND.into(), Value::Object(about)]) {
        if document.insert(field.to_owned(), value).is_some() {
            return Err(Error::invalid(
                field,
                format!("must not be a field of {}, since the resource has it", K::KIND),
            ));
        }
    }
    Ok(Value::Object(document))
}

/// For Trimtab's own crates.
#[doc(hidden)]
impl<K: Kind> Resource<K> {
    /// An object that does not fit the type is `Corrupt`.
    pub fn read(object: Arc<Object>) -> Result<Self> {
        Self::read_or_explain(object.clone()).map_err(|cause| Error::corrupt(object.key.stored(), &cause))
    }

    pub fn read_or_explain(object: Arc<Object>) -> Result<Self, String> {
        let fields = decode(&object.document).map_err(|cause| format!("it is not a {}: {cause}", K::KIND))?;
        Ok(Self::with_fields(fields, object))
    }

    /// `fields` must have been read from the object's document.
    pub fn with_fields(fields: K, object: Arc<Object>) -> Self {
        let metadata = Metadata {
            namespace: object.key.namespace().to_owned(),
            name: object.key.name().to_owned(),
            labels: object.labels(),
            annotations: object.annotations(),
            owned_by: object.owned_by.as_deref().cloned(),
            finalizers: object.finalizers.clone(),
            deletion_time: object.deletion_time,
            tag: object.tag,
        };
        Self { metadata, fields, source: Some(object) }
    }

    pub fn precondition(&self) -> Precondition {
        self.metadata.tag.map_or(Precondition::None, Precondition::Tag)
    }

    /// What to store, and the fields as every reader will find them there. A type need not survive JSON, so a value
    /// that could not be read back is refused.
    pub fn to_write(&self, namespace: &str) -> Result<(ObjectWrite, K)> {
        let Metadata { owned_by, finalizers, .. } = &self.metadata;
        let namespace = if self.metadata.namespace.is_empty() { namespace } else { &self.metadata.namespace };
        let plain = encode(&self.fields, &self.metadata, namespace)?;
        let unreadable =
            |cause: String| Error::invalid(K::KIND, format!("would not be readable once it is JSON: {cause}"));
        let fields = decode(&plain).map_err(unreadable)?;
        let document = self.over_source(&plain, namespace).unwrap_or(plain);
        Ok((ObjectWrite { document, owned_by: owned_by.clone(), finalizers: finalizers.clone() }, fields))
    }

    /// The source with the caller's changes, unless that is `plain` itself.
    fn over_source(&self, plain: &Value, namespace: &str) -> Option<Value> {
        let source = self.source.as_ref()?;
        let old = Self::read(source.clone()).ok()?;
        let known = encode(&old.fields, &old.metadata, &old.metadata.namespace)
            .ok()
            .filter(|known| *known != source.document)?;
        let whole = merge(&source.document, &known, plain);
        // A field that `K` reads under an alias seems unknown, and keeping it beside a new value would change that.
        (encode(&decode::<K>(&whole).ok()?, &self.metadata, namespace).ok()? == *plain).then_some(whole)
    }
}
