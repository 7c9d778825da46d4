//! The handle for game servers and allocations.

use std::time::Duration;

use trimtab_engine::{Core, Tx, Watch, random_key};
use trimtab_schemas::check::{Checks, TTL_MS_MAX, Validate};
use trimtab_schemas::event::streams;
use trimtab_schemas::stored::{Collection, Key};
use trimtab_schemas::{
    Allocation, AllocationRequest, Applied, Epoch, ErrorCode, GameServer, Listing, Precondition, Query, Result,
    ServerUpdate, WatchOptions, WorkloadReport, whole_millis,
};

use super::ServerFamily;
use super::rules::allocation::{self, LOSSES_MAX, PARTICULAR_LOSSES_MAX};
use super::rules::{calls, missing};
use crate::listing::list;

/// Game servers, and the allocations that hold them.
///
/// A call that changes a server also reconciles it, in the same write. What follows from time or from
/// a cell (health, the end of a reservation, taints, lost cells) needs convergence.
#[derive(Clone)]
pub struct GameServers {
    pub(crate) core: Core,
}

fn server_key(namespace: &str, name: &str) -> Result<Key> {
    Checks::default().namespaced(namespace, name).finish()?;
    Ok(Collection::Server.named(namespace, name))
}

fn allocation_key(namespace: &str, request_key: &str) -> Result<Key> {
    Checks::default().dotted_id("namespace", namespace).dotted_id("request_key", request_key).finish()?;
    Ok(Collection::Allocation.named(namespace, request_key))
}

/// Servers.
impl GameServers {
    async fn decide<T: Send + 'static>(
        &self,
        rule: impl FnMut(&mut Tx<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.core.decide::<ServerFamily, _>(rule).await
    }

    /// Creates a server, or replaces the users' parts of one. It gets its cell and ports in the same
    /// write if there is room, and otherwise waits, as `status.waiting` says.
    pub async fn put(&self, server: &GameServer) -> Result<Applied<GameServer>> {
        self.put_if(server, Precondition::None).await
    }

    /// The same, if the stored server meets the precondition.
    pub async fn put_if(&self, server: &GameServer, precondition: Precondition) -> Result<Applied<GameServer>> {
        server.validate()?;
        let server = server.clone();
        self.core.cache.see_own_writes().await;
        self.decide(move |tx| calls::put(tx, &server, precondition)).await
    }

    /// Changes labels, annotations, conditions, counters and the like, all or none.
    pub async fn update(&self, namespace: &str, name: &str, update: &ServerUpdate) -> Result<GameServer> {
        update.validate()?;
        let (key, update) = (server_key(namespace, name)?, update.clone());
        self.decide(move |tx| calls::update(tx, &key, &update)).await
    }

    /// Marks a server as deleted, even in a match, and says whether there was one.
    /// Its ports are freed and its record removed once its workload or its cell is gone.
    pub async fn delete(&self, namespace: &str, name: &str) -> Result<bool> {
        self.delete_if(namespace, name, Precondition::None).await
    }

    /// The same, if the stored server meets the precondition. With the tag of an Idle one, it cannot end a match that has just begun.
    pub async fn delete_if(&self, namespace: &str, name: &str, precondition: Precondition) -> Result<bool> {
        let key = server_key(namespace, name)?;
        self.decide(move |tx| calls::delete(tx, &key, precondition)).await
    }

    /// Says how a server's workload is doing. After `Refused` or `NotFound` the workload must not run.
    pub async fn report_workload(&self, namespace: &str, name: &str, report: &WorkloadReport) -> Result<GameServer> {
        report.validate()?;
        let (key, report) = (server_key(namespace, name)?, report.clone());
        self.decide(move |tx| calls::report(tx, &key, &report)).await
    }

    /// Says that a server is healthy. It is one small write and no event, and overload does not refuse it.
    ///
    /// With a `uid`, an old process cannot keep a later server of the same name healthy.
    pub async fn ping(&self, namespace: &str, name: &str, uid: Option<Epoch>) -> Result<()> {
        let (key, core) = (server_key(namespace, name)?, &self.core);
        core.submit::<ServerFamily, _>(core.admit_renewal()?, move |tx| calls::ping(tx, &key, uid)).await.map(drop)
    }

    /// One server.
    pub async fn get(&self, namespace: &str, name: &str) -> Result<GameServer> {
        let key = server_key(namespace, name)?;
        self.core.read(&key, || missing("game server", &key)).await
    }

    /// Servers. Filters: `namespace`, `name`, `cell_id`, `labels`, `state`, `availability`, and a fleet's `process_guid`.
    pub async fn list(&self, query: &Query) -> Result<Listing<GameServer>> {
        list(&self.core, query).await
    }

    /// Follows servers and allocations.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        self.core.watch(options.within(streams::GAME_SERVERS)?).await
    }
}

/// Allocations and reservations.
impl GameServers {
    /// Takes one server that nobody else holds. Repeating a request key returns the first reply,
    /// through any process, while that allocation lasts, with `ended` set once its server has.
    pub async fn allocate_server(&self, request: &AllocationRequest) -> Result<Allocation> {
        request.validate()?;
        let family = self.core.controller::<ServerFamily>();
        let (is_particular, namespace) = (allocation::is_particular(request), &request.namespace);
        let request_key = request.request_key.clone().unwrap_or_else(random_key);
        // A refusal is explained by the caller's task, since that takes a look at every server.
        let attempt = || {
            let (request, request_key, ours) = (request.clone(), request_key.clone(), family.clone());
            self.decide(move |tx| {
                let taken = allocation::allocate(tx, &request, &request_key, &ours.steering)?;
                Ok((
                    taken.ok_or_else(|| tx.attempt.current.then(|| Box::new(tx.unguarded().clone()))),
                    tx.attempt.losses,
                ))
            })
        };
        if is_particular {
            family.turns.give_way(&self.core, namespace).await;
        }
        self.core.cache.see_own_writes().await;
        let mut outcome = attempt().await;
        for _ in 1..LOSSES_MAX / PARTICULAR_LOSSES_MAX {
            if is_particular && outcome.as_ref().is_err_and(|error| error.code() == ErrorCode::Contention) {
                family.turns.ask(&self.core, namespace).await.map_err(|error| error.with_unknown_outcome(false))?;
                outcome = attempt().await;
            }
        }
        let (taken, losses) = outcome?;
        let allocation = taken.map_err(|snapshot| {
            family.refusals.of(&snapshot.unwrap_or_default(), request, self.core.settings.clock.now())
        })?;
        if !is_particular {
            family.steering.note_success(losses);
        }
        Ok(allocation)
    }

    /// Ends an allocation and undoes its counter changes. The server is Idle once no key holds it.
    /// A key that does not hold this server is `StaleAllocation`.
    pub async fn release_server(&self, namespace: &str, name: &str, request_key: &str) -> Result<()> {
        let (key, record) = (server_key(namespace, name)?, allocation_key(namespace, request_key)?);
        self.decide(move |tx| allocation::release(tx, &key, &record)).await
    }

    /// Sets a server aside for `time`, or until further notice if that is zero. A repeat starts the time again.
    pub async fn reserve(&self, namespace: &str, name: &str, time: Duration) -> Result<GameServer> {
        Checks::default().range("duration_ms", whole_millis(time), 0..=TTL_MS_MAX).finish()?;
        let key = server_key(namespace, name)?;
        self.decide(move |tx| calls::reserve(tx, &key, time)).await
    }

    /// Makes a Reserved server Idle now. Any other is left as it is.
    pub async fn unreserve(&self, namespace: &str, name: &str) -> Result<GameServer> {
        let key = server_key(namespace, name)?;
        self.decide(move |tx| calls::unreserve(tx, &key)).await
    }

    /// The allocation that a request key holds.
    pub async fn get_allocation(&self, namespace: &str, request_key: &str) -> Result<Allocation> {
        let key = allocation_key(namespace, request_key)?;
        let snapshot = self.core.current().await?;
        let stored = snapshot.get::<Allocation>(&key)?.ok_or_else(|| missing("allocation", &key))?;
        Ok(allocation::as_seen(&snapshot, stored))
    }

    /// Allocations. Filters: `namespace`, `cell_id`, and the server's `name`.
    pub async fn list_allocations(&self, query: &Query) -> Result<Listing<Allocation>> {
        list(&self.core, query).await
    }
}
