//! Parses YAML or JSON into values that remember their lines.

use std::fmt;
use std::ops::Range;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{NonFiniteFloatPolicy, Spanned, UserMessageFormatter};
use trimtab_schemas::check::NESTING_MAX;

use crate::cli::text::{Fault, line_after};

const VALUES_MAX: usize = 1_000_000;
const DOCUMENTS_MAX: usize = 100_000;
/// What a number that JSON cannot hold is read as, until its own text is known.
const NOT_JSON: [&str; 3] = [".nan", ".inf", "-.inf"];
const ALIASED_MAX: usize = 250_000;
const TEXT_BYTES_MAX: usize = 64 << 20;

/// A value, and the line that it, or the key that names it, is on.
pub(super) struct Node {
    pub(super) line: u64,
    pub(super) content: Content,
    /// Where the value is written, in bytes.
    span: Range<usize>,
    /// The text of a scalar that is not read as text, and would print otherwise than it was typed.
    typed: Option<String>,
}

pub(super) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

impl Node {
    pub(super) fn to_value(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::to_value).collect(),
            Content::Map(fields) => fields.iter().map(|(name, node)| (name.clone(), node.to_value())).collect(),
        }
    }

    /// How many values it is made of, with itself and its keys.
    fn values(&self) -> usize {
        1 + match &self.content {
            Content::Scalar(_) => 0,
            Content::List(items) => items.iter().map(Self::values).sum(),
            Content::Map(fields) => fields.iter().map(|(_, node)| 1 + node.values()).sum(),
        }
    }

    /// The line of a field such as `ports[0].host_port`, or of the nearest thing around it that is there.
    pub(super) fn line_of(&self, path: &str) -> u64 {
        let path = path.strip_prefix('.').unwrap_or(path);
        let step = match &self.content {
            Content::Scalar(_) => None,
            Content::List(items) => path
                .strip_prefix('[')
                .and_then(|rest| rest.split_once(']'))
                .and_then(|(position, rest)| Some((items.get(position.parse::<usize>().ok()?)?, rest))),
            Content::Map(fields) => fields.iter().find_map(|(name, node)| {
                let rest = path.strip_prefix(name.as_str())?;
                (rest.is_empty() || rest.starts_with(['.', '['])).then_some((node, rest))
            }),
        };
        step.map_or(self.line, |(node, rest)| node.line_of(rest))
    }

    pub(super) fn field(&mut self, wanted: &str) -> Option<&mut Self> {
        let Content::Map(fields) = &mut self.content else { return None };
        fields.iter_mut().find(|(name, _)| name == wanted).map(|(_, node)| node)
    }

    /// The items of a list, or the values of a map.
    pub(super) fn children(&mut self) -> Vec<&mut Self> {
        match &mut self.content {
            Content::Scalar(_) => Vec::new(),
            Content::List(items) => items.iter_mut().collect(),
            Content::Map(fields) => fields.iter_mut().map(|(_, node)| node).collect(),
        }
    }

    /// Makes a scalar text if it would otherwise lose its spelling. Any other stays as earlier releases stored it.
    pub(super) fn keep_as_typed(&mut self) {
        if let Some(typed) = self.typed.take() {
            self.content = Content::Scalar(Value::String(typed));
        }
    }

    /// A scalar's text.
    pub(super) fn as_typed(&self) -> Option<String> {
        match &self.content {
            Content::Scalar(Value::String(text)) => Some(text.clone()),
            Content::Scalar(value) => Some(self.typed.clone().unwrap_or_else(|| value.to_string())),
            _ => None,
        }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Value::Null))
    }

    /// Whether nothing stands here, as when a comment follows the colon.
    pub(super) fn is_blank(&self) -> bool {
        self.typed.as_deref() == Some("")
    }

    /// Completes a node from the `source` that it was parsed from, which starts after so many `lines`.
    fn locate(&mut self, source: &str, lines: u64) {
        self.line += lines;
        let typed = source.get(self.span.clone());
        // A number that JSON cannot hold, such as the commit 12e4567, is text wherever it stands.
        if let (Content::Scalar(Value::String(text)), Some(typed)) = (&mut self.content, typed)
            && NOT_JSON.contains(&text.as_str())
            && typed.starts_with(|first: char| first.is_ascii_digit() || ".+-".contains(first))
        {
            typed.clone_into(text);
        }
        self.typed = match &self.content {
            Content::Scalar(Value::Null) => {
                Some(typed.filter(|text| !text.contains([':', '-', ','])).unwrap_or_default().trim())
            }
            Content::Scalar(value) if !value.is_string() => typed.filter(|text| *text != value.to_string().as_str()),
            _ => None,
        }
        .map(str::to_owned);
        self.children().into_iter().for_each(|child| child.locate(source, lines));
    }
}

/// The documents of a file, within limits on nesting and on what aliases may expand to.
pub(super) fn parse(text: &str) -> Result<Vec<Node>, Fault> {
    let (mut documents, mut lines_before, mut values) = (Vec::new(), 0, 0);
    let parts = json_values(text).unwrap_or_else(|| vec![text]);
    if parts.len() > DOCUMENTS_MAX {
        return Err(over_a_limit(None, DOCUMENTS_MAX, "documents"));
    }
    for part in parts {
        let options = serde_saphyr::options! {
            // `no` and `on` are words, and `007` is not seven.
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            non_finite_float_policy: NonFiniteFloatPolicy::AsString,
            reject_unsupported_tags: true,
            with_snippet: false,
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: ALIASED_MAX },
            budget: serde_saphyr::budget! {
                // One level more, for a list of documents.
                max_depth: NESTING_MAX + 1,
                max_documents: DOCUMENTS_MAX,
                max_nodes: VALUES_MAX,
                max_events: 2 * VALUES_MAX,
                max_total_scalar_bytes: TEXT_BYTES_MAX,
                // Many documents may share one anchor; the totals above still bound the result.
                enforce_alias_anchor_ratio: false,
            },
        };
        let parsed: Vec<Node> = serde_saphyr::from_multiple_with_options(part, options).map_err(|error| {
            let fault = explain(&error, part);
            Fault { line: fault.line.map(|line| line + lines_before), ..fault }
        })?;
        for mut document in parsed {
            document.locate(part, lines_before);
            // The parser counts each part alone.
            values += document.values();
            if values > VALUES_MAX {
                return Err(over_a_limit(Some(document.line), VALUES_MAX, "values"));
            }
            documents.push(document);
        }
        lines_before += line_after(part.as_bytes()) - 1;
    }
    Ok(documents)
}

fn over_a_limit(line: Option<u64>, limit: usize, of: &str) -> Fault {
    Fault { line, cause: format!("is over a limit: {limit} {of}") }
}

fn explain(error: &serde_saphyr::Error, text: &str) -> Fault {
    let message = error.render_with_formatter(&UserMessageFormatter);
    let line = error.location().map(|place| place.line());
    if message.contains("too large or too complex") || message.contains("recursion limit") {
        let limits = [
            (["Depth", "recursion"], NESTING_MAX, "levels of nesting"),
            (["Documents"; 2], DOCUMENTS_MAX, "documents"),
            (["Nodes", "Events"], VALUES_MAX, "values"),
            (["total_replayed_events"; 2], ALIASED_MAX, "values from aliases"),
            (["ScalarBytes"; 2], TEXT_BYTES_MAX, "bytes of text, counting each alias"),
        ];
        if let Some((_, limit, of)) = limits.iter().find(|(signs, ..)| signs.iter().any(|it| message.contains(it))) {
            return over_a_limit(line, *limit, of);
        }
    }
    // The parser would quote the tag, which may be a password.
    if message.contains("unsupported tag") {
        return Fault {
            line,
            cause: "has a value that starts with !, which makes it a tag; put it in quotes".to_owned(),
        };
    }
    if message.contains("reference to unknown value") {
        let cause =
            "has a value that starts with * and names no anchor of its own document; if it is text, put it in quotes";
        return Fault { line, cause: cause.to_owned() };
    }
    // The parser notices these slips up to two lines early or late, and then speaks of scalars and mappings.
    let signs = ["found a tab", "tabs disallowed", "mapping values are not", "unexpected character"];
    let is_syntax = signs.iter().any(|words| message.contains(words));
    let mut near =
        (1..).zip(text.lines()).filter(|(number, _)| is_syntax && line.is_some_and(|line| line.abs_diff(*number) <= 2));
    let slip = near.find_map(|(number, text)| Some(Fault::at(number, slip_in(text)?)));
    slip.unwrap_or_else(|| Fault { line, cause: message.split(" at line ").next().unwrap_or_default().to_owned() })
}

fn slip_in(line: &str) -> Option<&'static str> {
    match line.trim_start_matches(' ') {
        rest if rest.starts_with('\t') => Some("is indented with a tab; YAML needs spaces"),
        rest if rest.starts_with("//") => Some("is not a comment; comments start with #"),
        rest if rest.contains(":\u{a0}") => Some("has a no-break space after a colon; type an ordinary one"),
        _ => None,
    }
}

/// Splits JSON values that follow one another, as `jq` prints them, which YAML does not allow. It stops one
/// past the limit.
fn json_values(text: &str) -> Option<Vec<&str>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(value) = values.next().filter(|_| parts.len() <= DOCUMENTS_MAX) {
        value.ok()?;
        parts.push(&text[start..values.byte_offset()]);
        start = values.byte_offset();
    }
    Some(parts)
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, defined } = Spanned::<Content>::deserialize(deserializer)?;
        let [start, length] =
            [defined.span().byte_offset(), defined.span().byte_len()].map(|bytes| bytes.unwrap_or_default() as usize);
        Ok(Self { line: referenced.line(), content: value, span: start..start + length, typed: None })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ContentVisitor)
    }
}

struct ContentVisitor;

macro_rules! visit_scalars {
    ($($method:ident($type:ty))+) => {$(
        fn $method<E>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        }
    )+};
}

impl<'de> Visitor<'de> for ContentVisitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    visit_scalars! { visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) }

    fn visit_i128<E>(self, _: i128) -> Result<Content, E> {
        Ok(Content::Scalar(NOT_JSON[0].into()))
    }

    fn visit_u128<E>(self, _: u128) -> Result<Content, E> {
        Ok(Content::Scalar(NOT_JSON[0].into()))
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let mut fields = Vec::new();
        while let Some((name, node)) = map.next_entry::<Spanned<String>, Node>()? {
            fields.push((name.value, Node { line: name.referenced.line(), ..node }));
        }
        Ok(Content::Map(fields))
    }
}
