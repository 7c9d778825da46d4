//! Owns the local file: opens it, opens it again after an I/O error, and times its leases.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use redb::{Database, DatabaseError};
use tokio::sync::watch;
use tokio::time::Instant;

use super::tables::{self, Writer};
use crate::backend::{Batch, Committed, Fault, Lease, LeaseId, Page, Range, Txn, Update};

pub(super) const FILE_NAME: &str = "trimtab.redb";
const TURN_NAME: &str = "trimtab.redb.lock";
const DRAFT_NAME: &str = "trimtab.redb.new";
/// The cache holds every record, so the file's own cache can be small.
const CACHE_BYTES: usize = 16 * 1024 * 1024;
/// A process that is shutting down lets go of the file within this time.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);

enum File {
    Unopened,
    Open(Database),
    Closed,
}

/// The blocking half of the local backend.
pub(super) struct Engine {
    folder: Option<PathBuf>,
    file: RwLock<File>,
    /// Each live lease's time to live and end. As on etcd, a restart gives each its full time again.
    leases: Mutex<HashMap<LeaseId, (Duration, Instant)>>,
    pub(super) revision: watch::Sender<u64>,
}

impl Engine {
    pub(super) fn new(folder: Option<PathBuf>) -> Self {
        Self { folder, file: RwLock::new(File::Unopened), leases: Mutex::default(), revision: watch::Sender::new(0) }
    }

    pub(super) fn path(&self) -> Option<PathBuf> {
        self.folder.as_ref().map(|folder| folder.join(FILE_NAME))
    }

    pub(super) fn is_open(&self) -> bool {
        self.file.try_read().is_some_and(|file| matches!(*file, File::Open(_)))
    }

    pub(super) fn close(&self) {
        *self.file.write() = File::Closed;
    }

    /// Runs `work` on the open file.
    pub(super) fn with<T>(&self, work: impl FnOnce(&Database) -> Result<T, redb::Error>) -> Result<T, Fault> {
        let result = match &*self.open()? {
            File::Open(db) => work(db),
            _ => return Err(Fault::Rejected("the store is closed".to_owned())),
        };
        result.map_err(|error| {
            // redb refuses everything after an I/O error, until the file is opened again.
            let mut file = self.file.write();
            if self.folder.is_some() && matches!(*file, File::Open(_)) {
                *file = File::Unopened;
            }
            match error {
                redb::Error::Io(io) if matches!(io.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
                    Fault::NoSpace
                }
                other => Fault::Interrupted(format!("the local store failed: {other}")),
            }
        })
    }

    fn open(&self) -> Result<RwLockReadGuard<'_, File>, Fault> {
        let file = self.file.read();
        if !matches!(*file, File::Unopened) {
            return Ok(file);
        }
        drop(file);
        let mut file = self.file.write();
        if matches!(*file, File::Unopened) {
            *file = File::Open(self.load().map_err(|cause| {
                let place = self.folder.as_deref().unwrap_or(Path::new("in memory"));
                Fault::Rejected(format!("cannot open the data folder {}: {cause}", place.display()))
            })?);
        }
        Ok(parking_lot::RwLockWriteGuard::downgrade(file))
    }

    fn load(&self) -> Result<Database, Box<dyn std::error::Error>> {
        let db = match &self.folder {
            Some(folder) => open_file(folder)?,
            None => Database::builder().create_with_backend(redb::backends::InMemoryBackend::new())?,
        };
        match tables::format(&db)? {
            0 => tables::create(&db)?,
            tables::FORMAT => {}
            newer => return Err(format!("it has format {newer}, which needs a newer release").into()),
        }
        let (revision, stored) = tables::state(&db)?;
        let mut leases = self.leases.lock();
        let known = std::mem::take(&mut *leases);
        for (id, ttl_ms) in stored {
            let ttl = Duration::from_millis(ttl_ms);
            leases.insert(id, known.get(&id).copied().unwrap_or((ttl, Instant::now() + ttl)));
        }
        self.revision.send_replace(revision);
        Ok(db)
    }

    pub(super) fn write<T>(
        &self,
        work: impl FnOnce(&mut Writer<'_>) -> Result<T, redb::Error>,
    ) -> Result<(T, u64), Fault> {
        let (result, revision) = self.with(|db| tables::write(db, work))?;
        self.publish(revision);
        Ok((result, revision))
    }

    /// A read can see a commit before its writer gets here. It publishes too, or the revision would seem to go back.
    fn publish(&self, revision: u64) {
        self.revision.send_if_modified(|current| revision > std::mem::replace(current, revision.max(*current)));
    }

    pub(super) fn range(&self, range: &Range) -> Result<Page, Fault> {
        let page = self.with(|db| tables::range(db, range))?.map_err(Fault::Compacted)?;
        self.publish(page.revision);
        Ok(page)
    }

    pub(super) fn changes(&self, after: u64, with_before: bool) -> Result<Update, Fault> {
        let update = self.with(|db| tables::changes(db, after, with_before))?.map_err(Fault::Compacted)?;
        self.publish(update.changes.last().map_or(0, |change| change.revision));
        Ok(update)
    }

    pub(super) fn commit(&self, batch: &Batch) -> Result<Committed, Fault> {
        let (applied, revision) = self.write(|writer| {
            if !writer.holds(&batch.outer.guards)? {
                return Ok(Ok(None));
            }
            let applied = batch.inner.iter().map(|txn| writer.holds(&txn.guards)).collect::<Result<Vec<_>, _>>()?;
            let passed = batch.inner.iter().zip(&applied).filter(|(_, passed)| **passed).map(|(txn, _)| txn);
            let writes = [&batch.outer].into_iter().chain(passed).flat_map(|txn: &Txn| &txn.writes);
            for lease in writes.clone().filter_map(|write| write.lease) {
                if !writer.has_lease(lease)? {
                    return Ok(Err(Fault::LeaseGone));
                }
            }
            for write in writes {
                writer.set(&write.key, write.value.as_deref(), write.lease)?;
            }
            Ok(Ok(Some(applied)))
        })?;
        Ok(Committed { revision, applied: applied? })
    }

    pub(super) fn grant(&self, ttl: Duration) -> Result<Lease, Fault> {
        let ttl_ms = trimtab_schemas::whole_millis(ttl);
        let (id, _) = self.write(|writer| writer.grant(ttl_ms))?;
        self.leases.lock().insert(id, (ttl, Instant::now() + ttl));
        Ok(Lease { id, ttl })
    }

    pub(super) fn keep_alive(&self, lease: LeaseId) -> Result<(), Fault> {
        let now = Instant::now();
        let mut leases = self.leases.lock();
        let (ttl, end) = leases.get_mut(&lease).filter(|(_, end)| *end > now).ok_or(Fault::LeaseGone)?;
        *end = now + *ttl;
        Ok(())
    }

    pub(super) fn expired(&self) -> Vec<LeaseId> {
        let now = Instant::now();
        self.leases.lock().iter().filter(|(_, (_, end))| *end <= now).map(|(id, _)| *id).collect()
    }

    pub(super) fn revoke(&self, ids: &[LeaseId]) -> Result<(), Fault> {
        self.write(|writer| ids.iter().try_for_each(|id| writer.revoke(*id)))?;
        let mut leases = self.leases.lock();
        for id in ids {
            leases.remove(id);
        }
        Ok(())
    }
}

/// A file that redb has only begun never opens, so it gets its name once it is whole.
fn create_if_absent(folder: &Path) -> Result<(), Box<dyn std::error::Error>> {
    let (path, draft) = (folder.join(FILE_NAME), folder.join(DRAFT_NAME));
    if path.try_exists()? {
        return Ok(());
    }
    // Two processes may start at once.
    let turn = std::fs::File::create(folder.join(TURN_NAME))?;
    turn.lock()?;
    if path.try_exists()? {
        return Ok(());
    }
    // An earlier start may have left one.
    std::fs::File::create(&draft)?;
    let made = Database::builder().create(&draft).map_err(redb::Error::from).and_then(|db| tables::create(&db));
    made.inspect_err(|_| drop(std::fs::remove_file(&draft)))?;
    std::fs::rename(draft, path)?;
    Ok(std::fs::remove_file(folder.join(TURN_NAME))?)
}

fn open_file(folder: &Path) -> Result<Database, Box<dyn std::error::Error>> {
    let mut folders = std::fs::DirBuilder::new();
    // Actions often hold secrets.
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
    folders.recursive(true).create(folder)?;
    create_if_absent(folder)?;

    let started = std::time::Instant::now();
    let db = loop {
        match Database::builder().set_cache_size(CACHE_BYTES).create(folder.join(FILE_NAME)) {
            Err(DatabaseError::DatabaseAlreadyOpen) if started.elapsed() < LOCK_TIMEOUT => {
                std::thread::sleep(Duration::from_millis(20));
            }
            Err(DatabaseError::DatabaseAlreadyOpen) => {
                return Err("it is locked by another store; stop that one, or share a store through etcd".into());
            }
            result => break result?,
        }
    };
    // A new file's name is durable only once its folder is.
    #[cfg(unix)]
    std::fs::File::open(folder)?.sync_all()?;
    Ok(db)
}
