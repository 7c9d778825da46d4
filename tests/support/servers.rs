//! Game servers in the namespace `eu`.

use std::time::SystemTime;

use futures_util::StreamExt;
use trimtab::{
    Allocation, AllocationRequest, Condition, Container, GameServer, GameServers, HealthCheck, PortPolicy, PortRange,
    Result, ServerPort, ServerSpec, ServerUpdate, TO_BE_DELETED_TAINT, Taint, Timestamp, WorkloadPhase, WorkloadReport,
};

use super::world::{On, World};

/// One Dynamic port on this cell, and no health check.
pub fn spec(cell: &str) -> ServerSpec {
    let game = ServerPort::new("game", PortPolicy::Dynamic).container_port(7777);
    ServerSpec::new().ports([game]).cell_id(cell).health(HealthCheck::disabled())
}

pub fn server(name: &str, spec: ServerSpec) -> GameServer {
    GameServer::new("eu", name).spec(spec)
}

pub fn phase(phase: WorkloadPhase) -> WorkloadReport {
    WorkloadReport::new(phase).address("10.0.0.7")
}

pub fn request(key: &str) -> AllocationRequest {
    AllocationRequest::new("eu").request_key(key)
}

/// Creates a server, and reports it running.
pub async fn start(servers: &GameServers, server: &GameServer) -> GameServer {
    servers.put(server).await.unwrap();
    servers.report_workload(&server.namespace, &server.name, &phase(WorkloadPhase::Running)).await.unwrap()
}

pub async fn start_all(servers: &GameServers, all: impl Iterator<Item = GameServer>) {
    futures_util::stream::iter(all).for_each_concurrent(200, async |server| drop(start(servers, &server).await)).await;
}

/// The first host port of each entry.
pub fn host_ports(server: &GameServer) -> Vec<Option<u16>> {
    server.status.ports.iter().map(|port| port.host_ports().map(|ports| *ports.start())).collect()
}

impl World {
    /// Also the default range is 4000 to `max`.
    pub async fn with_pool(on: On, max: u16) -> Self {
        let mut world = Self::new(on).await;
        world.store.ports().put_range(&PortRange::new("default", 4000, max)).await.unwrap();
        world.events().await;
        world
    }

    pub fn servers(&self) -> GameServers {
        self.store.game_servers()
    }

    pub async fn put(&self, name: &str, spec: ServerSpec) -> GameServer {
        self.servers().put(&server(name, spec)).await.unwrap().record
    }

    pub async fn start(&self, name: &str, spec: ServerSpec) -> GameServer {
        start(&self.servers(), &server(name, spec)).await
    }

    pub async fn report(&self, name: &str, now: WorkloadPhase) -> Result<GameServer> {
        self.servers().report_workload("eu", name, &phase(now)).await
    }

    pub async fn update(&self, name: &str, update: ServerUpdate) -> GameServer {
        self.servers().update("eu", name, &update).await.unwrap()
    }

    pub async fn allocate(&self, request: AllocationRequest) -> Result<Allocation> {
        self.servers().allocate_server(&request).await
    }

    pub async fn server(&self, name: &str) -> GameServer {
        self.servers().get("eu", name).await.unwrap()
    }

    /// Like `Failed unhealthy`.
    pub async fn state(&self, name: &str) -> String {
        let status = self.server(name).await.status;
        let state = status.state.map_or("unset".to_owned(), |state| state.to_string());
        status.reason.map_or(state.clone(), |reason| format!("{state} {reason}"))
    }

    /// The held ports of a cell's default pool.
    pub async fn held(&self, cell: &str) -> Vec<u16> {
        self.store.ports().get_pool(cell, "default").await.unwrap().held.iter().map(|held| held.port).collect()
    }
}

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

pub fn met(name: &str, holds: bool) -> ServerUpdate {
    ServerUpdate::new().condition(Condition::new(name, holds))
}

pub fn imaged(image: &str) -> ServerSpec {
    spec("ash").containers([Container::new("server", image)])
}

pub async fn doom(world: &World, cell: &str) {
    world.store.cells().set_taint(cell, &Taint::new(TO_BE_DELETED_TAINT)).await.unwrap();
}
