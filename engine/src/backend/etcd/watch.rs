//! Turns an etcd watch into whole revisions.

use std::sync::Arc;
use std::time::Duration;

use async_stream::try_stream;
use etcd_client::{EventType, WatchOptions, WatchResponse};
use tokio::sync::Notify;

use super::errors::{classify, classify_reply};
use super::members::{Member, RECEIVE_BYTES_MAX};
use super::{revision_of, split};
use crate::backend::{Fault, Feed, KeyChange, Update};

/// etcd answers no request for progress while a new watch catches up, which takes it a tenth of a second or two.
const PROGRESS_PAUSE: Duration = Duration::from_millis(25);
const PROGRESS_REQUESTS_MAX: usize = 160;

/// A read waits until the watch has reached the cluster's revision. After a write outside the prefix, only an answer to a
/// request for progress can say that it has, and etcd's gRPC proxy drops those requests.
pub(super) async fn must_report_progress(member: Arc<Member>, root: &str, timeout: Duration) -> Result<(), Fault> {
    let revision = member.revision(root, timeout).await?;
    // No key is below this one, so any update is an answer.
    let mut feed = open(member.clone(), &format!("{root}/"), revision, false, timeout).await?;
    for _ in 0..PROGRESS_REQUESTS_MAX {
        feed.progress.notify_one();
        match tokio::time::timeout(PROGRESS_PAUSE, feed.next()).await {
            Ok(Ok(_) | Err(Fault::Compacted(_))) => return Ok(()),
            Ok(Err(fault)) => return Err(fault),
            // A member that is merely slow is as slow to answer this, and so gets more time.
            Err(_) => member.revision(root, timeout).await?,
        };
    }
    Err(Fault::Rejected(format!(
        "cannot use etcd at {}: it never reports a watch's progress, which reads wait for; if that is etcd's gRPC \
         proxy, name the members themselves",
        member.endpoint
    )))
}

pub(super) async fn open(
    member: Arc<Member>,
    root: &str,
    after: u64,
    with_before: bool,
    timeout: Duration,
) -> Result<Feed, Fault> {
    // Start at a revision that we have seen, and skip it. A watch that starts at the compaction
    // revision is accepted, yet lacks that revision's previous values and, before 3.5.18, its deletes.
    let start = i64::try_from(after.max(1)).unwrap_or(i64::MAX);
    let mut options = WatchOptions::new().with_prefix().with_fragment().with_start_revision(start);
    if with_before {
        options = options.with_prev_key();
    }
    let mut client = member.client.watch_client().max_decoding_message_size(RECEIVE_BYTES_MAX);
    let (mut requests, mut responses) = member.call(timeout, client.watch(root, Some(options))).await?.split();

    let progress = Arc::new(Notify::new());
    let asked = progress.clone();
    let mut joiner = Joiner { root_bytes: root.len(), through: after, with_before, pending: Vec::new() };
    let updates = try_stream! {
        let mut failed = std::pin::pin!(member.failed.cancelled());
        loop {
            let received = tokio::select! {
                message = responses.message() => match message {
                    Ok(Some(response)) => joiner.take(response, &member.endpoint),
                    Ok(None) => Err(member.interrupted("the watch was closed")),
                    Err(error) => Err(classify(&member.endpoint, &error)),
                },
                () = asked.notified() => member.call(timeout, requests.request_progress()).await.map(|()| None),
                () = &mut failed => Err(member.interrupted("the connection failed")),
            };
            if let Some(update) = received.map_err(|fault| member.judge(fault))? {
                yield update;
            }
        }
    };
    Ok(Feed { updates: Box::pin(updates), progress })
}

/// Rejoins fragments, which etcd cuts in mid-revision.
struct Joiner {
    root_bytes: usize,
    through: u64,
    with_before: bool,
    pending: Vec<KeyChange>,
}

impl Joiner {
    fn take(&mut self, response: WatchResponse, endpoint: &str) -> Result<Option<Update>, Fault> {
        // A cancelled watch arrives as an ordinary message, and the stream stays open.
        if response.compact_revision() > 0 {
            return Err(Fault::Compacted(response.compact_revision().unsigned_abs()));
        }
        if response.canceled() {
            let reason = response.cancel_reason();
            let cause = format!("etcd at {endpoint}: the watch was cancelled: {reason}");
            return Err(classify_reply(tonic::Code::Unknown, reason, cause));
        }
        // Only a progress message's header says how far events have got; any other's may be ahead.
        if response.events().is_empty() {
            let is_progress = !response.created() && self.pending.is_empty();
            return Ok(is_progress.then(|| self.finish(revision_of(response.header()))));
        }
        let is_last = !response.0.fragment;
        for event in response.0.events {
            let deleted = event.r#type == EventType::Delete as i32;
            let Some(kv) = event.kv.filter(|kv| kv.mod_revision.unsigned_abs() > self.through) else { continue };
            if self.with_before && event.prev_kv.is_none() && (deleted || kv.version > 1) {
                return Err(Fault::Compacted(kv.mod_revision.unsigned_abs()));
            }
            let (key, value) = split(kv, self.root_bytes);
            let before = event.prev_kv.map(|kv| kv.value);
            self.pending.push(KeyChange { key, revision: value.revision, before, after: (!deleted).then_some(value) });
        }
        let newest = self.pending.last().map(|change| change.revision);
        Ok(newest.filter(|_| is_last).map(|revision| self.finish(revision)))
    }

    fn finish(&mut self, revision: u64) -> Update {
        self.through = self.through.max(revision);
        Update { changes: std::mem::take(&mut self.pending), through: self.through }
    }
}
