//! Gangs too large for one transaction: none or all, whatever happens to the writer.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use trimtab::ErrorCode::{AlreadyPlaced, Contention, InvalidGroup, Unavailable, UnitTimedOut};
use trimtab::SchedulingStatus::{Pending, Scheduled, Timeout};
use trimtab::{
    Binding, Change, Event, EventKind, Group, Limits, Member, Place, Placement, Query, Store, UnitKey, WatchOptions,
    json,
};

use crate::support::daemon::Daemon;
use crate::support::etcd::{SHARED, fresh_prefix};
use crate::support::faulty::Held;
use crate::support::units::{crowd, key, member, render};
use crate::support::world::{On, Site, World};
use crate::support::{code, next_item, seconds, take, until};

on_both_backends!(
    a_writer_that_stops_at_any_write_leaves_none_or_all,
    a_subscriber_who_catches_up_gets_the_same_events,
    what_changes_while_a_gang_is_staged_is_judged_when_it_is_published,
    a_bind_that_races_the_deadline_ends_as_one_or_the_other,
    rival_binds_never_mix,
    a_time_out_ends_many_assumptions_at_once,
    events_and_counts_follow_any_sequence_of_calls,
);

/// How many members a reader finds bound, by each way of reading.
async fn bound(world: &World) -> usize {
    let snapshot = world.units().snapshot().await.unwrap();
    let status = snapshot.get_unit_status(&key()).unwrap();
    let listed = status.members.iter().filter(|member| member.cell.is_some()).count();
    assert_eq!((status.unit.bound as usize, status.unit.status == Scheduled), (listed, listed > 0));
    listed
}

/// How many members were bound at each revision that bound any.
fn binds(events: &[Event]) -> Vec<usize> {
    let mut by_revision: BTreeMap<u64, usize> = BTreeMap::new();
    for event in events {
        if let Change::MemberCreated { after, .. } | Change::MemberChanged { after, .. } = &event.change {
            *by_revision.entry(event.cursor.position.revision).or_default() += usize::from(after.cell.is_some());
        }
    }
    by_revision.into_values().filter(|count| *count > 0).collect()
}

/// The members that a new snapshot stream starts with.
async fn streamed(world: &World) -> Vec<Member> {
    let (mut watch, mut members) = (world.units().watch(WatchOptions::new().snapshot(true)).await.unwrap(), Vec::new());
    loop {
        match next_item(&mut watch).await.unwrap().unwrap().change {
            Change::MemberCreated { after, .. } => members.push((*after).clone()),
            Change::Synced { .. } => return members,
            _ => {}
        }
    }
}

/// Another store, whose commits stop after so many. Its steps go one at a time.
async fn stalling(world: &World, commits: usize) -> (Store, Held) {
    let builder = Store::builder().clock(world.clock.clone()).limits(Limits::default().background_writes_max(1));
    let (writer, faulty) = world.site.open(builder).await;
    (0..commits).for_each(|_| drop(faulty.hold_next_commit()));
    (writer, faulty.hold_next_commit())
}

async fn a_writer_that_stops_at_any_write_leaves_none_or_all(on: On) {
    // One write begins, three stage, one publishes, three catch up and one ends.
    for (commits, retries) in (0..9).flat_map(|commits| [(commits, true), (commits, false)]) {
        let mut world = World::new(on).await;
        let group = render(150).timeout(seconds(3_600));
        let binding = crowd(&group, 150);
        world.units().add_group(&group).await.unwrap();
        world.add(member("w00003")).await;
        let (writer, mut held) = stalling(&world, commits).await;
        let writer = writer.units();
        tokio::select! {
            result = writer.bind_gang(&binding) => panic!("it ended within {commits} commits: {result:?}"),
            () = held.arrived() => {}
        }
        let expected = if commits > 4 { 150 } else { 0 };
        assert_eq!(bound(&world).await, expected, "after {commits} commits");
        let listed = world.units().list_members(&Query::all()).await.unwrap().items;
        assert_eq!((listed.len(), &streamed(&world).await), (expected.max(1), &listed));

        if retries {
            assert_eq!(world.units().bind_gang(&binding).await.unwrap().bound, 150);
        } else {
            world.clock.advance(seconds(30));
            world.pass().await;
        }
        // The write that was on its way arrives late. Only the very first could still land.
        drop(held);
        let expected = if retries { 150 } else { expected };
        if commits == 0 && !retries {
            until("the late write lands", async || !world.staging().await.is_empty()).await;
            world.pass().await;
        }
        assert_eq!((bound(&world).await, world.staging().await), (expected, vec![]), "after {commits} commits");
        assert_eq!(world.site.keys("member/").await.len(), expected.max(1));
        assert_eq!(binds(&world.events().await), Vec::from_iter((expected > 0).then_some(150)));
    }
}

async fn a_subscriber_who_catches_up_gets_the_same_events(on: On) {
    let mut world = World::new(on).await;
    let start = world.store.revision().await.unwrap();
    world.units().add_group(&render(300)).await.unwrap();
    world.assume("w00001", "oak").await.unwrap();
    world.units().bind_gang(&crowd(&render(300), 300)).await.unwrap();
    world.units().delete_member("w00002").await.unwrap();
    let live = world.events().await;
    assert_eq!((live.len(), live[302].kind()), (305, EventKind::UnitChanged));

    // A store that opens now has none of that in memory.
    let (late, _) = world.site.open(Store::builder()).await;
    assert_eq!(take(&mut late.watch(WatchOptions::new().after(start)).await.unwrap(), 305).await, live);
    let mut resumed = late.watch(WatchOptions::new().after(live[150].cursor.clone())).await.unwrap();
    assert_eq!(take(&mut resumed, 154).await, live[151..]);
}

async fn what_changes_while_a_gang_is_staged_is_judged_when_it_is_published(on: On) {
    for (change, expected) in
        [("bound elsewhere", Err(AlreadyPlaced)), ("given a role", Ok(100)), ("late", Err(UnitTimedOut))]
    {
        let world = World::new(on).await;
        let binding = crowd(&render(100), 100);
        world.units().add_group(&render(100)).await.unwrap();
        let (writer, mut held) = stalling(&world, 3).await;
        let meanwhile = async {
            held.arrived().await;
            match change {
                "bound elsewhere" => world.add(member("w00009").cell("oak")).await,
                "given a role" => world.add(member("w00009").role("lead")).await,
                _ => drop((world.clock.advance(seconds(61)), world.pass().await)),
            }
            drop(held);
        };
        let (result, ()) = tokio::join!(async { writer.units().bind_gang(&binding).await }, meanwhile);
        assert_eq!(result.map(|unit| unit.bound).map_err(|error| error.code()), expected, "{change}");
        assert_eq!(world.staging().await, [""; 0], "{change}");
        let placed = world.unit().await.members;
        match change {
            "bound elsewhere" => assert_eq!(placed.len(), 1),
            "given a role" => assert_eq!(placed[9].role.as_deref(), Some("lead")),
            _ => assert_eq!(placed, []),
        }
    }
}

async fn a_bind_that_races_the_deadline_ends_as_one_or_the_other(on: On) {
    let world = World::new(on).await;
    let (leader, _) = world.site.open(Store::builder().clock(world.clock.clone())).await;
    let mut ends: BTreeMap<_, usize> = BTreeMap::new();
    for round in 0..24_u32 {
        let size = if round.is_multiple_of(2) { 3 } else { 130 };
        let group = Group::new("g1", "lab", format!("r{round}"), size).timeout(seconds(60));
        let binding = Binding::new(&group, (0..size).map(|n| Place::new(format!("r{round}-{n}"), "ash")));
        world.units().add_group(&group).await.unwrap();
        world.clock.advance(seconds(61));
        // The first and last rounds are no race, so that each end is seen.
        let bind = async {
            until("the pass is ahead", async || {
                round > 1 || world.units().get_unit_scheduling_status(&group.unit_key()).await == Ok(Timeout)
            })
            .await;
            world.units().bind_gang(&binding).await
        };
        let pass = async {
            tokio::time::sleep(std::time::Duration::from_millis((round * round / 8).into())).await;
            until("the bind is ahead", async || {
                round < 22 || world.units().get_unit_scheduling_status(&group.unit_key()).await == Ok(Scheduled)
            })
            .await;
            leader.converge().await.unwrap()
        };
        let (result, _) = tokio::join!(bind, pass);
        let status = world.units().get_unit_status(&group.unit_key()).await.unwrap();
        let end = (result.map(drop).map_err(|error| error.code()), status.unit.status, status.members.len());
        assert!([(Ok(()), Scheduled, size as usize), (Err(UnitTimedOut), Timeout, 0)].contains(&end), "{end:?}");
        *ends.entry(end.1).or_default() += 1;
    }
    assert_eq!(ends.len(), 2);
    world.pass().await;
    assert_eq!(world.staging().await, [""; 0]);
}

async fn rival_binds_never_mix(on: On) {
    let world = World::new(on).await;
    let stores = [world.store.clone(), world.site.open(Store::builder()).await.0];
    for (round, cells) in [["ash", "birch"], ["ash", "ash"]].into_iter().cycle().take(6).enumerate() {
        let group = Group::new("g1", "lab", format!("r{round}"), 200);
        world.units().add_group(&group).await.unwrap();
        let bind = async |rival: usize| {
            let binding = Binding::new(&group, (0..200).map(|n| Place::new(format!("r{round}-{n}"), cells[rival])));
            stores[rival].units().bind_gang(&binding).await.map(|_| cells[rival]).map_err(|error| error.code())
        };
        let results = join_all([0, 1].map(bind)).await;
        let members = world.units().get_unit_status(&group.unit_key()).await.unwrap().members;
        let cell = members[0].cell.as_deref().unwrap();
        assert!(members.len() == 200 && members.iter().all(|member| member.cell.as_deref() == Some(cell)));
        for (result, asked) in results.into_iter().zip(cells) {
            assert!(
                if asked == cell { result == Ok(cell) } else { matches!(result, Err(AlreadyPlaced | Contention)) },
                "{result:?}"
            );
        }
    }
    world.pass().await;
    assert_eq!(world.staging().await, [""; 0]);
}

async fn a_time_out_ends_many_assumptions_at_once(on: On) {
    let mut world = World::new(on).await;
    world.units().add_group(&render(300)).await.unwrap();
    join_all((0..200).map(async |n| world.assume(&format!("w{n}"), "ash").await.unwrap())).await;
    world.events().await;
    world.clock.advance(seconds(61));
    let (leader, mut held) = stalling(&world, 1).await;
    tokio::select! {
        result = leader.converge() => panic!("{result:?}"),
        () = held.arrived() => {}
    }
    assert_eq!(
        (world.standing().await, world.units().get_member("w7").await.unwrap().assumption),
        ("Timeout:".into(), None)
    );
    assert_eq!(world.events().await.len(), 200 + 1);
    world.units().delete_group("lab", "render").await.unwrap();
    assert_eq!((world.standing().await, world.kinds().await), ("Unknown:".into(), vec!["unit_changed"]));
}

async fn events_and_counts_follow_any_sequence_of_calls(on: On) {
    let (mut world, mut random) = (World::new(on).await, fastrand::Rng::with_seed(4));
    let (units, mut followed, mut large_binds) = (world.units(), BTreeMap::new(), 0);
    for step in 0..400 {
        let (name, cell) = (["render", "encode"][random.usize(..2)], ["ash", "birch"][random.usize(..2)]);
        let group =
            Group::new(format!("g{}", random.u8(..2)), "lab", name, random.u32(1..5)).min_role("lead", random.u32(..2));
        let mut some =
            member(&format!("{name}-{}", random.u32(..8))).group([name, name, name, "encode", ""][random.usize(..5)]);
        some.role = random.bool().then(|| "lead".to_owned());
        let result = match random.u8(..12) {
            0 => units.add_group(&group.timeout(seconds(200))).await.map(drop),
            1 if random.bool() => units.delete_group("lab", name).await.map(drop),
            2 => units.add_member(&some).await.map(drop),
            3 => units.update_member(&some, &some.clone().cell(cell)).await.map(drop),
            4 | 5 => units.delete_member(&some.uid).await.map(drop),
            6 => units.assume_member(&some.assumed_on(cell, "s1")).await.map(drop),
            7 => units.forget_member(&some.uid).await,
            8..11 => {
                let fresh =
                    (0..[0, 0, 70][random.usize(..3)]).map(|n| Place::new(format!("s{step}-{n}"), cell).role("lead"));
                let binding = Binding::new(&group, fresh.chain([Place::new(some.uid, cell)]));
                units.bind_gang(&binding).await.map(|_| large_binds += binding.members.len() / 70)
            }
            _ => {
                world.clock.advance(seconds(45));
                world.store.converge().await.map(drop)
            }
        };
        let events = world.events().await;
        assert!(result.is_ok() || events.is_empty(), "step {step}: {result:?}");
        for event in events {
            let (before, after) = match event.change {
                Change::MemberCreated { after, .. } => (None, Some(after)),
                Change::MemberChanged { before, after, .. } => (Some(before), Some(after)),
                Change::MemberRemoved { before, .. } => (Some(before), None),
                _ => continue,
            };
            let uid = before.as_ref().or(after.as_ref()).unwrap().uid.clone();
            assert_eq!(followed.remove(&uid), before, "step {step}");
            followed.extend(after.map(|after| (uid, after)));
        }
        let snapshot = units.snapshot().await.unwrap();
        for unit in snapshot.units() {
            let members = snapshot.members(&unit.key).unwrap();
            let count = |placement: Placement| {
                members.iter().filter(|member| member.placement == Some(placement)).count() as u32
            };
            assert_eq!(
                [unit.created, unit.assumed, unit.bound],
                [members.len() as u32, count(Placement::Assumed), count(Placement::Bound)]
            );
            assert!(members.iter().all(|member| *followed[&member.uid] == *member), "step {step}");
            assert!(unit.status != Pending || unit.lacks_bound().is_some(), "step {step}");
        }
    }
    assert_eq!(units.list_members(&Query::all()).await.unwrap().items.len(), followed.len());
    assert!(large_binds > 3 && world.staging().await.is_empty());
}

#[tokio::test]
async fn the_largest_gang_is_none_or_all_in_another_process_though_its_writer_is_killed() {
    let prefix = fresh_prefix();
    let flags = ["--etcd", &SHARED.urls[0], "--prefix", &prefix, "--no-converge"];
    let mut world = World::at(Site::under(&SHARED, &prefix), Store::builder()).await;
    let group = render(10_000).timeout(seconds(3_600));
    let binding = crowd(&group, 10_000);
    world.units().add_group(&group).await.unwrap();

    let mut writer = Daemon::start(&flags).await;
    let client = writer.client.clone().timeout(seconds(120));
    let kill = async {
        until("staging has begun", async || world.site.get("member/w00000").await.is_some()).await;
        writer.end("KILL").await
    };
    let (first, _) = tokio::join!(client.bind_gang(&binding), kill);
    assert!(first.is_err_and(|error| error.code() == Unavailable && error.outcome_unknown()));
    assert!([0, 10_000].contains(&bound(&world).await) && !world.staging().await.is_empty());

    let writer = Daemon::start(&flags).await;
    let read = until("the reader sees it", async || {
        let count = bound(&world).await;
        assert!([0, 10_000].contains(&count), "a reader saw {count}");
        count > 0
    });
    let client = writer.client.clone().timeout(seconds(120));
    assert_eq!(tokio::join!(client.bind_gang(&binding), read).0.unwrap().bound, 10_000);
    assert_eq!(binds(&world.events().await), [10_000]);
    world.pass().await;
    assert_eq!(world.staging().await, [""; 0]);
    assert_eq!(code(client.add_member(&member("one-more")).await), InvalidGroup);
}

#[tokio::test]
async fn describe_says_why_a_gang_waits() {
    let daemon = Daemon::local().await;
    let cli = async |line: &str| daemon.cli_with(line, include_str!("../../examples/group.yaml")).await;
    let says = async |words: &str| {
        let text = cli("describe group lab/render").await.ok();
        assert!(text.contains(words), "{text}");
    };
    cli("describe group lab/render").await.fails(3, "does not exist");
    cli("apply -f -").await.ok();
    says("it lacks 1 member").await;
    says("times out in 9m").await;
    daemon.client.add_member(&member("w3")).await.unwrap();
    assert!(cli("gang assume w1 ash").await.ok().contains("assumed on ash"));
    says("waiting for a scheduler to bind 3 members, among them 1 lead").await;
    cli("gang forget w1").await.ok();
    cli("gang bind lab/render w2=ash w3=ash w4=ash").await.fails(4, "1 lead");
    cli("gang bind lab/render w1=ash --uid old").await.fails(3, "no group with the uid old");
    assert!(cli("gang bind lab/render w1=ash w2=ash w3=birch:spare").await.ok().contains("Scheduled"));

    assert_eq!(cli("diff -f -").await.ok(), "");
    assert_eq!(cli("apply -f -").await.ok().matches("unchanged").count(), 3);
    for kind in ["groups", "members"] {
        let exported = cli(&format!("get {kind} lab/render -o yaml")).await.ok();
        assert_eq!(daemon.cli_with("diff -f -", &exported).await.ok(), "");
    }
    cli("delete member w2").await.ok();
    says("below its minimum by 1 member").await;
    cli("gang set-status PodGroupUnit/lab/render 1").await.fails(4, "final");
    assert_eq!(cli("get units --state scheduled -o json").await.json()["items"][0]["shortfall"], json!(1));
    assert!(cli("watch --after 1 --kinds unit_changed --count 3").await.ok().contains("PreScheduling -> Scheduled"));
    cli("delete group lab/render").await.ok();
    says("its group, which does not exist").await;

    let (client, encode) = (&daemon.client, Group::new("g2", "lab", "encode", 1));
    client.add_group(&render(1)).await.unwrap();
    client.update_group(&render(1), &encode).await.unwrap();
    client.update_member(&member("w3"), &member("w5").group("encode").cell("oak")).await.unwrap();
    assert_eq!(client.list_groups(&Query::all()).await.unwrap().items.len(), 1);
    assert_eq!(client.get_unit_status(&UnitKey::group("lab", "encode")).await.unwrap().unit.status, Scheduled);
    assert_eq!(client.list_members(&Query::all().namespace("lab")).await.unwrap().items.len(), 2);
}
