//! Three real stores on one thread, over a backend in memory, in simulated time. A seed decides everything.

mod link;
mod memory;
mod process;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use link::{Link, Server, Weather};
use process::{Process, SkewedClock};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep};
use trimtab::{Limits, LuaPool, Store, StoreBuilder, Timing};
use trimtab_schemas::stored::{Candidate, Contender};

use crate::api::{Api, Apis};
use crate::history::History;
use crate::run::{LEADER_TTL, PASS_INTERVAL, Run, spoil};
use crate::work::{Scale, Subscribers};

const PROCESSES: usize = 3;
const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const SCALE: Scale = Scale { pace: Duration::from_millis(250), large_gang: 20, crashes_max: 4 };

/// The histories of one seed, of which a restore makes two, and how many faults they had.
pub fn simulate(seed: u64) -> (Vec<History>, usize) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    #[cfg(tokio_unstable)]
    runtime.rng_seed(tokio::runtime::RngSeed::from_bytes(&seed.to_le_bytes()));
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let _simulating = trimtab_engine::simulation::begin(seed);
    LocalSet::new().block_on(&runtime, async { Simulation::new(seed).run().await })
}

struct Simulation {
    server: Arc<Server>,
    apis: Apis,
    processes: RefCell<Vec<Process>>,
    settings: StoreBuilder,
    began: Instant,
    latency_ms: u64,
    random: RefCell<fastrand::Rng>,
    faults: Cell<usize>,
}

/// Each seed has its own limits, often tight ones, so that the code behind them runs.
fn settings(random: &mut fastrand::Rng) -> StoreBuilder {
    let timing = Timing::default().call_timeout(CALL_TIMEOUT).leader_ttl(LEADER_TTL).pass_interval(PASS_INTERVAL);
    let timing = timing
        .retire_delay(Duration::from_secs(1))
        .first_crash_wait(Duration::from_secs(1))
        .staging_limit(Duration::from_secs(3));
    let timing = timing.ended_server_ttl(Duration::from_secs(1)).stop_request_ttl(Duration::from_secs(5));
    let mut either = |tight: usize, roomy: usize| if random.u8(..3) == 0 { tight } else { roomy };
    let limits = Limits::default().calls_max(either(4, 10_000)).background_writes_max(either(2, 256));
    let limits = limits.history_bytes_max(either(20_000, 1 << 26)).catch_ups_max(either(1, 32));
    let timing = timing.history_retention(Duration::from_secs(either(4, 600) as u64));
    let lua = LuaPool::default().with_deadline(Duration::from_secs(60)).on_callers_thread();
    Store::builder()
        .converge(true)
        .place(true)
        .compact(true)
        .limits(limits)
        .timing(timing)
        .lua(lua)
        .controller(crate::work::Clerk)
}

impl Simulation {
    fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let simulation = Self {
            server: Arc::default(),
            apis: Rc::new(RefCell::new(vec![Api::Absent; PROCESSES])),
            processes: RefCell::default(),
            settings: settings(&mut random),
            began: Instant::now(),
            latency_ms: [1, 5, 30][random.usize(..3)],
            random: RefCell::new(random),
            faults: Cell::new(0),
        };
        simulation.processes.replace((0..PROCESSES).map(|number| simulation.start(number)).collect());
        simulation
    }

    fn draw(&self, bound: u64) -> u64 {
        self.random.borrow_mut().u64(..bound)
    }

    fn link(&self, latency_ms: u64) -> Arc<Link> {
        Link::new(&self.server, latency_ms, self.random.borrow_mut().fork())
    }

    fn start(&self, number: usize) -> Process {
        let clock = SkewedClock { began: self.began, skew: Duration::from_millis(self.draw(200)) };
        let settings = self.settings.clone().name(number.to_string()).clock(clock);
        Process::start(&self.apis, number, self.link(self.latency_ms), settings)
    }

    async fn run(&self) -> (Vec<History>, usize) {
        let server = self.server.clone();
        spawn_local(async move {
            loop {
                sleep(Duration::from_millis(100)).await;
                server.with(|memory| memory.expire_leases());
            }
        });
        let (subscribers, mut histories) = (Subscribers::start(&self.apis, self.draw(u64::MAX)), Vec::new());
        let mut run = Run::start(&self.apis, self.link(0), SCALE, 0, self.draw(u64::MAX)).await;
        if self.draw(4) == 0 {
            self.storm(&run, 2).await;
            let backup = self.server.with(|memory| memory.clone());
            sleep(Duration::from_millis(self.draw(2_000))).await;
            run.until_all_write().await;
            histories.push(run.cut_short(&subscribers).await);
            self.restore(backup, &subscribers).await;
            run = Run::start(&self.apis, self.link(0), SCALE, 1, self.draw(u64::MAX)).await;
        }
        self.storm(&run, 4).await;
        histories.push(run.finish(&subscribers).await);
        // A call of several steps has a time-out for each.
        histories.iter_mut().for_each(|history| history.call_limit = CALL_TIMEOUT * 6);
        (histories, self.faults.get())
    }

    /// With no bump, other users' writes may take the revision past where it was before any store looks.
    async fn restore(&self, backup: memory::Memory, subscribers: &Subscribers) {
        let links = Vec::from_iter(self.processes.borrow().iter().map(|process| process.link.clone()));
        links.iter().for_each(|link| _ = link.weather.send_replace(Weather::Down));
        sleep(Duration::from_millis(500)).await;
        let (bump, overtaken) = (self.draw(2) == 0, self.draw(2) * 10_000);
        self.server.with(|memory| {
            memory.restore(backup, bump);
            memory.revision += overtaken;
        });
        self.server.restarts.send_modify(|count| *count += 1);
        subscribers.take();
        links.iter().for_each(|link| _ = link.weather.send_replace(Weather::Fair));
        self.faults.update(|count| count + 1);
    }

    /// Two series of faults at once, so that they overlap.
    async fn storm(&self, run: &Run, count: usize) {
        let series = async |may_spoil: bool| {
            for _ in 0..count {
                sleep(Duration::from_millis(self.draw(1_500))).await;
                self.fault(run, may_spoil).await;
                self.faults.update(|count| count + 1);
            }
        };
        tokio::join!(series(true), series(false));
    }

    async fn fault(&self, run: &Run, may_spoil: bool) {
        let state = run.work.ledger.state();
        // The leader of convergence, or of the user's controller: its number, and its lease.
        let leader = if self.draw(3) == 0 { state.clerk() } else { state.leader() }.map(|(key, stored)| {
            let name = state
                .get::<Candidate>(key)
                .map_or_else(|| &state.get::<Contender>(key).unwrap().name, |leader| &leader.name);
            (name.parse::<usize>().unwrap(), stored.value.lease.unwrap())
        });
        let number = match leader {
            Some((leader, _)) if self.draw(2) == 0 => leader,
            _ => self.draw(PROCESSES as u64) as usize,
        };
        let a_while = sleep(Duration::from_millis(self.draw(LEADER_TTL.as_millis() as u64 * 2)));
        match self.draw(12) {
            0 => self.weather(&[number], Weather::Down, a_while).await,
            1 => self.weather(&[number], Weather::Lossy, a_while).await,
            2 | 3 => self.weather(&[number], Weather::Late, a_while).await,
            4 => self.weather(&[number], Weather::Deaf, a_while).await,
            5 => self.weather(&[0, 1, 2], [Weather::Down, Weather::Late][self.draw(2) as usize], a_while).await,
            6 => {
                let paused = self.processes.borrow()[number].paused.clone();
                paused.send_replace(true);
                a_while.await;
                paused.send_replace(false);
            }
            7 => {
                self.processes.borrow()[number].kill();
                a_while.await;
                self.processes.borrow()[number].kill();
                self.processes.borrow_mut()[number] = self.start(number);
            }
            8 => {
                self.server.with(|memory| memory.is_full = true);
                a_while.await;
                self.server.with(|memory| memory.is_full = false);
            }
            9 if may_spoil => spoil(&*run.work.ledger.backend, self.draw(2) == 0, a_while).await,
            // The leader's lease ends, and it does not hear of that.
            9 | 10 => {
                let deaf = Vec::from_iter(leader.map(|(leader, _)| leader));
                let depose = async {
                    leader.into_iter().for_each(|(_, lease)| self.server.with(|memory| memory.revoke(lease)));
                    a_while.await;
                };
                self.weather(&deaf, Weather::Deaf, depose).await;
            }
            _ => self.server.with(|memory| {
                memory.compact(run.work.ledger.through());
                // Other users of the cluster make revisions that no watch of ours reports.
                memory.revision += 3;
            }),
        }
    }

    async fn weather(&self, numbers: &[usize], weather: Weather, meanwhile: impl Future<Output = ()>) {
        let links = Vec::from_iter(numbers.iter().map(|number| self.processes.borrow()[*number].link.clone()));
        links.iter().for_each(|link| _ = link.weather.send_replace(weather));
        meanwhile.await;
        links.iter().for_each(|link| _ = link.weather.send_replace(Weather::Fair));
    }
}
