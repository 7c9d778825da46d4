//! What the operating system says of this machine and its processes.

use std::fs::read_to_string;
use std::io;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// All its memory, where the system says.
pub fn memory_mb() -> Option<u64> {
    let info = read_to_string("/proc/meminfo").ok()?;
    let kilobytes: u64 = info.strip_prefix("MemTotal:")?.split_whitespace().next()?.parse().ok()?;
    Some(kilobytes / 1024)
}

/// The size of the file system that has, or will have, this path.
pub fn disk_mb(path: &Path) -> Option<u64> {
    let system = std::path::absolute(path).ok()?.ancestors().find_map(|path| rustix::fs::statvfs(path).ok())?;
    Some(system.f_blocks.saturating_mul(system.f_frsize) >> 20)
}

/// Differs after every restart of the machine.
pub(super) fn boot() -> Option<String> {
    read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// Raises the soft limit on open files as far as it may go, and returns the one that there was.
pub fn raise_files_max() -> Option<u64> {
    let files = getrlimit(Resource::Nofile);
    // If this fails, the limit stays as it is.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    files.current
}

/// Whether an error says that this machine has run out of something, and nothing of what was being tried.
pub(super) fn is_shortage(error: &io::Error) -> bool {
    let shortages = [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS, Errno::AGAIN, Errno::NOSPC, Errno::DQUOT];
    Errno::from_io_error(error).is_some_and(|errno| shortages.contains(&errno))
}

/// Does `step` again for as long as it fails for a shortage. `tell` is given the first such error.
pub(super) async fn despite_shortages<T, F: Future<Output = io::Result<T>>>(
    step: impl Fn() -> F,
    tell: fn(io::Error),
) -> io::Result<T> {
    let mut tell = Some(tell);
    loop {
        match step().await {
            Err(error) if is_shortage(&error) => tell.take().unwrap_or(drop)(error),
            outcome => return outcome,
        }
        tokio::time::sleep(super::PAUSE_MAX).await;
    }
}

/// The id of every process.
pub(super) fn pids() -> io::Result<Vec<i32>> {
    let pid = |entry: io::Result<std::fs::DirEntry>| entry.map(|entry| entry.file_name().to_str()?.parse().ok());
    std::fs::read_dir("/proc")?.filter_map(|entry| pid(entry).transpose()).collect()
}

/// One of a process's files in `/proc`. None if the process has gone or is hidden from us.
pub(super) fn about(pid: i32, file: &str) -> io::Result<Option<String>> {
    match std::fs::read(format!("/proc/{pid}/{file}")) {
        Err(error) if is_shortage(&error) => Err(error),
        bytes => Ok(bytes.ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())),
    }
}

pub(super) struct Stat {
    pub(super) parent: i32,
    /// When it started, in clock ticks. With its id, that names a process until the machine restarts.
    pub(super) birth: u64,
}

/// None if the process has ended, even if it still waits to be reaped.
pub(super) fn stat(pid: i32) -> io::Result<Option<Stat>> {
    let parse = |text: String| {
        let fields = Vec::from_iter(text.rsplit_once(')')?.1.split_whitespace());
        // Numbered as in `proc(5)`, where the second is the name, which may hold spaces.
        let field = |number: usize| fields.get(number - 3).copied();
        // A process whose first thread has ended looks like a zombie, and still has other threads.
        let has_ended = matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1");
        Some(Stat { parent: field(4)?.parse().ok()?, birth: field(22)?.parse().ok()? }).filter(|_| !has_ended)
    };
    Ok(about(pid, "stat")?.and_then(parse))
}
