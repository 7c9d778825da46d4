//! Subscribers who move from process to process by cursor. They outlive a restore.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use trimtab::{Cursor, ErrorCode, StreamExt, WatchOptions};

use crate::api::Apis;
use crate::history::Seen;

#[derive(Default)]
struct Subscriber {
    wants_snapshots: bool,
    /// It stops reading for seconds at a time.
    is_sleepy: bool,
    seen: RefCell<Vec<Seen>>,
    reached: Cell<u64>,
}

pub struct Subscribers {
    all: Vec<Rc<Subscriber>>,
    _tasks: JoinSet<()>,
}

impl Subscribers {
    pub fn start(apis: &Apis, seed: u64) -> Self {
        let (mut all, mut tasks, mut random) = (Vec::new(), JoinSet::new(), fastrand::Rng::with_seed(seed));
        for (wants_snapshots, is_sleepy) in [(false, false), (true, false), (false, true), (true, true)] {
            all.push(Rc::new(Subscriber { wants_snapshots, is_sleepy, ..Subscriber::default() }));
            tasks.spawn_local(follow(all[all.len() - 1].clone(), apis.clone(), random.fork()));
        }
        Self { all, _tasks: tasks }
    }

    pub fn have_passed(&self, revision: u64) -> bool {
        self.all.iter().all(|subscriber| subscriber.reached.get() > revision)
    }

    /// What each has seen since this was last called.
    pub fn take(&self) -> Vec<Vec<Seen>> {
        self.all.iter().for_each(|subscriber| subscriber.reached.set(0));
        self.all.iter().map(|subscriber| subscriber.seen.take()).collect()
    }
}

impl Subscriber {
    fn note(&self, seen: Seen, at: &Cursor) {
        self.seen.borrow_mut().push(seen);
        self.reached.set(at.position.revision);
    }
}

async fn follow(subscriber: Rc<Subscriber>, apis: Apis, mut random: fastrand::Rng) {
    let mut cursor: Option<Cursor> = None;
    loop {
        sleep(Duration::from_millis(20)).await;
        let api = random.choice(apis.borrow().iter()).unwrap().clone();
        let options =
            cursor.iter().cloned().fold(WatchOptions::new().snapshot(subscriber.wants_snapshots), WatchOptions::after);
        let Ok(mut watch) = api.watch(options).await else { continue };
        if cursor.is_none() && !subscriber.wants_snapshots {
            subscriber.note(Seen::Opened(watch.cursor().clone()), watch.cursor());
        }
        let leave = Instant::now() + Duration::from_millis(random.u64(100..5_000));
        if subscriber.is_sleepy && random.bool() {
            sleep(Duration::from_millis(random.u64(..4_000))).await;
        }
        // Half of the visits end within a revision or a snapshot. The rest must be able to finish a long one.
        let mut events_left = if random.bool() { random.usize(1..1_000) } else { usize::MAX };
        cursor = loop {
            match timeout_at(leave, watch.next()).await {
                Ok(Some(Ok(event))) => subscriber.note(Seen::Event(event.clone()), &event.cursor),
                Ok(Some(Err(error))) if error.code() == ErrorCode::Compacted => {
                    subscriber.note(Seen::Lost, &Cursor::nowhere());
                    break None;
                }
                _ => break Some(watch.cursor().clone()),
            }
            events_left -= 1;
            if events_left == 0 {
                break Some(watch.cursor().clone());
            }
        };
    }
}
