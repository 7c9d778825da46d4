//! Reads logs from the folders of this machine's cells, with no daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use trimtab::cell::logs::{Reader, owner_of};
use trimtab::describe::layout::joined;
use trimtab_schemas::check::cut;

use super::{LOOK_INTERVAL, Logs};
use crate::cli::arguments::Format;
use crate::cli::cell::CELLS_DIR;
use crate::cli::failure::{Exit, Failure, Outcome};
use crate::cli::storage::DATA_DIR;

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn roots(asked: &Logs) -> Vec<PathBuf> {
    asked.data_dir.clone().map_or_else(|| vec![CELLS_DIR.into(), DATA_DIR.into()], |root| vec![root])
}

/// Each log that is asked for, with its index, and whether `name` is not a process's but an instance's.
fn find(asked: &Logs, name: &str) -> (Vec<(u32, PathBuf)>, bool) {
    let cells = roots(asked).into_iter().flat_map(|root| entries(&root).chain([root]));
    let logs = Vec::from_iter(cells.flat_map(|cell| entries(&cell.join("logs"))));
    let those = |accept: &dyn Fn(&str, u32) -> bool| {
        Vec::from_iter(logs.iter().filter_map(|log| {
            let (process_guid, index) = owner_of(log)?;
            (accept(process_guid, index) && asked.index.is_none_or(|wanted| wanted == index))
                .then(|| (index, log.clone()))
        }))
    };
    let of_process = those(&|process_guid, _| process_guid == name);
    // The planner names an instance after its index and the start of its process's guid.
    let of_instance = those(&|guid, index| name.starts_with(&format!("{}-{index}-", cut(guid, 100))));
    if of_process.is_empty() && !of_instance.is_empty() { (of_instance, true) } else { (of_process, false) }
}

pub(super) fn has_log(asked: &Logs, name: &str) -> bool {
    !find(asked, name).0.is_empty()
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

pub(super) async fn run(asked: &Logs, format: Format, name: &str) -> Outcome {
    let (mut readers, mut query) = (BTreeMap::new(), asked.query());
    loop {
        let (found, is_instance) = find(asked, name);
        query.instance = is_instance.then(|| name.to_owned());
        for (index, path) in found {
            readers
                .entry((index, path.clone()))
                .or_insert_with(|| Reader::new(path, index, query.clone(), asked.follow));
        }
        let is_mixed = readers.keys().map(|(_, path)| cell_of(path)).collect::<BTreeSet<_>>().len() > 1;
        let mut is_known = !readers.is_empty() && (!is_instance || asked.tail == Some(0));
        for ((index, path), reader) in &mut readers {
            let prefix = match is_instance {
                true => String::new(),
                false => prefix(is_mixed.then(|| cell_of(path)), asked.index.is_none().then_some(*index)),
            };
            loop {
                let unreadable =
                    |error| Failure::new(Exit::Other, format_args!("cannot read {}: {error}", path.display()));
                let (lines, is_last) = reader.read().map_err(unreadable)?;
                is_known |= !lines.is_empty();
                asked.show(format, &lines, |_| prefix.clone())?;
                if is_last {
                    break;
                }
            }
        }
        if !asked.follow && !is_known {
            let places = joined(roots(asked).iter().map(|root| root.display()));
            let what = asked.index.map_or(name.to_owned(), |index| format!("{name}/{index}"));
            let cause =
                format!("there is no log of {what} under {places}; without --data-dir, a daemon asks every cell");
            return Err(Failure::new(Exit::NotFound, cause));
        } else if !asked.follow {
            return Ok(());
        }
        query.tail = None;
        tokio::time::sleep(LOOK_INTERVAL).await;
    }
}
