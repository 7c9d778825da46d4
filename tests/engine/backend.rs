//! One conformance suite for every backend.

use std::time::Duration;

use trimtab_engine::backend::{Batch, Expect, Fault, Feed, Guard, KeyChange, LeaseId, Range, Txn, Write};

use crate::support::world::{On, Site};
use crate::support::{PATIENCE, seconds, until};

on_both_backends!(
    guards_decide_and_a_failed_one_writes_nothing,
    inner_transactions_see_the_state_before_and_fail_alone,
    the_widest_batch_that_the_traits_allow_fits,
    pages_of_an_old_revision_ignore_later_writes,
    a_watch_gives_whole_revisions_in_order_with_what_they_replaced,
    a_watch_reports_progress_on_request,
    compaction_ends_older_reads_and_watches_only,
    a_lease_takes_only_the_keys_still_attached,
    a_dead_lease_fails_the_whole_batch,
    a_lease_runs_out_unless_it_is_renewed,
);

fn put(key: &str, revision: u64, value: &str) -> Txn {
    Txn::swap(key, revision, Some(value.into()))
}

fn leased(key: &str, lease: Option<LeaseId>) -> Txn {
    Txn { guards: Vec::new(), writes: vec![Write { key: key.to_owned().into(), value: Some("v".into()), lease }] }
}

async fn commit(site: &Site, inner: Vec<Txn>) -> (u64, Vec<bool>) {
    let committed = site.raw.commit(&Batch { outer: Txn::default(), inner }).await.unwrap();
    (committed.revision, committed.applied.unwrap())
}

async fn changes_through(feed: &mut Feed, revision: u64) -> Vec<KeyChange> {
    let mut changes = Vec::new();
    loop {
        let update = tokio::time::timeout(PATIENCE, feed.next()).await.unwrap().unwrap();
        assert!(update.changes.iter().all(|change| change.revision <= update.through));
        changes.extend(update.changes);
        if update.through >= revision {
            return changes;
        }
    }
}

async fn guards_decide_and_a_failed_one_writes_nothing(on: On) {
    let site = Site::new(on);
    let present = |key: &str| Txn {
        guards: vec![Guard { key: key.to_owned().into(), expect: Expect::Present }],
        ..leased("b", None)
    };
    let (created, _) = commit(&site, vec![put("a", 0, "1")]).await;
    for failing in [put("a", 0, "2"), put("a", created + 1, "2"), present("nothing")] {
        let batch = Batch { outer: failing, inner: vec![put("c", 0, "1")] };
        assert_eq!(site.writes_nothing(site.raw.commit(&batch)).await.unwrap().applied, None);
    }
    let (changed, applied) = commit(&site, vec![put("a", created, "2"), present("a")]).await;
    assert_eq!(applied, [true, true]);
    assert_eq!(site.get("a").await.map(|value| (value.bytes, value.revision)), Some((b"2".to_vec(), changed)));
    assert!(site.raw.revision().await.unwrap() >= changed);

    assert_eq!(commit(&site, vec![Txn::swap("a", changed, None)]).await.1, [true]);
    assert_eq!(site.keys("").await, ["b"]);
}

async fn inner_transactions_see_the_state_before_and_fail_alone(on: On) {
    let site = Site::new(on);
    let while_a_is_absent = Txn { guards: put("a", 0, "").guards, ..put("b", 0, "1") };
    let (revision, applied) = commit(&site, vec![put("a", 0, "1"), put("c", 7, "1"), while_a_is_absent]).await;
    assert_eq!(applied, [true, false, true]);
    let written: Vec<_> = site.dump().await.into_iter().map(|(key, value)| (key, value.revision)).collect();
    assert_eq!(written, [("a".to_owned(), revision), ("b".to_owned(), revision)]);
}

async fn the_widest_batch_that_the_traits_allow_fits(on: On) {
    let site = Site::new(on);
    let count = site.raw.traits().batch_ops_max - 2;
    let inner = (0..count).map(|number| put(&format!("k{number}"), 0, "v")).collect();
    let committed = site.raw.commit(&Batch { outer: put("mark", 0, "v"), inner }).await.unwrap();
    assert_eq!(committed.applied, Some(vec![true; count]));
}

async fn pages_of_an_old_revision_ignore_later_writes(on: On) {
    let site = Site::new(on);
    let (then, _) = commit(&site, ["a", "b", "c", "d", "e"].map(|key| put(key, 0, key)).into()).await;
    let (later, _) = commit(&site, vec![Txn::swap("b", then, None), put("c", then, "new"), put("bb", 0, "new")]).await;
    commit(&site, vec![put("c", later, "newer"), put("b", 0, "again"), Txn::swap("e", then, None)]).await;

    let mut range = Range { revision: Some(then), limit: 2, ..Range::default() };
    let mut pages: Vec<String> = Vec::new();
    loop {
        let page = site.raw.range(range.clone()).await.unwrap();
        assert_eq!(page.revision, then);
        pages.push(page.items.iter().map(|(_, value)| String::from_utf8_lossy(&value.bytes)).collect());
        range.start = [&page.items.last().unwrap().0[..], &[0]].concat();
        if !page.more {
            break;
        }
    }
    assert_eq!(pages, ["ab", "cd", "e"]);
    let one = site.raw.range(Range { revision: Some(later), ..Range::key("c") }).await.unwrap();
    assert_eq!(one.items[0].1.bytes, b"new");
}

async fn a_watch_gives_whole_revisions_in_order_with_what_they_replaced(on: On) {
    let site = Site::new(on);
    let (start, _) = commit(&site, vec![put("a", 0, "1")]).await;
    let (second, _) = commit(&site, vec![put("a", start, "2"), put("b", 0, "1")]).await;
    let mut feed = site.raw.watch(start, true).await.unwrap();
    let (third, _) = commit(&site, vec![Txn::swap("a", second, None)]).await;

    let changes = changes_through(&mut feed, third).await;
    let seen: Vec<_> = changes
        .iter()
        .map(|change| {
            (
                &change.key[..],
                change.revision,
                change.before.as_deref(),
                change.after.as_ref().map(|value| &value.bytes[..]),
            )
        })
        .collect();
    let (one, two) = (Some(&b"1"[..]), Some(&b"2"[..]));
    assert_eq!(seen, [(&b"a"[..], second, one, two), (b"b", second, None, one), (b"a", third, two, None)]);
}

async fn a_watch_reports_progress_on_request(on: On) {
    let site = Site::new(on);
    let (start, _) = commit(&site, vec![put("a", 0, "1")]).await;
    commit(&Site::new(on), vec![put("another prefix", 0, "1")]).await;
    let now = site.raw.revision().await.unwrap();
    let mut feed = site.raw.watch(start, false).await.unwrap();
    until("progress", async || {
        feed.progress.notify_one();
        let update = tokio::time::timeout(Duration::from_millis(50), feed.next()).await;
        update.map(Result::unwrap).is_ok_and(|update| update.changes.is_empty() && update.through >= now)
    })
    .await;
}

async fn compaction_ends_older_reads_and_watches_only(on: On) {
    let site = Site::private(on);
    let (first, _) = commit(&site, vec![put("a", 0, "1")]).await;
    let (second, _) = commit(&site, vec![put("a", first, "2")]).await;
    let (third, _) = commit(&site, vec![Txn::swap("a", second, None)]).await;
    for repeat in [second, second, first] {
        site.raw.compact(repeat).await.unwrap();
    }

    let read_at = |revision| site.raw.range(Range { revision: Some(revision), ..Range::key("a") });
    assert!(matches!(read_at(first).await, Err(Fault::Compacted(_))));
    assert!(matches!(read_at(third + 1).await, Err(Fault::Compacted(_))));
    assert_eq!(read_at(second).await.unwrap().items[0].1.bytes, b"2");

    assert_eq!(site.raw.watch(first, true).await.unwrap().next().await, Err(Fault::Compacted(second)));
    let changes = changes_through(&mut site.raw.watch(second, true).await.unwrap(), third).await;
    assert_eq!(changes, [KeyChange { key: "a".into(), revision: third, before: Some("2".into()), after: None }]);
}

async fn a_lease_takes_only_the_keys_still_attached(on: On) {
    let site = Site::new(on);
    let lease = site.raw.grant(seconds(600)).await.unwrap();
    assert!(lease.ttl >= seconds(600));
    commit(&site, ["a", "b", "c"].map(|key| leased(key, Some(lease.id))).into()).await;
    commit(&site, vec![leased("b", None)]).await;
    assert_eq!(site.get("a").await.unwrap().lease, Some(lease.id));

    site.writes_nothing(site.raw.keep_alive(lease.id)).await.unwrap();
    site.raw.revoke(lease.id).await.unwrap();
    assert_eq!(site.keys("").await, ["b"]);
    assert_eq!(site.raw.keep_alive(lease.id).await, Err(Fault::LeaseGone));
    assert_eq!(site.raw.revoke(lease.id).await, Ok(()));
}

async fn a_dead_lease_fails_the_whole_batch(on: On) {
    let site = Site::new(on);
    let lease = site.raw.grant(seconds(600)).await.unwrap().id;
    site.raw.revoke(lease).await.unwrap();
    let batch = Batch { outer: put("a", 0, "1"), inner: vec![put("b", 0, "1"), leased("c", Some(lease))] };
    assert_eq!(site.writes_nothing(site.raw.commit(&batch)).await, Err(Fault::LeaseGone));
}

async fn a_lease_runs_out_unless_it_is_renewed(on: On) {
    let site = Site::new(on);
    // The renewed one is granted first, so it would be the first to go.
    let (renewed, left) = (site.raw.grant(seconds(3)).await.unwrap(), site.raw.grant(seconds(4)).await.unwrap());
    commit(&site, vec![leased("renewed", Some(renewed.id)), leased("left", Some(left.id))]).await;
    until("expiry", async || {
        site.raw.keep_alive(renewed.id).await.unwrap();
        site.get("left").await.is_none()
    })
    .await;
    assert_eq!(site.keys("").await, ["renewed"]);
}
