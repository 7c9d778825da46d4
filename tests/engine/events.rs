//! Streams and listings: no gap, no repeat, and lost history always signalled.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Wake, Waker};

use futures_util::FutureExt;
use futures_util::future::join_all;
use trimtab::ErrorCode::{Compacted, Lagged};
use trimtab::{Change, Cursor, EventKind, Limits, Query, Store, StreamExt, Taint, WatchOptions};

use crate::support::servers::{request, spec};
use crate::support::world::{On, Site, World, summary};
use crate::support::{bad_fields, code, holder, kinds, lobby, next_item, process, take, until};

on_both_backends!(
    every_cursor_resumes_exactly_in_memory_and_from_the_backend,
    a_burst_larger_than_the_history_loses_nothing,
    too_many_catching_up_are_told_to_resume_later,
    catching_up_never_overtakes_the_cache,
    catching_up_never_crosses_into_another_history,
    filters_match_either_side,
    a_waiting_subscriber_is_woken_by_its_own_events_and_no_others,
    an_unreadable_value_is_an_event_and_the_stream_goes_on,
    a_snapshot_stream_starts_with_the_records_and_resumes_without_them,
    a_cells_snapshot_is_its_part_of_the_whole,
    missed_changes_end_plain_streams_and_reset_snapshot_streams,
    cursors_of_another_store_or_the_future_are_refused,
    pages_come_from_one_revision_on_any_process,
    listings_sort_by_guid_then_number_and_filter,
);

async fn every_cursor_resumes_exactly_in_memory_and_from_the_backend(on: On) {
    let mut world = World::new(on).await;
    world.lrps.desire_lrp(&lobby(3)).await.unwrap();
    world.run(0, "k1@ash").await.unwrap();
    world.crash(0, "k1@ash").await.unwrap();
    world.run(1, "k2@ash").await.unwrap();
    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    let all = world.events().await;
    assert_eq!(all.len(), 13);

    let (started_later, _) = world.site.open(Store::builder()).await;
    world.disappear("ash").await;
    let all = [all, world.events().await].concat();
    for (position, event) in all.iter().enumerate() {
        let cursor: Cursor = event.cursor.to_string().parse().unwrap();
        for store in [&world.store, &started_later] {
            let mut watch = store.watch(WatchOptions::new().after(cursor.clone())).await.unwrap();
            assert_eq!(watch.cursor(), &cursor);
            assert_eq!(take(&mut watch, all.len() - position - 1).await, all[position + 1..]);
        }
    }
}

async fn a_burst_larger_than_the_history_loses_nothing(on: On) {
    let site = Site::new(on);
    let (small, _) = site.open(Store::builder().limits(Limits::default().history_bytes_max(64 * 1024))).await;
    let (large, _) = site.open(Store::builder().limits(Limits::default().catch_ups_max(1))).await;
    let watch = async |store: &Store| store.watch(WatchOptions::new()).await.unwrap();
    let (mut fallen_off, mut first, mut second) = (watch(&small).await, watch(&large).await, watch(&large).await);

    // Nobody reads while this is written.
    large.lrps().desire_lrp(&lobby(10_000)).await.unwrap();
    let (events, again) = tokio::join!(take(&mut first, 10_001), take(&mut second, 10_001));
    assert_eq!(events.iter().filter(|event| event.kind() == EventKind::ActualCreated).count(), 10_000);
    assert!(events == again && take(&mut fallen_off, 10_001).await == events);
}

async fn catching_up_never_overtakes_the_cache(on: On) {
    let mut world = World::new(on).await;
    let after = WatchOptions::new().after(world.store.revision().await.unwrap());
    world.lrps.desire_lrp(&lobby(0)).await.unwrap();
    let (later, link) = world.site.open(Store::builder()).await;
    let (mut watch, cached) = (later.watch(after).await.unwrap(), later.revision().await.unwrap());
    link.set_deaf(true);
    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    let all = world.events().await;

    let mut heard = Vec::new();
    while let Ok(event) = tokio::time::timeout(std::time::Duration::from_millis(500), watch.next()).await {
        heard.push(event.unwrap().unwrap());
    }
    assert!(heard.iter().all(|event| event.cursor.position.revision <= cached), "{heard:?}");
    link.set_deaf(false);
    let rest = take(&mut watch, all.len() - heard.len()).await;
    assert_eq!(rest.last().unwrap().cursor, all.last().unwrap().cursor);
}

async fn too_many_catching_up_are_told_to_resume_later(on: On) {
    let mut world = World::new(on).await;
    let after = WatchOptions::new().after(world.store.revision().await.unwrap());
    world.lrps.desire_lrp(&lobby(2)).await.unwrap();
    let all = world.events().await;

    let (later, _) = world.site.open(Store::builder().limits(Limits::default().catch_ups_max(1))).await;
    let (mut first, mut second) = (later.watch(after.clone()).await.unwrap(), later.watch(after).await.unwrap());
    take(&mut first, 1).await;
    assert_eq!(code(next_item(&mut second).await.unwrap()), Lagged);
    drop(first);
    until("a free place", async || {
        let mut resumed = later.watch(WatchOptions::new().after(second.cursor().clone())).await.unwrap();
        next_item(&mut resumed).await.unwrap().is_ok_and(|event| event == all[0])
    })
    .await;
}

async fn catching_up_never_crosses_into_another_history(on: On) {
    let world = World::new(on).await;
    let after = WatchOptions::new().after(world.store.revision().await.unwrap());
    world.lrps.desire_lrp(&lobby(0)).await.unwrap();
    let (later, link) = world.site.open(Store::builder()).await;
    let mut watch = later.watch(after).await.unwrap();
    link.set_down(true);
    assert!(next_item(&mut watch).now_or_never().is_none());

    world.site.set("identity", None).await;
    let (other, _) = world.site.open(Store::builder()).await;
    other.lrps().desire_lrp(&lobby(1)).await.unwrap();
    link.set_down(false);
    loop {
        match next_item(&mut watch).await.unwrap() {
            Ok(event) => assert_eq!(event.kind(), EventKind::DesiredCreated),
            Err(error) => break assert_eq!(error.code(), Compacted),
        }
    }
}

async fn filters_match_either_side(on: On) {
    let world = World::new(on).await;
    let from = WatchOptions::new().after(world.store.revision().await.unwrap());
    world.lrps.desire_lrp(&process("chat", 0).domain("us")).await.unwrap();
    world.lrps.desire_lrp(&lobby(1)).await.unwrap();
    world.claim(0, "k1@ash").await.unwrap();
    world.run(0, "k2@birch").await.unwrap();
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    world.disappear("ash").await;
    world.lrps.remove_desired_lrp("chat").await.unwrap();

    let first =
        async |options: WatchOptions, count| kinds(&take(&mut world.store.watch(options).await.unwrap(), count).await);
    assert_eq!(first(from.clone().cell_id("ash"), 3).await, ["actual_changed", "actual_changed", "cell_disappeared"]);
    assert_eq!(first(from.clone().cell_id("birch"), 3).await, ["actual_changed", "actual_changed", "stop_requested"]);
    for chat in [from.clone().domain("us"), from.clone().process_guid("chat")] {
        assert_eq!(first(chat, 2).await, ["desired_created", "desired_removed"]);
    }
    let mut stops = world.lrps.watch_stop_lrp_instances(from.clone().domain("eu")).await.unwrap();
    let mut actuals = world.lrps.watch_actual_lrp_changes(from.clone()).await.unwrap();
    assert_eq!(
        kinds(&[take(&mut stops, 1).await, take(&mut actuals, 1).await].concat()),
        ["stop_requested", "actual_created"]
    );

    assert_eq!(bad_fields(world.store.cells().watch(from.clone().kinds([EventKind::StopRequested])).await), ["kinds"]);
    assert_eq!(bad_fields(world.store.watch(from.process_guid("a/b").cell_id("")).await), ["process_guid", "cell_id"]);
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::SeqCst);
    }
}

async fn a_waiting_subscriber_is_woken_by_its_own_events_and_no_others(on: On) {
    let world = World::unclaimed(on).await;
    let all = WatchOptions::new();
    let concerned = [
        all.clone(),
        all.clone().process_guid("lobby"),
        all.clone().domain("eu"),
        all.clone().cell_id("ash"),
        all.clone().cell_id("ash").domain("eu"),
    ];
    let others = [all.clone().process_guid("chat"), all.clone().cell_id("birch"), all.clone().namespace("us")];
    let fall_asleep = async |options: &WatchOptions| {
        let (mut watch, woken) = (world.store.watch(options.clone()).await.unwrap(), Arc::new(Woken(false.into())));
        assert!(watch.poll_next_unpin(&mut Context::from_waker(&Waker::from(woken.clone()))).is_pending());
        (watch, woken)
    };
    // Everyone is also woken every few seconds, which may spoil a try.
    let mut tries = 0;
    until("a write that woke only those whom it concerns", async || {
        tries += 1;
        let (concerned, others) =
            (join_all(concerned.iter().map(fall_asleep)).await, join_all(others.iter().map(fall_asleep)).await);
        let report = trimtab::RunReport::new(format!("10.0.0.{}", tries % 250 + 1));
        world.lrps.report_actual_lrp_as_running(&holder(0, "k1@ash"), &report).await.unwrap();
        world.store.revision().await.unwrap();
        for (mut watch, woken) in concerned {
            assert!(woken.0.load(Ordering::SeqCst));
            assert_eq!(kinds(&take(&mut watch, 1).await), ["actual_changed"]);
        }
        others.iter().all(|(_, woken)| !woken.0.load(Ordering::SeqCst))
    })
    .await;

    // A key's text does not say which cell held it.
    let (mut watch, woken) = fall_asleep(&others[1]).await;
    world.site.set("allocation/eu/arena", Some("garbage")).await;
    world.store.revision().await.unwrap();
    assert!(woken.0.load(Ordering::SeqCst));
    assert_eq!(kinds(&take(&mut watch, 1).await), ["corrupt"]);
}

async fn an_unreadable_value_is_an_event_and_the_stream_goes_on(on: On) {
    let world = World::unclaimed(on).await;
    let mut watch = world.lrps.watch_desired_lrp_changes(WatchOptions::new().process_guid("lobby")).await.unwrap();
    for key in ["desired/chat", "actual/lobby/0000000009", "desired/lobby"] {
        world.site.set(key, Some("garbage")).await;
    }
    world.site.set("desired/lobby", None).await;
    world.lrps.desire_lrp(&lobby(1)).await.unwrap();
    let events = take(&mut watch, 3).await;
    assert!(matches!(&events[0].change, Change::Corrupt { key, removed: false, .. } if key == "desired/lobby"));
    assert!(matches!(&events[1].change, Change::Corrupt { removed: true, .. }));
    assert_eq!(events[2].kind(), EventKind::DesiredCreated);
}

async fn a_snapshot_stream_starts_with_the_records_and_resumes_without_them(on: On) {
    let world = World::running(on).await;
    let options = WatchOptions::new().snapshot(true).process_guid("lobby");
    let mut watch = world.store.watch(options.clone()).await.unwrap();
    let snapshot = take(&mut watch, 4).await;
    assert_eq!(kinds(&snapshot), ["reset", "desired_created", "actual_created", "synced"]);
    world.lrps.evacuate_actual_lrp(&holder(0, "k1@ash")).await.unwrap();
    let changes = take(&mut watch, 2).await;
    assert_eq!(kinds(&changes), ["actual_changed", "actual_created"]);

    let resume =
        async |from: usize| world.store.watch(options.clone().after(snapshot[from].cursor.clone())).await.unwrap();
    assert_eq!(take(&mut resume(3).await, 2).await, changes);
    assert_eq!(kinds(&take(&mut resume(1).await, 1).await), ["reset"]);
}

async fn a_cells_snapshot_is_its_part_of_the_whole(on: On) {
    let world = World::with_pool(on, 7010).await;
    world.lrps.desire_lrp(&lobby(600)).await.unwrap();
    let who = |index: u32| format!("k{index}@{}", if index % 10 == 9 { "birch" } else { "ash" });
    join_all((0..600).map(async |index| world.run(index, &who(index)).await.unwrap())).await;
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    world.start("arena", spec("ash")).await;
    world.allocate(request("m1")).await.unwrap();
    world.store.cells().set_taint("ash", &Taint::new("old")).await.unwrap();
    for key in ["actual/chat/0000000000", "actual/zone/0000000000"] {
        world.site.set(key, Some("garbage")).await;
    }
    let snapshot = async |kinds: Vec<EventKind>| {
        let watch = world.store.watch(WatchOptions::new().snapshot(true).cell_id("ash").kinds(kinds)).await.unwrap();
        let changes = watch.map(|event| event.unwrap().change.clone()).skip(1);
        changes.take_while(|change| ready(change.kind() != EventKind::Synced)).collect::<Vec<_>>().await
    };
    let whole = snapshot(Vec::new()).await;
    let mut present = Vec::from_iter(whole.iter().map(Change::kind));
    present.dedup();
    assert!(whole.len() > 540 && present.len() >= 8, "{present:?}");
    for left_out in [EventKind::AllocationCreated, EventKind::CellTainted] {
        let kinds = Vec::from_iter(present.iter().copied().filter(|kind| *kind != left_out));
        let expected = Vec::from_iter(whole.iter().filter(|change| change.kind() != left_out).cloned());
        assert_eq!(snapshot(kinds).await, expected);
    }
}

async fn missed_changes_end_plain_streams_and_reset_snapshot_streams(on: On) {
    let world = World::at(Site::private(on), Store::builder()).await;
    let (other, _) = world.site.open(Store::builder()).await;
    let mut plain = world.store.watch(WatchOptions::new()).await.unwrap();
    let mut snapshots = world.lrps.watch_desired_lrp_changes(WatchOptions::new().snapshot(true)).await.unwrap();
    take(&mut snapshots, 2).await;

    // A break with its history intact loses nothing.
    world.faulty.set_down(true);
    other.lrps().desire_lrp(&lobby(0)).await.unwrap();
    world.faulty.set_down(false);
    assert_eq!(take(&mut plain, 1).await, take(&mut snapshots, 1).await);

    world.faulty.set_down(true);
    other.lrps().remove_desired_lrp("lobby").await.unwrap();
    other.lrps().desire_lrp(&process("chat", 0)).await.unwrap();
    other.compact(other.revision().await.unwrap()).await.unwrap();
    world.faulty.set_down(false);

    assert_eq!(code(next_item(&mut plain).await.unwrap()), Compacted);
    let again = take(&mut snapshots, 3).await;
    assert_eq!(
        (kinds(&again), again[1].change.process_guid()),
        (vec!["reset", "desired_created", "synced"], Some("chat"))
    );
    assert_eq!(world.lrps.get_all_desired_lrps(&Query::all()).await.unwrap().items.len(), 1);
}

async fn cursors_of_another_store_or_the_future_are_refused(on: On) {
    let (foreign, world) = (World::new(on).await, World::running(on).await);
    let cursor = foreign.store.watch(WatchOptions::new()).await.unwrap().cursor().clone();
    let mut watch = world.store.watch(WatchOptions::new().after(cursor)).await.unwrap();
    assert_eq!(code(next_item(&mut watch).await.unwrap()), Compacted);
    assert_eq!(bad_fields(world.store.watch(WatchOptions::new().after(u64::MAX)).await), ["after"]);
}

async fn pages_come_from_one_revision_on_any_process(on: On) {
    let world = World::at(Site::private(on), Store::builder()).await;
    world.lrps.desire_lrp(&lobby(3)).await.unwrap();
    for index in 0..3 {
        world.run(index, "k@ash").await.unwrap();
        world.lrps.evacuate_actual_lrp(&holder(index, "k@ash")).await.unwrap();
    }
    let whole = world.lrps.get_all_actual_lrps(&Query::all()).await.unwrap();
    let mut firsts = Vec::new();
    for limit in 1..=6 {
        firsts.push((limit, world.lrps.get_all_actual_lrps(&Query::all().limit(limit)).await.unwrap()));
    }
    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    let (other, _) = world.site.open(Store::builder()).await;

    for (limit, first) in &firsts {
        for lrps in [&world.lrps, &other.lrps()] {
            let (mut items, mut next) = (first.items.clone(), first.next.clone());
            while let Some(token) = next {
                let page = lrps.get_all_actual_lrps(&Query::all().limit(*limit).next(token)).await.unwrap();
                assert!(page.revision == whole.revision && (1..=*limit as usize).contains(&page.items.len()));
                items.extend(page.items);
                next = page.next;
            }
            assert_eq!(items, whole.items, "in pages of {limit}");
        }
    }

    let second_page = Query::all().next(firsts[0].1.next.clone().unwrap());
    assert_eq!(bad_fields(world.lrps.get_all_desired_lrps(&second_page).await), ["next"]);
    world.store.compact(world.store.revision().await.unwrap()).await.unwrap();
    let (third, _) = world.site.open(Store::builder()).await;
    assert_eq!(code(third.lrps().get_all_actual_lrps(&second_page).await), Compacted);
}

async fn listings_sort_by_guid_then_number_and_filter(on: On) {
    let world = World::new(on).await;
    for lrp in [process("lobby-2", 1).domain("us"), lobby(11), process("lob", 1)] {
        world.lrps.desire_lrp(&lrp).await.unwrap();
    }
    world.run(10, "k@ash").await.unwrap();
    world.claim(2, "k@ash").await.unwrap();
    world.claim(3, "k@ash").await.unwrap();
    world.run(3, "k2@birch").await.unwrap();

    let list = async |query: Query| {
        let items = world.lrps.get_all_actual_lrps(&query).await.unwrap().items;
        items.iter().map(|record| format!("{}/{}", record.process_guid, record.index)).collect::<Vec<_>>()
    };
    let all = list(Query::all()).await;
    assert_eq!([&all[0], &all[3], &all[11], &all[12]], ["lob/0", "lobby/2", "lobby/10", "lobby-2/0"]);
    assert_eq!(list(Query::all().cell_id("ash")).await, ["lobby/2", "lobby/10"]);
    assert_eq!(list(Query::all().cell_id("ash").process_guid("lob")).await, [""; 0]);
    assert_eq!(list(Query::all().domain("us")).await, ["lobby-2/0"]);
    assert_eq!(list(Query::all().index(0)).await, ["lob/0", "lobby/0", "lobby-2/0"]);
    assert_eq!(list(Query::all().process_guid("lob").index(1)).await, [""; 0]);
    let running = world.lrps.get_running_actual_lrps_by_process_guid("lobby").await.unwrap().items;
    assert_eq!(running.iter().map(summary).collect::<Vec<_>>(), ["3 running k2@birch", "10 running k@ash"]);
    assert_eq!(world.lrps.get_all_desired_lrps(&Query::all().domain("eu")).await.unwrap().items.len(), 2);
    assert_eq!(
        bad_fields(world.lrps.get_all_desired_lrps(&Query::all().cell_id("ash").limit(0)).await),
        ["cell_id", "limit"]
    );
}
