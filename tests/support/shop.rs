//! A store with the route and the processes of `shop/cart`, whose instances the test runs.

use trimtab::Step::SetWeight;
use trimtab::{
    Instance, Pause, PortMapping, Result, Rollout, RolloutStatus, Route, Step, Store, StoreBuilder, Traffic, Verdict,
};

use crate::support::traffic::{cart, front, shown};
use crate::support::world::{On, Site, World};
use crate::support::{address, process, seconds};

pub fn pause() -> Step {
    Step::Pause(Pause::default())
}

pub fn ten_then_fifty() -> Rollout {
    cart().steps([SetWeight(10), pause(), SetWeight(50), pause()])
}

pub struct Shop {
    pub world: World,
    pub traffic: Traffic,
}

impl Shop {
    /// `cart-old` runs 7 instances, and `cart-new` none.
    pub async fn open(on: On, builder: StoreBuilder) -> Self {
        let world = World::at(Site::new(on), builder).await;
        let shop = Self { traffic: world.store.traffic(), world };
        shop.traffic.put_route(&front()).await.unwrap();
        for (guid, count) in [("cart-old", 7), ("cart-new", 0), ("cart-v3", 0)] {
            shop.world.lrps.desire_lrp(&process(guid, count)).await.unwrap();
        }
        shop.run("cart-old", 0..7).await;
        shop
    }

    pub async fn with(on: On, rollout: Rollout) -> Self {
        let shop = Self::open(on, Store::builder()).await;
        shop.traffic.put_rollout(&rollout).await.unwrap();
        shop
    }

    pub async fn run(&self, guid: &str, indices: std::ops::Range<u32>) {
        for index in indices {
            let instance = Instance::new(guid, index, format!("k{index}-{}", fastrand::u32(..)), "ash");
            let report = address().ports([PortMapping::new(8000 + index as u16)]);
            self.world.lrps.report_actual_lrp_as_running(&instance, &report).await.unwrap();
        }
        self.world.pass().await;
    }

    pub async fn lose(&self, guid: &str, indices: std::ops::Range<u32>) {
        for index in indices {
            let copy =
                self.world.lrps.get_actual_lrps_by_process_guid(guid, Some(index)).await.unwrap().items.remove(0);
            self.world.lrps.remove_actual_lrp_for_index(guid, index, &copy.instance_guid.unwrap()).await.unwrap();
        }
        self.world.pass().await;
    }

    pub async fn wait(&self, time: u64) {
        self.world.clock.advance(seconds(time));
        self.world.pass().await;
    }

    pub async fn route(&self) -> Route {
        self.traffic.get_route("shop", "front").await.unwrap()
    }

    pub async fn split(&self) -> String {
        shown(&self.route().await)
    }

    pub async fn status(&self) -> RolloutStatus {
        self.traffic.get_rollout("shop", "cart").await.unwrap().status
    }

    pub async fn waiting(&self) -> String {
        self.status().await.waiting.unwrap_or_default()
    }

    pub async fn count(&self, guid: &str) -> u32 {
        self.world.lrps.get_desired_lrp(guid).await.unwrap().instances
    }

    pub async fn promote(&self) {
        self.traffic.promote_rollout("shop", "cart", false).await.unwrap();
    }

    pub async fn abort(&self) {
        self.traffic.abort_rollout("shop", "cart").await.unwrap();
    }

    pub async fn judge(&self, verdict: Verdict) -> Result<RolloutStatus> {
        self.traffic.judge_rollout("shop", "cart", &verdict).await.map(|applied| applied.record.status)
    }

    pub async fn is_at_rest(&self) {
        self.world.pass().await;
        assert_eq!(self.world.site.writes_nothing(self.world.pass()).await.rules.rollouts, 0);
    }
}
