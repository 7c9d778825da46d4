//! What a run leaves for the checkers: what callers and subscribers saw, and what the backend did.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use trimtab::{Cursor, DesiredLrp, Error, ErrorCode, Event};
use trimtab_engine::backend::{KeyChange, Value};

/// The order in which the test saw things happen.
pub type Tick = u64;
/// A word that one write puts in the store, and no other.
pub type Token = String;

#[derive(Clone, Debug, Default)]
pub struct History {
    pub start: Dump,
    /// Every write since, as the backend's own watch told it.
    pub changes: Vec<KeyChange>,
    pub end: Dump,
    pub calls: Vec<Call>,
    pub holds: Vec<Hold>,
    pub streams: Vec<Vec<Seen>>,
    /// Every subscriber was given the time to get this far.
    pub delivered_through: u64,
    /// The subscribers came from a history that a restore has undone.
    pub follows_restore: bool,
    /// From here on a caller ran passes too, which need no leader.
    pub first_callers_pass: Option<u64>,
    /// The revisions of the last pass, if the run had a calm phase.
    pub rest: Option<Range<u64>>,
    /// While one member was down, and every daemon had failed over.
    pub failed_over: Vec<Range<Tick>>,
    /// History before this revision was gone by the end.
    pub compacted: u64,
    /// Only in simulated time is this tight.
    pub call_limit: Duration,
}

/// The whole store at one revision.
#[derive(Clone, Debug, Default)]
pub struct Dump {
    pub revision: u64,
    pub values: Vec<(Vec<u8>, Value)>,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub began: Tick,
    pub ended: Tick,
    pub took: Duration,
    pub op: Op,
    pub error: Option<Error>,
}

/// What was asked, and of the reply whatever a checker needs.
#[derive(Clone, Debug)]
pub enum Op {
    Read {
        register: String,
        saw: Option<Token>,
    },
    Put {
        register: String,
        token: Token,
        created: bool,
    },
    /// With no `from` it creates, with no `to` it deletes, and with the same for both it changes nothing.
    Swap {
        register: String,
        from: Option<Token>,
        to: Option<Token>,
    },
    /// Any other write that leaves a token. Its caller may repeat it.
    Take(Token),
    /// All pages of the desired LRPs, begun when the backend was known to be at `floor`.
    List {
        floor: u64,
        limit: usize,
        pages: Vec<(u64, Vec<DesiredLrp>)>,
    },
    /// How many of a gang a reader saw bound.
    Count {
        bound: usize,
        size: usize,
    },
    Heartbeat,
    Other(#[expect(dead_code, reason = "a saved history shows it")] &'static str),
}

impl Call {
    pub fn code(&self) -> Option<ErrorCode> {
        self.error.as_ref().map(Error::code)
    }

    pub fn is_in_doubt(&self) -> bool {
        self.error.as_ref().is_some_and(Error::outcome_unknown)
    }

    /// The token that this call would write.
    pub fn token(&self) -> Option<&Token> {
        match &self.op {
            Op::Put { token, .. } | Op::Take(token) => Some(token),
            Op::Swap { from, to, .. } if from != to => to.as_ref(),
            _ => None,
        }
    }
}

/// From the reply that granted something, until its holder first tried to give it back.
#[derive(Clone, Debug)]
pub struct Hold {
    pub what: String,
    pub by: Token,
    pub during: Range<Tick>,
}

/// One thing that a subscriber was told.
#[derive(Clone, Debug)]
pub enum Seen {
    /// It asked for events from now on.
    Opened(Cursor),
    Event(Arc<Event>),
    Lost,
}
