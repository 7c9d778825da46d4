//! Copies the backend's own history as it is made, by a path that no fault is injected into.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use trimtab_engine::backend::{Backend, Fault, KeyChange, Range};

use crate::history::Dump;
use crate::insist;
use crate::replay::State;

#[derive(Default)]
struct Copied {
    changes: Vec<KeyChange>,
    state: State,
    through: u64,
    wanted: u64,
}

pub struct Ledger {
    pub backend: Arc<dyn Backend>,
    start: Dump,
    copied: Rc<RefCell<Copied>>,
    following: AbortOnDropHandle<()>,
}

pub async fn dump(backend: &dyn Backend) -> Dump {
    let page = insist("a dump", async || backend.range(Range { limit: 1_000_000, ..Range::default() }).await).await;
    Dump { revision: page.revision, values: page.items }
}

impl Ledger {
    pub async fn open(backend: Arc<dyn Backend>) -> Self {
        let start = dump(&*backend).await;
        let copied =
            Rc::new(RefCell::new(Copied { state: State::of(&start), through: start.revision, ..Copied::default() }));
        let following = AbortOnDropHandle::new(spawn_local(follow(backend.clone(), copied.clone())));
        Self { backend, start, copied, following }
    }

    /// How far the copy has got. History may be compacted up to here.
    pub fn through(&self) -> u64 {
        self.copied.borrow().through
    }

    pub fn state(&self) -> State {
        self.copied.borrow().state.clone()
    }

    /// The backend's revision, once the copy has reached it.
    pub async fn catch_up(&self) -> u64 {
        let revision = insist("a revision", async || self.backend.revision().await).await;
        self.copied.borrow_mut().wanted = revision;
        while self.through() < revision {
            assert!(!self.following.is_finished(), "the ledger has stopped");
            sleep(Duration::from_millis(10)).await;
        }
        revision
    }

    /// Whether a store has written since `revision`. Every batch rewrites a lane's mark, and a lease's end does not.
    pub fn is_written_since(&self, revision: u64) -> bool {
        let copied = self.copied.borrow();
        let mut since = copied.changes.iter().rev().take_while(|change| change.revision > revision);
        since.any(|change| change.key.starts_with(b"lane/"))
    }

    /// The oldest revision that can still be read, given one that can.
    pub async fn compacted(&self, mut readable: u64) -> u64 {
        let mut gone = 0;
        while gone + 1 < readable {
            let middle = gone.midpoint(readable);
            let read =
                async || match self.backend.range(Range { revision: Some(middle), ..Range::key("identity") }).await {
                    Err(Fault::Compacted(_)) => Ok(false),
                    read => read.map(|_| true),
                };
            *if insist("an old read", read).await { &mut readable } else { &mut gone } = middle;
        }
        readable
    }

    /// The store at the start, every change, and the store now.
    pub async fn close(&self) -> (Dump, Vec<KeyChange>, Dump) {
        let end = dump(&*self.backend).await;
        self.catch_up().await;
        self.following.abort();
        let mut changes = self.copied.take().changes;
        changes.retain(|change| change.revision <= end.revision);
        (self.start.clone(), changes, end)
    }
}

async fn follow(backend: Arc<dyn Backend>, copied: Rc<RefCell<Copied>>) {
    loop {
        let Err(fault) = copy(&*backend, &copied).await;
        assert!(!matches!(fault, Fault::Compacted(_)), "the ledger lost history");
        sleep(Duration::from_millis(50)).await;
    }
}

async fn copy(backend: &dyn Backend, copied: &RefCell<Copied>) -> Result<std::convert::Infallible, Fault> {
    let after = copied.borrow().through;
    let mut feed = backend.watch(after, false).await?;
    loop {
        let next = tokio::time::timeout(Duration::from_millis(200), feed.next()).await;
        let mut copied = copied.borrow_mut();
        let Ok(update) = next else {
            if copied.wanted > copied.through {
                feed.progress.notify_one();
            }
            continue;
        };
        let update = update?;
        update.changes.iter().for_each(|change| copied.state.set(&change.key, change.after.as_ref()));
        copied.changes.extend(update.changes);
        copied.through = update.through;
    }
}
