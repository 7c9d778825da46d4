//! One process's way to the simulated backend, which delays, loses and refuses what it carries.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use trimtab_engine::backend::{
    Backend, Batch, Committed, Description, Fault, Feed, Lease, LeaseId, Page, Range, Traits,
};

use super::memory::{Memory, OPS_MAX};

const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(500);

/// The backend, with what wakes its watches.
#[derive(Default)]
pub struct Server {
    memory: Mutex<Memory>,
    revision: watch::Sender<u64>,
    /// Rises at a restore, which no request or watch survives.
    pub restarts: watch::Sender<u32>,
}

impl Server {
    pub fn with<T>(&self, work: impl FnOnce(&mut Memory) -> T) -> T {
        let mut memory = self.memory.lock().unwrap();
        let result = work(&mut memory);
        self.revision.send_if_modified(|known| std::mem::replace(known, memory.revision) != memory.revision);
        result
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Weather {
    #[default]
    Fair,
    /// Nothing is sent.
    Down,
    /// Half the requests land, and lose their replies.
    Lossy,
    /// Half the requests time out, and land seconds later.
    Late,
    /// Watches stay open, and deliver nothing.
    Deaf,
}

pub struct Link {
    server: Arc<Server>,
    pub weather: watch::Sender<Weather>,
    /// The longest that a message takes each way.
    latency_ms: u64,
    random: Mutex<fastrand::Rng>,
}

impl Link {
    pub fn new(server: &Arc<Server>, latency_ms: u64, random: fastrand::Rng) -> Arc<Self> {
        Arc::new(Self {
            server: server.clone(),
            weather: watch::Sender::default(),
            latency_ms,
            random: Mutex::new(random),
        })
    }

    fn draw(&self, most: u64) -> u64 {
        self.random.lock().unwrap().u64(..=most)
    }

    async fn call<T: Send>(
        &self,
        request: impl FnOnce(&mut Memory) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        self.ready().await?;
        let weather = if self.draw(1) == 0 { *self.weather.borrow() } else { Weather::Fair };
        let (server, restarts) = (self.server.clone(), *self.server.restarts.borrow());
        let deliver = move || (*server.restarts.borrow() == restarts).then(|| server.with(request));
        let reply = if weather == Weather::Late {
            let delay = Duration::from_millis(self.draw(6_000));
            tokio::spawn(async move {
                sleep(delay).await;
                deliver();
            });
            None
        } else {
            travel(self.draw(self.latency_ms)).await;
            deliver().filter(|_| weather != Weather::Lossy)
        };
        travel(if reply.is_some() {
            self.draw(self.latency_ms)
        } else {
            self.draw(ATTEMPT_TIMEOUT.as_millis() as u64)
        })
        .await;
        reply.unwrap_or(Err(Fault::Interrupted("no answer".to_owned())))
    }
}

async fn travel(millis: u64) {
    if millis > 0 {
        sleep(Duration::from_millis(millis)).await;
    }
}

#[async_trait]
impl Backend for Link {
    fn traits(&self) -> Traits {
        Traits { exclusive: false, batch_ops_max: OPS_MAX, workers: 2 }
    }

    async fn ready(&self) -> Result<(), Fault> {
        if *self.weather.borrow() == Weather::Down {
            Err(Fault::Unreachable("the link is down".to_owned()))
        } else {
            Ok(())
        }
    }

    async fn commit(&self, batch: &Batch) -> Result<Committed, Fault> {
        let (batch, trips_the_quota) = (batch.clone(), self.latency_ms > 0 && self.draw(9) == 0);
        self.call(move |memory| {
            if !(memory.is_full && trips_the_quota && batch.outer.writes.iter().any(|write| write.value.is_some())) {
                return memory.commit(&batch);
            }
            // etcd may apply such a write, and still refuse it.
            memory.is_full = false;
            drop(memory.commit(&batch));
            memory.is_full = true;
            Err(Fault::NoSpace)
        })
        .await
    }

    async fn range(&self, range: Range) -> Result<Page, Fault> {
        self.call(move |memory| memory.range(&range)).await
    }

    async fn revision(&self) -> Result<u64, Fault> {
        self.call(|memory| Ok(memory.revision)).await
    }

    async fn watch(&self, mut after: u64, with_before: bool) -> Result<Feed, Fault> {
        let (server, progress, mut weather) = (self.server.clone(), Arc::new(Notify::new()), self.weather.subscribe());
        let (mut revision, mut restarts, asked) =
            (server.revision.subscribe(), server.restarts.subscribe(), progress.clone());
        self.call(|_| Ok(())).await?;
        let (mut random, latency_ms) = (self.random.lock().unwrap().fork(), self.latency_ms);
        let updates = async_stream::try_stream! {
            let mut wants_progress = false;
            loop {
                travel(random.u64(..=latency_ms * 2)).await;
                let now = weather.wait_for(|weather| *weather != Weather::Deaf).await.map_or(Weather::Down, |now| *now);
                if now == Weather::Down || restarts.has_changed().unwrap() {
                    Err(Fault::Interrupted("the watch broke".to_owned()))?;
                }
                revision.mark_unchanged();
                let update = server.with(|memory| memory.changes(after, with_before))?;
                if wants_progress || !update.changes.is_empty() {
                    after = update.through;
                    yield update;
                }
                wants_progress = tokio::select! {
                    _ = revision.changed() => false,
                    _ = weather.changed() => false,
                    _ = restarts.changed() => {
                        restarts.mark_changed();
                        false
                    }
                    () = asked.notified() => true,
                };
            }
        };
        Ok(Feed { updates: updates.boxed(), progress })
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Fault> {
        self.call(move |memory| memory.grant(ttl)).await
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<(), Fault> {
        self.call(move |memory| memory.keep_alive(lease)).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Fault> {
        self.call(move |memory| {
            memory.revoke(lease);
            Ok(())
        })
        .await
    }

    async fn compact(&self, revision: u64) -> Result<(), Fault> {
        self.call(move |memory| {
            memory.compact(revision);
            Ok(())
        })
        .await
    }

    async fn describe(&self) -> Result<Description, Fault> {
        Ok(Description::default())
    }

    async fn close(&self) {}
}
