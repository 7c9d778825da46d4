//! Containers beside `docker run`, and many short tasks, on the built daemon and real cells.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use futures_util::StreamExt;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use trimtab::{Change, Client, EventKind, Task, TaskState, WatchOptions, json};

use crate::etcd::Etcd;
use crate::load::{Rounds, Sample, for_each, rounds};
use crate::process::free_port;
use crate::program::{self, Program};
use crate::report::Target::AtMost;
use crate::report::{Report, Unit};
use crate::{Result, docker, needs};

const IMAGE: &str = "trimtab-bench:1";
const STARTS: usize = 21;
const CELLS: [&str; 2] = ["ash", "birch"];
const PATIENCE: Duration = Duration::from_secs(600);

pub fn check_needs() -> Result<()> {
    needs::fetch("scripts/fetch-registry")?;
    run("docker", "version").map_err(|_| "no Docker engine answers".into())
}

fn run(program: impl AsRef<Path>, line: &str) -> Result<()> {
    let status = Command::new(program.as_ref()).args(line.split(' ')).stdout(Stdio::null()).status()?;
    if status.success() { Ok(()) } else { Err(format!("`{line}` ended with {status}").into()) }
}

/// The fields end in this order, so the cells can still report.
struct Site {
    _cells: Vec<Program>,
    _daemon: Program,
    _etcd: Etcd,
    client: Client,
    url: String,
    folder: TempDir,
}

impl Site {
    async fn start() -> Result<Self> {
        let (etcd, folder, address) = (Etcd::start(), TempDir::new()?, format!("127.0.0.1:{}", free_port()));
        let (_daemon, url) =
            (Program::start(&["serve", "--listen", &address, "--etcd", &etcd.url])?, format!("http://{address}"));
        let cell = |id: &str| {
            let data_dir = format!("--data-dir={}/{id}", folder.path().display());
            Program::start(&["cell", "--id", id, "--server", &url, &data_dir, "--memory-mb=2048", "--stop-on-exit"])
        };
        let (_cells, client) = (CELLS.into_iter().map(cell).collect::<Result<_>>()?, Client::new([&url])?);
        // A new daemon gives absent cells this long to come back.
        sleep(Duration::from_secs(4)).await;
        for_each(CELLS, async |id| Ok(client.get_cell(id).await?)).await?;
        Ok(Self { _cells, _daemon, _etcd: etcd, client, url, folder })
    }

    fn cli(&self, line: &str) -> Result<()> {
        run(program::path()?, &format!("--server {} {line}", self.url))
    }

    /// Stores so many tasks, and gives the time until all have succeeded.
    async fn run_tasks(&self, count: usize, memory_mb: u64) -> Result<Sample> {
        let mut events = self.client.watch(WatchOptions::new().kinds([EventKind::TaskChanged])).await?;
        let store = for_each(0..count, async |number| {
            let task = Task::new(format!("task-{number}"), "linux").action(json!({"run": {"path": "/bin/true"}}));
            Ok(self.client.put_task(&task.memory_mb(memory_mb)).await.map(drop)?)
        });
        let finish = async {
            let mut left = count;
            while left > 0 {
                let event = events.next().await.ok_or("the events ended")??;
                let Change::TaskChanged { after, .. } = &event.change else { continue };
                match after.state {
                    Some(TaskState::Succeeded) => left -= 1,
                    Some(TaskState::Failed) => return Err(format!("a task failed: {after:?}").into()),
                    _ => {}
                }
            }
            Ok(())
        };
        Sample::time(async { timeout(PATIENCE, async { tokio::try_join!(store, finish) }).await?.map(drop) }).await
    }
}

/// The time from a command until a web server answers on `port`.
///
/// `start` must not return before the container runs. A connection made earlier leaves its address unresolved for a second.
async fn time_to_answer(port: u16, start: impl FnOnce() -> Result<()>) -> Result<Sample> {
    let (http, url) = (reqwest::Client::builder().no_proxy().build()?, format!("http://127.0.0.1:{port}/image"));
    let answers = async {
        while http.get(&url).send().await.is_err() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    Sample::time(async {
        start()?;
        Ok(timeout(PATIENCE, answers).await?)
    })
    .await
}

async fn containers(report: &mut Report) -> Result<()> {
    let (site, mark) = (Site::start().await?, format!("bench-{}", std::process::id()));
    let (_reaper, manifest) = (docker::reaper(&mark), site.folder.path().join("web.json"));
    docker::import("docker", IMAGE, &mark);
    let (mut starts, mut runs) = (Rounds::default(), Rounds::default());
    for _ in 0..STARTS {
        let port = free_port();
        let web = json!({
            "kind": "DesiredLrp", "process_guid": "web", "stack": "linux", "instances": 1, "stop_grace_ms": 0,
            "ports": [{"container_port": 80, "host_port": port}],
            "actions": [{"container": {"image": IMAGE, "command": ["httpd", "-f"]}}],
        });
        std::fs::write(&manifest, web.to_string())?;
        let start = || site.cli(&format!("apply -f {}", manifest.display())).and_then(|()| site.cli("wait web"));
        starts.0.push(time_to_answer(port, start).await?);
        site.cli("delete web")?;
        site.cli("wait web --for gone")?;
        let line = format!("run -d --name {mark} -p 127.0.0.1:{port}:80 {IMAGE} httpd -f");
        starts.1.push(time_to_answer(port, || run("docker", &line)).await?);
        run("docker", &format!("rm -f {mark}"))?;

        runs.0.push(Sample::time(async { site.cli(&format!("run --rm --image {IMAGE}")) }).await?);
        runs.1.push(Sample::time(async { run("docker", &format!("run --rm {IMAGE}")) }).await?);
    }
    report.add("start a container, until it answers", Unit::Median, "docker run", AtMost(1.3), &starts);
    report.add("run a container to its end", Unit::Median, "docker run", AtMost(1.3), &runs);
    Ok(())
}

pub async fn measure(report: &mut Report) -> Result<()> {
    containers(report).await?;
    for (name, memory_mb) in [("10,000 tasks, 64 at a time", 64), ("10,000 tasks, all at once", 0)] {
        let round = async |count: usize| Site::start().await?.run_tasks(count, memory_mb).await;
        let measured = rounds(async || Ok((round(10_000).await?, round(1_000).await?))).await?;
        report.add(name, Unit::Median, "1,000 tasks", AtMost(12.0), &measured);
    }
    Ok(())
}
