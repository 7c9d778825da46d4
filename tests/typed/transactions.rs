//! Users' transactions.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use trimtab::*;

use super::{Task, task};
use crate::support::world::{On, World};
use crate::support::{bad_fields, code, process};

on_both_backends!(
    a_record_its_process_and_its_ports_land_at_one_revision,
    an_error_or_a_panic_writes_nothing,
    a_failed_call_can_be_handled_and_leaves_no_trace,
    transactions_of_two_processes_share_no_port_and_lose_no_update,
    one_past_the_limit_is_refused_and_one_at_it_lands,
);

/// A task with a process of one instance, and two separate ports.
pub fn launch(tx: &mut Transaction<'_, '_>, name: &str) -> Result<Vec<u16>> {
    let owner = tx.create(&task(name, "fast"))?;
    tx.desire_lrp(&process(name, 1).owned_by(&owner))?;
    let mut ports = tx.allocate_ports("ash", "default", name, 1, &owner)?;
    ports.extend(tx.allocate_ports("ash", "default", &format!("{name}-debug"), 1, &owner)?);
    Ok(ports)
}

async fn a_record_its_process_and_its_ports_land_at_one_revision(on: On) {
    let mut world = World::new(on).await;
    let ports = world.store.transact(|tx| launch(tx, "lobby")).await.unwrap();
    assert_ne!(ports[0], ports[1]);
    assert_eq!(world.actuals().await, ["0 unclaimed"]);
    let events = world.events().await;
    let together = events.iter().filter(|event| event.cursor.position.revision == events[0].cursor.position.revision);
    let kinds = Vec::from_iter(together.map(|event| event.kind().as_str()));
    assert_eq!(kinds, ["desired_created", "port_holding_created", "port_holding_created", "object_created"]);
}

async fn an_error_or_a_panic_writes_nothing(on: On) {
    let world = World::new(on).await;
    let failing = world.store.transact(|tx| launch(tx, "a").and_then(|_| tx.scale_lrp("absent", 1)));
    assert_eq!(code(world.site.writes_nothing(failing).await), ErrorCode::NotFound);
    let panicking = world.store.transact(|tx| launch(tx, "a").map(|ports| ports[2]));
    assert_eq!(code(world.site.writes_nothing(panicking).await), ErrorCode::Internal);
    world.store.transact(|tx| launch(tx, "a")).await.unwrap();
}

async fn a_failed_call_can_be_handled_and_leaves_no_trace(on: On) {
    let world = World::new(on).await;
    let body = |tx: &mut Transaction<'_, '_>| {
        let mut own = tx.create(&task("a", "fast"))?;
        let refusals = [
            tx.create(&task("a", "slow")).map(drop),
            tx.allocate_ports("nowhere", "default", "a", 1, &own).map(drop),
            tx.desire_lrp(&process("no way", 1)).map(drop),
        ];
        own.runs = refusals.iter().filter(|refusal| refusal.is_err()).count() as u32;
        tx.put(&own)?;
        tx.get::<Task>("default", "a")
    };
    let seen = world.store.transact(body).await.unwrap().unwrap();
    assert_eq!((seen.runs, &world.store.api("default").get("a").await.unwrap()), (3, &seen));
    assert_eq!(world.site.keys("port-holding/").await, [""; 0]);
}

async fn transactions_of_two_processes_share_no_port_and_lose_no_update(on: On) {
    let world = World::new(on).await;
    let stores = [world.store.clone(), world.site.open(Store::builder()).await.0];
    stores[0].api("default").create(&task("counter", "")).await.unwrap();
    let all = (0..20).map(|number| {
        stores[number % 2].transact(move |tx| {
            let mut counter = tx.get::<Task>("default", "counter")?.ok_or_else(|| Error::not_found("it"))?;
            counter.runs += 1;
            tx.put(&counter)?;
            launch(tx, &format!("t{number}"))
        })
    });
    let ports = BTreeSet::from_iter(join_all(all).await.into_iter().flat_map(Result::unwrap));
    assert_eq!((ports.len(), stores[1].api::<Task>("default").get("counter").await.unwrap().runs), (40, 20));
}

async fn one_past_the_limit_is_refused_and_one_at_it_lands(on: On) {
    let world = World::new(on).await;
    let create = |count: usize| {
        world.store.transact(move |tx| (0..count).try_for_each(|n| tx.create(&task(&format!("t{n}"), "")).map(drop)))
    };
    assert_eq!(bad_fields(world.site.writes_nothing(create(63)).await), ["transaction"]);
    assert_eq!(bad_fields(create(1_000_000).await), ["transaction"]);
    create(62).await.unwrap();
    assert_eq!(world.site.keys("object/").await.len(), 62);
}
