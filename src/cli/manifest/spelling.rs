//! Rewrites a document of a built-in kind from the way people type it to the way the API takes it.
//!
//! The kind's JSON Schema says what each field holds, so `"3"` becomes a number only where a number belongs. Whatever
//! cannot be read in that light is left as it is, for the decoder to refuse.

use std::collections::HashMap;
use std::sync::LazyLock;

use schemars::SchemaGenerator;
use serde_json::{Map, Value};
use trimtab::FieldError;
use trimtab::cell::command::action_schema;
use trimtab_schemas::words::{closest, is_same_word, offer};
use trimtab_schemas::{ResourceKind, with_type};

use super::tree::{Content, Node};
use super::units;

/// Other orchestrators' words for our fields.
const SYNONYMS: [(&str, &str); 7] = [
    ("name", "process_guid"),
    ("name", "task_guid"),
    ("replicas", "instances"),
    ("count", "instances"),
    ("command", "path"),
    ("environment", "env"),
    ("volumes", "mounts"),
];

/// The schema of each kind, in the order of [`ResourceKind::ALL`], and the definitions that those refer to.
struct Schemas {
    kinds: Vec<Value>,
    action: Value,
    definitions: Map<String, Value>,
}

static SCHEMAS: LazyLock<Schemas> = LazyLock::new(|| {
    use trimtab::*;
    let mut generator = SchemaGenerator::default();
    let of_kind = |kind: &ResourceKind| with_type!(*kind, T => generator.subschema_for::<T>().to_value());
    let kinds = ResourceKind::ALL.iter().map(of_kind).collect();
    Schemas { kinds, action: action_schema(&mut generator).to_value(), definitions: generator.take_definitions(true) }
});

/// The forms that one value may take.
struct Forms(Vec<&'static Value>);

impl Forms {
    fn of(schemas: impl IntoIterator<Item = &'static Value>) -> Self {
        let mut forms = Vec::new();
        for schema in schemas {
            let named = schema["$ref"].as_str().and_then(|path| SCHEMAS.definitions.get(path.rsplit('/').next()?));
            let choices = ["anyOf", "oneOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
            forms.push(schema);
            forms.extend(Self::of(Vec::from_iter(named.into_iter().chain(choices))).0);
        }
        Self(forms)
    }

    fn each(&self, key: &'static str) -> impl Iterator<Item = &'static Value> {
        self.0.iter().filter_map(move |form| form.get(key))
    }

    /// The values of a keyword that may hold one or a list of them.
    fn words(&self, key: &'static str) -> impl Iterator<Item = &'static str> {
        let spread = |value: &'static Value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        self.each(key).flat_map(spread).filter_map(Value::as_str)
    }

    fn takes(&self, wanted: &str) -> bool {
        self.words("type").any(|name| name == wanted)
    }

    fn fields(&self) -> impl Iterator<Item = &'static str> {
        self.each("properties").filter_map(Value::as_object).flat_map(Map::keys).map(String::as_str)
    }

    fn field(&self, name: &str) -> Self {
        let named = self.each("properties").filter_map(|fields| fields.get(name));
        Self::of(named.chain(self.each("additionalProperties").filter(|schema| schema.is_object())))
    }

    /// The field that an unknown `name` was meant to be.
    fn meant(&self, name: &str) -> Option<&'static str> {
        let synonym = self.fields().find(|field| SYNONYMS.contains(&(name, field)));
        synonym.or_else(|| closest(name, self.fields(), |field| field))
    }
}

/// What was noticed on the way.
#[derive(Default)]
pub(super) struct Remarks {
    /// What to add to the error of a field, by its path.
    hints: HashMap<String, String>,
    pub(super) doubts: Vec<FieldError>,
}

impl Remarks {
    pub(super) fn explain(&self, bad: &FieldError) -> String {
        format!("{bad}{}", self.hints.get(&bad.field).map(String::as_str).unwrap_or_default())
    }

    fn walk(&mut self, node: &mut Node, forms: &Forms, path: &str) {
        match &mut node.content {
            Content::Scalar(_) => self.scalar(node, forms, path),
            Content::List(items) => {
                let forms =
                    if path == "actions" { Forms::of([&SCHEMAS.action]) } else { Forms::of(forms.each("items")) };
                for (position, item) in items.iter_mut().enumerate().filter(|_| !forms.0.is_empty()) {
                    self.walk(item, &forms, &format!("{path}[{position}]"));
                }
            }
            Content::Map(fields) => {
                for (name, value) in fields {
                    let (own, path) = (forms.field(name), format!("{path}.{name}"));
                    let path = path.trim_start_matches('.');
                    if own.0.is_empty() {
                        self.hints.insert(path.to_owned(), offer(forms.meant(name)));
                    } else if value.is_null() && own.takes("object") && forms.words("required").any(|it| it == name) {
                        // As in `- pause:`, whose settings are all optional.
                        value.content = Content::Map(Vec::new());
                    } else {
                        self.walk(value, &own, path);
                    }
                }
            }
        }
    }

    fn scalar(&mut self, node: &mut Node, forms: &Forms, path: &str) {
        let name = path.rsplit('.').next().unwrap_or_default();
        if node.is_blank() && ["update", "readiness", "liveness", "game_server", "tls"].contains(&path) {
            let cause =
                format!("is empty, which counts as absent; write `{name}: {{}}` to turn it on with its defaults");
            self.doubts.push(FieldError::new(path, cause));
        }
        let Some(text) = node.as_typed().filter(|_| !node.is_null()) else { return };
        let mut names = forms.words("const").chain(forms.words("enum"));
        let read = match (forms.takes("integer"), forms.takes("boolean"), forms.takes("string")) {
            (true, false, false) => units::number(name, &text).map(Value::Number),
            (true, false, true) => text.parse::<u64>().ok().map(Value::from),
            (false, true, false) => boolean(&text).map(Value::Bool),
            (false, false, true) => Some(names.find(|name| is_same_word(name, &text)).unwrap_or(&text).into()),
            _ => None,
        };
        match read {
            Some(value) => node.content = Content::Scalar(value),
            None => self.hints.extend(units::hint(name).map(|hint| (path.to_owned(), hint.to_owned()))),
        }
    }
}

fn boolean(text: &str) -> Option<bool> {
    let is_among = |words: [&str; 3]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    is_among(["true", "yes", "on"]).then_some(true).or(is_among(["false", "no", "off"]).then_some(false))
}

/// The built-in kind of a document, unless it is another project's.
pub(super) fn kind_of(document: &mut Node) -> Option<ResourceKind> {
    let kind = document.field("kind")?.as_typed().filter(|_| document.field("apiVersion").is_none())?;
    ResourceKind::of_manifest(&kind)
}

/// A key that only holds an anchor, as in Compose's files.
pub(super) fn is_extension(name: &str) -> bool {
    name.starts_with("x-")
}

pub(super) fn normalize(document: &mut Node) -> Remarks {
    let mut remarks = Remarks::default();
    if document.field("services").is_some() && document.field("kind").is_none() {
        let hint = "; this looks like a Compose file, and the manual's page on moving says what its settings become";
        remarks.hints.insert("kind".to_owned(), hint.to_owned());
    }
    let Some(kind) = kind_of(document) else { return remarks };
    if let Content::Map(fields) = &mut document.content {
        fields.retain(|(name, _)| !is_extension(name));
    }
    keep_commands_as_typed(document);
    // A password may be spelt `null`.
    let secrets = document.field("data").into_iter().flat_map(Node::children);
    secrets.filter(|value| !value.is_blank()).for_each(Node::keep_as_typed);
    remarks.walk(document, &Forms::of([&SCHEMAS.kinds[kind as usize]]), "");
    remarks
}

/// A process gets its arguments and variables as text, so `1.10` there must not become `1.1`.
fn keep_commands_as_typed(document: &mut Node) {
    for action in document.field("actions").into_iter().flat_map(Node::children) {
        for (kind, fields) in [("run", ["args", "env"].as_slice()), ("container", &["command", "args", "env"])] {
            for name in fields {
                let words = action.field(kind).and_then(|body| body.field(name));
                words.into_iter().flat_map(Node::children).for_each(Node::keep_as_typed);
            }
        }
    }
}
