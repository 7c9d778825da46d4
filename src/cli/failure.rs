//! How a command fails: a message, and an exit code that scripts can rely on.

use std::fmt::Display;

use trimtab::{Error, ErrorCode};

/// The codes in `trimtab --help`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Done,
    No,
    BadInput,
    NotFound,
    Conflict,
    Unavailable,
    Unknown,
    Other,
    /// A task's own, which `run` passes on.
    Status(u8),
}

impl Exit {
    pub(super) fn code(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::No => 1,
            Self::BadInput => 2,
            Self::NotFound => 3,
            Self::Conflict => 4,
            Self::Unavailable => 5,
            Self::Unknown => 6,
            Self::Other => 7,
            Self::Status(status) => status,
        }
    }
}

#[derive(Debug)]
pub(super) struct Failure {
    pub(super) exit: Exit,
    /// One line each. There may be none.
    pub(super) messages: Vec<String>,
}

pub(super) type Outcome<T = ()> = Result<T, Failure>;

impl Failure {
    pub(super) fn new(exit: Exit, message: impl Display) -> Self {
        Self { exit, messages: vec![message.to_string()] }
    }

    pub(super) fn silent(exit: Exit) -> Self {
        Self { exit, messages: Vec::new() }
    }

    /// Says where in the user's input this happened.
    pub(super) fn at(mut self, place: impl Display) -> Self {
        self.messages.iter_mut().for_each(|message| *message = format!("{place}: {message}"));
        self
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let exit = match error.code() {
            _ if error.outcome_unknown() => Exit::Unknown,
            ErrorCode::NoServerAvailable => Exit::No,
            code if code.is_bad_input() => Exit::BadInput,
            code if code.is_missing() => Exit::NotFound,
            code if code.is_conflict() => Exit::Conflict,
            ErrorCode::Unavailable
            | ErrorCode::Overloaded
            | ErrorCode::Lagged
            | ErrorCode::NoSpace
            | ErrorCode::Contention => Exit::Unavailable,
            _ => Exit::Other,
        };
        Self::new(exit, error)
    }
}
