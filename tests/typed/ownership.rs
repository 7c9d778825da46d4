//! Owners and finalizers.

use trimtab::*;

use super::transactions::launch;
use super::{Task, task};
use crate::support::daemon::Daemon;
use crate::support::world::{On, Site, World};
use crate::support::{code, process, until};

on_both_backends!(
    deleting_an_owner_deletes_all_that_it_owns,
    what_one_write_cannot_take_along_is_collected_by_the_leader,
    a_finalizer_holds_a_deletion_back_with_all_that_is_owned,
    an_owner_is_one_life_of_an_object,
    an_owner_takes_nothing_that_is_anothers,
    an_owner_of_large_records_can_be_deleted,
);

async fn is_all_gone(site: &Site) -> bool {
    [site.keys("object/").await, site.keys("desired/").await, site.keys("port-holding/").await].concat().is_empty()
}

async fn deleting_an_owner_deletes_all_that_it_owns(on: On) {
    let world = World::new(on).await;
    let tasks: Api<Task> = world.store.api("default");
    world.store.transact(|tx| launch(tx, "lobby")).await.unwrap();
    let child = tasks.create(&task("child", "").owned_by(&tasks.get("lobby").await.unwrap())).await.unwrap();
    world.lrps.desire_lrp(&process("helper", 0).owned_by(&child)).await.unwrap();
    world.run(0, "k1@ash").await.unwrap();
    // A manifest that says nothing of the owner keeps it.
    world.lrps.desire_lrp(&process("lobby", 1).annotation("again")).await.unwrap();

    assert!(tasks.delete("lobby").await.unwrap());
    assert!(is_all_gone(&world.site).await);
    assert_eq!(world.stops().await, ["0 k1@ash"]);
}

async fn what_one_write_cannot_take_along_is_collected_by_the_leader(on: On) {
    let world = World::at(Site::new(on), Store::builder().converge(true)).await;
    let tasks: Api<Task> = world.store.api("default");
    let owner = tasks.create(&task("owner", "")).await.unwrap();
    for number in 0..80 {
        world.lrps.desire_lrp(&process(&format!("p{number}"), 0).owned_by(&owner)).await.unwrap();
    }
    tasks.delete("owner").await.unwrap();
    until("all are gone", async || is_all_gone(&world.site).await).await;
}

async fn a_finalizer_holds_a_deletion_back_with_all_that_is_owned(on: On) {
    let world = World::new(on).await;
    let tasks: Api<Task> = world.store.api("default");
    world.store.transact(|tx| launch(tx, "a")).await.unwrap();
    tasks.modify("a", |task| _ = task.metadata.finalizers.insert("work.example/archive".to_owned())).await.unwrap();

    assert!(tasks.delete("a").await.unwrap());
    assert!(tasks.get("a").await.unwrap().metadata.deletion_time.is_some());
    world.lrps.get_desired_lrp("a").await.unwrap();
    assert_eq!(code(tasks.put(&task("a", "again")).await), ErrorCode::Conflict);
    world.clock.advance(crate::support::seconds(600));
    let warnings = world.store.status().await.unwrap().warnings;
    assert!(warnings.iter().any(|warning| warning.contains("waits for work.example/archive")), "{warnings:?}");

    tasks.modify("a", |task| task.metadata.finalizers.clear()).await.unwrap();
    assert!(is_all_gone(&world.site).await);
}

async fn an_owner_is_one_life_of_an_object(on: On) {
    let world = World::new(on).await;
    let tasks: Api<Task> = world.store.api("default");
    let first = tasks.create(&task("a", "")).await.unwrap();
    tasks.delete("a").await.unwrap();
    tasks.create(&task("a", "")).await.unwrap();
    for owner in [&first, &task("never-stored", "")] {
        let refused = world.lrps.desire_lrp(&process("web", 1).owned_by(owner)).await.unwrap_err();
        assert!(refused.to_string().contains("owned_by"), "{refused}");
    }
}

async fn an_owner_takes_nothing_that_is_anothers(on: On) {
    let world = World::new(on).await;
    let (tasks, ports) = (world.store.api::<Task>("default"), world.store.ports());
    let theirs = world.lrps.desire_lrp(&process("a", 0)).await.unwrap().record;
    ports.allocate("ash", "default", "b", "them", 1, false).await.unwrap();
    for name in ["a", "b"] {
        assert_eq!(code(world.store.transact(move |tx| launch(tx, name)).await), ErrorCode::Conflict);
    }

    world.store.transact(|tx| launch(tx, "c")).await.unwrap();
    let adopted = process("a", 0).owned_by(&tasks.get("c").await.unwrap());
    world.lrps.desire_lrp_if(&adopted, Precondition::Tag(theirs.tag.unwrap())).await.unwrap();
    ports.allocate("ash", "default", "c", "them", 1, false).await.unwrap();
    tasks.delete("c").await.unwrap();
    assert_eq!(world.site.keys("desired/").await, [""; 0]);
    let held = ports.list_holdings(&Query::all()).await.unwrap().items;
    assert_eq!(
        Vec::from_iter(held.iter().map(|held| (&*held.ref_id, held.owned_by.is_some()))),
        [("b", false), ("c", false)]
    );
}

async fn an_owner_of_large_records_can_be_deleted(on: On) {
    let world = World::at(Site::new(on), Store::builder().converge(true)).await;
    let tasks: Api<Task> = world.store.api("default");
    let owner = tasks.create(&task("owner", "")).await.unwrap();
    for name in ["a", "b", "c", "d"] {
        tasks.create(&task(name, &"x".repeat(450_000)).with_finalizer("archive").owned_by(&owner)).await.unwrap();
    }
    tasks.delete("owner").await.unwrap();
    let all = async || tasks.list(&Query::all()).await.unwrap().items;
    until("each is marked", async || all().await.iter().all(|task| task.metadata.deletion_time.is_some())).await;
}

#[tokio::test]
async fn the_command_line_shows_a_held_deletion_and_can_force_it() {
    let daemon = Daemon::local().await;
    let owner = daemon.client.api("default").create(&task("a", "").with_finalizer("archive")).await.unwrap();
    daemon.client.desire_lrp(&process("web", 0).owned_by(&owner)).await.unwrap();
    assert!(daemon.cli("describe web").await.ok().contains("Task"));

    assert!(daemon.cli("delete object task/a").await.ok().contains("deleting"));
    assert!(daemon.cli("describe object task/a").await.ok().contains("archive"));
    assert!(daemon.cli("delete object task/a --force").await.ok().contains("deleted"));
    assert_eq!(code(daemon.client.get_desired_lrp("web").await), ErrorCode::NotFound);
}
