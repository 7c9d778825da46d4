//! The cell's folder: what it has started, for its keepers and for its own next start.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use trimtab::{Epoch, HealthCheck, Instance, PortMapping, Readiness};

use super::command::Command;

pub(super) const LAUNCH: &str = "launch.json";
/// Locked for as long as the keeper lives.
pub(super) const LOCK: &str = "lock";
pub(super) const STARTED: &str = "started.json";
/// The copy has been sent SIGTERM. It holds the grace that is left to its group.
pub(super) const STOPPING: &str = "stopping.json";
pub(super) const ENDED: &str = "ended.json";

/// All that is needed to start a copy, and to look after it with no daemon in reach.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Launch {
    pub(super) instance: Instance,
    pub(super) domain: String,
    /// The store that last listed it.
    pub(super) store: Option<Epoch>,
    pub(super) commands: Vec<Command>,
    pub(super) ports: Vec<PortMapping>,
    pub(super) readiness: Option<Readiness>,
    pub(super) stop_grace_ms: u64,
    pub(super) game: Option<Game>,
    pub(super) log: PathBuf,
    pub(super) log_bytes: u64,
}

/// What a fleet's copy has besides.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Game {
    pub(super) namespace: String,
    pub(super) sdk_port: u16,
    pub(super) health: HealthCheck,
}

/// Writes a file whole or not at all.
pub(super) fn write(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("draft");
    fs::write(&draft, serde_json::to_vec(value)?)?;
    fs::rename(draft, path)
}

pub(super) fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

/// The file, locked, unless another process has it so.
pub(super) fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().create(true).append(true).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

pub(super) struct Folder {
    root: PathBuf,
    _lock: File,
}

impl Folder {
    /// Only its owner may read it, since launches hold users' environments.
    pub(super) fn open(root: &Path, cell_id: &str) -> io::Result<Self> {
        let open = || {
            ["instances", "logs"]
                .into_iter()
                .try_for_each(|part| DirBuilder::new().recursive(true).mode(0o700).create(root.join(part)))?;
            let lock = try_lock(&root.join(LOCK))?.ok_or_else(|| io::Error::other("another cell is using it"))?;
            match read::<String>(&root.join("id.json")) {
                Ok(owner) if owner != cell_id => {
                    return Err(io::Error::other(format!("it belongs to the cell {owner}")));
                }
                Ok(_) => {}
                Err(_) => write(&root.join("id.json"), &cell_id)?,
            }
            Ok(Self { root: root.canonicalize()?, _lock: lock })
        };
        open().map_err(|error: io::Error| {
            io::Error::new(error.kind(), format!("cannot use the folder {}: {error}", root.display()))
        })
    }

    pub(super) fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    /// The store has checked that an instance guid is a plain name.
    pub(super) fn of(&self, instance: &Instance) -> PathBuf {
        self.root.join("instances").join(&instance.instance_guid)
    }

    /// The copies that an earlier run of the cell started and has not reported the end of.
    pub(super) fn left_behind(&self) -> io::Result<Vec<Launch>> {
        let mut launches = Vec::new();
        for entry in fs::read_dir(self.root.join("instances"))? {
            let folder = entry?.path();
            match read(&folder.join(LAUNCH)) {
                Ok(launch) => launches.push(launch),
                // A keeper is started only after its launch is written, so with none alive nothing runs from here.
                Err(_) if try_lock(&folder.join(LOCK)).is_ok_and(|lock| lock.is_some()) => fs::remove_dir_all(folder)?,
                Err(error) if error.kind() == ErrorKind::NotADirectory => {}
                Err(error) => {
                    return Err(io::Error::other(format!("cannot read what runs in {}: {error}", folder.display())));
                }
            }
        }
        Ok(launches)
    }
}
