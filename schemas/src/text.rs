//! Turns users' bytes into text.

use std::borrow::Cow;

/// Decodes UTF-8, or the encoding that a byte order mark names, and drops the mark. If some bytes are malformed, the
/// error holds the text with U+FFFD in their place.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Cow<'_, str>> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed { Err(text) } else { Ok(text) }
}

/// The same for a file that may have been joined from several with `cat`, so that any line may start one.
pub fn decode_joined(bytes: &[u8]) -> Result<String, String> {
    let by_line = |text: Cow<'_, str>| text.split_inclusive('\n').flat_map(|line| decode(line.as_bytes())).collect();
    decode(bytes).map(by_line).map_err(by_line)
}
