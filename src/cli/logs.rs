//! `trimtab logs`: reads what the cells of this machine have kept of a process's output.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use trimtab::cell::logs::{Entry, LINE_BYTES_MAX, older, owner_of};
use trimtab_schemas::check::{checked_guid, cut};

use super::arguments::namespaced;
use super::cell::CELLS_DIR;
use super::failure::{Exit, Failure, Outcome};
use super::output::{complain, joined, print};
use super::storage::DATA_DIR;

const LOOK_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Args)]
pub(super) struct Logs {
    /// A process, or one instance or game server
    name: String,
    /// Only this index. Without it, each line starts with its index
    index: Option<u32>,
    /// Keep printing as more is written
    #[arg(short, long)]
    follow: bool,
    /// Show when each line was written
    #[arg(short, long)]
    timestamps: bool,
    /// Show which instance wrote each line
    #[arg(long)]
    instances: bool,
    /// Start with the last lines of each index only
    #[arg(long, value_name = "LINES")]
    tail: Option<usize>,
    /// The folder of a cell or of `trimtab dev` [default: those that they use by default]
    #[arg(long, env = "TRIMTAB_CELL_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Logs {
    fn roots(&self) -> Vec<PathBuf> {
        self.data_dir.clone().map_or_else(|| vec![CELLS_DIR.into(), DATA_DIR.into()], |root| vec![root])
    }

    /// Each log that is asked for, with its index, and `name` again if that is not a process's but an instance's.
    fn find<'n>(&self, name: &'n str) -> (Vec<(u32, PathBuf)>, Option<&'n str>) {
        let cells = self.roots().into_iter().flat_map(|root| entries(&root).chain([root]));
        let logs = Vec::from_iter(cells.flat_map(|cell| entries(&cell.join("logs"))));
        let those = |accept: &dyn Fn(&str, u32) -> bool| {
            Vec::from_iter(logs.iter().filter_map(|log| {
                let (process_guid, index) = owner_of(log)?;
                (accept(process_guid, index) && self.index.is_none_or(|wanted| wanted == index))
                    .then(|| (index, log.clone()))
            }))
        };
        let of_process = those(&|process_guid, _| process_guid == name);
        // The planner names an instance after its index and the start of its process's guid.
        let of_instance = those(&|guid, index| name.starts_with(&format!("{}-{index}-", cut(guid, 100))));
        if of_process.is_empty() && !of_instance.is_empty() { (of_instance, Some(name)) } else { (of_process, None) }
    }

    fn show(&self, prefix: &str, line: &Line) -> String {
        let (time, instance) = line.origin.as_ref().map_or(("-", "-"), |(time, instance)| (time, instance));
        let asked = [(self.timestamps, time), (self.instances, instance)].into_iter().filter(|(is_asked, _)| *is_asked);
        let text = String::from_utf8_lossy(line.text.strip_suffix(b"\r").unwrap_or(&line.text)).replace('\t', "    ");
        format!("{prefix}{}{text}\n", asked.map(|(_, part)| format!("{part} | ")).collect::<String>())
    }
}

/// The folder of the cell that keeps a log.
fn cell_of(log: &Path) -> &Path {
    log.ancestors().nth(2).unwrap_or(log)
}

/// What each line starts with: whichever of its cell and its index tell it from the other lines.
fn prefix(cell: Option<&Path>, index: Option<u32>) -> String {
    let cell = cell.map(|cell| cell.file_name().unwrap_or(cell.as_os_str()).display().to_string());
    cell.into_iter().chain(index.map(|index| index.to_string())).map(|part| part + " | ").collect()
}

/// A whole line, with its time and its instance if the log has them.
struct Line {
    origin: Option<(String, String)>,
    text: Vec<u8>,
}

/// How far one log has been read.
#[derive(Default)]
struct Reader {
    file: Option<File>,
    unparsed: Vec<u8>,
    /// The lines that their instances have not finished. Two instances of an index may write at once.
    unfinished: BTreeMap<Option<String>, Line>,
}

fn inode(file: &File) -> Option<u64> {
    file.metadata().map(|file| file.ino()).ok()
}

/// A log's older and current file, with no rotation between the opening of the one and of the other.
fn open_both(path: &Path) -> [Option<File>; 2] {
    loop {
        let [before, current, after] = [&older(path), path, &older(path)].map(|path| File::open(path).ok());
        if before.as_ref().and_then(inode) == after.as_ref().and_then(inode) {
            return [before, current];
        }
    }
}

impl Reader {
    /// Reads the rest of the open file, and the files that have followed it. If rotation has dropped the open file,
    /// others may have gone with it: then it stops at that gap and returns true, and the next call goes on after it.
    fn read_on(&mut self, path: &Path) -> std::io::Result<bool> {
        let files = open_both(path);
        self.file.as_mut().map(|file| file.read_to_end(&mut self.unparsed)).transpose()?;
        let is_open =
            |file: &Option<File>| file.as_ref().zip(self.file.as_ref()).is_some_and(|(a, b)| inode(a) == inode(b));
        let position = files.iter().position(is_open);
        if position.is_none() && files[0].is_some() && self.file.take().is_some() {
            return Ok(true);
        }
        for file in files.into_iter().skip(position.map_or(0, |position| position + 1)).flatten() {
            self.file.insert(file).read_to_end(&mut self.unparsed)?;
        }
        Ok(false)
    }

    fn take_lines(&mut self, all: bool) -> Vec<Line> {
        let whole = self.unparsed.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let end = if all || self.unparsed.len() - whole > 2 * LINE_BYTES_MAX { self.unparsed.len() } else { whole };
        let mut lines = Vec::new();
        for entry in self.unparsed.drain(..end).as_slice().split_inclusive(|byte| *byte == b'\n') {
            let Entry { origin, text, is_whole } = Entry::parse(entry.strip_suffix(b"\n").unwrap_or(entry));
            let origin = origin.map(|(time, instance)| (time.to_owned(), instance.to_owned()));
            let writer = origin.as_ref().map(|(_, instance)| instance.clone());
            let mut line = self.unfinished.remove(&writer).unwrap_or(Line { origin, text: Vec::new() });
            line.text.extend_from_slice(text);
            if is_whole || (!all && line.text.len() >= LINE_BYTES_MAX) {
                lines.push(line);
            } else {
                self.unfinished.insert(writer, line);
            }
        }
        lines.extend(self.unfinished.extract_if(.., |_, _| all).map(|(_, line)| line));
        lines
    }
}

pub(super) async fn run(asked: Logs) -> Outcome {
    let name = checked_guid(namespaced(&asked.name).1)?;
    let (mut readers, mut tail): (BTreeMap<(u32, PathBuf), Reader>, _) = (BTreeMap::new(), asked.tail);
    loop {
        let (found, instance) = asked.find(name);
        for log in found {
            readers.entry(log).or_default();
        }
        let is_mixed = readers.keys().map(|(_, path)| cell_of(path)).collect::<BTreeSet<_>>().len() > 1;
        let mut is_known = instance.is_none() && !readers.is_empty();
        for ((index, path), reader) in &mut readers {
            let is_at_gap = reader
                .read_on(path)
                .map_err(|error| Failure::new(Exit::Other, format_args!("cannot read {}: {error}", path.display())))?;
            let mut lines = reader.take_lines(is_at_gap || !asked.follow);
            lines.retain(|line| instance.is_none() || instance == line.origin.as_ref().map(|(_, writer)| &**writer));
            is_known |= !lines.is_empty();
            let prefix = match instance {
                Some(_) => String::new(),
                None => prefix(is_mixed.then(|| cell_of(path)), asked.index.is_none().then_some(*index)),
            };
            let shown = &lines[lines.len().saturating_sub(tail.unwrap_or(usize::MAX))..];
            print(&shown.iter().map(|line| asked.show(&prefix, line)).collect::<String>())?;
            if is_at_gap {
                let cause =
                    "was rotated faster than it was read, so lines may be missing here; see the cell's --log-kb";
                complain("warning", &format!("{} {cause}", path.display()));
            }
        }
        if !asked.follow && !is_known {
            let places = joined(asked.roots().iter().map(|root| root.display()));
            let what = asked.index.map_or(name.to_owned(), |index| format!("{name}/{index}"));
            let cause = format!(
                "there is no log of {what} under {places}; run this on the instance's machine, with its cell's --data-dir"
            );
            return Err(Failure::new(Exit::NotFound, cause));
        } else if !asked.follow {
            return Ok(());
        }
        tail = None;
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
