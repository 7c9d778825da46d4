//! Scheduling units: the worked cases, and the rules around them.

use std::time::Duration;

use futures_util::future::join_all;
use trimtab::ErrorCode::{
    AlreadyFinal, AlreadyPlaced, BelowMinimum, Corrupt, GroupNotFound, InvalidGroup, InvalidMember, InvalidStatus,
    NotAssumed, UnitTimedOut,
};
use trimtab::SchedulingStatus::{Pending, Scheduled, Timeout, Unknown};
use trimtab::{
    Binding, Change, Effect, Group, GroupPhase, Member, Place, Query, SchedulingStatus, Store, Timing, UnitConfig,
    UnitKey, UnitSnapshot, Units, json,
};

use crate::support::units::{crowd, key, member, render, standing};
use crate::support::world::{On, Site, World};
use crate::support::{code, seconds, until};

on_both_backends!(
    case_01_an_absent_unit_is_unknown,
    case_02_a_member_may_come_before_its_group,
    case_03_a_member_with_no_group_is_a_unit_alone,
    case_04_a_member_with_no_place_is_not_listed,
    case_05_another_schedulers_assumption_is_no_place,
    case_06_a_groups_phase_gives_its_status,
    case_07_an_update_goes_by_the_stored_copy,
    case_08_an_update_moves_a_member_between_units,
    case_09_deleting_goes_by_uid,
    case_10_a_bound_member_cannot_be_forgotten,
    case_11_a_snapshot_assumes_nothing,
    case_12_a_late_phase_does_not_undo_scheduled,
    case_13_deleting_a_group_leaves_its_members_listed,
    case_14_the_phase_follows_the_members_that_exist,
    case_15_a_bind_is_all_or_none,
    case_16_a_time_out_drops_assumptions_and_takes_no_more,
    case_17_a_scheduled_group_reports_its_shortfall,
    case_18_each_roles_minimum_must_be_met,
    an_assumption_is_exclusive_until_it_expires,
    a_new_uid_starts_afresh,
    a_renamed_group_keeps_its_final_status_and_creation_time,
    a_set_status_is_final_or_lasts_until_the_next_pass,
    a_bind_after_the_deadline_wins_until_the_time_out_is_stored,
    a_snapshot_is_private_and_stays_at_its_revision,
    bad_input_is_typed_and_changes_nothing,
    members_that_come_at_once_share_writes_and_lose_no_event,
    unreadable_records_can_be_deleted_and_the_counts_heal,
    the_daemon_keeps_deadlines_by_itself,
);

async fn with_group(on: On) -> World {
    let mut world = World::new(on).await;
    world.units().add_group(&render(3)).await.unwrap();
    world.events().await;
    world
}

async fn scheduled(on: On) -> World {
    let mut world = with_group(on).await;
    world.bind(&["w1", "w2", "w3"]).await.unwrap();
    world.events().await;
    world
}

#[test]
fn statuses_have_their_numbers_texts_and_phases() {
    for (status, number, text, phases) in [
        (Unknown, 0, "UnknownStatus", &["Unknown", "", "Odd"][..]),
        (Pending, 1, "PendingStatus", &["Pending", "PreScheduling"]),
        (Scheduled, 2, "ScheduledStatus", &["Scheduled", "Running", "Finished", "Failed"]),
        (Timeout, 3, "TimeoutStatus", &["Timeout"]),
    ] {
        assert_eq!((status.number(), status.text()), (number, text));
        assert_eq!(
            [SchedulingStatus::try_from(i64::from(number)), SchedulingStatus::decode(text)],
            [Ok(status), Ok(status)]
        );
        assert!(phases.iter().all(|phase| SchedulingStatus::of_group_phase(phase) == status));
    }
    assert_eq!([-1, 4].map(|number| code(SchedulingStatus::try_from(number))), [InvalidStatus; 2]);
    let of_members = ["Pending", "running", "Succeeded", "Failed", "Timeout"].map(SchedulingStatus::of_member_phase);
    assert_eq!(of_members, [Pending, Scheduled, Scheduled, Scheduled, Unknown]);
}

#[tokio::test]
async fn a_cache_needs_no_store_and_knows_its_scheduler() {
    let units = Units::new_cache(UnitConfig::default().scheduler_name("ours")).await.unwrap();
    assert_eq!(
        [units.name(), UnitSnapshot::new_snapshot(UnitConfig::default()).name(), Units::NAME],
        ["UnitStatusStore"; 3]
    );
    for (name, scheduler, id) in
        [("a", "ours", "s1"), ("b", "default-scheduler", "s1"), ("c", "", "s1"), ("d", "trimtab", "s1"), ("e", "", "")]
    {
        units.add_member(&member(name).scheduler_name(scheduler).assumed_on("ash", id)).await.unwrap();
    }
    assert_eq!(standing(&units.get_unit_status(&key()).await.unwrap()), "Unknown: a assumed, b assumed, c assumed");
}

async fn case_01_an_absent_unit_is_unknown(on: On) {
    let world = World::new(on).await;
    assert_eq!(world.standing().await, "Unknown:");
    assert_eq!(
        world.units().get_unit_scheduling_status(&"PodGroupUnit/lab/render".parse().unwrap()).await,
        Ok(Unknown)
    );
}

async fn case_02_a_member_may_come_before_its_group(on: On) {
    let mut world = World::new(on).await;
    world.add(member("w1").cell("ash")).await;
    assert_eq!((world.standing().await, world.kinds().await), ("Unknown: w1 bound".into(), vec!["member_created"]));
    world.site.writes_nothing(async { (world.add(member("w1")).await, world.pass().await) }).await;
    world.units().add_group(&render(1)).await.unwrap();
    assert_eq!(world.standing().await, "Scheduled: w1 bound");
    world.units().delete_group("lab", "render").await.unwrap();
    world.units().set_unit_scheduling_status(&key(), Scheduled).await.unwrap();
    assert_eq!(
        (world.units().delete_group("lab", "render").await, world.unit().await.unit.status),
        (Ok(false), Unknown)
    );
}

async fn case_03_a_member_with_no_group_is_a_unit_alone(on: On) {
    let world = World::new(on).await;
    world.add(member("solo").group("").cell("ash")).await;
    let status = world.units().get_unit_status(&"SinglePodUnit/lab/solo".parse().unwrap()).await.unwrap();
    assert_eq!(standing(&status), "Unknown: solo bound");
    assert_eq!(
        [world.units().delete_member("solo").await, world.units().delete_member("solo").await],
        [Ok(true), Ok(false)]
    );
    assert_eq!(world.site.keys("unit/").await, [""; 0]);
}

async fn case_04_a_member_with_no_place_is_not_listed(on: On) {
    let world = World::new(on).await;
    world.add(member("w2")).await;
    assert_eq!((world.standing().await, world.unit().await.unit.created), ("Unknown:".into(), 1));
}

async fn case_05_another_schedulers_assumption_is_no_place(on: On) {
    let world = World::new(on).await;
    let theirs = member("w2").scheduler_name("other").assumed_on("ash", "s1");
    world.add(theirs.clone()).await;
    assert_eq!(world.standing().await, "Unknown:");
    world.add(theirs.cell("ash")).await;
    assert_eq!(world.standing().await, "Unknown: w2 bound");
}

async fn case_06_a_groups_phase_gives_its_status(on: On) {
    let units = World::new(on).await.units();
    for (phase, status) in [("PreScheduling", Pending), ("Failed", Scheduled), ("Odd", Unknown)] {
        let group: Group =
            serde_json::from_value(json!({"uid": "g1", "name": phase, "min_member": 3, "phase": phase})).unwrap();
        units.add_group(&group).await.unwrap();
        assert_eq!(units.get_unit_scheduling_status(&group.unit_key()).await, Ok(status));
    }
}

async fn case_07_an_update_goes_by_the_stored_copy(on: On) {
    let world = World::new(on).await;
    world.assume("w1", "ash").await.unwrap();
    world.units().update_member(&member("w1"), &member("w1").cell("ash")).await.unwrap();
    assert_eq!((world.standing().await, world.unit().await.unit.assumed), ("Unknown: w1 bound".into(), 0));
    world.units().update_member(&member("w1"), &member("w9")).await.unwrap();
    assert_eq!(
        (world.standing().await, world.site.keys("member/").await),
        ("Unknown:".into(), vec!["member/w9".into()])
    );
}

async fn case_08_an_update_moves_a_member_between_units(on: On) {
    let world = World::new(on).await;
    let bound = member("w1").cell("ash");
    world.add(bound.clone()).await;
    world.units().update_member(&bound, &bound.clone().group("encode")).await.unwrap();
    let encode = world.units().get_unit_status(&UnitKey::group("lab", "encode")).await.unwrap();
    assert_eq!([world.standing().await, standing(&encode)], ["Unknown:", "Unknown: w1 bound"]);
}

async fn case_09_deleting_goes_by_uid(on: On) {
    let world = with_group(on).await;
    world.assume("w1", "ash").await.unwrap();
    world.units().delete_member(&member("w1").uid).await.unwrap();
    assert_eq!((world.standing().await, world.unit().await.unit.assumed), ("Pending:".into(), 0));
}

async fn case_10_a_bound_member_cannot_be_forgotten(on: On) {
    let world = World::new(on).await;
    world.add(member("w1").cell("ash")).await;
    assert_eq!(code(world.site.writes_nothing(world.units().forget_member("w1")).await), NotAssumed);
    assert_eq!(world.standing().await, "Unknown: w1 bound");
}

async fn case_11_a_snapshot_assumes_nothing(on: On) {
    for mut snapshot in
        [UnitSnapshot::new_snapshot(UnitConfig::default()), World::new(on).await.units().snapshot().await.unwrap()]
    {
        snapshot.assume_member(&member("w1").assumed_on("ash", "s1")).unwrap();
        snapshot.add_member(&member("w2").cell("ash")).unwrap();
        snapshot.forget_member("w2").unwrap();
        assert_eq!(standing(&snapshot.get_unit_status(&key()).unwrap()), "Unknown: w2 bound");
    }
}

async fn case_12_a_late_phase_does_not_undo_scheduled(on: On) {
    let mut world = scheduled(on).await;
    let late = world.units().update_group(&render(3), &render(3).phase(GroupPhase::PreScheduling)).await.unwrap();
    assert_eq!(
        (late.effect, world.unit().await.unit.status, world.events().await),
        (Effect::Unchanged, Scheduled, vec![])
    );
    assert_eq!(
        world.units().add_group(&render(3).phase(GroupPhase::Running)).await.unwrap().record.phase,
        Some(GroupPhase::Running)
    );
}

async fn case_13_deleting_a_group_leaves_its_members_listed(on: On) {
    let mut world = scheduled(on).await;
    assert_eq!(
        [world.units().delete_group("lab", "render").await, world.units().delete_group("lab", "render").await],
        [Ok(true), Ok(false)]
    );
    assert_eq!(world.standing().await, "Unknown: w1 bound, w2 bound, w3 bound");
    assert_eq!(world.kinds().await, ["unit_changed"]);
}

async fn case_14_the_phase_follows_the_members_that_exist(on: On) {
    let world = with_group(on).await;
    let phase = async || world.unit().await.unit;
    let phase = async || (phase().await.group.unwrap().phase.unwrap(), phase().await.status);
    world.add(member("w1")).await;
    world.add(member("w2")).await;
    assert_eq!(phase().await, (GroupPhase::Pending, Pending));
    world.add(member("w3")).await;
    assert_eq!(phase().await, (GroupPhase::PreScheduling, Pending));
    world.units().delete_member("w3").await.unwrap();
    assert_eq!(phase().await, (GroupPhase::Pending, Pending));
}

async fn case_15_a_bind_is_all_or_none(on: On) {
    let mut world = with_group(on).await;
    assert_eq!(code(world.site.writes_nothing(world.bind(&["w1", "w2"])).await), BelowMinimum);
    world.assume("w2", "birch").await.unwrap();
    world.events().await;
    let bound = world.bind(&["w3", "w2", "w1"]).await.unwrap();
    assert_eq!(world.standing().await, "Scheduled: w1 bound, w2 bound, w3 bound");
    assert_eq!(world.kinds().await, ["member_created", "member_changed", "member_created", "unit_changed"]);
    assert_eq!(world.site.writes_nothing(world.bind(&["w1", "w2", "w3"])).await, Ok(bound));

    let elsewhere = Binding::new(&render(3), [Place::new("w4", "birch"), Place::new("w1", "birch")]);
    assert_eq!(code(world.site.writes_nothing(world.units().bind_gang(&elsewhere)).await), AlreadyPlaced);
    let (restarted, _) = world.site.open(Store::builder()).await;
    assert_eq!(restarted.units().get_unit_status(&key()).await.unwrap().members, world.unit().await.members);
}

async fn case_16_a_time_out_drops_assumptions_and_takes_no_more(on: On) {
    let mut world = with_group(on).await;
    world.assume("w1", "ash").await.unwrap();
    world.assume("w2", "ash").await.unwrap();
    world.clock.advance(seconds(60));
    world.site.writes_nothing(world.pass()).await;
    world.events().await;
    world.clock.advance(seconds(1));
    assert_eq!(world.pass().await.rules.units, 1);
    assert_eq!(world.standing().await, "Timeout:");
    let events = world.events().await;
    assert!(events.len() == 3 && events[0].cursor.position.revision == events[2].cursor.position.revision);

    let refused = async {
        let added = world.units().add_member(&member("w3").cell("ash")).await;
        [code(world.assume("w3", "ash").await), code(world.bind(&["w1", "w2", "w3"]).await), code(added)]
    };
    assert_eq!(world.site.writes_nothing(refused).await, [UnitTimedOut; 3]);
    world.site.writes_nothing(world.pass()).await;
}

async fn case_17_a_scheduled_group_reports_its_shortfall(on: On) {
    let mut world = scheduled(on).await;
    world.units().delete_member("w2").await.unwrap();
    let short = world.unit().await.unit;
    assert_eq!((short.status, short.shortfall, &*short.reason), (Scheduled, 1, "the member w2 was deleted"));
    assert_eq!(world.bind(&["w4"]).await.unwrap().shortfall, 0);
    assert_eq!(world.kinds().await, ["member_removed", "unit_changed", "member_created", "unit_changed"]);
}

async fn case_18_each_roles_minimum_must_be_met(on: On) {
    let (units, group) = (World::new(on).await.units(), render(3).min_role("lead", 1).min_role("worker", 2));
    units.add_group(&group).await.unwrap();
    let with = |roles: [&str; 3]| {
        Binding::new(&group, roles.iter().enumerate().map(|(n, role)| Place::new(format!("w{n}"), "ash").role(*role)))
    };
    let refused = units.bind_gang(&with(["worker"; 3])).await.unwrap_err();
    assert!(refused.code() == BelowMinimum && refused.detail().ends_with("1 member, among them 1 lead"), "{refused}");
    assert_eq!(units.bind_gang(&with(["lead", "worker", "worker"])).await.unwrap().status, Scheduled);
    units.update_member(&member("w0"), &member("w0").cell("ash").role("worker")).await.unwrap();
    assert_eq!(units.get_unit_status(&key()).await.unwrap().unit.shortfall, 1);
}

async fn an_assumption_is_exclusive_until_it_expires(on: On) {
    let world = World::new(on).await;
    world.units().add_group(&render(3).timeout(Duration::ZERO)).await.unwrap();
    world.add(member("w0").cell("ash")).await;
    world.assume("w1", "ash").await.unwrap();
    assert_eq!([code(world.assume("w1", "birch").await), code(world.assume("w0", "ash").await)], [AlreadyPlaced; 2]);
    assert_eq!(code(world.units().assume_member(&member("w1").group("").assumed_on("ash", "s1")).await), InvalidMember);
    world.site.writes_nothing(world.add(member("w0").assumed_on("ash", "s1"))).await;
    world.clock.advance(seconds(200));
    world.assume("w1", "ash").await.unwrap();
    for (wait, standing) in
        [(299, "Pending: w0 bound, w1 assumed"), (1, "Pending: w0 bound"), (86_400, "Pending: w0 bound")]
    {
        world.clock.advance(seconds(wait));
        world.pass().await;
        assert_eq!(world.standing().await, standing);
    }
    world.assume("w1", "birch").await.unwrap();
    for uid in ["w1", "w1", "nobody"] {
        world.units().forget_member(uid).await.unwrap();
    }
    assert_eq!((world.standing().await, world.unit().await.unit.created), ("Pending: w0 bound".into(), 2));
}

async fn a_new_uid_starts_afresh(on: On) {
    let world = scheduled(on).await;
    let (units, second) = (world.units(), Group::new("g2", "lab", "render", 2));
    world.add(member("idle")).await;
    units.delete_group("lab", "render").await.unwrap();
    units.add_group(&render(3)).await.unwrap();
    assert_eq!(world.unit().await.unit.bound, 3, "the same uid has its members again");

    units.delete_group("lab", "render").await.unwrap();
    world.add(member("early").cell("ash")).await;
    units.add_group(&second).await.unwrap();
    assert_eq!((world.standing().await, world.unit().await.unit.created), ("Pending: early bound".into(), 1));
    units.delete_member("w3").await.unwrap();
    assert_eq!(code(world.bind(&["w4", "w5", "w6"]).await), GroupNotFound);
    let bind = async |uid: &str| units.bind_gang(&Binding::new(&second, [Place::new(uid, "ash")])).await;
    assert_eq!(code(bind("w1").await), AlreadyPlaced);
    bind("idle").await.unwrap();
    assert_eq!(world.standing().await, "Scheduled: early bound, idle bound");

    world.add(member("spare")).await;
    units.add_group(&Group::new("g3", "lab", "render", 1)).await.unwrap();
    assert_eq!(world.standing().await, "Pending:");
    world.assume("spare", "ash").await.unwrap();
    assert_eq!(world.standing().await, "Pending: spare assumed");
    world.site.writes_nothing(world.pass()).await;
}

async fn a_renamed_group_keeps_its_final_status_and_creation_time(on: On) {
    let mut world = scheduled(on).await;
    let before = world.units().get_group("lab", "render").await.unwrap();
    world.clock.advance(seconds(5));
    let after = world.units().update_group(&render(3), &Group::new("g1", "lab", "encode", 3)).await.unwrap().record;
    assert_eq!((after.phase, after.creation_time), (before.phase, before.creation_time));
    let events = world.events().await;
    assert!(events.len() == 2 && events[0].cursor.position.revision == events[1].cursor.position.revision);
    assert_eq!(world.units().list_groups(&Query::all().state(Scheduled)).await.unwrap().items, [after]);
    assert_eq!(world.unit().await.unit.status, Unknown);
}

async fn a_set_status_is_final_or_lasts_until_the_next_pass(on: On) {
    let mut world = with_group(on).await;
    let (units, alone) = (world.units(), UnitKey::single("lab", "solo"));
    for status in [Pending, Scheduled, Scheduled] {
        assert_eq!(units.set_unit_scheduling_status(&alone, status).await.unwrap().status, status);
    }
    assert_eq!(world.kinds().await, ["unit_changed"; 2]);
    assert_eq!(code(units.set_unit_scheduling_status(&alone, Timeout).await), AlreadyFinal);
    units.set_unit_scheduling_status(&key(), Unknown).await.unwrap();
    assert_eq!(world.pass().await.rules.units, 2);
    assert_eq!(
        (units.get_unit_scheduling_status(&alone).await, world.unit().await.unit.status),
        (Ok(Unknown), Pending)
    );

    world.assume("w1", "ash").await.unwrap();
    assert_eq!(
        units.set_unit_scheduling_status(&key(), Timeout).await.unwrap().group.unwrap().phase,
        Some(GroupPhase::Timeout)
    );
    assert_eq!(world.standing().await, "Timeout:");
}

async fn a_bind_after_the_deadline_wins_until_the_time_out_is_stored(on: On) {
    let world = with_group(on).await;
    world.clock.advance(seconds(3_600));
    assert_eq!(world.bind(&["w1", "w2", "w3"]).await.unwrap().status, Scheduled);
    world.site.writes_nothing(world.pass()).await;
}

async fn a_snapshot_is_private_and_stays_at_its_revision(on: On) {
    let world = with_group(on).await;
    world.add(member("w1")).await;
    // Other tests share this etcd, and move its revision.
    let before = world.store.revision().await.unwrap();
    let mut snapshot = world.units().snapshot().await.unwrap();
    assert!((before..=world.store.revision().await.unwrap()).contains(&snapshot.revision()));
    world.assume("w2", "ash").await.unwrap();
    assert_eq!(snapshot.members(&key()).unwrap().len(), 1);

    let mut trial = snapshot.clone();
    assert_eq!(code(trial.bind_gang(&crowd(&render(3), 2))), BelowMinimum);
    assert_eq!(trial.bind_gang(&crowd(&render(3), 200)).unwrap().bound, 200);
    assert_eq!((trial.delete_member("w00007"), trial.get_unit_status(&key()).unwrap().members.len()), (Ok(true), 199));
    assert_eq!(snapshot.units().map(|unit| unit.status).collect::<Vec<_>>(), [Pending]);

    world.units().update_snapshot(&mut trial).await.unwrap();
    assert_eq!(standing(&trial.get_unit_status(&key()).unwrap()), "Pending: w2 assumed");
    snapshot.delete_group("lab", "render").unwrap();
    assert_eq!((snapshot.get_unit_scheduling_status(&key()), world.unit().await.unit.status), (Ok(Unknown), Pending));
}

async fn bad_input_is_typed_and_changes_nothing(on: On) {
    let world = with_group(on).await;
    let units = world.units();
    world.add(member("stranger").group("encode")).await;
    let bind = async |places: Vec<Place>| units.bind_gang(&Binding::new(&render(3), places)).await.map(drop);
    let on_ash = |uids: [&str; 3]| uids.map(|uid| Place::new(uid, "ash")).to_vec();
    let attempts = async {
        [
            units.add_member(&Member::new("", "lab", "w1")).await.map(drop),
            units.add_member(&Member::new("w1", "", "w1")).await.map(drop),
            units.add_member(&Member::new("w1", "lab", "a/b")).await.map(drop),
            units.add_member(&member("w1").group("a/b")).await.map(drop),
            units.update_member(&Member::new("", "lab", "w1"), &member("w1")).await.map(drop),
            units.assume_member(&member("w1")).await.map(drop),
            bind(on_ash(["w1", "w2", "w1"])).await,
            bind(on_ash(["w1", "w2", "stranger"])).await,
            bind(vec![Place::new("w1", "")]).await,
            units.add_group(&Group::new("", "lab", "render", 1)).await.map(drop),
            units.add_group(&Group::new("g1", "a/b", "render", 1)).await.map(drop),
            units.add_group(&render(0)).await.map(drop),
            units.add_group(&render(10_001)).await.map(drop),
            units.add_group(&render(3).min_role("lead", 2).min_role("worker", 2)).await.map(drop),
            units.bind_gang(&crowd(&render(3), 10_001)).await.map(drop),
        ]
    };
    let errors = world.site.writes_nothing(attempts).await.map(Result::unwrap_err);
    let fields = |code| {
        errors
            .iter()
            .filter(move |error| error.code() == code)
            .map(|error| &*error.fields()[0].field)
            .collect::<Vec<_>>()
    };
    assert_eq!(
        fields(InvalidMember),
        [
            "uid",
            "namespace",
            "name",
            "group",
            "uid",
            "assumption.cell",
            "members[2].uid",
            "members[2].uid",
            "members[0].cell"
        ]
    );
    assert_eq!(fields(InvalidGroup), ["uid", "namespace", "min_member", "min_member", "min_roles", "members"]);
    assert_eq!(code(units.bind_gang(&crowd(&Group::new("g1", "lab", "absent", 1), 1)).await), GroupNotFound);
}

async fn members_that_come_at_once_share_writes_and_lose_no_event(on: On) {
    let mut world = World::new(on).await;
    world.units().add_group(&render(150)).await.unwrap();
    let names: Vec<String> = (0..200).map(|n| format!("w{n}")).collect();
    join_all(names.iter().map(|name| world.add(member(name).cell("ash")))).await;
    let units = world.units();
    join_all(names[..60].iter().map(|name| units.delete_member(name))).await;

    let events = world.events().await;
    let shortfalls = events.iter().filter_map(|event| match &event.change {
        Change::UnitChanged { after, .. } if after.status == Scheduled => Some(after.shortfall),
        _ => None,
    });
    assert_eq!((shortfalls.collect::<Vec<_>>(), events.len()), ((0..=10).collect(), 1 + 260 + 11));
    assert!(events.chunk_by(|a, b| a.cursor.position.revision == b.cursor.position.revision).count() < 260);
    assert_eq!(world.unit().await.unit.bound, 140);
}

async fn unreadable_records_can_be_deleted_and_the_counts_heal(on: On) {
    let world = scheduled(on).await;
    world.site.set("member/w3", Some("{")).await;
    assert_eq!(code(world.bind(&["w3"]).await), Corrupt);
    world.units().delete_member("w3").await.unwrap();
    world.pass().await;
    assert_eq!(world.unit().await.unit.shortfall, 1);

    world.site.set("unit/lab/render/group", Some("{")).await;
    assert_eq!(code(world.units().get_unit_status(&key()).await), Corrupt);
    world.units().delete_group("lab", "render").await.unwrap();
    world.pass().await;
    assert_eq!((world.standing().await, world.unit().await.unit.bound), ("Unknown: w1 bound, w2 bound".into(), 2));
}

async fn the_daemon_keeps_deadlines_by_itself(on: On) {
    // Only triggers and deadlines can do this: there is no second full pass.
    let timing = Timing::default().pass_interval(seconds(3_600)).assumption_ttl(seconds(10));
    let world = World::at(Site::new(on), Store::builder().converge(true).timing(timing)).await;
    world.units().add_group(&render(3)).await.unwrap();
    world.assume("w1", "ash").await.unwrap();
    for (wait, standing) in [(10, "Pending:"), (51, "Timeout:")] {
        world.clock.advance(seconds(wait));
        until(standing, async || world.standing().await == standing).await;
    }
    assert_eq!(world.unit().await.unit.reason, "the deadline passed");
}
