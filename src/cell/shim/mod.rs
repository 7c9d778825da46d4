//! The shim: one instance's parent. It runs the actions, keeps their output, serves the SDK and judges health.
//!
//! It needs neither its cell nor a daemon for any of that, so a restart or a pause of those ends no match.

mod children;
mod containers;
mod creation;
mod image;
mod keeper;
mod output;
mod runtime;
mod sdk;
mod spawner;

use std::cell::{Cell, RefCell};
use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use rustix::process::{Resource, Rlimit, getpid, getrlimit, set_child_subreaper, setrlimit, setsid};
pub use spawner::COMPACT_HEAP;
pub(super) use spawner::{Spawner, is_asked_for, receive_sockets, send_sockets, serve, spawner_command};
use tokio::net::UnixListener;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::launch::Launch;
use super::link::Link;
use super::logs::CappedLog;
use super::stage::{ANNOUNCEMENT_TIMEOUT, Directive, Stage, Status};
use super::start::cell_fault;
use super::timer::awake_for;
use super::work::Work;
use super::{PAUSE_FIRST, handover};
use crate::{EndCause, Ending};

/// How long a game server may take to be ready, and any instance over the actions before its last, if it does not say.
const START_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// How long a shim stays to see its end reported. If that could not be saved, nobody else knows it.
const LINGER_SAVED: Duration = Duration::from_secs(2);
const LINGER_UNSAVED: Duration = Duration::from_secs(60 * 60);
/// Lets a game server's watch show the end before the signal comes.
const WATCH_LEAD: Duration = Duration::from_millis(10);

struct Shim {
    launch: Launch,
    status: watch::Sender<Status>,
    directive: watch::Sender<Directive>,
    log: RefCell<CappedLog>,
    pings: Notify,
    born: Instant,
    /// The number of the last SDK call that was accepted.
    last_call: Cell<u64>,
    /// Somebody has sent the shim SIGTERM or the like, as a system does to every process when it shuts down.
    is_signalled: Arc<AtomicBool>,
}

impl Shim {
    fn advance(&self, stage: Stage) {
        self.status.send_if_modified(|status| status.stage.advance(stage));
    }

    fn is_ending(&self) -> bool {
        self.status.borrow().stage.ending().is_some()
    }

    fn is_ready(&self) -> bool {
        self.status.borrow().stage == Stage::Ready
    }

    /// Adds how long the instance has run, which is not known of one that a keeper started.
    fn timed(&self, ending: Ending) -> Ending {
        if self.launch.has_keeper { ending } else { ending.ran(self.born.elapsed()) }
    }

    fn condemn(&self, ending: Ending) {
        if !self.is_ending() {
            let stage = Stage::Condemned(self.timed(ending));
            // The file only matters if both the shim and the cell die before the store has heard.
            let _ = self.launch.save_stage(&stage);
            self.advance(stage);
        }
    }

    /// A clean end is no crash for a task, or once a game server has been ready. One that a keeper started is taken to have been.
    fn cause_of_clean_end(&self) -> EndCause {
        let had_its_turn = self.launch.game.is_some() && (self.is_ready() || self.launch.has_keeper);
        // A task that exits with 0 as its machine shuts down has not done its work.
        let is_done = self.launch.task.is_some() && !self.is_signalled.load(Ordering::Relaxed);
        if had_its_turn || is_done { EndCause::Finished } else { EndCause::Crashed }
    }

    fn grace(&self) -> Duration {
        Duration::from_millis(self.launch.stop_grace_ms)
    }

    async fn until(&self, mut accept: impl FnMut(&Stage) -> bool) {
        // The sender is ours, so this cannot fail.
        let _ = self.status.subscribe().wait_for(|status| accept(&status.stage)).await;
    }

    async fn until_stopping(&self) {
        self.until(|stage| matches!(stage, Stage::Stopping(_))).await;
    }

    fn obey(&self, directive: Directive) {
        self.status.send_if_modified(|status| {
            let delivered = status.calls.extract_if(.., |call| call.number <= directive.delivered);
            delivered.inspect(|call| self.launch.forget_call(call)).count() > 0
        });
        if self.launch.has_keeper && directive.server.as_ref().is_some_and(|server| server.status.address.is_some()) {
            self.advance(Stage::Ready);
        }
        directive.ending.iter().for_each(|ending| self.condemn(ending.clone()));
        // A cell that has just started knows less than the last one did.
        self.directive
            .send_modify(|known| *known = Directive { server: directive.server.or(known.server.take()), ..directive });
    }

    /// Answers whichever cell connected last.
    async fn serve_cells(&self, listener: UnixListener, first: Link) -> Infallible {
        let exchange = |link: Link| link.exchange(self.status.subscribe(), |directive| self.obey(directive));
        let mut current = exchange(first).boxed_local().fuse();
        loop {
            tokio::select! {
                () = &mut current => {}
                accepted = listener.accept() => match accepted.and_then(|(stream, _)| Link::new(stream, None)) {
                    Ok(mut link) => {
                        let greeted = async move {
                            if link.send(&self.launch).await.is_ok() {
                                exchange(link).await;
                            }
                        };
                        current = greeted.boxed_local().fuse();
                    }
                    Err(_) => sleep(PAUSE_FIRST).await,
                },
            }
        }
    }

    /// Returns why the instance must end, if it is late to start or to finish, or stops pinging. The cell times a readiness check.
    async fn judge(&'static self, is_served: bool) -> Ending {
        if let Some(task) = &self.launch.task {
            let Some(limit) = task.timeout_ms.map(Duration::from_millis) else { return pending().await };
            sleep(limit).await;
            return Ending::new(EndCause::TimedOut, format!("timed out after {}", humantime::format_duration(limit)));
        }
        let own = self.launch.readiness.as_ref().map(|readiness| Duration::from_millis(readiness.timeout_ms));
        let (limit, goal, what) = match self.launch.game {
            Some(_) => (own.unwrap_or(START_TIMEOUT), Stage::Ready, "did not call /ready"),
            None => (own.unwrap_or_default().max(START_TIMEOUT), Stage::Started, "did not reach its last action"),
        };
        tokio::select! {
            biased;
            () = self.until(|stage| *stage == goal) => {}
            () = awake_for(limit), if !self.launch.has_keeper => {
                let limit = humantime::format_duration(limit);
                return Ending::new(EndCause::NotReady, format!("{what} within {limit}; see readiness.timeout_ms"));
            }
        }
        match &self.launch.game {
            Some(game) if is_served && !game.health.disabled => sdk::until_unhealthy(self, game.health).await,
            _ => pending().await,
        }
    }

    /// Holds the signal back until the store knows of the end, or has had its time.
    async fn supervise(&'static self, is_served: bool) -> Infallible {
        tokio::select! {
            biased;
            () = self.until(|stage| stage.ending().is_some()) => {}
            ending = self.judge(is_served) => self.condemn(ending),
        }
        let mut directive = self.directive.subscribe();
        tokio::select! {
            _ = directive.wait_for(|directive| directive.may_signal) => {}
            () = awake_for(ANNOUNCEMENT_TIMEOUT) => {}
        }
        if is_served {
            sleep(WATCH_LEAD).await;
        }
        let ending = self.status.borrow().stage.ending().cloned();
        ending.into_iter().for_each(|ending| self.advance(Stage::Stopping(ending)));
        pending().await
    }

    async fn work(&self, work: Work) -> Ending {
        if !self.launch.has_keeper {
            self.log.borrow_mut().say(&format!("{} starts", self.launch.instance.instance_guid));
        }
        match work {
            Work::None => keeper::follow(self).await,
            Work::Processes(commands) => children::run(self, &commands).await,
            // Boxed, so that the shims of plain processes are no larger for it.
            Work::Containers(steps) => Box::pin(containers::run(self, &steps)).await,
        }
    }

    async fn live(&'static self, work: Work, sdk: Option<std::net::TcpListener>) {
        let is_in_container = self.launch.game.as_ref().is_some_and(|game| game.helper.is_some());
        let is_served = sdk.is_some() || is_in_container;
        let ending = match is_in_container.then(|| handover::listen(&self.launch.folder)).transpose() {
            Err(error) => cell_fault(format!("it cannot serve an SDK: {error}")),
            Ok(handovers) => tokio::select! {
                biased;
                ending = self.work(work) => ending,
                never = self.supervise(is_served) => match never {},
                never = sdk::serve(self, Vec::from_iter(sdk), handovers) => match never {},
            },
        };
        let mut last = self.status.borrow().clone();
        last.stage.advance(Stage::Ended(self.timed(ending)));
        if let Some(ending) = last.stage.ending().filter(|_| !self.launch.has_keeper) {
            self.log.borrow_mut().say(&format!("{}: {ending}", self.launch.instance.instance_guid));
        }
        let calls = last.calls.iter().try_for_each(|call| self.launch.save_call(call));
        let is_saved = calls.and_then(|()| self.launch.save_stage(&last.stage)).is_ok();
        self.status.send_replace(last);
        let mut directive = self.directive.subscribe();
        let reported = directive.wait_for(|directive| directive.is_reported);
        let _ = timeout(if is_saved { LINGER_SAVED } else { LINGER_UNSAVED }, reported).await;
    }
}

/// The whole life of a shim. Its cell has connected to `listener` already, and says there what to run.
fn run(
    listener: std::os::unix::net::UnixListener,
    sdk: Option<std::net::TcpListener>,
    is_signalled: Arc<AtomicBool>,
) -> io::Result<()> {
    setsid()?;
    // Whatever the instance starts stays below the shim, even when its own parent ends.
    set_child_subreaper(Some(getpid()))?;
    rustix::thread::set_name(c"trimtab-shim")?;
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_io_events_per_tick(16).build()?;
    let life = async move {
        let listener = UnixListener::from_std(listener)?;
        let mut link = Link::new(listener.accept().await?.0, None)?;
        let (launch, work): (Launch, Work) = link.receive().await?;
        // The cell has warned if there is no room for a mark.
        launch.mark.map(|mark| mark.apply());
        if let Some(files_max) = launch.files_max {
            let files = getrlimit(Resource::Nofile);
            let current = Some(files.maximum.map_or(files_max, |hard| hard.min(files_max)));
            setrlimit(Resource::Nofile, Rlimit { current, ..files })?;
        }
        link.send(&()).await?;
        let directive = link.receive().await?;
        let log = CappedLog::new(launch.log.clone(), launch.instance.instance_guid.clone(), launch.log_bytes);
        // An instance that has a keeper may have had another shim.
        let status = if launch.has_keeper { launch.saved_status()? } else { Status::default() };
        // It lasts as long as the process, and the tasks of its SDK borrow it.
        let shim: &Shim = Box::leak(Box::new(Shim {
            last_call: Cell::new(sdk::first_number(launch.has_keeper)),
            launch,
            status: watch::Sender::new(status),
            directive: watch::Sender::default(),
            log: RefCell::new(log),
            pings: Notify::new(),
            born: Instant::now(),
            is_signalled,
        }));
        shim.obey(directive);
        tokio::select! {
            biased;
            () = shim.live(work, sdk) => Ok(()),
            never = shim.serve_cells(listener, link) => match never {},
        }
    };
    // What `block_on` is given is polled whenever any task wakes.
    let tasks = tokio::task::LocalSet::new();
    let result = tasks.block_on(&runtime, tasks.spawn_local(Box::pin(life)));
    drop(tasks);
    runtime.shutdown_background();
    result?
}
