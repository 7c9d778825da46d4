//! The cell's folder: what it has started, for its own next start.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::launch::{LAUNCH, Launch};
use super::machine;
use super::mark::Tag;
use super::volumes::Volume;
use crate::Instance;

const ID: &str = "id.json";
const SEED: &str = "seed.json";
const INSTANCES: &str = "instances";
const LOGS: &str = "logs";
const FILES: &str = "files";
const STICKY: &str = "sticky";
const HELPER: &str = "helper";
const IN_USE: &str = "another cell is using it";
/// Room for a launch and a few calls.
const TRIAL_BYTES: usize = 64 * 1024;

/// Writes a file whole or not at all.
pub(super) fn write(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension(format!("draft-{}", std::process::id()));
    let written = fs::write(&draft, serde_json::to_vec(value)?).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// None if the file is absent, or was left unfinished by a loss of power. Any other error says nothing of it.
pub(super) fn read<T: DeserializeOwned>(path: &Path) -> io::Result<Option<T>> {
    match fs::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        bytes => Ok(serde_json::from_slice(&bytes?).ok()),
    }
}

/// Only its owner may read the folder, since it holds users' output and files.
pub(super) fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub(super) struct Folder {
    root: PathBuf,
    cell_id: String,
    /// The machine's boot id when the folder was made. Machines cloned from one image differ in that.
    seed: String,
    /// The cell's part of its instances' marks. It depends on no file.
    pub(super) tag: Tag,
    /// Root may start a cell on the folder of another user, whose shims still run.
    pub(super) owner: u32,
    _lock: File,
    /// A second lock, which deleting the folder does not break.
    _name: UnixDatagram,
}

impl Folder {
    pub(super) fn open(root: &Path, cell_id: &str) -> io::Result<Self> {
        // An instance that runs as another user must be able to reach its own folders.
        DirBuilder::new().recursive(true).mode(0o711).create(root.parent().unwrap_or(root))?;
        make_private(root)?;
        let root = root.canonicalize()?;
        let lock = File::options().create(true).append(true).open(root.join("lock"))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other(IN_USE),
            TryLockError::Error(error) => error,
        })?;
        if let Some(owner) = read::<String>(&root.join(ID))?.filter(|owner| owner != cell_id) {
            return Err(io::Error::other(format!("it belongs to the cell {owner}")));
        }
        // Cells in two containers may share an id, a path and a network.
        let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        let tag = Tag::of(&[cell_id.as_bytes(), root.as_os_str().as_bytes(), namespace.as_os_str().as_bytes()]);
        let name = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("trimtab/{tag}"))?)
            .map_err(|error| if error.kind() == ErrorKind::AddrInUse { io::Error::other(IN_USE) } else { error })?;
        let seed = read(&root.join(SEED))?.or_else(machine::boot).unwrap_or_default();
        Ok(Self {
            owner: root.metadata()?.uid(),
            root,
            cell_id: cell_id.to_owned(),
            seed,
            tag,
            _lock: lock,
            _name: name,
        })
    }

    /// Names this agent to the store. It stays the same across restarts of the cell and of its machine.
    pub(super) fn agent(&self, host: &str) -> String {
        let (system, root) = (rustix::system::uname(), self.root.as_os_str().as_bytes());
        Tag::of(&[self.seed.as_bytes(), system.nodename().to_bytes(), root, host.as_bytes()]).to_string()
    }

    pub(super) fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn logs(&self) -> PathBuf {
        self.root.join(LOGS)
    }

    /// The store has checked that an instance guid is a plain name.
    pub(super) fn of(&self, instance: &Instance) -> PathBuf {
        self.root.join(INSTANCES).join(&instance.instance_guid)
    }

    pub(super) fn helper(&self) -> PathBuf {
        self.root.join(HELPER)
    }

    pub(super) fn files_of(&self, instance: &Instance) -> Volume {
        Volume(self.root.join(FILES).join(&instance.instance_guid))
    }

    pub(super) fn sticky_of(&self, instance: &Instance) -> Volume {
        Volume(self.root.join(STICKY).join(format!("{}.{}", instance.process_guid, instance.index)))
    }

    /// Lets any user pass through to a folder that is its own, and list nothing on the way.
    pub(super) fn make_volumes_reachable(&self) -> io::Result<()> {
        [self.root.clone(), self.root.join(FILES), self.root.join(STICKY)].into_iter().try_for_each(|folder| {
            make_private(&folder)?;
            fs::set_permissions(&folder, fs::Permissions::from_mode(folder.metadata()?.mode() | 0o011))
        })
    }

    fn holder_file(&self, instance: &Instance) -> PathBuf {
        self.root.join(STICKY).join(format!("{}.{}.json", instance.process_guid, instance.index))
    }

    pub(super) fn set_sticky_holder(&self, instance: &Instance) -> io::Result<()> {
        write(&self.holder_file(instance), &instance.instance_guid)
    }

    /// The last instance of a sticky index, if it may still run. Its own folder goes only after it has.
    pub(super) fn sticky_holder(&self, next: &Instance) -> io::Result<Option<String>> {
        let last = read::<String>(&self.holder_file(next))?.filter(|last| *last != next.instance_guid);
        let Some(last) = last else { return Ok(None) };
        Ok(self.root.join(INSTANCES).join(&last).try_exists()?.then_some(last))
    }

    /// Deletes the files of the instances that are not among `known`, which may hold secrets.
    pub(super) fn forget_files_except(&self, known: impl Fn(Tag) -> bool) {
        let folders = fs::read_dir(self.root.join(FILES)).into_iter().flatten().flatten();
        let left = folders.filter(|folder| !known(Tag::of_instance(&folder.file_name().to_string_lossy())));
        left.for_each(|folder| drop(fs::remove_dir_all(folder.path())));
    }

    /// Makes whatever is missing, and fails if the disk is full.
    pub(super) fn repair(&self) -> io::Result<()> {
        [INSTANCES, LOGS].into_iter().try_for_each(|part| make_private(&self.root.join(part)))?;
        for (name, value) in [(ID, &self.cell_id), (SEED, &self.seed)] {
            if !self.root.join(name).exists() {
                write(&self.root.join(name), value)?;
            }
        }
        let disk = rustix::fs::statvfs(&self.root)?;
        // Root may use blocks that others may not, and some file systems count none.
        if disk.f_bavail.saturating_mul(disk.f_frsize) < TRIAL_BYTES as u64 { self.try_writing() } else { Ok(()) }
    }

    pub(super) fn try_writing(&self) -> io::Result<()> {
        let trial = self.root.join(INSTANCES).join(".trial");
        let written = fs::write(&trial, vec![1; TRIAL_BYTES]);
        written.and(fs::remove_file(trial))
    }

    /// The launches of the instances that an earlier run of the cell started, and has not reported the end of.
    pub(super) fn left_behind(&self) -> io::Result<Vec<Launch>> {
        let mut launches = Vec::new();
        let entries = match fs::read_dir(self.root.join(INSTANCES)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(launches),
            entries => entries?,
        };
        for entry in entries {
            let folder = entry?.path();
            let unreadable = |error| match machine::is_shortage(&error) {
                true => error,
                false => io::Error::other(format!("cannot read what runs in {}: {error}", folder.display())),
            };
            match read::<Launch>(&folder.join(LAUNCH)).map_err(unreadable)? {
                Some(launch) => launches.push(Launch { folder, ..launch }),
                // Whatever runs from here is found by its mark.
                None => drop(fs::remove_dir_all(folder)),
            }
        }
        Ok(launches)
    }
}
