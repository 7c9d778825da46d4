//! Real cells, with plain processes, containers, game servers and tasks. Each machine, and the store, suffers one fault after another.

mod checks;
mod faults;
mod history;
mod site;
mod work;
mod wrong;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use faults::{Fault, ON_A_MACHINE, ON_THE_STORE};
use futures_util::future::join_all;
use history::{History, Hit, Note, Sample};
use site::{Control, Machine, Territory, instance_of, own_pid};
use tokio::task::LocalSet;
use tokio::time::{Instant, sleep};
use trimtab::{ActualLrp, AllocationRequest, Client, DesiredLrp, Route, Task};
use trimtab_engine::backend::etcd::EtcdBackend;
use trimtab_schemas::stored::{Collection, Slot};
use work::Witnesses;

use crate::ledger::Ledger;
use crate::run::PASS_INTERVAL;
use crate::tally::Tally;
use crate::{PATIENCE, docker, insist, setting};

/// Each machine has every one of its faults once.
const FAULTS_SHORT: u64 = 3 * ON_A_MACHINE.len() as u64;
const FAULTS_OF_A_ROUND: u64 = 250;

struct Round {
    client: Client,
    ledger: Ledger,
    witnesses: Witnesses,
    hits: RefCell<Vec<Hit>>,
    faults_wanted: usize,
    samples: RefCell<Vec<Sample>>,
    is_calm: Cell<bool>,
    /// The instances that the test has asked to be stopped at once.
    forced: RefCell<BTreeSet<String>>,
}

impl Round {
    fn records(&self) -> Vec<ActualLrp> {
        let state = self.ledger.state();
        state.all::<Slot>(Collection::Slot).flat_map(|slot| &slot.records).map(|record| (**record).clone()).collect()
    }

    /// The revision is read first, so a process that is seen was alive after it.
    fn sample(&self, machines: &[Territory]) -> Sample {
        let revision = self.ledger.through();
        let rows = machines.iter().flat_map(Territory::processes);
        Sample { revision, processes: rows.filter_map(|row| Some((instance_of(&row)?, own_pid(&row)?))).collect() }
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
    async fn ship(&self, builds: &[[DesiredLrp; 4]], mut random: fastrand::Rng) {
        for [web, arena, ..] in builds.iter().cycle().skip(1) {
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

    /// One task in four is a container, and one in eight is cancelled. A write whose outcome is unknown is not repeated.
    async fn run_tasks(&self, mut random: fastrand::Rng) {
        for number in (0..).take_while(|_| !self.is_calm.get()) {
            let task = self.witnesses.task(&format!("job-{number}"), number % 4 == 0);
            drop(self.client.put_task(&task).await);
            sleep(Duration::from_millis(random.u64(200..1_400))).await;
            if random.u8(..8) == 0 {
                drop(self.client.cancel_task(&task.task_guid).await);
            }
        }
    }

    fn unfinished_tasks(&self) -> Vec<String> {
        let state = self.ledger.state();
        state.all::<Task>(Collection::Task).filter(|task| !task.is_finished()).map(|task| format!("{task:?}")).collect()
    }

    /// Waits for the records and the process table to agree, and for a pass to write nothing.
    async fn settle(&self, machines: &[Territory], history: &mut History) {
        let started = Instant::now();
        while started.elapsed() < PATIENCE {
            let from = self.ledger.catch_up().await;
            sleep(PASS_INTERVAL * 2).await;
            self.ledger.catch_up().await;
            history.settled = (self.records(), self.sample(machines));
            history.unfinished_tasks = self.unfinished_tasks();
            history.wrote_at_rest = self.ledger.is_written_since(from);
            if checks::convergent(history).is_ok() {
                break;
            }
        }
    }

    /// Deletes every process, and says what is still there.
    async fn clear(&self, machines: &[Machine], processes: &[DesiredLrp]) -> Vec<String> {
        for DesiredLrp { process_guid: guid, .. } in processes {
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
            let left = left.chain(docker::containers(&self.witnesses.mark, "the container {{.Names}}"));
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
        witnesses: Witnesses::new(&control, seed),
        hits: RefCell::default(),
        faults_wanted: faults as usize,
        samples: RefCell::default(),
        is_calm: Cell::new(false),
        forced: RefCell::default(),
    };
    let folder = round.witnesses.folder.path();
    let mut machines = [0, 1, 2].map(|number| Machine::start(number, &control.urls().join(","), log, folder));
    let territories = machines.each_ref().map(Machine::territory);
    for machine in &machines {
        insist("a cell's start", async || round.client.get_cell(&machine.id).await).await;
    }
    let builds = ["first", "second", "broken"].map(|build| round.witnesses.processes(build));
    insist("a route", async || round.client.put_route(&Route::new("eu", "web", "web.example", "web")).await).await;
    for lrp in &builds[0] {
        insist("a process", async || round.client.desire_lrp(lrp).await).await;
    }

    let mut history =
        History { wanted: builds[0].iter().map(|lrp| lrp.instances as usize).sum(), ..History::default() };
    let tasks = round.run_tasks(random.fork());
    let work = async {
        let lanes = Vec::from_iter(machines.iter_mut().map(|machine| round.trouble_machine(machine, random.fork())));
        let shipping = round.ship(&builds, random.fork());
        let (counts, (), ()) =
            tokio::join!(join_all(lanes), round.trouble_store(&mut control, random.fork()), shipping);
        counts.into_iter().for_each(|counted| tally.merge(counted));
        round.is_calm.set(true);
        std::fs::write(folder.join("calm"), "").unwrap();
        round.settle(&territories, &mut history).await;
        history.leftovers = round.clear(&machines, &builds[0]).await;
    };
    let watch = async {
        loop {
            round.samples.borrow_mut().push(round.sample(&territories));
            sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        _ = async { tokio::join!(work, round.make_matches(), tasks) } => {}
        () = watch => {}
        never = round.poll() => match never {},
    }
    machines.iter_mut().for_each(Machine::kill_cell);
    let notes = std::fs::read_to_string(folder.join("notes")).unwrap();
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
    let started =
        |accept: fn(&Note) -> bool| history.notes.iter().filter(|it| it.what == "started" && accept(it)).count();
    let (containers, attempts) = (started(|note| note.pid == 1), started(|note| note.instance.starts_with("job-")));
    assert!(containers > 0 && attempts > 0, "{containers} containers and {attempts} attempts at tasks were started");
    tally.add("instances started: containers", containers);
    tally.add("instances started: attempts at tasks", attempts);
    tally.add("instances started", noted("started"));
    tally.add("SDK calls acknowledged", noted("call-") + noted("acknowledged-"));
    tally.add("signals that the store was asked about", noted("signalled-"));
    tally.add("readings of the process table", history.samples.len());
    let ends = history.lives.values().filter_map(|life| life.end.as_ref());
    ends.for_each(|(_, ending)| tally.add(&format!("ends: {}", ending.cause), 1));
}

#[tokio::test]
#[ignore = "needs Docker, and Linux with user namespaces: make test-all"]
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
