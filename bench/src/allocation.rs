//! Match allocation: a fleet of ready servers is drained in timed bursts, and released off the clock.

use std::time::Duration;

use futures_util::future::BoxFuture;
use trimtab::AllocationOrder::{Distributed, Packed};
use trimtab::{
    AllocationRequest, Availability, CellRegistration, Counter, GameServer, GameServers, HealthCheck, PortPolicy,
    Priority, Query, Selector, ServerPort, ServerSelector, ServerSpec, Store, TallyBounds, TallyKind, WorkloadPhase,
    WorkloadReport,
};

use crate::Result;
use crate::etcd::Etcd;
use crate::load::{Caller, Sample, Tally, for_each, rounds};
use crate::report::Target::AtLeast;
use crate::report::{Report, Unit};

const SERVERS_PER_CELL: usize = 25;
/// How many players a shared server takes.
const PLACES: usize = 100;
const CALLERS: usize = 50;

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
        Self::with_players(url, prefix, size, |_| None).await
    }

    /// `players` gives each server's counter of that name.
    async fn with_players(url: &str, prefix: &str, size: usize, players: fn(usize) -> Option<Counter>) -> Result<Self> {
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
            let spec = players(number).into_iter().fold(spec, |spec, players| spec.counter("players", players));
            let server = GameServer::new("eu", format!("arena-{number:06}")).label("fleet", "arena").spec(spec);
            servers.put(&server).await?;
            Ok(servers.report_workload("eu", &server.name, &WorkloadReport::new(WorkloadPhase::Running)).await?)
        };
        for_each(0..size, start).await?;
        Ok(Self { store, size, allocated: 0 })
    }

    /// One round, in bursts of `burst` allocations.
    pub async fn round(&mut self, callers: usize, burst: usize) -> Result<Sample> {
        self.round_of(&AllocationRequest::new("eu").selector(arena()?), 1, callers, burst).await
    }

    /// The same for any request, which must open a server for every `places` allocations.
    async fn round_of(
        &mut self,
        request: &AllocationRequest,
        places: usize,
        callers: usize,
        burst: usize,
    ) -> Result<Sample> {
        let mut tally = Tally::default();
        while !tally.is_full() {
            if self.allocated + burst > self.size {
                self.release_all(places).await?;
            }
            let matchmaker = |_| Matchmaker { servers: self.store.game_servers(), request: request.clone() };
            tally.add((0..callers).map(matchmaker).collect(), burst).await?;
            self.allocated += burst;
        }
        Ok(tally.sample())
    }

    async fn release_all(&mut self, places: usize) -> Result<()> {
        let servers = self.store.game_servers();
        let all = servers.list_allocations(&Query::all()).await?.items;
        if self.store.status().await?.game_servers_allocated != all.len().div_ceil(places) as u64 {
            return Err("the allocations took too many servers, or too few".into());
        }
        let release =
            async |held: trimtab::Allocation| Ok(servers.release_server("eu", &held.name, &held.request_key).await?);
        for_each(all, release).await?;
        self.allocated = 0;
        Ok(())
    }
}

fn arena() -> Result<ServerSelector> {
    Ok("fleet=arena".parse::<Selector>()?.into())
}

/// Joins into shared servers, and priorities, through the library.
pub async fn measure(report: &mut Report) -> Result<()> {
    let etcd = Etcd::roomy();
    let fullest = || [Priority::new(TallyKind::Counter, "players")];
    let mut plain = Fleet::new(&etcd.url, 4_000).await?;
    let mut shared = Fleet::with_players(&etcd.url, "/shared", 4_000, |_| Some(Counter::new(0, PLACES as u64))).await?;
    let join = AllocationRequest::new("eu").selector(arena()?.availability(Availability::Allocated)).selector(arena()?);
    let join = join.counter("players", 1);
    for (name, request) in
        [("agones: joins", join.clone()), ("agones: joins, fullest first", join.priorities(fullest()))]
    {
        let both =
            async || Ok((shared.round_of(&request, PLACES, CALLERS, 4_000).await?, plain.round(CALLERS, 4_000).await?));
        report.add(name, Unit::Calls, "plain allocations", AtLeast(1.0), &rounds(both).await?);
    }
    tokio::join!(plain.store.shutdown(), shared.store.shutdown());

    let uneven = |number: usize| Some(Counter::new((number * 37 % PLACES) as u64, PLACES as u64));
    let mut many = Fleet::with_players(&etcd.url, "/many", 10_000, uneven).await?;
    let mut few = Fleet::with_players(&etcd.url, "/few", 1_000, uneven).await?;
    let with_room = arena()?.counter("players", TallyBounds::default().min_available(1));
    for (name, order) in [("agones: priorities, Packed", Packed), ("agones: priorities, Distributed", Distributed)] {
        let request = AllocationRequest::new("eu").selector(with_room.clone()).order(order).priorities(fullest());
        let both = async || {
            Ok((many.round_of(&request, 1, CALLERS, 1_000).await?, few.round_of(&request, 1, CALLERS, 1_000).await?))
        };
        report.add(name, Unit::Calls, "1,000 servers", AtLeast(0.8), &rounds(both).await?);
    }
    tokio::join!(many.store.shutdown(), few.store.shutdown());
    Ok(())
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
