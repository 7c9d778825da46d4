//! One commit worker: takes whatever is queued, with no timer, and tells each command its outcome.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;
use trimtab_schemas::Error;
use trimtab_schemas::stored::Id;

use super::batch::Queued;
use super::command::Command;
use super::pipeline::{Landed, Pipeline};
use super::sender::{Form, Outcome, Sender};
use crate::backend::{Batch, Fault, LeaseId, Txn, retry};
use crate::backoff::Backoff;
use crate::metrics::Metrics;
use crate::panics;

/// Keys that expire share a lease for this part of their time, and so live up to that much longer.
const LEASE_SHARING_DIVISOR: u32 = 10;

struct Worker {
    pipeline: Rc<Pipeline>,
    sender: Sender,
    /// For each time to live, the newest lease and until when it may be handed out.
    leases: HashMap<Duration, (LeaseId, Instant)>,
}

/// What is left to do for a batch once its callers have their answers.
#[derive(Default)]
struct Aftermath {
    /// The newest revision that any part of it saw, and how that part was sent.
    revision: Option<(u64, Form)>,
    /// Commands that were not applied, and are to be decided again.
    again: Vec<Command>,
}

/// Runs until the store has drained.
pub(crate) async fn run(pipeline: Rc<Pipeline>, id: Id) {
    let shared = pipeline.shared.clone();
    let mut worker = Worker { sender: Sender::new(shared.clone(), id), pipeline, leases: HashMap::new() };
    let work = async {
        loop {
            worker.until_sendable().await;
            worker.send_next().await;
        }
    };
    shared.drained.run_until_cancelled(work).await;
    worker.sender.retire().await;
}

impl Worker {
    /// Commands stay queued while there is no connection, so a caller who times out learns that nothing was sent.
    async fn until_sendable(&self) {
        let mut backoff = Backoff::default();
        loop {
            self.pipeline.until_queued().await;
            let Err(fault) = self.pipeline.shared.backend.ready().await else { return };
            self.pipeline.shared.health.note(&fault);
            backoff.pause().await;
            self.pipeline.drop_abandoned();
        }
    }

    async fn send_next(&mut self) {
        let mut batch = self.pipeline.take_batch();
        let keys: Vec<_> = batch.iter_mut().flat_map(|queued| std::mem::take(&mut queued.keys)).collect();
        let mut aftermath = Aftermath::default();
        batch.extract_if(.., |queued| !queued.begin_sending()).for_each(|queued| aftermath.again(queued));

        let (pipeline, commands) = (self.pipeline.clone(), batch.len());
        let sending = panics::catch_async(self.send(batch, &mut aftermath));
        if let Err(panic) = pipeline.while_sending(commands, sending).await {
            // The calls in its batch have been dropped, which tells their callers.
            pipeline.shared.health.note_panic("the commit worker", &panic);
        }
        match aftermath {
            Aftermath { revision: Some((revision, form)), again } => {
                pipeline.land(Landed { revision, keys, again }, form)
            }
            Aftermath { again, .. } => pipeline.release(&keys, again),
        }
    }

    async fn send(&mut self, batch: Vec<Queued>, aftermath: &mut Aftermath) {
        let mut parts = vec![(batch, Form::Sequenced)];
        while let Some((mut part, form)) = parts.pop() {
            if part.is_empty() {
                continue;
            }
            let outcome = match self.attach_leases(&mut part).await {
                Ok(()) => {
                    let inner = part.iter_mut().map(|queued| std::mem::take(&mut queued.txn)).collect();
                    let mut batch = Batch { outer: Txn::default(), inner };
                    let started = Instant::now();
                    let outcome = match form {
                        Form::Sequenced => self.sender.send(&mut batch).await,
                        Form::DeletesOnly => self.sender.send_deletes(&batch).await,
                    };
                    measure(&self.pipeline.shared.metrics, &part, &outcome, started.elapsed());
                    part.iter_mut().zip(batch.inner).for_each(|(queued, txn)| queued.txn = txn);
                    outcome
                }
                Err(fault) => Outcome::Failed(fault),
            };
            if matches!(outcome, Outcome::Failed(Fault::NoSpace) | Outcome::Unknown(Fault::NoSpace)) {
                self.pipeline.shared.health.note_full();
            }
            if matches!(outcome, Outcome::Failed(Fault::LeaseGone)) {
                self.leases.clear();
            }
            match outcome {
                Outcome::Landed(revision, applied) => {
                    aftermath.revision = Some((revision, form));
                    if applied.contains(&true) {
                        self.pipeline.shared.cache.acknowledged.fetch_max(revision, Ordering::AcqRel);
                    }
                    for (mut queued, applied) in part.into_iter().zip(applied) {
                        queued.commands.iter_mut().for_each(|command| command.losses += u32::from(!applied));
                        if applied { queued.finish(&Ok(revision)) } else { aftermath.again(queued) }
                    }
                }
                Outcome::Unknown(fault @ Fault::NoSpace) => fail(part, &Error::from(fault).with_unknown_outcome(true)),
                Outcome::Unknown(fault) => {
                    fail(part, &Error::unavailable(fault.to_string()).with_unknown_outcome(true))
                }
                Outcome::Failed(Fault::NoSpace) => {
                    let (deletes, puts) = part.into_iter().partition(Queued::only_deletes);
                    fail(puts, &Fault::NoSpace.into());
                    parts.push((deletes, Form::DeletesOnly));
                }
                // One command's fault fails them all, so halve the batch until it stands alone.
                Outcome::Failed(Fault::LeaseGone | Fault::TooLarge(_)) if part.len() > 1 => {
                    parts.push((part.split_off(part.len() / 2), form));
                    parts.push((part, form));
                }
                Outcome::Failed(Fault::LeaseGone | Fault::TooLarge(_)) if part[0].commands.len() > 1 => {
                    part[0].commands.iter_mut().for_each(|command| command.must_go_alone = true);
                    part.into_iter().for_each(|queued| aftermath.again(queued));
                }
                Outcome::Failed(fault)
                    if fault.is_transient() || (fault == Fault::LeaseGone && !part[0].expiring.is_empty()) =>
                {
                    self.pipeline.shared.health.note_gap();
                    part.into_iter().for_each(|queued| aftermath.again(queued));
                    Backoff::default().pause().await;
                }
                Outcome::Failed(fault) => fail(part, &fault.into()),
            }
        }
    }

    async fn attach_leases(&mut self, batch: &mut [Queued]) -> Result<(), Fault> {
        for queued in batch {
            for &(position, ttl) in &queued.expiring {
                queued.txn.writes[position].lease = Some(self.shared_lease(ttl).await?);
            }
        }
        Ok(())
    }

    async fn shared_lease(&mut self, ttl: Duration) -> Result<LeaseId, Fault> {
        let now = Instant::now();
        if let Some((lease, _)) = self.leases.get(&ttl).filter(|(_, until)| now < *until) {
            return Ok(*lease);
        }
        let (shared, sharing) = (&self.pipeline.shared, ttl / LEASE_SHARING_DIVISOR);
        let lease = retry(shared.settings.timing.call_timeout, || shared.backend.grant(ttl + sharing)).await?;
        self.leases.insert(ttl, (lease.id, now + sharing));
        Ok(lease.id)
    }
}

impl Aftermath {
    fn again(&mut self, queued: Queued) {
        self.again.extend(queued.into_returned());
    }
}

fn measure(metrics: &Metrics, batch: &[Queued], outcome: &Outcome, took: Duration) {
    let sizes = batch.iter().map(|queued| queued.commands.len() as u64);
    metrics.commit_duration.observe(took.as_secs_f64());
    metrics.batch_size.observe(sizes.clone().sum::<u64>() as f64);
    match outcome {
        Outcome::Landed(_, applied) => {
            metrics.conflicts.inc_by(sizes.zip(applied).map(|(size, applied)| if *applied { 0 } else { size }).sum());
        }
        Outcome::Failed(_) => metrics.failed_commits.inc(),
        Outcome::Unknown(_) => metrics.unknown_commits.inc(),
    }
}

fn fail(batch: Vec<Queued>, error: &Error) {
    batch.into_iter().for_each(|queued| queued.finish(&Err(error.clone())));
}
