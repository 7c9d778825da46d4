//! The life of one copy on this cell: start or adopt it, report it, and end it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use trimtab::{ActualLrp, ActualState, ErrorCode, Evacuation, Instance, Presence, RunReport, StopRequest};

use super::folder::{self, Game, LAUNCH, Launch};
use super::process::{Process, until_started};
use super::sdk::Sdk;
use super::view::Orders;
use super::{Cell, FAREWELL_TIMEOUT, command, logs, persist, probe};

const STOP_GRACE_MS_DEFAULT: u64 = 10_000;

pub(super) enum Origin {
    /// The store lists it, and nothing here was started for it.
    Record(Arc<ActualLrp>),
    /// An earlier run of the cell started it.
    LeftBehind(Box<Launch>),
}

/// What the store is told at the end.
pub(super) enum Ending {
    Stopped,
    Crashed(String),
}

pub(super) struct Runner {
    cell: Arc<Cell>,
    orders: watch::Receiver<Orders>,
    origin: Origin,
}

/// Waits for orders that `accept`, and returns them.
async fn until(orders: &watch::Receiver<Orders>, accept: impl FnMut(&Orders) -> bool) -> Orders {
    let accepted = orders.clone().wait_for(accept).await.map(|orders| orders.clone());
    match accepted {
        Ok(orders) => orders,
        Err(_cell_has_ended) => pending().await,
    }
}

fn is_running(orders: &Orders) -> bool {
    orders.record.as_ref().is_some_and(|record| record.state == ActualState::Running)
}

impl Runner {
    pub(super) fn new(cell: Arc<Cell>, orders: watch::Receiver<Orders>, origin: Origin) -> Self {
        Self { cell, orders, origin }
    }

    fn host(&self) -> &str {
        self.cell.options.registration.host.as_deref().unwrap_or_default()
    }

    pub(super) async fn run(self) {
        let (instance, ending) = match &self.origin {
            Origin::LeftBehind(launch) => {
                let sdk = launch.game.as_ref().map(|game| Sdk::serve(game.sdk_port, self.orders.clone())).transpose();
                let mut process = Process::adopt(self.cell.folder.of(&launch.instance));
                // A match can go on without its SDK, so it is not ended for that.
                let sdk = sdk
                    .inspect_err(|error| tracing::warn!(%error, "a game server has lost its SDK port"))
                    .ok()
                    .flatten();
                (launch.instance.clone(), self.look_after(launch, &mut process, sdk.as_ref()).await)
            }
            Origin::Record(record) => {
                let Some(instance) = record.holder() else { return };
                let ending = match self.start(record, &instance).await {
                    Ok((launch, mut process, sdk)) => self.look_after(&launch, &mut process, sdk.as_ref()).await,
                    Err(ending) => ending,
                };
                (instance, ending)
            }
        };
        let gives_up = async {
            until(&self.orders, |orders| orders.is_closing).await;
            tokio::time::sleep(FAREWELL_TIMEOUT).await;
        };
        tokio::select! {
            () = self.report(&instance, &ending) => drop(std::fs::remove_dir_all(self.cell.folder.of(&instance))),
            () = gives_up => {}
        }
    }

    async fn start(&self, record: &ActualLrp, instance: &Instance) -> Result<(Launch, Process, Option<Sdk>), Ending> {
        let crashed = |why: &dyn std::fmt::Display| Ending::Crashed(why.to_string());
        if record.state == ActualState::Running && !record.stopping {
            return Err(crashed(&"was lost: its cell has no trace of it"));
        }
        let lrp = tokio::select! {
            biased;
            _ = until(&self.orders, |orders| orders.is_closing || orders.record.as_ref().is_none_or(|record| record.stopping)) => return Err(Ending::Stopped),
            lrp = persist(|| self.cell.client.get_desired_lrp(&instance.process_guid)) => lrp,
        };
        let lrp =
            lrp.map_err(|error| if error.code() == ErrorCode::NotFound { Ending::Stopped } else { crashed(&error) })?;
        if let Some(port) = probe::port_in_use(self.host(), &record.assigned_ports) {
            return Err(crashed(&format_args!("cannot start: something else on this machine is using port {port}")));
        }
        let sdk = record
            .server_namespace
            .as_ref()
            .map(|_| Sdk::serve(0, self.orders.clone()))
            .transpose()
            .map_err(|error| crashed(&error))?;
        let sdk_port = sdk.as_ref().map(Sdk::port);
        let health = lrp.game_server.as_ref().map(|template| template.health).unwrap_or_default();
        let identity = command::identity(instance, self.host(), &record.assigned_ports, sdk_port);
        let launch = Launch {
            instance: instance.clone(),
            domain: record.domain.clone(),
            store: self.orders.borrow().store,
            commands: command::commands(&lrp.actions, &identity).map_err(Ending::Crashed)?,
            ports: record.assigned_ports.clone(),
            readiness: lrp.readiness,
            stop_grace_ms: lrp.stop_grace_ms.unwrap_or(STOP_GRACE_MS_DEFAULT),
            game: record.server_namespace.clone().zip(sdk_port).map(|(namespace, sdk_port)| Game {
                namespace,
                sdk_port,
                health,
            }),
            log: logs::path(&self.cell.folder.logs(), &instance.process_guid, instance.index),
            log_bytes: self.cell.options.log_bytes,
        };
        let process = Process::start(self.cell.folder.of(instance), &launch)
            .map_err(|error| crashed(&format_args!("cannot start its keeper: {error}")))?;
        tracing::info!(instance = instance.instance_guid, "started");
        Ok((launch, process, sdk))
    }

    /// Returns once nothing of the copy runs.
    async fn look_after(&self, launch: &Launch, process: &mut Process, sdk: Option<&Sdk>) -> Ending {
        let serve_game = async {
            match sdk.zip(launch.game.as_ref()) {
                Some((sdk, game)) => sdk.act(&self.cell.client, game, &launch.instance.instance_guid).await,
                None => pending().await,
            }
        };
        let ending = tokio::select! {
            biased;
            ended = process.wait() => {
                let orders = until(&self.orders, |orders| orders.store.is_some() || orders.is_closing).await;
                // A game server that leaves before it was ever ready would otherwise be started again at once, for ever.
                let had_its_turn = launch.game.is_some() && (is_running(&orders) || sdk.is_some_and(Sdk::is_ready));
                return if ended.is_clean && had_its_turn { Ending::Stopped } else { Ending::Crashed(ended.how) };
            }
            () = self.until_unwanted(launch) => Ending::Stopped,
            () = self.evacuate(&launch.instance) => Ending::Stopped,
            ending = self.keep_reported(launch, sdk) => ending,
            ending = serve_game => ending,
        };
        process.stop(Duration::from_millis(launch.stop_grace_ms)).await;
        ending
    }

    /// A copy that its own store no longer lists has been replaced or removed. A new store has merely not heard of it.
    async fn until_unwanted(&self, launch: &Launch) {
        let mut launch = launch.clone();
        loop {
            let is_unwanted = |orders: &Orders| {
                orders.is_closing
                    || orders
                        .record
                        .as_ref()
                        .map_or(orders.store.is_some() && orders.store == launch.store, |record| record.stopping)
            };
            let orders = until(&self.orders, |orders| {
                is_unwanted(orders) || (orders.record.is_some() && orders.store != launch.store)
            })
            .await;
            if is_unwanted(&orders) {
                return;
            }
            launch.store = orders.store;
            if let Err(error) = folder::write(&self.cell.folder.of(&launch.instance).join(LAUNCH), &launch) {
                tracing::warn!(%error, "cannot note that another store lists a copy");
            }
        }
    }

    /// Asks only once: asking again would end the copy if its replacement had crashed. Convergence ends it in due course.
    async fn evacuate(&self, instance: &Instance) {
        let is_due = |record: &Arc<ActualLrp>| record.presence != Presence::Evacuating && !record.draining;
        until(&self.orders, |orders| orders.is_draining && orders.record.as_ref().is_some_and(is_due)).await;
        if persist(|| self.cell.client.evacuate_actual_lrp(instance)).await != Ok(Evacuation::Destroy) {
            pending().await
        }
    }

    /// Waits for the copy to be ready, and then says that it runs whenever the store does not.
    async fn keep_reported(&self, launch: &Launch, sdk: Option<&Sdk>) -> Ending {
        let first = until(&self.orders, |orders| orders.store.is_some()).await;
        let is_listed = first.record.is_some();
        if !is_running(&first) {
            until_started(&self.cell.folder.of(&launch.instance)).await;
            let ready = match (sdk, &launch.readiness) {
                (Some(sdk), _) if is_listed => {
                    sdk.until_ready().await;
                    Ok(())
                }
                (_, Some(readiness)) => probe::until_ready(self.host(), &launch.ports, readiness).await,
                _ => Ok(()),
            };
            if let Err(why) = ready {
                return Ending::Crashed(why);
            }
        }
        let (report, mut orders) =
            (RunReport::new(self.host()).ports(launch.ports.clone()).domain(&launch.domain), self.orders.clone());
        loop {
            if !is_running(&orders.borrow_and_update()) {
                match persist(|| self.cell.client.report_actual_lrp_as_running(&launch.instance, &report)).await {
                    Err(error) if error.code() == ErrorCode::Refused => return Ending::Stopped,
                    Err(error) => tracing::warn!(%error, "cannot report a copy as running"),
                    Ok(_) => {}
                }
            }
            if orders.changed().await.is_err() {
                return pending().await;
            }
        }
    }

    /// A refusal means that the store has moved on, and needs to hear nothing.
    async fn report(&self, instance: &Instance, ending: &Ending) {
        let (client, Instance { process_guid, index, instance_guid, .. }) = (&self.cell.client, instance);
        let told = match ending {
            Ending::Crashed(why) => {
                tracing::warn!(instance = instance_guid, ?why, "crashed");
                persist(|| client.crash_actual_lrp(instance, why)).await.map(drop)
            }
            Ending::Stopped => {
                tracing::info!(instance = instance_guid, "stopped");
                persist(|| client.remove_actual_lrp_for_index(process_guid, *index, instance_guid)).await
            }
        };
        let request = StopRequest::new(process_guid, *index, instance_guid);
        if let Err(error) = told.and(persist(|| client.resolve_stop_lrp_instance(&request)).await) {
            tracing::debug!(%error, "the store did not take a copy's end");
        }
    }
}
