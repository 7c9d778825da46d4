//! One runner for each instance that is claimed here or that runs here, and the store's word to each.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::task::JoinSet;
use trimtab::StreamExt;

use super::custody::Origin;
use super::mark::{Mark, Tag};
use super::view::{Orders, View};
use super::{Cell, PAUSE_FIRST, PAUSE_MAX, runner};

pub(super) struct Seats {
    cell: Arc<Cell>,
    /// A seat is kept until both its runner and its record are gone, so that nothing is started twice.
    orders: HashMap<Tag, watch::Sender<Orders>>,
    runners: JoinSet<Tag>,
}

impl Seats {
    /// Seats what an earlier run of the cell started. The folder may have been deleted, so the machine is asked too.
    pub(super) async fn recover(cell: Arc<Cell>) -> io::Result<Self> {
        let (listening, processes) = (Mark::listening(cell.folder.tag)?, cell.processes.read().await?);
        let marks = processes.iter().filter_map(|process| process.mark).filter(|mark| mark.cell == cell.folder.tag);
        let mut found: HashMap<_, _> =
            marks.map(|mark| mark.instance).chain(listening).map(|tag| (tag, None)).collect();
        for launch in cell.folder.left_behind()? {
            found.insert(Tag::of_instance(&launch.instance.instance_guid), Some(Box::new(launch)));
        }
        let mut seats = Self { cell, orders: HashMap::new(), runners: JoinSet::new() };
        found.into_iter().for_each(|(tag, launch)| seats.start(tag, Origin::Found(launch), Orders::default()));
        Ok(seats)
    }

    fn start(&mut self, instance: Tag, origin: Origin, orders: Orders) {
        let (sender, orders) = watch::channel(orders);
        self.orders.insert(instance, sender);
        // Taken here, so that the first heartbeat cannot come before it.
        let undelivered = matches!(origin, Origin::Found(_)).then(|| self.cell.presence.undelivered());
        let cell = self.cell.clone();
        self.runners.spawn(async move {
            runner::run(&cell, instance, origin, orders, undelivered).await;
            instance
        });
    }

    /// Tells an instance's runner what the store says now, or starts one.
    fn pass_on(&mut self, view: &View, instance: Tag) {
        let Some(orders) = view.orders(instance) else { return };
        // A store that was restored may list an instance whose end the one before it had heard of.
        let is_spent = |seat: &watch::Sender<Orders>| {
            seat.is_closed() && (orders.record.is_none() || seat.borrow().store != orders.store)
        };
        if self.orders.get(&instance).is_some_and(is_spent) {
            self.orders.remove(&instance);
        }
        match (self.orders.get(&instance), orders.record.clone()) {
            (Some(seat), _) => drop(seat.send_replace(orders)),
            (None, Some(record)) => self.start(instance, Origin::Listed(record), orders),
            (None, None) => {}
        }
    }

    pub(super) async fn follow(&mut self, announce: impl FnOnce()) -> Infallible {
        let (cell, mut announce) = (self.cell.clone(), Some(announce));
        let mut view = View::new(cell.id());
        loop {
            let mut events = match cell.client.watch(view.watch_options()).await {
                Ok(events) => events,
                Err(error) => {
                    tracing::debug!(%error, "cannot follow the store");
                    tokio::time::sleep(PAUSE_MAX).await;
                    continue;
                }
            };
            loop {
                let concerned = tokio::select! {
                    event = events.next() => match event {
                        Some(Ok(event)) => view.note(&event),
                        _ => break,
                    },
                    Some(Ok(ended)) = self.runners.join_next() => Some(vec![ended]),
                    () = cell.presence.until_held(), if announce.is_some() && view.is_synced() => {
                        announce.take().into_iter().for_each(|announce| announce());
                        continue;
                    }
                };
                let everyone = || self.orders.keys().chain(view.instances()).copied().collect();
                concerned.unwrap_or_else(everyone).into_iter().for_each(|instance| self.pass_on(&view, instance));
            }
            tokio::time::sleep(PAUSE_FIRST).await;
        }
    }

    /// Ends every instance.
    pub(super) async fn close(self) {
        self.orders.values().for_each(|orders| orders.send_modify(|orders| orders.is_closing = true));
        self.runners.join_all().await;
    }
}
