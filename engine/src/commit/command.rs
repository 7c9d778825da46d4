//! A call on its way through the write path, and the caller's end of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use tokio::sync::{OwnedSemaphorePermit, oneshot};
use trimtab_schemas::Result;

use super::stage::{Freshness, Stage};
use crate::tx::Tx;

/// Held by each call that the store has admitted. Shutdown waits for every permit to be given back.
pub type Permit = Arc<OwnedSemaphorePermit>;

/// A rule's answer, and a revision at which it holds.
pub struct Done<T> {
    pub reply: T,
    pub revision: u64,
}

/// Settles, between a caller who gives up and a worker that sends, whether the write can still happen.
#[derive(Default)]
pub(crate) struct Ticket(AtomicU8);

const WAITING: u8 = 0;
const SENT: u8 = 1;
const ABANDONED: u8 = 2;

impl Ticket {
    /// Whether the command may be sent.
    pub(super) fn begin_sending(&self) -> bool {
        self.0.compare_exchange(WAITING, SENT, Ordering::AcqRel, Ordering::Acquire).is_ok()
    }

    /// Stops any further sending, and says whether a write was under way.
    pub(crate) fn abandon(&self) -> bool {
        self.0.swap(ABANDONED, Ordering::AcqRel) == SENT
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.0.load(Ordering::Acquire) == ABANDONED
    }
}

/// Abandons the command when the caller's future is dropped.
pub(crate) struct Receipt<T> {
    pub(crate) answer: oneshot::Receiver<Result<Done<T>>>,
    pub(crate) ticket: Arc<Ticket>,
}

impl<T> Drop for Receipt<T> {
    fn drop(&mut self) {
        self.ticket.abandon();
    }
}

pub(super) trait Job: Send {
    /// Runs the rule and keeps its answer. Says whether that was a success, whose writes count.
    fn decide(&mut self, tx: &mut Tx<'_>) -> bool;

    /// Sends the last answer, which holds at the given revision, or else the error.
    fn finish(self: Box<Self>, outcome: Result<u64>);
}

struct RuleJob<F, T> {
    rule: F,
    last: Option<Result<T>>,
    caller: oneshot::Sender<Result<Done<T>>>,
}

impl<F: FnMut(&mut Tx<'_>) -> Result<T> + Send, T: Send> Job for RuleJob<F, T> {
    fn decide(&mut self, tx: &mut Tx<'_>) -> bool {
        self.last.insert((self.rule)(tx)).is_ok()
    }

    fn finish(self: Box<Self>, outcome: Result<u64>) {
        let answer = match (outcome, self.last) {
            (Err(error), _) | (_, Some(Err(error))) => Err(error),
            (Ok(revision), Some(Ok(reply))) => Ok(Done { reply, revision }),
            (Ok(_), None) => return,
        };
        // The caller may have given up.
        let _ = self.caller.send(answer);
    }
}

pub(crate) struct Command {
    pub(super) job: Box<dyn Job>,
    pub(super) ticket: Arc<Ticket>,
    stage: Stage,
    pub(super) freshness: Freshness,
    /// How often its guards have failed.
    pub(super) losses: u32,
    /// It was part of a coalesced write that the backend would not take.
    pub(super) must_go_alone: bool,
    /// Its rule stopped at a key in flight when it last ran, and so gave no answer.
    pub(super) is_deferred: bool,
    permit: Permit,
}

impl Command {
    pub(crate) fn new<T: Send + 'static>(
        permit: Permit,
        rule: impl FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> (Self, Receipt<T>) {
        let (caller, answer) = oneshot::channel();
        let ticket = Arc::new(Ticket::default());
        let job = Box::new(RuleJob { rule, last: None, caller });
        (
            Self {
                job,
                ticket: ticket.clone(),
                stage: Stage::Deciding,
                freshness: Freshness::Unproven,
                losses: 0,
                must_go_alone: false,
                is_deferred: false,
                permit,
            },
            Receipt { answer, ticket },
        )
    }

    pub(super) fn enter(&mut self, stage: Stage) {
        debug_assert!(self.stage.may_become(stage), "{:?} cannot become {stage:?}", self.stage);
        self.stage = stage;
    }

    /// It is known not to have been applied, and is to be decided again.
    pub(super) fn come_back(&mut self) {
        self.enter(Stage::Returned);
        // A caller who has given up stays so.
        let _ = self.ticket.0.compare_exchange(SENT, WAITING, Ordering::AcqRel, Ordering::Acquire);
    }

    /// Gives the permit back before answering, so that a caller's next call is not refused on account of its last.
    pub(super) fn finish(mut self, outcome: Result<u64>) {
        self.enter(Stage::Answered);
        drop(self.permit);
        self.job.finish(outcome);
    }
}
