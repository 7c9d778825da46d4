//! The cell's hold on one instance's processes. That is its shim's while the shim lives, and the cell's own afterwards.
//!
//! Either way the runner sees only a [`Status`], and steers only by a [`Directive`].

use std::io::{self, ErrorKind};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

use super::fitness::{FileShare, unwritable};
use super::launch::Launch;
use super::link::Link;
use super::mark::{Mark, Tag};
use super::stage::{ANNOUNCEMENT_TIMEOUT, Directive, Stage, Status};
use super::start::{STOP_GRACE_MS_DEFAULT, Start, cell_fault, listen, start_failed};
use super::strays::Strays;
use super::timer::awake_for;
use super::view::Orders;
use super::work::Work;
use super::{Cell, PAUSE_FIRST, PAUSE_MAX, engine, machine};
use crate::{ActualLrp, ActualState, Connection, DesiredLrp, EndCause, Ending, ErrorCode, TaskStart};

pub(super) const NO_TRACE: &str = "was lost: its cell has no trace of it, or another agent with that id started it";
/// How long a shim may take to come up, to send a signal, or to end its instance after that one's grace.
const SHIM_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) enum Origin {
    /// The store lists it, and nothing here was started for it.
    Listed(Arc<ActualLrp>),
    /// An earlier agent with the cell's id started it. Its launch is missing if the folder was deleted.
    Found(Option<Box<Launch>>),
}

pub(super) struct Custody<'a> {
    cell: &'a Cell,
    mark: Mark,
    pub(super) launch: watch::Sender<Option<Arc<Launch>>>,
    /// None until something is known.
    pub(super) status: watch::Sender<Option<Status>>,
    pub(super) directive: watch::Sender<Directive>,
    /// What keeps it from being started.
    pub(super) waiting: watch::Sender<Option<String>>,
}

impl<'a> Custody<'a> {
    pub(super) fn new(cell: &'a Cell, instance: Tag, origin: &Origin) -> Self {
        let launch = if let Origin::Found(launch) = origin { launch.as_deref() } else { None };
        let mark = launch.and_then(|launch| launch.mark).unwrap_or(Mark { cell: cell.folder.tag, instance });
        let launch = watch::Sender::new(launch.map(|launch| Arc::new(Launch { mark: Some(mark), ..launch.clone() })));
        let (status, directive, waiting) = Default::default();
        Self { cell, mark, launch, status, directive, waiting }
    }

    /// Whether an agent with another folder started it.
    pub(super) fn is_foreign(&self) -> bool {
        self.mark.cell != self.cell.folder.tag
    }

    fn launch(&self) -> Option<Arc<Launch>> {
        self.launch.borrow().clone()
    }

    fn grace(&self) -> Duration {
        Duration::from_millis(self.launch().map_or(STOP_GRACE_MS_DEFAULT, |launch| launch.stop_grace_ms))
    }

    fn advance(&self, stage: Stage) {
        self.status.send_modify(|status| {
            status.get_or_insert_default().stage.advance(stage);
        });
    }

    fn has_ended(&self) -> bool {
        self.status.borrow().as_ref().is_some_and(|status| status.stage.has_ended())
    }

    async fn until(&self, accept: impl FnMut(&Directive) -> bool) -> Directive {
        self.directive.subscribe().wait_for(accept).await.map(|directive| directive.clone()).unwrap_or_default()
    }

    /// Returns once nothing of the instance runs and its shim has gone.
    pub(super) async fn hold(&self, origin: Origin, orders: &watch::Receiver<Orders>) {
        let (first, is_listed) = (orders.borrow().clone(), matches!(origin, Origin::Listed(_)));
        let (_share, mut link) = match origin {
            Origin::Listed(record) if record.state == ActualState::Claimed => match self.start(&record, &first).await {
                Ok((share, link)) => (share, Some(link)),
                Err(ending) => return self.advance(Stage::Ended(ending)),
            },
            _ => (self.cell.fitness.share(), None),
        };
        let follow = async {
            while !self.has_ended() {
                let found = if link.is_some() { link.take() } else { self.reach().await };
                let Some(link) = found else { break };
                link.exchange(self.directive.subscribe(), |status| drop(self.status.send_replace(Some(status)))).await;
                // Two agents that both know a shim take it from each other, which must not become a busy loop.
                if !self.has_ended() {
                    sleep(PAUSE_FIRST).await;
                }
            }
        };
        // A shim that is stuck must not keep its instance from being stopped.
        let is_stuck = async {
            self.until(|directive| directive.may_signal).await;
            awake_for(SHIM_TIMEOUT).await;
            if self.status.borrow().as_ref().is_some_and(|status| matches!(status.stage, Stage::Stopping(_))) {
                awake_for(self.grace()).await;
            }
        };
        let was_stuck = tokio::select! {
            () = follow => false,
            () = is_stuck => true,
        };
        if !self.has_ended() {
            let loss = match self.launch() {
                Some(launch) if was_stuck && launch.engine.is_some() && !*self.cell.engine.is_up.borrow() => {
                    Some("its container engine did not answer")
                }
                _ if was_stuck => Some("its shim did not answer"),
                None if is_listed => None,
                None => Some("its shim and its files are gone"),
                Some(launch) if launch.boot != machine::boot() => Some("its machine restarted"),
                // A shim starts nothing until its cell has greeted it, and ends if the cell ends before that.
                Some(launch) if !is_listed && self.status.borrow().is_none() && launch.started().is_none() => {
                    Some("its cell ended while starting it, or its shim was killed")
                }
                Some(_) => Some("its shim was killed"),
            };
            self.stand_in(loss, orders).await;
        }
    }

    /// The process, under the version that the record names; or the task, as a process.
    async fn definition_of(&self, record: &ActualLrp, orders: &Orders) -> crate::Result<DesiredLrp> {
        if let Some(task) = &orders.task {
            return Ok(task.as_process());
        }
        let lrp = self.cell.client.get_desired_lrp(&record.process_guid).await?;
        match record.version.filter(|version| *version != lrp.version_number()) {
            Some(version) => Ok(self.cell.client.get_lrp_version(&record.process_guid, version).await?.process),
            None => Ok(lrp),
        }
    }

    /// Does `step`, unless the instance is to end first.
    async fn unless_ending<T>(&self, step: impl Future<Output = Result<T, Ending>>) -> Result<T, Ending> {
        tokio::select! {
            biased;
            directive = self.until(|directive| directive.ending.is_some()) => Err(directive.ending.unwrap_or_else(stopped)),
            outcome = step => outcome,
        }
    }

    async fn start(&self, record: &ActualLrp, orders: &Orders) -> Result<(FileShare, Link), Ending> {
        let (cell, instance) = (self.cell, record.holder().ok_or_else(stopped)?);
        let prepare = async {
            let lrp = cell.persist(|| self.definition_of(record, orders)).await;
            let lrp = lrp.map_err(|error| {
                if error.code() == ErrorCode::NotFound { stopped() } else { start_failed(error.to_string()) }
            })?;
            let start = Start::wait(cell, instance.clone(), lrp, &self.waiting).await?;
            let turn = cell.starts.acquire().await;
            cell.presence.until_held().await;
            Ok((start, turn))
        };
        // Boxed, so that an instance does not keep the room for all this while it runs.
        let (mut start, _turn) = Box::pin(self.unless_ending(prepare)).await?;
        cell.fitness.must_have_files().map_err(cell_fault)?;
        let share = cell.fitness.share();
        let (launch, sdk) = start.launch(record, orders, self.mark)?;
        let launch = Arc::new(launch);
        self.launch.send_replace(Some(launch.clone()));
        launch.save().map_err(|error| cell_fault(unwritable(cell, &error)))?;
        let work = start.into_work(&launch)?;
        if launch.task.is_some() {
            // A file may not outlast a loss of power, so only the store can say that this is the attempt's one start.
            let request = TaskStart::new(instance, trimtab_engine::random_seed());
            let refused =
                |error: crate::Error| Ending::new(EndCause::Stopped, format!("was not started: {}", error.detail()));
            self.unless_ending(async { cell.persist(|| cell.client.start_task(&request)).await.map_err(refused) })
                .await?;
        }
        let link = self.spawn(&launch, work, sdk).await;
        let link = link.map_err(|error| cell_fault(format!("it cannot start a shim: {error}")))?;
        tracing::info!(instance = launch.instance.instance_guid, "started");
        Ok((share, link))
    }

    /// The cell binds the shim's socket for it, so the name is taken from before the shim exists until it has gone.
    ///
    /// A shim starts nothing until its greeting has been answered. So after an error nothing runs, or ever will.
    async fn spawn(&self, launch: &Launch, work: Work, sdk: Option<TcpListener>) -> io::Result<Link> {
        let listener = UnixListener::bind_addr(&self.mark.address()?)?;
        let mut link = self.connect().await?;
        self.cell.spawner.spawn(listener, sdk)?;
        let greeting = async {
            link.send(&(launch, work)).await?;
            link.receive::<serde::de::IgnoredAny>().await.map_err(|_| io::Error::other("it ended at once"))
        };
        tokio::select! {
            biased;
            greeting = greeting => greeting?,
            () = awake_for(SHIM_TIMEOUT) => {
                self.cell.spawner.discard();
                return Err(io::Error::other("it did not answer"));
            }
        };
        Ok(link)
    }

    async fn connect(&self) -> io::Result<Link> {
        Link::connect(self.mark, self.cell.folder.owner).await
    }

    /// None only if the shim is known to have gone. Any other error says nothing of it.
    async fn reach(&self) -> Option<Link> {
        loop {
            let greeted = async {
                let mut link = self.connect().await?;
                let launch = link.receive::<Launch>().await?;
                self.launch.send_modify(|known| *known = known.take().or(Some(Arc::new(launch))));
                io::Result::Ok(link)
            };
            let error = match greeted.await {
                Ok(link) => return Some(link),
                Err(error) if !matches!(error.kind(), ErrorKind::ConnectionRefused | ErrorKind::PermissionDenied) => {
                    error
                }
                Err(_) => match self.adopt(&*self.launch().filter(|launch| launch.has_keeper)?).await {
                    Ok(link) => return Some(link),
                    Err(error) => error,
                },
            };
            tracing::debug!(%error, "cannot reach a shim; trying again");
            sleep(if machine::is_shortage(&error) { PAUSE_MAX } else { PAUSE_FIRST }).await;
        }
    }

    /// Gives a shim to an instance whose parent is a keeper, since a keeper serves no SDK and takes no orders.
    async fn adopt(&self, launch: &Launch) -> io::Result<Link> {
        let _turn = self.cell.starts.acquire().await;
        let sdk = match launch.game.as_ref().map(|game| listen(game.sdk_port)).transpose() {
            // A match can go on without its SDK, so it is not ended for that.
            Err(error) if error.kind() == ErrorKind::AddrInUse => {
                tracing::warn!(instance = launch.instance.instance_guid, "a game server has lost its SDK port");
                None
            }
            sdk => sdk?,
        };
        self.spawn(launch, Work::None, sdk.map(|(listener, _)| listener)).await
    }

    /// Does what is left of a shim's work when that has gone: reads what it saved, and ends what it left running.
    ///
    /// `loss` says what became of the shim, if one is known to have run here.
    async fn stand_in(&self, loss: Option<&str>, orders: &watch::Receiver<Orders>) {
        let launch = self.launch();
        let read = || async { launch.as_ref().map_or(Ok(Status::default()), |launch| launch.saved_status()) };
        let saved = machine::despite_shortages(read, drop).await.unwrap_or_default();
        let reason = loss.map_or(NO_TRACE.to_owned(), |loss| format!("was lost: {loss}"));
        let ending = self.directive.borrow().ending.clone().unwrap_or_else(|| Ending::new(EndCause::Lost, reason));
        self.status.send_modify(|status| {
            let status = status.get_or_insert_default();
            let last = status.calls.last().map_or(0, |call| call.number);
            status.calls.extend(saved.calls.into_iter().filter(|call| call.number > last));
            status.stage.advance(saved.stage);
            status.stage.advance(Stage::Condemned(ending.clone()));
        });
        let mut strays = Strays::new(&self.cell.processes, self.mark, self.cell.id(), None);
        let engine = self.engine_with_containers().await;
        if !self.has_ended() && (engine.is_some() || strays.may_exist().await) {
            tokio::select! {
                _ = self.until(|directive| directive.may_signal) => {}
                () = awake_for(ANNOUNCEMENT_TIMEOUT) => {}
            }
            self.advance(Stage::Stopping(ending.clone()));
            let grace = self.grace_despite_loss(orders).await;
            strays.end(grace).await;
            if let Some(socket) = engine {
                engine::end(&socket, self.mark, grace).await;
            }
        }
        let cgroup =
            launch.and_then(|launch| launch.cgroup.clone()).or(self.cell.cgroup.as_ref().map(|it| it.child(self.mark)));
        cgroup.inspect(|cgroup| cgroup.remove());
        self.status.send_modify(|status| {
            let stage = &mut status.get_or_insert_default().stage;
            if stage.advance(Stage::Ended(ending))
                && let (Stage::Ended(ending @ Ending { cause: EndCause::Stopped, .. }), Some(loss)) = (stage, loss)
            {
                ending.reason += &format!("; {loss}, so how and when it exited is not known");
            }
        });
    }

    /// The socket of the engine, if that may have a container of the instance.
    async fn engine_with_containers(&self) -> Option<PathBuf> {
        let cell = self.cell;
        let socket = match self.launch() {
            Some(launch) if launch.boot == machine::boot() || *cell.engine.is_up.borrow() => launch.engine.clone(),
            // What ran before the machine restarted is dead, so the engine is not waited for.
            Some(_) => None,
            None => cell.engine.socket.clone().filter(|_| *cell.engine.is_up.borrow()),
        }?;
        engine::may_have(&socket, self.mark).await.then_some(socket)
    }

    /// With the launch gone, only the instance's definition still says how long its grace is.
    async fn grace_despite_loss(&self, orders: &watch::Receiver<Orders>) -> Duration {
        let record = orders.borrow().record.clone().filter(|_| self.launch().is_none());
        let Some(record) = record else { return self.grace() };
        let orders = orders.borrow().clone();
        let lrp = self.cell.call(self.definition_of(&record, &orders)).await;
        lrp.ok().and_then(|lrp| lrp.stop_grace_ms).map_or(self.grace(), Duration::from_millis)
    }
}

pub(super) fn stopped() -> Ending {
    Ending::new(EndCause::Stopped, "was stopped")
}
