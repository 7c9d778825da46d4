//! Decides commands, and keeps those that depend on a write in flight out of its batch.
//!
//! Every guard in a batch sees the state before the batch. So a command that reads or writes a key
//! that an earlier one is writing must wait, and be decided again once the mirror shows the result.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use tokio::sync::Notify;
use trimtab_schemas::stored::Key;

use super::batch::{self, Queued};
use super::command::Command;
use crate::core::Shared;
use crate::random_seed;
use crate::tx::Tx;

/// The commands that wait for one key.
#[derive(Default)]
struct Turn {
    /// A write of the key is queued, sent or not yet in the mirror.
    in_flight: bool,
    waiting: VecDeque<Command>,
}

/// Lives on the store's thread.
pub(crate) struct Pipeline {
    pub(super) shared: Arc<Shared>,
    turns: RefCell<HashMap<Key, Turn>>,
    queue: RefCell<VecDeque<Queued>>,
    queued: Notify,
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
            sending: Cell::new(0),
            random,
        })
    }

    /// Decides a command, then answers it, queues it or sets it aside.
    pub(super) fn advance(self: &Rc<Self>, command: Command) {
        // Unwinding drops the command, which fails its call. No table is borrowed while a rule runs.
        if !command.ticket.is_abandoned() && catch_unwind(AssertUnwindSafe(|| self.decide(command))).is_err() {
            tracing::error!("a rule panicked, and its call failed");
        }
    }

    fn decide(self: &Rc<Self>, mut command: Command) {
        let snapshot = self.shared.mirror.latest();
        let seed = self.random.borrow_mut().u64(..);
        let mut tx = Tx::new(self.shared.world(&snapshot), seed);
        let succeeded = command.job.decide(&mut tx);
        let decision = tx.finish();
        let writes = succeeded && !decision.writes.is_empty();
        if !writes && command.current {
            return command.finish(Ok(snapshot.revision));
        }

        let mut turns = self.turns.borrow_mut();
        let busy = decision.guards.iter().find(|(key, _)| turns.get(key).is_some_and(|turn| turn.in_flight));
        if let Some(turn) = busy.and_then(|(key, _)| turns.get_mut(key)) {
            return turn.waiting.push_back(command);
        }
        if !writes {
            return self.decide_after_barrier(command);
        }
        let queued = Queued::new(command, decision, &snapshot, &self.shared.mirror);
        for key in &queued.keys {
            turns.entry(key.clone()).or_default().in_flight = true;
        }
        self.queue.borrow_mut().push_back(queued);
        self.queued.notify_one();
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

    /// Ends the flight of `keys`. Commands that are to go `again` come before those that waited for them.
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
        let (abandoned, wanted): (VecDeque<Queued>, _) =
            self.queue.take().into_iter().partition(|queued| queued.command.ticket.is_abandoned());
        self.queue.replace(wanted);
        for turn in self.turns.borrow_mut().values_mut() {
            turn.waiting.retain(|command| !command.ticket.is_abandoned());
        }
        for queued in abandoned {
            self.release(&queued.keys, Vec::new());
        }
    }
}
