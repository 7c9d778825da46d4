//! Users' controllers and elections.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use trimtab::*;

use super::{Task, task};
use crate::support::world::{On, Site, World};
use crate::support::{PATIENCE, bad_fields, code, process, seconds, until};

on_both_backends!(
    it_is_called_for_its_resources_what_they_own_and_its_timers,
    a_resource_that_fails_panics_or_hangs_holds_up_no_other,
    no_write_of_a_deposed_controller_lands,
    while_leading_hands_over_and_fences,
    no_two_terms_have_one_number,
    busy_resources_do_not_keep_a_new_leader_from_the_rest,
);

/// Does what a task's `queue` says, and tells the test of each call.
struct Worker {
    calls: mpsc::UnboundedSender<(String, Store)>,
}

impl Controller for Worker {
    type Kind = Task;

    fn name(&self) -> &str {
        "worker"
    }

    async fn reconcile(&self, task: Resource<Task>, store: &Store) -> Result<Requeue, BoxError> {
        self.calls.send((task.metadata.name.clone(), store.clone()))?;
        match task.queue.as_str() {
            "fail" => Err("the printer is on fire".into()),
            "panic" => panic!("out of paper"),
            "hang" => std::future::pending().await,
            "busy" => Ok(Requeue::After(Duration::ZERO)),
            "later" => Ok(Requeue::After(seconds(60))),
            _ => Ok(Requeue::OnChange),
        }
    }

    fn concurrency(&self) -> usize {
        2
    }

    fn timeout(&self) -> Duration {
        Duration::from_millis(200)
    }

    fn resync_interval(&self) -> Duration {
        seconds(3600)
    }
}

struct Calls(mpsc::UnboundedReceiver<(String, Store)>);

impl Calls {
    /// Waits for a call about `name`, and gives the store that it was handed.
    async fn next(&mut self, name: &str) -> Store {
        let found = async {
            loop {
                match self.0.recv().await.unwrap() {
                    (called, store) if called == name => return store,
                    _ => {}
                }
            }
        };
        tokio::time::timeout(PATIENCE, found).await.expect("it was never reconciled")
    }
}

/// Its lease is too long to run out.
fn process_named(name: &str) -> StoreBuilder {
    Store::builder().name(name).timing(Timing::default().leader_ttl(seconds(3600)))
}

fn worker(name: &str) -> (StoreBuilder, Calls) {
    let (calls, received) = mpsc::unbounded_channel();
    (process_named(name).controller(Worker { calls }), Calls(received))
}

async fn it_is_called_for_its_resources_what_they_own_and_its_timers(on: On) {
    let (builder, mut calls) = worker("one");
    let world = World::at(Site::new(on), builder).await;
    let tasks: Api<Task> = world.store.api("default");
    // After this call the first resync is over, and so each later call has one cause.
    tasks.create(&task("first", "")).await.unwrap();
    calls.next("first").await;

    let owner = tasks.create(&task("a", "")).await.unwrap();
    calls.next("a").await;
    world.lrps.desire_lrp(&process("lobby", 0).owned_by(&owner)).await.unwrap();
    calls.next("a").await;

    tasks.create(&task("b", "later")).await.unwrap();
    calls.next("b").await;
    let moving = async {
        loop {
            world.clock.advance(seconds(10));
            // Any event has the controller look at the clock.
            tasks.modify("first", |task| task.runs += 1).await.unwrap();
        }
    };
    tokio::select! { _ = calls.next("b") => {}, () = moving => {} }

    let status = world.store.status().await.unwrap();
    assert_eq!((status.duties["controller/worker"].as_deref(), status.leader), (Some("one"), None));
    assert_eq!(world.site.keys("leader/").await, [""; 0]);
    let twice = worker("two").0.controller(Worker { calls: mpsc::unbounded_channel().0 });
    assert_eq!(bad_fields(twice.open_in_memory().await), ["controller"]);
}

async fn a_resource_that_fails_panics_or_hangs_holds_up_no_other(on: On) {
    let (builder, mut calls) = worker("one");
    let world = World::at(Site::new(on), builder).await;
    let tasks: Api<Task> = world.store.api("default");
    let warnings = async || world.store.status().await.unwrap().warnings.join("\n");
    for (queue, cause) in [("fail", "the printer is on fire"), ("panic", "out of paper"), ("hang", "did not finish")] {
        tasks.create(&task(queue, queue)).await.unwrap();
        for _ in 0..3 {
            calls.next(queue).await;
        }
        until("status says why", async || warnings().await.contains(cause)).await;
        tasks.put(&task("sound", queue.to_uppercase().as_str())).await.unwrap();
        calls.next("sound").await;
        tasks.put(&task(queue, "mended")).await.unwrap();
        until("it recovers", async || !warnings().await.contains("the controller Task/worker fails")).await;
    }
    assert!(world.store.metrics().await.contains("trimtab_controller_failures_total{controller=\"Task/worker\"}"));
}

/// Every way to write through a store that has lost its term, whether or not it knows that.
async fn every_write_is_refused(fenced: &Store, site: &Site) {
    let (tasks, web) = (fenced.api::<Task>("default"), process("web", 1));
    let attempts = async {
        [
            tasks.put(&task("late", "")).await.map(drop),
            tasks.modify("a", |task| task.runs += 1).await.map(drop),
            tasks.delete("a").await.map(drop),
            fenced.transact(|tx| tx.create(&task("later", ""))).await.map(drop),
            fenced.lrps().desire_lrp(&web).await.map(drop),
            fenced.cells().forget("ash").await.map(drop),
            fenced.converge().await.map(drop),
            fenced.domains().upsert("us", seconds(60)).await.map(drop),
            fenced.ports().allocate("ash", "default", "x", "x", 1, false).await.map(drop),
        ]
    };
    let users = async || {
        site.dump().await.into_iter().filter(|(key, _)| !key.starts_with("lane/") && !key.starts_with("controller/"))
    };
    let before = Vec::from_iter(users().await);
    assert_eq!(attempts.await.map(code), [ErrorCode::Unavailable; 9]);
    assert_eq!(Vec::from_iter(users().await), before);
}

async fn no_write_of_a_deposed_controller_lands(on: On) {
    let ((first, mut first_calls), (second, mut second_calls)) = (worker("one"), worker("two"));
    let world = World::at(Site::new(on), first).await;
    world.store.api("default").create(&task("a", "")).await.unwrap();
    let fenced = first_calls.next("a").await;

    // Its write is on the wire when its lease ends and another process takes over.
    let mut held = world.faulty.hold_next_commit();
    let depose = async {
        held.arrived().await;
        world.site.expire(&world.site.keys("controller/worker/").await[0]).await;
        let (successor, _) = world.site.open(second).await;
        assert!(second_calls.next("a").await.term() > fenced.term());
        drop(held);
        successor
    };
    let tasks = fenced.api::<Task>("default");
    let (late, successor) = tokio::join!(tasks.modify("a", |task| task.runs = 99), depose);
    assert_eq!(code(late), ErrorCode::Unavailable);
    assert_eq!(successor.api::<Task>("default").get("a").await.unwrap().runs, 0);
    every_write_is_refused(&fenced, &world.site).await;

    successor.shutdown().await;
    until("the first leads again", async || first_calls.next("a").await.term() > fenced.term()).await;
    every_write_is_refused(&fenced, &world.site).await;
}

async fn while_leading_hands_over_and_fences(on: On) {
    let world = World::at(Site::new(on), process_named("one")).await;
    let (terms, mut begun) = mpsc::unbounded_channel();
    let finish = Arc::new(tokio::sync::Notify::new());
    let work = async |fenced: Store| {
        terms.send(fenced).unwrap();
        finish.notified().await;
        "done"
    };
    let interfere = async {
        let first = begun.recv().await.unwrap();
        first.api("default").create(&task("a", "")).await.unwrap();
        first.converge().await.unwrap();
        let largest =
            |tx: &mut Transaction<'_, '_>| (0..62).try_for_each(|n| tx.create(&task(&format!("t{n}"), "")).map(drop));
        first.transact(largest).await.unwrap();
        assert_eq!(bad_fields(first.while_leading("inner", async |_| ()).await), ["store"]);
        world.site.expire(&world.site.keys("controller/nightly/").await[0]).await;
        let second = begun.recv().await.unwrap();
        every_write_is_refused(&first, &world.site).await;
        second.api("default").create(&task("b", "")).await.unwrap();
        finish.notify_one();
        second
    };
    let (result, last) = tokio::join!(world.store.while_leading("nightly", work), interfere);
    assert_eq!((result.unwrap(), world.site.keys("controller/").await.len()), ("done", 0));
    every_write_is_refused(&last, &world.site).await;

    assert_eq!(bad_fields(world.store.while_leading("a/b", async |_| ()).await), ["name"]);
    let waiting = world.store.while_leading("nightly", |_| std::future::pending::<()>());
    assert_eq!(code(tokio::join!(waiting, world.store.shutdown()).0), ErrorCode::Unavailable);
}

async fn no_two_terms_have_one_number(on: On) {
    let world = World::new(on).await;
    let terms = (0..8).map(|_| world.store.while_leading("nightly", async |fenced| fenced.term().unwrap()));
    let terms = futures_util::future::try_join_all(terms).await.unwrap();
    assert_eq!(std::collections::BTreeSet::from_iter(terms).len(), 8);
}

async fn busy_resources_do_not_keep_a_new_leader_from_the_rest(on: On) {
    let world = World::new(on).await;
    for (name, queue) in [("a", "busy"), ("b", "busy"), ("c", "busy"), ("z", "")] {
        world.store.api("default").create(&task(name, queue)).await.unwrap();
    }
    let (builder, mut calls) = worker("one");
    let _leader = world.site.open(builder).await;
    calls.next("z").await;
}

#[test]
fn a_controller_outlives_the_runtime_that_opened_its_store() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let (builder, mut calls) = worker("one");
    let store = runtime().block_on(builder.open_in_memory()).unwrap();
    runtime().block_on(async {
        store.api("default").create(&task("a", "")).await.unwrap();
        calls.next("a").await;
    });
}
