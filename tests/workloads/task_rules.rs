//! Tasks and schedules in the store, under a clock that the tests move.

use std::time::{Duration, UNIX_EPOCH};

use trimtab::{
    Clock, Effect, EndCause, Ending, ErrorCode, Instance, InstancePhase, InstanceReport, ManualClock, Query, Schedule,
    Store, Taint, Task, TaskStart, TaskState, json,
};

use super::able_cell;
use crate::support::world::{On, Site, World};
use crate::support::{bad_fields, code, lobby, seconds};

on_both_backends!(
    a_task_is_retried_and_its_result_is_kept_for_a_while,
    an_attempt_gets_leave_to_start_once_and_fails_with_its_cell,
    a_task_runs_again_only_if_its_definition_changes,
    tasks_share_a_cells_room_and_take_it_in_order,
    a_schedule_skips_a_time_while_its_last_run_is_unfinished,
);

fn task(guid: &str) -> Task {
    Task::new(guid, "linux").action(json!({"run": {"path": "migrate"}}))
}

async fn world(on: On) -> World {
    let world = World::new(on).await;
    world.store.cells().heartbeat(&able_cell("ash").memory_mb(100)).await.unwrap();
    world
}

impl World {
    async fn task(&self, guid: &str) -> Task {
        self.store.tasks().get(guid).await.unwrap()
    }

    async fn later(&self, time: Duration) {
        self.clock.advance(time);
        self.pass().await;
        self.store.place().await.unwrap();
    }

    async fn begin(&self, guid: &str) -> Instance {
        self.store.place().await.unwrap();
        let attempt = self.task(guid).await.holder().expect("it has no attempt");
        self.store.tasks().start(&TaskStart::new(attempt.clone(), 1)).await.unwrap();
        attempt
    }

    async fn finish(&self, attempt: &Instance, status: u8) {
        let ending = Ending::new(
            if status == 0 { EndCause::Finished } else { EndCause::Crashed },
            format!("exited with status {status}"),
        );
        let report = InstanceReport::new(attempt.clone(), InstancePhase::Ended).ending(ending.exit_status(status));
        self.store.tasks().report(&report).await.unwrap();
    }

    async fn task_names(&self) -> Vec<String> {
        self.store.tasks().list(&Query::all()).await.unwrap().items.into_iter().map(|task| task.task_guid).collect()
    }
}

async fn a_task_is_retried_and_its_result_is_kept_for_a_while(on: On) {
    let world = world(on).await;
    world.store.tasks().put(&task("migrate").retries(1).keep(seconds(60))).await.unwrap();
    let first = world.begin("migrate").await;
    world.finish(&first, 3).await;
    world.later(Duration::from_millis(900)).await;
    assert_eq!(world.task("migrate").await.reason.unwrap(), "waits to try again: attempt 1 exited with status 3");
    world.later(seconds(1)).await;
    let second = world.begin("migrate").await;
    world.site.writes_nothing(world.finish(&first, 0)).await;
    world.finish(&second, 4).await;

    world.later(seconds(59)).await;
    let failed = world.task("migrate").await;
    assert_eq!(
        (failed.state, failed.attempts.len(), failed.reason.as_deref()),
        (Some(TaskState::Failed), 2, Some("exited with status 4"))
    );
    world.site.writes_nothing(world.pass()).await;
    world.later(seconds(1)).await;
    assert_eq!(world.task_names().await, [""; 0]);
}

async fn an_attempt_gets_leave_to_start_once_and_fails_with_its_cell(on: On) {
    let world = world(on).await;
    let (tasks, cells) = (world.store.tasks(), world.store.cells());
    for guid in ["started", "unstarted"] {
        tasks.put(&task(guid)).await.unwrap();
    }
    let started = world.begin("started").await;
    world.site.writes_nothing(tasks.start(&TaskStart::new(started.clone(), 1))).await.unwrap();
    assert_eq!(code(tasks.start(&TaskStart::new(started.clone(), 2)).await), ErrorCode::Refused);
    let unstarted = world.task("unstarted").await.holder().unwrap();
    assert_eq!(
        code(world.store.as_cell("birch".into()).tasks().start(&TaskStart::new(unstarted.clone(), 1)).await),
        ErrorCode::Forbidden
    );

    cells.heartbeat(&able_cell("birch")).await.unwrap();
    world.disappear("ash").await;
    world.later(seconds(6)).await;
    world.finish(&started, 0).await;
    let lost = world.task("started").await;
    assert_eq!(
        (lost.state, lost.reason.as_deref()),
        (Some(TaskState::Failed), Some("was lost: its cell ash was absent"))
    );
    // One that never got leave costs no retry, and can no longer get it.
    assert_eq!(code(tasks.start(&TaskStart::new(unstarted, 1)).await), ErrorCode::Refused);
    assert_eq!(world.task("unstarted").await.holder().unwrap().cell_id, "birch");
    cells.set_taint("birch", &Taint::new("draining")).await.unwrap();
    world.later(seconds(0)).await;
    assert_eq!(world.task("unstarted").await.attempts, []);
}

async fn a_task_runs_again_only_if_its_definition_changes(on: On) {
    let world = world(on).await;
    let (tasks, changed) = (world.store.tasks(), task("migrate").file("version", "2"));
    tasks.put(&task("migrate")).await.unwrap();
    let attempt = world.begin("migrate").await;
    assert_eq!(code(tasks.put(&changed).await), ErrorCode::Conflict);
    world.finish(&attempt, 0).await;
    assert_eq!(tasks.put(&task("migrate")).await.unwrap().effect, Effect::Unchanged);
    assert_eq!(tasks.put(&task("migrate").keep(seconds(5))).await.unwrap().record.state, Some(TaskState::Succeeded));
    assert_eq!(tasks.put(&changed).await.unwrap().record.state, Some(TaskState::Pending));

    // A deleted task keeps its record and its room for as long as its attempt runs.
    let attempt = world.begin("migrate").await;
    assert!(tasks.delete("migrate").await.unwrap());
    assert!(world.task("migrate").await.attempt().unwrap().stopping);
    assert_eq!(code(tasks.put(&changed).await), ErrorCode::Conflict);
    world.finish(&attempt, 143).await;
    assert_eq!(world.task_names().await, [""; 0]);

    world.lrps.desire_lrp(&lobby(0)).await.unwrap();
    assert_eq!(code(tasks.put(&task("lobby")).await), ErrorCode::Conflict);
    tasks.put(&task("migrate")).await.unwrap();
    assert_eq!(code(world.lrps.desire_lrp(&crate::support::process("migrate", 1)).await), ErrorCode::Conflict);
    let large = task("large").file("a", "x".repeat(600_000)).schedule(Schedule::new("@daily"));
    assert_eq!(bad_fields(tasks.put(&large).await), ["schedule"]);
    let bad = task("a.b")
        .retries(101)
        .timeout(seconds(0))
        .file("../x", "")
        .schedule(Schedule::new("61 * * * *").time_zone("Mars"));
    assert_eq!(
        bad_fields(tasks.put(&bad).await),
        ["task_guid", "files.../x", "retries", "timeout_ms", "schedule.cron", "schedule.time_zone"]
    );
}

async fn tasks_share_a_cells_room_and_take_it_in_order(on: On) {
    let world = world(on).await;
    for guid in ["c", "b", "a"] {
        world.store.tasks().put(&task(guid).memory_mb(60)).await.unwrap();
        world.clock.advance(seconds(1));
    }
    for (guid, waiting) in [("c", 2), ("b", 1), ("a", 0)] {
        let attempt = world.begin(guid).await;
        let pending = world.store.tasks().list(&Query::all().state("pending")).await.unwrap().items;
        assert_eq!(
            pending.iter().filter(|task| task.reason.as_ref().unwrap().contains("lacks 60 MB of free memory")).count(),
            waiting
        );
        world.lrps.desire_lrp(&lobby(1).memory_mb(50)).await.unwrap();
        assert_eq!(code(world.lrps.place_actual_lrp(&Instance::new("lobby", 0, "k1", "ash")).await), ErrorCode::NoRoom);
        world.lrps.remove_desired_lrp("lobby").await.unwrap();
        world.finish(&attempt, 0).await;
    }
}

async fn a_schedule_skips_a_time_while_its_last_run_is_unfinished(on: On) {
    let world = world(on).await;
    let (tasks, every_minute) = (world.store.tasks(), Schedule::new("* * * * *"));
    tasks.put(&task("sweep").schedule(every_minute.clone())).await.unwrap();
    for _ in 0..2 {
        world.later(seconds(60)).await;
    }
    let first = world.task_names().await.remove(1);
    assert_eq!(world.task_names().await.len(), 2);
    assert!(world.task("sweep").await.reason.unwrap().ends_with(&format!("since {first} had not finished")));

    assert!(world.warns("the schedule sweep skipped").await);

    // The times that nobody was there for have one run between them, and ten results are kept.
    for _ in 0..12 {
        world.finish(&world.begin(&world.task_names().await.pop().unwrap()).await, 0).await;
        world.later(seconds(600)).await;
    }
    assert_eq!(world.task_names().await.len(), 1 + 10 + 1);
    tasks.put(&task("sweep").schedule(every_minute.overlap(true))).await.unwrap();
    world.later(seconds(60)).await;
    assert_eq!(world.task_names().await.len(), 1 + 10 + 2);

    let running = world.begin(&world.task_names().await.pop().unwrap()).await;
    assert_eq!(code(tasks.put(&task("sweep")).await), ErrorCode::Conflict);
    world.finish(&running, 1).await;
    assert!(world.warns("the schedule sweep failed at its last run, which exited with status 1").await);

    // Its runs go with it, even if another takes its name before the next pass.
    world.clock.advance(seconds(1));
    tasks.delete("sweep").await.unwrap();
    tasks.put(&task("sweep").schedule(Schedule::new("@yearly"))).await.unwrap();
    world.pass().await;
    assert_eq!(world.task_names().await, ["sweep"]);
}

/// Two stores whose clocks differ by minutes both make passes, through the night in which Paris has 02:30 twice.
#[tokio::test]
async fn a_time_fires_once_whoever_leads_and_whatever_the_clocks_do() {
    let (site, start) = (Site::new(On::Etcd), UNIX_EPOCH + seconds(1_824_933_600));
    assert_eq!(humantime::format_rfc3339(start).to_string(), "2027-10-30T22:00:00Z");
    let clocks = [ManualClock::new(start), ManualClock::new(start + seconds(200))];
    let mut stores = Vec::new();
    for clock in &clocks {
        stores.push(site.open(Store::builder().clock(clock.clone())).await.0);
    }
    let schedule = Schedule::new("30 2 * * *").time_zone("Europe/Paris").overlap(true);
    stores[0].tasks().put(&task("nightly").schedule(schedule)).await.unwrap();
    let (mut fired, mut random) = (Vec::new(), fastrand::Rng::with_seed(1));
    while clocks[0].now() < (start + seconds(28 * 3_600)).into() {
        let step = seconds(random.u64(60..900));
        clocks.iter().for_each(|clock| clock.advance(step));
        let (first, second) = tokio::join!(stores[0].converge(), stores[1].converge());
        first.and(second).unwrap();
        // A run that is deleted at once must not come again.
        for run in stores[0].tasks().list(&Query::all()).await.unwrap().items.into_iter().skip(1) {
            stores[0].tasks().delete(&run.task_guid).await.unwrap();
            fired.push(run.task_guid);
        }
    }
    assert_eq!(fired, ["nightly-20271031-003000", "nightly-20271101-013000"]);
}
