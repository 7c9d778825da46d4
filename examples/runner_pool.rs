//! A CI runner pool: a typed `Job`, a transaction that gives it a process and a port, and a fenced controller.
//!
//! With `trimtab serve --etcd URL` and a cell named `ash` running:
//!
//! ```text
//! cargo run --example runner_pool -- URL                        # runs the controller; start as many as you like
//! cargo run --example runner_pool -- URL build-1 shop 'make'    # submits a job
//! trimtab get objects Job
//! ```

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use trimtab::{
    BoxError, Change, Controller, DesiredLrp, Error, ErrorCode, Etcd, Kind, ObjectKey, Query, Requeue, Resource,
    RestartPolicy, Result, Store, StoreBuilder, Transaction, View, json,
};

/// The namespace of the pool and its jobs.
pub const CI: &str = "default";
/// Keeps a deleted job until it has given its seat back.
const SEAT: &str = "ci.example/seat";
/// A process that exits with 0 is started again, so a job's process reports success with this status.
const PASSED: u8 = 100;

/// One run of a command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// What to run.
    pub spec: JobSpec,
    /// How far it has got.
    #[serde(default)]
    pub status: JobStatus,
}

/// What a job runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobSpec {
    repo: String,
    command: String,
}

/// What the controller says of a job.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobStatus {
    /// Where it is in its life.
    pub phase: Phase,
    /// A port on the gateway, through which a person can reach the job while it runs.
    pub debug_port: Option<u16>,
}

/// The stages of a job's life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Phase {
    #[default]
    Queued,
    Running,
    Passed,
    Failed,
}

impl Kind for Job {
    const API_VERSION: &str = "ci.example/v1";
    const KIND: &str = "Job";
}

/// Limits how many jobs run at once. Every change of a seat rewrites it, so two cannot take the last one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pool {
    /// How many jobs may run at once.
    pub size: usize,
    /// The cell whose ports the jobs get.
    pub gateway: String,
    /// The jobs that hold a seat.
    #[serde(default)]
    pub running: BTreeSet<String>,
}

impl Kind for Pool {
    const API_VERSION: &str = "ci.example/v1";
    const KIND: &str = "Pool";
}

/// Names a job's process and its ports. It differs for each life of a job, so no job inherits another's result.
pub fn guid(job: &Resource<Job>) -> String {
    format!("job-{}", job.metadata.tag.unwrap_or_default().epoch)
}

fn pool(tx: &mut Transaction<'_, '_>) -> Result<Resource<Pool>> {
    tx.get(CI, "runners")?.ok_or_else(|| Error::new(ErrorCode::NotFound, "there is no Pool named runners"))
}

/// Gives a stored job a port, and a process with no instance yet. Both are deleted with the job.
fn provision(tx: &mut Transaction<'_, '_>, job: &mut Resource<Job>) -> Result<()> {
    let gateway = pool(tx)?.into_inner().gateway;
    let port = tx.allocate_ports(&gateway, "default", &guid(job), 1, &*job)?[0];
    let script = format!("sh -c \"$0\" && exit {PASSED}; exit 1");
    let env = json!({"REPO": job.spec.repo, "DEBUG_PORT": port.to_string()});
    let run = json!({"run": {"path": "sh", "args": ["-c", script, job.spec.command], "env": env}});
    let once = RestartPolicy::default().wait_from_count(1).give_up_count(1);
    tx.desire_lrp(&DesiredLrp::new(guid(job), "linux").instances(0).action(run).restart_policy(once).owned_by(&*job))?;
    job.status.debug_port = Some(port);
    Ok(())
}

/// Creates a job, its process and its port at one revision, or none of them.
pub async fn submit(store: &Store, name: &str, repo: &str, command: &str) -> Result<Resource<Job>> {
    let spec = JobSpec { repo: repo.to_owned(), command: command.to_owned() };
    let new = Resource::new(name, Job { spec, status: JobStatus::default() }).in_namespace(CI);
    let create = move |tx: &mut Transaction<'_, '_>| {
        let mut job = tx.create(&new)?;
        provision(tx, &mut job)?;
        tx.put(&job)
    };
    store.transact(create).await
}

/// Takes a job one step on. `result` is how its process has ended, if it has.
fn advance(tx: &mut Transaction<'_, '_>, mut job: Resource<Job>, result: Option<Phase>) -> Result<()> {
    let (mut pool, is_deleted) = (pool(tx)?, job.metadata.deletion_time.is_some());
    match (job.status.phase, result) {
        (Phase::Queued, _) if !is_deleted && pool.running.len() < pool.size => {
            // A job that was applied from a file has neither a process nor a port yet.
            provision(tx, &mut job)?;
            tx.scale_lrp(&guid(&job), 1)?;
            pool.running.insert(guid(&job));
            job.metadata.finalizers.insert(SEAT.to_owned());
            job.status.phase = Phase::Running;
        }
        _ if job.metadata.finalizers.contains(SEAT) && (is_deleted || result.is_some()) => {
            tx.remove_desired_lrp(&guid(&job))?;
            tx.release_ports(&pool.gateway, "default", &guid(&job))?;
            pool.running.remove(&guid(&job));
            job.metadata.finalizers.remove(SEAT);
            job.status = JobStatus { phase: result.unwrap_or(Phase::Failed), debug_port: None };
        }
        _ => return Ok(()),
    }
    tx.put(&pool)?;
    tx.put(&job).map(drop)
}

struct Runner;

impl Controller for Runner {
    type Kind = Job;

    fn name(&self) -> &str {
        "ci-runner"
    }

    /// It is called whenever a job changes, and whenever its process or an instance of that does.
    async fn reconcile(&self, job: Resource<Job>, store: &Store) -> Result<Requeue, BoxError> {
        let ends = store.lrps().list_instance_ends(&Query::all().process_guid(guid(&job))).await?.items;
        let passed = ends.first().map(|end| end.ending.exit_status == Some(PASSED));
        let result = passed.map(|passed| if passed { Phase::Passed } else { Phase::Failed });
        let step = move |tx: &mut Transaction<'_, '_>| {
            let stored = tx.get::<Job>(&job.metadata.namespace, &job.metadata.name)?;
            stored.filter(|stored| guid(stored) == guid(&job)).map_or(Ok(()), |stored| advance(tx, stored, result))
        };
        store.transact(step).await?;
        Ok(Requeue::OnChange)
    }

    /// A change of the pool may free a seat for the jobs that wait.
    fn related(&self, change: &Change, view: View<'_>) -> Vec<ObjectKey> {
        match change {
            Change::ObjectCreated { after, .. } | Change::ObjectChanged { after, .. }
                if after.key.kind() == Pool::KIND =>
            {
                view.find::<Job>("phase", "Queued").unwrap_or_default().iter().map(Resource::key).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// A store with the pool's indexes and its controller. It leaves convergence and placement to the daemons.
pub fn runner() -> StoreBuilder {
    Store::builder()
        .index("repo", |job: &Resource<Job>| [job.spec.repo.clone()])
        .index("phase", |job: &Resource<Job>| [format!("{:?}", job.status.phase)])
        .controller(Runner)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    match &arguments[..] {
        [url] => {
            let store = runner().open_etcd(Etcd::new([url])).await?;
            let pool = Resource::new("runners", Pool { size: 2, gateway: "ash".to_owned(), running: BTreeSet::new() });
            match store.api(CI).create(&pool).await {
                Err(error) if error.code() != ErrorCode::AlreadyExists => return Err(error.into()),
                _ => tokio::signal::ctrl_c().await?,
            }
            store.shutdown().await;
        }
        [url, name, repo, command] => {
            let store = Store::builder().open_etcd(Etcd::new([url])).await?;
            println!("{:?}", submit(&store, name, repo, command).await?.status);
            store.shutdown().await;
        }
        _ => return Err("give etcd's URL; and to submit a job, its name, repository and command".into()),
    }
    Ok(())
}
