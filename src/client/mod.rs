//! A client for a daemon's HTTP API.

mod backup;
mod cells;
mod connections;
mod game_servers;
mod logs;
mod lrps;
mod objects;
mod ports;
mod resources;
mod tasks;
mod traffic;
mod transport;
mod units;
mod watch;
pub(crate) mod webhooks;

use std::path::Path;
use std::time::Duration;

use hyper::Method;
use serde::de::DeserializeOwned;
use transport::Repeat::{Harmless, Read};
use transport::{Reply, Request, Transport};

use crate::{Api, Applied, Connection, ConvergenceReport, Effect, Kind, Query, Result, Status, Watch, WatchOptions};

/// Talks to one or more daemons of one store. Clones share connections.
///
/// Each call does what its like on a [`Store`](crate::Store)'s handles does. It goes to the server
/// that last answered, then to the others.
/// A write whose outcome is unknown is sent again only if the store would recognise the repeat.
///
/// ```no_run
/// # #[tokio::main]
/// # async fn main() -> trimtab::Result<()> {
/// let client = trimtab::Client::new(["http://127.0.0.1:7460", "http://127.0.0.1:7461"])?;
/// client.scale_lrp("web", 5).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Client {
    transport: Transport,
}

fn effect(reply: &Reply) -> Effect {
    let header = reply.headers.get("trimtab-effect").and_then(|value| value.to_str().ok());
    header.and_then(|text| text.parse().ok()).unwrap_or(Effect::Changed)
}

impl Client {
    /// A client of these servers, such as `http://127.0.0.1:7460`. Nothing is contacted yet.
    pub fn new(servers: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Ok(Self { transport: Transport::new(servers, Duration::from_secs(20))? })
    }

    /// Sets how long each server may take to answer; 20 seconds by default.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.transport.timeout = timeout;
        self
    }

    /// Presents this token, which must be in the daemons' `--token-file`.
    pub fn token(mut self, token: &str) -> Result<Self> {
        self.transport.present(token).map(|()| self)
    }

    /// Trusts the authorities in this PEM file instead of the system's. Every server must be `https`.
    pub fn ca_file(mut self, path: impl AsRef<Path>) -> Result<Self> {
        self.transport.trust(path.as_ref()).map(|()| self)
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        self.transport.call(request).await?.json()
    }

    /// Says whether there was a record to remove.
    async fn remove(&self, request: Request) -> Result<bool> {
        Ok(effect(&self.transport.call(request).await?) != Effect::Unchanged)
    }

    async fn apply<T: DeserializeOwned>(&self, request: Request) -> Result<Applied<T>> {
        let reply = self.transport.call(request).await?;
        Ok(Applied::new(reply.json()?, effect(&reply)))
    }

    /// Follows changes. The stream resumes by itself on any server, with no gap or repeat, and fails
    /// if none answers for two minutes. Kinds of event that this release does not know are passed over.
    pub async fn watch(&self, options: WatchOptions) -> Result<Watch> {
        watch::open(self.transport.clone(), options).await
    }

    /// The resources of one of your own kinds in a namespace.
    pub fn api<K: Kind>(&self, namespace: impl Into<String>) -> Api<K> {
        Connection::api(self, namespace)
    }

    /// The current revision. It is cheap, and proves that a server is in touch with the backend.
    pub async fn revision(&self) -> Result<u64> {
        Ok(self.list_domains(&Query::all().limit(1)).await?.revision)
    }

    /// Finds cells for what is unclaimed now, and says how many instances it placed.
    pub async fn place(&self) -> Result<u64> {
        #[derive(serde::Deserialize)]
        struct Answer {
            placed: u64,
        }
        Ok(self.call::<Answer>(Request::new(Harmless, Method::POST, &["place"])).await?.placed)
    }

    /// The state of the store, as the server that answers sees it.
    pub async fn status(&self) -> Result<Status> {
        self.call(Request::get(&["status"])).await
    }

    /// Runs one convergence pass over every kind of record.
    pub async fn converge(&self) -> Result<ConvergenceReport> {
        self.call(Request::new(Harmless, Method::POST, &["converge"])).await
    }

    /// Reports what a pass would do now.
    pub async fn converge_dry_run(&self) -> Result<ConvergenceReport> {
        self.call(Request::new(Read, Method::POST, &["converge"]).query(&[("dry_run", true)])).await
    }

    /// Runs one convergence pass over LRPs alone.
    pub async fn converge_lrps(&self) -> Result<ConvergenceReport> {
        self.call(Request::new(Harmless, Method::POST, &["converge"]).query(&[("lrps_only", true)])).await
    }

    /// Reports what such a pass would do now.
    pub async fn converge_lrps_dry_run(&self) -> Result<ConvergenceReport> {
        self.call(Request::new(Read, Method::POST, &["converge"]).query(&[("lrps_only", true), ("dry_run", true)]))
            .await
    }
}
