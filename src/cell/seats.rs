//! One runner for each instance that is claimed here or that runs here, and the store's word to each.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::custody::Origin;
use super::launch::Launch;
use super::logs::feed;
use super::mark::{Names, Tag};
use super::view::{Orders, View};
use super::{Cell, PAUSE_FIRST, PAUSE_MAX, audit, orphans, runner};
use crate::{Census, Change, Connection, StreamExt};

pub(super) struct Seats {
    cell: Arc<Cell>,
    /// A seat is kept until both its runner and its record are gone, so that nothing is started twice.
    orders: HashMap<Tag, watch::Sender<Orders>>,
    runners: JoinSet<Tag>,
    /// The start of the presence in which orphans were last taken over.
    tenure: Option<Instant>,
}

impl Seats {
    /// Seats what an earlier run of the cell started. The folder may have been deleted, so the machine is asked too.
    pub(super) async fn recover(cell: Arc<Cell>) -> io::Result<Self> {
        let (shims, processes) = (Names::read()?.shims, cell.processes.read().await?);
        let marks = processes.iter().filter_map(|process| process.mark).chain(shims);
        let mut found: HashMap<_, _> =
            marks.filter(|mark| mark.cell == cell.folder.tag).map(|mark| (mark.instance, None)).collect();
        found.extend(cell.engine.instances(cell.folder.tag).await.into_iter().map(|instance| (instance, None)));
        for launch in cell.folder.left_behind()? {
            found.insert(Tag::of_instance(&launch.instance.instance_guid), Some(Box::new(launch)));
        }
        cell.folder.forget_files_except(|instance| found.contains_key(&instance));
        let mut seats = Self { cell, orders: HashMap::new(), runners: JoinSet::new(), tenure: None };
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

    /// Seats the orphans that are this store's, whether it still lists them or has replaced them.
    fn take_over(&mut self, view: &View, tenure: Option<Instant>, orphans: Vec<Launch>) {
        for launch in orphans {
            let instance = Tag::of_instance(&launch.instance.instance_guid);
            let orders = view.orders(instance).filter(|orders| orders.record.is_some() || orders.store == launch.store);
            if let Some(orders) = orders.filter(|_| !self.orders.contains_key(&instance)) {
                tracing::info!(instance = launch.instance.instance_guid, folder = ?launch.folder, "adopted from another folder");
                self.start(instance, Origin::Found(Some(Box::new(launch))), orders);
            }
        }
        self.tenure = tenure;
    }

    /// Seats the instances that have a container and nothing else here, so that those are removed, and returns them.
    fn seat_leftovers(&mut self, mut found: Vec<Tag>) -> Vec<Tag> {
        found.retain(|instance| {
            let is_new = !self.orders.contains_key(instance);
            if is_new {
                self.start(*instance, Origin::Found(None), Orders::default());
            }
            is_new
        });
        found
    }

    /// Until then, what the store lists under the cell's id may be another agent's, or an orphan.
    fn has_taken_over(&self) -> bool {
        self.tenure.is_some() && self.tenure == self.cell.presence.held_since()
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
            (None, Some(record)) if self.has_taken_over() => self.start(instance, Origin::Listed(record), orders),
            (None, _) => {}
        }
    }

    /// The running instances that have a runner.
    fn census(&self, view: &View) -> Option<Census> {
        let orders = self.orders.values().filter(|seat| !seat.is_closed()).map(|seat| seat.borrow().clone());
        let running = orders.filter(|orders| orders.is_running() && orders.task.is_none());
        (view.is_synced() && self.has_taken_over()).then(|| running.filter_map(|it| it.record?.holder()).collect())
    }

    /// Whether an instance may be running only because its record is unreadable. If that is mended to name another
    /// cell, no event tells this one.
    fn has_unreadable(&self) -> bool {
        let is_unsure = |orders: &Orders| orders.record.is_none() && !orders.unreadable.is_empty();
        self.orders.values().any(|seat| !seat.is_closed() && is_unsure(&seat.borrow()))
    }

    pub(super) async fn follow(&mut self, announce: impl FnOnce()) -> Infallible {
        let (cell, mut announce) = (self.cell.clone(), Some(announce));
        let (mut view, mut search) = (View::new(cell.id()), Fuse::terminated());
        let (mut feeds, mut containers) = (JoinSet::new(), Fuse::terminated());
        loop {
            let mut events = match cell.client.watch(view.watch_options()).await {
                Ok(events) => events,
                Err(error) => {
                    tracing::debug!(%error, "cannot follow the store");
                    tokio::time::sleep(PAUSE_MAX).await;
                    continue;
                }
            };
            let (asker, mut questions) = mpsc::channel(1);
            let mut audit = std::pin::pin!(audit::until_in_doubt(&cell, asker));
            loop {
                if containers.is_terminated() {
                    containers = cell.engine.instances_later(cell.folder.tag).boxed().fuse();
                }
                let concerned = tokio::select! {
                    event = events.next() => match event {
                        Some(Ok(event)) => {
                            if let Change::LogRequested { request, .. } = &event.change {
                                feeds.spawn(feed::send(cell.clone(), request.clone()));
                            }
                            view.note(&event)
                        }
                        _ => break,
                    },
                    Some(question) = questions.recv() => {
                        if self.has_unreadable() {
                            break;
                        }
                        self.census(&view).map(|census| question.send(census));
                        continue;
                    }
                    () = &mut audit => {
                        tracing::warn!("the store lists other instances than run here, so it is being read again");
                        break;
                    }
                    Some(_) = feeds.join_next() => continue,
                    found = &mut containers => Some(self.seat_leftovers(found)),
                    Some(Ok(ended)) = self.runners.join_next() => Some(vec![ended]),
                    tenure = cell.presence.until_held_anew(self.tenure), if search.is_terminated() => {
                        let orphans = orphans::find(&cell, self.orders.keys().copied().collect());
                        search = orphans.map(move |orphans| (tenure, orphans)).boxed().fuse();
                        continue;
                    }
                    (tenure, orphans) = &mut search, if view.is_synced() => {
                        self.take_over(&view, tenure, orphans);
                        announce.take().into_iter().for_each(|announce| announce());
                        None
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
