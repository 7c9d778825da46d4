//! Where protobuf's JSON differs from serde's. The generated messages name these.

#![cfg_attr(not(feature = "http"), allow(dead_code, reason = "only the allocator has enums"))]

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serializer};
use serde_json::Value;

include!(concat!(env!("OUT_DIR"), "/enum_readers.rs"));

/// An enum comes as its number or its name. Manifests spell the names in another case.
fn named<'de, D: Deserializer<'de>>(from: D, names: &[&str]) -> Result<i32, D::Error> {
    let value = Value::deserialize(from)?;
    let is_meant = |(number, name): &(i32, &&str)| {
        value == *number || value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(name))
    };
    let found = (0..).zip(names).find(is_meant).map(|(number, _)| number);
    found.ok_or_else(|| D::Error::custom(format!("must be {}", names.join(" or "))))
}

/// It is written as text, and read as text or as a number.
pub(crate) mod int64 {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(number: &i64, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(number)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
        // Clients that have only floating-point numbers write `60.0`.
        let whole = |number: f64| (number.fract() == 0.0 && number.abs() < 2e15).then_some(number as i64);
        let number = match Value::deserialize(from)? {
            Value::String(text) => text.parse().ok(),
            other => other.as_i64().or_else(|| whole(other.as_f64()?)),
        };
        number.ok_or_else(|| D::Error::custom("must be a whole number"))
    }
}

pub(crate) mod optional_int64 {
    use super::*;

    pub(crate) fn serialize<S: Serializer>(number: &Option<i64>, to: S) -> Result<S::Ok, S::Error> {
        match number {
            Some(number) => int64::serialize(number, to),
            None => to.serialize_none(),
        }
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<i64>, D::Error> {
        int64::deserialize(from).map(Some)
    }
}
