//! The built binary as a cell, beside a daemon on etcd.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use trimtab::{ActualLrp, ActualState, DesiredLrp, Etcd, InstanceEnd, Presence, Query, json};

use super::daemon::{Daemon, trimtab};
use super::etcd::process::{free_port, signal};
use super::etcd::{SHARED, fresh_prefix};
use super::world::Site;
use super::{PATIENCE, eventually, table};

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
    table::row(pid).is_some()
}

const BINARY: &str = env!("CARGO_BIN_EXE_trimtab");

pub struct Cell {
    child: Child,
    /// The binary, and whatever runs it.
    program: Vec<String>,
    flags: Vec<String>,
    pub folder: TempDir,
}

async fn spawn(program: &[String], flags: &[String]) -> Child {
    let mut command = Command::new(&program[0]);
    command.args(&program[1..]).args(flags).kill_on_drop(true).env_clear();
    command.envs(std::env::vars().filter(|(name, _)| name == "PATH" || name == "HOME")).env("TRIMTAB_TOKEN", "secret");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = command.current_dir(env!("CARGO_MANIFEST_DIR")).spawn().unwrap();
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
    /// Runs `command`, which is split at spaces, with an address of its own, and a folder unless it names one.
    pub async fn start(command: &str) -> Self {
        Self::start_under("", command).await
    }

    /// The same, behind a program such as `env` that ends by executing its arguments.
    pub async fn start_under(wrapper: &str, command: &str) -> Self {
        Self::start_as(&Vec::from_iter(wrapper.split_whitespace().chain([BINARY])), command).await
    }

    pub async fn start_as(program: &[&str], command: &str) -> Self {
        let (folder, mut command) = (TempDir::new().unwrap(), format!("{command} --host {}", fresh_host()));
        if !command.contains("--data-dir") {
            command += &format!(" --data-dir {}", folder.path().display());
        }
        let program = Vec::from_iter(program.iter().map(|&word| word.to_owned()));
        let flags = Vec::from_iter(command.split_whitespace().map(str::to_owned));
        Self { child: spawn(&program, &flags).await, program, flags, folder }
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn signal(&self, name: &str) {
        signal(self.pid(), name);
    }

    /// Ends the cell alone. What it runs is left as it is.
    pub async fn end(&mut self, name: &str) {
        self.signal(name);
        timeout(PATIENCE, self.child.wait()).await.expect("the cell did not exit").unwrap();
    }

    pub async fn restart(&mut self) {
        self.child = spawn(&self.program, &self.flags).await;
    }

    /// Starts it again as the binary under test.
    pub async fn upgrade(&mut self) {
        self.program = vec![BINARY.to_owned()];
        self.restart().await;
    }

    /// Tries again if a shim has written a file meanwhile.
    pub fn delete_folder(&self) {
        while std::fs::remove_dir_all(self.folder.path())
            .is_err_and(|error| error.kind() == ErrorKind::DirectoryNotEmpty)
        {}
    }

    /// Kills the cell, and then each instance's shim and all that is below that.
    pub fn kill_machine(&mut self) {
        let (rows, firsts) = (table::rows(), self.first_processes());
        let _ = self.child.start_kill();
        let spawner = rows.iter().filter(|row| Some(row.parent) == self.child.id()).map(|row| row.pid);
        let shims = firsts.iter().filter_map(|(_, started)| table::shim_of(started["shim"].as_u64()? as u32));
        let mut doomed = Vec::from_iter(spawner.chain(shims).chain(self.processes().into_iter().map(|(_, pid)| pid)));
        while let Some(below) = rows.iter().find(|row| doomed.contains(&row.parent) && !doomed.contains(&row.pid)) {
            doomed.push(below.pid);
        }
        table::try_signal(Vec::from_iter(doomed.iter().map(u32::to_string)).join(" "), "KILL");
    }

    fn instances(&self) -> Vec<PathBuf> {
        let folders =
            ["instances", "cell/instances"].into_iter().flat_map(|path| self.folder.path().join(path).read_dir());
        folders.flatten().flatten().map(|entry| entry.path()).collect()
    }

    fn first_processes(&self) -> Vec<(String, Value)> {
        let read = |folder: PathBuf| {
            let started = serde_json::from_slice(&std::fs::read(folder.join("started.json")).ok()?).ok()?;
            Some((folder.file_name()?.to_str()?.to_owned(), started))
        };
        self.instances().into_iter().filter_map(read).collect()
    }

    /// The process of each instance that is alive here.
    pub fn processes(&self) -> Vec<(String, u32)> {
        let pids =
            self.first_processes().into_iter().map(|(name, started)| (name, started["pid"].as_u64().unwrap() as u32));
        pids.filter(|(_, pid)| is_alive(*pid)).collect()
    }
}

/// Instances outlive their cell, but not their test.
impl Drop for Cell {
    fn drop(&mut self) {
        self.kill_machine();
    }
}

/// A daemon on etcd, with the cells `ash` and `birch`.
pub struct Platform {
    pub cells: [Cell; 2],
    pub daemon: Daemon,
    pub site: Site,
    prefix: String,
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
            prefix,
            flags,
        }
    }

    /// Starts the daemon again, at the same address.
    pub async fn restart_daemon(&mut self) {
        self.daemon = serve(&self.flags).await;
    }

    /// Another daemon on the same store, with the default flags.
    pub async fn second_daemon(&self) -> Daemon {
        Daemon::start(&["--etcd", &SHARED.urls[0], "--prefix", &self.prefix]).await
    }

    pub fn etcd(&self) -> Etcd {
        SHARED.config(&self.prefix)
    }

    /// The oldest comes first.
    pub async fn ends(&self, guid: &str) -> Vec<InstanceEnd> {
        let mut ends = self.daemon.client.list_instance_ends(&Query::all().process_guid(guid)).await.unwrap().items;
        ends.sort_by_key(|end| end.at);
        ends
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
