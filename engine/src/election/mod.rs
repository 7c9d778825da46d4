//! Leader election. Each candidate writes a key under a lease, and of those who can do a duty the oldest leads it.
//!
//! A leader that is paused cannot know that it was replaced, so leading proves nothing by itself. No older key can
//! appear, so a leader is replaced only once its key has gone, and each of its writes is guarded by that key. The one
//! exception is a duty that a candidate of the first release takes by becoming the oldest of all, where both may write
//! for a moment; their guards keep that safe.

mod campaign;
mod duty;

use std::pin::pin;

pub(crate) use campaign::{Ballot, Candidacy};
pub use duty::{CONVERGENCE, Duty, FirstRelease, is_led_by_first_release};
pub(crate) use duty::{leaders, oldest};
use trimtab_schemas::check::checked_dotted_id;
use trimtab_schemas::stored::Key;
use trimtab_schemas::{Error, Result};

use crate::backend::{Expect, Guard};
use crate::core::{Core, shut_down};
use crate::snapshot::Snapshot;
use crate::tx::Tx;

/// One candidacy, from the write of its key to the end of its lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Term {
    pub(crate) key: Key,
    /// When the key was created. It is never rewritten, and each later leader's is higher.
    pub revision: u64,
}

impl Term {
    pub fn must_last_in(&self, snapshot: &Snapshot) -> Result<()> {
        if snapshot.revision_of(&self.key) == self.revision { Ok(()) } else { Err(deposed()) }
    }

    /// Makes a rule's writes depend on this term still lasting.
    pub(crate) fn fence(&self, tx: &mut Tx<'_>) -> Result<()> {
        if tx.check(&self.key, Expect::Revision(self.revision)) { Ok(()) } else { Err(deposed()) }
    }

    /// The same, for a transaction that is not a rule's.
    pub fn guard(&self) -> Guard {
        Guard { key: self.key.to_bytes(), expect: Expect::Revision(self.revision) }
    }
}

fn deposed() -> Error {
    Error::unavailable("this process no longer leads: its lease as a candidate has ended")
}

impl Core {
    /// Stands in a user's election, and runs `work` with a fenced handle during each term, until one run finishes.
    pub async fn while_leading<T, F: Future<Output = T>>(
        &self,
        name: &str,
        mut work: impl FnMut(Core) -> F,
    ) -> Result<T> {
        if self.term().is_some() {
            return Err(Error::invalid("store", "is fenced by an election already, and cannot stand in another"));
        }
        let duty = Duty::Users(checked_dotted_id("name", name)?.into());
        let (mut candidacy, campaign) = Candidacy::start(self, Ballot::Users(name.into(), None));
        let result = loop {
            let Some(term) = candidacy.until_leading(&duty).await else { break Err(shut_down()) };
            let working = pin!(work(self.fenced_by(term.clone())));
            tokio::select! {
                biased;
                () = candidacy.until_deposed(&duty, &term) => {}
                done = working => break Ok(done),
            }
        };
        drop(candidacy);
        // It has resigned by then, unless the store's thread has ended.
        let _ = campaign.await;
        result
    }
}
