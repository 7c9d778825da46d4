//! Decides commands, and keeps those that depend on a write in flight out of its batch.
//!
//! Every guard in a batch sees the state before the batch. So a command that reads or writes a key
//! that an earlier one is writing must wait, and be decided again once the mirror shows the result.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::Notify;
use trimtab_schemas::stored::Key;

use super::batch::{self, Queued};
use super::command::Command;
use super::fusion::{Fusion, must_go_alone, shared_keys};
use crate::core::Shared;
use crate::random_seed;
use crate::snapshot::Snapshot;
use crate::tx::{Attempt, Decision, Tx};

/// How many guards a fused write may have. Few enough that its batch has room for others.
const FUSED_GUARDS_MAX: usize = 64;
/// How many waiting commands may fail to join a fused write before it goes without the rest.
const FUSION_MISFITS_MAX: usize = 16;

/// The commands that wait for one key.
#[derive(Default)]
struct Turn {
    /// A write of the key is queued, sent or not yet in the mirror.
    in_flight: bool,
    waiting: VecDeque<Command>,
}

/// A batch that has been answered, whose keys are in flight until the mirror shows it.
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
    /// How many commands the lanes have on the wire.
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

    /// Takes a new command. Its caller may have seen an update of the mirror before the task that waits for it has.
    pub(super) fn accept(self: &Rc<Self>, command: Command) {
        self.release_landed(0);
        self.advance(command);
    }

    /// Decides a command, then answers it, queues it or sets it aside.
    fn advance(self: &Rc<Self>, mut command: Command) {
        let snapshot = self.shared.mirror.latest();
        let Some(decision) = self.decide(&mut command, &snapshot) else { return };
        let writes = !decision.writes.is_empty();
        if !writes && command.current {
            return command.finish(Ok(snapshot.revision));
        }
        if let Some(busy) = self.first_busy(&decision) {
            return self.turns.borrow_mut().entry(busy.clone()).or_default().waiting.push_back(command);
        }
        if !writes {
            return self.decide_after_barrier(command);
        }
        let (commands, decision) = self.fuse(command, decision, &snapshot);
        let queued = Queued::new(commands, decision, &snapshot, &self.shared.mirror);
        let mut turns = self.turns.borrow_mut();
        for key in &queued.keys {
            turns.entry(key.clone()).or_default().in_flight = true;
        }
        self.queue.borrow_mut().push_back(queued);
        self.queued.notify_one();
    }

    /// Runs a command's rule; a failure writes nothing. With no decision, the command is to be dropped.
    fn decide(&self, command: &mut Command, snapshot: &Snapshot) -> Option<Decision> {
        if command.ticket.is_abandoned() {
            return None;
        }
        let in_flight = |key: &Key| self.is_in_flight(key);
        let seed = self.random.borrow_mut().u64(..);
        // No table is borrowed for writing while a rule runs.
        let run = || {
            let mut tx = Tx::new(self.shared.world(snapshot), seed);
            tx.attempt = Attempt { in_flight: &in_flight, losses: command.losses, current: command.current };
            let succeeded = command.job.decide(&mut tx);
            let mut decision = tx.finish();
            decision.writes.retain(|_| succeeded);
            decision
        };
        catch_unwind(AssertUnwindSafe(run))
            .inspect_err(|_| tracing::error!("a rule panicked, and its call failed"))
            .ok()
    }

    fn is_in_flight(&self, key: &Key) -> bool {
        self.turns.borrow().get(key).is_some_and(|turn| turn.in_flight)
    }

    fn first_busy<'d>(&self, decision: &'d Decision) -> Option<&'d Key> {
        decision.guards.iter().map(|(key, _)| key).find(|key| self.is_in_flight(key))
    }

    /// Takes along commands that wait for a key that `first` is about to write.
    fn fuse(&self, first: Command, decision: Decision, snapshot: &Snapshot) -> (Vec<Command>, Decision) {
        let has_waiters = |key: &&Key| self.turns.borrow().get(*key).is_some_and(|turn| !turn.waiting.is_empty());
        let hot = shared_keys(&decision).find(has_waiters).cloned();
        let Some(hot) = hot.filter(|_| !first.alone && !must_go_alone(snapshot, &decision)) else {
            return (vec![first], decision);
        };
        let guards_max = FUSED_GUARDS_MAX.min(self.shared.backend.traits().batch_ops_max / 2);
        let (mut fusion, mut misfits) = (Fusion::new(snapshot, first, decision), Vec::new());
        while misfits.len() < FUSION_MISFITS_MAX && fusion.commands.len() < guards_max {
            let Some(mut next) = self.turns.borrow_mut().get_mut(&hot).and_then(|turn| turn.waiting.pop_front()) else {
                break;
            };
            let Some(decision) = self.decide(&mut next, &fusion.ahead) else { continue };
            if fusion.decision.guards.len() + decision.guards.len() > guards_max {
                misfits.push(next);
                break;
            }
            // An answer that writes nothing must rest on committed state.
            let joins = !next.alone && !decision.writes.is_empty() && self.first_busy(&decision).is_none();
            if joins && fusion.admits(&decision) { fusion.add(next, decision) } else { misfits.push(next) }
        }
        let mut turns = self.turns.borrow_mut();
        let waiting = &mut turns.entry(hot).or_default().waiting;
        misfits.into_iter().rev().for_each(|command| waiting.push_front(command));
        (fusion.commands, fusion.decision)
    }

    /// A refusal or a no-op has no guard to prove that the snapshot was current.
    fn decide_after_barrier(self: &Rc<Self>, mut command: Command) {
        let pipeline = self.clone();
        actix::spawn(async move {
            match pipeline.shared.barrier.wait().await {
                Ok(_) => {
                    command.current = true;
                    pipeline.advance(command);
                }
                Err(error) => command.finish(Err(error)),
            }
        });
    }

    /// Keeps a batch's keys in flight until the mirror has reached it. `is_ours` says that the watch will report it unasked.
    pub(super) fn land(self: &Rc<Self>, batch: Landed, is_ours: bool) {
        let (pipeline, revision) = (self.clone(), batch.revision);
        self.landed.borrow_mut().push_back(batch);
        actix::spawn(async move {
            let (shared, mirror) = (&pipeline.shared, &pipeline.shared.mirror);
            let shown = async { Ok(if is_ours { mirror.see(revision).await } else { mirror.reach(revision).await }) };
            // Releasing early is safe, since guards decide; it only wastes a trip.
            drop(shared.within_deadline(shown).await);
            pipeline.release_landed(revision);
        });
    }

    /// Releases the batches that the mirror shows, and those that landed at `overdue` in any case.
    fn release_landed(self: &Rc<Self>, overdue: u64) {
        let shown = self.shared.mirror.revision();
        let take_due = || {
            let mut landed = self.landed.borrow_mut();
            let due = landed.iter().position(|batch| batch.revision <= shown || batch.revision == overdue)?;
            landed.remove(due)
        };
        while let Some(Landed { revision, keys, mut again }) = take_due() {
            again.iter_mut().for_each(|command| command.current |= revision <= shown);
            self.release(&keys, again);
        }
    }

    /// Ends the flight of `keys`. Commands that are to go `again` are decided before those that waited for them.
    pub(super) fn release(self: &Rc<Self>, keys: &[Key], again: Vec<Command>) {
        self.shared.mirror.echoes.forget(keys);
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

    /// Waits until a batch is worth a lane: a few commands would queue in the backend behind a large
    /// batch anyway, and keep the lane from the next large one.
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

    /// Takes as many queued commands as one batch holds.
    pub(super) fn take_batch(&self) -> Vec<Queued> {
        let mut queue = self.queue.borrow_mut();
        let count = batch::how_many_fit(queue.iter(), self.shared.backend.traits().batch_ops_max);
        if count < queue.len() {
            self.queued.notify_one();
        }
        queue.drain(..count).collect()
    }

    /// Frees the places of callers who gave up while nothing could be sent.
    pub(super) fn drop_abandoned(self: &Rc<Self>) {
        let (abandoned, wanted): (VecDeque<Queued>, _) = self
            .queue
            .take()
            .into_iter()
            .partition(|queued| queued.commands.iter().any(|command| command.ticket.is_abandoned()));
        self.queue.replace(wanted);
        for turn in self.turns.borrow_mut().values_mut() {
            turn.waiting.retain(|command| !command.ticket.is_abandoned());
        }
        for queued in abandoned {
            self.release(&queued.keys, queued.commands);
        }
    }
}
