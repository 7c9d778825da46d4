//! Makes reads of the mirror linearizable, at one backend read for all who are waiting.
//!
//! A round reads the backend's revision and waits for the mirror to reach it. A reader may join
//! only a round that has not been sent yet, since an earlier one could miss a write that the
//! reader knows of.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use trimtab_schemas::Result;

use crate::backend::{Fault, retry};
use crate::core::{Shared, shut_down};
use crate::snapshot::Snapshot;

/// With only one, a reader who just misses a round waits out two.
pub(crate) const ROUNDS_IN_FLIGHT: usize = 2;

/// What a round's readers share.
#[derive(Default)]
struct Meeting {
    is_called: AtomicBool,
    answer: SetOnce<Result<Arc<Snapshot>>>,
}

/// Answers its readers even if it is dropped unfinished.
#[derive(Default)]
struct Round(Arc<Meeting>);

impl Round {
    fn answer(&self, result: Result<Arc<Snapshot>>) {
        // The first answer stands.
        let _ = self.0.answer.set(result);
    }
}

impl Drop for Round {
    fn drop(&mut self) {
        if !self.0.answer.initialized() {
            self.answer(Err(shut_down()));
        }
    }
}

#[derive(Default)]
enum Next {
    #[default]
    Nobody,
    Gathering(Round),
    Closed,
}

#[derive(Default)]
pub(crate) struct Barrier {
    next: Mutex<Next>,
    send: Notify,
}

/// Sends the round, once, even if the reader gives up.
struct SendOnDrop<'a>(&'a Notify, &'a Meeting);

impl Drop for SendOnDrop<'_> {
    fn drop(&mut self) {
        if !self.1.is_called.swap(true, Ordering::AcqRel) {
            self.0.notify_one();
        }
    }
}

impl Barrier {
    /// A snapshot that holds every write acknowledged before this call. The caller sets the deadline.
    pub(crate) async fn wait(&self) -> Result<Arc<Snapshot>> {
        let meeting = match &mut *self.next.lock() {
            Next::Closed => return Err(shut_down()),
            Next::Gathering(round) => round.0.clone(),
            nobody => {
                let round = Round::default();
                let meeting = round.0.clone();
                *nobody = Next::Gathering(round);
                meeting
            }
        };
        // Any reader may send it, since the one who opened it may not be polled again until the others have answers.
        if !meeting.is_called.load(Ordering::Acquire) {
            let _send = SendOnDrop(&self.send, &meeting);
            // Readers who are ready to run get to join, without the cost of a timer.
            tokio::task::yield_now().await;
        }
        meeting.answer.wait().await.clone()
    }

    /// Fails every reader from now on.
    pub(crate) fn close(&self) {
        *self.next.lock() = Next::Closed;
    }

    fn take(&self) -> Option<Round> {
        let mut next = self.next.lock();
        match std::mem::take(&mut *next) {
            Next::Gathering(round) => return Some(round),
            other => *next = other,
        }
        None
    }
}

pub(crate) async fn run(shared: Arc<Shared>) {
    let timeout = shared.settings.timing.call_timeout;
    loop {
        shared.barrier.send.notified().await;
        let Some(round) = shared.barrier.take() else { continue };
        let revision = retry(timeout, || read_revision(&shared)).await;
        let shared = shared.clone();
        tokio::spawn(async move {
            let reach = async { Ok(shared.mirror.reach(revision?).await) };
            round.answer(shared.within_deadline(reach).await);
        });
    }
}

async fn read_revision(shared: &Shared) -> Result<u64, Fault> {
    let seen = shared.mirror.latest().revision;
    let result = match shared.backend.revision().await {
        Ok(revision) if revision < seen => {
            shared.health.rewind_suspected.notify_one();
            Err(Fault::Interrupted("the backend was restored, and is being listed again".to_owned()))
        }
        result => result,
    };
    match &result {
        Ok(_) => shared.health.clear(),
        Err(fault) => shared.health.note(fault),
    }
    result
}
