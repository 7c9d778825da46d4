//! The output of copies: one log for each index, in a current and an older file.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

const SWEEP_INTERVAL: Duration = Duration::from_secs(60 * 60);
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Successive instances of an index share its log, so that what a crashed one said can still be read.
pub(super) fn path(logs: &Path, process_guid: &str, index: u32) -> PathBuf {
    logs.join(format!("{process_guid}.{index}.log"))
}

/// The index whose current log this is, if it is one of that process's.
pub fn index_of(path: &Path, process_guid: &str) -> Option<u32> {
    path.file_name()?.to_str()?.strip_prefix(process_guid)?.strip_prefix('.')?.strip_suffix(".log")?.parse().ok()
}

pub fn older(path: &Path) -> PathBuf {
    path.with_extension("log.1")
}

/// Keeps the last of what is written to it, in two files of half its size each.
pub(super) struct CappedLog {
    path: PathBuf,
    file_bytes_max: u64,
}

impl CappedLog {
    pub(super) fn new(path: PathBuf, bytes_max: u64) -> Self {
        Self { path, file_bytes_max: (bytes_max / 2).max(1) }
    }

    /// Opens the file each time, since a sweep, an operator or another instance of the index may have moved it.
    fn append(&self, bytes: &[u8]) -> io::Result<usize> {
        if fs::metadata(&self.path).is_ok_and(|file| file.len() >= self.file_bytes_max) {
            fs::rename(&self.path, older(&self.path))?;
        }
        let mut file = File::options().create(true).append(true).open(&self.path)?;
        let room = self.file_bytes_max.saturating_sub(file.metadata()?.len()).max(1);
        file.write(&bytes[..bytes.len().min(usize::try_from(room).unwrap_or(usize::MAX))])
    }
}

impl Write for CappedLog {
    /// Output that cannot be kept is dropped: a full disk must not block the copy, or break its pipe.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.append(bytes).ok().filter(|written| *written > 0).unwrap_or(bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Deletes the files that nothing has written to for a week.
pub(super) async fn sweep(logs: PathBuf) -> Infallible {
    loop {
        for file in fs::read_dir(&logs).into_iter().flatten().flatten() {
            let age = file.metadata().and_then(|file| file.modified()).ok().and_then(|written| written.elapsed().ok());
            if age > Some(KEPT_FOR)
                && let Err(error) = fs::remove_file(file.path())
            {
                tracing::warn!(%error, "cannot delete an old log");
            }
        }
        tokio::time::sleep(SWEEP_INTERVAL).await;
    }
}
