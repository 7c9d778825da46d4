//! Strict decoding of users' JSON: unknown, missing, mistyped and invalid fields, all in one error.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use crate::check::{Checks, NESTING_MAX, Validate, cut, nests_deeper_than};
use crate::{Error, Result, text};

/// The cause for a field that a record does not have.
pub const UNKNOWN_FIELD: &str = "is not a known field";

/// A record that users write.
pub trait Input: Serialize + DeserializeOwned + Validate {
    /// Whether unknown fields are passed over, as they are in other projects' documents.
    const TOLERANT: bool = false;

    /// Any valid value. Its fields stand in for unreadable ones, so that the rest can still be checked.
    fn stand_in() -> Self;
}

/// Parses JSON text within the nesting limit.
pub fn parse(bytes: &[u8]) -> Result<Value> {
    let text = text::decode(bytes).map_err(|_| Error::invalid("body", "is not JSON: it is not UTF-8"))?;
    let too_deep = || Error::invalid("body", format!("must nest at most {NESTING_MAX} levels deep"));
    match serde_json::from_str(&text) {
        Ok(value) if nests_deeper_than(&value, NESTING_MAX) => Err(too_deep()),
        Ok(value) => Ok(value),
        Err(error) if error.to_string().starts_with("recursion limit") => Err(too_deep()),
        Err(error) => Err(Error::invalid("body", format!("is not JSON: {error}"))),
    }
}

/// Decodes and validates an object. A field that is `null` counts as absent.
pub fn decode<T: Input>(value: Value) -> Result<T> {
    let Value::Object(mut fields) = value else {
        return Err(Error::invalid("body", "must be an object"));
    };
    fields.retain(|_, value| !value.is_null());

    let mut checks = Checks::default();
    let mut replaced: Vec<String> = Vec::new();
    loop {
        let mut unknown: Vec<String> = Vec::new();
        let mut note = |path: serde_ignored::Path<'_>| unknown.push(spell(&path));
        let error = match serde_path_to_error::deserialize::<_, T>(serde_ignored::Deserializer::new(&fields, &mut note))
        {
            Ok(record) => {
                for field in unknown.into_iter().filter(|_| !T::TOLERANT) {
                    checks.fail(cut(&field, 128).escape_debug(), UNKNOWN_FIELD);
                }
                return checks.include(&record).finish().map(|()| record);
            }
            Err(error) => error,
        };
        let Some(field) = blame(&error, &mut checks).filter(|field| !replaced.contains(field)) else {
            return Err(checks.finish().err().unwrap_or_else(|| Error::invalid("body", error.to_string())));
        };
        replace::<T>(&mut fields, &field);
        replaced.push(field);
    }
}

/// Decodes a part of another project's document, and gives the paths of the fields that `T` does not know.
/// A field that is `null` counts as absent, at any depth.
pub fn decode_foreign<T: DeserializeOwned>(mut value: Value) -> Result<(T, Vec<String>)> {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Object(fields) => fields.retain(|_, field| {
                drop_nulls(field);
                !field.is_null()
            }),
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            _ => {}
        }
    }
    drop_nulls(&mut value);
    let mut unknown = Vec::new();
    let mut note = |path: serde_ignored::Path<'_>| unknown.push(cut(&spell(&path), 256).escape_debug().to_string());
    match serde_path_to_error::deserialize(serde_ignored::Deserializer::new(&value, &mut note)) {
        Ok(decoded) => Ok((decoded, unknown)),
        Err(error) => {
            let mut checks = Checks::default();
            blame(&error, &mut checks);
            Err(checks.finish().err().unwrap_or_else(|| Error::invalid("body", error.to_string())))
        }
    }
}

/// Decodes and validates a list of objects.
pub fn decode_list<T: Input>(value: Value) -> Result<Vec<T>> {
    let Value::Array(items) = value else {
        return Err(Error::invalid("body", "must be a list"));
    };
    let mut checks = Checks::default();
    let mut records = Vec::new();
    for (position, item) in items.into_iter().enumerate() {
        if !item.is_object() {
            checks.fail(format_args!("[{position}]"), "must be an object");
            continue;
        }
        match decode(item) {
            Ok(record) => records.push(record),
            Err(error) => error.fields().iter().for_each(|bad| {
                checks.fail(format_args!("[{position}].{}", bad.field), &bad.cause);
            }),
        }
    }
    checks.finish().map(|()| records)
}

/// Records a decoding failure, and returns the top-level field that holds it.
fn blame(error: &serde_path_to_error::Error<serde_json::Error>, checks: &mut Checks) -> Option<String> {
    let message = error.inner().to_string();
    let missing = message.strip_prefix("missing field `").and_then(|rest| rest.strip_suffix('`'));
    let top = match error.path().iter().next() {
        Some(Segment::Map { key }) => Some(key.as_str()),
        _ => None,
    };
    match (top, missing) {
        (None, Some(name)) => checks.fail(name, "is required"),
        (Some(_), Some(name)) => checks.fail(format_args!("{}.{name}", error.path()), "is required"),
        (_, None) => checks.fail(error.path(), in_plain_words(&message)),
    };
    top.or(missing).map(str::to_owned)
}

fn replace<T: Input>(fields: &mut Map<String, Value>, field: &str) {
    match serde_json::to_value(T::stand_in()).ok().and_then(|mut all| all.get_mut(field).map(Value::take)) {
        Some(valid) => fields.insert(field.to_owned(), valid),
        None => fields.remove(field),
    };
}

/// Rewrites serde's "invalid type: X, expected u32" for people who do not read Rust.
fn in_plain_words(message: &str) -> String {
    let complaint = message.strip_prefix("invalid type: ").or_else(|| message.strip_prefix("invalid value: "));
    let Some((found, expected)) = complaint.and_then(|rest| rest.rsplit_once(", expected ")) else {
        return cut(message, 256).to_owned();
    };
    let expected = match expected {
        "u16" => "a whole number from 1 to 65535",
        "u32" | "u64" if found.starts_with("integer") && !found.contains('-') => return "is too large".to_owned(),
        "u32" | "u64" => "a whole number, 0 or more",
        "i32" if found.starts_with("integer") => return "is out of range".to_owned(),
        "i32" | "i64" => "a whole number",
        "map with a single key" => return "must have exactly one field".to_owned(),
        "newtype variant" => return "must be a kind with its value, as in {pause: {}}".to_owned(),
        "a map" => "an object",
        "a sequence" => "a list",
        "a string" => "text (in quotes, if it looks like something else)",
        other if other.starts_with("struct ") => "an object",
        other => other,
    };
    let found = match found {
        "sequence" => "a list",
        "map" => "an object",
        other => cut(other, 64),
    };
    format!("must be {expected}, not {found}")
}

fn spell(path: &serde_ignored::Path<'_>) -> String {
    use serde_ignored::Path;
    match path {
        Path::Root => String::new(),
        Path::Seq { parent, index } => format!("{}[{index}]", spell(parent)),
        Path::Map { parent: Path::Root, key } => key.clone(),
        Path::Map { parent, key } => format!("{}.{key}", spell(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => spell(parent),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{DesiredLrp, StopRequest};

    fn faults(error: &Error) -> Vec<String> {
        error.fields().iter().map(ToString::to_string).collect()
    }

    #[test]
    fn one_error_names_unknown_missing_mistyped_and_invalid_fields() {
        let body = json!({
            "process_guid": "web", "stack": "", "instances": -1, "memroy_mb": 5,
            "ports": [{"container_port": 70000}], "log": {"guid": "g", "colour": 1}, "annotation": null,
        });
        assert_eq!(
            faults(&decode::<DesiredLrp>(body).unwrap_err()),
            [
                "instances: must be a whole number, 0 or more, not integer `-1`",
                "ports[0].container_port: must be a whole number from 1 to 65535, not integer `70000`",
                "actions: is required",
                "log.colour: is not a known field",
                "memroy_mb: is not a known field",
                "stack: must not be empty",
            ]
        );
    }

    #[test]
    fn a_list_names_the_item_at_fault() {
        let body =
            json!([{"process_guid": "a", "index": 0, "instance_guid": "k"}, {"process_guid": "a", "index": 1}, 7]);
        let error = decode_list::<StopRequest>(body).unwrap_err();
        assert_eq!(faults(&error), ["[1].instance_guid: is required", "[2]: must be an object"]);
    }

    #[test]
    fn nesting_is_limited() {
        let nested = |levels: usize| parse(format!("{}{}", "[".repeat(levels), "]".repeat(levels)).as_bytes());
        assert!(nested(32).is_ok());
        for levels in [33, 100_000] {
            assert_eq!(faults(&nested(levels).unwrap_err()), ["body: must nest at most 32 levels deep"]);
        }
    }
}
