//! The actor of one controller. It lives on the store's thread, and owns the controller's queue, timers and term.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, SpawnHandle, StreamHandler, WrapFuture};
use tokio::sync::oneshot;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use trimtab_schemas::{Error, Result};

use super::queue::{Queue, RETRY, Urgency, pause_after};
use super::registry::Board;
use super::signals::Signal;
use super::{Controller, Outcome, Spec, Work};
use crate::backoff::Backoff;
use crate::commit::command::Command;
use crate::commit::pipeline::Pipeline;
use crate::core::Core;
use crate::election::Duty;
use crate::panics;

const PAUSE_AFTER_PANIC: Duration = Duration::from_millis(500);

type Reply<C> = oneshot::Sender<Result<<C as Controller>::Report>>;

/// Asks for a pass over everything. All who ask while one runs share the next, so a queue costs two passes at most.
pub(super) struct Request<C: Controller> {
    pub(super) is_dry_run: bool,
    pub(super) reply: Reply<C>,
}

/// What a pass is to do, and who waits for its report.
type Order<C> = (Work<<C as Controller>::Key>, Vec<Reply<C>>);

/// A pass that is under way.
struct Pass<C: Controller> {
    work: Work<C::Key>,
    callers: Vec<Reply<C>>,
    handle: SpawnHandle,
}

/// What lasts for one term.
struct Leading<K> {
    /// Fenced by the term.
    core: Core,
    queue: Queue<K>,
    /// None until the actor has subscribed, and while a resync runs.
    next_resync: Option<Instant>,
    /// Set while resyncs fail.
    resync_failure: Option<(Backoff, Error)>,
}

pub(super) struct ControllerActor<C: Controller> {
    controller: Arc<C>,
    spec: Spec,
    core: Core,
    pipeline: Rc<Pipeline>,
    board: Arc<Board>,
    leading: Option<Leading<C::Key>>,
    /// Callers who wait for the next pass, and for the next dry run.
    callers: [Vec<Reply<C>>; 2],
    passes: BTreeMap<u64, Pass<C>>,
    passes_started: u64,
    alarm: Option<(Instant, SpawnHandle)>,
}

impl<C: Controller> Actor for ControllerActor<C> {
    type Context = Context<Self>;
}

impl Message for Command {
    type Result = ();
}

/// Commands are decided in the order that they arrive. The mailbox is bounded by admission, not by actix.
impl<C: Controller> Handler<Command> for ControllerActor<C> {
    type Result = ();

    fn handle(&mut self, command: Command, _: &mut Context<Self>) {
        self.pipeline.accept(command);
    }
}

impl<C: Controller> Message for Request<C> {
    type Result = ();
}

impl<C: Controller> Handler<Request<C>> for ControllerActor<C> {
    type Result = ();

    fn handle(&mut self, request: Request<C>, context: &mut Context<Self>) {
        self.callers[usize::from(request.is_dry_run)].push(request.reply);
        self.proceed(context);
    }
}

impl<C: Controller> StreamHandler<Signal<C::Key>> for ControllerActor<C> {
    fn handle(&mut self, signal: Signal<C::Key>, context: &mut Context<Self>) {
        let now = Instant::now();
        match (signal, &mut self.leading) {
            (Signal::Elected(term), leading) => {
                self.spec.speaks_for_duty.then(|| tracing::info!("leading {}", self.spec.duty.name()));
                self.board.term.lock().clone_from(&term);
                let core = term.map_or_else(|| self.core.clone(), |term| self.core.fenced_by(term));
                *leading = Some(Leading { core, queue: Queue::new(), next_resync: None, resync_failure: None });
                self.controller.elected();
                // Callers who went through the last leader may have been cut off since it failed.
                if matches!(self.spec.duty, Duty::BuiltIn { .. })
                    && let Err(panic) = panics::catch(|| self.core.health.note_gap())
                {
                    self.recover(&panic);
                }
            }
            (Signal::Subscribed, Some(leading)) => {
                self.controller.missed_changes();
                leading.next_resync = Some(now);
            }
            (Signal::Changed(triggers), Some(leading)) => {
                triggers.0.into_iter().for_each(|(key, next)| leading.queue.add(key, next, now));
            }
            (Signal::Panicked(panic), _) => self.recover(&panic),
            _ => self.step_down(context),
        }
        self.proceed(context);
    }

    /// It takes commands for as long as the store is open.
    fn finished(&mut self, _: &mut Context<Self>) {}
}

impl<C: Controller> ControllerActor<C> {
    pub(super) fn new(controller: Arc<C>, spec: Spec, core: Core, pipeline: Rc<Pipeline>, board: Arc<Board>) -> Self {
        let (leading, callers, passes, passes_started, alarm) = Default::default();
        Self { controller, spec, core, pipeline, board, leading, callers, passes, passes_started, alarm }
    }

    fn step_down(&mut self, context: &mut Context<Self>) {
        if self.spec.speaks_for_duty && self.leading.is_some() {
            tracing::info!("no longer leading {}", self.spec.duty.name());
        }
        (self.leading, *self.board.term.lock()) = (None, None);
        for (_, pass) in self.passes.extract_if(.., |_, pass| pass.callers.is_empty()) {
            context.cancel_future(pass.handle);
        }
    }

    /// A resync makes up for whatever a panic has cut short.
    fn recover(&mut self, panic: &Error) {
        self.core.health.note_panic(&format!("the controller {}", self.spec.name), panic);
        if let Some(leading) = &mut self.leading {
            self.controller.missed_changes();
            leading.resync_by(Instant::now() + PAUSE_AFTER_PANIC);
        }
    }

    /// Starts whatever is due, and sets the alarm for what is not.
    fn proceed(&mut self, context: &mut Context<Self>) {
        let (now, is_leading) = (Instant::now(), self.leading.is_some());
        // The clock may be a user's.
        let clock = is_leading.then(|| panics::catch(|| self.core.settings.clock.now())).transpose();
        let clock = clock.inspect_err(|panic| self.recover(panic));
        if let (Some(leading), Ok(Some(clock))) = (&mut self.leading, &clock) {
            leading.queue.advance(now, *clock);
        }
        while let Some((work, callers)) = self.next_work(now) {
            self.start(work, callers, context);
        }
        let wake = self.leading.as_ref().and_then(|leading| {
            let Ok(Some(clock)) = clock else { return Some(now + PAUSE_AFTER_PANIC) };
            // A resync that is overdue waits for a pass, whose end brings us here again.
            leading.queue.next_wake(now, clock).into_iter().chain(leading.next_resync.filter(|at| *at > now)).min()
        });
        if let Some(wake) = wake.filter(|wake| self.alarm.is_none_or(|(set, _)| *wake < set)) {
            let ring = |actor: &mut Self, context: &mut Context<Self>| {
                actor.alarm = None;
                actor.proceed(context);
            };
            let earlier = self.alarm.replace((wake, context.run_later(wake - now, ring)));
            earlier.map(|(_, handle)| context.cancel_future(handle));
        }
        self.post_status();
    }

    fn next_work(&mut self, now: Instant) -> Option<Order<C>> {
        let is_running = |work: &Work<C::Key>| self.passes.values().any(|pass| pass.work == *work);
        let writing = self.passes.len() - usize::from(is_running(&Work::DryRun));
        let is_free = self.spec.workers.is_some() || writing == 0;
        let resync = self.leading.as_mut().filter(|leading| leading.next_resync.is_some_and(|at| at <= now));
        if let Some(leading) = resync.filter(|_| is_free && !is_running(&Work::Resync)) {
            leading.next_resync = None;
            return Some((Work::Resync, Vec::new()));
        }
        for (work, callers) in [Work::Requested, Work::DryRun].into_iter().zip(&mut self.callers) {
            callers.retain(|caller| !caller.is_closed());
            if !callers.is_empty() && (is_free || work == Work::DryRun) && !is_running(&work) {
                return Some((work, std::mem::take(callers)));
            }
        }
        let queue = &mut self.leading.as_mut().filter(|_| is_free)?.queue;
        let work = match self.spec.workers {
            None => {
                let keys = std::iter::from_fn(|| queue.take(Urgency::Now).or_else(|| queue.take(Urgency::Recheck)));
                Some(Vec::from_iter(keys)).filter(|keys| !keys.is_empty()).map(Work::Keys)
            }
            Some(workers) if writing >= workers.in_all => None,
            Some(workers) => match queue.take(Urgency::Now) {
                None if writing < workers.for_rechecks => queue.take(Urgency::Recheck).map(Work::Recheck),
                key => key.map(|key| Work::Keys(vec![key])),
            },
        };
        Some((work?, Vec::new()))
    }

    fn start(&mut self, work: Work<C::Key>, callers: Vec<Reply<C>>, context: &mut Context<Self>) {
        let fenced = self.leading.as_ref().filter(|_| callers.is_empty());
        let core = fenced.map_or(&self.core, |leading| &leading.core).clone();
        let (controller, given, number) = (self.controller.clone(), work.clone(), self.passes_started);
        let running = async move { panics::catch_async(controller.run(&core, given)).await? };
        let task = AbortOnDropHandle::new(match &self.spec.runtime {
            Some(runtime) => runtime.spawn(running),
            None => self.core.spawn(running),
        });
        let handle = context.spawn(task.into_actor(self).map(move |ended, actor, context| {
            // This process still holds the election, so nobody else would do the work.
            if ended.is_err() && actor.spec.runtime.take().is_some() {
                tracing::warn!(controller = actor.spec.name, "its runtime has ended, so it runs on the store's thread");
            }
            actor.finish(number, ended.unwrap_or_else(|_| Err(Error::unavailable("its runtime has ended"))));
            actor.proceed(context);
        }));
        self.passes.insert(number, Pass { work, callers, handle });
        self.passes_started += 1;
    }

    fn finish(&mut self, number: u64, result: Result<Outcome<C>>) {
        let Some(Pass { work, callers, .. }) = self.passes.remove(&number) else { return };
        for caller in callers {
            // It may have given up.
            let _ = caller.send(result.as_ref().map(|outcome| outcome.report.clone()).map_err(Error::clone));
        }
        let (now, name) = (Instant::now(), self.spec.name.as_str());
        let Some(leading) = self.leading.as_mut().filter(|_| work != Work::DryRun) else { return };
        let count = |failures: usize| self.core.metrics.note_failures(name, failures as u64);
        if work == Work::Resync {
            let earlier = leading.resync_failure.take();
            let mut pause = self.spec.resync_interval;
            if let Err(error) = &result {
                earlier
                    .is_none()
                    .then(|| tracing::warn!(controller = name, %error, "a resync failed, and will be retried"));
                let mut backoff = earlier.map_or(RETRY, |(backoff, _)| backoff);
                pause = pause.min(pause_after(error, &mut backoff));
                leading.resync_failure = Some((backoff, error.clone()));
                count(1);
            }
            leading.resync_by(now + pause);
        }
        let (keys, outcome) = match (work.into_keys(), result) {
            (Some(keys), Ok(outcome)) => (keys, outcome),
            (Some(keys), Err(error)) => {
                let failures = keys.iter().map(|key| (key.clone(), error.clone())).collect();
                (keys, Outcome { failures, ..Outcome::default() })
            }
            // A pass over everything has looked at every key, unless it has left them to the workers.
            (None, Ok(outcome)) if self.spec.workers.is_none() => (leading.queue.troubled(), outcome),
            (None, outcome) => (Vec::new(), outcome.unwrap_or_default()),
        };
        count(outcome.failures.len());
        let news = leading.queue.finish(&keys, outcome.next, outcome.failures, now);
        if let Some(error) = news.first() {
            tracing::warn!(controller = name, keys = news.len(), %error, "reconciling failed, and will be retried");
        }
    }

    fn post_status(&self) {
        let (leading, mut status) = (self.leading.as_ref(), self.board.status.lock());
        status.is_leading = leading.is_some();
        status.queued = leading.map_or(0, |leading| leading.queue.due() as u64);
        status.failing = leading.map_or(0, |leading| leading.queue.failures().len() as u64);
        let error = leading.and_then(|leading| {
            leading.resync_failure.as_ref().map(|(_, error)| error).or_else(|| leading.queue.failures().next())
        });
        status.error = error.map(|error| error.detail().to_owned());
    }
}

impl<K> Leading<K> {
    fn resync_by(&mut self, at: Instant) {
        self.next_resync = Some(self.next_resync.map_or(at, |earlier| earlier.min(at)));
    }
}

impl<C: Controller> Drop for ControllerActor<C> {
    fn drop(&mut self) {
        *self.board.term.lock() = None;
    }
}
