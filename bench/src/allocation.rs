//! Match allocation: a fleet of ready servers is drained in timed bursts, and released off the clock.

use std::time::Duration;

use futures_util::future::BoxFuture;
use trimtab::{
    AllocationRequest, CellRegistration, GameServer, GameServers, HealthCheck, PortPolicy, Query, Selector, ServerPort,
    ServerSpec, Store, WorkloadPhase, WorkloadReport,
};

use crate::Result;
use crate::load::{Caller, Sample, Tally, for_each};

const SERVERS_PER_CELL: usize = 25;

pub struct Fleet {
    pub store: Store,
    size: usize,
    allocated: usize,
}

impl Fleet {
    pub async fn new(url: &str, size: usize) -> Result<Self> {
        Self::under(url, &format!("/fleet-{size}"), size).await
    }

    pub async fn under(url: &str, prefix: &str, size: usize) -> Result<Self> {
        let store = crate::ours::open(url, prefix).await?;
        let cell = |server: usize| format!("cell-{:04}", server / SERVERS_PER_CELL);
        for first in (0..size).step_by(SERVERS_PER_CELL) {
            let registration =
                CellRegistration::new(cell(first), "linux").host("10.20.30.40").ttl(Duration::from_secs(3_600));
            store.cells().heartbeat(&registration).await?;
        }
        let servers = store.game_servers();
        let start = async |number: usize| {
            let game = ServerPort::new("game", PortPolicy::Dynamic).container_port(7777);
            let spec = ServerSpec::new().ports([game]).cell_id(cell(number)).health(HealthCheck::disabled());
            let server = GameServer::new("eu", format!("arena-{number:06}")).label("fleet", "arena").spec(spec);
            servers.put(&server).await?;
            Ok(servers.report_workload("eu", &server.name, &WorkloadReport::new(WorkloadPhase::Running)).await?)
        };
        for_each(0..size, start).await?;
        Ok(Self { store, size, allocated: 0 })
    }

    /// One round, in bursts of `burst` allocations.
    pub async fn round(&mut self, callers: usize, burst: usize) -> Result<Sample> {
        let request = AllocationRequest::new("eu").selector("fleet=arena".parse::<Selector>()?);
        let mut tally = Tally::default();
        while !tally.is_full() {
            if self.allocated + burst > self.size {
                self.release_all().await?;
            }
            let matchmaker = |_| Matchmaker { servers: self.store.game_servers(), request: request.clone() };
            tally.add((0..callers).map(matchmaker).collect(), burst).await?;
            self.allocated += burst;
        }
        Ok(tally.sample())
    }

    async fn release_all(&mut self) -> Result<()> {
        let servers = self.store.game_servers();
        let all = servers.list_allocations(&Query::all()).await?.items;
        if self.store.status().await?.game_servers_allocated != all.len() as u64 {
            return Err("two allocations took one server".into());
        }
        let release =
            async |held: trimtab::Allocation| Ok(servers.release_server("eu", &held.name, &held.request_key).await?);
        for_each(all, release).await?;
        self.allocated = 0;
        Ok(())
    }
}

/// Every call has a new request key.
struct Matchmaker {
    servers: GameServers,
    request: AllocationRequest,
}

impl Caller for Matchmaker {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(self.servers.allocate_server(&self.request).await.map(drop)?) })
    }
}
