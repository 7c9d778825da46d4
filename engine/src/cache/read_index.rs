//! Makes reads of the cache linearizable, at one backend read for all who are waiting.
//!
//! A round reads the backend's revision and waits for the cache to reach it. A reader may join
//! only a round that has not been sent yet, since an earlier one could miss a write that the
//! reader knows of.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio::time::Instant;
use trimtab_schemas::Result;

use crate::backend::{Fault, retry};
use crate::core::{Shared, shut_down};
use crate::snapshot::Snapshot;

/// With only one, a reader who just misses a round waits out two.
pub(crate) const ROUNDS_IN_FLIGHT: usize = 2;

/// Answers its readers even if it is dropped unfinished.
#[derive(Default)]
struct Round(Arc<SetOnce<Result<Arc<Snapshot>>>>);

impl Round {
    fn answer(&self, result: Result<Arc<Snapshot>>) {
        // The first answer stands.
        let _ = self.0.set(result);
    }
}

impl Drop for Round {
    fn drop(&mut self) {
        if !self.0.initialized() {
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
pub(crate) struct ReadIndex {
    next: Mutex<Next>,
    send: Arc<Notify>,
}

/// A waker that sends the round when the scheduler is done with it, whether it was woken or discarded.
struct SendOnDrop(Arc<Notify>);

impl Wake for SendOnDrop {
    fn wake(self: Arc<Self>) {}
}

impl Drop for SendOnDrop {
    fn drop(&mut self) {
        self.0.notify_one();
    }
}

impl ReadIndex {
    /// A snapshot that holds every write acknowledged before this call. The caller sets the deadline.
    pub(crate) async fn wait(&self) -> Result<Arc<Snapshot>> {
        let (answer, opened) = match &mut *self.next.lock() {
            Next::Closed => return Err(shut_down()),
            Next::Gathering(round) => (round.0.clone(), false),
            nobody => {
                let round = Round::default();
                let answer = round.0.clone();
                *nobody = Next::Gathering(round);
                (answer, true)
            }
        };
        if opened {
            // Readers who are ready to run get to join, without the cost of a timer. The yield is not our own, since
            // this future may not be polled again until the others have their answers.
            let send = Waker::from(Arc::new(SendOnDrop(self.send.clone())));
            let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&send));
        }
        answer.wait().await.clone()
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
        shared.read_index.send.notified().await;
        let Some(round) = shared.read_index.take() else { continue };
        let asked = Instant::now();
        let revision = retry(timeout, || read_revision(&shared)).await;
        let shared = shared.clone();
        tokio::spawn(async move {
            let reach = async {
                let snapshot = shared.cache.reach(revision?).await;
                let mut current_at = shared.metrics.current_at.lock();
                *current_at = asked.max(*current_at);
                Ok(snapshot)
            };
            round.answer(shared.within_deadline(reach).await);
        });
    }
}

async fn read_revision(shared: &Shared) -> Result<u64, Fault> {
    let seen = shared.cache.latest().revision;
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
