//! The real things: an etcd, two daemons, and three machines that each have a cell and a small disk.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use tokio::task::spawn_blocking;
use trimtab::{Client, Etcd};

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

/// Whatever runs in its disk's mount namespace is the machine's, however it has hidden from its cell.
pub struct Machine {
    pub id: String,
    pub cell: Child,
    pub disk: SmallDisk,
    command: Command,
}

impl Machine {
    pub fn start(number: usize, servers: &str, log: &Path) -> Self {
        // Cells that have one id and one path take each other's processes for their own, so each run has its own ids.
        let (id, disk) = (format!("cell-{}-{number}", std::process::id()), SmallDisk::mount(4));
        let within = disk.within();
        let mut words = within.split(' ');
        let mut command = Command::new(words.next().unwrap());
        command.args(words).args([env!("CARGO_BIN_EXE_trimtab"), "cell", "--id", &id, "--server", servers]);
        command.args(["--ttl=3s", "--log-kb=16", &format!("--data-dir={}/cell", SmallDisk::PLACE)]);
        command.arg(format!("--host=127.{}.255.{}", 1 + std::process::id() % 250, 1 + number));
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

    /// All its processes but the cell.
    pub fn processes(&self) -> Vec<Row> {
        let mut rows = table::in_namespace_of(self.disk.holder());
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

/// The instance that a process belongs to, by the arguments that the witness gives it.
pub fn instance_of(row: &Row) -> Option<String> {
    let escaped = row.arguments.first()?.strip_prefix("escaped:");
    let witness = row.arguments.iter().skip_while(|word| !word.ends_with("witness.py")).nth(2);
    escaped.or(witness.map(String::as_str)).map(str::to_owned)
}
