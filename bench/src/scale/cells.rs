//! Cells that run nothing, and otherwise do as real ones do: send heartbeats, follow their work, and report it as running.

use std::time::Duration;

use futures_util::StreamExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, interval_at, timeout};
use trimtab::{ActualLrp, ActualState, Change, Client, EventKind, Instance, RunReport, Watch, WatchOptions};

use crate::{Result, placement};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(60);

pub type Report = (Instance, RunReport);

pub fn report_of(copy: &ActualLrp) -> Result<Report> {
    Ok((copy.holder().ok_or("a copy has no holder")?, RunReport::new("10.20.30.40").ports(copy.assigned_ports.clone())))
}

pub async fn send(client: &Client, (instance, report): &Report) -> Result<()> {
    Ok(client.report_actual_lrp_as_running(instance, report).await.map(drop)?)
}

pub struct Cells {
    tasks: Vec<JoinHandle<()>>,
    /// One for each claim that a cell has reported as running, and each failure.
    outcomes: mpsc::UnboundedReceiver<Result<()>>,
}

impl Cells {
    /// Returns once each has its snapshot.
    pub async fn start(client: &Client, count: u32) -> Result<Self> {
        use EventKind::{ActualChanged, ActualCreated, ActualRemoved};
        let ((sender, outcomes), mut tasks) = (mpsc::unbounded_channel(), Vec::new());
        for number in 0..count {
            let options = WatchOptions::new().snapshot(true).cell_id(placement::cell(number).cell_id);
            let mut events = client.watch(options.kinds([ActualCreated, ActualChanged, ActualRemoved])).await?;
            while events.next().await.ok_or("the events ended")??.kind() != EventKind::Synced {}
            let (client, sender) = (client.clone(), sender.clone());
            let first_beat = Instant::now() + HEARTBEAT_INTERVAL * number / count;
            tasks.push(tokio::spawn(async move {
                drop(sender.send(attend(&client, number, first_beat, events, &sender).await));
            }));
        }
        Ok(Self { tasks, outcomes })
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

    /// Fails if any cell has.
    pub fn check(&mut self) -> Result<()> {
        self.outcomes.try_recv().unwrap_or(Ok(()))
    }
}

impl Drop for Cells {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

async fn attend(
    client: &Client,
    number: u32,
    first_beat: Instant,
    mut events: Watch,
    outcomes: &mpsc::UnboundedSender<Result<()>>,
) -> Result<()> {
    let (cell, mut beats) = (placement::cell(number), interval_at(first_beat, HEARTBEAT_INTERVAL));
    loop {
        let event = tokio::select! {
            _ = beats.tick() => {
                client.heartbeat_cell(&cell).await?;
                continue;
            }
            event = events.next() => event.ok_or("the events ended")??,
        };
        if let Change::ActualChanged { after, .. } = &event.change
            && after.state == ActualState::Claimed
        {
            let sent = send(client, &report_of(after)?).await;
            outcomes.send(sent).map_err(|_| "the run has ended")?;
        }
    }
}
