//! Splits Lua source into tokens, only as finely as finding table constructors needs.

/// A token, without the space and comments before it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Token<'a> {
    pub(crate) text: &'a str,
    pub(crate) start: usize,
}

const KEYWORDS: [&str; 21] = [
    "and", "break", "do", "else", "elseif", "end", "false", "for", "function", "if", "in", "local", "nil", "not", "or",
    "repeat", "return", "then", "true", "until", "while",
];

impl Token<'_> {
    pub(crate) fn end(self) -> usize {
        self.start + self.text.len()
    }

    pub(crate) fn is_name(self) -> bool {
        self.text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') && !KEYWORDS.contains(&self.text)
    }

    pub(crate) fn is_string(self) -> bool {
        self.text.len() > 1 && self.text.starts_with(['"', '\'', '['])
    }
}

/// The length of the `[==[ ... ]==]` that `text` starts with, if it does.
fn long_bracket(text: &str) -> Option<usize> {
    let level = text.strip_prefix('[')?.bytes().take_while(|byte| *byte == b'=').count();
    let body = text[1 + level..].strip_prefix('[')?;
    let closing = format!("]{}]", "=".repeat(level));
    Some(body.find(&closing).map_or(text.len(), |at| at + 2 * closing.len()))
}

fn quoted(text: &str) -> usize {
    let (bytes, mut at) = (text.as_bytes(), 1);
    while at < bytes.len() && bytes[at] != bytes[0] {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    text.len().min(at + 1)
}

/// Any text gives tokens; whether they make a program is for the compiler to say.
pub(crate) fn tokens(source: &str) -> Vec<Token<'_>> {
    let (mut found, mut start) = (Vec::new(), 0);
    while let Some(first) = source[start..].chars().next() {
        let rest = &source[start..];
        if let Some(comment) = rest.strip_prefix("--") {
            start += 2 + long_bracket(comment).or_else(|| comment.find(['\n', '\r'])).unwrap_or(comment.len());
            continue;
        }
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let length = match first {
            '"' | '\'' => quoted(rest),
            '[' => long_bracket(rest).unwrap_or(1),
            '=' | '~' | '<' | '>' if rest[1..].starts_with('=') => 2,
            _ if is_word(first) => rest.find(|c: char| !is_word(c)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        if !first.is_whitespace() {
            found.push(Token { text: &rest[..length], start });
        }
        start += length;
    }
    found
}
