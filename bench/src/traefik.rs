//! Building and encoding the document for Traefik.

use futures_util::future::{BoxFuture, try_join_all};
use trimtab::{
    DesiredLrp, HeaderRule, Instance, PortMapping, Rollout, Route, Router, RunReport, Store, StringMatch, Traffic, json,
};

use crate::Result;
use crate::load::{Caller, Sample, closed_loop};

pub struct Routes {
    pub store: Store,
    count: usize,
}

impl Routes {
    /// Each route is split between two processes of its own, with two instances each, and has a header rule.
    pub async fn new(url: &str, count: usize) -> Result<Self> {
        let store = crate::ours::open(url, &format!("/routes-{count}")).await?;
        let (lrps, traffic) = (store.lrps(), store.traffic());
        let add = async |n: usize| -> Result<()> {
            let (name, old, new) = (format!("r{n}"), format!("old-{n}"), format!("new-{n}"));
            for guid in [&old, &new] {
                lrps.desire_lrp(&DesiredLrp::new(guid, "linux").action(json!({})).instances(2)).await?;
                for index in 0..2 {
                    let report = RunReport::new(format!("10.0.0.{index}")).ports([PortMapping::new(8080)]);
                    lrps.report_actual_lrp_as_running(&Instance::new(guid, index, "k", "ash"), &report).await?;
                }
            }
            traffic.put_route(&Route::new("shop", &name, format!("{name}.example"), &old)).await?;
            let rollout = Rollout::new("shop", &name, old, new).routes([&name]).managed_routes(["qa"]);
            traffic.set_weight(&rollout, 10, &[]).await?;
            Ok(traffic
                .set_header_route(&rollout, &HeaderRule::new("qa").header("X-Team", StringMatch::regex("qa|dev")))
                .await?)
        };
        try_join_all((0..count).map(add)).await?;
        Ok(Self { store, count })
    }

    pub async fn round(&self) -> Result<Sample> {
        closed_loop(vec![Poller { traffic: self.store.traffic(), routers: 2 * self.count }]).await
    }
}

struct Poller {
    traffic: Traffic,
    routers: usize,
}

impl Caller for Poller {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let document = self.traffic.traefik_configuration().await?;
            std::hint::black_box(document.to_string());
            let routers = document["http"]["routers"].as_object().map_or(0, |routers| routers.len());
            if routers == self.routers { Ok(()) } else { Err(format!("only {routers} routers were published").into()) }
        })
    }
}
