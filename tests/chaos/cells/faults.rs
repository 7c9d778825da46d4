//! What is done to the machines, the daemons and etcd.

use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};
use trimtab::{ActualLrp, ActualState, StopRequest};

use super::Round;
use super::history::{Hit, now};
use super::site::{Control, Machine, instance_of, is_in_container, own_pid};
use crate::table::{Row, limit_files, try_signal};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillCell,
    PauseCell,
    KillShim,
    PauseShim,
    KillSpawner,
    KillInstance,
    PauseInstance,
    /// SIGTERM to a shim and its instance, as at system shutdown.
    TerminateBoth,
    KillCellAndShim,
    KillMachine,
    FillDisk,
    DeleteFolder,
    KillCellAndDeleteFolder,
    ExhaustCellsFiles,
    ExhaustShimsFiles,
    KillDaemon,
    PauseDaemon,
    KillEtcd,
    PauseEtcd,
}

use Fault::*;

pub const ON_A_MACHINE: [Fault; 15] = [
    KillCell,
    PauseCell,
    KillShim,
    PauseShim,
    KillSpawner,
    KillInstance,
    PauseInstance,
    TerminateBoth,
    KillCellAndShim,
    KillMachine,
    FillDisk,
    DeleteFolder,
    KillCellAndDeleteFolder,
    ExhaustCellsFiles,
    ExhaustShimsFiles,
];
pub const ON_THE_STORE: [Fault; 4] = [KillDaemon, PauseDaemon, KillEtcd, PauseEtcd];

/// One in five outlasts a cell's presence and a game server's patience.
async fn a_while(random: &mut fastrand::Rng) {
    sleep(Duration::from_millis(if random.u8(..5) == 0 { random.u64(3_500..5_000) } else { random.u64(..800) })).await;
}

async fn pause(pid: u32, random: &mut fastrand::Rng) {
    try_signal(pid, "STOP");
    a_while(random).await;
    try_signal(pid, "CONT");
}

async fn exhaust_files(pid: u32, random: &mut fastrand::Rng) {
    limit_files(pid, 3);
    a_while(random).await;
    limit_files(pid, 1_024);
}

/// Stops an instance of the machine, and waits until that stop or the next start there is under way. Says if one is.
async fn provoke(round: &Round, cell: &str, random: &mut fastrand::Rng, at_start: bool) -> Option<ActualLrp> {
    let here = || Vec::from_iter(round.records().into_iter().filter(|record| record.cell_id.as_deref() == Some(cell)));
    let victim = random.choice(here())?.holder()?;
    let request = StopRequest::new(&victim.process_guid, victim.index, &victim.instance_guid);
    round.forced.borrow_mut().insert(victim.instance_guid.clone());
    round.client.request_stop_lrp_instances(&[request]).await.ok()?;
    let is_under_way = |record: &ActualLrp| match at_start {
        true => record.state == ActualState::Claimed && !record.stopping,
        false => victim.holds(record) && record.stopping,
    };
    let started = Instant::now();
    while started.elapsed() < Duration::from_millis(700) {
        if let Some(record) = here().into_iter().find(is_under_way) {
            sleep(Duration::from_millis(random.u64(..20))).await;
            return Some(record);
        }
        sleep(Duration::from_millis(2)).await;
    }
    None
}

/// A shim and its instance's first process. One that is wanted and not found is the shim that has no child yet.
fn choose(machine: &Machine, wanted: Option<&ActualLrp>, random: &mut fastrand::Rng) -> Option<(u32, Option<Row>)> {
    let rows = machine.processes();
    let child = |shim: &Row| {
        let name = machine.instance_of_shim(shim.pid);
        let is_container = |row: &Row| is_in_container(row) && instance_of(row) == name && own_pid(row) == Some(1);
        rows.iter().find(|row| (row.parent == shim.pid && row.arguments.len() > 2) || is_container(row)).cloned()
    };
    let shims =
        Vec::from_iter(rows.iter().filter(|row| row.name == "trimtab-shim").map(|shim| (shim.pid, child(shim))));
    let of =
        |name: Option<&String>| shims.iter().find(|(_, child)| child.as_ref().and_then(instance_of).as_ref() == name);
    let aimed = wanted.and_then(|record| of(record.instance_guid.as_ref()).or(of(None)));
    aimed.cloned().or_else(|| random.choice(shims.clone()))
}

/// Says when it struck, unless it found nothing to strike.
pub async fn on_machine(
    round: &Round,
    machine: &mut Machine,
    fault: Fault,
    random: &mut fastrand::Rng,
) -> Option<&'static str> {
    let at_start = random.bool();
    let provoked = if random.u8(..3) > 0 { provoke(round, &machine.id, random, at_start).await } else { None };
    let needs_shim = matches!(fault, KillShim | PauseShim | KillCellAndShim | ExhaustShimsFiles);
    let needs_instance = matches!(fault, KillInstance | PauseInstance | TerminateBoth);
    let chosen = choose(machine, provoked.as_ref(), random).filter(|_| needs_shim || needs_instance);
    let (shim, child) = chosen.map_or((None, None), |(shim, child)| (Some(shim), child));
    let (pid, began) = (child.as_ref().map(|child| child.pid), now());
    if (needs_shim && shim.is_none()) || (needs_instance && pid.is_none()) {
        return None;
    }
    let kills_cell = matches!(fault, KillCell | KillCellAndShim | KillMachine | KillCellAndDeleteFolder);
    if kills_cell {
        machine.kill_cell();
    }
    match fault {
        PauseCell => pause(machine.cell.id(), random).await,
        KillShim | KillCellAndShim => try_signal(shim?, "KILL"),
        PauseShim => pause(shim?, random).await,
        KillSpawner => try_signal(machine.processes().iter().find(|row| row.name == "trimtab-spawner")?.pid, "KILL"),
        KillInstance => try_signal(pid?, "KILL"),
        PauseInstance => pause(pid?, random).await,
        TerminateBoth => try_signal(format!("{} {}", shim?, pid?), "TERM"),
        KillMachine => machine.kill_all(),
        FillDisk => {
            machine.disk.fill();
            a_while(random).await;
            machine.disk.free();
        }
        // What is written meanwhile may stay.
        DeleteFolder | KillCellAndDeleteFolder => drop(std::fs::remove_dir_all(machine.folder())),
        ExhaustCellsFiles => exhaust_files(machine.cell.id(), random).await,
        ExhaustShimsFiles => exhaust_files(shim?, random).await,
        _ => {}
    }
    if kills_cell {
        a_while(random).await;
        machine.start_cell();
        machine.until_cell_runs().await;
    }
    let (cell, instance) = (Some(machine.id.clone()), child.as_ref().and_then(instance_of));
    round.hits.borrow_mut().push(Hit { fault, cell, instance, during: began..=now() });
    Some(provoked.map_or("at any moment", |_| if at_start { "during a start" } else { "during a stop" }))
}

pub async fn on_store(round: &Round, control: &mut Control, fault: Fault, random: &mut fastrand::Rng) {
    let (number, began) = (random.usize(..2), now());
    match fault {
        KillDaemon => {
            control.daemons[number].end("KILL").await;
            a_while(random).await;
            control.daemons[number] = control.daemon(number).await;
        }
        PauseDaemon => pause(control.daemons[number].pid(), random).await,
        KillEtcd => {
            let dead = control.etcd.take().inspect(|etcd| etcd.signal("KILL"));
            spawn_blocking(|| drop(dead)).await.unwrap();
            a_while(random).await;
            control.start_etcd().await;
        }
        _ => {
            control.etcd.iter().for_each(|etcd| etcd.signal("STOP"));
            a_while(random).await;
            control.etcd.iter().for_each(|etcd| etcd.signal("CONT"));
        }
    }
    round.hits.borrow_mut().push(Hit { fault, cell: None, instance: None, during: began..=now() });
}
