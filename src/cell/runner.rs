//! Drives one instance's [`Life`]: it waits for the store, the shim and the clock, and does what that decides.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse, FusedFuture};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::custody::{Custody, Origin};
use super::life::Life;
use super::machine::despite_shortages;
use super::mark::Tag;
use super::presence::Undelivered;
use super::view::Orders;
use super::{Cell, FAREWELL_TIMEOUT, PAUSE_MAX, RETRIES, inputs, is_transient, probe};
use crate::{ActualLrp, Connection, EndCause, Ending, InstancePhase, InstanceReport, Presence, Query, ReportReceipt};

/// Most instances are ready sooner, and so cost the store one write and not two.
const SLOW_START: Duration = Duration::from_secs(1);
/// The pause after an error that only an operator can mend.
const PAUSE_STUCK: Duration = Duration::from_secs(5);

/// Waits for orders that `accept`.
async fn until(orders: &watch::Receiver<Orders>, accept: impl FnMut(&Orders) -> bool) {
    if orders.clone().wait_for(accept).await.is_err() {
        pending().await
    }
}

pub(super) async fn run(
    cell: &Cell,
    instance: Tag,
    origin: Origin,
    orders: watch::Receiver<Orders>,
    undelivered: Option<Undelivered>,
) {
    let (custody, is_listed) = (Custody::new(cell, instance, &origin), matches!(origin, Origin::Listed(_)));
    // While another agent has the cell's id, what the store lists under that id is the other's.
    if custody.is_foreign() {
        tokio::select! {
            biased;
            () = until(&orders, |orders| orders.is_closing && !cell.presence.is_held()) => return,
            () = cell.presence.until_held() => {}
        }
    }
    let mut holding = std::pin::pin!(custody.hold(origin, &orders).fuse());
    let mut driving = std::pin::pin!(async {
        tokio::select! {
            () = drive(cell, &custody, orders.clone(), undelivered, is_listed) => {}
            () = evacuate(cell, &orders) => {}
            () = keep_files_current(cell, &custody) => {}
        }
    });
    loop {
        tokio::select! {
            biased;
            () = &mut driving => break,
            () = &mut holding, if !holding.is_terminated() => {}
        }
    }
    if custody.directive.borrow().is_reported {
        // The shim waits to hear that, and must not find its folder gone before.
        if !holding.is_terminated() {
            let _ = timeout(FAREWELL_TIMEOUT, holding).await;
        }
        let Some(launch) = custody.launch.borrow().clone() else { return };
        for folder in launch.files.iter().map(|files| &files.volume.0).chain([&launch.folder]) {
            let _ = despite_shortages(|| async { std::fs::remove_dir_all(folder) }, drop).await;
        }
    }
}

async fn keep_files_current(cell: &Cell, custody: &Custody<'_>) {
    let _ = custody.status.subscribe().wait_for(Option::is_some).await;
    let launch = custody.launch.borrow().clone().filter(|launch| launch.files.is_some());
    let Some(launch) = launch else { return pending().await };
    Box::pin(inputs::keep_files_current(cell, &launch)).await;
}

/// Returns once the instance has ended and the store has heard that, or a closing cell has waited long enough for it.
async fn drive(
    cell: &Cell,
    custody: &Custody<'_>,
    mut orders: watch::Receiver<Orders>,
    mut undelivered: Option<Undelivered>,
    is_listed: bool,
) {
    let (mut life, mut status, mut backoff) = (Life::new(is_listed), custody.status.subscribe(), RETRIES);
    let mut waiting = custody.waiting.subscribe();
    let mut sending: Fuse<BoxFuture<'_, _>> = Fuse::terminated();
    let mut probing: Fuse<BoxFuture<'_, _>> = Fuse::terminated();
    let mut watching: Fuse<BoxFuture<'_, _>> = Fuse::terminated();
    let (mut slow, mut farewell) = (sleep(SLOW_START).boxed().fuse(), Fuse::terminated());
    loop {
        (life.orders, life.status) = (orders.borrow_and_update().clone(), status.borrow_and_update().clone());
        (life.launch, life.waiting) = (custody.launch.borrow().clone(), waiting.borrow_and_update().clone());
        if let Some(launch) = life.relisted() {
            launch
                .save()
                .unwrap_or_else(|error| tracing::warn!(%error, "cannot note that another store lists an instance"));
            life.launch = Some(Arc::new(launch));
            custody.launch.send_replace(life.launch.clone());
        }
        life.decide();
        life.directive.is_reported = life.is_over();
        custody.directive.send_if_modified(|told| std::mem::replace(told, life.directive.clone()) != life.directive);
        if life.is_over() {
            return;
        }
        if life.status.is_some() {
            undelivered =
                life.has_undelivered_calls().then(|| undelivered.unwrap_or_else(|| cell.presence.undelivered()));
        }
        if let Some(report) = life.report(cell.host()).filter(|_| sending.is_terminated()) {
            let (version, is_task) = (life.version(), life.is_task());
            let pause = backoff.step();
            sending = async move { (send(cell, &report, is_task, pause).await, report, version) }.boxed().fuse();
        }
        match life.probe() {
            None => probing = Fuse::terminated(),
            Some(launch) if probing.is_terminated() => {
                probing = async move { probe::until_started(cell.host(), &launch).await }.boxed().fuse();
            }
            Some(_) => {}
        }
        match life.watched() {
            None => watching = Fuse::terminated(),
            Some(launch) if watching.is_terminated() => {
                watching = async move { probe::until_unhealthy(cell.host(), &launch).await }.boxed().fuse();
            }
            Some(_) => {}
        }
        // A closing cell waits briefly for the store before the signal, and again after the end.
        if !life.orders.is_closing || (life.directive.may_signal && !life.has_ended()) {
            farewell = Fuse::terminated();
        } else if farewell.is_terminated() {
            farewell = sleep(FAREWELL_TIMEOUT).boxed().fuse();
        }
        tokio::select! {
            (answer, report, version) = &mut sending => {
                if answer.is_ok() { backoff = RETRIES; }
                life.hear(&report, version, answer);
            }
            result = &mut probing => life.probed(result),
            reason = &mut watching => life.condemn(Ending::new(EndCause::Unhealthy, reason)),
            () = &mut slow => life.is_slow = true,
            () = &mut farewell => match life.has_ended() {
                true => return,
                false => life.directive.may_signal = true,
            },
            Ok(()) = orders.changed() => {}
            Ok(()) = status.changed() => {}
            Ok(()) = waiting.changed() => {}
        }
    }
}

/// Makes one attempt, and pauses if that fails. The next one says what is so by then.
async fn send(cell: &Cell, report: &InstanceReport, is_task: bool, pause: Duration) -> crate::Result<ReportReceipt> {
    // Or the index would be placed here again at once.
    if let Some(fault) = report.ending.as_ref().filter(|ending| ending.cause == EndCause::CellFault) {
        cell.fitness.withdraw(&fault.reason);
        let _ = timeout(FAREWELL_TIMEOUT, cell.presence.until_withdrawn()).await;
    }
    let answer = match is_task {
        true => cell.call(cell.client.report_task(report)).await.map(|()| ReportReceipt::default()),
        false => cell.call(cell.client.report_instance(report)).await,
    };
    let instance = &report.instance.instance_guid;
    match (&answer, report.ending.as_ref().filter(|_| report.phase == InstancePhase::Ended)) {
        (Err(error), _) if is_transient(error) => sleep(pause).await,
        (Err(error), _) if error.code() == crate::ErrorCode::Refused => tracing::warn!(instance, %error, "refused"),
        (Err(error), _) => {
            tracing::warn!(instance, %error, "cannot report on an instance; trying again");
            sleep(PAUSE_STUCK).await;
        }
        (_, Some(ending)) if ending.cause.is_failure() => {
            tracing::warn!(instance, why = ?ending.to_string(), "failed")
        }
        (_, Some(ending)) => tracing::info!(instance, why = ?ending.to_string(), "stopped"),
        _ => {}
    }
    for why in answer.iter().flat_map(|receipt| &receipt.refusals) {
        tracing::warn!(server = instance, why, "cannot do what a game server asked");
    }
    answer
}

/// Asks until the record is evacuating, and then no more: that would end the instance if its replacement had crashed.
async fn evacuate(cell: &Cell, orders: &watch::Receiver<Orders>) {
    // A fleet moves its servers by itself, and a task is left to finish.
    let is_due = |record: &ActualLrp| {
        record.presence != Presence::Evacuating && !record.stopping && record.server_namespace.is_none()
    };
    loop {
        until(orders, |orders| {
            orders.is_draining && orders.task.is_none() && orders.record.as_deref().is_some_and(is_due)
        })
        .await;
        let Some(instance) = orders.borrow().record.as_ref().and_then(|record| record.holder()) else { continue };
        // The event stream may be behind, so the record is read afresh.
        let query = Query::all().process_guid(&instance.process_guid).index(instance.index);
        let ask = async {
            let records = cell.client.get_all_actual_lrps(&query).await?.items;
            match records.iter().any(|record| instance.holds(record) && is_due(record)) {
                true => cell.client.evacuate_actual_lrp(&instance).await.map(drop),
                false => Ok(()),
            }
        };
        if let Err(error) = cell.call(ask).await {
            tracing::debug!(instance = instance.instance_guid, %error, "cannot evacuate an instance yet");
        }
        sleep(PAUSE_MAX).await;
    }
}
