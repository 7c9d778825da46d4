//! Keeps this process's key in one election, and tells its followers when they lead.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};
use trimtab_schemas::stored::{Candidate, Collection, Contender, Id, Key, Record, Stored};
use trimtab_schemas::{Error, Result};

use super::duty::{contenders, should_give_way};
use super::{Duty, Term, deposed};
use crate::backend::{Lease, LeaseId, retry};
use crate::core::Core;
use crate::housekeeping::Collector;
use crate::lifecycle::COURTESY_TIMEOUT;
use crate::panics;
use crate::snapshot::Snapshot;
use crate::tx::{Lifetime, Tx};

const PAUSE_BETWEEN_CAMPAIGNS: Duration = Duration::from_secs(1);

/// What a process stands for.
pub(crate) enum Ballot {
    /// Those of these duties that it can do.
    BuiltIn(Vec<Duty>),
    /// An election, and the kind that its controller reconciles.
    Users(Id, Option<String>),
}

/// Follows one campaign. The process resigns once every clone is dropped.
#[derive(Clone)]
pub(crate) struct Candidacy {
    core: Core,
    term: watch::Receiver<Option<Term>>,
}

impl Candidacy {
    /// The task ends once the process has resigned.
    pub(crate) fn start(core: &Core, ballot: Ballot) -> (Self, JoinHandle<()>) {
        let (core, (sender, term)) = (core.detached(), watch::channel(None));
        let campaign = Campaign { core: core.clone(), ballot, term: sender };
        let task = core.spawn(core.campaigns.track_future(campaign.run()));
        (Self { core, term }, task)
    }

    /// Gives none once the campaign is over.
    pub(crate) async fn until_leading(&mut self, duty: &Duty) -> Option<Term> {
        loop {
            let term = self.term.wait_for(Option::is_some).await.ok()?.clone()?;
            // A snapshot that has our key has every older one, so being first in it is being first.
            tokio::select! {
                biased;
                _ = self.term.changed() => {}
                () = self.core.cache.until_elections(|snapshot| leads(snapshot, duty, &term)) => return Some(term),
            }
        }
    }

    pub(crate) async fn until_deposed(&mut self, duty: &Duty, term: &Term) {
        tokio::select! {
            biased;
            _ = self.term.wait_for(|current| current.as_ref() != Some(term)) => {}
            () = self.core.cache.until_elections(|snapshot| !leads(snapshot, duty, term)) => {}
        }
    }
}

fn leads(snapshot: &Snapshot, duty: &Duty, term: &Term) -> bool {
    duty.leader(snapshot).is_some_and(|(key, entry)| *key == term.key && entry.revision == term.revision)
}

struct Campaign {
    core: Core,
    ballot: Ballot,
    term: watch::Sender<Option<Term>>,
}

impl Campaign {
    async fn run(self) {
        let core = &self.core;
        loop {
            let mut lease: Option<LeaseId> = None;
            let ended = self.unless_over(panics::catch_async(self.stand(&mut lease))).await;
            self.term.send_replace(None);
            if let Some(lease) = lease {
                // If this fails the lease runs out by itself.
                let _ = timeout(COURTESY_TIMEOUT, retry(COURTESY_TIMEOUT, || core.backend.revoke(lease))).await;
            }
            match ended {
                None => return,
                Some(Ok(Err(error))) => tracing::warn!(%error, "standing for election again"),
                Some(Err(panic)) => core.health.note_panic("the election", &panic),
            }
            self.unless_over(sleep(PAUSE_BETWEEN_CAMPAIGNS)).await;
        }
    }

    /// Gives none if the store starts to close first, or nobody follows the campaign any more.
    async fn unless_over<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.core.closing.cancelled() => None,
            () = self.term.closed() => None,
            done = work => Some(done),
        }
    }

    /// Holds one candidacy until it ends, and says why it did.
    async fn stand(&self, granted: &mut Option<LeaseId>) -> Result<Infallible> {
        let (core, timing) = (&self.core, &self.core.settings.timing);
        core.cache.until_elections(|snapshot| snapshot.unfinished_import.is_none()).await;
        for lease in self.leases_of_the_dead() {
            core.backend.revoke(lease).await?;
        }
        let (lease, asked) = retry(timing.call_timeout, || async {
            let asked = Instant::now();
            Ok((core.backend.grant(timing.leader_ttl).await?, asked))
        })
        .await?;
        *granted = Some(lease.id);
        tokio::select! {
            error = renew(core, lease, asked) => Err(error),
            () = core.cache.until_elections(|snapshot| snapshot.unfinished_import.is_some()) => {
                Err(Error::unavailable("an import has begun, so nobody leads until it is done"))
            }
            result = self.hold_key(lease.id) => result,
        }
    }

    /// On a backend that only we can open, whoever stood before we opened it is a dead process.
    fn leases_of_the_dead(&self) -> Vec<LeaseId> {
        let (snapshot, cache) = (self.core.cache.latest(), &self.core.cache);
        let candidates = match &self.ballot {
            _ if !self.core.backend.traits().exclusive => return Vec::new(),
            Ballot::BuiltIn(_) => Box::new(snapshot.scan(Collection::Leader)),
            Ballot::Users(name, _) => contenders(&snapshot, name),
        };
        candidates
            .filter(|(_, entry)| entry.revision <= cache.first_revision)
            .filter_map(|(_, entry)| entry.lease())
            .collect()
    }

    /// Our key and its value.
    fn entry(&self, lease: LeaseId) -> (Key, Record) {
        let (id, settings) = (Id::from(format!("{lease:x}")), &self.core.settings);
        let name = settings.name.clone();
        match &self.ballot {
            Ballot::Users(election, kind) => {
                (Key::Controller(election.clone(), id), Contender { name, kind: kind.clone() }.into_record())
            }
            Ballot::BuiltIn(duties) => {
                let able = duties.iter().filter(|duty| matches!(duty, Duty::BuiltIn { is_able: true, .. }));
                let (duties, compacts) = (Some(able.map(Duty::name).collect()), settings.compacts(&*self.core.backend));
                (Key::Leader(id), Candidate { name, compacts, duties }.into_record())
            }
        }
    }

    async fn hold_key(&self, lease: LeaseId) -> Result<Infallible> {
        let (core, (key, record)) = (&self.core, self.entry(lease));
        let ours = key.clone();
        let enter = move |tx: &mut Tx<'_>| {
            tx.write(ours.clone(), Some((record.clone(), Lifetime::Lease(lease))));
            Ok(())
        };
        let done = {
            let _alone = core.entering_election.lock().await;
            core.submit::<Collector, ()>(core.admit()?, enter).await?
        };
        core.after(&done).await?;
        let term = Term { key, revision: done.revision };
        self.term.send_replace(Some(term.clone()));

        let gives_way = |snapshot: &Snapshot| match &self.ballot {
            Ballot::BuiltIn(duties) => should_give_way(snapshot, &term.key, duties),
            Ballot::Users(..) => false,
        };
        core.cache.until_elections(|snapshot| term.must_last_in(snapshot).is_err() || gives_way(snapshot)).await;
        term.must_last_in(&core.cache.latest())?;
        Err(Error::unavailable("a process of an earlier release may be able to do a duty that nobody leads"))
    }
}

/// Renews the lease until that fails. Its time counts from when a renewal was sent, not from the reply.
async fn renew(core: &Core, lease: Lease, mut renewed: Instant) -> Error {
    loop {
        sleep_until(renewed + lease.ttl / 3).await;
        let sent = Instant::now();
        match timeout_at(renewed + lease.ttl, retry(lease.ttl, || core.backend.keep_alive(lease.id))).await {
            Ok(Ok(())) => renewed = sent,
            Ok(Err(fault)) if fault.is_transient() => return fault.into(),
            _ => return deposed(),
        }
    }
}
