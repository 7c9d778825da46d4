//! Wraps each table constructor in a call that records its keys, so that `pairs` can follow the order they were set in.
//!
//! `{a = 1, [k] = 2}` becomes `(mark({a = 1, [key(k)] = 2}, {"a", false}))`. Text is only added, and never a line
//! break, so strings, comments and line numbers stay as they are.

use crate::tokens::{Token, tokens};

/// Something that has been opened and not yet closed.
enum Open<'a> {
    Table {
        /// In source order. A computed key has no name.
        keys: Vec<Option<&'a str>>,
        is_argument: bool,
    },
    ComputedKey,
    Bracket,
    /// A function's body, or a block within one: its commas part no fields.
    Block,
}

/// A chunk that takes `mark` and `key`, and returns `body` as a function. Nothing in `source` can name those two.
fn chunk(source: &str, body: impl FnOnce(&str, &str) -> Option<String>) -> Option<String> {
    let prefix = (0_u32..).map(|number| format!("_t{number}_")).find(|prefix| !source.contains(prefix))?;
    let (mark, key) = (format!("{prefix}mark"), format!("{prefix}key"));
    Some(format!("local {mark}, {key} = ...; return function(...) {}\nend", body(&mark, &key)?))
}

/// The same kind of chunk, with its tables left alone.
pub(crate) fn with_plain_tables(source: &str) -> Option<String> {
    chunk(source, |_, _| Some(source.to_owned()))
}

/// None where Luau's own syntax stands in the way.
pub(crate) fn with_marked_tables(source: &str) -> Option<String> {
    chunk(source, |mark, key| {
        let (mut rewritten, mut copied) = (String::with_capacity(2 * source.len()), 0);
        for (at, text) in insertions(&tokens(source), mark, key)? {
            rewritten.extend([&source[copied..at], &text]);
            copied = at;
        }
        Some(rewritten + &source[copied..])
    })
}

/// What to add where, in order.
fn insertions(tokens: &[Token<'_>], mark: &str, key: &str) -> Option<Vec<(usize, String)>> {
    let (mut open, mut added) = (Vec::new(), Vec::new());
    for (position, &token) in tokens.iter().enumerate() {
        let (previous, next) = (tokens[position.saturating_sub(1)], tokens.get(position + 1).map(|next| next.text));
        if let Some(Open::Table { keys, .. }) = open.last_mut()
            && matches!(previous.text, "{" | "," | ";")
        {
            if token.is_name() && next == Some("=") {
                keys.push(Some(token.text));
            } else if token.text == "[" {
                keys.push(None);
                open.push(Open::ComputedKey);
                added.push((token.end(), format!("{key}(")));
                continue;
            }
        }
        match token.text {
            "{" => {
                let is_argument =
                    previous.is_name() || previous.is_string() || matches!(previous.text, ")" | "]" | "}");
                open.push(Open::Table { keys: Vec::new(), is_argument });
                // Luau refuses a call whose parenthesis starts a line.
                added.push((if is_argument { previous.end() } else { token.start }, format!("({mark}(")));
            }
            "(" | "[" => open.push(Open::Bracket),
            "function" => open.push(Open::Block),
            "if" | "do" if matches!(open.last(), Some(Open::Block)) => open.push(Open::Block),
            "end" if matches!(open.last(), Some(Open::Block)) => drop(open.pop()),
            ")" | "]" | "}" => {
                // Luau's `if` expression has no `end`.
                while open.pop_if(|inner| matches!(inner, Open::Block)).is_some() {}
                match open.pop()? {
                    Open::ComputedKey => added.push((token.start, ")".to_owned())),
                    Open::Table { keys, is_argument } => {
                        let listed: Vec<String> = keys
                            .iter()
                            .map(|name| name.map_or("false".to_owned(), |name| format!("\"{name}\"")))
                            .collect();
                        let names = if keys.is_empty() { String::new() } else { format!(", {{{}}}", listed.join(",")) };
                        // A constructor cannot be called, but what it becomes can.
                        let stop = if !is_argument && next == Some("(") { ";" } else { "" };
                        added.push((token.end(), format!("{names})){stop}")));
                    }
                    Open::Bracket | Open::Block => {}
                }
            }
            "`" => return None,
            _ => {}
        }
    }
    Some(added)
}
