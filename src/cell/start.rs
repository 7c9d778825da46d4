//! Gets an instance ready to start: waits for what it needs, and turns its definition into a launch and its work.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;
use trimtab_engine::Backoff;
use trimtab_schemas::template;

use super::cgroup::Limits;
use super::command::{self, Actions, text};
use super::fitness::unwritable;
use super::handover::{self, Helper};
use super::inputs::{Files, Inputs};
use super::launch::{Game, Launch, TaskTerms};
use super::mark::Mark;
use super::users::{self, User};
use super::view::Orders;
use super::volumes::{FILES_TARGET, FILES_VARIABLE, Origin, STICKY_TARGET, STICKY_VARIABLE, Volumes};
use super::work::{self, Command, Values, Work};
use super::{Cell, PAUSE_FIRST, logs, machine, probe, sticky};
use crate::{ActualLrp, DesiredLrp, EndCause, Ending, Home, Instance};

pub(super) const STOP_GRACE_MS_DEFAULT: u64 = 10_000;
/// A cell may not follow secrets, so an instance that waits asks again.
const WAITS: Backoff = Backoff::new(PAUSE_FIRST, Duration::from_secs(1));

pub(super) fn cell_fault(why: impl AsRef<str>) -> Ending {
    Ending::new(EndCause::CellFault, why)
}

pub(super) fn start_failed(why: impl AsRef<str>) -> Ending {
    Ending::new(EndCause::StartFailed, why)
}

/// A socket for a game server's SDK. Port 0 picks a free one.
pub(super) fn listen(port: u16) -> std::io::Result<(TcpListener, u16)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    listener.local_addr().map(|address| (listener, address.port()))
}

/// An instance that has all that it waited for.
pub(super) struct Start<'a> {
    cell: &'a Cell,
    instance: Instance,
    lrp: DesiredLrp,
    actions: Actions,
    values: Values,
    engine: Option<PathBuf>,
    helper: Option<Helper>,
}

impl<'a> Start<'a> {
    /// Says in `waiting` what is missing, for as long as anything is.
    pub(super) async fn wait(
        cell: &'a Cell,
        instance: Instance,
        lrp: DesiredLrp,
        waiting: &watch::Sender<Option<String>>,
    ) -> Result<Self, Ending> {
        let actions = command::read(&lrp);
        let actions = actions
            .map_err(|faults| start_failed(Vec::from_iter(faults.iter().map(ToString::to_string)).join("; ")))?;
        let (is_container, mut inputs, mut backoff) =
            (matches!(actions, Actions::Container(_)), Inputs::of(cell, &lrp), WAITS);
        let helper = match is_container && lrp.game_server.is_some() {
            true => Some(cell.helper().await.map_err(|error| cell_fault(unwritable(cell, &error)))?),
            false => None,
        };
        let (engine, values) = loop {
            let gathered = async {
                if lrp.sticky {
                    sticky::must_be_usable(cell, &instance).await?;
                }
                let engine = if is_container { Some(cell.engine.reach().await?.to_owned()) } else { None };
                Ok((engine, inputs.values(cell).await?))
            };
            match gathered.await {
                Ok(gathered) => break gathered,
                // It was placed just as the engine went. Another cell may have one.
                Err(why) if is_container && !*cell.engine.is_up.borrow() && !cell.presence.may_offer_containers() => {
                    return Err(Ending::new(EndCause::Stopped, format!("was not started: {why}")));
                }
                Err(why) => waiting.send_if_modified(|told| told.replace(why) != *told),
            };
            backoff.pause().await;
        };
        waiting.send_if_modified(|told| told.take().is_some());
        let texts = template::action_texts(&lrp.actions).chain(lrp.files.values().map(String::as_str));
        values.must_fit(texts).map_err(|cause| start_failed(format!("cannot start: {cause}")))?;
        Ok(Self { cell, instance, lrp, actions, values, engine, helper })
    }

    fn volumes(&self) -> Volumes {
        let folder = &self.cell.folder;
        let files = (!self.lrp.files.is_empty()).then(|| folder.files_of(&self.instance));
        Volumes { files, sticky: self.lrp.sticky.then(|| folder.sticky_of(&self.instance)) }
    }

    fn files(&self) -> Option<Files> {
        let containers = if let Actions::Container(containers) = &self.actions { &containers[..] } else { &[] };
        let sources = containers.iter().flat_map(|it| &it.mounts).filter_map(|mount| Origin::of(&mount.source));
        let mounted = BTreeSet::from_iter(
            sources.filter(|(origin, _)| *origin == Origin::Files).map(|(_, path)| path.to_owned()),
        );
        Some(Files {
            volume: self.volumes().files?,
            texts: self.lrp.files.clone(),
            variables: self.values.variables.clone(),
            mounted,
        })
    }

    /// What will be saved of it, and the socket of its SDK if the cell opens that. Nothing is written yet.
    pub(super) fn launch(
        &mut self,
        record: &ActualLrp,
        orders: &Orders,
        mark: Mark,
    ) -> Result<(Launch, Option<TcpListener>), Ending> {
        let (cell, is_container) = (self.cell, self.engine.is_some());
        if let Some(port) = probe::port_in_use(cell.host(), &record.assigned_ports) {
            return Err(start_failed(format!("cannot start: {} {port}", Home::PORT_TAKEN)));
        }
        let sdk = record.server_namespace.as_ref().filter(|_| !is_container).map(|_| listen(0)).transpose();
        let (sdk, sdk_port) = sdk.map_err(|error| cell_fault(format!("it cannot serve an SDK: {error}")))?.unzip();
        let game = record.server_namespace.clone().map(|namespace| Game {
            namespace,
            sdk_port: sdk_port.unwrap_or(handover::HTTP_PORT),
            health: self.lrp.game_server.as_ref().map(|template| template.health).unwrap_or_default(),
            protocols: self
                .lrp
                .game_server
                .iter()
                .flat_map(|template| &template.ports)
                .map(|port| port.protocol)
                .collect(),
            helper: self.helper.clone(),
        });
        let Volumes { files, sticky } = self.volumes();
        let variables = &mut self.values.variables;
        *variables = work::identity(&self.instance, cell.host(), &record.assigned_ports, is_container);
        let sdk_ports =
            handover::SDK_PORTS.map(|(name, usual)| (name.to_owned(), sdk_port.unwrap_or(usual).to_string()));
        variables.extend(sdk_ports.into_iter().filter(|_| game.is_some()));
        // A container's ports are its own, so its definition may say which they are.
        let last_container = if let Actions::Container(containers) = &self.actions { containers.last() } else { None };
        for name in ["PORT", handover::SDK_PORTS[0].0, handover::SDK_PORTS[1].0] {
            let given = last_container.and_then(|it| text(it.env.get(name)?)).filter(|it| it.parse::<u16>().is_ok());
            variables.extend(given.map(|port| (name.to_owned(), port)));
        }
        for (volume, name, target) in [(files, FILES_VARIABLE, FILES_TARGET), (sticky, STICKY_VARIABLE, STICKY_TARGET)]
        {
            let path = volume.map(|volume| if is_container { target.into() } else { volume.content() });
            variables.extend(path.map(|path| (name.to_owned(), path.display().to_string())));
        }
        let (lrp, task) = (&self.lrp, orders.task.as_deref());
        let own = last_container.map(|container| container.limits).unwrap_or_default();
        let limits = Limits {
            memory_mb: own.memory_mb.unwrap_or(lrp.memory_mb),
            cpu_millis: own.cpu_millis.unwrap_or(lrp.cpu_millis),
        };
        let launch = Launch {
            instance: self.instance.clone(),
            domain: record.domain.clone(),
            store: orders.store,
            ports: record.assigned_ports.clone(),
            readiness: lrp.readiness.clone(),
            liveness: lrp.liveness.clone(),
            stop_grace_ms: lrp.stop_grace_ms.unwrap_or(STOP_GRACE_MS_DEFAULT),
            game,
            log: logs::path(&cell.folder.logs(), task.map_or(&*lrp.process_guid, |task| task.log_name()), record.index),
            log_bytes: cell.options.log_bytes,
            has_keeper: false,
            mark: Some(mark),
            folder: cell.folder.of(&self.instance),
            files_max: cell.fitness.first_files_max,
            boot: machine::boot(),
            host: cell.host().to_owned(),
            task: task.map(|task| TaskTerms { timeout_ms: task.timeout_ms }),
            limits,
            cgroup: cell
                .cgroup
                .as_ref()
                .filter(|_| !is_container && limits != Limits::default())
                .map(|it| it.child(mark)),
            engine: self.engine.clone(),
            files: self.files().map(Box::new),
        };
        Ok((launch, sdk))
    }

    fn furnish(&self, launch: &Launch, owner: Option<&User>) -> std::io::Result<()> {
        let (Volumes { files, sticky }, folder) = (self.volumes(), &self.cell.folder);
        if files.is_some() || sticky.is_some() {
            folder.make_volumes_reachable()?;
        }
        files.iter().try_for_each(|volume| volume.prepare(0o755, owner))?;
        launch.files.iter().try_for_each(|files| files.write(&self.values))?;
        let Some(sticky) = sticky else { return Ok(()) };
        // A container's user is its image's to choose, and a folder that its user has made its own may be shut to the cell.
        match sticky.prepare(if self.engine.is_some() { 0o777 } else { 0o700 }, owner) {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied && self.engine.is_some() => {}
            prepared => prepared?,
        }
        folder.set_sticky_holder(&self.instance)
    }

    /// Makes its folders and files, and gives what its shim is to run.
    pub(super) fn into_work(self, launch: &Launch) -> Result<Work, Ending> {
        let runs = if let Actions::Run(runs) = &self.actions { &runs[..] } else { &[] };
        let users =
            runs.iter().map(|run| users::choose(&self.cell.options, run.user.as_ref().and_then(text).as_deref()));
        let users: Vec<_> =
            users.collect::<Result<_, _>>().map_err(|cause| start_failed(format!("cannot start: {cause}")))?;
        self.furnish(launch, users.last().and_then(Option::as_ref)).map_err(|error| {
            match machine::is_shortage(&error) {
                true => cell_fault(unwritable(self.cell, &error)),
                false => start_failed(format!("cannot be given its folders and files: {error}")),
            }
        })?;
        let (volumes, values) = (self.volumes(), self.values);
        match self.actions {
            Actions::Run(runs) => {
                let command =
                    |(run, user)| Command { denies_root: self.cell.options.deny_root, ..values.command(run, user) };
                Ok(Work::Processes(runs.into_iter().zip(users).map(command).collect()))
            }
            Actions::Container(containers) => {
                let steps = containers.iter().map(|it| Ok(values.container(it, volumes.binds(self.cell, &it.mounts)?)));
                steps.collect::<Result<_, String>>().map(Work::Containers).map_err(start_failed)
            }
        }
    }
}
