//! Turns Lua values into JSON, within limits.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::ffi::c_void;

use mlua::{Table, Value as LuaValue};
use serde_json::{Map, Value};

use crate::engine::Deadline;
use crate::shape::{Fault, Step};

/// How deeply values may nest, going in or coming out.
pub(crate) const DEPTH_MAX: usize = 64;
/// A table that is reached twice is written twice, so a small heap can stand for a huge result.
const VALUES_MAX: usize = 300_000;
const TEXT_BYTES_MAX: usize = 4 * 1024 * 1024;
/// Doubles hold every whole number up to this.
const EXACT_MAX: f64 = 9_007_199_254_740_992.0;

pub(crate) fn describe(value: &LuaValue) -> String {
    match value {
        LuaValue::Nil => "nil".to_owned(),
        LuaValue::Integer(_) => "a number".to_owned(),
        other => format!("a {}", other.type_name()),
    }
}

pub(crate) fn number(value: &LuaValue) -> Option<f64> {
    match value {
        LuaValue::Integer(whole) => Some(*whole as f64),
        LuaValue::Number(number) => Some(*number),
        _ => None,
    }
}

/// The empty objects and lists of some documents, by the keys that lead to them.
#[derive(Default)]
struct Empties<'a> {
    here: Option<&'a Value>,
    below: HashMap<&'a str, Empties<'a>>,
}

impl<'a> Empties<'a> {
    fn add(&mut self, value: &'a Value) {
        match value {
            Value::Object(fields) if fields.is_empty() => self.here = Some(value),
            Value::Array(items) if items.is_empty() => self.here = self.here.or(Some(value)),
            Value::Array(items) => items.iter().for_each(|item| self.add(item)),
            Value::Object(fields) => {
                for (name, field) in fields.iter().filter(|(_, field)| field.is_object() || field.is_array()) {
                    self.below.entry(name).or_default().add(field);
                }
            }
            _ => {}
        }
    }
}

/// One conversion.
pub(crate) struct Reader<'a> {
    /// The documents that say what an empty table stands for.
    refs: &'a [Value],
    empties: OnceCell<Empties<'a>>,
    /// The documents whose large integers are restored where they come back unchanged.
    origins: Vec<&'a Value>,
    deadline: &'a Deadline,
    path: Vec<Step>,
    tables: Vec<*const c_void>,
    values: usize,
    text_bytes: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(refs: &'a [Value], origins: Vec<&'a Value>, deadline: &'a Deadline) -> Self {
        Self {
            refs,
            empties: OnceCell::new(),
            origins,
            deadline,
            path: Vec::new(),
            tables: Vec::new(),
            values: 0,
            text_bytes: 0,
        }
    }

    /// An empty table is `{}` here, at the root.
    pub(crate) fn read(&mut self, value: &LuaValue) -> Result<Value, Fault> {
        Ok(self.value(value)?.unwrap_or_else(|| Value::Object(Map::new())))
    }

    fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault::new(&self.path, cause)
    }

    fn text(&mut self, text: &mlua::LuaString) -> Result<String, Fault> {
        let bytes = text.as_bytes();
        self.text_bytes += bytes.len();
        if self.text_bytes > TEXT_BYTES_MAX {
            return Err(self.fault(format!("is past the limit of {TEXT_BYTES_MAX} bytes of text in all")));
        }
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    /// None for an empty table that is to be dropped.
    fn value(&mut self, value: &LuaValue) -> Result<Option<Value>, Fault> {
        self.values += 1;
        if self.values > VALUES_MAX {
            return Err(self.fault(format!("is past the limit of {VALUES_MAX} values in all")));
        } else if self.values.is_multiple_of(256) && self.deadline.has_passed() {
            return Err(self.fault("was not reached in time"));
        }
        Ok(Some(match (value, number(value)) {
            (_, Some(number)) => self.number(number)?,
            (LuaValue::Nil, _) => Value::Null,
            (LuaValue::Boolean(flag), _) => Value::Bool(*flag),
            (LuaValue::String(text), _) => Value::String(self.text(text)?),
            (LuaValue::Table(table), _) => return self.table(table),
            (other, _) => return Err(self.fault(format!("is {}, which JSON cannot hold", describe(other)))),
        }))
    }

    fn number(&self, number: f64) -> Result<Value, Fault> {
        let original = || {
            let mut held = self
                .origins
                .iter()
                .filter_map(|origin| self.path.iter().try_fold(*origin, |value, step| step.of(value)));
            held.find(|held| held.as_f64() == Some(number)).cloned()
        };
        Ok(match number {
            _ if !number.is_finite() => return Err(self.fault(format!("is {number}, which JSON cannot hold"))),
            _ if number.fract() != 0.0 => number.into(),
            _ if number.abs() >= EXACT_MAX
                && let Some(exact) = original() =>
            {
                exact
            }
            _ if (i64::MIN as f64..i64::MAX as f64).contains(&number) => (number as i64).into(),
            _ if (0.0..u64::MAX as f64).contains(&number) => (number as u64).into(),
            _ => number.into(),
        })
    }

    fn table(&mut self, table: &Table) -> Result<Option<Value>, Fault> {
        if self.tables.contains(&table.to_pointer()) {
            return Err(self.fault("is a table that holds itself"));
        } else if self.tables.len() == DEPTH_MAX {
            return Err(self.fault(format!("nests more than {DEPTH_MAX} levels deep")));
        }
        self.tables.push(table.to_pointer());
        let (mut fields, mut items, mut has_fields, mut failure) = (Map::new(), Vec::new(), false, None);
        let walked = table.for_each(|key: LuaValue, value: LuaValue| {
            match self.entry(&key, &value) {
                Ok((Step::Field(name), value)) => {
                    has_fields = true;
                    fields.extend(value.map(|value| (name, value)));
                }
                Ok((Step::Item(position), value)) => items.push((position, value)),
                Err(fault) => failure = Some(fault),
            }
            if failure.is_some() { Err(mlua::Error::runtime("stopped")) } else { Ok(()) }
        });
        walked.map_err(|error| failure.unwrap_or_else(|| self.fault(error.to_string())))?;
        self.tables.pop();
        items.sort_unstable_by_key(|(position, _)| *position);
        match items.last() {
            None if has_fields => Ok(Some(Value::Object(fields))),
            None => Ok(self.empty()),
            Some(_) if has_fields => Err(self.fault("is a table with both names and numbers as keys")),
            Some((last, _)) if last + 1 != items.len() => Err(self.fault("is a list with holes")),
            Some(_) => Ok(Some(items.into_iter().filter_map(|(_, value)| value).collect())),
        }
    }

    fn entry(&mut self, key: &LuaValue, value: &LuaValue) -> Result<(Step, Option<Value>), Fault> {
        let step = match (key, number(key)) {
            (LuaValue::String(name), _) => Step::Field(self.text(name)?),
            (_, Some(index)) if index >= 1.0 && index.fract() == 0.0 => Step::Item(index as usize - 1),
            (_, Some(other)) => return Err(self.fault(format!("has the key {other}, which is no position in a list"))),
            (other, _) => return Err(self.fault(format!("has {} as a key", describe(other)))),
        };
        self.path.push(step);
        let value = self.value(value)?;
        Ok((self.path.pop().unwrap_or(Step::Item(0)), value))
    }

    fn empty(&self) -> Option<Value> {
        let root = self.empties.get_or_init(|| {
            let mut root = Empties::default();
            self.refs.iter().for_each(|document| root.add(document));
            root
        });
        let place = self.path.iter().try_fold(root, |place, step| match step {
            Step::Field(name) => place.below.get(name.as_str()),
            Step::Item(_) => Some(place),
        });
        place?.here.cloned()
    }
}
