//! Validation that collects every bad field before it fails.

use std::fmt::Display;
use std::ops::RangeInclusive;

use serde_json::Value;

use crate::{Error, ErrorCode, FieldError, Result};

/// The longest id, in bytes.
pub const ID_BYTES_MAX: usize = 128;
/// The longest stack, zone, host or other short text, in bytes.
pub const NAME_BYTES_MAX: usize = 256;
/// How deeply lists and objects may nest in any input.
pub const NESTING_MAX: usize = 32;
/// The longest lease: a year.
pub const TTL_MS_MAX: u64 = 365 * 24 * 60 * 60 * 1000;
/// Keeps an error small, however many fields are bad.
pub const FIELD_ERRORS_MAX: usize = 100;

/// A value that can say which of its fields are bad.
pub trait Validate {
    /// Adds each bad field to `checks`.
    fn check(&self, checks: &mut Checks);

    /// Fails with one `Invalid` that names every bad field.
    fn validate(&self) -> Result<()> {
        Checks::default().include(self).finish()
    }
}

/// The bad fields found so far.
#[derive(Debug, Default)]
pub struct Checks {
    errors: Vec<FieldError>,
    code: Option<ErrorCode>,
}

impl Checks {
    /// Makes a failure have this code instead of `Invalid`.
    pub fn typed(&mut self, code: ErrorCode) -> &mut Self {
        self.code = Some(code);
        self
    }

    /// Records a bad field.
    pub fn fail(&mut self, field: impl Display, cause: impl Into<String>) -> &mut Self {
        if self.errors.len() < FIELD_ERRORS_MAX {
            self.errors.push(FieldError::new(field.to_string(), cause));
        }
        self
    }

    /// Records a bad field unless `holds`.
    pub fn require(&mut self, holds: bool, field: impl Display, cause: &str) -> &mut Self {
        if holds { self } else { self.fail(field, cause) }
    }

    /// Checks a value whose fields stand beside ours.
    pub fn include(&mut self, value: &(impl Validate + ?Sized)) -> &mut Self {
        value.check(self);
        self
    }

    /// Gives a failure this code if `check` finds the first bad field.
    pub fn coded(&mut self, code: ErrorCode, check: impl FnOnce(&mut Self) -> &mut Self) -> &mut Self {
        let was_clean = self.is_clean();
        if !check(self).is_clean() && was_clean {
            self.code = Some(code);
        }
        self
    }

    /// Checks a value whose fields stand under `field`.
    pub fn nested(&mut self, field: impl Display, value: &impl Validate) -> &mut Self {
        self.under(field, |checks| value.check(checks))
    }

    /// Puts the bad fields that `check` finds under `field`.
    pub fn under(&mut self, field: impl Display, check: impl FnOnce(&mut Self)) -> &mut Self {
        let first = self.errors.len();
        check(self);
        for error in &mut self.errors[first..] {
            error.field = format!("{field}.{}", error.field);
        }
        self
    }

    /// Checks each item of the list at `field`.
    pub fn each(&mut self, field: &str, items: &[impl Validate]) -> &mut Self {
        for (position, item) in items.iter().enumerate() {
            self.nested(format_args!("{field}[{position}]"), item);
        }
        self
    }

    /// Checks a guid.
    pub fn id(&mut self, field: &str, text: &str) -> &mut Self {
        self.id_with(field, text, false)
    }

    /// Checks a cell id or a domain, which may hold dots.
    pub fn dotted_id(&mut self, field: &str, text: &str) -> &mut Self {
        self.id_with(field, text, true)
    }

    /// Checks a record's `namespace` and `name`.
    pub fn namespaced(&mut self, namespace: &str, name: &str) -> &mut Self {
        self.dotted_id("namespace", namespace).dotted_id("name", name)
    }

    /// Checks a dotted id that may be left out.
    pub fn optional_id(&mut self, field: &str, text: &Option<String>) -> &mut Self {
        self.dotted_id(field, text.as_deref().unwrap_or("x"))
    }

    fn id_with(&mut self, field: &str, text: &str, dots: bool) -> &mut Self {
        if is_id(text, dots) {
            return self;
        }
        let marks = if dots { "'_', '-' or '.' (and not dots alone)" } else { "'_' or '-'" };
        self.fail(field, format!("must be 1 to {ID_BYTES_MAX} ASCII letters, digits, {marks}, not {}", quoted(text)))
    }

    /// Checks a short text that must be there.
    pub fn name(&mut self, field: &str, text: &str) -> &mut Self {
        self.require(!text.trim().is_empty(), field, "must not be empty").bytes(field, text.len(), NAME_BYTES_MAX)
    }

    /// Checks the field `image`, which becomes part of a container engine's URLs.
    pub fn image(&mut self, name: &str) -> &mut Self {
        let is_part = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '[')
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-:@[]".contains(c))
        };
        self.require(name.split('/').all(is_part), "image", "must be an image's name, such as nginx:1.27")
    }

    /// Checks a size in bytes.
    pub fn bytes(&mut self, field: &str, bytes: usize, max: usize) -> &mut Self {
        if bytes <= max { self } else { self.fail(field, format!("must be at most {max} bytes, not {bytes}")) }
    }

    /// Checks the length of a list or map.
    pub fn count(&mut self, field: &str, count: usize, max: usize) -> &mut Self {
        if count <= max { self } else { self.fail(field, format!("must hold at most {max} items, not {count}")) }
    }

    /// Checks that a number is within bounds.
    pub fn range(&mut self, field: &str, value: impl Into<u64>, bounds: RangeInclusive<u64>) -> &mut Self {
        self.between(field, value.into(), bounds)
    }

    /// The same, for a number of any type.
    pub fn between<T: PartialOrd + Display>(&mut self, field: &str, value: T, bounds: RangeInclusive<T>) -> &mut Self {
        if bounds.contains(&value) {
            return self;
        }
        self.fail(field, format!("must be {} to {}, not {value}", bounds.start(), bounds.end()))
    }

    /// Whether nothing is wrong so far.
    pub fn is_clean(&self) -> bool {
        self.errors.is_empty()
    }

    /// Fails with one `Invalid` if any field was bad.
    pub fn finish(&mut self) -> Result<()> {
        if self.is_clean() {
            return Ok(());
        }
        Err(Error::invalid_fields(std::mem::take(&mut self.errors)).with_code(self.code.unwrap_or(ErrorCode::Invalid)))
    }
}

/// A process's guid, or `Invalid`.
pub fn checked_guid(process_guid: &str) -> Result<&str> {
    Checks::default().id("process_guid", process_guid).finish().map(|()| process_guid)
}

/// A cell id, domain or taint key, or an `Invalid` that names `field`.
pub fn checked_dotted_id<'a>(field: &str, id: &'a str) -> Result<&'a str> {
    Checks::default().dotted_id(field, id).finish().map(|()| id)
}

/// Whether `text` is an id. Dots alone are refused because URLs treat them as path steps.
pub fn is_id(text: &str, dots: bool) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-' || (dots && byte == b'.');
    text.len() <= ID_BYTES_MAX && text.bytes().all(allowed) && text.bytes().any(|byte| byte != b'.')
}

/// Whether `value` holds lists and objects more than `levels` deep. Never recurses further than that.
pub fn nests_deeper_than(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| nests_deeper_than(item, levels - 1)),
        Value::Object(map) => levels == 0 || map.values().any(|item| nests_deeper_than(item, levels - 1)),
        _ => false,
    }
}

/// How long `value` is as JSON.
pub fn json_bytes(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |encoded| encoded.len())
}

/// The innermost cause of an error, which is the part that says what to fix.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// The longest start of `text` that fits in `bytes` and ends on a character boundary.
pub fn cut(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

/// Fails with `Forbidden` if a caller who is limited to `own` would act on what is not on that cell.
pub fn may_act_on(own: Option<&str>, cell: Option<&str>) -> Result<()> {
    let Some(own) = own.filter(|own| Some(*own) != cell) else { return Ok(()) };
    let cause =
        format!("this token is for the cell {own}, and the call concerns {}", cell.map_or("no cell".into(), quoted));
    Err(Error::new(ErrorCode::Forbidden, cause))
}

/// A user's text made fit for a message: short, quoted, and with control characters escaped.
pub fn quoted(text: &str) -> String {
    let start = cut(text, 48);
    format!("{start:?}{}", if start.len() < text.len() { "..." } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_cannot_address_other_keys_or_paths() {
        for good in ["a", "Web_1-x", &"x".repeat(128)] {
            assert!(is_id(good, false), "{good}");
        }
        for bad in ["", "a/b", "a b", "a.b", "é", "a\0", &"x".repeat(129)] {
            assert!(!is_id(bad, false), "{bad}");
        }
        assert!(is_id("eu.west", true));
        assert!(!is_id(".", true) && !is_id("..", true));
    }

    #[test]
    fn text_is_cut_on_a_character_boundary() {
        assert_eq!(cut("aé", 2), "a");
        assert_eq!(cut("aé", 9), "aé");
    }
}
