//! The states of an instance's life, and what its shim and its cell tell each other.
//!
//! ```text
//! Preparing ──▶ Started ──▶ Ready          any of the three ──▶ Ended, if it exits by itself
//!     └────────────┴──────────┴──▶ Condemned ──▶ Stopping ──▶ Ended
//! ```
//!
//! Each side sends its whole state whenever that changes, so a new connection needs no history. A shim outlives an
//! upgrade of its cell, so these types may only gain fields that have defaults.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Ending, GameServer, SdkCall};

/// How long a condemned instance waits for the store to hear of that, before it is signalled anyway.
pub(super) const ANNOUNCEMENT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    /// The actions before its last one run. It is left when the last is started.
    #[default]
    Preparing,
    /// Its own program runs. A plain process stays here, since the cell judges its readiness.
    Started,
    /// A game server has said that it is ready, and must now ping.
    Ready,
    /// Its end is decided and no signal has been sent. It is left once the store knows, or has had its time.
    Condemned(Ending),
    /// It has been signalled. It is left when the last of its processes has gone.
    Stopping(Ending),
    /// Nothing of it runs.
    Ended(Ending),
}

impl Stage {
    fn rank(&self) -> u8 {
        match self {
            Self::Preparing => 0,
            Self::Started => 1,
            Self::Ready => 2,
            Self::Condemned(_) => 3,
            Self::Stopping(_) => 4,
            Self::Ended(_) => 5,
        }
    }

    pub(super) fn ending(&self) -> Option<&Ending> {
        match self {
            Self::Preparing | Self::Started | Self::Ready => None,
            Self::Condemned(ending) | Self::Stopping(ending) | Self::Ended(ending) => Some(ending),
        }
    }

    pub(super) fn has_ended(&self) -> bool {
        matches!(self, Self::Ended(_))
    }

    /// Moves on to `next` if that is later, and says whether it did. The first cause of an end stays its cause.
    pub(super) fn advance(&mut self, next: Self) -> bool {
        if next.rank() <= self.rank() {
            return false;
        }
        *self = match (self.ending().cloned(), next) {
            (Some(first), Self::Stopping(_)) => Self::Stopping(first),
            (Some(first), Self::Ended(last)) => Self::Ended(first.completed_by(&last)),
            (_, next) => next,
        };
        true
    }
}

/// What a shim says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    pub(super) stage: Stage,
    /// The SDK calls that the store has not taken yet, in order.
    pub(super) calls: Vec<SdkCall>,
}

/// What a cell says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Directive {
    /// The instance must end, for this reason.
    pub(super) ending: Option<Ending>,
    /// The store knows that the instance is ending.
    pub(super) may_signal: bool,
    /// The number of the last call that the store has taken.
    pub(super) delivered: u64,
    /// Its game server, as the store has it.
    pub(super) server: Option<Arc<GameServer>>,
    /// The store has heard of its end, so nothing need be kept.
    pub(super) is_reported: bool,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::EndCause;

    #[test]
    fn a_life_only_moves_forward_and_keeps_its_first_cause() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let (mut stage, mut first_reason) = (Stage::default(), None);
            for step in 0..8 {
                let ending = Ending::new(EndCause::Crashed, step.to_string()).signal(step);
                let ends = [Stage::Condemned, Stage::Stopping, Stage::Ended].map(|stage| stage(ending.clone()));
                let next = random.choice([[Stage::Preparing, Stage::Started, Stage::Ready], ends].concat()).unwrap();
                let rank = stage.rank().max(next.rank());
                first_reason = first_reason.or(next.ending().map(|ending| ending.reason.clone()));
                if stage.advance(next) && stage.has_ended() {
                    assert_eq!(stage.ending().unwrap().signal, Some(step));
                }
                assert_eq!((stage.rank(), stage.ending().map(|ending| &ending.reason)), (rank, first_reason.as_ref()));
            }
        }
    }
}
