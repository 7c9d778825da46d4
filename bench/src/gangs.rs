//! Binding gangs, and taking snapshots of the units.

use futures_util::future::BoxFuture;
use trimtab::{Binding, Group, Place, SchedulingStatus, Store, Units};

use crate::Result;
use crate::load::{Caller, Sample, Tally, closed_loop};

pub struct Gangs {
    pub store: Store,
    bound: usize,
}

impl Gangs {
    pub async fn new(url: &str, prefix: &str) -> Result<Self> {
        Ok(Self { store: crate::ours::open(url, prefix).await?, bound: 0 })
    }

    /// Makes a new group, and a caller who binds all its members, none of which exists yet.
    async fn next(&mut self, size: u32) -> Result<Binder> {
        self.bound += 1;
        let group = Group::new("g1", "lab", format!("render-{:06}", self.bound), size);
        self.store.units().add_group(&group).await?;
        let places =
            (0..size).map(|n| Place::new(format!("{}-worker-{n:05}", group.name), format!("cell-{:04}", n % 100)));
        Ok(Binder { units: self.store.units(), binding: Binding::new(&group, places) })
    }

    pub async fn fill(&mut self, gangs: usize, size: u32) -> Result<()> {
        for _ in 0..gangs {
            self.next(size).await?.call().await?;
        }
        Ok(())
    }

    /// One gang after another. Only the binds are timed, each until its staging is gone.
    pub async fn binds(&mut self, size: u32) -> Result<Sample> {
        let mut tally = Tally::default();
        while !tally.is_full() {
            tally.add(vec![self.next(size).await?], 1).await?;
        }
        Ok(tally.sample())
    }

    pub async fn snapshots(&self) -> Result<Sample> {
        closed_loop(vec![Viewer(self.store.units())]).await
    }
}

struct Binder {
    units: Units,
    binding: Binding,
}

impl Caller for Binder {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let unit = self.units.bind_gang(&self.binding).await?;
            let whole = unit.status == SchedulingStatus::Scheduled && unit.bound as usize == self.binding.members.len();
            if whole { Ok(()) } else { Err("a gang was not bound whole".into()) }
        })
    }
}

struct Viewer(Units);

impl Caller for Viewer {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { self.0.snapshot().await?.units().next().map(drop).ok_or("a snapshot was empty".into()) })
    }
}
