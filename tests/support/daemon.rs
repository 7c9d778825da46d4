//! The built binary: as a daemon, and as a command.

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::LazyLock;

use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use trimtab::Client;

use super::PATIENCE;
use super::etcd::process::{fetched, signal};

pub fn trimtab(arguments: &[&str]) -> Command {
    command_of(Path::new(env!("CARGO_BIN_EXE_trimtab")), arguments)
}

/// It is built once, however many tests ask.
pub static FIRST_RELEASE: LazyLock<PathBuf> = LazyLock::new(|| fetched("scripts/build-first-release"));

pub fn first_release(arguments: &[&str]) -> Command {
    command_of(&FIRST_RELEASE, arguments)
}

fn command_of(binary: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(binary);
    command.args(arguments).env_clear().kill_on_drop(true).stdin(Stdio::null()).stdout(Stdio::piped());
    command
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    pub fn fails(self, code: i32, says: &str) {
        assert!(self.code == code && self.err.contains(says), "expected {code} and {says:?}: {self:?}");
    }
}

pub async fn run(command: &mut Command, input: &str) -> Ran {
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that fails early never reads its input.
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes()).await;
    let output = timeout(PATIENCE, child.wait_with_output()).await.expect("the command hung").unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

pub struct Daemon {
    child: Child,
    pub url: String,
    pub client: Client,
    _folder: Option<TempDir>,
}

impl Daemon {
    /// On a local store of its own, with convergence off.
    pub async fn local() -> Self {
        let folder = TempDir::new().unwrap();
        let mut daemon = Self::start(&["--data-dir", folder.path().to_str().unwrap(), "--no-converge"]).await;
        daemon._folder = Some(folder);
        daemon
    }

    pub async fn start(flags: &[&str]) -> Self {
        Self::spawn(trimtab(&["serve", "--listen", "127.0.0.1:0", "--log-level", "error"]).args(flags)).await
    }

    pub async fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let line = timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().expect("the daemon did not start");
        let url = line.strip_prefix("listening on ").unwrap().to_owned();
        Self { child, client: Client::new([&url]).unwrap(), url, _folder: None }
    }

    /// With its log in a file.
    pub async fn logging_to(log: &Path, flags: &[&str]) -> Self {
        let log = std::fs::File::create(log).unwrap();
        Self::spawn(trimtab(&["serve", "--listen", "127.0.0.1:0"]).args(flags).stderr(log)).await
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn signal(&self, name: &str) {
        signal(self.pid(), name);
    }

    /// Sends a signal, and waits for the exit.
    pub async fn end(&mut self, name: &str) -> ExitStatus {
        self.signal(name);
        timeout(PATIENCE, self.child.wait()).await.expect("the daemon did not exit").unwrap()
    }

    /// Runs a client command against this daemon. `line` is split at spaces.
    pub async fn cli(&self, line: &str) -> Ran {
        self.cli_with(line, "").await
    }

    pub async fn cli_with(&self, line: &str, input: &str) -> Ran {
        run(&mut self.command(line), input).await
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = trimtab(&line.split(' ').collect::<Vec<_>>());
        command.env("TRIMTAB_SERVER", &self.url);
        command
    }
}
