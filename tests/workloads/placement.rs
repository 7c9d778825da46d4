//! Labels, CPU, capabilities and sticky processes.

use trimtab::{
    ActualLrp, ActualState, DesiredLrp, EndCause, Ending, ErrorCode, Instance, InstancePhase, InstanceReport,
    PortMapping, Query, Taint, UpdatePolicy, json,
};

use super::able_cell;
use crate::support::cell::{Cell, Platform, shell};
use crate::support::daemon::FIRST_RELEASE;
use crate::support::world::{On, Site, World};
use crate::support::{address, bad_fields, code, holder, lobby, process, seconds, until};

on_both_backends!(
    work_goes_only_to_a_cell_that_has_its_labels_its_cpu_and_its_capabilities,
    a_sticky_index_moves_only_when_told
);

/// Places what waits, and gives each record's cell or why it has none.
async fn placed(world: &World, guid: &str) -> Vec<String> {
    world.clock.advance(seconds(4));
    world.pass().await;
    world.store.place().await.unwrap();
    let records = world.lrps.get_actual_lrps_by_process_guid(guid, None).await.unwrap().items;
    records.into_iter().map(|record| record.cell_id.or(record.placement_error).unwrap_or_default()).collect()
}

async fn end(world: &World, record: &ActualLrp, cause: EndCause) {
    let report =
        InstanceReport::new(record.holder().unwrap(), InstancePhase::Ended).ending(Ending::new(cause, "ended"));
    world.lrps.report_instance(&report).await.unwrap();
}

async fn work_goes_only_to_a_cell_that_has_its_labels_its_cpu_and_its_capabilities(on: On) {
    let world = World::new(on).await;
    let cells = world.store.cells();
    let needy = [
        (process("a", 1).file("x", ""), "lacks the capability templates"),
        (shell("b", 1, "echo $(secret:db/password)"), "lacks the capability templates"),
        (shell("c", 1, "echo $$(service:db)"), "lacks the capability templates"),
        (process("d", 1).sticky(true), "lacks the capability sticky"),
        (DesiredLrp::new("e", "linux").action(json!({"container": {"image": "x"}})), "has no container engine"),
    ];
    for (lrp, cause) in &needy {
        world.lrps.desire_lrp(lrp).await.unwrap();
        assert!(placed(&world, &lrp.process_guid).await[0].contains(cause), "{cause}");
        assert_eq!(
            code(world.lrps.place_actual_lrp(&Instance::new(&lrp.process_guid, 0, "k1", "ash")).await),
            ErrorCode::NoRoom
        );
    }
    // A cell of the first release would start the current version, whichever it was given.
    let versions = [shell("f", 1, "true"), shell("f", 1, "echo $(secret:db/password)")];
    for version in versions {
        world.lrps.desire_lrp(&version.update(UpdatePolicy::default())).await.unwrap();
    }
    assert!(placed(&world, "f").await[0].contains("lacks the capability templates"));
    cells.heartbeat(&able_cell("birch").cpu_millis(1_000).label("disk", "ssd")).await.unwrap();
    for (lrp, _) in &needy {
        assert_eq!(placed(&world, &lrp.process_guid).await, ["birch"]);
    }

    cells.heartbeat(&able_cell("ash").cpu_millis(8_000).label("disk", "hdd")).await.unwrap();
    world.lrps.desire_lrp(&lobby(3).cpu_millis(400).constraints("disk in (ssd,nvme)".parse().unwrap())).await.unwrap();
    let why = "every present cell fails the constraints disk in (ssd,nvme), or lacks 400 of free cpu_millis";
    assert_eq!(placed(&world, "lobby").await, ["birch", "birch", why]);
    assert_eq!(bad_fields(cells.heartbeat(&able_cell("ash").label("a b", "c")).await), ["labels"]);
}

async fn a_sticky_index_moves_only_when_told(on: On) {
    let world = World::new(on).await;
    let (cells, db) = (world.store.cells(), lobby(1).sticky(true).ports([PortMapping::new(5432)]));
    cells.heartbeat(&able_cell("ash")).await.unwrap();
    world.lrps.desire_lrp(&db).await.unwrap();
    assert_eq!(placed(&world, "lobby").await, ["ash"]);
    let first = world.record(0).await;
    cells.heartbeat(&able_cell("birch")).await.unwrap();

    // A quick crash would send any other process elsewhere. Nor do scaling down and deleting let it go.
    end(&world, &first, EndCause::Crashed).await;
    assert_eq!(code(world.claim(0, "k1@birch").await), ErrorCode::Refused);
    assert_eq!(code(world.run(0, "k1@birch").await), ErrorCode::Refused);
    assert_eq!(placed(&world, "lobby").await, ["ash"]);
    end(&world, &world.record(0).await, EndCause::StartFailed).await;
    assert_eq!(placed(&world, "lobby").await, ["ash"]);
    world.lrps.remove_desired_lrp("lobby").await.unwrap();
    end(&world, &world.record(0).await, EndCause::Stopped).await;
    world.lrps.desire_lrp(&db).await.unwrap();
    assert_eq!(placed(&world, "lobby").await, ["ash"]);
    let second = world.record(0).await;
    assert_eq!(second.assigned_ports, first.assigned_ports);
    world.lrps.report_actual_lrp_as_running(&second.holder().unwrap(), &address()).await.unwrap();

    cells.set_taint("ash", &Taint::new("draining")).await.unwrap();
    world.lrps.evacuate_actual_lrp(&second.holder().unwrap()).await.unwrap();
    assert_eq!(placed(&world, "lobby").await, ["ash"]);

    world.disappear("ash").await;
    let waits = "its folder is on ash, which is absent; `trimtab move lobby 0` leaves that behind";
    assert_eq!(placed(&world, "lobby").await, [waits, "ash"]);
    assert_eq!(code(world.lrps.place_actual_lrp(&holder(0, "k2@birch")).await), ErrorCode::Refused);
    assert_eq!(code(world.lrps.move_lrp("lobby", 0, Some("nowhere")).await), ErrorCode::UnknownCell);
    assert_eq!(code(world.lrps.move_lrp("lobby", 1, None).await), ErrorCode::NotFound);
    cells.heartbeat(&trimtab::CellRegistration::new("cedar", "linux")).await.unwrap();
    assert_eq!(code(world.lrps.move_lrp("lobby", 0, Some("cedar")).await), ErrorCode::NoRoom);
    world.lrps.move_lrp("lobby", 0, Some("birch")).await.unwrap();
    assert_eq!(placed(&world, "lobby").await, ["birch"]);

    // A move that names no cell takes another if it can.
    cells.remove_taint("ash", "draining").await.unwrap();
    cells.heartbeat(&able_cell("ash")).await.unwrap();
    for next in ["ash", "birch"] {
        world.lrps.move_lrp("lobby", 0, None).await.unwrap();
        end(&world, &world.record(0).await, EndCause::Stopped).await;
        assert_eq!(placed(&world, "lobby").await, [next]);
    }

    assert_eq!(code(world.lrps.desire_lrp(&lobby(1)).await), ErrorCode::Conflict);
    assert_eq!(
        bad_fields(world.lrps.desire_lrp(&db.update(UpdatePolicy::default().max_unavailable(0))).await),
        ["update.max_unavailable"]
    );
}

/// Cells come, go and drain, instances run and end, and the process changes, in any order.
#[tokio::test]
async fn a_sticky_index_never_has_two_holders_or_another_cell() {
    for seed in 0..40 {
        let (world, mut random) =
            (World::at(Site::in_memory(), trimtab::Store::builder()).await, fastrand::Rng::with_seed(seed));
        let (cells, mut homes) = (world.store.cells(), [None, None]);
        let db = |build: u8| {
            lobby(2).sticky(true).file("build", build.to_string()).update(UpdatePolicy::default().max_surge(2))
        };
        world.lrps.desire_lrp(&db(0)).await.unwrap();
        for step in 0..80 {
            let (cell, records) = (
                ["ash", "birch"][random.usize(..2)],
                world.lrps.get_all_actual_lrps(&Query::all()).await.unwrap().items,
            );
            let held = random.choice(Vec::from_iter(records.iter().filter(|record| record.cell_id.is_some())));
            match (random.u8(..14), held) {
                (0, _) => world.disappear(cell).await,
                (1, _) => drop(cells.set_taint(cell, &Taint::new("draining")).await),
                (2 | 3, _) => drop(cells.remove_taint(cell, "draining").await),
                (4, _) => drop(world.lrps.desire_lrp(&db(random.u8(..3))).await),
                (5, _) => drop(world.lrps.scale_lrp("lobby", random.u32(..3)).await),
                (6, Some(record)) => drop(world.lrps.evacuate_actual_lrp(&record.holder().unwrap()).await),
                (7 | 8, Some(record)) => {
                    end(&world, record, if record.stopping { EndCause::Stopped } else { EndCause::Crashed }).await
                }
                (9..=11, Some(record)) => {
                    drop(world.lrps.report_actual_lrp_as_running(&record.holder().unwrap(), &address()).await)
                }
                _ => drop(cells.heartbeat(&able_cell(cell)).await),
            }
            placed(&world, "lobby").await;
            for (index, home) in (0..).zip(&mut homes) {
                let records = world.lrps.get_actual_lrps_by_process_guid("lobby", Some(index)).await.unwrap().items;
                let held = Vec::from_iter(records.iter().filter_map(|record| record.cell_id.clone()));
                assert!(
                    held.len() <= 1 && held.iter().all(|cell| home.get_or_insert(cell.clone()) == cell),
                    "seed {seed}, step {step}: {records:?}"
                );
            }
        }
    }
}

const KEEPS_COUNT: &str = r#"cd $TRIMTAB_STICKY_DIR; mkdir lock || echo overlap; echo >>starts; echo start $(wc -l <starts) on $TRIMTAB_CELL_ID
    trap 'sleep 1; rmdir lock; exit' TERM; sleep 600 & wait"#;

/// Also gives its first instance, and that one's cell.
async fn with_a_database() -> (Platform, trimtab::ActualLrp, String) {
    let platform = Platform::start("", "--ttl 2s").await;
    platform.desire(shell("db", 1, KEEPS_COUNT).sticky(true)).await;
    let first = platform.running("db", 1).await.remove(0);
    let home = first.cell_id.clone().unwrap();
    platform.until_shown("logs db", &format!("start 1 on {home}")).await;
    (platform, first, home)
}

#[tokio::test]
async fn a_real_sticky_process_keeps_its_folder_and_a_drain_says_why_it_waits() {
    let (mut platform, first, home) = with_a_database().await;
    let restart = platform.daemon.cli("restart db").await;
    assert!(restart.err.contains("each old instance is stopped before its replacement starts"), "{restart:?}");
    platform.until_shown("logs db", &format!("start 2 on {home}")).await;
    // If it were lost before it had proved itself, the update would start the index twice more.
    platform.daemon.cli("wait db --for updated").await.ok();
    let mut next = json!(shell("db", 1, "exec sleep 600").sticky(true).update(UpdatePolicy::default()));
    next["kind"] = json!("DesiredLrp");
    let strict = platform.daemon.cli_with("diff --strict -f -", &next.to_string()).await;
    assert_eq!((strict.code, strict.err.as_str()), (1, ""));

    // The store forgets the instance while its cell is away, so only the cell knows that it still runs.
    platform.cell_of(&first).end("KILL").await;
    until("the cell is absent", async || !platform.daemon.client.get_cell(&home).await.unwrap().present).await;
    platform
        .until_shown("status", &format!("absent and still hold instances: 1; see `trimtab describe cell {home}`"))
        .await;
    platform.daemon.cli("stop db 0").await.ok();
    platform.until_shown("describe db", &format!("its folder is on {home}, which is absent")).await;
    platform.cell_of(&first).restart().await;
    assert!(!platform.until_shown("logs db", &format!("start 3 on {home}")).await.contains("overlap"));
    platform.running("db", 1).await;

    let drain = platform.daemon.cli(&format!("drain {home} --timeout 1s")).await;
    assert!(drain.err.contains("db/0 is sticky, so the drain waits for you"), "{drain:?}");
    drain.fails(1, "1 sticky, waiting for `trimtab move`");
    platform.daemon.cli("stop db 0").await.ok();
    let drain = platform.daemon.cli(&format!("drain {home}")).await;
    assert!(drain.code == 0 && drain.err.contains("still has the data of db/0"), "{drain:?}");
    let _unfit = Cell::start(&format!("cell --id cedar --server {} --stack other", platform.daemon.url)).await;
    platform.daemon.cli("move db 0 --to cedar").await.ok();
    platform.until_shown("describe db", &format!("`trimtab move db 0 --to {home}` takes it back")).await;
    assert!(platform.daemon.cli("move db 0").await.err.contains(&format!("its folder stays on {home}")));
    let other = if home == "ash" { "birch" } else { "ash" };
    platform.until_shown("logs db/0", &format!("start 1 on {other}")).await;
    platform.until_shown("get homes", other).await;
    assert!(platform.cell_of(&first).folder.path().join("sticky/db.0/data/starts").exists());
}

#[tokio::test]
async fn a_sticky_services_address_is_doubted_only_once_it_has_moved() {
    let platform = Platform::start("", "").await;
    platform.desire(shell("db", 1, "exec sleep 600").sticky(true).ports([PortMapping::new(5432)])).await;
    platform.desire(shell("worker", 1, "echo $(service:db); exec sleep 600")).await;
    platform.running("worker", 1).await;
    for (command, is_noted) in [("stop db 0", false), ("move db 0", true)] {
        let old = platform.running("db", 1).await.remove(0);
        platform.daemon.cli(command).await.ok();
        platform.running_as("db", 1, |new| new.instance_guid != old.instance_guid).await;
        let said = platform.daemon.cli("describe worker").await.ok();
        assert_eq!(said.contains("may hold an old address of db"), is_noted, "{command}: {said}");
    }
}

#[tokio::test]
async fn a_sticky_index_waits_for_its_data_on_a_cell_that_has_another_folder() {
    let (mut platform, first, home) = with_a_database().await;
    platform.daemon.cli("scale db 0").await.ok();
    platform.daemon.cli("wait db").await.ok();
    platform.cell_of(&first).end("TERM").await;

    let moved = Cell::start(&format!("cell --id {home} --server {}", platform.daemon.url)).await;
    platform.daemon.cli("scale db 1").await.ok();
    let said = platform.until_shown("describe db", "its data is missing").await;
    assert!(said.contains(&format!("{}/sticky/db.0", moved.folder.path().display())), "{said}");
    assert_eq!(moved.processes(), []);
    std::fs::rename(platform.cell_of(&first).folder.path().join("sticky"), moved.folder.path().join("sticky")).unwrap();
    platform.until_shown("logs db", &format!("start 2 on {home}")).await;

    platform.daemon.cli("scale db 0").await.ok();
    platform.daemon.cli("wait db").await.ok();
    std::fs::remove_dir_all(moved.folder.path().join("sticky/db.0")).unwrap();
    platform.daemon.cli("scale db 1").await.ok();
    platform.until_shown("describe db", "its data is missing").await;
    std::fs::create_dir(moved.folder.path().join("sticky/db.0")).unwrap();
    platform.until_shown("logs db", &format!("start 1 on {home}")).await;
}

#[tokio::test]
#[ignore = "builds the first release: make test-all"]
async fn a_cell_of_the_first_release_gets_nothing_that_it_would_misread() {
    let platform = Platform::start("", "--stack other").await;
    let _old =
        Cell::start_as(&[FIRST_RELEASE.to_str().unwrap()], &format!("cell --id old --server {}", platform.daemon.url))
            .await;
    platform.desire(shell("plain", 1, "echo old line; exec sleep 600")).await;
    platform.desire(shell("secretive", 1, "echo $(secret:db/password)")).await;
    platform.running("plain", 1).await;
    platform.until_shown("describe secretive", "lacks the capability templates, and may need an upgrade").await;
    assert_eq!(platform.copies("secretive").await[0].state, ActualState::Unclaimed);
    platform.daemon.cli("logs plain").await.fails(5, "the cell old cannot send logs");
}
