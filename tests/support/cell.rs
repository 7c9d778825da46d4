//! The built binary as a cell, beside a daemon on etcd.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Child;
use tokio::time::timeout;
use trimtab::{ActualLrp, ActualState, DesiredLrp, Presence, Query, json};

use super::daemon::{Daemon, trimtab};
use super::etcd::process::{free_port, signal};
use super::etcd::{SHARED, fresh_prefix};
use super::world::Site;
use super::{PATIENCE, eventually};

/// A loopback address that no other test uses, so that ports cannot clash.
pub fn fresh_host() -> String {
    static NEXT: AtomicU16 = AtomicU16::new(2);
    let [high, low] = NEXT.fetch_add(1, Ordering::Relaxed).to_be_bytes();
    format!("127.{}.{high}.{low}", 1 + std::process::id() % 250)
}

pub fn shell(guid: &str, instances: u32, script: &str) -> DesiredLrp {
    DesiredLrp::new(guid, "linux").instances(instances).action(json!({"run": {"path": "sh", "args": ["-c", script]}}))
}

pub fn is_alive(pid: u32) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat"))
        .is_ok_and(|stat| !stat.rsplit_once(')').unwrap().1.starts_with(" Z"))
}

pub struct Cell {
    child: Child,
    flags: Vec<String>,
    pub folder: TempDir,
}

async fn spawn(flags: &[String]) -> Child {
    let mut command = trimtab(&flags.iter().map(String::as_str).collect::<Vec<_>>());
    command.envs(std::env::vars().filter(|(name, _)| name == "PATH" || name == "HOME")).env("TRIMTAB_TOKEN", "secret");
    let mut child =
        command.current_dir(env!("CARGO_MANIFEST_DIR")).stderr(std::process::Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    while !timeout(PATIENCE, lines.next_line())
        .await
        .unwrap()
        .unwrap()
        .expect("the cell did not start")
        .ends_with("is ready")
    {}
    child
}

impl Cell {
    /// Runs `command`, which is split at spaces, with a folder and an address of its own.
    pub async fn start(command: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let own = ["--data-dir", folder.path().to_str().unwrap(), "--host", &fresh_host()].map(str::to_owned);
        let flags: Vec<String> = command.split_whitespace().map(str::to_owned).chain(own).collect();
        Self { child: spawn(&flags).await, flags, folder }
    }

    /// Ends the cell alone. What it runs is left as it is.
    pub async fn end(&mut self, name: &str) {
        signal(self.child.id().unwrap(), name);
        timeout(PATIENCE, self.child.wait()).await.expect("the cell did not exit").unwrap();
    }

    pub async fn restart(&mut self) {
        self.child = spawn(&self.flags).await;
    }

    fn instances(&self) -> Vec<PathBuf> {
        let folders =
            ["instances", "cell/instances"].into_iter().flat_map(|path| self.folder.path().join(path).read_dir());
        folders.flatten().flatten().map(|entry| entry.path()).collect()
    }

    /// The process of each instance that is alive here.
    pub fn processes(&self) -> Vec<(String, u32)> {
        let process = |folder: PathBuf| {
            let started: Value = serde_json::from_slice(&std::fs::read(folder.join("started.json")).ok()?).ok()?;
            Some((folder.file_name()?.to_str()?.to_owned(), started["pid"].as_u64()? as u32))
        };
        self.instances().into_iter().filter_map(process).filter(|(_, pid)| is_alive(*pid)).collect()
    }
}

/// Copies outlive their cell, but not their test.
impl Drop for Cell {
    fn drop(&mut self) {
        let _ = self.child.start_kill();
        for (_, pid) in self.processes() {
            let _ = std::process::Command::new("sh").args(["-c", &format!("kill -KILL -{pid}")]).output();
        }
    }
}

/// A daemon on etcd, with the cells `ash` and `birch`.
pub struct Platform {
    pub cells: [Cell; 2],
    pub daemon: Daemon,
    pub site: Site,
    flags: String,
}

async fn serve(flags: &str) -> Daemon {
    Daemon::spawn(&mut trimtab(&flags.split_whitespace().collect::<Vec<_>>())).await
}

impl Platform {
    pub async fn start(daemon_flags: &str, cell_flags: &str) -> Self {
        let (etcd, prefix, port) = (&SHARED.urls[0], fresh_prefix(), free_port());
        let flags = format!(
            "serve --listen {}:{port} --etcd {etcd} --prefix {prefix} --log-level error {daemon_flags}",
            fresh_host()
        );
        let daemon = serve(&flags).await;
        let cell = async |id: &str| Cell::start(&format!("cell --id {id} --server {} {cell_flags}", daemon.url)).await;
        Self {
            cells: tokio::join!(cell("ash"), cell("birch")).into(),
            daemon,
            site: Site::under(&SHARED, &prefix),
            flags,
        }
    }

    /// Starts the daemon again, at the same address.
    pub async fn restart_daemon(&mut self) {
        self.daemon = serve(&self.flags).await;
    }

    pub async fn desire(&self, lrp: DesiredLrp) {
        self.daemon.client.desire_lrp(&lrp).await.unwrap();
    }

    pub async fn copies(&self, guid: &str) -> Vec<ActualLrp> {
        self.daemon.client.get_all_actual_lrps(&Query::all().process_guid(guid)).await.unwrap().items
    }

    /// Waits until a process has just this many copies, all running in the ordinary way, that `accept`.
    pub async fn running_as(&self, guid: &str, count: usize, accept: impl Fn(&ActualLrp) -> bool) -> Vec<ActualLrp> {
        let runs = |copy: &ActualLrp| {
            copy.state == ActualState::Running && copy.presence == Presence::Ordinary && !copy.stopping
        };
        let all_run =
            |copies: &Vec<ActualLrp>| copies.len() == count && copies.iter().all(|copy| runs(copy) && accept(copy));
        eventually(&format!("{count} of {guid} run"), async || Some(self.copies(guid).await).filter(all_run)).await
    }

    pub async fn running(&self, guid: &str, count: usize) -> Vec<ActualLrp> {
        self.running_as(guid, count, |_| true).await
    }

    pub fn processes(&self) -> Vec<(String, u32)> {
        let mut all: Vec<_> = self.cells.iter().flat_map(Cell::processes).collect();
        all.sort();
        all
    }

    pub fn pid(&self, copy: &ActualLrp) -> u32 {
        self.processes()
            .into_iter()
            .find(|(instance, _)| Some(instance) == copy.instance_guid.as_ref())
            .expect("it has no process")
            .1
    }

    pub fn cell_of(&mut self, copy: &ActualLrp) -> &mut Cell {
        &mut self.cells[usize::from(copy.cell_id.as_deref() == Some("birch"))]
    }

    /// What both cells have kept of a process's output.
    pub async fn logs(&self, guid: &str) -> String {
        let read = async |cell: &Cell| {
            self.daemon.cli(&format!("logs {guid} --data-dir {}", cell.folder.path().display())).await.out
        };
        read(&self.cells[0]).await + &read(&self.cells[1]).await
    }
}
