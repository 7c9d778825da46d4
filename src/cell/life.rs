//! What the cell decides about one instance: what to tell its shim, and what to tell the store. Nothing here does I/O.

use std::sync::Arc;

use super::custody::{NO_TRACE, stopped};
use super::launch::Launch;
use super::stage::{Directive, Stage, Status};
use super::view::{Orders, listing_key};
use crate::{
    EndCause, Ending, Epoch, ErrorCode, GameServer, InstancePhase, InstanceReport, ReportReceipt, RunReport, Tag,
};

/// What the store and the shim last said, and what has been done about it.
#[derive(Default)]
pub(super) struct Life {
    pub(super) orders: Orders,
    pub(super) launch: Option<Arc<Launch>>,
    pub(super) status: Option<Status>,
    pub(super) directive: Directive,
    /// It is taking a while to start, so the store should hear that it has begun.
    pub(super) is_slow: bool,
    /// What keeps it from being started, and what the store was last told of that.
    pub(super) waiting: Option<String>,
    told_waiting: Option<String>,
    /// The store listed it before anything was known of it here.
    is_listed: bool,
    is_ready: bool,
    /// The store's version of the record that the last report answered. That is not answered twice.
    answered: Option<(InstancePhase, Version)>,
}

type Version = (Option<Epoch>, Option<Tag>);

impl Life {
    pub(super) fn new(is_listed: bool) -> Self {
        Self { is_listed, ..Self::default() }
    }

    fn stage(&self) -> Option<&Stage> {
        self.status.as_ref().map(|status| &status.stage)
    }

    pub(super) fn is_task(&self) -> bool {
        self.orders.task.is_some() || self.launch.as_ref().is_some_and(|launch| launch.task.is_some())
    }

    pub(super) fn version(&self) -> Version {
        (self.orders.store, self.orders.record.as_ref().map(|record| record.tag))
    }

    pub(super) fn ending(&self) -> Option<&Ending> {
        self.stage().and_then(Stage::ending).or(self.directive.ending.as_ref())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.stage().is_some_and(Stage::has_ended)
    }

    pub(super) fn condemn(&mut self, ending: Ending) {
        self.directive.ending.get_or_insert(ending);
    }

    /// An instance that its own store no longer lists has been replaced or removed. A new store has merely not heard of it,
    /// but it cannot be told of an attempt at a task, and may start another.
    fn is_unwanted(&self) -> bool {
        let Orders { store, record, .. } = &self.orders;
        let is_its_store = match &self.launch {
            Some(launch) => launch.store == *store || launch.task.is_some(),
            // A shim that has not answered yet may be another store's.
            None => self.status.is_some() || self.is_listed,
        };
        let is_unlisted = || store.is_some() && is_its_store && !self.may_be_unreadable();
        record.as_ref().map_or_else(is_unlisted, |record| record.stopping && record.unrouting.is_none())
    }

    /// Whether a value that the store cannot read may be the instance's record.
    fn may_be_unreadable(&self) -> bool {
        let Some(launch) = &self.launch else { return false };
        let key = listing_key(&launch.instance.process_guid, launch.instance.index, self.is_task());
        self.orders.unreadable.contains(&key)
    }

    /// The launch, if a store other than the one that it names lists the instance now.
    pub(super) fn relisted(&self) -> Option<Launch> {
        let launch =
            self.launch.as_ref().filter(|launch| self.orders.record.is_some() && launch.store != self.orders.store)?;
        Some(Launch { store: self.orders.store, ..(**launch).clone() })
    }

    /// The launch, while the cell is to wait for its checks to pass.
    pub(super) fn probe(&self) -> Option<Arc<Launch>> {
        let is_due = self.stage() == Some(&Stage::Started) && !self.is_ready && self.orders.store.is_some();
        self.launch.clone().filter(|launch| is_due && launch.has_checks())
    }

    /// The launch, while its liveness is to be checked.
    pub(super) fn watched(&self) -> Option<Arc<Launch>> {
        let is_due = self.stage() == Some(&Stage::Started) && self.is_ready && self.ending().is_none();
        self.launch.clone().filter(|launch| is_due && launch.liveness.is_some())
    }

    pub(super) fn probed(&mut self, result: Result<(), String>) {
        match result {
            Ok(()) => self.is_ready = true,
            Err(reason) => self.condemn(Ending::new(EndCause::NotReady, reason)),
        }
    }

    /// Draws the conclusions from what has been said.
    pub(super) fn decide(&mut self) {
        // Another agent may have started it since it was first listed, and it must not run twice.
        let has_begun = self.orders.is_running() || self.orders.record.as_ref().is_some_and(|record| record.starting);
        if self.is_listed && self.launch.is_none() && has_begun {
            self.condemn(Ending::new(EndCause::Lost, NO_TRACE));
        }
        if self.is_unwanted() {
            let announced = self.orders.record.as_ref().and_then(|record| record.ending.as_deref());
            self.condemn(announced.cloned().unwrap_or_else(stopped));
            self.directive.may_signal = true;
        } else if self.orders.is_closing {
            self.condemn(Ending::new(EndCause::Stopped, "was stopped with its cell"));
        }
        let needs_no_word = self.launch.as_ref().is_some_and(|launch| launch.game.is_none() && !launch.has_checks());
        self.is_ready |= self.orders.is_running()
            || self.stage() == Some(&Stage::Ready)
            || (self.stage() == Some(&Stage::Started) && needs_no_word);
        self.note_server(self.orders.server.clone());
    }

    /// A receipt may be ahead of the event stream, or behind it.
    fn note_server(&mut self, server: Option<Arc<GameServer>>) {
        let tag = |server: &Option<Arc<GameServer>>| server.as_ref().and_then(|server| server.tag);
        let is_older = tag(&server)
            .zip(tag(&self.directive.server))
            .is_some_and(|(new, known)| new.epoch == known.epoch && new.counter < known.counter);
        if server.is_some() && !is_older {
            self.directive.server = server;
        }
    }

    pub(super) fn has_undelivered_calls(&self) -> bool {
        self.status
            .as_ref()
            .and_then(|status| status.calls.last())
            .is_some_and(|call| call.number > self.directive.delivered)
    }

    /// The phase to report, and whether the store lacks it.
    fn phase(&self) -> (InstancePhase, bool) {
        // The start of an instance that has a keeper is not timed here, so its claim must still be able to expire.
        let is_timed = self.orders.record.as_ref().is_none_or(|record| record.starting)
            || self.launch.as_ref().is_some_and(|launch| launch.has_keeper);
        match self.ending() {
            Some(_) if self.has_ended() => (InstancePhase::Ended, true),
            Some(_) => (InstancePhase::Ending, !self.directive.may_signal),
            None if self.waiting.is_some() => (InstancePhase::Starting, self.waiting != self.told_waiting),
            // The store has known that it runs since it gave permission to start it.
            None if self.is_task() => (InstancePhase::Starting, false),
            None if self.is_ready => (InstancePhase::Running, !self.orders.is_running()),
            None => (InstancePhase::Starting, self.is_slow && self.status.is_some() && !is_timed),
        }
    }

    /// What the store must be told now, if anything.
    pub(super) fn report(&self, host: &str) -> Option<InstanceReport> {
        let (phase, is_news) = self.phase();
        let is_news = is_news && self.answered != Some((phase, self.version()));
        // Until the store has been heard from, an instance that it does not list may be one that it has replaced.
        if !(is_news || self.has_undelivered_calls()) || (self.orders.store.is_none() && !self.orders.is_closing) {
            return None;
        }
        let launched = self.launch.as_ref().map(|launch| launch.instance.clone());
        let mut report = InstanceReport::new(launched.or_else(|| self.orders.record.as_ref()?.holder())?, phase);
        report.ending = self.ending().cloned();
        report.waiting = self.waiting.clone().filter(|_| phase == InstancePhase::Starting);
        if let Some(launch) = &self.launch {
            let mut address = RunReport::new(host).ports(launch.ports.clone());
            address.domain = self.orders.record.is_none().then(|| launch.domain.clone());
            report.address = Some(address);
            report.server_namespace = launch.game.as_ref().map(|game| game.namespace.clone());
            let calls = self.status.iter().flat_map(|status| &status.calls);
            report.calls = calls.filter(|call| call.number > self.directive.delivered).cloned().collect();
        }
        Some(report)
    }

    /// Whether an instance that has ended can be forgotten. One that neither a launch nor a record names has no report.
    pub(super) fn is_over(&self) -> bool {
        let is_nameless = self.launch.is_none() && self.orders.record.is_none() && self.orders.store.is_some();
        self.directive.is_reported || (self.has_ended() && is_nameless)
    }

    /// Takes the answer to a report that was made at `version`.
    pub(super) fn hear(&mut self, report: &InstanceReport, version: Version, answer: crate::Result<ReportReceipt>) {
        match answer {
            Ok(_) if report.waiting.is_some() => self.told_waiting.clone_from(&report.waiting),
            Ok(receipt) => {
                self.note_server(receipt.server.map(Arc::new));
                self.directive.may_signal |= report.ending.is_some();
                if !receipt.partial {
                    self.directive.delivered = report.calls.last().map_or(self.directive.delivered, |call| call.number);
                    self.directive.is_reported = report.phase == InstancePhase::Ended;
                    self.answered = Some((report.phase, version));
                }
            }
            Err(error) if error.code() == ErrorCode::Refused => {
                self.condemn(Ending::new(EndCause::Stopped, "was stopped, since another instance has its index"));
            }
            Err(_) => {}
        }
    }
}
