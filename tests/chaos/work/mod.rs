//! Mixed work on every family, through every process. It records what it is told, and judges nothing.

mod holders;
mod orders;
mod platform;
mod registers;
mod subscribers;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

pub use holders::gang_size;
pub use orders::{Clerk, Order};
pub use platform::{set_up, tidy_up};
pub use registers::write_once;
pub use subscribers::Subscribers;
use tokio::task::{JoinSet, yield_now};
use tokio::time::{Instant, sleep, timeout};
use trimtab::{Change, Error, Result};

use crate::PATIENCE;
use crate::api::{Api, Apis};
use crate::history::{Call, Hold, Op, Tick, Token};
use crate::ledger::Ledger;

/// What differs between simulated and real runs.
#[derive(Clone, Copy)]
pub struct Scale {
    /// The longest that a caller waits between calls.
    pub pace: Duration,
    /// Too many members for one transaction.
    pub large_gang: usize,
    /// From the third crash a copy waits to be restarted, which is long in real time.
    pub crashes_max: u32,
}

impl Scale {
    pub const REAL: Self = Self {
        pace: Duration::from_millis(if cfg!(debug_assertions) { 200 } else { 60 }),
        large_gang: 70,
        crashes_max: 2,
    };
}

/// What all callers share.
pub struct Work {
    pub apis: Apis,
    pub ledger: Ledger,
    scale: Scale,
    /// Parts this run's names from those of the runs before it on the same store.
    era: u32,
    random: RefCell<fastrand::Rng>,
    clock: Cell<Tick>,
    /// When each call began, and through which process.
    under_way: RefCell<BTreeMap<Tick, usize>>,
    pub calls: RefCell<Vec<Call>>,
    pub holds: RefCell<Vec<Hold>>,
    /// No caller gives up on a call.
    pub is_patient: Cell<bool>,
    /// Callers end, and cells behave.
    pub is_calm: Cell<bool>,
    /// Cells end too.
    pub is_over: Cell<bool>,
}

impl Work {
    pub fn new(apis: Apis, ledger: Ledger, scale: Scale, era: u32, seed: u64) -> Rc<Self> {
        Rc::new(Self {
            apis,
            ledger,
            scale,
            era,
            random: RefCell::new(fastrand::Rng::with_seed(seed)),
            clock: Cell::new(0),
            under_way: RefCell::default(),
            calls: RefCell::default(),
            holds: RefCell::default(),
            is_patient: Cell::new(false),
            is_calm: Cell::new(false),
            is_over: Cell::new(false),
        })
    }

    /// Those who change what is wanted. They end when the run is calm.
    pub fn start_callers(self: &Rc<Self>) -> JoinSet<()> {
        let mut callers = JoinSet::new();
        for _ in 0..4 {
            callers.spawn_local(registers::use_registers(self.clone()));
        }
        for _ in 0..2 {
            callers.spawn_local(self.clone().repeat(holders::play_a_match));
            callers.spawn_local(self.clone().repeat(holders::borrow_ports));
            callers.spawn_local(self.clone().repeat(platform::meddle));
            callers.spawn_local(self.clone().repeat(orders::trade));
        }
        callers.spawn_local(self.clone().repeat(holders::bind_a_gang));
        callers.spawn_local(self.clone().repeat(registers::list_in_pages));
        callers
    }

    pub fn start_cells(self: &Rc<Self>) -> JoinSet<()> {
        let mut cells = JoinSet::new();
        for cell in platform::CELLS {
            cells.spawn_local(platform::beat(self.clone(), cell));
            cells.spawn_local(platform::obey(self.clone(), cell));
        }
        cells.spawn_local(platform::poll(self.clone()));
        cells
    }

    async fn repeat(self: Rc<Self>, job: impl AsyncFn(&Self)) {
        while !self.is_calm.get() {
            job(&self).await;
            self.dawdle(2).await;
        }
    }

    pub fn tick(&self) -> Tick {
        self.clock.replace(self.clock.get() + 1)
    }

    fn token(&self) -> Token {
        format!("t{}n{}", self.era, self.tick())
    }

    fn below(&self, bound: usize) -> usize {
        self.random.borrow_mut().usize(..bound)
    }

    fn one_in(&self, count: usize) -> bool {
        self.below(count) == 0
    }

    /// Waits up to so many paces, and often not at all, so that calls race.
    async fn dawdle(&self, paces: u32) {
        match self.one_in(4) {
            true => yield_now().await,
            false => sleep((self.scale.pace * paces).mul_f64(self.below(1000) as f64 / 1000.0)).await,
        }
    }

    pub fn any_api(&self) -> Api {
        let apis = self.apis.borrow();
        apis[self.below(apis.len())].clone()
    }

    /// Any process. One that is holding up many calls is mostly passed over, so that work goes on during a fault.
    fn choose(&self) -> usize {
        let (under_way, count) = (self.under_way.borrow(), self.apis.borrow().len());
        let is_free = |number: &usize| under_way.values().filter(|through| *through == number).count() < 5;
        (0..5).map(|_| self.below(count)).find(is_free).unwrap_or_else(|| self.below(count))
    }

    /// Makes a call, and records it as `op` describes its reply. Now and then its caller gives up early, and drops it.
    async fn call<T>(&self, call: impl AsyncFnOnce(Api) -> Result<T>, op: impl FnOnce(Option<&T>) -> Op) -> Result<T> {
        let (began, started, through) = (self.tick(), Instant::now(), self.choose());
        self.under_way.borrow_mut().insert(began, through);
        let is_hasty = !self.is_patient.get() && !self.is_calm.get() && self.one_in(10);
        let patience = if is_hasty { Duration::from_millis(1 << self.below(10)) } else { PATIENCE };
        let api = self.apis.borrow()[through].clone();
        let gave_up = |_| Err(Error::unavailable("the caller gave up").with_unknown_outcome(true));
        let result = timeout(patience, call(api)).await.unwrap_or_else(gave_up);
        self.under_way.borrow_mut().remove(&began);
        let (op, error) = (op(result.as_ref().ok()), result.as_ref().err().cloned());
        self.calls.borrow_mut().push(Call { began, ended: self.tick(), took: started.elapsed(), op, error });
        result
    }

    /// A call whose effect is judged only by the state that it leaves.
    async fn attempt<T>(&self, name: &'static str, call: impl AsyncFnOnce(Api) -> Result<T>) -> Option<T> {
        self.call(call, |_| Op::Other(name)).await.ok()
    }

    /// Waits for every call that has begun by now.
    pub async fn drain(&self) {
        let now = self.tick();
        while self.under_way.borrow().keys().any(|began| *began < now) {
            sleep(Duration::from_millis(20)).await;
        }
    }
}

/// The token that a record had before an event, and the one that it has after.
pub fn token_change(change: &Change) -> (Option<Token>, Option<Token>) {
    use Change::*;
    use registers::Register;
    match change {
        DesiredCreated { after, .. } => (None, after.token()),
        DesiredChanged { before, after, .. } => (before.token(), after.token()),
        DesiredRemoved { before, .. } => (before.token(), None),
        RouteCreated { after, .. } => (None, after.token()),
        RouteChanged { before, after, .. } => (before.token(), after.token()),
        RouteRemoved { before, .. } => (before.token(), None),
        ObjectCreated { after, .. } => (None, after.token()),
        ObjectChanged { before, after, .. } => (before.token(), after.token()),
        ObjectRemoved { before, .. } => (before.token(), None),
        AllocationCreated { after, .. } => (None, Some(after.request_key.clone())),
        PortHoldingCreated { after, .. } => (None, Some(after.ref_id.clone())),
        MemberCreated { after, .. } => (None, after.cell.clone()),
        MemberChanged { before, after, .. } => (before.cell.clone(), after.cell.clone()),
        _ => (None, None),
    }
}
