//! The output of instances: one log for each index, in a current and an older file.

pub(super) mod feed;
mod reader;

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

pub use reader::Reader;

use super::folder::make_private;
use crate::Timestamp;

/// A line with no end is written, and shown, once it is this long.
const LINE_BYTES_MAX: usize = 64 * 1024;
const WHOLE: &str = " |> ";
const PIECE: &str = " |+ ";
const COLLECT_INTERVAL: Duration = Duration::from_secs(60 * 60);
const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Successive instances of an index share its log, so that what a crashed one said can still be read.
pub(super) fn path(logs: &Path, process_guid: &str, index: u32) -> PathBuf {
    logs.join(format!("{process_guid}.{index}.log"))
}

/// The process and the index whose current log this is.
pub fn owner_of(path: &Path) -> Option<(&str, u32)> {
    let (process_guid, index) = path.file_name()?.to_str()?.strip_suffix(".log")?.split_once('.')?;
    Some((process_guid, index.parse().ok()?))
}

/// The indices of a process that have a log.
fn indices(logs: &Path, process_guid: &str) -> Vec<u32> {
    let paths = fs::read_dir(logs).into_iter().flatten().flatten().map(|entry| entry.path());
    paths
        .filter_map(|path| owner_of(&path).filter(|(owner, _)| *owner == process_guid).map(|(_, index)| index))
        .collect()
}

fn older(path: &Path) -> PathBuf {
    path.with_extension("log.1")
}

/// A line of a log, or a piece of one that the instance had not finished. A piece may end within a character.
struct Entry<'a> {
    /// When the shim read it and whose it is. The lines of release 0.1.0 have neither.
    origin: Option<(Timestamp, &'a str)>,
    text: &'a [u8],
    is_whole: bool,
}

impl<'a> Entry<'a> {
    /// Reads `TIME INSTANCE |> text`, or `|+` for a piece.
    fn parse(line: &'a [u8]) -> Self {
        let stamped = || {
            let mut words = line.splitn(3, |byte| *byte == b' ').map(str::from_utf8);
            let (time, instance) = (words.next()?.ok()?, words.next()?.ok()?);
            let at = humantime::parse_rfc3339(time).ok()?.into();
            let rest = &line[time.len() + 1 + instance.len()..];
            let text = rest.strip_prefix(WHOLE.as_bytes()).or_else(|| rest.strip_prefix(PIECE.as_bytes()))?;
            Some(Self { origin: Some((at, instance)), text, is_whole: rest.starts_with(WHOLE.as_bytes()) })
        };
        stamped().unwrap_or(Self { origin: None, text: line, is_whole: true })
    }
}

/// Keeps the last lines of an instance's output, in two files of half its size each.
pub(super) struct CappedLog {
    path: PathBuf,
    instance_guid: String,
    file_bytes_max: usize,
    /// The start of a line whose end has not come.
    unfinished: Vec<u8>,
    /// The last byte that came was not the end of a line.
    is_in_line: bool,
}

impl CappedLog {
    pub(super) fn new(path: PathBuf, instance_guid: String, bytes_max: u64) -> Self {
        let file_bytes_max = usize::try_from(bytes_max / 2).unwrap_or(usize::MAX);
        Self { path, instance_guid, file_bytes_max, unfinished: Vec::new(), is_in_line: false }
    }

    pub(super) fn has_unfinished_line(&self) -> bool {
        !self.unfinished.is_empty()
    }

    /// Writes the lines that `bytes` finish.
    pub(super) fn write(&mut self, bytes: &[u8]) {
        self.unfinished.extend_from_slice(bytes);
        self.is_in_line = bytes.last().map_or(self.is_in_line, |last| *last != b'\n');
        let whole = self.unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        self.write_out(if self.unfinished.len() - whole >= LINE_BYTES_MAX { self.unfinished.len() } else { whole });
    }

    /// Writes an unfinished line as a piece, so that it can be read now.
    pub(super) fn flush(&mut self) {
        self.write_out(self.unfinished.len());
    }

    /// Adds a line of the shim's own.
    pub(super) fn say(&mut self, line: &str) {
        let gap = if self.is_in_line { "\n" } else { "" };
        self.write(format!("{gap}[trimtab] {line}\n").as_bytes());
    }

    fn write_out(&mut self, count: usize) {
        let head = format!("{} {}", humantime::format_rfc3339_millis(SystemTime::now()), self.instance_guid);
        let text_bytes_max = self.file_bytes_max.saturating_sub(head.len() + WHOLE.len() + 1).max(1);
        let mut entries = Vec::new();
        for mut rest in self.unfinished[..count].split_inclusive(|byte| *byte == b'\n') {
            while !rest.is_empty() {
                let text = rest.strip_suffix(b"\n").filter(|text| text.len() <= text_bytes_max);
                let (mark, text) = text.map_or((PIECE, &rest[..rest.len().min(text_bytes_max)]), |text| (WHOLE, text));
                [head.as_bytes(), mark.as_bytes(), text, b"\n"].iter().for_each(|part| entries.extend_from_slice(part));
                rest = &rest[text.len() + usize::from(mark == WHOLE)..];
            }
        }
        self.unfinished = self.unfinished.split_off(count);
        // Output that cannot be kept is dropped: a full disk must not block the instance.
        let _ = self.append(&entries);
    }

    /// Opens the file each time, since garbage collection, an operator or another instance of the index may have moved it.
    fn append(&self, mut entries: &[u8]) -> io::Result<()> {
        while !entries.is_empty() {
            let open = || File::options().create(true).append(true).open(&self.path);
            let mut file =
                open().or_else(|_| make_private(self.path.parent().unwrap_or(&self.path)).and_then(|()| open()))?;
            let found = file.metadata()?;
            let room = self.file_bytes_max.saturating_sub(usize::try_from(found.len()).unwrap_or(usize::MAX));
            let last_that_fits = entries[..room.min(entries.len())].iter().rposition(|byte| *byte == b'\n');
            // The lock keeps two instances of an index from both rotating, which would lose a file.
            if last_that_fits.is_none() && found.len() > 0 && file.try_lock().is_ok() {
                if fs::metadata(&self.path).is_ok_and(|current| current.ino() == found.ino()) {
                    fs::rename(&self.path, older(&self.path))?;
                }
                continue;
            }
            let last = last_that_fits.or_else(|| entries.iter().position(|byte| *byte == b'\n'));
            let (now, later) = entries.split_at(last.map_or(entries.len(), |last| last + 1));
            file.write_all(now).inspect_err(|_| drop(file.set_len(found.len())))?;
            entries = later;
        }
        Ok(())
    }
}

/// Deletes the files that nothing has written to for a week.
pub(super) async fn collect_garbage(logs: PathBuf) -> Infallible {
    loop {
        for file in fs::read_dir(&logs).into_iter().flatten().flatten() {
            let age = file.metadata().and_then(|file| file.modified()).ok().and_then(|written| written.elapsed().ok());
            if age > Some(KEPT_FOR)
                && let Err(error) = fs::remove_file(file.path())
            {
                tracing::warn!(%error, "cannot delete an old log");
            }
        }
        tokio::time::sleep(COLLECT_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_output_arrives_the_files_hold_its_last_lines_whole() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let folder = tempfile::TempDir::new().unwrap();
            let path = path(folder.path(), "web", 0);
            let mut log = CappedLog::new(path.clone(), "k1".to_owned(), 2048);
            let lines = Vec::from_iter((0..100).map(|number| format!("{number} {}", "é".repeat(random.usize(..80)))));
            (lines.join("\n") + "\n").as_bytes().chunks(random.usize(1..900)).for_each(|chunk| log.write(chunk));

            let files = [older(&path), path].map(|file| fs::read_to_string(file).unwrap());
            assert!(files.iter().all(|file| file.len() <= 1024 && file.ends_with('\n')));
            let kept =
                Vec::from_iter(files.iter().flat_map(|file| file.lines()).map(|line| Entry::parse(line.as_bytes())));
            assert!(kept.len() > 4 && kept.iter().all(|entry| entry.is_whole && entry.origin.unwrap().1 == "k1"));
            assert!(kept.iter().rev().zip(lines.iter().rev()).all(|(entry, line)| entry.text == line.as_bytes()));
        }
    }
}
