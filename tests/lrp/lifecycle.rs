//! The LRP rules beyond the worked cases.

use std::time::Duration;

use trimtab::ErrorCode::{Conflict, Corrupt, NotFound, Refused};
use trimtab::Evacuation::{Destroy, Keep};
use trimtab::{
    CellRegistration, Effect, PortMapping, Query, RestartPolicy, RuleCounts, RunReport, StopRequest, Store, Taint,
    Timing, json,
};
use trimtab_engine::backend::Fault;

use crate::support::world::{On, Site, World, summary};
use crate::support::{address, bad_fields, code, holder, lobby, seconds, until};

on_both_backends!(
    every_cell_of_the_state_table,
    a_crashed_instance_cannot_come_back_and_its_crash_counts_once,
    a_new_address_changes_the_tag_but_not_since,
    a_swap_compares_fields_and_any_tag,
    removing_a_process_retires_its_copies_and_then_leaves_nothing,
    a_tombstone_lets_convergence_finish_in_a_stale_domain,
    an_index_that_is_wanted_again_leaves_the_tombstone,
    nothing_takes_a_stop_back,
    many_stop_requests_are_validated_first_and_share_leases,
    stop_requests_expire,
    every_row_of_the_evacuation_table,
    an_evacuation_ends_with_its_time_or_its_cell,
    a_replacement_on_an_absent_cell_is_released,
    a_dry_run_reports_what_the_pass_then_does,
    a_restart_policy_and_long_reasons,
    unreadable_values_fail_their_own_calls_and_can_be_replaced,
    a_rewrite_keeps_the_fields_of_a_newer_release,
    heartbeats_write_nothing_and_keep_taints,
    presence_and_freshness_run_out,
);

/// What claim, run, crash and fail_placement by `k1@ash` make of each starting point.
async fn every_cell_of_the_state_table(on: On) {
    let table = [
        ("none", ["NotFound", "running k1@ash", "NotFound", "same"]),
        ("unclaimed", ["claimed k1@ash", "running k1@ash", "Refused", "unclaimed"]),
        ("claimed k1@ash", ["same", "running k1@ash", "unclaimed", "Refused"]),
        ("claimed k2@birch", ["Refused", "running k1@ash", "Refused", "Refused"]),
        ("claimed k1@birch", ["Refused", "running k1@ash", "Refused", "Refused"]),
        ("running k1@ash", ["same", "same", "unclaimed", "Refused"]),
        ("running k2@birch", ["Refused", "Refused", "Refused", "Refused"]),
        ("crashed", ["Refused", "Refused", "Refused", "Refused"]),
    ];
    let world = World::new(on).await;
    world.lrps.desire_lrp(&lobby(32)).await.unwrap();
    let at = async |index| world.lrps.get_actual_lrps_by_process_guid("lobby", Some(index)).await.unwrap().items;
    let mut indices = 0..;
    for (start, expected) in table {
        for (call, expected) in expected.into_iter().enumerate() {
            let index = indices.next().unwrap();
            match start.split_once(' ') {
                Some(("claimed", who)) => drop(world.claim(index, who).await.unwrap()),
                Some((_, who)) => drop(world.run(index, who).await.unwrap()),
                None if start == "none" => world.lrps.retire_actual_lrp("lobby", index).await.unwrap(),
                None if start == "crashed" => {
                    for who in ["a@ash", "b@ash", "c@ash"] {
                        world.claim(index, who).await.unwrap();
                        world.crash(index, who).await.unwrap();
                    }
                }
                None => {}
            }
            let before = at(index).await;
            let result = match call {
                0 => world.claim(index, "k1@ash").await.map(drop),
                1 => world.run(index, "k1@ash").await.map(drop),
                2 => world.crash(index, "k1@ash").await.map(drop),
                _ => world.lrps.fail_placement("lobby", index, "no room").await.map(drop),
            };
            let after = at(index).await;
            let found = match result {
                Err(error) => {
                    assert_eq!((&after, error.current()), (&before, before.first()));
                    error.code().to_string()
                }
                Ok(()) if after == before => "same".to_owned(),
                Ok(()) => summary(&after[0]).split_once(' ').unwrap().1.to_owned(),
            };
            assert_eq!(found, expected, "call {call} on {start}");
        }
    }
}

async fn a_crashed_instance_cannot_come_back_and_its_crash_counts_once(on: On) {
    let world = World::running(on).await;
    let crashed = world.crash(0, "k1@ash").await.unwrap();
    assert_eq!(world.site.writes_nothing(world.crash(0, "k1@ash")).await, Ok(crashed));
    assert_eq!([code(world.claim(0, "k1@ash").await), code(world.run(0, "k1@birch").await)], [Refused, Refused]);
}

async fn a_new_address_changes_the_tag_but_not_since(on: On) {
    let world = World::running(on).await;
    let before = world.record(0).await;
    world.clock.advance(seconds(5));
    let moved = RunReport::new("10.0.0.8").ports([PortMapping::new(80).host_port(4000)]);
    let after = world.lrps.report_actual_lrp_as_running(&holder(0, "k1@ash"), &moved).await.unwrap();
    assert_eq!((after.host.as_deref(), &after.ports, after.since), (Some("10.0.0.8"), &moved.ports, before.since));
    assert_eq!((after.tag.epoch, after.tag.counter), (before.tag.epoch, before.tag.counter + 1));

    world.disappear("ash").await;
    world.pass().await;
    let suspect = world.lrps.instance_status("lobby").await.unwrap().items.remove(0);
    assert_eq!((summary(&suspect), suspect.tag.counter), ("0 running k1@ash suspect".into(), after.tag.counter + 1));
    assert_eq!((suspect.since, suspect.presence_since), (before.since, before.since.plus(seconds(5))));
    let replacement = world.record(0).await;
    assert!(replacement.tag.epoch != before.tag.epoch && replacement.tag.counter == 0);

    // The suspect's instance guid cannot be in the slot twice, and its crash takes only its own record.
    assert_eq!(code(world.claim(0, "k1@birch").await), Refused);
    assert_eq!(world.crash(0, "k1@ash").await, Ok(None));
    assert_eq!(world.lrps.instance_status("lobby").await.unwrap().items, [replacement]);
}

async fn a_swap_compares_fields_and_any_tag(on: On) {
    let world = World::new(on).await;
    let change = async |before: Option<_>, after: Option<_>| {
        world.lrps.change_desired_lrp(before.as_ref(), after.as_ref()).await
    };
    assert_eq!(code(change(Some(lobby(1)), Some(lobby(2))).await), NotFound);
    let first = change(None, Some(lobby(1))).await.unwrap().unwrap().record;
    world.lrps.scale_lrp("lobby", 2).await.unwrap();
    assert_eq!(world.lrps.scale_lrp("lobby", 1).await.unwrap().record.tag.unwrap().counter, 2);

    assert_eq!(code(change(Some(first.clone()), Some(lobby(3))).await), Conflict);
    assert_eq!(code(change(Some(first), None).await), Conflict);
    assert_eq!(code(world.lrps.desire_lrp(&lobby(1).domain("us")).await), Conflict);
    let elsewhere = crate::support::process("chat", 1).domain("us");
    assert_eq!(bad_fields(change(Some(lobby(1)), Some(elsewhere)).await), ["process_guid", "domain"]);
    assert_eq!(change(Some(lobby(1)), None).await, Ok(None));
    assert_eq!(code(world.lrps.get_desired_lrp("lobby").await), NotFound);
    assert_eq!(code(world.lrps.scale_lrp("lobby", 1).await), NotFound);
}

async fn removing_a_process_retires_its_copies_and_then_leaves_nothing(on: On) {
    let world = World::running(on).await;
    world.store.domains().delete("eu").await.unwrap();
    world.lrps.scale_lrp("lobby", 2).await.unwrap();
    world.run(7, "extra@birch").await.unwrap();
    assert_eq!(world.lrps.remove_desired_lrp("lobby").await, Ok(true));
    assert_eq!(world.actuals().await, ["0 running k1@ash stopping", "7 running extra@birch stopping"]);
    assert_eq!(world.site.writes_nothing(world.lrps.remove_desired_lrp("lobby")).await, Ok(false));

    world.crash(0, "k1@ash").await.unwrap();
    world.lrps.remove_actual_lrp_for_index("lobby", 7, "extra").await.unwrap();
    world.pass().await;
    assert_eq!((world.actuals().await, world.site.keys("tombstone").await), (vec![], vec![]));
}

async fn a_tombstone_lets_convergence_finish_in_a_stale_domain(on: On) {
    let world = World::running(on).await;
    world.store.domains().delete("eu").await.unwrap();
    world.run(5, "extra@birch").await.unwrap();
    drop(world.faulty.hold_next_commit());
    world.faulty.fail_next_commit(Fault::Rejected("the follow-up fails".into()));
    world.lrps.scale_lrp("lobby", 0).await.unwrap();
    assert_eq!(world.actuals().await, ["0 running k1@ash", "5 running extra@birch"]);

    // The call made only index 0 unwanted.
    assert_eq!(world.pass().await.held_back, 1);
    assert_eq!(world.actuals().await, ["0 running k1@ash stopping", "5 running extra@birch"]);
}

async fn an_index_that_is_wanted_again_leaves_the_tombstone(on: On) {
    let world = World::running(on).await;
    world.store.domains().delete("eu").await.unwrap();
    world.lrps.scale_lrp("lobby", 0).await.unwrap();
    world.lrps.scale_lrp("lobby", 1).await.unwrap();
    world.lrps.remove_actual_lrp_for_index("lobby", 0, "k1").await.unwrap();
    world.run(0, "k2@ash").await.unwrap();

    world.site.set("desired/lobby", None).await;
    assert_eq!(world.site.writes_nothing(world.pass()).await.held_back, 1);
}

async fn nothing_takes_a_stop_back(on: On) {
    let mut world = World::running(on).await;
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    world.site.writes_nothing(world.lrps.retire_actual_lrp("lobby", 0)).await.unwrap();
    assert!(world.site.writes_nothing(world.run(0, "k1@ash")).await.unwrap().stopping);
    world.site.writes_nothing(world.pass()).await;
    world.events().await;

    world.lrps.request_stop_lrp_instance(&StopRequest::new("lobby", 0, "k1")).await.unwrap();
    assert_eq!(world.kinds().await, ["stop_requested"]);
    assert_eq!(world.crash(0, "k1@ash").await, Ok(None));
    assert_eq!(world.kinds().await, ["actual_removed"]);
    assert_eq!(code(world.lrps.retire_actual_lrp("lobby", 0).await), NotFound);

    // A stop belongs to its holder, so it does not pass to one who takes over.
    world.pass().await;
    world.claim(0, "k2@ash").await.unwrap();
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    assert!(!world.run(0, "k3@birch").await.unwrap().stopping);
}

async fn many_stop_requests_are_validated_first_and_share_leases(on: On) {
    let timing = Timing::default().stop_request_ttl(seconds(3600));
    let world = World::at(Site::new(on), Store::builder().timing(timing)).await;
    world.run(3, "k3@ash").await.unwrap();
    let mut requests: Vec<_> = (0..400).map(|index| StopRequest::new("lobby", index, format!("k{index}"))).collect();
    requests.extend([requests[0].clone(), StopRequest::new("lobby", 0, "a/b")]);
    let refused = world.site.writes_nothing(world.lrps.request_stop_lrp_instances(&requests)).await;
    assert_eq!(bad_fields(refused), ["[401].instance_guid"]);
    world.site.writes_nothing(world.lrps.request_stop_lrp_instances(&[])).await.unwrap();

    world.lrps.request_stop_lrp_instances(&requests[..401]).await.unwrap();
    assert_eq!(world.stops().await.len(), 400);
    let of_ash = world.lrps.get_all_stop_lrp_instances(&Query::all().cell_id("ash")).await.unwrap().items;
    assert_eq!(of_ash.iter().map(|stop| (stop.index, stop.domain.as_deref())).collect::<Vec<_>>(), [(3, Some("eu"))]);
    let stops = world.site.dump().await.into_iter().filter(|(key, _)| key.starts_with("stop/"));
    let leases: std::collections::HashSet<_> = stops.map(|(_, value)| value.lease.unwrap()).collect();
    assert!(leases.len() <= world.site.raw.traits().workers, "{leases:?}");
}

async fn stop_requests_expire(on: On) {
    let mut world =
        World::at(Site::new(on), Store::builder().timing(Timing::default().stop_request_ttl(seconds(1)))).await;
    world.lrps.request_stop_lrp_instance(&StopRequest::new("lobby", 0, "k1")).await.unwrap();
    until("expiry", async || world.stops().await.is_empty()).await;
    assert_eq!(world.kinds().await, ["stop_requested"]);
}

async fn every_row_of_the_evacuation_table(on: On) {
    let world = World::new(on).await;
    world.lrps.desire_lrp(&lobby(5).restart_policy(RestartPolicy::default().wait_from_count(1))).await.unwrap();
    let evacuate = async |index, who| world.lrps.evacuate_actual_lrp(&holder(index, who)).await.unwrap();
    world.run(0, "k@ash").await.unwrap();
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    world.claim(1, "k@ash").await.unwrap();
    world.claim(2, "k@birch").await.unwrap();
    world.run(3, "k@birch").await.unwrap();
    world.run(4, "k@ash").await.unwrap();
    world.disappear("birch").await;
    world.pass().await;
    world.run(9, "k@ash").await.unwrap();

    assert_eq!(evacuate(4, "stranger@ash").await, Destroy);
    let answers = [(0, "k@ash"), (9, "k@ash"), (1, "k@ash"), (2, "k@birch"), (3, "k@birch"), (4, "k@ash")];
    let answers = futures_util::future::join_all(answers.map(|(index, who)| evacuate(index, who))).await;
    assert_eq!(answers, [Destroy, Destroy, Destroy, Destroy, Keep, Keep]);

    world.claim(4, "new@cedar").await.unwrap();
    world.crash(4, "new@cedar").await.unwrap();
    assert_eq!(evacuate(4, "k@ash").await, Destroy);
    assert_eq!(
        world.actuals().await,
        ["1 unclaimed", "2 unclaimed", "3 unclaimed", "3 running k@birch evacuating", "4 crashed"]
    );
}

async fn an_evacuation_ends_with_its_time_or_its_cell(on: On) {
    let world = World::running(on).await;
    world.clock.advance(seconds(3600));
    world.lrps.evacuate_actual_lrp(&holder(0, "k1@ash")).await.unwrap();
    world.clock.advance(seconds(600));
    world.site.writes_nothing(world.pass()).await;
    world.clock.advance(seconds(1));
    assert_eq!(world.pass().await.rules.evacuations_expired, 1);
    assert_eq!(world.actuals().await, ["0 unclaimed", "0 running k1@ash evacuating stopping"]);
    assert_eq!(world.site.writes_nothing(world.pass()).await.rules, RuleCounts::default());

    world.disappear("ash").await;
    assert_eq!(world.pass().await.rules.lost, 1);
    assert_eq!(world.actuals().await, ["0 unclaimed"]);
}

async fn a_replacement_on_an_absent_cell_is_released(on: On) {
    let world = World::running(on).await;
    world.disappear("ash").await;
    world.pass().await;
    world.claim(0, "k2@birch").await.unwrap();
    world.disappear("birch").await;
    let report = world.pass().await;
    assert_eq!((report.rules.released, report.absent_cells), (1, vec!["ash".to_owned(), "birch".to_owned()]));
    assert_eq!(world.actuals().await, ["0 unclaimed", "0 running k1@ash suspect"]);
}

async fn a_dry_run_reports_what_the_pass_then_does(on: On) {
    let world = World::running(on).await;
    world.run(1, "k2@birch").await.unwrap();
    world.disappear("ash").await;
    let dry = world.site.writes_nothing(world.lrps.converge_lrps_dry_run()).await.unwrap();
    let real = world.pass().await;
    assert_eq!((dry.dry_run, real.dry_run, dry.rules, dry.totals), (true, false, real.rules, real.totals));
    assert_eq!((real.rules.suspected, real.rules.created, real.rules.retired, real.totals.running), (1, 1, 1, 2));
}

async fn a_restart_policy_and_long_reasons(on: On) {
    let world = World::new(on).await;
    world.lrps.desire_lrp(&lobby(1).restart_policy(RestartPolicy::default().give_up_count(1))).await.unwrap();
    let long = format!("a{}", "é".repeat(600));
    let placed = world.lrps.fail_placement("lobby", 0, &long).await.unwrap().unwrap();
    assert_eq!(placed.placement_error.unwrap(), long[..1023]);
    world.run(0, "k1@ash").await.unwrap();
    let crashed = world.lrps.crash_actual_lrp(&holder(0, "k1@ash"), &long).await.unwrap().unwrap();
    assert_eq!(
        (summary(&crashed), crashed.crash_reason.unwrap(), crashed.host),
        ("0 crashed".into(), long[..1023].into(), None)
    );
    world.clock.advance(seconds(86_400));
    world.site.writes_nothing(world.pass()).await;
}

async fn unreadable_values_fail_their_own_calls_and_can_be_replaced(on: On) {
    let world = World::running(on).await;
    world.site.set("desired/lobby", Some(r#"{"format": 2, "record": {}}"#)).await;
    let error = world.lrps.get_desired_lrp("lobby").await.unwrap_err();
    assert_eq!((error.code(), error.key()), (Corrupt, Some("desired/lobby")));
    assert_eq!(code(world.lrps.change_desired_lrp(Some(&lobby(1)), None).await), Corrupt);
    assert_eq!(world.lrps.desire_lrp(&lobby(1)).await.unwrap().effect, Effect::Created);
    assert_eq!(world.actuals().await, ["0 running k1@ash"]);

    world.site.set("actual/lobby/0000000000", Some("{}")).await;
    world.site.set("actual/lobby/seven", Some("{}")).await;
    world.site.set("of-a-later-release/x", Some("{}")).await;
    assert_eq!(code(world.claim(0, "k2@ash").await), Corrupt);
    let unreadable = world.site.writes_nothing(world.pass()).await.unreadable;
    assert_eq!(
        unreadable.iter().map(|value| &value.key).collect::<Vec<_>>(),
        ["actual/lobby/0000000000", "actual/lobby/seven"]
    );
    world.lrps.retire_actual_lrp("lobby", 0).await.unwrap();
    assert_eq!(world.pass().await.rules.created, 1);

    world.site.set("desired/lobby", Some("")).await;
    assert_eq!(world.lrps.remove_desired_lrp("lobby").await, Ok(true));
    assert_eq!((world.site.keys("desired").await, world.actuals().await), (vec![], vec![]));
}

async fn a_rewrite_keeps_the_fields_of_a_newer_release(on: On) {
    let world = World::unclaimed(on).await;
    let stored =
        async |key| serde_json::from_slice::<serde_json::Value>(&world.site.get(key).await.unwrap().bytes).unwrap();
    let places = [("desired/lobby", "/record"), ("actual/lobby/0000000000", "/record/records/0")];
    for (key, place) in places {
        let mut value = stored(key).await;
        value.pointer_mut(place).unwrap()["gpu"] = json!({"count": 2});
        world.site.set(key, Some(&value.to_string())).await;
    }
    world.lrps.scale_lrp("lobby", 2).await.unwrap();
    world.lrps.report_actual_lrp_as_running(&holder(0, "k1@ash"), &address()).await.unwrap();
    for (key, place) in places {
        let record = stored(key).await.pointer(place).unwrap().clone();
        assert_eq!((&record["gpu"], &record["tag"]["counter"]), (&json!({"count": 2}), &json!(1)));
    }
}

async fn heartbeats_write_nothing_and_keep_taints(on: On) {
    let mut world = World::new(on).await;
    let cells = world.store.cells();
    let oak = CellRegistration::new("oak.eu-1", "linux").zone("z1").memory_mb(1024).ttl(seconds(600));
    assert_eq!(code(cells.set_taint("oak.eu-1", &Taint::new("repair")).await), NotFound);
    cells.heartbeat(&oak).await.unwrap();
    let taint = Taint::new("repair").value("bad disk");
    cells.set_taint("oak.eu-1", &taint).await.unwrap();
    assert_eq!(world.site.writes_nothing(cells.heartbeat(&oak)).await.unwrap().taints, std::slice::from_ref(&taint));
    cells.heartbeat(&oak.clone().memory_mb(2048)).await.unwrap();
    cells.end_presence("oak.eu-1").await.unwrap();
    assert_eq!(world.kinds().await, ["cell_appeared", "cell_tainted", "cell_changed", "cell_disappeared"]);

    let absent = cells.get("oak.eu-1").await.unwrap();
    assert_eq!((absent.present, absent.registration.memory_mb, absent.taints), (false, 2048, vec![taint]));
    assert_eq!(cells.remove_taint("oak.eu-1", "repair").await.unwrap().taints, []);
    cells.forget("oak.eu-1").await.unwrap();
    let left = cells.list(&Query::all()).await.unwrap().items;
    assert_eq!(
        left.iter().map(|cell| (&*cell.registration.cell_id, cell.present)).collect::<Vec<_>>(),
        [("ash", true), ("birch", true), ("cedar", true)]
    );
}

async fn presence_and_freshness_run_out(on: On) {
    let mut world = World::new(on).await;
    let (cells, domains) = (world.store.cells(), world.store.domains());
    domains.upsert("kept", seconds(1)).await.unwrap();
    domains.upsert("kept", Duration::ZERO).await.unwrap();
    domains.upsert("eu", seconds(2)).await.unwrap();
    cells.heartbeat(&CellRegistration::new("ash", "linux").ttl(seconds(2))).await.unwrap();
    let fresh = async || {
        domains.list(&Query::all()).await.unwrap().items.into_iter().map(|domain| domain.name).collect::<Vec<_>>()
    };
    until("expiry", async || !cells.get("ash").await.unwrap().present && fresh().await == ["kept"]).await;
    world.appear("ash").await;
    assert_eq!(world.kinds().await, ["cell_changed", "cell_disappeared", "cell_appeared"]);
}
