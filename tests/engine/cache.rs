//! What the cache keeps packed, and the snapshots that it makes again.

use trimtab::{Limits, Query, Store, WatchOptions};

use crate::support::world::{On, Site, World};
use crate::support::{lobby, process, take, until};

on_both_backends!(a_page_of_another_process_costs_only_the_writes_since_its_first);

async fn gauge(store: &Store, name: &str) -> f64 {
    let metrics = store.metrics().await;
    metrics.lines().find_map(|line| line.strip_prefix(&format!("trimtab_{name} "))).unwrap().parse().unwrap()
}

async fn a_page_of_another_process_costs_only_the_writes_since_its_first(on: On) {
    let (world, query) = (World::new(on).await, Query::all().limit(2));
    let (other, faulty) = world.site.open(Store::builder()).await;
    world.lrps.desire_lrp(&lobby(6)).await.unwrap();
    for turn in 0..3 {
        let then = world.lrps.get_all_actual_lrps(&Query::all()).await.unwrap().items;
        let next = world.lrps.get_all_actual_lrps(&query).await.unwrap().next.unwrap();
        world.claim(2 + turn, &format!("k{turn}@ash")).await.unwrap();
        world.run(2 + turn, &format!("k{turn}@ash")).await.unwrap();
        world.lrps.scale_lrp("lobby", [5, 9, 6][turn as usize]).await.unwrap();

        other.revision().await.unwrap();
        let reads = *faulty.range_reads.lock().unwrap();
        assert_eq!(other.lrps().get_all_actual_lrps(&Query::all().next(next)).await.unwrap().items, then[2..]);
        assert_eq!(*faulty.range_reads.lock().unwrap(), reads, "it listed the backend");
    }
}

#[tokio::test]
async fn events_that_were_packed_come_back_the_same_and_within_the_limit() {
    const LIMIT: usize = 512 * 1024;
    let builder = Store::builder().limits(Limits::default().history_bytes_max(LIMIT));
    let mut world = World::at(Site::in_memory(), builder).await;
    let (start, mut live) = (world.store.revision().await.unwrap(), Vec::new());
    for turn in 0..40 {
        world.lrps.desire_lrp(&lobby(turn + 1).annotation(turn.to_string())).await.unwrap();
        let holder = format!("k{turn}@{}", ["ash", "birch"][turn as usize % 2]);
        world.claim(turn, &holder).await.unwrap();
        world.run(turn, &holder).await.unwrap();
        if turn % 3 == 0 {
            world.crash(turn, &holder).await.unwrap();
        }
        live.extend(world.events().await);
    }
    // So it cannot come from the backend.
    world.site.raw.compact(world.store.revision().await.unwrap()).await.unwrap();
    for options in [WatchOptions::new().cell_id("birch"), WatchOptions::new(), WatchOptions::new().domain("eu")] {
        let expected = Vec::from_iter(live.iter().filter(|event| options.admits(&event.change)).cloned());
        assert_eq!(take(&mut world.store.watch(options.after(start)).await.unwrap(), expected.len()).await, expected);
        assert!(gauge(&world.store, "history_bytes").await <= LIMIT as f64);
    }
}

#[tokio::test]
async fn a_record_stays_decoded_only_while_it_is_in_demand() {
    let store = Store::builder().open_in_memory().await.unwrap();
    let stored = store.lrps().desire_lrp(&process("web", 0)).await.unwrap().record;
    until("it is kept", async || {
        for _ in 0..10 {
            assert_eq!(store.lrps().get_desired_lrp("web").await.as_ref(), Ok(&stored));
        }
        gauge(&store, "decoded_bytes").await > 0.0
    })
    .await;
    until("it is packed again", async || gauge(&store, "decoded_bytes").await == 0.0).await;
    assert_eq!(store.lrps().get_desired_lrp("web").await, Ok(stored));
}
