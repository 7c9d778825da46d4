//! Decides commands, and keeps those that depend on a write in flight out of its batch.
//!
//! Every guard in a batch sees the state before the batch. So a command that reads or writes a key
//! that an earlier one is writing must wait, and be decided again once the cache shows the result.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::Notify;
use trimtab_schemas::Error;
use trimtab_schemas::event::may_coalesce;
use trimtab_schemas::stored::Key;

use super::batch::{self, Queued};
use super::coalesce::{Coalesced, must_go_alone, shared_keys};
use super::command::Command;
use super::sender::Form;
use super::stage::{Freshness, Stage};
use crate::core::Shared;
use crate::snapshot::Snapshot;
use crate::tx::{Attempt, Decision, Tx};
use crate::{panics, random_seed};

/// How many guards a coalesced write may have. Few enough that its batch has room for others.
const COALESCED_GUARDS_MAX: usize = 64;
/// How many waiting commands may fail to join a coalesced write before it goes without the rest.
const COALESCING_MISFITS_MAX: usize = 16;
/// A longer queue makes a batch that is worth its trip as it is.
const REGROUPED_QUEUE_MAX: usize = 8;

/// The commands that wait for one key.
#[derive(Default)]
struct Turn {
    /// A write of the key is queued, sent or not yet in the cache.
    in_flight: bool,
    waiting: VecDeque<Command>,
}

/// A batch that has been answered, whose keys are in flight until the cache shows it.
pub(super) struct Landed {
    pub(super) revision: u64,
    pub(super) keys: Vec<Key>,
    /// Its commands that were not applied, and are to be decided again.
    pub(super) again: Vec<Command>,
}

/// Lives on the store's thread.
pub(crate) struct Pipeline {
    pub(super) shared: Arc<Shared>,
    turns: RefCell<HashMap<Key, Turn>>,
    queue: RefCell<VecDeque<Queued>>,
    queued: Notify,
    landed: RefCell<VecDeque<Landed>>,
    /// How many commands the workers have on the wire.
    sending: Cell<usize>,
    random: RefCell<fastrand::Rng>,
}

impl Pipeline {
    pub(crate) fn new(shared: Arc<Shared>) -> Rc<Self> {
        let random = RefCell::new(fastrand::Rng::with_seed(random_seed()));
        Rc::new(Self {
            shared,
            turns: RefCell::default(),
            queue: RefCell::default(),
            queued: Notify::new(),
            landed: RefCell::default(),
            sending: Cell::new(0),
            random,
        })
    }

    /// Takes a new command. Its caller may have seen an update of the cache before the task that waits for it has.
    pub(crate) fn accept(self: &Rc<Self>, command: Command) {
        self.release_landed(0);
        self.advance(command);
    }

    /// Decides a command, and moves it to the stage that follows from that.
    fn advance(self: &Rc<Self>, command: Command) {
        let snapshot = self.shared.cache.latest();
        let Some((mut command, decision)) = self.decide(command, &snapshot) else { return };
        let writes = !decision.writes.is_empty();
        if !writes && !command.is_deferred && command.freshness == Freshness::Current {
            command.finish(Ok(snapshot.revision));
        } else if let Some(busy) = self.first_busy(&decision) {
            command.enter(Stage::Waiting);
            self.turns.borrow_mut().entry(busy.clone()).or_default().waiting.push_back(command);
        } else if !writes {
            self.confirm(command);
        } else if let Err(panic) = panics::catch(|| self.enqueue(command, decision, &snapshot)) {
            // Its commands have been dropped, which tells their callers.
            self.shared.health.note_panic("the encoder", &panic);
        }
    }

    fn enqueue(&self, command: Command, decision: Decision, snapshot: &Snapshot) {
        let (mut commands, decision) = self.coalesce(command, decision, snapshot);
        commands.iter_mut().for_each(|command| command.enter(Stage::Queued));
        let queued = Queued::new(commands, decision, snapshot, &self.shared.cache);
        let mut turns = self.turns.borrow_mut();
        for key in &queued.keys {
            turns.entry(key.clone()).or_default().in_flight = true;
        }
        self.queue.borrow_mut().push_back(queued);
        self.queued.notify_one();
    }

    /// Runs a command's rule; a failure writes nothing. Gives none if the caller has given up, or the rule panicked.
    fn decide(&self, mut command: Command, snapshot: &Snapshot) -> Option<(Command, Decision)> {
        if command.ticket.is_abandoned() {
            return None;
        }
        command.enter(Stage::Deciding);
        let in_flight = |key: &Key| self.is_in_flight(key);
        let seed = self.random.borrow_mut().u64(..);
        // No table is borrowed for writing while a rule runs.
        let run = || {
            let (mut tx, current) =
                (Tx::new(self.shared.world(snapshot), seed), command.freshness == Freshness::Current);
            tx.attempt = Attempt { in_flight: &in_flight, losses: command.losses, current };
            let succeeded = command.job.decide(&mut tx);
            command.is_deferred = tx.is_deferred;
            let mut decision = tx.finish();
            decision.writes.retain(|_| succeeded);
            decision
        };
        match panics::catch(run) {
            Ok(decision) => return Some((command, decision)),
            Err(panic) => {
                command.finish(Err(Error::new(panic.code(), format!("the call wrote nothing, and ended in {panic}"))))
            }
        }
        None
    }

    fn is_in_flight(&self, key: &Key) -> bool {
        self.turns.borrow().get(key).is_some_and(|turn| turn.in_flight)
    }

    fn has_waiters(&self, key: &Key) -> bool {
        self.turns.borrow().get(key).is_some_and(|turn| !turn.waiting.is_empty())
    }

    fn first_busy<'d>(&self, decision: &'d Decision) -> Option<&'d Key> {
        decision.guards.iter().map(|(key, _)| key).find(|key| self.is_in_flight(key))
    }

    /// Takes along commands that wait for a key that `first` is about to write.
    fn coalesce(&self, first: Command, decision: Decision, snapshot: &Snapshot) -> (Vec<Command>, Decision) {
        let hot = shared_keys(&decision).find(|key| self.has_waiters(key)).cloned();
        let Some(hot) = hot.filter(|_| !first.must_go_alone && !must_go_alone(snapshot, &decision)) else {
            return (vec![first], decision);
        };
        let guards_max = COALESCED_GUARDS_MAX.min(self.shared.backend.traits().batch_ops_max / 2);
        let (mut group, mut misfits) = (Coalesced::new(snapshot, first, decision), Vec::new());
        while misfits.len() < COALESCING_MISFITS_MAX && group.commands.len() < guards_max {
            let Some(next) = self.turns.borrow_mut().get_mut(&hot).and_then(|turn| turn.waiting.pop_front()) else {
                break;
            };
            let Some((next, decision)) = self.decide(next, &group.ahead) else { continue };
            if group.decision.guards.len() + decision.guards.len() > guards_max {
                misfits.push(next);
                break;
            }
            // An answer that writes nothing must rest on committed state.
            let joins = !next.must_go_alone && !decision.writes.is_empty() && self.first_busy(&decision).is_none();
            if joins && group.admits(&decision) { group.add(next, decision) } else { misfits.push(next) }
        }
        let mut turns = self.turns.borrow_mut();
        let waiting = &mut turns.entry(hot).or_default().waiting;
        for mut command in misfits.into_iter().rev() {
            command.enter(Stage::Waiting);
            waiting.push_front(command);
        }
        (group.commands, group.decision)
    }

    /// A refusal or a no-op has no guard to prove that the snapshot was current.
    fn confirm(self: &Rc<Self>, mut command: Command) {
        command.enter(Stage::Confirming);
        let pipeline = self.clone();
        actix::spawn(async move {
            match pipeline.shared.read_index.wait().await {
                Ok(_) => {
                    command.freshness = Freshness::Current;
                    pipeline.advance(command);
                }
                Err(error) => command.finish(Err(error)),
            }
        });
    }

    /// Keeps a batch's keys in flight until the cache has reached it.
    pub(super) fn land(self: &Rc<Self>, batch: Landed, form: Form) {
        let (pipeline, revision) = (self.clone(), batch.revision);
        self.landed.borrow_mut().push_back(batch);
        actix::spawn(async move {
            let (shared, cache) = (&pipeline.shared, &pipeline.shared.cache);
            let shown = async {
                Ok(match form {
                    Form::Sequenced => cache.see(revision).await,
                    // It may have written nothing, and then the watch does not report its revision unasked.
                    Form::DeletesOnly => cache.reach(revision).await,
                })
            };
            // Releasing early is safe, since guards decide; it only wastes a trip.
            drop(shared.within_deadline(shown).await);
            pipeline.release_landed(revision);
        });
    }

    /// Releases the batches that the cache shows, and those that landed at `overdue` in any case.
    fn release_landed(self: &Rc<Self>, overdue: u64) {
        let shown = self.shared.cache.revision();
        let take_due = || {
            let mut landed = self.landed.borrow_mut();
            let due = landed.iter().position(|batch| batch.revision <= shown || batch.revision == overdue)?;
            landed.remove(due)
        };
        while let Some(Landed { revision, keys, mut again }) = take_due() {
            if revision <= shown {
                again.iter_mut().for_each(|command| command.freshness = Freshness::Current);
            }
            self.release(&keys, again);
        }
    }

    /// Ends the flight of `keys`. Commands that are to go `again` are decided before those that waited for them.
    pub(super) fn release(self: &Rc<Self>, keys: &[Key], again: Vec<Command>) {
        self.shared.cache.echoes.forget(keys);
        for key in keys {
            if let Some(turn) = self.turns.borrow_mut().get_mut(key) {
                turn.in_flight = false;
            }
        }
        again.into_iter().for_each(|command| self.advance(command));
        for key in keys {
            while let Some(command) = self.next_in_turn(key) {
                self.advance(command);
            }
        }
    }

    /// Once one command takes the key, the rest stay where they are: a hot key costs no repeated deciding.
    fn next_in_turn(&self, key: &Key) -> Option<Command> {
        let mut turns = self.turns.borrow_mut();
        let next = turns.get_mut(key).filter(|turn| !turn.in_flight)?.waiting.pop_front();
        if next.is_none() {
            turns.remove(key);
        }
        next
    }

    /// Waits until a batch is worth a worker: a few commands would queue in the backend behind a large
    /// batch anyway, and keep the worker from the next large one.
    pub(super) async fn until_queued(&self) {
        while self.queue.borrow().len() * 2 < self.sending.get().max(1) {
            self.queued.notified().await;
        }
    }

    /// Counts `commands` as being sent while `sending` runs.
    pub(super) async fn while_sending<T>(&self, commands: usize, sending: impl Future<Output = T>) -> T {
        self.sending.update(|count| count + commands);
        let result = sending.await;
        self.sending.update(|count| count - commands);
        self.queued.notify_one();
        result
    }

    /// The first command of a burst is queued before the others come to wait for it. Decided again, it takes them along.
    fn regroup(self: &Rc<Self>) {
        if self.queue.borrow().len() <= REGROUPED_QUEUE_MAX {
            self.take_back(|queued| {
                matches!(&queued.commands[..], [only] if !only.must_go_alone)
                    && queued.keys.iter().any(|key| may_coalesce(key) && self.has_waiters(key))
            });
        }
    }

    /// Takes as many queued commands as one batch holds.
    pub(super) fn take_batch(self: &Rc<Self>) -> Vec<Queued> {
        self.regroup();
        let mut queue = self.queue.borrow_mut();
        let count = batch::how_many_fit(queue.iter(), self.shared.backend.traits().batch_ops_max);
        if count < queue.len() {
            self.queued.notify_one();
        }
        queue.drain(..count).collect()
    }

    /// Frees the permits of callers who gave up while nothing could be sent.
    pub(super) fn drop_abandoned(self: &Rc<Self>) {
        for turn in self.turns.borrow_mut().values_mut() {
            turn.waiting.retain(|command| !command.ticket.is_abandoned());
        }
        self.take_back(|queued| queued.commands.iter().any(|command| command.ticket.is_abandoned()));
    }

    /// Takes writes out of the queue, and decides their commands again.
    fn take_back(self: &Rc<Self>, is_picked: impl Fn(&Queued) -> bool) {
        let (picked, rest): (VecDeque<Queued>, _) = self.queue.take().into_iter().partition(is_picked);
        self.queue.replace(rest);
        for mut queued in picked {
            self.release(&std::mem::take(&mut queued.keys), queued.into_returned());
        }
    }
}
