//! Serves a subscriber from the backend's history until the log in memory can take over.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;
use trimtab_schemas::cursor::{Position, Within};
use trimtab_schemas::event::publishes;
use trimtab_schemas::stored::{Identity, Key, Stored, decode};
use trimtab_schemas::{Cursor, Error, ErrorCode, Result, WatchOptions};

use super::{DELIVERY_WEIGHT_MAX, Delivery, events_of, history_lost, in_event_order};
use crate::backend::{Fault, Feed, KeyChange, Update, retry};
use crate::cache::load;
use crate::core::{Shared, shut_down};
use crate::snapshot::Snapshot;

/// A subscriber who reads nothing for this long gives up its permit, and asks again when it next reads.
const IDLE_LIMIT: Duration = Duration::from_secs(10);
const PROGRESS_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct CatchUp {
    shared: Arc<Shared>,
    updates: mpsc::Receiver<Result<Update, Fault>>,
    /// What is left of the last update, and the revision that it goes through.
    rest: (std::vec::IntoIter<(Key, KeyChange)>, u64),
}

impl CatchUp {
    pub(super) fn start(shared: &Arc<Shared>, after: &Cursor) -> Result<Self> {
        let permit = shared.catch_ups.clone().try_acquire_owned().map_err(|_| {
            Error::new(ErrorCode::Lagged, "too many subscribers are catching up; resume from the same cursor shortly")
        })?;
        let (sender, updates) = mpsc::channel(1);
        let catch_up = Self { shared: shared.clone(), updates, rest: Default::default() };
        let (shared, after) = (shared.clone(), after.position.last_whole_revision());
        shared.runtime.clone().spawn(async move {
            let result = tokio::select! {
                result = fetch(&shared, after, &sender) => result,
                () = sender.closed() => Ok(()),
            };
            drop(permit);
            if let Err(fault) = result {
                if let Fault::Compacted(revision) = fault {
                    shared.log.note_compacted(revision);
                }
                // A subscriber who has left needs no reason.
                let _ = sender.send(Err(fault)).await;
            }
        });
        Ok(catch_up)
    }

    /// The next events after `at`, or none if catching up must be started again.
    ///
    /// Decoding happens here, on the subscriber's own task, so that writers do not pay for it.
    pub(super) async fn next(&mut self, at: &Cursor, options: &WatchOptions) -> Result<Option<Delivery>> {
        if self.rest.0.len() == 0 {
            let Some(update) = self.updates.recv().await.transpose()? else { return Ok(None) };
            self.rest = (in_event_order(update.changes).into_iter(), update.through);
        }
        let epoch = at.epoch.unwrap_or_default();
        let (mut events, mut weight, mut reached) = (Vec::new(), 0, Position::end_of(self.rest.1));
        while let Some((key, change)) = self.rest.0.next() {
            let mut read = |bytes: &[u8]| {
                let value = decode(&key, bytes);
                weight += value.weight(bytes);
                value.record
            };
            let before = change.before.map(|bytes| read(&bytes));
            // The cache may not have noticed yet that what follows belongs to another history.
            if before.as_ref().and_then(Identity::from_record).is_some_and(|identity| identity.epoch == epoch) {
                return Err(history_lost());
            }
            let after = change.after.map(|value| read(&value.bytes));
            let staged = match publishes(before.as_ref(), after.as_ref()) {
                Some(_) if options.may_admit_published() => self.staged_at(change.revision).await?,
                _ => self.shared.cache.blank.clone(),
            };
            let all = events_of(
                &*self.shared.hooks,
                epoch,
                change.revision,
                &key,
                [before.as_ref(), after.as_ref()],
                &staged,
            );
            events.extend(all.filter(|event| event.cursor.position > at.position && options.admits(&event.change)));
            if weight > DELIVERY_WEIGHT_MAX && self.rest.0.len() > 0 {
                reached = Position { revision: change.revision, within: Within::At(key, u16::MAX) };
                break;
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(Some(Delivery { events, reached: Cursor::new(epoch, reached.max(at.position.clone())) }))
    }

    async fn staged_at(&self, revision: u64) -> Result<Snapshot> {
        let shared = self.shared.clone();
        let list = async move {
            load::at(&shared, &shared.hooks.staged_collection().first_key("").to_bytes(), revision).await
        };
        Ok(AbortOnDropHandle::new(self.shared.runtime.spawn(list)).await.map_err(|_| shut_down())??)
    }
}

/// Passes updates on until the subscriber goes idle, resuming the watch after each transient fault.
async fn fetch(shared: &Shared, mut after: u64, sender: &mpsc::Sender<Result<Update, Fault>>) -> Result<(), Fault> {
    let timeout = shared.settings.timing.call_timeout;
    loop {
        let (mut feed, mut update) = retry(timeout, || async {
            let mut feed = shared.backend.watch(after, true).await?;
            let first = next_or_progress(&mut feed, timeout).await?;
            Ok((feed, first))
        })
        .await?;
        loop {
            after = update.through;
            // The backend may be ahead of the cache, and whoever hears of a change must find it there.
            let newest = update.changes.iter().map(|change| change.revision).max().unwrap_or(0);
            if tokio::time::timeout(timeout, shared.cache.see(newest)).await.is_err() {
                return Ok(());
            }
            if sender.send_timeout(Ok(update), IDLE_LIMIT).await.is_err() {
                return Ok(());
            }
            match next_or_progress(&mut feed, timeout).await {
                Err(fault) if fault.is_transient() => break,
                next => update = next?,
            }
        }
    }
}

pub(crate) async fn next_or_progress(feed: &mut Feed, timeout: Duration) -> Result<Update, Fault> {
    let started = tokio::time::Instant::now();
    while started.elapsed() < timeout {
        if let Ok(update) = tokio::time::timeout(PROGRESS_INTERVAL, feed.next()).await {
            return update;
        }
        feed.progress.notify_one();
    }
    Err(Fault::Interrupted("the backend sent no history in time".to_owned()))
}
