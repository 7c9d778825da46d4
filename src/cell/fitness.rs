//! Whether the cell can start instances. One that cannot withdraws, so that nothing more is placed on it.

use std::convert::Infallible;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use trimtab_schemas::check::{NAME_BYTES_MAX, cut};

use super::mark::Mark;
use super::{Cell, machine};

/// Open files that no instance may take, so that the cell can always reach a daemon and stop what it runs.
const FILES_RESERVED: u64 = 64;
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A fault that our own check cannot see shows again at the next start, so each withdrawal in a row lasts longer.
const WITHDRAWAL_FIRST: Duration = Duration::from_secs(1);
const WITHDRAWAL_MAX: Duration = Duration::from_secs(16);

/// Counts as one open file, that of an instance's link, for as long as it is held.
pub(super) type FileShare = watch::Receiver<()>;

pub(super) struct Fitness {
    fault: watch::Sender<Option<String>>,
    shares: watch::Sender<()>,
    /// The soft limit on open files before the cell raised it. Instances get this one, since `select` breaks above 1,024.
    pub(super) first_files_max: Option<u64>,
}

impl Fitness {
    pub(super) fn new() -> Self {
        if !Mark::is_possible() {
            tracing::warn!(
                "a hard limit on memory size or file locks (ulimit -m, -x) leaves no room for marks, so a process that \
                 loses its shim is found only if it keeps its environment"
            );
        }
        let (fault, shares) = Default::default();
        Self { fault, shares, first_files_max: machine::raise_files_max() }
    }

    pub(super) fn faults(&self) -> watch::Receiver<Option<String>> {
        self.fault.subscribe()
    }

    pub(super) fn withdraw(&self, why: &str) {
        if self.fault.borrow().is_none() {
            self.fault.send_replace(Some(cut(why, NAME_BYTES_MAX).to_owned()));
        }
    }

    pub(super) fn share(&self) -> FileShare {
        self.shares.subscribe()
    }

    pub(super) fn must_have_files(&self) -> Result<(), String> {
        let has_room = |limit: u64| self.shares.receiver_count() as u64 + FILES_RESERVED < limit;
        if getrlimit(Resource::Nofile).current.is_some_and(|limit| !has_room(limit)) {
            machine::raise_files_max();
        }
        match getrlimit(Resource::Nofile).current.filter(|limit| !has_room(*limit)) {
            Some(limit) => Err(format!("its limit of {limit} open files has no room for another instance")),
            None => Ok(()),
        }
    }
}

pub(super) fn unwritable(cell: &Cell, error: &std::io::Error) -> String {
    format!("it cannot write to {}: {error}", cell.folder.root().display())
}

/// Repairs the cell's folder, withdraws the cell when its disk is full, and offers it again once it can work.
pub(super) async fn keep(cell: &Cell) -> Infallible {
    let (mut faults, mut withdrawal, mut returned) = (cell.fitness.faults(), WITHDRAWAL_FIRST, Instant::now());
    loop {
        if let Err(error) = cell.folder.repair() {
            cell.fitness.withdraw(&unwritable(cell, &error));
        }
        if timeout(CHECK_INTERVAL, faults.wait_for(Option::is_some)).await.is_err() {
            continue;
        }
        let why = faults.borrow().clone();
        tracing::warn!(why, "withdrawn: nothing more is placed here, and what runs keeps running");
        if returned.elapsed() > WITHDRAWAL_MAX {
            withdrawal = WITHDRAWAL_FIRST;
        }
        sleep(withdrawal).await;
        let can_write = || cell.folder.repair().and_then(|()| cell.folder.try_writing()).is_ok();
        while !(cell.fitness.must_have_files().is_ok() && can_write()) {
            sleep(WITHDRAWAL_FIRST).await;
        }
        tracing::info!("able to start instances again");
        cell.fitness.fault.send_replace(None);
        (withdrawal, returned) = (WITHDRAWAL_MAX.min(withdrawal * 2), Instant::now());
    }
}
