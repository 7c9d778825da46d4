//! Modification tags, which tell versions of a record apart.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::check::quoted;
use crate::stored::EncryptedSecret;
use crate::{DesiredLrp, Error, ErrorCode, GameServer, Interpreter, Object, Rollout, Route, Task, serde_as_text};

/// A random number that names one life of a record, or of a store.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Epoch(u64);

impl From<u64> for Epoch {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl Epoch {
    pub(crate) fn number(self) -> u64 {
        self.0
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Epoch {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match u64::from_str_radix(text, 16) {
            Ok(number) if text.len() == 16 && !text.starts_with('+') => Ok(Self(number)),
            _ => Err(Error::new(ErrorCode::Invalid, format!("must be 16 hexadecimal digits, not {}", quoted(text)))),
        }
    }
}

serde_as_text!(Epoch, "16 hexadecimal digits, fixed when a record is created.");

/// The version of a record, set by the store. Tags order versions within one epoch only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Tag {
    /// Fixed when the record is created.
    pub epoch: Epoch,
    /// Starts at 0 and rises by 1 on every change.
    pub counter: u64,
}

#[doc(hidden)]
impl Tag {
    pub fn first(epoch: Epoch) -> Self {
        Self { epoch, counter: 0 }
    }

    #[must_use]
    pub fn next(self) -> Self {
        Self { counter: self.counter.wrapping_add(1), ..self }
    }

    pub fn etag(self) -> String {
        format!("\"{self}\"")
    }

    /// The tag whose [`etag`](Self::etag) is exactly `text`.
    pub fn from_etag(text: &str) -> Option<Self> {
        let (epoch, counter) = text.trim_matches('"').split_once('-')?;
        let tag = Self { epoch: epoch.parse().ok()?, counter: counter.parse().ok()? };
        (tag.etag() == text).then_some(tag)
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.epoch, self.counter)
    }
}

/// What a write requires of the stored record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precondition {
    /// Nothing. Even an unreadable value is replaced.
    None,
    /// There is none; otherwise the write fails with `AlreadyExists`.
    Absent,
    /// It has this tag; otherwise the write fails with `Conflict` or `NotFound`.
    Tag(Tag),
}

/// A record whose tag the store sets.
#[doc(hidden)]
pub trait Versioned {
    fn version(&self) -> Option<Tag>;
    fn set_version(&mut self, tag: Option<Tag>);
}

macro_rules! versioned {
    ($($type:ident),+) => {$(
        impl Versioned for $type {
            fn version(&self) -> Option<Tag> {
                self.tag
            }

            fn set_version(&mut self, tag: Option<Tag>) {
                self.tag = tag;
            }
        }
    )+};
}

versioned!(DesiredLrp, EncryptedSecret, GameServer, Interpreter, Object, Rollout, Route, Task);

impl Precondition {
    /// The `stored` record, which is `what`, if it meets the precondition.
    #[doc(hidden)]
    pub fn admit<T: Versioned>(
        self,
        stored: crate::Result<Option<Arc<T>>>,
        what: impl fmt::Display,
    ) -> crate::Result<Option<Arc<T>>> {
        match (self, stored) {
            (Self::None, stored) => Ok(stored.unwrap_or(None)),
            (Self::Absent, Ok(None)) => Ok(None),
            (Self::Absent, _) => Err(Error::new(ErrorCode::AlreadyExists, format!("{what} exists already"))),
            (Self::Tag(wanted), stored) => match stored? {
                None => Err(Error::not_found(what)),
                Some(record) if record.version() == Some(wanted) => Ok(Some(record)),
                Some(_) => Err(Error::new(ErrorCode::Conflict, format!("{what} has changed; read it again"))),
            },
        }
    }
}
