//! A real backend behind a layer that loses, delays and refuses calls on request.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use tokio::sync::{oneshot, watch};
use trimtab_engine::backend::{
    Backend, Batch, Committed, Description, Fault, Feed, Lease, LeaseId, Page, Range, Traits,
};

/// What happens to one commit.
enum Mishap {
    LoseReply,
    /// The caller times out, and the test gets the request to deliver when it likes.
    Delay(oneshot::Sender<Batch>),
    /// It waits, on its way to the backend, until the test lets it go.
    Hold(oneshot::Sender<()>, oneshot::Receiver<()>),
    Fail(Fault),
    Panic,
}

#[derive(Clone, Copy, Default)]
struct Link {
    down: bool,
    /// The cache's watch stays open but delivers nothing. Those that catch up still do.
    deaf: bool,
    /// Rises to break every open watch.
    breaks: u32,
}

pub struct Faulty {
    inner: Mutex<Arc<dyn Backend>>,
    mishaps: Mutex<VecDeque<Mishap>>,
    link: watch::Sender<Link>,
    /// Commits that write a key with this prefix are rejected.
    forbidden: Mutex<Option<&'static str>>,
    /// The next check of the connection panics.
    ready_panics: AtomicBool,
    /// How many keys each commit wrote, or would have.
    pub commits: Mutex<Vec<usize>>,
    pub revision_reads: Mutex<usize>,
    pub range_reads: Mutex<usize>,
    /// How long each commit takes to reach the backend.
    pub distance: Mutex<std::time::Duration>,
}

/// A commit that is being held. Dropping this lets it go.
pub struct Held {
    arrived: oneshot::Receiver<()>,
    _release: oneshot::Sender<()>,
}

impl Held {
    pub async fn arrived(&mut self) {
        tokio::time::timeout(super::PATIENCE, &mut self.arrived).await.expect("no commit came").unwrap();
    }
}

impl Faulty {
    pub fn new(inner: Arc<dyn Backend>) -> Arc<Self> {
        let (mishaps, link) = (Mutex::default(), watch::Sender::default());
        Arc::new(Self {
            inner: Mutex::new(inner),
            mishaps,
            link,
            forbidden: Mutex::default(),
            ready_panics: AtomicBool::new(false),
            commits: Mutex::default(),
            range_reads: Mutex::default(),
            revision_reads: Mutex::default(),
            distance: Mutex::default(),
        })
    }

    fn plan(&self, mishap: Mishap) {
        self.mishaps.lock().unwrap().push_back(mishap);
    }

    pub fn lose_next_reply(&self) {
        self.plan(Mishap::LoseReply);
    }

    pub fn delay_next_commit(&self) -> oneshot::Receiver<Batch> {
        let (sender, receiver) = oneshot::channel();
        self.plan(Mishap::Delay(sender));
        receiver
    }

    pub fn hold_next_commit(&self) -> Held {
        let ((arrive, arrived), (_release, released)) = (oneshot::channel(), oneshot::channel());
        self.plan(Mishap::Hold(arrive, released));
        Held { arrived, _release }
    }

    pub fn fail_next_commit(&self, fault: Fault) {
        self.plan(Mishap::Fail(fault));
    }

    pub fn panic_in_next_commit(&self) {
        self.plan(Mishap::Panic);
    }

    pub fn panic_before_next_commit(&self) {
        self.ready_panics.store(true, Ordering::SeqCst);
    }

    /// As etcd does for a user who has no right to those keys.
    pub fn forbid(&self, prefix: Option<&'static str>) {
        *self.forbidden.lock().unwrap() = prefix;
    }

    pub fn set_down(&self, down: bool) {
        self.link.send_modify(|link| *link = Link { down, breaks: link.breaks + 1, ..*link });
    }

    pub fn set_deaf(&self, deaf: bool) {
        self.link.send_modify(|link| link.deaf = deaf);
    }

    /// Ends deafness once a call that began beside this has had time to be decided. Were it later, it would only prove less.
    pub async fn hear_soon(&self) {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        self.set_deaf(false);
    }

    /// Puts another backend at the same address, as a restore from a backup does.
    pub fn replace(&self, inner: Arc<dyn Backend>) {
        *self.inner.lock().unwrap() = inner;
        self.set_down(false);
    }

    fn up(&self) -> Result<Arc<dyn Backend>, Fault> {
        if self.link.borrow().down {
            Err(Fault::Unreachable("the link is down".into()))
        } else {
            Ok(self.inner.lock().unwrap().clone())
        }
    }
}

#[async_trait]
impl Backend for Faulty {
    /// Tests open several stores on one local backend, so it must not claim to be theirs alone.
    fn traits(&self) -> Traits {
        Traits { exclusive: false, ..self.inner.lock().unwrap().traits() }
    }

    async fn ready(&self) -> Result<(), Fault> {
        assert!(!self.ready_panics.swap(false, Ordering::SeqCst), "a panic that the test asked for");
        self.up()?.ready().await
    }

    async fn commit(&self, batch: &Batch) -> Result<Committed, Fault> {
        let inner = self.up()?;
        self.commits.lock().unwrap().push(batch.inner.iter().chain([&batch.outer]).map(|txn| txn.writes.len()).sum());
        let mut writes = batch.inner.iter().flat_map(|txn| &txn.writes);
        if self
            .forbidden
            .lock()
            .unwrap()
            .is_some_and(|prefix| writes.any(|write| write.key.starts_with(prefix.as_bytes())))
        {
            return Err(Fault::Rejected("permission denied".into()));
        }
        if let distance = { *self.distance.lock().unwrap() }
            && !distance.is_zero()
        {
            tokio::time::sleep(distance).await;
        }
        let mishap = self.mishaps.lock().unwrap().pop_front();
        match mishap {
            None => return inner.commit(batch).await,
            Some(Mishap::Hold(arrive, released)) => {
                let _ = arrive.send(());
                let _ = released.await;
                return inner.commit(batch).await;
            }
            Some(Mishap::Fail(fault)) => return Err(fault),
            Some(Mishap::Panic) => panic!("a panic that the test asked for"),
            Some(Mishap::LoseReply) => drop(inner.commit(batch).await),
            Some(Mishap::Delay(test)) => drop(test.send(batch.clone())),
        }
        Err(Fault::Interrupted("no reply".into()))
    }

    async fn range(&self, range: Range) -> Result<Page, Fault> {
        *self.range_reads.lock().unwrap() += 1;
        self.up()?.range(range).await
    }

    async fn revision(&self) -> Result<u64, Fault> {
        *self.revision_reads.lock().unwrap() += 1;
        self.up()?.revision().await
    }

    async fn watch(&self, after: u64, with_before: bool) -> Result<Feed, Fault> {
        let mut link = self.link.subscribe();
        let breaks = link.borrow().breaks;
        let mut feed = self.up()?.watch(after, with_before).await?;
        let progress = feed.progress.clone();
        let updates = async_stream::stream! {
            loop {
                let update = tokio::select! {
                    update = feed.next() => Some(update),
                    _ = link.wait_for(|link| link.breaks != breaks) => None,
                };
                let broken = link.wait_for(|link| !link.deaf || with_before || link.breaks != breaks).await.unwrap().breaks != breaks;
                yield update.filter(|_| !broken).unwrap_or(Err(Fault::Interrupted("the link broke".into())));
            }
        };
        Ok(Feed { updates: updates.boxed(), progress })
    }

    async fn grant(&self, ttl: Duration) -> Result<Lease, Fault> {
        self.up()?.grant(ttl).await
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<(), Fault> {
        self.up()?.keep_alive(lease).await
    }

    async fn revoke(&self, lease: LeaseId) -> Result<(), Fault> {
        self.up()?.revoke(lease).await
    }

    async fn compact(&self, revision: u64) -> Result<(), Fault> {
        self.up()?.compact(revision).await
    }

    async fn describe(&self) -> Result<Description, Fault> {
        self.up()?.describe().await
    }

    /// Other stores, and the test, may still be using it.
    async fn close(&self) {}
}
