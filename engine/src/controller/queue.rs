//! What a controller is to look at, and when. Repeated triggers are merged. Times are arguments, so it does no I/O.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;
use trimtab_schemas::{Error, ErrorCode, Timestamp};

use super::Next;
use crate::backoff::Backoff;

pub(super) const RETRY: Backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(30));
/// An outage is no fault of the key's, so work should go on as soon as it is over.
const OUTAGE_PAUSE_MAX: Duration = Duration::from_millis(500);
/// How much later than asked a [`Next::After`] may come, to share a pass with another.
const SLACK: Duration = Duration::from_millis(250);
/// The store's clock may jump, so a long wait for it is taken in steps.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The pause before what failed with `error` is tried again.
pub(super) fn pause_after(error: &Error, backoff: &mut Backoff) -> Duration {
    let is_outage = matches!(error.code(), ErrorCode::Unavailable | ErrorCode::Overloaded);
    if is_outage { backoff.step().min(OUTAGE_PAUSE_MAX) } else { backoff.step() }
}

/// At most one time for each key: the earliest that was asked for.
struct Timers<K, T> {
    by_key: BTreeMap<K, T>,
    by_time: BTreeMap<T, BTreeSet<K>>,
}

impl<K: Clone + Ord, T: Copy + Ord> Timers<K, T> {
    fn new() -> Self {
        Self { by_key: BTreeMap::new(), by_time: BTreeMap::new() }
    }

    fn set(&mut self, key: K, at: T) {
        if self.by_key.get(&key).is_none_or(|old| at < *old) {
            self.clear(&key);
            self.by_key.insert(key.clone(), at);
            self.by_time.entry(at).or_default().insert(key);
        }
    }

    fn clear(&mut self, key: &K) {
        if let Some(at) = self.by_key.remove(key)
            && let Some(keys) = self.by_time.get_mut(&at)
            && keys.remove(key)
            && keys.is_empty()
        {
            self.by_time.remove(&at);
        }
    }

    fn first(&self) -> Option<T> {
        self.by_time.keys().next().copied()
    }

    fn take_due(&mut self, now: T) -> Vec<K> {
        let due = Vec::from_iter(self.by_time.extract_if(..=now, |_, _| true).flat_map(|(_, keys)| keys));
        for key in &due {
            self.by_key.remove(key);
        }
        due
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Urgency {
    Recheck,
    Now,
}

pub(super) struct Queue<K> {
    /// The keys that are due. One that is running joins a line only when its pass ends.
    due: BTreeMap<K, Urgency>,
    /// In order of arrival, for each urgency. A key that has been taken or promoted since is passed over.
    lines: [VecDeque<K>; 2],
    running: BTreeSet<K>,
    deadlines: Timers<K, Timestamp>,
    timers: Timers<K, Instant>,
    failures: BTreeMap<K, (Backoff, Error)>,
}

impl<K: Clone + Ord> Queue<K> {
    pub(super) fn new() -> Self {
        let (due, lines, running, failures) = Default::default();
        Self { due, lines, running, deadlines: Timers::new(), timers: Timers::new(), failures }
    }

    pub(super) fn add(&mut self, key: K, next: Next, now: Instant) {
        match next {
            Next::Never => {}
            Next::Now => self.make_due(key, Urgency::Now),
            Next::Recheck => self.make_due(key, Urgency::Recheck),
            Next::At(deadline) => self.deadlines.set(key, deadline),
            Next::After(pause) => {
                let (earliest, latest) = (now + pause, now + pause + SLACK.min(pause / 4));
                let shared = self.timers.by_time.range(earliest..=latest).next();
                self.timers.set(key, shared.map_or(latest, |(at, _)| *at));
            }
        }
    }

    fn make_due(&mut self, key: K, urgency: Urgency) {
        if self.due.get(&key).is_none_or(|earlier| *earlier < urgency) {
            self.lines[urgency as usize].extend((!self.running.contains(&key)).then(|| key.clone()));
            self.due.insert(key, urgency);
        }
    }

    /// Makes the keys due whose time has come.
    pub(super) fn advance(&mut self, now: Instant, clock: Timestamp) {
        for key in self.timers.take_due(now).into_iter().chain(self.deadlines.take_due(clock)) {
            self.make_due(key, Urgency::Now);
        }
    }

    /// When [`advance`](Self::advance) is next worth calling.
    pub(super) fn next_wake(&self, now: Instant, clock: Timestamp) -> Option<Instant> {
        let deadline = self.deadlines.first().map(|due| now + due.since(clock).min(CLOCK_CHECK_INTERVAL));
        deadline.into_iter().chain(self.timers.first()).min()
    }

    /// Takes a key to run. Its timers go, since its pass will say what it needs next.
    pub(super) fn take(&mut self, urgency: Urgency) -> Option<K> {
        let (line, due, running) = (&mut self.lines[urgency as usize], &self.due, &self.running);
        let key = std::iter::from_fn(|| line.pop_front())
            .find(|key| due.get(key) == Some(&urgency) && !running.contains(key))?;
        self.due.remove(&key);
        self.deadlines.clear(&key);
        self.timers.clear(&key);
        self.running.insert(key.clone());
        Some(key)
    }

    /// The keys that are being retried.
    pub(super) fn troubled(&self) -> Vec<K> {
        self.failures.keys().cloned().collect()
    }

    /// Ends a pass over `keys`, and gives the failures of keys that were not failing before.
    pub(super) fn finish(
        &mut self,
        keys: &[K],
        next: Vec<(K, Next)>,
        failures: Vec<(K, Error)>,
        now: Instant,
    ) -> Vec<Error> {
        let failures = BTreeMap::from_iter(failures);
        for key in keys {
            if !failures.contains_key(key) {
                self.failures.remove(key);
            }
            if let (true, Some(urgency)) = (self.running.remove(key), self.due.get(key)) {
                self.lines[*urgency as usize].push_back(key.clone());
            }
        }
        next.into_iter().for_each(|(key, next)| self.add(key, next, now));
        let mut news = Vec::new();
        for (key, error) in failures {
            let earlier = self.failures.remove(&key);
            news.extend(earlier.is_none().then(|| error.clone()));
            let mut backoff = earlier.map_or(RETRY, |(backoff, _)| backoff);
            self.timers.set(key.clone(), now + pause_after(&error, &mut backoff));
            self.failures.insert(key, (backoff, error));
        }
        news
    }

    pub(super) fn due(&self) -> usize {
        self.due.len()
    }

    pub(super) fn failures(&self) -> impl ExactSizeIterator<Item = &Error> {
        self.failures.values().map(|(_, error)| error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOCK: Timestamp = Timestamp::from_unix_nanos(0);

    #[test]
    fn no_trigger_is_lost_and_no_key_runs_twice_at_once() {
        for seed in 0..200 {
            let (mut random, mut queue, mut now) = (fastrand::Rng::with_seed(seed), Queue::<u8>::new(), Instant::now());
            let (mut owed, mut running) = (BTreeSet::new(), Vec::new());
            for step in 0..400 {
                let (key, is_calm) = (random.u8(..6), step >= 300);
                match random.u8(..3) {
                    0 if !is_calm => {
                        let nexts = [Next::Now, Next::Recheck, Next::After(SLACK), Next::At(CLOCK)];
                        queue.add(key, nexts[random.usize(..nexts.len())], now);
                        owed.insert(key);
                    }
                    1 if !running.is_empty() => {
                        let key = running.swap_remove(random.usize(..running.len()));
                        let failure = (!is_calm && random.bool()).then(|| (key, Error::not_found("it")));
                        owed.extend(failure.as_ref().map(|_| key));
                        queue.finish(&[key], Vec::new(), Vec::from_iter(failure), now);
                    }
                    _ => {
                        now += Duration::from_millis(if is_calm { 30_000 } else { random.u64(..100) });
                        queue.advance(now, CLOCK);
                        if let Some(key) = queue.take(Urgency::Now).or_else(|| queue.take(Urgency::Recheck)) {
                            assert!(!running.contains(&key), "seed {seed}");
                            owed.remove(&key);
                            running.push(key);
                        }
                    }
                }
            }
            assert_eq!((owed, queue.due(), queue.next_wake(now, CLOCK)), (BTreeSet::new(), 0, None), "seed {seed}");
        }
    }

    #[test]
    fn a_failure_is_news_once_and_backs_off_until_it_is_put_right() {
        let (mut queue, now) = (Queue::<u8>::new(), Instant::now());
        let fail = |queue: &mut Queue<u8>, error: Error| {
            queue.add(1, Next::Now, now);
            assert_eq!(queue.take(Urgency::Now), Some(1));
            let news = queue.finish(&[1], Vec::new(), vec![(1, error)], now).len();
            (news, queue.next_wake(now, CLOCK).unwrap() - now)
        };
        let tries = Vec::from_iter((0..20).map(|_| fail(&mut queue, Error::not_found("it"))));
        assert_eq!(tries.iter().map(|(news, _)| news).sum::<usize>(), 1);
        assert!(tries[0].1 <= Duration::from_millis(20) && (15..=30).contains(&tries[19].1.as_secs()), "{tries:?}");
        assert_eq!(fail(&mut queue, Error::unavailable("down")).1, OUTAGE_PAUSE_MAX);

        queue.finish(&[1], Vec::new(), Vec::new(), now);
        assert_eq!(queue.failures().len(), 0);
    }
}
