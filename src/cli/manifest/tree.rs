//! Parses YAML or JSON into values that remember their lines.

use std::fmt;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{Spanned, UserMessageFormatter};
use trimtab_schemas::check::NESTING_MAX;

use crate::cli::text::{Fault, line_after};

const VALUES_MAX: usize = 1_000_000;
const ALIASED_MAX: usize = 250_000;

/// A value, and the line that it, or the key that names it, is on.
pub(super) struct Node {
    pub(super) line: u64,
    pub(super) content: Content,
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

    fn shift(&mut self, lines: u64) {
        self.line += lines;
        match &mut self.content {
            Content::Scalar(_) => {}
            Content::List(items) => items.iter_mut().for_each(|node| node.shift(lines)),
            Content::Map(fields) => fields.iter_mut().for_each(|(_, node)| node.shift(lines)),
        }
    }
}

/// The documents of a file, within limits on nesting and on what aliases may expand to.
pub(super) fn parse(text: &str) -> Result<Vec<Node>, Fault> {
    let (mut documents, mut lines_before) = (Vec::new(), 0);
    for part in json_values(text).unwrap_or_else(|| vec![text]) {
        let options = serde_saphyr::options! {
            // `no` and `on` are words, and `007` is not seven.
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            reject_unsupported_tags: true,
            with_snippet: false,
            alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: ALIASED_MAX },
            budget: serde_saphyr::budget! {
                // One level more, for a list of documents.
                max_depth: NESTING_MAX + 1,
                max_documents: 100_000,
                max_nodes: VALUES_MAX,
                max_events: 2 * VALUES_MAX,
                // Many documents may share one anchor; the totals above still bound the result.
                enforce_alias_anchor_ratio: false,
            },
        };
        let parsed: Vec<Node> = serde_saphyr::from_multiple_with_options(part, options).map_err(|error| {
            let fault = explain(&error, part);
            Fault { line: fault.line.map(|line| line + lines_before), ..fault }
        })?;
        for mut document in parsed {
            document.shift(lines_before);
            documents.push(document);
        }
        lines_before += line_after(part.as_bytes()) - 1;
    }
    Ok(documents)
}

fn explain(error: &serde_saphyr::Error, text: &str) -> Fault {
    let message = error.render_with_formatter(&UserMessageFormatter);
    let line = error.location().map(|place| place.line());
    if message.contains("too large or too complex") || message.contains("recursion limit") {
        let limits = format!("{NESTING_MAX} levels of nesting, {VALUES_MAX} values, or {ALIASED_MAX} from aliases");
        return Fault { line, cause: format!("is over a limit: {limits}") };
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
        rest if rest.starts_with("```") => Some("is a Markdown fence; take it out"),
        rest if rest.contains(":\u{a0}") => Some("has a no-break space after a colon; type an ordinary one"),
        _ => None,
    }
}

/// Splits JSON values that follow one another, as `jq` prints them, which YAML does not allow.
fn json_values(text: &str) -> Option<Vec<&str>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut parts, mut start) = (Vec::new(), 0);
    while let Some(value) = values.next() {
        value.ok()?;
        parts.push(&text[start..values.byte_offset()]);
        start = values.byte_offset();
    }
    Some(parts)
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value, referenced, .. } = Spanned::<Content>::deserialize(deserializer)?;
        Ok(Self { line: referenced.line(), content: value })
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
        while let Some((name, content)) = map.next_entry::<Spanned<String>, Content>()? {
            fields.push((name.value, Node { line: name.referenced.line(), content }));
        }
        Ok(Content::Map(fields))
    }
}
