//! Real cells, with plain processes and game servers. Each machine, and the store, suffers one fault after another.

mod checks;
mod faults;
mod history;
mod site;
mod wrong;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use faults::{Fault, ON_A_MACHINE, ON_THE_STORE};
use futures_util::future::join_all;
use history::{History, Hit, Note, Sample};
use site::{Control, Machine, instance_of};
use tempfile::TempDir;
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};
use trimtab::{
    ActualLrp, AllocationRequest, Client, DesiredLrp, HealthCheck, PortMapping, Readiness, RestartPolicy, Route,
    ServerTemplate, UpdatePolicy, json,
};
use trimtab_engine::backend::etcd::EtcdBackend;
use trimtab_schemas::stored::{Collection, Slot};

use crate::ledger::Ledger;
use crate::run::PASS_INTERVAL;
use crate::tally::Tally;
use crate::{PATIENCE, insist, setting, table};

const PROCESSES: [&str; 3] = ["web", "worker", "arena"];
const INSTANCES_EACH: u32 = 6;
/// Each machine has every one of its faults once.
const FAULTS_SHORT: u64 = 3 * ON_A_MACHINE.len() as u64;
const FAULTS_OF_A_ROUND: u64 = 250;

struct Round {
    client: Client,
    ledger: Ledger,
    /// The witnesses' folder, whose path is among the arguments of each.
    folder: TempDir,
    hits: RefCell<Vec<Hit>>,
    faults_wanted: usize,
    samples: RefCell<Vec<Sample>>,
    is_calm: Cell<bool>,
    /// The instances that the test has asked to be stopped at once.
    forced: RefCell<BTreeSet<String>>,
}

/// The witness fails to start if its `build` is `broken`.
fn processes(folder: &Path, control: &Control, build: &str) -> [DesiredLrp; 3] {
    // Through a version manager's wrapper, each start would take several processes.
    let python =
        Command::new("python3").args(["-c", "import sys; print(sys.executable, end='')"]).output().expect("python3");
    let witness = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/chaos/cells/witness.py");
    let daemons = control.daemon_ports.map(|port| port.to_string()).join(",");
    let arguments = json!(["-IS", witness, folder, "$(TRIMTAB_INSTANCE_GUID)", daemons]);
    let run =
        json!({"run": {"path": String::from_utf8(python.stdout).unwrap(), "args": arguments, "env": {"BUILD": build}}});
    let at_once = RestartPolicy::default().wait_from_count(u32::MAX).give_up_count(u32::MAX);
    let [web, worker, arena] = PROCESSES.map(|guid| {
        let lrp = DesiredLrp::new(guid, "linux").instances(INSTANCES_EACH).ports([PortMapping::new(80)]);
        lrp.restart_policy(at_once).stop_grace(Duration::from_millis(700))
    });
    let health = HealthCheck::new(Duration::ZERO, Duration::from_secs(1), 3);
    let policy =
        UpdatePolicy::default().min_ready(Duration::from_millis(300)).progress_deadline(Duration::from_secs(8));
    [
        web.action(run.clone()).readiness(Readiness::tcp()).update(policy.max_surge(2).max_unavailable(0)),
        worker.action(json!({"run": {"path": "true"}})).action(run.clone()),
        arena.action(run).game_server(ServerTemplate::new("eu").health(health)).update(policy),
    ]
}

impl Round {
    fn records(&self) -> Vec<ActualLrp> {
        let state = self.ledger.state();
        state.all::<Slot>(Collection::Slot).flat_map(|slot| &slot.records).map(|record| (**record).clone()).collect()
    }

    /// The revision is read first, so a process that is seen was alive after it.
    fn sample(&self, machines: &[u32]) -> Sample {
        let revision = self.ledger.through();
        let rows = machines.iter().flat_map(|holder| table::in_namespace_of(*holder));
        Sample { revision, processes: rows.filter_map(|row| Some((instance_of(&row)?, row.pid))).collect() }
    }

    fn has_had_enough(&self) -> bool {
        self.hits.borrow().iter().filter(|hit| hit.cell.is_some()).count() >= self.faults_wanted
    }

    async fn trouble_machine(&self, machine: &mut Machine, mut random: fastrand::Rng) -> Tally {
        let (mut tally, mut due): (_, Vec<Fault>) = Default::default();
        while !self.has_had_enough() {
            if due.is_empty() {
                due.extend(ON_A_MACHINE);
                random.shuffle(&mut due);
            }
            sleep(Duration::from_millis(random.u64(100..900))).await;
            let moment = faults::on_machine(self, machine, due.pop().unwrap(), &mut random).await;
            moment.into_iter().for_each(|moment| Tally::add(&mut tally, &format!("faults on a machine {moment}"), 1));
        }
        tally
    }

    async fn trouble_store(&self, control: &mut Control, mut random: fastrand::Rng) {
        for (count, fault) in ON_THE_STORE.into_iter().cycle().enumerate() {
            if count >= ON_THE_STORE.len() && self.has_had_enough() {
                break;
            }
            sleep(Duration::from_millis(random.u64(2_000..6_000))).await;
            faults::on_store(self, control, fault, &mut random).await;
        }
    }

    /// Updates `web` and `arena` again and again. The builds are taken in turn, and the last to be applied is a sound one.
    async fn ship(&self, builds: &[[DesiredLrp; 3]], mut random: fastrand::Rng) {
        for [web, _, arena] in builds.iter().cycle().skip(1) {
            sleep(Duration::from_millis(random.u64(2_000..9_000))).await;
            let is_last = self.has_had_enough() && web.actions[0]["run"]["env"]["BUILD"] != "broken";
            for lrp in [web, arena] {
                insist("an update", async || self.client.desire_lrp(lrp).await).await;
            }
            if is_last {
                return;
            }
        }
    }

    /// Plays a named router.
    async fn poll(&self) -> Infallible {
        loop {
            drop(self.client.traefik_configuration_for("edge").await);
            sleep(Duration::from_millis(300)).await;
        }
    }

    /// Most allocations fail, for want of a server or of a daemon.
    async fn make_matches(&self) {
        while !self.is_calm.get() {
            drop(self.client.allocate_server(&AllocationRequest::new("eu")).await);
            sleep(Duration::from_millis(700)).await;
        }
    }

    /// Waits for the records and the process table to agree, and for a pass to write nothing.
    async fn settle(&self, machines: &[u32], history: &mut History) {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            let from = self.ledger.catch_up().await;
            sleep(PASS_INTERVAL * 2).await;
            self.ledger.catch_up().await;
            history.settled = (self.records(), self.sample(machines));
            history.wrote_at_rest = self.ledger.is_written_since(from);
            if checks::convergent(history).is_ok() {
                break;
            }
        }
    }

    /// Deletes every process, and says what is still there.
    async fn clear(&self, machines: &[Machine]) -> Vec<String> {
        for guid in PROCESSES {
            insist("a delete", async || self.client.remove_desired_lrp(guid).await).await;
        }
        // A server that is spoken for outlasts its fleet.
        let stops = self.records().into_iter().filter_map(|record| record.holder());
        let stops =
            Vec::from_iter(stops.map(|it| trimtab::StopRequest::new(it.process_guid, it.index, it.instance_guid)));
        self.forced.borrow_mut().extend(stops.iter().map(|stop| stop.instance_guid.clone()));
        insist("the stops", async || self.client.request_stop_lrp_instances(&stops).await).await;
        let started = Instant::now();
        loop {
            let rows = machines.iter().flat_map(Machine::processes).filter(|row| row.name != "trimtab-spawner");
            let folders = machines.iter().flat_map(|machine| machine.folder().join("instances").read_dir()).flatten();
            let left = rows.map(|row| format!("{row:?}")).chain(folders.map(|folder| format!("{folder:?}")));
            let left = Vec::from_iter(left.chain(self.records().iter().map(|record| format!("{record:?}"))));
            if left.is_empty() || started.elapsed() > PATIENCE {
                return left;
            }
            sleep(Duration::from_millis(100)).await;
        }
    }
}

async fn play(log: &Path, seed: u64, faults: u64, tally: &mut Tally) -> History {
    let (mut control, mut random) = (Control::start(log).await, fastrand::Rng::with_seed(seed));
    let round = Round {
        client: control.client(),
        ledger: Ledger::open(Arc::new(EtcdBackend::new(control.direct()).unwrap())).await,
        folder: TempDir::new().unwrap(),
        hits: RefCell::default(),
        faults_wanted: faults as usize,
        samples: RefCell::default(),
        is_calm: Cell::new(false),
        forced: RefCell::default(),
    };
    let mut machines = [0, 1, 2].map(|number| Machine::start(number, &control.urls().join(","), log));
    let holders = machines.each_ref().map(|machine| machine.disk.holder());
    for machine in &machines {
        insist("a cell's start", async || round.client.get_cell(&machine.id).await).await;
    }
    let builds = ["first", "second", "broken"].map(|build| processes(round.folder.path(), &control, build));
    insist("a route", async || round.client.put_route(&Route::new("eu", "web", "web.example", "web")).await).await;
    for lrp in &builds[0] {
        insist("a process", async || round.client.desire_lrp(lrp).await).await;
    }

    let mut history = History { wanted: PROCESSES.len() * INSTANCES_EACH as usize, ..History::default() };
    let work = async {
        let lanes = Vec::from_iter(machines.iter_mut().map(|machine| round.trouble_machine(machine, random.fork())));
        let shipping = round.ship(&builds, random.fork());
        let (counts, (), ()) =
            tokio::join!(join_all(lanes), round.trouble_store(&mut control, random.fork()), shipping);
        counts.into_iter().for_each(|counted| tally.merge(counted));
        round.is_calm.set(true);
        std::fs::write(round.folder.path().join("calm"), "").unwrap();
        round.settle(&holders, &mut history).await;
        history.leftovers = round.clear(&machines).await;
    };
    let watch = async {
        loop {
            round.samples.borrow_mut().push(round.sample(&holders));
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        _ = async { tokio::join!(work, round.make_matches()) } => {}
        () = watch => {}
        never = round.poll() => match never {},
    }
    machines.iter_mut().for_each(Machine::kill_cell);
    let notes = std::fs::read_to_string(round.folder.path().join("notes")).unwrap();
    let (start, changes, _) = round.ledger.close().await;
    History {
        lives: history::lives(&changes),
        store: crate::history::History { start, changes, ..Default::default() },
        forced: round.forced.take(),
        samples: round.samples.take(),
        hits: round.hits.take(),
        notes: notes.lines().map(Note::parse).collect(),
        ..history
    }
}

fn count(history: &History, tally: &mut Tally) {
    let noted = |start: &str| history.notes.iter().filter(|note| note.what.starts_with(start)).count();
    tally.add("faults", history.hits.len());
    history.hits.iter().for_each(|hit| tally.add(&format!("faults: {:?}", hit.fault), 1));
    let lives = history.lives.values();
    tally.add(
        "instances replaced by an update",
        lives.filter(|life| life.record.is_superseded() && life.record.stopping).count(),
    );
    tally.add("instances placed", history.lives.len());
    tally.add("instances started", noted("started"));
    tally.add("SDK calls acknowledged", noted("call-") + noted("acknowledged-"));
    tally.add("signals that the store was asked about", noted("signalled-"));
    tally.add("readings of the process table", history.samples.len());
    let ends = history.lives.values().filter_map(|life| life.end.as_ref());
    ends.for_each(|(_, ending)| tally.add(&format!("ends: {}", ending.cause), 1));
}

#[tokio::test]
#[ignore = "needs Linux with user namespaces: make test-all"]
async fn real_cells_keep_the_guarantees() {
    let (mut tally, mut broken, first) = (Tally::default(), Vec::new(), setting("SEED").unwrap_or(0));
    let faults = setting("CELL_FAULTS").unwrap_or(FAULTS_SHORT);
    for seed in first..first + faults.div_ceil(FAULTS_OF_A_ROUND) {
        let log = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("cells-{seed}.log"));
        std::fs::write(&log, "").unwrap();
        let history = LocalSet::new().run_until(play(&log, seed, faults.min(FAULTS_OF_A_ROUND), &mut tally)).await;
        count(&history, &mut tally);
        let mut found = checks::judge(&history);
        found.extend(std::fs::read_to_string(&log).unwrap().contains("panicked").then(|| "a panic".to_owned()));
        if found.is_empty() {
            wrong::each_checker_rejects_a_spoiled(&history);
        } else {
            std::fs::write(log.with_extension("txt"), format!("{history:#?}")).unwrap();
            eprintln!("{}\nThe history is beside {}", found.join("\n"), log.display());
        }
        broken.extend(found);
    }
    println!("\nReal cells:\n{tally}");
    assert!(broken.is_empty(), "{broken:#?}");
}
