//! Reads one index's log a piece at a time, through its rotations.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{Entry, LINE_BYTES_MAX, older};
use crate::{LogLine, LogQuery, Timestamp};

const PIECE_BYTES: u64 = 128 * 1024;

/// A line whose instance has not finished it.
struct Unfinished {
    time: Option<Timestamp>,
    text: Vec<u8>,
}

/// How far one log has been read.
pub struct Reader {
    path: PathBuf,
    index: u32,
    query: LogQuery,
    /// A line that has grown this long is given as far as it has got.
    line_bytes_max: usize,
    file: Option<File>,
    /// The files that come after the open one. None between two passes.
    later: Option<VecDeque<File>>,
    /// Rotation has dropped the open file, so others may have gone with it.
    is_before_gap: bool,
    unparsed: Vec<u8>,
    /// By instance, since two instances of an index may write at once.
    unfinished: BTreeMap<Option<String>, Unfinished>,
    /// During the first pass, its last lines so far.
    tail: Option<VecDeque<LogLine>>,
}

fn inode(file: &File) -> Option<u64> {
    file.metadata().map(|file| file.ino()).ok()
}

/// A log's older and current file, with no rotation between the opening of the one and of the other.
fn open_both(path: &Path) -> io::Result<[Option<File>; 2]> {
    let open = |path: &Path| match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    };
    loop {
        let (before, current, after) = (open(&older(path))?, open(path)?, open(&older(path))?);
        if before.as_ref().and_then(inode) == after.as_ref().and_then(inode) {
            return Ok([before, current]);
        }
    }
}

impl Reader {
    /// Nothing is opened yet. With `splits`, no line grows much beyond 64 KiB.
    pub fn new(path: PathBuf, index: u32, query: LogQuery, splits: bool) -> Self {
        let (file, later, is_before_gap, unparsed, unfinished) = Default::default();
        let line_bytes_max = if splits { LINE_BYTES_MAX } else { usize::MAX };
        Self {
            path,
            index,
            line_bytes_max,
            tail: query.tail.map(|_| VecDeque::new()),
            query,
            file,
            later,
            is_before_gap,
            unparsed,
            unfinished,
        }
    }

    /// The files after the open one. They are found before that is read to its end, so nothing is written to it unseen.
    fn find_later(&mut self) -> io::Result<VecDeque<File>> {
        let (files, open) = (open_both(&self.path)?, self.file.as_ref().and_then(inode));
        let position = files.iter().position(|file| open.is_some() && file.as_ref().and_then(inode) == open);
        self.is_before_gap = position.is_none() && files[0].is_some() && open.is_some();
        Ok(files.into_iter().skip(position.map_or(0, |position| position + 1)).flatten().collect())
    }

    /// Gives a line unless the query leaves it out.
    fn emit(&self, instance: Option<String>, Unfinished { time, text }: Unfinished, lines: &mut Vec<LogLine>) {
        if self.query.wants(instance.as_deref()) && time >= self.query.since {
            let mut line = LogLine::default();
            (line.index, line.instance, line.time) = (Some(self.index), instance, time);
            line.text = String::from_utf8_lossy(text.strip_suffix(b"\r").unwrap_or(&text)).into_owned();
            lines.push(line);
        }
    }

    /// With `all`, also what has no end yet.
    fn take_lines(&mut self, all: bool) -> Vec<LogLine> {
        let whole = self.unparsed.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let end = if all || self.unparsed.len() - whole > 2 * LINE_BYTES_MAX { self.unparsed.len() } else { whole };
        let (rest, mut lines) = (self.unparsed.split_off(end), Vec::new());
        for entry in std::mem::replace(&mut self.unparsed, rest).split_inclusive(|byte| *byte == b'\n') {
            let Entry { origin, text, is_whole } = Entry::parse(entry.strip_suffix(b"\n").unwrap_or(entry));
            let (time, instance) = origin.map(|(time, instance)| (time, instance.to_owned())).unzip();
            let mut line = self.unfinished.remove(&instance).unwrap_or(Unfinished { time, text: Vec::new() });
            line.text.extend_from_slice(text);
            if is_whole || line.text.len() >= self.line_bytes_max {
                self.emit(instance, line, &mut lines);
            } else {
                self.unfinished.insert(instance, line);
            }
        }
        if all {
            std::mem::take(&mut self.unfinished)
                .into_iter()
                .for_each(|(instance, line)| self.emit(instance, line, &mut lines));
        }
        lines
    }

    /// Some more lines, and whether they are the last that had been written when this pass began. The next call after
    /// that begins another pass.
    pub fn read(&mut self) -> io::Result<(Vec<LogLine>, bool)> {
        let mut later = self.later.take().map_or_else(|| self.find_later(), Ok)?;
        let read = self.file.as_mut().map(|file| file.take(PIECE_BYTES).read_to_end(&mut self.unparsed)).transpose()?;
        let is_at_end = read != Some(PIECE_BYTES as usize);
        let (is_last, is_at_gap) =
            (is_at_end && later.is_empty(), is_at_end && std::mem::take(&mut self.is_before_gap));
        if is_at_end && !is_last {
            self.file = later.pop_front();
        }
        self.later = (!is_last).then_some(later);
        let mut lines = self.take_lines(is_at_gap || (is_last && !self.query.follow));
        if let Some(tail) = &mut self.tail {
            tail.extend(lines.drain(..));
            tail.drain(..tail.len().saturating_sub(self.query.tail.unwrap_or(u32::MAX) as usize));
        }
        lines.extend(self.tail.take_if(|_| is_last).into_iter().flatten());
        if is_at_gap {
            let (name, cause) =
                (self.path.display(), "was rotated faster than it was read, so lines may be missing here");
            lines.push(LogLine::warning(format!("{name} {cause}; see the cell's --log-kb")));
        }
        Ok((lines, is_last))
    }
}
