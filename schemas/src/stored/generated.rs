//! Shows that every built-in record survives encoding, on values drawn from its JSON Schema.
//!
//! The cache keeps a record that this process wrote as it was written, and other processes decode it. The two must agree.

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Collection, Packed, Slot, Stored, encode};
use crate::{ActualLrp, ActualState};

const CASES: u64 = 300;

struct Generator<'s> {
    definitions: &'s Value,
    random: fastrand::Rng,
}

impl Generator<'_> {
    fn pick<'v>(&mut self, among: &'v [Value]) -> &'v Value {
        &among[self.random.usize(..among.len())]
    }

    fn text(&mut self) -> Value {
        self.pick(&[json!(""), json!("a"), json!("é\u{0}\"\\\n😀"), json!("null"), json!(" 1 ")]).clone()
    }

    fn anything(&mut self, depth: u32) -> Value {
        match self.random.u8(..if depth > 2 { 4 } else { 6 }) {
            0 => self.pick(&[Value::Null, json!(true), json!(0), json!(u64::MAX), json!(i64::MIN), json!(2.0)]).clone(),
            1 => json!(f64::from_bits(self.random.u64(..))),
            2 | 3 => self.text(),
            4 => (0..self.random.u8(..3)).map(|_| self.anything(depth + 1)).collect(),
            _ => Value::from_iter((0..self.random.u8(..3)).map(|field| (field.to_string(), self.anything(depth + 1)))),
        }
    }

    fn of(&mut self, schema: &Value) -> Value {
        if let Some(name) = schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()) {
            // These are text of a form that the schema does not give.
            return match name {
                "Epoch" => json!(format!("{:016x}", self.random.u64(..))),
                "ObjectKey" => json!("Kiln.v1.pottery.example/eu/k1"),
                "Portion" => self.pick(&[json!("25%"), json!(0), json!(3)]).clone(),
                "Selector" => json!("disk=ssd,!spot"),
                "UnitKey" => json!("PodGroupUnit/lab/render"),
                "StepDuration" => self.pick(&[json!("90s"), json!(7), json!("1h30m")]).clone(),
                _ => self.of(&self.definitions[name]),
            };
        }
        let choices = |keyword: &str| schema[keyword].as_array().map(Vec::as_slice);
        let kind = choices("type").map_or(&schema["type"], |kinds| self.pick(kinds));
        let mut value = match (schema.get("const"), choices("enum"), kind.as_str()) {
            (Some(only), ..) => only.clone(),
            (_, Some(values), _) => self.pick(values).clone(),
            (.., Some("null")) => Value::Null,
            (.., Some("boolean")) => json!(self.random.bool()),
            (.., Some("string")) => self.text(),
            (.., Some("integer")) => self.integer(schema),
            (.., Some("array")) => (0..self.random.u8(..3)).map(|_| self.of(&schema["items"])).collect(),
            (.., Some("object")) => self.object(schema),
            _ => self.anything(0),
        };
        if let Some(variants) = choices("oneOf").or(choices("anyOf")) {
            let variant = self.pick(variants);
            match (self.of(variant), &mut value) {
                (Value::Object(more), Value::Object(fields)) if kind == "object" => fields.extend(more),
                (other, _) => value = other,
            }
        }
        value
    }

    fn integer(&mut self, schema: &Value) -> Value {
        let largest = match schema["format"].as_str() {
            Some("uint64") => u64::MAX,
            Some("uint32") => u32::MAX.into(),
            _ => u16::MAX.into(),
        };
        json!([0, 1, schema["maximum"].as_u64().unwrap_or(largest)][self.random.usize(..3)])
    }

    fn object(&mut self, schema: &Value) -> Value {
        let mut fields = Map::new();
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            if schema["required"].as_array().is_some_and(|required| required.contains(&json!(name)))
                || self.random.bool()
            {
                fields.insert(name.clone(), self.of(field));
            }
        }
        let more = schema.get("additionalProperties").filter(|more| **more != false && self.random.bool());
        fields.extend(more.map(|more| ("key".to_owned(), self.of(more))));
        Value::Object(fields)
    }
}

pub(crate) fn check_encoding<T: Stored + JsonSchema + Serialize + DeserializeOwned>() {
    let (schema, mut accepted) = (schemars::schema_for!(T).to_value(), 0);
    for seed in 0..CASES {
        let given = Generator { definitions: &schema["$defs"], random: fastrand::Rng::with_seed(seed) }.of(&schema);
        let Ok(record) = T::deserialize(&given).map(T::into_record) else { continue };
        let stored: Value = serde_json::from_slice(&encode(&record, None)).unwrap();
        assert_eq!(T::deserialize(&stored["record"]).unwrap().into_record(), record, "seed {seed}, from {given}");
        if let Some(packed) = Packed::of(&record.clone().into(), &encode(&record, None)) {
            assert_eq!(packed.unpack(), record, "seed {seed}, from {given}");
        }
        accepted += 1;
    }
    assert!(accepted * 2 > CASES, "only {accepted} of the values drawn for {:?} were records", T::COLLECTION);
}

#[test]
fn every_built_in_record_survives_encoding() {
    Collection::ROWS.iter().for_each(|row| (row.check_encoding)());
}

/// Few whole slots that are drawn are plain, so this changes a plain one in two fields at a time.
#[test]
fn a_slot_is_packed_whole_or_not_at_all() {
    let mut plain = ActualLrp::unclaimed("web", 3, "eu", 7.into(), crate::Timestamp::from_unix_nanos(9));
    (plain.state, plain.host) = (ActualState::Running, Some("10.0.0.7".into()));
    (plain.instance_guid, plain.cell_id) = (Some("k1".into()), Some("ash".into()));
    let (schema, mut packed_count) = (schemars::schema_for!(ActualLrp).to_value(), 0);
    let fields = Vec::from_iter(schema["properties"].as_object().unwrap());
    for seed in 0..CASES * 10 {
        let mut generator = Generator { definitions: &schema["$defs"], random: fastrand::Rng::with_seed(seed) };
        let mut given = json!(plain);
        for _ in 0..2 {
            let (name, field) = fields[generator.random.usize(..fields.len())];
            given[name] = generator.of(field);
        }
        let Ok(one) = serde_json::from_value(given) else { continue };
        let record = Slot { records: vec![one] }.into_record();
        if let Some(packed) = Packed::of(&record.clone().into(), b"") {
            assert_eq!(packed.unpack(), record, "seed {seed}");
            packed_count += 1;
        }
    }
    assert!(packed_count > CASES, "only {packed_count} were packed");
}
