//! Decides when to reconcile which of a family's records: on its triggers, at their deadlines, and all on a timer.

use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};
use trimtab_schemas::stored::Key;
use trimtab_schemas::{Result, Timestamp, WatchOptions};

use super::CLOCK_CHECK_INTERVAL;
use super::election::Term;
use crate::core::{Core, shut_down};
use crate::reconcile::{Family, Next, pass};

const QUICK_RETRIES: u32 = 5;
const QUICK_RETRY_PAUSE: Duration = Duration::from_millis(20);
const RETRY_PAUSE: Duration = Duration::from_millis(500);

fn pause_after(failures: u32) -> Duration {
    if failures <= QUICK_RETRIES { QUICK_RETRY_PAUSE } else { RETRY_PAUSE }
}

pub(super) async fn run<F: Family>(core: &Core, term: &Term) -> Infallible {
    let mut failures = 0;
    loop {
        // Whatever kept us from writing may have kept callers from it too.
        core.health.note_gap();
        let Err(error) = reconcile::<F>(core, term, &mut failures).await;
        failures += 1;
        if failures == 1 {
            tracing::warn!(%error, "reconciling was interrupted, and starts again with a full pass");
        }
        tokio::time::sleep(pause_after(failures)).await;
    }
}

/// At most one time for each key.
struct Timers<T> {
    by_key: HashMap<Key, T>,
    by_time: BTreeSet<(T, Key)>,
}

impl<T: Copy + Ord> Timers<T> {
    fn new() -> Self {
        Self { by_key: HashMap::new(), by_time: BTreeSet::new() }
    }

    fn set(&mut self, key: &Key, at: Option<T>) {
        if let Some(old) = self.by_key.remove(key) {
            self.by_time.remove(&(old, key.clone()));
        }
        self.by_key.extend(at.map(|at| (key.clone(), at)));
        self.by_time.extend(at.map(|at| (at, key.clone())));
    }

    fn first(&self) -> Option<T> {
        self.by_time.first().map(|(at, _)| *at)
    }

    /// They stay until they are set again.
    fn due(&self, now: T) -> impl Iterator<Item = Key> {
        self.by_time.iter().take_while(move |(at, _)| *at <= now).map(|(_, key)| key.clone())
    }
}

struct Agenda {
    deadlines: Timers<Timestamp>,
    retries: Timers<Instant>,
    /// How often in a row each key has had to be retried.
    tries: HashMap<Key, u32>,
}

impl Agenda {
    fn note(&mut self, key: Key, next: Next) {
        let tries = (next == Next::Retry).then(|| self.tries.get(&key).map_or(1, |tries| tries.saturating_add(1)));
        self.deadlines.set(&key, if let Next::At(due) = next { Some(due) } else { None });
        self.retries.set(&key, tries.map(|tries| Instant::now() + pause_after(tries)));
        match tries {
            Some(tries) => self.tries.insert(key, tries),
            None => self.tries.remove(&key),
        };
    }

    fn next_wake(&self, now: Timestamp, full_pass: Instant) -> Instant {
        let deadline = self.deadlines.first().map(|due| Instant::now() + due.since(now).min(CLOCK_CHECK_INTERVAL));
        deadline.into_iter().chain(self.retries.first()).fold(full_pass, Instant::min)
    }
}

async fn reconcile<F: Family>(core: &Core, term: &Term, failures: &mut u32) -> Result<Infallible> {
    // Subscribing first means that whatever the first pass misses arrives as an event.
    let mut events = core.watch(WatchOptions::new().kinds(F::TRIGGERS.iter().copied())).await?;
    let mut agenda = Agenda { deadlines: Timers::new(), retries: Timers::new(), tries: HashMap::new() };
    let (mut full_pass, mut keys) = (Instant::now(), Vec::new());
    let clock = &core.settings.clock;
    loop {
        let full = full_pass <= Instant::now();
        keys.extend(agenda.deadlines.due(clock.now()).chain(agenda.retries.due(Instant::now())));
        keys.sort_unstable();
        keys.dedup();
        if full || !keys.is_empty() {
            let keys = (!full).then(|| std::mem::take(&mut keys));
            let outcome = pass::<F>(core, &Core::admit_own(), keys, Some(term)).await?;
            outcome.next.into_iter().for_each(|(key, next)| agenda.note(key, next));
            *failures = 0;
        }
        if full {
            full_pass = Instant::now() + core.settings.timing.pass_interval;
            keys.clear();
        }
        let mut next = tokio::select! {
            biased;
            event = events.next() => Some(event),
            () = sleep_until(agenda.next_wake(clock.now(), full_pass)) => None,
        };
        while let Some(event) = next {
            F::affected(&core.mirror.latest(), &event.ok_or_else(shut_down)??.change, &mut keys);
            next = events.next().now_or_never();
        }
    }
}
