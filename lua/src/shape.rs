//! Reads JSON as Go reads it into a struct: names in any case, unknown fields ignored, and wrong types refused.

use std::fmt;

use serde_json::{Map, Value};
use trimtab_schemas::check::quoted;
use trimtab_schemas::{Error, ErrorCode};

use trimtab_schemas::quantity::Quantity;

/// One step into a value.
pub(crate) enum Step {
    Field(String),
    /// Counting from 0, and passing over nulls, as scripts never see those.
    Item(usize),
}

impl Step {
    pub(crate) fn of<'v>(&self, value: &'v Value) -> Option<&'v Value> {
        match self {
            Self::Field(name) => value.get(name),
            Self::Item(position) => value.as_array()?.iter().filter(|item| !item.is_null()).nth(*position),
        }
    }
}

/// What is wrong where in a value.
#[derive(Debug)]
pub(crate) struct Fault {
    /// As Lua would write it, so lists count from 1.
    path: String,
    cause: String,
}

impl Fault {
    pub(crate) fn new(path: &[Step], cause: impl Into<String>) -> Self {
        let is_plain = |name: &str| {
            (1..=48).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        };
        let spelled = path.iter().map(|step| match step {
            Step::Field(name) if is_plain(name) => format!(".{name}"),
            Step::Field(name) => format!("[{}]", quoted(name)),
            Step::Item(position) => format!("[{}]", position + 1),
        });
        Self { path: spelled.collect(), cause: cause.into() }
    }

    /// As an error in the result that is called `root`.
    pub(crate) fn in_result(self, root: &str) -> Error {
        Error::invalid(format!("{root}{}", self.path), self.cause).with_code(ErrorCode::ScriptBadResult)
    }
}

/// What follows the value's own name.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.path, self.cause)
    }
}

pub(crate) enum Shape {
    Text,
    Int32,
    Int64,
    /// Text or a number, which becomes its canonical text.
    Quantity,
    List(&'static Shape),
    Map(&'static Shape),
    /// A field that is an empty text, list or map is left out.
    Struct(&'static [(&'static str, Shape)]),
}

pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::Null => "nil".to_owned(),
        Value::Bool(_) => "a boolean".to_owned(),
        Value::Number(number) => format!("the number {number}"),
        Value::String(text) => format!("the string {}", quoted(text)),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "a table with names".to_owned(),
    }
}

impl Shape {
    /// The value with only this shape's fields, spelled as the shape has them.
    pub(crate) fn read(&self, value: &Value) -> Result<Value, Fault> {
        self.read_at(value, &mut Vec::new())
    }

    fn read_below(&self, step: Step, value: &Value, path: &mut Vec<Step>) -> Result<Value, Fault> {
        path.push(step);
        let read = self.read_at(value, path);
        path.pop();
        read
    }

    fn read_at(&self, value: &Value, path: &mut Vec<Step>) -> Result<Value, Fault> {
        let expected = match (self, value) {
            (Self::Text, Value::String(_)) => return Ok(value.clone()),
            (Self::Int32, _) if value.as_i64().is_some_and(|whole| i32::try_from(whole).is_ok()) => {
                return Ok(value.clone());
            }
            (Self::Int64, _) if value.is_i64() => return Ok(value.clone()),
            (Self::Quantity, Value::String(_) | Value::Number(_)) => {
                return Quantity::of_json(value)
                    .and_then(Quantity::text)
                    .map(Value::String)
                    .map_err(|cause| Fault::new(path, cause));
            }
            (Self::List(shape), Value::Array(items)) => {
                return items
                    .iter()
                    .enumerate()
                    .map(|(position, item)| shape.read_below(Step::Item(position), item, path))
                    .collect();
            }
            (Self::Map(shape), Value::Object(fields)) => {
                let entry = |(name, field): (&String, &Value)| {
                    Ok((name.clone(), shape.read_below(Step::Field(name.clone()), field, path)?))
                };
                return fields.iter().map(entry).collect();
            }
            (Self::Struct(known), Value::Object(fields)) => return read_struct(known, fields, path),
            (Self::Text, _) => "a string",
            (Self::Int32, _) => "a whole number that fits in 32 bits",
            (Self::Int64, _) => "a whole number",
            (Self::Quantity, _) => "a quantity",
            (Self::List(_), _) => "a list",
            (Self::Map(_) | Self::Struct(_), _) => "a table with names",
        };
        Err(Fault::new(path, format!("must be {expected}, not {}", describe(value))))
    }
}

fn read_struct(known: &[(&str, Shape)], fields: &Map<String, Value>, path: &mut Vec<Step>) -> Result<Value, Fault> {
    let mut read = Map::new();
    for (given, value) in fields {
        let Some((name, shape)) = known.iter().find(|(name, _)| name.eq_ignore_ascii_case(given)) else { continue };
        match shape.read_below(Step::Field(given.clone()), value, path)? {
            Value::String(text) if text.is_empty() => {}
            Value::Array(items) if items.is_empty() => {}
            Value::Object(entries) if entries.is_empty() && matches!(shape, Shape::Map(_)) => {}
            value => drop(read.insert((*name).to_owned(), value)),
        }
    }
    Ok(Value::Object(read))
}

use Shape::{Int64, List, Struct, Text};

pub(crate) const TEXTS: Shape = Shape::Map(&Text);
pub(crate) const RESOURCES: Shape = Shape::Map(&Shape::Quantity);
pub(crate) const EXPRESSIONS: Shape = List(&Struct(&[("key", Text), ("operator", Text), ("values", List(&Text))]));
pub(crate) const NODE_SELECTOR: Shape =
    Struct(&[("nodeSelectorTerms", List(&Struct(&[("matchExpressions", EXPRESSIONS), ("matchFields", EXPRESSIONS)])))]);
pub(crate) const TOLERATIONS: Shape = List(&Struct(&[
    ("key", Text),
    ("operator", Text),
    ("value", Text),
    ("effect", Text),
    ("tolerationSeconds", Int64),
]));
