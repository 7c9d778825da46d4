//! What the operating system says of this machine and its processes.

use std::fs::read_to_string;
use std::io;
use std::path::{Path, PathBuf};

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

/// A field of a process's status line, numbered as in `proc(5)`. The second may hold spaces.
fn stat(pid: i32, field: usize) -> Option<String> {
    let stat = read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(field - 3).map(str::to_owned)
}

/// When a process started.
pub(super) fn birth(pid: i32) -> Option<String> {
    stat(pid, 22)
}

/// The processes of a group, but for those that have ended and only wait to be reaped.
pub(super) fn members(group: i32) -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(move |&pid| stat(pid, 5) == Some(group.to_string()) && stat(pid, 3).is_some_and(|state| state != "Z"))
}

/// Whether a process was started with this `NAME=value`.
pub(super) fn has_variable(pid: i32, setting: &str) -> bool {
    let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|byte| *byte == 0).any(|entry| entry == setting.as_bytes())
}

/// This very program, even if an upgrade has replaced its file.
pub(super) fn own_program() -> io::Result<PathBuf> {
    let link = Path::new("/proc/self/exe");
    if link.exists() { Ok(link.to_owned()) } else { std::env::current_exe() }
}
