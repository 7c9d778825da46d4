//! Keeps the cache current: follow the watch, resume it after a fault, and list again when history is lost.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::HashSet;
use tokio::time::Instant;
use trimtab_schemas::stored::Key;

use super::load;
use crate::backend::{Fault, Range, Update};
use crate::backoff::Backoff;
use crate::core::{Core, Shared};
use crate::events::logged::Arrivals;
use crate::events::{events_of, in_event_order};

/// etcd drops a progress request while the watch is catching up, so it is repeated.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(25);

/// Why following stopped.
enum Break {
    /// Resume from where we are.
    Fault(Fault),
    /// Changes before this revision are out of reach. List again.
    Compacted(u64),
    /// Another process gave the store a new epoch, or someone deleted it. List again.
    Replaced,
    /// The backend is behind us or has another past, so it was restored from a backup.
    /// Void all cursors and list again.
    Rewound,
}

impl From<Fault> for Break {
    fn from(fault: Fault) -> Self {
        if let Fault::Compacted(revision) = fault { Self::Compacted(revision) } else { Self::Fault(fault) }
    }
}

pub(crate) async fn run(shared: Arc<Shared>) {
    let mut backoff = Backoff::default();
    loop {
        let Err(reason) = follow(&shared, &mut backoff).await;
        let (retired, compacted) = match reason {
            Break::Fault(fault) => {
                shared.health.note(&fault);
                backoff.pause().await;
                continue;
            }
            Break::Compacted(revision) => (None, revision),
            Break::Replaced => (None, 0),
            Break::Rewound => (Some(shared.cache.latest().epoch()), 0),
        };
        tracing::warn!(rewound = retired.is_some(), "changes were missed, so the store is being listed again");
        shared.metrics.relists.inc();
        let snapshot = loop {
            match load::current(&*shared.backend, &shared.cache.blank, shared.settings.timing.call_timeout, retired)
                .await
            {
                Ok(snapshot) => break snapshot,
                Err(error) => shared.health.note(&error),
            }
            backoff.pause().await;
        };
        let follow_up = shared.hooks.relisted(Core::new(shared.clone()), &shared.cache.latest(), &snapshot);
        shared.log.restart(snapshot.cursor(), compacted);
        shared.cache.wanted.send_replace(0);
        shared.cache.acknowledged.store(0, Ordering::Release);
        shared.cache.latest.send_replace(Arc::new(snapshot));
        shared.cache.elections.send_replace(());
        shared.spawn(follow_up);
    }
}

async fn follow(shared: &Shared, backoff: &mut Backoff) -> Result<std::convert::Infallible, Break> {
    let mut revision = shared.cache.latest().revision;
    if shared.backend.revision().await? < revision || !shares_our_history(shared).await? {
        return Err(Break::Rewound);
    }
    let mut feed = shared.backend.watch(revision, false).await?;
    let mut wanted = shared.cache.wanted.subscribe();
    let mut heard = Instant::now();
    let ledger = &shared.cache.blank.ledger;
    let mut sweep = Box::pin(ledger.next_sweep());
    loop {
        let behind = *wanted.borrow() > revision;
        tokio::select! {
            biased;
            keys = &mut sweep => {
                sweep.set(ledger.next_sweep());
                repack(shared, keys).await;
            }
            update = feed.next() => {
                revision = apply(shared, update?).await?;
                *backoff = Backoff::default();
                heard = Instant::now();
            }
            _ = wanted.changed() => {
                if *wanted.borrow() > revision {
                    feed.progress.notify_one();
                }
                if !behind {
                    heard = Instant::now();
                }
            }
            () = async { tokio::time::sleep(PROGRESS_INTERVAL).await }, if behind => feed.progress.notify_one(),
            () = shared.health.rewind_suspected.notified() => {
                return Err(Fault::Interrupted("the backend's revision went backwards".to_owned()).into());
            }
        }
        if behind && heard.elapsed() > shared.settings.timing.call_timeout.max(Duration::from_secs(10)) {
            return Err(Fault::Interrupted("the watch has stalled".to_owned()).into());
        }
    }
}

/// Whether the backend has the last put and delete that we saw. After a restore, new writes may have used our revisions again.
async fn shares_our_history(shared: &Shared) -> Result<bool, Fault> {
    let snapshot = shared.cache.latest();
    // A stray key's bytes may not be its text.
    let entries = snapshot.from(Key::Identity).take_while(|(key, _)| !matches!(key, Key::Stray(_)));
    let newest = entries.max_by_key(|(_, entry)| entry.revision).map(|(key, _)| key);
    for key in newest.into_iter().chain(&snapshot.last_deleted) {
        let stored = match shared.backend.range(Range { revision: Some(snapshot.revision), ..Range::key(key) }).await {
            // The watch will say the same, and from where.
            Err(Fault::Compacted(_)) => break,
            page => page?.items.pop(),
        };
        match (snapshot.entry(key), stored) {
            (None, None) => {}
            (Some(ours), Some((_, theirs))) if ours.is_of(&theirs) => {}
            _ => return Ok(false),
        }
    }
    Ok(true)
}

async fn repack(shared: &Shared, keys: HashSet<Key>) {
    let mut snapshot = (*shared.cache.latest()).clone();
    for (position, key) in keys.iter().enumerate() {
        snapshot.repack(key);
        take_turns(position).await;
    }
    shared.cache.latest.send_replace(Arc::new(snapshot));
}

/// Long work shares this thread with lease renewals.
async fn take_turns(position: usize) {
    if position % 1024 == 1023 {
        tokio::task::yield_now().await;
    }
}

/// Publishes an update, events first, so that a watch after any snapshot's revision finds them.
async fn apply(shared: &Shared, update: Update) -> Result<u64, Break> {
    let mut snapshot = (*shared.cache.latest()).clone();
    if update.through <= snapshot.revision {
        return Ok(snapshot.revision);
    }
    if update.changes.iter().any(|change| change.after.is_some()) {
        shared.health.note_write();
    }
    let epoch = snapshot.epoch();
    let (mut logged, mut concerns_elections) = (Arrivals::default(), false);
    for (position, (key, change)) in in_event_order(update.changes).into_iter().enumerate() {
        if key == Key::Identity {
            return Err(Break::Replaced);
        }
        if key == Key::Import {
            shared.health.note_gap();
        }
        concerns_elections |= matches!(key, Key::Leader(_) | Key::Controller(..) | Key::Import);
        let put = change.after.as_ref().map(|value| (shared.cache.echoes.decode(&key, &value.bytes), value));
        let sides = snapshot.set(&key, put);
        if change.after.is_none() && !matches!(key, Key::Stray(_)) {
            snapshot.last_deleted = Some(key.clone());
        }
        let records = sides.each_ref().map(|side| side.as_ref().map(|(_, value)| &value.record));
        for event in events_of(&*shared.hooks, epoch, change.revision, &key, records, &snapshot) {
            shared.hooks.observe(&event.change);
            logged.add(event, &sides);
        }
        take_turns(position).await;
    }
    snapshot.revision = update.through;
    shared.log.append(logged, update.through);
    shared.cache.latest.send_replace(Arc::new(snapshot));
    if concerns_elections {
        shared.cache.elections.send_replace(());
    }
    Ok(update.through)
}
