//! One subscriber's path through history: a snapshot if wanted, the backend while behind, then the log.

use std::sync::Arc;

use async_stream::try_stream;
use futures_util::Stream;
use trimtab_schemas::check::Validate;
use trimtab_schemas::event::{RESET, derive, synced};
use trimtab_schemas::stored::Key;
use trimtab_schemas::{Change, Cursor, Error, ErrorCode, Event, Result, WatchOptions};

use super::catch_up::CatchUp;
use super::log::Read;
use super::{DELIVERY_WEIGHT_MAX, Delivery, Watch, history_lost};
use crate::blueprint::Hooks;
use crate::core::Core;
use crate::snapshot::Snapshot;

const SNAPSHOT_KEYS_PER_DELIVERY: usize = 512;

pub(crate) async fn open(core: Core, options: WatchOptions) -> Result<Watch> {
    options.validate()?;
    let now = core.current().await?.cursor();
    let start = match options.after.clone() {
        None if options.snapshot => Cursor::nowhere(),
        None => now,
        Some(after) if after.position <= now.position => Cursor { epoch: after.epoch.or(now.epoch), ..after },
        // A cursor from the future was made before the backend was restored.
        Some(after) if after.epoch.is_some() || options.snapshot => Cursor::nowhere(),
        Some(after) => {
            let cause = format!("revision {after} is ahead of the store, which is at {}", now.position.revision);
            return Err(Error::invalid("after", cause));
        }
    };
    Ok(Watch::new(start.clone(), deliveries(core, options, start)))
}

fn deliveries(core: Core, options: WatchOptions, mut at: Cursor) -> impl Stream<Item = Result<Delivery>> {
    let subscription = (!core.is_stores_own()).then(|| core.log.subscription.clone());
    try_stream! {
        let _subscription = subscription;
        loop {
            let is_closed = core.log.is_closed();
            match core.log.read(&at, &options) {
                Read::Next(delivery) => {
                    at = delivery.reached.clone();
                    yield delivery;
                    tokio::task::coop::consume_budget().await;
                }
                _ if is_closed => break,
                Read::UpToDate => {
                    if let Some(reached) = core.log.sleep(&at, &options).await {
                        at = reached.clone();
                        yield Delivery { events: Vec::new(), reached };
                    }
                }
                Read::Behind => {
                    let mut catch_up = CatchUp::start(&core, &at)?;
                    while core.log.is_behind(&at) {
                        match catch_up.next(&at, &options).await {
                            // The store was listed again meanwhile, so this may come from a restored backend.
                            Ok(Some(_)) if !core.log.is_behind(&at) => break,
                            Ok(Some(delivery)) => {
                                at = delivery.reached.clone();
                                yield delivery;
                            }
                            Ok(None) => break,
                            Err(error) if error.code() == ErrorCode::Compacted => at = Cursor::nowhere(),
                            Err(error) => Err(error)?,
                        }
                    }
                }
                Read::Lost if options.snapshot => {
                    let snapshot = core.current().await?;
                    yield unresumable(vec![RESET]);
                    let mut from = Some(Key::Identity);
                    while let Some(start) = from {
                        let changes;
                        (changes, from) = page(&*core.hooks, &snapshot, start, &options);
                        yield unresumable(changes);
                        // A page is a good deal of work, and the thread may have heartbeats to serve.
                        if from.is_some() {
                            tokio::task::yield_now().await;
                        }
                    }
                    at = snapshot.cursor();
                    let events = vec![Arc::new(Event::new(at.clone(), synced(snapshot.revision)))];
                    yield Delivery { events, reached: at.clone() };
                }
                Read::Lost => Err(history_lost())?,
            }
        }
    }
}

/// Some of a snapshot's records as if just created, and the key to go on from.
fn page(hooks: &dyn Hooks, snapshot: &Snapshot, start: Key, options: &WatchOptions) -> (Vec<Change>, Option<Key>) {
    let narrowed = hooks.narrow(snapshot, options, &start, SNAPSHOT_KEYS_PER_DELIVERY + 1);
    let mut entries = narrowed.unwrap_or_else(|| Box::new(snapshot.from(start)));
    let (mut changes, mut weight) = (Vec::new(), 0);
    for (key, entry) in entries.by_ref().take(SNAPSHOT_KEYS_PER_DELIVERY) {
        if options.may_admit(key, entry.is_unreadable()) {
            let created = derive(key, None, Some(&hooks.as_seen(snapshot, &entry.value().record)));
            changes.extend(created.into_iter().filter(|change| options.admits(change)));
            weight += entry.weight as usize;
        }
        if weight > DELIVERY_WEIGHT_MAX {
            break;
        }
    }
    (changes, entries.next().map(|(key, _)| key.clone()))
}

fn unresumable(changes: Vec<Change>) -> Delivery {
    let events = changes.into_iter().map(|change| Arc::new(Event::new(Cursor::nowhere(), change))).collect();
    Delivery { events, reached: Cursor::nowhere() }
}
