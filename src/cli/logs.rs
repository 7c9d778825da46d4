//! `trimtab logs`: reads what the cells of this machine have kept of a process's output.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use trimtab_schemas::check::checked_guid;

use super::cell::CELLS_DIR;
use super::failure::{Exit, Failure, Outcome};
use super::output::{joined, print};
use super::storage::DATA_DIR;
use crate::cell::logs::{index_of, older};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// A line with no end is shown once it is this long.
const LINE_BYTES_MAX: usize = 64 * 1024;

#[derive(Args)]
pub(super) struct Logs {
    /// The process
    process_guid: String,
    /// Only this copy. Without it, each line starts with its index
    index: Option<u32>,
    /// Keep printing as more is written
    #[arg(short, long)]
    follow: bool,
    /// Start with the last lines of each copy only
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

    /// Each log that is asked for, with its index.
    fn find(&self) -> Vec<(u32, PathBuf)> {
        let cells = self.roots().into_iter().flat_map(|root| entries(&root).chain([root]));
        let logs = cells
            .flat_map(|cell| entries(&cell.join("logs")))
            .filter_map(|log| Some((index_of(&log, &self.process_guid)?, log)));
        logs.filter(|(index, _)| self.index.is_none_or(|wanted| wanted == *index)).collect()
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

/// How far one log has been read.
struct Reader {
    file: Option<File>,
    unprinted: Vec<u8>,
}

impl Reader {
    /// Reads the rest of the open file, and goes on in the current one if that is another by now.
    fn read_on(&mut self, path: &Path) -> std::io::Result<()> {
        let current = File::open(path).ok();
        self.file.as_mut().map(|file| file.read_to_end(&mut self.unprinted)).transpose()?;
        let inode = |file: &File| file.metadata().map(|file| file.ino()).ok();
        if let Some(current) = current.filter(|current| inode(current) != self.file.as_ref().and_then(inode)) {
            self.file.insert(current).read_to_end(&mut self.unprinted)?;
        }
        Ok(())
    }

    fn take_lines(&mut self, all: bool) -> Vec<String> {
        let whole = self.unprinted.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let end = if all || self.unprinted.len() - whole > LINE_BYTES_MAX { self.unprinted.len() } else { whole };
        String::from_utf8_lossy(self.unprinted.drain(..end).as_slice())
            .lines()
            .map(|line| line.replace('\t', "    "))
            .collect()
    }
}

pub(super) async fn run(asked: Logs) -> Outcome {
    checked_guid(&asked.process_guid)?;
    let (mut readers, mut tail): (BTreeMap<(u32, PathBuf), Reader>, _) = (BTreeMap::new(), asked.tail);
    loop {
        for (index, path) in asked.find() {
            readers
                .entry((index, path))
                .or_insert_with_key(|(_, path)| Reader { file: File::open(older(path)).ok(), unprinted: Vec::new() });
        }
        if readers.is_empty() && !asked.follow {
            let places = joined(asked.roots().iter().map(|root| root.display()));
            let copy =
                asked.index.map_or(asked.process_guid.clone(), |index| format!("{}/{index}", asked.process_guid));
            let cause = format!(
                "there is no log of {copy} under {places}; run this on the copy's machine, with its cell's --data-dir"
            );
            return Err(Failure::new(Exit::NotFound, cause));
        }
        let is_mixed = readers.keys().map(|(_, path)| cell_of(path)).collect::<BTreeSet<_>>().len() > 1;
        for ((index, path), reader) in &mut readers {
            reader
                .read_on(path)
                .map_err(|error| Failure::new(Exit::Other, format_args!("cannot read {}: {error}", path.display())))?;
            let lines = reader.take_lines(!asked.follow);
            let prefix = prefix(is_mixed.then(|| cell_of(path)), asked.index.is_none().then_some(*index));
            let shown = &lines[lines.len().saturating_sub(tail.unwrap_or(usize::MAX))..];
            print(&shown.iter().map(|line| format!("{prefix}{line}\n")).collect::<String>())?;
        }
        if !asked.follow {
            return Ok(());
        }
        tail = None;
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
