//! The real things: an etcd, two daemons, and three machines that each have a cell and a small disk.

use std::fs::{DirEntry, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tokio::task::spawn_blocking;
use trimtab::{Client, Etcd, Value};

use crate::daemon::{Daemon, trimtab};
use crate::etcd::Member;
use crate::etcd::process::free_port;
use crate::insist;
use crate::run::{LEADER_TTL, PASS_INTERVAL};
use crate::small_disk::SmallDisk;
use crate::table::{self, Row};

fn append_to(log: &Path) -> File {
    File::options().create(true).append(true).open(log).unwrap()
}

pub struct Control {
    pub etcd: Option<Member>,
    pub daemons: Vec<Daemon>,
    pub daemon_ports: [u16; 2],
    etcd_ports: [u16; 2],
    folder: TempDir,
    log: PathBuf,
}

impl Control {
    pub async fn start(log: &Path) -> Self {
        let [daemon_ports, etcd_ports] = [(); 2].map(|()| [free_port(), free_port()]);
        let (folder, log) = (TempDir::new().unwrap(), log.to_owned());
        let mut control = Self { etcd: None, daemons: Vec::new(), daemon_ports, etcd_ports, folder, log };
        control.start_etcd().await;
        for number in 0..2 {
            control.daemons.push(control.daemon(number).await);
        }
        control
    }

    fn etcd_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.etcd_ports[0])
    }

    pub fn direct(&self) -> Etcd {
        Etcd::new([self.etcd_url()])
    }

    pub fn urls(&self) -> [String; 2] {
        self.daemon_ports.map(|port| format!("http://127.0.0.1:{port}"))
    }

    pub fn client(&self) -> Client {
        Client::new(self.urls()).unwrap().timeout(std::time::Duration::from_secs(2))
    }

    pub async fn start_etcd(&mut self) {
        let (folder, url) = (self.folder.path().to_owned(), self.etcd_url());
        let flags = [
            format!("--data-dir={}/data", folder.display()),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls=http://127.0.0.1:{}", self.etcd_ports[1]),
            "--log-level=error".to_owned(),
        ];
        self.etcd = Some(spawn_blocking(move || Member::start_in(&folder, &flags)).await.unwrap());
        insist("starting etcd", async || etcd_client::Client::connect([&url], None).await?.get("/", None).await).await;
    }

    pub async fn daemon(&self, number: usize) -> Daemon {
        let mut command = trimtab(&["serve", "--log-level=warn", "--etcd", &self.etcd_url()]);
        command.args([
            format!("--listen=127.0.0.1:{}", self.daemon_ports[number]),
            format!("--leader-ttl={LEADER_TTL:?}"),
            format!("--pass-interval={PASS_INTERVAL:?}"),
            "--retire-delay=500ms".to_owned(),
        ]);
        Daemon::spawn(command.stderr(append_to(&self.log))).await
    }
}

/// Whatever runs in a disk's mount namespace is that machine's, however it has hidden from its cell. So is every
/// container that has the cell's id among its arguments.
#[derive(Clone)]
pub struct Territory {
    holder: u32,
    cell_id: String,
}

impl Territory {
    pub fn processes(&self) -> Vec<Row> {
        let containers = table::with_argument(&self.cell_id).into_iter().filter(is_in_container);
        table::in_namespace_of(self.holder).into_iter().chain(containers).collect()
    }
}

pub struct Machine {
    pub id: String,
    pub cell: Child,
    pub disk: SmallDisk,
    command: Command,
}

impl Machine {
    pub fn start(number: usize, servers: &str, log: &Path, witnesses: &Path) -> Self {
        // Cells that have one id and one path take each other's processes for their own, so each run has its own ids.
        let (id, disk) = (format!("cell-{}-{number}", std::process::id()), SmallDisk::mount(4));
        let within = disk.within();
        let mut words = within.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args([env!("CARGO_BIN_EXE_trimtab"), "cell", "--id", &id, "--server", servers]);
        command.args(["--ttl=3s", "--log-kb=16", &format!("--data-dir={}/cell", SmallDisk::PLACE)]);
        command.arg(format!("--host=127.{}.255.{}", 1 + std::process::id() % 250, 1 + number));
        command.arg("--allow-mount").arg(witnesses);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(append_to(log));
        Self { id, cell: command.spawn().unwrap(), disk, command }
    }

    pub fn kill_cell(&mut self) {
        assert_eq!(self.cell.try_wait().unwrap(), None, "{} ended by itself", self.id);
        self.cell.kill().unwrap();
        self.cell.wait().unwrap();
    }

    pub fn start_cell(&mut self) {
        self.cell = self.command.spawn().unwrap();
    }

    /// No program loads without files, and nothing here would start the cell again, so the next fault waits.
    pub async fn until_cell_runs(&self) {
        let is_up = || std::fs::read_dir(format!("/proc/{}/fd", self.cell.id())).is_ok_and(|files| files.count() > 12);
        insist("a cell's start", async || is_up().then_some(()).ok_or(&self.id)).await;
    }

    pub fn folder(&self) -> PathBuf {
        self.disk.path().join("cell")
    }

    pub fn territory(&self) -> Territory {
        Territory { holder: self.disk.holder(), cell_id: self.id.clone() }
    }

    /// The instance that a shim has started, if the folder says.
    pub fn instance_of_shim(&self, shim: u32) -> Option<String> {
        let is_its = |folder: &DirEntry| {
            let started = std::fs::read(folder.path().join("started.json")).unwrap_or_default();
            serde_json::from_slice::<Value>(&started).is_ok_and(|started| started["shim"] == shim)
        };
        self.folder().join("instances").read_dir().ok()?.flatten().find(is_its)?.file_name().into_string().ok()
    }

    /// All its processes but the cell.
    pub fn processes(&self) -> Vec<Row> {
        let mut rows = self.territory().processes();
        rows.retain(|row| row.pid != self.cell.id());
        rows
    }

    /// Kills all that runs, at one moment as far as any of it can tell.
    pub fn kill_all(&self) {
        while let rows @ [_, ..] = &self.processes()[..] {
            let pids = Vec::from_iter(rows.iter().map(|row| row.pid.to_string())).join(" ");
            ["STOP", "KILL"].iter().for_each(|name| table::try_signal(&pids, name));
        }
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let _ = self.cell.kill().and_then(|()| self.cell.wait());
        self.kill_all();
    }
}

pub fn is_in_container(row: &Row) -> bool {
    row.arguments.get(1).is_some_and(|word| word.ends_with("witness.sh"))
}

/// The id that a process knows itself by, which in a container is not the machine's.
pub fn own_pid(row: &Row) -> Option<u32> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", row.pid)).ok()?;
    status.lines().find(|line| line.starts_with("NSpid:"))?.split_whitespace().last()?.parse().ok()
}

/// The instance that a process belongs to, by the arguments that the witness gives it.
pub fn instance_of(row: &Row) -> Option<String> {
    let escaped = row.arguments.first()?.strip_prefix("escaped:");
    let witness = row.arguments.iter().skip_while(|word| !word.ends_with("witness.py")).nth(2);
    let witness = if is_in_container(row) { row.arguments.get(2) } else { witness };
    escaped.or(witness.map(String::as_str)).map(str::to_owned)
}
