//! Regular expressions that mean the same here and in a router written in Go.
//!
//! The two dialects differ, and one that Go rejects would take its rule out of the router with no word to us. So a
//! user's expression is never passed on: it is parsed, and printed again in a small subset that both read alike.

use std::fmt::Write;

use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{Compiler, Config, WhichCaptures};
use regex_syntax::ParserBuilder;
use regex_syntax::ast::{self, AssertionKind, Ast, ClassPerl, ClassPerlKind, ClassSetItem, Span};
use regex_syntax::hir::{Class, Hir, HirKind, Look};

/// Go's limit on a count of repeats, and on the product of nested ones.
const REPEATS_MAX: u32 = 1000;
const NESTING_MAX: u32 = 32;
const PRINTED_BYTES_MAX: usize = 16 * 1024;

pub(super) struct Pattern(Hir);

impl Pattern {
    pub(super) fn exact(text: &str) -> Self {
        Self::anchored(Hir::literal(text.as_bytes()))
    }

    pub(super) fn prefix(text: &str) -> Self {
        Self(Hir::concat(vec![Hir::look(Look::Start), Hir::literal(text.as_bytes())]))
    }

    fn anchored(inner: Hir) -> Self {
        Self(Hir::concat(vec![Hir::look(Look::Start), inner, Hir::look(Look::End)]))
    }

    /// Matches the texts that `expression` matches the whole of.
    pub(super) fn whole(expression: &str) -> Result<Self, String> {
        let bad = |cause: &dyn std::fmt::Display| format!("is a bad regex: {cause}");
        let parsed = ast::parse::ParserBuilder::new().nest_limit(NESTING_MAX).build().parse(expression);
        let Ok(shorthands) = ast::visit(&parsed.map_err(|error| bad(error.kind()))?, Shorthands::default());
        let mut ascii = expression.to_owned();
        for (span, spelled) in shorthands.into_iter().rev() {
            ascii.replace_range(span.start.offset..span.end.offset, spelled);
        }
        ParserBuilder::new().build().parse(&ascii).map(Self::anchored).map_err(|error| match error {
            regex_syntax::Error::Translate(error) => bad(error.kind()),
            _ => bad(&"it cannot be read"),
        })
    }

    pub(super) fn matches(&self, text: &str) -> bool {
        let config = Config::new().which_captures(WhichCaptures::Implicit).nfa_size_limit(Some(16 << 20));
        let compiled = Compiler::new().configure(config).build_from_hir(&self.0).and_then(PikeVM::new_from_nfa);
        compiled.is_ok_and(|machine| machine.is_match(&mut machine.create_cache(), text))
    }

    pub(super) fn to_go(&self) -> Result<String, String> {
        let mut printed = String::new();
        print(&self.0, REPEATS_MAX, &mut printed).map_err(|cause| format!("is a bad regex: {cause}"))?;
        Ok(printed)
    }
}

/// Finds, in order, the escapes that know Unicode in Rust and only ASCII in Go, with how to spell Go's meaning.
#[derive(Default)]
struct Shorthands(Vec<(Span, &'static str)>);

impl Shorthands {
    fn class(&mut self, class: &ClassPerl) {
        let spelled = match (&class.kind, class.negated) {
            (ClassPerlKind::Digit, false) => "[0-9]",
            (ClassPerlKind::Digit, true) => "[^0-9]",
            (ClassPerlKind::Space, false) => r"[\t\n\f\r\x20]",
            (ClassPerlKind::Space, true) => r"[^\t\n\f\r\x20]",
            (ClassPerlKind::Word, false) => "[0-9A-Za-z_]",
            (ClassPerlKind::Word, true) => "[^0-9A-Za-z_]",
        };
        self.0.push((class.span, spelled));
    }
}

impl ast::Visitor for Shorthands {
    type Output = Vec<(Span, &'static str)>;
    type Err = std::convert::Infallible;

    fn finish(self) -> Result<Self::Output, Self::Err> {
        Ok(self.0)
    }

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Self::Err> {
        match node {
            Ast::ClassPerl(class) => self.class(class),
            Ast::Assertion(look) if look.kind == AssertionKind::WordBoundary => self.0.push((look.span, r"(?-u:\b)")),
            Ast::Assertion(look) if look.kind == AssertionKind::NotWordBoundary => {
                self.0.push((look.span, r"(?-u:\B)"));
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Self::Err> {
        if let ClassSetItem::Perl(class) = item {
            self.class(class);
        }
        Ok(())
    }
}

fn print_char(c: char, out: &mut String) {
    if c.is_ascii_alphanumeric() || "/_ ".contains(c) {
        out.push(c);
    } else {
        // Writing to memory cannot fail.
        let _ = write!(out, r"\x{{{:x}}}", u32::from(c));
    }
}

fn print_class(ranges: Vec<(char, char)>, out: &mut String) {
    out.push_str(if ranges.is_empty() { r"[^\x{0}-\x{10ffff}" } else { "[" });
    for (first, last) in ranges {
        print_char(first, out);
        if last != first {
            out.push('-');
            print_char(last, out);
        }
    }
    out.push(']');
}

/// `repeats` is what the enclosing repetitions leave of Go's limit.
fn print(node: &Hir, repeats: u32, out: &mut String) -> Result<(), &'static str> {
    let group = |parts: &[Hir], repeats: u32, out: &mut String| {
        for (position, part) in parts.iter().enumerate() {
            out.push_str(if position == 0 { "(?:" } else { "|" });
            print(part, repeats, out)?;
        }
        out.push(')');
        Ok::<(), &'static str>(())
    };
    match node.kind() {
        HirKind::Empty => {}
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).chars().for_each(|c| print_char(c, out)),
        HirKind::Class(Class::Unicode(class)) => {
            print_class(class.iter().map(|range| (range.start(), range.end())).collect(), out);
        }
        HirKind::Class(Class::Bytes(class)) => {
            print_class(class.iter().map(|range| (range.start().into(), range.end().into())).collect(), out);
        }
        HirKind::Look(look) => out.push_str(match look {
            Look::Start => "^",
            Look::End => "$",
            Look::StartLF => "(?m:^)",
            Look::EndLF => "(?m:$)",
            Look::WordAscii => r"\b",
            Look::WordAsciiNegate => r"\B",
            _ => return Err("it has an assertion that routers do not know"),
        }),
        HirKind::Repetition(repetition) => {
            let count = repetition.max.unwrap_or(repetition.min).max(1);
            if count > repeats {
                return Err("it repeats something more than 1000 times");
            }
            group(std::slice::from_ref(&repetition.sub), repeats / count, out)?;
            let most = repetition.max.map(|most| most.to_string()).unwrap_or_default();
            out.push_str(&format!("{{{},{most}}}", repetition.min));
        }
        HirKind::Capture(capture) => print(&capture.sub, repeats, out)?,
        HirKind::Concat(parts) => parts.iter().try_for_each(|part| print(part, repeats, out))?,
        HirKind::Alternation(parts) => group(parts, repeats, out)?,
    }
    if out.len() > PRINTED_BYTES_MAX { Err("it is too large once its classes are spelled out") } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_expression_matches_whole_values_and_shorthands_know_ascii_only() {
        for (expression, text, expected) in [
            ("a|b", "ab", false),
            ("a|ab", "ab", true),
            (r"rc\d+", "rc12", true),
            (r"rc\d+", "xrc12", false),
            (r"\d", "٣", false),
            (r"[\w-]+", "é", false),
            (r"[^\W\d]", "a", true),
            (r"a\b.", "aé", true),
            ("(?i)blue", "BLUE", true),
            ("a", "a\n", false),
        ] {
            assert_eq!(Pattern::whole(expression).unwrap().matches(text), expected, "{expression} on {text}");
        }
    }

    #[test]
    fn what_go_would_reject_or_read_otherwise_is_refused() {
        for expression in ["(", "a)|(b", "(?=a)", r"(a)\1", "a{1001}", "(a{100}){11}", r"\<a", r"\pL\pL\pL"] {
            assert!(Pattern::whole(expression).and_then(|pattern| pattern.to_go()).is_err(), "{expression}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_printed_form_is_plain_and_means_the_same(
            expression in r#"(a|b|é|`|"|\.|\\d|\\W|\\b|\[\^a\]|\(a\|\)|\||\*|\?|\{2\}|\^|\$|\(\?i\)){0,6}"#,
            text in "[abAé`\"1 ]{0,3}",
        ) {
            for pattern in Pattern::whole(&expression).into_iter().chain([Pattern::exact(&expression)]) {
                let printed = pattern.to_go().unwrap();
                prop_assert!(printed.is_ascii() && !printed.contains(['`', '"']), "{}", printed);
                prop_assert_eq!(Pattern::whole(&printed).unwrap().matches(&text), pattern.matches(&text));
            }
        }
    }
}
