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

/// When a process started. It is the 22nd field, and the second may hold spaces.
pub(super) fn birth(pid: i32) -> Option<String> {
    let stat = read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(')')?.1.split_whitespace().nth(19).map(str::to_owned)
}

/// This very program, even if an upgrade has replaced its file.
pub(super) fn own_program() -> io::Result<PathBuf> {
    let link = Path::new("/proc/self/exe");
    if link.exists() { Ok(link.to_owned()) } else { std::env::current_exe() }
}
