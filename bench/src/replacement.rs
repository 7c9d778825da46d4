//! From killing a real process to hearing that its replacement runs, with the built daemon and cell.

use std::path::PathBuf;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use tempfile::TempDir;
use trimtab::{ActualState, DesiredLrp, Lrps, RestartPolicy, Store, Watch, WatchOptions, json};

use crate::Result;
use crate::load::{Caller, Sample, Tally};
use crate::process::{free_port, signal};
use crate::program::Program;

/// There is no peer, so the row stands beside its aim.
pub const AIM: Sample = Sample { figure: 5.0, p50_ms: 200.0, p99_ms: 200.0 };
const GUID: &str = "victim";
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Platform {
    pub store: Store,
    /// The cell ends first, and its instance with it.
    _programs: [Program; 2],
    folder: TempDir,
}

impl Platform {
    pub async fn start(etcd: &str) -> Result<Self> {
        let (store, folder) = (crate::ours::open(etcd, "/replacing").await?, TempDir::new()?);
        let (address, path) = (format!("127.0.0.1:{}", free_port()), folder.path().to_string_lossy());
        let (server, cell_dir) = (format!("http://{address}"), format!("{path}/cell"));
        let programs = [
            Program::start(&["cell", "--id", "ash", "--server", &server, "--data-dir", &cell_dir, "--stop-on-exit"])?,
            Program::start(&["serve", "--listen", &address, "--etcd", etcd, "--prefix", "/replacing"])?,
        ];
        let script = "echo $$ > $TRIMTAB_INSTANCE_GUID; exec sleep 600";
        let lrp =
            DesiredLrp::new(GUID, "linux").action(json!({"run": {"path": "sh", "args": ["-c", script], "dir": path}}));
        let at_once = RestartPolicy::default().wait_from_count(u32::MAX).give_up_count(u32::MAX);
        store.lrps().desire_lrp(&lrp.restart_policy(at_once)).await?;
        Ok(Self { store, _programs: programs, folder })
    }

    /// One kill after another. Waiting to learn the next process's id is not timed.
    pub async fn round(&self) -> Result<Sample> {
        let mut tally = Tally::default();
        while !tally.is_full() {
            tally.add(vec![tokio::time::timeout(PATIENCE, self.killer()).await??], 1).await?;
        }
        Ok(tally.sample())
    }

    async fn killer(&self) -> Result<Killer> {
        let lrps = self.store.lrps();
        loop {
            if let Some(instance) = running(&lrps).await? {
                let file: PathBuf = self.folder.path().join(&instance);
                if let Some(pid) = std::fs::read_to_string(file).ok().and_then(|text| text.trim().parse().ok()) {
                    let events = self.store.watch(WatchOptions::new().process_guid(GUID)).await?;
                    return Ok(Killer { lrps, events, instance, pid });
                }
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

async fn running(lrps: &Lrps) -> Result<Option<String>> {
    let copies = lrps.get_actual_lrps_by_process_guid(GUID, None).await?.items;
    Ok(copies.into_iter().find(|copy| copy.state == ActualState::Running).and_then(|copy| copy.instance_guid))
}

struct Killer {
    lrps: Lrps,
    events: Watch,
    instance: String,
    pid: u32,
}

impl Caller for Killer {
    fn call(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            signal(self.pid, "KILL");
            while running(&self.lrps).await?.is_none_or(|instance| instance == self.instance) {
                tokio::time::timeout(PATIENCE, self.events.next()).await?.ok_or("the events ended")??;
            }
            Ok(())
        })
    }
}
