//! Seeded random work through two stores: safety throughout, then convergence once it stops.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::join_all;
use trimtab::{
    ActualLrp, ActualState, CellRegistration, Change, ErrorCode, Event, Presence, Query, StopRequest, Store,
    WatchOptions,
};

use crate::support::world::{On, World};
use crate::support::{address, holder, lobby, seconds, take};

on_both_backends!(random_work_keeps_the_invariants_and_then_converges);

const CELLS: [&str; 3] = ["ash", "birch", "cedar"];

async fn random_call(world: &World, store: &Store, seed: u64) -> trimtab::Result<()> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (lrps, index, cell) = (store.lrps(), random.u32(0..3), CELLS[random.usize(..3)]);
    let held = lrps.get_actual_lrps_by_process_guid("lobby", Some(index)).await?.items;
    let stranger = holder(index, &format!("k{}@{cell}", random.u32(..6)));
    let who = random.choice(held).and_then(|record| record.holder()).filter(|_| random.u8(..4) > 0).unwrap_or(stranger);
    match random.u8(..20) {
        0 | 1 => lrps.desire_lrp(&lobby(random.u32(0..4))).await.map(drop),
        2 if random.bool() => lrps.remove_desired_lrp("lobby").await.map(drop),
        2 => lrps.retire_actual_lrp("lobby", index).await,
        3..=5 => lrps.report_actual_lrp_as_starting(&who).await.map(drop),
        6..=8 => lrps.report_actual_lrp_as_running(&who, &address()).await.map(drop),
        9 | 10 => lrps.crash_actual_lrp(&who, "boom").await.map(drop),
        11 => lrps.evacuate_actual_lrp(&who).await.map(drop),
        12 => lrps.remove_actual_lrp_for_index("lobby", index, &who.instance_guid).await,
        13 => lrps.request_stop_lrp_instance(&StopRequest::new("lobby", index, who.instance_guid)).await,
        14 => store.cells().end_presence(cell).await,
        15 => store.cells().heartbeat(&CellRegistration::new(cell, "linux").ttl(seconds(3600))).await.map(drop),
        16 => {
            world.clock.advance(seconds(random.u64(..400)));
            Ok(())
        }
        _ => lrps.converge_lrps().await.map(drop),
    }
}

/// Applies events to a plain map, checking that each follows from the last and leaves every slot sound.
fn replay(records: &mut BTreeMap<String, ActualLrp>, events: &[Event]) {
    for (position, event) in events.iter().enumerate() {
        let id = |record: &ActualLrp| record.tag.epoch.to_string();
        match &event.change {
            Change::ActualCreated { after, .. } => assert_eq!(records.insert(id(after), (**after).clone()), None),
            Change::ActualChanged { before, after, .. } => {
                assert_eq!(records.insert(id(after), (**after).clone()).as_ref(), Some(&**before));
                assert_eq!(after.tag.counter, before.tag.counter + 1);
                assert!(
                    !before.stopping || after.stopping || after.holder() != before.holder(),
                    "a stop was taken back"
                );
            }
            Change::ActualRemoved { before, .. } => assert_eq!(records.remove(&id(before)).as_ref(), Some(&**before)),
            Change::Corrupt { .. } => panic!("a rule stored an unsound value: {event:?}"),
            _ => {}
        }
        let revision = |event: &Event| event.cursor.position.revision;
        if events.get(position + 1).is_none_or(|next| revision(next) > revision(event)) {
            let (mut presences, mut running, mut instances) = (HashSet::new(), HashSet::new(), HashSet::new());
            for record in records.values() {
                assert!(presences.insert((record.index, record.presence)));
                assert!(record.state != ActualState::Running || running.insert(record.index));
                assert!(record.instance_guid.as_ref().is_none_or(|guid| instances.insert((record.index, guid))));
            }
        }
    }
}

async fn random_work_keeps_the_invariants_and_then_converges(on: On) {
    for seed in 0..4 {
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World::new(on).await;
        let (other, _) = world.site.open(Store::builder().clock(world.clock.clone())).await;
        let mut other_watch = other.watch(WatchOptions::new()).await.unwrap();
        for _ in 0..75 {
            let calls =
                [&world.store, &other, &world.store, &other].map(|store| random_call(&world, store, random.u64(..)));
            for error in join_all(calls).await.into_iter().filter_map(Result::err) {
                assert!(matches!(error.code(), ErrorCode::Refused | ErrorCode::NotFound), "{error:?}");
            }
        }
        calm_down(&world).await;

        let events = world.events().await;
        assert_eq!(take(&mut other_watch, events.len()).await, events);
        let mut records = BTreeMap::new();
        replay(&mut records, &events);
        let mut replayed: Vec<_> = records.into_values().collect();
        replayed.sort_by_key(|record| record.index);
        assert_eq!(replayed, other.lrps().get_all_actual_lrps(&Query::all()).await.unwrap().items);
    }
}

/// Plays obedient cells and a scheduler until two copies run, and checks that a pass then writes nothing.
async fn calm_down(world: &World) {
    world.lrps.desire_lrp(&lobby(2)).await.unwrap();
    for (round, cell) in CELLS.into_iter().enumerate() {
        world.appear(cell).await;
        world.clock.advance(seconds(16 * 60));
        world.pass().await;
        for record in world.lrps.get_all_actual_lrps(&Query::all()).await.unwrap().items {
            if record.stopping {
                world.lrps.remove_actual_lrp(&record).await.unwrap();
            } else if record.presence == Presence::Ordinary && record.state != ActualState::Running {
                world.run(record.index, &format!("calm{round}@ash")).await.unwrap();
            }
        }
    }
    world.pass().await;
    let totals = world.site.writes_nothing(world.pass()).await.totals;
    assert_eq!(
        (totals.running, totals.claimed + totals.unclaimed + totals.crashed),
        (2, 0),
        "{:?}",
        world.actuals().await
    );
    assert_eq!(world.site.keys("tombstone").await, [""; 0]);
}
