//! The write and read paths under faults: honest outcomes, current answers, and bounds.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use futures_util::FutureExt;
use futures_util::future::join_all;
use trimtab::ErrorCode::{AlreadyExists, Compacted, Internal, NotFound, Overloaded, Refused, Unavailable};
use trimtab::{CellRegistration, Clock, Effect, Limits, Query, StopRequest, Store, Timestamp, Timing, WatchOptions};
use trimtab_engine::backend::Fault;

use crate::support::world::{On, Site, World};
use crate::support::{address, code, holder, lobby, next_item, process, seconds, until};

on_both_backends!(
    a_write_whose_reply_is_lost_succeeds_once,
    a_lost_reply_still_tells_winners_from_losers,
    a_request_that_arrives_after_its_retry_is_fenced,
    an_outage_says_whether_the_write_may_have_landed,
    reads_refusals_and_no_ops_wait_for_current_state,
    readers_share_a_barrier_and_writers_a_batch,
    commands_on_one_key_never_share_a_batch,
    one_dead_lease_fails_no_other_call,
    overload_is_refused_at_once,
    a_panic_fails_its_call_and_the_store_goes_on,
    shutdown_finishes_writes_in_flight,
    a_restore_to_an_earlier_revision_is_noticed,
    a_restore_is_noticed_after_others_have_used_our_revisions,
    a_garbled_identity_is_replaced_and_a_newer_format_is_left_alone,
    passes_asked_for_during_a_pass_share_the_next,
    a_read_that_is_left_unpolled_holds_up_no_other,
);

fn is_send<T: Send>(value: T) -> T {
    value
}

async fn a_write_whose_reply_is_lost_succeeds_once(on: On) {
    let mut world = World::new(on).await;
    world.faulty.lose_next_reply();
    // A blind retry would find its own record, and report that it exists.
    let created = is_send(world.lrps.change_desired_lrp(None, Some(&lobby(0)))).await.unwrap().unwrap();
    assert_eq!(created.effect, Effect::Created);
    world.faulty.lose_next_reply();
    world.lrps.request_stop_lrp_instance(&StopRequest::new("lobby", 0, "k1")).await.unwrap();
    world.faulty.lose_next_reply();
    assert_eq!(world.lrps.remove_desired_lrp("lobby").await, Ok(true));
    assert_eq!(world.kinds().await, ["desired_created", "stop_requested", "desired_removed"]);
}

async fn a_lost_reply_still_tells_winners_from_losers(on: On) {
    let world = World::new(on).await;
    world.lrps.desire_lrp(&lobby(9)).await.unwrap();
    let (other, _) = world.site.open(Store::builder()).await;
    world.store.revision().await.unwrap();
    world.faulty.set_deaf(true);
    other.lrps().report_actual_lrp_as_starting(&holder(4, "rival@birch")).await.unwrap();

    (0..8).for_each(|_| world.faulty.lose_next_reply());
    let claims = join_all((0..9).map(|index| world.claim(index, "k@ash")));
    let hear_again = async {
        let claimed =
            async || other.lrps().get_all_actual_lrps(&Query::all().cell_id("ash")).await.unwrap().items.len();
        until("the claims land", async || claimed().await > 0).await;
        world.faulty.set_deaf(false);
    };
    let (claims, ()) = tokio::join!(claims, hear_again);
    let outcomes: Vec<_> =
        claims.into_iter().map(|claim| claim.map(|record| record.tag.counter).map_err(|error| error.code())).collect();
    assert_eq!(outcomes, [Ok(1), Ok(1), Ok(1), Ok(1), Err(Refused), Ok(1), Ok(1), Ok(1), Ok(1)]);
}

async fn a_request_that_arrives_after_its_retry_is_fenced(on: On) {
    let world = World::new(on).await;
    let (store, faulty) = world.site.open(Store::builder()).await;
    let delayed = faulty.delay_next_commit();
    store.lrps().desire_lrp(&lobby(0)).await.unwrap();
    // The key is absent again, so the write's own guard would let it through. So would a lane that tidied its mark away.
    store.lrps().remove_desired_lrp("lobby").await.unwrap();
    store.shutdown().await;
    let late = delayed.await.unwrap();
    assert_eq!(world.site.writes_nothing(world.site.raw.commit(&late)).await.unwrap().applied, None);
}

async fn an_outage_says_whether_the_write_may_have_landed(on: On) {
    let world = World::new(on).await;
    let (hasty, faulty) = world.site.open(Store::builder().timing(Timing::default().call_timeout(seconds(2)))).await;
    let lrps = hasty.lrps();

    let mut held = faulty.hold_next_commit();
    let sent = process("sent", 0);
    let (sent, ()) = tokio::join!(lrps.desire_lrp(&sent), held.arrived());
    faulty.set_down(true);
    let (unsent, read) =
        tokio::join!(async { lrps.desire_lrp(&process("unsent", 0)).await }, lrps.get_desired_lrp("sent"));
    let (sent, unsent, read) = (sent.unwrap_err(), unsent.unwrap_err(), read.unwrap_err());
    assert_eq!([sent.code(), unsent.code(), read.code()], [Unavailable; 3]);
    assert_eq!([sent.outcome_unknown(), unsent.outcome_unknown(), read.outcome_unknown()], [true, false, false]);
    assert!(read.to_string().contains("the link is down"), "{read}");
    assert_eq!(lrps.get_all_desired_lrps(&Query::all().stale(true)).await.unwrap().items, []);

    faulty.set_down(false);
    drop(held);
    until("the store recovers", async || lrps.get_desired_lrp("sent").await.is_ok()).await;
    hasty.shutdown().await;
    assert_eq!(code(world.lrps.get_desired_lrp("unsent").await), NotFound);
}

async fn reads_refusals_and_no_ops_wait_for_current_state(on: On) {
    let world = World::running(on).await;
    let (behind, faulty) = world.site.open(Store::builder()).await;
    faulty.set_deaf(true);
    world.crash(0, "k1@ash").await.unwrap();
    world.lrps.desire_lrp(&lobby(1).annotation("new")).await.unwrap();
    world.lrps.desire_lrp(&process("chat", 0)).await.unwrap();

    // On what this store has seen, the claim would be refused, the run a no-op, chat absent and its creation fine.
    let (lrps, k1, k2, report, chat) =
        (behind.lrps(), holder(0, "k1@ash"), holder(0, "k2@ash"), address(), process("chat", 0));
    assert_eq!(lrps.get_all_desired_lrps(&Query::all().stale(true)).await.unwrap().items[0].annotation, "");
    let hear_again = async {
        until("the barrier is asked", async || *faulty.revision_reads.lock().unwrap() > 1).await;
        faulty.set_deaf(false);
    };
    let (claim, run, read, create, ()) = tokio::join!(
        lrps.report_actual_lrp_as_starting(&k2),
        lrps.report_actual_lrp_as_running(&k1, &report),
        lrps.get_desired_lrp("chat"),
        lrps.change_desired_lrp(None, Some(&chat)),
        hear_again,
    );
    assert_eq!(
        (claim.unwrap().holder(), code(run), read.is_ok(), code(create)),
        (Some(k2), Refused, true, AlreadyExists)
    );
}

async fn readers_share_a_barrier_and_writers_a_batch(on: On) {
    let world = World::new(on).await;
    world.lrps.desire_lrp(&lobby(100)).await.unwrap();
    *world.faulty.revision_reads.lock().unwrap() = 0;
    let reads = tokio::task::unconstrained(join_all((0..25).map(|_| world.lrps.get_desired_lrp("lobby")))).await;
    assert!(reads.iter().all(Result::is_ok));
    // The periodic probe may add a round, or take some readers into its own.
    assert!(*world.faulty.revision_reads.lock().unwrap() <= 4);

    let mut busy: Vec<_> = (0..world.site.raw.traits().workers).map(|_| world.faulty.hold_next_commit()).collect();
    let mut claims: Vec<_> = (0..100).map(|index| world.claim(index, "k@ash").boxed_local()).collect();
    for (claim, held) in claims.iter_mut().zip(&mut busy) {
        assert!(claim.now_or_never().is_none());
        held.arrived().await;
    }
    claims.iter_mut().for_each(|claim| assert!(claim.now_or_never().is_none()));
    // An owner takes commands in order, so the claims are all queued once this is answered.
    world.lrps.remove_desired_lrp("ghost").await.unwrap();
    world.faulty.commits.lock().unwrap().clear();
    let workers = std::mem::take(&mut busy).len();
    assert!(join_all(claims).await.iter().all(Result::is_ok));
    assert_eq!(*world.faulty.commits.lock().unwrap(), [100 - workers + 1]);
}

async fn commands_on_one_key_never_share_a_batch(on: On) {
    let world = World::unclaimed(on).await;
    let (other, _) = world.site.open(Store::builder()).await;
    let handles = [world.lrps.clone(), other.lrps()];
    let write = async |number: usize| {
        handles[number % 2].fail_placement("lobby", 0, &number.to_string()).await.unwrap().unwrap()
    };
    let mut counters: Vec<u64> = join_all((0..40).map(write)).await.iter().map(|record| record.tag.counter).collect();
    counters.sort_unstable();
    assert_eq!(counters, (1..=40).collect::<Vec<_>>());
}

async fn one_dead_lease_fails_no_other_call(on: On) {
    let timing = Timing::default().stop_request_ttl(seconds(3600));
    let world = World::at(Site::new(on), Store::builder().timing(timing)).await;
    world.lrps.desire_lrp(&lobby(20)).await.unwrap();
    let stop = async |index| world.lrps.request_stop_lrp_instance(&StopRequest::new("lobby", index, "gone")).await;
    join_all((0..20).map(stop)).await;
    while let Some(key) = world.site.keys("stop/").await.pop() {
        world.site.expire(&key).await;
    }
    world.store.revision().await.unwrap();

    let (stops, claims) =
        tokio::join!(join_all((0..20).map(stop)), join_all((0..20).map(|index| world.claim(index, "k@ash"))));
    assert!(stops.iter().all(Result::is_ok) && claims.iter().all(Result::is_ok), "{stops:?} {claims:?}");
    assert_eq!(world.stops().await.len(), 20);
}

async fn overload_is_refused_at_once(on: On) {
    let (store, faulty) = Site::new(on).open(Store::builder().limits(Limits::default().calls_max(1))).await;
    let (lrps, first, ash) = (store.lrps(), lobby(0), CellRegistration::new("ash", "linux").ttl(seconds(600)));
    store.cells().heartbeat(&ash).await.unwrap();
    let mut held = faulty.hold_next_commit();
    let second = async {
        held.arrived().await;
        let refused = lrps.desire_lrp(&process("chat", 0)).now_or_never().unwrap().unwrap_err();
        assert_eq!((refused.code(), refused.outcome_unknown()), (Overloaded, false));
        assert_eq!(code(lrps.get_desired_lrp("chat").await), NotFound);
        assert!(store.cells().heartbeat(&ash).await.unwrap().present);
        drop(held);
    };
    tokio::join!(lrps.desire_lrp(&first), second).0.unwrap();
}

#[derive(Clone, Default)]
struct TrappedClock(Arc<AtomicBool>);

impl Clock for TrappedClock {
    fn now(&self) -> Timestamp {
        assert!(!self.0.swap(false, Ordering::SeqCst), "a panic that the test asked for");
        SystemTime::now().into()
    }
}

async fn a_panic_fails_its_call_and_the_store_goes_on(on: On) {
    let (site, clock) = (Site::new(on), TrappedClock::default());
    let (store, faulty) = site.open(Store::builder().clock(clock.clone())).await;
    let lrps = store.lrps();
    for round in 0..3 {
        clock.0.store(true, Ordering::SeqCst);
        let in_the_actor = lrps.desire_lrp(&lobby(round)).await.unwrap_err();
        faulty.panic_in_next_commit();
        let in_the_committer = lrps.desire_lrp(&lobby(round)).await.unwrap_err();
        assert_eq!([in_the_actor.code(), in_the_committer.code()], [Internal; 2]);
        assert_eq!([in_the_actor.outcome_unknown(), in_the_committer.outcome_unknown()], [false, true]);
        assert_eq!(lrps.desire_lrp(&lobby(round)).await.unwrap().record.tag.unwrap().counter, u64::from(round));
    }
}

async fn shutdown_finishes_writes_in_flight(on: On) {
    let site = Site::new(on);
    let (store, faulty) = site.open(Store::builder()).await;
    let mut watch = store.watch(WatchOptions::new()).await.unwrap();
    let (lrps, wanted, mut held) = (store.lrps(), lobby(2), faulty.hold_next_commit());
    let shut_down = async {
        held.arrived().await;
        let mut shutdown = store.shutdown().boxed_local();
        assert!((&mut shutdown).now_or_never().is_none());
        assert_eq!(code(lrps.desire_lrp(&process("late", 1)).await), Unavailable);
        drop(held);
        shutdown.await;
    };
    tokio::join!(lrps.desire_lrp(&wanted), shut_down).0.unwrap();

    assert_eq!(
        site.keys("").await,
        ["actual/lobby/0000000000", "actual/lobby/0000000001", "desired/lobby", "identity"]
    );
    crate::support::take(&mut watch, 3).await;
    assert!(next_item(&mut watch).await.is_none());
    assert_eq!([code(lrps.get_desired_lrp("lobby").await), code(store.status().await)], [Unavailable; 2]);
}

async fn a_restore_to_an_earlier_revision_is_noticed(on: On) {
    let world = World::unclaimed(on).await;
    let backup = Site::private(on);
    for key in ["identity", "desired/lobby"] {
        backup.set(key, Some(std::str::from_utf8(&world.site.get(key).await.unwrap().bytes).unwrap())).await;
    }
    let mut watch = world.store.watch(WatchOptions::new()).await.unwrap();
    let old_cursor = watch.cursor().clone();
    world.faulty.replace(backup.raw.clone());

    assert_eq!(code(next_item(&mut watch).await.unwrap()), Compacted);
    assert_eq!(world.actuals().await, [""; 0]);
    assert_eq!(world.pass().await.rules.created, 1);
    let mut resumed = world.store.watch(WatchOptions::new().after(old_cursor)).await.unwrap();
    assert_eq!(code(next_item(&mut resumed).await.unwrap()), Compacted);

    // A fault that will not pass is the caller's to see.
    world.faulty.fail_next_commit(Fault::Rejected("permission denied".into()));
    assert_eq!(world.claim(0, "k@ash").await.unwrap_err().to_string(), "permission denied");
}

async fn a_restore_is_noticed_after_others_have_used_our_revisions(on: On) {
    for undone in [Some("later"), None] {
        let (site, backup) = (Site::private(on), Site::private(on));
        let (store, faulty) = site.open(Store::builder()).await;
        backup.set("identity", Some(std::str::from_utf8(&site.get("identity").await.unwrap().bytes).unwrap())).await;
        for site in [&site, &backup] {
            site.set("desired/lobby", Some("earlier")).await;
        }
        site.set("desired/lobby", undone).await;
        for _ in 0..3 {
            backup.set("another-users", Some("")).await;
        }
        let mut watch = store.watch(WatchOptions::new()).await.unwrap();
        faulty.replace(backup.raw.clone());

        assert_eq!(code(next_item(&mut watch).await.unwrap()), Compacted);
        assert_eq!(store.lrps().remove_desired_lrp("lobby").await, Ok(true));
    }
}

async fn a_garbled_identity_is_replaced_and_a_newer_format_is_left_alone(on: On) {
    let world = World::unclaimed(on).await;
    let mut watch = world.store.watch(WatchOptions::new()).await.unwrap();
    world.site.set("identity", Some("garbage")).await;
    assert_eq!(code(next_item(&mut watch).await.unwrap()), Compacted);
    assert_eq!(world.actuals().await, ["0 unclaimed"]);

    world.site.set("identity", Some(r#"{"format": 2}"#)).await;
    let refused = world.site.writes_nothing(Store::builder().open_backend(world.faulty.clone())).await.unwrap_err();
    assert!(refused.to_string().ends_with("the store has format 2, which needs a newer release"), "{refused}");
}

async fn passes_asked_for_during_a_pass_share_the_next(on: On) {
    let world = World::unclaimed(on).await;
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    let mut held = world.faulty.hold_next_commit();
    let others = async {
        held.arrived().await;
        world.site.set("desired/chat", Some(&chat_with_one_instance(&world).await)).await;
        let mut queued: Vec<_> = (0..5).map(|_| world.lrps.converge_lrps().boxed_local()).collect();
        queued.iter_mut().for_each(|pass| assert!(pass.now_or_never().is_none()));
        drop(held);
        join_all(queued).await
    };
    // Had each run its own pass, only the first would have found chat's index missing.
    let created: Vec<_> =
        tokio::join!(world.pass(), others).1.iter().map(|report| report.as_ref().unwrap().rules.created).collect();
    assert_eq!(created, [1; 5]);
}

async fn chat_with_one_instance(world: &World) -> String {
    String::from_utf8(world.site.get("desired/lobby").await.unwrap().bytes).unwrap().replace("lobby", "chat")
}

async fn a_read_that_is_left_unpolled_holds_up_no_other(on: On) {
    let world = World::new(on).await;
    let mut left = world.store.revision().boxed_local();
    assert!((&mut left).now_or_never().is_none());
    let revision = world.store.revision().await.unwrap();
    assert!(left.await.unwrap() <= revision);
}
