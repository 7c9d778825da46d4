//! One stretch of work, from setting up to the history that it leaves. The faults are its caller's.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use trimtab::ErrorCode;
use trimtab_engine::backend::{Backend, Range as Keys, Txn};
use trimtab_schemas::stored::Collection;

use crate::api::Apis;
use crate::checks::unsettled;
use crate::history::{History, Tick};
use crate::ledger::Ledger;
use crate::work::{self, Scale, Subscribers, Work};
use crate::{PATIENCE, insist};

/// Every stage gives its stores these two.
pub const LEADER_TTL: Duration = Duration::from_secs(2);
pub const PASS_INTERVAL: Duration = Duration::from_secs(2);

pub struct Run {
    pub work: Rc<Work>,
    callers: JoinSet<()>,
    cells: JoinSet<()>,
    follows_restore: bool,
    failed_over: Vec<Range<Tick>>,
}

impl Run {
    /// Each era after the first follows a restore.
    pub async fn start(apis: &Apis, backend: Arc<dyn Backend>, scale: Scale, era: u32, seed: u64) -> Self {
        let work = Work::new(apis.clone(), Ledger::open(backend).await, scale, era, seed);
        // So that every candidacy is in the history, which says whose it is.
        let state = work.ledger.state();
        for lease in state
            .scan(Collection::Leader)
            .chain(state.scan(Collection::Controller))
            .filter_map(|(_, stored)| stored.value.lease)
        {
            insist("ending a candidacy", async || work.ledger.backend.revoke(lease).await).await;
        }
        let cells = work.start_cells();
        work::set_up(&work).await;
        Self { callers: work.start_callers(), cells, work, follows_restore: era > 0, failed_over: Vec::new() }
    }

    /// Waits until a write has gone through each process.
    pub async fn until_all_write(&self) {
        let count = self.work.apis.borrow().len();
        for number in 0..count {
            let api = || self.work.apis.borrow()[number].clone();
            insist("a write through each process", async || work::write_once(&self.work, api()).await).await;
        }
    }

    /// Waits until some call that begins from now on ends with `code`, which shows that a fault has bitten.
    pub async fn until_refused(&self, code: ErrorCode) {
        let from = self.work.tick();
        let is_refused = || self.work.calls.borrow().iter().any(|call| call.began > from && call.code() == Some(code));
        insist("a refusal", async || is_refused().then_some(()).ok_or(code)).await;
    }

    /// Once every process has failed over, no call that begins in the next `time` may fail.
    pub async fn expect_service(&mut self, time: Duration) {
        self.until_all_write().await;
        self.work.is_patient.set(true);
        let from = self.work.tick();
        sleep(time).await;
        self.failed_over.push(from..self.work.tick());
        self.work.is_patient.set(false);
        self.work.drain().await;
    }

    /// Ends the run with no calm phase, as before a restore.
    pub async fn cut_short(self, subscribers: &Subscribers) -> History {
        self.end(subscribers, false).await
    }

    /// Lets the leader converge, and ends the run. The faults must have stopped.
    pub async fn finish(self, subscribers: &Subscribers) -> History {
        self.end(subscribers, true).await
    }

    async fn end(self, subscribers: &Subscribers, settles: bool) -> History {
        let Self { work, callers, cells, follows_restore, failed_over } = self;
        work.is_calm.set(true);
        callers.join_all().await;
        let mut first_callers_pass = None;
        let rest = if settles { Some(settle(&work, &mut first_callers_pass).await) } else { None };
        work.is_over.set(true);
        cells.join_all().await;

        let (delivered_through, started) = (work.ledger.catch_up().await, Instant::now());
        while !subscribers.have_passed(delivered_through) && started.elapsed() < PATIENCE {
            drop(work::write_once(&work, work.any_api()).await);
            sleep(Duration::from_millis(250)).await;
        }
        let streams = subscribers.take();
        let (start, changes, end) = work.ledger.close().await;
        let compacted = work.ledger.compacted(end.revision).await;
        let (calls, holds) = (work.calls.take(), work.holds.take());
        History {
            start,
            changes,
            end,
            calls,
            holds,
            streams,
            delivered_through,
            follows_restore,
            first_callers_pass,
            rest,
            failed_over,
            compacted,
            call_limit: PATIENCE * 3 / 4,
        }
    }
}

/// Waits for a settled store that neither the leader's pass nor a caller's writes to, and gives the revisions of the last try.
///
/// A caller's pass runs only on a store that has settled, so it is the leader who must get it there.
async fn settle(work: &Work, first_pass: &mut Option<u64>) -> Range<u64> {
    let started = Instant::now();
    loop {
        insist("tidying up", async || work::tidy_up(&work.any_api()).await).await;
        let from = work.ledger.catch_up().await;
        if unsettled(&work.ledger.state()).is_ok() {
            first_pass.get_or_insert(from);
            insist("a pass", async || work.any_api().converge().await).await;
            sleep(PASS_INTERVAL * 5 / 4).await;
            let to = work.ledger.catch_up().await;
            if !work.ledger.is_written_since(from) || started.elapsed() > PATIENCE {
                return from..to;
            }
        } else if started.elapsed() > PATIENCE {
            return from..from;
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// Makes one of the victim's values unreadable while `meanwhile` runs: as garbage, or as a newer release would write it.
pub async fn spoil(backend: &dyn Backend, as_garbage: bool, meanwhile: impl Future<Output = ()>) {
    let key = if as_garbage { "desired/victim" } else { "actual/victim/0000000000" };
    let spoiled = |sound: &[u8]| match as_garbage {
        true => b"\xff{not json".to_vec(),
        false => String::from_utf8_lossy(sound).replacen(r#""format":1"#, r#""format":2"#, 1).into_bytes(),
    };
    let read = async || insist("reading a value", async || backend.range(Keys::key(key)).await).await.items.pop();
    let swap = async |revision: u64, bytes: Vec<u8>| {
        let batch = Txn::swap(key, revision, Some(bytes)).into();
        insist("replacing a value", async || backend.commit(&batch).await).await;
    };
    let mut sound = Vec::new();
    let plant = async || {
        let (_, now) = read().await.ok_or("it is absent")?;
        if !sound.is_empty() && now.bytes == spoiled(&sound) {
            return Ok(now.revision);
        }
        sound = now.bytes;
        swap(now.revision, spoiled(&sound)).await;
        Err("it is sound")
    };
    let planted = insist("spoiling a value", plant).await;
    meanwhile.await;
    swap(planted, sound).await;
}
