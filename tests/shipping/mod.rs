//! Versions, updates and the stops that wait for routers.

mod commands;
mod fleets;
mod real;
mod routers;
mod updates;

use trimtab::{ActualLrp, DesiredLrp, PortMapping, UpdatePhase, json};

use crate::support::world::World;
use crate::support::{lobby, seconds};

/// `lobby`, whose build is named in its last action. The cells crash a `broken` one, and never finish starting one that `hangs`.
fn build(instances: u32, name: &str) -> DesiredLrp {
    lobby(instances).ports([PortMapping::new(8080)]).action(json!({"build": name}))
}

impl World {
    async fn ship(&self, lrp: DesiredLrp) -> DesiredLrp {
        self.lrps.desire_lrp(&lrp).await.unwrap().record
    }

    async fn desired(&self) -> DesiredLrp {
        self.lrps.get_desired_lrp("lobby").await.unwrap()
    }

    async fn phase(&self) -> Option<UpdatePhase> {
        self.desired().await.update_status.map(|status| status.phase)
    }

    /// The version of each instance that runs and is not stopping, in order of index.
    async fn serving(&self) -> Vec<u32> {
        let records = self.copies("lobby").await;
        records.iter().filter(|record| record.is_serving()).map(ActualLrp::version_number).collect()
    }

    /// Lets this many seconds go by one at a time, and has `check` look at the records after each round of work.
    async fn spend(&self, time: u64, check: impl Fn(&[ActualLrp])) {
        for _ in 0..time {
            while self.step().await {
                check(&self.copies("lobby").await);
            }
            self.clock.advance(seconds(1));
        }
        self.settle().await;
    }
}

fn count(records: &[ActualLrp], counts: impl Fn(&ActualLrp) -> bool) -> usize {
    records.iter().filter(|record| counts(record)).count()
}

/// Requires at least `serving` instances to serve, and at most `held` to have room.
fn within(serving: usize, held: usize) -> impl Fn(&[ActualLrp]) {
    move |records| {
        let (ours, all) = (count(records, ActualLrp::is_serving), count(records, |record| record.cell_id.is_some()));
        assert!(ours >= serving && all <= held, "{ours} serve and {all} are held: {records:#?}");
    }
}
