//! Places in the store's history.

use std::fmt;
use std::str::FromStr;

use crate::check::quoted;
use crate::stored::Key;
use crate::{Epoch, Error, ErrorCode, serde_as_text};

/// A place in the history of one store, good on every process that shares it.
///
/// Keep it as text with `to_string` and read it back with `parse`. A listing's revision converts into one.
#[derive(Clone, PartialEq, Eq)]
pub struct Cursor {
    /// The store's epoch. A bare revision has none, and is taken on trust.
    #[doc(hidden)]
    pub epoch: Option<Epoch>,
    #[doc(hidden)]
    pub position: Position,
}

/// Orders events: by revision, then key, then place among that key's events.
///
/// Naming the key keeps a cursor good across releases that derive more events from one revision.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    /// The commit.
    pub revision: u64,
    /// The place within it.
    pub within: Within,
}

/// A place within one revision.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Within {
    /// One of a key's events.
    At(Key, u16),
    /// After all of them.
    End,
}

impl Position {
    /// After every event of `revision`.
    pub fn end_of(revision: u64) -> Self {
        Self { revision, within: Within::End }
    }

    /// The newest revision with no event after this place.
    pub fn last_whole_revision(&self) -> u64 {
        if self.within == Within::End { self.revision } else { self.revision.saturating_sub(1) }
    }
}

#[doc(hidden)]
impl Cursor {
    pub fn new(epoch: Epoch, position: Position) -> Self {
        Self { epoch: Some(epoch), position }
    }

    /// Belongs to no store. Items of a snapshot carry it, so that resuming from one starts the snapshot again.
    pub fn nowhere() -> Self {
        Self::new(Epoch::default(), Position::end_of(0))
    }
}

impl From<u64> for Cursor {
    fn from(revision: u64) -> Self {
        Self { epoch: None, position: Position::end_of(revision) }
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(epoch) = self.epoch {
            write!(f, "{epoch}.")?;
        }
        write!(f, "{}", self.position.revision)?;
        let Within::At(key, place) = &self.position.within else { return Ok(()) };
        write!(f, ".{place}.")?;
        // A stray key may hold any character, and a cursor travels in URLs, headers and event streams.
        key.to_string().bytes().try_for_each(|byte| match byte {
            b'/' => f.write_str("~~"),
            b'.' | b'_' | b'-' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => write!(f, "{}", char::from(byte)),
            _ => write!(f, "~{byte:02x}"),
        })
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let cause = || format!("{} is neither a cursor nor a revision", quoted(text));
        parse(text).ok_or_else(|| Error::new(ErrorCode::Invalid, cause()))
    }
}

fn parse(text: &str) -> Option<Cursor> {
    match text.splitn(4, '.').collect::<Vec<_>>()[..] {
        [revision] => Some(Cursor::from(revision.parse::<u64>().ok()?)),
        [epoch, revision] => Some(Cursor::new(epoch.parse().ok()?, Position::end_of(revision.parse().ok()?))),
        [epoch, revision, place, key] => {
            let within = Within::At(Key::parse(&unescape(key)?), place.parse().ok()?);
            Some(Cursor::new(epoch.parse().ok()?, Position { revision: revision.parse().ok()?, within }))
        }
        _ => None,
    }
}

fn unescape(mut text: &str) -> Option<String> {
    let mut bytes = Vec::new();
    while let Some((plain, rest)) = text.split_once('~') {
        bytes.extend(plain.bytes());
        let (byte, rest) = match rest.strip_prefix('~') {
            Some(rest) => (b'/', rest),
            None => (u8::from_str_radix(rest.get(..2)?, 16).ok()?, rest.get(2..)?),
        };
        bytes.push(byte);
        text = rest;
    }
    bytes.extend(text.bytes());
    String::from_utf8(bytes).ok()
}

serde_as_text!(Cursor, "An opaque place in the store's history, or a listing's revision.");

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_cursor_survives_its_text_form(epoch: u64, revision: u64, place: u16, key in "(desired/|actual/a/|cell/)?(?s:.){0,12}") {
            let within = Within::At(Key::parse(&key), place);
            let cursor = Cursor::new(epoch.into(), Position { revision, within });
            let text = cursor.to_string();
            prop_assert!(text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-~".contains(&byte)));
            prop_assert_eq!(text.parse::<Cursor>().unwrap(), cursor);
        }

        #[test]
        fn any_text_parses_or_is_invalid(text in "(0{16}\\.1\\.0\\.)?[0-9a.~é]{0,8}") {
            if let Err(error) = text.parse::<Cursor>() {
                prop_assert_eq!(error.code(), ErrorCode::Invalid);
            }
        }
    }
}
