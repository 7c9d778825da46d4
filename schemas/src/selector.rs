//! Label selectors, in the text form that Kubernetes made familiar.

use std::fmt;
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};

use crate::check::quoted;
use crate::labels::{Labels, key_fault, value_fault};
use crate::{Error, ErrorCode, Result};

const TEXT_BYTES_MAX: usize = 4096;
/// Each value, and each requirement that has none, costs a search some work for every server that it passes.
const TERMS_MAX: usize = 32;

/// Requirements on labels, separated by commas, that must all hold. The default has none, and matches everything.
///
/// The forms are `key=value`, `key!=value`, `key in (a,b)`, `key notin (a,b)`, `key` and `!key`.
/// In JSON, an object of labels and values may stand for their equalities.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<Requirement>);

/// One of a selector's requirements.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    key: String,
    /// The values that count; none means any.
    values: Vec<String>,
    negated: bool,
}

impl Selector {
    /// Whether `labels` meet every requirement. An absent label meets `!=` and `notin`.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.first_unmet(labels).is_none()
    }

    pub(crate) fn first_unmet(&self, labels: &Labels) -> Option<&Requirement> {
        self.0.iter().find(|Requirement { key, values, negated }| {
            labels.get(key).is_some_and(|value| values.is_empty() || values.contains(value)) == *negated
        })
    }

    /// Adds that the label `key` must, or if `negated` must not, have one of `values`. With none, any value counts.
    #[doc(hidden)]
    pub fn require(&mut self, key: &str, values: &[&str], negated: bool) -> Result<(), String> {
        self.0.push(Requirement::new(key, values, negated)?);
        self.must_be_short()
    }

    fn must_be_short(&self) -> Result<(), String> {
        let terms: usize = self.0.iter().map(|required| required.values.len().max(1)).sum();
        if terms > TERMS_MAX { Err(format!("it has more than {TERMS_MAX} terms")) } else { Ok(()) }
    }

    /// Each label that a match must have, with the values that it may have. An index can look these up.
    #[doc(hidden)]
    pub fn required_values(&self) -> impl Iterator<Item = (&str, &[String])> {
        let usable = self.0.iter().filter(|required| !required.negated && !required.values.is_empty());
        usable.map(|required| (required.key.as_str(), required.values.as_slice()))
    }
}

impl Requirement {
    fn new(key: &str, values: &[&str], negated: bool) -> Result<Self, String> {
        match key_fault(key).or_else(|| values.iter().find_map(|value| value_fault(value))) {
            Some(fault) => Err(fault),
            None => {
                Ok(Self { key: key.to_owned(), values: values.iter().map(|&value| value.into()).collect(), negated })
            }
        }
    }

    fn parse(text: &str) -> Result<Self, String> {
        if let Some((head, list)) = text.split_once('(') {
            let values: Vec<&str> = list.strip_suffix(')').unwrap_or_default().split(',').map(str::trim).collect();
            return match head.split_whitespace().collect::<Vec<_>>()[..] {
                [key, operator @ ("in" | "notin")] if values != [""] => Self::new(key, &values, operator == "notin"),
                _ => Err(format!("{} is not like `key in (a,b)` or `key notin (a,b)`", quoted(text))),
            };
        }
        for operator in ["!=", "==", "="] {
            if let Some((key, value)) = text.split_once(operator) {
                return Self::new(key.trim(), &[value.trim()], operator == "!=");
            }
        }
        Self::new(text.strip_prefix('!').unwrap_or(text).trim(), &[], text.starts_with('!'))
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = |cause: String| Error::new(ErrorCode::Invalid, format!("is not a selector: {cause}"));
        if text.len() > TEXT_BYTES_MAX {
            return Err(bad(format!("it is longer than {TEXT_BYTES_MAX} bytes")));
        }
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_list = false;
        let parts = text.split(|c: char| {
            in_list = c == '(' || (in_list && c != ')');
            c == ',' && !in_list
        });
        let selector = Self(parts.map(|part| Requirement::parse(part.trim())).collect::<Result<_, _>>().map_err(bad)?);
        selector.must_be_short().map(|()| selector).map_err(bad)
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { key, values, negated }, not) = (self, if self.negated { "!" } else { "" });
        match &values[..] {
            [] => write!(f, "{not}{key}"),
            [value] => write!(f, "{key}{not}={value}"),
            _ => write!(f, "{key} {} ({})", if *negated { "notin" } else { "in" }, values.join(",")),
        }
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(Requirement::to_string)).join(","))
    }
}

impl serde::Serialize for Selector {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Selector {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrLabels)
    }
}

struct TextOrLabels;

impl<'de> Visitor<'de> for TextOrLabels {
    type Value = Selector;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a selector such as \"fleet=arena\", or an object of labels")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Selector, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut labels: A) -> Result<Selector, A::Error> {
        let mut requirements = Vec::new();
        while let Some((key, value)) = labels.next_entry::<String, String>()? {
            requirements.push(Requirement::new(&key, &[&value], false).map_err(de::Error::custom)?);
        }
        // Through the text form, so that the same limit holds.
        self.visit_str(&Selector(requirements).to_string())
    }
}

impl schemars::JsonSchema for Selector {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Selector".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({
            "description": "A label selector such as `fleet=arena,mode in (duel,team),!beta`, or an object of labels.",
            "anyOf": [{"type": "string"}, {"type": "object", "additionalProperties": {"type": "string"}}],
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_form_matches_what_it_says() {
        let labels = Labels::from([("fleet".into(), "arena".into()), ("x.io/blank".into(), String::new())]);
        let matches = |text: &str| text.parse::<Selector>().unwrap().matches(&labels);
        for text in
            ["", " fleet = arena ", "fleet==arena,!beta", "fleet in(a, arena),map notin (b)", "map!=a", "x.io/blank="]
        {
            assert!(matches(text), "{text}");
        }
        for text in ["fleet=", "fleet!=arena", "fleet notin (a,arena)", "!fleet", "map", "fleet,map=a", "map="] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in
            ["=a", "a=b=c", "a,", ",", "a in ()", "a in (b", "a in b", "a is (b)", "a b", "!a=b", "a>1", "a in ((b))"]
        {
            assert_eq!(text.parse::<Selector>().unwrap_err().code(), ErrorCode::Invalid, "{text}");
        }
    }

    #[test]
    fn terms_are_limited() {
        let with = |values: usize| format!("!b,a in (x{})", ",x".repeat(values - 1)).parse::<Selector>();
        assert!(with(31).is_ok() && with(32).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn what_parses_prints_as_itself(text in r"(!?a|b ?(=|==|!=)[xé]?|c (not)?in ?\(x?(, ?y?){0,2}\)|[ ,(),]){0,4}") {
            if let Ok(selector) = text.parse::<Selector>() {
                prop_assert_eq!(selector.to_string().parse(), Ok(selector));
            }
        }
    }
}
