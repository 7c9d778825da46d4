//! etcd as a plain process on loopback. The benchmarks use this too.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// The etcd binary, fetched on first use.
pub static BINARY: LazyLock<PathBuf> = LazyLock::new(|| fetched("scripts/fetch-etcd"));

/// The path that one of the fetching scripts prints.
pub fn fetched(name: &str) -> PathBuf {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let script = folders.find_map(|folder| Some(folder.join(name)).filter(|script| script.exists()));
    let output = Command::new(script.expect(name)).stderr(Stdio::inherit()).output().expect("sh");
    assert!(output.status.success(), "{name} found nothing to run");
    String::from_utf8_lossy(&output.stdout).trim().into()
}

/// A port that nothing listens on. It is below the range that outgoing connections draw from, so it stays free.
pub fn free_port() -> u16 {
    static HANDED_OUT: AtomicU32 = AtomicU32::new(0);
    loop {
        let port =
            (20_000 + (std::process::id() % 40 * 300 + HANDED_OUT.fetch_add(1, Ordering::Relaxed)) % 12_000) as u16;
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// Runs a clean-up script when dropped, or when this process ends, however it ends.
pub struct Reaper(Child);

impl Reaper {
    /// The script gets `arguments` as `$1` and so on.
    pub fn new(script: &str, arguments: &[&str]) -> Self {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("trap '' INT TERM; read _; {script}"), "reaper"]).args(arguments);
        Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("sh"))
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let _ = self.0.wait();
    }
}

/// Sends a signal, by its name.
pub fn signal(pid: u32, name: &str) {
    let status = Command::new("sh").args(["-c", "kill -s $0 $1", name, &pid.to_string()]).status().expect("sh");
    assert!(status.success(), "cannot send {name} to {pid}");
}

/// One running server, with a data folder of its own.
pub struct Process {
    pub child: Child,
    reaper: Option<Reaper>,
}

impl Process {
    /// Returns at once; the server may not answer yet.
    pub fn start(flags: &[String]) -> Self {
        Self::start_in(|folder| {
            let mut etcd = Command::new(&*BINARY);
            etcd.arg("--data-dir").arg(folder.join("data")).args(flags).arg("--log-level=error");
            etcd
        })
    }

    /// The same for any program, whose command may use the folder.
    pub fn start_in(command: impl FnOnce(&Path) -> Command) -> Self {
        let folder = tempfile::Builder::new().prefix("trimtab-server").tempdir().expect("a temporary folder").keep();
        let log = std::fs::File::create(folder.join("log")).expect("a log file");
        let child = command(&folder).stdout(Stdio::null()).stderr(log).spawn().expect("the server");
        let reaper = Reaper::new(r#"kill -9 "$1"; rm -rf "$2""#, &[&child.id().to_string(), &folder.to_string_lossy()]);
        Self { child, reaper: Some(reaper) }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // The process is reaped last, so that its id is never another's when it is killed.
        self.reaper = None;
        let _ = self.child.wait();
    }
}
