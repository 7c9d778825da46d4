//! A user's typed kind, with as much in each record as a desired LRP of the other rows has.

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use trimtab::{Api, Kind, Query, Resource, Store};

use crate::Result;
use crate::load::{Caller, Sample, closed_loop, for_each};

#[derive(Clone, Serialize, Deserialize)]
struct Job {
    spec: Spec,
    status: Status,
}

#[derive(Clone, Serialize, Deserialize)]
struct Spec {
    path: String,
    args: Vec<String>,
    dir: String,
    note: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Status {
    host: String,
    runs: u64,
}

impl Kind for Job {
    const API_VERSION: &str = "bench.example/v1";
    const KIND: &str = "Job";
}

#[derive(Serialize, Deserialize)]
struct Pool {
    size: u32,
}

impl Kind for Pool {
    const API_VERSION: &str = "bench.example/v1";
    const KIND: &str = "Pool";
}

/// Some jobs, and one pool.
pub struct Jobs {
    api: Api<Job>,
    pools: Api<Pool>,
    names: Vec<String>,
}

impl Jobs {
    pub async fn new(store: &Store, count: usize) -> Result<Self> {
        let (api, pools) = (store.api("default"), store.api("default"));
        let spec = Spec {
            path: "/srv/app/bin/server".to_owned(),
            args: vec!["--port".to_owned(), "8080".to_owned()],
            dir: "/srv/app".to_owned(),
            note: "x".repeat(100),
        };
        let job = Job { spec, status: Status { host: "10.20.30.40".to_owned(), runs: 0 } };
        let create =
            async |number: usize| Ok(api.create(&Resource::new(format!("job-{number:05}"), job.clone())).await?);
        let names = for_each(0..count, create).await?.into_iter().map(|job| job.metadata.name).collect();
        pools.create(&Resource::new("runners", Pool { size: 4 })).await?;
        Ok(Self { api, pools, names })
    }

    /// Each caller changes its own job's status, as a writer of the built-in row changes its own instance.
    pub async fn writes(&self) -> Result<Sample> {
        let read = async |name: &String| Ok(Writer { api: self.api.clone(), job: self.api.get(name).await? });
        closed_loop(for_each(&self.names, read).await?).await
    }

    pub async fn reads(&self) -> Result<Sample> {
        let reader = |name: &String| Reader { api: self.api.clone(), name: name.clone() };
        closed_loop(self.names.iter().map(reader).collect()).await
    }

    /// From memory, so that the backend's round trip does not hide the cost.
    pub async fn pool_listings(&self) -> Result<Sample> {
        let pools = self.pools.clone();
        let lister = move || {
            let pools = pools.clone();
            async move {
                let listed = pools.list(&Query::all().stale(true)).await?.items.len();
                if listed == 1 { Ok(()) } else { Err("the pool was not listed".into()) }
            }
        };
        closed_loop(vec![lister]).await
    }
}

struct Writer {
    api: Api<Job>,
    job: Resource<Job>,
}

impl Caller for Writer {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            self.job.status.runs += 1;
            self.job = self.api.put(&self.job).await?;
            Ok(())
        })
    }
}

struct Reader {
    api: Api<Job>,
    name: String,
}

impl Caller for Reader {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async { Ok(self.api.get(&self.name).await.map(drop)?) })
    }
}
