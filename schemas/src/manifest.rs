//! One document of a manifest, and what applying it would do.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::check::cut;
use crate::words::{closest, is_same_word, offer};
use crate::*;

/// What applying one document would do, once those before it had been applied.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    /// What is stored under its name, in the form of a manifest. An unreadable value counts as none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before: Option<Value>,
    /// What would be stored, unless it would be refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<Value>,
    /// Why it would be refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    /// What its author should know before applying it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

pub(crate) fn document_alone<S: serde::Serializer>(object: &Object, serializer: S) -> Result<S::Ok, S::Error> {
    object.document.serialize(serializer)
}

fn kind_named(kind: &Value) -> Option<ResourceKind> {
    ResourceKind::of_manifest(kind.as_str()?)
}

impl ResourceKind {
    /// The kind that a document's `kind` names, in any case.
    pub fn of_manifest(kind: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|ours| is_same_word(kind, ours.descriptor().name))
    }
}

/// Offers the kind that a word is close to, or that the command line knows by that word.
fn kind_meant(kind: &Value) -> String {
    let names = ResourceKind::ALL
        .iter()
        .map(|kind| kind.descriptor())
        .flat_map(|kind| [&kind.name].into_iter().chain(kind.aliases).map(|word| (*word, kind.name)));
    offer(kind.as_str().and_then(|typed| closest(typed, names, |(word, _)| word)).map(|(_, name)| name))
}

fn kinds_in_words() -> String {
    let mut names = Vec::from_iter(ResourceKind::ALL.iter().map(|kind| kind.descriptor().name));
    let last = names.pop().unwrap_or_default();
    format!("{} or {last}", names.join(", "))
}

fn descriptor_of<T: Described>(_: &T) -> &'static Descriptor {
    T::IS
}

impl Manifest {
    /// Its kind, as commands print it.
    pub fn kind(&self) -> &'static str {
        with_record!(self, {
            Self::Interpreter(_) => "Interpreter",
            Self::Object(_) => "Object",
        } record => descriptor_of(&**record).name)
    }

    /// Its name, as commands take it.
    pub fn name(&self) -> String {
        with_record!(self, {
            Self::Interpreter(interpreter) => interpreter.name().to_owned(),
            Self::Object(object) => object.key.to_string(),
        } record => record.ids().join("/"))
    }

    /// See [`Descriptor::rank`].
    pub fn rank(&self) -> u8 {
        with_record!(self, { Self::Interpreter(_) => 0, Self::Object(_) => 2, } record => descriptor_of(&**record).rank)
    }

    /// Decodes and validates a user's document.
    pub fn decode(mut value: Value) -> Result<Self> {
        let Some(fields) = value.as_object_mut() else {
            return Err(Error::invalid("kind", "is required: a document is an object with a kind beside its fields"));
        };
        // As `get` prints an object.
        if !fields.contains_key("kind")
            && let Some(document) = fields.remove("document")
        {
            return Self::decode(document).map_err(|error| error.under("document"));
        }
        if fields.get("kind").is_some_and(|kind| kind == Interpreter::KIND) {
            fields.remove("tag");
            return Interpreter::from_document(value).map(Box::new).map(Self::Interpreter);
        }
        // A record of ours with a stray apiVersion gets the more useful complaint.
        let ours = fields.get("kind").and_then(kind_named);
        if fields.contains_key("apiVersion") && (fields.contains_key("metadata") || ours.is_none()) {
            return Object::new(value).map(Box::new).map(Self::Object);
        }
        let cause = match (ours, fields.remove("kind")) {
            (Some(kind), _) => {
                return with_type!(kind, T => input::decode(value).map(|given: T| Described::as_given(&given).into_manifest()));
            }
            (_, None) => format!("is required: {}", kinds_in_words()),
            (_, Some(kind)) => {
                let (all, typed, meant) = (kinds_in_words(), kind.to_string(), kind_meant(&kind));
                format!("must be {all}, or come with an apiVersion, not {}{meant}", cut(&typed, 64))
            }
        };
        Err(Error::invalid("kind", cause))
    }

    /// Reads a side of this document's [`Preview`]. A newer daemon's may have fields that this release lacks.
    pub fn read_like(&self, side: Value) -> Result<Self> {
        fn read<T: Described>(_: &T, side: Value) -> serde_json::Result<Manifest> {
            serde_json::from_value(side).map(T::into_manifest)
        }
        let read = with_record!(self, {
            Self::Interpreter(_) => serde_json::from_value(side).map(Self::Interpreter),
            Self::Object(_) => return Object::new(side).map(Box::new).map(Self::Object),
        } record => read(&**record, side));
        read.map_err(|error| Error::new(ErrorCode::Internal, format!("the server's preview is unreadable: {error}")))
    }
}
