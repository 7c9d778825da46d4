//! Cells that run nothing, and otherwise do as real ones do. Each has connections of its own, sends heartbeats, follows
//! its work, reports that as running, and confirms all that it runs every 30 seconds.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use trimtab::{
    ActualLrp, ActualState, CellRegistration, Census, Change, Client, Error, ErrorCode, EventKind, Instance, RunReport,
    Watch, WatchOptions,
};

use crate::{Result, placement};

const TTL: Duration = Duration::from_secs(15);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
pub const CONFIRM_INTERVAL: Duration = Duration::from_secs(30);
const CALL_TIMEOUT: Duration = Duration::from_secs(4);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(60);

pub type Report = (Instance, RunReport);

pub fn report_of(copy: &ActualLrp) -> Result<Report> {
    Ok((copy.holder().ok_or("a copy has no holder")?, RunReport::new("10.20.30.40").ports(copy.assigned_ports.clone())))
}

/// How late each call was answered, from when it was due.
#[derive(Default)]
pub struct Lateness {
    pub heartbeats: Vec<Duration>,
    pub confirmations: Vec<Duration>,
    /// Calls that failed, and censuses that the store denied.
    pub failures: usize,
}

struct Cell {
    registration: CellRegistration,
    client: Client,
    running: Mutex<HashSet<Instance>>,
    lateness: Arc<Mutex<Lateness>>,
}

fn is_passing(error: Error) -> bool {
    matches!(error.code(), ErrorCode::Unavailable | ErrorCode::Overloaded)
}

impl Cell {
    /// Makes a call every `period`, from `phase` of one on, and again soon if it fails.
    async fn repeat(&self, period: Duration, phase: f64, call: Call) {
        let mut ticks = interval_at(Instant::now() + period.mul_f64(phase), period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            let due = ticks.tick().await;
            while !self.make(call).await {
                self.lateness.lock().expect("no task panics").failures += 1;
                sleep(RETRY_PAUSE).await;
            }
            let Lateness { heartbeats, confirmations, .. } = &mut *self.lateness.lock().expect("no task panics");
            if call == Call::Heartbeat { heartbeats } else { confirmations }.push(due.elapsed());
        }
    }

    async fn make(&self, call: Call) -> bool {
        if call == Call::Heartbeat {
            return self.client.heartbeat_cell(&self.registration).await.is_ok();
        }
        let census = Census::from_iter(&*self.running.lock().expect("no task panics"));
        self.client.confirm_cell(&self.registration.cell_id, &census).await == Ok(true)
    }

    /// Gives a record that the cell is to start, if the change is that.
    fn note<'c>(&self, change: &'c Change) -> Option<&'c ActualLrp> {
        let (before, after) = match change {
            Change::ActualCreated { after, .. } => (None, Some(after)),
            Change::ActualChanged { before, after, .. } => (Some(before), Some(after)),
            Change::ActualRemoved { before, .. } => (Some(before), None),
            _ => return None,
        };
        let after = after.filter(|record| record.cell_id.as_ref() == Some(&self.registration.cell_id));
        let mut running = self.running.lock().expect("no task panics");
        before.and_then(|record| record.holder()).map(|holder| running.remove(&holder));
        running.extend(after.filter(|record| record.state == ActualState::Running).and_then(|record| record.holder()));
        after.filter(|record| record.state == ActualState::Claimed).map(|record| &**record)
    }

    async fn follow(&self, mut events: Watch, started: &mpsc::UnboundedSender<Result<()>>) -> Result<()> {
        loop {
            let event = events.next().await.ok_or("the events ended")??;
            if let Some((instance, report)) = self.note(&event.change).map(report_of).transpose()? {
                while self.client.report_actual_lrp_as_running(&instance, &report).await.is_err_and(is_passing) {
                    sleep(RETRY_PAUSE).await;
                }
                started.send(Ok(())).map_err(|_| "the run has ended")?;
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    Heartbeat,
    Confirm,
}

pub struct Cells {
    tasks: Vec<JoinHandle<()>>,
    /// One for each claim that a cell has reported as running, and each failure.
    outcomes: mpsc::UnboundedReceiver<Result<()>>,
    lateness: Arc<Mutex<Lateness>>,
}

impl Cells {
    /// Returns once each has its snapshot, and a presence that lasts only while its heartbeats get through.
    pub async fn start(new_client: impl Fn() -> Result<Client>, count: u32) -> Result<Self> {
        use EventKind::{ActualChanged, ActualCreated, ActualRemoved};
        let (sender, outcomes) = mpsc::unbounded_channel();
        let mut cells = Self { tasks: Vec::new(), outcomes, lateness: Arc::default() };
        for number in 0..count {
            let (registration, client) = (placement::cell(number).ttl(TTL), new_client()?.timeout(CALL_TIMEOUT));
            let options = WatchOptions::new().snapshot(true).cell_id(&registration.cell_id);
            let mut events = client.watch(options.kinds([ActualCreated, ActualChanged, ActualRemoved])).await?;
            let cell = Cell { registration, client, running: Mutex::default(), lateness: cells.lateness.clone() };
            while let Some(event) = events.next().await.transpose()?.filter(|it| it.kind() != EventKind::Synced) {
                cell.note(&event.change);
            }
            // The golden ratio spreads the cells evenly, whatever the pace at which they start.
            let (sender, phase) = (sender.clone(), (f64::from(number) * 0.618_033_988_75).fract());
            cells.tasks.push(tokio::spawn(async move {
                tokio::select! {
                    () = cell.repeat(HEARTBEAT_INTERVAL, phase, Call::Heartbeat) => {}
                    () = cell.repeat(CONFIRM_INTERVAL, phase, Call::Confirm) => {}
                    failure = cell.follow(events, &sender) => drop(sender.send(failure)),
                }
            }));
        }
        sleep(2 * HEARTBEAT_INTERVAL).await;
        Ok(cells)
    }

    /// The calls that fall due within `time` from now.
    pub async fn observe(&mut self, time: Duration) -> Result<Lateness> {
        let take = || std::mem::take(&mut *self.lateness.lock().expect("no task panics"));
        take();
        sleep(time).await;
        self.outcomes.try_recv().unwrap_or(Ok(())).map(|()| take())
    }

    /// Ends the last cell that is left, and gives its id.
    pub fn lose_one(&mut self) -> String {
        self.tasks.pop().inspect(JoinHandle::abort);
        placement::cell(self.tasks.len() as u32).cell_id
    }

    pub async fn until_started(&mut self, count: usize) -> Result<()> {
        for _ in 0..count {
            timeout(PATIENCE, self.outcomes.recv()).await?.ok_or("every cell has ended")??;
        }
        Ok(())
    }
}

impl Drop for Cells {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}
